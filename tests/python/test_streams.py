"""The Python module's streams: folders, lists, iterators and videos, frames in YUV, and tracking."""

import gc
import io
import itertools
import os
import signal
import subprocess
import threading
from unittest import mock

from support.command import SPOTTER_CFG, ppm, spots, spotter_weights
from support.videos import FRAMES, H264, TIMES, VideoTest

from python import test_module

if test_module.HAS_NUMPY:
    import numpy as np

    from python.test_module import darknet


class StreamTest(test_module.ModuleTest):
    def spotter(self, **options):
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        self.write("spot.names", "spot\n")
        return self.network("spot", **options)


class Sources(StreamTest):
    def test_a_folder_a_list_and_an_iterator_give_what_detect_does_in_order(self):
        paths = [self.write(f"in/{i // 9}/{i:02}.ppm", spots(64, 64, [(2 * i, 50 - 2 * i)])) for i in range(25)]
        self.write("in/.hidden/a.ppm", "")
        self.write("in/0/00.txt", "")
        (self.folder / "in/2/loop").symlink_to("..")
        self.write("list.txt", "\r\n".join(paths))
        paths = [self.folder / path for path in paths]
        for threads in 1, 2:
            net = self.spotter(threads=threads)
            expected = [net.detect(path) for path in paths]
            self.assertEqual(len({found[0].box for found in expected}), 25)
            for source in self.folder / "in", str(self.folder / "list.txt"), [self.folder / "in/0", *paths[9:]]:
                frames = list(net.stream(source))
                self.assertEqual([(one.index, one.path) for one in frames], list(enumerate(paths)))
                self.assertEqual([one.detections for one in frames], expected)
            np.testing.assert_array_equal(frames[3].image, darknet.load_image(paths[3]))
            for load in darknet.load_image, lambda path: path.read_bytes():
                self.assertEqual([one.detections for one in net.stream(map(load, paths))], expected)

    def test_an_iterator_may_use_one_buffer_for_all_its_frames(self):
        def camera(as_yuv):
            buffer = np.zeros((6, 4) if as_yuv else (4, 4, 3), np.uint8)
            for level in range(0, 250, 10):
                buffer[:] = 128
                buffer[:4] = level
                yield darknet.YuvFrame(buffer, 4, 4, full_range=True) if as_yuv else buffer

        for as_yuv in False, True:
            frames = list(self.network("pets").stream(camera(as_yuv)))
            self.assertEqual([one.image[0, 0, 0] for one in frames], list(range(0, 250, 10)))

    def test_an_endless_iterator_is_read_only_a_little_ahead(self):
        net, image = self.network("pets", threads=2), np.zeros((4, 4, 3), np.uint8)
        for ahead, most in (0, 16), (3, 3), (1, 1):
            counter = itertools.count()
            frames = net.stream((image for _ in counter), ahead=ahead)
            self.assertEqual(next(itertools.islice(frames, 99, None)).index, 99)
            self.assertLess(next(counter), 100 + most)

    def test_an_error_comes_in_its_place_or_is_skipped(self):
        self.write("bad.ppm", "P6 no")
        (self.folder / "empty").mkdir()
        net, good = self.network("pets"), self.folder / "a.ppm"
        for bad, kind, part in (
            (self.folder / "bad.ppm", darknet.FormatError, "bad.ppm"),
            (self.folder / "absent.mp4", darknet.FileError, "absent.mp4"),
            (self.folder / "absent.txt", darknet.FileError, "absent.txt"),
            (self.folder / "empty", darknet.FileError, "no images"),
            (np.zeros((4, 4, 3)), darknet.ArgumentError, "uint8"),
            ("rtsp://user:secret@127.0.0.1/a", darknet.ArgumentError, "^a source cannot be a URL; [^:]*$"),
        ):
            frames = net.stream([good, good, bad, good])
            self.assertEqual([next(frames).index, next(frames).index], [0, 1])
            self.assertRaisesRegex(kind, part, next, frames)
            with self.assertLogs("darknet") as logs:
                self.assertEqual([one.index for one in net.stream([good, bad, good], skip_errors=True)], [0, 2])
            self.assertEqual(len(logs.output), 1)

    def test_the_iterators_own_exception_follows_its_frames(self):
        frames = self.network("pets").stream((ppm(4 // side, 4) for side in (1, 2, 0)), skip_errors=True)
        self.assertEqual([next(frames).width, next(frames).width], [4, 2])
        self.assertRaises(ZeroDivisionError, next, frames)

    def test_a_classifier_gives_its_top_classes(self):
        net = self.network("colours")
        [frame] = net.stream(self.folder / "a.ppm", top=2)
        self.assertEqual([one[:2] for one in frame.detections], [one[:2] for one in net.classify(frame.image, top=2)])
        self.assertRaisesRegex(darknet.ArgumentError, "only `fit`", net.stream, [], classes="red")

    def test_the_network_stays_free_and_may_be_closed_first(self):
        net, image = self.network("pets"), self.read("a.ppm")
        first, second = net.stream([image] * 20), net.stream([image] * 20, classes="dog")
        expected = net.detect(image)
        self.assertEqual((next(first).detections, next(second).detections), (expected, expected[:1]))
        net.close()
        self.assertEqual([one.detections for one in first], [expected] * 19)


class Endings(StreamTest):
    def live_objects(self):
        gc.collect()
        return sum(bool(one.pointer) for one in darknet._handles.ALLOCATIONS.values())

    def test_a_stream_is_freed_when_it_is_left_or_never_started(self):
        net, image = self.network("pets"), self.read("a.ppm")
        before = self.live_objects()
        net.stream([image])
        for _ in net.stream(itertools.repeat(image)):
            self.assertEqual(self.live_objects(), before + 2)
            break
        self.assertEqual(self.live_objects(), before)

    def test_ctrl_c_arrives_and_the_network_stays_usable(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        net, path = self.network("pets"), self.folder / "a.ppm"
        before = self.live_objects()
        for _ in range(20):
            with self.assertRaises(KeyboardInterrupt):
                for frame in net.stream(itertools.repeat(path), skip_errors=True):
                    if frame.index == 3:
                        threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()
        self.assertEqual((self.live_objects(), len(net.detect(path))), (before, 3))

    def test_python_exits_cleanly_with_a_stream_under_way(self):
        script = "import darknet, itertools\nnet = darknet.Network('pets.cfg', 'pets.weights')\n"
        script += "frames = net.stream(itertools.repeat('a.ppm'), tile=32)\nprint(next(frames).width)"
        self.assertEqual(self.python("-c", script), ("160\n", ""))


class Yuv(StreamTest):
    def test_each_layout_gives_the_standards_colour(self):
        """BT.601's red is (81, 90, 240), BT.709's is (63, 102, 240), and JPEG's is (76, 85, 255)."""
        for y, u, v, options in (
            (81, 90, 240, {}),
            (63, 102, 240, {"matrix": "bt709"}),
            (76, 85, 255, {"full_range": 1}),
        ):
            for frame in (
                darknet.YuvFrame(bytes([y] * 15 + [u, v] * 6), 5, 3, "nv12", **options),
                darknet.YuvFrame(bytes([y] * 15 + [u] * 6 + [v] * 6), 5, 3, "i420", **options),
                darknet.YuvFrame(np.uint8([[y, u, y, v] * 3] * 3), 5, 3, "yuyv", **options),
                darknet.YuvFrame(
                    bytes(([y] * 5 + [0] * 3) * 3 + ([u, v] * 3 + [0] * 2) * 2), 5, 3, stride=8, **options
                ),
                darknet.YuvFrame(bytes(([y] * 5 + [0] * 2) * 3 + ([u, v] * 3 + [0]) * 2), 5, 3, stride=7, **options),
            ):
                np.testing.assert_allclose(darknet.draw(frame, []), np.tile([255, 0, 0], (3, 5, 1)), atol=1.5)
                best = self.network("colours").classify(frame)[0]
                self.assertEqual((best.name, round(best.score, 2)), ("red", round(np.e / (np.e + 2), 2)))

    def test_a_buffer_of_another_size_is_refused(self):
        for size in 23, 25, 32:
            self.assertRaisesRegex(darknet.ArgumentError, "has 24 bytes", darknet.YuvFrame, bytes(size), 4, 4)
        self.assertRaisesRegex(darknet.ArgumentError, "stride", darknet.YuvFrame, bytes(18), 4, 4, stride=3)
        self.assertRaisesRegex(darknet.ArgumentError, "nv12, i420", darknet.YuvFrame, bytes(24), 4, 4, "rgb")


class Tracking(StreamTest):
    def test_a_stream_gives_ids_ages_velocities_ends_and_counts(self):
        zone = [(0.3, 0), (0.7, 0), (0.7, 0.5), (0.3, 0.5)]
        tracker = darknet.Tracker({"line": [(0.5, 1), (0.5, 0)], "zone": zone}, patience=3)
        images = [spots(64, 64, [(4 + 2 * i, 10), (52 - 2 * i, 44)]) for i in range(22)] + [spots(64, 64, [])] * 5
        frames = list(self.spotter().stream(images, tracker=tracker))
        ids = [[one.track_id for one in sorted(frame.detections, key=lambda d: d.box.top)] for frame in frames]
        self.assertEqual((ids[0], sorted(ids[1])), ([0, 0], [1, 2]))
        self.assertEqual(ids[1:], [ids[1]] * 21 + [[]] * 5)
        upper = [track for frame in frames for track in frame.tracks if track.id == ids[1][0]]
        self.assertEqual([track.age for track in upper], list(range(upper[0].age, upper[0].age + 25)))
        self.assertEqual([(track.frames_unseen, track.ended) for track in upper[-2:]], [(3, False), (4, True)])
        np.testing.assert_allclose(upper[20].velocity, (2, 0), atol=0.2)
        self.assertEqual((upper[0].name, frames[-1].tracks), ("spot", []))
        self.assertEqual([tracker.counts("line"), tracker.counts("zone", "spot")], [(1, 1, 0), (1, 1, 0)])
        self.assertEqual(tracker.counts("line", "cat"), (0, 0, 0))

    def test_a_low_score_only_continues_a_track(self):
        def at(left, score):
            return darknet.Detection("a", score, darknet.Box(left, 0, left + 10, 10), 0)

        tracker, given = darknet.Tracker(confirmations=1), at(0, 0.9)
        self.assertEqual([one.track_id for one in tracker.update([given], 100, 100)], [1])
        self.assertIsNone(given.track_id)
        [kept] = tracker.update([at(50, 0.15), at(1, 0.15)], 100, 100)
        self.assertEqual((kept, kept.track_id), (at(1, 0.15), 1))

    def test_a_wrong_region_is_named(self):
        for points in [(0, 0)], [(100, 0), (100, 480)], [0, 0, 1, 1]:
            self.assertRaisesRegex(darknet.ArgumentError, "'door'", darknet.Tracker, {"door": points})
        self.assertRaisesRegex(darknet.ArgumentError, "no region 'door'", darknet.Tracker().counts, "door")


class Videos(StreamTest, VideoTest):
    def frames(self, name, **options):
        return self.network("pets").stream(self.folder / name, **options)

    def test_each_frame_comes_once_with_its_own_time(self):
        frames = list(self.frames(self.clip("a.mp4", *H264)))
        self.assertEqual(
            [(one.index, one.time, len(one.detections)) for one in frames],
            [(i, time, 3) for i, time in enumerate(TIMES)],
        )
        self.clip("gaps.mkv", "-vf", "setpts=PTS+gte(N\\,9)*2/TB", size="33x17")
        (self.folder / "gaps.mkv").rename(self.folder / "-my:50%d.mkv")
        frames = list(self.frames("-my:50%d.mkv"))
        self.assertEqual([one.time for one in frames], [round(t + 2 * (i >= 9), 3) for i, t in enumerate(TIMES)])
        self.assertEqual(frames[-1].image.shape, (17, 33, 3))

    def test_the_colours_follow_the_videos_matrix_and_range(self):
        """ffmpeg 4 calls the range limited once it has converted a frame, although the levels stay full."""
        is_version_4 = "version 4." in self.run_program("ffmpeg", "-version")[0]
        self.write("red.ppm", ppm(16, 16, (200, 30, 90)))
        for matrix, tag, levels in ("bt601", "smpte170m", "tv"), ("bt709", "bt709", "tv"), ("bt709", "bt709", "pc"):
            for layout in ["yuv420p"] if is_version_4 and levels == "pc" else ["yuv420p", "yuv444p10le"]:
                convert = f"scale=out_color_matrix={matrix}:out_range={levels},format={layout}"
                tags = "-colorspace", tag, "-color_range", levels
                self.ffmpeg("-i", "red.ppm", "-vf", convert, *tags, "-c:v", "ffv1", "red.mkv")
                [frame] = self.frames("red.mkv")
                np.testing.assert_allclose(frame.image[8, 8], (200, 30, 90), atol=3)
        self.ffmpeg("-i", "red.ppm", "-c:v", "png", "rgb.mov")
        np.testing.assert_allclose(next(self.frames("rgb.mov")).image[8, 8], (200, 30, 90), atol=3)

    def test_a_recording_may_start_between_keyframes_and_change_its_size(self):
        first, second = map(self.read, self.clips(["a.ts", *H264], ["b.ts", *H264, "-s", "64x32"]))
        self.write("joined.ts", first[: 188 * 3] + first[len(first) // 376 * 188 :] + second)
        with mock.patch.object(darknet._video, "warn"):
            frames = list(self.frames("joined.ts"))
        self.assertIn(len(frames), (FRAMES + 10, FRAMES + 20))
        self.assertEqual({one.image.shape for one in frames}, {(64, 96, 3)})

    def test_a_cut_file_gives_its_frames_and_then_an_error(self):
        for name, *options in ("a.mp4", "-movflags", "faststart"), ("a.mkv",):
            whole = self.read(self.clip(name, *H264, *options))
            self.write(name, whole[: len(whole) * 3 // 4])
            frames = []
            with self.assertRaisesRegex(darknet.FormatError, f"{name}: it is cut short"):
                frames.extend(self.frames(name))
            self.assertTrue(0 < len(frames) < FRAMES)
        self.assertRaisesRegex(darknet.FormatError, "no video there", list, self.frames(self.write("b.mp4", "text")))

    def test_a_message_from_another_thread_may_interrupt_a_frames_description(self):
        """ffmpeg writes a line in several calls, and gives a call its prefix only at the start of a line."""
        info, damage = "[Parsed_showinfo_2 @ 0x1] [info] ", ("[h264 @ 0x2] [error] ", "error while decoding MB 3 0\n")
        calls = [("[info] ", "Stream mapping:\n")]
        for n in range(2):
            first_line = f"n:   {n} pts: {n * 40000} pts_time:0 fmt:yuv420p sar:1/1 s:96x64 i:P iskey:0 type:B "
            calls += [(info, text) for text in (first_line, "\n", "color_range:pc", " color_space:bt709", "\n")]
        for other in damage, ("[info] ", "  Stream #0:0"):
            for place in range(2, len(calls) + 1):
                log = ""
                for prefix, text in [*calls[:place], other, *calls[place:]]:
                    log += prefix + text if log[-1:] in ("", "\n") else text
                messages = darknet._video.Messages()
                messages.read(io.BytesIO(log.encode()))
                self.assertEqual(
                    [messages.frames.get() for _ in range(messages.frames.qsize())],
                    [darknet._video.Description(time, 96, 64, "bt709", True) for time in (0, 0.04)],
                    log,
                )
                self.assertEqual(messages.has_lost_frames, other is damage, log)

    def test_a_videos_title_is_not_taken_for_a_message(self):
        title = "n: 0 pts: 7 pts_time:0 s:2x2 i:P color_range:pc color_space:bt709 error while decoding, partial file"
        frames = self.frames(self.clip("titled.mkv", "-metadata", f"title={title}", "-metadata:s:v", f"title={title}"))
        self.assertEqual([(one.time, one.image.shape) for one in frames], [(time, (64, 96, 3)) for time in TIMES])

    def test_leaving_early_ends_ffmpeg(self):
        self.clip("long.avi", frames=2000)
        started, popen = [], subprocess.Popen
        with mock.patch("subprocess.Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]):
            for _ in self.frames("long.avi"):
                self.assertIsNone(started[-1].poll())
                break
        self.assertIsNotNone(started[-1].returncode)

    def test_a_missing_ffmpeg_is_named(self):
        with mock.patch.dict(os.environ, PATH=str(self.folder)):
            frames = self.frames(self.write("a.mp4", ""))
            self.assertRaisesRegex(darknet.UnsupportedError, "needs the program ffmpeg", next, frames)
