"""`cdi-daemon adi simulate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cdi_daemon.cli._sequence import Angles, Wavelengths
from cdi_daemon.progress import tracked
from cdi_rtc.errors import InputError

_NM_PER_UNIT_ABOVE = {100: 1, 0.1: 1e3, 0: 1e9}  # nanometres, micrometres, metres


def command(
    output: Annotated[Path, typer.Option(help="The folder for the sequences, one FITS file each.")],
    count: Annotated[int, typer.Option(min=1, max=9999)] = 1,
    size: Annotated[int, typer.Option(min=32, max=512, help="Pixels across a frame.")] = 96,
    frames: Annotated[int, typer.Option(min=8, max=2000, help="Unless --angles says.")] = 64,
    angles: Angles = None,
    wavelengths: Wavelengths = None,
    planets: Annotated[int, typer.Option(min=0, max=50, help="In each sequence, at S/N of about 10 to 25.")] = 0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate ADI or ASDI sequences in varied conditions."""
    import numpy as np

    from cdi_daemon.adi.folders import write_sequence
    from cdi_daemon.files.cubes import read_angles, read_wavelengths
    from cdi_models.adi.injection import with_planets
    from cdi_models.differential.sequence import Sequence
    from cdi_sim.adi.conditions import random_conditions
    from cdi_sim.adi.observation import observe

    fixed: dict[str, Any] = {"size_px": size, "frames": frames}
    if angles:
        listed = tuple(read_angles(angles).tolist())
        fixed |= {"given_angles_deg": listed, "frames": len(listed)}
    if wavelengths:
        values = read_wavelengths(wavelengths)
        unit_nm = next((nm for least, nm in _NM_PER_UNIT_ABOVE.items() if values.min() > least), 1)
        fixed["wavelengths_nm"] = tuple((values * unit_nm).tolist())
    paths = [output / f"simulated_{seed}_{index:04}.fits" for index in range(count)]
    if taken := next((path for path in paths if path.exists()), None):
        raise InputError(f"{taken} exists; choose another folder or --seed")
    for index, path in enumerate(tracked(paths, "Simulating")):
        rng = np.random.default_rng([seed, index])
        sequence = Sequence.of(*observe(random_conditions(rng, **fixed), rng))
        write_sequence(path, *with_planets(sequence, planets, (10, 25), rng))
    print(f"{count} sequence(s) are in {output}")
