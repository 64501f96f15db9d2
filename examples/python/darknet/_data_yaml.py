"""The data.yaml of Ultralytics and Roboflow. Its paths are resolved as the command resolves them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import FileError, FormatError, UnsupportedError
from ._library import FilePath
from ._sources import images_in_folder, images_in_list

PART_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


class Described(NamedTuple):
    names: list[str]
    images: list[Path]
    keypoint_values: int


def is_yaml(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def parse(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` or `01` keeps its name."""
    try:
        import yaml
    except ImportError:
        raise UnsupportedError(f"{path}: reading YAML needs PyYAML; run `pip install pyyaml`") from None
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise FileError(f"{path}: cannot read it: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise FormatError(f"{path}: this is not valid YAML: {' '.join(str(error).split())}") from None
    content = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    if "names" not in content and re.fullmatch(r"[1-9]\d{0,4}", str(content.get("nc"))):
        content["names"] = [f"class {class_id}" for class_id in range(int(content["nc"]))]
    if not isinstance(content.get("names"), (list, dict)):
        raise FormatError(f"{path}: it lists no classes; add a line such as names: [cat, dog]")
    return content


def names_of(path: Path, names: list[str] | dict[str, str]) -> list[str]:
    if isinstance(names, list):
        return names
    try:
        return [names[str(class_id)] for class_id in range(len(names))]
    except KeyError as error:
        raise FormatError(f"{path}: `names` has no class {error}; number the classes from 0, without gaps") from None


def places(folder: Path, root: str, entry: str) -> Iterator[Path]:
    """Where an entry may lie: as it is written, or below the YAML file without the folders that it had elsewhere."""
    written = Path(root.replace("\\", "/"), entry.replace("\\", "/"))
    if not root and written.parts[:1] == ("..",):  # Roboflow's ../train/images
        yield folder.joinpath(*written.parts[1:])
    yield folder / written
    yield written
    for start in range(1, len(written.parts)):
        if written.parts[start:] != ("images",) or entry == "images":
            yield folder.joinpath(*written.parts[start:])


def images_at(place: Path, folder: Path) -> list[Path]:
    """A list's paths may be those of another machine too."""
    if place.is_dir():
        return images_in_folder(place)
    return [
        image if image.exists() else next(filter(Path.is_file, places(folder, "", str(image))), image)
        for image in images_in_list(place)
    ]


def read_data_yaml(file: FilePath, part: str) -> Described:
    path = Path(file)
    content = parse(path)
    entries = next((content[key] for key in PART_KEYS.get(part, ()) if content.get(key)), None)
    if not entries:
        raise FormatError(f"{path}: it has no key `{part}` that names a folder or a list of images")
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        place = next(filter(Path.exists, places(path.parent, str(content.get("path", "")), str(entry))), None)
        if not place:
            raise FileError(f"{path}: `{part}` names {entry}, which does not exist; give its path from this file")
        images += images_at(place, path.parent)
    keypoint_values = math.prod(map(int, content.get("kpt_shape") or [0]))
    return Described(names_of(path, content["names"]), images, keypoint_values)
