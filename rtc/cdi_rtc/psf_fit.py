"""Fitting the instrument's PSF, on a flat background, to a weighted image, and taking it away.

Images carry a border of zero weight, `PsfTables.border_px` wide, so that no stamp leaves them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.jit import kernel

(
    X_PX,
    Y_PX,
    FLUX,
    FLUX_ERROR,  # this and the next two are what the weights imply
    X_ERROR_PX,
    Y_ERROR_PX,
    BACKGROUND,
    BARE_SCORE,  # the score with the background held at zero
    LEFT_OVER,  # chi-squared near the core, per pixel
    CORE_PIXELS,
    WIDENING,  # scores of a change in the width, and of a stretch in any direction
    STRETCH,
    COVERAGE,  # the share of the PSF's power that falls on measured pixels
    WINGS,  # what may be left here of the other subtracted sources
    DOUBT,  # the share of this source's envelope that may be left, judged by how well its first ring fits
) = range(15)
COLUMNS = 15

RESIDUAL, WEIGHT, VARIANCE, WING_LIGHT = range(4)
"""The planes of a canvas. WEIGHT allows for the error in what was subtracted; VARIANCE is the image's own."""

_STAMP_FWHM = 1.8
_VECTOR = 32  # stamps are padded to a multiple of this, which spares their loops a slow tail
_CORE_FWHM = 1.2
_MOST_REACH_FWHM = 32
_PHASES_PER_FWHM = 24
_PSF_ERROR = np.float32(0.02)  # of the peak, in a source's own core
_WING_ERROR = np.float32(0.3)  # of what may be left of a subtracted source
_DOUBT_PER_MISFIT, _LEAST_DOUBT, _MOST_DOUBT = 6.0, 0.1, 1.5
_OUTSIDE = 3  # times more significant must a source be where nothing is searched for, nor calibrated
_MOST_LEFT_OVER = 0.12  # of the power that the PSF explains; a stretch of a ring leaves more
_SAME_SOURCE_FWHM = 0.7


class PsfTables(NamedTuple):
    """The PSF at sub-pixel shifts from -1/2 to 1/2, indexed [y phase, x phase]."""

    whole: NDArray  # (phases + 1, phases + 1, y, x)
    stamps: NDArray  # (phases + 1, phases + 1, 3, pixels): the core, and its derivatives with x and y
    shapes: NDArray  # (4, pixels): the core's mask, and r^2, x^2 - y^2 and 2xy within it
    envelope: NDArray  # the brightest that the PSF gets within half a FWHM
    fwhm_px: float
    border_px: int


def _shifts(side: int, shifts_px: NDArray, derivative: int = 0) -> NDArray:
    """Matrices that move a periodic, band-limited row of odd length."""
    turn = -2j * np.pi * np.fft.fftfreq(side)
    rows = np.fft.ifft(turn**derivative * np.exp(turn * shifts_px[:, None])).real
    return rows[:, (np.arange(side)[:, None] - np.arange(side)) % side].astype(np.float32)


