"""Models in the QDQ form: those of other tools, and those that `darknet quantize` and `darknet export` write."""

import needs  # noqa: F401

# isort: split
import random

import numpy as np
import onnx
from graphs import Graph, ints, reference
from library import Net
from support.command import CommandTest, noise_ppm, weights

RANDOM = np.random.default_rng(5)
CLASSIFIER = "[onnx]\ncolours=rgb\nstd=255\nfit=stretch\ndecoder=classifier\n"
FP32, INT8 = 1, 5  # as in dn_precision
PLAIN = 1  # as in dn_isa


def normal(*shape):
    """Of weights, with the spread that keeps values near 1."""
    return (RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def relative_error(got, wanted):
    return float(np.linalg.norm(got[0].ravel() - wanted[0].ravel()) / np.linalg.norm(wanted[0]))


def rounded(g, x, scale, zero_point):
    scale = np.float32(scale)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def int8_conv(g, x, filters, channels, per_filter=True):
    levels = RANDOM.integers(-90, 90, (filters, channels, 1, 1), dtype=np.int8)
    scales = RANDOM.uniform(1e-3, 3e-3, filters if per_filter else ()).astype(np.float32)
    dequantized = g.DequantizeLinear(levels, scales, np.zeros(scales.shape, np.int8), axis=0)
    return g.Conv(x, dequantized, normal(filters))


class OtherToolsTest(CommandTest):
    def check(self, g, y, int8_convolutions, skips_pairs=False):
        """Every precision gives ONNX Runtime's values, but for a rare one that rounds the other way."""
        model = g.model(y)
        for options in {}, {"precision": FP32}, {"isa": PLAIN}:
            net, tolerance = Net(model, **options), 0.03 if skips_pairs and "precision" not in options else 1e-3
            self.assertLess(relative_error(net.run(g.feed), reference(model, g.feed)), tolerance, options)
        self.assertEqual((net.info.precision, net.work().count(("Conv", "plain int8"))), (INT8, int8_convolutions))
        return net

    def test_a_pair_before_each_convolution_needs_no_work(self):
        g = Graph()
        x = g.input(RANDOM.standard_normal((1, 64, 9, 7)).astype(np.float32))
        x = rounded(g, g.Relu(int8_conv(g, rounded(g, x, 0.03, np.int8(0)), 80, 64)), 0.021, np.uint8(0))
        x = g.MaxPool(g.Add(x, int8_conv(g, x, 80, 80, per_filter=False)), kernel_shape=[2, 2])
        net = self.check(g, int8_conv(g, rounded(g, x, 0.043, np.uint8(77)), 33, 80), 3)
        self.assertLessEqual(len([work for work in net.work() if work[0] == "DequantizeLinear"]), 2)

    def test_a_pair_that_stands_for_a_relu_does_not_reach_a_shortcut_before_it(self):
        g = Graph()
        x = g.input(RANDOM.standard_normal((1, 64, 5, 5)).astype(np.float32))
        x = int8_conv(g, rounded(g, x, 0.03, np.uint8(128)), 64, 64)
        self.check(g, g.Add(x, int8_conv(g, rounded(g, x, 0.02, np.uint8(0)), 64, 64)), 2)

    def test_a_pair_that_stands_for_a_hardtanh_still_clips_for_a_shortcut(self):
        g = Graph()
        x = rounded(g, g.input(RANDOM.standard_normal((1, 64, 5, 5)).astype(np.float32)), 0.03, np.int8(0))
        self.check(g, g.Add(rounded(g, int8_conv(g, x, 64, 64), 2 / 255, np.int8(0)), x), 1, True)

    def test_a_shortcut_that_joins_its_convolution_past_a_pair_keeps_its_activation(self):
        for activation in "Relu", "LeakyRelu", "Tanh":
            g = Graph()
            x = rounded(g, g.input(RANDOM.standard_normal((1, 64, 5, 5)).astype(np.float32)), 0.03, np.int8(0))
            total = g.Add(rounded(g, int8_conv(g, x, 64, 64), 0.05, np.int8(0)), x)
            self.check(g, getattr(g, activation)(total), 1, True)

    def test_the_parts_of_a_concatenation_may_have_scales_of_their_own(self):
        g = Graph()
        x = rounded(g, g.input(RANDOM.standard_normal((1, 64, 5, 5)).astype(np.float32)), 0.03, np.uint8(128))
        parts = [rounded(g, int8_conv(g, x, 32, 64), scale, np.uint8(120)) for scale in (0.0313, 0.0371)]
        self.check(g, int8_conv(g, rounded(g, g.Concat(*parts, axis=1), 0.0293, np.uint8(99)), 40, 64), 3, True)

    def test_a_pair_after_every_operator_leaves_one_op_for_a_convolution_its_swish_and_its_shortcut(self):
        g = Graph()

        def block(x, channels):
            x = rounded(g, int8_conv(g, x, 64, channels), 0.04, np.uint8(128))
            return rounded(g, g.Mul(x, rounded(g, g.Sigmoid(x), 1 / 255, np.uint8(0))), 0.02, np.uint8(14))

        x = block(rounded(g, g.input(RANDOM.random((1, 3, 9, 9), np.float32)), 1 / 255, np.uint8(0)), 3)
        x = rounded(g, g.Add(x, block(x, 64)), 0.025, np.uint8(23))
        net = self.check(g, int8_conv(g, x, 20, 64), 2, True)
        self.assertEqual([operator for operator, _ in net.work()], ["Conv"] * 3)


class OurModelsTest(CommandTest):
    def setUp(self):
        super().setUp()
        for i in range(8):
            self.write(f"images/{i}.ppm", noise_ppm(12, 12, random.Random(i)))
        self.write("model.cfg", CLASSIFIER)

    def float_model(self, opset, softmax_axis=1):
        g = Graph(opset)
        x = g.Conv(g.input(RANDOM.random((1, 3, 12, 12), np.float32)), normal(64, 3, 3, 3), normal(64))
        x = g.Conv(g.Relu(x), normal(128, 64, 1, 1))
        a, b = (
            g.Split(x, axis=1, split=[64, 64], outputs=2) if opset < 13 else g.Split(x, ints(64, 64), axis=1, outputs=2)
        )
        c = g.Add(b, g.LeakyRelu(g.Conv(b, normal(64, 64, 3, 3), pads=[1] * 4)))
        x = g.GlobalAveragePool(g.Conv(g.Concat(a, b, c, axis=1), normal(10, 192, 1, 1)))
        if softmax_axis != 1:
            x = g.Softmax(x, axis=softmax_axis)
        x = g.Squeeze(x, axes=[2, 3]) if opset < 13 else g.Squeeze(x, ints(2, 3))
        output = onnx.helper.make_tensor_value_info(g.Softmax(x), onnx.TensorProto.FLOAT, [1, 10])
        return g.model(output, note="kept"), g.feed

    def check_qdq_file(self, name, feed, wanted, convolutions):
        model = onnx.load(self.folder / name)
        onnx.checker.check_model(model, full_check=True)
        net = Net(self.folder / name, isa=PLAIN)
        self.assertLess(relative_error(reference(model, feed), wanted), 0.02)
        self.assertLess(relative_error(net.run(feed), reference(model, feed)), 1e-3)
        self.assertEqual(net.work().count(("Conv", "plain int8")), convolutions)
        return model

    def test_an_onnx_model_becomes_qdq_in_any_opset_and_with_external_data(self):
        for opset, external in (11, False), (12, True), (17, False):
            model, feed = self.float_model(opset)
            wanted, size = reference(model, feed), model.ByteSize()
            onnx.save(model, self.folder / "model.onnx", save_as_external_data=external, location="model.data")
            self.darknet("quantize", "model.cfg", "model.onnx", "images", "int8.onnx", "-overwrite")
            (self.folder / "model.data").unlink(missing_ok=True)
            quantized = self.check_qdq_file("int8.onnx", feed, wanted, 3)
            self.assertLess(quantized.ByteSize(), size / 3)
            self.assertEqual(quantized.metadata_props, model.metadata_props)

    def test_the_ratio_of_a_dropout_in_opset_11_becomes_an_input(self):
        g = Graph(11)
        x = g.Conv(g.input(RANDOM.random((1, 3, 12, 12), np.float32)), normal(64, 3, 3, 3))
        x = g.Conv(g.Dropout(g.Relu(x), ratio=0.3), normal(10, 64, 1, 1))
        output = g.Softmax(g.Flatten(g.GlobalAveragePool(x)))
        model = g.model(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [1, 10]))
        onnx.save(model, self.folder / "model.onnx")
        self.darknet("quantize", "model.cfg", "model.onnx", "images", "int8.onnx")
        self.check_qdq_file("int8.onnx", g.feed, reference(model, g.feed), 1)

    def test_a_name_with_a_control_code_is_refused(self):
        model, _ = self.float_model(17)
        convolution = [node for node in model.graph.node if node.op_type == "Conv"][1]
        tensor = next(tensor for tensor in model.graph.initializer if tensor.name == convolution.input[1])
        tensor.name = convolution.input[1] = "a\tb"
        onnx.save(model, self.folder / "model.onnx")
        self.assert_refused(["quantize", "model.cfg", "model.onnx", "images", "int8.onnx"], "a?b", "rename")
        self.assertEqual(self.files("*int8*") + self.files(".draft*"), [])

    def test_what_opset_13_would_change_is_refused(self):
        for model, cause in (self.float_model(10)[0], "too old"), (self.float_model(12, 0)[0], "Softmax"):
            onnx.save(model, self.folder / "model.onnx")
            self.assert_refused(["quantize", "model.cfg", "model.onnx", "images", "int8.onnx"], cause, "opset 13")
            self.assertEqual(self.files("*int8*") + self.files(".draft*"), [])

    def test_dynamic_int8_is_refused_with_the_way_out(self):
        g = Graph()
        x = g.Conv(g.input(RANDOM.random((1, 3, 12, 12), np.float32)), normal(64, 3, 3, 3))
        levels, scale, zero_point = g.DynamicQuantizeLinear(x, outputs=3)
        sums = g.ConvInteger(levels, RANDOM.integers(0, 256, (10, 64, 1, 1), np.uint8), zero_point, np.uint8(128))
        x = g.Mul(g.Cast(sums, to=1), g.Mul(scale, np.float32(0.01)))
        onnx.save(g.model(g.Flatten(g.GlobalAveragePool(x))), self.folder / "model.onnx")
        self.assert_refused(["quantize", "model.cfg", "model.onnx", "images", "int8.onnx"], "export it again in fp32")

    def test_quantised_weights_export_as_qdq(self):
        layers = "[conv] filters=32 [conv] filters=32 [conv] filters=32 [shortcut] from=1 [conv] filters=9 [avg]"
        layers = layers.replace("[conv]", "[conv] activation=leaky")
        self.write("net.cfg", f"[net] width=12 height=12 channels=3 {layers}".replace(" ", "\n"))
        self.write("net.weights", weights(RANDOM.normal(0, 0.2, 32 * 4 + 2 * 32 * 33 + 9 * 33)))
        self.darknet("quantize", "net.cfg", "net.weights", "images", "int8.weights")
        for stem in "net", "int8":
            self.darknet("export", "net.cfg", f"{stem}.weights", f"{stem}.onnx")
        feed = {"input": RANDOM.random((1, 3, 12, 12), np.float32)}
        self.check_qdq_file("int8.onnx", feed, reference(onnx.load(self.folder / "net.onnx"), feed), 3)
        # On the plain definitions, as kernels may leave a layer in fp32, whose input only the QDQ form then rounds.
        nets = [
            Net(*(self.folder / name for name in names), isa=PLAIN)
            for names in (["int8.onnx"], ["int8.weights", "net.cfg"])
        ]
        self.assertLess(relative_error(*(net.run(feed) for net in nets)), 1e-5)
