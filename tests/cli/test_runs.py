"""A training run owns its files: what becomes of earlier runs, of concurrent ones, and of _best."""

import os
import re
import shutil
import signal
import subprocess

from support.squares import TRAIN, TrainingTest, classifier, detector


class RunTest(TrainingTest):
    def contents(self, folder="backup"):
        return {path.name: path.read_bytes() for path in (self.folder / folder).iterdir() if path.is_file()}

    def run_until(self, iteration, *words):
        process = self.start(*words, stderr=subprocess.STDOUT)
        for line in process.stdout:
            if line.startswith(b" %d:" % iteration):
                return process
        self.fail(f"the run ended before iteration {iteration}")

    def interrupt(self, iteration, *words):
        process = self.run_until(iteration, *words)
        process.terminate()
        process.communicate()
        self.assertEqual(process.returncode, 128 + signal.SIGTERM)

    def paste_earlier_command(self, errors):
        return self.run_program("sh", "-c", re.search(r"To resume (?:that run|it).*:\n(.*)\n", errors)[1])

    def forget_records(self):
        """Leaves the files that any Darknet, or an earlier release, would have left."""
        for name in "net.run", "net.run.cfg", "chart_net.png":
            (self.folder / "backup" / name).unlink()


class EarlierRuns(RunTest):
    def test_each_fresh_start_moves_the_earlier_run_whole(self):
        starts = [], ["-clear", "backup/net_final.weights"], ["backup/net_last.weights", "-clear"], ["net.conv"]
        self.darknet(*TRAIN, "-map", "-saveweights", "2")
        self.darknet("partial", "net.cfg", "backup/net_final.weights", "net.conv", "1")
        for number, words in enumerate(starts, 1):
            before, chart = self.contents(), self.read("chart.png")
            self.assertIn(f"now in backup/net_run{number}.", self.darknet(*TRAIN, *words)[1])
            self.assertEqual(self.contents(f"backup/net_run{number}"), before)
            self.assertEqual((before["chart_net.png"], len(self.rows())), (chart, 3))
            self.assertEqual(self.files("backup/*.weights"), ["net_final.weights", "net_last.weights"])

    def test_a_classifier_too(self):
        self.write("net.cfg", classifier(max_batches=2))
        self.configure(labels=self.write("words", "obj\nother\n"))
        self.darknet("classifier", *TRAIN[1:], "-topk")
        before = self.contents()
        self.assertIn(" classifier train ", self.darknet("classifier", *TRAIN[1:])[1])
        self.assertEqual(self.contents("backup/net_run1"), before)

    def test_the_printed_command_goes_on_as_if_nothing_had_happened(self):
        cfg, results = detector(max_batches=1200), ("net_final.weights", "net_best.weights", "net.csv")
        self.write("net.cfg", cfg)
        self.darknet(*TRAIN, "-map", "-seed", "5", "-iou_thresh", ".3")
        unbroken = [self.read(f"backup/{name}") for name in results]
        self.configure(backup="Bob's runs")
        self.interrupt(130, *TRAIN, "-map", "-seed", "5", "-iou_thresh", ".3")
        self.write("net.cfg", detector(classes=3, max_batches=2))
        self.write("obj.names", "red\ngreen\nblue\n")
        _, errors = self.darknet(*TRAIN)
        second = self.contents("Bob's runs")
        for _ in range(2):
            self.assertNotIn("It scores", self.paste_earlier_command(errors)[1])
            self.assertEqual([self.read(f"Bob's runs/{name}") for name in results], unbroken)
        self.assertEqual(self.contents("Bob's runs/net_run2"), second)

    def test_the_printed_command_goes_to_the_earlier_runs_directory(self):
        self.write("net.cfg", detector(max_batches=1200))
        self.interrupt(2, *TRAIN)
        self.write("far/obj.data", "train=../train.txt\nbackup=../backup\n")
        self.write("far/net.cfg", detector(max_batches=1))
        self.folder /= "far"
        output, _ = self.paste_earlier_command(self.darknet(*TRAIN)[1])
        self.assertRegex(output, r"From iteration [1-9]\d* to 1200")

    def test_a_run_without_records_is_moved_and_resumes(self):
        self.darknet(*TRAIN, "-map")
        self.forget_records()
        before = {**self.contents(), "chart_net.png": self.read("chart.png")}
        self.write("net.cfg", detector(max_batches=5))
        _, errors = self.darknet(*TRAIN, "-seed", "1")
        self.assertEqual(self.contents("backup/net_run1"), before)
        self.assertIn("From iteration 3 to 5", self.paste_earlier_command(errors)[0])
        self.assertEqual([bool(row["score"]) for row in self.rows()], [False, False, True, False, True])

    def test_going_back_keeps_the_later_checkpoints(self):
        self.write("net.cfg", detector(max_batches=6))
        self.darknet(*TRAIN, "-saveweights", "2")
        before = self.contents()
        self.write("net.cfg", detector(max_batches=6, learning_rate=0.001))
        self.darknet(*TRAIN, "-saveweights", "2", "backup/net_2.weights")
        moved = {name: content for name, content in before.items() if not name.startswith("net_2.")}
        self.assertEqual(self.contents("backup/net_run1"), moved)
        self.assertEqual(self.read("backup/net_2.weights"), before["net_2.weights"])
        self.assertEqual([row["rate"] for row in self.rows()], ["0.01"] * 2 + ["0.001"] * 4)

    def test_going_on_moves_nothing_and_keeps_the_finished_model(self):
        final = self.final()
        self.write("net.cfg", detector(max_batches=5))
        self.darknet(*TRAIN, "backup/net_final.weights")
        self.assertEqual((self.files("backup/net_run*"), len(self.rows())), ([], 5))
        self.assertEqual(self.read("backup/net_final.1.weights"), final)

    def test_another_runs_checkpoint_is_known_under_any_name(self):
        self.write("other.cfg", detector(max_batches=4))
        self.darknet(*TRAIN[:3], "other.cfg", "-nogpu")
        for start in "renamed.weights", "backup/net_last.weights":
            self.write("net.cfg", detector(max_batches=3))
            final = self.final("-map")
            for extension in "", ".state":
                self.write(start + extension, self.read("backup/other_last.weights" + extension))
            self.write("net.cfg", detector(max_batches=6))
            folder = re.search(r"now in (.*)\.\n", self.darknet(*TRAIN, start)[1])[1]
            self.assertEqual(self.read(f"{folder}/net_final.weights"), final)
            self.assertEqual(([row["iteration"] for row in self.rows()], self.files("backup/*best*")), (["5", "6"], []))

    def test_prefixes_that_start_alike_are_apart(self):
        for name in "net_small", "net_1", "ne":
            self.darknet(*TRAIN[:3], self.write(f"{name}.cfg", detector(max_batches=1)), "-nogpu", "-map")
        self.write("backup/net_notes.weights", "mine")
        before = self.contents()
        self.darknet(*TRAIN)
        self.darknet(*TRAIN)
        self.assertLessEqual(before.items(), self.contents().items())
        self.assertEqual(self.files("backup/*_run*"), ["net_run1"])

    def test_a_command_that_fails_moves_nothing(self):
        self.darknet(*TRAIN)
        before = self.contents(), self.read("chart.png")
        for words in ["absent.weights"], ["backup/net_final.weights"], ["-chart", "a.jpg"], ["-isa", "none"]:
            self.darknet(*TRAIN, *words, status=1)
        self.assertEqual(((self.contents(), self.read("chart.png")), self.files("backup/net_run*")), (before, []))

    def test_a_move_that_was_cut_short_is_undone(self):
        self.darknet(*TRAIN)
        self.write("backup/net.moving/net.run", self.read("backup/net.run"))
        for name in "net_last.weights", "net.csv":
            shutil.move(self.folder / "backup" / name, self.folder / "backup/net.moving")
        self.write("net.cfg", detector(max_batches=5))
        self.assertNotIn("afresh", self.darknet(*TRAIN, "backup/net_last.weights")[1])
        self.assertEqual((len(self.rows()), self.files("backup/net.moving")), (5, []))

    def test_a_second_run_is_refused_until_the_first_has_died(self):
        self.write("net.cfg", detector(max_batches=10**8))
        first = self.run_until(2, *TRAIN)
        self.assert_refused(TRAIN, "backup/net_*.weights", "another training run")
        self.darknet(*TRAIN[:3], self.write("net_small.cfg", detector(max_batches=1)), "-nogpu")
        first.kill()
        first.wait()
        self.write("net.cfg", detector(max_batches=1))
        self.darknet(*TRAIN)


