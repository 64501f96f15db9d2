"""The old libdarknet's ABI in each fork's layout, driven through ctypes as the forks' darknet.py files drive it."""

import ctypes
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import threading
import time
from ctypes import POINTER, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

from support.command import BUILD, REPOSITORY, CommandTest, noise_ppm, weights

OBJECT = os.environ.get("OBJECT", BUILD / "libdarknet.o")
CFG = """[net]\nwidth=32\nheight=32\nchannels=3
[convolutional]\nfilters=16\nsize=8\nstride=8\nactivation=linear
[yolo]\nclasses=3\nnum=2\nanchors=14,20, 24,12\n"""
CLASSES, THRESHOLD, OVERLAP = 3, 0.25, 0.45
EVERY_FORK = """load_network network_predict_image get_network_boxes make_network_boxes free_detections do_nms_sort
do_nms_obj make_image free_image free_ptrs reset_rnn cuda_set_device"""
OLDER_FORKS = "network_width network_height load_image_color letterbox_image rgbgr_image get_metadata"
NEWER_FORKS = """load_network_custom free_network_ptr network_predict_ptr network_predict_image_letterbox
copy_image_from_bytes diounms_sort"""
HANK_ONLY = """load_image_v2 darknet_network_dimensions darknet_version_string darknet_version_short
darknet_show_version_info darknet_set_verbose darknet_set_output_stream darknet_add_skipped_class
darknet_del_skipped_class darknet_clear_skipped_classes"""


def record(**fields):
    return type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})


Floats = POINTER(c_float)
Box = record(x=c_float, y=c_float, w=c_float, h=c_float)
Image = record(w=c_int, h=c_int, c=c_int, data=Floats)
Metadata = record(classes=c_int, names=POINTER(c_char_p))
SCORES = {"prob": Floats, "mask": Floats, "objectness": c_float, "sort_class": c_int}
EXTRAS = {"uc": Floats, "points": c_int, "embeddings": Floats, "size": c_int, "sim": c_float, "track_id": c_int}


