"""Turns what `Network.stream` is given into a sequence of images: folders, lists, videos and iterators."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Union

from . import _api as api
from ._calls import HOOKS
from ._errors import ArgumentError, Error, FileError
from ._handles import Handle
from ._images import Picture, is_one_image
from ._library import c_path, library
from ._video import read_video

Source = Union[Picture, Iterable[Picture]]

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tga", ".ppm", ".pgm", ".webp", ".tif", ".tiff"}
LIST_SUFFIXES = {".txt", ".list"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"}
VIDEO_SUFFIXES |= {".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp", ".y4m", ".h264", ".m2ts", ".mjpeg", ".mjpg"}
VIDEO_SUFFIXES |= {".264", ".h265", ".265", ".hevc", ".mxf", ".asf", ".vob", ".dav", ".dv", ".3g2", ".f4v", ".ivf"}


class Input(NamedTuple):
    picture: Picture  # a Path if the pipeline is to load it
    path: Path | None = None  # of the image or the video
    time: float | None = None


def images_in_folder(folder: Path) -> list[Path]:
    """With its subfolders, sorted, and without hidden files. A folder is read once, even if links lead to it."""

    def refuse(error: OSError) -> None:
        raise FileError(f"{error.filename}: cannot list it: {error.strerror}")

    paths, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        paths += [os.path.join(parent, name) for name in files if is_new and not name.startswith(".")]
    images = [path for path in map(Path, sorted(paths)) if path.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise FileError(f"{folder}: there are no images in this folder")
    return images


def images_in_list(path: Path) -> list[Path]:
    """Resolved as a dataset's are."""
    options = api.dn_dataset_options(unlabelled=1, unchecked=1, hooks=HOOKS)
    dataset = Handle(library.dn_dataset_free)
    dataset.load(library.dn_dataset_load, c_path(path), options)
    count = library.dn_dataset_count(dataset.pointer)
    return [Path(os.fsdecode(library.dn_dataset_sample(dataset.pointer, i).contents.path)) for i in range(count)]


def is_sequence(source: Source) -> bool:
    """Whether its frames follow each other in time, as those of a video or an iterator do."""
    if isinstance(source, (str, os.PathLike)):
        return Path(source).suffix.lower() in VIDEO_SUFFIXES
    return isinstance(source, Iterator)


def inputs_at(path: Path) -> Iterator[Input]:
    if path.is_dir() or path.suffix.lower() in LIST_SUFFIXES:
        yield from (Input(one, one) for one in (images_in_folder if path.is_dir() else images_in_list)(path))
    elif path.suffix.lower() in VIDEO_SUFFIXES and path.exists():
        frames = read_video(path)
        try:
            yield from (Input(frame, path, seconds) for frame, seconds in frames)
        finally:
            frames.close()
    else:
        yield Input(path, path)


def inputs_of(source: Source) -> Generator[Input | Error, None, None]:
    """A folder, list or video that cannot be read gives its error, after the images that could be."""
    if not is_one_image(source) and not isinstance(source, Iterable):
        raise ArgumentError(f"a source is a path, an image or an iterable of those, not {type(source).__name__}")
    for item in [source] if is_one_image(source) else source:  # type: ignore[union-attr]
        if not isinstance(item, (str, os.PathLike)):
            yield Input(item)
        elif isinstance(item, str) and re.match(r"\w\w+://", item):
            yield ArgumentError("a source cannot be a URL; pass an iterator of its frames, or use the command")
        else:
            try:
                yield from inputs_at(Path(item))
            except Error as error:
                yield error
