"""The ONNX models to time: Ultralytics' detectors with random weights, and any others from their files."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from networks import Network, write_input

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

USUAL = ["yolov8n:640", "yolo11n:640", "yolo26n:640"]


def export_untrained(name: str, size: int, path: Path) -> None:
    """Its batch norms have seen noise like the input, so that values neither vanish nor explode."""
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.weight, 0.3)  # at 1, a deep random network amplifies rounding errors
    with torch.no_grad():
        model.model.train()(torch.rand(2, 3, size, size))
    model.model.pt_path = str(path)  # the export goes beside it
    model.export(format="onnx", imgsz=size)


def replace_focus(graph: Any) -> None:
    """ncnn has no slices with a step, so the Focus that YOLOX starts with becomes a convolution that picks pixels."""
    nodes = [node for node in graph.node if node.op_type != "Constant"]
    if nodes[0].op_type != "Slice":
        return
    concat = next(node for node in nodes if node.op_type == "Concat")
    weights: Any = np.zeros((4, 3, 3, 2, 2), np.float32)
    for part in range(4):
        weights[part, :, :, part % 2, part // 2] = np.eye(3)
    graph.initializer.append(onnx.numpy_helper.from_array(weights.reshape(12, 3, 2, 2), "focus"))
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    concat.CopyFrom(onnx.helper.make_node("Conv", [graph.input[0].name, "focus"], concat.output, **attributes))
    for node in nodes[: nodes.index(concat)]:
        graph.node.remove(node)


def convert_for_ncnn(network: Network, outputs: list[str]) -> None:
    """With pnnx, ncnn's own converter, which numbers the outputs."""
    model, source = onnx.load(network.file("onnx")), network.file("ncnn.onnx")
    replace_focus(model.graph)
    onnx.save(model, source)
    files = [f"ncnnparam={network.file('param')}", f"ncnnbin={network.file('bin')}"]
    command = [str(Path(sys.executable).with_name("pnnx")), str(source), *files, "fp16=0"]
    subprocess.run(command, cwd=network.stem.parent, capture_output=True, check=True)
    text = network.file("param").read_text()
    for index, name in enumerate(outputs):
        text = text.replace(f" out{index}", f" {name}")
    network.file("param").write_text(text)


def prepare(spec: str, folder: Path, for_ncnn: bool) -> Network:
    """`spec` is NAME:SIZE for one of Ultralytics' networks, or PATH.onnx:SIZE for a file with that input."""
    name, size = spec.rsplit(":", 1)
    network = Network(f"{Path(name).stem} {size}", folder / f"{Path(name).stem}-{size}", "onnx")
    if name.endswith(".onnx"):
        shutil.copyfile(name, network.file("onnx"))
    else:
        export_untrained(name, int(size), network.file("onnx"))
    outputs = [output.name for output in onnx.load(network.file("onnx")).graph.output]
    network.file("output_names").write_text(",".join(outputs))
    write_input(network, 3, int(size), 255 if "yolox" in name.lower() else 1)  # as each was trained
    if for_ncnn:
        convert_for_ncnn(network, outputs)
    return network
