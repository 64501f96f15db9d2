"""What users really bring, through the command: the clean file's result, an error that gives the fix, or a warning.

The library's side of each is tested in tests/formats, tests/images and tests/training, the command's training in
test_train.py, and a host's locale in tests/project/test_hosts.py.
"""

import math
import re
import struct

from support.command import DETECTOR_CFG, CommandTest, detector_weights, ppm, weights

MODEL = ("pets.cfg", "pets.weights", "-nogpu")
TEST = ("detector", "test", "pets.data", *MODEL, "-dont_draw", "-ext_output")
MAP = ("detector", "map", "pets.data", *MODEL)
TRAIN = ("detector", "train", "pets.data", "pets.cfg", "-nogpu")
LABELS = "1 0.75 0.5 0.25 0.5\n0 0.25 0.25 0.5 0.25\n"  # the model's boxes cover them by 1 and 0.8
FORMS = {
    "CRLF and a mark": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blanks and blank lines": lambda text: ("\n" + text.replace("\n", " \t\n\n\t")).encode(),
    "pasted blanks": lambda text: text.replace("\n", "\u200b\n\xa0").encode(),
    "no last newline": lambda text: text.strip().encode(),
    "UTF-16 LE": lambda text: ("\ufeff" + text).encode("utf-16-le"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
REFUSED_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")  # Python marks only "utf-32"
# Halves its input five times, and joins the last two sizes.
ROUTED_CFG = (
    "[net]\nwidth=64\nheight=64\nchannels=3\n"
    + "[maxpool]\nsize=2\nstride=2\n" * 5
    + "[upsample]\nstride=2\n[route]\nlayers=-1,3\n[maxpool]\nsize=1\n"
)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def jpeg(blocks, progressive=False, before=b""):
    """A row of flat blocks of 8 x 8, each given as its components. A size's code is the size itself, in four bits."""
    ids = range(1, len(blocks[0]) + 1)
    bits, last = "", [128] * len(ids)
    for block in blocks:
        for value, earlier in zip(block, last):
            step = value - earlier
            size = abs(step).bit_length()
            bits += f"{size:04b}" + (f"{step if step > 0 else step + 2**size - 1:0{size}b}" if size else "")
            bits += "" if progressive else "0"  # the end of the block
        last = block
    bits += "1" * (-len(bits) % 8)
    frame = struct.pack(">BHHB", 8, 8, 8 * len(blocks), len(ids)) + b"".join(bytes([i, 0x11, 0]) for i in ids)
    scan = bytes([len(ids)]) + b"".join(bytes([i, 0]) for i in ids) + bytes([0, 0 if progressive else 63, 0])
    parts = (
        segment(0xDB, b"\0" + b"\x08" * 64),
        segment(0xC2 if progressive else 0xC0, frame),
        segment(0xC4, bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12)]) + bytes([0x10, 1, *[0] * 16])),
        segment(0xDA, scan),
        int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0"),
    )
    return b"\xff\xd8" + before + b"".join(parts) + b"\xff\xd9"


class InputTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("pets.cfg", DETECTOR_CFG)
        self.write("pets.names", "cat 猫🐈\ndog\n")
        self.write("pets.data", "classes=2\nnames=pets.names\ntrain=list.txt\nvalid=list.txt\n")
        self.write("list.txt", "".join(self.write(f"set/{name}.ppm", ppm(16, 8)) + "\n" for name in ("a", "é 犬")))
        for name in "a", "é 犬":
            self.write(f"set/{name}.txt", LABELS)

    def edit_cfg(self, old, new):
        self.assertIn(old, DETECTOR_CFG)
        self.write("pets.cfg", DETECTOR_CFG.replace(old, new))

    def perfect_score(self, *words):
        output, errors = self.darknet(*(words or MAP))
        self.assert_has(output, "unique_truth_count = 4 ", "name = cat 猫🐈, ap = 100.00%", "average IoU = 60.00 %")
        self.assertEqual(errors, "")
        return output


