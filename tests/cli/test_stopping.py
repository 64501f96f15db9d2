"""Training runs that are stopped, fail, and resume."""

import contextlib
import math
import os
import re
import shlex
import signal
import struct
import subprocess

from support.command import DARKNET
from support.squares import TRAIN, TrainingTest, detector


class Stopping(TrainingTest):
    RESULTS = ("net_final.weights", "net_best.weights", "net_1000.weights", "net.csv")

    def setUp(self):
        super().setUp()
        self.write("net.cfg", detector(max_batches=1200, hue=0.05, mosaic=1, subdivisions=2))

    def run_until(self, text, *words):
        process = self.start(*words, stderr=subprocess.STDOUT)
        for line in process.stdout:
            if line.startswith(text):
                return process
        self.fail(f"the run ended before {text}")

    def stop(self, number, text, *words):
        process = self.run_until(text, *words)
        process.send_signal(number)
        output = process.communicate()[0].decode()
        self.assertEqual(process.returncode, 128 + number, output[-1000:])
        return self.resume_command(output)

    def test_a_stopped_and_resumed_run_equals_an_unbroken_one(self):
        self.darknet(*TRAIN, "-map", "-seed", "5")
        unbroken = [self.read(f"backup/{name}") for name in self.RESULTS]
        self.configure(backup="Bob's run")
        command = self.stop(signal.SIGINT, b" 130:", *TRAIN, "-seed", "5", "--clear", "-map")
        last = "Bob's run/net_last.weights"
        self.assertEqual(command, [str(DARKNET), *TRAIN[:4], last, "-nogpu", "-seed", "5", "-map"])
        self.assertEqual(self.iteration_of(last), len(self.rows("Bob's run/net.csv")))
        self.run_program(*self.stop(signal.SIGTERM, b" (next", *command[1:]))
        self.assertEqual([self.read(f"Bob's run/{name}") for name in self.RESULTS], unbroken)

    def test_an_older_checkpoint_rewrites_the_later_history(self):
        self.write("net.cfg", detector(max_batches=7))
        unbroken = self.final("-saveweights", "4"), self.read("backup/net.csv")
        self.assertEqual((self.final("backup/net_4.weights"), self.read("backup/net.csv")), unbroken)

    def test_an_evaluation_that_was_missed_is_made_up_for(self):
        self.write("net.cfg", detector(max_batches=101))
        self.darknet(*TRAIN, "-saveweights", "100")
        self.darknet(*TRAIN, "backup/net_100.weights", "-map")
        self.assertEqual([row["iteration"] for row in self.rows() if row["score"]], ["100", "101"])

    def test_the_best_survives_a_resume(self):
        self.write("net.cfg", detector(max_batches=200))
        self.darknet(*TRAIN, "-map", "-saveweights", "2")
        best = self.read("backup/net_best.weights")
        for name, start in ("net_2", 2), ("net_run1/net_4", 4):  # both are older than any score
            self.write("net.cfg", detector(max_batches=start + 1))
            output, _ = self.darknet(*TRAIN, f"backup/{name}.weights", "-map")
            self.assertIn("mean_average_precision", output)
            self.assertEqual(self.read("backup/net_best.weights"), best)

    def test_a_closed_pipe_still_saves(self):
        process = self.run_until(b" 5:", *TRAIN)
        process.stdout.close()
        self.assertNotEqual(process.wait(), 0)
        self.assertEqual(self.iteration_of("backup/net_last.weights"), len(self.rows()))

    def test_a_second_ctrl_c_ends_at_once(self):
        """The standard error is a full pipe, so the run can neither save nor end by itself."""
        ours, theirs = os.pipe()
        os.set_blocking(theirs, False)
        with open(ours, "rb"), open(theirs, "wb", buffering=0) as pipe:
            while pipe.write(bytes(4096)):
                pass
            os.set_blocking(theirs, True)
            process = self.start(*TRAIN, stderr=pipe)
            process.stdout.readline()
            for _ in range(100):
                process.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.3)
        self.assertEqual((process.poll(), self.files("backup/*.weights")), (-signal.SIGINT, []))

    def test_nan_keeps_the_last_good_checkpoint(self):
        self.write("net.cfg", detector(max_batches=100, policy="steps", steps=12, scales=1e30))
        self.configure(savelast=1)
        _, errors = self.darknet(*TRAIN, status=1)
        self.assertRegex(errors, r"darknet: .*learning_rate")
        saved = self.read("backup/net_last.weights")[20:]
        self.assertTrue(all(math.isfinite(value) for (value,) in struct.iter_unpack("<f", saved)))
        self.assertEqual(self.files("backup/*.weights"), ["net_last.weights"])
        self.assertEqual(self.resume_command(errors)[5], "backup/net_last.weights")

    def test_after_nan_a_mended_cfg_resumes(self):
        self.write("net.cfg", detector(max_batches=30, policy="steps", steps=12, scales=1e30))
        self.assertIn("No checkpoint", self.darknet(*TRAIN, status=1)[1])
        _, errors = self.darknet(*TRAIN, "-saveweights", "10", status=1)
        self.write("net.cfg", detector(max_batches=30))
        self.run_program(*self.resume_command(errors))
        self.assertEqual(self.read("backup/net_final.weights"), self.final())

    def test_a_checkpoint_that_cannot_be_written_stops_the_run(self):
        self.write("backup/net_4.weights/in the way", "")
        _, errors = self.darknet(*TRAIN, "-saveweights", "2", status=1)
        self.assertRegex(errors, "darknet: backup/net_4.weights")
        self.assertEqual(self.resume_command(errors)[5], "backup/net_last.weights")
        self.assertEqual(self.iteration_of("backup/net_last.weights"), 4)

    def test_a_failed_last_evaluation_loses_nothing_and_can_be_made_up_for(self):
        self.write("backup/net_best.weights/in the way", "")
        self.write("backup/net_best.weights.previous/in the way", "")
        self.write("net.cfg", detector(max_batches=5))
        _, errors = self.darknet(*TRAIN, "-map", status=1)
        self.assertEqual([self.iteration_of(f"backup/net_{name}.weights") for name in ("last", "final")], [5, 5])
        command = shlex.split(re.search(r"To make up for that:\n(.*)\n", errors)[1])
        self.assertIn("mean average precision", self.run_program(*command)[0])
