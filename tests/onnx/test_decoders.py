"""Preprocessing and each decoder, on models whose outputs are written down, so that the results are known."""

import needs  # noqa: F401

# isort: split
import math
import unittest

import numpy as np
from graphs import Graph, floats, ints, reference
from library import Net, Refusal
from onnx import helper
from PIL import Image
from support.command import REPOSITORY, SHARED

WIDTH, HEIGHT = 64, 32
IMAGE = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
RANDOM = np.random.default_rng(2)
ULTRALYTICS = {"names": "{0: 'cat', 1: 'dog'}", "stride": "32", "imgsz": "[32, 64]", "task": "detect"}


def cfg(keys, sections=""):
    settings = {"colours": "rgb", "std": 255, "fit": "stretch"} | dict(key.split("=") for key in keys.split())
    return "\n".join(["[onnx]", *(f"{key}={value}" for key, value in settings.items()), *sections.split()])


def stated(g, values, name=None):
    """A tensor that has these values whatever the image is, but that is no constant."""
    if not g.inputs:
        g.zero = g.ReduceMax(g.Mul(g.input(np.zeros((1, 3, HEIGHT, WIDTH), np.float32)), 0.0), keepdims=0)
    values = np.asarray(values)
    zero = g.Cast(g.zero, to=7) if values.dtype == np.int64 else g.zero
    return g.Add(values if values.dtype == np.int64 else values.astype(np.float32), zero, outputs=[name] if name else 1)


def giving(*outputs, metadata=None, **named):
    g = Graph()
    names = [stated(g, values) for values in outputs] + [stated(g, values, name) for name, values in named.items()]
    return g.model(*names, **metadata or {})


def logit(p):
    return np.log(p / (1 - np.asarray(p)))


def distances(*lengths, bins):
    """Logits over bins, whose expectations are these whole numbers."""
    return 30.0 * np.eye(bins)[list(lengths)].ravel()


