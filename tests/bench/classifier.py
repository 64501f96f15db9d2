"""Trains a small classifier from nothing, with darknet.h and with PyTorch, and prints both accuracies.

The folder holds train.list, test.list and labels.txt, of 32 x 32 images whose paths name their class. Both sides have
the same network, initial distribution, schedule and augmentation. The run fails if ours is over 3 points behind.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from networks import ROOT
from PIL import Image
from timing import OURS, heading, row
from torch import Tensor
from torch.nn import functional
from torch_net import Net

SIZE, MAX_CROP, BATCH, RATE, BURN_IN, POWER = 32, 40, 32, 0.1, 40, 2
MARGIN = 3


def cfg_of(classes: int, iterations: int) -> str:
    def conv(filters: int) -> str:
        return f"[convolutional] batch_normalize=1 filters={filters} size=3 pad=1 activation=leaky"

    words = (
        f"[net] width={SIZE} height={SIZE} channels=3 min_crop={SIZE} max_crop={MAX_CROP} flip=1 batch={BATCH} "
        f"learning_rate={RATE} momentum=.9 decay=.0005 policy=poly power={POWER} burn_in={BURN_IN} "
        f"max_batches={iterations} {conv(16)} [maxpool] stride=2 {conv(32)} [maxpool] stride=2 {conv(48)} {conv(48)} "
        f"[convolutional] filters={classes} activation=linear [avgpool] [softmax] "
    )
    return words.replace(" ", "\n")


def run_ours(args: argparse.Namespace, cfg: str, classes: int, seed: int) -> float:
    files = {"train": "train.list", "valid": "test.list", "labels": "labels.txt"}
    data = "".join(f"{key}={args.folder.resolve() / name}\n" for key, name in files.items())
    with tempfile.TemporaryDirectory() as scratch:

        def classifier(action: str, *words: str) -> str:
            command = [args.darknet.resolve(), "classifier", action, "small.data", "small.cfg", *words, "-nogpu"]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            return sys.exit(done.stderr) if done.returncode else done.stdout

        Path(scratch, "small.cfg").write_text(cfg)
        Path(scratch, "small.data").write_text(f"classes={classes}\nbackup=backup\n{data}")
        classifier("train", "-seed", str(seed))
        return 100 * float(re.findall(r"top 1: ([\d.]+)", classifier("valid", "backup/small_final.weights"))[-1])


def read_images(listing: Path, words: list[str]) -> tuple[Tensor, Tensor]:
    paths = listing.read_text().splitlines()
    pixels = np.stack([np.array(Image.open(listing.parent / path).convert("RGB")) for path in paths])
    classes = [words.index(max(words, key=path.rfind)) for path in paths]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(classes)


def augment(images: Tensor) -> Tensor:
    """Enlarges each to a random side up to MAX_CROP, cuts a square from anywhere in it, and mirrors half."""
    share = SIZE / torch.randint(SIZE, MAX_CROP + 1, (BATCH, 1))
    scales = share * torch.stack([torch.randint(2, (BATCH,)) * 2 - 1, torch.ones(BATCH)], 1)
    offsets = (torch.rand(BATCH, 2) * 2 - 1) * (1 - share)
    grid = functional.affine_grid(torch.cat([scales.diag_embed(), offsets[..., None]], 2), images.shape, False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def run_torch(args: argparse.Namespace, cfg: str, words: list[str], seed: int) -> float:
    torch.manual_seed(seed)
    net = Net(cfg).to(memory_format=torch.channels_last)
    optimiser = net.optimiser()
    images, classes = read_images(args.folder / "train.list", words)
    for n in range(1, args.iterations + 1):
        for group in optimiser.param_groups:
            group["lr"] = RATE * (n / BURN_IN if n < BURN_IN else 1 - n / args.iterations) ** POWER
        drawn = torch.randint(len(images), (BATCH,))
        functional.cross_entropy(net(augment(images[drawn]))[0].flatten(1), classes[drawn]).backward()
        optimiser.step()
        optimiser.zero_grad()
    images, classes = read_images(args.folder / "test.list", words)
    with torch.no_grad():
        return 100 * float((net.eval()(images)[0].flatten(1).argmax(1) == classes).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--darknet", type=Path, default=ROOT / "darknet")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=1200)
    args = parser.parse_args()
    words = (args.folder / "labels.txt").read_text().split()
    cfg = cfg_of(len(words), args.iterations)
    heading(f"Accuracy in % after {args.iterations} iterations", "Seed", OURS, "PyTorch", "Seconds", "PyTorch's")
    ours, theirs = [], []
    for seed in range(1, args.seeds + 1):
        began = time.perf_counter()
        ours.append(run_ours(args, cfg, len(words), seed))
        between = time.perf_counter()
        theirs.append(run_torch(args, cfg, words, seed))
        row(seed, ours[-1], theirs[-1], between - began, time.perf_counter() - between)
    row("Mean", statistics.mean(ours), statistics.mean(theirs), "", "")
    if statistics.mean(ours) < statistics.mean(theirs) - MARGIN:
        sys.exit(f"{OURS} is more than {MARGIN} points behind")


if __name__ == "__main__":
    main()
