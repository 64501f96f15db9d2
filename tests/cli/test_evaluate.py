"""The command's map, valid, recall, calc_anchors, classifier valid and partial."""

import contextlib
import io
import json
import random
import re
import struct
import unittest

from support.command import CommandTest, noise_ppm, ppm, weights

try:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
except ImportError:
    COCO = None

PETS = ("pets.data", "pets.cfg", "pets.weights")
MAP, VALID, RECALL = (("detector", word, *PETS) for word in ("map", "valid", "recall"))

# In every image the model finds a dog (0.9) and a cat (0.4) at RIGHT, and a cat (0.75) and a dog (0.002) at LEFT.
RIGHT, LEFT, ELSEWHERE = "0.75 0.5 0.25 0.5", "0.3 0.25 0.525 0.25", "0.2 0.8 0.2 0.2"  # LEFT has an IoU of 0.84


class Pets(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("a.txt", f"1 {RIGHT}\n0 {LEFT}\n1 {ELSEWHERE}\n")
        self.write("valid.txt", "a.ppm\n")
        self.configure()

    def configure(self, more=""):
        self.write("pets.data", "classes=2\nnames=pets.names\nvalid=valid.txt\n" + more)


class Map(Pets):
    def score(self, *flags):
        return float(re.search(r"\) = ([\d.]+), or", self.darknet(*MAP, *flags)[0])[1])

    def test_the_lines_are_darknets(self):
        lines = (
            "\n detections_count = 3, unique_truth_count = 3  \n"
            "class_id = 0, name = cat, ap = 100.00%   \t (TP = 1, FP = 1) \n"
            "class_id = 1, name = dog, ap = 50.00%   \t (TP = 1, FP = 0) \n"
            "\n for conf_thresh = 0.25, precision = 0.67, recall = 0.67, F1-score = 0.67 \n"
            " for conf_thresh = 0.25, TP = 2, FP = 1, FN = 1, average IoU = 61.33 % \n"
            "\n IoU threshold = 50 %, used Area-Under-Curve for each unique Recall \n"
            " mean average precision (mAP@0.50) = 0.750000, or 75.00 % \n"
        )
        self.assertEqual(self.darknet(*MAP), (lines, ""))

    def test_thresh_moves_the_counts_but_not_the_score(self):
        self.assert_has(self.darknet(*MAP, "-thresh", "0,8")[0], "0.80, TP = 1, FP = 0, FN = 2", "= 0.750000")
        self.assert_has(self.darknet(*MAP, "-thresh", "1")[0], "precision = 0.00, recall = 0.00, F1-score = 0.00")

    def test_points_and_iou_thresh(self):
        self.assertAlmostEqual(self.score("-points", "11"), (1 + 6 / 11) / 2, 5)
        self.assertIn("used 101 Recall-points \n", self.darknet(*MAP, "-points", "101")[0])
        self.assert_has(self.darknet(*MAP, "-iou_thresh", ".9")[0], "threshold = 90 %", "(mAP@0.90) = 0.250000")
        self.assert_refused([*MAP, "-points", "1"], "101")
        self.assert_refused([*MAP, "-iou_thresh", "50"], "0.5")

    def test_letter_box_changes_the_boxes(self):
        self.write("a.txt", "1 0.75 0.5 0.25 1\n")
        self.assertEqual((self.score("-iou_thresh", ".6"), self.score("-iou_thresh", ".6", "-letter_box")), (0, 0.5))

    def test_the_batch_changes_nothing(self):
        self.write("valid.txt", "a.ppm\n" * 5)
        self.assertEqual(self.darknet(*MAP, "-batch", "3"), self.darknet(*MAP))

    def test_difficult_objects_count_neither_way(self):
        self.write("a.txt", f"0 {RIGHT}\n")
        self.assertEqual(self.score(), 0.25)
        self.write("hard/a.txt", f"0 {LEFT}\n")
        self.configure("difficult=" + self.write("hard.txt", "hard/a.ppm\n"))  # it need not exist
        self.assertEqual(self.score(), 0.5)
        self.write("hard.txt", "hard/a.ppm\n" * 2)
        self.assert_refused(MAP, "hard.txt", "valid.txt", "line by line")

    def test_an_unreadable_image_stops_nothing_but_fails_the_run(self):
        self.write("cut.ppm", ppm(160, 80)[:100])
        self.write("cut.txt", f"0 {LEFT}\n")
        self.write("valid.txt", "cut.ppm\na.ppm\n")
        for words, result in (MAP, "= 0.500000, or"), (RECALL, "Recall:50.00%"), (VALID, "Total Detection Time"):
            self.assert_has("".join(self.darknet(*words, status=1)), result, "cut.ppm", "1 of the 2 images")
        self.assertIn(b"a 0.9", self.read("results/comp4_det_test_dog.txt"))

    def test_mistakes_are_refused(self):
        self.assert_refused(["detector", "map", "pets.data", "colours.cfg", "colours.weights"], "classifier")
        self.write("a.txt", f"0 {LEFT}\n2 {RIGHT}\n")
        self.assert_refused(MAP, "a.txt:2")
        self.write("pets.data", "classes=2\n")
        self.assert_refused(MAP, "pets.data", "valid=")

    def test_without_a_valid_list_or_names_it_makes_do(self):
        self.write("pets.data", "classes=3\ntrain=valid.txt\n")
        (self.folder / "pets.names").unlink()
        output, errors = self.darknet(*MAP)
        self.assert_has(output, "name = class 1,", "= 0.750000")
        self.assert_has(errors, "no line valid=", "classes=3")

    def test_recall_ignores_the_classes(self):
        self.write("a.txt", f"0 {RIGHT}\n1 {LEFT}\n1 {ELSEWHERE}\n")
        self.assertEqual(self.darknet(*RECALL), ("", "    0     2     3\tRPs/Img: 2.00\tIOU: 61.33%\tRecall:66.67%\n"))


class Valid(Pets):
    def setUp(self):
        super().setUp()
        (self.folder / "a.txt").unlink()

    def assert_rows(self, name, *rows):
        written = [line.split() for line in self.read(name).decode().splitlines()]
        self.assertEqual(
            [[re.sub(r"\.?0+$", "", f"{float(w):.3f}") if "." in w else w for w in row] for row in written],
            [row.split() for row in rows],
        )

    def test_voc_has_a_file_for_each_class(self):
        self.assertNotIn("warning", self.darknet(*VALID)[1])
        self.assert_rows("results/comp4_det_test_cat.txt", "a 0.75 1 11 91 31", "a 0.4 101 21 141 61")
        self.assert_rows("results/comp4_det_test_dog.txt", "a 0.9 101 21 141 61", "a 0.002 1 11 91 31")

    def test_any_names_make_files(self):
        self.write("pets.names", "cat/dog\ncat/dog\n")
        self.configure("results=deep\\er/\n")
        self.darknet(*VALID, "-out", "run_")
        self.assertEqual(self.files("deep/er/*"), ["run_cat_dog.txt"])
        self.assertEqual(self.read("deep/er/run_cat_dog.txt").count(b"\n"), 4)

    def test_coco_is_json_with_the_images_numbers(self):
        names = ("000000000139.ppm", "COCO_val2014_000000000042.ppm", "a.ppm")
        self.write("valid.txt", "\n".join(self.write(f"val_1/{name}", ppm(160, 80)) for name in names))
        self.configure("eval=coco\n")
        self.darknet(*VALID, "-thresh", ".5")
        found = json.loads(self.read("results/coco_results.json"))
        self.assertEqual(
            [(d["image_id"], d["category_id"]) for d in found], [(i, c) for i in (139, 42, 3) for c in (2, 1)]
        )
        self.assertEqual([[round(v) for v in d["bbox"]] for d in found[:2]], [[100, 20, 40, 40], [0, 10, 90, 20]])
        self.darknet(*VALID, "-thresh", "1", "-out", "none")
        self.assertEqual(json.loads(self.read("results/none.json")), [])

    def test_a_map_file_renumbers_the_classes(self):
        self.configure("eval=imagenet\n")
        self.darknet(*VALID, "-thresh", ".5")
        self.assert_rows("results/imagenet-detection.txt", "1 2 0.9 100 20 140 60", "1 1 0.75 0 10 90 30")
        self.configure("eval=imagenet\nmap=" + self.write("pets.map", "1\n"))
        self.darknet(*VALID, "-thresh", ".5")
        self.assert_rows("results/imagenet-detection.txt", "1 1 0.9 100 20 140 60")
        self.write("pets.map", "0\n" * 11 + "1\n")
        self.configure("eval=coco\nmap=pets.map\n")
        self.darknet(*VALID)
        self.assertEqual(json.loads(self.read("results/coco_results.json"))[0]["category_id"], 13)
        self.write("pets.map", "1\n2\n")
        self.assert_refused(VALID, "pets.map:2", "0 to 1")

    def test_mistakes_are_refused(self):
        self.configure("eval=kitti\n")
        self.assert_refused(VALID, "kitti", "voc, coco or imagenet")
        self.configure("results=a.ppm/results\n")
        self.assert_refused(VALID, "a.ppm/results", "folder")


class Coco(Pets):
    """A grid of random boxes, with labels near some of them, so that every IoU from 0.5 to 0.95 matters."""

    SIDE = 64
    CFG = (
        "[net]\nwidth=64\nheight=64\nchannels=3\n[convolutional]\nfilters=14\nsize=4\nstride=4\nactivation=linear\n"
        "[yolo]\nclasses=2\nnum=2\nanchors=6,8, 9,5\n"
    )

    def find_boxes(self, chance):
        self.write("pets.cfg", self.CFG)
        self.write("pets.weights", weights([chance.gauss(0, 0.1) for _ in range(14 * 49)]))
        images = [self.write(f"{i}.ppm", noise_ppm(self.SIDE, self.SIDE, chance)) for i in range(6)]
        self.write("valid.txt", "\n".join(images))
        self.darknet("detector", "test", *PETS, *images, "-thresh", "0.005", "-out", "found.json")
        return [
            (i, found["class_id"], list(found["relative_coordinates"].values()), found["confidence"])
            for i, frame in enumerate(json.loads(self.read("found.json")))
            for found in frame["objects"]
        ]

    def record(self, image, class_id, box, score):
        """The box is clipped to the image, as in a result file."""
        edges = (box[axis] + side * box[axis + 2] / 2 for side in (-1, 1) for axis in (0, 1))
        left, top, right, bottom = (min(max(edge, 0), 1) * self.SIDE for edge in edges)
        width, height = right - left, bottom - top
        bbox = [left, top, width, height]
        return {"image_id": image, "category_id": class_id, "bbox": bbox, "score": score, "area": width * height}

    def judge(self, labels, found):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": i} for i in range(6)],
            "categories": [{"id": 0}, {"id": 1}],
            "annotations": [{"id": i + 1, "iscrowd": 0, **self.record(*label)} for i, label in enumerate(labels)],
        }
        with contextlib.redirect_stdout(io.StringIO()):
            truth.createIndex()
            judge = COCOeval(truth, truth.loadRes([self.record(*box) for box in found]), "bbox")
            judge.evaluate()
            judge.accumulate()
            judge.summarize()
        return judge.stats[:3]

    @unittest.skipUnless(COCO, "pycocotools is not installed")
    def test_coco_agrees_with_pycocotools(self):
        chance = random.Random(1)
        found = self.find_boxes(chance)
        near = [(i, c, [v + chance.gauss(0, 0.008) for v in box], s) for i, c, box, s in found if chance.random() < s]
        labels = [(i, c, b, s) for i, c, b, s in near if all(0 < b[k + 2] / 2 < min(b[k], 1 - b[k]) for k in (0, 1))]
        for image in range(6):
            lines = [" ".join(map(str, [c, *box])) for i, c, box, _ in labels if i == image]
            self.write(f"{image}.txt", "\n".join(lines))
        printed = re.search(r"COCO: AP = (\S+), AP50 = (\S+), AP75 = (\S+)", self.darknet(*MAP, "-coco")[0])
        for ours, theirs in zip(printed.groups(), self.judge(labels, found)):
            self.assertGreater(theirs, 0.01)
            self.assertAlmostEqual(float(ours), theirs, delta=1e-4)


