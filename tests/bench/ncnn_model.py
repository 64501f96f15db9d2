"""Rewrites one of our ONNX models in ncnn's format, with the activations fused as ncnn's own optimiser leaves them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

FUSED = {"Relu": "9=1", "LeakyRelu": "9=2 -23310=1,{alpha:e}", "Sigmoid": "9=4", "Softplus": "9=5"}
ALONE = {
    "Relu": ("ReLU", ""),
    "LeakyRelu": ("ReLU", "0={alpha:e}"),
    "Sigmoid": ("Sigmoid", ""),
    "Softplus": ("Mish", ""),
}


@dataclass
class Layer:
    kind: str
    inputs: list[str]
    outputs: list[str]
    options: str = ""

    def number(self, key: int) -> int:
        """One of the numbered options, or 0."""
        return int(dict(option.split("=") for option in self.options.split()).get(str(key), 0))


def read_param(path: Path) -> list[Layer]:
    layers = []
    for kind, _, inputs, outputs, *rest in map(str.split, path.read_text().splitlines()[2:]):
        middle, end = int(inputs), int(inputs) + int(outputs)
        layers.append(Layer(kind, rest[:middle], rest[middle:end], " ".join(rest[end:])))
    return layers


def write_param(path: Path, layers: list[Layer]) -> None:
    lines = ["7767517", f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for i, layer in enumerate(layers):
        blobs = " ".join(layer.inputs + layer.outputs)
        lines.append(f"{layer.kind} l{i} {len(layer.inputs)} {len(layer.outputs)} {blobs} {layer.options}")
    path.write_text("\n".join(lines) + "\n")


def plain_layer(kind: str, keys: dict[str, Any], constants: list[Any]) -> tuple[str, str]:
    """ncnn's name and numbered options for an operator."""
    if kind in ("Conv", "MaxPool", "AveragePool"):
        (height, width), (down, across), (top, left, bottom, right) = (
            keys[k] for k in ("kernel_shape", "strides", "pads")
        )
        if kind != "Conv":
            pads = f"3={left} 13={top} 14={right} 15={bottom}"
            return "Pooling", f"0={int(kind != 'MaxPool')} 1={width} 11={height} 2={across} 12={down} {pads} 5=1"
        options = f"0={len(constants[0])} 1={width} 11={height} 2={keys['dilations'][0]} 3={across} 13={down} "
        options += f"4={left} 14={top} 15={right} 16={bottom} 5=1 6={constants[0].size}"
        return (
            ("ConvolutionDepthWise", f"{options} 7={keys['group']}") if keys["group"] > 1 else ("Convolution", options)
        )
    if kind == "Resize":
        return "Interp", f"0=1 1={constants[0][2]:e} 2={constants[0][3]:e}"
    if kind == "Slice":
        return "Crop", f"-23309=1,{constants[0][0]} -23310=1,{constants[1][0]} -23311=1,{constants[2][0] - 1}"
    if kind in ALONE:
        return ALONE[kind][0], ALONE[kind][1].format(**keys)
    return {
        "Add": ("BinaryOp", "0=0"),
        "Mul": ("BinaryOp", "0=2"),
        "Concat": ("Concat", "0=0"),
        "Identity": ("Noop", ""),
    }[kind]


def with_splits(layers: list[Layer]) -> list[Layer]:
    """In ncnn each blob has one reader, so a blob with several is split first."""
    readers = Counter(name for layer in layers for name in layer.inputs)
    copies = {name: [f"{name}_{i}" for i in range(count)] for name, count in readers.items() if count > 1}
    result = []
    for layer in layers:
        layer.inputs = [copies[name].pop() if name in copies else name for name in layer.inputs]
        result.append(layer)
        if layer.outputs[0] in copies:
            result.append(Layer("Split", layer.outputs, list(copies[layer.outputs[0]])))
    return result


def convert(source: Path, param: Path, weights: Path) -> None:
    graph = onnx.load(source).graph
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers, nodes = [Layer("Input", [], ["input"])], list(graph.node)
    with weights.open("wb") as file:
        while nodes:
            node = nodes.pop(0)
            kind, output = node.op_type, node.output[0]
            keys = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            inputs = [name for name in node.input if name and name not in values]
            constants = [values[name] for name in node.input if name in values]
            if kind == "Softplus":  # it starts a mish: Softplus, Tanh, Mul
                output, nodes = nodes[1].output[0], nodes[2:]
            if kind == "Sigmoid" and nodes[0].op_type == "Mul" and list(nodes[0].input) == [*inputs, output]:
                layers.append(Layer("Swish", inputs, [nodes.pop(0).output[0]]))
            elif kind in FUSED and layers[-1].kind.startswith("Convolution") and layers[-1].outputs == inputs:
                layers[-1].outputs = [output]
                layers[-1].options += " " + FUSED[kind].format(**keys)
            else:
                name, options = plain_layer(kind, keys, constants)
                layers.append(Layer(name, inputs, [output], options))
            if kind == "Conv":
                file.write(bytes(4) + constants[0].tobytes() + constants[1].tobytes())
    write_param(param, with_splits(layers))
