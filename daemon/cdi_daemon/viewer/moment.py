"""What a live daemon and a recording both give the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from cdi_daemon.protocol import Details, Detections, Status, Tracks
from cdi_rtc.model import Model

HISTORY_CYCLES = 200


class When(msgspec.Struct):
    after: int | None = None  # live: the serial that the page has shown
    index: int | None = None  # recorded: the slider's place


@dataclass(frozen=True)
class Moment:
    serial: int  # names this moment to its source
    details: Details | None
    status: Status | None
    curves: Sequence[Tracks]  # the newest is last
    recent: Sequence[Detections]
    outages: list[str] = field(default_factory=list)  # why what is shown is out of date


class Source(Protocol):
    length: int | None  # a recording's count of cycles
    details: Details | None  # of the moment last asked for

    @property
    def model(self) -> Model | None:
        """None unless it is the one that labelled the candidates."""

    async def run(self) -> None:
        """Keep up to date until cancelled."""

    async def moment(self, when: When) -> Moment: ...

    def history(self, when: When, cycle: int) -> Sequence[Detections]:
        """The `HISTORY_CYCLES` detections that end at `cycle`."""

    def tracks(self, when: When) -> Tracks | None: ...
