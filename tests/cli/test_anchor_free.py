"""An [anchor_free] head in each command: its score, early stopping, teachers, and the tools for weights."""

import json
import random
import re

from support.command import noise_ppm
from support.squares import TRAIN, TrainingTest, anchor_free, detector

FINAL = ("net.cfg", "backup/net_final.weights")


class HeadTest(TrainingTest):
    def coco_ap(self, *model):
        output, _ = self.darknet("detector", "map", "obj.data", *model, "-coco", "-nogpu")
        return float(re.search(r"COCO: AP = ([\d.]+)", output)[1])

    def detections(self, *model):
        """Each is its class, its score and its box."""
        flags = "-thresh", ".0001", "-nms_kind", "none", "-out", "out.json", "-nogpu"
        self.darknet("detect", *model, self.write("b.ppm", noise_ppm(18, 14, random.Random(0))), *flags)
        found = json.loads(self.read("out.json"))[0]["objects"]
        return [(it["class_id"], it["confidence"], *it["relative_coordinates"].values()) for it in found]

    def assert_same_detections(self, model, other):
        ours, theirs = self.detections(*model), self.detections(*other)
        self.assertTrue(len(ours) == len(theirs) > 10)
        for one in ours:
            self.assertLess(min(max(abs(a - b) for a, b in zip(one, it, strict=True)) for it in theirs), 1e-3)


class Training(HeadTest):
    def test_the_best_weights_are_the_evaluated_ones_with_the_highest_coco_ap(self):
        self.write("net.cfg", anchor_free(epochs=150, learning_rate=0.02))
        output, _ = self.darknet(*TRAIN, "-map")
        scores = [float(row["score"]) for row in self.rows() if row["score"]]
        self.assertEqual(len(scores), 3)
        self.assertGreater(max(scores), 0.5)
        self.assertIn("0.50:0.95", output.partition("Trained for")[2])
        self.assertAlmostEqual(self.coco_ap("net.cfg", "backup/net_best.weights"), max(scores), 3)
        self.assertAlmostEqual(self.coco_ap(*FINAL), scores[-1], 3)

    def test_a_run_that_does_not_gain_stops_early_and_goes_on_without_patience(self):
        frozen = {"epochs": 200, "learning_rate": 0, "learning_rate_min": 0, "batch_norm_momentum": 0}
        for flags in [], ["-gpus", "-1,-1"]:
            with self.subTest(flags):
                self.write("net.cfg", anchor_free(patience=50, **frozen))
                output, _ = self.darknet(*TRAIN[: -1 if flags else None], "-map", "-overwrite", *flags)
                self.assert_has(output, "Stopped early", "since iteration 100", "patience=0", "net_final.weights")
                self.assertEqual(self.iteration_of(FINAL[1]), 200)
        self.write("net.cfg", anchor_free(patience=0, **frozen))
        self.assertNotIn("Stopped early", self.darknet(*TRAIN, FINAL[1], "-map")[0])
        self.assertEqual(self.iteration_of(FINAL[1]), 400)

    def test_patience_without_evaluations_gets_a_warning(self):
        self.write("net.cfg", anchor_free(epochs=3, patience=1))
        self.assert_has(self.darknet(*TRAIN)[1], "patience", "-map")
        self.assertEqual(self.iteration_of(FINAL[1]), 6)


