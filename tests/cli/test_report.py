"""The report of an evaluation: its figures against pycocotools and worked cases, and its page in headless Chromium."""

import contextlib
import html
import io
import json
import random
import re
import shutil
import unittest

from support.command import CommandTest, noise_ppm, ppm, weights
from support.squares import TRAIN, TrainingTest

try:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
except ImportError:
    COCO = None

MAP = ("detector", "map", "pets.data", "pets.cfg", "pets.weights")
VALID = ("classifier", "valid", "colours.data", "colours.cfg", "colours.weights")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x onerror=alert(1)> & <!-- \"'犬"


class ReportTest(CommandTest):
    """The detector finds a dog (0.9) and a cat (0.4) on the right, and a cat (0.75) on the left."""

    def setUp(self):
        super().setUp()
        self.write("a.txt", "1 .75 .5 .25 .5\n1 .25 .25 .625 .25\n1 .2 .8 .2 .2\n")
        self.write("pets.data", f"names=pets.names\nvalid={self.write('valid.txt', 'a.ppm')}\n")
        colours = {"red/0": (255, 0, 0), "red/1": (0, 0, 255), "green/0": (0, 255, 0), "red/2": (0, 99, 0)}
        images = [self.write(f"{stem}.ppm", ppm(4, 4, colour)) for stem, colour in colours.items()]
        self.write("colours.list", "\n".join(images))
        self.write("colours.data", "labels=colours.names\nvalid=colours.list\ntop=2\n")

    def figures(self, *words):
        self.darknet(*words, "-out", "report.json")
        return json.loads(self.read("report.json"))


class Figures(ReportTest):
    def test_a_detector_s_figures_say_what_went_wrong(self):
        report = self.figures(*MAP)
        wanted = {"correct": 1, "wrong_class": 1, "duplicate": 1, "misplaced": 0, "spurious": 0, "missed": 1}
        self.assertEqual((report["verdicts"], report["images"][0]["verdicts"]), (wanted, wanted))
        cells = [tuple(cell.values()) for cell in report["confusion"]]
        self.assertEqual(cells, [(None, 0, 1), (1, None, 1), (1, 0, 1), (1, 1, 1)])
        self.assertAlmostEqual(report["map"], 1 / 6, places=6)
        self.assertEqual(report["curves"]["best_f1"], 0.5)
        self.assertTrue(0.75 < report["curves"]["best_threshold"] < 0.9)
        self.assertEqual([one["coco"]["ap_large"] for one in report["classes"]], [None, None])

    def test_the_report_leaves_the_printed_lines_alone_and_ranks_give_the_same(self):
        self.write("valid.txt", "a.ppm\n" * 3)
        self.assertEqual(self.darknet(*MAP, "-out", "report.html"), self.darknet(*MAP))
        self.assertEqual(self.figures(*MAP, "-gpus", "-1,-1"), self.figures(*MAP, "-nogpu"))

    def test_a_classifier_s_worst_images_are_its_most_confident_mistakes(self):
        report = self.figures(*VALID)
        self.assertEqual(
            (report["top_1"], [one["path"] for one in report["images"]]), (0.5, ["red/1.ppm", "red/2.ppm"])
        )
        self.assertEqual(
            [tuple(cell.values()) for cell in report["confusion"]], [(0, i, 1) for i in range(3)] + [(1, 1, 1)]
        )

    def test_a_path_that_cannot_take_the_report_is_refused_first(self):
        self.assert_refused([*MAP, "-out", "report.csv"], ".html or .json")
        self.assert_refused([*MAP, "-out", "absent/report.html"], "no folder absent/")
        self.assert_refused([*MAP[:2], self.write("set.json", "{}"), *MAP[3:], "-out", "set.json"], "replace an input")

    @unittest.skipUnless(COCO, "pycocotools is not installed")
    def test_all_twelve_figures_are_pycocotools_with_crowds_and_areas(self):
        chance = random.Random(2)
        head = "[convolutional]\nfilters=21\nsize=4\nstride=4\nactivation=linear\n[yolo]\nclasses=2\nnum=3\n"
        self.write("pets.cfg", f"[net]\nwidth=48\nheight=48\nchannels=3\n{head}anchors=4,5, 12,9, 24,26\n")
        self.write("pets.weights", weights([chance.gauss(0, 0.1) for _ in range(21 * 49)]))
        paths = [self.write(f"set/{i + 1}.ppm", noise_ppm(240, 240, chance)) for i in range(6)]
        self.write("pets.data", f"names=pets.names\neval=coco\nvalid={self.write('valid.txt', chr(10).join(paths))}\n")
        self.darknet("detector", "valid", *MAP[2:], "-thresh", ".005", "-nms", ".45")
        found = json.loads(self.read("results/coco_results.json"))
        annotations = []
        for one in (one for one in found if chance.random() < one["score"] / 2 and min(one["bbox"][2:]) > 12):
            left, top, width, height = one["bbox"]
            box = [left + (dx := chance.uniform(0, 4)), top + (dy := chance.uniform(0, 4)), width - dx, height - dy]
            more = {"area": box[2] * box[3] * chance.uniform(0.5, 1), "iscrowd": int(chance.random() < 0.05)}
            annotations.append({**one, "id": len(annotations) + 1, "bbox": box, **more})
        images = [{"id": i + 1, "file_name": f"{i + 1}.ppm", "width": 240, "height": 240} for i in range(6)]
        categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
        self.write(
            "set/a.json",
            json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}),
        )
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(str(self.folder / "set/a.json"))
            judge = COCOeval(truth, truth.loadRes(found), "bbox")
            judge.evaluate()
            judge.accumulate()
            judge.summarize()
        output, _ = self.darknet(*MAP[:2], "set/a.json", *MAP[3:], "-coco")
        printed = re.findall(r"= (\S+?),? ", output.partition("COCO:")[2])
        self.assertEqual((len(printed), any(one["iscrowd"] for one in annotations)), (12, True))
        for ours, theirs in zip(printed, judge.stats):
            self.assertGreater(theirs, 0.001)
            self.assertAlmostEqual(float(ours), theirs, delta=1e-4)


