"""Labelled images, and how well a network does on them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import _api as api
from ._calls import HOOKS, call, run_interruptibly
from ._handles import Handle
from ._images import Picture, opened, to_fractions
from ._library import FilePath, c_fraction, c_names, c_path, library


class Label(NamedTuple):
    class_id: int
    box: Sequence[float] | None = None  # left, top, right and bottom, in pixels; a classifier needs none


class Metrics(NamedTuple):
    score: float  # Darknet's mAP; of a classifier, the share of images that it gets right
    average_precisions: list[float]  # of each class
    coco_ap: float | None
    pictures: int
    labels: int
    true_positives: int
    false_positives: int


class Dataset:
    """Either Darknet's list of images, whose label files are all checked, or pairs of an image and its labels.

    With `classes`, a higher class is an error. A classifier's list needs `words`: each class's word in the paths.
    """

    def __init__(
        self,
        source: FilePath | Iterable[tuple[Picture, Sequence[Label]]],
        *,
        classes: int = 0,
        words: Sequence[str] | None = None,
        bgr: bool = False,
    ) -> None:
        options = api.dn_dataset_options(classes=classes, hooks=HOOKS)
        if words is not None:
            options.words = ctypes.pointer(c_names(words))
        self._handle = Handle(library.dn_dataset_free)
        if isinstance(source, (str, os.PathLike)):
            path = c_path(source)
            run_interruptibly(lambda: self._handle.load(library.dn_dataset_load, path, options))
        else:
            self._handle.load(library.dn_dataset_load, None, options)
            for picture, labels in source:
                self._add(picture, labels, bgr)

    def _add(self, picture: Picture, labels: Sequence[Label], bgr: bool) -> None:
        with opened(picture, bgr) as image:
            items = (api.dn_label * len(labels))()
            for index, (class_id, box) in enumerate(labels):
                corners = (0, 0, image.width, image.height) if box is None else box
                items[index] = api.dn_label(box=to_fractions(corners, image), class_id=class_id)
            call(library.dn_dataset_add, self._handle.pointer, image, items, len(items))

    def __len__(self) -> int:
        return int(library.dn_dataset_count(self._handle.pointer))


def evaluate(net: ctypes.c_void_p, dataset: Dataset, iou: float, coco: bool) -> Metrics:
    """A dataset never changes, so threads share it without taking turns."""
    options, found = api.dn_evaluate_options(iou=c_fraction(iou), coco=coco), api.dn_metrics()
    try:
        call(library.dn_evaluate, net, dataset._handle.pointer, options, found)
        return Metrics(
            score=found.score,
            average_precisions=[found.per_class[index].average_precision for index in range(found.classes)],
            coco_ap=found.coco_ap if coco else None,
            pictures=found.pictures,
            labels=found.labels,
            true_positives=found.true_positives,
            false_positives=found.false_positives,
        )
    finally:
        library.dn_metrics_free(found)
