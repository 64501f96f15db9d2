"""Running a network."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _api as api
from ._arrays import forward_onnx, output_layers
from ._calls import HOOKS, call, run_interruptibly
from ._datasets import Dataset, Metrics, evaluate
from ._errors import ArgumentError, UnsupportedError
from ._handles import Closable, Handle
from ._images import Detection, Picture, copy_out, is_one_image, opened
from ._library import CFG, FilePath, c_enum, c_fraction, c_names, c_path, library
from ._names import Names, class_ids, decoded, find_names, read_names
from ._published import model_files
from ._sources import Source, inputs_of, is_sequence
from ._streams import Frame, Pipeline, run_stream
from ._tracking import Tracker

if TYPE_CHECKING:
    from typing_extensions import Unpack

Fit = Literal["default", "stretch", "letterbox", "crop"]
Nms = Literal["default", "iou", "greedy", "diou", "none"]
Precision = Literal["default", "fp32", "tf32", "fp16", "bf16", "int8"]

TRACKING_THRESHOLD = 0.1  # low scores continue tracks


class DetectOptions(TypedDict, total=False):
    """As in dn_detect_options. What is left out or None is the model's own."""

    threshold: float | None
    overlap: float | None
    max_detections: int
    nms: Nms
    fit: Fit
    tile: int
    classes: str | int | Sequence[str | int] | None  # keep only these, by name or number
    agnostic: bool  # a box suppresses those of other classes too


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


def c_detect_options(given: DetectOptions, names: Sequence[str]) -> api.dn_detect_options:
    for name in given.keys() - DetectOptions.__annotations__.keys():
        raise TypeError(
            f"{name!r} is not an option; those for detection are {', '.join(DetectOptions.__annotations__)}"
        )
    threshold, overlap, classes = given.get("threshold"), given.get("overlap"), given.get("classes")
    ids = [] if classes is None else class_ids(classes, names)
    return api.dn_detect_options(
        threshold=0 if threshold is None else c_fraction(threshold),
        overlap=0 if overlap is None else c_fraction(overlap),
        max_detections=given.get("max_detections", 0),
        nms=c_enum("nms", given.get("nms", "default"), api.NMS_KINDS),
        fit=c_enum("fit", given.get("fit", "default"), api.FITS),
        tile=given.get("tile", 0),
        agnostic=int(given.get("agnostic", False)),
        classes=(ctypes.c_int * len(ids))(*ids) if ids else None,
        class_count=len(ids),
    )


def needs_weights(path: Path) -> bool:
    """Whether a file is a cfg of layers. Null bytes are those of UTF-16."""
    return path.suffix == ".cfg" and path.is_file() and b"[onnx" not in path.read_bytes().replace(b"\0", b"").lower()


