"""Owns the library's objects: networks, datasets, trainers and so on.

Python discards an exception that is raised in a finalizer, KeyboardInterrupt included, and a signal handler can raise
at any bytecode. So the finalizers here are built from C functions alone, and run no bytecode.
"""

from __future__ import annotations

import atexit
import ctypes
import operator
import os
import threading
import weakref
from functools import partial
from typing import Any, Callable, TypeVar

from ._calls import call, run_interruptibly, wait_for_jobs
from ._errors import ArgumentError

Result = TypeVar("Result")
Self = TypeVar("Self", bound="Closable")


class Allocation:
    """A pointer that is freed with its last reference, before the allocation and the memory that it uses."""

    def __init__(
        self, free: Callable[[ctypes.c_void_p], None], dependency: Allocation | None, borrowed: object
    ) -> None:
        self.pointer = ctypes.c_void_p()
        self.free = partial(free, self.pointer)
        self.dependency = dependency
        self.borrowed = borrowed

    __del__ = property(operator.attrgetter("free"))


# The garbage collector finalizes the members of a reference cycle in any order, so it could free a dataset under its
# trainer. An allocation in this table is never part of such garbage.
ALLOCATIONS: dict[weakref.ref[Handle], Allocation] = {}


class Handle:
    """One of the library's objects. Hold `lock` while using `pointer`, so that threads take turns."""

    def __init__(
        self, free: Callable[[ctypes.c_void_p], None], dependency: Handle | None = None, borrowed: object = None
    ) -> None:
        self._allocation: Allocation = Allocation(free, dependency._allocation if dependency else None, borrowed)
        self._lock = threading.RLock()
        self._process = os.getpid()
        ALLOCATIONS[weakref.ref(self, ALLOCATIONS.pop)] = self._allocation

    def load(self, function: Callable[..., int], *arguments: Any) -> None:
        """Fills the handle with a _load or _clone function."""
        call(function, self._allocation.pointer, *arguments)

    @property
    def lock(self) -> threading.RLock:
        if self._process != os.getpid():
            raise ArgumentError("this was loaded before a fork, which its threads did not survive; load it again here")
        return self._lock

    @property
    def pointer(self) -> ctypes.c_void_p:
        if not self._allocation.pointer:
            raise ArgumentError("this object is closed")
        return self._allocation.pointer

    def run(self, work: Callable[[ctypes.c_void_p], Result]) -> Result:
        """Calls work(pointer) under the lock, in such a way that a signal does not have to wait for it."""
        lock = self.lock

        def locked_work() -> Result:
            with lock:
                return work(self.pointer)

        # A signal handler or a log handler may call us while this thread holds the lock.
        if lock._is_owned():  # type: ignore[attr-defined]
            return locked_work()
        return run_interruptibly(locked_work)

    def close(self) -> None:
        if self._process != os.getpid():
            return
        allocation = self._allocation
        with self._lock:
            pointer = ctypes.c_void_p(allocation.pointer.value)
            allocation.pointer.value = None
            allocation.free.func(pointer)
            allocation.dependency = None


@atexit.register
def close_all() -> None:
    """Lets interrupted calls end, and then frees the newest object first: a trainer before its dataset."""
    wait_for_jobs()
    for reference in reversed(ALLOCATIONS.copy()):
        handle = reference()
        if handle:
            handle.close()


class Closable:
    _handle: Handle

    def close(self) -> None:
        """Frees the memory and the threads now, rather than when the object is collected."""
        self._handle.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
