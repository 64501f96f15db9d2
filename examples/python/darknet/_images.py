"""Images, and the detections in them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _api as api
from ._calls import HOOKS, call, warn
from ._errors import ArgumentError, UnsupportedError
from ._library import FilePath, c_names, c_path, library
from ._yuv import LAYOUTS, YuvFrame

# A path, a file's content, a Pillow image, a YuvFrame, or bytes of shape (height, width) or (height, width, 1, 3 or 4).
Picture = Union[FilePath, bytes, YuvFrame, ArrayLike]
CHANNELS = ((), (1,), (3,), (4,))  # what may follow the height and the width


class Box(NamedTuple):
    """In pixels. A detection's may reach past the image's edges."""

    left: float
    top: float
    right: float
    bottom: float

    def pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The four edges as integers, rounded and clipped to an image of this size, as slices and OpenCV take them."""
        if width < 1 or height < 1:
            raise ArgumentError(f"an image cannot have {width} x {height} pixels")
        rect = library.dn_box_pixels(to_fractions(self, api.dn_image(width=width, height=height)), width, height)
        return rect.left, rect.top, rect.left + rect.width, rect.top + rect.height


class DetectionFields(NamedTuple):
    name: str
    score: float
    box: Box
    class_id: int


class Detection(DetectionFields):
    """Unpacks as its four fields. What a model gives besides the box is in attributes, which are None otherwise."""

    mask: NDArray[np.bool_] | None = None  # of shape (height, width), true on the object
    keypoints: NDArray[np.float32] | None = None  # a row for each: x and y in pixels, and the score
    angle: float | None = None  # the radians by which the box is turned clockwise about its centre
    corners: NDArray[np.float32] | None = None  # of the turned box, clockwise: four rows of x and y
    track_id: int | None = None  # from a Tracker: from 1, or 0 until the object is confirmed

    def _replace(self, **fields: Any) -> Detection:
        replaced = super()._replace(**fields)
        vars(replaced).update(vars(self))
        return replaced


def add_extras(detection: Detection, found: api.dn_detections, index: int, image: api.dn_image, task: str) -> None:
    """Copies the mask, the keypoints or the angle of one of the detections that a network has lent."""
    if found.masks:
        mask = np.empty((image.height, image.width), np.uint8)
        call(library.dn_detection_mask, found, index, image.width, image.height, mask.ctypes.data)
        detection.mask = mask > 0
    if found.keypoints:
        points = np.empty((found.keypoint_count, 3), np.float32)
        ctypes.memmove(points.ctypes.data, found.keypoints + index * points.nbytes, points.nbytes)
        detection.keypoints = points * np.array([image.width, image.height, 1], np.float32)
    if task == "obb":
        corners = (ctypes.c_float * 8)()
        library.dn_detection_corners(found.items[index], image.width, image.height, corners)
        detection.angle = found.items[index].angle
        detection.corners = np.array(corners, np.float32).reshape(4, 2)


def to_pixels(box: api.dn_box, image: api.dn_image) -> Box:
    x, y = box.x * image.width, box.y * image.height
    across, down = box.width * image.width / 2, box.height * image.height / 2
    return Box(x - across, y - down, x + across, y + down)


def to_fractions(box: Sequence[float], image: api.dn_image) -> api.dn_box:
    left, top, right, bottom = box
    if right < left or bottom < top:
        raise ArgumentError(f"a box is (left, top, right, bottom), so {tuple(box)} has a negative size")
    return api.dn_box(
        x=(left + right) / 2 / image.width,
        y=(top + bottom) / 2 / image.height,
        width=(right - left) / image.width,
        height=(bottom - top) / image.height,
    )


def copy_out(found: api.dn_detections, image: api.dn_image, names: Sequence[str], task: str) -> list[Detection]:
    if found.truncated:
        warn("so many boxes passed the threshold that only the best were considered")
    items = found.items[: found.count]
    detections = [Detection(names[one.class_id], one.score, to_pixels(one.box, image), one.class_id) for one in items]
    for index, detection in enumerate(detections):
        add_extras(detection, found, index, image, task)
    return detections


