"""Every sample of the docs runs, on tiny stand-ins for its files. Those that build or install are run elsewhere."""

import importlib.util
import os
import re
import shutil
import sys
import unittest

from support.command import DARKNET, REPOSITORY, STB, weights
from support.doc_samples import NET, SAMPLES, SampleTest, sample_with

# What a command or a sample starts with, and the file that runs it, with a text that shows as much.
ELSEWHERE = {
    "./darknet get yolov4-tiny": ("tests/cli/test_get.py", '"get", "yolov4-tiny"'),
    "./darknet detect yolov4-tiny ": ("tests/cli/test_get.py", '"detect", "yolov4-tiny"'),
    "make demo": (".ci/run", " demo"),
    "make test": (".ci/run", " test\n"),
    "make GPU=1": (".ci/run", "build GPU=1"),
    "make web": ("tests/platforms.py", "web"),
    "make LEGACY=": ("tests/project/test_install.py", "LEGACY="),
    "make install": ("tests/project/test_install.py", '"install"'),
    "make && sudo make install": ("tests/project/test_install.py", '"install"'),
    "make   ": ("tests/tests.mk", "test-programs: all"),
    "cc app.c $(pkg-config": ("tests/support/packages.py", "pkg-config"),
    "find_package": ("tests/project/test_install.py", "find_package"),
    "cc -O2 app.c": ("tests/from_outside.py", '"cc"'),
    "nvcc": ("tests/from_outside.py", "darknet_cuda.cu"),
    "cmake -": ("tests/from_outside.py", '"package"'),
    "sudo apt install": ("tests/from_outside.py", ".deb"),
    "include(FetchContent)": ("tests/from_outside.py", "FetchContent_Declare"),
    "pip ": ("tests/from_outside.py", "class Pip"),
}
CC = shutil.which("clang") or "cc"  # gcc optimises the kernels even at -O0
FRAGMENT = """#include <stdio.h>
#include "darknet.h"
{includes}
static float inputs[1000], targets[1000], planes[1000], targets_of_layer_10[1000], deltas[1000];
#define fill_batch(inputs, targets)
int main(void)
{{
    dn_net *net;
    dn_trainer *trainer;
    dn_image image, frames[2];
    dn_detections found;
    dn_error error;
    int frame_count = 2, status = dn_net_load(&net, "yolo.cfg", "yolo.weights", NULL, 0);
    status |= dn_image_load(&image, "dog.jpg", NULL, 0);
    frames[0] = frames[1] = image;
    {{ {code}
    return status; }}
}}
"""


def samples_in(*languages):
    return [sample for sample in SAMPLES if sample.language in languages]


def commands_of(sample):
    return [sample.text] if sample.language != "sh" else sample.text.replace("\\\n", "").splitlines()


def is_elsewhere(command):
    return command.startswith(tuple(ELSEWHERE))


