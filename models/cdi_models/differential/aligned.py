"""A sequence as one stack of images in which the speckles stand still."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cdi_models.differential.geometry import interpolation_matrix, offsets_from
from cdi_models.differential.sequence import Sequence

PSF_PHASES = 16
_PSF_REACH_FWHM = 4


def _filled(frames: NDArray, missing: NDArray) -> NDArray:
    """`frames` with each gap holding its pixel's mean over the other frames."""
    if not missing.any():
        return frames
    mean = frames.sum(axis=0, where=~missing) / np.maximum((~missing).sum(axis=0), 1)
    return np.where(missing, mean.astype(np.float32), frames)


class AlignedImages:
    """Every frame of every channel, magnified about the star to the scale of the longest wavelength.

    A source at north-up offset z from the star is at `star + turns[i] * z` in `images[i]`. Gaps are filled in, so
    that any image can serve as a reference, and `missing` remembers them.
    """

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self.zooms = sequence.wavelengths.max() / sequence.wavelengths
        self.turns = np.outer(self.zooms, sequence.turns).ravel()
        self.star = sequence.star * self.zooms.max()
        if sequence.channels == 1:
            self.missing = ~np.isfinite(sequence.cube[0])
            self.images = _filled(sequence.cube[0], self.missing)
        else:
            self._magnify()
        self.radius_px = np.abs(offsets_from(self.star, self.images.shape[1:]))
        self.mostly_seen = self.missing.mean(axis=0) <= 0.5

    def _magnify(self) -> None:
        sequence = self.sequence
        height, width = (int((side - 1) * self.zooms.max()) + 1 for side in sequence.shape)
        images = np.empty((sequence.channels, sequence.frames, height, width), np.float32)
        missing = np.empty(images.shape, bool)
        for channel, (frames, zoom) in enumerate(zip(sequence.cube, self.zooms, strict=True)):
            along_y, along_x = (
                interpolation_matrix((np.arange(new) - star * self.zooms.max()) / zoom + star, old).astype(np.float32)
                for new, old, star in zip(
                    (height, width), sequence.shape, (sequence.star_y_px, sequence.star_x_px), strict=True
                )
            )
            gaps = ~np.isfinite(frames)
            images[channel] = along_y @ _filled(frames, gaps) @ along_x.T
            seen = ~gaps[:1] if (gaps == gaps[0]).all() else ~gaps
            missing[channel] = np.abs(along_y @ seen.astype(np.float32) @ along_x.T - 1) > 0.01
        self.missing = missing.reshape(-1, height, width)
        self.images = _filled(images.reshape(self.missing.shape), self.missing)

    @cached_property
    def shifted_psfs(self) -> NDArray:
        """Each channel's magnified PSF at every fraction of a pixel: (channels, y phase, x phase, y, x)."""
        psfs, phases = self.sequence.psf, np.arange(PSF_PHASES) / PSF_PHASES
        reach_px = min(max(psfs.shape[1:]) // 2, _PSF_REACH_FWHM * self.sequence.fwhm_px)
        reach_px = int(np.ceil(reach_px * self.zooms.max()))
        offsets = np.arange(-reach_px, reach_px + 2) - phases[:, None]
        table = np.empty((len(psfs), PSF_PHASES, PSF_PHASES, offsets.shape[1], offsets.shape[1]), np.float32)
        for shifted, psf, zoom in zip(table, psfs, self.zooms, strict=True):
            along_y, along_x = (interpolation_matrix(offsets / zoom + side // 2, side) for side in psf.shape)
            shifted[:] = (along_y @ psf)[:, None] @ along_x.mT
        return table
