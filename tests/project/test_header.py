"""darknet.h as a guest in someone's program: how it compiles, and what its object holds."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import sections

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUILD"])
STB = os.environ["STB"]

# gcc's check of indentation takes as long as all its parsing, and the library's own build has it.
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wno-misleading-indentation"]
IMPLEMENTATION = '#define DARKNET_IMPLEMENTATION\n#include "darknet.h"\n'
STB_FIRST = '#include "stb_image.h"\n#include "stb_image_write.h"\n'


class ToolTest(unittest.TestCase):
    def output_of(self, *command, source=None, cwd=ROOT):
        if not shutil.which(command[0]):
            self.skipTest(f"{command[0]} is not installed")
        done = subprocess.run(command, input=source, cwd=cwd, capture_output=True, encoding="utf-8", check=False)
        self.assertEqual((done.returncode, done.stderr[:3000]), (0, ""))
        return done.stdout


class Compiling(ToolTest):
    def check_quiet(self, compiler, language, standard):
        hosts = {
            "declarations, twice": '#include "darknet.h"\n#include "darknet.h"\n',
            "with stb and the old API, after signal.h": (
                f'#include <signal.h>\n#define DARKNET_LEGACY\n#include "darknet.h"\n{STB_FIRST}{IMPLEMENTATION}'
            ),
            "without stb or threads": f"#define DARKNET_NO_THREADS\n{IMPLEMENTATION}",
        }
        flags = [*WARNINGS, "-x", language, f"-std={standard}", "-fsyntax-only", "-I.", "-isystem", STB]
        for name, source in hosts.items():
            self.output_of(compiler, *flags, "-", source=f'#line 1 "{name}"\n{source}')

    def test_gcc_has_no_warnings_as_c99(self):
        self.check_quiet("gcc", "c", "c99")

    def test_gcc_has_no_warnings_as_cpp(self):
        self.check_quiet("g++", "c++", "c++11")

    def test_clang_has_no_warnings_as_c99(self):
        self.check_quiet("clang", "c", "c99")

    def test_clang_has_no_warnings_as_cpp(self):
        self.check_quiet("clang++", "c++", "c++17")

    def test_mingw_has_no_warnings(self):
        self.check_quiet("x86_64-w64-mingw32-gcc", "c", "c99")

    def check_copy(self, name, prelude):
        with tempfile.TemporaryDirectory() as folder:
            vendor = Path(folder, "source", "vendor")
            vendor.mkdir(parents=True)
            shutil.copy(ROOT / "darknet.h", vendor / name)
            host = f'{prelude}#define DARKNET_IMPLEMENTATION\n#include "vendor/{name}"\n'
            (vendor.parent / "host.c").write_text(host)
            self.output_of("cc", *WARNINGS, "-fsyntax-only", "source/host.c", cwd=folder)

    def test_it_includes_itself_from_a_subfolder(self):
        self.check_copy("darknet.h", "")

    def test_it_can_be_renamed(self):
        self.check_copy("yolo.h", '#define DARKNET_SELF "yolo.h"\n')


@unittest.skipUnless(sys.platform == "linux", "the object's symbols are read as ELF")
class Object(ToolTest):
    def symbols(self):
        """The name, nm's letter and the section of each."""
        lines = self.output_of("nm", "--format=sysv", os.environ["OBJECT"]).splitlines()
        rows = [[field.strip() for field in line.split("|")] for line in lines if "|" in line]
        return [(row[0], row[2], row[6]) for row in rows]

    def test_it_exports_the_api_and_nothing_else(self):
        declared = set(re.findall(r"^DARKNET_API [^(]*?\b(dn_\w+)\(", (ROOT / "darknet.h").read_text(), re.MULTILINE))
        exported = {name for name, letter, _ in self.symbols() if letter.isupper() and letter != "U"}
        self.assertEqual(exported, declared - {"dn_cuda"})

    def test_it_has_no_mutable_global(self):
        # In the built object, a static inside one of our functions looks like one of stb's. So compile without stb.
        flags = ["-x", "c", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-I.", "-o", "-", "-"]
        code = self.output_of("clang", *flags, source=IMPLEMENTATION)
        self.assertRegex(code, r"(?m)^@dn__layer_types = internal constant")
        self.assertEqual(re.findall(r"^(@\S+) = (?:\w+ )*global ", code, re.MULTILINE), [])

    def test_its_writable_sections_hold_nothing_of_ours(self):
        writable = [name for name, _, section in self.symbols() if re.match(r"\.t?(data|bss)(?!\.rel\.ro)", section)]
        self.assertEqual([name for name in writable if "dn_" in name], [])

    def test_it_cannot_exit_print_or_follow_the_locale(self):
        imported = {re.sub(r"^__(isoc\d+_)?|_chk$", "", name) for name, letter, _ in self.symbols() if letter == "U"}
        self.assertIn("fopen", imported)
        ending = {"exit", "_exit", "_Exit", "abort"}
        printing = {"printf", "vprintf", "puts", "putchar", "perror", "stdout", "stderr"}
        local = {"strtod", "strtof", "atof", "sscanf", "setlocale", "strerror"}
        stateful = {"rand", "srand", "strtok", "getenv", "signal"}
        self.assertEqual(imported & (ending | printing | local | stateful), set())


class Sources(ToolTest):
    def test_only_the_default_hooks_use_the_heap(self):
        code = "".join(s.code for s in sections.sections_of("darknet.h") if s.name != "Legacy")  # which is opt-in
        calls = re.findall(r"\b(malloc|calloc|realloc|aligned_alloc|posix_memalign|strdup|mmap|qsort|free)\(", code)
        self.assertEqual(calls, ["malloc", "free"])

    def test_each_section_says_what_it_is_for_and_uses_only_what_it_names_above_it(self):
        self.assertEqual(sections.header_problems() + sections.cuda_problems(), [])

    def test_a_section_that_reaches_down_is_noticed(self):
        first = sections.Section("A", "Says what it is for, at length.", [], 1, "int a(void) { return dn__b(); }")
        second = sections.Section("B", "", ["C"], 1, "static int dn__b(void) { return 1; }")
        wanted = ["A uses dn__b of B", "B does not open with what it is for", "B names C, which is not above it"]
        self.assertEqual(sections.problems_of([first, second], "dn_"), wanted)

    def test_the_contents_list_the_sections_in_order(self):
        for file in "darknet.h", "darknet_cuda.cu":
            contents = re.search(r"CONTENTS(.*?)\*/", (ROOT / file).read_text(), re.DOTALL)[1].replace("*", " ")
            self.assertRegex(" ".join(contents.split()), ".*".join(s.name for s in sections.sections_of(file)))

    def test_the_detect_example_has_under_30_lines(self):
        self.assertLess(len((ROOT / "examples/detect.c").read_text().splitlines()), 30)

    def test_the_cfg_reference_is_up_to_date(self):
        written = (ROOT / "docs/cfg.md").read_text(encoding="utf-8")
        self.assertTrue(written == self.output_of(str(BUILD / "cfg_reference")), "run `make docs`")
