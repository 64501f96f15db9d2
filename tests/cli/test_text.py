"""Class names and paths stay mere text: on a terminal, in JSON, CSV and C, in printed commands, and for ffmpeg."""

import contextlib
import csv
import io
import json
import os
import pty
import re
import shutil
import subprocess
import unittest

from support.command import DARKNET, DETECTOR_CFG, REPOSITORY, CommandTest, ppm

MODEL = ("pets.cfg", "pets.weights", "-nogpu")
STRAY = b"\x9b2J\xe9\xc0\xaf\xed\xa0\x80\xf0\x9f"  # no UTF-8: a bare CSI, Latin-1, overlong, a surrogate, a cut letter
# Any of these can be a line of a names file, and all but the first two can be a file's name.
NAMES = [
    b"*/ /* ??/",
    b"</script><!--",
    b'"a",\'b\' \\ \\" c\\',
    b"\x1b[2J\x1b]0;title\x7f",
    "\x9b2J\x85\x9d".encode(),
    STRAY,
    b"??= %s%n%d @",
    b"$(touch ran) `touch ran`;touch ran",
    "猫 🐈\tß".encode(),
]
PATHS = [*NAMES[2:], b"two\nlines\r\x07\x08"]
ODD = os.fsdecode(b"odd\x1b[2J\xc2\x9b2J\x9b2J\x7f")
SHOWN = "odd?[2J?2J?2J?"
MOCK_FFMPEG = r"""
case "$*" in *pipe:0*) role=encoder ;; *) role=decoder ;; esac
printf '%s\0' "$@" > $role.words
if [ $role = encoder ]; then cat > /dev/null; else cat bin/frame.nut; fi
"""
# One frame of 2 x 2 in the NUT container: the main header, the stream header, a syncpoint and the frame.
NUT_FRAME = (
    b"nut/multimedia container\0"
    + bytes.fromhex("4e4d7a561f5f04ad 14 03 01 00 01 01 19 21 06 00 01 00 00 00 817f 00 00000000")
    + bytes.fromhex("4e5311405bf2f9db 16 00 00 0452474218 00 0e 01 00 00 00 02 02 00 00 00 00000000")
    + bytes.fromhex("4e4be4adeeca4569 06 00 00 00000000")
    + b"\0\x0c123456789012"
)


