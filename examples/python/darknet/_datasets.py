"""Labelled images, and how well a network does on them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from . import _api as api
from ._calls import HOOKS, call, run_interruptibly
from ._data_yaml import is_yaml, read_data_yaml
from ._handles import Handle
from ._images import Picture, opened, to_fractions
from ._library import FilePath, c_fraction, c_names, c_path, library

# The keys of Metrics.coco, in the order of pycocotools.
COCO_FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


class Label(NamedTuple):
    class_id: int
    box: Sequence[float] | None = None  # left, top, right and bottom, in pixels; a classifier needs none


class Curves(NamedTuple):
    """Each list has 101 values: at 0, 0.01 and so on to 1."""

    precision_by_recall: list[float]
    precision: list[float]  # by the threshold of the score, as are the next two
    recall: list[float]
    f1: list[float]
    best_threshold: float
    best_f1: float


class Outcome(NamedTuple):
    """What became of a detection with a score above 0.25, a missed label, or a classifier's best class."""

    image: int  # its index in the dataset
    verdict: str  # correct, wrong_class, duplicate, misplaced, spurious or missed
    box: tuple[float, float, float, float]  # the centre, the width and the height, as fractions of the image
    score: float
    predicted_class: int | None
    label_class: int | None


class Metrics(NamedTuple):
    score: float  # Darknet's mAP; of a classifier, the share of images that it gets right
    average_precisions: list[float]  # of each class
    coco_ap: float | None
    pictures: int
    labels: int
    true_positives: int
    false_positives: int
    coco: dict[str, float | None] | None  # COCO's twelve figures; one that no label counts towards is None
    class_coco: list[dict[str, float | None]] | None
    curves: Curves
    class_curves: list[Curves]
    confusion: dict[tuple[int | None, int | None], int]  # by (label's class, predicted class); None is the background
    outcomes: list[Outcome]


class Dataset:
    """Darknet's list of images, one `part` of a data.yaml, or pairs of an image and its labels. All labels are checked.

    With `classes`, a higher class is an error. A classifier's list needs `words`: each class's word in the paths.
    """

    def __init__(
        self,
        source: FilePath | Iterable[tuple[Picture, Sequence[Label]]],
        *,
        classes: int = 0,
        words: Sequence[str] | None = None,
        bgr: bool = False,
        part: Literal["train", "val", "test"] = "train",
    ) -> None:
        self.names: list[str] | None = None  # the classes' names, if a data.yaml gives them
        options = api.dn_dataset_options(classes=classes, hooks=HOOKS)
        if words is not None:
            options.words = ctypes.pointer(c_names(words))
        self._handle = Handle(library.dn_dataset_free)
        if isinstance(source, (str, os.PathLike)) and is_yaml(source):
            self._load_yaml(source, part, options)
        elif isinstance(source, (str, os.PathLike)):
            path = c_path(source)
            run_interruptibly(lambda: self._handle.load(library.dn_dataset_load, path, options))
        else:
            self._handle.load(library.dn_dataset_load, None, options)
            for picture, labels in source:
                self._add(picture, labels, bgr)

    def _load_yaml(self, path: FilePath, part: str, options: api.dn_dataset_options) -> None:
        described = read_data_yaml(path, part)
        self.names = described.names
        options.classes, options.keypoint_values = options.classes or len(self.names), described.keypoint_values
        samples = (api.dn_sample * len(described.images))(*(api.dn_sample(path=c_path(i)) for i in described.images))
        name = c_path(path)
        run_interruptibly(lambda: self._handle.load(library.dn_dataset_new, name, samples, len(samples), options))

    def _add(self, picture: Picture, labels: Sequence[Label], bgr: bool) -> None:
        with opened(picture, bgr) as image:
            items = (api.dn_label * len(labels))()
            for index, (class_id, box) in enumerate(labels):
                corners = (0, 0, image.width, image.height) if box is None else box
                items[index] = api.dn_label(box=to_fractions(corners, image), class_id=class_id)
            call(library.dn_dataset_add, self._handle.pointer, image, items, len(items))

    def __len__(self) -> int:
        return int(library.dn_dataset_count(self._handle.pointer))

    def path(self, index: int) -> str | None:
        """The file of an image, such as an Outcome's; None for one that came from memory."""
        path = library.dn_dataset_sample(self._handle.pointer, range(len(self))[index]).contents.path
        return None if path is None else os.fsdecode(path)


def copy_coco(figures: Sequence[float]) -> dict[str, float | None]:
    return {name: value if value >= 0 else None for name, value in zip(COCO_FIGURES, figures)}


def copy_curves(pointer: Any) -> Curves:
    curves = pointer.contents
    lists = curves.precision_by_recall[:], curves.precision[:], curves.recall[:], curves.f1[:]
    return Curves(*lists, round(curves.best_threshold, 2), curves.best_f1)


def class_or_none(class_id: int) -> int | None:
    return class_id if class_id >= 0 else None


def copy_outcome(one: api.dn_outcome) -> Outcome:
    box = one.box.x, one.box.y, one.box.width, one.box.height
    classes = class_or_none(one.predicted_class), class_or_none(one.label_class)
    return Outcome(one.image, api.VERDICTS[one.verdict], box, one.score, *classes)


def evaluate(net: ctypes.c_void_p, dataset: Dataset, iou: float, coco: bool) -> Metrics:
    """A dataset never changes, so threads share it without taking turns."""
    options, found = api.dn_evaluate_options(iou=c_fraction(iou), coco=coco, details=True), api.dn_metrics()
    try:
        call(library.dn_evaluate, net, dataset._handle.pointer, options, found)
        classes = found.per_class[: found.classes]
        return Metrics(
            score=found.score,
            average_precisions=[one.average_precision for one in classes],
            coco_ap=found.coco_ap if coco else None,
            pictures=found.pictures,
            labels=found.labels,
            true_positives=found.true_positives,
            false_positives=found.false_positives,
            coco=copy_coco(found.coco) if coco else None,
            class_coco=[copy_coco(one.coco) for one in classes] if coco else None,
            curves=copy_curves(found.curves),
            class_curves=[copy_curves(one.curves) for one in classes],
            confusion={
                (class_or_none(cell.label_class), class_or_none(cell.predicted_class)): cell.count
                for cell in found.confusion[: found.confusion_count]
            },
            outcomes=[copy_outcome(one) for one in found.outcomes[: found.outcome_count]],
        )
    finally:
        library.dn_metrics_free(found)