class SameResult(InputTest):
    def test_every_text_file_may_come_in_every_form(self):
        clean = self.perfect_score()
        texts = {name: self.read(name).decode() for name in ("pets.cfg", "pets.data", "pets.names", "list.txt")}
        for form, spoil in FORMS.items():
            with self.subTest(form):
                for name, text in {**texts, "set/a.txt": LABELS}.items():
                    self.write(name, spoil(text))
                self.assertEqual(self.perfect_score(), clean)

    def test_utf_32_and_unmarked_utf_16_are_refused_with_the_fix(self):
        for encoding in REFUSED_ENCODINGS:
            for name in "pets.cfg", "pets.data", "pets.names", "list.txt", "set/a.txt":
                with self.subTest(encoding=encoding, name=name):
                    clean = self.read(name)
                    self.write(name, clean.decode().encode(encoding))
                    self.assert_has(self.darknet(*MAP, status=1)[1], name, "UTF-8")
                    self.write(name, clean)
            with self.subTest(encoding=encoding, name="the standard input"):
                self.assertIn("UTF-8", self.darknet(*TEST, stdin="a.ppm\n".encode(encoding), status=1)[1])

    def test_the_standard_input_may_come_in_every_form(self):
        clean, _ = self.darknet(*TEST, "list.txt")
        for form, spoil in FORMS.items():
            with self.subTest(form):
                output, _ = self.darknet(*TEST, stdin=spoil(self.read("list.txt").decode()))
                self.assertEqual(output.replace("Enter Image Path: ", ""), clean)

    def rewritten_cfgs(self):
        self.darknet("normalize", *MODEL, "out", "-overwrite")
        self.darknet("init", "set", "pets.cfg", "-overwrite", "-names", "colours.names")
        return [re.findall("[!-~]+", self.read(name).decode()) for name in ("out.cfg", "project/obj.cfg")]

    def test_the_commands_that_rewrite_a_cfg_take_it_in_every_form(self):
        long_line = "counters_per_class=" + "0" * 5000 + "1,2"
        self.write("pets.cfg", DETECTOR_CFG + long_line + "\n")
        normalized, fitted = self.rewritten_cfgs()
        self.assert_has(normalized, "batch_normalize=1", long_line)
        self.assert_has(fitted, "classes=3", "filters=16", long_line)
        for form, spoil in FORMS.items():
            with self.subTest(form):
                self.write("pets.cfg", spoil(DETECTOR_CFG + long_line + "\n"))
                self.assertEqual(self.rewritten_cfgs(), [normalized, fitted])

    def test_comments_capitals_and_a_training_batch_leave_a_cfg_the_same(self):
        clean = self.darknet(*TEST, "a.ppm"), self.darknet("info", "pets.cfg", "-nogpu")
        for text in (
            DETECTOR_CFG.replace("\n", " # see a, b\n"),
            DETECTOR_CFG.upper(),
            DETECTOR_CFG.replace("[net]", "[net]\nbatch=64\nsubdivisions=1\nlearning_rate=0,002"),
        ):
            with self.subTest(text):
                self.write("pets.cfg", text)
                self.assertEqual((self.darknet(*TEST, "a.ppm"), self.darknet("info", "pets.cfg", "-nogpu")), clean)

    def test_a_comment_adds_no_layer_to_a_route(self):
        self.write("routed.cfg", ROUTED_CFG.replace("layers=-1,3", "layers=-2 # see a, b"))
        self.assertRegex(self.darknet("info", "routed.cfg")[0], r"6 route +4 .* -> +2 x +2 x +3\n")

    def test_keys_and_extensions_may_be_in_capitals(self):
        clean = self.perfect_score()
        self.write("PETS.DATA", "CLASSES=2\nNames=pets.names\nVALID=LIST.TXT\n")
        self.write("LIST.TXT", "".join(self.write(f"UP/{name}.PPM", ppm(16, 8)) + "\n" for name in "AB"))
        self.write("UP/A.TXT", LABELS)
        self.write("UP/B.txt", LABELS)
        self.assertEqual(self.perfect_score("detector", "map", "PETS.DATA", *MODEL), clean)
        self.darknet("detect", *MODEL, "UP", "LIST.TXT", "-dont_draw", "-out", "A.CSV")
        self.assertEqual(self.read("A.CSV").count(b'"dog"'), 4)

    def test_labels_may_come_in_every_notation(self):
        clean = self.perfect_score()
        for text in (
            re.sub(r"(?m)^(\d)", r"\1.0", LABELS),
            LABELS.replace("\n", " 0.87\n"),
            LABELS.replace("\n", " # 1 pet\n"),
            *(LABELS.replace(old, new) for old, new in (".,", " ,", " \t", " ;")),
        ):
            with self.subTest(text):
                self.write("set/a.txt", text)
                self.assertEqual(self.perfect_score(), clean)

    def test_init_takes_the_names_from_among_the_labels(self):
        for top, images, labels, names in (
            ("one", "", "", "classes.txt"),
            ("two", "train", "train", "train/_darknet.labels"),
            ("three", "images/train", "labels/train", "labels/train/classes.txt"),
            ("four", "JPEGImages", "labels", "labels/Classes.TXT"),
        ):
            with self.subTest(names):
                for i in range(2):
                    self.write(f"{top}/{images}/{i}.ppm", ppm(16, 8))
                    self.write(f"{top}/{labels}/{i}.txt", LABELS)
                self.write(f"{top}/{names}", "cat 猫🐈\r\ndog")
                self.darknet("init", top, "pets.cfg", "-overwrite")
                self.assertEqual(self.read("project/obj.names").decode(), "cat 猫🐈\ndog\n")
                self.assertRegex(self.darknet("check", "project/obj.data")[0], r"1 +1  class 1, dog\n")

    def test_paths_are_tried_from_the_working_directory_and_then_from_their_file(self):
        clean = self.perfect_score()
        self.write("far/pets.data", "names=pets.names\nvalid=lists\\valid.txt\n")
        self.write("far/pets.names", "wrong\nwrong\n")
        self.write("far/lists/valid.txt", "set\\a.ppm\ndrawings/v1.2 [b] $(x).ppm\n")
        for name, labels in ("set/a", ""), ("drawings/v1.2 [b] $(x)", LABELS):
            self.write(f"far/lists/{name}.ppm", ppm(16, 8))
            self.write(f"far/lists/{name}.txt", labels)
        self.assertEqual(self.perfect_score("detector", "map", "far/pets.data", *MODEL), clean)

    def test_there_may_be_more_names_than_classes(self):
        clean = self.perfect_score()
        self.write("pets.names", "cat 猫🐈\ndog\nbird\n")
        self.assertEqual(self.perfect_score(), clean)

    def test_a_backup_folder_is_made_with_its_parents(self):
        self.edit_cfg("[net]", "[net]\nbatch=2\nmax_batches=1\nlearning_rate=0,002")
        self.write("pets.data", "train=list.txt\nbackup=not/there/yet/\n")
        self.assertIn(" 0.002000 rate", self.darknet(*TRAIN)[0])
        self.assertIn("pets_final.weights", self.files("not/there/yet/*"))

    def decoded(self, content):
        self.darknet("detect", *MODEL, self.write("photo.jpg", content), "-thresh", "1", "-out", "seen.ppm")
        return self.read("seen.ppm")

    def test_grey_cmyk_and_progressive_jpegs_give_their_colours(self):
        adobe = segment(0xEE, b"Adobe\0\x64" + bytes(5))  # whose inks are stored inverted
        self.assertEqual(self.decoded(jpeg([(100,)])), ppm(8, 8, (100, 100, 100)))
        self.assertEqual(self.decoded(jpeg([(255, 100, 0, 51)], before=adobe)), ppm(8, 8, (51, 20, 0)))
        for progressive in False, True:
            self.assertEqual(self.decoded(jpeg([(124, 86, 182)], progressive)), ppm(8, 8, (200, 100, 50)))

    def test_an_image_is_turned_upright(self):
        for orientation, top, bottom in (6, 10, 200), (8, 200, 10):
            exif = segment(0xE1, b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0))
            upright = b"P6\n8 16\n255\n" + bytes([top] * 192 + [bottom] * 192)
            self.assertEqual(self.decoded(jpeg([(10,), (200,)], before=exif)), upright)


