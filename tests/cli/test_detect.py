"""darknet detect and darknet detector test."""

import json
import re
import unittest

from support.command import DETECTOR_CFG, SHARED, CommandTest, logit, ppm, weights

DETECT = ("detect", "pets.cfg", "pets.weights", "-nogpu")
TEST = ("detector", "test", "pets.data", "pets.cfg", "pets.weights", "-nogpu")
PROMPT = "Enter Image Path: "


def report(path, lines="cat: 75%\ndog: 90%\ncat: 40%\n"):
    return f"{path}: Predicted in T milli-seconds.\n{lines}"


def frame(number, path):
    right = '"relative_coordinates":{"center_x":0.750000, "center_y":0.500000, "width":0.250000, "height":0.500000}'
    left = '"relative_coordinates":{"center_x":0.250000, "center_y":0.250000, "width":0.625000, "height":0.250000}'
    return (
        f'{{\n "frame_id":{number}, \n "filename":"{path}", \n "objects": [ \n'
        f'  {{"class_id":1, "name":"dog", {right}, "confidence":0.900000}}, \n'
        f'  {{"class_id":0, "name":"cat", {left}, "confidence":0.750000}}, \n'
        f'  {{"class_id":0, "name":"cat", {right}, "confidence":0.400000}}\n'
        " ] \n}"
    )


class Output(CommandTest):
    def test_boxes_are_printed_from_the_left_with_their_best_class_first(self):
        for command in DETECT, TEST:
            self.assertEqual(self.darknet(*command, "a.ppm", "-dont_show"), (report("a.ppm"), ""))
        self.assertEqual(self.read("predictions.jpg")[:2], b"\xff\xd8")

    def test_hier_says_how_far_down_a_tree_of_classes_to_go(self):
        self.write("pets.tree", "animal -1\nthing -1\ncat 0\ndog 0\n")
        self.write("pets.names", "animal\nthing\ncat\ndog\n")
        head = "[region]\nclasses=4\nnum=1\nanchors=1,1\nsoftmax=1\ntree=pets.tree\n"
        self.write("pets.cfg", DETECTOR_CFG.replace("filters=14", "filters=9").partition("[yolo]")[0] + head)
        self.write("pets.weights", weights([0, 0, 0, 0, 30, logit(0.9), 0, 0, logit(0.7)] + [0] * (9 * 48)))
        for flags, name in ([], "dog"), (["-hier", "0.6"], "dog"), (["-hier", "0.7"], "animal"):  # dog is 0.9 x 0.7
            self.assertEqual(re.findall(r"(\w+): \d+%", self.darknet(*DETECT, "a.ppm", *flags)[0]), [name])

    def test_ext_output_gives_pixels_that_are_not_clipped(self):
        lines = (
            "cat: 75%\t(left_x:  -10   top_y:   10   width:  100   height:   20)\n"
            "dog: 90%\t(left_x:  100   top_y:   20   width:   40   height:   40)\n"
            "cat: 40%\t(left_x:  100   top_y:   20   width:   40   height:   40)\n"
        )
        self.assertEqual(self.darknet(*TEST, "a.ppm", "-ext_output")[0], report("a.ppm", lines))

    def test_json_is_darknets_to_the_byte(self):
        self.darknet(*TEST, "a.ppm", self.write("b.ppm", ppm(3, 5)), "-out", "result.json")
        self.assertEqual(self.read("result.json").decode(), f"[\n{frame(1, 'a.ppm')}, \n{frame(2, 'b.ppm')}\n]")

    def test_json_of_nothing(self):
        self.darknet(*TEST, "a.ppm", "-out", "result.json", "-thresh", "1")
        empty = b'[\n{\n "frame_id":1, \n "filename":"a.ppm", \n "objects": [ \n\n ] \n}\n]'
        self.assertEqual(self.read("result.json"), empty)
        self.darknet(*TEST, "-out", "new.json")
        self.assertEqual(json.loads(self.read("new.json")), [])

    def test_json_leaves_out_scores_up_to_half_a_percent(self):
        self.assertIn("dog: 0%", self.darknet(*TEST, "a.ppm", "-out", "result.json", "-thresh", "0")[0])
        self.assertEqual(self.read("result.json").decode(), f"[\n{frame(1, 'a.ppm')}\n]")

    def test_json_is_valid_for_any_name_and_path(self):
        path = self.write('my "[1]" \\ $(x) 犬.v2.PPM', ppm(8, 8))
        self.write("pets.names", '12" \\\t猫🐈\n'.encode() + "café\n".encode("latin-1"))
        self.darknet(*TEST, path, "-out", "result.json")
        [found] = json.loads(self.read("result.json"))
        self.assertEqual(found["filename"], path)
        self.assertEqual([o["name"] for o in found["objects"][:2]], ["café", '12" \\\t猫🐈'])

    def test_dont_show_classes_are_left_out(self):
        self.write("pets.names", "cat\ndont_show dog\n")
        self.assertEqual(self.darknet(*TEST, "a.ppm", "-out", "a.json")[0], report("a.ppm", "cat: 75%\ncat: 40%\n"))
        self.assertEqual([o["name"] for o in json.loads(self.read("a.json"))[0]["objects"]], ["cat", "cat"])

    def test_out_can_name_the_drawn_image(self):
        for name, written, start in ("mine", "mine.jpg", b"\xff\xd8"), ("mine.PNG", "mine.PNG", b"\x89P"):
            self.darknet(*DETECT, "a.ppm", "-out", name)
            self.assertEqual(self.read(written)[:2], start)
        self.darknet(*DETECT, "a.ppm", "-out", "mine.ppm")
        self.assertEqual(len(self.read("mine.ppm")), len(self.read("a.ppm")))
        self.assertNotEqual(self.read("mine.ppm"), self.read("a.ppm"))
        self.assertFalse((self.folder / "predictions.jpg").exists())

    def test_an_output_that_cannot_be_written_is_an_error(self):
        self.assert_refused([*DETECT, "a.ppm", "-out", "absent/a.json"], "absent/a.json", "cannot write")
        self.assert_has(self.darknet(*DETECT, "a.ppm", "-out", "absent/a", status=1)[1], "absent/a.jpg", "cannot write")

    def test_save_labels_writes_each_box_with_its_best_class(self):
        self.write("voc/labels/b.txt", "old")
        self.darknet(*TEST, "a.ppm", self.write("voc/JPEGImages/b.ppm", ppm(8, 8)), "-save_labels", "-overwrite")
        for labels in "a.txt", "voc/labels/b.txt":
            self.assertEqual(self.read(labels), b"0 0.2500 0.2500 0.6250 0.2500\n1 0.7500 0.5000 0.2500 0.5000\n")


