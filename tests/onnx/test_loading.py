"""Sizes, batches and clones; external data; our own exports; and what is refused."""

import needs  # noqa: F401

# isort: split
import zipfile

import numpy as np
import onnx
from cli.test_export import HEADS, NETWORKS, STEM
from graphs import Graph, difference, floats, ints, reference
from library import C, Net, Refusal, as_options, call
from operator_cases import normal
from support.command import REPOSITORY, CommandTest, weights

CLASSIFIER = "[onnx]\ncolours=rgb\nstd=255\nfit=stretch\ndecoder=classifier\n"
RANDOM = np.random.default_rng(3)


def convolution(shape=(1, 3, 8, 8)):
    g = Graph()
    x = g.input(normal(*(length if isinstance(length, int) else 8 for length in shape)), shape)
    return g, x, g.Conv(x, normal(16, 3, 3, 3), normal(16), pads=[1] * 4)


class SizeTest(CommandTest):
    def test_dynamic_axes_take_the_options_and_a_clone_takes_others(self):
        g, x, y = convolution(("n", 3, "h", "w"))
        columns = g.Cast(g.Range(0, g.Gather(g.Shape(x), 3), 1), to=1)
        y = g.Div(g.Add(y, columns), g.Cast(g.Size(x), to=1))
        y = g.MatMul(g.Transpose(g.Reshape(y, ints(0, 0, -1)), perm=[0, 2, 1]), normal(16, 5))
        model = g.model(g.Add(y, normal(5)))
        self.assertRaisesRegex(Refusal, "dynamic, so give a width and a height", Net, model)
        source = Net(model, width=10, height=6)
        nets = [source, Net(source, width=40, height=33), Net(source, width=1, height=1, batch=2)]
        del source
        while nets:
            net = nets.pop(0)
            feed = {x: normal(1, 3, net.info.input.height, net.info.input.width)}
            self.assertEqual(difference(net.run(feed), reference(model, feed)), "")

    def test_a_fixed_size_cannot_change(self):
        g, _, y = convolution()
        self.assertRaisesRegex(Refusal, "width is fixed at 8, so it cannot be 16", Net, g.model(y), width=16)
        self.assertRaisesRegex(Refusal, "height is fixed at 8", Net, Net(g.model(y)), height=16)

    def test_a_size_that_does_not_fit_gets_others_suggested(self):
        g, _, y = convolution((1, 3, "h", "w"))
        coarse = g.Resize(g.MaxPool(y, kernel_shape=[32, 32], strides=[32, 32]), None, floats(1, 1, 32, 32))
        self.assertRaisesRegex(
            Refusal, "width of 70, so use 64 or 96", Net, g.model(g.Add(y, coarse)), width=70, height=64
        )

    def test_a_fixed_batch_runs_whole_or_with_a_cfg_one_image_at_a_time(self):
        g, x, y = convolution((3, 3, 8, 8))
        model = g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(g.Relu(y))), normal(16, 4)))
        images = RANDOM.integers(0, 256, (3, 8, 8, 3), np.uint8)
        feed = {x: images.transpose(0, 3, 1, 2).astype(np.float32) / 255}
        (wanted,) = reference(model, feed)
        self.assertEqual(difference(Net(model).run(feed), [wanted]), "")
        net = Net(model, CLASSIFIER)
        self.assertEqual(difference([net.classify(image) for image in images], wanted), "")

    def test_a_dry_run_describes_the_model_and_does_not_run(self):
        g, _, y = convolution()
        net = Net(g.model(y), dry_run=1)
        self.assertEqual((net.info.parameters, net.info.flops), (16 * 28, 2 * 27 * 16 * 64))
        self.assertEqual([layer.type for layer in net.layers], [b"Conv", b"output", b"decoder"])
        self.assertRaisesRegex(Refusal, "dry run", net.run, g.feed)


