"""The plain Python loop over OpenCV and ONNX Runtime that throughput.py times beside the command.

loop_peer.py MODEL.onnx FOLDER|VIDEO RESULTS.jsonl
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

THRESHOLD, OVERLAP = 0.24, 0.45


def frames(source: Path) -> Iterator[cv2.typing.MatLike]:
    if source.is_dir():
        yield from (image for path in sorted(source.iterdir()) if (image := cv2.imread(str(path))) is not None)
        return
    video = cv2.VideoCapture(str(source))
    while (result := video.read())[0]:
        yield result[1]


def main() -> None:
    model, source, results = map(Path, sys.argv[1:])
    session = onnxruntime.InferenceSession(model)
    height, width = session.get_inputs()[0].shape[2:]
    with results.open("w") as file:
        for frame in frames(source):
            planes = cv2.dnn.blobFromImage(frame, 1 / 255, (width, height), swapRB=True)
            boxes, scores = (output[0] for output in session.run(["boxes", "scores"], {"input": planes}))
            rows, classes = np.nonzero(scores > THRESHOLD)
            corners = np.column_stack([boxes[rows, :2] - boxes[rows, 2:] / 2, boxes[rows, 2:]]).tolist()
            kept = cv2.dnn.NMSBoxesBatched(
                corners, scores[rows, classes].tolist(), classes.tolist(), THRESHOLD, OVERLAP
            )
            print(json.dumps([[int(classes[i]), *corners[i]] for i in kept]), file=file)


if __name__ == "__main__":
    main()
