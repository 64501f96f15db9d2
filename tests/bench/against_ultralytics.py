"""Compares our results with those of Ultralytics' `predict` on the same ONNX files, for each of its five tasks.

The models and a drawing of each are kept in the folder, so a second run trains nothing.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

import darknet
import numpy as np
import shape_models
from PIL import Image
from timing import heading, row

SIZES = [(96, 64), (72, 96), (400, 300), (250, 375), (333, 333), (640, 200)]  # the first two need no resizing
THRESHOLD = 0.25
# The greatest differences, in the input's pixels where they are lengths. OpenCV and Pillow round a resized image to
# bytes, and we do not.
LIMITS = {"score": 0.01, "box": 0.1, "keypoints": 0.1, "corners": 0.1, "angle": 0.01, "1 - mask IoU": 0.05}
MOST_UNMATCHED = 0.02  # of the detections: rounding may tip a near tie in NMS


def differences(ours: darknet.Detection, result: Any, index: int, scale: float) -> dict[str, float]:
    """Between one of our detections and one of theirs. `scale` is the input's pixels for each of the image's."""
    theirs = (result.boxes if result.obb is None else result.obb)[index]
    found = {"score": abs(ours.score - float(theirs.conf)) + (ours.class_id != int(theirs.cls))}
    if result.obb is not None:
        distances = np.linalg.norm(theirs.xyxyxyxy[0].numpy()[:, None] - ours.corners, axis=2)
        return found | {"corners": scale * distances.min(1).max(), "angle": abs(ours.angle - theirs.xywhr[0, 4].item())}
    found["box"] = scale * np.abs(theirs.xyxy[0].numpy() - ours.box).max()
    if ours.keypoints is not None:
        found["keypoints"] = np.abs((result.keypoints.data[index].numpy() - ours.keypoints) * (scale, scale, 10)).max()
    if ours.mask is not None:
        mask = result.masks.data[index].numpy() > 0
        found["1 - mask IoU"] = (mask ^ ours.mask).sum() / max((mask | ours.mask).sum(), 1)
    return found


def compare(path: Path, task: str, images: int) -> bool:
    from ultralytics import YOLO

    judge, network, random = YOLO(path, task), darknet.Network(path), Random(2)
    worst: dict[str, float] = defaultdict(float)
    matched = unmatched = 0
    for number in range(images):
        image, _ = shape_models.scene(random, *SIZES[number % len(SIZES)], task)
        result = judge.predict(image, conf=THRESHOLD, imgsz=shape_models.SIDE, retina_masks=True, rect=False)[0]
        if task == "classify":
            classes = network.classify(image)
            worst["score"] = max(
                worst["score"], *(abs(c.score - result.probs.data[c.class_id].item()) for c in classes)
            )
            matched += classes[0].name == result.names[result.probs.top1]
            unmatched = number + 1 - matched
            continue
        detections, left = network.detect(image), set(range(len(result)))
        if number == 2:
            Image.fromarray(darknet.draw(image, detections)).save(path.with_suffix(".png"))
        for ours in detections:
            pairs = {i: differences(ours, result, i, shape_models.SIDE / max(image.size)) for i in left}
            nearest = min(pairs, key=lambda i: max(pairs[i][key] / LIMITS[key] for key in pairs[i]), default=None)
            if nearest is None or any(value > LIMITS[key] for key, value in pairs[nearest].items()):
                unmatched += ours.score > THRESHOLD + LIMITS["score"]
                continue
            matched += 1
            left.remove(nearest)
            worst.update({key: max(worst[key], value) for key, value in pairs[nearest].items()})
        scores = (result.boxes if result.obb is None else result.obb).conf
        unmatched += sum(float(scores[i]) > THRESHOLD + LIMITS["score"] for i in left)
    row(path.stem, matched, unmatched, *(f"{worst[key]:.3f}" if key in worst else "" for key in LIMITS))
    return matched >= images / 2 and unmatched <= MOST_UNMATCHED * matched and worst["score"] <= LIMITS["score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", default=["yolo11", "yolo26"])
    parser.add_argument("--tasks", nargs="+", default=[*shape_models.SUFFIXES], choices=shape_models.SUFFIXES)
    parser.add_argument("--images", type=int, default=60)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    models = [
        (shape_models.exported(args.folder.resolve(), family, task, form), task)
        for family in args.families
        for task in args.tasks
        for form in shape_models.forms(family, task)
    ]
    heading("The greatest differences; lengths are in the input's pixels", "Model", "Matched", "Unmatched", *LIMITS)
    failures = [path.stem for path, task in models if not compare(path, task, args.images)]
    sys.exit(f"these differ: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