class FileTest(CommandTest):
    def setUp(self):
        super().setUp()
        g, _, y = convolution()
        self.model, self.feed = g.model(y), g.feed
        self.wanted = reference(self.model, self.feed)

    def with_data_in(self, location):
        """Writes models/m.onnx and models/data, but has the former name this location."""
        path = self.folder / self.write("models/m.onnx", b"")
        model = onnx.load_from_string(self.model.SerializeToString())
        path.with_name("data").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        return path

    def assert_runs(self, *files):
        self.assertEqual(difference(Net(*files).run(self.feed), self.wanted), "")

    def test_a_cfg_names_its_model_and_its_names_beside_itself(self):
        self.write("models/m.onnx", self.model.SerializeToString())
        self.write("models/m.names", "".join(f"class {i}\n" for i in range(1024)))
        path = self.folder / self.write("models/m.cfg", f"{CLASSIFIER}file=m.onnx\nnames=m.names")
        self.assert_runs(path)
        self.assertEqual(Net(path).names()[5], "class 5")
        self.assertRaisesRegex(Refusal, "names no model", Net, self.folder / self.write("n.cfg", CLASSIFIER))

    def test_nodes_may_come_in_any_order_and_weights_may_be_listed_as_inputs(self):
        self.model.graph.node.insert(0, onnx.helper.make_node("Identity", [self.model.graph.output[0].name], ["y"]))
        self.model.graph.output[0].name = "y"
        for tensor in self.model.graph.initializer:
            self.model.graph.input.insert(0, onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
        self.assert_runs(self.model)

    def test_external_data_is_read_from_the_models_folder(self):
        self.assert_runs(self.with_data_in("data"))
        path = self.with_data_in("./parts/data")
        self.write("models/parts/data", self.read("models/data"))
        self.assert_runs(path)
        self.assertRaisesRegex(Refusal, "load it by its path", Net, path.read_bytes())
        self.write("models/parts/data", self.read("models/data")[:-1])
        self.assertRaisesRegex(Refusal, "ends before tensor", Net, path)
        self.assertRaisesRegex(Refusal, "its weights are in .*missing", Net, self.with_data_in("missing"))

    def test_external_data_cannot_be_outside_that_folder(self):
        self.with_data_in("data")
        outside = self.folder / self.write("data", self.read("models/data"))
        (self.folder / "models/link").symlink_to(outside)
        (self.folder / "models/up").symlink_to(self.folder)
        for location in "../data", str(outside), "link", "up/data", "x/../../data", "..\\data", "C:data", "":
            self.assertRaisesRegex(Refusal, "inside the model's folder", Net, self.with_data_in(location))

    def test_a_model_and_its_data_may_both_be_links_into_one_folder(self):
        self.with_data_in("m.data")
        (self.folder / "m.onnx").symlink_to("models/m.onnx")
        (self.folder / "m.data").symlink_to("models/data")
        self.assert_runs(self.folder / "m.onnx")

    def test_other_files_are_named_for_what_they_are(self):
        with zipfile.ZipFile(self.folder / "best.pt", "w") as archive:
            archive.writestr("best/data.pkl", b"")
        self.assertRaisesRegex(Refusal, "yolo export format=onnx model=.*best.pt", Net, self.folder / "best.pt")
        content = self.model.SerializeToString()
        for damaged, cause in (
            (content[:-99], "cut short"),
            (b"<html></html>\n", "should be an ONNX model"),
            (b"", "empty"),
        ):
            self.assertRaisesRegex(Refusal, cause, Net, self.folder / self.write("m.onnx", damaged))
        model = self.folder / self.write("m.onnx", content)
        self.assertRaisesRegex(Refusal, "holds its own weights", Net, self.folder / "pets.weights", model)

    def test_a_build_without_onnx_names_its_switch(self):
        program = """#include "darknet.h"
        int main(int argc, char **argv) {
            dn_net *net;
            dn_error error;
            return dn_net_load(&net, argv[1], 0, 0, &error) != DN_ERROR_UNSUPPORTED || puts(error.message) < 0;
        }"""
        switches = [f"-DDARKNET_NO_{name}" for name in ("ONNX", "TRAINING", "AVX512", "AVX2", "NEON", "PORTABLE")]
        source = self.write("app.c", program)
        self.run_program("cc", "-DDARKNET_IMPLEMENTATION", *switches, f"-I{REPOSITORY}", source, "-lm", "-pthread")
        for file in self.write("m.onnx", self.model.SerializeToString()), self.write("m.cfg", CLASSIFIER):
            self.assertIn("without DARKNET_NO_ONNX", self.run_program("./a.out", file)[0])


class LimitTest(CommandTest):
    def assert_limit(self, cause, build, opset=17):
        g = Graph(opset)
        self.assertRaisesRegex(Refusal, cause, Net, g.model(build(g, g.input(normal(1, 3, 8, 8)))))

    def test_counts_and_lengths(self):
        self.assert_limit("over 4096 operands", lambda g, x: g.Sum(*[x] * 4097))
        self.assert_limit("over 64 attributes", lambda g, x: g.Relu(x, **{f"a{i}": 1 for i in range(65)}))
        self.assert_limit("over 4096 bytes", lambda g, x: g.Relu(x, name="n" * 4097))
        self.assert_limit("over 8 axes", lambda g, x: g.Unsqueeze(x, ints(0, 1, 2, 3, 4)))
        self.assert_limit("too large", lambda g, x: g.Tile(x, ints(1, 1, 9999, 9999)))
        self.assert_limit("opset 6 is too old", lambda g, x: g.Relu(x), opset=6)
        self.assert_limit(
            "too much work", lambda g, x: g.Add(g.Range(0, 20000, 1), g.Unsqueeze(g.Range(0, 20000, 1), ints(1)))
        )

    def test_a_small_file_cannot_copy_a_large_constant_for_each_node(self):
        def convolutions(g, x):
            weights = g.Reshape(g.Range(0.0, 3.0 * 2**20, 1.0), ints(-1, 3, 8, 8))
            return g.Sum(*(g.Conv(x, weights) for _ in range(4000)))

        self.assert_limit("too much work", convolutions)

    def test_a_small_file_cannot_sort_or_suppress_for_minutes(self):
        def suppression(g, x):
            boxes, scores = g.Expand(floats(0, 0, 1, 1), ints(1, 2**17, 4)), g.Expand(1.0, ints(1, 1, 2**17))
            return g.NonMaxSuppression(boxes, scores, ints(2**17), floats(1))

        self.assert_limit("too much work", suppression)
        self.assert_limit("too much work", lambda g, x: g.TopK(g.Expand(1.0, ints(2**23)), ints(2**23), outputs=2)[0])

    def test_nodes(self):
        g = Graph()
        model = g.model(g.Relu(g.input(normal(3))))
        model.graph.node.extend([model.graph.node[0]] * 65536)
        self.assertRaisesRegex(Refusal, "over 65536 nodes", Net, model)

    def test_nesting(self):
        def nested(g, x, depth):
            if not depth:
                return g.Relu(x)
            inner = Graph(prefix=f"{g.prefix}t")
            return g.If(True, then_branch=inner.graph(nested(inner, x, depth - 1)))

        g = Graph()
        self.assertEqual(Net(g.model(nested(g, g.input(floats(-1, 2)), 8))).run(g.feed)[0].tolist(), [0, 2])
        self.assert_limit("nested over 8 deep", lambda g, x: nested(g, x, 9))

    def test_a_cycle_and_a_missing_tensor(self):
        self.assert_limit('"y", an output of Add', lambda g, x: g.Add(x, "y", outputs=["y"]))
        self.assert_limit('"ghost", which nothing gives', lambda g, x: g.Add(x, "ghost"))


class ExportTest(CommandTest):
    """An export gives the results of the cfg that it came from, with no set-up."""

    def both(self, layers, outputs=0, settings="", batch=1, size="width=18 height=12", keep=()):
        cfg = self.folder / self.write("m.cfg", f"[net] {size} channels=3 {settings} {layers}".replace(" ", "\n"))
        values = RANDOM.uniform(-0.5, 0.5, Net(cfg, dry_run=1).info.parameters)
        paths = self.folder / "m.onnx", cfg, self.folder / self.write("m.weights", weights(values))
        call(C.dn_export_onnx, *map(bytes, paths), as_options(keep, batch=batch), outputs)
        return Net(paths[2], cfg, batch=2), Net(paths[0], batch=2)

    def test_each_kind_of_head_in_both_forms(self):
        images = RANDOM.integers(0, 256, (2, 31, 23, 3), np.uint8)
        heads = HEADS | {"diou": HEADS["two heads"] + " nms_kind=diounms beta_nms=.9"}
        for name, layers in heads.items():
            for outputs, settings, batch in (0, "", 1), (1, "", 2), (0, "letter_box=1", 2), (1, "letter_box=1", 1):
                with self.subTest(name, outputs=outputs, settings=settings):
                    nets = self.both(STEM + layers, outputs, settings, batch)
                    for wanted, got in zip(*(net.detect(*images, threshold=0.02) for net in nets)):
                        self.assertGreater(len(wanted.rows), 3)
                        self.assertEqual(got.rows.shape, wanted.rows.shape)
                        self.assertLess(np.abs(got.rows[:, None] - wanted.rows).max(2).min(0).max(), 1e-3)

    def test_strides_that_divide_neither_side(self):
        layers = "[conv] filters=5 stride=16 [conv] filters=5 stride=2 [anchor_free] layers=0,1 classes=3 bins=4"
        image = np.zeros((200, 100, 3), np.uint8)
        wanted, got = (net.detect(image, threshold=0.02)[0] for net in self.both(layers, size="width=100 height=200"))
        self.assertGreater(len(wanted.rows), 3)
        self.assertEqual(got.rows.shape, wanted.rows.shape)
        self.assertLess(np.abs(got.rows[:, None] - wanted.rows).max(2).min(0).max(), 1e-2)

    def test_a_kept_layer_is_not_taken_for_the_head(self):
        image = RANDOM.integers(0, 256, (31, 23, 3), np.uint8)
        for name, layers in HEADS.items():
            wanted, got = (net.detect(image, threshold=0.02)[0] for net in self.both(STEM + layers, keep=[0]))
            self.assertEqual(got.rows.shape, wanted.rows.shape, name)

    def test_a_tree_of_classes_is_not_decoded_as_flat_ones(self):
        tree = self.folder / self.write("m.tree", "a -1\nb -1\nc 0\n")
        _, export = self.both(f"[conv] filters=8 [region] classes=3 anchors=1,1 softmax=1 tree={tree}")
        self.assertRaisesRegex(Refusal, "cfg", export.detect, np.zeros((12, 18, 3), np.uint8))

    def test_the_range_of_16_bit_samples(self):
        for net in self.both(STEM + HEADS["two heads"], settings="sample_range=20000,30000"):
            self.assertEqual(list(net.info.image.sample_range), [20000, 30000] * 2)

    def test_each_kind_of_layer(self):
        image = RANDOM.integers(0, 256, (31, 23, 3), np.uint8)
        for name, layers in NETWORKS.items():
            if name not in ("YOLOv1", "anchor-free"):  # which are detectors
                with self.subTest(name):
                    wanted, got = (net.classify(image) for net in self.both(layers))
                    self.assertEqual(difference([got], [wanted]), "")
