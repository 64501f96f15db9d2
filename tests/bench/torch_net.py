"""A cfg as a PyTorch module, with Darknet's optimiser and the loss of a plain [yolo] head."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_anchor_free import AnchorFree

Section = dict[str, str]
HEADER = np.array([0, 2, 5, 0, 0], "<i4").tobytes()
ACTIVATIONS = {"linear": nn.Identity(), "leaky": nn.LeakyReLU(0.1, inplace=True), "mish": nn.Mish(), "swish": nn.SiLU()}


def read_cfg(text: str) -> list[Section]:
    """A section's own name is under the key "type"."""
    sections = re.split(r"(?m)^\s*\[", re.sub(r"#.*", "", text))[1:]
    return [dict(re.findall(r"(\w+)\s*=\s*(.*\S)", section), type=section.split("]")[0]) for section in sections]


def integers(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


def convolution(keys: Section, channels: int) -> Any:
    filters, size, stride, groups = (int(keys.get(key, 1)) for key in ("filters", "size", "stride", "groups"))
    padding, normalized = size // 2 * int(keys.get("pad", 0)), keys.get("batch_normalize") == "1"
    conv = nn.Conv2d(channels, filters, size, stride, padding, groups=groups, bias=not normalized)
    spread = (2 / conv.weight[0].numel()) ** 0.5
    nn.init.uniform_(conv.weight, -spread, spread)
    if not normalized:
        nn.init.zeros_(conv.bias)
    norm = nn.BatchNorm2d(filters, momentum=0.01) if normalized else nn.Identity()
    return nn.Sequential(conv, norm, ACTIVATIONS[keys["activation"]])


def plain_layer(keys: Section) -> Any:
    """Pools have either an odd size or one that divides their input."""
    if keys["type"] == "maxpool":
        stride = int(keys.get("stride", 1))
        size = int(keys.get("size", stride))
        return nn.MaxPool2d(size, stride, (size - 1) // 2)
    return {
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "upsample": nn.Upsample(scale_factor=int(keys.get("stride", 2))),
        "dropout": nn.Dropout(float(keys.get("probability", 0.2))),
        **dict.fromkeys(["route", "shortcut", "yolo", "softmax"], nn.Identity()),
    }[keys["type"]]


class Net(nn.Module):  # type: ignore[misc]
    """Gives the inputs of its [yolo] and [softmax] layers, or what the predictors of its [anchor_free] give."""

    def __init__(self, cfg: str) -> None:
        super().__init__()
        self.settings, *self.sections = read_cfg(cfg)
        self.layers = nn.ModuleList()
        self.sources: list[list[int]] = []
        widths = {-1: int(self.settings["channels"])}
        for i, keys in enumerate(self.sections):
            named = keys.get("layers") or keys.get("from")
            if keys["type"] == "anchor_free":
                named = f"{keys.get('box_layers', named)},{named}"
            self.sources.append([j + i if j < 0 else j for j in integers(named)] if named else [])
            if keys["type"] == "anchor_free":
                self.layers.append(AnchorFree(keys, [widths[j] for j in self.sources[i]]))
            else:
                convolves = keys["type"] == "convolutional"
                self.layers.append(convolution(keys, widths[i - 1]) if convolves else plain_layer(keys))
            widths[i] = int(keys.get("filters", widths[i - 1]))
            if keys["type"] == "route":
                widths[i] = sum(widths[j] for j in self.sources[i]) // int(keys.get("groups", 1))
        self.last_reader = {j: i for i, sources in enumerate(self.sources) for j in sources}

    def forward(self, x: Tensor) -> list[Tensor]:
        kept: dict[int, Tensor] = {}
        outputs = []
        for i, (keys, layer) in enumerate(zip(self.sections, self.layers, strict=True)):
            parts = [kept[j] for j in self.sources[i]]
            kept = {j: value for j, value in kept.items() if self.last_reader[j] > i}
            if keys["type"] == "route":
                if "groups" in keys:
                    parts = [part.chunk(int(keys["groups"]), 1)[int(keys["group_id"])] for part in parts]
                x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            elif keys["type"] == "shortcut":
                x = x + parts[0]
            elif keys["type"] in ("yolo", "softmax"):
                outputs.append(x)
            elif keys["type"] == "anchor_free":
                outputs += layer(parts)
            else:
                x = layer(x)
            if i in self.last_reader:
                kept[i] = x
        return outputs

    def arrays(self) -> list[Tensor]:
        """In the order of a weights file."""
        arrays = []
        for conv, norm, _ in (layer for layer in self.layers if isinstance(layer, nn.Sequential)):
            normalized = conv.bias is None
            arrays += [norm.bias, norm.weight, norm.running_mean, norm.running_var] if normalized else [conv.bias]
            arrays.append(conv.weight)
        for predictor in getattr(self.layers[-1], "predictors", []):
            arrays += [predictor.bias, predictor.weight]
        return [array.detach() for array in arrays]

    def load(self, path: Path) -> None:
        values, arrays = torch.from_numpy(np.fromfile(path, "<f4", offset=len(HEADER))), self.arrays()
        for array, part in zip(arrays, values.split([array.numel() for array in arrays]), strict=True):
            array.copy_(part.view(array.shape))

    def save(self, path: Path) -> None:
        path.write_bytes(HEADER + b"".join(array.numpy().tobytes() for array in self.arrays()))

    def optimiser(self) -> Any:
        """Biases and scales do not decay."""
        rate, decay = (float(self.settings[key]) for key in ("learning_rate", "decay"))
        groups = [
            {"params": [array for array in self.parameters() if array.dim() > 1], "weight_decay": decay},
            {"params": [array for array in self.parameters() if array.dim() == 1], "weight_decay": 0},
        ]
        if self.settings.get("adamw") == "1":  # Darknet adds its `eps` to gradients that are sums over the batch
            return torch.optim.AdamW(groups, rate, eps=float(self.settings["eps"]) / int(self.settings["batch"]))
        return torch.optim.SGD(groups, rate, float(self.settings["momentum"]), foreach=True)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Of boxes whose last axis holds the centre and the size."""
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    shared = (high - low).clamp(min=0).prod(-1)
    return shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared)


def ignored_slots(slots: Tensor, anchors: Tensor, boxes: Tensor, threshold: float) -> Tensor:
    side = slots.shape[2]
    cells = torch.stack(torch.meshgrid(torch.arange(side), torch.arange(side), indexing="xy"), -1)
    centres, sizes = (cells + slots[..., :2].sigmoid()) / side, slots[..., 2:4].exp() * anchors[:, None, None]
    best = iou(torch.cat([centres, sizes], -1)[..., None, :], boxes[:, None, None, None]).amax(-1)
    return (best > threshold) & (slots[..., 5:].amax(-1).sigmoid() > 0.25)


def yolo_loss(keys: Section, size: int, output: Tensor, labels: Tensor) -> Tensor:
    """The sum whose gradient is Darknet's delta. `labels` is [image][label][class, x, y, w, h]; none share a slot."""
    mask, anchors = torch.tensor(integers(keys["mask"])), torch.tensor(integers(keys["anchors"])).view(-1, 2) / size
    slots, side = output.unflatten(1, (len(mask), -1)).permute(0, 1, 3, 4, 2), output.shape[-1]
    fits = iou(functional.pad(labels[..., None, 3:], (2, 0)), functional.pad(anchors, (2, 0)))
    image, label, slot = (fits.argmax(-1, keepdim=True) == mask).nonzero(as_tuple=True)
    classes, centres, sizes = labels[image, label].split([1, 2, 2], -1)
    column, line = (centres * side).long().unbind(-1)

    counts = ~ignored_slots(slots.detach(), anchors[mask], labels[..., 1:], float(keys["ignore_thresh"]))
    objects = torch.zeros_like(counts)
    objects[image, slot, line, column] = True
    positives, scale = slots[image, slot, line, column], 0.75 * (2 - sizes.prod(-1, keepdim=True))
    entropy = functional.binary_cross_entropy_with_logits
    return (
        entropy(slots[..., 4], objects.float(), (counts | objects).float(), reduction="sum")
        + entropy(positives[:, 5:], (classes == torch.arange(int(keys["classes"]))).float(), reduction="sum")
        + entropy(positives[:, :2], (centres * side).frac(), scale, reduction="sum")
        + (scale * (positives[:, 2:4] - (sizes / anchors[mask[slot]]).log()) ** 2).sum() / 2
    )
