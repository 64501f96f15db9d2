"""Finds and opens the library, and converts arguments for it."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Union

from . import _api as api
from ._errors import ArgumentError

FilePath = Union[str, "os.PathLike[str]"]

# A wheel holds darknet.h, the library and cfg/ as a checkout does after `make`.
PACKAGE = Path(__file__).resolve().parent
HOME = PACKAGE if (PACKAGE / "darknet.h").exists() else PACKAGE.parent.parent.parent
CFG = HOME / "cfg"
VERSION: str = re.findall(r'#define DN_VERSION "(.+)"', (HOME / "darknet.h").read_text(encoding="utf-8"))[0]


def open_library() -> ctypes.CDLL:
    """Never searches the system, where libdarknet may be another version or another Darknet."""
    name = "darknet.dll" if sys.platform == "win32" else "libdarknet.so"
    path = os.path.abspath(os.environ.get("DARKNET_LIBRARY") or HOME / name)
    try:
        opened = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"{error}. Run make, or name the library in DARKNET_LIBRARY") from None
    check_version(opened, path)
    for name, parameters in api.FALLIBLE.items():
        getattr(opened, name).argtypes = [*parameters, ctypes.POINTER(api.dn_error)]
    for name, (result, parameters) in api.INFALLIBLE.items():
        getattr(opened, name).restype, getattr(opened, name).argtypes = result, parameters
    return opened


def check_version(opened: ctypes.CDLL, path: str) -> None:
    """The structs are the same as long as the first two numbers are."""
    if not hasattr(opened, "dn_version"):
        raise ImportError(f"{path} is not a build of darknet.h {VERSION}. Build it again from that version")
    opened.dn_version.restype = ctypes.c_char_p
    found = opened.dn_version().decode()
    if found.split(".")[:2] != VERSION.split(".")[:2]:
        raise ImportError(f"{path} is version {found}, but this module is {VERSION}. Build both from one source")


library = open_library()


def c_path(path: FilePath | None) -> bytes | None:
    if path is None:
        return None
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ArgumentError(f"the path {path!r} holds a null character")
    return encoded


def c_enum(name: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}, but must be one of: {', '.join(choices)}")
    return choices.index(value)


def c_fraction(value: float) -> float:
    """The library takes zero for its default, so a real zero becomes the least float."""
    return value or 2.0**-126


def c_names(names: Sequence[str]) -> api.dn_names:
    return api.dn_names(items=(ctypes.c_char_p * len(names))(*(name.encode() for name in names)), count=len(names))
