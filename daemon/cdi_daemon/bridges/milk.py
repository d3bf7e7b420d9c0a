"""milk and CACAO's ImageStreamIO streams, through that library's own Python binding.

The mirror's channels `<mirror>00`, `<mirror>01`, ... are summed into `<mirror>`, and the probes have one to themselves.
Streams are polled, because the binding's waits hold Python's lock and would stop the watchdog. Its arrays are [x, y].
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.bridges.guards import ANSWER_S, Reopening, claim, leaves_range
from cdi_daemon.bridges.stamps import Exposure, now_ns
from cdi_rtc.errors import InputError

_POLL_S = 1e-4
_WAIT_S = 0.2
_SUFFIX = ".im.shm"
_IN_USE = b"probes"


def streams_folder() -> Path:
    """Where the library looks, in its order."""
    folders = (os.environ.get("MILK_SHM_DIR"), "/milk/shm")
    return Path(next((folder for folder in folders if folder and Path(folder).is_dir()), "/tmp"))


def _stream(name: str) -> Reopening[Any]:
    try:
        import ImageStreamIOWrap
    except ImportError:
        raise InputError("this needs ImageStreamIOWrap, the Python binding of milk's ImageStreamIO") from None
    path = streams_folder() / f"{name}{_SUFFIX}"

    def connect() -> Any:
        if not path.is_file():
            raise InputError(f"there is no stream {path}; check the name and MILK_SHM_DIR")
        image = ImageStreamIOWrap.Image()
        if image.open(name):
            raise InputError(f"ImageStreamIO cannot open {path}: is it writable, and of the binding's version?")
        if image.md.location >= 0:
            raise InputError(f"{name} is on a GPU; the bridge needs a stream in main memory")
        return image

    return Reopening(connect, lambda: (path.stat().st_ino, path.stat().st_size))


def _values(image: Any) -> NDArray:
    """A copy of the newest image, as [y, x]. A stream of three axes is a ring, whose newest slice is `cnt1`."""
    values = np.asarray(image).T
    return np.array(values[image.md.cnt1 % len(values)] if values.ndim == 3 else values)


class MilkCamera:
    def __init__(self, name: str) -> None:
        self._stream = _stream(name)
        self._count, self._looked_ns = self._stream.handle.md.cnt0, now_ns()
        if self._stream.handle.md.naxis not in (2, 3):
            raise InputError(f"{name} holds {self._stream.handle.md.size} values, not images")

    def grab(self) -> Exposure | None:
        image, deadline_s = self._stream.handle, time.monotonic() + _WAIT_S
        while time.monotonic() < deadline_s:
            # Writers' stamps are on another clock, or zero. A frame came after the last look that did not find it.
            looked_ns, count = now_ns(), image.md.cnt0
            if count == self._count:
                self._looked_ns = looked_ns
            elif not image.md.write:
                counts = _values(image)
                if not image.md.write and image.md.cnt0 == count:
                    exposure = Exposure(counts, arrived_ns=self._looked_ns)
                    self._count, self._looked_ns = count, looked_ns
                    return exposure
            time.sleep(_POLL_S)
        if self._stream.refresh():
            self._count = self._stream.handle.md.cnt0
        return None


def _channels(mirror: str) -> list[str]:
    pattern = re.compile(rf"({re.escape(mirror)}\d\d){re.escape(_SUFFIX)}")
    return sorted(match[1] for path in streams_folder().iterdir() if (match := pattern.fullmatch(path.name)))


class MilkMirror:
    """Writes probes to one channel, and watches the others for the controller's own moves."""

    def __init__(self, channel: str, scale: float, limits: tuple[float, float] | None) -> None:
        self._own = _stream(channel)
        shape = _values(self._own.handle)
        if self._own.handle.md.naxis != 2 or shape.dtype.kind != "f" or _channels(channel):
            raise InputError(f"{channel} is not a mirror's channel: a 2-D stream of floats, such as dm00disp08")
        mirror = channel[:-2]
        if channel not in _channels(mirror) or len(_channels(mirror)) < 2:
            raise InputError(f"{channel} is not one of several channels, so probes would replace the mirror's shape")
        self._others = [_stream(name) for name in _channels(mirror) if name != channel]
        self._sum = _stream(mirror)
        self._scale, self._limits = scale, limits
        self._dtype, self.actuators = shape.dtype, shape.shape
        self._restarts = 0

    def is_empty(self) -> bool:
        return not _values(self._own.handle).any()

    def base(self) -> tuple[int, bytes]:
        self._restarts += sum(stream.refresh() for stream in (self._own, self._sum, *self._others))
        return self._restarts, self._others_sum().tobytes()

    def apply(self, shape: NDArray) -> bool:
        probe = (self._scale * shape).astype(self._dtype)
        held_back = self._limits is not None and leaves_range(probe, self._others_sum() + probe, self._limits)
        summed, sums = self._sum.handle, self._sum.handle.md.cnt0
        self._own.handle.write((0 * probe if held_back else probe).T)
        self._own.handle.sempost(-1)  # `write` wakes readers before it counts, and some look only at the count
        deadline_s = time.monotonic() + ANSWER_S
        while summed.md.cnt0 == sums and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)
        return held_back or summed.md.cnt0 == sums

    def _others_sum(self) -> NDArray:
        return np.sum([_values(stream.handle) for stream in self._others], axis=0)


@contextlib.contextmanager
def open_mirror(channel: str, *, scale: float = 1.0, limits: tuple[float, float] | None = None) -> Iterator[MilkMirror]:
    """A channel, for this process alone. One that holds a shape is taken only if a bridge left that there."""
    mirror = MilkMirror(channel, scale, limits)
    with claim(streams_folder(), channel[:-2]) as record:
        mark = _IN_USE + channel.encode()
        if not mirror.is_empty() and record.read() != mark:
            raise InputError(f"{channel} holds a shape that is not a probe; give the bridge an empty channel")
        record.seek(0)
        record.truncate(record.write(mark))
        try:
            yield mirror
        finally:
            if mirror.is_empty():
                record.truncate(0)
