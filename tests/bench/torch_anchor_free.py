"""[anchor_free] and its loss in PyTorch, from the papers on TOOD, GIoU and Generalized Focal Loss.

No shape depends on a value, so a CUDA graph can hold a step. Boxes are their two corners, as fractions of the input.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

TOP_CELLS = 10


def area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def iou_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    union = (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared).clamp(min=1e-12)
    return shared / union, union


def giou(a: Tensor, b: Tensor) -> Tensor:
    iou, union = iou_and_union(a, b)
    enclosing = area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:]))
    return iou - 1 + union / enclosing.clamp(min=1e-12)


def decode(sides: Tensor, cells: Tensor) -> Tensor:
    """`sides` is [...][left, top, right, bottom][bin], and `cells` is [...][x, y, width, height]."""
    bins = sides.shape[-1]
    distances = (sides.softmax(-1) * torch.arange(bins, device=sides.device)).sum(-1) if bins > 1 else sides[..., 0]
    centres, sizes = cells[..., :2], cells[..., 2:]
    return torch.cat([centres - distances[..., :2] * sizes, centres + distances[..., 2:] * sizes], -1)


def distribution_focal_loss(sides: Tensor, wanted: Tensor) -> Tensor:
    """The mean over the four sides. With one bin it is an L1 loss."""
    bins = sides.shape[-1]
    if bins == 1:
        return (sides[..., 0] - wanted).abs().mean(-1)
    wanted = wanted.clamp(0, bins - 1)[..., None]
    below, log_p = wanted.long().clamp(max=bins - 2), sides.log_softmax(-1)
    above_share = wanted - below
    return -((1 - above_share) * log_p.gather(-1, below) + above_share * log_p.gather(-1, below + 1)).mean((-2, -1))


def assign(boxes: Tensor, logits: Tensor, cells: Tensor, labels: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment: for [image][label][rank], a cell and the score that it learns, which is 0 for none."""
    reach = torch.maximum(labels[..., None, 3:], 1.01 * cells[0, 2:]) / 2
    is_inside = ((cells[:, :2] - labels[..., None, 1:3]).abs() < reach).all(-1)
    ious, _ = iou_and_union(boxes[:, None], corners[:, :, None])
    scores = logits.transpose(1, 2).take_along_dim(labels[..., :1].long(), 1).sigmoid()
    alignments, chosen = (is_inside * scores.sqrt() * ious**6).topk(TOP_CELLS)
    chosen_ious = ious.gather(-1, chosen) * (alignments > 0)
    owners = torch.zeros_like(ious).scatter_(-1, chosen, chosen_ious).argmax(1, keepdim=True)
    is_kept = owners.take_along_dim(chosen, -1) == torch.arange(labels.shape[1], device=labels.device)[:, None]
    alignments, chosen_ious = alignments * is_kept, chosen_ious * is_kept
    best_alignments = alignments.amax(-1, keepdim=True).clamp(min=1e-37)
    return chosen, alignments / best_alignments * chosen_ious.amax(-1, keepdim=True)


def cells_of(level: Tensor) -> Tensor:
    rows, columns = level.shape[-2:]
    y, x = ((torch.arange(count, device=level.device) + 0.5) / count for count in (rows, columns))
    x, y = (it.flatten() for it in torch.meshgrid(x, y, indexing="xy"))
    return torch.stack([x, y, torch.full_like(x, 1 / columns), torch.full_like(y, 1 / rows)], -1)


class AnchorFree(nn.Module):  # type: ignore[misc]
    """Its inputs, like its predictors, are each level's box branch, and then each level's class branch."""

    def __init__(self, keys: dict[str, str], channels: list[int]) -> None:
        super().__init__()
        self.keys, self.levels = keys, len(channels) // 2
        filters = [4 * int(keys.get("bins", 16))] * self.levels + [int(keys.get("classes", 80))] * self.levels
        self.predictors = nn.ModuleList(nn.Conv2d(*sizes, 1) for sizes in zip(channels, filters, strict=True))

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        return [predictor(branch) for predictor, branch in zip(self.predictors, branches, strict=True)]

    def loss(self, outputs: list[Tensor], labels: Tensor) -> Tensor:
        """`labels` is [image][label][class, x, y, width, height], and those without a size do not count."""
        cells = torch.cat([cells_of(level) for level in outputs[: self.levels]])
        sides, logits = (
            torch.cat([level.flatten(2).transpose(1, 2) for level in levels], 1).float()
            for levels in (outputs[: self.levels], outputs[self.levels :])
        )
        corners = torch.cat([labels[..., 1:3] - labels[..., 3:] / 2, labels[..., 1:3] + labels[..., 3:] / 2], -1)
        with torch.no_grad():
            chosen, scores = assign(decode(sides.unflatten(-1, (4, -1)), cells), logits, cells, labels, corners)
            places = (chosen * logits.shape[-1] + labels[..., :1].long()).flatten(1)
            targets = logits.new_zeros(logits.shape).flatten(1).scatter_add_(1, places, scores.flatten(1))
        class_loss = functional.binary_cross_entropy_with_logits(logits, targets.view(logits.shape), reduction="sum")

        sides = sides.take_along_dim(chosen.flatten(1)[..., None], 1).view(*chosen.shape, 4, -1)
        cells, corners = cells[chosen], corners[:, :, None]
        centres, sizes = cells[..., :2], cells[..., 2:]
        wanted = torch.cat([(centres - corners[..., :2]) / sizes, (corners[..., 2:] - centres) / sizes], -1)
        return (
            float(self.keys.get("cls_normalizer", 1)) * class_loss
            + float(self.keys.get("iou_normalizer", 5)) * (scores * (1 - giou(decode(sides, cells), corners))).sum()
            + float(self.keys.get("dfl_normalizer", 1)) * (scores * distribution_focal_loss(sides, wanted)).sum()
        ) / scores.sum().clamp(min=1)
