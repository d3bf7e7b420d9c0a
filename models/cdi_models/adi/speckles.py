"""A sequence with its speckles aligned and evened out, and each frame's response to a point source."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from cdi_models.adi import matrices, published
from cdi_models.adi.calibration import Rings
from cdi_models.adi.gaussians import MOST_SAMPLES_FOR_WOODBURY, Ridge, projected_whitened, structure_ridge, whitened
from cdi_models.adi.local_spectra import LocalSpectra, Map, WindowedTransform
from cdi_models.adi.mixture import SCALES_PX, Mixture
from cdi_models.adi.patches import OVERLAP, Tiling, gather, scatter
from cdi_models.adi.shared_modes import SharedModes
from cdi_models.adi.slow_noise import SlowNoise
from cdi_models.adi.stationary import StationaryNoise
from cdi_models.differential.aligned import AlignedImages
from cdi_models.differential.sequence import Sequence
from cdi_rtc.errors import InputError

_SAMPLES_AT_ONCE = 512  # of each patch of an orbit: keeps a batch in the processor's cache
_FILTER_REACH_FWHM = 4


class Speckles:
    """`residuals` is (channels x frames, y, x): the aligned images over their channel's level, less their mean.

    A source at north-up offset z from the star is at `star + turns[i] * z` in image i. Gaps hold zeros.
    """

    def __init__(self, sequence: Sequence, pool: Executor, threads: int) -> None:
        aligned = AlignedImages(sequence)
        self.sequence, self.star, self.turns, self.zooms = sequence, aligned.star, aligned.turns, aligned.zooms
        self.map: Map = pool.map if threads > 1 else map
        self._threads = threads
        self.shape = aligned.images.shape[1], aligned.images.shape[2]
        images = self.by_channel(aligned.images)
        self.seen = ~self.by_channel(aligned.missing) & (np.ptp(images, axis=1, keepdims=True) > 0)
        self.weights = self.seen  # one over each sample's noise, where that is known
        if sequence.variance is not None:
            self.seen &= np.isfinite(sequence.variance) & (sequence.variance > 0)
            noise = np.sqrt(np.where(self.seen, sequence.variance, np.inf))
            self.weights = np.min(noise, initial=1e30) / noise
        if not self.seen.any():
            raise InputError("no pixel of the cube changes from frame to frame")
        self.ever_seen = self.seen.any(axis=(0, 1))
        self.gains = _gains(
            images if sequence.variance is None else images * self.weights, self.seen.any(axis=1), aligned.radius_px
        )
        self._total_weight = np.maximum(
            (self.weights * self.weights).sum(axis=(0, 1), dtype=np.float32), np.float32(1e-30)
        )
        self.residuals = np.zeros_like(aligned.images)
        self._add(self.residuals, images.copy())
        self._fwhm_px = sequence.fwhm_px * self.zooms.mean()
        self._windows = WindowedTransform(self.shape, self.star, self._fwhm_px)
        self.slow_noise = SlowNoise(self.by_channel(self.turns), Rings(aligned.radius_px, self._fwhm_px))
        self.tilings = {scale: Tiling(self.shape, self.star, scale) for scale in SCALES_PX}
        self._reach_px = int(np.ceil(max(sequence.psf.shape[1:]) // 2 * self.zooms.max()))
        reach_px = min(self._reach_px, int(_FILTER_REACH_FWHM * sequence.fwhm_px * self.zooms.max()))
        self.psfs = np.array([self._stamps(c, np.zeros(1), reach_px)[0] for c in range(sequence.channels)], np.float32)
        self.padded = [fft.next_fast_len(max(side, reach_px + 1) + reach_px, real=True) for side in self.shape]
        wrapped = np.pad(self.psfs, [(0, 0), *((0, side - 2 * reach_px - 1) for side in self.padded)])
        self.matched_filters = fft.rfft2(np.roll(wrapped, -reach_px, axis=(1, 2))).conj()

    def by_channel(self, images: NDArray) -> NDArray:
        return images.reshape(self.sequence.channels, self.sequence.frames, *images.shape[1:])

    def with_sources(self, residuals: NDArray, offsets: ArrayLike, contrasts: ArrayLike) -> NDArray:
        """A copy of `residuals` with sources added at offsets x + iy; `contrasts` is (sources, channels)."""
        light, reach_px = np.zeros(self.seen.shape, np.float32), self._reach_px
        for offset, spectrum in zip(np.asarray(offsets), np.asarray(contrasts), strict=True):
            for channel, track in enumerate(self.by_channel(self.star + self.turns * offset)):
                stamps = spectrum[channel] * self._stamps(channel, track - track.round(), reach_px)
                for frame, stamp, at in zip(light[channel], stamps, track.round().tolist(), strict=True):
                    top, left = int(at.imag) - reach_px, int(at.real) - reach_px
                    window = frame[max(top, 0) : max(top + len(stamp), 0), max(left, 0) : max(left + len(stamp), 0)]
                    window += stamp[max(-top, 0) :, max(-left, 0) :][: window.shape[0], : window.shape[1]]
        result = residuals.copy()
        self._add(result, light)
        return result

    def respond(self, residuals: NDArray, mixture: Mixture, near: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """The paper's b (channels, frames, y, x) and a (channels, y, x); valid only at the pixels `near`, if given.

        By default a is the variance of b over the frames. That is what h' C^-1 h would be if C were known and no
        patches overlapped, and it stays true when neither holds.
        """
        everywhere, near = near is None, self.ever_seen if near is None else near
        if not mixture.published:
            noise = self.stationary_noise(residuals)
            whitened = noise.whitened.reshape(residuals.shape)
            if mixture.weights:
                shared, local, images = self.prewhitened(noise)
                whitened = shared(local(self._whitened(images, mixture, near)))
            b = self._matched(noise.transposed(self.by_channel(whitened)))
            a = np.einsum("ctyx,ctyx->cyx", b, b) / self.sequence.frames
            return b, a * self.slow_noise.excess(b, a) if everywhere else a
        information = [
            sum(
                published.information(residuals, self.tilings[scale], row, psf)
                for scale, row in mixture.weights.items()
            )
            for psf in self.psfs
        ]
        b = self._matched(self.by_channel(self._whitened(residuals, mixture, near)))
        return b, np.array(information) * self.gains[:, 0] ** 2

    def stationary_noise(self, residuals: NDArray) -> StationaryNoise:
        return StationaryNoise(self.by_channel(residuals), self.ever_seen, self._fwhm_px, self._threads)

    def prewhitened(self, noise: StationaryNoise) -> tuple[SharedModes, LocalSpectra, NDArray]:
        """The two models between the stationary noise and the patches, and the images that they leave."""
        shared = SharedModes(noise.whitened)
        images = shared(noise.whitened).reshape(-1, *self.shape)
        local = LocalSpectra(images, self._windows, self.map)
        return shared, local, local(images) * self.ever_seen

    def ridge(self, scale_px: int) -> Ridge:
        return partial(structure_ridge, self._fwhm_px / self.tilings[scale_px].bin_px)

    def _add(self, residuals: NDArray, light: NDArray) -> None:
        """Add `light`, which is used up, as the residuals hold it. All channels share a mean: that is the SDI."""
        light *= self.gains
        light -= np.einsum("ctyx,ctyx,ctyx->yx", light, self.weights, self.weights) / self._total_weight
        light *= self.weights
        residuals += light.reshape(residuals.shape)

    def _stamps(self, channel: int, shifts: NDArray, reach_px: int) -> NDArray:
        """A channel's magnified PSF, moved by each of `shifts` (x + iy). Whitening would show up any blur."""
        psf, axis = self.sequence.psf[channel].astype(np.float32), np.arange(-reach_px, reach_px + 1)
        along_y, along_x = (
            np.sinc(
                np.subtract.outer(
                    (axis - shift[:, None]) / self.zooms[channel], np.arange(side) - side // 2, dtype="f4"
                )
            )
            for shift, side in zip((shifts.imag, shifts.real), psf.shape, strict=True)
        )
        return along_y @ psf @ along_x.mT

    def _whitened(self, residuals: NDArray, mixture: Mixture, near: NDArray) -> NDArray:
        total, step = np.zeros_like(residuals), max(1, _SAMPLES_AT_ONCE // len(residuals))
        for scale in mixture.weights:
            tiling = self.tilings[scale]
            bins, corners = tiling.binned(residuals), tiling.touching(near)
            batches = [corners[start : start + step] for start in range(0, len(corners), step)]
            summed = total if tiling.bin_px == 1 else np.zeros_like(bins)
            ridge = published.closed_form_ridge if mixture.published else self.ridge(scale)
            whiten = partial(_whiten, bins, mixture, scale, ridge)
            for batch, patches in zip(batches, self.map(whiten, batches), strict=True):
                scatter(patches, batch, summed)
            if summed is not total:
                tiling.add_unbinned(summed, total)
        return total

    def _matched(self, images: NDArray) -> NDArray:
        """Whitened images correlated with their channel's PSF, in place."""
        for frames, weights, gain, matched in zip(images, self.weights, self.gains, self.matched_filters, strict=True):
            frames *= weights
            frames *= gain
            spectra = fft.rfft2(frames, self.padded, workers=self._threads)
            spectra *= matched
            filtered = fft.irfft2(spectra, self.padded, overwrite_x=True, workers=self._threads)
            frames[:] = filtered[:, : self.shape[0], : self.shape[1]]
        return images


def _whiten(bins: NDArray, mixture: Mixture, scale_px: int, ridge: Ridge, corners: NDArray) -> NDArray:
    features, projection = gather(bins, corners), mixture.projections.get(scale_px)
    weights = {fold: weight / OVERLAP for fold, weight in mixture.weights[scale_px].items()}
    if len(bins) > MOST_SAMPLES_FOR_WOODBURY and 2 in weights:
        weights.pop(4, None)  # it would take half of the time, and adds nothing that can be measured
    if projection is None:
        return whitened(features, len(bins), weights, ridge, matrices.inverse)
    return projected_whitened(features, projection, len(bins), weights, ridge, matrices.inverse)


def _gains(images: NDArray, seen: NDArray, radius_px: NDArray) -> NDArray:
    """(channels, 1, y, x): one over each channel's level. It is a median in each ring, which a planet cannot move."""
    rings = radius_px.round().astype(int)
    gains = np.zeros((len(images), 1, *rings.shape), np.float32)
    for gain, frames, usable in zip(gains, images, seen, strict=True):
        if usable.any():
            power, ring = np.einsum("tyx,tyx->yx", frames, frames, dtype=float)[usable] / len(frames), rings[usable]
            radii, counts = np.unique(ring, return_counts=True)
            medians = power[np.lexsort((power, ring))][counts.cumsum() - (counts + 1) // 2]
            smoothed = np.convolve(np.pad(np.log(medians + 1e-16 * power.max()), 2, "edge"), np.full(5, 0.2), "valid")
            gain[0] = np.exp(-0.5 * np.interp(radius_px, radii, smoothed))
    return gains
