"""The command's JPEGs, with libjpeg-turbo or without, beside those of the library's stb."""

import os
import random
import shutil
import unittest

from support.command import BUILD, REPOSITORY, CommandTest

CONVERT = ("detect", "pets.cfg", "pets.weights", "-nogpu", "-thresh", "1", "-quiet")
HOST = r"""
#include <stdio.h>
#include "darknet.h"
int main(int argc, char **argv)
{
    dn_image image;
    dn_error error;
    if (argc == 3 && (dn_image_load(&image, argv[1], NULL, &error) || dn_image_save(&image, argv[2], NULL, &error)))
        puts(error.message);
}
"""


class Jpeg(CommandTest):
    def setUp(self):
        super().setUp()
        library = os.environ.get("OBJECT", BUILD / "libdarknet.o")
        self.run_program("cc", f"-I{REPOSITORY}", self.write("host.c", HOST), library, "-lm", "-pthread", "-o", "stb")
        self.photo = (REPOSITORY / "docs/demo.jpg").read_bytes()

    def assert_close(self, first, second, mean):
        a, b = self.read(first), self.read(second)
        self.assertEqual((a[:16].split()[:3], len(a)), (b[:16].split()[:3], len(b)))
        self.assertLess(sum(abs(x - y) for x, y in zip(a, b)) / len(a), mean)

    def assert_decoders_agree(self, name):
        self.darknet(*CONVERT, name, "-out", "ours.ppm")
        self.run_program("./stb", name, "stb.ppm")
        self.assert_close("ours.ppm", "stb.ppm", 0.03)

    def test_the_decoders_differ_in_few_samples(self):
        self.assert_decoders_agree(self.write("a.jpg", self.photo))

    @unittest.skipUnless(shutil.which("ffmpeg"), "no ffmpeg")
    def test_so_they_do_in_each_chroma_layout_and_at_odd_sizes(self):
        self.write("a.jpg", self.photo)
        for layout, size in ("420", "97:65"), ("420", "64:48"), ("420", "1:150"), ("422", "131:47"), ("444", "33:70"):
            with self.subTest(layout=layout, size=size):
                filters = f"scale={size},format=yuvj{layout}p"
                self.run_program("ffmpeg", "-y", "-v", "error", "-i", "a.jpg", "-vf", filters, "b.jpg")
                self.assert_decoders_agree("b.jpg")

    def test_a_drawing_is_a_faithful_jpeg_with_the_mark(self):
        self.run_program("./stb", self.write("a.jpg", self.photo), "plain.ppm")
        self.darknet(*CONVERT, "plain.ppm", "-out", "drawn.jpg")
        self.run_program("./stb", "drawn.jpg", "stb.ppm")
        self.assert_close("plain.ppm", "stb.ppm", 3)
        self.assertEqual(self.read("drawn.jpg")[24:40], b"Drawn by darknet")

    def test_a_damaged_file_is_refused_as_the_library_refuses_it(self):
        generator, refusals = random.Random(2), 0
        for case in range(24):
            at = generator.randrange(4, 700 if case % 2 else len(self.photo) - 100)
            rest = generator.randbytes(64) + self.photo[at + 64 :] if case % 3 else b""
            self.write("bad.jpg", self.photo[:at] + rest)
            message, _ = self.run_program("./stb", "bad.jpg", "stb.ppm")
            self.assertIn(message, self.darknet(*CONVERT, "bad.jpg", "-dont_draw", status=int(bool(message)))[1])
            refusals += bool(message)
        self.assertGreater(refusals, 8)
