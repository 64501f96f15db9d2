"""What the Makefile and CMakeLists.txt ask of nvcc, with a stand-in for nvidia-smi. darknet_cuda.cu is not compiled."""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NVCC = shutil.which(os.environ.get("NVCC", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc")

NO_DRIVER = "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 8.0 (100%)"
OWN_ARCH = "ARCH=-gencode arch=compute_86,code=sm_86"


def targets(command):
    return re.findall(r",code=\[?(\w+)", command)


def switches(command):
    return sorted(re.findall(r"-DDARKNET_(CUBLAS|CUDNN|HALF)\b", command))


@unittest.skipUnless(NVCC and shutil.which("make"), "needs nvcc and make")
class BuildTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.known = self.output_of(NVCC, "--list-gpu-code").split()
        self.hopper = "sm_90a" if "sm_90a" in self.output_of(NVCC, "--help") else "sm_90"
        self.cards(NO_DRIVER, status=18)

    def output_of(self, *command):
        """Runs without the settings of the make that runs the tests."""
        environment = {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}", "CUDA_HOME": "another-toolkit"}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def script(self, name, text):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def cards(self, report, status=0):
        self.script("nvidia-smi", f"cat <<'END'\n{report}\nEND\nexit {status}")

    def make(self, *settings, nvcc=NVCC):
        """The command that would compile darknet_cuda.cu."""
        goal = self.folder / "darknet_cuda.o"
        lines = self.output_of("make", "-sn", "GPU=1", f"NVCC={nvcc}", f"BUILD={self.folder}", *settings, goal)
        return lines.splitlines()[-1]

    def major_targets(self):
        jetsons = (72, 87, 101, 110) if platform.machine() == "aarch64" else ()
        cards = [
            card for card in sorted((50, 60, 61, 70, 75, 80, 90, 100, 120, *jetsons)) if f"sm_{card}" in self.known
        ]
        portable = [f"compute_{cards[0]}", f"compute_{cards[-1]}"]
        return [self.hopper if card == 90 else f"sm_{card}" for card in cards] + portable


class Make(BuildTest):
    def test_each_kind_of_card_is_built_once_with_ptx_for_the_oldest_and_the_newest(self):
        self.cards("8.6\n7.5\n8.6")
        self.assertEqual(targets(self.make()), ["sm_75", "sm_86", "compute_75", "compute_86"])

    def test_a_card_with_three_digits_is_the_newest(self):
        if "sm_120" not in self.known:
            self.skipTest("needs CUDA 12.8")
        self.cards("12.0\n8.6")
        self.assertEqual(targets(self.make()), ["sm_86", "sm_120", "compute_86", "compute_120"])

    def test_an_h100_gets_its_own_instructions_and_portable_ptx(self):
        if "sm_90" not in self.known:
            self.skipTest("needs CUDA 11.8")
        self.cards("9.0")
        self.assertEqual(targets(self.make()), [self.hopper, "compute_90"])

    def test_a_failure_of_nvidia_smi_gives_the_major_kinds(self):
        self.assertEqual(targets(self.make()), self.major_targets())

    def test_a_card_newer_than_nvcc_gives_the_major_kinds(self):
        self.cards("99.0")
        self.assertEqual(targets(self.make()), self.major_targets())

    def test_a_card_older_than_nvcc_stops_the_build_unless_there_is_another(self):
        if "sm_61" in self.known:
            self.skipTest("needs CUDA 13")
        self.cards("6.1")
        with self.assertRaisesRegex(AssertionError, "6.1; that needs CUDA 12"):
            self.make()
        self.cards("6.1\n8.6")
        self.assertEqual(targets(self.make()), ["sm_86", "compute_86"])

    def test_a_jetson_is_known_by_its_device_tree(self):
        self.make()
        chips = self.folder / "compatible"
        chips.write_bytes(b"nvidia,p3767-0005\0nvidia,tegra234\0")
        self.assertEqual(
            targets(self.output_of(self.folder / "gpu_architectures", NVCC, chips)), ["sm_87", "compute_87"]
        )
        chips.write_bytes(b"nvidia,jetson-nano\0nvidia,tegra210\0")
        with self.assertRaisesRegex(AssertionError, "CUDA 10.2"):
            self.output_of(self.folder / "gpu_architectures", NVCC, chips)

    def test_arch_overrides_the_cards(self):
        self.cards("7.5")
        self.assertEqual(targets(self.make(OWN_ARCH)), ["sm_86"])

    def test_the_three_builds_define_their_switches(self):
        self.assertEqual(switches(self.make()), ["CUBLAS"])
        self.assertEqual(switches(self.make("CUBLAS=0")), [])
        self.assertEqual(switches(self.make("CUDNN=1")), ["CUBLAS", "CUDNN"])
        self.assertEqual(switches(self.make("CUDNN_HALF=1")), ["CUBLAS", "CUDNN", "HALF"])

    def test_another_toolkit_in_the_environment_is_not_mixed_in(self):
        self.assertNotIn("another-toolkit", self.make("CUDNN=1"))

    def test_the_toolkit_is_found_behind_a_script(self):
        script = self.script("wrapper", f'exec "{NVCC}" "$@"')
        self.assertEqual(self.make("CUDNN=1", nvcc=script).split()[1:], self.make("CUDNN=1").split()[1:])


@unittest.skipUnless(shutil.which("cmake"), "needs cmake")
class CMake(BuildTest):
    def cmake(self, *settings):
        """The command that would compile darknet_cuda.cu. As in CMake, settings last from one call to the next."""
        unused = [f"{name}={self.folder}" for name in ("STB", "CUDNN_INCLUDE")] + ["CUDNN_LIBRARY=cudnn"]
        settings = ["GPU=1", "CMAKE_EXPORT_COMPILE_COMMANDS=1", f"CMAKE_CUDA_COMPILER={NVCC}", *unused, *settings]
        self.output_of("cmake", "-B", self.folder / "build", *(f"-D{setting}" for setting in settings))
        entries = json.loads((self.folder / "build/compile_commands.json").read_text())
        return next(entry["command"] for entry in entries if entry["file"].endswith(".cu"))

    def test_it_chooses_as_make_does(self):
        self.assertEqual(targets(self.cmake()), self.major_targets())
        for report in ("9.0", "12.0\n7.5\n8.6\n7.5", "99.0"):
            self.cards(report)
            self.assertEqual(targets(self.cmake()), targets(self.make()))
        self.assertEqual(targets(self.cmake("CMAKE_CUDA_ARCHITECTURES=80-real")), ["sm_80"])
        self.assertEqual(targets(self.cmake(OWN_ARCH)), ["sm_86"])
        for setting in ("CUDNN=0", "CUDNN=1", "CUDNN_HALF=1"):
            self.assertEqual(switches(self.cmake(setting)), switches(self.make(setting)))
