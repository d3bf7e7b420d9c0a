"""Learned weights and training checkpoints, as safetensors: numbers and text, never code."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from cdi_daemon.files.output import replacing
from cdi_models.adi.learned.ensemble import Ensemble
from cdi_models.adi.learned.network import Member
from cdi_rtc.errors import InputError

VERSION = 1
MOST_MEMBERS = 32
MOST_BYTES = 200_000_000
_MODEL, _CHECKPOINT = "cdi-daemon ADI model", "cdi-daemon ADI checkpoint"

Tensors = dict[str, torch.Tensor]


def write_ensemble(path: Path, ensemble: Ensemble, trained_on: str) -> None:
    tensors = dict(torch.nn.ModuleList(ensemble.members).state_dict())
    tensors |= {
        "calibration": torch.tensor(ensemble.calibration),
        "fwhm_range_px": torch.tensor(ensemble.fwhm_range_px),
    }
    _write(path, _MODEL, tensors, {"trained_on": trained_on})


def read_ensemble(path: Path) -> Ensemble:
    tensors, _ = _read(path, _MODEL)
    members = [Member() for _ in range(min(sum(name.endswith(".log_weights") for name in tensors), MOST_MEMBERS))]
    try:
        (knots, normal), (low_px, high_px) = tensors.pop("calibration").double(), tensors.pop("fwhm_range_px").tolist()
        torch.nn.ModuleList(members).load_state_dict(tensors)
        usable = bool(members) and knots.ndim == 1 and len(knots) >= 3 and bool((knots.diff() >= 0).all())
    except (KeyError, ValueError, TypeError, RuntimeError):
        usable = False
    if not usable:
        raise InputError(f"{path} is damaged: its tensors are not those of an ADI model")
    return Ensemble(members, torch.stack([knots, normal]).numpy(), (low_px, high_px))


def write_checkpoint(path: Path, state: Tensors, run: str) -> None:
    """`run` identifies the data and settings."""
    _write(path, _CHECKPOINT, state, {"run": run})


def read_checkpoint(path: Path, run: str) -> Tensors:
    state, notes = _read(path, _CHECKPOINT)
    if notes.get("run") != run:
        raise InputError(f"{path} is from other sequences or settings; repeat those to resume, or delete it")
    return state


def _write(path: Path, kind: str, tensors: Tensors, notes: dict[str, str]) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(stored, {"kind": kind, "version": str(VERSION), **notes}))


def _read(path: Path, kind: str) -> tuple[Tensors, dict[str, str]]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 10**6} MB, too large for a {kind}")
    try:
        with safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            if notes.get("kind") != kind:
                raise InputError(f"{path} is not a {kind}")
            if notes.get("version") != str(VERSION):
                raise InputError(f"{path} has format version {notes.get('version')}; this release reads {VERSION}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(f"{path} is not a safetensors file ({error})") from None
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} is damaged: it holds NaN or infinite values")
    return tensors, notes
