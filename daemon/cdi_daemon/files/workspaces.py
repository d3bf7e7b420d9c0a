"""Named arrays saved from MATLAB (.mat) or NumPy (.npz), as FALCO's users keep them."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.errors import InputError

MAX_BYTES = 2**32
_MAX_DEPTH = 4


def is_workspace_name(path: Path) -> bool:
    return path.suffix.lower() in (".mat", ".npz")


class Workspace:
    """The arrays of some files, by name. A field of a MATLAB struct is named as there: `mp.dm1.act_ele`."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths
        self._arrays = {name: array for path in paths for name, array in _read(path).items()}

    def find(self, name: str) -> NDArray | None:
        """The array of that name, or saved under any ending of it: `dm1.act_ele` or `act_ele`."""
        endings = (name.split(".", cut)[-1] for cut in range(name.count(".") + 1))
        return next((self._arrays[ending] for ending in endings if ending in self._arrays), None)

    def array(self, name: str) -> NDArray:
        if (found := self.find(name)) is None:
            raise InputError(f"{' and '.join(map(str, self.paths))}: {name} is missing")
        return found


def _unpacked_bytes(path: Path) -> int:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size


def _read(path: Path) -> dict[str, NDArray]:
    import scipy.io

    if _unpacked_bytes(path) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**30} GiB, which is the limit; save only what is needed")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if path.suffix.lower() == ".npz":
                return dict(np.load(file, allow_pickle=False))
            saved = scipy.io.loadmat(file)
        except NotImplementedError:
            raise InputError(f"{path} is in MATLAB's format 7.3; save it again with '-v7'") from None
        except (OSError, EOFError, ValueError, TypeError, LookupError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged, or holds objects and not plain arrays") from error
        except scipy.io.matlab.MatReadError as error:
            raise InputError(f"{path} is not a MATLAB file, or is truncated") from error
    return dict(entry for name, value in saved.items() for entry in _flattened(name, value))


def _flattened(name: str, value: object) -> Iterator[tuple[str, NDArray]]:
    if not isinstance(value, np.ndarray) or name.count(".") >= _MAX_DEPTH:
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flattened(f"{name}.{field}", value[field].item())
    elif value.dtype.kind in "biufcU" and value.size:
        yield name, value