class Images(CommandTest):
    def test_paths_come_from_the_input_in_any_encoding_and_line_end(self):
        paths = ["a.ppm", self.write("my pets/é犬🐕.ppm", ppm(8, 8))]
        wanted = "".join(PROMPT + report(path) for path in paths) + PROMPT
        for end in "\n", "\r\n", "\r", " \t\n":
            for mark, encoding in ("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"):
                for last in end, "":
                    with self.subTest(end=end, mark=mark, encoding=encoding, last=last):
                        text = mark + end.join(paths) + last
                        self.assertEqual(self.darknet(*TEST, stdin=text.encode(encoding)), (wanted, ""))

    def test_paths_may_have_quotes_and_backslashes(self):
        self.write("my pets/b.ppm", ppm(8, 8))
        output, _ = self.darknet(*TEST, stdin=b"\n'my pets/b.ppm' \n\"my pets\\b.ppm\"\n")
        self.assertEqual(output.replace(PROMPT, ""), report("my pets/b.ppm") * 2)
        self.assertEqual(self.darknet(*TEST, "my pets\\b.ppm")[0], report("my pets/b.ppm"))

    def test_a_bad_image_stops_nothing_but_fails_the_run(self):
        self.write("cut.ppm", ppm(8, 8)[:-1])
        self.write("web.jpg", b"RIFF\x24\0\0\0WEBPVP8 ")
        paths = ["absent.jpg", "a.ppm", "cut.ppm", "web.jpg", "x" * 9000, "a.ppm"]
        for words, stdin in (paths, b""), ([], "\n".join(paths).encode()):
            output, errors = self.darknet(*TEST, *words, "-out", "result.json", stdin=stdin, status=1)
            self.assertEqual(output.replace(PROMPT, ""), report("a.ppm") * 2)
            self.assertRegex(
                errors, r"\A.*absent.jpg.*no such file.*\n.*cut.ppm.*cut short.*\n.*web.jpg.*WebP.*\n.*\n\Z"
            )
            self.assertEqual(len(json.loads(self.read("result.json"))), 2)


