"""The command's weight tools, judged by `forward` and by plain arithmetic on the files; and recurrent networks."""

import math
import random
import re
import statistics
import struct
import zlib

from support.command import REPOSITORY, CommandTest, noise_ppm, weights

from cli.test_other import npy

NET = "[net]\nwidth=4\nheight=4\nchannels=3\n"
INPUTS = 48
NORMALIZED = "batch_normalize=1\n"


def arrays(filters, fan_in, normalized, connected=False):
    """The counts and the ranges of a record's arrays, in the file's order."""
    biases, filter_weights = [(filters, -0.5, 0.5)], [(filters * fan_in, -0.5, 0.5)]
    norm = [(filters, -1.5, 1.5), (filters, -0.5, 0.5), (filters, 0.001, 2)] if normalized else []
    return biases + (filter_weights + norm if connected else norm + filter_weights)


def convolution(normalized, options="", heading="convolutional"):
    text = f"[{heading}]\nfilters=4\nsize=3\nactivation=leaky\n{NORMALIZED * normalized}{options}"
    return text, arrays(4, 27, normalized)


def recurrent(kind, normalized, fan_ins, options=""):
    connected = kind in ("rnn", "gru", "lstm")
    parts = [array for fan_in in fan_ins for array in arrays(5, fan_in, normalized, connected)]
    return f"[{kind}]\noutput=5\n{options}{NORMALIZED * normalized}", parts


def layers(normalized):
    """Each kind of layer that can have batch norm, reading the network's input."""
    return {
        "convolutional": convolution(normalized),
        "xnor": convolution(normalized, "xnor=1\n"),
        "flipped": convolution(normalized, "flipped=1\n"),
        "deconvolutional": convolution(normalized, "stride=2\n", "deconvolutional"),
        "connected": (f"[connected]\noutput=5\n{NORMALIZED * normalized}", arrays(5, INPUTS, normalized, True)),
        "rnn": recurrent("rnn", normalized, [INPUTS, 5, 5], "hidden=5\n"),
        "gru": recurrent("gru", normalized, [INPUTS] * 3 + [5] * 3),
        "lstm": recurrent("lstm", normalized, [5] * 4 + [INPUTS] * 4),
        "crnn": recurrent("crnn", normalized, [27, 45, 45], "hidden=5\npad=1\n"),
        "conv_lstm": recurrent("conv_lstm", normalized, [45] * 4 + [27] * 4, "pad=1\n"),
    }


