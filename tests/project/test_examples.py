"""The example programs. Each that trains beats its baseline on unseen data, whether its own or given."""

import random
import re
import struct
import unittest

from support.command import BUILD, SPOTTER_CFG, CommandTest, ppm, spotter_weights
from support.squares import square


class ExampleTest(CommandTest):
    def run_example(self, name, *words):
        """Gives the score, the baseline's, and the whole output."""
        output, errors = self.run_program(BUILD / name, *words)
        self.assertEqual(errors, "")
        score, baseline = re.search(r": ([\d.]+); by .*: ([\d.]+)\n", output).groups()
        return float(score), float(baseline), output

    def assert_png(self, name):
        self.assertEqual(self.read(name)[:4], b"\x89PNG")


class OwnData(ExampleTest):
    def test_the_writer_learns_its_grammar(self):
        bits, baseline, output = self.run_example("writer")
        self.assertLess(bits, baseline / 2)
        sentences = output.partition("alone")[2].splitlines()[1:-1]
        grammar = r"(One \w+[^s] \w+s|(Two|Three|Four) \w+s \w+[^s]) the \w+ (square|disc|triangle|star)\."
        self.assertGreater(sum(bool(re.fullmatch(grammar, line)) for line in sentences), len(sentences) / 2)

    def test_the_segmenter_finds_the_shapes(self):
        iou, baseline, _ = self.run_example("segmenter")
        self.assertGreater(iou, max(baseline, 0.6))  # outlines without their classes would give 0.33
        self.assert_png("segmenter.png")

    def test_the_regressor_finds_the_box(self):
        error, baseline, _ = self.run_example("regressor")
        self.assertLess(error, baseline / 3)

    def test_the_tagger_names_the_shapes(self):
        right, baseline, _ = self.run_example("tagger")
        self.assertLess(1 - right, (1 - baseline) / 3)

    def test_super_beats_interpolation(self):
        psnr, baseline, _ = self.run_example("super")
        self.assertGreater(psnr, baseline + 1)
        self.assert_png("super.png")

    def test_the_isegmenter_tells_overlapping_shapes_apart(self):
        iou, baseline, _ = self.run_example("isegmenter")
        self.assertGreater(iou, baseline + 0.2)
        self.assert_png("isegmenter.png")

    def test_captcha_reads_whole_codes(self):
        right, baseline, _ = self.run_example("captcha")
        self.assertGreater(right, max(baseline, 0.9))
        self.assert_png("captcha.png")

    def test_art_tells_compositions_from_jumbles(self):
        right, baseline, _ = self.run_example("art")
        self.assertLess(1 - right, (1 - baseline) / 5)
        self.assert_png("art.png")

    def test_lsd_colours_each_shape(self):
        error, baseline, _ = self.run_example("lsd")
        self.assertLess(error, baseline / 1.5)
        self.assert_png("lsd.png")

    def test_go_imitates_its_teacher_and_beats_random_moves(self):
        matched, baseline, output = self.run_example("go")
        self.assertGreater(matched, 2.5 * baseline)
        self.assertGreater(int(re.search(r"won (\d+) of 100", output)[1]), 80)

    def test_nightmare_excites_a_layer_of_its_own_or_of_a_given_network(self):
        for words in [], ["nightmare.cfg", "nightmare.weights", "a.ppm", "1"]:
            gain, baseline, _ = self.run_example("nightmare", *words)
            self.assertGreater(gain, 2 * max(baseline, 1))
            self.assert_png("nightmare.png")
            (self.folder / "nightmare.png").unlink()


