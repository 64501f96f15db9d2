"""For the tests of the packages: a user's program, which only links the library, and examples/detect.c as it is."""

import os
import shutil

from support.command import REPOSITORY, CommandTest

SOURCE = """\
#include <darknet.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    dn_net *net;
    dn_image image;
    dn_detections found;
    if (argc != 4 || dn_net_load(&net, argv[1], argv[2], NULL, NULL) || dn_image_load(&image, argv[3], NULL, NULL) ||
        dn_detect(net, &image, NULL, &found, NULL) || !found.count)
        return 1;
    printf("class %d: %.0f%%\\n", found.items[0].class_id, found.items[0].score * 100);
}
"""
PROJECT = """\
cmake_minimum_required(VERSION 3.24)
project(host C)
{}
foreach(program host detect)
    add_executable(${{program}} ${{program}}.c)
    target_link_libraries(${{program}} darknet::darknet)
endforeach()
"""
QUICK_CC = shutil.which("clang") or "cc"  # gcc optimises the kernels even at -O0


class PackageTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("host/host.c", SOURCE)
        shutil.copy(REPOSITORY / "examples/detect.c", self.folder / "host")

    def output_of(self, *words, status=0, **settings):
        """Runs without the settings of the make that runs the tests."""
        own = ("MAKE", "MFLAGS", "BUILD", "BIN", "DARKNET", "PYTHONPATH")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        return "".join(self.run_program(*words, status=status, env={**environment, **settings}))

    def make(self, *words, status=0):
        return self.output_of("make", "-C", REPOSITORY, f"BUILD={self.folder}/build", *words, status=status)

    def installed(self, root):
        return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())

    def assert_detects(self, *program, **settings):
        self.assertIn("class 1: 90%", self.output_of(*program, "pets.cfg", "pets.weights", "a.ppm", **settings))

    def check_pkg_config(self, libraries):
        def flags(*options):
            found = self.output_of("pkg-config", *options, "darknet", PKG_CONFIG_PATH=f"{libraries}/pkgconfig")
            return found.split()

        self.output_of("cc", "host/host.c", *flags("--cflags", "--libs"), "-o", "shared")
        self.assert_detects("./shared", LD_LIBRARY_PATH=str(libraries))
        self.output_of("cc", "-static", "host/host.c", *flags("--static", "--cflags", "--libs"), "-o", "static")
        self.assert_detects("./static")
        self.output_of(QUICK_CC, "host/detect.c", *flags("--cflags", "--libs"), "-o", "detect")
        self.assert_detects("./detect", LD_LIBRARY_PATH=str(libraries))

    def check_cmake(self, lines, *settings):
        """Builds both programs in a project that gets darknet::darknet with these lines."""
        self.write("host/CMakeLists.txt", PROJECT.format(lines))
        self.output_of("cmake", "-S", "host", "-B", "host/build", *settings, CC=QUICK_CC)
        self.output_of("cmake", "--build", "host/build")
        self.assert_detects("host/build/host")
        self.assert_detects("host/build/detect")