class Teachers(HeadTest):
    def setUp(self):
        super().setUp()
        self.write("net.cfg", detector(max_batches=200, learning_rate=0.02))
        self.write("teacher.weights", self.final())
        self.write("teacher.cfg", self.read("net.cfg"))
        self.write("teacher.names", "red\ngreen\n")
        self.write("net.cfg", anchor_free(epochs=2))

    def taught(self, *teacher):
        return self.final("-overwrite", "-teacher", *teacher)

    def test_classes_match_by_name_and_an_onnx_model_teaches_too(self):
        alone, taught = self.final("-overwrite"), self.taught("teacher.cfg", "-teacher_weights", "teacher.weights")
        self.assertNotEqual(taught, alone)
        self.darknet("export", "teacher.cfg", "teacher.weights", "teacher.onnx")
        self.assertNotEqual(self.taught("teacher.onnx"), alone)
        for names, is_the_same in ("Red\nlime\n", True), ("green\nred\n", False):
            self.write("teacher.names", names)
            self.assertEqual(self.taught("teacher.cfg", "-teacher_weights", "teacher.weights") == taught, is_the_same)

    def test_the_printed_command_resumes_with_the_teacher(self):
        self.write("net.cfg", anchor_free(epochs=1e6))
        process = self.start(*TRAIN, "-overwrite", "-teacher", "teacher.cfg", "-teacher_weights", "teacher.weights")
        while b"avg loss" not in process.stdout.readline():
            self.assertIsNone(process.poll())
        process.terminate()
        self.assert_has(" ".join(self.resume_command(process.communicate()[1].decode())), "-teacher teacher.cfg")

    def test_a_teacher_that_cannot_teach_is_refused(self):
        self.write("old.cfg", detector(max_batches=2))
        self.write("one.cfg", anchor_free(1, epochs=1))
        self.write("one.names", "blue\n")
        self.write("one.data", "classes=1\nnames=one.names\ntrain=one.txt\n")
        self.write("one.txt", "obj/0.ppm\n")
        teacher = "-teacher", "teacher.cfg", "-teacher_weights", "teacher.weights"
        for words, *parts in [
            (["obj.data", "net.cfg", *teacher[:2]], "teacher.cfg", "-teacher_weights"),
            (["obj.data", "net.cfg", *teacher[2:]], "needs -teacher"),
            (["obj.data", "net.cfg", "-teacher", "missing.onnx"], "missing.onnx"),
            (["obj.data", "old.cfg", *teacher], "teacher.cfg", "[anchor_free]"),
            (["one.data", "one.cfg", *teacher], "no class named blue"),
            (["obj.data", "net.cfg", "-teacher", "colours.cfg", "-teacher_weights", "colours.weights"], "colours.cfg"),
        ]:
            with self.subTest(words):
                errors = self.darknet("detector", "train", *words, "-nogpu", "-overwrite", status=1)[1]
                self.assert_has(errors, *parts)


class Tools(HeadTest):
    def setUp(self):
        super().setUp()
        self.write("net.cfg", anchor_free(epochs=10, width=18, height=14))
        self.final()

    def test_an_export_finds_the_same_also_where_the_strides_do_not_divide_the_input(self):
        for flags in [], ["-boxes"]:
            self.darknet("export", *FINAL, "m.onnx", "-overwrite", *flags)
            self.assert_same_detections(["m.onnx"], FINAL)

    def test_tools_that_keep_the_function_do(self):
        self.darknet("average", "net.cfg", "average.weights", FINAL[1], FINAL[1])
        self.assert_same_detections(["net.cfg", "average.weights"], FINAL)
        for tool in "normalize", "denormalize", "reset":
            with self.subTest(tool):
                self.darknet(tool, *FINAL, tool)
                self.assert_same_detections(["net.cfg" if tool == "reset" else f"{tool}.cfg", tool], FINAL)

    def test_tools_that_describe_it_know_the_head(self):
        self.assertRegex(self.darknet("info", *FINAL)[0], r"2 anchor_free .*-> +83 x +1 x +18 .*\n.*\nClasses: 2")
        self.assertIn("Anchor_free Layer 2", self.darknet("statistics", *FINAL)[0])
        self.darknet("check", "obj.data", "net.cfg")
        self.darknet("visualize", *FINAL)
        self.darknet("embed", *FINAL, "model.h")

    def test_a_backbone_or_a_head_for_other_classes_starts_a_new_run(self):
        self.darknet("partial", *FINAL, "backbone.weights", "2")
        self.write("other.weights", self.read(FINAL[1]))
        self.write("net.cfg", anchor_free(3, epochs=1))
        self.write("obj.names", "red\ngreen\nblue\n")
        self.configure(classes=3)
        for weights in "backbone.weights", "other.weights":
            self.assertIn("From iteration 0 to 2", self.darknet(*TRAIN, weights, "-overwrite")[0])