def psf_tables(psf: NDArray, fwhm_px: float, shape: tuple[int, ...]) -> PsfTables:
    """Tables for images of `shape`."""
    half = int(np.ceil(_STAMP_FWHM * fwhm_px))
    reach = max(min(max(psf.shape) // 2, max(shape), int(_MOST_REACH_FWHM * fwhm_px)), half)
    padded = np.pad(psf, reach)
    image = padded[tuple(slice(side // 2 - reach, side // 2 + reach + 1) for side in padded.shape)].astype(np.float32)
    shifts_px = np.linspace(-0.5, 0.5, int(np.ceil(_PHASES_PER_FWHM / fwhm_px)) + 1)
    move, slope = _shifts(len(image), shifts_px), _shifts(len(image), shifts_px, 1)
    core = slice(reach - half, reach + half + 1)

    def table(along_y: NDArray, along_x: NDArray) -> NDArray:
        return (along_y @ image)[:, None] @ along_x.swapaxes(1, 2)

    pairs = ((move, move), (move, slope), (slope, move))
    stamps = np.stack([table(y[:, core], x[:, core]) for y, x in pairs], 2)
    y, x = (np.indices(stamps.shape[-2:]).reshape(2, -1) - half) / fwhm_px
    shapes = (x**2 + y**2 <= _CORE_FWHM**2) * np.array([x**0, x**2 + y**2 - 0.18, x**2 - y**2, 2 * x * y])
    envelope, near = np.abs(image), round(fwhm_px / 2)
    for _ in range(2):
        envelope = np.max([np.roll(envelope, shift, 0) for shift in range(-near, near + 1)], 0).T
    tail = (0, -len(x) % _VECTOR)
    flat, shapes = np.pad(stamps.reshape(*stamps.shape[:3], -1), [(0, 0)] * 3 + [tail]), np.pad(shapes, [(0, 0), tail])
    return PsfTables(table(move, move), flat, shapes.astype(np.float32), envelope.copy(), fwhm_px, half + 1)


@kernel
def _cut(
    canvas: NDArray, tables: PsfTables, source: NDArray, subtracted: NDArray, scatter: float, stamp: NDArray
) -> None:
    """The light and weights around `source`, with its own light, as it was `subtracted`, put back."""
    half, reach = tables.border_px - 1, len(tables.envelope) // 2
    column, row, side = round(source[X_PX]), round(source[Y_PX]), 2 * half + 1
    light, variance, wings = stamp[0], stamp[1], stamp[2]
    for i in range(side * side, len(light)):
        light[i], variance[i], wings[i] = 0, np.inf, 0
    for y in range(side):
        for x in range(side):
            here, there_y, there_x = np.uint64(y * side + x), np.uint64(row + y + 1), np.uint64(column + x + 1)
            light[here], variance[here] = canvas[RESIDUAL, there_y, there_x], canvas[VARIANCE, there_y, there_x]
            wings[here] = canvas[WING_LIGHT, there_y, there_x]
    flux = np.float32(subtracted[FLUX])
    if flux:
        own, dx, dy = _nearest(tables, subtracted[X_PX], subtracted[Y_PX])
        for y in range(side):
            envelope = tables.envelope[reach - half + y, reach - half :]
            for x in range(side):
                wings[np.uint64(y * side + x)] -= flux * subtracted[DOUBT] * envelope[x]
        for i in range(len(light)):
            light[i] += flux * (own[0, i] + dx * own[1, i] + dy * own[2, i])
    own_error = _PSF_ERROR * np.float32(source[FLUX] / max(scatter, 1))  # errors are multiplied by the scatter later
    for i in range(len(light)):  # the variance becomes the weight
        variance[i] = np.float32(1) / (variance[i] + (_WING_ERROR * wings[i]) ** 2 + own_error**2)


@kernel
def _nearest(tables: PsfTables, x_px: float, y_px: float) -> tuple[NDArray, np.float32, np.float32]:
    """The tabulated stamp nearest to a position, and how far the position is from it."""
    phases = len(tables.stamps) - 1
    u, v = (x_px - round(x_px) + 0.5) * phases, (y_px - round(y_px) + 0.5) * phases
    return tables.stamps[round(v), round(u)], np.float32((u - round(u)) / phases), np.float32((v - round(v)) / phases)


@kernel
def _step(tables: PsfTables, stamp: NDArray, source: NDArray) -> tuple[float, float]:
    """Fit flux and background where `source` is; return the Gauss-Newton step of its position."""
    psf, dx, dy = _nearest(tables, source[X_PX], source[Y_PX])
    light, weight, core, along_x, along_y = stamp[0], stamp[1], psf[0], psf[1], psf[2]
    total = np.float32(0)
    for i in range(len(light)):
        total += weight[i]
    per_total = np.float32(1) / total
    m_p = m_x = m_y = m_d = pp = px = py = xx = xy = yy = pd = xd = yd = np.float32(0)
    for i in range(len(light)):
        w, d, x, y = weight[i] * per_total, light[i], along_x[i], along_y[i]
        p = core[i] + dx * x + dy * y
        m_p, m_x, m_y, m_d = m_p + w * p, m_x + w * x, m_y + w * y, m_d + w * d
        pp, px, py, pd = pp + w * p * p, px + w * p * x, py + w * p * y, pd + w * p * d
        xx, xy, yy, xd, yd = xx + w * x * x, xy + w * x * y, yy + w * y * y, xd + w * x * d, yd + w * y * d
    source[BARE_SCORE] = pd * np.sqrt(np.float64(total) / pp)
    power, cross_x, cross_y = np.float64(pp - m_p * m_p), np.float64(px - m_p * m_x), np.float64(py - m_p * m_y)
    if not power > 1e-4 * pp:
        source[FLUX], source[BACKGROUND], source[BARE_SCORE] = 0, 0, 0
        source[FLUX_ERROR] = source[X_ERROR_PX] = source[Y_ERROR_PX] = np.inf
        return 0.0, 0.0
    flux = (pd - m_p * m_d) / power
    a, c = xx - m_x * m_x - cross_x**2 / power, yy - m_y * m_y - cross_y**2 / power
    b, ridge = xy - m_x * m_y - cross_x * cross_y / power, 1e-3 * power / tables.fwhm_px**2
    a, c = max(a, 0) + ridge, max(c, 0) + ridge
    pull_x, pull_y = xd - m_x * m_d - flux * cross_x, yd - m_y * m_d - flux * cross_y
    determinant = max(a * c - b * b, ridge * ridge)
    source[FLUX], source[BACKGROUND], source[FLUX_ERROR] = flux, m_d - flux * m_p, 1 / np.sqrt(power * total)
    source[X_ERROR_PX] = np.sqrt(c / determinant / total) / abs(flux)
    source[Y_ERROR_PX] = np.sqrt(a / determinant / total) / abs(flux)
    if flux <= 0:
        return 0.0, 0.0
    return (c * pull_x - b * pull_y) / determinant / flux, (a * pull_y - b * pull_x) / determinant / flux


@kernel
def _describe(tables: PsfTables, stamp: NDArray, source: NDArray) -> None:
    """How the light near the core differs from the fit."""
    psf, dx, dy = _nearest(tables, source[X_PX], source[Y_PX])
    flux, background = np.float32(source[FLUX]), np.float32(source[BACKGROUND])
    light, weight, shapes = stamp[0], stamp[1], tables.shapes
    left = pixels = seen = power = wide = plus = cross = wide_norm = stretch_norm = ring_left = ring = np.float32(0)
    for i in range(len(light)):
        p = psf[0, i] + dx * psf[1, i] + dy * psf[2, i]
        residual, w = light[i] - flux * p - background, weight[i] * shapes[0, i]
        measured = np.float32(1) if w > 0 else np.float32(0)
        left, pixels = left + w * residual * residual, pixels + measured
        seen, power = seen + measured * p * p, power + p * p
        wide, wide_norm = wide + w * residual * p * shapes[1, i], wide_norm + w * (p * shapes[1, i]) ** 2
        plus, cross = plus + w * residual * p * shapes[2, i], cross + w * residual * p * shapes[3, i]
        stretch_norm += w * p * p * (shapes[2, i] ** 2 + shapes[3, i] ** 2)
        ring_left, ring = ring_left + (weight[i] - w) * residual * residual, ring + (weight[i] - w) * p * p
    source[LEFT_OVER], source[CORE_PIXELS], source[COVERAGE] = left / (pixels if pixels else 1), pixels, seen / power
    source[WIDENING] = wide / np.sqrt(wide_norm + 1e-30)
    source[STRETCH] = np.hypot(plus, cross) / np.sqrt(stretch_norm / 2 + 1e-30)
    doubt = _DOUBT_PER_MISFIT * np.sqrt(np.float64(ring_left) / ring) / abs(flux)
    source[DOUBT] = max(doubt, _LEAST_DOUBT) if doubt < _MOST_DOUBT else _MOST_DOUBT
    source[WINGS] = max(stamp[2, (2 * tables.border_px - 1) ** 2 // 2], 0)


@kernel
def _fit(
    canvas: NDArray,
    tables: PsfTables,
    source: NDArray,
    steps: int | np.int64,
    subtracted: np.bool_,
    scatter: float,
    stamp: NDArray,
) -> None:
    """Fit `source` from where it stands. One that was `subtracted` keeps the stamp in which that was done."""
    before = source.copy()
    promised, before[FLUX] = 0 if subtracted else before[FLUX], before[FLUX] * subtracted
    longest, right, top = (
        tables.fwhm_px / 4,
        canvas.shape[2] - 2 * tables.border_px,
        canvas.shape[1] - 2 * tables.border_px,
    )
    low_x, high_x, low_y, high_y = -0.49, right - 0.51, -0.49, top - 0.51
    if subtracted:
        low_x, high_x = round(before[X_PX]) - 0.499, round(before[X_PX]) + 0.499
        low_y, high_y = round(before[Y_PX]) - 0.499, round(before[Y_PX]) + 0.499
    dx, dy, column, row = 0.0, 0.0, -1, -1
    for _ in range(steps + 1):
        source[X_PX] = min(max(source[X_PX] + min(max(dx, -longest), longest), low_x), high_x)
        source[Y_PX] = min(max(source[Y_PX] + min(max(dy, -longest), longest), low_y), high_y)
        if (column, row) != (round(source[X_PX]), round(source[Y_PX])):
            column, row = round(source[X_PX]), round(source[Y_PX])
            _cut(canvas, tables, source, before, scatter, stamp)
        dx, dy = _step(tables, stamp, source)
        settled = abs(dx) < 0.2 * source[X_ERROR_PX] and abs(dy) < 0.2 * source[Y_ERROR_PX]
        if settled or source[FLUX] < promised / 3:  # the latter was a ring of a source that is now gone
            break
    _describe(tables, stamp, source)


@kernel
def _subtract(canvas: NDArray, tables: PsfTables, source: NDArray) -> None:
    """Take the whole PSF away, rings and all, and trust less what is left under it."""
    phases, reach, border = len(tables.whole) - 1, len(tables.envelope) // 2, tables.border_px
    column, row, flux = round(source[X_PX]), round(source[Y_PX]), np.float32(source[FLUX])
    u, v = (source[X_PX] - column + 0.5) * phases, (source[Y_PX] - row + 0.5) * phases
    i, j = min(int(u), phases - 1), min(int(v), phases - 1)
    k00, k01 = np.float32(flux * (j + 1 - v) * (i + 1 - u)), np.float32(flux * (j + 1 - v) * (u - i))
    k10, k11 = np.float32(flux * (v - j) * (i + 1 - u)), np.float32(flux * (v - j) * (u - i))
    left, right = max(column - reach, 0), min(column + reach + 1, canvas.shape[2] - 2 * border)
    first, doubtful = left - column + reach, np.float32(flux * source[DOUBT])
    for y in range(max(row - reach, 0), min(row + reach + 1, canvas.shape[1] - 2 * border)):
        line = y - row + reach
        p00, p01 = tables.whole[j, i, line, first:], tables.whole[j, i + 1, line, first:]
        p10, p11 = tables.whole[j + 1, i, line, first:], tables.whole[j + 1, i + 1, line, first:]
        residual, weight = canvas[RESIDUAL, y + border, left + border :], canvas[WEIGHT, y + border, left + border :]
        variance, wings = canvas[VARIANCE, y + border, left + border :], canvas[WING_LIGHT, y + border, left + border :]
        envelope = tables.envelope[line, first:]
        for x in range(right - left):
            residual[x] -= k00 * p00[x] + k01 * p01[x] + k10 * p10[x] + k11 * p11[x]
        for x in range(right - left):
            wings[x] += doubtful * envelope[x]
            weight[x] = np.float32(1) / (variance[x] + (_WING_ERROR * wings[x]) ** 2)


@kernel
def _is_new(sources: NDArray, count: int, fwhm_px: float) -> bool:
    """Whether row `count` stands apart from the rows before it."""
    for other in range(count):
        dx, dy = sources[other, X_PX] - sources[count, X_PX], sources[other, Y_PX] - sources[count, Y_PX]
        if dx * dx + dy * dy < (_SAME_SOURCE_FWHM * fwhm_px) ** 2:
            return False
    return True


@kernel
def _is_in(region: NDArray, x_px: float, y_px: float) -> bool:
    column, row = round(x_px), round(y_px)
    return 0 <= row < len(region) and 0 <= column < region.shape[1] and region[row, column]


@kernel
def subtract_points(
    canvas: NDArray,
    tables: PsfTables,
    peaks: NDArray,
    region: NDArray,
    levels: tuple[float, float],
    sources: NDArray,
    count: int,
) -> int:
    """Fit `peaks` (x, y, score, flux), brightest first; subtract those that are points, and add them to `sources`.

    `levels` are the scatter of the score, and how many times that a peak must reach.
    """
    scatter, significant = levels
    stamp, fluxes = np.empty((3, tables.stamps.shape[-1]), np.float32), np.zeros(len(peaks))
    for index, (x_px, y_px, score, flux) in enumerate(peaks):
        if score > significant * scatter * (1 if _is_in(region, x_px, y_px) else _OUTSIDE):
            fluxes[index] = flux
    while count < len(sources) and len(fluxes) and fluxes.max() > 0:
        peak, source = fluxes.argmax(), sources[count]
        source[X_PX], source[Y_PX], source[FLUX] = peaks[peak, 0], peaks[peak, 1], fluxes[peak]
        fluxes[peak] = 0
        _fit(canvas, tables, source, np.int64(4), np.bool_(False), scatter, stamp)
        score = source[FLUX] / source[FLUX_ERROR]
        excess = (source[LEFT_OVER] - 1.5 * min(scatter**2, 1 + scatter**2 / 4)) * source[CORE_PIXELS]
        remains = score > 0.8 * significant * scatter and source[FLUX] > peaks[peak, 3] / 3
        if remains and excess < _MOST_LEFT_OVER * score**2 and _is_new(sources, count, tables.fwhm_px):
            _subtract(canvas, tables, source)
            count += 1
    return count


@kernel
def refit_points(canvas: NDArray, tables: PsfTables, scatter: float, sources: NDArray) -> None:
    """Fit each subtracted source again, now that its neighbours are gone."""
    stamp = np.empty((3, tables.stamps.shape[-1]), np.float32)
    for source in sources:
        _fit(canvas, tables, source, np.int64(2), np.bool_(True), scatter, stamp)


@kernel
def measure_places(
    canvas: NDArray,
    tables: PsfTables,
    places: NDArray,
    region: NDArray,
    steps: int,
    scatter: float,
    sources: NDArray,
    count: int,
) -> int:
    """Add to `sources`, until it is full, a fit at each (x, y) of `places` that is in `region` and new."""
    stamp = np.empty((3, tables.stamps.shape[-1]), np.float32)
    for place in places:
        if count < len(sources) and _is_in(region, place[0], place[1]):
            source = sources[count]
            source[X_PX], source[Y_PX], source[FLUX] = place[0], place[1], 0
            _fit(canvas, tables, source, steps, np.bool_(False), scatter, stamp)
            count += _is_new(sources, count, tables.fwhm_px) and source[FLUX_ERROR] < np.inf
    return count
