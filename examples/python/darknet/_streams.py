"""Runs many images through a dn_pipeline, whose threads decode and detect without the GIL."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import _api as api
from ._calls import call, log_warnings, warn
from ._errors import BY_STATUS, Error
from ._handles import Handle
from ._images import Detection, copy_of, copy_out, load_image, opened, wrap
from ._library import c_path, library
from ._sources import Input
from ._tracking import Track, Tracker
from ._yuv import YuvFrame

MOST_BYTES_AHEAD = 1 << 29  # of the images in memory that wait in a pipeline; it bounds those that it loads itself


@dataclass(eq=False)
class Frame:
    """One image of a stream, and what was found in it. It holds the pixels."""

    index: int  # from 0, among all images of the stream
    path: Path | None  # of the image or the video
    time: float | None  # in a video, the seconds since its first frame
    width: int
    height: int
    detections: list[Detection]
    _pixels: NDArray[np.uint8] | YuvFrame = field(repr=False)
    tracks: list[Track] = field(default_factory=list)  # with a tracker

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """Of shape (height, width, channels): RGB, except that an array keeps its own channels."""
        return load_image(self._pixels) if isinstance(self._pixels, YuvFrame) else self._pixels


@dataclass
class Waiting:
    """An input that is in the pipeline, or the error in its place."""

    index: int
    path: Path | None = None
    time: float | None = None
    pixels: NDArray[np.uint8] | YuvFrame | None = None  # None for a file that the pipeline loads
    size: int = 0  # the bytes of those
    error: Exception | None = None


class Pipeline:
    """Takes over a network, and frees it with itself."""

    def __init__(self, net: Handle, options: api.dn_pipeline_options, names: Sequence[str], task: str, bgr: bool):
        self._net, self._names, self._task, self._bgr = net, names, task, bgr
        self.waiting: deque[Waiting] = deque()
        self._handle = Handle(library.dn_pipeline_free, net, borrowed=self.waiting)
        self._handle.load(library.dn_pipeline_new, net.pointer, options)

    def close(self) -> None:
        self._handle.close()
        self._net.close()
        self.waiting.clear()

    def has_room(self, ahead: int) -> bool:
        if (ahead and len(self.waiting) >= ahead) or sum(one.size for one in self.waiting) >= MOST_BYTES_AHEAD:
            return False
        with self._handle.lock:
            return not (self.waiting and self.waiting[-1].error) and library.dn_pipeline_room(self._handle.pointer) > 0

    def put(self, index: int, given: Input) -> None:
        """Pixels from the caller are copied, as a camera's iterator may use one buffer for all its frames."""
        waiting, frame = Waiting(index, given.path, given.time), api.dn_frame()
        if isinstance(given.picture, Path):
            frame.path = c_path(given.picture)
        elif isinstance(given.picture, YuvFrame):
            waiting.pixels = given.picture if given.path else copy.deepcopy(given.picture)
            waiting.size, frame.image = waiting.pixels._pixels.size, waiting.pixels._view()
        else:
            with opened(given.picture, self._bgr) as image:
                pixels = copy_of(image)
                frame.image = wrap(pixels, api.FORMATS[image.format].startswith("bgr"))
            waiting.pixels, waiting.size = pixels, pixels.size
        self.waiting.append(waiting)  # first, so that the pixels outlive any use
        try:
            call(library.dn_pipeline_put, self._handle.pointer, frame)
        except Error:
            self.waiting.pop()
            raise

    def get(self, wait: bool) -> Frame | Exception | None:
        """The oldest input's result or error; or None if that is not finished."""
        oldest = self.waiting[0]
        if oldest.error:
            return self.waiting.popleft().error
        with self._handle.lock:
            pointer = library.dn_pipeline_get(self._handle.pointer, wait)
            if not pointer:
                return None
            self.waiting.popleft()
            log_warnings()
            done, image = pointer.contents, pointer.contents.image
            if done.error.status:
                return BY_STATUS[api.STATUSES[done.error.status]](done.error.message.decode(errors="replace"))
            pixels = copy_of(image) if oldest.pixels is None else oldest.pixels
            found = copy_out(done.found, image, self._names, self._task)
            return Frame(oldest.index, oldest.path, oldest.time, image.width, image.height, found, pixels)


def results_in_order(pipeline: Pipeline, inputs: Iterator[Input | Error], ahead: int) -> Iterator[Frame | Exception]:
    """Gives what is finished between two reads of the inputs, and waits only when nothing more can be put in."""
    index, has_ended = 0, False
    while pipeline.waiting or not has_ended:
        can_put = not has_ended and pipeline.has_room(ahead)
        if pipeline.waiting and (result := pipeline.get(wait=not can_put)):
            yield result
            continue
        try:
            given = next(inputs, None)
            has_ended = given is None
            if isinstance(given, Error):
                raise given
            if given:
                pipeline.put(index, given)
        except Exception as error:
            pipeline.waiting.append(Waiting(index, error=error))
        index += 1


def run_stream(
    pipeline: Pipeline,
    inputs: Generator[Input | Error, None, None],
    tracker: Tracker | None,
    ahead: int,
    skip_errors: bool,
) -> Generator[Frame, None, None]:
    try:
        for result in results_in_order(pipeline, inputs, ahead):
            if isinstance(result, Frame):
                if tracker:
                    result.detections = tracker.update(result.detections, result.width, result.height)
                    result.tracks = tracker.tracks
                yield result
            elif skip_errors and isinstance(result, Error):
                warn(str(result))
            else:
                raise result
    finally:
        try:
            inputs.close()
        finally:
            pipeline.close()
