"""The Python module's class names, filters, crops, drawing options and export."""

import importlib.util
import json
import unittest

from support.command import DETECTOR_CFG, REPOSITORY, weights

from python import test_module

if test_module.HAS_NUMPY:
    import numpy as np

    from python.test_module import darknet


class Names(test_module.ModuleTest):
    def names(self, cfg, *files):
        """Checks that the command gives the best detection the same name."""
        net = darknet.Network(*(self.folder / file for file in (cfg, *files)))
        self.darknet("detect", cfg, *files, "a.ppm", "-nogpu", "-out", "a.json")
        best = json.loads(self.read("a.json"))[0]["objects"][0]
        self.assertEqual(net.names[best["class_id"]], best["name"].removeprefix("class "))
        return net.names

    def test_the_models_own_files_count_in_the_commands_order(self):
        self.write("m/obj.cfg", DETECTOR_CFG)
        self.write("m/best.weights", self.read("pets.weights"))
        self.write("m/obj.data", "names=listed.txt\n")
        order = ["obj.names", "best.names", "listed.txt"]
        for name in order:
            self.write(f"m/{name}", f"first\n{name}\n")
        for name in order:
            self.assertEqual(self.names("m/obj.cfg", "m/best.weights"), ["first", name])
            (self.folder / "m" / name).unlink()
        files = self.folder / "m/obj.cfg", self.folder / "m/best.weights"
        self.assertRaisesRegex(darknet.FileError, "obj.data.*listed.txt", darknet.Network, *files)
        (self.folder / "m/obj.data").unlink()
        self.assertEqual(self.names("m/obj.cfg", "m/best.weights"), ["0", "1"])
        self.write("m/obj.names", "cat\n")
        self.assertRaisesRegex(darknet.FormatError, "obj.names", darknet.Network, *files)

    def test_an_onnx_cfgs_names_come_before_a_namesake_and_that_before_the_metadata(self):
        self.darknet("export", "pets.cfg", "pets.weights", "m.onnx")
        self.write("other.cfg", "[onnx]\nfile=m.onnx\n")
        self.assertEqual(self.names("m.onnx"), ["cat", "dog"])
        self.write("m.names", "a\nb\n")
        self.assertEqual([self.names("m.onnx"), self.names("other.cfg")], [["a", "b"]] * 2)
        self.write("other.cfg", "[onnx]\nfile=m.onnx\nnames=" + self.write("given.txt", "c\nd\n"))
        self.assertEqual(self.names("other.cfg"), ["c", "d"])

    def test_eighty_classes_are_guessed_to_be_cocos_with_a_warning(self):
        self.write("big.cfg", DETECTOR_CFG.replace("=14", "=170").replace("classes=2", "classes=80"))
        self.write("big.weights", weights([1] * 170 + [0] * (170 * 48)))
        self.write("cfg/coco.names", (REPOSITORY / "cfg/coco.names").read_bytes())
        self.write("cfg/coco.data", "names=cfg/coco.names\n")  # for a command that was built outside the checkout
        with self.assertLogs("darknet") as logs:
            self.assertEqual(self.names("big.cfg", "big.weights")[0], "person")
            self.write("mine.names", "".join(f"thing {i}\n" for i in range(80)))
            self.assertEqual(self.names("big.cfg", "big.weights")[0], "thing 0")
        self.assertEqual(["a guess" in line for line in logs.output], [True, True])

    def test_a_data_file_gives_names(self):
        files = [self.folder / name for name in ("pets.cfg", "pets.weights", "colours.data")]
        self.assertEqual(darknet.Network(*files).names, ["red", "green", "blue"])
        self.write("colours.data", "classes=3\n")
        self.assertRaisesRegex(darknet.FormatError, "colours.data.*names=", darknet.Network, *files)

    @unittest.skipUnless(importlib.util.find_spec("yaml"), "needs PyYAML")
    def test_a_data_yaml_gives_names(self):
        files = [self.folder / name for name in ("pets.cfg", "pets.weights", self.write("d.yaml", "names: [no, 01]"))]
        self.assertEqual(darknet.Network(*files).names, ["no", "01"])


