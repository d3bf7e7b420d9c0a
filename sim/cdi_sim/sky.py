"""Light that is incoherent with the star's: planets and rings."""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.instrument import Instrument
from cdi_rtc.psf import point_source
from cdi_sim.description import Ring, Sky

PLANET = np.dtype([("x_px", "f8"), ("y_px", "f8"), ("contrast", "f8")])
"""The truth about a planet, in the frame."""


def planet_light(instrument: Instrument, planets: NDArray) -> NDArray:
    """The normalised image of `PLANET` rows."""
    image = np.zeros(instrument.shape, np.float32)
    for planet in planets:
        image += planet["contrast"] * point_source(instrument.psf, instrument.shape, planet["x_px"], planet["y_px"])
    return np.maximum(image, 0)


def planets_in_frame(sky: Sky, instrument: Instrument, angle_deg: float) -> NDArray:
    """`PLANET` rows at a field rotation: turning the frame counter-clockwise (y up) by the angle undoes it."""
    planets = np.zeros(len(sky.planets), PLANET)
    places = np.array([complex(planet.x_lod, planet.y_lod) for planet in sky.planets])
    places = places * instrument.sampling_px * np.exp(-1j * np.radians(angle_deg))
    planets["x_px"], planets["y_px"] = instrument.star_x_px + places.real, instrument.star_y_px + places.imag
    planets["contrast"] = [planet.contrast for planet in sky.planets]
    return planets


def ring_light(instrument: Instrument, ring: Ring, angle_deg: float = 0.0) -> NDArray:
    """The normalised image of an inclined ring with a Gaussian profile, blurred by the PSF."""
    from scipy.signal import fftconvolve  # most of a second to import, and few skies have a ring

    y, x = np.indices(instrument.shape)
    places = (x - instrument.star_x_px + 1j * (y - instrument.star_y_px)) / instrument.sampling_px
    places *= np.exp(1j * np.radians(angle_deg - ring.angle_deg))
    radius_lod = np.hypot(places.real, places.imag / np.cos(np.radians(ring.inclination_deg)))
    image = fftconvolve(0.5 ** (2 * (radius_lod - ring.radius_lod) / ring.width_lod) ** 2, instrument.psf, "same")
    # A ring that misses the frame stays dark.
    return (np.maximum(image, 0) * ring.contrast / max(image.max(), 0.1)).astype(np.float32)


def sky_light(sky: Sky, instrument: Instrument, angle_deg: float) -> NDArray:
    image = planet_light(instrument, planets_in_frame(sky, instrument, angle_deg))
    return sum((ring_light(instrument, ring, angle_deg) for ring in sky.rings), image)
