"""Video in scripts: its colours, pipes, several videos, sound, and tracking with lines and zones."""

import csv
import io
import json
import struct

from support.command import DARKNET, SPOTTER_CFG, logit, ppm, spots, spotter_weights, weights
from support.videos import DEMO, FRAMES, TIMES, VideoTest

DETECT = ("detect", "pets.cfg", "pets.weights", "-nogpu", "-dont_show")
SPOT = ("detect", "spot.cfg", "spot.weights", "-nogpu", "-dont_show")
# One box, whose score tells the mean of one of the image's channels.
METER_CFG = "[net]\nwidth=4\nheight=4\nchannels=3\n[avgpool]\n[convolutional]\nfilters=8\nactivation=linear\n"
METER_CFG += "[yolo]\nclasses=3\nnum=1\nanchors=1,1\n"


class ScriptTest(VideoTest):
    def lines(self, *words, **options):
        return [json.loads(line) for line in self.darknet(*words, "-out", "-", **options)[0].splitlines()]


class Colours(ScriptTest):
    COLOUR = 200, 60, 110

    def assert_colour(self, video, *flags):
        frame = self.lines("detect", "meter.cfg", "meter.weights", "-nogpu", "-dont_show", "-dont_draw", video, *flags)
        seen = {found["class_id"]: 255 * logit(found["confidence"]) for found in frame[0]["objects"]}
        for channel, level in enumerate(self.COLOUR):
            self.assertAlmostEqual(seen[channel], level, delta=4)

    def test_the_network_and_the_drawn_video_get_the_colours_of_each_matrix_range_and_layout(self):
        self.write("meter.cfg", METER_CFG)
        self.write("meter.weights", weights([0, 0, 0, 0, 30, 0, 0, 0] + [0] * 15 + [1, 0, 0, 0, 1, 0, 0, 0, 1]))
        outputs = []
        for layout, matrix, levels, codec, size in (
            ("yuv420p", "bt709", "tv", "ffv1", (32, 16)),
            ("yuv420p", "bt709", "pc", "ffv1", (32, 16)),
            ("yuv420p", "smpte170m", "tv", "ffv1", (63, 63)),
            ("yuv420p10le", "bt2020nc", "tv", "ffv1", (32, 16)),
            ("yuv444p", "bt709", "tv", "ffv1", (32, 16)),
            ("yuvj420p", "bt470bg", "pc", "mjpeg", (32, 16)),
            ("yuvj422p", "bt470bg", "pc", "mjpeg", (32, 16)),
            ("nv12", "bt709", "tv", "rawvideo", (63, 63)),
            ("yuyv422", "bt709", "tv", "rawvideo", (63, 63)),
        ):
            scale = f"scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={levels},format={layout}"
            scale += ",crop={}:{}:0:0:exact=1".format(*size)
            name = f"{layout}-{matrix}-{levels}-{'odd' if size[0] % 2 else 'even'}.mkv"
            outputs.append((name, "-vf", scale, "-colorspace", matrix, "-color_range", levels, "-c:v", codec))
        for name in self.encode([ppm(64, 64, self.COLOUR)] * 2, *outputs):
            with self.subTest(name):
                self.assert_colour(name, "-out_filename", "drawn.mkv")
                if "even" in name:
                    self.assert_colour("drawn.mkv")


class Pipes(ScriptTest):
    def test_a_video_comes_from_a_pipe_wherever_its_index_is(self):
        outputs = ["a.ts"], ["a.mkv"], ["late.mp4"], ["early.mp4", "-movflags", "faststart"]
        for name in self.clips(*[(*output, "-q:v", "1", "-g", "1") for output in outputs], size="320x240"):
            with self.subTest(name):
                piped = self.lines(*DETECT, "-", "-dont_draw", stdin=self.read(name))
                self.assertEqual(piped, self.lines(*DETECT, name, "-dont_draw"))

    def test_a_redirected_file_is_a_file(self):
        script = '"$@" - -out a.json -out_filename a.mp4 < b.mp4'
        self.clip("b.mp4", "-f", "lavfi", "-i", "sine=d=1.2")
        self.run_program("sh", "-c", script, "sh", DARKNET, *DETECT)
        self.assertEqual(self.assert_whole_outputs(), FRAMES)
        self.assertIn(b"mp4a", self.read("a.mp4"))

    def test_no_frame_of_a_stream_of_images_is_dropped_without_a_word(self):
        mjpeg, gif = self.clips(["a.mjpeg"], ["a.gif"])
        self.assertEqual(len(self.lines(*DETECT, mjpeg, "-dont_draw")), FRAMES)
        for data, frames in (self.read(mjpeg), FRAMES), (ppm(8, 8) * 3, 3), (ppm(8, 8), 1):
            self.assertEqual(len(self.lines(*DETECT, "-", "-dont_draw", stdin=data)), frames)
        self.assertIn("only its first frame", self.darknet(*DETECT, gif)[1])

    def test_demo_takes_a_stream_of_images_and_text_is_no_video(self):
        self.assertEqual(len(self.lines(*DEMO, "-dont_show", "-", stdin=ppm(8, 8) * 2)), 2)
        self.assertIn("standard input: ffmpeg finds no video", self.darknet(*DETECT, "-", stdin=b"a", status=1)[1])


