"""Writing results safely: never over an input, and never in place of an earlier result until they are whole."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cdi_rtc.errors import InputError


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, outputs that are inputs, folders or each other."""
    sources, targets = [Path(path) for path in inputs if path], [Path(path) for path in outputs if path]
    for index, target in enumerate(targets):
        if target.is_dir():
            raise InputError(f"{target} is a folder; the output needs a file's name")
        if target.exists() and any(_same_file(target, source) for source in sources):
            raise InputError(f"{target} is an input, and would be overwritten; give the output another name")
        if any(_same_file(target, other) for other in targets[:index]):
            raise InputError(f"{target} is named for two outputs")


@contextmanager
def replacing(path: Path, inputs: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Yield a new name, with the same ending, to write to. The file becomes `path` if the block succeeds."""
    path = Path(path)
    check_outputs([path], inputs)
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
