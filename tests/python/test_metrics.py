"""The module's figures against the command's report, on a dataset that both read from its data.yaml."""

import importlib.util
import json
import unittest

from support.exports import NAMES, ExportTest

from python import test_module


@unittest.skipUnless(test_module.HAS_NUMPY and importlib.util.find_spec("yaml"), "needs numpy and PyYAML")
class Metrics(ExportTest):
    def test_the_figures_are_the_report_s(self):
        darknet = test_module.darknet
        self.write_yolo("set/{part}/{kind}", tail=" .1 .1 .9 .9")
        self.write("set/data.yaml", "train: ../train/images\nval: /a/val/images\nkpt_shape: [2, 2]\nnames: [ant, bee]")
        self.darknet("detector", "map", "set/data.yaml", "pets.cfg", "pets.weights", "-out", "report.json")
        report = json.loads(self.read("report.json"))
        with self.assertLogs("darknet"):
            train, valid = (darknet.Dataset(self.folder / "set/data.yaml", part=part) for part in ("train", "val"))
        metrics = darknet.Network(self.folder / "pets.cfg", self.folder / "pets.weights").evaluate(valid, coco=True)
        self.assertEqual((len(train), valid.names, metrics.score), (3, NAMES, report["map"]))
        self.assertEqual(metrics.confusion, {(c["label"], c["predicted"]): c["count"] for c in report["confusion"]})
        self.assertEqual({k: v and round(v, 6) for k, v in metrics.coco.items()}, report["coco"])
        self.assertEqual([round(value, 4) for value in metrics.curves.f1], report["curves"]["f1"])
        [image] = report["images"]
        self.assertEqual([one.verdict for one in metrics.outcomes], [one["verdict"] for one in image["outcomes"]])
        self.assertTrue(valid.path(metrics.outcomes[0].image).endswith("val/images/d.ppm"))

    def test_lists_from_elsewhere_and_hidden_folders_are_read_as_the_command_reads_them(self):
        self.write_yolo()
        self.write("set/images/val/.ipynb_checkpoints/d.ppm", self.read("a.ppm"))
        self.write("set/Train.txt", "data/images/train/a.ppm\r\nimages/train/b.ppm\r\n".encode("utf-16"))
        file = self.folder / self.write("set/data.yaml", "Train: Train.txt\nValidation: images/val\nnc: 2\n")
        train, valid = (test_module.darknet.Dataset(file, part=part) for part in ("train", "val"))
        self.assertEqual((len(train), len(valid), train.names), (2, 1, ["class 0", "class 1"]))

    def test_a_wrong_file_is_named(self):
        darknet = test_module.darknet
        for text, kind in ("names: [a", darknet.FormatError), ("names: [a]\ntrain: nowhere", darknet.FileError):
            with self.assertRaisesRegex(kind, "data.yaml"):
                darknet.Dataset(self.folder / self.write("data.yaml", text))