class Results(test_module.ModuleTest):
    def test_classes_are_chosen_by_name_or_number(self):
        net, image = self.network("pets"), self.read("a.ppm")
        for classes, expected in ("dog", ["dog"]), ([0], ["cat"] * 2), (np.int64(1), ["dog"]), ({"dog"}, ["dog"]):
            self.assertEqual([one.name for one in net.detect(image, classes=classes)], expected)
        for classes, part in ("dgo", "did you mean 'dog'"), (2, "no class 2"), ([], "empty"):
            self.assertRaisesRegex(darknet.ArgumentError, part, net.detect, image, classes=classes)
        self.assertRaisesRegex(TypeError, "'conf' is not an option.*threshold", net.detect, image, conf=0.5)

    def test_agnostic_nms_leaves_one_class_of_a_box(self):
        found = self.network("pets").detect(self.read("a.ppm"), agnostic=True)
        self.assertEqual([(one.name, round(one.score, 2)) for one in found], [("dog", 0.9), ("cat", 0.75)])

    def test_a_box_is_clipped_to_whole_pixels_and_a_crop_is_a_view(self):
        cat = self.network("pets").detect(self.read("a.ppm"))[1]
        self.assertEqual(cat.box.pixels(160, 80), (0, 10, 90, 30))
        image = np.random.default_rng(0).integers(0, 256, (80, 160, 3), np.uint8)
        part = darknet.crop(image, cat.box)
        self.assertTrue(np.array_equal(part, image[10:30, :90]) and np.shares_memory(part, image))
        self.assertEqual(darknet.crop(self.folder / "a.ppm", (150.4, -5, 999, 2.6)).shape, (3, 10, 3))
        self.assertEqual(darknet.crop(image, (-20, -20, -10, -10)).size, 0)

    def test_a_drawing_takes_a_line_width_and_no_labels_and_a_colour_for_each_id(self):
        black, found = np.zeros((99, 99, 3), np.uint8), darknet.Detection("a", 0.5, darknet.Box(30, 40, 70, 90), 0)
        drawn = darknet.draw(black, [found], labels=False, line_width=5).any(axis=2)
        self.assertEqual((drawn[:, 50].sum(), drawn[60].sum()), (10, 10))
        self.assertGreater(darknet.draw(black, [found], line_width=5).any(axis=2).sum(), drawn.sum())
        colours = set()
        for found.track_id in 1, 2, 3:
            colours.add(tuple(darknet.draw(black, [found], labels=False).max(axis=(0, 1))))
        self.assertEqual(len(colours), 3)

    def test_quantised_weights_are_the_commands(self):
        files = darknet.CFG / "builtin.cfg", darknet.CFG / "builtin.weights"
        names = darknet.CFG / "coco.names"
        net, image = darknet.Network(*files, names, width=64, height=64), self.folder / "a.ppm"
        self.assertLess(net.quantize(self.folder / "ours.weights", [image]), 0.3)
        self.darknet(
            "quantize", *files, self.write("list.txt", "a.ppm"), "its.weights", "-width", "64", "-height", "64"
        )
        self.assertEqual(self.read("ours.weights"), self.read("its.weights"))
        self.assertRaisesRegex(darknet.ArgumentError, "list of image files", net.quantize, "x.weights", image)
        darknet.Network(files[0], self.folder / "ours.weights", names, precision="int8").detect(image)

    def test_an_export_is_the_commands(self):
        net = self.network("pets", batch=2)
        for boxes in False, True:
            net.export(self.folder / "ours.onnx", boxes=boxes)
            self.darknet("export", "pets.cfg", "pets.weights", "its.onnx", "-batch", "2", *["-boxes"] * boxes)
            self.assertEqual(self.read("ours.onnx"), self.read("its.onnx"))
        self.assertRaisesRegex(darknet.ArgumentError, "must end in .onnx", net.export, self.folder / "a.ppm")
        again = darknet.Network(self.folder / "ours.onnx")
        self.assertRaisesRegex(darknet.ArgumentError, "ONNX already", again.export, self.folder / "b.onnx")
