"""PyTorch's side of the training benchmark: train_peer.py CFG WEIGHTS IMAGE THREADS LAYOUT.

It answers as train_worker.c does, and "start -" gives the memory that it had before it built the network.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from peer import median_ms, peak_memory
from PIL import Image
from torch_net import Net, yolo_loss


def main() -> None:
    cfg, weights, image, threads, layout = sys.argv[1:]
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(threads))
    start_memory = peak_memory()
    net = Net(Path(cfg).read_text())
    net.load(Path(weights))
    net.to(memory_format=getattr(torch, layout))
    optimiser, batch = net.optimiser(), int(net.settings["batch"])
    heads = [keys for keys in net.sections if keys["type"] == "yolo"]
    pixels = torch.from_numpy(np.array(Image.open(image))).permute(2, 0, 1) / 255
    inputs = pixels.expand(batch, -1, -1, -1).contiguous(memory_format=getattr(torch, layout))
    labels = torch.from_numpy(np.loadtxt(Path(image).with_suffix(".txt"), np.float32)).expand(batch, -1, -1)

    def step() -> None:
        if heads:
            losses = [yolo_loss(keys, inputs.shape[-1], x, labels) for keys, x in zip(heads, net(inputs), strict=True)]
            (torch.stack(losses).sum() / batch).backward()
        else:
            net.layers[-1].loss(net(inputs), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    step()
    print(torch.__version__.split("+")[0], flush=True)
    for line in sys.stdin:
        request, argument = line.rstrip("\n").split(" ", 1)
        if request == "step":
            print(median_ms(step, float(argument)), flush=True)
        elif request == "weights":
            net.save(Path(argument))
            print(0, flush=True)
        else:
            print(start_memory if request == "start" else peak_memory(), flush=True)


if __name__ == "__main__":
    main()
