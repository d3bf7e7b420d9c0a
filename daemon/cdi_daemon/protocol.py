"""The messages on the wire: `[topic, msgpack map]`, then the raw bytes of an array where the map describes one."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from cdi_rtc.errors import InputError
from cdi_rtc.results import CANDIDATE, Label

MAX_MAP_BYTES = 2**24

_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Name = Annotated[str, msgspec.Meta(max_length=256)]
_Scale = Annotated[float, msgspec.Meta(ge=1e-15, le=1e15)]
_Angle = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Shape = Annotated[tuple[Annotated[int, msgspec.Meta(ge=0, le=2**24)], ...], msgspec.Meta(max_length=4)]
_LABEL_NAMES = tuple(label.name for label in Label)


class MalformedMessage(InputError):
    """Bytes that are not a message of this protocol."""


class Message(msgspec.Struct, kw_only=True):
    topic: ClassVar[bytes]
    v: Literal[1] = 1


class ArrayMessage(Message, kw_only=True, dict=True):
    """A message that an array follows. Make one as `Frame(...).with_array(counts)`."""

    dtype: _Name = ""
    shape: _Shape = ()

    @property
    def array(self) -> NDArray:
        return self.__dict__["array"]

    def with_array(self, array: NDArray) -> Self:
        self.__dict__["array"], self.dtype, self.shape = array, array.dtype.str, array.shape
        return self


class Frame(ArrayMessage, kw_only=True):
    """One exposure, in counts."""

    topic: ClassVar[bytes] = b"frame"
    stream: _Name
    frame_id: _Int64
    start_ns: _Int64
    end_ns: _Int64
    exposure_s: _Scale | None = None
    flux: _Scale | None = None
    angle_deg: _Angle | None = None
    mirror_seq: _Int64 | None = None  # the mirror's `seq` after `end_ns`; spares the wait for its next message


class Mirror(Message, kw_only=True):
    """The mirror's state, sent on each change and each `set`, and at least every 0.1 s."""

    topic: ClassVar[bytes] = b"mirror"
    seq: _Int64
    time_ns: _Int64
    probe: _Int64
    clipped: bool = False
    base_id: int = 0  # may be a 64-bit hash
    owner: _Name = ""
    command_id: _Int64 = 0
    refused: str = ""  # why the controller did not obey the last `set`


class SetProbe(ArrayMessage, kw_only=True):
    """The whole shape of the mirror's probe channel, to be held for `hold_s` at most."""

    topic: ClassVar[bytes] = b"set"
    owner: _Name
    command_id: _Int64
    probe: _Int64
    hold_s: float


class Candidate(msgspec.Struct, gc=False):
    """A `CANDIDATE` row, with its label's name."""

    x_px: float
    y_px: float
    x_err_px: float
    y_err_px: float
    contrast: float
    contrast_err: float
    snr: float
    p_planet: float
    label: str


def candidates_of(rows: NDArray) -> list[Candidate]:
    return [Candidate(x, y, dx, dy, c, dc, snr, p, _LABEL_NAMES[n]) for x, y, dx, dy, c, dc, snr, p, n in rows.tolist()]


def rows_of(candidates: Sequence[Candidate]) -> NDArray:
    return np.array([(*msgspec.structs.astuple(c)[:-1], Label[c.label]) for c in candidates], CANDIDATE)


class Detections(Message, kw_only=True):
    """What one cycle's light shows. `cycle` rises by 1 from 0 within a `run`, so a gap is a missed message."""

    topic: ClassVar[bytes] = b"detections"
    cycle: int
    last_frame_id: int
    latency_us: float
    candidates: list[Candidate]
    fault: str | None = None  # why these frames cannot be trusted; then no candidate is a planet
    end_ns: int = 0
    run: str = ""

    @property
    def planets(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.label == "planet"]


class CycleImage(ArrayMessage, kw_only=True):
    """Not published for a cycle with a fault."""

    cycle: int
    last_frame_id: int
    end_ns: int
    base_id: int
    run: str = ""


class Field(CycleImage, kw_only=True):
    """E over the whole frame: complex64, NaN where it is not measured."""

    topic: ClassVar[bytes] = b"field"


class Incoherent(CycleImage, kw_only=True):
    """The incoherent light and its variance over the whole frame: float32, (2, y, x)."""

    topic: ClassVar[bytes] = b"incoherent"


class Details(ArrayMessage, kw_only=True):
    """All there is to see of one cycle: float32 images over the detector's window, named by `planes`."""

    topic: ClassVar[bytes] = b"details"
    cycle: int
    name: str
    method: str
    model_sha256: str
    fault: str | None
    sampling_px: float
    star_x_px: float
    star_y_px: float
    fwhm_px: float
    pairs: int
    frame_shape: tuple[int, int]
    x0_px: int  # where the window starts in the frame
    y0_px: int
    planes: list[str]
    candidates: list[Candidate]
    feature_names: list[str]
    features: list[list[float]]
    run: str = ""

    def plane(self, name: str) -> NDArray | None:
        return self.array[self.planes.index(name)] if name in self.planes else None


