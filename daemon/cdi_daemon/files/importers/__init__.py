"""Making an instrument from what a bench already has: other packages' models, a measured PSF, camera calibrations."""
