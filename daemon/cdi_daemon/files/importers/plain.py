"""Sources in no package's format: fields from the user's own model, or probes with no model at all."""

import numpy as np

from cdi_daemon.files.fits import read_image
from cdi_daemon.files.importers.commands import commands_for, read_commands, stated_unit
from cdi_daemon.files.importers.draft import Draft, Sources
from cdi_rtc.errors import InputError


def import_fields(sources: Sources) -> Draft:
    """([bands,] 2 x pairs, 2, y, x), as an instrument file's FIELDS."""
    stored = read_image(sources.model)
    if stored.ndim not in (4, 5) or stored.shape[-3] != 2 or stored.shape[-4] % 2:
        raise InputError(f"{sources.model} must be (2 x pairs, 2, y, x), real then imaginary part, not {stored.shape}")
    bands = stored.reshape(-1, *stored.shape[-4:])
    real, imaginary = np.nan_to_num(bands[sources.band_among(len(bands))]).swapaxes(0, 1)
    fields, (rows, columns) = real + 1j * imaginary, stored.shape[-2:]
    probes = commands_for(len(fields) // 2, sources.probes)
    return Draft(probes, fields, fields.any(0), columns // 2, rows // 2, probe_unit=stated_unit(sources.probes))


def import_probes(sources: Sources) -> Draft:
    paths = [sources.model, *sources.probes]
    return Draft(read_commands(paths), probe_unit=stated_unit(paths))
