"""`darknet init` and `darknet check`, on generated datasets."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

from support.command import REPOSITORY, CommandTest, ppm

SMALL = ("-width", "64", "-height", "64", "-iterations", "2")


class DatasetTest(CommandTest):
    def label(self, folder, count, labels_folder=None):
        for i in range(count):
            self.write(f"{folder}/{i:02}.ppm", ppm(16, 16))
            boxes = "".join(f"{k % 3} 0.5 0.5 {0.2 + i / 100} {0.3 + k / 20}\r\n" for k in range(6))
            self.write(f"{labels_folder or folder}/{i:02}.txt", boxes)

    def values(self, key, cfg="project/obj.cfg"):
        return re.findall(rf"^{key} *= *(.*)$", self.read(cfg).decode(), re.MULTILINE)

    def listed(self, name):
        return [Path(line) for line in self.read(f"project/{name}.txt").decode().splitlines()]


class Init(DatasetTest):
    def test_the_printed_commands_train_and_detect_and_the_input_is_unchanged(self):
        folder = "my 'set' #1"
        self.label(folder, 20)
        self.write(f"{folder}/classes.txt", "ant\r\nbee\r\nfly")
        before = {path: path.read_bytes() for path in (self.folder / folder).iterdir()}
        output, errors = self.darknet("init", folder, "-out", "it's #2", *SMALL)
        self.assertEqual(errors, "")
        train, detect = (shlex.split(line) for line in output.splitlines() if line.startswith("  "))
        self.assertIn("From iteration 0 to 2", self.run_program(*train)[0])
        self.assertRegex(self.run_program(*detect[:-1], "a.ppm", "-thresh", "0")[0], r"(ant|bee|fly): ")
        self.assertEqual(before, {path: path.read_bytes() for path in (self.folder / folder).iterdir()})

    def test_the_cfg_fits_the_labels_and_a_tenth_is_set_aside(self):
        self.label("set", 20)
        self.assertIn("numbered", self.darknet("init", "set")[1])
        self.assertEqual((len(self.listed("train")), len(self.listed("valid"))), (18, 2))
        self.assertFalse(set(self.listed("train")) & set(self.listed("valid")))
        self.assertEqual(set(self.values("classes")), {"3"})
        self.darknet("init", "set", REPOSITORY / "cfg/yolov4-tiny.cfg", "-overwrite")
        [anchors] = set(self.values("anchors"))
        [width] = self.values("width")
        for size in anchors.split(",")[::2]:
            self.assertTrue(0.199 <= float(size) / int(width) <= 0.391, anchors)
        self.darknet("check", "project/obj.data", "project/obj.cfg")

    def test_a_split_by_folders_stands(self):
        for part, count in ("train", 3), ("val2017", 2), ("Test", 1):
            self.label(f"test/images/{part}", count, f"test/labels/{part}")
        self.darknet("init", "test")
        for name, part, count in ("train", "train", 3), ("valid", "val2017", 2), ("test", "Test", 1):
            self.assertEqual([path.parent.name for path in self.listed(name)], [part] * count)

    def test_a_cfg_of_the_users_is_fitted(self):
        self.label("set", 20)
        for name, filters in ("yolov4-tiny", 3 * 8), ("yolo-voc", 5 * 8):
            self.write("mine.cfg", (REPOSITORY / f"cfg/{name}.cfg").read_text().encode("utf-16"))
            self.assertNotIn("backbone", self.darknet("init", "set", "mine.cfg", "-overwrite")[0])
            self.assertEqual(self.values("filters")[-1], str(filters))
            self.assertEqual((self.values("max_batches"), self.values("steps")), (["6000"], ["4800,5400"]))
            self.assertIn("Classes: 3", self.darknet("info", "project/obj.cfg")[0])
        self.assertLess(max(map(float, self.values("anchors")[0].split(","))), 13)  # [region] counts in cells

    def test_a_bad_image_is_left_out_but_a_bad_label_must_be_mended(self):
        self.label("set", 3)
        self.write("set/broken.jpg", "x")
        self.write("set/01.txt", "\n0 100 100 20 20\n")
        self.assert_has(self.darknet("init", "set", status=1)[1], "01.txt:2:", "pixels", "broken.jpg")
        self.write("set/01.txt", "")
        self.darknet("init", "set")
        self.assertEqual(len(self.listed("train") + self.listed("valid")), 3)

    def test_nothing_is_replaced_unasked(self):
        self.label("set", 2)
        self.write("project/obj.cfg", "mine")
        self.assert_refused(["init", "set"], "obj.cfg exists", "-overwrite")
        self.assert_refused(["init", "set", "-out", "set"], "only read")
        self.assert_refused(["init", "a.ppm"], "not a folder")
        self.assert_refused(["init", "set", "colours.cfg"], "no detection head")
        self.assertEqual(self.read("project/obj.cfg"), b"mine")

    def test_the_comments_above_net_stay(self):
        self.label("set", 2)
        self.write("mine.cfg", "# Licence: mine\n\n; notes\n" + self.read("pets.cfg").decode())
        self.darknet("init", "set", "mine.cfg")
        self.darknet("init", "set", "project/obj.cfg", "-out", "again")
        self.assertRegex(self.read("again/obj.cfg").decode(), r"\A# Fitted.*\n# Licence: mine\n\n; notes\n\[net\]")

    def test_a_detection_head_is_refused(self):
        self.label("set", 2)
        self.write(
            "v1.cfg", "[net]\nwidth=4\nheight=4\nchannels=3\n[connected]\noutput=7\n[detection]\nclasses=2\nside=1"
        )
        self.assert_refused(["init", "set", "v1.cfg"], "v1.cfg", "[detection]")

    def test_the_built_in_detector_counts_epochs_unless_iterations_are_given(self):
        self.label("set", 20)
        self.darknet("init", "set")
        schedule = [self.values(key) for key in ("batch", "epochs", "patience", "max_batches")]
        self.assertEqual(schedule, [["8"], ["445"], ["223"], []])  # 1,000 iterations over 18 images
        self.darknet("init", "set", "-iterations", "7", "-overwrite")
        self.assertEqual([self.values(key) for key in ("epochs", "patience", "max_batches")], [[], [], ["7"]])
        start, built_in = self.read("project/backbone.weights"), (REPOSITORY / "cfg/builtin.weights").read_bytes()
        self.assertEqual(start[12:], bytes(8) + built_in[20:])  # the whole model, as if it had seen no images

    def test_drawings_are_not_trained_on(self):
        self.label("set", 2)
        self.darknet("detect", "pets.cfg", "pets.weights", "set", "-out_dir", "set/drawn")
        self.darknet("init", "set", "-out", "first", *SMALL)
        self.darknet("detector", "train", "first/obj.data", "first/obj.cfg", "-nogpu", "-chart", "set/loss.png")
        self.darknet("init", "set")
        self.assertEqual([path.parent.name for path in self.listed("pictures")], ["set", "set"])


class Names(DatasetTest):
    def setUp(self):
        super().setUp()
        self.label("set/a", 2)
        self.write("set/a/classes.txt", "ant\nbee\nfly\n")

    def test_files_that_disagree_are_refused_until_one_is_named(self):
        self.write("set/b/_darknet.labels", "ant\nfly\nbee\n")
        self.assert_refused(["init", "set"], "a/classes.txt", "b/_darknet.labels", 'class 1 is "bee"', "-names")
        self.darknet("init", "set", "-names", "set/b/_darknet.labels")
        self.assertEqual(self.read("project/obj.names"), b"ant\nfly\nbee\n")

    def test_a_list_that_has_grown_wins(self):
        self.write("set/b/classes.txt", "ant\r\nbee\r\nfly\r\nwasp")
        self.assertIn("3 and 4 names", self.darknet("init", "set")[1])
        self.assertEqual(self.values("classes")[0], "4")

    def test_yaml_gives_names_too(self):
        self.write("data.yaml", "nc: 3\ntrain: a\nnames: [cat, dog, eel]\n")
        self.darknet("init", "set", "-names", "data.yaml")
        self.assertEqual(self.read("project/obj.names"), b"cat\ndog\neel\n")

    def test_an_earlier_setup_inside_the_dataset_is_no_part_of_it(self):
        self.darknet("init", "set", "-out", "set/old", "-names", "colours.names")
        output, errors = self.darknet("init", "set")
        self.assertEqual((errors, "old" in output.replace(str(self.folder), "")), ("", False))


class Overwrite(DatasetTest):
    def setUp(self):
        super().setUp()
        self.label("set", 4)

    def contents(self):
        return {path.name: path.read_bytes() for path in (self.folder / "project").iterdir() if path.is_file()}

    def test_its_own_files_are_replaced_or_removed(self):
        self.label("other/train", 3)
        self.label("other/test", 1)
        self.darknet("init", "other")
        names = set(self.contents())
        self.darknet("init", "set", "-overwrite", "-iterations", "7")
        self.assertEqual((set(self.contents()), self.values("max_batches")), (names - {"test.txt"}, ["7"]))

    def test_edited_and_foreign_files_stay_and_the_printed_commands_use_the_new_ones(self):
        self.darknet("init", "set")
        mine = {name: self.contents()[name] + b"# mine\n" for name in ("obj.cfg", "obj.data", "train.txt")}
        mine |= {"obj.names": b"ant\nbee\nfly\n", "test.txt": b"notes", "pictures.txt": b"", "backbone.weights": b"x"}
        for name, content in mine.items():
            self.write(f"project/{name}", content)
        for _ in range(2):
            output, errors = self.darknet("init", "set", "-overwrite", *SMALL)
            self.assertLessEqual(mine.items(), self.contents().items())
            self.assertIn("obj.cfg is kept", errors)
            self.assertEqual(self.files("project/*.cfg"), ["obj.1.cfg", "obj.cfg"])
        train, detect = (shlex.split(line) for line in output.splitlines() if line.startswith("  "))
        self.assertIn("From iteration 0 to 2", self.run_program(*train)[0])
        self.assertRegex(self.run_program(*detect[:-1], "a.ppm", "-thresh", "0")[0], r"(ant|bee|fly): ")

    def test_a_foreign_list_of_images_stays_without_the_flag_too(self):
        self.write("project/pictures.txt", "mine")
        self.darknet("init", "set")
        self.assertEqual(self.read("project/pictures.txt"), b"mine")

    def test_an_input_stays(self):
        self.darknet("init", "set")
        cfg = self.read("project/obj.cfg")
        self.assertIn("is an input", self.darknet("init", "set", "project/obj.cfg", "-overwrite")[1])
        self.assertEqual(self.read("project/obj.cfg"), cfg)

    def test_a_failure_changes_nothing(self):
        self.darknet("init", "set")
        before = self.contents()
        self.label("set", 9)
        self.write("set/01.txt", "0 100 100 20 20\n")
        self.darknet("init", "set", "-overwrite", status=1)
        self.assertEqual(self.contents(), before)


class Split(DatasetTest):
    def split(self, stems, files=(), top="set"):
        """Gives the stems in train.txt, valid.txt and test.txt, and leaves the warnings in self.errors."""
        for folder in "set", "project":
            shutil.rmtree(self.folder / folder, ignore_errors=True)
        for stem in stems:
            self.write(f"set/{stem}.ppm", ppm(4, 4))
            self.write(f"set/{stem}.txt", "0 .5 .5 .5 .5\n")
        for name, content in dict(files).items():
            self.write(f"set/{name}", content)
        _, self.errors = self.darknet("init", top, "pets.cfg")
        root = (self.folder / "set").resolve()
        parts = [self.listed(name) if self.files(f"project/{name}.txt") else [] for name in ("train", "valid", "test")]
        return [[str(path.relative_to(root))[:-4] for path in part] for part in parts]

    def test_the_folders_of_exports(self):
        for folders in (
            ("obj_Train_data", "obj_Validation_data", "obj_Test_data"),
            ("obj_train_data", "obj_valid_data", "obj_test_data"),
            ("train2017", "val2017", "test-dev2017"),
            ("training", "validation_images", "testing"),
            ("VisDrone2019-DET-train", "VisDrone2019-DET-val", "VisDrone2019-DET-test-dev"),
            ("train_test_split/train/test_tubes", "train_test_split/val", "train_test_split/test"),
        ):
            with self.subTest(folders):
                parts = [[f"{folder}/{i}" for i in range(2)] for folder in folders]
                self.assertEqual(self.split(itertools.chain(*parts)), parts)
                self.assertNotIn("copies", self.errors)

    def test_the_lists_of_exports(self):
        parts = [["obj/c", "obj/d"], ["obj/a"], ["obj/b"]]
        for names, line in (
            (("train.txt", "valid.txt", "test.txt"), "data/obj/{}.ppm\n"),
            (("Train.txt", "Validation.txt", "Test.txt"), "C:\\My data\\{}.ppm \r\n"),
            (("autosplit_train.txt", "autosplit_val.txt", "autosplit_test.txt"), "./obj/{}.ppm\n"),
            (("ImageSets/Main/trainval.txt", "ImageSets/Main/val.txt", "ImageSets/Main/test.txt"), "{}\n"),
        ):
            with self.subTest(names):
                lists = {name: "".join(map(line.format, stems)) for name, stems in zip(names, ("acd", "a", "b"))}
                self.assertEqual(self.split(itertools.chain(*parts), lists), parts)

    def test_lists_beside_the_folder_and_the_data_file_that_names_them(self):
        files = {"train.txt": "data/obj/b.ppm", "test.txt": "data/obj/a.ppm", "obj.data": "valid=data/test.txt"}
        self.assertEqual(self.split(["obj/a", "obj/b"], files, "set/obj"), [["obj/b"], ["obj/a"], []])
        files["val.txt"] = "obj/c.ppm"
        self.assertEqual(self.split(["obj/a", "obj/b", "obj/c"], files), [["obj/b"], ["obj/c"], ["obj/a"]])

    def test_a_list_tells_images_of_one_name_apart(self):
        self.assertEqual(self.split(["a/1", "b/1"], {"val.txt": "/far/a/1.ppm"}), [["b/1"], ["a/1"], []])
        stems = ["train/1", "train/2", "val/1"]
        self.assertEqual(self.split(stems, {"val.txt": "1.ppm"}), [stems[:2], stems[2:], []])

    def test_lists_that_are_alike_are_not_followed(self):
        lists = dict.fromkeys(["train.txt", "valid.txt"], "a.ppm\nb.ppm")
        self.assertEqual(self.split("ab", lists), [["a"], ["b"], []])

    def test_copies_stay_on_one_side(self):
        for copies in (
            ("{}_jpg.rf.a1", "{}_jpg.rf.b2", "{}_jpg.rf.c3"),
            ("{}_aug0", "{}_aug_1", "{}-flipped"),
            ("{}", "{}_1", "{} (2)"),
            ("{}", "aug_0_{}", "Copy of {}"),
            ("a/{}", "b/{}", "out/a_original_{}.jpg_9f-3c"),
        ):
            with self.subTest(copies):
                train, valid, _ = self.split([copy.format(f"img{i}") for copy in copies for i in range(20)])
                originals = [{re.search(r"img\d+", stem)[0] for stem in part} for part in (train, valid)]
                self.assertEqual((len(valid), len(originals[1]), originals[0] & originals[1]), (6, 2, set()))

    def test_names_that_only_look_like_copies_are_split(self):
        for name in "frame_{:03}", "dog ({})", "cam_crop_{}":
            self.assertEqual(len(self.split(map(name.format, range(20)))[1]), 2, name)

    def test_a_copy_joins_its_held_out_original_unless_the_export_has_placed_it(self):
        stems = ["more/b_flip", "train/a", "train/b_aug", "valid/b"]
        self.assertEqual(self.split(stems), [stems[1:3], [stems[0], stems[3]], []])
        self.assertIn("train/b_aug.ppm of", self.errors)


class Check(DatasetTest):
    def setUp(self):
        super().setUp()
        self.label("set", 30)
        self.write("train.txt", "".join(f"set/{i:02}.ppm\n" for i in range(28)))
        self.write("valid.txt", "set/28.ppm\nset/29.ppm\n")
        self.write("obj.names", "ant\nbee\nfly\nwasp\x1b[2J\n")
        self.write("obj.data", "classes=4\ntrain=train.txt\nvalid=valid.txt\nnames=obj.names\n")

    def test_classes_are_counted(self):
        output, _ = self.darknet("check", "obj.data")
        self.assertRegex(output, r"28 +2 +images\n +56 +4 +class 0, ant\n")
        self.assert_has(output, "wasp?[2J: it cannot be learnt", "1 warning.")

    def test_every_mistake_is_listed_at_once(self):
        for i in range(30):
            self.write(f"set/{i:02}.txt", "0 .5 .5 .1 .1\n4 .5 .5 .1 .1\n")
        (self.folder / "set/03.ppm").unlink()
        output, errors = self.darknet("check", "obj.data", "-verbose", status=1)
        self.assertEqual(output.count(".txt:2: class 4 is out of range"), 29)
        self.assertIn("train.txt:4: set/03.ppm", output)
        self.assertIn("training would stop", errors)

    def test_what_training_survives_is_only_a_warning(self):
        self.write("set/00.txt", "0 .5 .5 .005 .1\n0 .99 .5 .1 .1\n")
        (self.folder / "set/01.txt").unlink()
        self.write("set/02.ppm", b"\xff\xd8\xff" + bytes(40) + b"\xff\xd9")
        self.write("valid.txt", "set/27.ppm\n")
        output, _ = self.darknet("check", "obj.data")
        self.assert_has(output, "2.1 x 41.6 pixels", "00.txt:2:", "01.ppm: it has no label", "02.ppm:", "twice")
        self.assertNotIn("too small", self.darknet("check", "obj.data", "-width", "1024")[0])

    def test_both_files_of_a_classifiers_names_are_checked(self):
        self.write("words", "set\nb\nc")
        self.write("obj.data", "train=train.txt\nlabels=words\nnames=absent.names\n")
        self.assertIn("absent.names", self.darknet("check", "obj.data", "colours.cfg", status=1)[0])

    def test_the_cfg_is_checked_too(self):
        self.assert_has(self.darknet("check", "obj.data", "pets.cfg", status=1)[0], "pets.cfg has 2", "class 2 is out")
        self.write("pets.cfg", self.read("pets.cfg").replace(b"classes=2", b"classes=4"))
        self.assert_has(self.darknet("check", "obj.data", "pets.cfg", status=1)[0], "pets.cfg:", "filters", "images")
