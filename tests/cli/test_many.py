"""Detection with the built-in model, in many images and in tiles; and `darknet embed`."""

import csv
import io
import json
import os
import pty
import shutil
import subprocess

from support.command import BUILD, DARKNET, REPOSITORY, SPOTTER_CFG, CommandTest, ppm, spots, spotter_weights

DETECT = ("detect", "pets.cfg", "pets.weights", "-nogpu")
LABELS = b"0 0.2500 0.2500 0.6250 0.2500\n1 0.7500 0.5000 0.2500 0.5000\n"


class BuiltIn(CommandTest):
    def test_a_copy_of_the_command_carries_the_model_of_the_cfg_folder(self):
        copy = shutil.copy(DARKNET, self.folder)
        flags = "a.ppm", "-thresh", "0.0000001", "-ext_output"
        output, _ = self.run_program(copy, "detect", *flags)
        self.assertIn("person: ", output)
        files = REPOSITORY / "cfg/builtin.cfg", REPOSITORY / "cfg/builtin.weights"
        self.assertEqual(output, self.darknet("detect", *files, *flags, "-names", REPOSITORY / "cfg/coco.names")[0])

    def test_it_finds_the_objects_in_the_readmes_picture(self):
        output, _ = self.darknet("detect", REPOSITORY / "docs/demo.jpg", "-dont_draw")
        self.assert_has(output, "person: ", "tie: ", "cup: ")

    def test_images_folders_and_lists_are_not_taken_for_a_model(self):
        self.write("more/b.ppm", ppm(8, 8))
        self.write("list.txt", "a.ppm\n")
        for inputs in ["a.ppm", "a.ppm"], ["more", "a.ppm"], ["list.txt", "more"]:
            self.assertEqual(self.darknet("detect", *inputs)[0].count("Predicted"), 2)


