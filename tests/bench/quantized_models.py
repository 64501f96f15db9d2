"""Each engine's int8 form of a network, made by that engine's own tool from the same few inputs."""

from __future__ import annotations

import logging
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import ncnn_int8
import numpy as np
from networks import Network

SAMPLES = 4


def samples(network: Network) -> list[Any]:
    """Noise like the timed input, as bytes in [height][width][colour] order."""
    size = int(network.stem.name.rsplit("-", 1)[1])
    return list(np.random.default_rng(2).integers(0, 256, (SAMPLES, size, size, 3), np.uint8))


def as_input(image: Any) -> Any:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 255


def variant(network: Network, engine: str) -> Network:
    """A network beside another, with the same input and outputs, whose model has yet to be written."""
    other = Network(network.name, network.stem.with_name(f"{engine}-{network.stem.name}"), network.source)
    for extension in {"input", "output_names", network.source} - {"onnx"}:
        if network.file(extension).exists():  # only an exported network has named outputs
            shutil.copyfile(network.file(extension), other.file(extension))
    return other


def by_darknet(network: Network, darknet: Path) -> Network:
    ours, folder = variant(network, "darknet"), network.file("images")
    folder.mkdir(exist_ok=True)
    for i, image in enumerate(samples(network)):
        (folder / f"{i}.ppm").write_bytes(b"P6 %d %d 255\n" % image.shape[:2] + image.tobytes())
    files = ["cfg", "weights"] if network.source == "cfg" else ["onnx"]
    command = [darknet, "quantize", *map(network.file, files), folder, ours.file(files[-1]), "-overwrite"]
    command += ["-tolerance", "1"]  # like the peers, it then keeps no layer in float for accuracy
    subprocess.run([str(word) for word in command], capture_output=True, check=True)
    return ours


def by_openvino(network: Network) -> Network:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # NNCF would report usage
    import nncf
    import openvino as ov

    nncf.disable_logging()
    theirs, inputs = variant(network, "openvino"), nncf.Dataset(samples(network), as_input)
    model = ov.Core().read_model(network.file("onnx"))
    model = nncf.quantize(model, inputs, preset=nncf.QuantizationPreset.MIXED, subset_size=SAMPLES)
    ov.save_model(model, theirs.file("xml"), compress_to_fp16=False)
    return theirs


def by_ncnn(network: Network) -> Network:
    theirs = variant(network, "ncnn")
    files = [one.file(extension) for one in (network, theirs) for extension in ("param", "bin")]
    ncnn_int8.quantize(files[0], files[1], files[2], files[3], [as_input(image) for image in samples(network)])
    return theirs


def by_onnxruntime(network: Network) -> Network:
    import onnx
    from onnxruntime import quantization

    logging.disable(logging.WARNING)  # it advises on preprocessing for every model

    theirs, name = variant(network, "onnxruntime"), onnx.load(network.file("onnx")).graph.input[0].name
    feeds = iter([{name: as_input(image)} for image in samples(network)])

    class Reader:
        def get_next(self) -> Any:
            return next(feeds, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        network.file("onnx"), theirs.file("onnx"), Reader(), per_channel=True, activation_type=unsigned
    )
    return theirs


PEERS = {"openvino": by_openvino, "onnxruntime": by_onnxruntime, "ncnn": by_ncnn}
