"""Cuts that the container does not show: in raw streams, in MPEG-TS, and in downloads without a length."""

import shutil

from support.videos import H264, VideoTest

from cli import test_video_streams as streams

CHUNKED = streams.OK + b"Transfer-Encoding: chunked\r\n\r\n"
UNSIZED = streams.OK + b"\r\n"


def cut_within_a_frame(test, name):
    """The file's bytes up to the middle of its largest late packet; in MPEG-TS, in whole transport packets."""
    unit = 188 if name.endswith(".ts") else 1
    packet = max(test.probe(name, "packet")["packets"][15:], key=lambda p: int(p["size"]) * ("pos" in p))
    return test.read(name)[: (int(packet["pos"]) + int(packet["size"]) // 2) // unit * unit]


class Files(VideoTest):
    def test_a_cut_within_a_frame_fails(self):
        for name in self.clips(["a.ts"], ["a.mjpeg"], ["a.h264", *H264], ["b.ts", *H264]):
            with self.subTest(name):
                self.assertEqual(self.demo(name), "")
                cut = self.write(f"cut_{name}", cut_within_a_frame(self, name))
                self.assertIn("cut short", self.demo(cut, status=1))

    def test_a_decoders_message_counts_within_the_outputs_description_but_not_in_a_title(self):
        """A message from another thread gets no prefix if it comes in the middle of a line."""
        damage = "error while decoding MB 3 0"
        name = self.clip("a.mkv", "-metadata", f"title={damage}", "-metadata:s:v", f"title={damage}")
        self.assertEqual(self.demo(name), "")
        log = f"[info] Output #0, nut, to pipe:1:\n[info]   Stream #0:0{damage}"
        env = self.with_program("ffmpeg", f'echo "{log}" >&2; exec {shutil.which("ffmpeg")} "$@"')
        self.assertIn("damaged", self.demo(self.clip("b.mkv"), status=1, env=env))

    def test_a_url_without_its_scheme_keeps_its_password(self):
        errors = self.demo("admin:hunter2@camera/live?token=abc", status=1)
        self.assert_has(errors, "***@camera/live?***", "rtsp://")
        self.assertNotIn("hunter2", errors)


class Downloads(streams.StreamTest):
    def test_a_chunked_response_that_breaks_off_fails(self):
        for name in "clip.ts", self.clip("clip.mkv"):
            part = cut_within_a_frame(self, name)
            for size, end in (len(part), b"\r\n"), (2 * len(part), b""):
                with self.subTest(name=name, size=size):
                    self.assertIn("cut short", self.demo(self.url(CHUNKED + b"%x\r\n" % size + part + end), status=1))

    def test_a_response_without_a_length_must_reach_the_stated_duration(self):
        data = self.read(self.clip("long.mkv", "-g", "10", "-cluster_time_limit", "300", frames=100))
        self.assertEqual(self.demo(self.url(UNSIZED + data), *streams.ONCE), "")
        between_clusters = data.index(b"\x1f\x43\xb6\x75", len(data) // 3)
        self.assertIn("cut short", self.demo(self.url(UNSIZED + data[:between_clusters]), status=1))
