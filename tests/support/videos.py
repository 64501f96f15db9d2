"""For the tests of video: generated clips, and what ffprobe says of them."""

import json
import shutil
import subprocess
import tempfile
import unittest
from functools import cache
from pathlib import Path

from support.command import CommandTest

DEMO = ("detector", "demo", "pets.data", "pets.cfg", "pets.weights", "-nogpu")
FRAMES = 30
TIMES = [i / 25 for i in range(FRAMES)]
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", "10")  # with B-frames, and a keyframe in every ten


@cache
def made_by_ffmpeg(words, stdin=b""):
    """The names and bytes of the files that ffmpeg writes. Starting it costs far more than a clip does, so the tests
    share their clips, and ask for several at once."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["ffmpeg", "-v", "error", *words], cwd=folder, input=stdin, check=True)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@cache
def encoders():
    return subprocess.run(["ffmpeg", "-v", "error", "-encoders"], capture_output=True, text=True, check=True).stdout


@unittest.skipUnless(shutil.which("ffmpeg") and shutil.which("ffprobe"), "no ffmpeg")
class VideoTest(CommandTest):
    def ffmpeg(self, *words):
        self.run_program("ffmpeg", "-y", "-v", "error", *words)

    def generate(self, source, outputs, stdin=b""):
        """Each output is a name and its options. Gives the names."""
        words = *source, *(word for name, *options in outputs for word in (*options, Path(name).name))
        if "libx264" in words and "libx264" not in encoders():
            self.skipTest("ffmpeg has no libx264")
        files = made_by_ffmpeg(words, stdin)
        return [self.write(name, files[Path(name).name]) for name, *_ in outputs]

    def clips(self, *outputs, size="96x64", rate="25", frames=FRAMES):
        source = "-f", "lavfi", "-i", f"testsrc=s={size}:r={rate}"
        return self.generate(source, [(*output, "-frames:v", str(frames)) for output in outputs])

    def clip(self, *output, **form):
        return self.clips(output, **form)[0]

    def encode(self, frames, *outputs):
        """The frames are PPM images."""
        return self.generate(("-f", "ppm_pipe", "-i", "-"), outputs, b"".join(frames))

    def probe(self, name, entries):
        words = "ffprobe", "-v", "error", "-select_streams", "v", "-show_entries", entries, "-of", "json", name
        output, errors = self.run_program(*words)
        self.assertEqual(errors, "")
        return json.loads(output)

    def frame_times(self, name):
        times = [float(f["best_effort_timestamp_time"]) for f in self.probe(name, "frame")["frames"]]
        return [round(time - times[0], 3) for time in times]

    def result_times(self):
        frames = json.loads(self.read("a.json"))
        self.assertEqual([frame["frame_id"] for frame in frames], list(range(1, len(frames) + 1)))
        return [round(frame["time"], 3) for frame in frames]

    def demo(self, source, *flags, **options):
        """Writes a.json, and gives the errors."""
        return self.darknet(*DEMO, source, "-dont_show", "-out", "a.json", *flags, **options)[1]

    def assert_whole_outputs(self):
        """a.json and a.mp4 have the same frames, of which there are some. Gives their number."""
        times = self.result_times()
        self.assertEqual(self.frame_times("a.mp4"), times)
        self.assertEqual(self.files(".*"), [])
        return len(times)