def png_rows(file):
    """Decodes a PNG of 8-bit RGB."""
    width, height = struct.unpack_from(">2I", file, 16)
    data, rows, above = zlib.decompress(file[41:]), [], bytes(3 * width)
    for y in range(height):
        kind, *row = data[y * (3 * width + 1) : (y + 1) * (3 * width + 1)]
        for i, up in enumerate(above):
            left, corner = (row[i - 3], above[i - 3]) if i >= 3 else (0, 0)
            paeth = min((left, up, corner), key=lambda near, guess=left + up - corner: abs(guess - near))
            row[i] = (row[i] + (0, left, up, (left + up) // 2, paeth)[kind]) % 256
        rows.append(above := row)
    return rows


class WeightsTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.chance = random.Random(0)
        self.inputs = [self.chance.random() for _ in range(2 * INPUTS)]

    def model(self, *sections, name="in.weights"):
        """Writes net.cfg and random weights for it, and gives their values."""
        self.write("net.cfg", NET + "".join(text for text, _ in sections))
        ranges = [array for _, parts in sections for array in parts]
        self.write(name, weights([self.chance.uniform(low, high) for count, low, high in ranges for _ in range(count)]))
        return self.floats(name)

    def floats(self, name, header=20):
        return [value for (value,) in struct.iter_unpack("<f", self.read(name)[header:])]

    def forward(self, cfg, file, inputs=None, flags=("-sequence",)):
        inputs = inputs or self.inputs
        self.write("in.npy", npy((len(inputs) // INPUTS, 3, 4, 4), inputs))
        last = self.read("net.cfg").count(b"[") - 2
        self.darknet("forward", cfg, file, "in.npy", "outputs", "-nogpu", "-layers", str(last), *flags)
        return self.floats(f"outputs/{last}.npy", 128)

    def assert_close(self, found, expected):
        self.assertEqual(len(found), len(expected))
        self.assertGreater(len(set(expected)), 1)
        self.assertLess(max(abs(a - b) for a, b in zip(found, expected, strict=True)), 2e-5 * max(map(abs, expected)))

    def assert_same_outputs(self, cfg):
        self.assert_close(self.forward(cfg, "out.weights"), self.forward("net.cfg", "in.weights"))


class BatchNorm(WeightsTest):
    def test_denormalize_and_normalize_keep_the_outputs_of_every_kind_of_layer(self):
        for command, normalized in ("denormalize", True), ("normalize", False):
            for name, layer in layers(normalized).items():
                with self.subTest(command=command, layer=name):
                    self.model(layer)
                    self.assertIn(
                        "out.weights.cfg",
                        self.darknet(command, "net.cfg", "in.weights", "out.weights", "-overwrite")[1],
                    )
                    self.assert_same_outputs("out.weights.cfg")
                    size = sum(count for count, _, _ in layers(not normalized)[name][1])
                    self.assertEqual(len(self.floats("out.weights")), size)

    def test_reset_keeps_the_outputs_and_the_cfg(self):
        for name, layer in layers(True).items():
            with self.subTest(name):
                self.model(layer)
                self.darknet("reset", "net.cfg", "in.weights", "out.weights", "-overwrite")
                self.assert_same_outputs("net.cfg")

    def test_reset_leaves_a_neutral_batch_norm(self):
        self.model(convolution(True))
        self.darknet("reset", "net.cfg", "in.weights", "out.weights", "-overwrite")
        self.assert_close(self.floats("out.weights")[4:16], [1] * 4 + [0] * 4 + [1] * 4)

    def test_pjreddies_gates_stay_in_their_order(self):
        self.model(layers(True)["lstm"])
        self.write("in.weights", struct.pack("<3i", 0, 2, 0) + self.read("in.weights")[12:])
        self.darknet("denormalize", "net.cfg", "in.weights", "out.weights", "-overwrite")
        self.assert_same_outputs("out.weights.cfg")

    def test_a_mixed_network_and_an_untidy_cfg_are_converted(self):
        self.model(
            ("[conv] # first\nfilters=3\n Batch_Normalize = 1\n#" + "-" * 600 + "\n", arrays(3, 3, True)),
            ("[conv]\nfilters=3\ncbn=1\nshare_index=0\n", []),
            ("[batchnorm]\n", arrays(3, 0, True)),
            ("[conv]\nbatch_normalize=0\nfilters=2\n", arrays(2, 3, False)),
            ("[connected]", arrays(1, 32, False, True)),
        )
        self.write("net.cfg", "\ufeff" + self.read("net.cfg").decode().replace("\n", "\r\n"))
        for command in "normalize", "denormalize":
            self.darknet(command, "net.cfg", "in.weights", "out.weights", "-overwrite")
            self.assert_same_outputs("out.weights.cfg")

    def test_what_cannot_be_converted_is_refused(self):
        self.model(convolution(True))
        self.assert_refused(["denormalize", "net.cfg", "in.weights", "./net"], "would replace the input net.cfg")
        self.assert_refused(["denormalize", "net.cfg", "pets.weights", "out"], "pets.weights", "bytes")
        self.assert_refused(["normalize", "net.cfg", "in.weights", "absent/out"], "absent/out")
        self.model((convolution(True, "dontloadscales=1\n")[0], arrays(4, 27, False)))
        self.assert_refused(["reset", "net.cfg", "in.weights", "out"], "layer 0", "dontloadscales")


class Inputs(WeightsTest):
    def test_rgbgr_takes_swapped_colours(self):
        swapped = [self.inputs[n * INPUTS + (2 - c) * 16 + i] for n in range(2) for c in range(3) for i in range(16)]
        for name in "convolutional", "flipped":
            self.model(layers(True)[name], ("[connected]\noutput=3\n", arrays(3, 16, False, True)))
            self.darknet("rgbgr", "net.cfg", "in.weights", "out.weights", "-overwrite")
            self.assert_close(self.forward("net.cfg", "out.weights", swapped), self.forward("net.cfg", "in.weights"))

    def test_rescale_takes_values_from_zero(self):
        for normalized in False, True:
            self.model(convolution(normalized))
            self.darknet("rescale", "net.cfg", "in.weights", "out.weights", "-overwrite")
            expected = self.forward("net.cfg", "in.weights", [2 * value - 1 for value in self.inputs])
            self.assert_close(self.forward("net.cfg", "out.weights"), expected)

    def test_both_need_a_fitting_convolution(self):
        self.assert_refused(["rescale", "colours.cfg", "colours.weights", "out"], "no [convolutional]")
        self.model(("[convolutional]\nfilters=3\ngroups=3\n", arrays(3, 1, False)))
        self.assert_refused(["rgbgr", "net.cfg", "in.weights", "out"], "three colours")

    def test_both_are_right_after_layers_that_pass_the_input_on(self):
        swapped = [self.inputs[n * INPUTS + (2 - c) * 16 + i] for n in range(2) for c in range(3) for i in range(16)]
        former_inputs = {"rgbgr": swapped, "rescale": [2 * value - 1 for value in self.inputs]}
        crop = "[crop]\ncrop_width=3\ncrop_height=3\n"
        pools = "[maxpool]\nsize=2\n", "[local_avgpool]\nsize=2\n", "[avgpool]\n"
        later = ("[conv]\nfilters=4\nbinary=1\n[shortcut]\nfrom=1\n", arrays(4, 4, False))
        for text in crop, crop + "noadjust=1\n", "[dropout]\n", "[empty]\n", "[reorg3d]\nstride=2\n", *pools:
            channels = 12 if "reorg3d" in text else 3
            self.model((text, []), ("[conv]\nfilters=4\nxnor=0\n", arrays(4, channels, False)), later)
            for command in former_inputs if channels == 3 else ["rescale"]:
                with self.subTest(command=command, first=text):
                    self.darknet(command, "net.cfg", "in.weights", "out.weights", "-overwrite")
                    expected = self.forward("net.cfg", "in.weights", former_inputs[command])
                    self.assert_close(self.forward("net.cfg", "out.weights"), expected)

    def test_both_refuse_where_the_first_filters_are_not_all_that_reads_the_input(self):
        empty, square = ("[empty]\n", []), ("[conv]\nfilters=3\n", arrays(3, 3, False))
        for sections, part in (
            ([("[batchnorm]\n", arrays(3, 0, True)), square], "layer 0, a [batchnorm]"),
            ([empty, ("[activation]\nactivation=relu\n", []), square], "layer 1, a [activation]"),
            ([layers(False)["crnn"], ("[conv]\n", arrays(1, 5, False))], "layer 0, a [crnn]"),
            ([layers(False)["deconvolutional"], ("[conv]\n", arrays(1, 4, False))], "layer 0, a [deconvolutional]"),
            ([empty, square, ("[route]\nlayers=1,0\n", [])], "layer 2, a [route], reads the input too"),
            ([empty, square, ("[shortcut]\nfrom=-2\n", [])], "layer 2, a [shortcut], reads the input too"),
            ([square, ("[conv]\nfilters=3\nshare_index=0\n", [])], "layer 1 shares the weights of layer 0"),
        ):
            self.model(*sections)
            for command in "rescale", "rgbgr":
                self.assert_refused([command, "net.cfg", "in.weights", "out"], part)
        self.assertEqual(self.files("out"), [])

    def test_only_rescale_refuses_filters_of_signs(self):
        for option in "xnor=1\n", " Binary = 1 # signs\n":
            self.model(("[dropout]\n", []), convolution(True, option))
            self.assert_refused(["rescale", "net.cfg", "in.weights", "new"], "layer 1 is xnor or binary")
            self.darknet("rgbgr", "net.cfg", "in.weights", "out", "-overwrite")


class Average(WeightsTest):
    def test_every_value_is_the_mean(self):
        sections = convolution(True), ("[connected]\noutput=2\n" + NORMALIZED, arrays(2, 16, True, True))
        files = [self.model(*sections, name=name) for name in "abc"]
        self.darknet("average", "net.cfg", "out.weights", *"abc")
        self.assert_close(self.floats("out.weights"), [sum(values) / 3 for values in zip(*files, strict=True)])
        self.darknet("average", "net.cfg", "out.weights", "a", "-overwrite")
        self.assertEqual(self.read("out.weights"), self.read("a"))

    def test_files_that_do_not_go_together_are_refused(self):
        self.model(layers(False)["lstm"])
        self.write("other.weights", struct.pack("<3i", 0, 2, 0) + self.read("in.weights")[12:])
        self.assert_refused(["average", "net.cfg", "out", "in.weights", "other.weights"], "different forks")
        self.assert_refused(["average", "net.cfg", "out", "in.weights", "pets.weights"], "pets.weights")
        self.assertEqual(self.files("out"), [])


class Reports(WeightsTest):
    def test_statistics_prints_darknets_lines(self):
        values = self.model(("[dropout]\n", []), layers(True)["connected"])
        output, _ = self.darknet("statistics", "net.cfg", "in.weights")
        line = r" MSE: (\S+), Mean: (\S+), Variance: (\S+)\n"
        printed = re.fullmatch(rf"\nConnected Layer 1\nScales{line}Biases{line}Weights{line}\n", output).groups()
        expected = []
        for array in values[245:250], values[:5], values[5:245]:
            expected += math.hypot(*array) / len(array) ** 0.5, statistics.mean(array), statistics.pvariance(array)
        self.assert_close([float(number) for number in printed], expected)

    def test_statistics_names_the_gates(self):
        self.model(layers(False)["lstm"])
        output, _ = self.darknet("statistics", "net.cfg", "in.weights")
        headings = [line for line in output.splitlines() if "MSE" not in line]
        self.assertEqual(headings, ["LSTM Layer 0", "wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo", ""])

    def test_visualize_draws_each_filter_from_black_to_white(self):
        self.write("net.cfg", NET + "[convolutional]\nfilters=2\nsize=1\n[convolutional]\nfilters=1\nsize=2\n")
        self.write("in.weights", weights([0, 0, *(3, -1, 1), *(0, 0, 2), 0, *(0, 1, 2, 3), *(4, 5, 5, 5)]))
        output, _ = self.darknet("visualize", "net.cfg", "in.weights")
        self.assertEqual(output, "Layer 0: filters/0.png\nLayer 1: filters/1.png\n")
        (row, *_) = png_rows(self.read("filters/0.png"))
        self.assertEqual((row[:3], row[-3:]), ([255, 0, 128], [0, 0, 255]))
        rows = png_rows(self.read("filters/1.png"))
        zoom = len(rows) // 3
        cells = [row[:: 3 * zoom] for row in rows[::zoom]]
        self.assertEqual(cells, [[0, 51, 0, 204, 255, 0], [102, 153, 0, 255, 255, 0], [0] * 6])
        self.darknet("visualize", "net.cfg", "in.weights", "-out", "elsewhere")
        self.assertEqual(self.files("elsewhere/*"), ["0.png", "1.png"])
        self.assert_refused(["visualize", "colours.cfg", "colours.weights"], "no [convolutional]")

    def test_ops_counts_two_for_each_use_of_a_weight(self):
        self.model(convolution(True), ("[maxpool]\nsize=2\n", []), ("[connected]\noutput=7\n", []))
        lines = "Floating Point Operations: {}\nFloating Point Operations: 0.00 Bn\n"
        self.assertEqual(self.darknet("ops", "net.cfg")[0], lines.format(2 * (4 * 4 * 27 + 16 * 7)))
        self.model(layers(False)["lstm"])
        self.assertEqual(self.darknet("ops", "net.cfg")[0], lines.format(2 * 4 * 5 * (5 + INPUTS)))
        output, _ = self.darknet("ops", REPOSITORY / "cfg/yolov3.cfg", "-width", "416", "-height", "416")
        self.assertIn(" 65.86 Bn", output)  # as in the YOLOv3 paper

    def test_speed_prints_darknets_lines(self):
        for words, runs in ([], 1000), (["7"], 7):
            lines = rf"\A\n{runs} evals, [\d.]+ Seconds\nSpeed: [\d.]+ sec/eval\nSpeed: [\d.]+ Hz\n\Z"
            self.assertRegex(self.darknet("speed", "pets.cfg", *words)[0], lines)
        self.assert_refused(["speed", "pets.cfg", "pets.weights"], "darknet bench")


class Sequences(WeightsTest):
    def test_forward_takes_a_batch_or_a_sequence(self):
        self.write("net.cfg", NET + "[rnn]\noutput=1\nhidden=1\nactivation=linear\n")
        self.write("in.weights", weights([0, *[1] * INPUTS, 0, 0.5, 0, 1]))  # the inputs' sum, and half the state
        inputs = [1] * INPUTS + [2] * INPUTS + [0] * INPUTS
        self.assertEqual(self.forward("net.cfg", "in.weights", inputs, flags=()), [48, 96, 0])
        self.assertEqual(self.forward("net.cfg", "in.weights", inputs), [48, 120, 60])

    def test_separate_images_are_no_sequence(self):
        self.write("a.ppm", noise_ppm(4, 4, self.chance))
        self.write("two.data", "classes=2\nnames=pets.names\ntop=2\n")
        state = recurrent("crnn", False, [27, 45, 45], "hidden=5\npad=1\nactivation=linear\n")
        for words, filters, head in (
            (["detector", "test", "-thresh", "0", "-ext_output"], 7, "[yolo]\nclasses=2\nanchors=2,2\n"),
            (["classifier", "predict"], 2, "[softmax]\n"),
        ):
            self.model(state, (f"[convolutional]\nfilters={filters}\nsize=4\n{head}", arrays(filters, 80, False)))
            output, _ = self.darknet(*words, "two.data", "net.cfg", "in.weights", "a.ppm", "a.ppm")
            _, first, second = output.split("a.ppm")
            self.assertIn("cat", first)
            self.assertEqual(first, second)
