"""ONNX models in each command: their operands, names, defaults and outputs."""

import csv
import io
import json
import shutil
import subprocess
import unittest
import zipfile

from support import onnx_tasks as tasks
from support.command import BUILD, REPOSITORY, CommandTest, ppm
from support.onnx_tasks import needs_onnx

if tasks.helper:
    import numpy as np
    import onnx

PETS = ("pets.cfg", "pets.weights")
PROGRAM = """#include <stdio.h>
#include "darknet.h"
#include "model.h"
int main(void) {
    unsigned char pixels[64 * 32 * 3] = {0};
    dn_net *net; dn_detections found; dn_error error;
    if (model_load(&net, NULL, &error) ||
        dn_detect(net, &(dn_image){.pixels = pixels, .width = 64, .height = 32}, NULL, &found, &error))
        return fputs(error.message, stderr), 1;
    printf("%d %s", model_names()->count, model_names()->items[found.items[0].class_id]);
}
"""


class OnnxTest(CommandTest):
    def found(self, *words):
        return self.darknet(*words, "-dont_draw")[0].splitlines()[1:]

    def run_embedded(self, *model):
        """Gives the number of names and the best detection's, from a program that can reach no file of the model."""
        self.write("alone/main.c", PROGRAM)
        self.darknet("embed", *model, "alone/model.h")
        self.run_program("cc", "-I", REPOSITORY, "alone/main.c", BUILD / "libdarknet.o", "-lm", "-pthread", "-o", "app")
        return subprocess.check_output([self.folder / "app"], cwd=self.folder / "alone", text=True)


class OwnExports(OnnxTest):
    def setUp(self):
        super().setUp()
        self.darknet("export", *PETS, "model.onnx")

    def test_an_export_finds_and_names_what_its_source_does(self):
        expected = self.found("detect", *PETS, "a.ppm", "-ext_output")
        self.assertEqual(len(expected), 3)
        self.write("plain.data", "classes=2\n")
        self.write("data/names.list", "x\ny\n")
        shutil.copy(self.folder / "model.onnx", self.folder / "download")
        for words in ("detect", "model.onnx"), ("detect", "download"), ("detector", "test", "plain.data", "model.onnx"):
            self.assertEqual(self.found(*words, "a.ppm", "-ext_output"), expected)

    def test_the_users_names_come_before_the_models(self):
        self.write("other.names", "x\ny\n")
        self.write("other.data", "names=other.names\n")
        self.assertIn("y: 90%", self.found("detect", "model.onnx", "a.ppm", "-names", "other.names"))
        self.assertIn("y: 90%", self.found("detector", "test", "other.data", "model.onnx", "a.ppm"))
        self.darknet("export", *PETS, "renamed.onnx", "-names", "other.names")
        self.assertIn("y: 90%", self.found("detect", "renamed.onnx", "a.ppm"))
        self.write("model.names", "x\n")
        self.assert_refused(["detect", "model.onnx", "a.ppm"], "model.names")

    def test_evaluations_give_the_sources_figures(self):
        self.write("a.txt", "1 .75 .5 .25 .5\n")
        self.write("valid.txt", "a.ppm\n")
        self.write("set.data", "valid=valid.txt\neval=coco\n")
        for command in "map", "recall":
            expected = self.darknet("detector", command, "set.data", *PETS)
            self.assertEqual(self.darknet("detector", command, "set.data", "model.onnx"), expected)
        self.darknet("detector", "valid", "set.data", *PETS, "-out", "source")
        self.darknet("detector", "valid", "set.data", "model.onnx")
        self.assertEqual(self.read("results/coco_results.json"), self.read("results/source.json"))
        self.darknet("detector", "map", "set.data", "model.onnx", "-out", "report.json")
        self.assertEqual(json.loads(self.read("report.json"))["weights"], "model.onnx")

    def test_a_classifier_needs_no_data_file(self):
        self.darknet("export", "colours.cfg", "colours.weights", "hues.onnx")
        expected = self.darknet("classify", "colours.cfg", "colours.weights", "a.ppm")
        self.assertRegex(expected[0], r"red: 0.55\d+\nblue: .*\ngreen: .*\n\Z")
        self.assertEqual(self.darknet("classify", "hues.onnx", "a.ppm"), expected)
        self.write("valid.txt", self.write("red/a.ppm", ppm(8, 8)))
        self.write("set.data", "valid=valid.txt\ntop=3\n")
        self.assertEqual(self.darknet("classifier", "predict", "set.data", "hues.onnx", "a.ppm"), expected)
        self.assertIn("top 1: 1.0", self.darknet("classifier", "valid", "set.data", "hues.onnx")[0])
        self.assert_refused(["detect", "hues.onnx", "a.ppm"], "darknet classify")
        self.assert_refused(["classify", "model.onnx", "a.ppm"], "darknet detect")

    def test_it_is_described_and_timed(self):
        self.assert_has(self.darknet("info", "model.onnx")[0], "Task: detect", "Input 0: input, float32 (1, 3, 4, 4)")
        self.assert_has(self.darknet("bench", "model.onnx", "-seconds", "0")[0], "forward", "detect")
        self.assertIn("3 evals", self.darknet("speed", "model.onnx", "3")[0])
        self.assertEqual(self.darknet("ops", "model.onnx"), self.darknet("ops", "pets.cfg"))

    def test_a_header_loads_it(self):
        self.assertEqual(self.run_embedded("model.onnx"), "2 dog")

    def test_commands_that_need_layers_say_so(self):
        self.write("model.cfg", "[onnx]\nfile=model.onnx\n")
        for words in (
            "detector train pets.data model.onnx",
            "detector train pets.data model.cfg",
            "detector train pets.data pets.cfg model.onnx",
            "export model.onnx again.onnx",
            "partial model.onnx out.weights 1",
            "denormalize model.cfg model.onnx out.weights",
            "statistics model.onnx",
        ):
            self.assert_refused(words.split(), "needs a Darknet cfg and weights")

    def test_misplaced_files_are_named(self):
        self.assert_refused(["detect", "model.onnx", "pets.weights", "a.ppm"], "leave pets.weights out")
        self.assert_refused(["detect", "model.onnx", "pets.cfg", "a.ppm"], "model.onnx: this should be weights")
        self.assert_refused(["detect", "missing.onnx", "a.ppm"], "missing.onnx")

    def test_a_pytorch_file_gets_the_command_that_exports_it(self):
        with zipfile.ZipFile(self.folder / "best.pt", "w") as archive:
            archive.writestr("best/data.pkl", b"\x80\2")
        for words in (
            "detect best.pt",
            "detect a.ppm best.pt",
            "detect pets.cfg best.pt a.ppm",
            "detector map pets.data best.pt",
            "detector train pets.data pets.cfg best.pt",
            "export best.pt best.onnx",
            "embed best.pt model.h",
            "info best.pt",
        ):
            self.assert_refused(words.split(), "yolo export format=onnx model=best.pt")

    def test_no_output_replaces_the_model(self):
        shutil.copy(self.folder / "model.onnx", self.folder / "model.json")
        self.write("model.cfg", "[onnx]\nfile=model.json\n")
        for model in "model.json", "model.cfg":
            self.assert_refused(["detect", model, "a.ppm", "-out", "model.json"], "would replace")
        self.assertEqual(self.read("model.json"), self.read("model.onnx"))


