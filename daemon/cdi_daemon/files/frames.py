"""Probe sequences on disk, read and written a cycle at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.files.fits_stream import growing_image, header_of, new_fits, write_extension
from cdi_daemon.files.frame_orders import Layout, Order, find_layout
from cdi_daemon.files.stacks import Stack, open_stack
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import Instrument


class Frames:
    """The cycles of an open file or folder. Each is (states, y, x); a missing unprobed frame is NaN."""

    def __init__(self, stack: Stack, layout: Layout) -> None:
        self._stack, self._layout = stack, layout
        self.paths = stack.paths
        self.has_unprobed = layout.has_unprobed
        self.angles_deg = stack.angles_deg
        if self.angles_deg is not None:
            self.angles_deg = checked_angles(self.angles_deg, len(self), f"ANGLES in {stack.paths[0]}")

    def __len__(self) -> int:
        return self._layout.cycles

    def __getitem__(self, cycle: int) -> NDArray:
        frames = self._stack.planes(*self._layout.span(range(len(self))[cycle]))
        if self.has_unprobed:
            return frames
        return np.concatenate([np.full((1, *frames.shape[1:]), np.nan, np.float32), frames])

    def __iter__(self) -> Iterator[NDArray]:
        return (self[cycle] for cycle in range(len(self)))


def checked_angles(angles_deg: NDArray, cycles: int, source: str) -> NDArray:
    if angles_deg.size != cycles:
        raise InputError(f"{source} holds {angles_deg.size} angles for {cycles} cycles")
    if not np.isfinite(angles_deg).all():
        raise InputError(f"{source} holds NaN or infinite angles")
    return angles_deg.astype(float).ravel()


@contextmanager
def open_frames(
    path: Path, instrument: Instrument, order: Order = "cdi", band: int | None = None, bands: int | None = None
) -> Iterator[Frames]:
    """Open a cube or a folder of frames. `band`, from 0, picks one of the `bands` that each cycle holds."""
    with open_stack(Path(path), instrument.shape, frame_axes_first=order == "falco") as stack:
        try:
            layout = find_layout(stack.axes, instrument.pairs, order, band, bands)
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        yield Frames(stack, layout)


def write_frames(
    path: Path, cycles: Iterable[NDArray], angles_deg: Sequence[float] | None = None, cards: dict | None = None
) -> None:
    """Write (states, y, x) arrays of one type as they come. `angles_deg` is read after the last of them."""
    remaining = iter(cycles)
    first = next(remaining)
    with new_fits(path) as file:
        with growing_image(file, first.shape, first.dtype, header_of(cards or {})) as append:
            for cycle in itertools.chain([first], remaining):
                append(cycle)
        if angles_deg is not None:
            write_extension(file, "ANGLES", np.asarray(angles_deg, float), header_of({"BUNIT": "deg"}))
