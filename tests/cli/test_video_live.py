"""Live sources drop frames to keep up and reconnect, and nothing else does. The tests serve on 127.0.0.1 themselves."""

import json

from support.command import DARKNET, REPOSITORY
from support.live_server import LiveServer
from support.videos import DEMO

from cli import test_video_streams as streams

FRAMES = streams.FRAMES
BRIEFLY = "-reconnect_sec", "1"
DSHOW_HOST = r"""
#include <stdlib.h>
#include "cli.h"
int fail(const char *format, ...) { return puts(format), 1; }
int start_ffmpeg(ffmpeg *f, const char *const *argv, child_role role)
{
    char line[256];
    while (fgets(line, sizeof line, stdin))
        f->on_info(f->owner, line);
    return 0;
}
int finish_ffmpeg(ffmpeg *f) { return 1; }
int main(int argc, char **argv)
{
    char device[FFMPEG_LINE_BYTES];
    if (!find_camera(device, atoi(argv[1]), &(video_limits){0}))
        puts(device);
}
"""


class LiveTest(streams.StreamTest):
    def camera(self, scheme, *clips):
        server = LiveServer(scheme, clips)
        self.addCleanup(server.close)
        return server

    def results(self):
        return json.loads(self.read("a.json"))


class Dropping(LiveTest):
    def run_behind(self, source, *flags, **options):
        """Takes no frame for two seconds, in which all of them come."""
        env = self.with_program("ffplay", "sleep 2; cat > /dev/null")
        return self.darknet(*DEMO, source, "-out", "a.json", *streams.ONCE, *flags, env=env, **options)[0]

    def assert_dropped(self, output):
        frames = self.results()
        self.assertEqual((frames[0]["frame_id"], frames[-1]["frame_id"]), (1, FRAMES))
        self.assertLess(len(frames), FRAMES)
        for searched, frame in enumerate(frames, 1):
            self.assertEqual(frame["dropped"], frame["frame_id"] - searched)
            self.assertAlmostEqual(frame["time"], (frame["frame_id"] - 1) / 25)
        self.assertIn(f"{len(frames)} frames were searched, and {FRAMES - len(frames)} dropped", output)

    def test_a_response_without_a_length_is_live(self):
        self.assert_dropped(self.run_behind(self.url(streams.OK + b"\r\n" + self.data)))

    def test_one_with_a_length_is_a_file_even_after_a_redirection(self):
        target = self.url(streams.OK + b"content-length: %d\r\n\r\n" % len(self.data) + self.data)
        self.run_behind(self.url(b"HTTP/1.1 302 Found\r\nLocation: %s\r\n\r\n" % target.encode()))
        self.assertEqual(len(self.result_times()), FRAMES)
        self.assertNotIn("dropped", self.results()[0])

    def test_a_pipe_is_live_only_on_request(self):
        self.run_behind("-", stdin=self.data)
        self.assertEqual(len(self.result_times()), FRAMES)
        self.assert_dropped(self.run_behind("-", "-live", stdin=self.data))


class Reconnecting(LiveTest):
    def test_it_outlasts_a_refusal_and_a_change_of_size(self):
        first, second = map(self.read, self.clips(["1.ts"], ["2.ts", "-s", "128x72"], frames=40))
        for scheme in "http", "rtsp":
            with self.subTest(scheme):
                server = self.camera(scheme, (first, 1.6), (b"", 0), (second, 1.6))
                errors = self.demo(server.url, "-out_filename", "a.mp4", "-reconnect_sec", "4")
                self.assert_has(errors, "reconnecting for up to 4 seconds", "did not come back")
                times = [frame["time"] for frame in self.results()]
                self.assertEqual((server.connections, times), (3, sorted(times)))
                self.assertGreater(self.results()[-1]["frame_id"], 70)
                self.assertEqual(len(self.frame_times("a.mp4")), len(times))
        self.assertIn(b"RTP/AVP/TCP", next(request for request in server.requests if request.startswith(b"SETUP")))

    def test_a_first_connection_is_never_retried(self):
        for scheme in "http", "rtsp":
            server = self.camera(scheme, (b"", 0), (self.data, 0))
            self.assertIn("finds no video", self.demo(server.url, status=1))
            self.assertEqual(server.connections, 1)

    def test_a_stream_that_breaks_within_a_frame_and_stays_away_fails(self):
        server = self.camera("http", (self.data[: len(self.data) // 376 * 188 - 50], 2))
        errors = self.demo(server.url, *BRIEFLY, "-out_filename", "a.mp4", status=1)
        self.assert_has(errors, "cut short", "did not come back within 1 seconds")
        self.assertEqual(len(self.frame_times("a.mp4")), len(self.results()))

    def test_a_recording_is_not_played_for_ever(self):
        data = self.read(self.clip("short.ts", frames=20))
        server = self.camera("http", *[(data, 0.8)] * 5)
        self.demo(server.url)
        self.assertLessEqual(server.connections, 2)

    def test_a_signal_ends_the_wait(self):
        server = self.camera("rtsp", (self.data, 0))
        run = self.start(server.url, "-dont_show", "-quiet", "-reconnect_sec", "1000")
        self.assertIn(b"reconnecting", run.stderr.readline())
        run.terminate()
        self.finish(run, 0)
        self.assertTrue(self.results())

    def test_detect_takes_a_url_and_draws_into_no_file(self):
        url = self.camera("rtsp", (self.data, 0)).url
        output, _ = self.run_program(DARKNET, "detect", url, "-nogpu", "-dont_show", *streams.ONCE)
        self.assertIn("DROPPED:", output)
        self.assertEqual(self.files("predictions*"), [])


class DirectShow(LiveTest):
    def test_a_number_picks_a_camera_from_either_form_of_ffmpegs_list(self):
        cli = REPOSITORY / "examples/cli"
        sources = self.write("host.c", DSHOW_HOST), cli / "support/video/camera.c"
        self.run_program("cc", "-DDARKNET_DSHOW", f"-I{REPOSITORY}", f"-I{cli}", *sources, "-o", "host")
        device = '[dshow] "{}"{}\n[dshow]   Alternative name "@device_{}"\n'.format
        old = "[dshow] DirectShow video devices\n" + device("Cam", "", 0) + device("Cam", "", 1)
        old += "[dshow] DirectShow audio devices\n" + device("Mic", "", 2)
        new = device("video Mic", " (audio)", 2) + device("Cam", " (video)", 0) + device("Cam", " (audio, video)", 1)
        for listing in old, new:
            outputs = [self.run_program("./host", number, stdin=listing.encode())[0] for number in "012"]
            self.assertEqual(outputs[:2], ["video=@device_0\n", "video=@device_1\n"])
            self.assertIn("no camera", outputs[2])