class DecoderTest(unittest.TestCase):
    def assert_finds(self, net, wanted, image=IMAGE, **options):
        """Each row that is wanted has the centre, the size, the score and the class."""
        (found,) = net.detect(image, **options)
        np.testing.assert_allclose(found.rows, np.reshape(wanted, (-1, 6)), atol=2e-3)
        return found

    def test_boxes_in_each_format_and_unit(self):
        formats = {"xyxy": [10, 4, 30, 12], "cxcywh": [20, 8, 20, 8], "yxyx": [4, 10, 12, 30]}
        for name, box in formats.items():
            sides = (HEIGHT, WIDTH) * 2 if name == "yxyx" else (WIDTH, HEIGHT) * 2
            for units, values in ("pixels", floats(*box)), ("fractions", np.divide(box, sides)):
                keys = cfg(f"decoder=boxes box_format={name} box_units={units}")
                for model in giving([[[0.1, 0.9]]], [[values]]), giving([[[*values, 0.1, 0.9]]]):
                    self.assert_finds(Net(model, keys), [20, 8, 20, 8, 0.9, 1])

    def test_scores_take_their_activation_and_lose_their_background(self):
        model, box = giving([[[0.0, 0, 8, 8]]], [[np.log([0.3, 0.1, 0.6])]]), [4, 4, 8, 8]
        self.assert_finds(Net(model, cfg("decoder=boxes activation=softmax background=last")), [*box, 0.3, 0])
        self.assert_finds(Net(model, cfg("decoder=boxes activation=softmax background=first")), [*box, 0.6, 1])
        self.assert_finds(Net(model, cfg("decoder=boxes activation=sigmoid")), [*box, 0.375, 2])

    def test_a_single_score_can_have_no_softmax_and_no_background(self):
        models = {"boxes": giving([[2]], [[[0.0, 0, 8, 8]]], [[0.5]]), "table": giving([[[0.0, 0, 8, 8, 0.5, 2]]])}
        for decoder, model in models.items():
            for key in "activation=softmax", "background=first", "background=last":
                keys = cfg(f"decoder={decoder} classes=3 {key}")
                self.assertRaisesRegex(Refusal, f"only one score, so remove {key[:10]}", Net, model, keys)

    def test_four_classes_and_further_outputs_are_told_apart_by_name(self):
        box, scores, wanted = [[[0.0, 0, 8, 8]]], [[[0, 0, 0.7, 0]]], [4, 4, 8, 8, 0.7, 2]
        self.assert_finds(Net(giving(logits=scores, pred_boxes=box), cfg("decoder=boxes")), wanted)
        model = giving(a=scores, b=[[[1.0]]], c=box)
        self.assert_finds(Net(model, cfg("decoder=boxes boxes=c scores=a")), wanted)
        self.assertRaisesRegex(Refusal, r"the outputs are a \[1, 1, 4\]", Net, model, cfg("decoder=boxes"))
        self.assertRaisesRegex(Refusal, "boxes=z, on line 6", Net, model, cfg("decoder=boxes boxes=z scores=a"))

    def test_naming_one_tensor_leaves_the_others_to_be_found(self):
        model, wanted = giving(a=[[[0, 0, 0.7, 0]]], b=[[[0.0, 0, 8, 8]]]), [4, 4, 8, 8, 0.7, 2]
        for keys in "boxes=b", "scores=a":
            self.assert_finds(Net(model, cfg(f"decoder=boxes {keys}")), wanted)

    def test_labels_give_the_classes_and_one_out_of_range_gives_nothing(self):
        model = giving([[2, 7, -1]], [[[0.0, 0, 8, 8]] * 3], [[0.5, 0.6, 0.7]])
        self.assert_finds(Net(model, cfg("decoder=boxes classes=3")), [4, 4, 8, 8, 0.5, 2])
        self.assertRaisesRegex(Refusal, "set classes", Net, model, cfg("decoder=boxes"))

    def test_the_inputs_of_a_final_nms_are_decoded_with_its_overlap(self):
        g = Graph()
        boxes, scores = stated(g, [[[0.0, 0, 10, 10], [0, 2, 10, 12]]]), stated(g, [[[0.9, 0.8], [0, 0], [0, 0]]])
        net = Net(g.model(g.NonMaxSuppression(boxes, scores, ints(9), floats(0.7), floats(0.1))), cfg("decoder=boxes"))
        self.assert_finds(net, [[5, 5, 10, 10, 0.9, 0], [5, 7, 10, 10, 0.8, 0]])
        self.assertEqual(net.outputs()[0].tolist(), [[0, 0, 0], [0, 0, 1]])

    def test_the_scores_of_an_nms_have_the_classes_first_even_if_the_boxes_are_as_many(self):
        g = Graph()
        boxes, scores = stated(g, [[[0.0, 0, 10, 10], [20, 0, 30, 10]]]), stated(g, [[[0, 0.8], [0, 0]]])
        net = Net(g.model(g.NonMaxSuppression(boxes, scores, ints(9), floats(0.7), floats(0.1))), cfg("decoder=boxes"))
        self.assert_finds(net, [25, 5, 10, 10, 0.8, 0])

    def test_the_keys_of_suppression(self):
        model = giving([[[-4.0, 0, 10, 10, 0.9, 0.5], [-4, 2, 10, 12, 0.8, 0]]])
        best, second, other = [3, 5, 14, 10, 0.9, 0], [3, 7, 14, 10, 0.8, 0], [3, 5, 14, 10, 0.5, 1]
        for keys, wanted in {
            "": [best, other],
            "overlap=.7": [best, second, other],
            "nms=none": [best, second, other],
            "nms=diou overlap=.65": [best, second, other],
            "nms=diou overlap=.65 beta_nms=2": [best, other],
            "nms=none max_detections=2": [best, second],
            "best_class_only=1": [best],
            "best_class_only=1 clip=1": [5, 5, 10, 10, 0.9, 0],
        }.items():
            with self.subTest(keys):
                self.assert_finds(Net(model, cfg(f"decoder=boxes {keys}")), wanted)
        net = Net(model, cfg("decoder=boxes best_class_only=1"))
        self.assert_finds(net, [best, other], all_classes=1)
        self.assert_finds(net, [best], all_classes=1, agnostic=1)

    def test_boxes_return_to_the_image_from_each_fit(self):
        model, image = giving([[[24.0, 8, 32, 16, 0.9, 0]]]), np.zeros((128, 128, 3), np.uint8)
        fits = {"stretch": [56, 48, 16, 32], "letterbox": [48, 48, 32, 32], "top_left": [112, 48, 32, 32]}
        for fit, box in (fits | {"crop": [56, 56, 16, 16], "crop crop_fraction=.5": [60, 60, 8, 8]}).items():
            self.assert_finds(Net(model, cfg(f"decoder=table classes=1 fit={fit}")), [*box, 0.9, 0], image)

    def test_yolov5_multiplies_by_the_objectness_and_needs_only_its_metadata(self):
        rows = np.zeros((1, 50, 7))
        rows[0, 9] = 20, 10, 8, 6, 0.8, 0.1, 0.5
        metadata = {"names": "['cat', 'dog']", "stride": "32"}
        self.assert_finds(Net(giving(rows), cfg("decoder=yolov5")), [20, 10, 8, 6, 0.4, 1])
        model = giving(rows, metadata=metadata)
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, 1, rows.shape))
        self.assert_finds(Net(model), [20, 10, 8, 6, 0.4, 1])

    def test_yolox_decodes_each_level(self):
        rows = np.zeros((1, 32 + 8 + 2, 7))
        rows[0, 8 + 3] = 0.5, 0.25, 0, math.log(2), 0.9, 1, 0
        rows[0, 32 + 8 + 1] = 0.5, 0.5, -1, 0, 0.5, 0, 1
        self.assert_finds(
            Net(giving(rows), cfg("decoder=yolox")), [[28, 10, 8, 16, 0.9, 0], [48, 16, 32 / math.e, 32, 0.5, 1]]
        )
        swapped = np.concatenate([rows[:, 40:], rows[:, :32]], 1)
        net = Net(giving(swapped), cfg("decoder=yolox strides=32,8"))
        self.assert_finds(net, [[28, 10, 8, 16, 0.9, 0], [48, 16, 32 / math.e, 32, 0.5, 1]])
        self.assertRaisesRegex(Refusal, "strides", Net, giving(swapped), cfg("decoder=yolox"))

    def test_nanodet_takes_its_levels_apart_or_joined(self):
        scores, boxes = np.zeros((1, 40, 3)), np.zeros((1, 40, 20))
        scores[0, 32 + 5, 2], boxes[0, 32 + 5] = 0.7, distances(1, 0, 2, 1, bins=5)
        apart = giving(scores[:, :32], scores[:, 32:], boxes[:, :32], boxes[:, 32:])
        self.assert_finds(Net(apart, cfg("decoder=nanodet bins=5")), [32, 32, 48, 16, 0.7, 2])
        joined = giving(np.concatenate([scores, boxes], 2))
        self.assert_finds(Net(joined, cfg("decoder=nanodet bins=5 cell_offset=0")), [24, 24, 48, 16, 0.7, 2])

    def test_fastestdet(self):
        grid = np.zeros((1, 7, 2, 4))
        grid[0, :, 1, 2] = 0.5, math.atanh(0.5), math.atanh(-0.25), logit(0.25), 0, 0, 0.8
        self.assert_finds(Net(giving(grid), cfg("decoder=fastestdet")), [40, 12, 16, 16, 0.5**0.6 * 0.8**0.4, 1])

    def test_anchors_decode_as_a_yolo_layer_does(self):
        grid = np.full((1, 12, 2, 4), -30.0)
        grid[0, 6:, 1, 2] = logit(0.75), 0, math.log(2), 0, logit(0.8), logit(0.5)
        net = Net(giving(grid), cfg("decoder=anchors classes=1", "[head] anchors=1,1,5,7 scale_x_y=2"))
        self.assert_finds(net, [48, 24, 10, 7, 0.4, 0])

    def test_a_classifier_takes_its_activation(self):
        for activation, values in {
            "none": [0.25, 0.75],
            "softmax": [0, math.log(3)],
            "sigmoid": logit([0.25, 0.75]),
        }.items():
            net = Net(giving([values]), cfg(f"decoder=classifier activation={activation}"))
            self.assertEqual(net.task, "classify")
            np.testing.assert_allclose(net.classify(IMAGE), [0.25, 0.75], atol=1e-6)

    @staticmethod
    def columns(*cells):
        """The predictions of a YOLOv8 export, with these cells among empty ones."""
        return np.concatenate([cells, np.zeros((60, len(cells[0])))]).T[None]

    def test_ultralytics_metadata_gives_the_task_the_names_and_the_letterbox(self):
        net = Net(giving(self.columns([32, 16, 8, 4, 0.3, 0.6]), metadata=ULTRALYTICS))
        self.assertEqual((net.task, net.names()), ("detect", ["cat", "dog"]))
        self.assert_finds(net, [64, 64, 32, 16, 0.6, 1], np.zeros((128, 128, 3), np.uint8))

    def test_ultralytics_rt_detr_is_stretched_and_neither_suppressed_nor_clipped(self):
        g = Graph()
        rows = stated(g, [[[0, 0.5, 0.5, 0.25, 0.9, 0], [0, 0.5, 0.5, 0.25, 0.8, 0]]])
        sampled = g.GridSample(stated(g, np.zeros((1, 1, 2, 2))), np.zeros((1, 1, 1, 2), np.float32))
        net = Net(g.model(g.Add(rows, g.Squeeze(sampled)), **ULTRALYTICS))
        self.assert_finds(net, [[0, 32, 32, 16, 0.9, 0], [0, 32, 32, 16, 0.8, 0]], np.zeros((64, 64, 3), np.uint8))

    def test_a_cfg_overrides_single_keys_of_the_metadata(self):
        net = Net(giving(self.columns([32, 16, 8, 4, 0.3, 0.6]), metadata=ULTRALYTICS), "[onnx]\nbest_class_only=0")
        self.assert_finds(net, [[32, 16, 8, 4, 0.6, 1], [32, 16, 8, 4, 0.3, 0]])

    def test_heads_on_the_feature_maps_give_what_the_model_decodes(self):
        g, levels, points, strides = Graph(), [], [], []
        for stride in 8, 16:
            rows, columns = HEIGHT // stride, WIDTH // stride
            levels.append(g.Reshape(stated(g, RANDOM.normal(0, 2, (1, 18, rows, columns))), ints(1, 18, -1)))
            points += [(x + 0.5, y + 0.5) for y in range(rows) for x in range(columns)]
            strides += [stride] * (rows * columns)
        bins, logits = g.Split(g.Concat(*levels, axis=2), ints(16, 2), axis=1, outputs=2)
        shares = g.Softmax(g.Transpose(g.Reshape(bins, ints(1, 4, 4, -1)), perm=[0, 2, 1, 3]), axis=1)
        lengths = g.Reshape(g.Conv(shares, floats(0, 1, 2, 3).reshape(1, 4, 1, 1)), ints(1, 4, -1))
        before, after = g.Split(lengths, axis=1, outputs=2)
        low, high = g.Sub(floats(*points).T, before), g.Add(floats(*points).T, after)
        boxes = g.Mul(g.Concat(g.Div(g.Add(low, high), 2.0), g.Sub(high, low), axis=1), floats(*strides))
        model = g.model(g.Concat(boxes, g.Sigmoid(logits), axis=1), **ULTRALYTICS)
        (predictions,) = reference(model, g.feed)[0]
        wanted = [[*cell[:4], cell[4:].max(), cell[4:].argmax()] for cell in predictions.T if cell[4:].max() > 0.25]
        net = Net(model, "[onnx]\nnms=none\nclip=0")
        self.assert_finds(net, sorted(wanted, key=lambda row: -row[4]))
        self.assertEqual(net.info.heads, 2)
        self.assertNotIn("Softmax", dict(net.work()))
        np.testing.assert_allclose(net.outputs()[0][0], predictions, atol=1e-4)

    def test_raw_yolov8_levels_with_keypoints(self):
        level = np.full((1, 16 + 1 + 3, 2, 4), -30.0)
        level[0, :, 1, 2] = *distances(1, 1, 0, 0, bins=4), logit(0.9), 0.25, -0.25, 0
        net = Net(giving(level), cfg("decoder=yolov8 classes=1 task=pose keypoints=1,3"))
        np.testing.assert_allclose(self.assert_finds(net, [32, 16, 16, 16, 0.9, 0]).keypoints, [[[40, 8, 0.5]]])

    def test_a_levels_stride_need_not_divide_the_input(self):
        g, level = Graph(), np.full((1, 16 + 1, 8, 8), -30.0)
        level[0, :, 6, 6] = *distances(1, 1, 1, 1, bins=4), logit(0.9)
        g.zero = g.ReduceMax(g.Mul(g.input(np.zeros((1, 3, 250, 250), np.float32)), 0.0), keepdims=0)
        net = Net(g.model(stated(g, level)), cfg("decoder=yolov8 classes=1"))
        self.assert_finds(net, [208, 208, 64, 64, 0.9, 0], np.zeros((250, 250, 3), np.uint8))

    def test_keypoints_follow_their_boxes_to_the_image(self):
        cells = [24, 8, 8, 8, 0.5, 0, 20, 4, 0.1, 28, 12, 0.2], [40, 24, 8, 8, 0, 0.9, 40, 24, 0.3, 99, 0, 0.4]
        net = Net(giving(self.columns(*cells), metadata=ULTRALYTICS | {"task": "pose", "kpt_shape": "[2, 3]"}))
        (found,) = net.detect(np.zeros((64, 64, 3), np.uint8))
        np.testing.assert_allclose(found.keypoints, [[[48, 48, 0.3], [64, 0, 0.4]], [[8, 8, 0.1], [24, 24, 0.2]]])
        net = Net(giving([[[0.0, 0, 8, 8, 0.9, 0, 3, 5]]]), cfg("decoder=table classes=1 task=pose keypoints=1,2"))
        np.testing.assert_allclose(net.detect(IMAGE)[0].keypoints, [[[3, 5, 1]]])

    def test_a_mask_is_its_enlarged_prototypes_within_its_box(self):
        prototypes, coefficients = RANDOM.normal(size=(3, 8, 16)).astype(np.float32), floats(1, -2, 0.5)
        predictions = self.columns([30, 16, 20, 24, 0.9, 0, *coefficients])
        net = Net(giving(predictions, prototypes[None], metadata=ULTRALYTICS | {"task": "segment"}))
        logits = Image.fromarray(np.tensordot(coefficients, prototypes, 1)).resize((320, 160), Image.BILINEAR)
        wanted = np.zeros((160, 160), bool)
        wanted[20:140, 20:120] = np.array(logits)[20:140, 100:200] > 0  # the letterbox's margin is 80 of those pixels
        (found,) = net.detect(np.zeros((160, 160, 3), np.uint8))
        np.testing.assert_array_equal(found.masks, [255 * wanted])

    def test_oriented_boxes_suppress_each_other_only_where_they_overlap(self):
        turn = math.pi / 4
        cells = [[32, 16, 30, 4, score, 0, angle] for score, angle in ((0.9, turn), (0.8, turn + 0.03), (0.7, -turn))]
        net = Net(giving(self.columns(*cells), metadata=ULTRALYTICS | {"task": "obb"}))
        found = self.assert_finds(net, [[32, 16, 30, 4, 0.9, 0], [32, 16, 30, 4, 0.7, 0]])
        np.testing.assert_allclose(found.angles, [turn, -turn], atol=1e-6)
        wanted = np.array([[-13, -17], [17, 13], [13, 17], [-17, -13]]) / math.sqrt(2) + (32, 16)
        np.testing.assert_allclose(found.corners[0], wanted, atol=1e-4)

    def test_an_oriented_box_follows_its_image_through_a_stretch(self):
        """The image is four times as wide as the input. The last box has the area, and a side, of a parallelogram."""
        image = np.zeros((HEIGHT, 4 * WIDTH, 3), np.uint8)
        for angle, size, turned in (
            (0, (80, 4), 0),
            (math.pi / 2, (20, 16), math.pi / 2),
            (math.atan2(4, 1), (20 * math.sqrt(32 / 17), 16 / math.sqrt(32 / 17)), math.pi / 4),
        ):
            model = giving(self.columns([32, 16, 20, 4, 0.9, 0, angle]), metadata=ULTRALYTICS | {"task": "obb"})
            found = self.assert_finds(Net(model, "[onnx]\nfit=stretch"), [128, 16, *size, 0.9, 0], image)
            np.testing.assert_allclose(found.angles, [turned], atol=1e-5)

    def test_names_are_read_as_python_and_json_write_them(self):
        for text, names in {
            repr({0: "it's", 1: 'a "b", 2: \\'}): ["it's", 'a "b", 2: \\'],
            "{0: '猫', 1: 'caf\\xe9'}": ["猫", "café"],
            '{"1": "\\u732b", "0": "\\ud83d\\ude00"}': ["😀", "猫"],
            '["\\ud83d\\u00e9", "a\\ude00"]': ["?é", "a?"],
            "{1: '7', 0: '3'}": ["3", "7"],
            "['a\\nb', '\\x1b[0m']": ["a b", "?[0m"],
            "{0: 'a', 5: 'b'}": None,
        }.items():
            self.assertEqual(Net(giving([[0.5, 0.5]], metadata={"names": text})).names(), names)

    def test_without_preprocessing_a_model_runs_but_does_not_detect(self):
        for metadata, cause in ({}, "does not say how"), (ULTRALYTICS, "metadata does not fit"):
            net = Net(giving([[1.0, 2, 3]], metadata=metadata))
            self.assertEqual(net.run({"image": IMAGE})[0].tolist(), [[1, 2, 3]])
            self.assertRaisesRegex(Refusal, rf"{cause}.*\[onnx\]", net.detect, IMAGE)
            self.assertRaisesRegex(Refusal, cause, net.classify, IMAGE)

    def test_a_task_with_a_value_for_each_pixel_is_sent_to_the_raw_outputs(self):
        for task in "semantic", "depth":
            net = Net(giving(np.zeros((1, 1, HEIGHT, WIDTH)), metadata=ULTRALYTICS | {"task": task}))
            self.assertRaisesRegex(Refusal, "for each pixel.*dn_net_output", net.detect, IMAGE)

    def test_a_cfg_that_is_incomplete_or_does_not_fit_says_what_to_write(self):
        model = giving([[[0.0, 0, 8, 8, 0.5, 0.5]]])
        for key in "colours", "std", "fit", "decoder":
            text = "\n".join(line for line in cfg("decoder=boxes").split() if not line.startswith(key))
            self.assertRaisesRegex(Refusal, f"lacks the key {key}", Net, model, text)
        for keys, cause in {
            "decoder=boxes mean=.485,.456,.406": "multiply those for 0 to 1 by 255",
            "decoder=boxes std=1,2": "one number or three",
            "decoder=boxes classes=5": "have 2 classes",
            "decoder=boxes task=obb": "leave the task out",
            "decoder=yolov8 task=segment": "prototypes",
            "decoder=nanodet": r"the outputs are t\d+ \[1, 1, 6\]",
            "decoder=anchors": r"\[head\]",
            "decoder=yolo": "is not known",
        }.items():
            self.assertRaisesRegex(Refusal, cause, Net, model, cfg(keys))


