"""Follows objects from frame to frame, and counts them."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import _api as api
from ._calls import HOOKS, call
from ._errors import ArgumentError
from ._handles import Closable, Handle
from ._images import Box, Detection, c_detections, to_pixels
from ._library import c_fraction, library


class Track(NamedTuple):
    """An object that has an id."""

    id: int
    name: str
    class_id: int
    box: Box  # the Kalman filter's estimate; while it is unseen, where it is expected
    velocity: tuple[float, float]  # of its centre, in pixels for each frame
    age: int  # the frames since it was first seen
    frames_unseen: int
    ended: bool  # it is listed for the last time


class Counts(NamedTuple):
    entered: int  # a zone; or crossed a line from left to right, looking from its first point to its second
    exited: int
    inside: int  # a zone now


class Tracker(Closable):
    """ByteTrack, for one camera or video. The options are those of dn_track_options.

    `regions` names lines of two points and zones of more, in which to count. A point is x and y as fractions of the
    image, so that a region fits any size.
    """

    def __init__(
        self,
        regions: Mapping[str, Sequence[Sequence[float]]] | None = None,
        *,
        patience: int = 30,
        least_iou: float = 0.2,
        high_score: float = 0.25,
        confirmations: int = 2,
    ) -> None:
        if patience < 1 or confirmations < 1:
            raise ArgumentError("patience and confirmations are numbers of frames, and must be at least 1")
        options = api.dn_track_options(
            patience=patience,
            least_iou=c_fraction(least_iou),
            high_score=c_fraction(high_score),
            confirmations=confirmations,
            hooks=HOOKS,
        )
        self._handle = Handle(library.dn_tracker_free)
        self._handle.load(library.dn_tracker_new, options)
        self._high_score = high_score
        self._regions = list(regions or ())
        self._names: dict[int, str] = {}  # of the classes that have been seen
        self.tracks: list[Track] = []  # as of the last frame, the oldest first
        for name, points in (regions or {}).items():
            try:
                values = [float(value) for x, y in points for value in (x, y)]
                array = (ctypes.c_float * len(values))(*values)
                call(library.dn_tracker_add_region, self._handle.pointer, array, len(points))
            except (TypeError, ValueError) as error:
                raise ArgumentError(f"the region {name!r} must be a list of (x, y): {error}") from None

    def update(self, detections: Sequence[Detection], width: int, height: int) -> list[Detection]:
        """Takes the next frame's detections, even if there are none, and gives copies that have a `track_id`.

        That is 0 until an object is confirmed. Detections below `high_score` that continue no track are left out.
        """
        if width < 1 or height < 1:
            raise ArgumentError(f"a frame cannot have {width} x {height} pixels")
        size = api.dn_image(width=width, height=height)
        found, ids = c_detections(detections, size), ctypes.POINTER(ctypes.c_int)()
        tracks = ctypes.POINTER(api.dn_track_info)()
        with self._handle.lock:
            self._names.update((one.class_id, one.name) for one in detections)
            call(library.dn_track, self._handle.pointer, found, ids)
            count = library.dn_tracker_tracks(self._handle.pointer, tracks)
            self.tracks = [self._track(tracks[index], size) for index in range(count)]
            copies = [one._replace() for one in detections]
            for index, one in enumerate(copies):
                one.track_id = ids[index]
        return [one for one in copies if one.track_id or one.score >= self._high_score]

    def _track(self, info: api.dn_track_info, size: api.dn_image) -> Track:
        velocity = info.velocity_x * size.width, info.velocity_y * size.height
        name, box = self._names[info.class_id], to_pixels(info.box, size)
        return Track(info.id, name, info.class_id, box, velocity, info.age, info.frames_unseen, bool(info.ended))

    def counts(self, region: str, of: str | int | None = None) -> Counts:
        """So far, of all classes or `of` one, by its name or number."""
        if region not in self._regions:
            raise ArgumentError(f"the tracker has no region {region!r}, only {self._regions}")
        counts, totals = api.dn_counts(), Counts(0, 0, 0)
        with self._handle.lock:
            for class_id in (key for key, name in self._names.items() if of in (None, key, name)):
                library.dn_tracker_counts(self._handle.pointer, self._regions.index(region), class_id, counts)
                totals = Counts(
                    totals.entered + getattr(counts, "in"), totals.exited + counts.out, totals.inside + counts.inside
                )
        return totals
