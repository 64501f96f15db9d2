"""Quantises a model in ncnn's format, as its ncnn2int8 does, which is not in ncnn's Python package.

Each convolution gets a scale for each filter and one for its input. Where only convolutions read its output, it also
gets their scale, and then writes bytes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from ncnn_model import Layer, read_param, write_param

CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
INT8_TAG = 0x000D4B38


def input_scales(param: Path, weights: Path, blobs: set[str], images: Sequence[Any]) -> dict[str, float]:
    """The factor that takes each blob's largest magnitude to 127."""
    import ncnn

    net, largest = ncnn.Net(), dict.fromkeys(blobs, 1e-6)
    net.opt.lightmode = net.opt.use_bf16_storage = net.opt.use_fp16_storage = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise RuntimeError("ncnn cannot load the model")
    for image in images:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(image[0]))
            for blob in blobs:
                largest[blob] = max(largest[blob], float(np.abs(np.array(extractor.extract(blob)[1])).max()))
    return {blob: 127 / value for blob, value in largest.items()}


def readers_of(blob: str, layers: list[Layer]) -> list[Layer]:
    """The layers that read a blob, or the copies that a Split makes of it."""
    direct = [layer for layer in layers if blob in layer.inputs]
    if [layer.kind for layer in direct] != ["Split"]:
        return direct
    return [reader for copy in direct[0].outputs for reader in readers_of(copy, layers)]


def quantize_layer(layer: Layer, source: BinaryIO, scales: list[float]) -> bytes:
    """Reads a convolution's weights, and returns them in int8. `scales` are its input's, and perhaps its output's."""
    filters, count = layer.number(0), layer.number(6)
    rows = filters if layer.kind == "Convolution" else layer.number(7)
    weights = np.frombuffer(source.read(4 + 4 * count)[4:], np.float32).reshape(rows, -1)
    biases = source.read(4 * filters * layer.number(5))
    factors = 127 / np.maximum(np.abs(weights).max(1), np.float32(1e-12))
    levels = np.rint(weights * factors[:, None]).astype(np.int8).tobytes() + bytes(-count % 4)
    layer.options += f" 8={(2 if layer.kind == 'Convolution' else 1) + 100 * (len(scales) - 1)}"
    return b"".join(
        [INT8_TAG.to_bytes(4, "little"), levels, biases, np.array([*factors, *scales], np.float32).tobytes()]
    )


def quantize(param: Path, weights: Path, out_param: Path, out_weights: Path, images: Sequence[Any]) -> None:
    layers = read_param(param)
    scales = input_scales(param, weights, {layer.inputs[0] for layer in layers if layer.kind in CONVOLUTIONS}, images)
    with weights.open("rb") as source, out_weights.open("wb") as out:
        for layer in layers:
            if layer.kind in CONVOLUTIONS:
                readers = readers_of(layer.outputs[0], layers)
                writes_bytes = readers and all(reader.kind in CONVOLUTIONS for reader in readers)
                blobs = [layer.inputs[0], readers[0].inputs[0]] if writes_bytes else [layer.inputs[0]]
                out.write(quantize_layer(layer, source, [scales[blob] for blob in blobs]))
            elif layer.kind == "MemoryData":
                out.write(source.read(4 * math.prod(layer.number(side) or 1 for side in (0, 1, 2, 11))))
        if source.read():
            raise RuntimeError(f"{param} has weights in a kind of layer that is not known here")
    write_param(out_param, layers)
