"""PyTorch's side of the GPU benchmark: gpu_peer.py CFG WEIGHTS; or gpu_peer.py NAME SIZE, for one of Ultralytics'.

It answers "JOB BATCH SECONDS" with the milliseconds of that job as one CUDA graph, where JOB is detect, alone, train,
fp32 or tf32; and "memory" with the peak bytes of the last job's tensors.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peer import median_ms
from torch_net import Net

Job = Callable[[], object]


def with_batch_norms_folded(net: Net) -> Any:
    net.eval().requires_grad_(False)
    for layer in net.layers:
        if isinstance(layer, torch.nn.Sequential) and layer[0].bias is None:
            layer[0], layer[1] = torch.nn.utils.fuse_conv_bn_eval(layer[0], layer[1]), torch.nn.Identity()
    return net.to(memory_format=torch.channels_last)


def compiled_in_fp16(net: Net) -> Any:
    return torch.compile(with_batch_norms_folded(net).half(), dynamic=False)


def alone(net: Net, planes: Any) -> Job:
    """The input is on the card, and the heads' inputs stay there."""
    network, halves = compiled_in_fp16(net), planes.half()
    return lambda: network(halves)


def in_floats(net: Net, planes: Any) -> Job:
    """Like `alone`, but as most people run it: in fp32 or tf32, and not compiled."""
    network = with_batch_norms_folded(net)
    return lambda: network(planes)


def detect(net: Net, planes: Any) -> Job:
    """From floats of the network's size in pinned memory to the heads' inputs there."""
    network, source = compiled_in_fp16(net), planes.cpu().pin_memory()
    heads = [head.cpu().pin_memory() for head in network(planes.half())]

    def job() -> None:
        results = network(planes.copy_(source, non_blocking=True).half())
        for head, result in zip(heads, results, strict=True):
            head.copy_(result, non_blocking=True)

    return job


def train(net: Net, planes: Any) -> Job:
    """In bfloat16, with the same batch each time. [anchor_free] has its real loss, and [yolo] heads a mean square."""
    low, high = torch.tensor([0, 0.2, 0.2, 0.05, 0.05]), torch.tensor([0, 0.8, 0.8, 0.4, 0.4])  # as in gpu.py's images
    labels = torch.lerp(low, high, torch.rand(len(planes), 10, 5)).to(planes.device)
    optimiser = torch.optim.SGD(net.parameters(), 1e-5, 0.9, weight_decay=5e-4, fused=True)

    def job() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            heads = net(planes)
        if net.sections[-1]["type"] == "anchor_free":
            net.layers[-1].loss(heads, labels).backward()
        else:
            torch.stack([head.square().mean() for head in heads]).sum().backward()
        optimiser.step()

    return job


def darknet_job(cfg: str, weights: str, name: str, batch: str) -> Job:
    net = Net(Path(cfg).read_text())
    net.load(Path(weights))
    planes = torch.rand(int(batch), *(int(net.settings[key]) for key in ("channels", "height", "width")))
    net, planes = (it.to("cuda", memory_format=torch.channels_last) for it in (net, planes))
    torch.backends.cudnn.allow_tf32 = name != "fp32"
    return {"alone": alone, "detect": detect, "train": train, "fp32": in_floats, "tf32": in_floats}[name](net, planes)


def ultralytics_job(name: str, size: str) -> Job:
    """From bytes of the network's size in pinned memory to each cell's box, best score and class there."""
    from ultralytics.nn.tasks import DetectionModel

    net = DetectionModel(f"{name}.yaml", verbose=False).eval().fuse(verbose=False).requires_grad_(False)
    net.to("cuda", torch.float16, memory_format=torch.channels_last)

    def best_boxes(pixels: Any) -> Any:
        cells = net(pixels.permute(0, 3, 1, 2).half() / 255)[0]
        scores, classes = cells[:, 4:].max(1, keepdim=True)
        return torch.cat([cells[:, :4], scores, classes.half()], 1)

    source = torch.randint(256, (1, int(size), int(size), 3), dtype=torch.uint8).pin_memory()
    pixels = source.cuda()
    boxes, network = best_boxes(pixels).cpu().pin_memory(), torch.compile(best_boxes, dynamic=False)
    return lambda: boxes.copy_(network(pixels.copy_(source, non_blocking=True)), non_blocking=True)


def time_job(job: Job, seconds: float) -> float:
    stream, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
    for _ in range(3):
        job()
    torch.cuda.reset_peak_memory_stats()  # which forgets the workspaces of cuDNN's trials
    with torch.cuda.graph(graph, stream=stream):
        job()

    def replay() -> None:
        graph.replay()
        stream.synchronize()

    return median_ms(replay, seconds)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    print(torch.__version__.split("+")[0], flush=True)
    _, model, detail = sys.argv
    for line in sys.stdin:
        if line.strip() == "memory":
            print(torch.cuda.max_memory_allocated(), flush=True)
            continue
        name, batch, seconds = line.split()
        job = darknet_job(model, detail, name, batch) if model.endswith(".cfg") else ultralytics_job(model, detail)
        print(time_job(job, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
