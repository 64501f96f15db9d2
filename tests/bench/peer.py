"""One peer in a process of its own: peer.py DEVICE STEM THREADS OUTPUT_NAMES. It answers as worker.c does."""

from __future__ import annotations

import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Forward = Callable[[], list[Any]]


def openvino(stem: str, threads: int, names: list[str], image: Any, precision: str = "f32") -> tuple[Forward, str]:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # its model converter would report usage
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    path = f"{stem}.xml" if Path(f"{stem}.xml").exists() else f"{stem}.onnx"  # NNCF writes the former
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()

    def forward() -> list[Any]:
        results = request.infer([image], share_inputs=True, share_outputs=True)
        return [results[name] for name in names]

    return forward, ov.__version__.split("-")[0]


def onnxruntime(stem: str, threads: int, names: list[str], image: Any) -> tuple[Forward, str]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(f"{stem}.onnx", options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: image}
    return lambda: session.run(names, feed), ort.__version__


def opencv(stem: str, threads: int, names: list[str], image: Any) -> tuple[Forward, str]:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(f"{stem}.onnx")

    def forward() -> list[Any]:
        net.setInput(image)
        return list(net.forward(names))

    return forward, cv2.__version__


def ncnn(stem: str, threads: int, names: list[str], image: Any) -> tuple[Forward, str]:
    import ncnn as library

    net = library.Net()
    net.opt.num_threads = threads
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin"):
        raise RuntimeError("ncnn cannot load the model")
    source = net.input_names()[0]

    def forward() -> list[Any]:
        with net.create_extractor() as extractor:
            extractor.input(source, library.Mat(image[0]))
            return [np.array(extractor.extract(name)[1]) for name in names]

    return forward, library.__version__


DEVICES: dict[str, Callable[..., tuple[Forward, str]]] = {
    "openvino": openvino,
    "openvino-bf16": partial(openvino, precision="bf16"),
    "onnxruntime": onnxruntime,
    "opencv": opencv,
    "ncnn": ncnn,
}


def median_ms(forward: Callable[[], object], seconds: float) -> float:
    forward()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        forward()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def peak_memory() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    engine, stem, threads, names = sys.argv[1:]
    size = int(stem.rsplit("-", 1)[1])
    image = np.fromfile(f"{stem}.input", np.float32).reshape(1, -1, size, size)
    start, idle_bytes = time.perf_counter(), peak_memory() - image.nbytes  # Python's own are not the peer's fault
    forward, version = DEVICES[engine](stem, int(threads), names.split(","), image)
    outputs = forward()
    print(version, (time.perf_counter() - start) * 1e3, flush=True)
    for line in sys.stdin:
        request, argument = line.rstrip("\n").split(" ", 1)
        if request == "forward":
            print(median_ms(forward, float(argument)), flush=True)
        elif request == "outputs":
            Path(argument).write_bytes(b"".join(np.asarray(output, np.float32).tobytes() for output in outputs))
            print(0, flush=True)
        else:
            print(peak_memory() - (idle_bytes if argument == "own" else 0), flush=True)


if __name__ == "__main__":
    main()
