"""`darknet convert`, and `darknet init` from an ONNX model."""

import json
import random
import re
import shlex

from support import convertible
from support.command import CommandTest, noise_ppm
from support.onnx_tasks import needs_onnx
from support.squares import square

if convertible.helper:
    import numpy as np
    import onnx

MAPPED = ("tiny.cfg", "tiny.weights")


@needs_onnx
class ConversionTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("yolo.onnx", convertible.dfl_detector())
        self.write("yolox.onnx", convertible.yolox_detector())
        self.write("yolox.cfg", convertible.YOLOX_CFG)
        self.write("net.onnx", convertible.classifier())
        self.write("net.cfg", convertible.CLASSIFIER_CFG)
        self.write("noise.ppm", noise_ppm(64, 64, random.Random(0)))

    def values(self, key, cfg="tiny.cfg"):
        return re.findall(rf"(?m)^{key} *= *(.*)$", self.read(cfg).decode())


class Convert(ConversionTest):
    def detections(self, *model):
        """Rows of a class, a score and the box's edges, clipped to the image. Of each box, only the best class."""
        self.darknet("detect", *model, "noise.ppm", "-thresh", ".05", "-nms_kind", "none", "-out", "out.json", "-nogpu")
        best = {}
        for found in sorted(json.loads(self.read("out.json"))[0]["objects"], key=lambda it: it["confidence"]):
            x, y, width, height = found["relative_coordinates"].values()
            edges = np.clip([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 0, 1)
            best[x, y, width, height] = [found["class_id"], found["confidence"], *edges]
        return np.array(list(best.values()))

    def assert_same_detections(self, model, other):
        ours, theirs = self.detections(*model), self.detections(*other)
        self.assertGreater(len(theirs), 10)
        self.assertLess(np.abs(ours[:, None] - theirs).max(2).min(0).max(), 2e-3)

    def test_a_mapped_head_finds_what_the_model_did_and_survives_an_export(self):
        for heads, bins in (2, 16), (1, 16), (4, 1):
            with self.subTest(heads=heads, bins=bins):
                self.write("yolo.onnx", convertible.dfl_detector(heads=heads, bins=bins, joined=heads == 1))
                output, errors = self.darknet("convert", "yolo.onnx", "tiny", "-overwrite")
                self.assertEqual((output, errors), ("Wrote tiny.cfg\nWrote tiny.weights\nWrote tiny.names\n", ""))
                self.assertEqual(self.read("tiny.names"), b"red\ngreen\nblue\n")
                self.assertEqual((self.values("heads"), self.values("bins")), ([str(heads)], [str(bins)]))
                self.assert_same_detections(MAPPED, ["yolo.onnx"])
                for flags in [], ["-boxes"]:
                    self.darknet("export", *MAPPED, "again.onnx", "-overwrite", *flags)
                    self.assert_same_detections(["again.onnx"], MAPPED)

    def test_another_head_is_replaced_on_the_models_own_branches(self):
        for classes in 1, 3, 4, 8:
            with self.subTest(classes=classes):
                self.write("yolox.onnx", convertible.yolox_detector(classes))
                self.assertIn(
                    "head is replaced", self.darknet("convert", "yolox.cfg", "yolox.onnx", "tiny", "-overwrite")[1]
                )
                self.assertEqual(self.values("classes"), [str(classes)])
                table = self.darknet("info", "tiny.cfg")[0]
                for key, channels in ("box_layers", 6), ("layers", 10):
                    for layer, side in zip(self.values(key)[-1].split(","), (8, 4, 2), strict=True):
                        self.assertRegex(table, rf"(?m)^ *{layer} conv.*-> +{side} x +{side} x +{channels} ")

    def test_a_detector_on_bgr_bytes_keeps_its_features(self):
        self.darknet("convert", "yolox.cfg", "yolox.onnx", "tiny")
        planes = np.random.default_rng(0).uniform(0, 1, (1, 3, 64, 64)).astype("<f4")
        np.save(self.folder / "ours.npy", planes)
        np.save(self.folder / "theirs.npy", 255 * planes[:, ::-1])
        layer = self.values("box_layers")[0].split(",")[-1]
        self.darknet("forward", *MAPPED, "ours.npy", "ours", "-layers", layer, "-nogpu")
        self.darknet("forward", "yolox.onnx", "theirs.npy", "theirs", "-nogpu")
        features = np.load(self.folder / f"ours/{layer}.npy").reshape(6, 4)
        constants = [onnx.numpy_helper.to_array(it) for it in onnx.load(self.folder / "yolox.onnx").graph.initializer]
        weights, biases = ([it for it in constants if it.shape == shape][-1] for shape in ((4, 6, 1, 1), (4,)))
        wanted = np.load(self.folder / "theirs/0.npy")[0, -4:, :4]
        np.testing.assert_allclose((weights.reshape(4, 6) @ features).T + biases, wanted, atol=1e-3)

    def test_a_classifier_keeps_its_probabilities(self):
        self.write("five.names", "a\nb\nc\nd\ne\n")
        self.darknet("convert", "net.cfg", "net.onnx", "tiny.cfg", "-names", "five.names")
        outputs = [
            self.darknet("classify", *model, "noise.ppm", "-names", "tiny.names", "-nogpu")[0]
            for model in (MAPPED, ("net.cfg", "net.onnx"))
        ]
        ours, theirs = (dict(re.findall(r"(?m)^(\w): ([\d.]+)", output)) for output in outputs)
        self.assertEqual(list(ours), list(theirs))
        self.assertGreater(float(theirs[next(iter(theirs))]), 0.22)
        np.testing.assert_allclose([*map(float, ours.values())], [*map(float, theirs.values())], atol=1e-4)

    def test_a_classifier_that_loses_its_sigmoid_says_so(self):
        self.assertEqual(self.darknet("convert", "net.cfg", "net.onnx", "one")[1], "")
        self.write("net.cfg", convertible.CLASSIFIER_CFG.replace("softmax", "sigmoid"))
        self.assertIn("replaced by a softmax", self.darknet("convert", "net.cfg", "net.onnx", "two")[1])

    def test_a_softmax_gets_the_logits_whatever_the_model_did_with_them(self):
        self.darknet("convert", "net.cfg", "net.onnx", "plain")
        self.write("net.cfg", convertible.CLASSIFIER_CFG.replace("softmax", "none"))
        for operator in "Sigmoid", "Tanh", "Softmax":
            self.write("net.onnx", convertible.classifier(ending=lambda g, head, name=operator: g.op(name, head())))
            errors = self.darknet("convert", "net.cfg", "net.onnx", operator)[1]
            self.assertEqual("replaced by a softmax" in errors, operator != "Softmax")
            self.assertEqual(self.read(f"{operator}.cfg"), self.read("plain.cfg"))

    def test_a_classifier_that_adds_two_heads_is_refused(self):
        self.write("net.onnx", convertible.classifier(ending=lambda g, head: g.op("Add", head(), head())))
        self.assert_refused(["convert", "net.cfg", "net.onnx", "tiny"], "cannot be converted")

    def test_a_classifier_may_become_a_detectors_backbone(self):
        output, errors = self.darknet(
            "convert", "net.cfg", "net.onnx", "tiny", "-detector", "-width", "96", "-height", "64"
        )
        self.assertNotIn(".names", output)
        self.assertRegex(self.darknet("info", *MAPPED)[0], r"anchor_free.*-> +126 x +1 x")
        self.assertIn("until it is trained", errors)

    def test_a_model_with_dynamic_axes_takes_its_size_from_the_flags(self):
        model = onnx.load_from_string(self.read("net.onnx"))
        for axis, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width")):
            axis.dim_param = name
        self.write("net.onnx", model.SerializeToString())
        self.assert_refused(["convert", "net.cfg", "net.onnx", "tiny"], "net.onnx", "width")
        self.darknet("convert", "net.cfg", "net.onnx", "tiny", "-width", "96", "-height", "64")
        self.assertEqual((self.values("width"), self.values("height")), (["96"], ["64"]))

    def test_no_file_of_the_users_is_replaced_unasked_and_no_input_at_all(self):
        self.write("tiny.weights", "precious")
        self.assert_refused(["convert", "yolo.onnx", "tiny"], "tiny.weights", "-overwrite")
        self.assertEqual((self.files("tiny*"), self.read("tiny.weights")), (["tiny.weights"], b"precious"))
        for name in "tiny", "tiny.cfg", "tiny.weights":
            self.darknet("convert", "yolo.onnx", name, "-overwrite")
        self.assert_refused(["convert", "net.cfg", "net.onnx", "net", "-overwrite"], "net.cfg")
        self.assertEqual(self.read("net.cfg").decode(), convertible.CLASSIFIER_CFG)

    def test_wrong_uses_say_what_to_do_and_write_nothing(self):
        self.write("odd.onnx", convertible.classifier("Sin"))
        self.write("cut.onnx", self.read("yolo.onnx")[:5000])
        before = self.files("*")
        for words, *parts in [
            (["yolo.onnx"], "usage: darknet convert [CFG] MODEL NAME"),
            (["net.cfg", "net.onnx"], "net.onnx", "a name for the new files"),
            (["yolo.onnx", "."], "a name for the new files"),
            (["yolo.onnx", "no/folder/tiny"], "no/folder"),
            (["yolo.onnx", "pets.weights", "tiny"], "yolo.onnx", "pets.weights"),
            (["missing.onnx", "tiny"], "missing.onnx"),
            (["cut.onnx", "tiny"], "cut.onnx"),
            (["net.onnx", "tiny"], "net.onnx", "[onnx]"),
            (["pets.cfg", "pets.weights", "tiny"], "pets.cfg", "give an ONNX model"),
            (["net.cfg", "odd.onnx", "tiny"], "odd.onnx", "Sin", "cannot be converted"),
            (["yolo.onnx", "tiny", "-width", "72"], "72", "64 or 96"),
        ]:
            with self.subTest(words):
                self.assert_refused(["convert", *words], *parts)
                self.assertEqual(self.files("*"), before)


class Init(ConversionTest):
    def setUp(self):
        super().setUp()
        for i in range(20):
            pixels, label = square(i % 2, i // 2, 9 - i // 2)
            self.write(f"boxes/{i}.txt", label)
            self.write(f"boxes/{i}.ppm", pixels)
            self.write(f"folders/{('red', 'green')[i % 2]}/{i}.ppm", pixels)
        self.write("boxes/classes.txt", "red\ngreen\n")

    def commands(self, *words):
        output, _ = self.darknet("init", *words, "-overwrite")
        return [shlex.split(line) for line in output.splitlines() if line.startswith("  ")]

    def test_the_printed_commands_fine_tune_each_kind_of_model(self):
        for folder, *model in [
            ("boxes", "yolo.onnx"),
            ("boxes", "yolox.cfg", "yolox.onnx"),
            ("boxes", "net.cfg", "net.onnx"),
            ("folders", "net.cfg", "net.onnx"),
        ]:
            with self.subTest(folder=folder, model=model):
                flags = "-iterations", "3", "-width", "64", "-height", "64", "-out", f"{folder}-{model[-1]}"
                train, use = self.commands(folder, *model, *flags)
                cfg = f"{flags[-1]}/obj.cfg"
                self.assertEqual((self.values("max_batches", cfg), self.values("epochs", cfg)), (["3"], []))
                self.assertEqual(self.values("patience", cfg), [])
                self.assertIn("From iteration 0 to 3", self.run_program(*train)[0])
                flags = ["-thresh", "0"] if folder == "boxes" else []
                self.assertRegex(self.run_program(*use[:-1], "boxes/0.ppm", *flags)[0], r"(red|green): ")

    def test_without_iterations_the_schedule_counts_epochs_and_may_stop_early(self):
        self.commands("boxes", "yolo.onnx")
        epochs, patience = (int(self.values(key, "project/obj.cfg")[0]) for key in ("epochs", "patience"))
        self.assertTrue(0 < patience < epochs)
        self.assertEqual(self.values("max_batches", "project/obj.cfg"), [])
        self.assertEqual(self.values("classes", "project/obj.cfg"), ["2"])
        self.darknet("check", "project/obj.data", "project/obj.cfg")

    def test_a_model_that_does_not_suit_the_dataset_is_refused(self):
        self.write("odd.onnx", convertible.classifier("Sin"))
        for words, *parts in [
            (["folders", "yolo.onnx"], "yolo.onnx", "give a classifier"),
            (["boxes", "net.onnx"], "net.onnx", "[onnx]"),
            (["boxes", "yolo.onnx", "pets.weights"], "leave pets.weights out"),
            (["boxes", "net.cfg", "odd.onnx"], "Sin", "cannot be converted"),
        ]:
            with self.subTest(words):
                self.assert_has(self.darknet("init", *words, status=1)[1], *parts)
                self.assertEqual(self.files("project/*.cfg"), [])