class Layout:
    """What holds for every fork. `letter` has the last arguments of get_network_boxes, and `flags` those of the command
    that resizes alike."""

    letter = (0,)
    flags = ()

    def live_blocks(self):
        return c_int.in_dll(self.lib, "live_blocks").value

    def assert_no_growth(self, heaps):
        self.assertEqual(set(heaps), {heaps[0]})

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.path = Path(scratch.name) / "libdarknet.so"
        source = ["-I", REPOSITORY, f"-DDARKNET_LEGACY=DN_LEGACY_{cls.fork}", REPOSITORY / "examples/legacy.c"]
        wraps = [f"-Wl,--wrap={name}" for name in ("malloc", "calloc", "realloc", "free")]
        source += [REPOSITORY / "tests/tools/count_blocks.c", *wraps]
        subprocess.run(["cc", "-shared", "-fPIC", *source, OBJECT, "-lm", "-pthread", "-o", cls.path], check=True)
        cls.lib = lib = ctypes.CDLL(str(cls.path))
        boxes, where = POINTER(cls.Detection), [c_int, c_int, c_float, c_float, c_void_p, c_int]
        cls.Pair = record(num=c_int, dets=boxes)
        for name, result, arguments in [
            ("load_network", c_void_p, [c_char_p, c_char_p, c_int]),
            ("load_network_custom", c_void_p, [c_char_p, c_char_p, c_int, c_int]),
            ("free_network_ptr", None, [c_void_p]),
            ("free_network", None, [c_void_p]),
            ("fuse_conv_batchnorm", None, [c_void_p]),
            ("calculate_binary_weights", None, [c_void_p]),
            ("set_batch_network", None, [c_void_p, c_int]),
            ("resize_network", c_int, [c_void_p, c_int, c_int]),
            ("network_width", c_int, [c_void_p]),
            ("detection_to_json", c_char_p, [boxes, c_int, c_int, POINTER(c_char_p), ctypes.c_longlong, c_char_p]),
            ("crop_image", Image, [Image, c_int, c_int, c_int, c_int]),
            ("resize_min", Image, [Image, c_int]),
            ("load_image_color", Image, [c_char_p, c_int, c_int]),
            ("make_image", Image, [c_int, c_int, c_int]),
            ("copy_image_from_bytes", None, [Image, c_char_p]),
            ("free_image", None, [Image]),
            ("network_predict_image", Floats, [c_void_p, Image]),
            ("network_predict_image_letterbox", Floats, [c_void_p, Image]),
            ("get_network_boxes", boxes, [c_void_p, *where, POINTER(c_int), *[c_int] * len(cls.letter)]),
            ("make_network_boxes", boxes, [c_void_p, c_float, POINTER(c_int)]),  # darknet.py declares too few
            ("network_predict_batch", POINTER(cls.Pair), [c_void_p, Image, c_int, *where, c_int]),
            ("do_nms_sort", None, [boxes, c_int, c_int, c_float]),
            ("do_nms_obj", None, [boxes, c_int, c_int, c_float]),
            ("free_detections", None, [boxes, c_int]),
            ("free_batch_detections", None, [POINTER(cls.Pair), c_int]),
            ("get_metadata", Metadata, [c_char_p]),
            ("free_ptrs", None, [c_void_p, c_int]),
            ("darknet_add_skipped_class", None, [c_void_p, c_int]),
        ]:
            getattr(lib, name).restype, getattr(lib, name).argtypes = result, arguments

    def setUp(self):
        super().setUp()
        rng = random.Random(1)
        self.write("net.cfg", CFG)
        self.write("net.weights", weights([0] * 16 + [rng.uniform(-0.08, 0.08) for _ in range(16 * 192)]))
        self.write("wide.ppm", noise_ppm(64, 32, rng))
        self.write("square.ppm", noise_ppm(32, 32, rng))

    def path_of(self, name):
        return os.fsencode(self.folder / name)

    def load(self, name="net", batch=None):
        files = self.path_of(f"{name}.cfg"), self.path_of(f"{name}.weights")
        return self.lib.load_network_custom(*files, 0, batch) if batch else self.lib.load_network(*files, 0)

    def survivors(self, dets, count, image):
        """As rows of class, score and a box in fractions."""
        self.lib.do_nms_sort(dets, count, CLASSES, OVERLAP)
        return [
            (c, d.prob[c], d.bbox.x / image.w, d.bbox.y / image.h, d.bbox.w / image.w, d.bbox.h / image.h)
            for d in dets[:count]
            for c in range(d.classes)
            if d.prob[c]
        ]

    def detect(self, net, path, predict=None, letter=None):
        image, count = self.lib.load_image_color(self.path_of(path), 0, 0), c_int()
        self.assertTrue((predict or self.lib.network_predict_image)(net, image))
        dets = self.lib.get_network_boxes(net, image.w, image.h, THRESHOLD, 0.5, None, 0, count, *letter or self.letter)
        rows = self.survivors(dets, count.value, image)
        self.lib.free_detections(dets, count)
        self.lib.free_image(image)
        return rows

    def assert_like_command(self, rows, path, *flags):
        self.darknet("detect", "net.cfg", "net.weights", path, "-thresh", str(THRESHOLD), "-out", "a.json", *flags)
        objects = json.loads(self.read("a.json"))[0]["objects"]
        wanted = [(o["class_id"], o["confidence"], *o["relative_coordinates"].values()) for o in objects]
        self.assertGreater(len(wanted), 3)
        self.assertEqual(len(rows), len(wanted))
        for row, other in zip(sorted(rows), sorted(wanted)):
            self.assertLess(max(abs(a - b) for a, b in zip(row, other)), 1e-4)

    def test_every_bound_symbol_exists_and_the_struct_has_its_size(self):
        self.assertEqual([name for name in f"{EVERY_FORK} {self.symbols}".split() if not hasattr(self.lib, name)], [])
        if struct.calcsize("P") == 8:
            self.assertEqual(ctypes.sizeof(self.Detection), self.detection_bytes)

    def test_a_hundred_rounds_give_the_commands_boxes_and_leak_nothing(self):
        heaps = []
        for _ in range(100):
            net = self.load()
            rows, held = self.detect(net, "wide.ppm"), self.live_blocks()
            self.lib.free_network_ptr(net)
            heaps.append(self.live_blocks())
        self.assertGreater(held, heaps[0])
        self.assert_like_command(rows, "wide.ppm", *self.flags)
        self.assert_no_growth(heaps)

    def test_short_lived_threads_get_the_same_boxes_and_leak_nothing(self):
        before, net, results, heaps = self.live_blocks(), self.load(), [], []
        expected = self.detect(net, "wide.ppm")
        for _ in range(40):
            thread = threading.Thread(target=lambda: results.append(self.detect(net, "wide.ppm")))
            thread.start()
            thread.join()
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # join returns before the thread is gone
                time.sleep(0.001)
            heaps.append(self.live_blocks())
        self.lib.free_network_ptr(net)
        self.assertEqual(results, [expected] * 40)
        self.assert_no_growth(heaps)
        self.assertLessEqual(self.live_blocks(), before + 1)  # the record of this thread lasts as long as it does

    def test_make_network_boxes_has_room_for_each_box_above_the_threshold(self):
        net, counts = self.load(), []
        self.detect(net, "wide.ppm")
        before = self.live_blocks()
        for threshold in 0.001, THRESHOLD, 0.999:
            made, found = c_int(-1), c_int()
            room = self.lib.make_network_boxes(net, threshold, made)
            dets = self.lib.get_network_boxes(net, 1, 1, threshold, 0.5, None, 1, found, *self.letter)
            self.assertEqual([d.classes for d in room[: made.value] if d.prob], [CLASSES] * found.value)
            counts.append(made.value)
            self.lib.free_detections(room, made)
            self.lib.free_detections(dets, found)
        self.assertEqual((counts[0], counts[-1]), (4 * 4 * 2, 0))
        self.assert_no_growth([before, self.live_blocks()])
        self.lib.free_network_ptr(net)

    def test_a_grey_network_takes_an_image_in_colour(self):
        rng = random.Random(2)
        self.write("net.cfg", CFG.replace("channels=3", "channels=1"))
        self.write("net.weights", weights([0] * 16 + [rng.uniform(-0.15, 0.15) for _ in range(16 * 64)]))
        net = self.load()
        rows = self.detect(net, "square.ppm")
        self.lib.free_network_ptr(net)
        self.assert_like_command(rows, "square.ppm")

    def test_an_image_without_pixels_gives_no_prediction(self):
        net = self.load()
        self.assertFalse(self.lib.network_predict_image(net, Image(0, 2, 3, (c_float * 1)())))
        self.lib.free_network_ptr(net)

    def test_an_anchor_free_head_gives_the_commands_boxes(self):
        rng = random.Random(3)
        self.write(
            "net.cfg",
            CFG.partition("[yolo]")[0] + f"[anchor_free]\nlayers=0\nclasses=3\nbins=2\nnms_thresh={OVERLAP}\n",
        )
        self.write("net.weights", weights([rng.uniform(-0.15, 0.15) for _ in range(16 * 193 + 11 * 17)]))
        net = self.load()
        rows = self.detect(net, "square.ppm")
        self.lib.free_network_ptr(net)
        self.assert_like_command(rows, "square.ppm")

    def test_nms_by_objectness_clears_whole_boxes(self):
        scores = [(c_float * 1)(0.5) for _ in range(3)]
        places = [(0.5, 0.6), (0.52, 0.9), (0.1, 0.7)]
        dets = (self.Detection * 3)()
        for det, prob, (x, objectness) in zip(dets, scores, places):
            det.bbox, det.classes, det.prob, det.objectness = Box(x, 0.5, 0.2, 0.2), 1, prob, objectness
        self.lib.do_nms_obj(dets, 3, 1, OVERLAP)
        self.assertEqual([(round(d.bbox.x, 2), d.prob[0]) for d in dets], [(0.52, 0.5), (0.1, 0.5), (0.5, 0)])

    def test_a_classifier_gives_its_scores_and_metadata_its_names(self):
        net, image = self.load("colours"), self.lib.make_image(4, 4, 3)
        self.lib.copy_image_from_bytes(image, bytes([0, 255, 0]) * 16)
        self.assertEqual([round(p, 3) for p in self.lib.network_predict_image(net, image)[:3]], [0.212, 0.576, 0.212])
        meta = self.lib.get_metadata(self.path_of("colours.data"))
        self.assertEqual(meta.names[: meta.classes], [b"red", b"green", b"blue"])
        self.lib.free_ptrs(meta.names, meta.classes)
        self.lib.free_image(image)
        self.lib.free_network_ptr(net)

    def test_a_failed_load_returns_null_and_says_why(self):
        script = f"import ctypes; print(ctypes.CDLL({str(self.path)!r}).load_network(b'absent.cfg', None, 0))"
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        self.assertEqual(done.stdout, "0\n")
        self.assertIn("absent.cfg: cannot open it", done.stderr)

    def test_a_skipped_class_is_left_out(self):
        net = self.load()
        before = self.detect(net, "wide.ppm")
        self.lib.darknet_add_skipped_class(net, before[0][0])
        after = self.detect(net, "wide.ppm")
        self.lib.free_network_ptr(net)
        self.assertEqual(sorted(after), sorted(row for row in before if row[0] != before[0][0]))


