"""The simulated bench and sky: optics on HCIPy, mirrors, probes, cameras and scenes with their truth."""
