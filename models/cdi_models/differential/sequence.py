"""An ADI or ASDI sequence, checked once when it is made."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdi_rtc.errors import InputError
from cdi_rtc.psf import fwhm_px, point_source

MIN_FRAMES = 3
MAX_WAVELENGTH_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class Sequence:
    """Frames of a rotating field. Turning frame i counter-clockwise (y up) about the star by angle i puts north up.

    A source's contrast is its multiple of `psf`, and its position is in the north-up frame, where the star stays put.
    """

    cube: NDArray  # (channels, frames, y, x), float32, NaN where nothing was measured
    angles_deg: NDArray  # (frames,), in any turn of the circle
    psf: NDArray  # (channels, y, x), odd-sized and centred
    wavelengths: NDArray  # (channels,), in any one unit
    star_x_px: float
    star_y_px: float
    variance: NDArray | None = None  # (frames, y, x), of a single channel whose noise is known pixel by pixel

    @classmethod
    def of(
        cls,
        cube: ArrayLike,
        angles_deg: ArrayLike,
        psf: ArrayLike,
        wavelengths: ArrayLike | None = None,
        star_px: tuple[float, float] | None = None,
        variance: ArrayLike | None = None,
    ) -> Self:
        """A sequence from arrays that may lack the channel axis. The star is at `n // 2` unless given as (x, y)."""
        frames, images = np.array(cube, np.float32, copy=None, ndmin=4), np.array(psf, float, ndmin=3)
        if wavelengths is None and len(frames) > 1:
            raise InputError(f"the cube has {len(frames)} spectral channels, so it needs their wavelengths")
        star_x_px, star_y_px = star_px or (frames.shape[-1] // 2, frames.shape[-2] // 2)
        return cls(
            np.ascontiguousarray(frames),
            np.ravel(angles_deg).astype(float),
            np.repeat(images, len(frames), axis=0) if len(images) == 1 else images,
            np.ravel(1 if wavelengths is None else wavelengths).astype(float),
            star_x_px,
            star_y_px,
            None if variance is None else np.asarray(variance, np.float32),
        )

    def __post_init__(self) -> None:
        if self.cube.ndim != 4:
            raise InputError(f"a cube is (frames, y, x) or (channels, frames, y, x), not {self.cube.shape}")
        (height, width), shortest, longest = self.shape, self.wavelengths.min(), self.wavelengths.max()
        faults = {
            f"the cube has {self.frames} frames; at least {MIN_FRAMES} are needed": self.frames < MIN_FRAMES,
            f"there are {self.angles_deg.size} angles for {self.frames} frames": self.angles_deg.size != self.frames,
            "the angles hold NaN or infinite values": not np.isfinite(self.angles_deg).all(),
            f"there are {self.wavelengths.size} wavelengths for {self.channels} channels": (
                self.wavelengths.size != self.channels
            ),
            f"wavelengths must be positive and within a factor {MAX_WAVELENGTH_RATIO:g}, not {shortest} to {longest}": (
                not 0 < longest / MAX_WAVELENGTH_RATIO <= shortest < np.inf
            ),
            f"there are {len(self.psf)} PSFs for {self.channels} channels": len(self.psf) != self.channels,
            f"the PSF must have odd sides, not {self.psf.shape[1:]}": (
                self.psf.ndim != 3 or not all(side % 2 for side in self.psf.shape[1:])
            ),
            "the PSF must be finite, with a positive peak": (
                not (np.isfinite(self.psf).all() and (self.psf.max(axis=(-2, -1)) > 0).all())
            ),
            f"the star, at {self.star_x_px:g},{self.star_y_px:g}, is outside the {width} x {height} frame": (
                not (0 <= self.star_x_px <= width - 1 and 0 <= self.star_y_px <= height - 1)
            ),
            "a variance must have the shape of a cube of one channel": (
                self.variance is not None and (1, *self.variance.shape) != self.cube.shape
            ),
        }
        for cause, found in faults.items():
            if found:
                raise InputError(cause)

    @property
    def channels(self) -> int:
        return self.cube.shape[0]

    @property
    def frames(self) -> int:
        return self.cube.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.cube.shape[2], self.cube.shape[3]

    @property
    def star(self) -> complex:
        """The star's position as x + iy, the form in which this package turns and scales positions."""
        return complex(self.star_x_px, self.star_y_px)

    @property
    def turns(self) -> NDArray:
        """What multiplies a north-up offset from the star to give the offset in each frame."""
        return np.exp(-1j * np.radians(self.angles_deg))

    @cached_property
    def fwhm_px(self) -> float:
        """The PSF's width, averaged over the channels."""
        return float(np.mean([fwhm_px(image) for image in self.psf]))

    def track(self, x_px: float, y_px: float) -> NDArray:
        """Where a source at a north-up position is in each frame, as x + iy."""
        return self.star + (complex(x_px, y_px) - self.star) * self.turns

    def with_source(self, x_px: float, y_px: float, contrast: ArrayLike) -> Self:
        """A copy with a source added, or removed if `contrast` (one value, or one a channel) is negative."""
        cube = self.cube.copy()
        for frames, psf, scale in zip(cube, self.psf, np.broadcast_to(contrast, self.channels), strict=True):
            for frame, at in zip(frames, self.track(x_px, y_px), strict=True):
                frame += point_source(scale * psf, self.shape, at.real, at.imag)
        return replace(self, cube=cube)

    def cropped(self, size_px: int) -> Self:
        """A copy of the square around the star, as far as the frames reach."""
        left, top = (max(round(at) - size_px // 2, 0) for at in (self.star_x_px, self.star_y_px))
        square = np.s_[..., top : top + size_px, left : left + size_px]
        cube, variance = self.cube[square].copy(), None if self.variance is None else self.variance[square]
        return replace(
            self, cube=cube, variance=variance, star_x_px=self.star_x_px - left, star_y_px=self.star_y_px - top
        )

    def reversed(self) -> Self:
        """The same frames with opposite angles, which smears every real source and leaves the speckles."""
        return replace(self, angles_deg=-self.angles_deg)
