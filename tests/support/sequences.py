"""Small ADI and ASDI sequences, made without the geometry that they are used to test."""

import numpy as np
from scipy.ndimage import gaussian_filter

from cdi_models.differential.sequence import Sequence

FWHM_PX = 3.6


def blob(shape, x_px, y_px, fwhm_px=FWHM_PX):
    y, x = np.indices(shape)
    return np.exp(-4 * np.log(2) * ((x - x_px) ** 2 + (y - y_px) ** 2) / fwhm_px**2)


def sequence(planets=(), shape=(57, 61), star=(30, 28), frames=24, wavelengths=(1.0,), fwhm_px=FWHM_PX, seed=0):
    """Drifting speckles of about 10 over white noise of 1. `planets` are north-up (x, y, peak)."""
    rng, angles_deg = np.random.default_rng(seed), np.linspace(-40, 50, frames)
    spots = rng.uniform(-0.7, 0.7, (60, 2)) * max(shape)
    strengths = 10 * (1 + gaussian_filter(rng.normal(size=(frames, len(spots))), (4, 0)))
    cube = rng.normal(size=(len(wavelengths), frames, *shape))
    for channel, scale in zip(cube, wavelengths, strict=True):
        speckles = np.array([blob(shape, *(star + scale * spot), scale * fwhm_px) for spot in spots])
        channel += np.tensordot(strengths, speckles, 1)
        for frame, angle in zip(channel, np.radians(angles_deg), strict=True):
            clockwise = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            for *at, peak in planets:
                frame += peak * blob(shape, *(star + clockwise @ np.subtract(at, star)), scale * fwhm_px)
    reach = int(3 * fwhm_px)
    psf = [blob((2 * reach + 1,) * 2, reach, reach, scale * fwhm_px) for scale in wavelengths]
    return Sequence.of(cube, angles_deg, psf, wavelengths, star)
