"""The header inside programs that have set up stb, signals or the locale in their own way."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.command import DETECTOR_CFG, REPOSITORY, STB, CommandTest

# `host copy FROM TO FLIPS` converts an image, and `host detect CFG WEIGHTS IMAGE` prints the boxes' widths.
HOST = r"""
#include <locale.h>
#ifndef NO_STB
#define STB_IMAGE_IMPLEMENTATION
#include "stb_image.h"
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include "stb_image_write.h"
#endif
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

int main(int argc, char **argv)
{
    dn_image image = {0};
    dn_net *net = NULL;
    dn_detections found = {0};
    dn_error error = {DN_OK, ""};
    int failed;
    setlocale(LC_ALL, "");
    if (!strcmp(argv[1], "copy")) {
#ifndef NO_STB
        stbi_set_flip_vertically_on_load(strstr(argv[4], "load") != NULL);
        stbi_flip_vertically_on_write(strstr(argv[4], "write") != NULL);
#endif
        failed = dn_image_load(&image, argv[2], NULL, &error) || dn_image_save(&image, argv[3], NULL, &error);
    } else {
        failed = dn_net_load(&net, argv[2], argv[3], NULL, &error) || dn_image_load(&image, argv[4], NULL, &error) ||
                 dn_detect(net, &image, NULL, &found, &error);
    }
    for (int i = 0; i < found.count; i++)
        printf("%.3f ", found.items[i].box.width);
    fputs(error.message, stderr);
    dn_image_free(&image);
    dn_net_free(net);
    return failed;
}
"""
# Fails if a thread of the library takes a signal that the main thread blocks. The library is compiled apart.
SIGNAL_HOST = r"""
#include "darknet.h"
#include <signal.h>
#include <unistd.h>

int main(void)
{
    dn_net *net;
    sigset_t terminate, old;
    if (dn_net_load(&net, "wide.cfg", NULL, &(dn_options){.threads = 3, .oversubscribe = 1, .random_weights = 1}, NULL))
        return 1;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_BLOCK, &terminate, &old);
    kill(getpid(), SIGTERM);
    usleep(100000);
    int failed = dn_net_info(net)->threads != 3 || sigismember(&old, SIGTERM);
    dn_net_free(net);
    return failed;
}
"""
UNUSED_PARTS = [f"-DDARKNET_NO_{part}" for part in ("TRAINING", "ONNX", "AVX512", "AVX2")]  # left out for time
HEADER = b"P6\n8 16\n255\n"
DARK_ABOVE_LIGHT = HEADER + bytes([30] * 192 + [220] * 192)
DECIMAL_COMMA = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3;3\nEND LC_NUMERIC\n'


class Hosts(CommandTest):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.programs = Path(scratch.name)
        (cls.programs / "host.c").write_text(HOST)

    def host(self, switch="WHOLE_STB"):
        """The program with a macro defined. Each is compiled once."""
        program = self.programs / switch
        if not program.exists():
            flags = ["-O0", "-w", *UNUSED_PARTS, f"-D{switch}", f"-I{REPOSITORY}", f"-I{STB}", "-o", program]
            self.run_program(shutil.which("clang") or "cc", *flags, self.programs / "host.c", "-lm", "-pthread")
        return program

    def copy(self, host, source, target, flips="none", status=0):
        return self.run_program(host, "copy", source, target, flips, status=status)[1]

    def assert_loads_upright(self, host, image, flips):
        self.copy(host, image, "loaded.ppm", flips)
        loaded = self.read("loaded.ppm")
        self.assertEqual(len(loaded), len(DARK_ABOVE_LIGHT))
        self.assertLess(max(abs(b - DARK_ABOVE_LIGHT[i]) for i, b in enumerate(loaded)), 4, f"{image}, flips: {flips}")

    def upright(self, extension, flips="none"):
        self.copy(self.host(), self.write("upright.ppm", DARK_ABOVE_LIGHT), f"saved.{extension}", flips)
        return f"saved.{extension}"

    def test_without_stb_ppm_works(self):
        host = self.host("NO_STB")
        self.assert_loads_upright(host, self.write("upright.ppm", DARK_ABOVE_LIGHT), "none")
        self.assertEqual(self.run_program(host, "detect", "pets.cfg", "pets.weights", "a.ppm")[0].count(" "), 3)

    def test_without_stb_other_formats_name_the_missing_lines(self):
        host = self.host("NO_STB")
        errors = self.copy(host, self.upright("jpg"), "b.ppm", status=1)
        self.assert_has(errors, "saved.jpg", "JPEG", "#define STB_IMAGE_IMPLEMENTATION", '#include "stb_image.h"')
        errors = self.copy(host, "a.ppm", "b.png", status=1)
        self.assert_has(errors, "b.png", "#define STB_IMAGE_WRITE_IMPLEMENTATION", '#include "stb_image_write.h"')

    def test_images_stay_upright_when_the_host_flips_its_own(self):
        for extension in "jpg", "png", "bmp", "ppm":
            self.assert_loads_upright(self.host(), self.upright(extension), "load")
            self.assert_loads_upright(self.host(), self.upright(extension, "write"), "none")

    def test_images_stay_upright_in_an_stb_with_one_format(self):
        for switch, extension in ("STBI_ONLY_JPEG", "jpg"), ("STBI_ONLY_PNG", "png"):
            for flips in "none", "load":
                self.assert_loads_upright(self.host(switch), self.upright(extension), flips)

    def test_a_format_that_the_host_left_out_of_stb_is_named(self):
        for switch, extension, kind in ("STBI_ONLY_JPEG", "png", "PNG"), ("STBI_ONLY_PNG", "jpg", "JPEG"):
            errors = self.copy(self.host(switch), self.upright(extension), "b.ppm", status=1)
            self.assert_has(errors, f"saved.{extension}", f"a {kind} image", "STBI_ONLY_")

    def test_worker_threads_block_signals_in_a_strict_c99_build(self):
        """-std=c99 without -pthread hides the declarations of signal masks."""
        self.write("wide.cfg", "[net]\nwidth=256\nheight=256\nchannels=3\n[convolutional]\nfilters=64\nsize=3\n")
        self.write("library.c", '#define DARKNET_IMPLEMENTATION\n#include "darknet.h"\n')
        compiler = [shutil.which("clang") or "cc", f"-I{REPOSITORY}"]
        self.run_program(*compiler, *UNUSED_PARTS, "-std=c99", "-c", "library.c")
        self.run_program(*compiler, self.write("host.c", SIGNAL_HOST), "library.o", "-lm", "-pthread", "-o", "host")
        self.run_program("./host")

    def test_a_decimal_comma_locale_changes_no_number_in_a_cfg(self):
        if shutil.which("localedef"):  # it complains of the categories that are left out, and goes on
            words = ["localedef", "-c", "-i", f"./{self.write('comma.txt', DECIMAL_COMMA)}", self.folder / "comma"]
            subprocess.run(words, cwd=self.folder, capture_output=True, check=False)
        self.write("pets.cfg", DETECTOR_CFG.replace("1,2,", "1.5,2,"))
        for env in {"LOCPATH": str(self.folder), "LC_NUMERIC": "comma"}, {"LC_NUMERIC": "de_DE.UTF-8"}:
            env["PATH"] = os.environ["PATH"]
            output, _ = self.run_program(self.host(), "detect", "pets.cfg", "pets.weights", "a.ppm", env=env)
            if "," in output:
                self.assertEqual(output, "0,375 0,625 0,375 ")
                return
        self.skipTest("no locale with a decimal comma can be had")
