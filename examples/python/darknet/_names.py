"""A model's class names, from the same places and in the same order as the command takes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, Union

from . import _api as api
from ._calls import HOOKS, call, warn
from ._data_yaml import is_yaml, names_of, parse
from ._errors import ArgumentError, Error, FileError, FormatError
from ._handles import Handle
from ._library import CFG, FilePath, c_path, library

Names = Union[FilePath, Sequence[str]]


class OnnxCfg(NamedTuple):
    file: Path | None  # the model that it names
    has_names: bool


def read_onnx_cfg(path: Path) -> OnnxCfg | None:
    """None unless the file is an [onnx] cfg. A pipe is left unread, and any error is left to the network's load."""
    if path.suffix.lower() == ".onnx" or not path.is_file():
        return None
    cfg = Handle(library.dn_cfg_free)
    with suppress(Error):
        cfg.load(library.dn_cfg_load, c_path(path), None)
        if library.dn_cfg_type(cfg.pointer, -1) == b"onnx":
            value = library.dn_cfg_get(cfg.pointer, -1, b"file")
            file = Path(os.fsdecode(value).replace("\\", "/")) if value else None
            has_names = bool(library.dn_cfg_get(cfg.pointer, -1, b"names"))
            return OnnxCfg(path.parent / file if file and not file.exists() else file, has_names)
    return None


def decoded(names: api.dn_names) -> list[str]:
    return [name.decode(errors="replace") for name in names.items[: names.count]]


def named_by_data_file(path: FilePath) -> Path | None:
    data = api.dn_data()
    try:
        call(library.dn_data_load, data, c_path(path), None)
        value = data.names or data.labels
        return Path(os.fsdecode(value)) if value else None
    finally:
        library.dn_data_free(data)


def read_names(names: Names, classes: int) -> list[str]:
    """Takes a list, a .names file, a .data file or a data.yaml."""
    if not isinstance(names, (str, os.PathLike)):
        if len(names) < classes:
            raise ArgumentError(f"the network has {classes} classes, but there are {len(names)} names")
        return list(names)
    path = Path(names)
    if path.suffix.lower() == ".data":
        named = named_by_data_file(path)
        if not named:
            raise FormatError(f"{path}: it names no file of class names; add a line such as names=obj.names")
        path = named
    if is_yaml(path):
        return read_names(names_of(path, parse(path)["names"]), classes)
    loaded = api.dn_names()
    try:
        call(library.dn_names_load, loaded, c_path(path), classes, HOOKS)
        return decoded(loaded)
    finally:
        library.dn_names_free(loaded)


def own_names_file(cfg: Path, weights: Path | None) -> Path | None:
    """NAME.names beside the cfg or the weights, or the file that the cfg's NAME.data gives."""
    for path in (file.with_suffix(".names") for file in (cfg, weights) if file):
        if path.is_file() or path.is_symlink():
            return path
    data = cfg.with_suffix(".data")
    try:
        named = named_by_data_file(data)
    except Error:  # it is absent, or another program's file
        return None
    if named and not named.exists():
        raise FileError(f"{data}: the model's class names are in {named}, which does not exist; correct that line")
    return named


def has_one_name_per_class(path: Path, classes: int) -> bool:
    with suppress(Error):
        return len(read_names(path, classes)) == classes
    return False


def guess_names_file(model: Path, classes: int) -> Path | None:
    """COCO's names, if their number fits. But if a single .names file beside the model fits too, that is likelier."""
    coco = CFG / "coco.names"
    if not has_one_name_per_class(coco, classes):
        return None
    fitting = [path for path in model.parent.glob("[!.]*.names") if has_one_name_per_class(path, classes)]
    guess = fitting[0] if len(fitting) == 1 else coco
    warn(f"{model} has no names file of its own, so those of {guess} are a guess; to be sure, pass `names`")
    return guess


def find_names(cfg: Path, weights: Path | None, stored: list[str], classes: int) -> Names | None:
    """`stored` are the names that the library has found, in an ONNX model's metadata or through its cfg."""
    onnx = read_onnx_cfg(cfg)
    if onnx and onnx.has_names:
        return stored
    weights = weights or (onnx.file if onnx else None)
    if own := own_names_file(cfg, weights):
        return own
    if stored and len(stored) >= classes:
        return stored
    return guess_names_file(weights if onnx and weights else cfg, classes)


def class_ids(wanted: str | int | Sequence[str | int], names: Sequence[str]) -> list[int]:
    """The numbers of classes that are given by name or by number. Several classes may share a name."""
    ids: list[int] = []
    for one in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        matches = [class_id for class_id, name in enumerate(names) if one in (name, class_id)]
        if not matches:
            nearest = get_close_matches(str(one), names, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"`names` lists the {len(names)} that it has"
            raise ArgumentError(f"the network has no class {one!r}; {hint}")
        ids += matches
    if not ids:
        raise ArgumentError("`classes` is empty, so nothing could be found; None stands for all")
    return ids
