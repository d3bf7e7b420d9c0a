"""A campaign task that workers in other processes can import."""

import os
from pathlib import Path

import numpy as np

from cdi_rtc.errors import InputError


def draw(folder: Path, scale: float, seed: int) -> dict:
    """Leaves a mark for each call, and fails on a seed for which a file `refuse-<seed>` exists."""
    if (folder / f"refuse-{seed}").exists():
        raise InputError(f"seed {seed} is refused")
    with (folder / "calls").open("a") as calls:
        calls.write(f"{seed} {os.getpid()}\n")
    return {"values": scale * np.random.default_rng(seed).normal(size=5)}
