"""Tiny ONNX models whose results are known: one for each of Ultralytics' tasks, and some that only `forward` runs.

All take 32 x 32 pixels. An image of 64 x 32 is letterboxed to rows 8 to 24, so input pixel (x, y) is (2x, 2y - 16).
"""

import unittest

try:
    import numpy as np
    from onnx import helper, numpy_helper
except ImportError:
    helper = None

needs_onnx = unittest.skipUnless(helper, "needs numpy and onnx")
CELLS = 21  # of strides 8, 16 and 32
TABLE_CFG = "[onnx]\ncolours=rgb\nstd=255\nfit=letterbox\ndecoder=yolov8\n"


def port(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs, constants=None, metadata=None):
    """A model's bytes. A node is (operator, "INPUT...", output) and optionally its attributes."""
    made = [helper.make_node(kind, reads.split(), [name], **dict(*rest)) for kind, reads, name, *rest in nodes]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(made, "test", [port(*one) for one in inputs], [port(*one) for one in outputs], tensors)
    result = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(result, metadata or {})
    return result.SerializeToString()


def fixed_outputs(arrays, task, **more):
    """Gives the arrays whatever the image. With a task, it has Ultralytics' metadata."""
    nodes = [("ReduceMean", "images", "mean", {"keepdims": 0}), ("Mul", "mean zero", "nothing")]
    nodes += [("Add", f"values{i} nothing", f"output{i}") for i in range(len(arrays))]
    constants = {"zero": np.float32(0), **{f"values{i}": np.float32(one) for i, one in enumerate(arrays)}}
    outputs = [(f"output{i}", "float32", np.shape(one)) for i, one in enumerate(arrays)]
    metadata = {"task": task, "stride": "32", "imgsz": "[32, 32]", "names": "{0: 'kite', 1: 'owl'}", **more}
    return model(nodes, [("images", "float32", (1, 3, 32, 32))], outputs, constants, metadata if task else None)


def table(*rows):
    """YOLOv8's output. A row is the centre, the size, two scores and the task's values."""
    values = np.zeros((1, len(rows[0]), CELLS))
    values[0, :, : len(rows)] = np.transpose(rows)
    return values


def detector(task="detect"):
    """Two owls with an IoU of 0.6, and a kite that passes 0.24 but not 0.25."""
    return fixed_outputs([table((14, 16, 16, 8, 0, 0.9), (18, 16, 16, 8, 0, 0.8), (4, 12, 4, 4, 0.245, 0))], task)


def pose_model():
    return fixed_outputs([table((16, 16, 16, 8, 0, 0.9, 10, 14, 0.75, 20, 18, 0.25))], "pose", kpt_shape="[2, 3]")


def oriented_model():
    """In the image, a box of 20 x 10 about (32, 16), turned by the angle whose sine is 0.6."""
    return fixed_outputs([table((16, 16, 10, 5, 0, 0.9, np.arcsin(0.6)))], "obb")


def segmenter():
    """An owl whose box is the whole image, and whose mask has two parts, one with a hole."""
    prototypes = np.zeros((1, 32, 8, 8))
    prototypes[0, 0] = -1
    prototypes[0, 0, 2:5, 0:3] = prototypes[0, 0, 4:6, 5:8] = 1
    prototypes[0, 0, 3, 1] = -1
    return fixed_outputs([table((16, 16, 32, 16, 0, 0.9, 1, *[0] * 31)), prototypes], "segment")


def classifier():
    return fixed_outputs([[[0.25, 0.75]]], "classify")


def mixer():
    """Two inputs with dynamic axes, and outputs of several types: per item, of varying shape, and constant."""
    nodes = [
        ("Cast", "image", "floats", {"to": 1}),
        ("ReduceMax", "floats", "peak", {"axes": [1, 2], "keepdims": 0}),
        ("Cast", "peak", "whole", {"to": 7}),
        ("Add", "whole offsets", "sums"),
        ("Cast", "floats", "halves", {"to": 10}),
        ("Greater", "peak limit", "is_bright"),
        ("Reshape", "floats flat", "values"),
        ("Greater", "values limit", "passes"),
        ("NonZero", "passes", "places"),
        ("Reshape", "places flat", "indices"),
        ("Gather", "values indices", "bright"),
        ("Identity", "table", "anchors"),
    ]
    inputs = [("image", "uint8", ("n", "h", "w", 3)), ("offsets", "int64", ("n", 3))]
    outputs = [("sums", "int64", ("n", 3)), ("halves", "float16", ("n", "h", "w", 3)), ("is_bright", "bool", ("n", 3))]
    outputs += [("bright", "float32", ("k",)), ("anchors", "float32", (2, 2))]
    constants = {"limit": np.float32(200), "flat": np.int64([-1]), "table": np.float32([[1, 2], [3, 4]])}
    return model(nodes, inputs, outputs, constants)


def mixed(image, offsets):
    """What `mixer` gives."""
    peak = image.max((1, 2))
    anchors = np.float32([[1, 2], [3, 4]])
    return [peak + offsets, np.float16(image), peak > 200, np.float32(image[image > 200]), anchors]