class Network(Closable):
    """A detector or a classifier: a cfg and weights, a .onnx file, or an [onnx] cfg with or without its .onnx file.
    The name of a model that `darknet get` has fetched stands for its files.
    Without any, it is the built-in detector of COCO's 80 classes.

    `names` is a list, a .names or .data file, or a data.yaml; by default, the model's own, as the command finds them.
    `gpu` is the number of a card. The rest is as in dn_options: zero means default.
    Threads may share a network, but take turns; to run side by side, each needs a clone.
    """

    def __init__(
        self,
        cfg: FilePath | None = None,
        weights: FilePath | None = None,
        names: Names | None = None,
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
            cfg, weights, names = CFG / "builtin.cfg", CFG / "builtin.weights", names or CFG / "coco.names"
        if cfg is not None:
            cfg, weights = model_files(cfg, weights)
        if cfg is None or (weights is None and needs_weights(Path(cfg))):
            raise ArgumentError("a network needs a cfg and weights, an ONNX model, or neither for the built-in model")
        options = c_options(
            gpu, precision, width=width, height=height, batch=batch, threads=threads, memory_limit=memory_limit
        )
        handle = self._handle = Handle(library.dn_net_free)
        run_interruptibly(partial(handle.load, library.dn_net_load, c_path(cfg), c_path(weights), options))
        self._cfg, self._weights = Path(cfg).absolute(), None if weights is None else Path(weights).absolute()
        self._describe(names)

    def _describe(self, names: Names | None) -> None:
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
            classes = 0 if self.task == "unknown" else info.classes  # the library counts any output's values
            if names is None:
                stored = decoded(api.dn_names.from_address(info.names)) if info.names else []
                names = find_names(self._cfg, self._weights, stored, classes)
            self.names = read_names([str(class_id) for class_id in range(classes)] if names is None else names, classes)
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
        clone._handle, clone._cfg, clone._weights = Handle(library.dn_net_free), self._cfg, self._weights
        with self._handle.lock:
            clone._handle.load(library.dn_net_clone, self._handle.pointer, options)
            same_classes = library.dn_net_info(clone._handle.pointer).contents.classes == self._classes
        clone._describe(self.names if same_classes else None)
        return clone

    def detect(self, picture: Picture, *, bgr: bool = False, **options: Unpack[DetectOptions]) -> list[Detection]:
        """The best first. `bgr` is for OpenCV's arrays.

        The options are threshold, overlap, max_detections, nms, fit, tile, classes and agnostic, as in
        dn_detect_options. They default to the model's own.
        """
        return self.detect_many([picture], bgr=bgr, **options)[0]

    def detect_many(
        self, pictures: Sequence[Picture] | NDArray[np.uint8], *, bgr: bool = False, **options: Unpack[DetectOptions]
    ) -> list[list[Detection]]:
        """The same for any number of images of any sizes, a batch at a time."""
        if is_one_image(pictures):
            raise ArgumentError("detect_many takes a list of images; for one, call detect, and for a folder, stream")
        chosen = c_detect_options(options, self.names)
        results = []
        for first in range(0, len(pictures), self._batch):
            detect_batch = partial(self._detect_batch, pictures[first : first + self._batch], chosen, bgr)
            results += run_interruptibly(detect_batch) if chosen.tile else detect_batch()
        return results

    def _detect_batch(
        self, pictures: Sequence[Picture] | NDArray[np.uint8], options: api.dn_detect_options, bgr: bool
    ) -> list[list[Detection]]:
        """The results are copied, so that another thread can run the network while the masks are computed."""
        with ExitStack() as stack:
            batch = [stack.enter_context(opened(one, bgr, self._image_options)) for one in pictures]
            images, found = (api.dn_image * len(batch))(*batch), (api.dn_detections * len(batch))()
            copies = [api.dn_detections() for _ in batch]
            with self._handle.lock:
                call(library.dn_detect_batch, self._handle.pointer, images, len(images), options, found)
                for copy, lent in zip(copies, found):
                    stack.callback(library.dn_detections_free, copy)
                    call(library.dn_detections_copy, copy, lent, HOOKS)
            return [copy_out(copy, image, self.names, self.task) for copy, image in zip(copies, batch)]

    def stream(
        self,
        source: Source,
        *,
        tracker: Tracker | None = None,
        top: int = 5,
        ahead: int = 0,
        skip_errors: bool = False,
        bgr: bool = False,
        **options: Unpack[DetectOptions],
    ) -> Generator[Frame, None, None]:
        """Gives a Frame for each image, in order, while all cores work on those that follow.

        The source is a folder, a text file that lists images, a video file, an image, or any iterable of those.
        `ahead` limits the images that are under way: 1 gives a live camera the least delay. With `skip_errors`, an
        image that cannot be read is only a warning. A classifier's detections are its `top` classes. The other options
        are those of `detect`. The stream runs on clones, so this network stays free for other calls.
        """
        if ahead < 0 or top < 1:
            raise ArgumentError(f"ahead is {ahead} and top is {top}, but they must be at least 0 and 1")
        if self.task == "classify" and (tracker or options.keys() - {"fit"}):
            raise ArgumentError("a classifier takes no tracker, and of the options for detection only `fit`")
        if tracker and options.get("threshold") is None:
            options["threshold"] = TRACKING_THRESHOLD
        detect = ctypes.pointer(c_detect_options(options, self.names))
        chosen = api.dn_pipeline_options(detect=detect, top=top, sequence=int(bool(tracker) or is_sequence(source)))
        pipeline = Pipeline(self.clone()._handle, chosen, self.names, self.task, bgr)
        return run_stream(pipeline, inputs_of(source), tracker, ahead, skip_errors)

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

    def export(self, path: FilePath, *, boxes: bool = False) -> None:
        """Writes the network's files as ONNX, at its size and batch and with its names. With `boxes`, the model
        decodes boxes and scores."""
        if Path(path).suffix.lower() != ".onnx":
            raise ArgumentError(f"{os.fspath(path)}: the model's name must end in .onnx")
        if self.output_names:
            raise ArgumentError("export needs a Darknet cfg and weights, and this network is ONNX already")
        names, (_, height, width) = c_names(self.names), self._input
        options = api.dn_options(width=width, height=height, batch=self._batch, hooks=HOOKS)
        files = c_path(path), c_path(self._cfg), c_path(self._weights)

        def write() -> None:
            options.names = ctypes.addressof(names)
            call(library.dn_export_onnx, *files, options, api.OUTPUTS.index("boxes" if boxes else "raw"))

        run_interruptibly(write)

    def convert(self, cfg: FilePath, weights: FilePath, *, detector: bool = False) -> None:
        """Writes an ONNX model as a cfg and weights, which can be trained, at the network's size. With `detector`, a
        classifier becomes the backbone of a new detector of 320 x 320."""
        _, height, width = (0, 0, 0) if detector and self.task == "classify" else self._input
        network = api.dn_options(width=width, height=height, hooks=HOOKS)
        options = api.dn_convert_options(network=ctypes.pointer(network), detector=detector)
        files = c_path(cfg), c_path(weights), c_path(self._cfg), c_path(self._weights)
        run_interruptibly(partial(call, library.dn_convert_onnx, *files, options))

    def quantize(self, path: FilePath, images: Sequence[FilePath], *, tolerance: float = 0.15) -> float:
        """Calibrates the network's files on these image files, and writes them in int8. Gives the deviation."""
        if isinstance(images, (str, bytes, os.PathLike)):
            raise ArgumentError("quantize takes a list of image files, such as sorted(folder.glob('*.jpg'))")
        paths, (_, height, width) = (ctypes.c_char_p * len(images))(*map(c_path, images)), self._input
        network = ctypes.pointer(api.dn_options(width=width, height=height, hooks=HOOKS))
        options, report = api.dn_quantize_options(network=network, tolerance=tolerance), api.dn_quantize_report()
        files = c_path(path), c_path(self._cfg), c_path(self._weights)
        run_interruptibly(lambda: call(library.dn_quantize, *files, paths, len(paths), options, report))
        return float(report.deviation)

    def reset(self) -> None:
        """Starts the sequences of a recurrent network anew."""
        with self._handle.lock:
            library.dn_net_reset(self._handle.pointer)

    def evaluate(self, dataset: Dataset, *, iou: float = 0.5, coco: bool = False) -> Metrics:
        return self._handle.run(lambda net: evaluate(net, dataset, iou, coco))
