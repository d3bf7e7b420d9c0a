"""The parts of self-calibration: how the probe fields may be corrected, and the equations that fit the correction."""