class Anchors(Pets):
    CALC = ("detector", "calc_anchors", "pets.data", "-num_of_clusters", "2")

    def setUp(self):
        super().setUp()
        self.write("a.txt", "1 .5 .5 .6 .8\n0 .5 .5 .1 .2\n1 .5 .5 .1 .2\n" * 3)
        self.configure("train=valid.txt\n")

    def test_anchors_and_counters_are_printed_and_written(self):
        output, _ = self.darknet(*self.CALC, "-width", "200", "-height", "100", "-seed", "3")
        self.assert_has(output, "counters_per_class = 3, 6\n", "avg IoU = 100.00 %", "\nanchors =  20, 20, 120, 80\n")
        self.assertEqual(self.read("anchors.txt"), b" 20, 20, 120, 80")
        self.assertEqual(self.read("counters_per_class.txt"), b"counters_per_class = 3, 6")
        self.assertEqual(self.files("*.png"), [])

    def test_a_grid_gets_decimals_and_show_draws(self):
        output, _ = self.darknet(*self.CALC, "-width", "13", "-height", "13", "-show")
        self.assertIn("anchors = 1.3000,2.6000, 7.8000,10.4000\n", output)
        self.assertEqual(self.read("cloud.png")[:4], b"\x89PNG")

    def test_too_few_labels_are_refused(self):
        self.assert_refused([*self.CALC[:-1], "10"], "9", "10")


