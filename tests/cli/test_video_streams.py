"""Streams that break or stall, programs that stall, and credentials. The tests serve on 127.0.0.1 themselves."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

from support.command import DARKNET, CommandTest
from support.videos import DEMO, H264, VideoTest

FRAMES = 100
OK = b"HTTP/1.1 200 OK\r\n"
ONCE = "-reconnect_sec", "0"
IMPATIENT = {"DARKNET_STALL_SECONDS": "1"}
PATIENT = {"DARKNET_STALL_SECONDS": "1000"}


def with_length(data, length):
    return OK + b"Content-Length: %d\r\n\r\n" % length + data


class StreamTest(VideoTest):
    def setUp(self):
        super().setUp()
        self.data = self.read(self.clip("clip.ts", frames=FRAMES))
        self.requests = []
        self.has_request = threading.Event()
        self.has_hung_up = threading.Event()

    def serve(self, response, stalls=False):
        """Gives the host and port of a server with one answer to every request."""
        listener = socket.create_server(("127.0.0.1", 0))

        def answer():
            with contextlib.suppress(OSError), listener:
                while True:
                    client, _ = listener.accept()
                    with contextlib.suppress(OSError), client:
                        self.requests.append(client.recv(4096))
                        self.has_request.set()
                        client.sendall(response)
                        if stalls:
                            client.recv(1)
                    self.has_hung_up.set()

        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=answer, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    def last_frame(self):
        """The number and the time of the last result. A live source may have dropped frames before it."""
        frame = json.loads(self.read("a.json"))[-1]
        return frame["frame_id"], round(frame["time"], 3)

    def url(self, response, stalls=False):
        return f"http://{self.serve(response, stalls)}/live"

    def stalling_url(self):
        return self.url(with_length(self.data, 2 * len(self.data)), stalls=True)

    def start(self, source, *flags, env=PATIENT):
        words = DARKNET, *DEMO, source, "-out", "a.json", "-out_filename", "a.mp4", *flags
        run = subprocess.Popen(
            words, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | env
        )
        self.addCleanup(run.kill)
        return run

    def finish(self, run, status):
        errors = run.communicate(timeout=100)[1].decode()
        self.assertEqual(run.returncode, status, errors)
        return errors


class Downloads(StreamTest):
    def test_a_whole_response_succeeds_with_or_without_a_length(self):
        chunks = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(self.data), self.data)
        for response in with_length(self.data, len(self.data)), OK + b"\r\n" + self.data, OK + chunks:
            with self.subTest(response[:40]):
                self.assertEqual(self.demo(self.url(response), *ONCE), "")
                self.assertEqual(self.last_frame(), (FRAMES, 3.96))

    def test_a_broken_download_fails_and_keeps_the_results_so_far(self):
        half = self.data[: len(self.data) // 376 * 188]
        errors = self.demo(self.url(with_length(half, len(self.data))), "-out_filename", "a.mp4", status=1)
        self.assertIn("cut short", errors)
        self.assertIn(self.assert_whole_outputs(), range(20, 80))

    def test_a_stream_that_is_joined_long_before_a_keyframe_succeeds(self):
        data = self.read(self.clip("long.ts", *H264, "-g", "80", "-sc_threshold", "0", frames=FRAMES))
        start = int(self.probe("long.ts", "packet")["packets"][3]["pos"])
        self.demo(self.url(OK + b"\r\n" + data[start:]), *ONCE)
        self.assertEqual(self.last_frame()[0], 20)


class Stalls(StreamTest):
    def with_encoder(self, script):
        return self.with_program(
            "ffmpeg", f'case "$*" in *pipe:0*) {script};; esac; exec {shutil.which("ffmpeg")} "$@"'
        )

    def test_a_stalled_stream_obeys_the_time_limit(self):
        self.finish(self.start(self.stalling_url(), "-dont_show", "-time_limit_sec", "3"), 0)
        self.assert_whole_outputs()
        self.assertTrue(self.has_hung_up.wait(100))

    def test_a_stalled_stream_obeys_signals(self):
        for number in signal.SIGINT, signal.SIGTERM:
            run = self.start(self.stalling_url(), "-dont_show")
            run.stdout.readline()
            run.send_signal(number)
            self.finish(run, 0)
            self.assert_whole_outputs()

    def test_a_stalled_stream_ends_in_an_error(self):
        errors = self.finish(self.start(self.stalling_url(), "-dont_show", env={"DARKNET_STALL_SECONDS": "2"}), 1)
        self.assertIn("no frame has come for 2 seconds", errors)
        self.assert_whole_outputs()

    def test_a_stall_before_the_first_frame_leaves_earlier_results(self):
        self.write("a.json", "earlier")
        run = self.start(self.url(b"", stalls=True))
        self.has_request.wait(100)
        run.terminate()
        self.assertIn("before the signal", self.finish(run, 1))
        run = self.start(self.url(b"", stalls=True), "-time_limit_sec", "1")
        self.assertIn("before the time limit", self.finish(run, 1))
        os.mkfifo(self.folder / "pipe.ts")
        self.assertIn("no frame has come", self.finish(self.start("pipe.ts", env=IMPATIENT), 1))
        self.assertEqual((self.read("a.json"), self.files("a.mp4")), (b"earlier", []))

    def test_ffmpeg_ends_when_the_command_is_killed(self):
        run = self.start(self.url(b"", stalls=True))
        self.has_request.wait(100)
        run.kill()
        self.finish(run, -signal.SIGKILL)
        self.assertTrue(self.has_hung_up.wait(100))

    def test_a_stalled_encoder_fails_and_leaves_the_earlier_video(self):
        self.write("a.mp4", "earlier")
        stalled = self.with_encoder("sleep 1000")
        for flags, env in ((), IMPATIENT), (("-time_limit_sec", ".1"), PATIENT):
            self.assertIn("stalled", self.finish(self.start("clip.ts", "-dont_show", *flags, env=stalled | env), 1))
            self.assertEqual((self.read("a.mp4"), self.files(".*")), (b"earlier", []))
            self.assertTrue(self.result_times())

    def test_a_slow_encoder_is_waited_for(self):
        compute = "n=0; while [ $n -lt 10000 ]; do n=$((n + 1)); done"
        slow = self.with_encoder(f"for step in 1 2 3 4 5 6 7 8 9 10; do sleep .2; {compute}; done")
        self.finish(self.start("clip.ts", "-dont_show", env=slow | IMPATIENT), 0)
        self.assertEqual(self.assert_whole_outputs(), FRAMES)

    def test_the_video_is_whole_if_the_encoder_gets_sigterm_too(self):
        if not os.path.exists(f"/proc/{os.getpid()}/task/{os.getpid()}/children"):
            self.skipTest("the system does not list a process's children")
        run = self.start(self.stalling_url(), "-dont_show")
        run.stdout.readline()
        with open(f"/proc/{run.pid}/task/{run.pid}/children") as children:
            for process in run.pid, *map(int, children.read().split()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGTERM)
        self.finish(run, 0)
        self.assert_whole_outputs()

    def test_a_stalled_window_holds_up_neither_the_run_nor_its_end(self):
        stalled = self.with_program("ffplay", "sleep 1000")
        self.assertIn("no window", self.finish(self.start("clip.ts", env=stalled | IMPATIENT), 0))
        self.assertEqual(self.assert_whole_outputs(), FRAMES)
        self.finish(self.start("clip.ts", "-time_limit_sec", ".1", env=stalled | PATIENT), 0)
        self.assertLess(self.assert_whole_outputs(), FRAMES)


class Credentials(StreamTest):
    def test_no_output_has_them_but_the_server_gets_them(self):
        host = self.serve(with_length(self.data, len(self.data)))
        flags = "-dont_show", "-out", "a.csv", "-json_file_output", "a.json", "-out_filename", "a.mkv"
        output, errors = self.darknet(*DEMO, f"http://admin:p@hunter2@{host}/live?token=hunter3", *flags)
        self.assertIn(f'"http://***@{host}/live?***"'.encode(), self.read("a.csv"))
        self.assertIn(b"GET /live?token=hunter3 ", self.requests[0])
        for text in output.encode(), errors.encode(), *map(self.read, ("a.csv", "a.json", "a.mkv")):
            self.assertNotRegex(text, b"admin|hunter")

    def test_ffmpegs_errors_are_shown_without_them(self):
        host = self.serve(b"HTTP/1.1 404 No hunter2 or hunter3\r\n\r\n")
        for url in (
            f"http://admin:hunter2@{host}/live",
            f"http://admin:hunt%65r2 '\x1b@{host}/live?key=hunter3 hunter4",
            f"http://{host}/user=admin&password=hunter2",
            f"http://{host}/live?user=admin@home&password=hunter2",
            f"http://admin:hunter2@{host}/{'long' * 300}",
        ):
            with self.subTest(url[:60]):
                errors = self.demo(url, status=1)
                self.assertRegex(errors, "ffmpeg says: .*(404|long)")
                self.assertNotRegex(errors, "admin|hunt")


class CredentialsInMessages(CommandTest):
    """None of these commands opens a connection."""

    def test_a_url_in_any_message_loses_its_secrets(self):
        for url, shown in (
            ("ftp://admin:hunter2@127.0.0.1/a", "ftp://***@127.0.0.1/a: "),
            ("ftp://admin:a/b#c d@hunter2@127.0.0.1/a", "ftp://***"),
            ("ftp://admin:a?hunter2@127.0.0.1/a", "ftp://***: "),
            ("ftp://127.0.0.1:21/a?key=hunter2", "ftp://127.0.0.1:21/a?***: "),
            ("ftp://127.0.0.1/a/user=admin_password=hunter2", "ftp://127.0.0.1/a/***: "),
            ("ftp://[::1]:21/plain", "ftp://[::1]:21/plain: "),
        ):
            self.assertIn(shown, self.darknet(*DEMO, url, status=1)[1])
            for words in (*DEMO, url), (url,), ("detect", url), ("detect", "-c", url), ("detect", f"-url={url}"):
                with self.subTest(words):
                    self.assertNotRegex("".join(self.darknet(*words, status=1)), "admin|hunter")
