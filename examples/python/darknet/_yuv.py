"""A camera's frame in YUV."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _api as api
from ._errors import ArgumentError
from ._library import c_enum

Layout = Literal["nv12", "i420", "yuyv"]
LAYOUTS = ("nv12", "i420", "yuyv")
Matrix = Literal["bt601", "bt709", "bt2020"]


class YuvFrame:
    """A frame as a camera or a decoder gives it. A network converts it while it resizes it.

    `data` is bytes, any other buffer or an array of uint8, in which the planes follow each other. It is not copied.
    `stride` is the bytes from a row of the first plane to the next, if the rows are padded.
    """

    def __init__(
        self,
        data: Any,
        width: int,
        height: int,
        layout: Layout = "nv12",
        *,
        stride: int = 0,
        matrix: Matrix = "bt601",
        full_range: bool = False,
    ) -> None:
        c_enum("layout", layout, LAYOUTS)
        pixels = np.ascontiguousarray(data) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        if pixels.dtype != np.uint8:
            raise ArgumentError(f"a frame's array must be of uint8, not of {pixels.dtype}")
        row = 2 * (width + width % 2) if layout == "yuyv" else width
        if width < 1 or height < 1 or (stride and stride < row):
            raise ArgumentError(f"a frame cannot have {width} x {height} pixels with a stride of {stride or row} bytes")
        row = stride or row
        chroma_row = {"yuyv": 0, "nv12": max(row, width + width % 2), "i420": row + row % 2}[layout]
        size = row * height + chroma_row * ((height + 1) // 2)
        if pixels.size != size:
            raise ArgumentError(
                f"a frame of {width} x {height} in {layout} has {size} bytes, not {pixels.size}; "
                "check the layout, and give the `stride` if the rows are padded"
            )
        self._pixels: NDArray[np.uint8] = pixels
        self._fields = {
            "width": width,
            "height": height,
            "stride": stride,
            "format": api.FORMATS.index(layout),
            "matrix": c_enum("matrix", matrix, api.MATRICES),
            "full_range": int(full_range),
        }

    def _view(self) -> api.dn_image:
        return api.dn_image(pixels=self._pixels.ctypes.data, read_only=1, **self._fields)
