"""The priors: uniform in position, and uniform in the logarithms of contrast and of correlation length."""

from dataclasses import dataclass
from math import inf

from cdi_rtc.errors import InputError

Range = tuple[float, float]

MAX_LENGTH_PX = 1000.0  # beyond it, the covariance of a stamp is singular to double precision
MAX_SHIFT_FWHM = 1.0  # the forward model of one place is moved this far at most
_SHIFT_FWHM = 1 / 3
_LENGTHS_FWHM = 0.065, 6.5
_CONTRASTS_IN_NOISE = 0.1, 1e8


@dataclass(frozen=True)
class Priors:
    shift_px: float  # either way in x and in y
    contrast: Range
    length_px: Range


@dataclass(frozen=True)
class PriorSettings:
    """What a user sets. The rest follows from the PSF's width and the noise, never from the candidate's own light."""

    shift_px: float | None = None
    contrast: Range | None = None
    length_px: Range | None = None

    def __post_init__(self) -> None:
        if self.shift_px is not None and not 0 < self.shift_px < inf:
            raise InputError(f"the shift must be a positive number of pixels, not {self.shift_px}")
        for name, bounds in (("contrast", self.contrast), ("length", self.length_px)):
            if bounds is not None and not 0 < bounds[0] < bounds[1] < inf:
                raise InputError(f"the {name} prior needs 0 < LOW < HIGH, not {bounds[0]:g},{bounds[1]:g}")
        if (
            self.length_px is not None
            and not 1 / MAX_LENGTH_PX <= self.length_px[0] < self.length_px[1] <= MAX_LENGTH_PX
        ):
            raise InputError(f"the length prior must lie between {1 / MAX_LENGTH_PX:g} and {MAX_LENGTH_PX:g} px")

    def shift_for(self, fwhm_px: float) -> float:
        if self.shift_px is not None and self.shift_px > max(MAX_SHIFT_FWHM * fwhm_px, 1.5):
            raise InputError(f"the shift can be one FWHM ({fwhm_px:.1f} px) at most; search the field to look wider")
        return self.shift_px or max(round(2 * _SHIFT_FWHM * fwhm_px) / 2, 1.0)

    def resolved(self, fwhm_px: float, noise_contrast: float) -> Priors:
        """`noise_contrast` is the contrast of a source whose peak equals the noise of a pixel."""
        return Priors(
            self.shift_for(fwhm_px),
            self.contrast or (_CONTRASTS_IN_NOISE[0] * noise_contrast, _CONTRASTS_IN_NOISE[1] * noise_contrast),
            self.length_px or (_LENGTHS_FWHM[0] * fwhm_px, _LENGTHS_FWHM[1] * fwhm_px),
        )