class Pjreddie(Layout, CommandTest):
    fork, detection_bytes, symbols = "PJREDDIE", 48, f"{OLDER_FORKS} network_predict"
    letter, flags = (), ("-letter_box",)
    Detection = record(bbox=Box, classes=c_int, **SCORES)


class AlexeyAB(Layout, CommandTest):
    """hank-ai's darknet.py had this layout too until December 2025, so the build must have its functions."""

    fork, detection_bytes = "ALEXEYAB", 88
    symbols = f"{OLDER_FORKS} {NEWER_FORKS} network_predict_batch free_batch_detections init_cpu resize_image"
    symbols += f" {HANK_ONLY}"
    Detection = record(bbox=Box, classes=c_int, best=c_int, **SCORES, **EXTRAS)

    def test_a_letterbox_is_undone_on_request(self):
        net = self.load()
        rows = self.detect(net, "wide.ppm", self.lib.network_predict_image_letterbox, (1,))
        self.lib.free_network_ptr(net)
        self.assert_like_command(rows, "wide.ppm", "-letter_box")

    def test_a_resized_network_gives_the_commands_boxes_and_leaks_nothing(self):
        net = self.load()
        self.detect(net, "wide.ppm")
        self.lib.free_network(net)
        before, net = self.live_blocks(), self.load()
        self.lib.fuse_conv_batchnorm(net)
        self.lib.calculate_binary_weights(net)
        self.detect(net, "wide.ppm")
        self.assertEqual((self.lib.resize_network(net, 64, 32), self.lib.network_width(net)), (0, 64))
        rows = self.detect(net, "wide.ppm")
        self.lib.free_network(net)
        self.assert_like_command(rows, "wide.ppm", "-width", "64", "-height", "32")
        self.assert_no_growth([before, self.live_blocks()])

    def test_a_failed_resize_says_why_and_changes_nothing(self):
        net = self.load()
        before = self.detect(net, "wide.ppm")
        self.lib.darknet_set_output_stream(self.path_of("log"))
        self.assertEqual([self.lib.resize_network(net, side, side) for side in (0, 4)], [1, 1])
        self.lib.darknet_set_output_stream(None)
        self.assertEqual(self.read("log").count(b"darknet: "), 2)
        self.assertEqual(self.detect(net, "wide.ppm"), before)
        self.lib.free_network(net)

    def test_json_has_each_shown_class_that_scores(self):
        scores, names = (c_float * 4)(0.75, 0.004, 0.9, 0.5), (c_char_p * 4)(b'a "b"\n', b"weak", b"dont_show", b"d")
        det = self.Detection(bbox=Box(-0.25, 0.5, 1.5, 0.125), classes=4, prob=scores)
        box = {"relative_coordinates": {"center_x": -0.25, "center_y": 0.5, "width": 1.5, "height": 0.125}}
        objects = [
            {"class_id": 0, "name": 'a "b"\n', **box, "confidence": 0.75},
            {"class_id": 3, "name": "d", **box, "confidence": 0.5},
        ]
        frame = json.loads(self.lib.detection_to_json(det, 1, 4, names, 7, b"C:\\new.jpg"))
        self.assertEqual(frame, {"frame_id": 7, "filename": "C:\\new.jpg", "objects": objects})
        empty = json.loads(self.lib.detection_to_json(det, 0, 4, names, 1, None))
        self.assertEqual(empty, {"frame_id": 1, "objects": []})

    def test_top_k_ranks_scores(self):
        for k, wanted in (2, [3, 1]), (6, [3, 1, 2, 0, -1, -1]):
            indices = (c_int * k)()
            self.lib.top_k((c_float * 4)(0.1, 0.5, 0.5, 0.9), 4, k, indices)
            self.assertEqual(indices[:], wanted)

    def test_a_crop_repeats_the_edges_and_resize_min_keeps_the_aspect(self):
        image = Image(3, 2, 1, (c_float * 6)(1, 2, 3, 4, 5, 6))
        crop, larger = self.lib.crop_image(image, 1, -1, 3, 3), self.lib.resize_min(image, 5)
        self.assertEqual(crop.data[:9], [2, 3, 3, 2, 3, 3, 5, 6, 6])
        self.assertEqual((larger.w, larger.h, larger.data[0], larger.data[34]), (7, 5, 1, 6))
        self.lib.free_image(crop)
        self.lib.free_image(larger)

    def test_a_hundred_batches_give_each_images_boxes_and_leak_nothing(self):
        net, paths, heaps = self.load(batch=3), ["square.ppm", "wide.ppm"], []
        for batch in 1, 2:
            self.lib.set_batch_network(net, batch)
        images = [self.lib.load_image_color(self.path_of(path), 32, 32) for path in paths]
        both = Image(32, 32, 3, (c_float * 6144)(*images[0].data[:3072], *images[1].data[:3072]))
        for _ in range(100):
            pairs = self.lib.network_predict_batch(net, both, 2, 32, 32, THRESHOLD, 0.5, None, 0, 0)
            results = [self.survivors(pair.dets, pair.num, both) for pair in pairs[:2]]
            self.lib.free_batch_detections(pairs, 2)
            heaps.append(self.live_blocks())
        for rows, path, image in zip(results, paths, images):
            self.assert_like_command(rows, path)
            self.lib.free_image(image)
        self.lib.free_network_ptr(net)
        self.assert_no_growth(heaps)


class Hank(Layout, CommandTest):
    """Since December 2025, with sort_score."""

    fork, detection_bytes = "HANK", 96
    symbols = f"{NEWER_FORKS} {HANK_ONLY}"
    Detection = record(bbox=Box, classes=c_int, best=c_int, **SCORES, sort_score=c_float, **EXTRAS)
