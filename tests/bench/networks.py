"""The networks to time: a cfg at one size, weights that behave like trained ones, and the same model as ONNX."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
USUAL = ["yolo-fastest-1.1:320", "yolov4-tiny:416", "yolov7-tiny:416", "yolov3:416", "yolov4:416"]


@dataclass(frozen=True)
class Network:
    """The files of one network share a stem: .input, and .cfg and .weights or .onnx or, once exported, all those."""

    name: str
    stem: Path
    source: str = "cfg"  # the extension of the file that we load

    def file(self, extension: str) -> Path:
        return Path(f"{self.stem}.{extension}")


def yolo_fastest() -> str:
    """The architecture of dog-qiuqiu's Yolo-Fastest 1.1, which stands for the small depthwise networks."""
    layers: list[str] = []

    def conv(filters: int, size: int = 1, stride: int = 1, groups: int = 1, activation: str = "leaky") -> None:
        layers.append(
            f"[convolutional]\nbatch_normalize={int(filters != 255)}\nfilters={filters}\nsize={size}\n"
            f"stride={stride}\npad=1\ngroups={groups}\nactivation={activation}"
        )

    def head(width: int, mask: str) -> None:
        for _ in range(2):
            conv(width, 5, groups=width)
            conv(width, activation="linear")
        conv(255, activation="linear")
        layers.append(f"[yolo]\nmask={mask}\nanchors=12,18,37,49,52,132,115,73,119,199,242,238\nclasses=80\nnum=6")

    conv(8, 3, 2)
    # Each stage: the width and stride of its first block, its output, and the widths of its residual blocks.
    stages = [(8, 1, 4, [8]), (24, 2, 8, [32] * 2), (32, 2, 8, [48] * 2), (48, 1, 16, [96] * 4)]
    for first, stride, output, residuals in [*stages, (96, 2, 24, [136] * 4), (136, 2, 48, [224] * 5)]:
        for i, width in enumerate([first, *residuals]):
            conv(width)
            conv(width, 3, 1 if i else stride, width)
            conv(output, activation="linear")
            layers.extend(["[dropout]", "[shortcut]\nfrom=-5"] if i else [])
    for size, route in [(3, "-2"), (5, "-4"), (9, "-1,-3,-5,-6")]:
        layers.extend([f"[maxpool]\nsize={size}", f"[route]\nlayers={route}"])
    conv(96)
    head(96, "3,4,5")
    layers.extend(["[route]\nlayers=-7", "[upsample]", "[route]\nlayers=-1,80"])
    head(120, "0,1,2")
    return "\n\n".join(["[net]\nwidth=320\nheight=320\nchannels=3", *layers]) + "\n"