@needs_onnx
class Tasks(OnnxTest):
    def setUp(self):
        super().setUp()
        self.write("a.ppm", ppm(64, 32, (0, 0, 0)))

    def outputs(self, content):
        """The best detection's printed line, JSON object, CSV row and label."""
        words = ("detect", self.write("m.onnx", content), "a.ppm")
        line = self.found(*words, "-ext_output", "-out", "r.json", "-save_labels")[0]
        self.found(*words, "-out", "r.csv")
        row = next(csv.DictReader(io.StringIO(self.read("r.csv").decode())))
        label = [float(word) for word in self.read("a.txt").split()]
        return line, json.loads(self.read("r.json"))[0]["objects"][0], row, label

    def test_the_models_defaults_hold_unless_a_flag_is_given(self):
        words = ("detect", self.write("m.onnx", tasks.detector()), "a.ppm")
        self.assertEqual(self.found(*words), ["owl: 90%", "owl: 80%"])
        self.assertEqual(self.found(*words, "-nms", ".45"), ["owl: 90%"])
        self.assertEqual(self.found(*words, "-max_detections", "1"), ["owl: 90%"])
        self.assertIn("kite: 24%", self.found(*words, "-thresh", ".24"))
        self.write("a.txt", "1 .4375 .5 .5 .5\n1 .5625 .5 .5 .5\n")
        self.write("set.data", f"valid={self.write('valid.txt', 'a.ppm')}\n")
        self.assertIn("TP = 2, FP = 0, FN = 0", self.darknet("detector", "map", "set.data", "m.onnx")[0])
        self.assertIn("FN = 1", self.darknet("detector", "map", "set.data", "m.onnx", "-nms", ".45")[0])

    def test_a_coco_json_is_numbered_by_the_models_names(self):
        self.write("m.onnx", tasks.detector())
        dataset = {
            "images": [{"id": 1, "file_name": "a.ppm", "width": 64, "height": 32}],
            "categories": [{"id": 1, "name": "owl"}, {"id": 2, "name": "kite"}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [12, 8, 32, 16]}],
        }
        self.write("set.json", json.dumps(dataset))
        self.assertIn("name = owl, ap = 100.00%", self.darknet("detector", "map", "set.json", "m.onnx")[0])

    def test_a_model_without_metadata_needs_a_cfg_only_for_images(self):
        self.write("models/m.onnx", tasks.detector(task=None))
        self.write("set.data", "valid=valid.txt\n")
        for words in ["detect"], ["classify"], ["detector", "map", "set.data"]:
            self.assert_refused([*words, "models/m.onnx"], "[onnx]", "cfg/onnx/")
        self.assertNotIn("detect", self.darknet("bench", "models/m.onnx", "-seconds", "0")[0])
        self.write("family.cfg", tasks.TABLE_CFG)
        self.assertEqual(self.found("detect", "family.cfg", "models/m.onnx", "a.ppm"), ["class 1: 90%"])
        self.assert_refused(["detect", "family.cfg", "a.ppm"], "file=")
        self.write("models/birds.names", "tern\ngull\n")
        self.write("models/whole.cfg", tasks.TABLE_CFG + "file=m.onnx\nnames=birds.names\n")
        self.assertEqual(self.found("detect", "models/whole.cfg", "a.ppm"), ["gull: 90%"])
        self.assertEqual(self.run_embedded("models/whole.cfg"), "2 gull")

    def test_external_data_is_not_left_out_of_a_header(self):
        model = onnx.load_from_string(tasks.detector())
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True, location="m.bin", size_threshold=0)
        self.assertEqual(len(self.found("detect", "m.onnx", "a.ppm")), 2)
        self.assert_refused(["embed", "m.onnx", "model.h"], "would not load from a header")
        self.assertEqual(self.files("*.h"), [])

    def test_keypoints(self):
        line, found, row, label = self.outputs(tasks.pose_model())
        self.assertIn("(keypoints: 20,12,75% 40,20,25%)", line)
        points = [[one["x"], one["y"], one["confidence"]] for one in found["keypoints"]]
        self.assertEqual(points, [[20 / 64, 12 / 32, 0.75], [40 / 64, 20 / 32, 0.25]])
        self.assertEqual([row["x1"], row["y1"], row["confidence1"]], ["40.0", "20.0", "0.250000"])
        self.assertEqual(label, [1, 0.5, 0.5, 0.5, 0.5, 20 / 64, 12 / 32, 2, 40 / 64, 20 / 32, 0])

    def test_oriented_boxes(self):
        line, found, row, label = self.outputs(tasks.oriented_model())
        corners = np.divide([(27, 6), (43, 18), (37, 26), (21, 14)], (64, 32))
        self.assertIn("(angle: 36.9)", line)
        np.testing.assert_allclose([found["angle"], float(row["angle"])], np.arcsin(0.6), atol=1e-5)
        np.testing.assert_allclose([(one["x"], one["y"]) for one in found["corners"]], corners, atol=1e-5)
        np.testing.assert_allclose(label, [1, *corners.flat], atol=1e-4)
        self.write("set.data", f"valid={self.write('valid.txt', 'a.ppm')}\neval=coco\n")
        self.darknet("detector", "valid", "set.data", "m.onnx")
        box = json.loads(self.read("results/coco_results.json"))[0]["bbox"]
        np.testing.assert_allclose(box, [21, 6, 22, 20], atol=1e-3)
        self.assertIn("TP = 1", self.darknet("detector", "map", "set.data", "m.onnx", "-iou_thresh", ".99")[0])

    def test_masks_agree_in_every_output(self):
        line, found, row, label = self.outputs(tasks.segmenter())
        counts = found["segmentation"]["counts"]
        self.assertEqual(found["segmentation"]["size"], [32, 64])
        mask = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(64, 32).T
        self.assertEqual([mask[y, x] for x, y in ((4, 4), (12, 12), (32, 16), (52, 24))], [True, False, False, True])
        self.assertIn(f"(mask: {mask.sum()} pixels)", line)
        self.assertEqual(int(row["mask_area"]), mask.sum())
        polygon = np.rint(np.reshape(label[1:], (-1, 2)) * (64, 32))
        y, x = np.mgrid[:32, :64] + 0.5
        inside = np.zeros_like(mask)
        for (x0, y0), (x1, y1) in zip(polygon, np.roll(polygon, 1, 0)):  # the even-odd rule
            if y0 != y1:
                inside ^= ((y0 > y) != (y1 > y)) & (x + 1e-6 < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        np.testing.assert_array_equal(inside, mask)
        self.darknet("detect", "m.onnx", "a.ppm", "-out", "drawn.ppm")
        drawn = np.frombuffer(self.read("drawn.ppm")[-64 * 32 * 3 :], np.uint8).reshape(32, 64, 3).any(2)
        np.testing.assert_array_equal(drawn[22:28, 4:60], mask[22:28, 4:60])

    def test_several_ranks_give_the_masks_and_keypoints_of_one(self):
        for make in tasks.segmenter, tasks.pose_model:
            words = "detect", self.write("m.onnx", make()), "a.ppm", "a.ppm", "-ext_output", "-out", "r.json"
            alone = self.darknet(*words)[0], self.read("r.json"), self.read("predictions.jpg")
            output, _ = self.darknet(*words, "-gpus", "-1,-1")
            self.assertEqual((output, self.read("r.json"), self.read("predictions.jpg")), alone)

    @unittest.skipUnless(shutil.which("ffmpeg"), "needs ffmpeg")
    def test_a_videos_frames_have_them_too(self):
        self.run_program("ffmpeg", "-loop", "1", "-i", "a.ppm", "-frames:v", "3", "-pix_fmt", "yuv420p", "clip.y4m")
        models = {"segmentation": tasks.segmenter, "keypoints": tasks.pose_model, "corners": tasks.oriented_model}
        for key, make in models.items():
            self.write("m.onnx", make())
            self.darknet("detect", "m.onnx", "clip.y4m", "-out", "r.json", "-dont_show", "-track", "-s", "1")
            self.assertEqual([key in frame["objects"][0] for frame in json.loads(self.read("r.json"))], [True] * 3)


@needs_onnx
class Forward(CommandTest):
    def words(self, content, *inputs):
        for index, values in enumerate(inputs):
            np.save(self.folder / f"in{index}.npy", values)
        return ["forward", self.write("m.onnx", content), *(f"in{i}.npy" for i in range(len(inputs))), "out"]

    def assert_gives(self, words, *expected):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.darknet(*words, "-nogpu")
        self.assertEqual(len(self.files("out/*")), len(expected))
        for index, values in enumerate(expected):
            np.testing.assert_array_equal(np.load(self.folder / f"out/{index}.npy"), values, strict=True)

    def test_outputs_have_the_files_order_types_and_shapes(self):
        random = np.random.default_rng(1)
        for shape, highest in ((1, 5, 7, 3), 255), ((3, 6, 2, 3), 255), ((2, 3, 3, 3), 100):
            image, offsets = random.integers(0, highest, shape, np.uint8), random.integers(-999, 0, (shape[0], 3))
            self.assert_gives(self.words(tasks.mixer(), image, offsets), *tasks.mixed(image, offsets))
        self.assert_gives(self.words(tasks.mixer(), image, offsets[:1]), *tasks.mixed(image, offsets[:1]))

    def test_each_type_and_any_rank_pass_through(self):
        kinds = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
        cases = [np.array([[0, 1, 127, -128 if kind[0] == "i" else 255]]).astype(kind) for kind in kinds]
        halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
        cases += [halves[np.isfinite(halves)], np.float64([[0.5], [-3]]), np.float32(2), np.ones((2,) * 8, np.float32)]
        for values in cases:
            with self.subTest(f"{values.dtype} {values.shape}"):
                ports = [[(name, values.dtype, values.shape)] for name in "xy"]
                self.assert_gives(self.words(tasks.model([("Identity", "x", "y")], *ports), values), values)

    def test_a_fixed_batch_runs_whole(self):
        ports = [("x", "float32", (2, 3, 4, 4))], [("y", "float32", (3, 4, 4))]
        content = tasks.model([("ReduceMax", "x", "y", {"axes": [0], "keepdims": 0})], *ports)
        values = np.random.default_rng(2).random((2, 3, 4, 4), np.float32)
        self.assert_gives(self.words(content, values), values.max(0))

    def test_wrong_inputs_are_explained(self):
        image, offsets = np.zeros((2, 5, 7, 3), np.uint8), np.zeros((2, 3), np.int64)
        for inputs, *parts in (
            ([image], "2 inputs"),
            ([np.float32(image), offsets], "in0.npy", "takes uint8"),
            ([image, offsets[:, :2]], "in1.npy", "(2, 2)", "(1, 3)"),
            ([image[..., :2], offsets], "in0.npy", "shape"),
            ([image, offsets + 2**24 + 1], "in1.npy", "too large"),
            ([np.asfortranarray(image), offsets], "in0.npy", "Fortran"),
            ([image, offsets.astype(">i8")], "in1.npy", "little-endian"),
        ):
            self.assert_refused(self.words(tasks.mixer(), *inputs), *parts)
        self.assert_refused(self.words(tasks.detector(), np.zeros((1, 3, 8, 8), np.float32)), "(1, 3, 32, 32)")
        self.assertEqual(self.files("out/*"), [])
