"""TIFF, WebP, a fourth channel and 16 bits, from `init` to detection; and names in other scripts in drawings."""

import os
import re
import shlex
import shutil
import struct
import unittest
import zlib
from pathlib import Path

from support.command import CommandTest, ppm, weights
from support.squares import IMAGES, TRAIN, TrainingTest, detector

FONT = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")


def png(side, pixel_at, bits=8):
    """`pixel_at(x, y)` gives 1 or 4 samples."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    def row(y):
        return b"\0" + b"".join(sample.to_bytes(bits // 8, "big") for x in range(side) for sample in pixel_at(x, y))

    header = struct.pack(">2I5B", side, side, bits, 6 if len(pixel_at(0, 0)) == 4 else 0, 0, 0, 0)
    data = zlib.compress(b"".join(map(row, range(side))))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


class Depths(TrainingTest):
    def lay_out_squares(self, inside, outside, bits):
        """Each class's square has its own samples."""
        for i, (_, line) in enumerate(self.samples):
            class_id, left, top = int(line[0]), *(16 * float(word) - 3 for word in line.split()[1:3])

            def pixel_at(x, y, left=left, top=top, class_id=class_id):
                return inside[class_id] if 0 <= x - left < 6 and 0 <= y - top < 6 else outside

            self.write(f"set/{i}.png", png(16, pixel_at, bits))
            self.write(f"set/{i}.txt", line)

    def trained_score(self, *flags):
        """The mAP on the images that were trained on. The model is then in project/."""
        self.write("net.cfg", detector(learning_rate=0.02))
        output, _ = self.darknet("init", "set", "net.cfg", "-iterations", "400", *flags)
        self.run_program(*shlex.split(next(line for line in output.splitlines() if line.startswith("  "))), "-nogpu")
        self.write("all.data", "valid=project/pictures.txt\n")
        output, _ = self.darknet("detector", "map", "all.data", "project/obj.cfg", "project/backup/obj_final.weights")
        return float(re.search(r"\) = ([\d.]+), or", output)[1])

    def test_objects_that_only_the_fourth_channel_shows_are_learnt(self):
        self.lay_out_squares([(90, 90, 90, 0), (90, 90, 90, 255)], (90, 90, 90, 128), bits=8)
        self.assertIn("add -channels 4", self.darknet("init", "set", "-out", "colour")[0])
        self.assertGreater(self.trained_score("-channels", "4"), 0.7)
        model = "project/obj.cfg", "project/backup/obj_final.weights"
        self.assertIn("green: ", self.darknet("detect", *model, "set/1.png")[0])
        self.assertIn("no fourth channel", self.darknet("detect", *model, "a.ppm", status=1)[1])

    def test_the_built_in_backbone_gets_a_fourth_channel(self):
        self.lay_out_squares([(0, 0, 0, 0)] * 2, (9, 9, 9, 9), bits=8)
        self.darknet("init", "set", "-channels", "4", "-width", "32", "-height", "32", "-iterations", "1")
        files = (f"project/{name}" for name in ("obj.data", "obj.cfg", "backbone.weights"))
        self.assertRegex(self.darknet("detector", "train", *files, "-nogpu")[1], "all layers are loaded but 113,")
        self.write("set/9.ppm", ppm(4, 4))
        self.assertIn("9.ppm", self.darknet("init", "set", "-channels", "4", "-overwrite", status=1)[1])

    def test_objects_that_only_the_low_byte_shows_are_learnt(self):
        self.lay_out_squares([(0x7510,), (0x75F0,)], (0x7580,), bits=16)
        self.assertGreater(self.trained_score(), 0.7)
        self.assertIn(f"sample_range={0x7510},{0x75F0}\n", self.read("project/obj.cfg").decode())

    def test_a_cfg_that_does_not_suit_the_images_stops_training_at_once(self):
        self.lay_out_squares([(100,), (4000,)], (2000,), bits=16)
        self.write("train.txt", "".join(f"set/{i}.png\n" for i in range(IMAGES)))
        self.assert_refused(TRAIN, "set/0.png", "sample_range=0,4095")
        self.darknet("check", "obj.data", "net.cfg", status=1)
        self.write("net.cfg", detector(max_batches=3, sample_range="0,4095"))
        self.darknet(*TRAIN)


