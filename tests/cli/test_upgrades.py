"""Folders that an earlier version or run has left, and datasets whose files lie beside the images' folder."""

import shutil

from support.command import DARKNET, CommandTest, ppm

DETECT = ("detect", "pets.cfg", "pets.weights", "-nogpu")
INIT = ("-width", "64", "-height", "64", "-iterations", "2")


class LabelledTest(CommandTest):
    def label(self, folder, count):
        for i in range(count):
            self.write(f"{folder}/{i:02}.ppm", ppm(16, 16))
            self.write(f"{folder}/{i:02}.txt", f"{i % 3} .5 .5 .5 .5\n")

    def listed(self, name):
        return [line[-6:] for line in self.read(f"project/{name}").decode().splitlines()]


class EarlierFiles(LabelledTest):
    def test_an_unmarked_image_in_the_default_folder_is_replaced_and_a_copy_is_kept(self):
        self.write("in/a.ppm", ppm(40, 20))
        self.write("predictions/a.ppm", ppm(3, 3))
        for _ in range(2):
            self.darknet(*DETECT, "in")
        self.assertIn(b"Drawn by darknet", self.read("predictions/a.ppm"))
        self.assertEqual(self.files("predictions/*"), ["a.1.ppm", "a.ppm"])
        self.assertEqual(self.read("predictions/a.1.ppm"), ppm(3, 3))

    def test_a_setup_without_its_manifest_is_replaced_under_the_usual_names(self):
        self.label("set", 10)
        self.darknet("init", "set", *INIT)
        (self.folder / "project/.darknet-init").unlink()
        edited = self.read("project/obj.cfg") + b"# mine\n"
        self.write("project/obj.cfg", edited)
        self.label("set", 20)
        self.darknet("init", "set", "-overwrite", *INIT)
        self.assertEqual((len(self.listed("train.txt")), len(self.listed("train.1.txt"))), (18, 9))
        self.assertIn(b"project/train.txt\n", self.read("project/obj.data"))
        self.assertEqual(self.read("project/obj.1.cfg"), edited)

    def test_start_weights_that_were_moved_aside_are_named(self):
        self.label("set", 4)
        self.darknet("init", "set", *INIT)
        model = "project/obj.data", "project/obj.cfg"
        self.darknet("detector", "train", *model, "-nogpu")
        again = "detector", "train", *model, "project/backup/obj_final.weights", "-clear", "-nogpu"
        self.darknet(*again)
        (self.folder / again[4]).unlink()  # as if that run had been interrupted
        self.assert_refused(again, "backup/obj_run1/obj_final.weights")

    def test_a_missing_names_file_of_the_model_is_refused(self):
        for extension in "cfg", "weights":
            shutil.copy(self.folder / f"pets.{extension}", self.folder / f"birds.{extension}")
        self.write("birds.data", "names=data/birds.names\n")
        self.assert_refused(["detect", "birds.cfg", "birds.weights", "a.ppm"], "birds.data", "data/birds.names")


class FilesBesideTheImages(LabelledTest):
    def setUp(self):
        super().setUp()
        self.label("data/obj", 6)

    def test_lists_of_bare_names_are_followed(self):
        self.write("data/train.txt", "00.ppm\n03.ppm\n04.ppm\n05.ppm\n\n")
        self.write("data/valid.txt", "01.ppm\n./02.ppm\n")
        self.darknet("init", "data/obj")
        self.assertEqual(self.listed("valid.txt"), ["01.ppm", "02.ppm"])

    def test_the_lists_of_another_dataset_are_not(self):
        for text in "01.ppm\nx.ppm\ny.ppm\n", "other/01.ppm\nother/02.ppm\n":
            self.write("data/valid.txt", text)
            self.darknet("init", "data/obj", "-overwrite")
            self.assertEqual(self.listed("valid.txt"), ["05.ppm"])

    def test_other_names_are_reported_if_they_disagree(self):
        self.write("data/obj/classes.txt", "ant\nbee\nfly\n")
        for name, form in (
            ("data/obj.names", "{}\n{}\nfly\n"),
            ("data/obj/data.yaml", "nc: 3\nnames: ['{}', '{}', 'fly']\n"),
            ("data/data.yaml", "names:\n  0: {}\n  1: {}\n  2: fly\n"),
        ):
            with self.subTest(name):
                self.write(name, form.format("bee", "ant"))
                errors = self.darknet("init", "data/obj", "-overwrite")[1]
                self.assert_has(errors, "classes.txt", name.rpartition("/")[2], "disagree")
                self.write(name, form.format("ant", "bee"))
                self.assertEqual(self.darknet("init", "data/obj", "-overwrite")[1], "")

    def test_labels_go_into_the_tree_from_inside_the_images_folder(self):
        self.write("d/images/train/a.ppm", ppm(40, 20))
        self.write("d/labels/train/a.txt", "mine")
        model = [self.folder / name for name in ("pets.cfg", "pets.weights")]
        inside = "sh", "-c", 'cd d/images/train && exec "$@"', "sh", DARKNET, "detect", *model, "-nogpu"
        self.assertIn("-overwrite", self.run_program(*inside, ".", "-save_labels", "-dont_draw", status=1)[1])
        self.run_program(*inside, "a.ppm", "-save_labels", "-dont_draw", "-overwrite")
        self.assertEqual(self.files("d/images/train/*"), ["a.ppm"])
        self.assertEqual(len(self.read("d/labels/train/a.txt").splitlines()), 2)
