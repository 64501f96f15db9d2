"""`darknet quantize`, and -precision on the CPU."""

import random
import re

from support.command import REPOSITORY, CommandTest, noise_ppm

CFG, WEIGHTS = REPOSITORY / "cfg/builtin.cfg", REPOSITORY / "cfg/builtin.weights"
SMALL = ["-width", "64", "-height", "64"]


class QuantizeTest(CommandTest):
    def setUp(self):
        super().setUp()
        for i in range(3):
            self.write(f"images/{i}.ppm", noise_ppm(40, 30, random.Random(i)))

    def quantize(self, *flags):
        return self.darknet("quantize", CFG, WEIGHTS, "images", "int8.weights", *SMALL, *flags)

    def test_it_reports_what_it_did_and_the_file_stands_for_the_weights(self):
        output, errors = self.quantize()
        self.assert_has(output, "calibrated on 3 images", "convolutions are int8", "deviate", "no label files")
        self.assertIn("only 3 images", errors)
        self.assertLess(len(self.read("int8.weights")), WEIGHTS.stat().st_size / 2)
        self.darknet("detect", CFG, "int8.weights", "a.ppm", "-dont_draw")
        self.darknet("embed", CFG, "int8.weights", "model.h")
        timing = ["bench", CFG, "int8.weights", "-seconds", "0", "-isa", "plain", *SMALL]
        self.assertIn("plain in int8", self.darknet(*timing)[0])
        self.assertNotIn("int8 with", self.darknet(*timing, "-precision", "fp32")[0])

    def test_labels_give_the_map_before_and_after(self):
        for i in range(3):
            self.write(f"images/{i}.txt", "0 .5 .5 .4 .8\n")
        self.assertRegex(self.quantize()[0], r"On 3 labelled images, mAP@0.50 goes from [\d.]+ to [\d.]+")

    def test_it_replaces_nothing_unasked(self):
        self.write("int8.weights", "mine")
        self.write("empty/notes.md", "")
        for images, out, cause in [
            ("images", "int8.weights", "-overwrite"),
            ("images", "images/0.ppm", "0.ppm"),
            ("images", "int8.onnx", "new.weights"),
            ("empty", "new.weights", "empty"),
            ("a.ppm", "new.weights", "a folder of images"),
        ]:
            self.assert_refused(["quantize", CFG, WEIGHTS, images, out], cause)
        self.assertEqual(self.read("int8.weights"), b"mine")
        self.quantize("-overwrite")

    def test_int8_without_scales_names_the_command(self):
        self.assert_refused(["detect", "a.ppm", "-nogpu", "-precision", "int8"], "darknet quantize")

    def test_bench_names_the_precisions_that_this_cpu_has(self):
        timing = ["bench", CFG, "-seconds", "0", "-nogpu", *SMALL]
        suggested = re.findall(r"is faster in (\w+)", self.darknet(*timing)[0])
        for precision in "bf16", "int8":
            output, errors = self.darknet(*timing, "-precision", precision)
            self.assertEqual(f" in {precision} with" in output, precision in suggested)
            self.assertEqual("runs in fp32" in errors, precision not in suggested)
