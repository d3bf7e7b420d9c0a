"""What the milk bridge uses of ImageStreamIOWrap, for machines that lack it. Streams live in this process."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_STREAMS, _FILES = {}, []


def _path(name):
    return Path(os.environ["MILK_SHM_DIR"], f"{name}.im.shm")


class Image:
    def create(self, name, values):
        _FILES.append(_path(name).open("w"))  # kept open, as a mapping would be, so that its inode is not used again
        md = SimpleNamespace(cnt0=0, cnt1=0, write=0, location=-1, naxis=values.ndim, size=list(values.shape))
        _STREAMS[_path(name)] = md, np.array(values, order="F")
        return self.open(name)

    def open(self, name):
        self.md, self._values = _STREAMS[_path(name)]
        return 0

    def write(self, values):
        assert (values.shape, values.dtype) == (self._values.shape, self._values.dtype)
        self.md.write = 1
        self._values[:] = values
        self.md.write = 0
        self.md.cnt0 += 1

    def copy(self):
        return self._values.copy()

    def __array__(self, dtype=None, copy=None):
        return self._values

    def sempost(self, index):
        pass

    def close(self):
        pass
