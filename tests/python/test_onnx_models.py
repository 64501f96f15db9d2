"""ONNX models in the Python module."""

import pickle

from support import convertible
from support import onnx_tasks as tasks
from support.command import ppm

from python import test_module

if test_module.HAS_NUMPY:
    import darknet
    import numpy as np


class OwnExports(test_module.ModuleTest):
    def test_an_export_has_its_sources_names_and_detections(self):
        self.darknet("export", "pets.cfg", "pets.weights", "model.onnx")
        net, image = darknet.Network(self.folder / "model.onnx"), self.read("a.ppm")
        self.assertEqual((net.task, net.names, net.clone().names), ("detect", ["cat", "dog"], ["cat", "dog"]))
        self.assertEqual(net.detect(image), self.network("pets").detect(image))
        self.assertEqual(darknet.Network(self.folder / "model.onnx", names=["x", "y"]).detect(image)[0].name, "y")


@tasks.needs_onnx
class Tasks(test_module.ModuleTest):
    def setUp(self):
        super().setUp()
        self.image = self.folder / self.write("a.ppm", ppm(64, 32, (0, 0, 0)))

    def load(self, content, **options):
        return darknet.Network(self.folder / self.write("m.onnx", content), **options)

    def test_the_models_defaults_hold_unless_others_are_given(self):
        net = self.load(tasks.detector())
        options = {}, {"overlap": 0.45}, {"max_detections": 1}, {"threshold": 0.2}
        self.assertEqual([len(net.detect(self.image, **one)) for one in options], [2, 1, 1, 3])
        found = net.detect(self.image)[0]
        self.assertEqual((len(found), found.mask, found.keypoints, found.angle, found.corners), (4, *[None] * 4))

    def test_a_conversion_writes_what_the_command_does(self):
        self.write("yolo.onnx", convertible.dfl_detector())
        self.write("net.onnx", convertible.classifier())
        self.write("net.cfg", convertible.CLASSIFIER_CFG)
        files = self.folder / "ours.cfg", self.folder / "ours.weights"
        for model, flags in (
            (["yolo.onnx"], []),
            (["net.cfg", "net.onnx"], []),
            (["net.cfg", "net.onnx"], ["-detector"]),
        ):
            darknet.Network(*(self.folder / name for name in model)).convert(*files, detector=bool(flags))
            self.darknet("convert", *model, "theirs", "-overwrite", *flags)
            self.assertEqual([self.read(it) for it in files], [self.read("theirs.cfg"), self.read("theirs.weights")])
        self.assertRaisesRegex(darknet.ArgumentError, "give an ONNX model", self.network("pets").convert, *files)
        naming = darknet.Network(self.folder / self.write("naming.cfg", self.read("net.cfg") + b"\nfile=net.onnx\n"))
        self.assertRaisesRegex(
            darknet.ArgumentError, "would replace", naming.convert, files[0], self.folder / "net.onnx"
        )

    def test_a_conversion_never_writes_its_cfg_over_its_weights(self):
        net = darknet.Network(self.folder / self.write("yolo.onnx", convertible.dfl_detector()))
        for _ in "a new file", "the file that is there now":
            self.assertRaisesRegex(
                darknet.ArgumentError, "two paths", net.convert, f"{self.folder}/./out", self.folder / "out"
            )
            self.assertNotIn(b"[net]", self.read("out"))

    def test_keypoints_angles_and_corners_are_in_pixels(self):
        (found,) = self.load(tasks.pose_model()).detect(self.image)
        np.testing.assert_allclose(found.keypoints, [(20, 12, 0.75), (40, 20, 0.25)])
        (found,) = self.load(tasks.oriented_model()).detect(self.image)
        self.assertAlmostEqual(found.angle, np.arcsin(0.6), 5)
        np.testing.assert_allclose(found.corners, [(27, 6), (43, 18), (37, 26), (21, 14)], atol=1e-3)

    def test_a_mask_outlives_its_network_and_stays_with_its_detection(self):
        with self.load(tasks.segmenter()) as net:
            (found,) = net.detect(self.image)
        self.assertEqual((net.task, found.mask.shape, found.mask.dtype), ("segment", (32, 64), bool))
        self.assertEqual(found.mask[[4, 12, 16, 24], [4, 12, 32, 52]].tolist(), [True, False, False, True])
        for copy in pickle.loads(pickle.dumps(found)), found._replace(name="bird"):
            np.testing.assert_array_equal(copy.mask, found.mask)

    def test_drawings_are_the_commands(self):
        for make in tasks.segmenter, tasks.pose_model, tasks.oriented_model:
            drawn = darknet.draw(self.image, self.load(make()).detect(self.image))
            self.darknet("detect", "m.onnx", "a.ppm", "-out", "drawn.ppm")
            np.testing.assert_allclose(drawn, darknet.load_image(self.folder / "drawn.ppm").astype(int), atol=1)

    def test_a_classifier_has_its_names(self):
        self.assertEqual(self.load(tasks.classifier()).classify(self.image), [("owl", 0.75, 1), ("kite", 0.25, 0)])

    def test_a_model_without_metadata_says_what_to_write(self):
        net = self.load(tasks.detector(task=None))
        self.assertEqual(net.task, "unknown")
        for method in net.detect, net.classify:
            self.assertRaisesRegex(darknet.ArgumentError, r"\[onnx\]", method, self.image)
        cfg = self.folder / self.write("m.cfg", tasks.TABLE_CFG + "file=m.onnx\n")
        for files in [cfg], [cfg, self.folder / "m.onnx"]:
            self.assertEqual(darknet.Network(*files).detect(self.image)[0].box, (12, 8, 44, 24))

    def test_forward_takes_and_gives_several_arrays(self):
        net = self.load(tasks.mixer(), width=7, height=5, batch=2)
        self.assertEqual((net.input_names, net.output_names[:2]), (["image", "offsets"], ["sums", "halves"]))
        image, offsets = np.random.default_rng(1).integers(0, 255, (2, 5, 7, 3), np.uint8), np.int64([[1, -2, 3]])
        for inputs in (image, offsets), (image[:1] // 2, offsets):
            outputs = net.forward(*inputs)
            for index, values in enumerate(tasks.mixed(*inputs)):
                np.testing.assert_array_equal(outputs[index], values, strict=True)
        for inputs in [image], [image / 255, offsets], [image[:, 1:], offsets], [image, offsets + 2**24]:
            self.assertRaises(darknet.ArgumentError, net.forward, *inputs)
