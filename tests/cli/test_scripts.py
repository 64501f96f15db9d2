"""What scripts use: pipes, JSON lines, filters, counts and crops; and results that the threads do not change."""

import json
import random
import subprocess

from support.command import DARKNET, SPOTTER_CFG, CommandTest, noise_ppm, ppm, spots, spotter_weights

DETECT = ("detect", "pets.cfg", "pets.weights", "-nogpu")
SPOT = ("detect", "spot.cfg", "spot.weights", "-nogpu")


class ScriptTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        self.write("spot.names", "spot\n")

    def lines(self, *words, **options):
        return [json.loads(line) for line in self.darknet(*words, "-out", "-", **options)[0].splitlines()]

    def names(self, *flags):
        return [found["name"] for found in self.lines(*DETECT, "a.ppm", *flags)[0]["objects"]]


class Pipes(ScriptTest):
    def test_json_lines_have_the_fields_of_the_json_and_all_else_goes_to_the_errors(self):
        words = *DETECT, "a.ppm", self.write('b "2".ppm', ppm(8, 8))
        printed, _ = self.darknet(*words, "-out", "a.json")
        output, errors = self.darknet(*words, "-out", "-")
        self.assertEqual(list(map(json.loads, output.splitlines())), json.loads(self.read("a.json")))
        self.assertEqual(errors.count("\n"), printed.count("\n"))
        self.assertEqual(self.darknet(*words, "-out", "a.jsonl", "-quiet"), ("", ""))
        self.assertEqual((self.read("a.jsonl").decode(), self.files("-*")), (output, []))

    def test_an_image_comes_from_a_pipe_or_a_file_and_leaves_no_copy(self):
        image = self.write("spots.ppm", spots(64, 64, [(8, 8), (40, 20)]))
        expected = [self.lines(*SPOT, image)[0] | {"filename": "-"}]
        drawing = self.read("predictions.jpg")
        (self.folder / "predictions.jpg").unlink()
        self.assertEqual(self.lines(*SPOT, "-", stdin=self.read(image), env={"TMPDIR": str(self.folder)}), expected)
        self.assertEqual((self.read("predictions.jpg"), self.files(".*")), (drawing, []))
        output, _ = self.run_program("sh", "-c", f'"$@" - -out - -out_dir out < {image}', "sh", DARKNET, *SPOT)
        self.assertEqual(([json.loads(output)], self.files("out/*")), (expected, ["stdin.jpg"]))

    def test_a_bad_standard_input_is_named(self):
        for stdin, message in (b"", "input is empty"), (ppm(8, 8)[:-9], "the standard input: the image is cut short"):
            self.assertIn(message, self.darknet(*DETECT, "-", stdin=stdin, status=1)[1])
        self.assert_refused([*DETECT, "-", "a.ppm"], "only input")
        self.assertIn("-labels_dir", self.darknet(*DETECT, "-", "-save_labels", stdin=ppm(8, 8), status=1)[1])

    def test_each_path_is_answered_before_the_next_is_read(self):
        words = DARKNET, *DETECT, "-out", "-", "-quiet"
        with subprocess.Popen(words, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
            for number in 1, 2:
                run.stdin.write(b"a.ppm\n")
                self.assertEqual(json.loads(run.stdout.readline())["frame_id"], number)

    def test_a_classifier_takes_folders_and_pipes(self):
        words = "classify", "colours.cfg", "colours.weights", "-t", "1"
        for name, colour in ("in/1.ppm", (0, 255, 0)), ("in/2.ppm", (0, 0, 255)):
            self.write(name, ppm(8, 8, colour))
        self.assertEqual([line["objects"][0]["name"] for line in self.lines(*words, "in")], ["green", "blue"])
        self.assertRegex(self.darknet(*words, "-", stdin=ppm(8, 8))[0], r"\A-: Predicted.*\nred: ")


class Filters(ScriptTest):
    def test_classes_go_by_name_or_number(self):
        for value, names in ("dog", ["dog"]), ("CAT", ["cat", "cat"]), ("1", ["dog"]), ("dog, 0", self.names()):
            self.assertEqual(self.names("-classes", value), names)
        self.assert_refused([*DETECT, "a.ppm", "-classes", "cat,dgo"], '"dgo"', '"dog"')
        self.assert_refused([*DETECT, "a.ppm", "-classes", "2"], "0 to 1")

    def test_a_name_may_hold_a_comma_or_be_a_number(self):
        self.write("pets.names", "1\n1, big\n")
        self.assertEqual(self.names("-classes", "1"), ["1", "1"])
        self.assertEqual(self.names("-classes", "1, big"), ["1, big"])

    def test_agnostic_nms_leaves_a_box_one_class(self):
        self.assertEqual((self.names(), self.names("-agnostic_nms")), (["dog", "cat", "cat"], ["dog", "cat"]))

    def test_counts_for_each_image_and_for_all(self):
        words = *DETECT, "a.ppm", self.write("b.ppm", ppm(8, 8)), "-count"
        self.assertRegex(self.darknet(*words)[0], r"(?s)(Counts: 2 cat, 1 dog\n.*){2}Total: 4 cat, 2 dog\n\Z")
        self.assertEqual(self.darknet(*words, "-quiet")[0], "Total: 4 cat, 2 dog\n")
        self.write("pets.names", "pet\npet\n")
        self.assertEqual(self.lines(*words)[0]["counts"], {"pet": 3})

    def test_it_says_when_nothing_was_found(self):
        self.assertEqual(self.darknet(*DETECT, "a.ppm")[1], "")
        self.assert_has(self.darknet(*DETECT, "a.ppm", "-thresh", ".95")[1], "Nothing was found in a.ppm", "0.95")
        self.assertEqual(self.darknet(*DETECT, "a.ppm", "a.ppm", "-thresh", ".95")[1].count("Nothing"), 1)
        self.assertEqual(self.darknet(*DETECT, "a.ppm", "-thresh", ".95", "-quiet"), ("", ""))


class Files(ScriptTest):
    def test_crops_have_the_boxes_sizes_and_no_drawing_and_replace_nothing(self):
        self.write("pets.names", "../cat\ndog\n")
        words = *DETECT, "a.ppm", "-crops_dir", "crops"
        self.darknet(*words)
        crops = sorted(str(path.relative_to(self.folder)) for path in self.folder.glob("crops/*/*"))
        self.assertEqual(crops, ["crops/_._cat/a_2.jpg", "crops/_._cat/a_3.jpg", "crops/dog/a_1.jpg"])
        self.darknet(*DETECT, "crops/dog", "-thresh", "1", "-out", "plain.ppm")
        header, pixels = self.read("plain.ppm").split(b"255\n", 1)
        self.assertEqual(header, b"P6\n40 40\n")
        self.assertLess(max(abs(a - b) for a, b in zip(pixels, ppm(40, 40)[-len(pixels) :])), 4)
        self.write("crops/dog/a_1.jpg", "mine")
        self.assertIn("-overwrite", self.darknet(*words, status=1)[1])
        self.assertEqual((self.read("crops/dog/a_1.jpg"), self.files("crops/*/.*")), (b"mine", []))

    def test_two_images_with_one_stem_share_no_crop(self):
        self.darknet(*DETECT, "a.ppm", self.write("a.pgm", ppm(8, 8)), "-crops_dir", "crops", "-classes", "dog")
        self.assertEqual(self.files("crops/dog/*"), ["a_1.jpg", "a_1_2.jpg"])

    def test_no_labels_and_the_line_width(self):
        for width in 1, 3:
            self.darknet(*DETECT, "a.ppm", "-classes", "dog", "-no_labels", "-line_width", str(width), "-out", "b.ppm")
            drawn, plain = self.read("b.ppm"), self.read("a.ppm")
            changed = sum(drawn[i : i + 3] != plain[i : i + 3] for i in range(len(plain) - 3 * 160 * 80, len(plain), 3))
            self.assertEqual(changed, 40**2 - (40 - 2 * width) ** 2)

    def test_nothing_depends_on_the_threads_or_the_batch(self):
        generator = random.Random(1)
        self.write("spot.names", "späť\n")
        for i in range(60):
            side = generator.randrange(40, 200)
            corners = [(generator.randrange(56), generator.randrange(56))]
            self.write(f"in/{i % 3}/{i}.pgm", noise_ppm(side, side, generator) if i % 4 else spots(64, 64, corners))
        self.write("in/1/bad.png", "x")
        outcomes = []
        for run, flags in enumerate([("-threads", "1"), ("-threads", "2"), ("-batch", "7"), ("-gpus", "-1,-1,-1")]):
            files = "-out_dir", f"{run}/drawn", "-crops_dir", f"{run}/crops", "-out", f"{run}.csv"
            printed = self.darknet(*SPOT, "in", "-max_detections", "2", *files, *flags, status=1)
            root = self.folder / str(run)
            written = {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}
            outcomes.append((printed, self.read(f"{run}.csv"), written))
        self.assertGreater(len(outcomes[0][2]), 70)
        for outcome in outcomes[1:]:
            self.assertTrue(outcome == outcomes[0])
