"""ONNX Runtime is the reference for `darknet export`. The tests that need it skip where it is not installed."""

import json
import re
import unittest

from support.command import REPOSITORY, SHARED, CommandTest, ppm

try:
    import numpy as np
    import onnx
    import onnxruntime
except ImportError:
    onnxruntime = None

MANUAL = (REPOSITORY / "docs/cfg.md").read_text(encoding="utf-8")
ACTIVATIONS = re.findall(r"^\| `(\w+)`", MANUAL.partition("## Activations")[2].partition("\n## ")[0], re.MULTILINE)
STEM = "[conv] filters=8 size=3 pad=1 activation=leaky "
NETWORKS = {
    "windows": STEM + "[conv] filters=6 size=4 stride_x=2 stride_y=3 padding=1 groups=2 [conv] filters=3 size=2 pad=1",
    "dilation": STEM + "[conv] filters=4 size=2 dilation=3 pad=1 [conv] filters=4 size=3 dilation=2",
    "pools": STEM + "[max] size=2 [max] size=3 stride=2 [local_avg] size=3 [upsample] stride=3 scale=.5 [avg]",
    "summed blocks": STEM + "[upsample] stride=-5",
    "channel pool": STEM + "[max] maxpool_depth=1 out_channels=3",
    "routes": STEM + "[conv] filters=6 [route] layers=0,1 groups=2 group_id=1 [route] layers=-1,0,-1",
    "flat route": STEM + "[max] stride=2 [route] layers=0,1 groups=2 group_id=1 [conn] output=6 [soft] groups=2",
    "shortcuts": STEM + "[conv] filters=5 [shortcut] from=0 alpha=.5 beta=2 [conv] filters=9 [shortcut] from=0,1",
    "unequal sizes": STEM + "[max] stride=2 [shortcut] from=0 [upsample] [shortcut] from=1 alpha=3 activation=mish",
    "gates": STEM + "[avg] [scale_channels] from=0 [sam] from=0 [conv] [scale_channels] from=-2 scale_wh=1",
    "reorgs": STEM + "[reorg] stride=2 [reorg] stride=2 reverse=1 [reorg3d] stride=2 [reorg] flatten=1 [reorg] extra=2",
    "softmax": STEM + "[dropout] [softmax] spatial=1 temperature=2",
    "deconvolution": STEM + "[deconv] filters=5 size=3 stride=2 pad=1 [deconv] filters=2 size=2 stride=3",
    "local": STEM + "[local] filters=3 size=3 stride=2 pad=1 [local] filters=2 size=2",
    "crop": STEM + "[crop] crop_width=7 crop_height=9 [crop] crop_width=4 crop_height=9 noadjust=1",
    "implicit": STEM + "[implicit] filters=8 [scale_channels] from=0 [implicit] filters=2 atoms=3 [route] layers=2,3",
    "normalization": STEM + "[normalization] alpha=.5 [normalization] size=4 kappa=2 beta=1.5 alpha=.2 [l2norm]",
    "antialiasing": STEM + "[conv] filters=4 stride=2 antialiasing=1 [max] stride=2 antialiasing=2",
    "peaks": STEM + "[max] size=3 stride=1 maxpool_zero_nonmax=1",
    "coordinates": STEM + "[conv] filters=5 coordconv=1 [logistic]",
    "shared and flipped": STEM
    + "[conv] filters=8 size=3 flipped=1 [conv] filters=8 size=3 dilation=2 pad=1 share_index=1",
    "signs": STEM + "[conv] filters=6 size=3 pad=1 xnor=1 [conv] filters=4 size=2 binary=1",
    "weighted shortcuts": STEM + "[conv] filters=8 [shortcut] from=0 weights_type=per_feature "
    "[shortcut] from=0,1 weights_type=per_channel weights_normalization=softmax "
    "[shortcut] from=2 weights_type=per_channel weights_normalization=relu",
    "ranges": STEM + "[conv] filters=6 [route] layers=0,1,0 ranges=2,5,0,6,7,1",
    "attention": STEM + "[conv] filters=8 stride=2 [conv] filters=6 [attention] layers=0,1,2 heads=2",
    "anchor-free": STEM + "[conv] filters=5 stride=2 [anchor_free] layers=0,1 classes=3 bins=4",
    "losses": STEM + "[iseg] classes=3 ids=5 [contrastive]",
    "YOLOv1": STEM + "[avg] [conn] output=52 [detection] side=2 num=2 classes=3",
}
HEADS = {
    "two heads": "[conv] filters=14 activation=linear [yolo] classes=2 num=3 mask=1,2 anchors=1,2,3,4,5,3 "
    "scale_x_y=1.2 [route] layers=0 [conv] filters=7 stride=2 [yolo] classes=2 anchors=1,2 new_coords=1",
    "gaussian": "[conv] filters=22 activation=linear [Gaussian_yolo] classes=2 num=2 anchors=1,2,3,4 "
    "yolo_point=left_top",
    "anchor-free": "[conv] filters=5 stride=4 [anchor_free] layers=0,1 classes=3 bins=4",
    "plain distances": "[anchor_free] layers=0 classes=3 bins=1",
    "region": "[conv] filters=14 activation=linear [region] classes=2 num=2 anchors=1,2,3,4 softmax=1",
    "detection": "[avg] [conn] output=1053 [detection] side=9 num=2 classes=3",
    "rooted detection": "[avg] [conn] output=1053 [detection] side=9 num=2 classes=3 softmax=1 sqrt=1",
}