class OtherOutputs(RunTest):
    def test_the_drafts_of_a_killed_save_are_removed(self):
        self.write("backup/.draft-00000001.weights", "another run is writing this")
        for name in ".draft-00000002.weights", ".draft-00000003.state", ".draft-00000004.json", ".mine.weights":
            os.utime(self.folder / self.write(f"backup/{name}", "old"), (0, 0))
        self.darknet(*TRAIN)
        self.assertEqual(self.files("backup/.*"), [".draft-00000001.weights", ".draft-00000004.json", ".mine.weights"])

    def test_no_chart_or_sample_replaces_an_input(self):
        image = self.samples[0][0]
        for name, flags in ("chart.png", []), ("a.png", ["-chart", "./a.png"]), ("aug_1_0.jpg", ["-show_imgs"]):
            self.write("train.txt", "obj/0.ppm\n" + self.write(name, image))
            self.assertIn("would replace", self.darknet(*TRAIN, *flags, status=1)[1])
            self.assertEqual(self.read(name), image)

    def test_a_list_is_not_taken_for_the_csv(self):
        self.configure(train=self.write("net.csv", self.read("train.txt")), backup=".")
        self.assert_refused(TRAIN, "net.csv", "input")

    def test_a_foreign_chart_or_sample_and_an_edited_csv_are_kept(self):
        self.write("chart.png", "another program's")
        self.write("aug_1_0.jpg", "another program's")
        self.darknet(*TRAIN, "-show_imgs")
        self.assertEqual({self.read("chart.1.png"), self.read("aug_1_0.1.jpg")}, {b"another program's"})
        edited = self.read("backup/net.csv").replace(b",", b";")
        self.write("backup/net.csv", edited)
        self.write("net.cfg", detector(max_batches=5))
        self.darknet(*TRAIN, "backup/net_last.weights")
        self.assertEqual((self.read("backup/net.1.csv"), self.files("chart.2.png")), (edited, []))

    def test_names_beside_the_cfg_are_used_or_refused(self):
        self.write("obj.data", "train=train.txt\n")
        self.write("net.names", "red\n")
        self.assert_refused(TRAIN, "net.names", "2 classes")