class Accuracy(CommandTest):
    WORDS = ("classifier", "valid", "colours.data", "colours.cfg", "colours.weights")

    def setUp(self):
        super().setUp()
        images = [self.write(f"{name}/1.ppm", ppm(8, 8)) for name in ("red", "blue", "green", "red")]
        self.write("colours.data", "labels=colours.names\ntop=2\nvalid=" + self.write("all.txt", "\n".join(images)))

    def test_a_running_line_follows_each_image(self):
        shares = (1, 1), (1 / 2, 1), (1 / 3, 2 / 3), (2 / 4, 3 / 4)
        lines = "".join(f"{i}: top 1: {first:f}, top 2: {top:f}\n" for i, (first, top) in enumerate(shares))
        self.assertEqual(self.darknet(*self.WORDS), (lines, ""))
        self.assertIn("3: top 1: 0.500000, top 3: 1.000000\n", self.darknet(*self.WORDS, "-t", "9", "-batch", "3")[0])

    def test_an_unreadable_image_counts_as_wrong(self):
        self.write("blue/1.ppm", ppm(8, 8)[:30])
        self.write("all.txt", "red/1.ppm\nblue/1.ppm\nred/1.ppm\nblue/absent.ppm\n")
        output, errors = self.darknet(*self.WORDS, status=1)
        self.assertIn("3: top 1: 0.500000, top 2: 0.500000\n", output)
        self.assertIn("blue/1.ppm", errors)

    def test_a_detector_is_refused(self):
        self.assert_refused(["classifier", "valid", "colours.data", "pets.cfg", "pets.weights"], "detector")