class Many(CommandTest):
    def setUp(self):
        super().setUp()
        for name in "in/1.ppm", "in/more/1.ppm", "in/.hidden.ppm", "in/2.PPM":
            self.write(name, ppm(40, 20))
        self.write("in/notes.md", "no image")

    def found(self, folder):
        root = self.folder / folder
        return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())

    def test_each_image_of_a_folder_is_drawn_under_its_own_name(self):
        (self.folder / "in/circle").symlink_to(self.folder / "in")
        self.darknet(*DETECT, "in", "-out", "all.json")
        self.assertEqual(self.found("predictions"), ["1.ppm", "2.PPM", "more/1.ppm"])
        self.assertNotEqual(self.read("predictions/1.ppm"), ppm(40, 20))
        paths = [frame["filename"] for frame in json.loads(self.read("all.json"))]
        self.assertEqual(paths, ["in/1.ppm", "in/2.PPM", "in/more/1.ppm"])

    def test_a_second_run_does_not_detect_in_the_drawings_of_the_first(self):
        self.assertEqual(self.darknet(*DETECT, ".")[0], self.darknet(*DETECT, ".")[0])

    def test_outputs_stay_in_their_folder_whatever_a_list_says(self):
        self.write("list.txt", f"in/../a.ppm\r\n{self.folder}/in/1.ppm\r\n")
        self.darknet(*DETECT, "list.txt", "-out_dir", "out/drawn")
        self.assertEqual(len(self.found("out/drawn")), 2)
        self.assertEqual(self.files("out/*"), ["drawn"])

    def test_a_bad_file_stops_nothing(self):
        self.write("in/0.jpg", "broken")
        _, errors = self.darknet(*DETECT, "absent.txt", "in", status=1)
        self.assert_has(errors, "absent.txt", "in/0.jpg")
        self.assertEqual(len(self.found("predictions")), 3)

    def test_an_image_is_never_replaced_by_its_drawing(self):
        self.assertIn("would replace", self.darknet(*DETECT, "in", "-out_dir", "in", status=1)[1])
        self.assertEqual(self.read("in/1.ppm"), ppm(40, 20))

    def test_labels_are_replaced_only_when_asked(self):
        self.write("in/1.txt", "mine")
        words = *DETECT, "in", "-labels_dir", "in", "-dont_draw"
        self.assert_has(self.darknet(*words, status=1)[1], "in/1.txt", "-overwrite")
        self.assertEqual((self.read("in/1.txt"), self.read("in/more/1.txt")), (b"mine", LABELS))
        self.darknet(*words, "-overwrite")
        self.assertEqual(self.read("in/1.txt"), LABELS)
        self.assertEqual(self.files("predictions*"), [])

    def test_csv_gives_pixels_and_keeps_text_as_text(self):
        self.write("pets.names", 'cat, "big"\n=1+1\n')
        self.darknet(*DETECT, self.write("@a,b.ppm", ppm(160, 80)), "-out", "all.csv")
        dog, cat, _ = csv.DictReader(io.StringIO(self.read("all.csv").decode()))
        self.assertEqual((dog["filename"], dog["name"], cat["name"]), ("'@a,b.ppm", "'=1+1", 'cat, "big"'))
        self.assertEqual([float(dog[key]) for key in ("left", "top", "width", "height")], [100, 20, 40, 40])

    def test_only_a_terminal_gets_a_bar(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        subprocess.run([DARKNET, *DETECT, "in"], cwd=self.folder, stdout=theirs, env={"TERM": "xterm"}, check=True)
        shown = b""
        while b"3 images in" not in shown:
            shown += os.read(ours, 4096)
        self.assertIn(b"[########----] 2/3", shown)
        self.assertNotIn("#", self.darknet(*DETECT, "in")[0])


class Tiles(CommandTest):
    def test_small_objects_are_found_once_even_on_the_edge_of_a_tile(self):
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        corners = [(16, 16), (60, 96), (144, 156)]  # the second lies across x = 64, the third across y = 160
        words = "detect", "spot.cfg", "spot.weights", self.write("wide.ppm", spots(256, 256, corners)), "-out", "a.csv"
        self.assertNotIn("%", self.darknet(*words)[0])
        self.darknet(*words, "-tile", "64", "-tile_overlap", "0.25")
        rows = csv.DictReader(io.StringIO(self.read("a.csv").decode()))
        centres = sorted(
            (float(row["left"]) + float(row["width"]) / 2, float(row["top"]) + float(row["height"]) / 2) for row in rows
        )
        self.assertEqual(len(centres), len(corners), centres)
        for (x, y), (left, top) in zip(centres, corners, strict=True):
            self.assertLess(abs(x - left - 4) + abs(y - top - 4), 4)


HOST = r"""
#include <stdio.h>
#include "darknet.h"
#include "2 pets.h"
int main(void)
{
    unsigned char pixels[3] = {0};
    dn_image image = {.pixels = pixels, .width = 1, .height = 1};
    dn_net *net;
    dn_detections found;
    if (model_2_pets_load(&net, NULL, NULL) || dn_detect(net, &image, NULL, &found, NULL))
        return 1;
    for (int i = 0; i < found.count; i++)
        printf("%s %.2f\n", model_2_pets_names()->items[found.items[i].class_id], found.items[i].score);
    dn_net_free(net);
    return 0;
}
"""


class Embed(CommandTest):
    def test_the_header_compiles_and_detects_without_files(self):
        cat, dog = 'c"a\\t ??/ */ %s @', "犬1"
        self.write("pets.names", f"{cat}\n{dog}\n")
        self.darknet("embed", "pets.cfg", "pets.weights", "2 pets.h")
        for name in "pets.cfg", "pets.weights", "pets.names":
            (self.folder / name).unlink()
        strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}"
        library = os.environ.get("OBJECT", BUILD / "libdarknet.o")
        self.run_program("cc", *strict, self.write("host.c", HOST), library, "-lm", "-pthread", "-o", "host")
        self.assertEqual(self.run_program("./host")[0], f"{dog} 0.90\n{cat} 0.75\n{cat} 0.40\n")

    def test_the_built_in_model_can_be_embedded(self):
        self.darknet("embed", "model.h")
        numbers = self.read("model.h").split(b"model_weights[] = {")[1].split(b"}")[0].split(b",")[:-1]
        self.assertEqual(bytes(map(int, numbers)), (REPOSITORY / "cfg/builtin.weights").read_bytes())

    def test_a_wrong_model_or_a_missing_header_name_writes_nothing(self):
        self.assert_refused(["embed", "pets.cfg", "colours.weights", "a.h"], "colours.weights")
        self.assert_refused(["embed", "pets.cfg", "pets.weights"], "MODEL.h")
        self.assertEqual(self.files("*.h"), [])