class Several(ScriptTest):
    def test_each_is_drawn_under_its_own_name_and_a_bad_one_stops_nothing(self):
        self.write("x/bad.mp4", "x")
        self.write("y/a.mp4", self.read(self.clip("x/a.mp4", frames=2)))
        words = *DETECT, "x/a.mp4", "x/bad.mp4", "y/a.mp4"
        frames = [(line["filename"], line["frame_id"]) for line in self.lines(*words, status=1)]
        self.assertEqual(frames, [("x/a.mp4", 1), ("x/a.mp4", 2), ("y/a.mp4", 1), ("y/a.mp4", 2)])
        self.assertEqual(self.frame_times("predictions/y/a.mp4"), TIMES[:2])
        self.write("predictions/x/a.mp4", "mine")
        self.assertIn("-overwrite", self.darknet(*words, status=1)[1])
        self.assertIn("would replace", self.darknet(*words, "-out_dir", ".", "-overwrite", status=1)[1])
        self.assertEqual((self.read("predictions/x/a.mp4"), self.read("x/a.mp4")), (b"mine", self.read("y/a.mp4")))
        self.assert_refused([*words, "-out_filename", "b.mp4"], "-out_dir")
        self.assert_refused([*words, "-prefix", "f"], "-prefix")


class Sound(ScriptTest):
    def setUp(self):
        """In each clip the frames start 0.4 seconds into the file, and a beep 0.6 seconds after them."""
        super().setUp()
        video = self.read(self.clip("plain.mkv", "-c:v", "mpeg4", "-bsf:v", "dump_extra"))
        inputs = "-itsoffset", "0.4", "-i", "-", "-f", "lavfi", "-i", r"aevalsrc=gte(t\,1)*sin(3000*t):d=1.6"
        outputs = ["b.mp4", "-movflags", "faststart"], ["b.ts"], ["b.mkv", "-c:a", "pcm_u8"]
        self.generate(inputs, [(*output, "-c:v", "copy") for output in outputs], video)

    def streams(self, name):
        words = "ffprobe", "-v", "error", "-show_entries", "stream=start_time,duration", "-of", "json", name
        return json.loads(self.run_program(*words)[0])["streams"]

    def beep_time(self, name):
        video, audio = self.streams(name)
        self.ffmpeg("-i", name, "-ar", "1000", "-ac", "1", "-f", "f32le", "sound.raw")
        samples = [sample for (sample,) in struct.iter_unpack("<f", self.read("sound.raw"))]
        start = next(i for i, sample in enumerate(samples) if abs(sample) > 0.1) / 1000
        return start + float(audio["start_time"]) - float(video["start_time"])

    def test_it_stays_in_step_whether_it_is_copied_or_encoded(self):
        for source, drawn in ("b.mp4", "a.mp4"), ("b.ts", "a.mkv"), ("b.mkv", "a.mp4"):
            with self.subTest(source):
                self.assertEqual(self.demo(source, "-out_filename", drawn), "")
                self.assertAlmostEqual(self.beep_time(drawn), self.beep_time(source), delta=0.04)
                self.assertEqual((self.frame_times(drawn), self.files(".*")), (TIMES, []))

    def test_it_can_be_left_out_and_ends_with_a_cut_video(self):
        data = self.read("b.mp4")
        self.demo("b.mp4", "-out_filename", "a.mp4", "-no_sound")
        self.assertEqual(len(self.streams("a.mp4")), 1)
        self.demo(self.write("cut.mp4", data[: len(data) * 2 // 3]), "-out_filename", "a.mp4", status=1)
        self.assertLess(self.assert_whole_outputs(), FRAMES)
        self.assertLess(float(self.streams("a.mp4")[1]["duration"]), 1.2)


class Tracking(ScriptTest):
    def setUp(self):
        super().setUp()
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        self.write("spot.names", "spot\n")

    def lossless(self, frames):
        return self.encode(frames, ("a.mkv", "-c:v", "ffv1"))[0]

    def dimmed(self, levels):
        """A still spot that scores 0.88 at the level 233, 0.56 at 226, 0.18 at 219 and 0.06 at 214."""
        return self.lossless([spots(64, 64, [(20, 20)]).replace(b"\xff", bytes([level])) for level in levels])

    def ids(self, *words):
        lines = self.lines(*SPOT, "-track", "-dont_draw", *words)
        return [[found["track_id"] for found in line["objects"]] for line in lines]

    def test_a_weak_detection_is_reported_only_within_a_track(self):
        video = self.dimmed([219, 219, 233, 233, 233, 219, 219, 233])
        self.assertEqual(self.ids(video), [[], [], [0], [0], [1], [1], [1], [1]])

    def test_whatever_passes_the_threshold_gets_an_id(self):
        for level, threshold in (226, "0.55"), (219, "0.17"), (214, "0.05"):
            self.assertEqual(self.ids(self.dimmed([level] * 3), "-thresh", threshold), [[0], [0], [1]])

    def test_lines_and_zones_count_in_every_output(self):
        video = self.lossless([spots(64, 64, [(2 + 2 * i, 8), (54 - i, 44)]) for i in range(26)])
        words = *SPOT, video, "-count", "-count_line", "0.5,1,0.5,0", "-count_zone", "16,0,48,0,48,64,16,64"
        output, _ = self.darknet(*words, "-quiet", "-out", "a.csv", "-json_file_output", "a.jsonl", "-prefix", "f")
        self.assert_has(output, "Line 1: 1 in, 0 out\n", "Zone 2, spot: 2 in, 1 out, 1 inside\n", "Total: 2 spot\n")
        line, zone = json.loads(self.read("a.jsonl").splitlines()[-1])["regions"]
        self.assertEqual(line["classes"], [{"class_id": 0, "name": "spot", "in": 1, "out": 0}])
        self.assertEqual([zone[key] for key in ("kind", "in", "out", "inside")], ["zone", 2, 1, 1])
        rows = list(csv.DictReader(io.StringIO(self.read("a.csv").decode())))
        self.assertEqual([rows[0]["line1_in"], rows[-1]["line1_in"], rows[-1]["zone2_inside"]], ["0", "1", "1"])
        self.darknet(*SPOT, video, "-track", "-prefix", "g")
        self.assertNotEqual(self.read("f_00000001.jpg"), self.read("g_00000001.jpg"))

    def test_bad_regions_are_refused(self):
        video = self.dimmed([226] * 3)
        for flags in ("-count_line", "0,0,1"), ("-count_zone", "0,0,1,1"), ("-count_line", "0,0,1,x"):
            self.assert_refused([*SPOT, video, *flags], flags[0], "such as")
        self.assert_refused([*SPOT, video, "-count_line", "0,0,900,900"], "64 x 64")

    def test_nothing_depends_on_the_threads_even_with_skipped_frames(self):
        video = self.lossless([spots(64, 64, [(i, 8), (54 - i, 44)]) for i in range(50)])
        outcomes = []
        for run, flags in enumerate([("-threads", "1"), ("-batch", "4")]):
            files = "-prefix", f"{run}", "-crops_dir", f"crops{run}"
            lines = self.lines(*SPOT, video, "-s", "1", "-count_line", ".5,0,.5,1", *files, *flags)
            outcomes.append(
                (lines, [self.read(name) for name in self.files(f"{run}_*")], self.files(f"crops{run}/*/*"))
            )
        self.assertEqual((len(outcomes[0][1]), outcomes[0][2][2]), (50, "a.mkv_00000003_1.jpg"))
        self.assertTrue(outcomes[0] == outcomes[1])
