"""The classic reductions, each giving one north-up image in the cube's unit."""

import numpy as np
from numpy.typing import NDArray

from cdi_models.differential.aligned import AlignedImages
from cdi_models.differential.geometry import mean_where_seen, offsets_from, sample_turned
from cdi_models.differential.sequence import Sequence
from cdi_rtc.errors import InputError


def _stacked(aligned: AlignedImages, residuals: NDArray) -> NDArray:
    residuals[aligned.missing] = np.nan
    offsets = offsets_from(aligned.sequence.star, aligned.sequence.shape)
    return mean_where_seen(sample_turned(residuals, aligned.star, aligned.turns, offsets))


def median_adi(sequence: Sequence) -> NDArray:
    """Subtract each channel's median frame (Marois et al. 2006)."""
    aligned = AlignedImages(sequence)
    channels = aligned.images.reshape(sequence.channels, sequence.frames, *aligned.images.shape[1:])
    return _stacked(aligned, (channels - np.median(channels, axis=1, keepdims=True)).reshape(aligned.images.shape))


def pca(sequence: Sequence, modes: int = 10) -> NDArray:
    """Subtract the leading principal components of all the whole frames."""
    aligned = AlignedImages(sequence)
    if not 1 <= modes < len(aligned.images):
        raise InputError(f"PCA of {len(aligned.images)} images takes 1 to {len(aligned.images) - 1} modes, not {modes}")
    pixels = aligned.images.reshape(len(aligned.images), -1).astype(float)
    leading = np.linalg.eigh(pixels @ pixels.T)[1][:, -modes:]
    pixels -= leading @ (leading.T @ pixels)
    return _stacked(aligned, pixels.astype(np.float32).reshape(aligned.images.shape))