class GivenData(ExampleTest):
    def setUp(self):
        super().setUp()
        self.chance = random.Random(0)
        for i in range(200):
            pixels, label = square(i % 2, self.chance.randrange(11), self.chance.randrange(11))
            self.write(f"{i}.ppm", pixels)
            self.write(f"{i}.ppm.mask.png", pixels)  # an image is known by its content, not by its name
            self.write(f"{i}.txt", label)
        self.write("list.txt", "".join(f"{i}.ppm\n" for i in range(200)))

    def test_a_list_of_images(self):
        for name in "segmenter", "tagger":
            self.assertGreater(self.run_example(name, "list.txt")[0], 0.8, name)
        error, baseline, output = self.run_example("regressor", "list.txt")
        self.assertLess(error, baseline / 2)
        self.assertIn("on 40 unseen", output)

    def test_lsd_learns_the_colours_of_a_list(self):
        error, baseline, output = self.run_example("lsd", "list.txt")
        self.assertLess(error, baseline)
        self.assertIn("on 40 unseen", output)

    def test_art_rates_each_image_until_one_is_missing(self):
        output, errors = self.run_program(BUILD / "art", "0.ppm", "1.ppm", "absent", status=1)
        self.assertEqual(re.findall(r"\[[# ]{20}\] +\d+% (.*)", output), ["0.ppm", "1.ppm"])
        self.assertIn("absent", errors)

    def test_tailor_writes_a_new_cfg_and_replaces_none(self):
        head = "[convolutional]\nfilters=85\n[yolo]\nclasses=80\nanchors=1,1\n"
        self.write("big.cfg", "[net]\nwidth=16\nheight=16\nchannels=3\n" + head)
        self.write("boxes.txt", "".join(f"{i}.ppm\n" for i in range(10)))
        for i in range(10):
            self.write(f"{i}.txt", f"{i % 2} .5 .5 .25 .5\n")
        words = BUILD / "tailor", "big.cfg", "boxes.txt", "new.cfg"
        self.assertRegex(self.run_program(*words)[0], r"^layer 1: 2 classes, anchors 4, ?8\n$")
        self.assertIn(b"filters=7\n", self.read("new.cfg"))
        self.assertIn("new.cfg exists", self.run_program(*words, status=1)[1])

    def test_a_text(self):
        self.write("text", "".join(f"{n}={n}\n" for n in self.chance.choices(range(10), k=2000)))
        bits, baseline, output = self.run_example("writer", "text")
        self.assertLess(bits, baseline / 1.5)
        self.assertRegex(output, r"(\n(\d)=\2){3}")

    def test_an_image(self):
        blocks = [[self.chance.randbytes(3) * 8 for _ in range(40)] for _ in range(20)]
        self.write("blocks.ppm", b"P6\n320 160\n255\n" + b"".join(b"".join(row) * 8 for row in blocks))
        psnr, baseline, output = self.run_example("super", "blocks.ppm")
        self.assertGreater(psnr, baseline + 1)
        self.assertIn("on 10 unseen", output)

    def test_what_is_missing_or_too_small_is_explained(self):
        self.write("short.txt", "0.ppm\n")
        self.write("small.ppm", ppm(40, 40))
        for name, *words, part in (
            *((name, "absent", "absent") for name in ("writer", "segmenter", "regressor", "tagger", "super", "lsd")),
            ("writer", "short.txt", "at least 320"),
            ("tagger", "short.txt", "at least 5"),
            ("super", "small.ppm", "at least 5"),
            ("go", "train", "usage: go"),
            ("nightmare", "pets.cfg", "usage: nightmare"),
            ("nightmare", "pets.cfg", "pets.weights", "a.ppm", "9", "pets.cfg"),
        ):
            self.assertIn(part, self.run_program(BUILD / name, *words, status=1)[1])


class GoEngine(CommandTest):
    def converse(self, *exchanges):
        """Each exchange is a command and the pattern of its response. Gives the responses."""
        commands = "".join(command + "\n" for command, _ in exchanges)
        output, errors = self.run_program(BUILD / "go", "engine", stdin=commands.encode())
        *responses, rest = output.split("\n\n")
        self.assertEqual((len(responses), rest, errors), (len(exchanges), "", ""))
        for (command, pattern), response in zip(exchanges, responses):
            self.assertRegex(response, rf"\A{pattern}\Z", command)
        return responses

    def test_it_keeps_the_protocol(self):
        self.converse(
            ("protocol_version", "= 2"),
            ("\r\n# a comment\n 12\tname # another\r", "=12 darknet.h"),
            ("known_command genmove", "= true"),
            ("known_command undo", "= false"),
            ("list_commands", r"= (\w+\n){12}\w+"),
            ("3 undo", r"\?3 unknown command"),
            ("x" * 1000, r"\? unknown command"),
            ("boardsize 19", r"\? unacceptable size"),
            ("boardsize 7", "= "),
            *((command, r"\? syntax error") for command in ("boardsize", "komi nan", "komi 6,5")),
            *((f"play {words}", r"\? invalid color or coordinate") for words in ("b", "b H1", "b A8", "b A10", "x A1")),
            ("genmove", r"\? invalid color"),
            ("play WHITE Pass", "= "),
            ("quit\nname", "= "),
        )

    def test_it_keeps_the_rules_and_plays_a_game_to_its_end(self):
        def plays(colour, points):
            return [(f"play {colour} {point}", "= ") for point in points.split()]

        illegal = r"\? illegal move"
        responses = self.converse(
            *plays("b", "A2 B1 B3 C2"),
            *plays("w", "C1 C3 D2"),
            ("play w A2", illegal),  # occupied
            ("play w A1", illegal),  # suicide
            *plays("w", "B2"),  # captures C2
            ("play b C2", illegal),  # ko
            *plays("b", "G7"),
            *plays("w", "pass"),
            *plays("b", "C2"),
            ("showboard", r"= \n  A B C D E F G\n7( \.){6} X\n(.*\n){4}2 X \. X O \. \. \.\n1 \. X O \. \. \. \."),
            ("final_score", r"= W\+3.5"),  # Black has five stones, A1 and B2, and White three stones and 7.5
            ("komi 4", "= "),
            ("final_score", "= 0"),
            ("clear_board", "= "),
            *plays("b", "D4"),
            ("final_score", r"= B\+45"),
            *[("genmove b", "= ([A-G][1-7]|pass)")] * 49,
            ("final_score", r"= B\+45"),
        )
        self.assertGreater(len(set(responses[-50:-1])), 24)
        self.assertEqual(responses[-2], "= pass")  # rather than fill its own eyes