class Flags(CommandTest):
    def test_a_flag_may_stand_anywhere_in_any_spelling(self):
        wanted = report("a.ppm", "dog: 90%\n")
        for flag in ["-thresh", ".8"], ["-thresh", "0,8"], ["--thresh=0.8"], ["-Thresh", "8e-1"]:
            self.assertEqual(self.darknet(*TEST, "a.ppm", *flag)[0], wanted)
            self.assertEqual(self.darknet(*TEST[:2], *flag, *TEST[2:], "a.ppm")[0], wanted)

    def test_the_choice_of_processor_changes_nothing(self):
        for flag in ["-threads", "3"], ["-isa", "plain"], ["-isa", "portable"], ["-i", "-1"]:
            self.assertEqual(self.darknet(*TEST, "a.ppm", *flag), (report("a.ppm"), ""))

    def test_letter_box_maps_boxes_back_to_the_image(self):
        output, _ = self.darknet(*TEST, "a.ppm", "-letter_box", "-ext_output")
        self.assertIn("dog: 90%\t(left_x:  100   top_y:    0   width:   40   height:   80)", output)

    def test_nms_decides_between_boxes_of_one_class(self):
        self.write("pets.cfg", DETECTOR_CFG.replace("1,2, 2.5,1", "40,40, 40,40"))
        for flags, cats in ([], 1), (["-nms", "0.95"], 2), (["-nms_kind", "none"], 2):
            self.assertEqual(self.darknet(*TEST, "a.ppm", *flags)[0].count("cat"), cats)

    def test_a_wrong_flag_says_what_would_be_right(self):
        self.assert_refused([*TEST, "-thresh", "50"], "-thresh 50", "from 0 to 1", "0.5")
        self.assert_refused([*TEST, "-thresh", "nan"], "from 0 to 1")
        self.assert_refused([*TEST, "-thresh"], "needs a value")
        self.assert_refused([*TEST, "-tresh", ".5"], "did you mean -thresh?")
        self.assert_refused([*TEST, "-threads", "1.5"], "whole number")
        self.assert_refused([*TEST, "-ext_output=1"], "takes no value")
        self.assert_refused([*TEST, "-isa", "sse"], "avx2", "portable")
        self.assert_refused([*TEST, "-nms_kind", "soft"], "greedynms")

    def test_the_flags_of_other_darknets_work_or_name_their_replacement(self):
        self.assertEqual(self.darknet(*TEST, "a.ppm", "-nocolour", "-verbose", "-avg", "3")[0], report("a.ppm"))
        self.assert_refused([*TEST, "-json_port", "8070"], "-json_file_output")
        self.assert_refused([*TEST, "-fps", "30"], "-s N")
        self.assert_refused([*TEST, "-gpus", "0,x"], "-gpus x")

    def test_a_gpu_that_cannot_be_used_is_an_error_unless_the_build_has_no_gpu_code(self):
        has_gpu_code = "not compiled in" not in self.darknet("version")[0]
        for flag, value in ("-i", "999"), ("-gpus", "999"), ("-gpus", "998,999"):
            words = "detect", "pets.cfg", "pets.weights", "a.ppm", flag, value
            output, errors = self.darknet(*words, status=int(has_gpu_code))
            self.assertIn("GPU", errors)
            if not has_gpu_code:
                self.assertEqual(output, report("a.ppm"))
                self.assertRegex(errors, rf"\Awarning: {flag} has no effect .* CPU.*\n\Z")
        self.assert_refused([*DETECT, "a.ppm", "-i", "0"], "-nogpu")


class Models(CommandTest):
    def test_classes_without_names_are_numbered(self):
        for name in "pets.names", "pets.data":
            (self.folder / name).unlink()
        output, errors = self.darknet(*DETECT, "a.ppm")
        self.assertEqual(output, report("a.ppm", "class 0: 75%\nclass 1: 90%\nclass 0: 40%\n"))
        self.assertIn("-names", errors)

    def test_names_can_be_given(self):
        for command in DETECT, TEST:
            self.assertIn("green: 90%", self.darknet(*command, "a.ppm", "-names", "colours.names")[0])
        self.assert_refused([*DETECT, "-names", self.write("one.names", "cat\n")], "one.names", "2 classes")
        self.assert_refused([*DETECT, "-names", "pets.data"], "pets.data:1:", ".data file")

    def test_a_warning_comes_once_and_on_the_error_stream(self):
        self.write("pets.cfg", DETECTOR_CFG + "jiter=.3\n")
        output, errors = self.darknet(*TEST, "a.ppm", "a.ppm")
        self.assertEqual(output, report("a.ppm") * 2)
        self.assertRegex(errors, r"\Awarning: pets.cfg:13: .*did you mean jitter\?\n\Z")

    def test_files_in_the_wrong_order_are_noticed(self):
        self.write("pets.net", DETECTOR_CFG)
        self.assert_refused(["detect", "pets.weights", "pets.net", "a.ppm"], "order of the arguments")
        self.assert_refused(["detect", "pets.data", "pets.cfg", "pets.weights"], "order of the arguments")
        self.assert_refused(["detector", "test", "pets.cfg", "pets.weights", "a.ppm"], "order of the arguments")
        self.assert_refused(["detect", "colours.cfg", "colours.weights", "a.ppm"], "classifier predict")

    @unittest.skipUnless((SHARED / "data/models").is_dir(), "the real models are absent")
    def test_a_real_model_finds_the_dog(self):
        model = SHARED / "data/models/yolo-fastest-1.1-coco"
        files = [model / "yolo-fastest-1.1.cfg", model / "yolo-fastest-1.1.weights", "-names", model / "coco.names"]
        output, _ = self.darknet("detect", *files, SHARED / "data/photos/classic/dog.jpg")
        self.assert_has(output, "\ndog: ", "\ncar: ")
