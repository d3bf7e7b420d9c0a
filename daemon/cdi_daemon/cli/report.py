"""`cdi-daemon report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cdi_rtc.errors import InputError


def command(
    source: Annotated[Path, Argument(help="A recording, or the table that `detect` wrote.")],
    output: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    maps: Annotated[Path | None, Option(help="The file of `detect --maps`.")] = None,
    tracks: Annotated[Path | None, Option(help="The table of `detect --tracks`.")] = None,
    contrast_curve: Annotated[Path | None, Option(help="The table of `detect --contrast-curve`.")] = None,
    cycle: Annotated[int | None, Option(min=0, help="The cycle to picture; by default the last good one.")] = None,
) -> None:
    """Make one self-contained HTML page of figures, tables and settings."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output names a web page, so it must end in .html, which {output} does not")

    from cdi_daemon.display.loading import load
    from cdi_daemon.files.output import replacing
    from cdi_daemon.report.page import render

    with replacing(output, [source, maps, tracks, contrast_curve]) as draft:
        result = load(source, maps=maps, tracks=tracks, contrast_curve=contrast_curve, cycle=cycle)
        draft.write_text(render(result), encoding="utf-8")
    print(f"Wrote {output}")
