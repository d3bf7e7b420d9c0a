"""What a cycle yields."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.instrument import Window


class Label(IntEnum):
    """Files and messages carry the name."""

    speckle = 0
    planet = 1
    undetermined = 2


CANDIDATE = np.dtype(
    [
        *((name, "f8") for name in ("x_px", "y_px", "x_err_px", "y_err_px")),
        *((name, "f8") for name in ("contrast", "contrast_err", "snr", "p_planet")),
        ("label", "i8"),
    ]
)
"""One row per candidate. Positions are in the whole frame; `label` is a `Label`."""


@dataclass(frozen=True, eq=False)
class Maps:
    """One cycle's images over `window`, in normalised intensity, NaN where nothing is measured."""

    window: Window
    field: NDArray  # E, complex64
    field_variance: NDArray  # trace of Cov(E)
    incoherent: NDArray
    noise_variance: NDArray  # of `incoherent`, from photons and read-out: new in each cycle
    model_variance: NDArray  # of `incoherent`, from errors in the probe fields: may repeat in each cycle
    min_eigenvalue: NDArray | None = None  # of the modelled probes; the same array in each cycle

    @property
    def variance(self) -> NDArray:
        return self.noise_variance + self.model_variance


def in_whole_frame(image: NDArray, window: Window, shape: tuple[int, int]) -> NDArray:
    """`image`, which covers `window`, in a frame of NaN."""
    frame = np.full((*image.shape[:-2], *shape), np.nan, image.dtype)
    frame[(..., *window)] = image
    return frame
