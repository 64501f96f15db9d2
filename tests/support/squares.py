"""For the tests of the command's training: images of red and green squares, and networks that learn them."""

import csv
import random
import re
import shlex
import struct
import subprocess

from support.command import DARKNET, CommandTest

TRAIN = ("detector", "train", "obj.data", "net.cfg", "-nogpu")
NUMBER = r"\d+\.\d{6}"
BODY = "[convolutional]\nfilters=8\nsize=3\nstride=2\npad=1\nbatch_normalize=1\nactivation=leaky\n" * 2
IMAGES = 8


def network(head, **options):
    options = {"width": 16, "height": 16, "channels": 3, "batch": 4, "learning_rate": 0.01, **options}
    return "[net]\n" + "".join(f"{key}={value}\n" for key, value in options.items()) + BODY + head


def detector(classes=2, **options):
    head = f"[convolutional]\nfilters={classes + 5}\nsize=3\npad=1\nactivation=linear\n"
    return network(f"{head}[yolo]\nclasses={classes}\nnum=1\nanchors=6,6\njitter=.1\n", **options)


def anchor_free(classes=2, **options):
    recipe = {"adamw": 1, "shuffle": 1, "policy": "cosine", "ema_decay": 0.99, "batch_norm_momentum": 0.1}
    return network(f"[anchor_free]\nlayers=0,1\nclasses={classes}\nbins=4\n", **recipe | options)


def classifier(**options):
    return network("[avgpool]\n[connected]\noutput=2\nactivation=linear\n[softmax]\n", **options)


def square(class_id, left, top):
    """An image of 16 x 16 with a square of 6 x 6, and its label."""
    colour = bytes([(255, 0, 0), (0, 255, 0)][class_id])
    pixels = (colour if 0 <= x - left < 6 and 0 <= y - top < 6 else bytes(3) for y in range(16) for x in range(16))
    return b"P6\n16 16\n255\n" + b"".join(pixels), f"{class_id} {(left + 3) / 16} {(top + 3) / 16} 0.375 0.375\n"


class TrainingTest(CommandTest):
    def setUp(self):
        super().setUp()
        chance = random.Random(0)
        self.samples = [square(i % 2, chance.randrange(11), chance.randrange(11)) for i in range(IMAGES)]
        self.lay_out()
        self.write("obj.names", "red\ngreen\n")
        self.write("net.cfg", detector(max_batches=3))
        self.configure()

    def lay_out(self, image="obj/{}.ppm", label="obj/{}.txt", spoil=lambda text: text):
        for i, (pixels, line) in enumerate(self.samples):
            self.write(image.format(i), pixels)
            self.write(label.format(i), spoil(line))
        self.write("train.txt", "".join(image.format(i) + "\n" for i in range(IMAGES)))

    def configure(self, **keys):
        keys = {"classes": 2, "train": "train.txt", "valid": "train.txt", "names": "obj.names", **keys}
        self.write("obj.data", "".join(f"{key}={value}\n" for key, value in keys.items()))

    def final(self, *words):
        self.darknet(*TRAIN, *words)
        return self.read("backup/net_final.weights")

    def iteration_of(self, path):
        return struct.unpack_from("<Q", self.read(path), 12)[0] // 4

    def rows(self, path="backup/net.csv"):
        return list(csv.DictReader(self.read(path).decode().splitlines()))

    def start(self, *words, **streams):
        """Unread output soon fills the pipe, so a long run cannot end before the test is ready."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        process = subprocess.Popen([DARKNET, *words], cwd=self.folder, bufsize=0, **streams)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def resume_command(self, errors):
        return shlex.split(re.search(r"To resume from it:\n(.*)\n", errors)[1])