def anchor_free() -> str:
    """A residual backbone, a path aggregation network and decoupled branches, with 2.7 million parameters."""
    layers: list[str] = []

    def add(layer: str) -> int:
        layers.append(layer)
        return len(layers) - 1

    def conv(filters: int, size: int = 3, stride: int = 1) -> int:
        keys = f"batch_normalize=1\nfilters={filters}\nsize={size}\nstride={stride}\npad=1\nactivation=swish"
        return add(f"[convolutional]\n{keys}")

    def residual(width: int) -> int:
        conv(width // 2, 1)
        conv(width)
        return add("[shortcut]\nfrom=-3")

    def fuse(other: int, width: int) -> int:
        add(f"[route]\nlayers=-1,{other}")
        conv(width, 1)
        return residual(width)

    conv(16, 3, 2)
    ends = {}  # the last layer of each width
    for width, blocks in (32, 1), (64, 2), (128, 2), (256, 1):
        conv(width, 3, 2)
        for _ in range(blocks):
            ends[width] = residual(width)
    for width in 128, 64:
        add("[upsample]")
        ends[width] = fuse(ends[width], width)
    for width in 128, 256:
        conv(width // 2, 3, 2)
        ends[width] = fuse(ends[width], width)
    head = "[anchor_free]\nclasses=80\nbins=16"
    for key, filters in ("box_layers", 64), ("layers", 80):
        branches = []
        for width in 64, 128, 256:
            add(f"[route]\nlayers={ends[width]}")
            conv(filters)
            branches.append(str(conv(filters)))
        head += f"\n{key}={','.join(branches)}"
    return "\n\n".join(["[net]\nwidth=320\nheight=320\nchannels=3\nbatch=16\nmax_batches=1000", *layers, head]) + "\n"


def predictor_weights(sections: list[str], random: np.random.Generator) -> bytes:
    """For the [anchor_free] that is the last section, whose branches end in convolutions."""
    keys = dict(re.findall(r"(\w+)\s*=\s*(.*)", sections[-1]))
    biases = {
        "box_layers": np.tile(-0.5 * np.arange(int(keys["bins"])), 4),
        "layers": np.full(int(keys["classes"]), -7),
    }
    arrays = []
    for key, bias in biases.items():
        for layer in keys[key].split(","):
            channels = int(re.findall(r"filters\s*=\s*(\d+)", sections[int(layer)])[0])
            arrays += [bias, random.uniform(-1, 1, len(bias) * channels) / channels**0.5]
    return bytes(np.concatenate(arrays).astype("<f4").tobytes())


def write_weights(cfg: str, table: str, path: Path) -> None:
    """Values neither vanish nor explode, and few boxes pass the threshold. `table` is what `darknet info` prints."""
    sections = re.split(r"(?m)^\s*\[", re.sub(r"#.*", "", cfg))[2:]
    inputs = [int(channels) for channels in re.findall(r"x +(\d+) ->", table)]
    random = np.random.default_rng(1)
    with path.open("wb") as file:
        file.write(np.array([0, 2, 5, 0, 0], "<i4").tobytes())
        for section, following, channels in zip(sections, [*sections[1:], ""], inputs):
            if not section.startswith("conv"):
                continue
            keys = {key: int(value) for key, value in reversed(re.findall(r"(\w+)\s*=\s*(\d+)", section))}
            filters, fan_in = keys["filters"], channels // keys.get("groups", 1) * keys.get("size", 1) ** 2
            feeds_head = following.startswith(("yolo", "region"))
            arrays = [random.normal(-5 if feeds_head else 0, 0.1, filters)]
            if keys.get("batch_normalize"):
                scale = 0.3 if following.startswith(("shortcut", "dropout")) else 1
                arrays += [np.full(filters, scale), random.normal(0, 0.1, filters), random.uniform(0.8, 1.2, filters)]
            gain = 0.2 if feeds_head else 1.0 if "linear" in section else 1.8
            arrays.append(random.uniform(-1, 1, filters * fan_in) * (3 * gain / fan_in) ** 0.5)
            file.write(np.concatenate(arrays).astype("<f4").tobytes())
        if sections[-1].startswith("anchor_free"):
            file.write(predictor_weights(sections, random))


def write_input(network: Network, channels: int, size: int, highest: int = 1) -> None:
    with network.file("input").open("wb") as file:
        (highest * np.random.default_rng(0).random((1, channels, size, size), np.float32)).tofile(file)


def prepare(spec: str, darknet: Path, folder: Path) -> Network:
    """`spec` is NAME:SIZE for a network of cfg/, or PATH.cfg:SIZE for any other whose weights are all convolutions."""
    name, size = spec.rsplit(":", 1)
    source = Path(name) if name.endswith(".cfg") else ROOT / "cfg" / f"{name}.cfg"
    generators = {"yolo-fastest-1.1": yolo_fastest, "anchor-free": anchor_free}
    cfg = generators[name]() if name in generators else source.read_text()
    cfg = re.sub(r"(?m)^(width|height)\s*=.*", rf"\1={size}", cfg)
    network = Network(f"{source.stem} {size}", folder / f"{source.stem}-{size}")
    network.file("cfg").write_text(cfg)
    table = subprocess.check_output([darknet, "info", network.file("cfg"), "-nogpu"], text=True)
    write_weights(cfg, table, network.file("weights"))
    write_input(network, int(re.findall(r"x +(\d+) ->", table)[0]), int(size))
    return network
