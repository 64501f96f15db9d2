"""What spoils a score: `check` finds it, and `init` keeps a video's neighbouring frames on one side."""

import itertools
import random
import re
from pathlib import Path

from support.command import CommandTest


def scene(seed, side=64, shift=0, gain=1.0, is_mirrored=False):
    """A grey image of 8 x 8 random squares, which a shift moves to the left."""
    chance = random.Random(seed)
    squares = [[chance.randrange(200) for _ in range(64)] for _ in range(8)]
    columns = range(side - 1, -1, -1) if is_mirrored else range(side)
    pixels = (int(gain * squares[8 * y // side][8 * (x + shift) // side]) for y in range(side) for x in columns)
    return b"P5\n%d %d\n255\n" % (side, side) + bytes(pixels)


class LeakTest(CommandTest):
    def add(self, stem, image, labels="0 .5 .5 .5 .5\n"):
        if labels is not None:
            self.write(f"{stem}.txt", labels)
        return self.write(f"{stem}.pgm", image)


class Check(LeakTest):
    def check(self, train, valid, *flags, classes=1):
        self.write("train.txt", "\n".join(train))
        self.write("valid.txt", "\n".join(valid))
        self.write("obj.data", f"classes={classes}\ntrain=train.txt\nvalid=valid.txt\n")
        return self.darknet("check", "obj.data", *flags)[0]

    def test_copies_and_near_copies_across_the_split_are_named_and_no_others(self):
        train = [self.add(f"train/{i}", scene(i)) for i in range(30)]
        copies = [scene(0), scene(1, side=96), scene(2, gain=1.25), scene(3, is_mirrored=True)]
        valid = [self.add(f"valid/{i}", image) for i, image in enumerate(copies + [scene(i) for i in range(30, 60)])]
        found = re.findall(r"valid/(\d+).pgm: it is (.*) image as train/(\d+)", self.check(train, valid, "-verbose"))
        self.assertEqual(found, [(str(i), "nearly the same" if i else "the same", str(i)) for i in range(4)])

    def test_a_folder_without_label_files_and_a_class_that_one_side_lacks_are_named(self):
        train = [self.add("a/0", scene(0), "0 .5 .5 .5 .5\n1 .5 .5 .5 .5\n")]
        train += [self.add(f"new/{i}", scene(i), None) for i in (1, 2)]
        train += [self.add(f"backgrounds/{i}", scene(i), "") for i in (3, 4)]
        output = self.check(train, [self.add("a/5", scene(5), "0 .5 .5 .5 .5\n2 .5 .5 .5 .5\n")], classes=3)
        self.assert_has(output, "new/: none of this folder's 2", "class 1: its AP will count", "class 2: it cannot be")
        self.assertNotIn("backgrounds", output)

    def test_many_mistakes_of_many_classes_fit_a_screen(self):
        labels = "{0} .5 .5 .5 .5\n{0} .5 .5 .5 .5\n{0} .9 .5 .5 .5\n{0} .5 .5 0 .5\n{0} .5 .5 .001 .5\n"
        train = [self.add(f"a/{i}", scene(i % 2), labels.format(i)) for i in range(80)]
        output = self.check(train[:60], train[60:], classes=80)
        self.assert_has(output, "a/0.txt:2: a label is given twice", "and 79 more like this", "with 420 warnings")
        self.assertLessEqual(len(output.splitlines()), 32)
        self.assertEqual(len(self.check(train[:60], train[60:], "-verbose", classes=80).splitlines()), 420 + 80 + 5)


class Frames(LeakTest):
    def valid_stems(self):
        self.darknet("init", "set", "pets.cfg", "-overwrite")
        return [Path(line).stem for line in self.read("project/valid.txt").decode().splitlines()]

    def test_clips_that_only_their_looks_give_away_stay_whole(self):
        for number in range(100):
            self.add(f"set/img{number}", scene(number // 5, shift=number % 5))
        shots = [int(stem[3:]) // 5 for stem in self.valid_stems()]
        self.assertEqual((len(shots), len(set(shots))), (10, 2))

    def test_clips_that_are_named_as_video_stay_whole(self):
        for clip, frame in itertools.product(range(5), range(8)):
            self.add(f"set/street{clip}_mp4-{frame}_jpg.rf.{clip}a{7 - frame}", scene(8 * clip + frame))
        self.assertEqual([stem[:7] for stem in self.valid_stems()], ["street4"] * 8)

    def test_of_a_single_video_the_end_is_set_aside(self):
        for number in range(40):
            self.add(f"set/{number}", scene(0, shift=number))
        self.assertEqual(self.valid_stems(), ["36", "37", "38", "39"])

    def test_unrelated_photos_are_spread(self):
        for number in range(30):
            self.add(f"set/IMG_{number:02}", scene(number))
        self.assertEqual(self.valid_stems(), ["IMG_09", "IMG_19", "IMG_29"])
