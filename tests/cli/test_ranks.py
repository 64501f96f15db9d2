"""The command on several ranks: as threads with -gpus, and as MPI's processes."""

import os
import random
import shutil
import signal
import struct
import subprocess
import time
import unittest
from pathlib import Path

from support.command import BUILD, DARKNET, SPOTTER_CFG, CommandTest, noise_ppm, spots, spotter_weights, without_times

WITH_MPI = BUILD / "darknet_mpi"
CFG = """[net]\nwidth=16\nheight=16\nchannels=3\nbatch=8\nsubdivisions={}\nmax_batches={}\nlearning_rate=.002\nmosaic=1
[convolutional]\nfilters=8\nsize=4\nstride=4\nbatch_normalize=1\nactivation=mish
[convolutional]\nfilters=7\nactivation=linear
[yolo]\nclasses=2\nanchors=6,6\n"""
TRAIN = ("detector", "train", "set.data", "net.cfg", "-nogpu")


def floats_of(file):
    return struct.unpack_from(f"<{len(file) // 4 - 5}f", file, 20)


class Ranks:
    """What holds for both kinds. `launch` gives the words that start a command on so many."""

    def setUp(self):
        super().setUp()
        rng = random.Random(1)
        for i in range(9):
            self.write(f"set/{i}.ppm", noise_ppm(20, 20, rng))
            self.write(f"set/{i}.txt", f"{i % 2} .{3 + i % 4} .5 .4 .4\n")
        self.write("set.txt", "".join(f"set/{i}.ppm\n" for i in range(9)))
        self.write("set.data", "train=set.txt\nvalid=set.txt\nnames=pets.names\n")

    def together(self, count, *words, **options):
        return self.run_program(*self.launch(count, *words), **options)

    def assert_near(self, name, wanted):
        got = self.read(name)
        self.assertEqual((got[:20], len(got)), (wanted[:20], len(wanted)))
        self.assertLess(max(abs(a - b) for a, b in zip(floats_of(got), floats_of(wanted))), 1e-4)

    def test_two_ranks_give_the_weights_of_two_subdivisions_and_speak_once(self):
        self.write("net.cfg", CFG.format(2, 20) + "colour=red\n")
        alone, _ = self.darknet(*TRAIN, "-map")
        wanted = self.read("backup/net_final.weights")
        shutil.rmtree(self.folder / "backup")
        self.write("net.cfg", CFG.format(1, 20) + "colour=red\n")
        output, errors = self.together(2, *TRAIN, "-map")
        self.assert_near("backup/net_final.weights", wanted)
        self.assertEqual((output.count("\n"), errors.count("colour")), (alone.count("\n") + 1, 1))
        self.assert_has(output, "Shared by 2 ranks", "subdivisions 2")

    def test_map_and_a_folder_give_what_one_rank_gives(self):
        self.write("spot.cfg", SPOTTER_CFG)
        self.write("spot.weights", spotter_weights())
        self.write("spot.names", "spot\n")
        for i in range(7):
            self.write(f"spots/{i}.ppm", spots(64, 64, [(4 + 6 * i, 8), (8, 44)][: i % 3]) if i != 4 else "broken")
            self.write(f"spots/{i}.txt", f"0 {(8 + 6 * i) / 64} .1875 .15 .15\n")
        self.write("spots.txt", "".join(f"spots/{i}.ppm\n" for i in range(7)))
        self.write("spot.data", "valid=spots.txt\nnames=spot.names\n")
        model = ("spot.data", "spot.cfg", "spot.weights", "-nogpu")
        for words, outputs in [
            (("detector", "map", *model, "-coco"), []),
            (("detector", "test", *model, "spots", "-ext_output", "-out", "a.json"), ["a.json", "predictions/5.ppm"]),
            (("detect", *model[1:], "spots", "-ext_output", "-dont_draw", "-out", "a.csv"), ["a.csv"]),
        ]:
            wanted, _ = self.darknet(*words, status=1)
            files = [self.read(name) for name in outputs]
            for name in outputs:
                (self.folder / name).unlink()
            output, errors = self.together(3, *words, status=1)
            self.assertEqual((without_times(output), [self.read(name) for name in outputs]), (wanted, files))
            self.assertEqual(errors.count("spots/4.ppm"), 1)

    def test_a_mistake_that_all_meet_is_told_once(self):
        self.write("net.cfg", CFG.format(1, 20).replace("filters=7", "filters=8"))
        self.assertEqual(self.together(2, *TRAIN, status=1)[1].count("set filters=7"), 1)
        self.write("net.cfg", CFG.format(1, 20))
        self.assertEqual(self.together(3, *TRAIN, status=1)[1].count("use batch=9"), 1)

    def test_an_earlier_run_is_moved_aside_and_best_is_scored_again(self):
        self.write("net.cfg", CFG.format(1, 3))
        self.together(2, *TRAIN, "-map")
        first = self.read("backup/net_final.weights")
        self.assertEqual(self.together(2, *TRAIN, "-map", "-seed", "2")[1].count("now in backup/net_run1."), 1)
        self.assertEqual((self.read("backup/net_run1/net_final.weights"), self.files("backup/*run2")), (first, []))
        self.write("net.cfg", CFG.format(1, 6))
        self.write("set/0.txt", "")
        self.assertEqual(self.together(2, *TRAIN, "-map", "backup/net_last.weights")[1].count("It scores"), 1)

    def test_another_command_runs_once(self):
        output, errors = self.together(2, "ops", "pets.cfg")
        self.assertEqual(output, self.darknet("ops", "pets.cfg")[0])
        self.assertIn("`ops` is not shared out", errors)

    def start_endless_run(self):
        self.write("net.cfg", CFG.format(1, 10**8))
        job = subprocess.Popen(
            self.launch(2, *TRAIN), cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.addCleanup(job.kill)
        while not (line := job.stdout.readline()).lstrip().startswith("5:"):
            self.assertTrue(line)
        return job

    def assert_resumes(self, count):
        iteration = struct.unpack_from("<Q", self.read("backup/net_last.weights"), 12)[0] // 8
        self.assertGreaterEqual(iteration, 5)
        self.write("net.cfg", CFG.format(1, iteration + 3))
        words = (*TRAIN, "backup/net_last.weights")
        output, errors = self.together(count, *words) if count > 1 else self.darknet(*words)
        self.assert_has(output, f"From iteration {iteration} ")
        self.assertNotIn(".state", errors)


class Threads(Ranks, CommandTest):
    def launch(self, count, *words):
        return [DARKNET, *words, "-gpus", ",".join(["-1"] * count)]

    def test_a_signal_saves_and_ends_all(self):
        job = self.start_endless_run()
        self.assertEqual(self.together(2, *TRAIN, status=1)[1].count("another training run"), 1)
        job.terminate()
        self.assertIn("To resume", job.communicate(timeout=60)[0])
        self.assertEqual(job.returncode, 128 + signal.SIGTERM)
        self.assert_resumes(4)

    def test_a_failure_of_one_rank_is_told_under_its_number(self):
        self.write("net.cfg", CFG.format(1, 20))
        self.assert_refused([*TRAIN[:-1], "-gpus", "-1,999"], "rank 1: ", "GPU")
        self.assert_refused([*TRAIN, "-gpus", "0"], "-gpus names a GPU")


@unittest.skipUnless(WITH_MPI.exists() and shutil.which("mpirun") and Path("/proc/self").exists(), "no MPI")
class Processes(Ranks, CommandTest):
    MPIRUN = (
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "pml",
        "ob1",
    )

    def launch(self, count, *words):
        return [*self.MPIRUN, "-n", str(count), WITH_MPI, *words]

    def process_of(self, job, rank):
        for task in Path(f"/proc/{job.pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                if f"OMPI_COMM_WORLD_RANK={rank}\0".encode() in Path(f"/proc/{child}/environ").read_bytes():
                    return int(child)
        self.fail(f"there is no rank {rank}")

    def test_a_killed_rank_ends_the_job_with_a_checkpoint(self):
        job = self.start_endless_run()
        os.kill(self.process_of(job, 1), signal.SIGKILL)
        output, _ = job.communicate(timeout=60)
        self.assertNotEqual(job.returncode, 0)
        self.assert_has(output, "may have died", "To resume")
        self.assert_resumes(1)

    def test_a_signal_to_rank_0_or_to_the_launcher_saves(self):
        for to_launcher in False, True:
            shutil.rmtree(self.folder / "backup", ignore_errors=True)
            job = self.start_endless_run()
            os.kill(job.pid if to_launcher else self.process_of(job, 0), signal.SIGTERM)
            output, _ = job.communicate(timeout=60)
            self.assertTrue(to_launcher or ("mpirun -n 2 " in output and "momentum" not in output), output[-999:])
            self.assert_resumes(1)

    def test_the_job_also_ends_when_rank_0_is_killed(self):
        job = self.start_endless_run()
        follower = Path(f"/proc/{self.process_of(job, 1)}/environ")
        os.kill(self.process_of(job, 0), signal.SIGKILL)
        job.communicate(timeout=60)
        self.assertNotEqual(job.returncode, 0)
        for _ in range(600):
            try:
                if not follower.read_bytes():
                    return
            except OSError:
                return
            time.sleep(0.1)
        self.fail("rank 1 lives on")

    def test_ranks_with_other_files_are_refused(self):
        self.write("net.cfg", CFG.format(1, 20))
        self.write("other.cfg", CFG.format(1, 21))
        self.write("other.data", "train=other.txt\nnames=pets.names\n")
        self.write("other.txt", "set/1.ppm\nset/2.ppm\n")
        for data, cfg, subject in [("set.data", "other.cfg", "cfg"), ("other.data", "net.cfg", "images or labels")]:
            second = (":", "-n", "1", WITH_MPI, *TRAIN[:2], data, cfg, "-nogpu")
            self.assertEqual(self.together(1, *TRAIN, *second, status=1)[1].count(f"differ in their {subject}"), 1)
        self.write("unlike.data", "train=set.txt\nvalid=other.txt\nnames=pets.names\n")
        for data, flags in [("unlike.data", ["-map"]), ("set.data", [])]:
            second = (":", "-n", "1", WITH_MPI, *TRAIN[:2], data, *TRAIN[3:], *flags)
            errors = self.together(1, *TRAIN, "-map", *second, status=1)[1]
            self.assertEqual(errors.count("rank 1: its images to evaluate are not rank 0's"), 1)
        self.assertEqual(self.files("backup/*"), [])

    def test_a_warning_that_only_a_follower_has_is_told_under_its_number(self):
        self.write("net.cfg", CFG.format(1, 2) + "colour=red\n")
        _, errors = self.together(1, *TRAIN, ":", "-n", "1", WITH_MPI, *TRAIN, "-batch", "4")
        self.assertEqual((errors.count("warning: rank 1: -batch has no effect"), errors.count("colour")), (1, 1))


class WithoutMpi(CommandTest):
    def test_training_under_a_launcher_is_refused(self):
        _, errors = self.darknet(*TRAIN, env={**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}, status=1)
        self.assertIn("make MPI=1", errors)

    def test_detecting_under_a_launcher_is_warned_of(self):
        environment = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}
        self.assertIn("make MPI=1", self.darknet("detect", "pets.cfg", "pets.weights", "a.ppm", env=environment)[1])
