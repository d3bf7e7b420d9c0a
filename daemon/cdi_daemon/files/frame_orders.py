"""Where each cycle lies in a stack of frames, for our order and for those of other packages."""

import math
from dataclasses import dataclass
from typing import Literal

from cdi_rtc.errors import InputError

Order = Literal["cdi", "asterix", "howfsc", "falco"]


@dataclass(frozen=True)
class Layout:
    cycles: int
    states: int  # frames stored for one band of one cycle
    bands: int
    band: int

    @property
    def has_unprobed(self) -> bool:
        return self.states % 2 == 1

    def span(self, cycle: int) -> tuple[int, int]:
        start = (cycle * self.bands + self.band) * self.states
        return start, start + self.states


def find_layout(axes: tuple[int, ...], pairs: int, order: Order, band: int | None, bands: int | None) -> Layout:
    """`axes` are the stack's, less the frame's own and spare ones. An error's text follows the file's name."""
    states = _stored_states(axes, pairs, order)
    groups = math.prod(axes) // states
    if bands is None:
        has_band_axis = len(axes) > 2 and axes[-1] == states
        one_iteration = order in ("howfsc", "falco")  # both save an iteration's bands together
        bands = axes[-2] if has_band_axis else groups if one_iteration else 1
    if bands < 1 or groups % bands:
        raise InputError(f"holds {groups} sets of {states} frames, which do not divide into {bands} bands")
    if band is None and bands > 1:
        raise InputError(f"holds {bands} bands: choose one with --band (from 0), or give their number with --bands")
    if not 0 <= (band or 0) < bands:
        raise InputError(f"has no band {band}: it holds {bands}, counted from 0 (--bands gives their number)")
    return Layout(groups // bands, states, bands, band or 0)


def _stored_states(axes: tuple[int, ...], pairs: int, order: Order) -> int:
    probed, last = 2 * pairs, axes[-1] if axes else 1
    states = probed if order == "asterix" or (order == "cdi" and last == probed) else probed + 1
    flat = len(axes) == 1 or order == "howfsc"
    if last == states or (flat and last % states == 0):
        return states
    advice = "; with no unprobed frames, give --order asterix" if order != "asterix" and last % probed == 0 else ""
    held = f"{last} frames" if len(axes) < 2 else f"{last} frames a cycle"
    raise InputError(f"holds {held}, but a cycle of the instrument's {pairs} pairs has {states}{advice}")
