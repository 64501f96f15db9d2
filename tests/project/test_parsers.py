"""A command that was built without its parsers names the package that a file needs."""

import shutil
import unittest

from support.command import BUILD, REPOSITORY, STB
from support.exports import ExportTest

READERS = ("data_yaml", "json", "coco", "labelme", "voc")


@unittest.skipUnless((BUILD / "cli/main.o").exists() and shutil.which("cc"), "needs the objects that make builds")
class WithoutParsers(ExportTest):
    def test_each_format_names_its_package_and_label_files_still_work(self):
        if any(BUILD.glob("darknet_cuda.o")):
            self.skipTest("needs a build for the CPU")
        sources = [REPOSITORY / f"examples/cli/support/datasets/{name}.c" for name in READERS]
        others = (path.relative_to(REPOSITORY / "examples") for path in REPOSITORY.glob("examples/cli/**/*.c"))
        objects = [BUILD / path.with_suffix(".o") for path in others if path.stem not in (*READERS, "mpi", "jpeg")]
        objects += [BUILD / "cli/builtin.o", BUILD / "cli/cfgs.o", BUILD / "cli/page.o"]
        sources += [REPOSITORY / "examples/cli/support" / name for name in ("training/mpi.c", "images/jpeg.c")]
        options = "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}", f"-I{STB}", "-lm", "-pthread"
        self.run_program("cc", *sources, *objects, BUILD / "libdarknet.o", *options, "-o", "bare")
        for write, package in (
            (self.write_voc, "libexpat1-dev"),
            (self.write_coco, "libcjson-dev"),
            (self.write_yolo, "libyaml-dev"),
        ):
            shutil.rmtree(self.folder / "set", ignore_errors=True)
            write()
            self.assertIn(package, self.run_program("./bare", "init", "set", status=1)[1])
        (self.folder / "set/data.yaml").unlink()
        self.run_program("./bare", "init", "set")
