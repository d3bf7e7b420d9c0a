"""What stored files hold, as plain values. Later releases may add keys, and must give the earlier ones as they were."""

import hashlib
import zlib

import msgspec
import numpy as np

from cdi_daemon.protocol import Status, Tracks

INSTRUMENT = "recording/part-000000/instrument.fits"  # an instrument file like any other


def _plain(value):
    if not isinstance(value, np.ndarray):
        return value
    digest = hashlib.sha256(np.nan_to_num(value.astype(complex), nan=-1e300).tobytes()).hexdigest()
    return f"{value.shape} {digest[:16]}"


def _parts(owner):
    return {name: _plain(getattr(owner, name)) for name in owner.__dataclass_fields__}


def instrument_contents(instrument):
    return _parts(instrument) | {"camera": _parts(instrument.camera)}


def model_contents(model):
    """The rows depend on the features' names alone, and not on where they stand."""
    draws = [np.random.RandomState(zlib.crc32(name.encode())).random(8) for name in model.feature_names]
    low, high = (np.nan_to_num(bound, posinf=0, neginf=0) for bound in (model.feature_low, model.feature_high))
    return {
        "method": model.method,
        "probabilities": model.probability(low + (high - low) * np.transpose(draws)).tolist(),
        "thresholds": [model.threshold(0.01), model.threshold(1e-4), model.best_threshold],
        "probe_light": model.suits.probe_light,
        "scenes": model.training["scenes"],
    }


def recording_contents(recording):
    [part], last = recording.parts, len(recording) - 1
    return {
        "frames": _plain(np.array([cycle.frames for cycle in recording])),
        "log": {name: _plain(recording[last].log[name]) for name in recording[last].log.dtype.names},
        "detections": msgspec.to_builtins(recording.detections(last)),
        "calibration": _parts(part.calibration(last)),
        "commands": [note.content for note in recording.commands()],
        "cycles_in_status": [status.cycles for status in recording.messages(Status)],
        "cycles_in_tracks": [tracks.cycles_summed for tracks in recording.messages(Tracks)],
        "detector": recording.settings["detector"],
    }
