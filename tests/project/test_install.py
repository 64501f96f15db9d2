"""make's switches, and what make install leaves. The library is not built again; from_outside.py does that."""

import ctypes
import os
import re
import shutil
import sys
import unittest

from support.command import DARKNET, REPOSITORY, STB, weights
from support.packages import PackageTest

VERSION = re.search(r'#define DN_VERSION "(.+)"', (REPOSITORY / "darknet.h").read_text())[1]
SERIES = VERSION.rpartition(".")[0]


@unittest.skipUnless(shutil.which("make"), "needs make")
class Switches(PackageTest):
    def test_upstreams_switches_change_no_command_and_say_why(self):
        plain = self.make("-sn", f"BIN={self.folder}")
        for switch in ("OPENCV", "OPENMP", "AVX", "LIBSO", "ZED_CAMERA", "USE_CPP"):
            self.assertIn(f"\n{switch}=0\n", (REPOSITORY / "Makefile").read_text())  # tutorials edit it with sed
            note, _, rest = self.make("-sn", f"BIN={self.folder}", f"{switch}=1").partition("\n")
            self.assertRegex(note, rf"^{switch}=1 changes nothing: \w")
            self.assertEqual(rest, plain)

    def test_legacy_chooses_the_layout(self):
        goal = self.folder / "build/legacy.o"
        for settings, layout in (([], "ALEXEYAB"), (["LEGACY=pjreddie"], "PJREDDIE"), (["LEGACY=hank"], "HANK")):
            self.assertIn(f"-DDARKNET_LEGACY=DN_LEGACY_{layout} ", self.make("-n", *settings, goal))
        self.assertIn("alexeyab, pjreddie or hank", self.make("-n", "LEGACY=other", status=2))

    @unittest.skipUnless(shutil.which("cmake"), "needs cmake")
    def test_cmake_takes_the_same_values(self):
        configure = ("cmake", "-S", REPOSITORY, "-B", "build", f"-DSTB={STB}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
        self.assertIn("-DGPU=1", self.output_of(*configure, "-DLEGACY=hank", "-DDARKNET_TRY_CUDA=ON"))
        self.assertEqual(self.read("build/compile_commands.json").count(b"-DDARKNET_LEGACY=DN_LEGACY_HANK "), 1)
        self.assertIn("alexeyab, pjreddie or hank", self.output_of(*configure, "-DLEGACY=other", status=1))


@unittest.skipUnless(sys.platform == "linux" and shutil.which("make"), "needs Linux and make")
class Install(PackageTest):
    """Installs under DESTDIR, so the files are used where they were not meant to lie."""

    def setUp(self):
        super().setUp()
        if hasattr(ctypes.CDLL(str(DARKNET.with_name("libdarknet.so"))), "dn_cuda"):
            self.skipTest("installs a build for the CPU only")
        self.prefix = self.folder / "stage/opt/yolo"
        self.libraries = self.prefix / "lib"

    def install(self, *settings, goal="install"):
        library = os.environ["OBJECT"]
        built = [f"--old-file={path}" for path in (library, DARKNET, DARKNET.with_name("libdarknet.a"))]
        places = [f"BIN={DARKNET.parent}", f"LIBRARY={library}", f"DESTDIR={self.folder}/stage", "PREFIX=/opt/yolo"]
        self.make(*built, *places, *settings, "CFLAGS=-O0", f"STB={STB}", goal)

    def test_the_command_runs_and_uninstall_leaves_no_file(self):
        self.install()
        self.assertIn(VERSION, self.output_of(self.prefix / "bin/darknet", "version"))
        self.assertTrue((self.prefix / "share/darknet/cfg/builtin.weights").exists())
        self.assertEqual(len(list(self.folder.glob("stage/**/share/darknet/cfg/onnx/yolox.cfg"))), 1)
        self.install(goal="uninstall")
        self.assertEqual(self.installed(self.folder / "stage"), [])

    def write_finder(self, classes):
        """A model that finds one object, of the last class."""
        head = f"[convolutional]\nfilters={classes + 5}\nactivation=linear\n[yolo]\nclasses={classes}\nanchors=1,1\n"
        values = [0, 0, 0, 0, 30] + [-30] * (classes - 1) + [30] + [0] * 3 * (classes + 5)
        self.write("last.cfg", "[net]\nwidth=1\nheight=1\nchannels=3\n" + head)
        return "last.cfg", self.write("last.weights", weights(values))

    def test_the_command_finds_its_class_names_however_it_is_started(self):
        self.install()
        program = self.prefix / "bin/darknet"
        for name, classes, last in ("coco", 80, "toothbrush"), ("voc", 20, "tvmonitor"):
            words = "detector", "test", self.prefix / f"share/darknet/cfg/{name}.data", *self.write_finder(classes)
            self.assertIn(f"{last}: 100%", self.output_of(program, *words, "a.ppm"))
        (self.folder / "link").symlink_to(program)
        self.write("darknet/a folder of that name", "")
        for start in program, "./link", "darknet":
            words = start, "detect", *self.write_finder(80), "a.ppm"
            self.assertIn("toothbrush: 100%", self.output_of(*words, PATH=f"/absent:{self.folder}:{program.parent}"))

    @unittest.skipUnless(shutil.which("pkg-config"), "needs pkg-config")
    def test_pkg_config_links_a_program_to_this_series_only(self):
        self.install("LIBDIR=/opt/yolo/lib/some-triplet")
        self.check_pkg_config(self.libraries / "some-triplet")
        self.assertIn(f"[libdarknet.so.{SERIES}]", self.output_of("readelf", "-d", "shared"))

    @unittest.skipUnless(shutil.which("cmake"), "needs cmake")
    def test_cmake_finds_the_package_unless_it_is_too_old(self):
        self.install()
        lines = f"""
            find_package(darknet {SERIES}.999 QUIET)
            if(darknet_FOUND)
                message(FATAL_ERROR "too old a version was accepted")
            endif()
            find_package(darknet REQUIRED)
            find_package(darknet {VERSION} EXACT REQUIRED)
        """
        self.check_cmake(lines, f"-DCMAKE_PREFIX_PATH={self.prefix}")
