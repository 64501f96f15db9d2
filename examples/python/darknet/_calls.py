"""Calls the library without losing or delaying Ctrl-C. ctypes releases the GIL for every call.

Python runs signal handlers on the main thread, between two bytecodes, and ctypes discards any exception that is raised
in a callback. So the hooks are C functions, which run no bytecode: `log` queues its line for after the call, and
`should_stop` reads a flag. A long call runs on a worker thread, while the main thread waits and can set that flag.
"""

from __future__ import annotations

import _thread
import ctypes
import logging
import operator
import os
import queue
import threading
from typing import Any, Callable, TypeVar

from . import _api as api
from ._errors import BY_STATUS, StoppedError

Result = TypeVar("Result")

POLL_SECONDS = 0.05  # a wait does not end for Ctrl-C on Windows, nor for a signal that another thread receives
STOP_SECONDS = 0.5  # how long an interrupted caller waits for its job to stop

logger = logging.getLogger("darknet")


class Job:
    """A long call on a worker thread."""

    def __init__(self) -> None:
        self.should_stop = False
        self.results: list[Any] = []  # what the call returned, once it has
        self.errors: list[BaseException] = []  # or what it raised
        self.process = os.getpid()
        self.running = threading.Lock()  # held until the call has ended
        self.running.acquire()

    def run(self, work: Callable[[], object]) -> None:
        JOBS.add(self)
        STATE.thread.job = self
        try:
            self.results.append(work())
        except StoppedError:
            pass
        except BaseException as error:
            if self.should_stop:  # nobody is left to raise it
                warn(f"an interrupted call has failed: {error}")
            else:
                self.errors.append(error)
        finally:
            JOBS.discard(self)
            self.running.release()

    def wait(self, seconds: float) -> bool:
        """Says whether the call has ended."""
        return bool(self.results or self.errors) or self.running.acquire(timeout=seconds)


JOBS: set[Job] = set()  # those that are running
NO_JOB = Job()


class ThreadState(threading.local):
    job = NO_JOB


class HookState(queue.SimpleQueue):  # type: ignore[type-arg]
    """The hooks' `user`: a queue of warnings, with the job of whichever thread asks."""

    thread = ThreadState()


STATE = HookState()
HOOKS = ctypes.pointer(
    api.dn_hooks(
        log=api.Log(queue.SimpleQueue.put),
        should_stop=api.ShouldStop(operator.attrgetter("thread.job.should_stop")),
        user=STATE,
    )
)


def should_stop() -> bool:
    """Whether the caller of this thread's job has been interrupted."""
    return STATE.thread.job.should_stop


def warn(line: str) -> None:
    STATE.put(line.encode())
    log_warnings()


def log_warnings() -> None:
    """Passes the queued warnings to the logger. A worker thread leaves that to its caller."""
    while not STATE.empty() and STATE.thread.job is NO_JOB:
        try:
            line = STATE.get_nowait()
        except queue.Empty:  # another thread has taken it
            return
        logger.warning(line.decode(errors="replace"))


def call(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function that ends in a dn_error, and raises its failure."""
    error = api.dn_error()
    try:
        status = function(*arguments, error)
    finally:
        log_warnings()
    if status:
        raise BY_STATUS[api.STATUSES[status]](error.message.decode(errors="replace"))


def start(job: Job, work: Callable[[], object]) -> bool:
    """Says whether a thread could be had. threading.Thread would not do, as its finalizers run bytecode."""
    try:
        _thread.start_new_thread(job.run, (work,))
    except RuntimeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # a signal handler has raised it
            raise
        return False
    return True


def run_interruptibly(work: Callable[[], Result]) -> Result:
    """Returns work(), or raises a signal handler's exception within STOP_SECONDS.

    Work that cannot stop so soon ends in the background. So it must take its own locks, and own what it uses.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    job = Job()
    try:
        if not start(job, work):
            return work()
        while not job.wait(POLL_SECONDS):
            log_warnings()
    except BaseException:
        job.should_stop = True
        job.wait(STOP_SECONDS)
        raise
    finally:
        log_warnings()
    if job.errors:
        raise job.errors.pop()
    result: Result = job.results.pop()
    return result


def wait_for_jobs() -> None:
    for job in JOBS.copy():
        while job.process == os.getpid() and job in JOBS:
            job.running.acquire(timeout=POLL_SECONDS)
    log_warnings()
