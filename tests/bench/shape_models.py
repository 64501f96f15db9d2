"""Tiny Ultralytics models for each task, trained for a minute on generated shapes, and exported in each form."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

SIDE = 96
NAMES = ["bar", "wedge", "oval"]
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb", "classify": "-cls"}
FORMS: dict[str, dict[str, bool]] = {"plain": {}, "nms": {"nms": True}, "end-to-end": {"nms": False}}
CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
TURNS = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = [CORNERS, np.array([[-1, -1], [1, 0], [-1, 1]]), np.stack([np.cos(TURNS), np.sin(TURNS)], 1)]
KEYPOINTS = np.array([[-0.8, 0], [0, 0], [0.8, 0]])


def scene(random: Random, width: int, height: int, task: str) -> tuple[Any, list[str]]:
    """An image of shapes, each class in its own colour, and their labels for a task."""
    image = Image.new("RGB", (width, height), tuple(random.randint(70, 130) for _ in range(3)))
    labels = []
    for cell in random.sample(range(4), 1 if task == "classify" else 3):
        kind, angle = random.randrange(len(NAMES)), random.uniform(-1, 1)
        centre = (CORNERS[cell] * random.uniform(0.18, 0.26) + 0.5) * (width, height)
        radii = np.array([random.uniform(0.17, 0.23), random.uniform(0.09, 0.13)]) * min(width, height)
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * radii[:, None]
        outline, corners, points = (
            ((unit @ axes + centre) / (width, height)).clip(0, 1) for unit in (OUTLINES[kind], CORNERS, KEYPOINTS)
        )
        colour = tuple(random.randint(200, 255) if channel == kind else random.randint(0, 60) for channel in range(3))
        ImageDraw.Draw(image).polygon((outline * (width, height)).ravel().tolist(), colour)
        box = [*(outline.max(0) + outline.min(0)) / 2, *np.ptp(outline, axis=0)]
        pose = [*box, *np.insert(points, 2, 2, axis=1).ravel()]
        values = {"segment": outline.ravel(), "obb": corners.ravel(), "pose": pose}.get(task, box)
        labels.append(" ".join([str(kind), *(f"{value:.4f}" for value in values)]))
    return image, labels


def write_dataset(folder: Path, task: str) -> Path:
    random = Random(1)
    for part, count in ("train", 640), ("val", 16):
        for index in range(count):
            image, labels = scene(random, SIDE, SIDE, task)
            images = folder / part / (NAMES[int(labels[0][0])] if task == "classify" else "images")
            images.mkdir(parents=True, exist_ok=True)
            image.save(images / f"{index}.png")
            if task != "classify":
                images.with_name("labels").mkdir(exist_ok=True)
                images.with_name("labels").joinpath(f"{index}.txt").write_text("\n".join(labels))
    description = f"train: train/images\nval: val/images\nnames: {NAMES}\nkpt_shape: [{len(KEYPOINTS)}, 3]\n"
    (folder / "data.yaml").write_text(description)
    return folder if task == "classify" else folder / "data.yaml"


def trained(folder: Path, family: str, task: str) -> Path:
    """The family's smallest network at half its width. The other tasks start from the detector's weights."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import YAML

    name = f"{family}n{SUFFIXES[task]}"
    weights = folder / name / "weights/last.pt"
    if not weights.exists():
        description = folder / f"narrow-{name}.yaml"
        YAML.save(description, yaml_model_load(f"{name}.yaml") | {"scales": {"n": [0.25, 0.125, 1024]}})
        model = YOLO(description, task)
        if task != "detect":
            model.load(trained(folder, family, "detect"))
        model.train(
            data=write_dataset(folder / task, task),
            project=folder,
            name=name,
            exist_ok=True,
            epochs=6 if task == "detect" else 4,
            imgsz=SIDE,
            batch=16,
            nbs=16,
            workers=0,
            optimizer="AdamW",
            lr0=0.005,
            lrf=0.2,
            warmup_epochs=0,
            amp=False,
            device="cpu",
            mosaic=0,
            fliplr=0,
            scale=0.2,
            auto_augment=None,
            erasing=0,
            val=False,
            plots=False,
        )
    return weights


def forms(family: str, task: str) -> list[str]:
    return ["plain"] if task == "classify" else [form for form in FORMS if form != "end-to-end" or family == "yolo26"]


def exported(folder: Path, family: str, task: str, form: str) -> Path:
    from ultralytics import YOLO

    path = folder / f"{family}-{task}-{form}.onnx"
    if not path.exists():
        shutil.move(YOLO(trained(folder, family, task)).export(format="onnx", imgsz=SIDE, **FORMS[form]), path)
    return path
