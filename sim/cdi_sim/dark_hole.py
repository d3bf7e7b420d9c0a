"""The dark hole of a bench with two mirrors: dug once, then kept in the user's cache."""

import hashlib
import tempfile
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import platformdirs
from numpy.typing import NDArray

from cdi_rtc.errors import InputError
from cdi_sim import pupil
from cdi_sim.description import Description, Frame, Mirror
from cdi_sim.digging import dig
from cdi_sim.mirror import Surface

_MAX_GRID_PX = 256
_FORMAT = 1  # rises with any change to the optics or the digging that would give other commands


def dark_hole_nm(description: Description) -> NDArray | None:
    """(2, grid, grid): the optical path on each mirror."""
    if description.dark_hole is None:
        return None
    side = pupil.grid_side_px(description)
    if side > _MAX_GRID_PX:
        raise InputError(f"a dark hole is dug on a grid of at most {_MAX_GRID_PX} pixels; this bench needs {side}")
    # In waves, the shapes are the same at every wavelength, and the camera has no say in them.
    essentials = Description(
        telescope=msgspec.structs.replace(description.telescope, grid_px=side),
        coronagraph=description.coronagraph,
        mirror=Mirror(description.mirror.actuators, description.mirror.coupling),
        dark_hole=description.dark_hole,
        frame=Frame(16, 16),
    )
    commands_nm = _commands_nm(essentials) * (description.wavelength_nm / essentials.wavelength_nm)
    return Surface(description.mirror, pupil.pupil_axis(side))(commands_nm)


@lru_cache(maxsize=8)
def _commands_nm(essentials: Description) -> NDArray:
    parts = essentials.telescope, essentials.coronagraph, essentials.mirror, essentials.dark_hole
    key = hashlib.sha256(msgspec.json.encode([_FORMAT, essentials.wavelength_nm, *parts])).hexdigest()[:24]
    path = platformdirs.user_cache_path("cdi-daemon") / f"dark-hole-{key}.npz"
    # A missing or damaged file is dug again; a cache that cannot be written only costs time.
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        return np.load(file)["commands_nm"]
    commands_nm = dig(essentials)
    with suppress(OSError):
        _store(commands_nm, path)
    return commands_nm


def _store(commands_nm: NDArray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = Path(folder, path.name)
        np.savez(whole, commands_nm=commands_nm)
        whole.replace(path)
