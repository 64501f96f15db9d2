"""Decodes a video file through an ffmpeg child, which no shell starts: each frame once, with its own time."""

from __future__ import annotations

import os
import queue
import re
import subprocess
import threading
from collections.abc import Generator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from ._calls import warn
from ._errors import FormatError, UnsupportedError
from ._yuv import Matrix, YuvFrame

# The frames come on the standard output as I420. The filter showinfo describes each on the standard error first.
FILTERS = "format=yuv420p|yuvj420p,settb=1/1000000,showinfo=checksum=0"

# showinfo writes a line in several calls, and a message of another thread can come between any two, with or without a
# line break or a prefix. So each pattern matches the text of one call, anywhere in a line.
DESCRIPTION = re.compile(r"n: *\d+ pts: *(-?\d+|NOPTS) pts_time:.*? s:(\d+)x(\d+) i:")
FULL_RANGE = "color_range:pc"
MATRIX = re.compile(r" color_space:(bt709|bt2020|)")
MATRICES: dict[str, Matrix] = {"bt709": "bt709", "bt2020": "bt2020", "": "bt601"}
DESCRIPTION_SECONDS = 20  # a frame's description is written before the frame, so this passes only if it is unreadable

# ffmpeg exits with 0 after most errors, so only its messages tell of them.
ERROR = re.compile(r"\[(?:error|fatal|panic)\] (.*)")
LOSS = re.compile(r"partial file|(ended|ends) prematurely|(avi|flv|mj2)\b.*Packet corrupt|I/O error|Input/output error")
DAMAGE = re.compile(r"corrupt decoded frame|[Ee]rror while decoding|Error submitting packet| damaged at |Error at MB")


@dataclass
class Description:
    seconds: float
    width: int
    height: int
    matrix: Matrix = "bt601"
    full_range: bool = False


class Messages:
    """What ffmpeg writes to its standard error. A thread reads that, so that ffmpeg never waits for us there."""

    def __init__(self) -> None:
        self.frames: queue.SimpleQueue[Description] = queue.SimpleQueue()
        self.first_error = ""
        self.has_lost_frames = False

    def read(self, stream: IO[bytes]) -> None:
        """Before the stream mapping, an [info] line can hold the file's name or metadata, and is not searched."""
        frame, is_decoding = None, False
        with stream:
            for line in (raw.decode(errors="replace") for raw in stream):
                is_decoding |= line.startswith("[info] Stream mapping:")
                if not is_decoding and "[info]" in line:
                    continue
                if match := DESCRIPTION.search(line):
                    microseconds = 0 if match[1] == "NOPTS" else int(match[1])
                    frame = Description(microseconds / 1e6, int(match[2]), int(match[3]))
                if frame and FULL_RANGE in line:
                    frame.full_range = True
                if frame and (match := MATRIX.search(line)):
                    frame.matrix = MATRICES[match[1]]
                    self.frames.put(frame)
                self.note(line, has_started=frame is not None)

    def note(self, line: str, has_started: bool) -> None:
        """A recording that starts between keyframes has decoding errors before its first frame. They lose nothing."""
        self.has_lost_frames |= bool(LOSS.search(line) or (has_started and DAMAGE.search(line)))
        if not self.first_error and (error := ERROR.search(line)):
            self.first_error = "".join(filter(str.isprintable, error[1]))


@cache
def fps_mode_option() -> str:
    """-fps_mode came with ffmpeg 5.1, and -vsync went with 9."""
    words = ["ffmpeg", "-v", "quiet", "-vsync", "passthrough", "-version"]
    probe = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return "-fps_mode" if probe.returncode else "-vsync"


def start_ffmpeg(path: Path) -> subprocess.Popen[bytes]:
    """After "file:", a name is no option or protocol. In a session of its own, ffmpeg does not get our Ctrl-C."""
    try:
        words = ["ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-v", "repeat+level+info"]
        words += ["-protocol_whitelist", "file", "-i", f"file:{path}", "-an", "-sn", "-dn", "-vf", FILTERS]
        words += [fps_mode_option(), "passthrough", "-enc_time_base", "1:1000000", "-dts_delta_threshold", "3600"]
        words += ["-max_error_rate", "1", "-map_metadata", "-1", "-map_chapters", "-1", "-f", "rawvideo", "pipe:1"]
        return subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "AV_LOG_FORCE_NOCOLOR": "1"},
            start_new_session=True,
        )
    except OSError as error:
        raise UnsupportedError(
            f"video needs the program ffmpeg, which cannot be started: {error.strerror}; install it from ffmpeg.org"
        ) from None


def read_video(path: Path) -> Generator[tuple[YuvFrame, float], None, None]:
    """Gives each frame, and its seconds since the first. ffmpeg scales all to the size of the first."""
    messages, process = Messages(), start_ffmpeg(path)
    assert process.stdout
    first, seconds = None, 0.0
    try:
        reader = threading.Thread(target=messages.read, args=(process.stderr,), daemon=True)
        reader.start()
        while start := process.stdout.read(1):
            try:
                frame = messages.frames.get(timeout=DESCRIPTION_SECONDS)
            except queue.Empty:
                raise UnsupportedError(
                    f"{path}: ffmpeg does not describe its frames; it must be 4.4 or later"
                ) from None
            first = first or frame
            width, height = first.width, first.height
            pixels = bytearray(width * height + 2 * ((width + 1) // 2) * ((height + 1) // 2))
            pixels[0] = start[0]
            if process.stdout.readinto(memoryview(pixels)[1:]) < len(pixels) - 1:  # type: ignore[attr-defined]
                messages.has_lost_frames = True
                break
            seconds = round(frame.seconds - first.seconds, 6)
            yield YuvFrame(pixels, width, height, "i420", matrix=frame.matrix, full_range=frame.full_range), seconds
        has_failed = process.wait() != 0
        reader.join()
    finally:
        process.kill()
        process.stdout.close()
        process.wait()
    cause = f"; ffmpeg says: {messages.first_error}" if messages.first_error else ""
    if not first:
        raise FormatError(f"{path}: ffmpeg finds no video there{cause}")
    if has_failed or messages.has_lost_frames:
        raise FormatError(f"{path}: it is cut short or damaged, and its last frame is at {seconds:.2f} seconds{cause}")
    if messages.first_error:
        warn(f"{path}: ffmpeg says: {messages.first_error}")
