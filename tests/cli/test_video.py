"""Video through ffmpeg, on generated clips."""

import json
import os
import shutil
import signal
import subprocess
import unittest

from support.command import DARKNET, SPOTTER_CFG, CommandTest, spots, spotter_weights
from support.videos import made_by_ffmpeg

MODEL = ("spot.cfg", "spot.weights", "-nogpu")
FRAMES = 20


class WithoutFfmpeg(CommandTest):
    def test_the_message_says_how_to_get_it(self):
        _, errors = self.darknet("detect", self.write("a.mp4", "x"), env={"PATH": str(self.folder)}, status=1)
        self.assert_has(errors, "needs the program ffmpeg", "install")

    def test_a_folder_of_videos_and_piped_paths_get_advice(self):
        self.write("clips/a.m2ts", "x")
        self.assert_refused(["detect", "clips"], "clips/a.m2ts")
        self.assertIn("leave `-` out", self.darknet("detect", "-", stdin=b"a.ppm\n", status=1)[1])

    def test_tracking_needs_a_video(self):
        self.assert_refused(["detect", "a.ppm", "-track"], "-track", "video")


@unittest.skipUnless(shutil.which("ffmpeg") and shutil.which("ffprobe"), "no ffmpeg")
class Video(CommandTest):
    def setUp(self):
        """One spot moves right, and is hidden in frames 8 and 9. Another joins it in frame 12, and stands still."""
        super().setUp()
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        self.write("spot.names", "spot\n")
        self.write("spot.data", "names=spot.names\n")
        self.frames = [
            spots(64, 64, [(4 + 2 * i, 8)] * (i not in (8, 9)) + [(8, 44)] * (i >= 12)) for i in range(FRAMES)
        ]
        self.encode("clip.mkv", self.frames)

    def encode(self, name, frames):
        words = "-f", "ppm_pipe", "-framerate", "25/2", "-i", "-", "-c:v", "ffv1", name
        self.write(name, made_by_ffmpeg(words, b"".join(frames))[name])

    def describe(self, name):
        entries = "stream=width,height,r_frame_rate,nb_read_frames"
        words = "ffprobe", "-v", "error", "-count_frames", "-show_entries", entries, "-of", "csv=p=0", f"file:{name}"
        return self.run_program(*words)[0].strip()

    def test_wide_pixels_and_the_colour_matrix_reach_the_drawn_video(self):
        self.run_program("ffmpeg", "-v", "error", "-i", "clip.mkv", "-vf", "setsar=4/3", "-c:v", "ffv1", "wide.mkv")
        self.darknet("detect", *MODEL, "wide.mkv", "-dont_show", "-out_filename", "drawn.mp4")
        words = "-v", "error", "-show_entries", "stream=sample_aspect_ratio,color_space", "-of", "csv=p=0"
        self.assertEqual(self.run_program("ffprobe", *words, "drawn.mp4")[0].strip(), "4:3,smpte170m")

    def test_formats_with_rigid_codecs_take_any_size_and_rate(self):
        for name in ("drawn.3gp", "drawn.mpg", "drawn.ts"):
            self.darknet("detect", *MODEL, "clip.mkv", "-dont_show", "-out_filename", name)
            self.assertRegex(self.describe(name), f"^64,64,.*,{FRAMES}")

    def test_an_ffmpeg_without_fps_mode_gets_vsync(self):
        refusal = "echo \"[error] Unrecognized option 'fps_mode'.\" >&2; exit 1"
        env = self.with_program("ffmpeg", f'echo "$*" >> calls\ncase "$*" in *-fps_mode*) {refusal};; esac\nexit 1')
        errors = self.darknet("detect", *MODEL, "clip.mkv", env=env, status=1)[1]
        self.assertNotIn("fps_mode", errors)
        self.assertRegex(self.read("calls"), rb"\A.*-fps_mode passthrough.*\n.*-vsync passthrough.*\n\Z")

    def test_a_moving_object_keeps_its_id(self):
        self.darknet("detect", *MODEL, "clip.mkv", "-track", "-dont_show", "-out", "a.json")
        tracks = {}
        for i, frame in enumerate(json.loads(self.read("a.json"))):
            self.assertEqual((frame["frame_id"], frame["time"], frame["frame_rate"]), (i + 1, i / 12.5, 12.5))
            for found in frame["objects"]:
                tracks.setdefault(found["track_id"], {})[i] = found["relative_coordinates"]["center_x"] * 64
        self.assertEqual(list(tracks), [0, 1, 2])
        self.assertEqual(list(tracks[0]), [0, 1, 12, 13])  # until it is confirmed
        self.assertEqual(list(tracks[1]), [i for i in range(2, FRAMES) if i not in (8, 9)])
        self.assertEqual(list(tracks[2]), list(range(14, FRAMES)))
        for i, x in tracks[1].items():
            self.assertAlmostEqual(x, 8 + 2 * i, delta=2)
        self.assertEqual(self.describe("predictions.mp4"), f"64,64,25/2,{FRAMES}")

    def test_demo_has_darknets_flags_and_lines(self):
        flags = "-prefix", "f", "-json_file_output", "a.json", "-out_filename", "a.avi", "-s", "1", "-ext_output"
        output, _ = self.darknet("detector", "demo", "spot.data", *MODEL, "clip.mkv", *flags)
        self.assertRegex(output, r"\AObjects:\n\nspot: \d+%\t\(left_x.*\n\nFPS:[\d.]+ \t AVG_FPS:[\d.]+\nObjects:")
        self.assertEqual(len(self.files("f_000000??.jpg")), FRAMES)
        first, second, third, *_ = (frame["objects"] for frame in json.loads(self.read("a.json")))
        self.assertEqual(first, second)
        self.assertNotEqual(second, third)
        self.assertEqual(self.describe("a.avi"), f"64,64,25/2,{FRAMES}")

    def test_the_window_gets_the_exact_colours_and_odd_sizes_are_encoded(self):
        pixels = bytes(range(3 * 7 * 5))
        self.encode("odd.mkv", [b"P6\n7 5\n255\n" + pixels] * 2)
        words = "detect", *MODEL, "odd.mkv", "-dont_draw", "-out", "odd.mp4"
        self.darknet(*words, env=self.with_program("ffplay", "cat > shown"))
        self.assertEqual(self.read("shown"), pixels * 2)
        self.assertEqual(self.describe("odd.mp4"), "8,6,25/2,2")

    def test_closing_the_window_ends_the_run_but_its_failure_does_not(self):
        words = "detect", *MODEL, "clip.mkv", "-dont_draw"
        self.assertLess(self.darknet(*words, env=self.with_program("ffplay", "exit 0"))[0].count("Objects:"), FRAMES)
        output, errors = self.darknet(*words, env=self.with_program("ffplay", "exit 1"))
        self.assertEqual(output.count("Objects:"), FRAMES)
        self.assertIn("no window", errors)

    def test_ctrl_c_leaves_whole_files(self):
        words = DARKNET, "detect", *MODEL, "clip.mkv", "-out", "a.json"
        env = self.with_program(
            "ffplay", "read -r go < gate; cat > /dev/null"
        )  # holds the run up until the signal has come
        os.mkfifo(self.folder / "gate")
        with subprocess.Popen(words, cwd=self.folder, stdout=subprocess.PIPE, env=env, start_new_session=True) as run:
            run.stdout.readline()
            os.killpg(run.pid, signal.SIGINT)
            self.write("gate", "go\n")
            run.communicate()
        self.assertEqual(run.returncode, -signal.SIGINT)
        count = len(json.loads(self.read("a.json")))
        self.assertLess(count, FRAMES)
        self.assertEqual(self.describe("predictions.mp4"), f"64,64,25/2,{count}")

    def test_a_name_is_never_an_option_a_protocol_or_a_command(self):
        for name in "concat:clip.mkv|clip.mkv", "$(touch ran) '%d.mkv", "./-i.mkv":
            self.write(name, self.read("clip.mkv"))
            output, _ = self.darknet("detect", *MODEL, name, "-dont_show", "-out_filename=-y:pipe:1.mp4")
            self.assertEqual(output.count("Objects:"), FRAMES)
        self.assertEqual(self.files("-y*") + self.files("ran"), ["-y:pipe:1.mp4"])

    def test_bad_files_are_named(self):
        words = "detect", *MODEL, "-dont_show"
        self.assert_refused([*words, "absent.mp4"], "absent.mp4")
        self.assert_refused([*words, "clip.mkv", "-out_filename", "./clip.mkv"], "would replace")
        self.assertIn("bad.mp4: ffmpeg finds no video", self.darknet(*words, self.write("bad.mp4", "x"), status=1)[1])
        errors = self.darknet(*words, "clip.mkv", "-out_filename", "absent/a.mp4", status=1)[1]
        self.assertIn("absent/a.mp4", errors)

    def test_no_output_replaces_an_input(self):
        os.symlink("clip.mkv", self.folder / "link.json")
        os.link(self.folder / "spot.weights", self.folder / "f_00000001.jpg")
        clip = self.read("clip.mkv")
        self.write("predictions.mp4", clip)
        for words in (
            ("clip.mkv", "-out", "clip.mkv"),
            ("clip.mkv", "-out", "link.json"),
            ("clip.mkv", "-json_file_output", "clip.mkv"),
            ("clip.mkv", "-json_file_output", "spot.cfg"),
            ("clip.mkv", "-prefix", "f", "-out_filename", "a.mp4"),
            ("predictions.mp4",),
        ):
            with self.subTest(words):
                self.assertIn("would replace", self.darknet("detect", *MODEL, "-dont_show", *words, status=1)[1])
        self.assertEqual((self.read("clip.mkv"), self.read("predictions.mp4")), (clip, clip))
        self.assertEqual((self.read("spot.cfg").decode(), self.read("spot.weights")), (SPOTTER_CFG, spotter_weights()))

    def test_frames_that_may_have_been_labelled_are_kept(self):
        words = "detect", *MODEL, "clip.mkv", "-prefix", "f", "-dont_draw"
        self.write("f_00000001.jpg", "of another video")
        self.assertIn("-overwrite", self.darknet(*words, status=1)[1])
        self.assertEqual(self.read("f_00000001.jpg"), b"of another video")
        self.darknet(*words, "-overwrite")
        self.assertEqual(len(self.files("f_*.jpg")), FRAMES)

    def test_every_output_flag_is_honoured(self):
        flags = "-out", "a.csv", "-json_file_output", "a.json", "-out_filename", "a.mp4", "-prefix", "f"
        self.darknet("detect", *MODEL, "clip.mkv", *flags)
        self.assertIn(b'\n20,"clip.mkv",0,"spot"', self.read("a.csv"))
        self.assertEqual(len(json.loads(self.read("a.json"))), FRAMES)
        self.assertEqual(self.describe("a.mp4"), f"64,64,25/2,{FRAMES}")
        self.assertEqual(len(self.files("f_*.jpg")), FRAMES)

    def test_an_output_flag_that_cannot_be_honoured_is_refused(self):
        before = self.files("*")
        for flags, message in (
            (("-out_dir", "out"), "-out_dir"),
            (("-labels_dir", "out"), "-labels_dir"),
            (("-save_labels",), "-save_labels"),
            (("-mjpeg_port", "8090"), "-mjpeg_port"),
            (("-out", "a.xyz"), "a.xyz"),
            (("-out", "a.png"), "-prefix"),
            (("-out_filename", "a.xyz"), "a.xyz"),
            (("-json_file_output", "a.mp4"), "a.mp4"),
            (("-out", "a.mp4", "-out_filename", "b.mp4"), "both name"),
            (("-out", "a.json", "-json_file_output", "./a.json"), "each other"),
        ):
            with self.subTest(flags):
                self.assert_refused(
                    ["detector", "demo", "spot.data", *MODEL, "clip.mkv", "-dont_show", *flags], message
                )
        self.assertEqual(self.files("*"), before)

    def test_earlier_results_stay_if_the_source_cannot_be_opened(self):
        outputs = [self.write(name, "earlier") for name in ("a.csv", "a.json", "predictions.mp4")]
        for source in "absent.mp4", self.write("bad.mp4", "x"):
            self.darknet(
                "detect", *MODEL, source, "-dont_show", "-out", "a.csv", "-json_file_output", "a.json", status=1
            )
        self.assertEqual([self.read(name) for name in outputs], [b"earlier"] * 3)
        self.assertEqual(self.files(".*"), [])