class Samples(SampleTest):
    def test_every_block_is_in_a_language_that_is_run_or_is_output(self):
        self.assertEqual({s.language for s in SAMPLES}, {"sh", "bash", "c", "python", "ini", "text", "cmake", ""})
        self.assertTrue(all(is_elsewhere(sample.text) for sample in samples_in("cmake")))

    def test_what_builds_or_installs_is_run_elsewhere(self):
        for start, (file, sign) in ELSEWHERE.items():
            self.assertIn(sign, (REPOSITORY / file).read_text(), start)

    def run_commands(self, wanted):
        environment = {**os.environ, "PATH": f"{self.folder}/bin{os.pathsep}{os.environ['PATH']}"}
        for sample in samples_in("sh", "bash"):
            for command in commands_of(sample):
                if command.startswith("./darknet init"):
                    shutil.rmtree(self.folder / "mine", ignore_errors=True)
                if "mine/backup/obj_last.weights" in command and wanted(command):  # that run has finished: extend it
                    self.write("mine/obj.cfg", self.read("mine/obj.cfg").replace(b"max_batches=2", b"max_batches=3"))
                if command.startswith("./darknet partial"):
                    (self.folder / command.split()[4]).unlink(missing_ok=True)
                if wanted(command) and not is_elsewhere(command):
                    with self.subTest(page=sample.page, command=command):
                        self.run_program("bash", "-ec", command, env=environment)
            self.write_models()

    def test_the_commands_succeed(self):
        self.run_commands(lambda command: not re.search(r"\.mp4|-c 0", command))

    @unittest.skipUnless(shutil.which("ffmpeg"), "needs ffmpeg")
    def test_the_commands_for_video_succeed(self):
        self.write_video()
        self.run_commands(lambda command: re.search(r"\.mp4|-c 0", command))

    def compile_and_run(self, source, *words):
        self.run_program(
            CC, "-w", "-I.", f"-I{REPOSITORY}", f"-I{STB}", self.write("app.c", source), *words, "-lm", "-pthread"
        )
        output, errors = self.run_program("./a.out")
        self.assertEqual(errors, "")
        return output

    def test_the_c_samples_succeed(self):
        self.darknet("embed", "obj.cfg", "obj.weights", "model.h", "-names", "obj.names")
        for sample in (s for s in samples_in("c") if s.page != "architecture.md"):
            with self.subTest(sample):
                self.write("mine.cfg", self.read("pets.cfg" if "fill_batch" in sample.text else "yolo.cfg"))
                includes = "".join(re.findall(r"#include.*\n", sample.text))
                fragment = FRAGMENT.format(includes=includes, code=sample.text.replace(includes, ""))
                if "int main" in sample.text:
                    self.assertIn("class 0: 2", self.compile_and_run(sample.text))
                else:
                    self.compile_and_run(fragment, os.environ["OBJECT"])

    def test_the_new_layer_runs(self):
        header = (REPOSITORY / "darknet.h").read_text("utf-8")
        table, layers = "dn__layer_types[] = {\n", "/* -- Layers with several inputs -- */"
        self.assertEqual((header.count(table), header.count(layers)), (1, 1))
        header = header.replace(table, table + sample_with('{"glu"')).replace(layers, sample_with("dn__glu_keys[]"))
        self.write("darknet.h", header)
        self.write("glu.cfg", "[net]\ninputs=2\n[glu]\nactivation=relu\n")
        program = """#define DARKNET_IMPLEMENTATION
        #include "darknet.h"
        int main(void) {
            dn_net *net;
            float values[] = {3, 5};
            return dn_net_load(&net, "glu.cfg", "colours.weights", 0, 0) || dn_forward(net, values, 1, 0) ||
                   dn_net_read(net, 0, values, 1, 0) || values[0] != 15;
        }"""
        self.compile_and_run(program)

    @unittest.skipUnless(importlib.util.find_spec("numpy") and shutil.which("ffmpeg"), "needs numpy and ffmpeg")
    def test_the_python_samples_succeed(self):
        self.write_video()
        start = "import numpy\nframe = array = numpy.zeros((9, 9, 3), 'uint8')\nleft, top, right, bottom = 1, 2, 7, 8\n"
        script = start + "".join(sample.text for sample in samples_in("python")).replace(", gpu=0", "")
        library, module = DARKNET.with_name("libdarknet.so"), REPOSITORY / "examples/python"
        environment = {**os.environ, "DARKNET_LIBRARY": str(library), "PYTHONPATH": str(module)}
        self.run_program(sys.executable, self.write("all.py", script), env=environment)
        self.assertEqual(self.files("my_last.weights") + self.files("out.jpg"), ["my_last.weights", "out.jpg"])

    def test_the_cfg_and_the_tree_load(self):
        """The other two files are the stand-ins' .data files."""
        self.assertEqual(len(samples_in("ini", "text")), 4)
        self.assertIn("416 x   32", self.darknet("info", self.write("a.cfg", sample_with("[net]")))[0])
        self.write("a.tree", sample_with("animal -1"))
        self.write("a.cfg", NET + "[connected]\noutput=4\n[softmax]\ntree=a.tree\n")
        self.darknet("info", "a.cfg", self.write("a.weights", weights([0] * 4 * 193)))


class Links(unittest.TestCase):
    def test_every_link_and_every_private_name_leads_somewhere(self):
        header = (REPOSITORY / "darknet.h").read_text("utf-8")
        for page in REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"):
            text = page.read_text("utf-8")
            self.assertEqual([name for name in re.findall(r"`((?i:dn_)\w+)", text) if name not in header], [], page)
            for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
                target = page.parent / file if file else page
                self.assertTrue(target.exists(), f"{page.name} links to {file}")
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                self.assertIn(anchor, anchors, f"{page.name} links to {file}")