class PreprocessingTest(unittest.TestCase):
    """The model gives its input back."""

    def prepared(self, image, keys, shape=(1, 3, HEIGHT, WIDTH)):
        g = Graph()
        net = Net(g.model(g.Identity(g.input(np.zeros(shape, np.float32)))), cfg(f"decoder=classifier {keys}"))
        net.classify(image)
        (values,) = net.outputs()[0]
        return values if shape[3] == 3 else values.transpose(1, 2, 0)

    def noise(self, width, height):
        return RANDOM.integers(0, 256, (height, width, 3), np.uint8)

    def test_colours_mean_and_std_in_either_layout(self):
        image = self.noise(WIDTH, HEIGHT)
        for shape in (1, 3, HEIGHT, WIDTH), (1, HEIGHT, WIDTH, 3):
            got = self.prepared(image, "colours=bgr mean=10,20,30 std=2,4,8", shape)
            np.testing.assert_allclose(got, (image[..., ::-1] - floats(10, 20, 30)) / (2, 4, 8), atol=1e-4)
        grey = self.prepared(image, "std=1", (1, 1, HEIGHT, WIDTH))
        np.testing.assert_allclose(grey[..., 0], Image.fromarray(image).convert("L"), atol=0.51)

    def test_resizing_is_pillows_or_opencvs_or_darknets(self):
        for size in (200, 77), (23, 19), (65, 300):
            image = self.noise(*size)
            wanted = Image.fromarray(image).resize((WIDTH, HEIGHT), Image.BILINEAR)
            np.testing.assert_allclose(self.prepared(image, "std=1 resize=pillow"), wanted, atol=1.01)
            for resize, mode in ("opencv", "half_pixel"), ("darknet", "align_corners"):
                g = Graph()
                x, sizes = g.input(image.astype(np.float32)), ints(HEIGHT, WIDTH, 3)
                y = g.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
                (wanted,) = reference(g.model(y), g.feed)
                np.testing.assert_allclose(self.prepared(image, f"std=1 resize={resize}"), wanted, atol=0.02)

    def test_a_letterbox_is_padded_before_it_is_normalised(self):
        image = self.noise(21, HEIGHT)
        for fit, left in ("letterbox", 21), ("top_left", 0):
            wanted = np.pad(image, ((0, 0), (left, 43 - left), (0, 0)), constant_values=100) / 2 - 5
            np.testing.assert_allclose(self.prepared(image, f"fit={fit} pad=100 mean=10 std=2"), wanted, atol=1e-4)

    def test_a_crop_resizes_the_shorter_side_and_takes_the_centre(self):
        image = self.noise(150, 100)
        wanted = np.array(Image.fromarray(image).resize((48, 32), Image.BILINEAR))[2:30, 10:38]
        got = self.prepared(image, "std=1 fit=crop crop_fraction=.875 resize=pillow", (1, 3, 28, 28))
        np.testing.assert_allclose(got, wanted, atol=1.01)


