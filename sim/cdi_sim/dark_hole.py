"""The dark hole of a bench with two mirrors: dug once, then kept in the user's cache."""

from functools import lru_cache

import msgspec
from numpy.typing import NDArray

from cdi_rtc.errors import InputError
from cdi_sim import pupil
from cdi_sim.cache import stored
from cdi_sim.description import Description, Frame, Mirror
from cdi_sim.digging import dig
from cdi_sim.mirror import Surface

_MAX_GRID_PX = 256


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
    return stored("dark-hole", dig, essentials)