def c_detections(detections: Sequence[Detection], image: api.dn_image) -> api.dn_detections:
    """Their boxes, without masks and keypoints."""
    items = (api.dn_detection * len(detections))()
    for index, found in enumerate(detections):
        box = to_fractions(found.box, image)
        items[index] = api.dn_detection(
            box=box, score=found.score, class_id=found.class_id, box_id=index, angle=found.angle or 0
        )
    return api.dn_detections(items=items, count=len(items))


def is_pillow(image: object) -> bool:
    return hasattr(image, "convert")


def from_16_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Refuses the unscaled samples of a camera with 10 to 14 bits, by the library's rule for files."""
    highest = samples.max(initial=0)
    if highest < 1 << 14 and (samples % 257).any():
        raise UnsupportedError(
            f"the image's 16-bit samples reach only {highest} of 65535, so it would come out nearly black; "
            "scale the camera's range to all 16 bits, or to 8"
        )
    return (samples >> 8).astype(np.uint8)


def from_pillow(image: Any) -> NDArray[np.uint8]:
    """The RGB that the library reads from the image's file. Pillow's bytes may be a palette's indices or inks."""
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.dstack([from_16_bits(np.asarray(upright))] * 3)  # convert would clip them
    if image.mode in ("I", "F"):
        raise ArgumentError(f"a Pillow image of mode {image.mode} has no fixed white; scale it, and convert it to L")
    return np.asarray((upright.convert("LA") if image.mode == "La" else upright).convert("RGB"))


def is_one_image(given: object) -> bool:
    """As against several. An array of shape (count, height, width) is several, unless the width could be channels."""
    shape = tuple(getattr(given, "shape", ()))
    is_array = len(shape) >= 2 and shape[2:] in CHANNELS
    return is_array or is_pillow(given) or isinstance(given, (str, bytes, os.PathLike, YuvFrame))


def as_pixels(image: ArrayLike) -> NDArray[np.uint8]:
    """Packed rows of shape (height, width, channels). They are copied only if they are not packed already."""
    pixels = np.ascontiguousarray(from_pillow(image) if is_pillow(image) else image)
    if pixels.dtype != np.uint8:
        raise ArgumentError(f"an image must be a path or an array of uint8, not of {pixels.dtype}")
    if pixels.ndim < 2 or pixels.shape[2:] not in CHANNELS or not pixels.size:
        raise ArgumentError(f"an image's shape must be (height, width) or (height, width, 1|3|4), not {pixels.shape}")
    return pixels if pixels.ndim == 3 else pixels[..., None]


def wrap(pixels: NDArray[np.uint8], bgr: bool) -> api.dn_image:
    height, width, channels = pixels.shape
    colours = "bgr" if bgr else "rgb"
    layout = {1: "grey", 3: colours, 4: colours + "a"}[channels]
    return api.dn_image(pixels=pixels.ctypes.data, width=width, height=height, format=api.FORMATS.index(layout))


@contextmanager
def opened(picture: Picture, bgr: bool = False, options: api.dn_image_options | None = None) -> Iterator[api.dn_image]:
    """`options` are a network's, and say how a path is loaded for it."""
    image = api.dn_image()
    try:
        if isinstance(picture, (str, os.PathLike)):
            call(library.dn_image_load_as, image, c_path(picture), options or api.dn_image_options(hooks=HOOKS))
        elif isinstance(picture, bytes):
            call(library.dn_image_load_memory, image, picture, len(picture), HOOKS)
        elif isinstance(picture, YuvFrame):
            image = picture._view()
        else:
            pixels = as_pixels(picture)
            image = wrap(pixels, bgr and not is_pillow(picture))
        yield image
    finally:
        library.dn_image_free(image)


def copy_of(image: api.dn_image) -> NDArray[np.uint8]:
    """Of a packed image. YUV becomes RGB."""
    if api.FORMATS[image.format] in LAYOUTS:
        rgb = api.dn_image()
        try:
            call(library.dn_image_copy, rgb, image, HOOKS)
            return copy_of(rgb)
        finally:
            library.dn_image_free(rgb)
    channels = {"grey": 1, "rgba": 4, "bgra": 4}.get(api.FORMATS[image.format], 3)
    pixels = np.empty((image.height, image.width, channels), np.uint8)
    ctypes.memmove(pixels.ctypes.data, image.pixels, pixels.nbytes)
    return pixels


def load_image(file: FilePath | bytes | YuvFrame) -> NDArray[np.uint8]:
    """Decodes a file or a frame to RGB of shape (height, width, 3), turned upright by its EXIF orientation."""
    with opened(file) as image:
        return copy_of(image)


