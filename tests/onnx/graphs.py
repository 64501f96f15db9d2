"""Builds ONNX models a node at a time, and asks ONNX Runtime for their outputs."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


class Graph:
    """graph.Add(x, 1.5) appends a node and gives its output's name. An operand is a name, None, or a constant."""

    def __init__(self, opset=17, prefix="t"):
        self.opset, self.prefix = opset, prefix
        self.nodes, self.tensors, self.inputs = [], [], []
        self.feed = {}  # a value for each input
        self.names = 0

    def new_name(self):
        self.names += 1
        return f"{self.prefix}{self.names}"

    def input(self, value, shape=None):
        name = self.new_name()
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, shape or value.shape))
        self.feed[name] = np.asarray(value)
        return name

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        value = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.tensors.append(numpy_helper.from_array(value, self.new_name()))
        return self.tensors[-1].name

    def node(self, operator, *operands, outputs=1, **attributes):
        names = [self.new_name() for _ in range(outputs)] if isinstance(outputs, int) else outputs
        self.nodes.append(helper.make_node(operator, [self.operand(x) for x in operands], names, **attributes))
        return names[0] if len(names) == 1 else names

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **attributes: self.node(operator, *operands, **attributes)

    def graph(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) if isinstance(name, str) else name for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, ports, self.tensors)

    def model(self, *outputs, **metadata):
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)
        helper.set_model_props(model, metadata)
        return model


def reference(model, feed):
    """ONNX Runtime's outputs, with each node run as the file has it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def difference(got, wanted, tolerance=1e-4):
    """Says how two lists of outputs differ, or gives "". The tolerance is relative to each value plus their RMS."""
    for index, (ours, theirs) in enumerate(zip(got, wanted)):
        theirs = np.asarray(theirs, np.float64)
        if ours.shape != theirs.shape:
            return f"output {index} has the shape {ours.shape}, not {theirs.shape}"
        finite = theirs[np.isfinite(theirs)]
        rms = np.sqrt(np.mean(finite**2)) if finite.size else 0
        wrong = ~np.isclose(ours, theirs, tolerance, tolerance * rms + 1e-6, equal_nan=True)
        if wrong.any():
            return f"output {index} has {wrong.sum()} of {wrong.size} wrong: {ours[wrong][:4]}, not {theirs[wrong][:4]}"
    return "" if len(got) == len(wanted) else f"there are {len(got)} outputs, not {len(wanted)}"
