"""For the tests of video: generated clips, and what ffprobe says of them."""

import json
import shutil
import unittest

from support.command import CommandTest

DEMO = ("detector", "demo", "pets.data", "pets.cfg", "pets.weights", "-nogpu")
FRAMES = 30
TIMES = [i / 25 for i in range(FRAMES)]


@unittest.skipUnless(shutil.which("ffmpeg") and shutil.which("ffprobe"), "no ffmpeg")
class VideoTest(CommandTest):
    def ffmpeg(self, *words):
        self.run_program("ffmpeg", "-y", "-v", "error", *words)

    def clip(self, name, *options, size="96x64", rate="25", frames=FRAMES):
        self.ffmpeg("-f", "lavfi", "-i", f"testsrc=s={size}:r={rate}", *options, "-frames:v", str(frames), name)
        return name

    def h264_clip(self, name, *options, **form):
        """With B-frames, and a keyframe in every ten."""
        if "libx264" not in self.run_program("ffmpeg", "-v", "error", "-encoders")[0]:
            self.skipTest("ffmpeg has no libx264")
        return self.clip(name, "-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", "10", *options, **form)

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
