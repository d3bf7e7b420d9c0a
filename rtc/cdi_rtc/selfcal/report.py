"""A correction in an engineer's terms: each probe's gain and misplacement."""

import numpy as np
from numpy.typing import NDArray


def describe_probes(
    model: NDArray, measured: NDArray, used: NDArray, step_lod: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Departure, gain and offset of each pair, as in `Calibration`, from fields sampled every `step_lod`."""
    before, after = ((fields[0::2] - fields[1::2]).astype(complex) * used for fields in (model, measured))
    power = (np.abs(before) ** 2).sum((1, 2)) + 1e-300
    departure = np.sqrt((np.abs(after - before) ** 2).sum((1, 2)) / power)
    change = after * before.conj()
    turns = (change[:, :, 1:] * change[:, :, :-1].conj(), change[:, 1:] * change[:, :-1].conj())
    offsets = np.column_stack([-np.angle(turn.sum((1, 2))) / (2 * np.pi * step_lod) for turn in turns])
    return departure, np.abs(change).sum((1, 2)) / power, offsets - offsets.mean(0)
