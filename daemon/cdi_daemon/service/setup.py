"""Loading an instrument and a model, and checking them against the settings, at the start and for each swap."""

from dataclasses import dataclass, replace

import numpy as np

from cdi_daemon.cycle import Recipe
from cdi_daemon.files.instrument import read_instrument
from cdi_daemon.files.model import read_model
from cdi_daemon.settings import Settings
from cdi_daemon.stroke import check_stroke
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import Instrument
from cdi_rtc.model import Model, model_json
from cdi_rtc.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Setup:
    settings: Settings
    recipe: Recipe
    model: Model
    pipeline: Pipeline


def load_setup(settings: Settings, instrument: Instrument | None = None, model: Model | None = None) -> Setup:
    """Reads from the settings' files whichever of `instrument` and `model` is not given."""
    if settings.method == "epicx" and settings.model is None:
        raise InputError("the method epicx needs a --model for this instrument: `cdi-daemon train --method epicx`")
    if instrument is None:
        assert settings.instrument
        instrument = _within(read_instrument(settings.instrument), settings.search_box_px)
    model = model or read_model(settings.model, compile_trees=settings.compile_trees)
    if settings.method not in (None, model.method):
        raise InputError(f"{settings.model} is a model for the method {model.method}, not {settings.method}")
    if 0 not in settings.sequence.visits(instrument.pairs) and model.method == "epicx":
        raise InputError("the method epicx needs the unprobed frame, which the sequence leaves out")
    if settings.command:
        check_stroke(instrument, settings.max_stroke)
    recipe = Recipe(instrument, model_json(model), settings.detector)
    return Setup(settings, recipe, model, Pipeline(instrument, model, settings.detector))


def _within(instrument: Instrument, box_px: tuple[int, int, int, int] | None) -> Instrument:
    if box_px is None:
        return instrument
    left, bottom, right, top = box_px
    inside = np.zeros(instrument.shape, bool)
    inside[bottom : top + 1, left : right + 1] = True
    if not (instrument.region & inside).any():
        raise InputError(f"search_box_px {list(box_px)} holds none of REGION; it is [least x, least y, most x, most y]")
    return replace(instrument, region=instrument.region & inside)