def crop(picture: Picture, box: Sequence[float]) -> NDArray[np.uint8]:
    """The pixels in a box, clipped to the image. Of an array, that is a view. It is empty if the box lies outside."""
    if isinstance(picture, (str, bytes, os.PathLike, YuvFrame)):
        pixels = load_image(picture)
    else:
        pixels = from_pillow(picture) if is_pillow(picture) else np.asarray(picture)
    if not is_one_image(pixels):
        raise ArgumentError(f"an image's shape must be (height, width) or (height, width, 1|3|4), not {pixels.shape}")
    left, top, right, bottom = Box(*box).pixels(pixels.shape[1], pixels.shape[0])
    return pixels[top:bottom, left:right]


def save_image(path: FilePath, picture: Picture, *, bgr: bool = False) -> None:
    """The path's extension chooses the format: .jpg, .png, .bmp or .ppm."""
    with opened(picture, bgr) as image:
        call(library.dn_image_save, image, c_path(path), HOOKS)


def c_ids(detections: Sequence[Detection]) -> ctypes.Array[ctypes.c_int] | None:
    if all(found.track_id is None for found in detections):
        return None
    return (ctypes.c_int * len(detections))(*(found.track_id or 0 for found in detections))


def colour_of(found: Detection, channels: int, bgr: bool) -> NDArray[np.uint8]:
    """The pixel with which the library draws a detection: the bottom right one of a box around a whole image."""
    pixels: NDArray[np.uint8] = np.zeros((64, 64, channels), np.uint8)
    whole = api.dn_detection(box=api.dn_box(x=0.5, y=0.5, width=1, height=1), score=-1, class_id=found.class_id)
    options = api.dn_draw_options(ids=c_ids([found]), no_labels=1)
    call(library.dn_draw, wrap(pixels, bgr), api.dn_detections(items=ctypes.pointer(whole), count=1), options)
    return np.array(pixels[-1, -1])


def tint_masks(pixels: NDArray[np.uint8], detections: Sequence[Detection], bgr: bool) -> None:
    """Mixes each mask's pixels half and half with its box's colour. Alpha stays."""
    for found in reversed(detections):
        if found.mask is None:
            continue
        if found.mask.shape != pixels.shape[:2]:
            raise ArgumentError(f"a mask has the shape {found.mask.shape}, but the image has {pixels.shape[:2]}")
        colour = colour_of(found, pixels.shape[2], bgr)[:3]
        pixels[found.mask, :3] = (pixels[found.mask, :3].astype(np.uint16) + colour + 1) // 2


def keypoint_fractions(detections: Sequence[Detection], image: api.dn_image) -> NDArray[np.float32]:
    """All keypoints as dn_detections holds them. Those that a detection lacks have the score 0."""
    most = max((len(found.keypoints) for found in detections if found.keypoints is not None), default=0)
    points: NDArray[np.float32] = np.zeros((len(detections), most, 3), np.float32)
    for row, found in zip(points, detections):
        if found.keypoints is not None:
            row[: len(found.keypoints)] = found.keypoints / (image.width, image.height, 1)
    return points


def draw(
    picture: Picture, detections: Sequence[Detection], *, labels: bool = True, line_width: int = 0, bgr: bool = False
) -> NDArray[np.uint8]:
    """Gives a copy of the image, with boxes, labels, track ids, masks and keypoints. By default, the lines grow with
    the image."""
    with opened(picture, bgr) as image:
        pixels, is_bgr = copy_of(image), api.FORMATS[image.format].startswith("bgr")
        image_copy = wrap(pixels, is_bgr)
    tint_masks(pixels, detections, is_bgr)
    names = {found.class_id: found.name for found in detections}
    points = keypoint_fractions(detections, image_copy)
    shapes = c_detections(detections, image_copy)
    if points.size:
        shapes.keypoints, shapes.keypoint_count = points.ctypes.data, points.shape[1]
    all_names = [names.get(class_id, "") for class_id in range(max(names, default=0) + 1)]
    options = api.dn_draw_options(
        names=ctypes.pointer(c_names(all_names)),
        ids=c_ids(detections),
        no_labels=int(not labels),
        line_width=line_width,
    )
    call(library.dn_draw, image_copy, shapes, options)
    return pixels
