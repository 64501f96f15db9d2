"""Darknet (YOLO) networks: detect, track, classify and train, with darknet.h.

import darknet
for found in darknet.Network().detect("street.jpg"):
    print(found.name, found.score, found.box)
"""

from ._datasets import Curves, Dataset, Label, Metrics, Outcome
from ._errors import (
    ArgumentError,
    DeviceError,
    DivergedError,
    Error,
    FileError,
    FormatError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._images import Box, Detection, Picture, crop, draw, load_image, save_image
from ._library import CFG, VERSION
from ._network import Class, Network
from ._streams import Frame
from ._tracking import Counts, Track, Tracker
from ._training import Progress, Trainer
from ._yuv import YuvFrame

__version__ = VERSION
__all__ = [
    "CFG",
    "ArgumentError",
    "Box",
    "Class",
    "Counts",
    "Curves",
    "Dataset",
    "Detection",
    "DeviceError",
    "DivergedError",
    "Error",
    "FileError",
    "FormatError",
    "Frame",
    "Label",
    "Metrics",
    "Network",
    "OutOfMemoryError",
    "Outcome",
    "Picture",
    "Progress",
    "Track",
    "Tracker",
    "Trainer",
    "UnsupportedError",
    "YuvFrame",
    "crop",
    "draw",
    "load_image",
    "save_image",
]
