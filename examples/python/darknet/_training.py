"""Training a network."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Callable, Literal, NamedTuple

from . import _api as api
from ._calls import call, run_interruptibly, should_stop
from ._datasets import Dataset, Metrics, evaluate
from ._errors import ArgumentError
from ._handles import Closable, Handle
from ._library import FilePath, c_enum, c_path, library
from ._network import Network, Precision, c_options
from ._published import model_files

QUICK_STEP_SECONDS = 0.1  # a signal can wait for such an iteration, which is then spared the cost of a thread


class Progress(NamedTuple):
    """As in dn_progress."""

    iteration: int
    iterations: int
    finished: bool
    loss: float
    average_loss: float
    rate: float
    seen: int
    seconds: float
    stopped_early: bool


def read_progress(trainer: ctypes.c_void_p) -> Progress:
    now = library.dn_trainer_progress(trainer).contents
    progress = Progress(*(getattr(now, name) for name in Progress._fields))
    return progress._replace(finished=bool(now.finished), stopped_early=bool(now.stopped_early))


def c_teacher_classes(classes: Sequence[int | None], teacher: Network | None) -> ctypes.Array[ctypes.c_int]:
    if teacher is None or len(classes) != teacher._classes:
        raise ArgumentError("teacher_classes needs a teacher, and a number or None for each of its classes")
    return (ctypes.c_int * len(classes))(*(-1 if one is None else one for one in classes))


class Measure(NamedTuple):
    """How a score was measured. Two scores can be compared only if this is the same."""

    dataset: Dataset
    iou: float
    field: str  # of Metrics


class Trainer(Closable):
    """`weights` may be None, a backbone, a model with other classes, or a checkpoint to resume from.

    The cfg gives the schedule. The options are as in dn_train_options and dn_options: zero means default.
    A `teacher` on the same device is distilled. `teacher_classes` has, for each of its classes, ours or None.
    """

    def __init__(
        self,
        cfg: FilePath,
        dataset: Dataset,
        weights: FilePath | None = None,
        *,
        seed: int = 0,
        clear: bool = False,
        width: int = 0,
        height: int = 0,
        threads: int = 0,
        memory_limit: int = 0,
        gpu: int | None = None,
        precision: Precision = "default",
        teacher: Network | None = None,
        teacher_classes: Sequence[int | None] | None = None,
    ) -> None:
        cfg, weights = model_files(cfg, weights)
        network = c_options(gpu, precision, width=width, height=height, threads=threads, memory_limit=memory_limit)
        options = api.dn_train_options(network=ctypes.pointer(network), seed=seed, clear=clear)
        if teacher_classes is not None:
            options.teacher_classes = c_teacher_classes(teacher_classes, teacher)
        # The trainer runs a clone, so the caller may use or close the teacher meanwhile.
        clone = teacher.clone()._handle._allocation if teacher else None
        options.teacher = clone.pointer if clone else None
        handle = self._handle = Handle(library.dn_trainer_free, dependency=dataset._handle, borrowed=clone)
        arguments = c_path(cfg), c_path(weights), dataset._handle.pointer, options
        run_interruptibly(partial(handle.load, library.dn_trainer_load, *arguments))
        self._cfg, self._network_options = os.path.abspath(cfg), network
        self._last_scores: dict[Measure, float | None] = {}  # of the last evaluation
        self._best_measure: Measure | None = None  # of the run's best score, if it is known
        self._best_path: str | None = None  # where keep_best last saved

    @property
    def progress(self) -> Progress:
        with self._handle.lock:
            return read_progress(self._handle.pointer)

    def step(self) -> Progress:
        """One iteration. If a slow one is interrupted, it ends in the background, and the next call waits for it."""

        def work(trainer: ctypes.c_void_p) -> Progress:
            if not should_stop():
                call(library.dn_trainer_step, trainer)
            return read_progress(trainer)

        if 0 < self.progress.seconds < QUICK_STEP_SECONDS:
            with self._handle.lock:
                return work(self._handle.pointer)
        return self._handle.run(work)

    def train(self, callback: Callable[[Progress], object] | None = None) -> Progress:
        """Steps until the run has finished, or until the callback, which follows each step, returns something true.

        After that, or after an exception such as KeyboardInterrupt, the trainer can be saved and can go on.
        """
        while not self.progress.finished:
            progress = self.step()
            if callback and callback(progress):
                break
        return self.progress

    def evaluate(self, dataset: Dataset, *, iou: float = 0.5, coco: bool = False) -> Metrics:
        """Measures the weights as they are now."""

        def work(trainer: ctypes.c_void_p) -> Metrics:
            net = ctypes.c_void_p()
            call(library.dn_trainer_net, trainer, net)
            return evaluate(net, dataset, iou, coco)

        metrics = self._handle.run(work)
        self._last_scores = {Measure(dataset, iou, field): getattr(metrics, field) for field in ("score", "coco_ap")}
        return metrics

    def score(self, dataset: Dataset) -> float:
        """Evaluates as the command does to choose its best weights: by `coco_ap` for an [anchor_free] head, and
        otherwise by `score`."""

        def has_anchor_free_head(trainer: ctypes.c_void_p) -> bool:
            net = ctypes.c_void_p()
            call(library.dn_trainer_net, trainer, net)
            last = library.dn_net_info(net).contents.layers - 1
            return bool(library.dn_net_layer(net, last).contents.type == b"anchor_free")

        metrics = self.evaluate(dataset, coco=self._handle.run(has_anchor_free_head))
        return metrics.score if metrics.coco_ap is None else max(metrics.coco_ap, 0)

    def save(self, path: FilePath, what: Literal["checkpoint", "weights", "average"] = "checkpoint") -> None:
        """A checkpoint is the weights, and in PATH.state all else that a resumed run needs.

        If it is interrupted, it ends in the background, and Python waits for it before it exits.
        """
        arguments = c_path(path), c_enum("what", what, api.SAVES)
        self._handle.run(lambda trainer: call(library.dn_trainer_save, trainer, *arguments))

    def keep_best(self, score: float, path: FilePath, *, reset: bool = False) -> bool:
        """Saves a checkpoint unless the run has had a higher score, and says whether it did. It ends the run if the
        cfg's `patience` has run out.

        If `score` comes from `evaluate`, and the best checkpoint may have been scored on another dataset, as in a
        resumed run, that checkpoint is scored again first. `reset` forgets the best score instead.
        """
        # Any metric can be zero, so a zero does not tell which one the caller uses.
        measure = next((measure for measure, value in self._last_scores.items() if score and value == score), None)

        def work(trainer: ctypes.c_void_p) -> bool:
            saved = ctypes.c_int()
            # NaN is never saved. This reads the score of the checkpoint at `path`, or moves another run's aside.
            call(library.dn_trainer_keep_best, trainer, math.nan, c_path(path), saved)
            has_best = library.dn_trainer_progress(trainer).contents.best_score >= 0
            if reset:
                library.dn_trainer_set_best_score(trainer, -1)
            elif has_best and measure and measure != self._best_measure:
                library.dn_trainer_set_best_score(trainer, self._score_checkpoint(self._best_path or path, measure))
            self._best_measure = measure or self._best_measure
            call(library.dn_trainer_keep_best, trainer, score, c_path(path), saved)
            if saved:
                self._best_path = os.path.abspath(path)
            return bool(saved)

        return self._handle.run(work)

    def _score_checkpoint(self, path: FilePath, measure: Measure) -> float:
        """Gives -1 if the file is gone."""
        if not os.path.exists(path):
            return -1
        net = Handle(library.dn_net_free)
        net.load(library.dn_net_load, c_path(self._cfg), c_path(path), self._network_options)
        metrics = evaluate(net.pointer, measure.dataset, measure.iou, coco=measure.field == "coco_ap")
        return float(getattr(metrics, measure.field))
