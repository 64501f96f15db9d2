"""Datasets as other tools save them: `init` on each format, and a data.yaml or a COCO JSON in place of a .data file."""

import json
import math
import re
import shlex
import shutil

from support.command import ppm
from support.exports import IMAGES, NAMES, ExportTest, coco, labelme, voc, voc_object

MODEL = ("pets.cfg", "pets.weights")
COCO_FILE, VOC_FILE = "set/annotations/instances_train2017.json", "set/Annotations/a.xml"
SAVED_FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a mark": lambda text: "\ufeff" + text,
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", " \n\n"),
    "no last newline": str.strip,
}


class AllFormats(ExportTest):
    def each_format(self):
        for write, file in (
            (self.write_yolo, "set/data.yaml"),
            (self.write_coco, COCO_FILE),
            (self.write_voc, VOC_FILE),
            (self.write_labelme, "set/train/a.json"),
        ):
            shutil.rmtree(self.folder / "set", ignore_errors=True)
            write()
            yield file

    def result(self):
        self.assertEqual(self.init()[1], "")
        return self.imported(), self.names()

    def test_all_give_the_same_labels_names_split_and_score_and_stay_unchanged(self):
        scores = set()
        for file in self.each_format():
            with self.subTest(file):
                before = {path: path.read_bytes() for path in (self.folder / "set").rglob("*.*")}
                found, names = self.result()
                wanted = {k: (part, [] if file.endswith("yaml") else boxes) for k, (part, boxes) in IMAGES.items()}
                self.assertEqual((found, names), (wanted, NAMES))
                self.assertEqual(before, {path: path.read_bytes() for path in (self.folder / "set").rglob("*.*")})
                scores.add(self.darknet("detector", "map", "project/obj.data", *MODEL)[0])
        [output] = scores
        self.assert_has(output, "TP = 2, FP = 1, FN = 0", "= 1.000000")

    def test_any_way_of_saving_a_file_gives_the_same_result(self):
        for file in self.each_format():
            clean, text = self.result(), self.read(file).decode()
            for name, save in SAVED_FORMS.items():
                with self.subTest(file=file, form=name):
                    self.write(file, save(text))
                    self.assertEqual(self.result(), clean)

    def test_a_file_in_an_unknown_encoding_or_cut_short_is_named(self):
        for file in self.each_format():
            text = self.read(file).decode()
            for content, cause in (
                (text.replace("ant", "été").encode("cp1252"), "UTF-8"),
                (text.encode("utf-32"), "UTF-8"),
                ("names: [ant, b" if file.endswith("yaml") else text[: len(text) // 2], "cut short|expected"),
            ):
                with self.subTest(file=file, cause=cause):
                    self.write(file, content)
                    self.assertRegex(self.init(status=1)[1], f"{file}:.*({cause})")

    def test_given_names_renumber_the_classes_that_annotations_name(self):
        self.write_voc()
        self.init("set", "-names", self.write("mine.names", "wasp\nBee\nant\n"))
        self.assertEqual(([one[0] for one in self.imported()["a"][1]], self.names()), ([2, 1], ["wasp", "Bee", "ant"]))
        self.assertIn('labels of "ant", but pets.names has no', self.init("set", "-names", "pets.names", status=1)[1])
        self.write("set/classes.txt", "bee\nant\n")
        self.init()
        self.assertEqual(self.names(), ["bee", "ant"])


class Drawings(ExportTest):
    def test_a_dataset_that_has_only_the_command_s_own_images_is_read(self):
        for stem in "ab":
            self.write(f"set/{stem}.txt", "0 .5 .5 .5 .5\n")
            self.darknet("detect", *MODEL, "a.ppm", "-out", f"set/{stem}.ppm")
        self.assertIn("1 images to train on, 1 to validate", self.init()[0])


class Yaml(ExportTest):
    def parts(self):
        return {stem: part for stem, (part, _) in self.project_lines().items()}

    def test_the_paths_of_any_machine_lead_to_the_images(self):
        self.write_yolo("set/{part}/{kind}")
        self.write("set/lists/val.txt", "/content/data/val/images/d.ppm\n")
        self.write("set/train.txt", "".join(f"./train/images/{stem}.ppm\n" for stem in "abc"))
        self.write("train/images/other.ppm", ppm(4, 4))
        for lines in (
            "train: ../train/images\nval: ../val/images\ntest: ../test/images",
            "path: ../datasets/bugs\ntrain: train/images\nval: [val/images]\ntest:",
            "train: /content/bugs-1/train/images\nvalid: C:\\Users\\me\\bugs\\val\\images",
            "train: train.txt\nval: lists/val.txt\ndownload: |\n  raise SystemExit",
        ):
            for source in "set", "set/data.yaml":
                with self.subTest(lines=lines, source=source):
                    self.write("set/data.yaml", f"{lines}\nnc: 2\nnames: ['ant', bee]\n")
                    self.assertEqual(self.init(source)[1], "")
                    self.assertEqual(self.parts(), {stem: part for stem, (part, _) in IMAGES.items()})

    def test_a_lists_line_with_a_hash_is_a_comment_unless_it_names_an_image(self):
        self.write_yolo()
        self.write("set/#e.ppm", ppm(4, 4))
        self.write("set/#e.txt", "0 .5 .5 .5 .5\n")
        self.write("set/train.txt", "# for training\nimages/train/a.ppm\n#images/train/b.ppm\n#e.ppm\n")
        self.write("set/data.yaml", "train: train.txt\nval: images/val\nnames: [ant, bee]\n")
        self.init("set/data.yaml")
        self.assertEqual(self.parts(), {"a": "train", "#e": "train", "d": "val"})

    def test_without_its_own_validation_images_some_are_set_aside(self):
        self.write_yolo()
        for val in "images/train", "valid/images":
            self.write("set/data.yaml", f"train: images/train\nval: {val}\nnames: [no, 01]\n")
            self.init("set/data.yaml")
            self.assertEqual((self.parts(), self.names()), ({"a": "train", "b": "train", "c": "val"}, ["no", "01"]))

    def test_a_names_file_that_disagrees_is_reported(self):
        self.write_yolo()
        self.write("set/labels/classes.txt", "bee\nant\n")
        self.assertRegex(self.init()[1], r"data.yaml and .*classes.txt disagree")
        self.assertEqual(self.names(), NAMES)

    def test_without_it_a_file_such_as_labels_txt_gives_the_names(self):
        self.write_yolo()
        (self.folder / "set/data.yaml").unlink()
        for text, names in ("ant\nbee\n", NAMES), ("a.ppm 0\nb.ppm 1\n", ["class 0", "class 1"]):
            self.write("set/labels.txt", text)
            self.init()
            self.assertEqual(self.names(), names)

    def test_kpt_shape_tells_keypoints_from_a_polygon(self):
        self.write_yolo(tail=" .1 .1 .9 .9")
        self.write("set/data.yaml", self.read("set/data.yaml") + b"kpt_shape: [2, 2]\n")
        self.assertRegex(self.init()[1], r"\Awarning: .*keypoints.*\n\Z")
        self.assertEqual(self.imported(), IMAGES)

    def test_check_train_map_and_detect_take_it(self):
        self.write_yolo()
        self.assertRegex(self.darknet("check", "set/data.yaml", "pets.cfg")[0], r"3 +1 +images\n +1 +1 +class 0, ant\n")
        self.assertIn("name = bee, ap = 100.00%", self.darknet("detector", "map", "set/data.yaml", *MODEL)[0])
        self.assertIn("bee: 90%", self.darknet("detect", *MODEL, "a.ppm", "-names", "set/data.yaml")[0])
        self.assertIn("bee: 90%", self.darknet("detector", "test", "set/data.yaml", *MODEL, "a.ppm")[0])
        self.write("net.cfg", self.read("pets.cfg").replace(b"[net]", b"[net]\nmax_batches=2"))
        output, _ = self.darknet("detector", "train", "set/data.yaml", "net.cfg", "-map", "-nogpu")
        self.assert_has(output, "with 3 images", "unique_truth_count = 2")

    def test_each_mistake_is_named_with_its_fix(self):
        self.write_yolo()
        for text, *parts in (
            ("names:\n\t0: ant\n", ":2:", "tabs"),
            ('train: "C:\\data\\x"\nnames: [a]\n', ":1:", "Windows path"),
            ("nc: 3\nnames: [ant, bee]\n", ":1:", "`nc` is not 2"),
            ("names:\n  1: ant\n  2: bee\n", ":3:", "from 0"),
            ("names: obj.names\n", ":1:", "must be a list"),
            ("train: images/train\n", "names no classes"),
            ("names: " + "[" * 5000, "nested over 32"),
            ("names: [a]\ntrain: nowhere\n", "nowhere", "no images"),
        ):
            with self.subTest(text[:30]):
                self.write("set/data.yaml", text)
                self.assert_has(self.init("set/data.yaml", status=1)[1], "set/data.yaml", *parts)


class Coco(ExportTest):
    def init_with(self, *annotations, **options):
        self.write_coco()
        content = coco("train") | {"annotations": [{"image_id": 0, "category_id": 3, **one} for one in annotations]}
        self.write(COCO_FILE, json.dumps(content, indent=1))
        return self.init(**options)

    def test_crowds_areas_and_other_shapes_are_kept(self):
        _, errors = self.init_with(
            {"bbox": [0, 0, 8, 8], "iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [20, 40]}},
            {"bbox": ["1", "2", "3", "4"], "area": 7.5, "image_id": "0"},
            {"bbox": [], "segmentation": [[5, 5, 9, 1, 7, 8], [20, 10, 21, 10, 21, 12]]},
            {"keypoints": [3, 4, 2, 0, 0, 0, 9, 8, 1]},
            {"bbox": [10, 8, 10, 4], "attributes": {"rotation": 90}},
            {"bbox": [35, -3, 10, 10]},
        )
        wanted = [(1, 2, 4, 6, "area=7.5"), (5, 1, 21, 12), (3, 4, 9, 8), (13, 5, 17, 15), (35, 0, 40, 7)]
        self.assertEqual([one[1:] for one in self.imported()["a"][1]], [*wanted, (0, 0, 8, 8, "crowd")])
        self.assertRegex(errors, r"\Awarning: 1 polygons and 1 rotated boxes and 1 sets of keypoints are taken.*\n\Z")

    def test_a_box_of_zeros_gives_way_to_the_polygon(self):
        zeros = {"bbox": [0, 0, 0, 0]}
        self.assertIn("has no area", self.init_with(zeros, zeros | {"segmentation": [[5, 5, 9, 1, 7, 8]]})[1])
        self.assertEqual(self.imported()["a"][1], [(0, 5, 1, 9, 8)])

    def test_an_image_may_be_named_by_a_url(self):
        self.write_images("set/images/my {stem}.ppm")
        for name in r"/data/upload/1/my%20\1", r"https://example.com/my%20\1?key=a/b.c":
            self.write("set/result.json", re.sub(r"(\w\.ppm)", name, json.dumps(coco("train"))))
            self.init()
            self.assertEqual(self.imported()["my b"][1], IMAGES["b"][1])

    def test_images_of_one_name_go_by_the_subset_of_their_file(self):
        for subset, part, stem in ("day", "train", "b"), ("night", "val", "d"):
            self.write(f"set/images/{subset}/1.ppm", ppm(40, 20))
            self.write(
                f"set/annotations/instances_{subset}.json", json.dumps(coco(part)).replace(f"{stem}.ppm", "1.ppm")
            )
        self.init()
        lines = (self.read("project/train.txt") + self.read("project/valid.txt")).decode().splitlines()
        self.assertEqual({line.split("/")[-2]: line.count("\t") for line in lines}, {"day": 1, "night": 2})

    def test_roboflow_s_parent_class_is_dropped_and_its_folders_give_the_split(self):
        self.write_images("set/{part}/{stem}.ppm")
        for part in "train", "val":
            content = coco(part)
            content["categories"] = [{**one, "supercategory": "bugs"} for one in content["categories"]]
            content["categories"].append({"id": 0, "name": "bugs", "supercategory": "none"})
            self.write(f"set/{part}/_annotations.coco.json", json.dumps(content))
        self.init()
        self.assertEqual((self.imported(), self.names()), (IMAGES, NAMES))

    def test_files_of_other_tasks_add_nothing(self):
        self.write_coco()
        captions = coco("val") | {"annotations": [{"image_id": 21, "caption": "two insects"}]}
        self.write("set/annotations/captions_val2017.json", json.dumps(captions))
        self.write("set/annotations/person_keypoints_val2017.json", json.dumps(coco("val")))
        self.write("set/results.json", "[1, 2]")
        self.write("set/notes.xml", "<notes/>")
        self.assertIn("instances_val2017.json too", self.init()[1])
        self.assertEqual(self.imported(), IMAGES)

    def test_images_of_one_name_go_by_the_part_of_their_file(self):
        for part, stem in ("train", "b"), ("val", "d"):
            self.write(f"set/images/{part}/1.ppm", ppm(40, 20))
            self.write(f"set/annotations/{part}.json", json.dumps(coco(part)).replace(f"{stem}.ppm", "1.ppm"))
        self.assertIn("there is no image a.ppm", self.init()[1])
        self.assertRegex(self.read("project/valid.txt").decode(), r"\A.*/val/1.ppm\t0 .*\t1 .*\n\Z")

    def test_map_takes_the_file_and_numbers_its_classes_as_the_model_does(self):
        self.write_coco()
        words = ("detector", "map", "set/annotations/instances_val2017.json", *MODEL, "-names")
        self.assertIn("name = bee, ap = 100.00%", self.darknet(*words, self.write("a.names", "ant\nbee"))[0])
        output, errors = self.darknet(*words, self.write("a.names", "bee\nant"))
        self.assertEqual((re.findall(r"name = (\w+), ap = (\d+)", output), errors), ([("bee", "50"), ("ant", "0")], ""))

    def test_each_mistake_is_named_with_its_line(self):
        self.assertRegex(self.init_with({"bbox": [1, 2, 3]}, status=1)[1], r"json:23: .*\[left, top, width, height\]")
        self.assertIn("not among the categories", self.init_with({"bbox": [1, 2, 3, 4], "category_id": 5}, status=1)[1])
        for text, *parts in (
            ('{"images": [],\n"annotations": [{"area": NaN}]}', ":2:", "NaN"),
            ('{"images": [{"id": 1},\n]}', ":2:", "comma"),
            ('{"images": [{"id": 1,}]}', ":1:", "comma"),
            ('{\n// mine\n"images": []}', ":2:", "comments"),
            ("{'images': []}", "double quotes"),
            ('{"images": [{"file_name": "C:\\data\\a.jpg"}]}', "backslash"),
            ('{"images": ' + "[" * 5000 + "]" * 5000 + "}", "nested over"),
            ('{"images": [{"id": 1}, {"id": 1}], "annotations": []}', "another's"),
            ("{}\n{}", ":2:", "more text"),
            ("", "empty"),
        ):
            with self.subTest(text[:40]):
                self.write(COCO_FILE, text)
                self.assert_has(self.init(status=1)[1], COCO_FILE, *parts)


class Voc(ExportTest):
    def init_with(self, text, **options):
        self.write_voc()
        self.write(VOC_FILE, text)
        return self.init(**options)[1]

    def test_difficult_objects_and_other_shapes_are_kept_and_parts_are_not(self):
        part = "<part><name>leg</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        turned = f"<robndbox><cx>20</cx><cy>10</cy><w>10</w><h>4</h><angle>{math.pi / 2}</angle></robndbox>"
        polygon = "<polygon><x1>3</x1><y1>4,5</y1><x2>9</x2><y2>1</y2><x3>5</x3><y3>8</y3></polygon>"
        objects = [voc_object(0, 4, 2, 12, 10, "<difficult>1</difficult>"), voc_object(1, 1, 1, 9, 9, part)]
        self.init_with(voc("stale", objects + [f"<object><name>ant</name>{one}</object>" for one in (turned, polygon)]))
        wanted = [(1, 1, 1, 9, 9), (0, 18, 5, 22, 15), (0, 3, 1, 9, 8), (0, 4, 2, 12, 10, "difficult")]
        self.assertEqual((self.imported()["a"][1], self.names()), (wanted, NAMES))

    def test_deleted_and_empty_objects_are_skipped_and_a_mask_gives_its_box(self):
        mask = voc_object(1, 4, 2, 12, 10).replace("<bndbox>", "<segm><box>").replace("</bndbox>", "</box></segm>")
        self.init_with(voc("a", [voc_object(0, 1, 1, 9, 9, "<deleted>1</deleted>"), "<object> </object>", mask]))
        self.assertEqual(self.imported()["a"][1], [(1, 4, 2, 12, 10)])

    def test_a_list_may_give_more_than_the_image_on_each_line(self):
        self.write_voc()
        for line in "./JPEGImages/b.ppm ./Annotations/b.xml", "b.ppm\t1", '"my images/b.ppm" 1', "b.ppm,1":
            self.write("set/ImageSets/Main/val.txt", line)
            self.init()
            self.assertEqual([stem for stem, (part, _) in self.imported().items() if part == "val"], ["b"])

    def test_a_box_that_starts_at_0_shows_that_the_tool_counts_from_there(self):
        self.init_with(voc("a", [voc_object(0, -1, 3, 12, 10)]))
        self.assertEqual([self.imported()[stem][1] for stem in "ab"], [[(0, 0, 4, 12, 10)], [(1, 11, 11, 30, 15)]])

    def test_the_image_s_own_size_counts_where_none_is_given(self):
        self.assertEqual(self.init_with(voc("a", [voc_object(0, 4, 2, 12, 10)], 0, 0)), "")
        self.assertEqual(self.imported()["a"][1], [(0, 4, 2, 12, 10)])
        self.assertIn("scaled to fit", self.init_with(voc("a", [voc_object(0, 8, 4, 24, 20)], 80, 40)))
        self.assertEqual(self.imported()["a"][1], [(0, 4, 2, 12, 10)])
        self.assertIn("turned since", self.init_with(voc("a", [voc_object(0, 4, 2, 12, 10)], 20, 40)))
        self.assertNotIn("a", self.imported())

    def test_boxes_on_the_stored_pixels_are_turned_with_their_image(self):
        self.darknet("detect", *MODEL, self.write("tall.ppm", ppm(20, 40)), "-thresh", "1", "-out", "tall.jpg")
        jpeg = self.read("tall.jpg").replace(b"Drawn by", b"Taken by")
        self.write_voc()
        (self.folder / "set/JPEGImages/a.ppm").unlink()
        self.write(VOC_FILE, voc("a", [voc_object(0, 2, 4, 10, 12)], 20, 40))
        for orientation, box in (6, (28, 2, 36, 10)), (8, (4, 10, 12, 18)):
            exif = b"Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0" + bytes([orientation]) + bytes(6)
            self.write("set/JPEGImages/a.jpg", jpeg[:2] + b"\xff\xe1\0" + bytes([len(exif) + 2]) + exif + jpeg[2:])
            self.init()
            self.assertEqual(self.imported()["a"][1], [(0, *box)])

    def test_each_mistake_is_named_and_no_entity_is_read(self):
        good = voc("a", [voc_object(0, 4, 2, 12, 10)])
        entity = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{self.folder}/pets.names">]>' + good.replace("ant", "&x;")
        for text, *parts in (
            (good.replace(">12<", ">twelve<"), ":6:", "<xmax>", "twelve"),
            (good.replace("<xmax>12</xmax>", ""), ":4:", "xmax"),
            (good.replace("a.ppm", "R&D a.ppm"), ":2:", "&amp;"),
            ("<annotation>" + "<a>" * 100, "nested over 32"),
            (entity, "DOCTYPE"),
        ):
            with self.subTest(parts):
                self.assert_has(self.init_with(text, status=1), VOC_FILE, *parts)
        self.assertEqual(self.init_with('\n<?xml version="1.0" encoding="GB2312"?>\n' + good), "")


class LabelMe(ExportTest):
    def test_every_shape_becomes_its_box_and_a_group_one_box(self):
        self.write_labelme()
        shapes = [
            {"label": "ant", "points": [[10, 10], [13, 14]], "shape_type": "circle"},
            {"label": "bee", "points": [[1, 1], [5, 2], [3, 6]]},
            {"label": "bee", "points": [[20, 1], [22, 2], [21, 3]], "shape_type": "polygon", "group_id": 1},
            {"label": "nose", "points": [[21, 2]], "shape_type": "point", "group_id": 1},
            {"label": "bee", "points": [[30, 5], [32, 6], [31, 9]], "shape_type": "polygon", "group_id": 1},
            {"label": "__ignore__", "points": [[0, 0], [9, 9]], "shape_type": "rectangle"},
        ]
        self.write("set/train/a.json", labelme("..\\elsewhere\\a", shapes))
        self.write("set/train/unlabelled.ppm", ppm(4, 4))
        self.assert_has(self.init()[1], "3 polygons", "1 points and lines", "1 of the 5 images have no annotations")
        wanted = [(0, 5, 5, 15, 15), (1, 1, 1, 5, 6), (1, 20, 1, 32, 9)]
        self.assertEqual((self.imported()["a"][1], self.names()), (wanted, NAMES))


class ClassFolders(ExportTest):
    def lay_out(self, pattern, classes, parts):
        shutil.rmtree(self.folder / "set", ignore_errors=True)
        for number, name in enumerate(classes):
            for part in parts:
                for i in range(5):
                    image = ppm(8, 8, (255 * number, 0, 255 - 255 * number))
                    self.write(f"set/{pattern.format(name=name, part=part)}/{name}_{part}_{i}.ppm", image)

    def test_the_folders_give_the_classes_and_the_split(self):
        for pattern in "{part}/{name}", "all/{part}/{name}/images", "{name}/{part}":
            with self.subTest(pattern):
                self.lay_out(pattern, ["car", "train"], ["train", "val", "test"])
                self.assertIn("sets up a classifier", self.darknet("init", "set", "-overwrite")[0])
                self.assertEqual((self.names(), len(self.imported())), (["car", "train"], 30))
                for stem, (part, [label]) in self.imported().items():
                    self.assertEqual(stem[:-2], f"{self.names()[label[0]]}_{part}")

    def test_folders_of_unlabelled_images_beside_the_split_are_no_classes(self):
        for pattern, parts, unlabelled in (
            ("{part}/{name}", ["training_set", "test_set"], "single_prediction"),
            ("seg_{part}/seg_{part}/{name}", ["train", "test"], "seg_pred/seg_pred"),
            ("{part}/{name}", ["train"], "predict"),
            ("{part}/{name}", ["train"], "test/unknown"),
        ):
            with self.subTest(unlabelled):
                self.lay_out(pattern, ["cat", "dog"], parts)
                self.write(f"set/{unlabelled}/1.ppm", ppm(8, 8))
                self.assertRegex(self.darknet("init", "set", "-overwrite")[1], "1 of the .* are left out")
                self.assertEqual(self.names(), ["cat", "dog"])
                for stem, (part, _) in self.imported().items():
                    self.assertEqual(part == "test", "_test" in stem)

    def test_lists_give_the_split_if_the_folders_do_not(self):
        self.lay_out("images/{name}", ["car", "train"], ["any"])
        self.write("set/meta/val.txt", "car/car_any_1\ntrain/train_any_2\n")
        self.darknet("init", "set")
        held_out = [stem for stem, (part, _) in self.imported().items() if part != "train"]
        self.assertEqual((held_out, self.names()), (["car_any_1", "train_any_2"], ["car", "train"]))

    def test_a_dataset_in_another_format_does_not_make_a_classifier(self):
        for file, text in ("annotations.xml", "<annotations/>"), ("a/a_any_0.ppm.json", "{}"), ("_annotations.csv", ""):
            self.lay_out("{name}", ["a", "b"], ["any"])
            self.write(f"set/{file}", text)
            self.assert_refused(["init", "set"], file, "not read")
        self.lay_out("{name}", ["images", "masks"], ["any"])
        self.assert_refused(["init", "set"], "no image has a label")

    def test_the_printed_commands_train_and_classify(self):
        self.lay_out("{name}", ["blue", "red"], ["any"])
        output, _ = self.darknet("init", "set", "-width", "32", "-height", "32", "-iterations", "30")
        train, predict = (shlex.split(line) for line in output.splitlines() if line.startswith("  "))
        self.assertIn("accuracy top1 = 1.000000", self.run_program(*train, "-nogpu")[0])
        self.assertIn("\nred: ", self.run_program(*predict[:-1], self.write("new.ppm", ppm(8, 8, (255, 0, 0))))[0])

    def test_a_cfg_gets_an_output_for_each_class_unless_it_is_a_detector(self):
        self.lay_out("{name}", ["blue", "red"], ["any"])
        self.assert_refused(["init", "set", "pets.cfg"], "is a detector", "folder for each class")
        self.write(
            "mine.cfg", "[net]\nwidth=8\nheight=8\nchannels=3\n[convolutional]\nfilters=9\n[avgpool]\n[softmax]\n"
        )
        self.darknet("init", "set", "mine.cfg")
        self.assertIn("filters=2", self.read("project/obj.cfg").decode())
        self.darknet("check", "project/obj.data", "project/obj.cfg")

    def test_misplaced_label_files_do_not_make_a_classifier(self):
        self.lay_out("{name}", ["monday", "tuesday"], ["any"])
        self.write("set/notes/monday_any_0.txt", "0 .5 .5 .5 .5\n")
        self.assert_has(self.darknet("init", "set", status=1)[1], "the paths tried were", "notes/monday_any_0.txt")