@unittest.skipUnless(CHROMIUM, "needs chromium")
class Page(ReportTest):
    def rendered(self, *words, script=""):
        """What the page has drawn, once its own script and then the test's have run."""
        self.darknet(*words, "-out", "report.html")
        page = self.write("page.html", self.read("report.html") + f"<script>{script}</script>".encode())
        quiet = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu"
        options = (
            "--headless",
            "--no-sandbox",
            *quiet,
            f"--user-data-dir={self.folder}/profile",
            "--enable-logging=stderr",
        )
        output, errors = self.run_program(CHROMIUM, *options, "--dump-dom", (self.folder / page).as_uri())
        self.assertNotIn("CONSOLE", errors)  # neither an exception, nor a load that the page's policy blocks
        return re.search(r"<main>(.*)</main>", output, re.DOTALL)[1]

    def test_a_detector_s_page_has_every_part_and_keeps_names_as_text(self):
        self.write("pets.names", f"cat\n{MARKUP}\n")
        page = self.rendered(*MAP, script="document.querySelector('#classes tbody tr').click()")
        parts = ["advice", "verdicts", "sizes", "precision-recall", "thresholds", "classes", "confusion", "worst"]
        self.assertEqual(re.findall(r'<section id="(.*?)"', page), parts)
        self.assert_has(html.unescape(page), "16.7%", "Detect with -thresh 0.8", f"Of “{MARKUP}”")
        labels = page.partition('class="sides"')[2].partition("</svg>")[0]
        self.assertEqual(len(set(re.findall(r'<rect [^>]*stroke="(#\w+)"', labels))), 3)  # correct, wrong class, missed
        self.assertEqual((page.count("<img"), page.count('<image href="data:image/jpeg;base64,/9j/')), (0, 2))

    def test_a_page_of_many_classes_lists_all(self):
        self.write("pets.cfg", self.read("pets.cfg").replace(b"=14", b"=210").replace(b"classes=2", b"classes=100"))
        self.write("pets.weights", weights([1] * 210 + [0] * 210 * 48))
        self.write("pets.names", "".join(f"thing {i}\n" for i in range(100)))
        page = self.rendered(*MAP)
        self.assertEqual(len(re.findall(r"<td>thing \d+</td>", page)), 100)
        self.assertIn("the 80 of the 100 classes", page)

    def test_a_classifier_s_page_shows_its_mistakes_and_they_decode(self):
        script = "onload = () => document.querySelector('main').append('width ' + document.images[0].naturalWidth)"
        self.assert_has(self.rendered(*VALID, script=script), "50.0%", "top-2 accuracy", "taken for blue", "width 4")


class Training(TrainingTest):
    def test_the_report_of_the_best_weights_lies_beside_them_and_moves_with_them(self):
        self.darknet(*TRAIN)
        self.assertEqual(self.files("backup/*.html"), [])
        self.assertIn("backup/net.report.html", self.darknet(*TRAIN, "-map")[0])
        page = self.read("backup/net.report.html")
        self.darknet("detector", "map", "obj.data", "net.cfg", "backup/net_best.weights", "-nogpu", "-out", "a.html")
        self.assertEqual(page, self.read("a.html"))
        self.darknet(*TRAIN)
        self.assertEqual((self.files("backup/*.html"), self.read("backup/net_run2/net.report.html")), ([], page))