@unittest.skipUnless(onnxruntime, "needs numpy, onnx and onnxruntime")
class RuntimeTest(CommandTest):
    def make_model(self, layers, low=-0.5, high=0.5):
        self.write("m.cfg", f"[net] width=18 height=12 channels=3 {layers}".replace(" ", "\n"))
        count = int(re.search(r"Parameters: (\d+)", self.darknet("info", "m.cfg", "-nogpu")[0])[1])
        values = np.random.default_rng(count).uniform(low, high, count).astype("<f4")
        self.write("m.weights", np.array([0, 2, 5, 0, 0], "<i4").tobytes() + values.tobytes())

    def session(self, cfg, weights, *flags):
        self.darknet("export", cfg, weights, "m.onnx", *flags)
        onnx.checker.check_model(self.folder / "m.onnx", full_check=True)
        return onnxruntime.InferenceSession(self.folder / "m.onnx", providers=["CPUExecutionProvider"])

    def assert_same_outputs(self, cfg="m.cfg", weights="m.weights", spread=1):
        session = self.session(cfg, weights, "-batch", "2")
        inputs = np.random.default_rng(0).uniform(1 - spread, spread, session.get_inputs()[0].shape).astype("<f4")
        np.save(self.folder / "input.npy", inputs)
        self.darknet("forward", cfg, weights, "input.npy", "out", "-nogpu")
        for output, theirs in zip(session.get_outputs(), session.run(None, {"input": inputs}), strict=True):
            ours = np.load(self.folder / "out" / f"{output.name.removeprefix('layer_')}.npy")
            self.assertEqual(theirs.shape, ours.shape)
            self.assertLess(np.abs(theirs - ours).max(), 1e-3 * np.sqrt(np.mean(ours**2)))

    def test_every_op_gives_our_values(self):
        for name, layers in NETWORKS.items():
            with self.subTest(name):
                self.make_model(layers)
                self.assert_same_outputs()

    def test_every_activation_gives_our_values(self):
        self.assertIn("mish", ACTIVATIONS)
        for name in ACTIVATIONS:
            with self.subTest(name):
                self.make_model(f"[conv] filters=5 activation={name}")
                self.assert_same_outputs(spread=12)

    def test_batch_norm_is_folded(self):
        self.make_model("[conv] filters=4 batch_normalize=1 activation=leaky [batchnorm]", 0.2, 1)
        self.assert_same_outputs()
        self.assertNotIn("BatchNormalization", [node.op_type for node in onnx.load(self.folder / "m.onnx").graph.node])

    def test_decoded_boxes_are_the_detections_before_nms(self):
        colour = (255, 0, 51)
        self.write("b.ppm", ppm(18, 12, colour))
        inputs = np.broadcast_to(np.array(colour, "<f4").reshape(1, 3, 1, 1) / 255, (1, 3, 12, 18))
        for name, layers in HEADS.items():
            with self.subTest(name):
                self.make_model(STEM + layers)
                boxes, scores = self.session("m.cfg", "m.weights", "-boxes").run(["boxes", "scores"], {"input": inputs})
                flags = ["-thresh", "0.01", "-nms_kind", "none", "-out", "out.json", "-nogpu"]
                self.darknet("detect", "m.cfg", "m.weights", "b.ppm", *flags)
                found = json.loads(self.read("out.json"))[0]["objects"]
                ours = np.array([[o["class_id"], o["confidence"], *o["relative_coordinates"].values()] for o in found])
                theirs = np.array([[c, scores[0, b, c], *boxes[0, b]] for b, c in np.argwhere(scores[0] > 0.01)])
                self.assertEqual(ours.shape, theirs.shape)
                self.assertGreater(len(ours), 400)
                self.assertLess(np.abs(ours[:, None] - theirs).max(axis=2).min(axis=0).max(), 1e-4)

    def test_recurrent_layers_and_trees_are_refused(self):
        self.write("m.tree", "a -1\nb -1\nc 0\n")
        recurrent = ["[rnn]", "[crnn] pad=1", "[gru]", "[lstm]", "[conv_lstm] pad=1", "[history]"]
        cases = [(layer, "recurrent", []) for layer in recurrent] + [
            ("[conn] output=3 [softmax] tree=m.tree", "tree", []),
            ("[region] classes=3 anchors=1,1 tree=m.tree", "tree", ["-boxes"]),
        ]
        for layers, cause, flags in cases:
            with self.subTest(layers):
                self.make_model(STEM + layers)
                self.assert_refused(["export", "m.cfg", "m.weights", "m.onnx", *flags], "m.cfg", cause)
                self.assertEqual(self.files("*.onnx*"), [])
        self.assert_same_outputs()  # what feeds a head needs no tree

    @unittest.skipUnless((SHARED / "data/models").is_dir(), "needs the real models of ../shared")
    def test_real_models_give_our_values(self):
        models = sorted((SHARED / "data/models").glob("*/*.weights"))
        self.assertTrue(models)
        for weights in models:
            with self.subTest(weights.name):
                self.assert_same_outputs(next(weights.parent.glob("*.cfg")), weights)


class FailureTest(CommandTest):
    def test_a_failure_halfway_leaves_the_old_file_and_no_draft(self):
        self.write("m.onnx", "precious")
        self.write("nan.weights", self.read("pets.weights")[:-4] + b"\xff" * 4)
        self.assert_refused(["export", "pets.cfg", "nan.weights", "m.onnx"], "nan.weights", "layer 0", "NaN")
        self.assertEqual(self.read("m.onnx"), b"precious")
        self.assertEqual(self.files("*.onnx*"), ["m.onnx"])  # a draft is .draft-RANDOM.onnx

    def test_swapped_arguments_cannot_overwrite_the_weights(self):
        self.assert_refused(["export", "pets.cfg", "m.onnx", "pets.weights"], "pets.weights", ".onnx")

    def test_a_missing_folder_is_named(self):
        self.assert_refused(["export", "pets.cfg", "pets.weights", "no/m.onnx"], "no/m.onnx", "no such file or folder")

    def test_a_classifier_has_no_boxes(self):
        self.assert_refused(["export", "colours.cfg", "colours.weights", "m.onnx", "-boxes"], "colours.cfg", "no boxes")
