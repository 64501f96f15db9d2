"""Compares dn_track with the supervision package's ByteTrack, on the same detections in generated scenes.

People of various sizes and speeds walk across a frame. A nearer one hides those behind it, whose scores fall before
they are missed. Boxes jitter, and there are false alarms, of which some last a few frames.
"""

import argparse
import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import supervision
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

Array: TypeAlias = NDArray[np.float64]
WIDTH, HEIGHT, FRAMES = 1280, 720, 300


@dataclass
class Scene:
    name: str
    people: int
    speed: float  # in box widths for each frame
    turning: float  # the deviation of a change of velocity, as a share of the speed
    jitter: float  # the deviation of an edge, as a share of the box's size
    misses: float  # the chance that a visible person is not detected
    false_alarms: float  # for each frame


SCENES = [
    Scene("few, clean", 6, 0.08, 0.0, 0.01, 0.0, 0.0),
    Scene("street", 20, 0.08, 0.03, 0.03, 0.05, 0.5),
    Scene("crowd", 60, 0.05, 0.05, 0.03, 0.05, 0.5),
    Scene("fast", 30, 0.3, 0.03, 0.03, 0.05, 0.5),
    Scene("wandering", 15, 0.1, 0.2, 0.03, 0.05, 0.5),
    Scene("poor detector", 20, 0.08, 0.03, 0.07, 0.2, 2.0),
]


@dataclass
class Frame:
    people: list[int]  # for each detection, who it shows; -1 for a false alarm
    boxes: Array  # left, top, right and bottom, in pixels
    scores: Array
    present: int  # the people in the frame, hidden ones too


def walks(scene: Scene, rng: np.random.Generator) -> Array:
    """Gives boxes as [frame][person][edge]. Each person passes through the frame at some time."""
    widths = rng.uniform(35, 80, scene.people)
    sizes = np.stack([widths, 2.4 * widths], axis=1)
    speeds = (scene.speed * widths * rng.uniform(0.5, 1.5, scene.people))[:, None]
    angles = rng.normal(0, 0.35, scene.people) + np.pi * rng.integers(0, 2, scene.people)
    changes = rng.normal(0, scene.turning, (FRAMES, scene.people, 2)).cumsum(axis=0) / 3
    centres = (speeds * (np.stack([np.cos(angles), np.sin(angles)], axis=1) + changes)).cumsum(axis=0)
    meeting = centres[rng.integers(0, FRAMES, scene.people), np.arange(scene.people)]
    centres += rng.uniform(0.25, 0.75, (scene.people, 2)) * (WIDTH, HEIGHT) - meeting
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=2)


def hidden_share(boxes: Array) -> Array:
    """The most of each box that one with a lower bottom edge covers."""
    sides = np.minimum(boxes[:, None, 2:], boxes[None, :, 2:]) - np.maximum(boxes[:, None, :2], boxes[None, :, :2])
    covered = sides.clip(0).prod(axis=2) * (boxes[None, :, 3] > boxes[:, None, 3])
    return np.asarray(covered.max(axis=1, initial=0) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def detections(scene: Scene, seed: int) -> list[Frame]:
    rng = np.random.default_rng(seed)
    frames = []
    alarms: list[tuple[int, Array]] = []
    for index, boxes in enumerate(walks(scene, rng)):
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        present = np.flatnonzero(((centres > 0) & (centres < (WIDTH, HEIGHT))).all(axis=1))
        scores = 0.85 - hidden_share(boxes[present]) + rng.normal(0, 0.06, len(present))
        seen = (scores > 0.1) & (rng.random(len(present)) >= scene.misses)
        for _ in range(rng.poisson(scene.false_alarms)):
            corner = rng.uniform(0, 0.85, 2) * (WIDTH, HEIGHT)
            alarms.append((index + rng.geometric(0.7), np.concatenate([corner, corner + rng.uniform(30, 120, 2)])))
        alarms = [(end, box) for end, box in alarms if end > index]
        found = np.array([*boxes[present[seen]], *(box for _, box in alarms)]).reshape(-1, 4)
        found += rng.normal(0, scene.jitter, found.shape) * np.tile(found[:, 2:] - found[:, :2], 2)
        scores = np.concatenate([scores[seen].clip(max=1), rng.uniform(0.1, 0.6, len(alarms))])
        frames.append(Frame([*present[seen], *[-1] * len(alarms)], found, scores, len(present)))
    return frames


def our_ids(library: ctypes.CDLL, frames: list[Frame]) -> list[list[int]]:
    class Detections(ctypes.Structure):
        _fields_ = (("items", ctypes.c_void_p), ("count", ctypes.c_int), ("unused", ctypes.c_char * 64))

    tracker, ids, result = ctypes.c_void_p(), ctypes.POINTER(ctypes.c_int)(), []
    assert not library.dn_tracker_new(ctypes.byref(tracker), None, None)
    for frame in frames:
        boxes = frame.boxes / (WIDTH, HEIGHT, WIDTH, HEIGHT)
        items: NDArray[np.float32] = np.zeros((len(boxes), 9), np.float32)  # dn_detection; class 0 has the bits of 0.0
        items[:, :5] = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], frame.scores])
        found = Detections(items.ctypes.data, len(items))
        assert not library.dn_track(tracker, ctypes.byref(found), ctypes.byref(ids), None)
        result.append([ids[i] for i in range(len(items))])
    library.dn_tracker_free(tracker)
    return result


def peer_ids(frames: list[Frame]) -> list[list[int]]:
    tracker, result = supervision.ByteTrack(), []
    for frame in frames:
        count = len(frame.boxes)
        found = supervision.Detections(
            frame.boxes, confidence=frame.scores, class_id=np.zeros(count, int), data={"index": np.arange(count)}
        )
        tracked = tracker.update_with_detections(found)
        given = dict(zip(tracked.data.get("index", []), tracked.tracker_id))
        result.append([given.get(i, 0) for i in range(count)])
    return result


def score(frames: list[Frame], ids: list[list[int]]) -> tuple[float, int]:
    """IDF1 (Ristani et al., 2016), and the times that a person's id changes."""
    pairs = [pair for frame, own in zip(frames, ids) for pair in zip(frame.people, own) if pair[1]]
    together = np.zeros(np.max([(0, 0), *pairs], axis=0) + 1)
    last: dict[int, int] = {}
    switches = 0
    for person, track in (pair for pair in pairs if pair[0] >= 0):
        together[person, track] += 1
        switches += last.setdefault(person, track) != track
        last[person] = track
    matched = together[linear_sum_assignment(together, maximize=True)].sum()
    return 2 * matched / (len(pairs) + sum(frame.present for frame in frames)), switches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="libdarknet.so")
    parser.add_argument("--seeds", type=int, default=25, help="scenes of each kind")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    library = ctypes.CDLL(arguments.library)
    trackers: list[Callable[[list[Frame]], list[list[int]]]] = [lambda frames: our_ids(library, frames), peer_ids]
    print("\nTracking\n\n| Scene | IDF1, ours | supervision | Id switches, ours | supervision |\n|---|--:|--:|--:|--:|")
    for scene in SCENES:
        videos = [detections(scene, seed) for seed in range(arguments.seeds)]
        ours, peer = (np.array([score(frames, tracker(frames)) for frames in videos]) for tracker in trackers)
        cells = f"{ours[:, 0].mean():.3f} | {peer[:, 0].mean():.3f} | {ours[:, 1].sum():.0f} | {peer[:, 1].sum():.0f}"
        print(f"| {scene.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
