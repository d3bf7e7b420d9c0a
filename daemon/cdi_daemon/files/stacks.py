"""A run of camera frames: a cube, a series of files or extensions, or an array with its frame's axes first."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.files.fits import FitsFile, Image, is_fits_name, number_in, open_fits, read_image
from cdi_daemon.files.workspaces import Workspace, is_workspace_name
from cdi_rtc.errors import InputError

# In ESO's files EXPTIME is that of the whole cube, so their own keywords come first.
_EXPOSURE_KEYWORDS = ("ESO DET SEQ1 DIT", "ESO DET DIT", "EXPTIME")

Planes = tuple[NDArray, list[float | None]]
"""Frames as (frames, y, x), and each one's exposure in seconds if its header says."""


@dataclass(frozen=True)
class Stack:
    paths: list[Path]
    axes: tuple[int, ...]  # those that count frames, less any of length 1
    planes: Callable[[int, int], Planes]  # from a start to a stop
    angles_deg: NDArray | None = None


@contextmanager
def open_stack(path: Path, frame_shape: tuple[int, int], frame_axes_first: bool = False) -> Iterator[Stack]:
    """`frame_axes_first` also allows FALCO's (y, x, states, bands)."""
    if path.is_dir():
        yield _folder(path, frame_shape)
        return
    if is_workspace_name(path):
        yield _turned(path, Workspace(path).array("ev.imageArray"), frame_shape)
        return
    with open_fits(path) as file:
        image = _frames_in(file, frame_shape)
        if frame_axes_first and _long_axes(image.shape)[-2:] != frame_shape:
            yield _turned(path, image.read(), frame_shape)
            return
        angles, axes = file.find("ANGLES"), _counting_axes(image.shape, frame_shape, str(image))
        series, each = _series_of(file, image), math.prod(axes)
        exposures_s = [_exposures_s(file, image, each) for image in series]

        def part(index: int, start: int, stop: int) -> Planes:
            return _planes(series[index], start, stop, frame_shape, exposures_s[index])

        axes = _long_axes((len(series), *axes))
        yield Stack([path], axes, _joined(part, each), None if angles is None else angles.read())


def _series_of(file: FitsFile, image: Image) -> list[Image]:
    """The images of this shape and name, as a camera appends them. Other names are errors, flags and the like."""
    names = ("PRIMARY", "") if image.name in ("PRIMARY", "") else (image.name,)
    return [other for other in file.images if other.shape == image.shape and other.name in names]


def _joined(part: Callable[[int, int, int], Planes], each: int) -> Callable[[int, int], Planes]:
    """One run of frames from numbered parts that hold `each`."""

    def planes(start: int, stop: int) -> Planes:
        spans = ((n, start - n * each, stop - n * each) for n in range(start // each, -(-stop // each)))
        parts = [part(n, max(first, 0), min(last, each)) for n, first, last in spans]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([frames for frames, _ in parts]), [seconds for _, some in parts for seconds in some]

    return planes


def _long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length > 1)


def _frames_in(file: FitsFile, frame_shape: tuple[int, int]) -> Image:
    """The file's main image or, if that is a thumbnail or the like, the first whose frames fit."""
    images = [file.image(), *file.images]
    return next((image for image in images if _long_axes(image.shape)[-2:] == frame_shape), images[0])


def _counting_axes(shape: tuple[int, ...], frame_shape: tuple[int, int], source: str) -> tuple[int, ...]:
    if _long_axes(shape)[-2:] != frame_shape:
        raise InputError(f"{source} has shape {shape}, but the instrument's frames are {frame_shape} (y, x)")
    return _long_axes(shape)[:-2]


def _exposures_s(file: FitsFile, image: Image, frames: int) -> NDArray:
    """Each frame's, or 0 if the file does not say. Roman's howfsc, which writes NLAM, lists them after the frames."""
    from_howfsc = "NLAM" in file.header and len(file.images) == 2
    if listed := file.images[1] if from_howfsc else file.find("EXPTIME"):
        exposures_s = listed.read().ravel() if listed.size == frames else np.zeros(1)
        if not ((exposures_s > 0) & np.isfinite(exposures_s)).all():
            raise InputError(f"{listed} must list a positive exposure for each of the {frames} frames")
        return exposures_s
    stated = (number_in(header, key) for key in _EXPOSURE_KEYWORDS for header in (image.header, file.header))
    return np.broadcast_to(next((seconds for seconds in stated if seconds and 0 < seconds < np.inf), 0.0), frames)


def _planes(image: Image, start: int, stop: int, frame_shape: tuple[int, int], exposures_s: NDArray) -> Planes:
    pixels = math.prod(frame_shape)
    frames = image.values(start * pixels, stop * pixels).reshape(-1, *frame_shape)
    return frames, [seconds or None for seconds in exposures_s[start:stop].tolist()]


def _turned(path: Path, cube: NDArray, frame_shape: tuple[int, int]) -> Stack:
    cube = cube.squeeze()
    if cube.shape[:2] != frame_shape:
        raise InputError(f"{path} has shape {cube.shape}, but the instrument's frames are {frame_shape} (y, x)")
    cube = cube.T.swapaxes(-1, -2)
    frames = cube.reshape(-1, *frame_shape)
    return Stack([path], cube.shape[:-2], lambda start, stop: (frames[start:stop], [None] * (stop - start)))


def _natural_order(path: Path) -> list:
    """frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]


def _only_frames_in(file: FitsFile, frame_shape: tuple[int, int]) -> Image:
    if len(_series_of(file, image := _frames_in(file, frame_shape))) > 1:
        raise InputError(f"{file.path} holds frames in several extensions; give it alone, not its folder")
    return image


def _folder(folder: Path, frame_shape: tuple[int, int]) -> Stack:
    """Files that each hold one frame, or each the same number of them."""
    paths = sorted(filter(is_fits_name, folder.glob("[!.]*")), key=_natural_order)
    if not paths:
        raise InputError(f"{folder} holds no FITS files")
    with open_fits(paths[0]) as file:
        axes = _counting_axes(_only_frames_in(file, frame_shape).shape, frame_shape, str(paths[0]))
        has_angles = file.find("ANGLES") is not None
    each = math.prod(axes)
    angles = np.concatenate([read_image(path, extension="ANGLES").ravel() for path in paths]) if has_angles else None

    def part(index: int, start: int, stop: int) -> Planes:
        with open_fits(paths[index]) as file:
            image = _only_frames_in(file, frame_shape)
            if _counting_axes(image.shape, frame_shape, str(image)) != axes:
                raise InputError(f"{image} has shape {image.shape}, unlike {paths[0].name} in the same folder")
            return _planes(image, start, stop, frame_shape, _exposures_s(file, image, each))

    return Stack(paths, _long_axes((len(paths), *axes)), _joined(part, each), angles)
