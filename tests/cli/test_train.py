"""The command's training, and examples/train.c."""

import contextlib
import os
import pty
import re

from support.command import BUILD
from support.squares import NUMBER, TRAIN, TrainingTest, classifier, detector


class Training(TrainingTest):
    def test_a_detector_learns_and_map_agrees_with_the_run(self):
        self.write("net.cfg", detector(max_batches=700, policy="steps", steps=500, scales=0.1))
        output, _ = self.darknet(*TRAIN, "-map")
        scores = re.findall(rf"\n mean_average_precision \(mAP@0.50\) = ({NUMBER}) \n", output)
        self.assertGreater(float(scores[-1]), 0.9)
        for name, score in ("final", scores[-1]), ("best", max(scores)):
            measured, _ = self.darknet("detector", "map", "obj.data", "net.cfg", f"backup/net_{name}.weights", "-nogpu")
            self.assertIn(f"= {score}, or", measured)
        self.assertEqual([row["score"] for row in self.rows() if row["score"]], scores)

    def test_the_lines_are_darknets(self):
        self.write("net.cfg", detector(max_batches=101))
        output, errors = self.darknet(*TRAIN, "-map", "-dont_show", "-iou_thresh", ".25", "-points", "11")
        line = r"\n (\d+): N, N avg loss, 0.010000 rate, N seconds, (\d+) images, N hours left".replace("N", NUMBER)
        self.assertEqual(re.findall(line, output), [(str(i), str(4 * i)) for i in range(1, 102)])
        self.assertRegex(output, rf"Loaded: {NUMBER} seconds\n\n \(next mAP calculation at 100 iterations\) \n 1: ")
        self.assertRegex(output, r"at 101 iterations\) \n Last accuracy mAP@0.25 = [\d.]+ %, best = [\d.]+ % \n 101: ")
        self.assert_has(output, "New best mAP!\n", "11 Recall-points")
        self.assert_has(errors, "v3 (mse loss, Normalizer: (iou: 0.75, obj: 1.00, cls: 1.00) Region 3 Avg (IOU: ")
        self.assertEqual(errors.count("Saving weights to backup/net_last.weights\n"), 2)
        self.assertNotIn("\033", output + errors)

    def test_a_terminal_gets_a_bar(self):
        self.write("net.cfg", detector(max_batches=100))
        ours, theirs = pty.openpty()
        process = self.start(*TRAIN, "-map", stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # Linux ends it with EIO
            while part := terminal.read(4096):
                shown += part
        self.assertEqual(process.wait(), 0)
        self.assertRegex(shown.decode(), r"\r\[#+\] 100/100  0:00:00 left  loss [\d.]+  mAP [\d.]+% \(best [\d.]+%\)")
        self.assertNotIn(b"avg loss", shown)

    def test_evaluation_follows_burn_in_and_the_epochs(self):
        self.write("net.cfg", detector(max_batches=400, burn_in=150))
        self.darknet(*TRAIN, "-map", "-mAP_epochs", "60")
        self.assertEqual([row["iteration"] for row in self.rows() if row["score"]], ["150", "270", "390", "400"])

    def test_checkpoints_are_named_as_darknet_names_them(self):
        self.write("cfg.d/tiny-1.1.cfg", detector(max_batches=1001))
        self.configure(backup="runs\\first try/")
        self.darknet("detector", "train", "obj.data", "cfg.d/tiny-1.1.cfg", "-nogpu")
        names = [f"tiny-1_{name}.weights{state}" for name in (1000, "final", "last") for state in ("", ".state")]
        self.assertEqual(
            self.files("runs/first try/*"), ["chart_tiny-1.png", "tiny-1.csv", "tiny-1.run", "tiny-1.run.cfg", *names]
        )
        self.assertEqual(self.read("chart.png")[:4], b"\x89PNG")
        self.assertEqual(self.read("chart.png"), self.read("chart_tiny-1.png"))

    def test_the_intervals_can_be_set(self):
        self.write("net.cfg", detector(max_batches=7))
        self.configure(saveweights=3, savelast=2)
        saved = re.findall(r"Saving weights to backup/net_(\w+)", self.darknet(*TRAIN)[1])
        self.assertEqual(saved, ["last", "3", "last", "6", "last", "final", "last"])
        _, errors = self.darknet(*TRAIN, "-saveweights", "5")
        self.assertEqual(re.findall(r"net_(\d+)", errors), ["5"])

    def test_the_running_mean_is_saved(self):
        self.write("net.cfg", detector(max_batches=2100, ema_alpha=0.99, batch=2))
        final = self.final()
        self.assertEqual(len(self.read("backup/net_ema.weights")), len(final))
        self.assertNotEqual(self.read("backup/net_ema.weights")[20:], final[20:])

    def test_the_seed_decides_the_bytes_and_the_cache_does_not(self):
        first = self.final("-seed", "7")
        self.assertEqual(self.final("-seed", "7", "-cache", "0"), first)
        self.assertNotEqual(self.final("-seed", "8"), first)

    def test_show_imgs_writes_only_the_first_images(self):
        self.write("net.cfg", detector(max_batches=20))
        self.darknet(*TRAIN, "-show_imgs", "-chart", "loss.png")
        self.assertEqual(self.files("aug_*"), sorted(f"aug_{i}_{j}.jpg" for i in range(1, 17) for j in range(4)))
        self.assertEqual(self.files("*.png"), ["loss.png"])

    def test_an_unwritable_chart_stops_nothing_but_fails_the_run(self):
        self.assertIn("no chart", self.darknet(*TRAIN, "-chart", "absent/chart.png", status=1)[1])
        self.assertEqual(self.iteration_of("backup/net_final.weights"), 3)

    def test_a_backbone_or_a_model_with_other_classes_is_a_start(self):
        self.write("other.weights", self.final())
        self.darknet("partial", "net.cfg", "other.weights", "net.conv.2", "2")
        backbone = self.read("net.conv.2")
        self.write("net.cfg", detector(classes=1, max_batches=1, learning_rate=0))
        self.lay_out(spoil=lambda line: "0" + line[1:])
        for words in ["net.conv.2"], ["other.weights", "-clear"]:
            self.assertRegex(self.darknet(*TRAIN, *words)[1], rf"warning: {words[0]}.*layer")
            biases_and_scales = slice(20, 20 + 4 * 16)
            self.assertEqual(self.read("backup/net_final.weights")[biases_and_scales], backbone[biases_and_scales])

    def test_a_classifier_learns(self):
        self.write("net.cfg", classifier(max_batches=400))
        paths = [self.write(f"{('red', 'green')[i % 2]}/{i}.ppm", sample[0]) for i, sample in enumerate(self.samples)]
        self.write("train.txt", "\n".join(paths))
        self.configure(labels="obj.names")
        output, _ = self.darknet("classifier", *TRAIN[1:], "-topk", "-show_imgs")
        self.assertRegex(output, rf"\n3, 1.500: {NUMBER}, {NUMBER} avg, 0.010000 rate, {NUMBER} seconds, 12 images, ")
        self.assertIn(" accuracy top1 = 1.000000 \n accuracy top2 = 1.000000 \n", output)
        self.assertRegex(self.files("aug_*")[0], r"aug_\d+_\d_class_[01].jpg")
        output, _ = self.darknet("classifier", "valid", "obj.data", "net.cfg", "backup/net_best.weights")
        self.assertIn("7: top 1: 1.000000", output)

    def test_a_classifier_needs_its_words_in_the_paths(self):
        self.write("net.cfg", classifier(max_batches=1))
        self.assert_refused(["classifier", *TRAIN[1:]], "obj/0.ppm", "label")
        self.write("obj.data", "train=train.txt\n")
        self.assert_refused(["classifier", *TRAIN[1:]], "obj.data", "labels=")

    def test_the_example_learns_its_shapes(self):
        output, _ = self.run_program(BUILD / "train")
        self.assertGreater(float(re.search(r"mAP on 100 unseen images: ([\d.]+)%", output)[1]), 90)
        self.assertEqual(self.read("shapes.png")[:4], b"\x89PNG")
