"""Each DARKNET_NO_ switch builds without warnings, removes what it says, and leaves the same detections."""

import os
import platform
import random
import re
import shutil
import sys
import unittest

from support.command import REPOSITORY, CommandTest, noise_ppm

# Prints the instruction sets that load, then the best one's name, then its detections.
HOST = r"""
#include <stdio.h>
#include "darknet.h"

int main(void)
{
    dn_net *net;
    dn_image image;
    dn_detections found;
    for (int isa = DN_ISA_PLAIN; isa <= DN_ISA_AVX512; isa++) {
        if (!dn_net_load(&net, "net.cfg", NULL, &(dn_options){.isa = (dn_isa)isa, .dry_run = 1}, NULL))
            printf("%s ", dn_net_info(net)->device_name);
        dn_net_free(net);
    }
    if (dn_net_load(&net, "net.cfg", NULL, &(dn_options){.random_weights = 1}, NULL) ||
        dn_image_load(&image, "noise.ppm", NULL, NULL) ||
        dn_detect(net, &image, &(dn_detect_options){.threshold = 1e-6f, .nms = DN_NMS_NONE}, &found, NULL))
        return 1;
    printf("\n%s\n", dn_net_info(net)->device_name);
    for (const dn_detection *d = found.items; d < found.items + found.count; d++)
        printf("%d %f %f %f %f %f\n", d->box_id, d->score, d->box.x, d->box.y, d->box.width, d->box.height);
    return 0;
}
"""
# GEMM, Winograd, depthwise and pooling.
CFG = """[net] width=24 height=24 channels=3
[conv] filters=32 size=3 pad=1 activation=leaky [conv] filters=32 size=3 pad=1 activation=mish
[conv] filters=32 groups=32 size=3 pad=1 stride=2 activation=leaky [maxpool] size=2 stride=3
[conv] filters=6 activation=linear [yolo] classes=1 anchors=6,6""".replace(" ", "\n")

# For each switch, patterns of the symbols that it removes. Each must match something in a whole build.
REMOVED = {
    "TRAINING": ["dn_trainer_", "dn_dataset_", "dn_evaluate", "dn_cfg_tailor", "dn_draw_chart", "_backward_portable$"],
    "TOOLS": ["dn_draw$", "dn_pipeline_", "dn_tracker_", "dn_cfg_set", "dn_weights_load"],
    "ONNX": ["dn_export_onnx", "dn__onnx_(?!.*keys$)"],
    "LOW_PRECISION": ["dn_quantize", "dn__low_", "dn__lower_precision"],
    "AVX512": ["_avx512$"],
    "AVX2": ["_avx2$"],
    "NEON": ["_neon$"],
    "PORTABLE": ["_portable$"],
}
FLAGS = ["-Wall", "-Wextra", "-Werror", "-Wno-misleading-indentation", f"-I{REPOSITORY}"]
IMPLEMENTATION = ["-DDARKNET_IMPLEMENTATION", "-x", "c"]
ARM = ["--target=aarch64-linux-gnu"]


def defines(switches):
    return [f"-DDARKNET_NO_{switch}" for switch in switches]


