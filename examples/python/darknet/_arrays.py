"""Runs an ONNX model on raw arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _api as api
from ._calls import call
from ._errors import ArgumentError
from ._library import library


def shape_of(array: api.dn_array) -> tuple[int, ...]:
    return tuple(array.shape[: array.rank])


def dtype_of(array: api.dn_array) -> np.dtype[Any]:
    """float32 stands for the types that NumPy lacks, such as bfloat16."""
    name = array.type.decode()
    return np.dtype(name if name.startswith(("int", "uint", "bool")) or name in ("float16", "float64") else "float32")


def as_items(given: ArrayLike, declared: api.dn_array) -> NDArray[np.float32]:
    """An input's values as floats, with a row for each item of the batch."""
    values, shape, name = np.asarray(given), shape_of(declared), declared.name.decode(errors="replace")
    if values.ndim != len(shape) or values.shape[1:] != shape[1:] or not values.size or values.size % declared.count:
        raise ArgumentError(f"the input {name!r} takes {shape} for each item of the batch, not {values.shape}")
    if values.dtype.kind == "f" and dtype_of(declared).kind != "f":
        raise ArgumentError(f"the input {name!r} takes {dtype_of(declared)}, not {values.dtype}")
    floats = np.ascontiguousarray(values, np.float32)
    if values.dtype.kind in "iu" and (floats.astype(values.dtype) != values).any():
        raise ArgumentError(f"the input {name!r} is too large, as models run in floats; integers up to 2**24 are exact")
    return floats.reshape(-1, declared.count)


def read_output(net: ctypes.c_void_p, index: int, item: int) -> NDArray[Any]:
    array = api.dn_array()
    call(library.dn_net_output, net, index, item, array)
    values: NDArray[np.float32] = np.empty(shape_of(array), np.float32)
    ctypes.memmove(values.ctypes.data, array.values, values.nbytes)
    return values.astype(dtype_of(array), copy=False)


def join_items(items: Sequence[NDArray[Any]], may_be_constant: bool) -> NDArray[Any]:
    """Joins them along the first axis. A constant that has no axis for the batch is given once."""
    first = items[0]
    is_constant = may_be_constant and first.shape[:1] != (1,) and all(np.array_equal(one, first) for one in items)
    if len(items) == 1 or is_constant:
        return first
    if any(one.shape[1:] != first.shape[1:] for one in items):
        raise ArgumentError("an output has another shape for each item of the batch; run them one at a time")
    return np.concatenate([np.atleast_1d(one) for one in items])


def output_layers(net: ctypes.c_void_p) -> list[api.dn_layer]:
    """The layers that stand for an ONNX model's outputs, in their order. A cfg has none."""
    layers = (library.dn_net_layer(net, index).contents for index in range(library.dn_net_info(net).contents.layers))
    return [layer for layer in layers if layer.type == b"output"]


def forward_onnx(net: ctypes.c_void_p, given: Sequence[ArrayLike]) -> dict[int, NDArray[Any]]:
    """An input that holds one item serves the whole batch."""
    inputs = [as_items(one, library.dn_net_input(net, index).contents) for index, one in enumerate(given)]
    count = max(len(items) for items in inputs)
    if any(len(items) not in (1, count) for items in inputs):
        raise ArgumentError(f"each input must hold one item of the batch, or all {count}")
    for index, items in enumerate(inputs):
        batch = np.ascontiguousarray(np.broadcast_to(items, (count, items.shape[1])))
        call(library.dn_net_write, net, index, batch.ctypes.data, count)
    call(library.dn_forward, net, None, count)
    items_differ = any(bool((items[1:] != items[0]).any()) for items in inputs)
    return {
        index: join_items(
            [read_output(net, index, item) for item in range(count)], items_differ and layer.output.channels > 0
        )
        for index, layer in enumerate(output_layers(net))
    }