class Tracks(Message, kw_only=True):
    """What is summed over cycles: each source that is followed, and the contrast curve so far."""

    topic: ClassVar[bytes] = b"tracks"
    cycle: int
    cycles_summed: int
    tracks: list[dict[str, Any]]  # the tracker's columns, and `ln_bayes` (None until it is known)
    separation_lod: list[float]
    contrast_limit: list[float]
    run: str = ""


class Injected(Message, kw_only=True):
    """Progress of a test with synthetic planets. They appear in no other message."""

    topic: ClassVar[bytes] = b"injected"
    synthetic: Literal[True] = True
    contrast: float
    trials_wanted: int
    trials: int = 0
    found: int = 0
    x_px: float | None = None  # the latest synthetic planet
    y_px: float | None = None
    completeness: float | None = None
    completeness_95: tuple[float, float] | None = None
    error: str | None = None


class Latency(msgspec.Struct, kw_only=True):
    """From a cycle's last frame to its `detections`, over the latest thousand cycles."""

    budget_us: float
    overruns: int = 0
    p50_us: float | None = None
    p99_us: float | None = None
    max_us: float | None = None


class CalibrationStatus(msgspec.Struct, kw_only=True):
    state: Literal["off", "starting", "ok", "stale", "dead"] = "off"
    updates: int = 0
    age_s: float | None = None
    gains: list[float] = []
    offsets: list[list[float]] = []


class RecordingStatus(msgspec.Struct, kw_only=True):
    stored: int = 0
    unstored: int = 0
    error: str | None = None


class WorkerStatus(msgspec.Struct, kw_only=True):
    alive: bool
    pid: int
    restarts: int
    error: str | None


class Status(Message, kw_only=True):
    """The daemon's health, four times a second whatever its peers do."""

    topic: ClassVar[bytes] = b"status"
    run: str
    name: str
    method: str
    mode: Literal["active", "listening"]
    state: str  # `running`, or what keeps it from running
    uptime_s: float
    camera_alive: bool
    mirror_alive: bool
    frames: int
    cycles: int
    dropped: dict[str, int]  # cycles, by cause
    irregular: dict[str, int]  # messages that were lost, repeated or malformed, by kind
    latency: Latency
    calibration: CalibrationStatus
    fault: str | None = None
    problem: str | None = None  # the latest complaint about a peer's messages, for a few seconds
    recording: RecordingStatus | None = None
    injection: Injected | None = None
    workers: dict[str, WorkerStatus] = {}


_KINDS = (Frame, Mirror, SetProbe, Detections, Field, Incoherent, Details, Tracks, Injected, Status)
# Lax decoding takes 0 and 1 for booleans and whole floats for integers, as other languages send them.
_DECODERS = {kind.topic: msgspec.msgpack.Decoder(kind, strict=False) for kind in _KINDS}
TOPICS = tuple(topic.decode() for topic in _DECODERS)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise NotImplementedError(f"{type(value)} cannot be sent")


encode_map = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def encode(message: Message) -> list[Any]:
    """The parts to send. An array's part shares its memory if that is in C order."""
    if isinstance(message, ArrayMessage):
        return [message.topic, encode_map(message), np.ascontiguousarray(message.array).reshape(-1).view(np.uint8)]
    return [message.topic, encode_map(message)]


@functools.lru_cache(64)
def _number_type(name: str) -> np.dtype:
    if name[1:] not in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"):
        raise ValueError(f"dtype must be a number type with its byte order, such as '<u2', not {name[:20]!r}")
    return np.dtype(name)


def decode(parts: Sequence[Any]) -> Any:
    """The message that these buffers hold, or `MalformedMessage`. Its array is a view of the last one."""
    decoder = _DECODERS.get(bytes(parts[0]))
    try:
        if decoder is None or len(parts) < 2 or len(parts[1]) > MAX_MAP_BYTES:
            raise ValueError("it is not a known topic followed by a map")
        message = decoder.decode(parts[1])
        if isinstance(message, ArrayMessage):
            dtype = _number_type(message.dtype)
            if len(parts) != 3 or len(parts[2]) != math.prod(message.shape) * dtype.itemsize:
                raise ValueError(f"its last part does not hold {message.shape} values of {message.dtype}")
            message.__dict__["array"] = np.ndarray(message.shape, dtype, parts[2])
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise MalformedMessage(f"malformed {ascii(bytes(parts[0])[:20])[1:]} message: {str(error)[:200]}") from None
    return message
