"""Training on untidy and broken datasets."""

import re

from support.squares import TRAIN, TrainingTest, detector


class Inputs(TrainingTest):
    """What users really bring: the same bytes as from clean files, an error before iteration 1, or a warning."""

    def assert_stopped(self, *parts, flags=()):
        output, errors = self.darknet(*TRAIN, *flags, status=1)
        self.assertEqual((output, self.files("backup/*")), ("", []))
        self.assert_has(errors, *parts)

    def test_any_way_of_writing_labels_gives_the_same_bytes(self):
        clean = self.final()
        for name, spoil in {
            "CRLF, blank lines and a mark": lambda line: "\ufeff\r\n" + line.replace("\n", " \r\n\r\n"),
            "UTF-16": lambda line: line.encode("utf-16"),
            "tabs, and no last newline": lambda line: line.replace(" ", "\t").strip(),
            "a class with decimals": lambda line: line.replace(" ", ".0 ", 1),
            "a score": lambda line: line.replace("\n", " 0.87\n"),
            "comments": lambda line: "# squares\n" + line.replace("\n", " # one\n"),
            "decimal commas": lambda line: line.replace(".", ","),
            "commas between": lambda line: line.replace(" ", ","),
        }.items():
            with self.subTest(name):
                self.lay_out(spoil=spoil)
                self.assertEqual(self.final(), clean)

    def test_any_layout_gives_the_same_bytes(self):
        clean = self.final()
        for image, label in (
            ("set/images/train/{}.ppm", "set/labels/train/{}.txt"),
            ("VOC/JPEGImages/{}.ppm", "VOC/labels/{}.txt"),
            ("drawings/my (new) $set.v2/ß {}.rf.x.PPM", "drawings/my (new) $set.v2/ß {}.rf.x.txt"),
            ("upper/{}.ppm", "upper/{}.TXT"),
        ):
            with self.subTest(image):
                self.lay_out(image, label)
                self.write(label.replace("{}", "classes"), "red\ngreen\n")
                self.assertEqual(self.final(), clean)

    def test_any_way_of_writing_the_list_and_the_cfg_gives_the_same_bytes(self):
        clean, lines = self.final(), self.read("train.txt").decode()
        self.write("train.txt", (lines.replace("/", "\\").replace("\n", " \r\n") + "\r\n").encode("utf-16"))
        self.write("net.cfg", detector(max_batches="3 # few", learning_rate="0,01").replace("batch=", "Batch = "))
        self.assertEqual(self.final(), clean)
        self.lay_out("far/away/{}.ppm", "far/away/{}.txt")
        self.configure(train=self.write("far/list.txt", lines.replace("obj/", "away/")))
        self.assertEqual(self.final(), clean)

    def test_each_wrong_label_is_named(self):
        for line, cause in (
            ("2 .5 .5 .2 .2", "class"),
            ("-1 .5 .5 .2 .2", "class"),
            ("0 8 8 6 6", "pixels"),
            ("0 .1 .1 .5 .1 .5 .5 .1", "polygon"),
        ):
            with self.subTest(line):
                self.write("obj/2.txt", f"0 .5 .5 .2 .2\n{line}\n")
                self.write("obj/5.txt", line)
                self.assert_stopped("obj/2.txt:2", "obj/5.txt:1", cause)

    def test_classes_counted_from_one_are_recognised(self):
        self.lay_out(spoil=lambda line: str(int(line[0]) + 1) + line[1:])
        self.assert_stopped("obj/1.txt:1", "counted from 1")

    def test_lists_without_images_or_labels_are_refused(self):
        self.lay_out("set/images/{}.ppm", "elsewhere/{}.txt")
        self.assert_stopped("set/images/0.txt", "set/labels/0.txt")
        self.write("train.txt", "obj/0.ppm\nobj/absent.ppm\n")
        self.assert_stopped("train.txt:2", "obj/absent.ppm")
        self.write("train.txt", "\n")
        self.assert_stopped("train.txt")
        self.write("obj.data", "classes=2\n")
        self.assert_stopped("obj.data", "train=")

    def test_an_image_in_a_foreign_format_is_named(self):
        self.write("obj/3.ppm", b"RIFF\0\1\0\0WEBPVP8 " + bytes(256))
        self.assert_stopped("obj/3.ppm", "WebP")

    def test_a_cut_image_is_named(self):
        self.write("obj/3.ppm", self.samples[3][0][:100])
        self.assert_stopped("train.txt:4", "obj/3.ppm")

    def test_training_goes_on_without_an_image_that_proves_corrupt(self):
        self.write("net.cfg", detector(max_batches=20))
        self.write("obj/3.ppm", b"\xff\xd8\xff" + bytes(100) + b"\xff\xd9")
        _, errors = self.darknet(*TRAIN, status=1)
        self.assertEqual(errors.count("obj/3.ppm"), 1)
        self.assertIn("1 of the images to train on", errors)
        self.assertEqual(self.iteration_of("backup/net_final.weights"), 20)
        self.assertIn("1 of the images to evaluate", self.darknet(*TRAIN, "-map", status=1)[1])
        self.assertEqual(self.iteration_of("backup/net_best.weights"), 20)

    def test_the_valid_list_the_names_and_the_backup_folder_are_checked_first(self):
        self.configure(valid="absent.txt")
        self.assert_stopped("absent.txt", flags=["-map"])
        self.configure(names=self.write("one.names", "red\n"))
        self.assert_stopped("one.names", "1 names", "2 classes")
        self.configure(backup="obj.names/backup")
        self.assert_stopped("obj.names/backup", "cannot write")

    def test_the_cfg_is_checked_first(self):
        self.write("net.cfg", detector(max_batches=3).replace("filters=7", "filters=255"))
        self.assert_stopped("net.cfg:", "7")
        self.write("net.cfg", self.read("colours.cfg"))
        self.assert_stopped("classifier train")

    def test_wrong_start_weights_are_refused(self):
        self.assert_stopped("page.weights", "HTML", flags=[self.write("page.weights", "<!DOCTYPE html>\n<html>" * 9)])
        self.assert_stopped("absent.weights", flags=["absent.weights"])

    def test_weights_that_have_finished_need_clear(self):
        self.write("done.weights", self.final())
        self.assert_refused([*TRAIN, "done.weights"], "done.weights", "max_batches", "-clear")
        self.assertNotEqual(self.final("done.weights", "-clear"), self.read("done.weights"))
        self.assertEqual(self.iteration_of("backup/net_final.weights"), 3)

    def test_small_mistakes_are_warned_of_once(self):
        self.write("net.cfg", detector(max_batches=3, momentun=0.9))
        self.write("obj/1.txt", "1 0.9 0.5 0.22 0.3\n")
        (self.folder / "obj/2.txt").unlink()
        warnings = re.findall(r"warning: .*", self.darknet(*TRAIN)[1])
        for part in "momentum", "obj/1.txt:1", "obj/2":
            self.assertEqual(sum(part in line for line in warnings), 1, warnings)
