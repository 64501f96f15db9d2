"""Times detection and training on the first GPU, beside PyTorch, and measures their memory. Nothing else may use it."""

from __future__ import annotations

import argparse
import ctypes
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import networks
import numpy as np
import onnx_networks
import quantized_models
from networks import Network
from timing import Engine, heading, row, start

MIB = 1 << 20
LARGE_BATCH = 32
TABLES = ["detection", "onnx", "precisions", "batch", "training", "anchor-free"]
FIRST_TIMED, ITERATIONS = 30, 99  # by then the images are decoded, and the first checkpoint comes after


@dataclass(frozen=True)
class Case:
    job: str  # a line of `darknet bench`, or "train"
    network: Network
    batch: int


class Gpu:
    """Sees the memory that other processes take. Its own context shows what a bare one costs."""

    def __init__(self) -> None:
        try:
            self.driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            sys.exit("there is no NVIDIA driver")
        context = ctypes.c_void_p()
        if self.driver.cuInit(0) or self.driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0):
            sys.exit("there is no GPU")
        self.bare = self.used_mib()

    def used_mib(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if self.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
            sys.exit("the GPU does not tell its memory")
        return (total.value - free.value) // MIB

    def mib_above_context(self) -> int:
        """Of the one other process on the GPU."""
        return self.used_mib() - 2 * self.bare


def launch(args: argparse.Namespace, *words: object) -> subprocess.Popen[str]:
    command = [str(word) for word in (args.darknet, *words, "-i", 0)]
    return subprocess.Popen(command, cwd=args.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def output_of(process: subprocess.Popen[str], earlier: str = "") -> str:
    output = earlier + process.communicate()[0]
    return sys.exit(output[-2000:]) if process.returncode else output


def files_of(network: Network) -> list[Path]:
    return [network.file("onnx")] if network.source == "onnx" else [network.file("cfg"), network.file("weights")]


def bench(args: argparse.Namespace, case: Case, precision: str) -> subprocess.Popen[str]:
    model = files_of(case.network)
    return launch(args, "bench", *model, "-batch", case.batch, "-precision", precision, "-seconds", args.seconds)


def bench_ms(args: argparse.Namespace, case: Case, precision: str) -> dict[str, float]:
    lines = re.findall(r"(?m)^(\w+) +([\d.]+) ms", output_of(bench(args, case, precision)))
    return {job: float(ms) for job, ms in lines}


def bench_mib(args: argparse.Namespace, gpu: Gpu, case: Case, precision: str) -> int:
    process, peak = bench(args, case, precision), 0
    while process.poll() is None:
        peak = max(peak, gpu.mib_above_context())
        time.sleep(0.01)
    output_of(process)
    return peak


def process_seconds(args: argparse.Namespace, network: Network, image: Path) -> float:
    began = time.perf_counter()
    output_of(launch(args, "detect", *files_of(network), image, "-dont_draw", "-precision", "fp16"))
    return time.perf_counter() - began


def write_images(folder: Path) -> Path:
    """Noise with ten boxes each. Gives their list."""
    random, paths = np.random.default_rng(0), [folder / f"{i}.ppm" for i in range(256)]
    for path in paths:
        path.write_bytes(b"P6 640 480 255\n" + random.bytes(640 * 480 * 3))
        boxes = random.uniform((0.2, 0.2, 0.05, 0.05), (0.8, 0.8, 0.4, 0.4), (10, 4))
        np.savetxt(path.with_suffix(".txt"), boxes, "0 %f %f %f %f")
    (folder / "images.list").write_text("".join(f"{path}\n" for path in paths))
    return folder / "images.list"


def train(args: argparse.Namespace, gpu: Gpu, case: Case, *flags: object) -> tuple[int, list[int]]:
    """Images a second, and the MiB after each iteration but the last."""
    cfg = case.network.file("cfg").read_text()
    for key, value in {"batch": case.batch, "subdivisions": 1, "max_batches": ITERATIONS, "random": 0}.items():
        cfg = re.sub(rf"(?m)^{key}\s*=.*", f"{key}={value}", cfg)
    case.network.file("train.cfg").write_text(cfg)
    case.network.file("data").write_text(f"classes=80\ntrain={args.images}\n")
    process = launch(args, "detector", "train", case.network.file("data"), case.network.file("train.cfg"), *flags)
    times: list[float] = []
    lines, memory = [], []
    for line in process.stdout or []:
        lines.append(line)
        if "avg loss" in line and len(times) < ITERATIONS - 1:
            times.append(time.perf_counter())
            memory.append(gpu.mib_above_context())
    output_of(process, "".join(lines))
    timed = times[FIRST_TIMED - 1 :]
    return round(case.batch * (len(timed) - 1) / (timed[-1] - timed[0])), memory


def start_peer(network: Network) -> Engine:
    words: list[object] = [*network.name.split()] if network.source == "onnx" else [*files_of(network)]
    return start([sys.executable, Path(__file__).with_name("gpu_peer.py"), *words], {})


def time_peer(args: argparse.Namespace, case: Case) -> tuple[float, float]:
    """PyTorch's milliseconds and bytes. It has the GPU to itself, also while it tunes its kernels."""
    peer = start_peer(case.network)
    figures = peer.ask(f"{case.job} {case.batch} {args.seconds}"), peer.ask("memory")
    peer.stop()
    return figures


def detection_table(args: argparse.Namespace, gpu: Gpu, cases: list[Case]) -> None:
    image = args.images.parent / args.images.read_text().splitlines()[0]
    names = "fp16", "PyTorch, fp16", "tf32", "fp32", "Whole process, s", "MiB in fp16", "MiB in fp32"
    heading("From a frame to its boxes, ms", "Network", *names)
    for case in cases:
        peer_ms, _ = time_peer(args, case)
        ours = [bench_ms(args, case, precision)["detect"] for precision in ("fp16", "tf32", "fp32")]
        seconds = statistics.median(process_seconds(args, case.network, image) for _ in range(3))
        memory = [bench_mib(args, gpu, case, precision) for precision in ("fp16", "fp32")]
        row(case.network.name, *(f"{ms:.3f}" for ms in (ours[0], peer_ms, *ours[1:])), seconds, *memory)


def precision_table(args: argparse.Namespace, nets: list[Network]) -> None:
    names = "fp32", "PyTorch", "Times as fast", "tf32", "PyTorch", "Times as fast", "fp16", "int8"
    heading("The network alone, ms", "Network", "Batch", *names)
    for network in nets:
        peer, quantized = start_peer(network), quantized_models.by_darknet(network, args.darknet)
        for batch in 1, LARGE_BATCH:
            cells: list[object] = []
            for precision in "fp32", "tf32", "fp16", "int8":
                case = Case("alone", quantized if precision == "int8" else network, batch)
                ours = bench_ms(args, case, precision)["alone"]
                cells.append(f"{ours:.3f}")
                if precision in ("fp32", "tf32"):
                    theirs = peer.ask(f"{precision} {batch} {args.seconds}")
                    cells += [f"{theirs:.3f}", theirs / ours]
            row(network.name, batch, *cells)
        peer.stop()


def batch_table(args: argparse.Namespace, cases: list[Case]) -> None:
    heading(f"Batch {LARGE_BATCH} in fp16, images a second", "Network", "Alone", "PyTorch, alone", "Frames to boxes")
    for case in cases:
        peer_ms, _ = time_peer(args, case)
        ours = bench_ms(args, case, "fp16")
        row(case.network.name, *(round(case.batch * 1e3 / ms) for ms in (ours["alone"], peer_ms, ours["detect"])))


def training_table(args: argparse.Namespace, gpu: Gpu, cases: list[Case]) -> None:
    names = "fp16", "PyTorch", "tf32", "fp16, no cache", "Its peak MiB", "Growth, MiB", "PyTorch's tensors, MiB"
    heading("Training, images a second", "Network, micro-batch", *names)
    for case in cases:
        peer_ms, peer_bytes = time_peer(args, case)
        fp16, tf32 = (train(args, gpu, case, "-precision", precision)[0] for precision in ("fp16", "tf32"))
        streamed, memory = train(args, gpu, case, "-precision", "fp16", "-cache", 1)
        rates = fp16, round(case.batch * 1e3 / peer_ms), tf32, streamed
        row(f"{case.network.name}, {case.batch}", *rates, max(memory), max(memory) - memory[0], round(peer_bytes / MIB))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darknet", type=Path, default=networks.ROOT / "darknet")
    parser.add_argument(
        "--pictures", dest="images", type=Path, help="a list of labelled images to train on, instead of noise"
    )
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    args = parser.parse_args()
    gpu = Gpu()
    with tempfile.TemporaryDirectory() as scratch:
        args.folder, args.darknet = Path(scratch), args.darknet.resolve()
        args.images = (args.images or write_images(args.folder)).resolve()
        tiny, v3, v4 = "yolov4-tiny:416", "yolov3:608", "yolov4:608"
        prepared = cache(partial(networks.prepare, darknet=args.darknet, folder=args.folder))
        print(subprocess.check_output([args.darknet, "version"], text=True), end="")
        if "detection" in args.tables:
            detection_table(args, gpu, [Case("detect", prepared(spec), 1) for spec in (tiny, v3, v4)])
        if "onnx" in args.tables:
            models = (onnx_networks.prepare(spec, args.folder, False) for spec in ("yolov8n:640", "yolo11n:640"))
            detection_table(args, gpu, [Case("detect", network, 1) for network in models])
        if "precisions" in args.tables:
            precision_table(args, [prepared(spec) for spec in (tiny, v3, v4)])
        if "batch" in args.tables:
            batch_table(args, [Case("alone", prepared(spec), LARGE_BATCH) for spec in (tiny, v4)])
        if "training" in args.tables:
            training_table(args, gpu, [Case("train", prepared(tiny), 64), Case("train", prepared(v4), 16)])
        if "anchor-free" in args.tables:
            training_table(args, gpu, [Case("train", prepared("anchor-free:320"), 64)])


if __name__ == "__main__":
    main()
