"""Simulated ADI and ASDI sequences: a pupil-tracking telescope behind adaptive optics, without probes."""
