"""Running a network."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _api as api
from ._arrays import forward_onnx, output_layers
from ._calls import HOOKS, call, run_interruptibly, warn
from ._datasets import Dataset, Metrics, evaluate
from ._errors import ArgumentError, UnsupportedError
from ._handles import Closable, Handle
from ._images import Detection, Picture, add_extras, is_one_image, opened, to_pixels
from ._library import HOME, FilePath, c_enum, c_fraction, c_path, library

Fit = Literal["default", "stretch", "letterbox", "crop"]
Nms = Literal["default", "iou", "greedy", "diou", "none"]
Precision = Literal["default", "fp32", "tf32", "fp16"]

CFG = HOME / "cfg"


class Class(NamedTuple):
    name: str
    score: float
    class_id: int


def c_options(gpu: int | None, precision: Precision, **sizes: int) -> api.dn_options:
    if isinstance(gpu, bool):
        raise ArgumentError("gpu is the number of a card: 0 for the first, or None for the CPU")
    backend = None if gpu is None else cuda()
    choice = c_enum("precision", precision, api.PRECISIONS)
    return api.dn_options(backend=backend, device=gpu or 0, precision=choice, hooks=HOOKS, **sizes)


def cuda() -> int:
    if not hasattr(library, "dn_cuda"):
        raise UnsupportedError("this library has no GPU code; build it with pip's -C cmake.define.GPU=1, or make GPU=1")
    library.dn_cuda.restype = ctypes.c_void_p
    return int(library.dn_cuda())


def own_names_file(cfg: FilePath, weights: FilePath | None) -> Path | None:
    """The .names file that lies beside the weights or the cfg, under the same stem."""
    candidates = (Path(file).with_suffix(".names") for file in (weights, cfg) if file is not None)
    return next((path for path in candidates if path.exists()), None)


def needs_weights(path: Path) -> bool:
    """Whether a file is a cfg of layers. Null bytes are those of UTF-16."""
    return path.suffix == ".cfg" and path.is_file() and b"[onnx" not in path.read_bytes().replace(b"\0", b"").lower()


def decoded(names: api.dn_names) -> list[str]:
    return [name.decode(errors="replace") for name in names.items[: names.count]]


def read_names(names: FilePath | Sequence[str] | None, classes: int) -> list[str]:
    if names is None:
        return [str(class_id) for class_id in range(classes)]
    if not isinstance(names, (str, os.PathLike)):
        if len(names) < classes:
            raise ArgumentError(f"the network has {classes} classes, but there are {len(names)} names")
        return list(names)
    loaded = api.dn_names()
    try:
        call(library.dn_names_load, loaded, c_path(names), classes, HOOKS)
        return decoded(loaded)
    finally:
        library.dn_names_free(loaded)


class Network(Closable):
    """A detector or a classifier: a cfg and weights, a .onnx file, or an [onnx] cfg with or without its .onnx file.
    Without any, it is the built-in person detector.

    `names` is a .names file or a list; by default, the file with the stem of the weights or the cfg, if there is one,
    or else the names that an ONNX model has.
    `gpu` is the number of a card. The rest is as in dn_options: zero means default.
    Threads may share a network, but take turns; to run side by side, each needs a clone.
    """

    def __init__(
        self,
        cfg: FilePath | None = None,
        weights: FilePath | None = None,
        names: FilePath | Sequence[str] | None = None,
        *,
        width: int = 0,
        height: int = 0,
        batch: int = 0,
        threads: int = 0,
        memory_limit: int = 0,
        gpu: int | None = None,
        precision: Precision = "default",
    ) -> None:
        if cfg is None and weights is None:
            cfg, weights, names = CFG / "person.cfg", CFG / "person.weights", names or CFG / "person.names"
        if cfg is None or (weights is None and needs_weights(Path(cfg))):
            raise ArgumentError("a network needs a cfg and weights, an ONNX model, or neither for the built-in model")
        options = c_options(
            gpu, precision, width=width, height=height, batch=batch, threads=threads, memory_limit=memory_limit
        )
        handle = self._handle = Handle(library.dn_net_free)
        run_interruptibly(partial(handle.load, library.dn_net_load, c_path(cfg), c_path(weights), options))
        self._describe(own_names_file(cfg, weights) if names is None else names)

    def _describe(self, names: FilePath | Sequence[str] | None) -> None:
        with self._handle.lock:
            info = library.dn_net_info(self._handle.pointer).contents
            self._batch: int = info.batch
            self._input: tuple[int, int, int] = (info.input.channels, info.input.height, info.input.width)
            self._classes: int = info.classes
            self._image_options = api.dn_image_options(
                channels=info.image.channels, sample_range=info.image.sample_range, hooks=HOOKS
            )
            self.device: str = info.device_name.decode()  # the instruction set, or the card's name
            self.task = api.TASKS[info.task]
            if names is None and info.names:
                names = decoded(api.dn_names.from_address(info.names))
            self.names = read_names(names, info.classes)
            inputs = (library.dn_net_input(self._handle.pointer, index).contents for index in range(info.inputs))
            self.input_names: list[str] = [one.name.decode(errors="replace") for one in inputs]
            outputs = output_layers(self._handle.pointer)
            self.output_names: list[str] = [one.name.decode(errors="replace") for one in outputs]  # only for ONNX

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        return self._input

    def clone(self, *, width: int = 0, height: int = 0, batch: int = 0, threads: int = 0) -> Network:
        """Another network over the same weights, for another thread, size or batch."""
        clone = Network.__new__(Network)
        options = api.dn_options(width=width, height=height, batch=batch, threads=threads)
        clone._handle = Handle(library.dn_net_free)
        with self._handle.lock:
            clone._handle.load(library.dn_net_clone, self._handle.pointer, options)
            same_classes = library.dn_net_info(clone._handle.pointer).contents.classes == self._classes
        clone._describe(self.names if same_classes else None)
        return clone

    def detect(
        self,
        picture: Picture,
        *,
        threshold: float | None = None,
        overlap: float | None = None,
        max_detections: int = 0,
        nms: Nms = "default",
        fit: Fit = "default",
        tile: int = 0,
        bgr: bool = False,
    ) -> list[Detection]:
        """The best first. The options are those of dn_detect_options, and default to the model's own; `bgr` is for
        OpenCV's arrays."""
        return self.detect_many(
            [picture],
            threshold=threshold,
            overlap=overlap,
            max_detections=max_detections,
            nms=nms,
            fit=fit,
            tile=tile,
            bgr=bgr,
        )[0]

    def detect_many(
        self,
        pictures: Sequence[Picture] | NDArray[np.uint8],
        *,
        threshold: float | None = None,
        overlap: float | None = None,
        max_detections: int = 0,
        nms: Nms = "default",
        fit: Fit = "default",
        tile: int = 0,
        bgr: bool = False,
    ) -> list[list[Detection]]:
        """The same for any number of images of any sizes, a batch at a time."""
        if is_one_image(pictures):
            raise ArgumentError("detect_many takes a list of images; for one, call detect")
        options = api.dn_detect_options(
            threshold=0 if threshold is None else c_fraction(threshold),
            overlap=0 if overlap is None else c_fraction(overlap),
            max_detections=max_detections,
            nms=c_enum("nms", nms, api.NMS_KINDS),
            fit=c_enum("fit", fit, api.FITS),
            tile=tile,
        )
        results = []
        for first in range(0, len(pictures), self._batch):
            detect_batch = partial(self._detect_batch, pictures[first : first + self._batch], options, bgr)
            results += run_interruptibly(detect_batch) if tile else detect_batch()
        return results

    def _detect_batch(
        self, pictures: Sequence[Picture] | NDArray[np.uint8], options: api.dn_detect_options, bgr: bool
    ) -> list[list[Detection]]:
        with ExitStack() as stack:
            batch = [stack.enter_context(opened(one, bgr, self._image_options)) for one in pictures]
            images, found = (api.dn_image * len(batch))(*batch), (api.dn_detections * len(batch))()
            with self._handle.lock:
                call(library.dn_detect_batch, self._handle.pointer, images, len(images), options, found)
                return [self._copy_out(found[index], image) for index, image in enumerate(batch)]

    def _copy_out(self, found: api.dn_detections, image: api.dn_image) -> list[Detection]:
        if found.truncated:
            warn("so many boxes passed the threshold that only the best were considered")
        items = found.items[: found.count]
        detections = [
            Detection(self.names[one.class_id], one.score, to_pixels(one.box, image), one.class_id) for one in items
        ]
        for index, detection in enumerate(detections):
            add_extras(detection, found, index, image, self.task)
        return detections

    def classify(self, picture: Picture, *, top: int = 5, fit: Fit = "default", bgr: bool = False) -> list[Class]:
        """The `top` best classes, or all if there are fewer; the best first."""
        if top < 1:
            raise ArgumentError(f"top is {top}, but must be at least 1")
        best = (api.dn_class * min(top, max(self._classes, 1)))()
        options = api.dn_classify_options(fit=c_enum("fit", fit, api.FITS))
        with opened(picture, bgr, self._image_options) as image, self._handle.lock:
            call(library.dn_classify, self._handle.pointer, image, options, best, len(best))
        return [Class(self.names[one.class_id], one.score, one.class_id) for one in best]

    def forward(self, inputs: ArrayLike, *others: ArrayLike) -> dict[int, NDArray[Any]]:
        """Runs floats of shape (count, *input_shape), and gives each output layer's values under its index.

        An ONNX model takes an array for each of its `input_names`. Its outputs have the file's types and shapes, and
        lie under their indices in `output_names`.
        """
        if 1 + len(others) != len(self.input_names):
            raise ArgumentError(f"the network takes an array for each of {self.input_names}, but got {1 + len(others)}")
        if self.output_names:
            with self._handle.lock:
                return forward_onnx(self._handle.pointer, (inputs, *others))
        values = np.ascontiguousarray(inputs, np.float32)
        if values.shape[1:] != self._input:
            raise ArgumentError(f"the inputs must be a batch of shape {self._input} each, not {values.shape}")
        outputs = {}
        with self._handle.lock:
            net = self._handle.pointer
            call(library.dn_forward, net, values.ctypes.data, len(values))
            for index in range(library.dn_net_info(net).contents.layers):
                layer = library.dn_net_layer(net, index).contents
                if layer.is_output:
                    shape = (len(values), layer.output.channels, layer.output.height, layer.output.width)
                    outputs[index] = np.empty(shape, np.float32)
                    call(library.dn_net_read, net, index, outputs[index].ctypes.data, len(values))
        return outputs

    def reset(self) -> None:
        """Starts the sequences of a recurrent network anew."""
        with self._handle.lock:
            library.dn_net_reset(self._handle.pointer)

    def evaluate(self, dataset: Dataset, *, iou: float = 0.5, coco: bool = False) -> Metrics:
        return self._handle.run(lambda net: evaluate(net, dataset, iou, coco))