@unittest.skipUnless(shutil.which("ffmpeg"), "needs ffmpeg")
class Ffmpeg(TrainingTest):
    def convert(self, source, target, *options):
        self.run_program("ffmpeg", "-v", "error", "-y", "-i", source, *options, "-update", "1", "-f", "image2", "out")
        return self.write(target, self.read("out"))

    def test_tiff_and_webp_train_to_the_same_bytes(self):
        clean = self.final()
        for extension, options in ("TIF", ["tiff"]), ("webp", ["libwebp", "-lossless", "1", "-pix_fmt", "bgra"]):
            paths = [self.convert(f"obj/{i}.ppm", f"-%d x:/{i}.{extension}", "-c:v", *options) for i in range(IMAGES)]
            self.lay_out(label="-%d x:/{}.txt")
            self.write("train.txt", "\n".join(paths))
            self.assertEqual(self.final(), clean, extension)

    def test_a_tiff_keeps_its_16_bits_and_its_fourth_channel(self):
        self.write("a.png", png(4, lambda x, y: (1000, 1100, 1200, 50), bits=16))
        self.convert("a.png", "a.tiff", "-c:v", "tiff", "-pix_fmt", "rgba64le")
        self.write("four.cfg", "[net]\nwidth=4\nheight=4\nchannels=4\nsample_range=1000,1255, 0,250\n[avgpool]\n")
        words = ("classifier", "predict", "colours.data", "four.cfg", self.write("four.weights", weights([])), "a.tiff")
        output, _ = self.darknet(*words, "-t", "4", "-names", self.write("four.names", "r\ng\nb\nd\n"))
        self.assert_has(output, f"b: {200 / 255:f}\ng: {100 / 255:f}\nd: 0.200000\nr: 0.000000")

    def test_tiles_are_put_together_and_leave_no_temporary_file(self):
        def grey(x, y):
            return 7 * x + 3 * y & 255

        tiles = [bytes(grey(x + i % 16, y + i // 16) for i in range(256)) for y in (0, 16) for x in (0, 16)]
        tags = {256: 20, 257: 24, 258: 8, 259: 1, 262: 1, 277: 1, 322: 16, 323: 16}
        entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items()]
        entries += [struct.pack("<HHII", 324, 4, 4, 8), struct.pack("<HHII", 325, 4, 4, 24)]
        start = b"II*\0" + struct.pack("<9I", 40 + 1024, *range(40, 1064, 256), *[256] * 4)
        self.write("a.tif", start + b"".join(tiles) + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))
        words = "detect", "pets.cfg", "pets.weights", "a.tif", "-thresh", "1", "-out", "drawn.ppm"
        self.darknet(*words, env={**os.environ, "TMPDIR": str(self.folder)})
        wanted = bytes(grey(x, y) for y in range(24) for x in range(20) for _ in "rgb")
        self.assertEqual((self.read("drawn.ppm")[-len(wanted) :], self.files("*.tif")), (wanted, ["a.tif"]))

    def test_what_ffmpeg_would_decode_wrongly_is_refused(self):
        for tag, value, cause in (322, 256, "a side of 0"), (259, 7, "JPEG compression"), (339, 2, "signed"):
            for order, mark in ("<", b"II"), (">", b"MM"):
                self.write("a.tif", mark + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, tag, 3, 1, value, 0, 0))
                self.assert_refused(["detect", "pets.cfg", "pets.weights", "a.tif"], "a.tif", cause, "as a PNG")

    def test_a_cut_file_and_a_missing_ffmpeg_are_named(self):
        whole = self.read(self.convert("a.ppm", "a.tif", "-c:v", "tiff"))
        detect = "detect", "pets.cfg", "pets.weights", "a.tif"
        self.assert_has(
            self.darknet(*detect, status=1, env={**os.environ, "PATH": ""})[1], "a.tif", "needs the program"
        )
        self.write("a.tif", whole[: len(whole) // 2])
        self.assert_has(self.darknet(*detect, status=1)[1], "a.tif: ffmpeg cannot decode this TIFF")


class Fonts(CommandTest):
    def drawn(self, name, *flags):
        """The image with this name on its best box, and the warnings."""
        names = self.write("mine.names", f"dont_show\n{name}\n")
        words = "detect", "pets.cfg", "pets.weights", self.write("b.ppm", ppm(400, 200)), "-names", names
        _, errors = self.darknet(*words, "-out", "drawn.ppm", *flags)
        return self.read("drawn.ppm"), errors

    @unittest.skipUnless(FONT.exists(), "needs the font DejaVu Sans")
    def test_a_name_is_drawn_with_a_system_font_or_a_given_one(self):
        numbered, russian = self.drawn("class 1"), self.drawn("собака")
        self.assertEqual(len({numbered, russian, self.drawn("кошка")}), 3)
        self.assertEqual(self.drawn("собака", "-font", FONT), russian)

    @unittest.skipUnless(FONT.exists(), "needs the font DejaVu Sans")
    def test_arabic_letters_join_and_run_from_right_to_left(self):
        self.assertEqual(self.drawn("\u0643\u0644\u0628"), self.drawn("\ufedb\ufee0\ufe90"))
        self.assertEqual(self.drawn("\u05d0 12"), self.drawn("\u05d0 \u200e12"))
        self.assertEqual(self.drawn("\u05d0 x"), self.drawn("x \u05d0"))

    def test_a_name_that_no_font_has_gets_its_number_and_one_warning(self):
        image, errors = self.drawn("\U000e0fff")
        self.assertEqual(image, self.drawn("class 1")[0])
        self.assertRegex(errors, r"\Awarning: no font here has U\+E0FFF.*-font FILE\n\Z")

    def test_a_file_that_is_no_font_is_refused(self):
        for content in b"", b"\0\1\0\0\xff\xff" + bytes(400):
            self.assert_refused(["detect", "a.ppm", "-font", self.write("a.ttf", content)], "a.ttf", "TrueType")
