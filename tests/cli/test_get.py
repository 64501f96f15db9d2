"""`darknet get` against a server on loopback, and the names of published models in the other commands."""

import importlib.util
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from support.command import DARKNET, REPOSITORY, CommandTest

TINY, BACKBONE = "yolov4-tiny.weights", "yolov4-tiny.conv.29"
SIZES = {TINY: 24251276, BACKBONE: 19789716, "yolov7-tiny.weights": 24967560}
TEXTS = ["yolov4-tiny.cfg", "yolov4-tiny.names"]


def zero_weights(size):
    return struct.pack("<3iQ", 0, 2, 5, 640).ljust(size, b"\0")


class Handler(BaseHTTPRequestHandler):
    """Serves `files`, after a redirection as GitHub has one. It stops half way until `resume` is set."""

    def do_GET(self):
        server, (_, folder, name) = self.server, self.path.split("/")
        if name not in server.files:
            return self.send_error(404)
        content = server.files[name] if folder == "assets" else b""
        self.send_response(200 if content else 302)
        self.send_header("Location", f"/assets/{name}")
        if server.states_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if content:
            server.downloads.append(name)
            self.wfile.write(content[: len(content) // 2])
            server.resume.wait(60)
            self.wfile.write(b"" if server.breaks_off else content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@unittest.skipUnless(shutil.which("curl"), "needs curl")
class GetTest(CommandTest):
    def setUp(self):
        super().setUp()
        server = self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.files = {name: zero_weights(size) for name, size in SIZES.items()}
        server.downloads, server.states_length, server.breaks_off = [], True, False
        server.handle_error, server.resume = lambda *_: None, threading.Event()
        server.resume.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for cleanup in server.server_close, server.shutdown, server.resume.set:
            self.addCleanup(cleanup)
        self.address = f"127.0.0.1:{server.server_port}"
        self.set(DARKNET_MIRROR=f"http://{self.address}/models/", no_proxy="127.0.0.1")

    def set(self, **variables):
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def start_until(self, part):
        """Starts a `get`, and reads its output up to a line that has the part."""
        process = subprocess.Popen([DARKNET, "get", "yolov4-tiny"], cwd=self.folder, stdout=subprocess.PIPE, text=True)
        for cleanup in process.wait, process.kill, process.stdout.close:
            self.addCleanup(cleanup)
        self.assertTrue(any(part in line for line in process.stdout))
        return process


class Downloads(GetTest):
    def test_a_model_is_fetched_once_with_its_cfg_and_names(self):
        output, errors = self.darknet("get", "yolov4-tiny")
        self.assert_has(output, f"Downloading http://{self.address}/models/{TINY}", "24.3 of 24.3 MB", f"cache/{TINY}")
        self.assertEqual((errors, self.files("cache/*")), ("", [*TEXTS, TINY]))
        self.assertTrue(self.read(f"cache/{TINY}") == self.server.files[TINY])
        self.assertEqual(self.read("cache/yolov4-tiny.cfg"), (REPOSITORY / "cfg/yolov4-tiny.cfg").read_bytes())
        self.assertEqual(self.darknet("get", "yolov4-tiny"), (f"yolov4-tiny is in cache/{TINY}\n", ""))
        self.assertEqual(self.server.downloads, [TINY])
        self.assertEqual(re.findall(r"(\S+) .* fetched", self.darknet("get")[0]), ["yolov4-tiny"])

    def test_a_backbone_that_is_not_published_is_cut_from_its_detector(self):
        self.darknet("get", "yolov7-tiny.conv.87")
        self.darknet("partial", "yolov7-tiny", "cut.conv.87", "87")
        self.assertTrue(self.read("cache/yolov7-tiny.conv.87") == self.read("cut.conv.87"))

    def test_the_listed_sizes_are_those_of_the_cfgs(self):
        table = (REPOSITORY / "examples/cli/support/published.c").read_text()
        rows = re.findall(r'\{"(.+)", "(.+?)", \w+, (\d+), (\d+), ', table)
        self.assertEqual(len(rows), len(self.darknet("get")[0].splitlines()) - 1)
        for name, network, layers, size in rows:
            sections = re.split(r"(?m)^(?=\[)", (REPOSITORY / f"cfg/{network}.cfg").read_text())
            self.write("part.cfg", "".join(sections[: 2 + int(layers)] if int(layers) else sections))
            with open(self.folder / self.write("part.weights", zero_weights(20)), "ab") as file:
                file.truncate(int(size))
            self.assertEqual(self.darknet("info", "part.cfg", "part.weights")[1], "", name)

    def test_anything_but_the_whole_file_is_refused_and_not_kept(self):
        whole = self.server.files[TINY]
        for content, states_length, breaks_off, part in (
            (b"<!DOCTYPE html>", True, False, "it is a web page"),
            (self.server.files[BACKBONE], True, False, "19789716 bytes, and not 24251276"),
            (whole * 2, False, False, "another file"),
            (whole[:-4], True, False, "this is not yolov4-tiny"),
            (b"\xff" * len(whole), True, False, "this is not yolov4-tiny"),
            (whole, True, True, "the download has failed: curl: (18)"),
            (whole, False, True, "12125638 bytes"),
        ):
            self.server.files[TINY], self.server.states_length, self.server.breaks_off = (
                content,
                states_length,
                breaks_off,
            )
            self.assertIn(part, self.darknet("get", "yolov4-tiny", status=1)[1])
            self.assertEqual(self.files("cache/*"), TEXTS)

    def test_a_failure_is_explained_without_the_mirrors_password(self):
        self.set(DARKNET_MIRROR=f"http://me:secret@{self.address}/models")
        output, errors = self.darknet("get", "yolov3-tiny", status=1)
        self.assert_has(errors, "404", "DARKNET_MIRROR")
        self.assertNotIn("secret", output + errors)
        self.server.resume.clear()
        self.set(DARKNET_STALL_SECONDS="1")
        self.server.files[TINY] = b"1"
        self.assertIn("curl: (28)", self.darknet("get", "yolov4-tiny", status=1)[1])

    def test_wrong_names_and_settings_are_refused_before_any_download(self):
        self.assert_refused(["get", "yolov4-tiny", "yolov7tiny.weights"], "the nearest is yolov7-tiny,")
        with mock.patch.dict(os.environ, DARKNET_MIRROR="-K config"):
            self.assert_refused(["get", "yolov4-tiny"], "DARKNET_MIRROR must be")
        with mock.patch.dict(os.environ, PATH=str(self.folder)):
            self.assert_refused(["get", "yolov4-tiny"], "needs the program curl")
        self.set(DARKNET_CACHE="a.ppm/cache")
        self.assert_refused(["get", "yolov4-tiny"], "cannot write into this folder")
        self.assertEqual(self.server.downloads, [])

    def test_without_a_mirror_curl_is_given_the_address_in_the_docs(self):
        """A script stands in for curl, so nothing is contacted."""
        (self.folder / self.write("bin/curl", '#!/bin/sh\necho "$@" >> calls\nexit 1\n')).chmod(0o755)
        self.set(PATH=str(self.folder / "bin"), DARKNET_MIRROR="")
        for line in self.darknet("get")[0].splitlines()[:-1]:
            self.darknet("get", line.split()[0], status=1)
        urls = set(re.findall(r"--proto-redir =https .* --url (https://\S+)", self.read("calls").decode()))
        self.assertEqual(len(urls), 8)
        self.assert_has((REPOSITORY / "docs/models.md").read_text(), *(f"({url})" for url in urls))

    def test_another_cache_is_a_mirror_and_the_home_folder_holds_the_default_one(self):
        self.darknet("get", BACKBONE)
        self.set(DARKNET_MIRROR=(self.folder / "cache").as_uri(), DARKNET_CACHE="", HOME="-my $home")
        for variable, folder in ("", "-my $home/.cache/darknet"), ("xdg", "xdg/darknet"):
            self.set(XDG_CACHE_HOME=variable)
            self.darknet("get", BACKBONE)
            self.assertEqual(self.files(f"{folder}/*"), sorted([*TEXTS, BACKBONE]))

    def test_a_changed_file_in_the_cache_is_not_lost(self):
        self.write(f"cache/{TINY}", "mine")
        self.write("cache/yolov4-tiny.cfg", "edited")
        self.assert_refused(["get", "yolov4-tiny"], "-overwrite")
        self.assertEqual((self.read(f"cache/{TINY}"), self.read("cache/yolov4-tiny.1.cfg")), (b"mine", b"edited"))
        self.darknet("get", "yolov4-tiny", "-overwrite")
        self.assertEqual(len(self.read(f"cache/{TINY}")), SIZES[TINY])

    def test_a_second_process_waits_for_the_first(self):
        self.server.resume.clear()
        processes = self.start_until("MB"), self.start_until("Waiting")
        self.assert_refused(["info", "yolov4-tiny"], "darknet get")
        self.server.resume.set()
        self.assertEqual([process.wait() for process in processes], [0, 0])
        self.assertEqual((self.server.downloads, self.files("cache/*")), ([TINY], [*TEXTS, TINY]))

    def test_ctrl_c_leaves_nothing_and_the_next_run_tidies_up_after_a_kill(self):
        self.server.resume.clear()
        for number, left in (signal.SIGINT, []), (signal.SIGKILL, [f"{TINY}.lock", f"{TINY}.part"]):
            process = self.start_until("MB")
            process.send_signal(number)
            self.assertEqual((process.wait(), self.files("cache/*")), (-number, TEXTS + left))
        self.server.resume.set()
        self.darknet("get", "yolov4-tiny")
        self.assertEqual(self.files("cache/*"), [*TEXTS, TINY])


class Names(GetTest):
    SMALL = "-width", "32", "-height", "32", "-nogpu"

    def test_nothing_is_downloaded_unasked(self):
        for words in "detect yolov4-tiny a.ppm", "ops yolov4-tiny", "detector map pets.data pets.cfg yolov4-tiny":
            self.assert_refused(words.split(), "`darknet get yolov4-tiny` downloads it (24 MB)")
        self.assert_refused(["detector", "train", "pets.data", "pets.cfg", BACKBONE], f"`darknet get {BACKBONE}`")
        self.assert_refused(["detect", BACKBONE, "a.ppm"], "is a backbone", "yolov4-tiny\n")
        self.assertEqual((self.server.downloads, self.files("cache")), ([], []))

    def test_a_name_gives_what_its_files_do(self):
        self.darknet("get", "yolov4-tiny")
        self.write("coco.data", "valid=list.txt\n")
        self.write("list.txt", "a.ppm\n")
        self.write("a.txt", "0 .5 .5 .5 .5\n")
        cfg, weights = "cache/yolov4-tiny.cfg", f"cache/{TINY}"
        for line in (
            "detect {} a.ppm",
            "detector test coco.data {} a.ppm -thresh .2",
            "detector recall coco.data {}",
            "info {}",
            "statistics {}",
            "partial {} out.weights 3 -overwrite",
            "export {} out.onnx",
        ):
            expected = self.darknet(*line.format(f"{cfg} {weights}").split(), *self.SMALL)
            for model in "yolov4-tiny", f"yolov4-tiny {weights}", f"{cfg} yolov4-tiny":
                self.assertEqual(self.darknet(*line.format(model).split(), *self.SMALL), expected, line)
        self.assertEqual(self.darknet("ops", "yolov4-tiny"), self.darknet("ops", cfg))
        output, errors = self.darknet("detect", "yolov4-tiny", "a.ppm", *self.SMALL)
        self.assertEqual(("person: 25%" in output, errors), (True, ""))

    def test_training_starts_from_a_backbones_name(self):
        self.darknet("get", BACKBONE)
        for i in range(10):
            self.write(f"images/{i}.ppm", self.read("a.ppm")[:-1] + bytes([i]))
            self.write(f"images/{i}.txt", f"0 .5 .5 .{i + 10} .{80 - i}\n")
        output, _ = self.darknet(
            "init", "images", "yolov4-tiny", BACKBONE, "-out", "mine", "-iterations", "1", *self.SMALL
        )
        self.assertIn(f"cache/{BACKBONE}", output)
        self.darknet("detector", "train", "mine/obj.data", "mine/obj.cfg", BACKBONE, "-nogpu")
        self.assertEqual(self.files("mine/backup/*final.weights"), ["obj_final.weights"])

    def test_after_an_onnx_model_a_name_is_no_weights(self):
        self.darknet("export", "pets.cfg", "pets.weights", "pets.onnx")
        self.assert_refused(["detect", "pets.onnx", "yolov4"], "yolov4: cannot open it")

    def test_a_file_comes_first_and_for_detect_so_does_a_folder(self):
        self.darknet("get", "yolov4-tiny")
        self.write("yolov4", self.read("pets.weights"))
        self.assertIn("dog: 90%", self.darknet("detect", "pets.cfg", "yolov4", "a.ppm")[0])
        self.write("yolov4-tiny/b.ppm", self.read("a.ppm"))
        self.darknet("info", "yolov4-tiny")
        self.assertIn("taken as a folder", self.darknet("detect", "yolov4-tiny")[1])
        self.assertEqual(self.files("predictions/*"), ["b.ppm"])

    @unittest.skipUnless(importlib.util.find_spec("numpy"), "needs numpy")
    def test_python_knows_the_same_names_and_the_same_cache(self):
        self.set(DARKNET_LIBRARY=str(DARKNET.with_name("libdarknet.so")), PYTHONPATH=f"{REPOSITORY}/examples/python")
        self.set(DARKNET_CACHE="", XDG_CACHE_HOME="xdg")
        script = "import darknet\nprint(darknet.Network('yolov4-tiny', width=32, height=32).names[0])\n"
        self.assertIn("`darknet get yolov4-tiny`", self.run_program(sys.executable, "-c", script, status=1)[1])
        self.darknet("get", "yolov4-tiny", BACKBONE)
        script += "dataset = darknet.Dataset([('a.ppm', [darknet.Label(0, (1, 1, 9, 9))])])\n"
        script += f"darknet.Trainer('yolov4-tiny', dataset, '{BACKBONE}', width=32, height=32)\n"
        script += "print(*darknet._published.DETECTORS, *darknet._published.BACKBONES)"
        listed = [line.split()[0] for line in self.darknet("get")[0].splitlines()[:-1]]
        self.assertEqual(self.run_program(sys.executable, "-c", script)[0].split(), ["person", *listed])