def yuv_frame(layout, corners):
    """Black and 64 x 64, with a red square of 8 x 8 at each top left corner."""
    black, red = (16, 128, 128), (81, 90, 240)
    rows = [
        [red if any(0 <= x - left < 8 and 0 <= y - top < 8 for left, top in corners) else black for x in range(64)]
        for y in range(64)
    ]
    if layout == "yuyv":
        return bytes(value for row in rows for y, u, v in row[::2] for value in (y, u, y, v))
    chroma = [pixel[1:] for row in rows[::2] for pixel in row[::2]]
    planes = chroma if layout == "nv12" else zip(*chroma)
    return bytes(pixel[0] for row in rows for pixel in row) + b"".join(map(bytes, planes))


class Camera(CommandTest):
    def camera(self, *words, **options):
        files = self.write("spot.cfg", SPOTTER_CFG), self.write("spot.weights", spotter_weights())
        return self.run_program(BUILD / "camera", *words, *files, **options)

    def test_it_counts_both_ways_in_each_format(self):
        for layout in "nv12", "i420", "yuyv":
            frames = [yuv_frame(layout, [(12 + 2 * i, 10), (54 - 2 * i, 44)]) for i in range(22)]
            lines = self.camera(layout, "64", "64", stdin=b"".join(frames) + yuv_frame(layout, []) * 9)[0].splitlines()
            self.assertEqual(lines[:2], ["1 to the right, 0 to the left", "1 to the right, 1 to the left"])
            speeds = [float(re.search(r"has gone after \d+ frames, at (\S+),", line)[1]) for line in lines[2:]]
            self.assertEqual([round(speed) for speed in speeds], [2, -2])

    def test_a_wrong_format_or_size_is_explained(self):
        for words in ("rgb", "64", "64"), ("nv12", "63", "64"), ("nv12", "x", "64"), ():
            self.assertIn("usage", self.camera(*words, status=1)[1])
        self.assertIn("inside a frame", self.camera("yuyv", "64", "64", stdin=yuv_frame("nv12", []), status=1)[1])


@unittest.skipUnless((BUILD / "crops").exists(), "needs a C++ compiler")
class Crops(CommandTest):
    def test_it_saves_each_box_clipped_and_goes_on_after_a_bad_image(self):
        words = BUILD / "crops", "pets.cfg", "pets.weights", "out", "absent.ppm", *["a.ppm"] * 20
        output, errors = self.run_program(*words, status=1)
        self.assertRegex(errors, r"^absent.ppm: .*\n$")
        self.assertEqual(re.findall(r"(\d+)_1.png: class 0 at 0, 10 in a.ppm", output), list(map(str, range(1, 21))))
        sizes = [struct.unpack(">2I", self.read(f"out/20_{i}.png")[16:24]) for i in range(3)]
        self.assertEqual((sizes, len(self.files("out/*"))), ([(40, 40), (90, 20), (40, 40)], 60))
        self.assertIn("out exists", self.run_program(*words, status=1)[1])
