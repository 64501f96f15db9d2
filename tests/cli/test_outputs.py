"""No output of the command replaces an input or someone's work, and every output flag is honoured or refused."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import time
import zlib

from support.command import DARKNET, DETECTOR_CFG, REPOSITORY, CommandTest, detector_weights, ppm, weights

MODEL = ("pets.cfg", "pets.weights")
DETECT = ("detect", *MODEL, "-nogpu")
VALID = ("detector", "valid", "pets.data", *MODEL, "-nogpu")
LABELS = b"0 0.2500 0.2500 0.6250 0.2500\n1 0.7500 0.5000 0.2500 0.5000\n"
IMAGE = ppm(16, 8)  # the reader goes by a file's content, so this may have any image extension


class OutputTest(CommandTest):
    def snapshot(self):
        return {str(p.relative_to(self.folder)): p.read_bytes() for p in self.folder.rglob("*") if p.is_file()}

    def assert_changes_nothing(self, words, *parts, **options):
        """The command fails, says why, and leaves no file changed or added."""
        before = self.snapshot()
        self.assert_has(self.darknet(*words, status=1, **options)[1], *parts)
        self.assertEqual(self.snapshot(), before)

    def images_in(self, *words):
        output, _ = self.darknet(*DETECT, *words)
        return [line.partition(":")[0] for line in output.splitlines() if "Predicted" in line]

    def list_for_valid(self, *paths, data=""):
        self.write("valid.txt", "\n".join(paths))
        self.write("pets.data", f"names=pets.names\nvalid=valid.txt\ntrain=valid.txt\n{data}")


class Inputs(OutputTest):
    def test_an_input_is_recognised_under_any_path(self):
        (self.folder / "sub").mkdir()
        (self.folder / "soft.ppm").symlink_to("a.ppm")
        (self.folder / "hard.ppm").hardlink_to(self.folder / "a.ppm")
        for out in "a.ppm", "sub/../a.ppm", self.folder / "a.ppm", "soft.ppm", "hard.ppm":
            self.assert_changes_nothing([*DETECT, "a.ppm", "-out", out], "would replace")

    def test_results_replace_no_kind_of_input(self):
        self.write("list.txt", "a.ppm\n")
        for name in "pets.cfg", "pets.weights", "pets.names", "pets.data", "list.txt", "a.ppm":
            (self.folder / f"{name}.json").symlink_to(name)
            words = "list.txt", "-out", f"{name}.json"
            self.assert_changes_nothing(["detector", "test", "pets.data", *MODEL, *words], f"the input {name}")
        self.assert_changes_nothing([*DETECT, "a.ppm", "-out", "pets.names.json"], "the input pets.names")

    def test_a_list_on_the_standard_input_is_an_input(self):
        with (self.folder / self.write("list.csv", "a.ppm\n")).open() as lines:
            words = DARKNET, *DETECT, "-out", "list.csv"
            done = subprocess.run(words, cwd=self.folder, stdin=lines, capture_output=True, check=False)
        self.assertEqual((done.returncode, self.read("list.csv")), (1, b"a.ppm\n"))

    def test_the_default_drawing_is_no_exception(self):
        self.write("predictions.jpg", IMAGE)
        self.assert_changes_nothing([*DETECT, "predictions.jpg"], "would replace", "-dont_draw")
        self.darknet(*DETECT, "a.ppm", "predictions.jpg")
        self.assertIn("one of the images", self.darknet(*DETECT, stdin=b"a.ppm\npredictions.jpg\n")[1])
        self.assertEqual(self.read("predictions.jpg"), IMAGE)
        self.darknet(*DETECT, stdin=b"a.ppm\n")
        self.assertEqual(self.read("predictions.jpg")[:2], b"\xff\xd8")

    def test_out_dir_replaces_neither_a_later_input_nor_another_image(self):
        for name in "in/x.jpg", "in/b/x.jpg", "album/x.jpg":
            self.write(name, IMAGE)
        self.assertIn("would replace", self.darknet(*DETECT, "in", "-out_dir", "in/b", "-overwrite", status=1)[1])
        self.assertEqual(self.read("in/b/x.jpg"), IMAGE)
        self.assert_changes_nothing([*DETECT, "in/x.jpg", "-out_dir", "album"], "album/x.jpg", "-overwrite")
        self.darknet(*DETECT, "in/x.jpg", "-out_dir", "album", "-overwrite")
        self.assertNotEqual(self.read("album/x.jpg"), IMAGE)
        self.darknet(*DETECT, "in/x.jpg", "-out_dir", "album")

    def test_a_run_without_input_leaves_earlier_results_alone(self):
        (self.folder / "empty").mkdir()
        for out in self.write("r.json", "earlier"), self.write("r.csv", "earlier"):
            for inputs in ["typo.jpg"], ["typo.txt"], ["empty"], []:
                self.assert_changes_nothing([*DETECT, *inputs, "-out", out])
        self.write("results/comp4_det_test_cat.txt", "earlier")
        self.list_for_valid("typo.jpg")
        self.assert_changes_nothing(VALID, "could not be read")

    def test_valid_and_calc_anchors_spare_their_lists_and_labels(self):
        self.list_for_valid("a.ppm", data="results=.\neval=imagenet\n")
        self.assert_changes_nothing([*VALID, "-out", "valid"], "valid.txt", "would replace")
        anchors = "detector", "calc_anchors", "pets.data", "-num_of_clusters", "1", "-show"
        self.write("a.txt", LABELS)
        self.write("cloud.png", IMAGE)
        self.assert_changes_nothing(anchors, "cloud.png", "-overwrite")
        self.write("anchors.txt", LABELS)
        self.list_for_valid(self.write("anchors.jpg", IMAGE))
        self.assert_changes_nothing(anchors, "anchors.txt", "would replace")

    def test_forward_export_embed_and_visualize_spare_inputs_and_other_files(self):
        header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1, 3, 4, 4), }\n"
        self.write("io/0.npy", b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4 * 48))
        self.assert_changes_nothing(["forward", *MODEL, "io/0.npy", "io", "-layers", "0"], "would replace")
        for command, name in ("export", "w.onnx"), ("embed", "w.h"):
            self.write(name, detector_weights())
            self.assert_changes_nothing([command, "pets.cfg", name, name, "-overwrite"], "would replace")
        self.assert_changes_nothing(["embed", *MODEL, self.write("mine.h", "int mine;\n")], "-overwrite")
        self.write("album/0.png", IMAGE)
        self.assert_changes_nothing(["visualize", *MODEL, "-out", "album"], "album/0.png", "-overwrite")
        for words in [("embed", *MODEL, "model.h"), ("visualize", *MODEL)] * 2:
            self.darknet(*words)


class WeightTools(OutputTest):
    def tools(self, out):
        yield "average", "pets.cfg", out, "pets.weights"
        yield "partial", *MODEL, out, "1"
        for tool in "normalize", "denormalize", "reset", "rescale", "rgbgr":
            yield tool, *MODEL, out

    def test_an_existing_file_needs_overwrite(self):
        for words in self.tools("old.weights"):
            self.write("old.weights", "earlier")
            self.assert_changes_nothing(words, "old.weights exists", "-overwrite")
            self.darknet(*words, "-overwrite")
            self.assertNotEqual(self.read("old.weights"), b"earlier")

    def test_the_cfg_is_never_replaced_and_the_weights_may_be(self):
        for words in self.tools("./pets.cfg"):
            self.assert_changes_nothing([*words, "-overwrite"], "would replace")
        self.darknet("rgbgr", *MODEL, "./pets.weights")

    def test_the_new_cfg_needs_overwrite_too(self):
        self.write("new.cfg", "earlier")
        self.assert_changes_nothing(["normalize", *MODEL, "new"], "new.cfg exists", "-overwrite")
        self.assert_changes_nothing(["normalize", *MODEL, "pets", "-overwrite"], "pets.cfg", "would replace")

    def test_the_name_of_another_format_is_refused(self):
        self.assert_changes_nothing(["reset", *MODEL, "model.onnx"], "Darknet weights")


class OwnNames(OutputTest):
    def test_save_labels_writes_where_the_reader_looks_and_keeps_what_is_there(self):
        self.write("set/images/train/old.jpg", IMAGE)
        self.write("set/labels/train/old.txt", "mine")
        words = *DETECT, "set/images", "-dont_draw"
        self.assert_changes_nothing([*words, "-save_labels"], "set/labels/train/old.txt", "-overwrite")
        self.assert_changes_nothing([*words, "-labels_dir", "set/images/train"], "would hide")
        self.write("set/images/train/new.jpg", IMAGE)
        self.darknet(*words, "-save_labels", "-overwrite")
        self.assertEqual([self.read(f"set/labels/train/{name}.txt") for name in ("old", "new")], [LABELS] * 2)
        self.assertEqual(self.files("set/images/train/*.txt"), [])

    def test_labels_never_replace_the_list(self):
        self.write("a.txt", "a.ppm\n")
        self.assert_changes_nothing([*DETECT, "a.txt", "-save_labels", "-overwrite", "-dont_draw"], "would replace")

    def test_two_images_never_share_a_label_file(self):
        images = self.write("a.jpg", IMAGE), self.write("a.png", IMAGE)
        for flags in ["-save_labels"], ["-labels_dir", "out"]:
            _, errors = self.darknet(*DETECT, *images, *flags, "-overwrite", status=1)
            self.assert_has(errors, "a.png: ", "labels of a.jpg")
        self.darknet(*DETECT, "a.jpg", "./a.jpg", "-labels_dir", "twice")

    def test_two_images_never_share_a_drawing(self):
        self.darknet(*DETECT, self.write("x.gif", IMAGE), self.write("x.gif.jpg", IMAGE), "-out_dir", "first")
        self.assertEqual(self.files("first/*"), ["x.gif.jpg", "x.gif_2.jpg"])
        lines = "\n".join(self.write(f"{folder}/x.jpg", IMAGE) for folder in "aba").encode()
        for _ in range(2):
            self.darknet(*DETECT, "-out_dir", "second", stdin=lines)
            self.assertEqual(self.files("second/*"), ["x.jpg", "x_2.jpg"])

    def test_two_images_never_share_an_id_in_result_files(self):
        for paths, ids in (["v.1.jpg", "v.2.jpg"], ["v.1", "v.2"]), (["a/x.jpg", "b/x.jpg"], ["a/x.jpg", "b/x.jpg"]):
            self.list_for_valid(*(self.write(path, IMAGE) for path in paths))
            self.assertIn("same id", self.darknet(*VALID, "-thresh", ".8")[1])
            self.assertEqual(self.read("results/comp4_det_test_dog.txt").decode().split()[::6], ids)
        self.list_for_valid(self.write("2024_a.jpg", IMAGE), self.write("2024_b.jpg", IMAGE), data="eval=coco\n")
        self.darknet(*VALID, "-thresh", ".8")
        self.assertEqual([record["image_id"] for record in json.loads(self.read("results/coco_results.json"))], [1, 2])


class Drawings(OutputTest):
    def test_a_folder_search_passes_over_drawings_of_every_format_and_name(self):
        for extension in "jpg", "png", "bmp", "ppm":
            self.darknet(*DETECT, self.write(f"in/x.{extension}", IMAGE), "-out_dir", "in/drawn")
        self.darknet(*DETECT, "a.ppm", "-out", "in/holiday.jpg")
        self.assertEqual(self.images_in("in", "-dont_draw"), ["in/x.bmp", "in/x.jpg", "in/x.png", "in/x.ppm"])
        self.assertEqual(len(self.images_in("in/drawn", "-dont_draw")), 4)

    def test_a_users_image_is_not_passed_over_for_its_name(self):
        names = ["in/aug_1_0.jpg", "in/chart.png", "in/predictions.jpg", "in/predictions/x.jpg"]
        self.assertEqual([self.write(name, IMAGE) for name in names], self.images_in("in"))

    def test_a_marked_png_has_valid_chunks(self):
        self.darknet(*DETECT, "a.ppm", "-out", "x.png")
        rest, kinds = self.read("x.png")[8:], []
        while rest:
            end = 8 + int.from_bytes(rest[:4], "big")
            self.assertEqual(zlib.crc32(rest[4:end]), int.from_bytes(rest[end : end + 4], "big"))
            kinds.append(rest[4:8])
            rest = rest[end + 4 :]
        self.assertEqual(kinds, [b"IHDR", b"IDAT", b"tEXt", b"IEND"])


class Flags(OutputTest):
    def test_an_unknown_extension_is_refused(self):
        for name in "r.txt", "r.xml", "r.gif", "r.mp4":
            self.assert_changes_nothing([*DETECT, "a.ppm", "-out", name], name, ".json")
        self.list_for_valid("a.ppm")
        self.assert_changes_nothing([*VALID, "-out", "r.json"], "eval=coco")

    def test_a_flag_that_would_be_ignored_is_refused(self):
        self.list_for_valid("a.ppm")
        self.write("b.ppm", IMAGE)
        for words, flag in [
            ((*DETECT, "a.ppm"), ("-out_filename", "x.jpg")),
            ((*DETECT, "a.ppm"), ("-json_file_output", "x.json")),
            ((*DETECT, "a.ppm"), ("-prefix", "x")),
            ((*DETECT, "a.ppm"), ("-chart", "x.png")),
            ((*DETECT, "a.ppm", "-dont_draw"), ("-out", "x.jpg")),
            ((*DETECT, "a.ppm", "-dont_draw"), ("-out_dir", "x")),
            ((*DETECT, "a.ppm", "b.ppm"), ("-out", "x.jpg")),
            ((*DETECT, "a.ppm", "-out", "x.json"), ("-out", "x.csv")),
            ((*DETECT, "clip.mp4"), ("-save_labels",)),
            (("detector", "demo", "pets.data", *MODEL, "clip.mp4"), ("-out_dir", "x")),
            (("detector", "recall", "pets.data", *MODEL), ("-out", "x.json")),
            (("detector", "train", "pets.data", "pets.cfg"), ("-out", "x")),
            (("detector", "calc_anchors", "pets.data"), ("-out", "x.txt")),
            (("classifier", "predict", "colours.data", "colours.cfg", "colours.weights"), ("-out_dir", "x")),
            (("init", "."), ("-out_dir", "x")),
            (("export", *MODEL, "x.onnx"), ("-layers", "0")),
            (VALID, ("-save_labels",)),
        ]:
            with self.subTest(words=words, flag=flag):
                self.assert_changes_nothing([*words, *flag], flag[0])

    def test_results_can_go_to_the_standard_output(self):
        self.assertIn('"filename":"a.ppm"', self.darknet(*DETECT, "a.ppm", "-out", "/dev/stdout")[0])


class Stopping(OutputTest):
    def start(self, *words):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        run = self.enterContext(subprocess.Popen([DARKNET, *words], cwd=self.folder, **pipes))
        self.addCleanup(run.kill)
        return run

    def give_one_image(self, run):
        """Returns once the command waits for the next path."""
        run.stdin.write(b"a.ppm\n")
        run.stdin.flush()
        printed = b""
        while printed.count(b"Enter Image Path") < 2:
            printed += (more := os.read(run.stdout.fileno(), 4096))
            self.assertTrue(more)

    def test_a_signal_at_the_prompt_leaves_whole_results(self):
        for number in signal.SIGINT, signal.SIGTERM:
            run = self.start(*DETECT, "-out", self.write("r.json", "earlier"))
            self.give_one_image(run)
            self.assertEqual(self.read("r.json"), b"earlier")
            run.send_signal(number)
            self.assertEqual(run.wait(60), -number)
            self.assertEqual(len(json.loads(self.read("r.json"))), 1)
            self.assertEqual(self.files(".*"), [])

    def test_a_csv_file_grows_while_the_run_goes_on(self):
        run = self.start(*DETECT, "-out", self.write("r.csv", "earlier"))
        self.give_one_image(run)
        with (self.folder / "r.csv").open() as followed:
            self.assertEqual(len(followed.readlines()), 4)
            run.communicate(b"a.ppm\n")
            self.assertEqual([row[:2] for row in followed], ["2,"] * 3)

    def test_a_signal_during_a_list_leaves_whole_results(self):
        """The list prints more than a pipe holds, so the command cannot finish before the signal."""
        for devices in [], ["-gpus", "-1,-1"]:
            run = self.start(*DETECT, self.write("l.txt", "a.ppm\n" * 5000), "-dont_draw", "-out", "r.json", *devices)
            first = os.read(run.stdout.fileno(), 1000)
            run.terminate()
            printed = (first + run.communicate()[0]).count(b"Predicted")
            self.assertEqual(run.returncode, -signal.SIGTERM)
            self.assertEqual(len(json.loads(self.read("r.json"))), printed)
            self.assertLess(printed, 5000)

    def test_valid_keeps_its_results_so_far(self):
        self.list_for_valid(*[self.write("big.ppm", ppm(600, 600))] * 100000, data="eval=coco\n")
        run = self.start(*VALID)
        while not any(draft.stat().st_size for draft in self.folder.glob("results/.*.json")):
            self.assertIsNone(run.poll())
            time.sleep(0.01)
        run.terminate()
        self.assertEqual(run.wait(60), -signal.SIGTERM)
        self.assertTrue(json.loads(self.read("results/coco_results.json")))
        self.assertEqual(self.files("results/*"), ["coco_results.json"])


class Classes(OutputTest):
    def model_of(self, classes):
        cfg = DETECTOR_CFG.replace("filters=14", f"filters={2 * (classes + 5)}")
        self.write("pets.cfg", cfg.replace("classes=2", f"classes={classes}"))
        self.write("pets.weights", weights([0, 0, 0, 0, 9, *[1] * classes] * 2 + [0] * (2 * (classes + 5) * 48)))

    def name(self, path, word, count):
        return self.write(path, "".join(f"{word}{i}\n" for i in range(count)))

    def test_valid_takes_more_classes_than_open_files(self):
        self.model_of(100)
        self.name("pets.names", "kind", 100)
        self.list_for_valid("a.ppm")
        words = DARKNET, *VALID

        def limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

        subprocess.run(words, cwd=self.folder, capture_output=True, check=True, preexec_fn=limit)
        self.assertEqual([self.read(f"results/comp4_det_test_kind{i}.txt").count(b"\n") for i in range(100)], [2] * 100)

    def test_a_models_own_names_are_used_or_refused_by_every_command(self):
        self.write("bare.data", f"valid={self.write('valid.txt', 'a.ppm')}\n")
        self.write("a.txt", LABELS)
        commands = [(*DETECT, "a.ppm"), ("detector", "test", "bare.data", *MODEL, "a.ppm")]
        commands.append(("detector", "map", "bare.data", *MODEL))
        self.name("pets.names", "bird", 3)
        for words in commands:
            self.assertIn("bird1", self.darknet(*words)[0])
        self.name("pets.names", "bird", 1)
        for words in *commands, ("embed", *MODEL, "m.h"):
            self.assert_refused(words, "pets.names", "2 classes")

    def test_the_namesakes_of_the_weights_and_the_data_file_count_as_its_own(self):
        shutil.move(self.folder / "pets.names", self.folder / "best.names")
        shutil.copy(self.folder / "pets.weights", self.folder / "best.weights")
        self.assertIn("dog: ", self.darknet("detect", "pets.cfg", "best.weights", "a.ppm")[0])
        self.write("pets.data", "names=best.names\n")
        self.assertIn("dog: ", self.darknet(*DETECT, "a.ppm")[0])

    def test_training_does_not_take_the_names_of_its_start_weights(self):
        (self.folder / "pets.names").unlink()
        self.write("pets.cfg", DETECTOR_CFG.replace("[net]", "[net]\nbatch=1\nmax_batches=1"))
        self.write("start.weights", detector_weights())
        self.name("start.names", "bird", 2)
        self.write("a.txt", LABELS)
        self.write("pets.data", f"train={self.write('list.txt', 'a.ppm')}\n")
        words = "detector", "train", "pets.data", "pets.cfg", "start.weights", "-clear", "-map", "-nogpu"
        self.assertIn("name = class 1", self.darknet(*words)[0])

    def test_a_guess_is_called_a_guess(self):
        self.model_of(80)
        for name in "pets.names", "pets.data":
            (self.folder / name).unlink()
        self.write("cfg/coco.data", f"names={REPOSITORY}/cfg/coco.names\n")
        for words in (*DETECT, "a.ppm"), ("embed", *MODEL, "m.h"):
            self.assertIn("COCO's names are a guess", self.darknet(*words)[1])
        self.name("obj.names", "bird", 80)
        output, errors = self.darknet(*DETECT, "a.ppm")
        self.assertIn("bird79: ", output)
        self.assert_has(errors, "a guess", "obj.names")


class Messages(OutputTest):
    def test_the_librarys_options_are_told_as_flags(self):
        self.write("pets.cfg", DETECTOR_CFG.replace("[net]", "[net]\nbatch=1\nmax_batches=2"))
        self.write("a.txt", LABELS)
        self.list_for_valid("a.ppm")
        _, errors = self.darknet("detector", "train", "pets.data", *MODEL, "-nogpu", status=1)
        self.assertIn(" -clear", errors)
        self.assertNotIn("the option", errors)
