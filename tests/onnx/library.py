"""The C API of the library that was built, with the options that the Python module leaves out, such as `isa`."""

import ctypes
import importlib.util
from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p

import numpy as np
from support.command import DARKNET, REPOSITORY

spec = importlib.util.spec_from_file_location("api", REPOSITORY / "examples/python/darknet/_api.py")
api = importlib.util.module_from_spec(spec)
spec.loader.exec_module(api)

ISAS = {"plain": 1, "portable": 2, "neon": 3, "avx2": 4, "avx512": 5}
TASKS = ("unknown", "classify", "detect", "segment", "pose", "obb")


class Array(ctypes.Structure):
    _fields_ = api.fields(
        (c_char_p, "name type"), (c_int, "rank"), (c_int * 8, "shape"), (c_size_t, "count"), (c_void_p, "values")
    )


class Timing(ctypes.Structure):
    _fields_ = api.fields((c_double, "seconds"), (c_char_p, "algorithm"))


C = ctypes.CDLL(str(DARKNET.with_name("libdarknet.so")))
C.dn_net_info.restype = POINTER(api.dn_info)
C.dn_net_layer.restype = POINTER(api.dn_layer)
C.dn_net_input.restype = POINTER(Array)


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error.message.decode())
        self.status = api.STATUSES[error.status]


def call(function, *arguments):
    error = api.dn_error()
    if function(*arguments, byref(error)):
        raise Refusal(error)


def address(array):
    return c_void_p(array.ctypes.data)


def floats_at(pointer, *shape):
    return np.frombuffer(ctypes.string_at(pointer, 4 * int(np.prod(shape))), np.float32).reshape(shape)


def as_image(pixels):
    return api.dn_image(pixels=pixels.ctypes.data, width=pixels.shape[1], height=pixels.shape[0])


def as_options(keep=(), threads=1, **options):
    return byref(api.dn_options(keep=(c_int * len(keep))(*keep), keep_count=len(keep), threads=threads, **options))


class Net:
    """Loads a model from memory, with the text of an [onnx] cfg if one is given; or loads paths; or clones a Net."""

    handle = None

    def __init__(self, model, cfg=None, **options):
        self.handle = c_void_p()
        files = [file for file in (cfg, model) if file is not None]
        if isinstance(model, Net):
            call(C.dn_net_clone, byref(self.handle), model.handle, as_options(**options))
        elif hasattr(model, "exists"):
            paths = [*map(bytes, files), None]
            call(C.dn_net_load, byref(self.handle), *paths[:2], as_options(**options))
        else:
            content = model if isinstance(model, bytes) else model.SerializeToString()
            first, second = (cfg.encode(), content) if cfg else (content, None)
            sizes = c_size_t(len(first)), c_size_t(len(second or b""))
            call(C.dn_net_load_memory, byref(self.handle), first, sizes[0], second, sizes[1], as_options(**options))
        self.info = C.dn_net_info(self.handle)[0]
        self.task = TASKS[self.info.task]
        self.layers = [C.dn_net_layer(self.handle, i)[0] for i in range(self.info.layers)]

    def __del__(self, free=C.dn_net_free):
        free(self.handle)

    def names(self):
        names = ctypes.cast(self.info.names, POINTER(api.dn_names))
        return [name.decode() for name in names[0].items[: names[0].count]] if names else None

    def outputs(self, item=0):
        arrays = []
        for index in range(self.info.outputs):
            array = Array()
            call(C.dn_net_output, self.handle, index, item, byref(array))
            arrays.append(floats_at(array.values, *array.shape[: array.rank]))
        return arrays

    def run(self, feed, count=1):
        """Gives the outputs of the first item. Each input has those of `count` items, one after the other."""
        for index, values in enumerate(feed.values()):
            values = np.ascontiguousarray(values, np.float32)
            assert values.size == count * C.dn_net_input(self.handle, index)[0].count
            call(C.dn_net_write, self.handle, index, address(values), count)
        call(C.dn_forward, self.handle, None, count)
        return self.outputs()

    def read(self, layer):
        shape = self.layers[layer].output
        values = np.empty((shape.channels, shape.height, shape.width), np.float32)
        call(C.dn_net_read, self.handle, layer, address(values), 1)
        return values

    def work(self):
        """The operator and the algorithm of each node that needs work of its own."""
        timings = (Timing * self.info.layers)()
        call(C.dn_net_profile, self.handle, timings)
        return [(layer.type.decode(), t.algorithm.decode()) for layer, t in zip(self.layers, timings) if t.algorithm]

    def detect(self, *images, **options):
        """Gives Detections for each image, which is an array of RGB bytes."""
        found = (api.dn_detections * len(images))()
        given = (api.dn_image * len(images))(*map(as_image, images))
        call(C.dn_detect_batch, self.handle, given, len(images), byref(api.dn_detect_options(**options)), found)
        return [Detections(one, image.shape[1], image.shape[0]) for one, image in zip(found, images)]

    def classify(self, image):
        """Gives the score of each class."""
        best = (api.dn_class * self.info.classes)()
        call(C.dn_classify, self.handle, byref(as_image(image)), None, best, len(best))
        return np.array([entry.score for entry in sorted(best, key=lambda entry: entry.class_id)])


class Detections:
    """A copy of an image's detections in its pixels. A row is the centre, the size, the score and the class."""

    def __init__(self, found, width, height):
        items = found.items[: found.count]
        rows = [(d.box.x, d.box.y, d.box.width, d.box.height, d.score, d.class_id) for d in items]
        self.rows = np.reshape(rows, (-1, 6)) * (width, height, width, height, 1, 1)
        self.angles = np.array([d.angle for d in items])
        self.keypoints = floats_at(found.keypoints, found.count, found.keypoint_count, 3) * (width, height, 1)
        self.masks = np.empty((found.count if found.masks else 0, height, width), np.uint8)
        for index, mask in enumerate(self.masks):
            call(C.dn_detection_mask, byref(found), index, width, height, address(mask))
        self.corners = np.empty((found.count, 4, 2), c_float)
        for detection, corners in zip(items, self.corners):
            C.dn_detection_corners(byref(detection), width, height, address(corners))


def usable_isas(model):
    """The instruction sets that this build and this processor have."""
    usable = {}
    for name, isa in ISAS.items():
        try:
            Net(model, isa=isa)
            usable[name] = isa
        except Refusal as refusal:
            assert refusal.status == "unsupported", refusal
    return usable