def as_text(raw):
    """What is not UTF-8 counts as Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), raw.decode(errors="surrogateescape"))


class TextTest(CommandTest):
    def setUp(self):
        super().setUp()
        try:
            (self.folder / self.write(ODD, "")).unlink()
        except OSError:
            self.skipTest("this file system takes only UTF-8 names")

    def name_the_dog(self, name):
        self.write("pets.names", b"cat\n" + name + b"\n")

    def image(self, name):
        return self.write(os.fsdecode(name) + ".ppm", ppm(8, 8))

    def with_mock_ffmpeg(self):
        self.write("bin/frame.nut", NUT_FRAME)
        return self.with_program("ffmpeg", MOCK_FFMPEG)


class Files(TextTest):
    def test_json_gives_every_name_and_path_back(self):
        paths = [self.image(path) for path in PATHS]
        for name in NAMES:
            with self.subTest(name):
                self.name_the_dog(name)
                self.darknet("detect", *MODEL, *paths, "-dont_draw", "-out", "a.json")
                text = self.read("a.json").decode()
                found = [(frame["filename"], frame["objects"][0]["name"]) for frame in json.loads(text)]
                self.assertEqual(found, [(as_text(path) + ".ppm", as_text(name)) for path in PATHS])
                self.assertNotRegex(text, "[\0-\t\v-\x1f\x7f-\x9f<]")

    def test_a_videos_json_gives_every_name_back(self):
        self.name_the_dog(b" ".join(NAMES))
        words = "detect", *MODEL, self.write("a.mp4", "x"), "-dont_show", "-json_file_output", "a.json"
        self.darknet(*words, env=self.with_mock_ffmpeg())
        self.assertEqual(json.loads(self.read("a.json").decode())[0]["objects"][0]["name"], as_text(b" ".join(NAMES)))

    def test_cocos_json_takes_only_a_number_from_a_path(self):
        paths = [self.image(path) for path in (b'7"}', b"9" * 30, STRAY)]
        self.write("pets.data", "eval=coco\nvalid=valid.txt\n")
        self.write("valid.txt", os.fsencode("\n".join(paths)))
        self.darknet("detector", "valid", "pets.data", *MODEL, "-thresh", ".8")
        self.assertEqual([found["image_id"] for found in json.loads(self.read("results/coco_results.json"))], [7, 2, 3])

    def test_a_class_name_cannot_lead_out_of_the_results_folder(self):
        self.write("pets.names", "/../../up\n..\\..\\up\n")
        self.write("pets.data", f"names=pets.names\nvalid={self.write('valid.txt', 'a.ppm')}\n")
        self.darknet("detector", "valid", "pets.data", *MODEL, "-out", "x")
        self.assertEqual(self.files("results/*"), ["x.._.._up.txt", "x_.._.._up.txt"])

    def dogs_in_csv(self, *paths):
        self.darknet("detect", *MODEL, *paths, "-dont_draw", "-thresh", ".8", "-out", "a.csv")
        rows = csv.DictReader(io.StringIO(self.read("a.csv").decode(), newline=""), strict=True)
        return [(row["filename"], row["name"]) for row in rows]

    def test_csv_gives_every_name_and_path_back(self):
        paths = [self.image(path) for path in PATHS]
        for name in NAMES:
            with self.subTest(name):
                self.name_the_dog(name)
                self.assertEqual(self.dogs_in_csv(*paths), [(as_text(path) + ".ppm", as_text(name)) for path in PATHS])

    def test_csv_holds_no_formula(self):
        for text in "=1+1", "+1", "-1", "@SUM(1)", "\x1b =1", "\x85=1":
            with self.subTest(text):
                self.name_the_dog(text.encode())
                listed = self.write("list.txt", self.image(text))
                self.assertEqual(self.dogs_in_csv(listed), [(f"'{text}.ppm", f"'{text}")])
        for text in "\t=1", "\r=1", "\n=1", "  =1":
            self.assertEqual(self.dogs_in_csv(self.image(text))[0][0], f"'{text}.ppm")

    def test_a_header_of_any_name_gives_every_class_name_back(self):
        self.write("many.cfg", f"[net]\nwidth=1\nheight=1\nchannels={len(NAMES)}\n[softmax]\n")
        self.write("many.names", b"\n".join(NAMES))
        headers = {"dn_net.h": "model_dn_net", "dn.h": "model_dn", '*\n"??\x1b.h': "model_______"}
        source = '#include <stdio.h>\n#include "darknet.h"\n'
        for i, header in enumerate(headers):
            self.darknet("embed", "many.cfg", "colours.weights", header, "-nogpu")
            self.assertRegex(self.read(header), rb"\A[\n -~]*\Z")
            source += f'#include "{self.write(f"{i}.h", self.read(header))}"\n'
        loops = (f"for (int i = 0; i < {n}_names()->count; i++) puts({n}_names()->items[i]);" for n in headers.values())
        self.write("host.c", source + "int main(void) {\n" + "\n".join(loops) + "\n}\n")
        strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}"
        self.run_program("cc", *strict, "host.c", "-o", "host")
        self.assertEqual(subprocess.check_output([self.folder / "host"]).split(b"\n")[:-1], NAMES * len(headers))

    def test_the_web_page_shows_a_files_name_only_as_text(self):
        page = (REPOSITORY / "examples/web/index.html").read_text()
        uses = re.findall(r".*file\.name.*", page)
        self.assertEqual([use.split("=")[0].strip() for use in uses], ["output.value"])
        self.assertNotRegex(page, r"(inner|outer|Adjacent)HTML|document\.write|eval\(")


class Terminal(TextTest):
    """Every file lies in a folder with an odd name, and a class has that name too."""

    def setUp(self):
        super().setUp()
        self.cfg = self.write(f"{ODD}/{ODD}.cfg", DETECTOR_CFG.replace("[net]", "[net]\nbatch=2\nmax_batches=2"))
        self.weights = self.write(f"{ODD}/a.weights", self.read("pets.weights"))
        self.images = [self.image(f"{ODD}/{ODD}{i}") for i in range(2)]
        for i in range(2):
            self.write(f"{ODD}/{ODD}{i}.txt", f"{i} .5 .5 .5 .5\n")
        self.write(f"{ODD}/a.names", os.fsencode(f"{ODD}\ndog\nthird\n"))
        self.write("list.txt", os.fsencode("\n".join(self.images)))
        keys = f"names={ODD}/a.names\ntrain=list.txt\nvalid=list.txt\nbackup={ODD}/b\nresults={ODD}/r\n"
        self.data = self.write(f"{ODD}/a.data", os.fsencode(keys))

    def on_terminal(self, words, env):
        """Without the codes with which the command redraws its own line."""
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
        shown = b""
        with subprocess.Popen([DARKNET, *words], cwd=self.folder, env={**env, "TERM": "xterm"}, **streams) as run:
            os.close(theirs)
            with contextlib.suppress(OSError):  # which is how Linux ends it
                while piece := os.read(ours, 4096):
                    shown += piece
        return run.returncode, re.sub(rb"\r[ -~]*\x1b\[K", b"", shown).replace(b"\r\n", b"\n")

    def assert_harmless(self, *words, status=0, env=os.environ):
        words = *words, "-nogpu"
        piped = subprocess.run([DARKNET, *words], cwd=self.folder, env=env, input=b"", capture_output=True, check=False)
        for code, shown in (piped.returncode, piped.stdout + piped.stderr), self.on_terminal(words, env):
            self.assertEqual(code, status, shown)
            self.assertNotRegex(shown.decode(), "[\0-\b\v-\x1f\x7f-\x9f]")
        self.assertIn(SHOWN, shown.decode())

    def test_no_command_prints_a_control_code(self):
        model, out = (self.cfg, self.weights), f"{ODD}/out"
        for words in (
            ("detect", *model, *self.images, "-names", f"{ODD}/a.names", "-out_dir", "drawn" + ODD),
            ("detector", "test", self.data, *model, "list.txt", "-ext_output"),
            ("detector", "train", self.data, self.cfg, "-map"),
            ("detector", "map", self.data, *model),
            ("detector", "valid", self.data, *model),
            ("classifier", "predict", self.data, "colours.cfg", "colours.weights", *self.images, "-t", "3"),
            ("check", self.data, self.cfg),
            ("init", ODD, self.cfg, "-out", "project" + ODD, "-overwrite"),
            ("partial", *model, out, "1", "-overwrite"),
            ("average", self.cfg, out, self.weights, "-overwrite"),
            *((tool, *model, out, "-overwrite") for tool in ("normalize", "denormalize", "reset", "rescale", "rgbgr")),
            ("visualize", *model, "-out", f"{ODD}/filters"),
            ("bench", *model, "-seconds", "0"),
        ):
            with self.subTest(words[:2]):
                self.assert_harmless(*words)

    def test_a_video_prints_no_control_code(self):
        words = "detector", "demo", self.data, self.cfg, self.weights, self.write(ODD + ".mp4", "x"), "-dont_show"
        self.assert_harmless(*words, "-out_filename", ODD + ".mkv", env=self.with_mock_ffmpeg())

    @unittest.skipUnless(shutil.which("ffmpeg"), "no ffmpeg")
    def test_ffmpeg_prints_no_control_code(self):
        self.assert_harmless("detect", *MODEL, self.write(ODD + ".mp4", "x"), "-dont_show", status=1)

    def test_no_error_or_warning_has_a_control_code(self):
        for words in (
            (ODD,),
            ("info", "-" + ODD),
            ("info", "pets.cfg", "-isa", ODD),
            ("info", "pets.cfg", "-width", ODD),
            ("forward", *MODEL, ODD + ".npy", "out"),
            ("embed", *MODEL, self.write(f"{ODD}.h", "int mine;")),
        ):
            with self.subTest(words):
                self.assert_harmless(*words, status=1)
        errors = self.darknet("info", self.write("odd.cfg", DETECTOR_CFG + "a\x9b\x1b=1\n"))[1]
        self.assertIn("a???=1", errors)

    def test_other_scripts_are_printed_as_they_are_and_latin_1_as_utf_8(self):
        self.write("pets.names", "猫 🐈 śÛ\n".encode() + "café".encode("latin-1"))
        self.assert_has(self.darknet("detect", *MODEL, "a.ppm")[0], "\n猫 🐈 śÛ: 75%", "\ncafé: 90%")


class Commands(TextTest):
    def setUp(self):
        super().setUp()
        for i in range(2):
            self.write(f"set/{i}.ppm", ppm(8, 8))
            self.write(f"set/{i}.txt", f"{i} .5 .5 .5 .5\n")

    @unittest.skipUnless(shutil.which("bash"), "no bash")
    def test_the_command_that_init_prints_works_for_any_folder(self):
        for out in *map(os.fsdecode, PATHS), "-out", "a #b", "it's \x1b!":
            with self.subTest(out):
                output, _ = self.darknet("init", "set", "pets.cfg", "-iterations", "1", "-out", out)
                self.run_program("bash", "-c", re.search(r"To train:\n(.*)\n", output)[1] + " -nogpu -chart a.png")
                self.assertTrue((self.folder / out / "backup/obj_final.weights").exists())
        self.assertEqual(self.files("ran"), [])

    def test_a_path_adds_no_line_to_the_lists_of_init(self):
        self.write("set/0.ppm\na.ppm", ppm(8, 8))
        self.write("set/bell\a.ppm", ppm(8, 8))
        _, errors = self.darknet("init", "set", "pets.cfg")
        self.assert_has(errors, "0.ppm?a.ppm: it is left out", "bell?.ppm: it is left out")
        self.assertEqual([os.path.basename(p) for p in self.read("project/pictures.txt").split()], [b"0.ppm", b"1.ppm"])

    def test_a_file_that_looks_like_a_flag_is_told_how_to_be_named(self):
        self.assert_refused(["detect", *MODEL, self.image("-a")], "write ./-a.ppm")
        self.assertIn("dog: 90%", self.darknet("detect", *MODEL, "./-a.ppm")[0])


class Ffmpeg(TextTest):
    def words_of(self, role):
        return [os.fsdecode(word) for word in self.read(f"{role}.words").split(b"\0")[:-1]]

    def demo(self, video, *flags, env):
        return self.darknet("detector", "demo", "pets.data", *MODEL, video, "-dont_show", *flags, env=env)[0]

    def test_a_name_is_one_word_after_file(self):
        env = self.with_mock_ffmpeg()
        starts = "concat:a|b", "subfile,,start,0,end,0,,:a", "pipe:1", "file:a", "data:,a", "./-i -y", "%03d"
        (self.folder / "-.").mkdir()
        for name in *starts, *map(os.fsdecode, PATHS):
            with self.subTest(name):
                self.demo(self.write(name + ".mp4", "x"), f"-out_filename=-{name}.mkv", env=env)
                decoder, encoder = self.words_of("decoder"), self.words_of("encoder")
                self.assertEqual(decoder[decoder.index("-i") + 1], f"file:{name}.mp4")
                self.assertEqual(decoder[decoder.index("-protocol_whitelist") + 1], "file")
                self.assertRegex(encoder[-1], r"(?s)\Afile:.*\.mkv\Z")
                self.assertTrue((self.folder / f"-{name}.mkv").exists())
                self.assertEqual(sum(f"{name}.m" in word for word in decoder), 1)
        self.assertEqual(self.files("ran"), [])

    def test_a_protocol_that_is_no_file_starts_nothing(self):
        env = self.with_mock_ffmpeg()
        self.write("a.mp4", "x")
        for name in "concat:a.mp4|a.mp4", "file:a.mp4", "pipe:0":
            _, errors = self.darknet("detector", "demo", "pets.data", *MODEL, name, env=env, status=1)
            self.assertIn(f"{name}: cannot open it", errors)
        self.assertEqual(self.files("*.words"), [])

    @unittest.skipUnless(shutil.which("ffmpeg"), "no ffmpeg")
    def test_a_percent_sign_is_no_pattern(self):
        self.run_program("ffmpeg", "-v", "error", "-i", "a.ppm", "a.gif")
        for extension in "ppm", "gif":
            for name in "1", "2", "%d":
                self.write(f"{name}.{extension}", self.read(f"a.{extension}"))
            self.assertEqual(self.demo(f"%d.{extension}", env=None).count("Objects:"), 1)
