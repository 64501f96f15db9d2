"""`detector train` changes the weights of an [anchor_free] head as PyTorch does."""

import re
import sys
import unittest

from support.command import REPOSITORY, CommandTest

sys.path.append(str(REPOSITORY / "tests/bench"))

try:
    import numpy as np
    import torch
    from torch_net import Net
except ImportError:
    torch = None

WIDTH, HEIGHT, IMAGES, MOST_LABELS = 64, 48, 3, 7
LAYERS = """\
[convolutional] filters=9 size=3 stride=4 pad=1 batch_normalize=1 activation=swish
[convolutional] filters=17 size=3 stride=2 pad=1 batch_normalize=1 activation=swish
[convolutional] filters=12 size=3 stride=2 pad=1 batch_normalize=1 activation=swish
[convolutional] filters=7 batch_normalize=1 activation=swish
[anchor_free] layers=0,1,2 box_layers=0,1,3 classes=5"""


@unittest.skipUnless(torch, "needs numpy and torch")
class AnchorFreeHead(CommandTest):
    def write_dataset(self):
        """Gives the images and their labels, of which they have all, none and a few."""
        random = np.random.default_rng(1)
        pixels = random.integers(0, 256, (IMAGES, HEIGHT, WIDTH, 3), np.uint8)
        labels = random.uniform((0, 0.3, 0.3, 0.02, 0.02), (5, 0.7, 0.7, 0.6, 0.6), (IMAGES, MOST_LABELS, 5))
        labels[..., 0] //= 1
        for i, count in enumerate((MOST_LABELS, 0, 3)):
            self.write(f"{i}.ppm", b"P6 %d %d 255\n" % (WIDTH, HEIGHT) + pixels[i].tobytes())
            self.write(f"{i}.txt", "".join(f"{c:.0f} {x} {y} {w} {h}\n" for c, x, y, w, h in labels[i, :count]))
            labels[i, count:] = 0
        self.write("train.list", "".join(f"{i}.ppm\n" for i in range(IMAGES)))
        self.write("m.data", "classes=5\ntrain=train.list\nbackup=out\n")
        return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels).float()

    def check_steps(self, steps, optimiser_keys, head_keys):
        images, labels = self.write_dataset()
        cfg = f"[net] width={WIDTH} height={HEIGHT} channels=3 batch={IMAGES} shuffle=1 flip=0 max_batches={steps} "
        cfg = f"{cfg}{optimiser_keys} {LAYERS} {head_keys}".replace(" ", "\n")
        torch.manual_seed(1)
        net = Net(cfg)
        for i, predictor in enumerate(net.layers[-1].predictors):
            predictor.bias.data += 1.5 if i < 3 else -4
        net.save(self.folder / "start.weights")
        output, _ = self.darknet("detector", "train", "m.data", self.write("m.cfg", cfg), "start.weights", "-nogpu")

        optimiser = net.optimiser()
        for reported in re.findall(r"\d+: ([\d.]+), [\d.]+ avg loss", output):
            optimiser.zero_grad()
            loss = net.layers[-1].loss(net(images), labels)
            loss.backward()
            optimiser.step()
            self.assertAlmostEqual(float(reported) / loss.item(), 1, delta=1e-3)
        ours, start = Net(cfg), Net(cfg)
        ours.load(self.folder / "out/m_final.weights")
        start.load(self.folder / "start.weights")
        for got, wanted, before in zip(ours.arrays(), net.arrays(), start.arrays(), strict=True):
            self.assertLessEqual((got - wanted).norm(), 5e-3 * (wanted - before).norm() + 1e-6)

    def test_a_step_of_sgd_has_the_same_loss_and_gradient(self):
        for head_keys in "bins=1", "bins=3 cls_normalizer=.5 iou_normalizer=2 dfl_normalizer=3", "bins=16":
            with self.subTest(head_keys):
                self.check_steps(1, "learning_rate=.1 momentum=0 decay=0", head_keys)

    def test_steps_of_adamw_stay_together(self):
        self.check_steps(5, "adamw=1 learning_rate=.002 decay=.5 eps=.001", "bins=8")
