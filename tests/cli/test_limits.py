"""Inputs that ask for too much, and outputs that have no room."""

import os
import resource
import shutil
import struct
import subprocess
import unittest

from support.command import DARKNET, DETECTOR_CFG, CommandTest, ppm

MODEL = ("pets.cfg", "pets.weights", "-nogpu")
DETECT = ("detect", *MODEL, "a.ppm")
TRAIN = ("detector", "train", "pets.data", "pets.cfg", "-nogpu")
FORWARD = ("forward", *MODEL, "in.npy", "out")
NOBODY = 65534


def npy_header(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


class LimitTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("pets.cfg", DETECTOR_CFG.replace("[net]", "[net]\nbatch=2\nmax_batches=2"))
        self.write("pets.data", "names=pets.names\ntrain=list.txt\nvalid=list.txt\n")
        self.write("coco.data", "eval=coco\nvalid=list.txt\n")
        self.write("list.txt", "".join(self.write(f"set/{i}.ppm", ppm(8, 8)) + "\n" for i in range(2)))
        for i in range(2):
            self.write(f"set/{i}.txt", f"{i} .5 .5 .5 .{i + 2}\n")
        self.write("in.npy", npy_header((1, 3, 4, 4)) + bytes(4 * 48))


class Readers(LimitTest):
    def test_a_shape_that_is_malformed_or_overflows_is_refused(self):
        for shape, part in (
            ((2**24,) * 4, "limit"),
            ((2**16,) * 4, "limit"),
            ((2**32 + 1, 3, 4, 4), "each from 1"),
            ((10**30, 3, 4, 4), "each from 1"),
            ((-1, 3, 4, 4), "each from 1"),
            ((0, 3, 4, 4), "each from 1"),
            ((1, 1, 3, 4, 4), "(images, channels"),
            ((1,) * 9, "at most 8 axes"),
            ((), "length"),
            ("(3, 4, 4, x)", "each from 1"),
            ("(3 4 4)", "each from 1"),
            ("(3, 4, 4", "each from 1"),
            ((10**6, 3, 4, 4), "length"),
        ):
            with self.subTest(shape):
                self.write("in.npy", npy_header(shape) + bytes(4 * 48))
                self.assert_refused(FORWARD, "in.npy", part)

    def test_a_header_that_is_cut_or_claims_gigabytes_is_refused(self):
        whole = npy_header((1, 3, 4, 4))
        for content in whole[:7], whole[:10], whole[:-1], b"\x93NUMPY\2\0\xff\xff\xff\xff" + whole[10:]:
            self.write("in.npy", content)
            self.assert_refused(FORWARD, "in.npy", "numpy.save")

    def test_a_huge_file_of_the_wrong_shape_is_refused_unread(self):
        header = npy_header((2**24, 3, 3, 3))
        os.truncate(self.folder / self.write("in.npy", header), len(header) + 4 * 27 * 2**24)
        with subprocess.Popen([DARKNET, *FORWARD], cwd=self.folder, stderr=subprocess.PIPE) as run:
            self.assertIn(b"takes (N, 3, 4, 4)", run.stderr.read())
            self.assertLess(os.wait4(run.pid, 0)[2].ru_minflt, 20000)  # of its 440,000 pages

    def test_numbers_that_overflow_are_refused(self):
        for flag in "-width", "-batch", "-tile", "-threads", "-cache", "-seed", "-points", "-num_of_clusters", "-s":
            for value in "4294967312", "-2", "1e999", "nan", "16." + "0" * 70 + "e9":
                self.assert_refused([*DETECT, flag, value], flag, "whole number from")
        self.assert_refused([*DETECT, "-width", "65536", "-height", "65536"], "too large")
        self.assert_refused([*FORWARD, "-layers", "4294967296"], "-layers")
        self.assert_refused(["partial", *MODEL, "out", "4294967297"], "number of layers")
        self.assert_refused(["speed", "pets.cfg", "9" * 30], "number of runs")

    def test_a_huge_class_sizes_no_table(self):
        self.write("pets.data", "train=list.txt\n")
        commands = ("check", "pets.data"), ("detector", "calc_anchors", "pets.data", "-num_of_clusters", "1")
        self.write("set/1.txt", "2147483647 .5 .5 .5 .5\n")
        for words in *commands, ("init", "set"):
            self.assert_has(self.darknet(*words, status=1)[1], "set/1.ppm", "class 2147483647", "from 0")
        self.write("pets.data", "classes=2147483647\ntrain=list.txt\n")
        for words in commands:
            self.assert_refused(words, "pets.data", "classes=2147483647", "limit")

    def test_an_empty_or_endless_name_is_no_folder(self):
        self.assert_refused([*DETECT, "-out_dir", ""], "-out_dir needs a value")
        self.assert_refused([*FORWARD[:-1], ""], "name is empty")
        self.assert_refused([*FORWARD[:-1], "./" * 2044 + "out"], "too long")

    def found_in(self, folder):
        output, _ = self.darknet("detect", *MODEL, folder, "-dont_draw", "-thresh", "1")
        return [line.split(":")[0] for line in output.splitlines()]

    def test_folders_that_all_link_to_each_other_are_read_once(self):
        names = "abcdefghijklmnop"
        images = [self.write(f"web/{name}/x.ppm", ppm(1, 1)) for name in names]
        for name in names:
            for i, target in enumerate([*(f"../{other}" for other in names), ".", "..", "18"]):
                (self.folder / f"web/{name}/{i}").symlink_to(target)
        self.assertEqual(self.found_in("web"), images)

    def test_a_folder_outside_is_found_under_the_first_link_to_it(self):
        self.write("top/own.ppm", ppm(1, 1))
        for name in "m", "b", "z":
            (self.folder / "top" / name).symlink_to("../set")
        self.assertEqual(self.found_in("top"), ["top/b/0.ppm", "top/b/1.ppm", "top/own.ppm"])


# The words of a command, and each file that it writes where it stands.
OUTPUTS = [
    (DETECT, ["predictions.jpg"]),
    ((*DETECT, "-out", "r.png"), ["r.png"]),
    ((*DETECT, "-dont_draw", "-out", "r.json"), ["r.json"]),
    ((*DETECT, "-dont_draw", "-out", "r.csv"), ["r.csv"]),
    ((*DETECT, "-dont_draw", "-save_labels"), ["a.txt"]),
    ((*DETECT, "-dont_draw", "-labels_dir", "out", "-overwrite"), ["out/a.txt"]),
    ((*DETECT, "-out_dir", "out"), ["out/a.ppm"]),
    (("detector", "valid", "pets.data", *MODEL), ["results/comp4_det_test_dog.txt"]),
    (("detector", "valid", "coco.data", *MODEL), ["results/coco_results.json"]),
    (
        ("detector", "calc_anchors", "pets.data", "-num_of_clusters", "2", "-show"),
        ["counters_per_class.txt", "anchors.txt", "cloud.png"],
    ),
    (
        ("init", "set", "-out", "out", "-overwrite"),
        [f"out/{name}" for name in ("pictures.txt", "train.txt", "valid.txt", "obj.names", "obj.data", "obj.cfg")],
    ),
    (("init", "set", "pets.cfg", "-out", "out", "-overwrite"), ["out/obj.cfg"]),
    (TRAIN, ["chart.png", "chart_pets.png"]),
    ((*TRAIN, "-show_imgs"), ["aug_1_0.jpg"]),
    (("embed", *MODEL, "m.h"), ["m.h"]),
    ((*FORWARD, "-layers", "0"), ["out/0.npy"]),
    (("visualize", *MODEL), ["filters/0.png"]),
    (("normalize", *MODEL, "w"), ["w.cfg"]),
    (("denormalize", *MODEL, "w"), ["w.cfg"]),
    (("export", *MODEL, "m.onnx"), []),
    (("partial", *MODEL, "w", "1"), []),
    (("average", "pets.cfg", "w", "pets.weights"), []),
    *(((tool, *MODEL, "w"), []) for tool in ("reset", "rescale", "rgbgr")),
]


class Outputs(LimitTest):
    def failure_of(self, *words, program=DARKNET, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        done = subprocess.run([program, *words], cwd=self.folder, timeout=300, check=False, **options)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr.decode()

    def within(self, size, *words):
        return self.failure_of(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))

    def fill(self, name):
        """Makes a file on a full disk."""
        if not os.path.exists("/dev/full"):
            self.skipTest("no /dev/full")
        path = self.folder / self.write(name, "")
        path.unlink()
        path.symlink_to("/dev/full")
        return path

    def test_each_file_reports_a_full_disk(self):
        """An image is written as a draft, which then may not take the place of a device."""
        for words, names in OUTPUTS:
            for name in names:
                path = self.fill(name)
                cause = "(space|full|a device)" if name.endswith((".jpg", ".png", ".ppm")) else "(space|full)"
                with self.subTest(words=words, name=name):
                    self.assertRegex(self.failure_of(*words), rf"darknet: .*{name}: cannot write it: .*{cause}")
                path.unlink()

    def test_each_command_reports_a_limit_on_the_size_of_files(self):
        for words, _ in OUTPUTS:
            with self.subTest(words):
                self.assertRegex(self.within(8, *words), "darknet: .*: cannot write it")
        self.assertRegex(self.within(8, *TRAIN), "darknet: backup/pets.csv: cannot write it")
        self.assertRegex(self.within(1000, *TRAIN), r"darknet: backup/pets_final\.weights.*: cannot write it")

    def test_weights_that_do_not_fit_leave_the_old_file_and_say_why(self):
        errors = self.within(100, "reset", *MODEL, self.write("w", "old"), "-overwrite")
        self.assertEqual((self.read("w"), self.files("w*"), self.files(".*")), (b"old", ["w"], []))
        self.assertRegex(errors, "darknet: w: cannot write it: .*too large")

    def test_weights_never_take_the_place_of_a_pipe_or_a_device(self):
        os.mkfifo(self.folder / "pipe")
        self.assertRegex(self.failure_of("reset", *MODEL, "pipe"), "darknet: pipe: cannot write it: .*pipe or a device")
        self.assertTrue((self.folder / "pipe").is_fifo())

    def test_each_command_reports_a_read_only_folder(self):
        program = shutil.copy(DARKNET, self.folder / "darknet")
        for path in self.folder.rglob("*"):
            path.chmod(0o555)
        self.folder.chmod(0o555)
        self.addCleanup(self.folder.chmod, 0o755)
        user = None if os.geteuid() else NOBODY  # root may write anywhere
        try:
            subprocess.run([program, "help"], user=user, stdout=subprocess.DEVNULL, check=True)
        except (OSError, subprocess.CalledProcessError):
            self.skipTest("the command cannot run here as a user without rights")
        for words, _ in OUTPUTS:
            with self.subTest(words):
                errors = self.failure_of(*words, program=program, user=user)
                self.assertRegex(errors, "darknet: .*: cannot write .*ermission denied")

    def test_the_standard_output_reports_a_full_disk(self):
        with self.fill("output").open("wb") as output:
            for words in ("info", "pets.cfg"), (*DETECT, "-dont_draw"), ("check", "pets.data"):
                self.assertIn("darknet: cannot write the output", self.failure_of(*words, stdout=output))

    @unittest.skipUnless(shutil.which("ffmpeg"), "no ffmpeg")
    def test_each_file_of_a_video_reports_a_full_disk(self):
        self.run_program("ffmpeg", "-v", "error", "-f", "ppm_pipe", "-i", "-", "clip.avi", stdin=ppm(8, 8) * 200)
        words = "detect", *MODEL, "clip.avi", "-dont_show", "-dont_draw"
        for name, flags in ("r.mkv", ["-out", "r.mkv"]), ("f_00000002.jpg", ["-prefix", "f"]):
            self.fill(name)
            self.assertRegex(self.failure_of(*words, *flags), f"darknet: {name}: .*not write it")
        self.assertIn("small.mkv: ffmpeg could not write it", self.within(8, *words, "-out", "small.mkv"))
        output, errors = self.darknet(*words, "-out", self.fill("r.json").name, status=1)
        self.assertEqual(errors.count("r.json: cannot write it"), 1)
        self.assertLess(output.count("Objects:"), 200)
