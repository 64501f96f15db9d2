"""The command's classifier, info, bench, forward and help, and the two examples."""

import ast
import math
import re
import struct

from support.command import BUILD, REPOSITORY, CommandTest

PREDICT = ("classifier", "predict", "colours.data", "colours.cfg", "colours.weights")
TOTAL = math.exp(1) + math.exp(0) + math.exp(0.2)  # of the softmax, for the colour of a.ppm


def npy(shape, values, kind="<f4"):
    header = repr({"descr": kind, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack(f"<H118s{len(values)}f", 118, header.encode(), *values)


class Classifier(CommandTest):
    def test_the_best_classes_are_printed_as_darknet_does(self):
        output, _ = self.darknet(*PREDICT, "a.ppm")
        self.assertRegex(output, r"\Aa.ppm: Predicted in T milli-seconds\.\nred: 0\.\d{6}\nblue: 0\.\d{6}\n\Z")
        scores = [float(line.split()[1]) for line in output.splitlines()[1:]]
        self.assertAlmostEqual(scores[0], math.exp(1) / TOTAL, 5)
        self.assertAlmostEqual(scores[1], math.exp(0.2) / TOTAL, 5)

    def test_t_chooses_how_many(self):
        for top, lines in ("1", 1), ("50", 3):
            self.assertEqual(self.darknet(*PREDICT, "a.ppm", "-t", top)[0].count("\n"), 1 + lines)

    def test_a_bad_image_stops_nothing_but_fails_the_run(self):
        output, errors = self.darknet(*PREDICT, stdin=b"absent.jpg\na.ppm\n", status=1)
        self.assert_has(output, "Enter Image Path: a.ppm: Predicted", "red: ")
        self.assertIn("absent.jpg", errors)

    def test_a_wrong_model_is_refused(self):
        self.assert_refused(["classifier", "predict", "pets.data", "pets.cfg", "pets.weights"], "detector test")
        self.assert_refused([*PREDICT, "-names", "pets.names"], "2 names", "3 classes")
        self.write("colours.data", "classes=3\n")
        (self.folder / "colours.names").unlink()
        self.assert_refused(PREDICT, "colours.data", "names=")


class Tools(CommandTest):
    def test_info_describes_a_network(self):
        output, _ = self.darknet("info", "pets.cfg", "pets.weights")
        self.assertRegex(output, r"0 convolutional +4 x 4 / 1 +4 x +4 x +3 -> +1 x +1 x +14")
        self.assert_has(output, "Classes: 2\n", f"{len(self.read('pets.weights'))} bytes", "640 images", "MiB")

    def test_info_counts_as_darknet_does_at_any_size(self):
        cfg = REPOSITORY / "cfg/yolov3-tiny.cfg"
        self.assert_has(self.darknet("info", cfg, "-width", "416", "-height", "416")[0], "BFLOPS 5.571\n", "35434956")
        self.assert_refused(["info", cfg, "-width", "300"], "yolov3-tiny.cfg:", "288 or 320")
        self.assert_refused(["info", cfg, "pets.weights"], "pets.weights", "35434956", "layer 2")

    def test_bench_times_with_and_without_weights(self):
        output, _ = self.darknet("bench", "pets.cfg", "pets.weights", "-seconds", "0", "-batch", "2")
        self.assertRegex(output, r"\Apets.cfg: 4 x 4, batch 2, .*\nforward +[\d.]+ ms.*\ndetect +[\d.]+ ms.*\n")
        self.assertNotIn("detect", self.darknet("bench", "colours.cfg", "-seconds", "0")[0])

    def test_isa_and_threads_reach_the_network(self):
        for isa in "plain", "portable":
            output, _ = self.darknet("bench", "pets.cfg", "-nogpu", "-seconds", "0", "-isa", isa, "-threads", "1")
            self.assertRegex(output.splitlines()[0], rf"\b{isa}\b.*\b1 thread")

    def test_forward_writes_the_outputs_or_the_layers_named(self):
        self.write("in.npy", npy((2, 3, 4, 4), [i // 16 for i in range(96)]))
        self.darknet("forward", "colours.cfg", "colours.weights", "in.npy", "outputs")
        self.assertEqual([path.name for path in (self.folder / "outputs").iterdir()], ["1.npy"])
        self.darknet("forward", "colours.cfg", "colours.weights", "in.npy", "named", "-layers", "0")
        written = self.read("named/0.npy")
        self.assertEqual(written[:10], b"\x93NUMPY\1\0\x76\0")
        header = ast.literal_eval(written[10:128].decode())
        self.assertEqual(header, {"descr": "<f4", "fortran_order": False, "shape": (2, 3, 1, 1)})
        self.assertEqual(struct.unpack("<6f", written[128:]), (0, 1, 2, 3, 4, 5))
        self.darknet("forward", "colours.cfg", "colours.weights", "in.npy", "both", "-layers", "1,layer_0")
        self.assertEqual((self.read("both/0.npy"), self.read("both/1.npy")), (written, self.read("outputs/1.npy")))

    def test_forward_refuses_wrong_inputs(self):
        words = ["forward", "colours.cfg", "colours.weights", "in.npy", "outputs"]
        for content, part in (
            (npy((1, 4, 4, 3), [0] * 48), "(N, 3, 4, 4)"),
            (npy((1, 3, 4, 4), [0] * 96, "<f8"), "float32"),
            (npy((1, 3, 4, 4), [0] * 47), "length"),
            (b"text", "numpy.save"),
        ):
            self.write("in.npy", content)
            self.assert_refused(words, "in.npy", part)
        self.write("in.npy", npy((3, 4, 4), [0] * 48))
        self.assert_refused([*words, "-layers", "2"], "0 to 1")
        self.assert_refused([*words, "-layers", "0,layer_2"], "-layers", "layer_2")

    def test_help_and_version(self):
        for words in [], ["help"], ["--help"], ["help", "detector"], ["detector", "test", "-h"]:
            self.assert_has(self.darknet(*words)[0], "detector test DATA CFG WEIGHTS", "-thresh", "-threads")
        for word in "version", "--version":
            self.assertRegex(self.darknet(word)[0], r"\Adarknet\.h \d+\.\d+\.\d+\nCPU: \w+, threads: \d+\nGPU")

    def test_each_command_has_its_own_help_with_an_example(self):
        names = re.findall(r"^  ([a-z_]+(?: [a-z_]+)?) ", self.darknet("help")[0], re.MULTILINE)
        self.assertLessEqual({"detect", "init", "check", "embed", "detector demo", "version"}, set(names))
        for name in names:
            self.assert_has(
                self.darknet("help", *name.split())[0], f"Usage: darknet {name}", f"Example: darknet {name}"
            )
        output, _ = self.darknet("detect", "-h")
        self.assertIn("-tile N", output)
        self.assertNotIn("-clear", output)
        self.assert_refused(["help", "inti"], "`init`")

    def test_a_wrong_command_says_what_would_be_right(self):
        self.assert_refused(["detcet"], "`detect`")
        self.assert_refused(["detector", "tset"], "`detector test`")
        self.assert_refused(["zzzzzzzz"], "darknet help")
        self.assert_refused(["detect", "pets.cfg"], "usage: darknet detect [CFG WEIGHTS]", "MODEL.onnx")

    def test_a_command_of_another_darknet_names_its_replacement_before_its_flags_are_read(self):
        for words, part in (
            ("classifier try a.data a.cfg a.weights a.ppm", "`darknet classifier predict"),
            ("classifier test a.data a.cfg", "`darknet classifier predict`"),
            ("-i 0 nightmare a.cfg a.weights a.ppm 10 -rounds 4", "examples/nightmare.c"),
            ("rnn generate a.cfg a.weights -len 100", "examples/writer.c"),
            ("segmenter train", "examples/segmenter.c"),
            ("help yolo", "`darknet detect`"),
            ("help detector valid2", "`darknet detector valid`"),
            ("go engine", "examples/go.c"),
            ("dice train", "nothing replaces it"),
        ):
            self.assert_refused(words.split(), part)
        self.assert_refused(["info", "yolo"], "yolo: cannot open")

    def test_the_manual_lists_those_commands_and_their_programs_exist(self):
        manual = (REPOSITORY / "docs/migrating.md").read_text().split("## Commands that are gone")[1].split("##")[0]
        rows = re.findall(r"^\| (`.*) \| (.*) \|", manual, re.MULTILINE)
        self.assertGreater(len(rows), 3)
        for listed, instead in rows:
            for group in listed.split(";"):
                first, *others = re.findall(r"`(.*?)`", group)
                *family, first = first.split()
                for name in first, *others:
                    _, errors = self.darknet(*family, name, status=1)
                    self.assertIn("is not a command of this Darknet", errors)
                    self.assertEqual("nothing replaces it" in errors, instead == "Nothing")
                    self.assertTrue(all((REPOSITORY / path).exists() for path in re.findall(r"examples/\S+", errors)))

    def test_h_before_a_number_is_a_cameras_height(self):
        for flag in ["-h", "480"], ["-h=480"]:
            self.assert_refused(["detector", "demo", "pets.data", "pets.cfg", "pets.weights", *flag], "-height")
        self.assertIn("Usage: darknet detect", self.darknet("detect", "-h", "480.jpg")[0])


class Examples(CommandTest):
    def test_detect_prints_a_line_for_each_object(self):
        lines = (
            "class 1: 90%, centre 120, 40, size 40 x 40\n"
            "class 0: 75%, centre 40, 20, size 100 x 20\n"
            "class 0: 40%, centre 120, 40, size 40 x 40\n"
        )
        self.assertEqual(self.run_program(BUILD / "detect", "pets.cfg", "pets.weights", "a.ppm"), (lines, ""))

    def test_classify_prints_the_best_classes(self):
        done = self.run_program(BUILD / "classify", "colours.cfg", "colours.weights", "colours.names", "a.ppm")
        self.assertEqual(done, ("red: 55.0%\nblue: 24.7%\ngreen: 20.2%\n", ""))

    def test_both_explain_a_failure(self):
        for name, *files in ("detect", "pets.cfg", "pets.weights"), ("classify", *PREDICT[3:], "colours.names"):
            self.assertIn(f"usage: {name}", self.run_program(BUILD / name, status=1)[1])
            output, errors = self.run_program(BUILD / name, *files, "absent.jpg", status=1)
            self.assertEqual(output, "")
            self.assertIn("absent.jpg", errors)