class Partial(CommandTest):
    def setUp(self):
        super().setUp()
        layer = "[convolutional]\nfilters=2\nsize=1\nactivation=linear\n"
        self.write("net.cfg", f"[net]\nwidth=4\nheight=4\nchannels=1\n{layer}[maxpool]\nsize=2\nstride=2\n{layer}")
        self.write("net.weights", weights(range(10)))

    def test_the_first_layers_are_written_as_unseen(self):
        for layers, floats in (1, 4), (2, 4), (3, 10):
            self.darknet("partial", "net.cfg", "net.weights", "net.conv", str(layers), "-overwrite")
            self.assertEqual(self.read("net.conv"), struct.pack(f"<3iQ{floats}f", 0, 2, 5, 0, *range(floats)))

    def test_only_layers_that_the_file_fills_are_written(self):
        self.darknet("partial", "net.cfg", "net.weights", "net.conv.2", "2")
        self.darknet("partial", "net.cfg", "net.conv.2", "net.conv.1", "1")
        self.assertEqual(self.read("net.conv.1"), self.read("net.conv.2"))
        self.assert_refused(["partial", "net.cfg", "net.conv.2", "out", "3"], "net.conv.2", "only the first 2")
        for layers in "0", "4", "two":
            self.assert_refused(["partial", "net.cfg", "net.weights", "out", layers], "from 1 to the 3")
        self.assertEqual(self.files("out*"), [])
