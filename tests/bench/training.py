"""Times a training step beside PyTorch's on the CPU: the forward pass, the loss, the backward pass and the update.

Both train on copies of one image, with plain [yolo] heads or with [anchor_free]. PyTorch is given its batch ready made,
while our step includes the loader. Before the timing, one step without dropout must change the weights alike in both.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import networks
import numpy as np
from networks import Network
from timing import OURS, SETTLE_SECONDS, Engine, heading, row, start

USUAL = ["yolo-fastest-1.1:320", "yolov4-tiny:416", "anchor-free:320"]
LAYOUTS = ["contiguous_format", "channels_last"]
BATCH = 16
TOLERANCE = 0.05  # of the step's length; rounding tips some values over the kinks of leaky and maxpool
LABELS = "0 .21 .32 .05 .08\n7 .71 .27 .12 .2\n16 .33 .72 .3 .25\n2 .52 .54 .45 .6\n56 .62 .43 .7 .8\n0 .87 .82 .1 .3\n"


def plain_head(section: re.Match[str]) -> str:
    kept = re.findall(r"(?m)^(?:mask|anchors|classes|num)\s*=.*", section[0])
    return "\n".join(["[yolo]", *kept, "jitter=0", "ignore_thresh=.7\n\n"])


def write_cfg(network: Network, batch: int, rate: float, dropout: float) -> None:
    settings, layers = re.split(r"(?m)^(?=\[conv)", network.file("cfg").read_text(), maxsplit=1)
    shape = re.findall(r"(?m)^(?:width|height|channels)\s*=.*", settings)
    schedule = f"batch={batch} learning_rate={rate} momentum=.9 decay=.0005 max_batches=100000 flip=0".split()
    layers = re.sub(r"\[dropout\][^[]*", f"[dropout]\nprobability={dropout}\n", layers)
    layers = re.sub(r"\[yolo\][^[]*", plain_head, layers)
    network.file("train.cfg").write_text("\n".join(["[net]", *shape, *schedule, layers]))


def write_dataset(network: Network) -> None:
    size = int(network.name.split()[-1])
    network.file("ppm").write_bytes(b"P6 %d %d 255\n" % (size, size) + np.random.default_rng(0).bytes(size * size * 3))
    network.file("txt").write_text(LABELS)
    network.file("list").write_text(f"{network.file('ppm')}\n")


def start_engine(args: argparse.Namespace, network: Network, name: str) -> Engine:
    """`name` is OURS or one of PyTorch's layouts."""
    model = [network.file("train.cfg"), network.file("weights")]
    if name == OURS:
        return start([args.tools / "train_worker", *model, network.file("list"), args.threads], {})
    peer = Path(__file__).with_name("train_peer.py")
    return start([sys.executable, peer, *model, network.file("ppm"), args.threads, name], {})


def compare_steps(args: argparse.Namespace, network: Network) -> float:
    """The distance between the two first steps, over their length. If they differ, the run stops."""
    write_cfg(network, batch=2, rate=1, dropout=0)  # at this rate, the running statistics are a small part of the step
    steps = []
    for name in (OURS, LAYOUTS[0]):
        engine = start_engine(args, network, name)
        engine.ask(f"weights {network.file('stepped')}")
        engine.stop()
        before, after = (np.fromfile(network.file(kind), "<f4", offset=20) for kind in ("weights", "stepped"))
        steps.append(after - before)
    distance = float(np.linalg.norm(steps[0] - steps[1]) / np.linalg.norm(steps[1]))
    if not distance < TOLERANCE:
        sys.exit(f"{network.name}: the steps differ by {distance:.3g} of their length")
    return distance


def time_steps(args: argparse.Namespace, network: Network, names: list[str]) -> list[Engine]:
    write_cfg(network, BATCH, rate=1e-5, dropout=0.2)
    engines = [start_engine(args, network, name) for name in names]
    for engine in engines * args.rounds:
        time.sleep(SETTLE_SECONDS)
        engine.times.append(engine.ask(f"step {args.seconds}"))
    return engines


def table(args: argparse.Namespace, nets: list[Network]) -> None:
    worst = 0.0
    for network in nets:
        write_dataset(network)
        worst = max(worst, compare_steps(args, network))
        ours, *peers = engines = time_steps(args, network, [OURS, *LAYOUTS])
        if network is nets[0]:
            title = f"Training step of {BATCH} images in ms, {args.threads} thread(s), {ours.version}"
            names = [OURS, f"PyTorch {peers[0].version}", "PyTorch, channels last"]
            heading(title, "Network", *names, "Times as fast", "Peak, MB", "PyTorch's least (less its import)")
        times = [min(engine.times) for engine in engines]
        peak, imported = min((peer.ask("memory -") / 1e6, peer.ask("start -") / 1e6) for peer in peers)
        memory = [f"{ours.ask('memory -') / 1e6:.0f}", f"{peak:.0f} ({peak - imported:.0f})"]
        row(network.name, *times, min(times[1:]) / times[0], *memory)
        for engine in engines:
            engine.stop()
    print(f"\nThe first steps agree within {worst:.0e} of their length.")


def own_table(args: argparse.Namespace, nets: list[Network]) -> None:
    heading(f"Training step of {BATCH} images, {args.threads} thread(s)", "Network", "ms", "Peak, MB")
    for network in nets:
        write_dataset(network)
        (ours,) = time_steps(args, network, [OURS])
        row(network.name, min(ours.times), f"{ours.ask('memory -') / 1e6:.0f}")
        ours.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=USUAL, help="NAME:SIZE from cfg/, or PATH.cfg:SIZE")
    parser.add_argument("--darknet", type=Path, default=networks.ROOT / "darknet")
    parser.add_argument("--tools", type=Path, default=networks.ROOT / "build/bench", help="has train_worker")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--seconds", type=float, default=0.6, help="for each engine in each round, and 3 steps at least"
    )
    parser.add_argument("--alone", action="store_true", help="without PyTorch")
    parser.add_argument("--folder", type=Path, help="keeps the cfg, weights and list there, to profile train_worker on")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        nets = [networks.prepare(spec, args.darknet, folder) for spec in args.networks]
        (own_table if args.alone else table)(args, nets)


if __name__ == "__main__":
    main()
