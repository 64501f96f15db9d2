"""Finds the published models that `darknet get` has put into its cache. Nothing is downloaded here."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ._errors import ArgumentError, FileError
from ._library import FilePath

DETECTORS = ("yolov3", "yolov3-tiny", "yolov4", "yolov4-tiny", "yolov7-tiny")
BACKBONES = (
    "darknet53.conv.74",
    "yolov3-tiny.conv.15",
    "yolov4.conv.137",
    "yolov4-tiny.conv.29",
    "yolov7-tiny.conv.87",
)


def cache_folder() -> Path:
    """As the command chooses it: by the first of these variables that is set."""
    unix = {"XDG_CACHE_HOME": "darknet", "HOME": ".cache/darknet"}
    places = {"DARKNET_CACHE": "", **({"LOCALAPPDATA": "darknet"} if sys.platform == "win32" else unix)}
    for variable, below in places.items():
        if os.environ.get(variable):
            return Path(os.environ[variable], below)
    raise FileError("there is no home folder for the published models; name a folder in DARKNET_CACHE")


def is_published(given: FilePath | None) -> bool:
    """A file of that name comes first."""
    return isinstance(given, str) and given in DETECTORS + BACKBONES and not os.path.isfile(given)


def cached_file(name: FilePath, extension: str) -> Path:
    path = cache_folder() / f"{name}{extension}"
    if not path.is_file():
        raise FileError(f"{name} is neither a file nor a model in the cache; `darknet get {name}` downloads it")
    return path


def model_files(cfg: FilePath, weights: FilePath | None) -> tuple[FilePath, FilePath | None]:
    """Replaces the name of a published model by its files. As the cfg, it brings its weights by default."""
    if is_published(cfg):
        if cfg in BACKBONES:
            raise ArgumentError(f"{cfg} is a backbone, which training takes as the weights after a cfg")
        cfg, weights = cached_file(cfg, ".cfg"), weights or cached_file(cfg, ".weights")
    if weights and is_published(weights):
        weights = cached_file(weights, "" if weights in BACKBONES else ".weights")
    return cfg, weights