class Best(RunTest):
    def setUp(self):
        super().setUp()
        self.write("net.cfg", detector(max_batches=400))
        self.darknet(*TRAIN, "-map")
        self.best = self.read("backup/net_best.weights")
        self.assertGreater(self.score("best"), 0.3)
        self.iterations = 400

    def score(self, name):
        output, _ = self.darknet("detector", "map", *TRAIN[2:], f"backup/net_{name}.weights")
        return float(re.search(r"\) = ([\d.]+), or", output)[1])

    def resume(self, *flags, more=1, **options):
        self.iterations += more
        self.write("net.cfg", detector(max_batches=self.iterations, **options))
        return self.darknet(*TRAIN, "backup/net_last.weights", *flags)[1]

    def test_after_other_labels_best_is_the_best_on_those_and_the_old_one_is_kept(self):
        self.lay_out(spoil=lambda line: str(1 - int(line[0])) + line[1:])
        self.resume()  # a run without -map in between must not make the old score count
        old_score = self.score("best")
        self.assertIn(f"It scores {old_score * 100:.2f}%", self.resume("-map", more=99))
        self.assertGreaterEqual(self.score("best"), self.score("final"))
        self.assertGreater(self.score("best"), old_score)
        self.assertEqual(self.read("backup/net_best.1.weights"), self.best)

    def test_it_is_scored_again_once_after_each_change(self):
        changes = (
            lambda: self.configure(valid=self.write("valid.txt", "obj/0.ppm\nobj/1.ppm\n")),
            lambda: self.write("obj/0.ppm", self.samples[2][0]),
            self.forget_records,
        )
        self.assertNotIn("It scores", self.resume("-map"))
        for change in changes:
            change()
            self.assertIn("It scores", self.resume("-map"))
            self.assertNotIn("It scores", self.resume("-map"))
        flags = ["-map"]
        for more in ["-iou_thresh", ".7"], ["-points", "11"], ["-letter_box"], ["-width", "32"]:
            flags += more
            self.assertIn("It scores", self.resume(*flags), more)
        self.assertIn("It scores", self.resume(*flags, height=32))
