"""For the tests of the command and of host programs: a scratch folder, and tiny models whose results are known."""

import math
import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DARKNET = Path(os.environ.get("DARKNET", "./darknet")).resolve()
BUILD = Path(os.environ.get("BUILD", "build")).resolve()
STB = Path(os.environ.get("STB", "/usr/include/stb")).resolve()
SHARED = REPOSITORY.parent / "shared"

# No test sees the user's cache of published models, or downloads from their makers.
os.environ |= {"DARKNET_CACHE": "cache", "DARKNET_MIRROR": "file:///no-mirror"}

# One cell with two boxes. All weights are zero, so the biases alone say what is found.
DETECTOR_CFG = """\
[net]
width=4
height=4
channels=3
[convolutional]
filters=14
size=4
activation=linear
[yolo]
classes=2
num=2
anchors=1,2, 2.5,1
"""
# Its scores are the softmax of the image's mean red, green and blue.
CLASSIFIER_CFG = "[net]\nwidth=4\nheight=4\nchannels=3\n[avgpool]\n[softmax]\n"
# Sees 64 x 64 pixels, and finds red squares of 8 x 8: a cell's score rises with the red in the 10 x 10 around it.
SPOTTER_CFG = """\
[net]
width=64
height=64
channels=3
[convolutional]
filters=6
size=10
stride=2
padding=4
activation=linear
[yolo]
classes=1
num=1
anchors=10,10
"""


def logit(p):
    return math.log(p / (1 - p))


def weights(values):
    return struct.pack(f"<3iQ{len(values)}f", 0, 2, 5, 640, *values)


def detector_weights():
    """On the right a dog (0.9) that may be a cat (0.4); on the left a cat (0.75) that is no dog (0.002)."""
    right = [logit(0.75), 0, 0, 0, 30, logit(0.4), logit(0.9)]
    left = [logit(0.25), logit(0.25), 0, 0, 30, logit(0.75), logit(0.002)]
    return weights(right + left + [0] * (14 * 48))


def spotter_weights():
    """Over 56 of a square's 64 pixels must be in view."""
    return weights([0, 0, 0, 0, -56.5, 30] + [0] * (4 * 300) + [1] * 100 + [0] * 500)


def spots(width, height, corners):
    """A black image with a red square of 8 x 8 at each top left corner."""
    pixels = bytearray(3 * width * height)
    for left, top in corners:
        for row in range(top, top + 8):
            pixels[3 * (row * width + left) : 3 * (row * width + left + 8)] = b"\xff\0\0" * 8
    return b"P6\n%d %d\n255\n" % (width, height) + pixels


def ppm(width, height, colour=(255, 0, 51)):
    return b"P6\n%d %d\n255\n" % (width, height) + bytes(colour) * (width * height)


def noise_ppm(width, height, random):
    return b"P6\n%d %d\n255\n" % (width, height) + random.randbytes(3 * width * height)


def without_times(text):
    return re.sub(r"in \d+\.\d{6} milli-seconds", "in T milli-seconds", text)


class CommandTest(unittest.TestCase):
    """Each test starts in a folder of its own, with both models and an image."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.write("pets.cfg", DETECTOR_CFG)
        self.write("pets.weights", detector_weights())
        self.write("pets.names", "cat\ndog\n")
        self.write("pets.data", "classes=2\nnames=pets.names\n")
        self.write("colours.cfg", CLASSIFIER_CFG)
        self.write("colours.weights", weights([]))
        self.write("colours.names", "red\ngreen\nblue\n")
        self.write("colours.data", "classes=3\nlabels=colours.names\ntop=2\n")
        self.write("a.ppm", ppm(160, 80))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def read(self, name):
        return (self.folder / name).read_bytes()

    def files(self, pattern):
        return sorted(path.name for path in self.folder.glob(pattern))

    def run_program(self, *words, stdin=b"", status=0, env=None):
        """Checks the exit status, and gives the output and the errors as text."""
        done = subprocess.run(
            words, cwd=self.folder, input=stdin, capture_output=True, env=env, timeout=300, check=False
        )
        output, errors = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        self.assertEqual(done.returncode, status, errors)
        return without_times(output), errors

    def darknet(self, *words, **options):
        return self.run_program(DARKNET, *words, **options)

    def with_program(self, name, script):
        """Gives an environment with a display, in which a shell script stands in for a program."""
        (self.folder / self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n")).chmod(0o755)
        return os.environ | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "DISPLAY": "none"}

    def assert_has(self, text, *parts):
        for part in parts:
            self.assertIn(part, text)

    def assert_refused(self, words, *parts):
        """The command fails, prints no result, and explains itself in one line that has all the parts."""
        output, errors = self.darknet(*words, status=1)
        self.assertEqual(output, "")
        self.assertRegex(errors, r"\A(warning: .*\n)*darknet: .*\n\Z")
        self.assert_has(errors, *parts)