class ShippedCfgTest(unittest.TestCase):
    def test_each_decodes_outputs_of_its_familys_shapes(self):
        logits = {"logits": np.zeros((1, 9, 81)), "pred_boxes": np.zeros((1, 9, 4))}
        levels = [np.zeros((1, cells, values)) for values in (80, 32) for cells in (32, 8, 2)]
        models = {
            "detr": giving(**logits),
            "rtdetr-logits": giving(**logits | {"logits": np.zeros((1, 9, 80))}),
            "rtdetr": giving(np.zeros((1, 9), np.int64), np.zeros((1, 9, 4)), np.zeros((1, 9))),
            "fastestdet": giving(np.zeros((1, 85, 2, 4))),
            "imagenet": giving(np.zeros((1, 80))),
            "nanodet": giving(*levels),
            "picodet": giving(*levels),
            "nanodet-plus": giving(np.zeros((1, 43, 112))),
            "ssdlite": giving(**{"/Reshape_output_0": np.zeros((9, 4)), "/Softmax_output_0": np.zeros((1, 9, 81))}),
            "yolox": giving(np.zeros((1, 42, 85))),
        }
        for path in REPOSITORY.glob("cfg/onnx/*.cfg"):
            self.assertEqual(Net(models[path.stem], path.read_text()).info.classes, 80, path.name)

    @unittest.skipUnless((SHARED / "data/onnx").is_dir(), "needs the real models of ../shared")
    def test_real_models_find_the_car_or_truck(self):
        image = np.array(Image.open(SHARED / "data/photos/classic/dog.jpg"))
        cfgs = {"yolox-nano": "yolox", "nanodet-m": "nanodet", "fastestdet": "fastestdet", "deimv2-atto": "rtdetr"}
        for name in [*cfgs, "yolo11n-int8", "yolo26n-int8"]:
            path = REPOSITORY / f"cfg/onnx/{cfgs[name]}.cfg" if name in cfgs else None
            rows = Net(SHARED / f"data/onnx/{name}/{name}.onnx", path).detect(image)[0].rows
            errors = [np.abs(row[:4] - (578, 123, 228, 93)).max() for row in rows if row[5] in (2, 7)]
            self.assertLess(min(errors, default=99), 25, name)
