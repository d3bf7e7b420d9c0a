"""The daemon's status in plain words: the banner's alerts, and the lamps."""

from typing import Literal, NamedTuple

from cdi_daemon.protocol import CalibrationStatus, Latency, Status

Level = Literal["good", "doubtful", "bad", "plain"]

_CALIBRATION: dict[str, tuple[str, Level, str]] = {
    "off": ("off", "plain", "the probe model is used as it is"),
    "starting": ("starting", "doubtful", "waiting for the first fit"),
    "ok": ("current", "good", ""),
    "stale": ("stale", "doubtful", "Self-calibration is behind: the last good calibration is in use."),
    "dead": ("stopped", "bad", "Self-calibration has stopped: the last good calibration is in use."),
}


class Lamp(NamedTuple):
    name: str
    reading: str
    level: Level
    detail: str = ""


def missing_peers(status: Status) -> list[str]:
    peers = {"No frames from the camera.": status.camera_alive, "No word from the mirror.": status.mirror_alive}
    return [alert for alert, alive in peers.items() if not alive]


def warnings(status: Status | None, fault: str | None) -> list[str]:
    """Trouble that does not stop the cycles."""
    alerts = [f"This cycle cannot be trusted: {fault}."] if fault else []
    if status and status.problem:
        alerts.append(f"The daemon reports: {status.problem}.")
    if status and status.recording and status.recording.error:
        alerts.append(f"Recording has failed: {status.recording.error}.")
    if status and status.calibration.state == "dead":
        alerts.append(_CALIBRATION["dead"][2])
    return alerts


def lamps(status: Status) -> list[Lamp]:
    dropped = sum(status.dropped.values())
    causes = "\n".join(f"{cause}: {count}" for cause, count in status.dropped.items() if count)
    return [
        _latency_lamp(status.latency),
        _share_lamp(f"over the {_duration(status.latency.budget_us)} budget", status.latency.overruns, status.cycles),
        _share_lamp("cycles dropped", dropped, dropped + status.cycles, causes),
        Lamp("calibration", *_CALIBRATION[status.calibration.state]),
        Lamp("camera", "streaming", "good") if status.camera_alive else Lamp("camera", "silent", "bad"),
        Lamp("mirror", status.mode, "good") if status.mirror_alive else Lamp("mirror", "silent", "bad"),
    ]


def calibration_summary(calibration: CalibrationStatus) -> str:
    if calibration.age_s is None:
        return _CALIBRATION[calibration.state][2]
    return f"fit {calibration.updates}, {calibration.age_s:.1f} s old"


def _duration(time_us: float) -> str:
    return f"{time_us:.0f} µs" if time_us < 1000 else f"{float(f'{time_us / 1000:.3g}'):g} ms"


def _latency_lamp(latency: Latency) -> Lamp:
    name = "latency, p50 / p99"
    if latency.p50_us is None or latency.p99_us is None:
        return Lamp(name, "none yet", "plain")
    level: Level = "good" if latency.p99_us <= latency.budget_us else "doubtful"
    reading = f"{_duration(latency.p50_us)} / {_duration(latency.p99_us)}"
    return Lamp(name, reading, level if latency.p50_us <= latency.budget_us else "bad")


def _share_lamp(name: str, count: int, total: int, detail: str = "") -> Lamp:
    share = count / max(total, 1)
    level: Level = "good" if share <= 0.01 else "doubtful" if share < 0.5 else "bad"
    return Lamp(name, f"{count} ({share:.1%})" if count else "0", level, detail)