class Errors(InputTest):
    def test_wrong_weights_are_told_for_what_they_are(self):
        whole = detector_weights()
        for content, *parts in (
            (whole[:1000], "1000 bytes", f"needs {len(whole)}", "layer 0"),
            (whole + bytes(4), f"{len(whole) + 4} bytes", f"needs {len(whole)}", "layer 0"),
            (weights([0] * 16 * 49), "classes=3"),
            (whole[:-4] + struct.pack("<f", math.nan), "layer 0", "NaN"),
            (b"<!DOCTYPE html><html>", "HTML page"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            (b"", "empty"),
        ):
            self.write("pets.weights", content)
            for words in (*TEST, "a.ppm"), MAP, ("embed", *MODEL, "a.h"), ("export", *MODEL, "a.onnx"):
                with self.subTest(parts=parts, command=words[:2]):
                    self.assert_refused(words, "pets.weights", *parts)

    def test_a_wrong_cfg_gives_the_line_and_the_right_value(self):
        second_head = "[route]\nlayers=0\n[convolutional]\nfilters=6\n[yolo]\nclasses=1\nanchors=1,1\n"
        for old, new, *parts in (
            ("filters=14", "filters=255", "pets.cfg:6:", "filters=14"),
            ("2.5,1\n", "2.5,1\n" + second_head, "pets.cfg:18:", "classes", "2"),
            ("[yolo]", "[yollo]", "pets.cfg:9:", "did you mean yolo?"),
            ("linear", "lineer", "pets.cfg:8:", "did you mean linear?"),
            ("num=2", "num=2\nmask=0,2", "pets.cfg:12:", "0 to 1"),
            ("[yolo]", "[route]\nlayers=-2\n[yolo]", "pets.cfg:10:", "0 to 0"),
        ):
            with self.subTest(new):
                self.edit_cfg(old, new)
                self.assert_refused([*TEST, "a.ppm"], *parts)

    def test_a_width_that_the_routes_cannot_take_gives_the_nearest_that_work(self):
        self.assert_refused(["info", self.write("routed.cfg", ROUTED_CFG), "-width", "300"], "width of 300", " or ")
        self.write("routed.cfg", ROUTED_CFG.replace("width=64", "width=300"))
        sizes = re.search(r"routed\.cfg:\d+: .* (\d+) or (\d+)", self.darknet("info", "routed.cfg", status=1)[1])
        self.assertEqual(sizes.groups(), ("288", "320"))

    def test_decimal_commas_in_a_list_do_not_stop_the_learning_silently(self):
        self.edit_cfg("[net]", "[net]\nbatch=2\nmax_batches=3\npolicy=steps\nsteps=1,2\nscales=0,1,0,1")
        self.assert_refused(TRAIN, "pets.cfg:6:", "scales", "point")

    def test_wrong_labels_are_named_before_an_evaluation(self):
        for line, cause in (
            ("7 .5 .5 .2 .2", "0 to 1"),
            ("2 .5 .5 .2 .2", "counted from 1"),
            ("0 8 4 6 6", "pixels"),
            ("0 .1 .1 .5 .1 .5 .5 .1", "polygon"),
        ):
            self.write("set/a.txt", LABELS + line)
            self.write("set/é 犬.txt", line)
            for command in "map", "recall":
                with self.subTest(line=line, command=command):
                    self.assert_refused(["detector", command, *MAP[2:]], "set/a.txt:3:", "set/é 犬.txt:1:", cause)

    def test_an_evaluation_without_images_or_labels_says_where_it_looked(self):
        self.write("list.txt", self.write("bare/images/a.ppm", ppm(8, 8)))
        self.assert_refused(MAP, "list.txt", "bare/images/a.txt", "bare/labels/a.txt")
        for content, cause in ("", "empty"), ("\r\n", "no images"):
            self.write("list.txt", content)
            self.assert_refused(MAP, "list.txt", cause)
            self.assert_refused([*TEST, "list.txt"], "list.txt", cause)

    def test_a_folder_goes_on_past_each_image_that_it_names_as_unreadable(self):
        files = {
            "0.webp": (b"RIFF\x24\0\0\0WEBPVP8 ", "WebP"),
            "1.HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC"),
            "2.tiff": (b"II*\0\x08\0\0\0", "TIFF"),
            "3.jpg": (jpeg([(1,)] * 9)[:-6], "cut short"),
            "4.jpg": (b"\xff\xd8\xff" + bytes(100) + b"\xff\xd9", "damaged|cannot decode"),
        }
        for name, (content, _) in files.items():
            self.write(f"set/{name}", content)
        output, errors = self.darknet(*TEST, "set", "absent.png", status=1)
        self.assertEqual(output.count("dog: 90%"), 2)
        for name, (_, cause) in files.items():
            self.assertRegex(errors, f"set/{name}: .*({cause})")
        self.assertIn("absent.png: cannot open it", errors)


