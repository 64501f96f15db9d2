"""Each way to get darknet.h, followed from an empty folder to a detection. `make test-packages` runs this.

Every test compiles the library. Those that use git see the committed HEAD, CMake fetches stb, and pip from PyPI.
"""

import shutil
import sys
import unittest

from support.command import REPOSITORY, STB
from support.packages import PackageTest

URL = REPOSITORY.as_uri()
WITHOUT_STB = f"-DCMAKE_IGNORE_PATH={STB};/usr/include/stb"
SCRIPT = """\
import darknet, sys
assert darknet.__file__.startswith(sys.prefix) and darknet.Network().names[0] == "person"
best = darknet.Network(*sys.argv[1:3]).detect(sys.argv[3])[0]
print(f"class {best.class_id}: {best.score:.0%}")
"""


class Copied(PackageTest):
    def setUp(self):
        super().setUp()
        for path in ("darknet.h", "darknet_cuda.cu", "examples/detect.c", STB / "stb_image.h"):
            shutil.copy(REPOSITORY / path, self.folder)

    def test_the_header_needs_only_stb(self):
        self.output_of("cc", "-O2", "detect.c", "-lm")
        self.assert_detects("./a.out")

    @unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
    def test_the_cuda_file_needs_only_the_header(self):
        """Without a card, the program falls back to the CPU."""
        options = b": NULL, &(dn_options){.backend = dn_cuda(), .fall_back = 1},"
        self.assertIn(b": NULL, NULL,", self.read("detect.c"))
        self.write("detect.c", self.read("detect.c").replace(b": NULL, NULL,", options))
        self.output_of("nvcc", "-O2", "detect.c", "darknet_cuda.cu")
        self.assert_detects("./a.out")


class CMake(PackageTest):
    def test_fetch_content_builds_the_library_alone(self):
        commit = self.output_of("git", "-C", REPOSITORY, "rev-parse", "HEAD").strip()
        lines = f"""
            include(FetchContent)
            FetchContent_Declare(darknet GIT_REPOSITORY "{URL}" GIT_TAG {commit})
            FetchContent_MakeAvailable(darknet)
        """
        self.check_cmake(lines, WITHOUT_STB)
        fetched = self.files("host/build/_deps/darknet-build/stb/*")
        self.assertEqual(fetched, ["stb_image.h", "stb_image_write.h", "stb_truetype.h"])
        objects = {path.name for path in self.folder.glob("host/build/**/*.c.o")}
        self.assertEqual(objects, {"host.c.o", "detect.c.o", "libdarknet.c.o"})

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "needs dpkg-dev")
    def test_the_deb_holds_all_that_make_installs(self):
        self.output_of(
            "cmake", "-S", REPOSITORY, "-B", "build", "-DDARKNET_TESTS=0", "-DDARKNET_EXAMPLES=0", WITHOUT_STB
        )
        self.output_of("cmake", "--build", "build", "--target", "package")
        [package] = self.folder.glob("build/darknet-h_*.deb")
        self.assertIn("libc6", self.output_of("dpkg-deb", "--field", package, "Depends"))
        self.output_of("dpkg-deb", "--extract", package, "root")
        shutil.rmtree(self.folder / "build/stb")  # which was fetched, and does not travel with the package
        prefix = self.folder / "root/usr"
        self.assertIn("90%", self.output_of(prefix / "bin/darknet", "detect", "pets.cfg", "pets.weights", "a.ppm"))
        self.check_pkg_config(prefix / "lib")
        self.check_cmake("find_package(darknet REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.make(
            f"BUILD={self.folder}/own", f"BIN={self.folder}/own", "CFLAGS=-O0", f"PREFIX={self.folder}/made", "install"
        )
        self.assertEqual(self.installed(prefix), self.installed(self.folder / "made"))


class Pip(PackageTest):
    def setUp(self):
        super().setUp()
        self.output_of(sys.executable, "-m", "venv", "venv")

    def test_the_wheel_holds_the_library_and_the_command(self):
        self.output_of("venv/bin/pip", "wheel", "--no-deps", REPOSITORY / "examples/python")
        [wheel] = self.files("darknet_h-*-py3-none-*.whl")
        self.output_of("venv/bin/pip", "install", wheel)
        self.assert_detects("venv/bin/python", "-c", SCRIPT)
        self.assertIn("dog: 90%", self.output_of("venv/bin/darknet", "detect", "pets.cfg", "pets.weights", "a.ppm"))
        self.assertEqual(self.files("venv/share/darknet/cfg/coco.*"), ["coco.data", "coco.names"])

    def test_it_installs_from_git(self):
        self.output_of("venv/bin/pip", "install", f"git+{URL}#subdirectory=examples/python")
        self.assert_detects("venv/bin/python", "-c", SCRIPT)
