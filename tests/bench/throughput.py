"""Times whole processes on a folder and a video, or with --gpu on a folder and on frames in memory."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import networks
import numpy as np
from timing import heading, row

CPU_IMAGES, CPU_FRAMES, GPU_IMAGES, GPU_FRAMES = 2000, 900, 20_000, 60_000


@dataclass(frozen=True)
class Cost:
    seconds: float  # by the clock
    cpu_seconds: float  # of the process and all its children


def run(folder: Path, *words: object) -> Cost:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([str(word) for word in words], cwd=folder, capture_output=True, text=True, check=False)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return Cost(seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def check_results(folder: Path, count: int) -> None:
    if len((folder / "results.jsonl").read_text().splitlines()) != count:
        sys.exit(f"there are not {count} results")


def write_jpegs(folder: Path) -> list[Path]:
    """Smooth images of 640 x 480, which compress about as BCCD's do."""
    from PIL import Image

    random = np.random.default_rng(0)
    paths = [folder / f"{i}.jpg" for i in range(100)]
    for path in paths:
        Image.fromarray(random.integers(64, 256, (30, 40, 3), np.uint8)).resize((640, 480)).save(path)
    return paths


def link_images(folder: Path, source: Path | None, count: int) -> None:
    """Fills images/ with hard links to copies of the source's JPEGs, or of generated ones."""
    for name in "originals", "images":
        (folder / name).mkdir()
    originals = [] if source else write_jpegs(folder / "originals")
    for path in sorted(source.glob("*.jpg")) if source else []:
        originals.append(folder / "originals" / path.name)
        originals[-1].write_bytes(path.read_bytes())
    for i in range(count):
        (folder / f"images/{i:05}.jpg").hardlink_to(originals[i % len(originals)])


def write_video(folder: Path, frames: int) -> None:
    """1080p at 8 Mbit/s and 30 frames a second, with noise as from a camera: a clip of 3 seconds, repeated."""
    source = "testsrc2=s=1920x1080:r=30:d=3,noise=alls=6:allf=t"
    run(folder, "ffmpeg", "-f", "lavfi", "-i", source, "-c:v", "libx264", "-preset", "veryfast", "-b:v", "8M", "3.mp4")
    run(folder, "ffmpeg", "-stream_loop", -1, "-i", "3.mp4", "-c", "copy", "-frames:v", frames, "video.mp4")


def decoding_seconds(folder: Path, source: str) -> float:
    """The processor time that libjpeg-turbo or ffmpeg alone needs."""
    if source != "images":
        return run(folder, "ffmpeg", "-threads", 1, "-i", source, "-f", "null", "-").cpu_seconds
    import cv2

    began = time.thread_time()
    for path in (folder / source).iterdir():
        cv2.imread(str(path))
    return time.thread_time() - began


def inference_seconds(args: argparse.Namespace, model: list[Path], layout: str, count: int) -> float:
    """The processor time from a frame in memory to its boxes, without that of starting."""
    idle, busy = (run(Path(), args.tools / "frames", *model, "cpu", layout, n).cpu_seconds for n in (0, count))
    return (busy - idle) / count


def cpu_table(args: argparse.Namespace, folder: Path) -> None:
    network = networks.prepare("yolo-fastest-1.1:320", args.darknet, folder)
    model, onnx = [network.file("cfg"), network.file("weights")], network.file("onnx")
    counts = {"images": round(CPU_IMAGES * args.scale), "video.mp4": round(CPU_FRAMES * args.scale)}
    cores = len(os.sched_getaffinity(0))
    run(folder, args.darknet, "export", *model, onnx, "-boxes")
    link_images(folder, args.jpegs, counts["images"])
    write_video(folder, counts["video.mp4"])
    rates = "A second", "Allowed", "Share", "Python's loop", "Times as fast"
    times = "Processor ms: decoding", "inference", "ours", "Share", "Python's loop"
    heading(f"{network.name} on {cores} cores, as whole processes", "Input", *rates, *times)
    for source, count in counts.items():
        flags = "-nogpu", "-dont_draw", "-dont_show", "-out", "results.jsonl"
        peer = sys.executable, Path(__file__).with_name("loop_peer.py").resolve(), onnx, source, "results.jsonl"
        commands = (args.darknet, "detect", *model, source, *flags), peer
        costs: tuple[list[Cost], list[Cost]] = [], []
        floors = []
        for _ in range(args.rounds):
            inference = inference_seconds(args, model, "rgb" if source == "images" else "nv12", count)
            floors.append((decoding_seconds(folder, source) / count, inference))
            for command, own in zip(commands, costs):
                own.append(run(folder, *command))
                check_results(folder, count)
        decoding, inference = map(min, zip(*floors))
        ours, theirs = (count / min(cost.seconds for cost in own) for own in costs)
        our_ms, their_ms = (1e3 * min(cost.cpu_seconds for cost in own) / count for own in costs)
        allowed, least_ms = cores / (decoding + inference), 1e3 * (decoding + inference)
        by_clock = ours, allowed, f"{ours / allowed:.0%}", theirs, ours / theirs
        row(source, *by_clock, 1e3 * decoding, 1e3 * inference, our_ms, f"{least_ms / our_ms:.0%}", their_ms)


def gpu_table(args: argparse.Namespace, folder: Path) -> None:
    network = networks.prepare("yolov4-tiny:416", args.darknet, folder)
    model = network.file("cfg"), network.file("weights")
    images, frames = round(GPU_IMAGES * args.scale), round(GPU_FRAMES * args.scale)
    link_images(folder, args.jpegs, images)
    detect = args.darknet, "detect", *model, "images", "-precision", "fp16", "-out", "results.jsonl"
    jobs = [
        ("JPEGs, `-dont_draw`", images, (*detect, "-dont_draw")),
        ("Frames of 768x576 in host memory, RGB", frames, (args.tools / "frames", *model, "gpu", "rgb", frames)),
        ("The same in NV12", frames, (args.tools / "frames", *model, "gpu", "nv12", frames)),
        ("JPEGs, with drawings", images, detect),
    ]
    heading(f"{network.name} in fp16, as whole processes", "Input", "Count", "A second", "Cores in use")
    for name, count, command in jobs:
        cost = run(folder, *command)
        check_results(folder, images)
        row(name, count, round(count / cost.seconds), cost.cpu_seconds / cost.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--darknet", type=Path, default=networks.ROOT / "darknet")
    parser.add_argument("--tools", type=Path, default=networks.ROOT / "build/bench", help="has the program frames")
    parser.add_argument("--jpegs", type=Path, help="a folder of JPEGs to repeat, instead of generated ones")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=3, help="on the CPU")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of images and frames")
    args = parser.parse_args()
    args.darknet, args.tools = args.darknet.resolve(), args.tools.resolve()
    with tempfile.TemporaryDirectory() as folder:
        (gpu_table if args.gpu else cpu_table)(args, Path(folder))


if __name__ == "__main__":
    main()