class Warnings(InputTest):
    def test_each_doubt_is_told_once_and_changes_no_score(self):
        self.edit_cfg("num=2", "num=2\nnum=9\nnum=8\njiter=.3\nshow_details=0")
        self.write("pets.data", "names=pets.names\nvalid=list.txt\nvalid=other.txt\nbakup=b\n")
        self.write("list.txt", self.read("list.txt") + b"a.ppm\n")
        output, errors = self.darknet(*MAP)
        self.assert_has(output, "unique_truth_count = 4 ", "TP = 4, FP = 5, FN = 0")
        warnings = errors.splitlines()
        parts = "line 11, wins", "line 2, wins", "mean jitter?", "mean backup?", "has no effect", "as background"
        self.assertEqual([sum(part in line for line in warnings) for part in parts], [1] * len(warnings))

    def test_boxes_slightly_outside_are_clipped_with_one_warning(self):
        for name in "a", "é 犬":
            self.write(f"set/{name}.txt", "1 0.875 0.5 0.5 0.25\n")
        _, errors = self.darknet("detector", "calc_anchors", "pets.data", "-num_of_clusters", "1")
        self.assertEqual(self.read("anchors.txt"), b"156,104")
        self.assertRegex(errors, r"\Awarning: set/a.txt:1: .*clipped\n\Z")