@unittest.skipUnless(
    shutil.which("clang") and sys.platform == "linux" and platform.machine() == "x86_64",
    "needs clang on x86-64 Linux, as gcc optimises the kernels even at -O0",
)
class Switches(CommandTest):
    whole = None  # the result of the build without switches, made once

    def setUp(self):
        super().setUp()
        self.write("host.c", HOST)
        self.write("library.c", '#include "darknet.h"\n')
        self.write("net.cfg", CFG)
        self.write("noise.ppm", noise_ppm(30, 20, random.Random(1)))

    def link_and_run(self, library, target=(), runner=()):
        """The library's symbols, the instruction sets that load, the one that is chosen, and the detections."""
        self.run_program("clang", *target, *FLAGS, "host.c", library, "-static", "-lm", "-pthread", "-o", "host")
        isas, best, *lines = self.run_program(*runner, "./host")[0].splitlines()
        symbols = self.run_program("nm", "--defined-only", "--just-symbols", library)[0].split()
        return symbols, isas.split(), best, sorted([float(word) for word in line.split()] for line in lines)

    def build(self, switches, target=(), runner=()):
        self.run_program("clang", *target, *FLAGS, *defines(switches), *IMPLEMENTATION, "-c", "library.c")
        return self.link_and_run("library.o", target, runner)

    def whole_build(self):
        if not Switches.whole:
            Switches.whole = self.build([])
        return Switches.whole

    def assert_same_detections(self, got):
        wanted = self.whole_build()[3]
        self.assertEqual((len(got), len(wanted)), (16, 16))
        self.assertGreater(len({box[1] for box in wanted}), 8)  # the scores depend on the image
        self.assertLess(max(abs(a - b) for one, other in zip(got, wanted) for a, b in zip(one, other)), 1e-4)

    def assert_removes(self, switches, whole, built):
        for switch, patterns in REMOVED.items():
            for pattern in patterns:
                before, after = (any(re.search(pattern, name) for name in names) for names in (whole[0], built[0]))
                if switch in switches:
                    self.assertFalse(after, f"{pattern} is left")
                elif "PORTABLE" not in switches or "portable" not in pattern:
                    self.assertEqual(after, before, pattern)
        remaining = [isa for isa in whole[1] if isa.upper() not in switches]
        self.assertEqual(built[1:3], (remaining, remaining[-1]))
        self.assert_same_detections(built[3])

    def check(self, *switches):
        self.assert_removes(switches, self.whole_build(), self.build(switches))

    def test_the_whole_build_has_all_that_the_switches_remove(self):
        for pattern in (pattern for switch in REMOVED.keys() - {"NEON"} for pattern in REMOVED[switch]):
            self.assertTrue(any(re.search(pattern, name) for name in self.whole_build()[0]), pattern)
        header = (REPOSITORY / "darknet.h").read_text("utf-8").partition("*/")[0]
        self.assertEqual(set(re.findall(r"DARKNET_NO_(\w+)", header)), {*REMOVED, "THREADS", "STDIO"})

    def test_each_switch_alone_has_no_warnings(self):
        for switch in defines(REMOVED):
            self.run_program("clang", *FLAGS, switch, *IMPLEMENTATION, "-fsyntax-only", "library.c")

    def test_no_training_avx512_or_portable(self):
        self.check("TRAINING", "AVX512", "PORTABLE")

    def test_no_onnx_low_precision_or_avx2(self):
        self.check("ONNX", "LOW_PRECISION", "AVX2")
        # The backward pass of [attention] shares ops with ONNX models.
        sources = [*REPOSITORY.glob("tests/support/*.c"), REPOSITORY / "tests/training/test_gradients.c"]
        flags = [f"-I{REPOSITORY}", "-isystem", os.environ["STB"], "-lm", "-pthread", "-o", "gradients"]
        self.run_program("clang", *map(str, sources), "library.o", *flags)
        self.assertIn("1 passed, 0 failed", self.run_program("./gradients", "through_attention_on_plain")[0])

    def test_all_together(self):
        self.check(*REMOVED)

    @unittest.skipUnless(shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"), "needs ARM's tools")
    def test_no_neon(self):
        """Both builds leave out training and ONNX, for time."""
        whole, built = (self.build(["TRAINING", "ONNX", *more], ARM, ["qemu-aarch64"]) for more in ([], ["NEON"]))
        self.assertTrue(any(name.endswith("_neon") for name in whole[0]))
        self.assertEqual(whole[2], "neon")
        self.assert_removes(["TRAINING", "ONNX", "NEON"], whole, built)

    @unittest.skipUnless(shutil.which("g++"), "needs g++")
    def test_gcc_has_no_warnings_with_all_of_them_as_cpp_and_with_the_old_api(self):
        self.run_program(
            "g++", *FLAGS, *defines(REMOVED), "-DDARKNET_LEGACY", "-DDARKNET_IMPLEMENTATION", "-c", "library.c"
        )
