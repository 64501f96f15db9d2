"""Darknet (YOLO) networks: detect, classify and train, with darknet.h.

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
from ._images import Box, Detection, Picture, draw, load_image, save_image
from ._library import VERSION
from ._network import CFG, Class, Network
from ._training import Progress, Trainer

__version__ = VERSION
__all__ = [
    "CFG",
    "ArgumentError",
    "Box",
    "Class",
    "Curves",
    "Dataset",
    "Detection",
    "DeviceError",
    "DivergedError",
    "Error",
    "FileError",
    "FormatError",
    "Label",
    "Metrics",
    "Network",
    "OutOfMemoryError",
    "Outcome",
    "Picture",
    "Progress",
    "Trainer",
    "UnsupportedError",
    "draw",
    "load_image",
    "save_image",
]
