"""Each frame of a video file is read once, with its own time, and a file that is cut or damaged fails."""

import json

from support.videos import FRAMES, H264, TIMES, VideoTest

GAP_TIMES = [*TIMES[:-2], 13, 30]
SOUND = ("-f", "lavfi", "-i", "sine=d=1.2")


class Timing(VideoTest):
    def clips_with_gaps(self):
        times = r"setpts=if(lt(N\,28)\,N\,25*(13+(N-28)*17))"
        timed = self.read(self.clip("timed.mkv", "-c:v", "mpeg4", "-bsf:v", "dump_extra", "-vf", times))
        return self.generate(("-i", "-"), [(f"gaps.{kind}", "-c", "copy") for kind in ("mkv", "mp4", "ts")], timed)

    def test_gaps_reach_the_results_and_the_drawn_video(self):
        for source, drawn in zip(self.clips_with_gaps(), ("a.mp4", "a.mkv", "a.ts")):
            with self.subTest(source):
                self.demo(source, "-out_filename", drawn)
                self.assertEqual(self.result_times(), GAP_TIMES)
                self.assertEqual(self.frame_times(drawn), GAP_TIMES)

    def test_a_format_without_timestamps_keeps_the_length(self):
        self.demo(self.clips_with_gaps()[0], "-out_filename", "a.avi")
        self.assertAlmostEqual(float(self.probe("a.avi", "format")["format"]["duration"]), 30.04, delta=0.05)

    def test_b_frames_start_times_and_containers_change_nothing(self):
        late = "b.mp4", *H264, "-output_ts_offset", "500"
        for name in self.clips(late, ["b.h264", *H264], ["b.avi", *H264], ["b.gif"]):
            with self.subTest(name):
                self.assertEqual(self.demo(name), "")
                self.assertEqual(self.result_times(), TIMES)

    def test_frames_with_one_timestamp_are_all_kept(self):
        steady = self.clip("steady.mkv", "-c:v", "mjpeg")
        self.ffmpeg("-i", steady, "-c", "copy", "-bsf:v", "setts=ts=floor(N/2)*80", "twins.mkv")
        self.demo("twins.mkv", "-out_filename", "a.mp4")
        self.assertEqual(self.result_times(), [TIMES[i // 2 * 2] for i in range(FRAMES)])
        self.assertEqual(len(self.frame_times("a.mp4")), FRAMES)

    def test_a_rate_that_milliseconds_cannot_hold_stays_constant(self):
        self.demo(self.clip("ntsc.mkv", rate="30000/1001"), "-out_filename", "a.mp4")
        self.assertEqual(self.probe("a.mp4", "stream")["streams"][0]["avg_frame_rate"], "30000/1001")

    def test_a_change_of_size_and_a_jump_back_in_time_lose_no_frame(self):
        parts = self.clips(["1.ts", *H264, "-output_ts_offset", "500"], ["2.ts", *H264, "-s", "160x120"])
        self.demo(self.write("both.ts", b"".join(map(self.read, parts))), "-out_filename", "a.mp4")
        self.assertEqual(self.assert_whole_outputs(), 2 * FRAMES)

    def test_a_rotated_video_is_read_upright(self):
        data = self.read(self.clip("whole.mp4"))
        matrix = data.index(b"tkhd") + 44
        quarter_turn = bytes.fromhex("00000000 00010000 00000000 ffff0000 00000000")
        self.write("turned.mp4", data[:matrix] + quarter_turn + data[matrix + len(quarter_turn) :])
        self.demo("turned.mp4", "-out_filename", "a.mp4")
        stream = self.probe("a.mp4", "stream")["streams"][0]
        self.assertEqual((stream["width"], stream["height"], stream.get("side_data_list")), (64, 96, None))

    def test_cover_art_and_sound_are_passed_over(self):
        inputs = "-i", self.clip("cover.png", size="320x320", frames=1), "-i", self.clip("plain.mp4", *SOUND)
        self.ffmpeg(*inputs, "-map", "0", "-map", "1", "-c", "copy", "-disposition:v:0", "attached_pic", "album.mp4")
        self.demo("album.mp4")
        self.assertEqual(len(self.result_times()), len(self.frame_times("plain.mp4")))

    def test_tiny_frames_keep_their_first_bytes(self):
        """NUT leaves out the start of a small frame if it looks like an MPEG start code."""
        pixels = b"\0\0\1\xb6" + bytes(range(20))
        self.write("tiny.ppm", b"P6\n4 2\n255\n" + pixels)
        self.demo("tiny.ppm", "-dont_draw", "-out_filename", "a.y4m")
        self.ffmpeg("-i", "tiny.ppm", "-pix_fmt", "yuv420p", "b.y4m")
        self.assertEqual(self.read("a.y4m")[-12:], self.read("b.y4m")[-12:])


class Damage(VideoTest):
    def test_a_cut_file_fails_and_keeps_the_results_so_far(self):
        data = self.read(self.clip("whole.mp4", "-c:v", "mpeg4", "-g", "1", "-movflags", "faststart"))
        errors = self.demo(self.write("cut.mp4", data[: len(data) // 2]), "-out_filename", "a.mp4", status=1)
        self.assertIn("cut.mp4: the file is cut short", errors)
        self.assertIn(self.assert_whole_outputs(), range(10, 20))

    def test_a_cut_is_told_from_a_whole_file_in_each_container(self):
        extensions = "mkv", "avi", "ts", "mts", "flv", "wmv", "gif", "y4m"
        for name in self.clips(*[(f"a.{extension}", "-pix_fmt", "yuv420p", "-g", "1") for extension in extensions]):
            with self.subTest(name):
                data = self.read(name)
                self.assertEqual(self.demo(name), "")
                cut = self.write(f"cut_{name}", data[: len(data) * 3 // 4 + 1])
                self.assertIn("cut short", self.demo(cut, status=1))

    def test_a_cut_between_two_frames_fails(self):
        data = self.read(self.clip("whole.avi"))
        end = int(self.probe("whole.avi", "packet")["packets"][20]["pos"]) - 8
        self.assertIn("cut short", self.demo(self.write("cut.avi", data[:end]), status=1))

    def test_a_download_whose_end_is_still_zeros_fails(self):
        codec = "-c:v", "mpeg4", "-g", "1"
        outputs = ("z.mp4", *codec, "-movflags", "faststart"), ("z.mkv", *codec), ("z.ts", *codec)
        for name in self.clips(*outputs, frames=100):
            with self.subTest(name):
                data = self.read(name)
                self.write(name, data[: len(data) // 2].ljust(len(data), b"\0"))
                self.assertIn("cut short", self.demo(name, status=1))

    def test_a_recording_that_starts_between_keyframes_succeeds(self):
        data = self.read(self.clip("whole.ts", *H264))
        start = int(self.probe("whole.ts", "packet")["packets"][3]["pos"]) + 50
        self.demo(self.write("late.ts", data[start:]))
        self.assertEqual(len(json.loads(self.read("a.json"))), 20)

    def test_a_trailer_after_the_video_is_no_cut(self):
        self.demo(self.write("phone.mp4", self.read(self.clip("whole.mp4")) + b"the maker's own data"))
        self.assertEqual(self.result_times(), TIMES)
