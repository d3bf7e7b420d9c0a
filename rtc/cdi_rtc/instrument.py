"""The description of a bench in one band, checked once when it is made."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cdi_rtc import psf
from cdi_rtc.errors import InputError

MAX_PAIRS = 16
MAX_SIDE_PX = 4096

Window = tuple[slice, slice]
"""Rows, then columns, of a frame."""


def state_index(probe: int) -> int:
    """Where a mirror state stands in a cycle: 0, +1, -1, +2, -2, ..."""
    return 2 * abs(probe) - (probe > 0)


def cycle_probes(pairs: int) -> tuple[int, ...]:
    """The probe numbers of a cycle, in the order of files."""
    return (0, *(sign * pair for pair in range(1, pairs + 1) for sign in (1, -1)))


def _require(holds: object, cause: str) -> None:
    if not holds:
        raise InputError(cause)


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        _require(value is None or 0 < value < np.inf, f"{name} must be a positive number, not {value}")


@dataclass(frozen=True, eq=False)
class Camera:
    """How counts become normalised intensity. The defaults describe frames that already are."""

    peak_counts: float | None = None
    exposure_s: float | None = None
    electrons_per_count: float | None = None
    read_noise_e: float | None = None
    saturation_counts: float | None = None
    dark_counts: NDArray | None = None
    flat: NDArray | None = None
    bad_pixels: NDArray | None = None

    def __post_init__(self) -> None:
        _require_positive(
            PEAK=self.peak_counts,
            EXPTIME=self.exposure_s,
            GAIN=self.electrons_per_count,
            SATURATE=self.saturation_counts,
        )
        _require(0 <= (self.read_noise_e or 0) < np.inf, f"RDNOISE must be 0 or more, not {self.read_noise_e}")

    def brightness(self, exposure_s: float | None, flux: float | None) -> float:
        """How much more light a frame holds than the one in which `peak_counts` was measured."""
        longer = exposure_s / self.exposure_s if exposure_s and self.exposure_s else 1.0
        return longer * (flux or 1.0)


@dataclass(frozen=True, eq=False)
class Instrument:
    """Geometry, probes and camera. Arrays are [y, x]; `fields` is complex, in the order +1, -1, +2, ..."""

    wavelength_m: float
    sampling_px: float  # pixels per lambda/D
    star_x_px: float
    star_y_px: float
    probes: NDArray  # (pairs, actuator y, actuator x), the push commands
    fields: NDArray | None
    psf: NDArray
    region: NDArray
    camera: Camera = field(default_factory=Camera)
    probe_unit: str = "nm"
    name: str = ""

    def __post_init__(self) -> None:
        _require_positive(WAVELEN=self.wavelength_m, SAMPLING=self.sampling_px)
        _require(np.isfinite([self.star_x_px, self.star_y_px]).all(), "STAR_X and STAR_Y must be finite")
        self._store("probes", np.float32)
        self._store("psf", np.float64)
        self._store("region", np.bool_)
        self._check_probes()
        self._check_images()
        if self.fields is not None:
            self._store("fields", np.complex64)
            wanted = (2 * self.pairs, *self.shape)
            _require(
                self.fields.shape == wanted, f"FIELDS holds {self.fields.shape} values; PROBES and REGION need {wanted}"
            )

    def _store(self, name: str, dtype: type) -> None:
        object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype))

    def _check_probes(self) -> None:
        _require(self.probes.ndim == 3, f"PROBES must be (pairs, actuator y, actuator x), not {self.probes.shape}")
        _require(2 <= self.pairs <= MAX_PAIRS, f"PROBES holds {self.pairs} pairs; 2 to {MAX_PAIRS} are supported")
        _require(np.isfinite(self.probes).all(), "PROBES holds NaN or infinite values")

    def _check_images(self) -> None:
        _require(self.region.ndim == 2, f"REGION must be an image, not of shape {self.region.shape}")
        _require(max(self.shape) <= MAX_SIDE_PX, f"REGION is {self.shape}; the limit is {MAX_SIDE_PX} pixels a side")
        _require(self.region.any(), "REGION is zero everywhere, so there is nowhere to search")
        odd = self.psf.ndim == 2 and all(side % 2 and side > 1 for side in self.psf.shape)
        _require(odd, f"PSF must be an image with odd sides, not of shape {self.psf.shape}")
        _require(np.isfinite(self.psf).all(), "PSF holds NaN or infinite values")
        centre = self.psf[self.psf.shape[0] // 2, self.psf.shape[1] // 2]
        _require(centre >= 0.99 * self.psf.max(), "PSF must be centred: its brightest pixel is not the middle one")
        _require(abs(centre - 1) < 0.01, f"PSF must have a peak of 1, not {centre:.4g}")
        images = {"DARK": self.camera.dark_counts, "FLAT": self.camera.flat, "BADPIX": self.camera.bad_pixels}
        for name, image in images.items():
            if image is not None:
                _require(image.shape == self.shape, f"{name} is {image.shape}, but REGION is {self.shape}")

    @property
    def pairs(self) -> int:
        return len(self.probes)

    @property
    def states(self) -> int:
        return 1 + 2 * self.pairs

    @property
    def shape(self) -> tuple[int, int]:
        return self.region.shape

    @cached_property
    def fwhm_px(self) -> float:
        return psf.fwhm_px(self.psf)

    def mirror_shape(self, probe: int) -> NDArray:
        """The probe channel's command for a state."""
        return np.sign(probe) * self.probes[abs(probe) - 1] if probe else np.zeros_like(self.probes[0])

    def window(self, margin_px: int) -> Window:
        """The smallest part of the frame that holds the search region and a margin."""
        rows, columns = (
            slice(max(int(used.min()) - margin_px, 0), min(int(used.max()) + margin_px + 1, side))
            for used, side in zip(np.nonzero(self.region), self.shape, strict=True)
        )
        return rows, columns
