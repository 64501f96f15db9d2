"""The Python module, on the library that was built, and its copy of the header's declarations."""

import ctypes
import gc
import importlib.util
import os
import re
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from support.command import DARKNET, REPOSITORY, SHARED, CommandTest, ppm
from support.squares import anchor_free, classifier, detector

MODULE = REPOSITORY / "examples/python"
HEADER = re.sub(r"/\*.*?\*/", "", (REPOSITORY / "darknet.h").read_text().split("== Basics")[0], flags=re.DOTALL)
ENVIRONMENT = {"DARKNET_LIBRARY": str(DARKNET.with_name("libdarknet.so")), "PYTHONPATH": str(MODULE)}
HAS_NUMPY = importlib.util.find_spec("numpy")

# The declarations need neither numpy nor the library.
spec = importlib.util.spec_from_file_location("api", MODULE / "darknet/_api.py")
api = importlib.util.module_from_spec(spec)
spec.loader.exec_module(api)

if HAS_NUMPY:
    import numpy as np

    os.environ["DARKNET_LIBRARY"] = ENVIRONMENT["DARKNET_LIBRARY"]
    sys.path.insert(0, str(MODULE))
    import darknet

ENUMS = dict(re.findall(r"typedef enum (\w+) \{(.*?)\}", HEADER, re.DOTALL))
SCALARS = {"int": ctypes.c_int, "float": ctypes.c_float, "double": ctypes.c_double, "size_t": ctypes.c_size_t}
SCALARS |= {
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "char": ctypes.c_char,
    **dict.fromkeys(ENUMS, ctypes.c_int),
}
LENGTHS = {
    "DN_MAX_RANK": api.MAX_RANK,
    "DN_COCO_FIGURES": api.COCO_FIGURES,
    "DN_CURVE_POINTS": api.CURVE_POINTS,
    "DN_VERDICTS": len(api.VERDICTS),
}
STRUCTS = {struct.__name__: struct for struct in api.Struct.__subclasses__()}


def ctypes_for(declaration):
    """The types that may stand for a C declaration: the exact one, and for a pointer also c_void_p."""
    if "(" in declaration:
        return [ctypes.c_void_p, api.Log, api.ShouldStop]
    if declaration.split() == ["void", "*user"]:
        return [ctypes.c_void_p, ctypes.py_object]
    base, stars = re.sub(r"\bconst\b", "", declaration).replace("*", " ").split()[0], declaration.count("*")
    exact = SCALARS.get(base) or STRUCTS.get(base)
    for _ in range(stars):
        exact = {None: ctypes.c_void_p, ctypes.c_char: ctypes.c_char_p}.get(exact) or ctypes.POINTER(exact)
    if length := re.search(r"\[(\w+)\]", declaration):
        exact *= LENGTHS.get(length[1]) or int(length[1])
    return [exact, ctypes.c_void_p] if stars else [exact]


def declared_fields(struct):
    """Each field's name and declaration. `int a, *b;` gives two."""
    for line in re.search(rf"typedef struct {struct} \{{(.*?)\}}", HEADER, re.DOTALL)[1].split(";")[:-1]:
        if function := re.search(r"\(\*(\w+)\)", line):
            yield function[1], line
        else:
            base, rest = re.fullmatch(r"\s*(?:const )?(\w+) (.*)", line, re.DOTALL).groups()
            yield from ((re.search(r"(\w+)(\[\w+\])?\s*$", one)[1], f"{base} {one}") for one in rest.split(","))


class Declarations(CommandTest):
    def test_the_structs_have_the_headers_fields(self):
        for name, struct in STRUCTS.items():
            declared = dict(declared_fields(name))
            self.assertEqual([field for field, _ in struct._fields_], list(declared), name)
            for field, kind in struct._fields_:
                self.assertIn(kind, ctypes_for(declared[field]), f"{name}.{field}")

    def test_the_compiler_lays_them_out_alike(self):
        claims = [f"sizeof({name}) == {ctypes.sizeof(struct)}" for name, struct in STRUCTS.items()]
        for name, struct in STRUCTS.items():
            claims += [f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
        self.write("claims.c", "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims))
        self.run_program("cc", "-fsyntax-only", "-include", REPOSITORY / "darknet.h", "claims.c")

    def test_the_enums_have_the_headers_order(self):
        copies = {"format": api.FORMATS, "precision": api.PRECISIONS, "fit": api.FITS, "nms": api.NMS_KINDS}
        copies |= {"colour_matrix": api.MATRICES, "outputs": api.OUTPUTS}
        for name, copy in {**copies, "save": api.SAVES, "task": api.TASKS, "status": api.STATUSES}.items():
            self.assertEqual(copy, tuple(one.split("_")[-1].strip().lower() for one in ENUMS[f"dn_{name}"].split(",")))

    def test_the_functions_have_the_headers_parameters(self):
        error = ctypes.POINTER(api.dn_error)
        fallible = {name: (ctypes.c_int, [*parameters, error]) for name, parameters in api.FALLIBLE.items()}
        for name, (result, parameters) in {**fallible, **api.INFALLIBLE}.items():
            returned, listed = re.search(rf"DARKNET_API ([\w *]+)\b{name}\((.*?)\);", HEADER, re.DOTALL).groups()
            declared = [returned, *listed.split(",")]
            self.assertEqual(len(declared), 1 + len(parameters), name)
            for kind, declaration in zip([result, *parameters], declared):
                self.assertIn(kind, ctypes_for(declaration), f"{name}: {declaration}")


@unittest.skipUnless(HAS_NUMPY, "needs numpy")
class ModuleTest(CommandTest):
    def network(self, name, **options):
        return darknet.Network(*(self.folder / f"{name}.{kind}" for kind in ("cfg", "weights", "names")), **options)

    def python(self, *words, status=0, **settings):
        return self.run_program(sys.executable, *words, status=status, env={**os.environ, **ENVIRONMENT, **settings})


class Running(ModuleTest):
    def test_a_detection_has_a_name_a_score_and_corners_in_pixels(self):
        found = self.network("pets").detect(self.folder / "a.ppm")
        self.assertEqual([(one.name, one.class_id) for one in found], [("dog", 1), ("cat", 0), ("cat", 0)])
        np.testing.assert_allclose([one.score for one in found], [0.9, 0.75, 0.4], atol=1e-4)
        np.testing.assert_allclose([found[0].box, found[1].box], [(100, 20, 140, 60), (-10, 10, 90, 30)], atol=0.01)

    def test_a_threshold_of_zero_is_not_the_default(self):
        net, image = self.network("pets"), self.read("a.ppm")
        self.assertEqual([len(net.detect(image, threshold=value)) for value in (0.8, 0.25, 0)], [1, 3, 4])

    def test_any_number_of_images_of_any_sizes_go_through_a_batch(self):
        net, images = self.network("pets", batch=2), [ppm(8 * side, 8) for side in range(1, 6)]
        self.assertEqual(net.detect_many(images), [net.detect(image) for image in images])
        self.assertEqual(net.detect_many([]), [])

    def test_every_form_of_an_image_gives_the_same_colours(self):
        net, rgb = self.network("colours"), darknet.load_image(self.folder / "a.ppm")
        expected = net.classify(str(self.folder / "a.ppm"))
        self.assertEqual([one.name for one in expected], ["red", "blue", "green"])
        rgba = np.dstack([rgb, rgb[..., 1]])
        for image in (self.read("a.ppm"), rgb, rgba, rgba[..., :3], np.asfortranarray(rgb)):
            self.assertEqual(net.classify(image), expected)
        self.assertEqual(net.classify(rgb[..., ::-1], bgr=True), expected)
        self.assertEqual(net.classify(rgba[..., [2, 1, 0, 3]], bgr=True), expected)
        self.assertEqual(net.classify(self.read("a.ppm"), bgr=True, top=1), expected[:1])
        np.testing.assert_allclose([one.score for one in net.classify(rgb[..., 0])], 1 / 3, atol=1e-5)

    @unittest.skipUnless(importlib.util.find_spec("PIL"), "needs Pillow")
    def test_a_pillow_image_gives_its_colours_in_any_mode(self):
        from PIL import Image

        net, image = self.network("colours"), Image.new("RGB", (8, 8), (255, 0, 51))
        for mode in ("RGB", "P", "CMYK"):
            self.assertEqual(net.classify(image.convert(mode)), net.classify(self.read("a.ppm")))

    @unittest.skipUnless(importlib.util.find_spec("PIL"), "needs Pillow")
    def test_a_pillow_image_gives_the_pixels_of_its_file(self):
        from PIL import Image

        noise = np.random.default_rng(0).integers(0, 65536, (5, 7, 4), np.uint16)
        deep, colours = Image.fromarray(noise[..., 0]), Image.fromarray(noise.astype(np.uint8))
        path, exif = self.folder / "a.png", Image.Exif()
        for image in deep, *(colours.convert(mode) for mode in ("1", "L", "LA", "RGB", "RGBA")):
            for orientation in range(1, 9):
                exif[0x112] = orientation
                image.save(path, exif=exif)
                with self.subTest(mode=image.mode, orientation=orientation), Image.open(path) as opened:
                    np.testing.assert_array_equal(darknet.draw(opened, []), darknet.load_image(path))
        self.write("a.pgm", b"P5 2 1 65535 \x40\x40\xc0\xc0")
        with Image.open(self.folder / "a.pgm") as opened:
            self.assertEqual(darknet.draw(opened, []).tolist(), [[[64] * 3, [192] * 3]])
        net = self.network("colours")
        self.assertEqual(net.classify(colours, bgr=True), net.classify(colours))
        for mode in "I", "F":
            self.assertRaisesRegex(darknet.ArgumentError, f"mode {mode}", net.classify, colours.convert(mode))
        self.assertRaisesRegex(darknet.ArgumentError, "call detect", self.network("pets").detect_many, colours)

    @unittest.skipUnless(importlib.util.find_spec("PIL"), "needs Pillow")
    def test_unscaled_16_bit_samples_are_refused_in_a_pillow_image_as_in_its_file(self):
        from PIL import Image

        image, path = Image.fromarray(np.full((4, 4), 4095, np.uint16)), self.folder / "a.png"
        image.save(path)
        for given in image, path:
            self.assertRaisesRegex(darknet.UnsupportedError, "only 4095 of 65535", darknet.draw, given, [])
        dark = Image.fromarray(np.full((1, 1), 3 * 257, np.uint16))
        self.assertEqual(darknet.draw(dark, []).tolist(), [[[3, 3, 3]]])

    def test_detect_many_takes_a_stack_but_not_one_image(self):
        net, rgb = self.network("pets"), darknet.load_image(self.folder / "a.ppm")
        for image in rgb, rgb[..., 0], rgb[..., :1]:
            self.assertEqual(net.detect_many(np.stack([image] * 2)), [net.detect(image)] * 2)
        for image in rgb, rgb[..., 0], rgb[..., :1], self.folder / "a.ppm", self.read("a.ppm"):
            self.assertRaisesRegex(darknet.ArgumentError, "call detect", net.detect_many, image)

    def test_forward_gives_the_output_layers(self):
        inputs = np.random.default_rng(0).random((2, 3, 4, 4))
        [outputs] = self.network("colours", batch=2).forward(inputs).values()
        powers = np.exp(inputs.mean(axis=(2, 3), keepdims=True))
        np.testing.assert_allclose(outputs, powers / powers.sum(axis=1, keepdims=True), atol=1e-5)

    def test_a_drawing_is_the_commands(self):
        self.darknet("detector", "test", "pets.data", "pets.cfg", "pets.weights", "a.ppm", "-nogpu")
        pixels = darknet.load_image(self.folder / "a.ppm")
        drawing = darknet.draw(pixels, self.network("pets").detect(pixels))
        darknet.save_image(self.folder / "own.png", drawing)
        np.testing.assert_array_equal(darknet.load_image(self.folder / "own.png"), drawing)
        np.testing.assert_array_equal(pixels, darknet.load_image(self.read("a.ppm")))
        commands = darknet.load_image(self.folder / "predictions.jpg").astype(int)
        self.assertLess(abs(commands - drawing).mean(), abs(commands - pixels).mean() / 2)

    def test_the_built_in_model_needs_no_files(self):
        net = darknet.Network()
        self.assertEqual((len(net.names), net.names[0]), (80, "person"))
        self.assertEqual(net.detect(np.zeros((90, 120, 3), np.uint8)), [])

    @unittest.skipUnless((SHARED / "data/photos").exists(), "needs ../shared")
    def test_the_example_finds_a_person(self):
        output, _ = self.python(MODULE / "detect.py", SHARED / "data/photos/classic/person.jpg")
        self.assertRegex(output, r"(?m)^person \d+%( -?\d+){4}\n")


class Failing(ModuleTest):
    def test_an_exception_has_the_librarys_message_and_a_builtin_kind(self):
        with self.assertRaisesRegex(OSError, "absent.cfg"):
            self.network("absent")
        self.write("pets.cfg", self.read("pets.cfg").replace(b"filters=14", b"filters=many"))
        with self.assertRaisesRegex(darknet.FormatError, r"pets.cfg:6: .*filters"):
            self.network("pets")

    def test_wrong_arguments_never_reach_memory(self):
        net, image = self.network("pets"), self.read("a.ppm")
        cfg, weights = self.folder / "pets.cfg", self.folder / "pets.weights"
        mistakes = [
            ("uint8", lambda: net.detect(np.zeros((4, 4, 3)))),
            ("uint8", lambda: net.detect(None)),
            (r"\(3, 8, 8\)", lambda: net.detect(np.zeros((3, 8, 8), np.uint8))),
            (r"\(0, 8\)", lambda: net.detect(np.zeros((0, 8), np.uint8))),
            ("null character", lambda: net.detect("a.ppm\0.jpg")),
            ("letterbox", lambda: net.detect(image, fit="squeeze")),
            ("a list", lambda: net.detect_many("a.ppm")),
            ("at least 1", lambda: net.classify(image, top=0)),
            (r"\(3, 4, 4\)", lambda: net.forward(np.zeros((1, 3, 2, 2)))),
            ("batch", lambda: net.forward(np.zeros((2, 3, 4, 4)))),
            ("2 classes", lambda: darknet.Network(cfg, weights, ["cat"])),
            ("cfg and weights", lambda: darknet.Network(cfg)),
            ("right, bottom", lambda: darknet.Dataset([(image, [darknet.Label(0, (50, 50, 10, 10))])])),
            ("number of a card", lambda: darknet.Network(gpu=True)),
        ]
        for words, mistake in mistakes:
            self.assertRaisesRegex(darknet.ArgumentError, words, mistake)
        self.assertRaises(OverflowError, self.network, "pets", batch=np.int64(2**32 + 1))
        self.assertRaises(darknet.Error, self.network, "pets", gpu=99)

    def test_a_closed_network_refuses_and_its_clone_goes_on(self):
        with self.network("pets") as net:
            expected, clone = net.detect(self.read("a.ppm")), net.clone()
        net.close()
        self.assertRaisesRegex(darknet.Error, "closed", net.detect, self.read("a.ppm"))
        self.assertEqual(clone.detect(self.read("a.ppm")), expected)

    def test_a_warning_goes_to_logging(self):
        self.write("pets.cfg", self.read("pets.cfg").replace(b"size=4", b"size=4\nstirde=1"))
        with self.assertLogs("darknet", "WARNING") as logs:
            self.network("pets")
        self.assertIn("stirde", logs.output[0])

    def test_a_forked_child_is_told_to_load_again(self):
        script = "import darknet, os; net = darknet.Network(); os.wait() if os.fork() else net.detect('a.ppm')"
        self.assertIn("before a fork", self.python("-c", script)[1])

    def test_a_library_with_other_structs_is_refused(self):
        for source, words in (('const char *dn_version(void) { return "9.9.0"; }', "9.9.0"), ("int a;", "not a build")):
            self.run_program("cc", "-shared", "-fPIC", self.write("other.c", source), "-o", "other.so")
            _, errors = self.python("-c", "import darknet", status=1, DARKNET_LIBRARY="other.so")
            self.assertRegex(errors, f"ImportError: .*other.so.*{words}")


class Threads(ModuleTest):
    def test_threads_may_share_a_network(self):
        net, images = self.network("colours"), [ppm(64, 64, (red, 0, 99)) for red in range(200)]
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(net.classify, images)), [net.classify(image) for image in images])

    def test_the_gil_is_released(self):
        """With no forced switches, this thread runs before the other ends only if that gives up the GIL."""
        net, image, order = darknet.Network(threads=1), np.zeros((64, 64, 3), np.uint8), []

        def detect_until_noticed():
            for _ in range(200):
                if not order:
                    net.detect(image)
            order.append("detector")

        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        thread = threading.Thread(target=detect_until_noticed)
        thread.start()
        order.append("main")
        thread.join()
        self.assertEqual(order, ["main", "detector"])


class Training(ModuleTest):
    def squares(self, count, seed=0):
        corners = np.random.default_rng(seed).integers(0, 11, (count, 2)).tolist()
        for index, (left, top) in enumerate(corners):
            pixels = np.zeros((16, 16, 3), np.uint8)
            pixels[top : top + 6, left : left + 6, index % 2] = 255
            yield pixels, [darknet.Label(index % 2, (left, top, left + 6, top + 6))]

    def trainer(self, cfg, weights=None, **options):
        return darknet.Trainer(
            self.folder / self.write("net.cfg", cfg), darknet.Dataset(self.squares(64)), weights, **options
        )

    def test_a_detector_learns_from_arrays(self):
        trainer, unseen, history = self.trainer(detector(max_batches=600)), darknet.Dataset(self.squares(20, 1)), []
        gc.collect()  # only the trainer holds its dataset
        self.assertTrue(trainer.train(history.append).finished)
        self.assertEqual([progress.iteration for progress in history], list(range(1, 601)))
        metrics = trainer.evaluate(unseen, coco=True)
        self.assertEqual((len(unseen), metrics.pictures, metrics.labels), (20, 20, 20))
        self.assertGreater(metrics.score, 0.8)
        best = self.folder / "best.weights"
        self.assertEqual([trainer.keep_best(score, best) for score in (0.8, 0.7)], [True, False])
        self.assertEqual(darknet.Network(self.folder / "net.cfg", best).evaluate(unseen, coco=True), metrics)

    def test_the_score_suits_the_head_and_patience_ends_a_run(self):
        unseen, best = darknet.Dataset(self.squares(20, 1)), self.folder / "best.weights"
        for cfg, field in (detector(max_batches=900), "score"), (anchor_free(epochs=60, patience=1), "coco_ap"):
            trainer = self.trainer(cfg)
            trainer.train(lambda progress: progress.iteration == 200)
            self.assertTrue(0 < trainer.score(unseen) == getattr(trainer.evaluate(unseen, coco=True), field))
        progress = trainer.train(lambda progress: trainer.keep_best(1 / progress.iteration, best) and None)
        self.assertEqual((progress.iteration, progress.finished, progress.stopped_early), (201 + 16, True, True))

    def test_a_teacher_changes_what_is_learnt_and_may_be_closed_meanwhile(self):
        def learnt(**options):
            trainer = self.trainer(anchor_free(max_batches=3), **options)
            if options:
                options.pop("teacher").close()
            gc.collect()
            trainer.train()
            trainer.save(self.folder / "learnt", "weights")
            return self.read("learnt")

        taught = learnt(teacher=self.network("pets"))
        self.assertEqual(learnt(teacher=self.network("pets"), teacher_classes=[0, 1]), taught)
        self.assertEqual(len({taught, learnt(), learnt(teacher=self.network("pets"), teacher_classes=[1, None])}), 3)
        for options in {"teacher_classes": [0, 1]}, {"teacher": self.network("pets"), "teacher_classes": [0]}:
            self.assertRaisesRegex(darknet.ArgumentError, "teacher_classes", learnt, **options)
        self.assertRaisesRegex(darknet.UnsupportedError, "cannot teach", learnt, teacher=self.network("colours"))

    def test_a_run_that_the_callback_stops_resumes_exactly(self):
        cfg, stopped = detector(max_batches=6), self.trainer(detector(max_batches=6))
        self.assertEqual(stopped.train(lambda progress: progress.iteration == 3).iteration, 3)
        stopped.save(self.folder / "half.weights")
        for name, trainer in (
            ("whole", self.trainer(cfg)),
            ("resumed", self.trainer(cfg, self.folder / "half.weights")),
        ):
            trainer.train()
            trainer.save(self.folder / name, "weights")
        self.assertEqual(self.read("resumed"), self.read("whole"))

    def test_the_best_checkpoint_is_scored_again_on_a_changed_validation_set(self):
        cfg, best = detector(max_batches=700), self.folder / "best.weights"
        trainer, easy = self.trainer(cfg), darknet.Dataset(self.squares(20, 1))
        unlabelled = [(pixels, []) for pixels, _ in self.squares(20, 1)]
        hard = darknet.Dataset([*unlabelled, *self.squares(20, 1)])
        trainer.train(lambda progress: progress.iteration == 600)
        old_score = trainer.evaluate(easy).score
        self.assertTrue(trainer.keep_best(old_score, best))
        checkpoint = {name: self.read(name) for name in ("best.weights", "best.weights.state")}
        for field in "score", "coco_ap":
            for name, content in checkpoint.items():
                self.write(name, content)
            resumed = self.trainer(cfg, best)
            score = getattr(resumed.evaluate(hard, coco=True), field)
            self.assertTrue(0 < score < old_score)
            self.assertFalse(resumed.keep_best(score + 0.001, best), "a score of the caller's own has no new bar")
            self.assertEqual([resumed.keep_best(value, best) for value in (score, score - 0.001)], [True, False])
        self.assertTrue(resumed.keep_best(0.001, best, reset=True))
        self.assertEqual(self.files("*.previous*"), [])

    def test_worse_weights_do_not_replace_the_best_after_a_resume(self):
        cfg, best, early = detector(max_batches=600), self.folder / "best.weights", self.folder / "early.weights"
        trainer, unseen = self.trainer(cfg), darknet.Dataset(self.squares(20, 1))
        trainer.train(lambda progress: progress.iteration == 60)
        trainer.save(early)
        trainer.train()
        self.assertTrue(trainer.keep_best(trainer.evaluate(unseen).score, best))
        before, resumed = self.read("best.weights"), self.trainer(cfg, early)
        score = resumed.evaluate(unseen).score
        self.assertGreater(score, 0)
        self.assertFalse(resumed.keep_best(score, best))
        self.assertEqual(self.read("best.weights"), before)

    def test_a_reset_still_moves_another_runs_best_aside(self):
        self.write("best.weights", "another run's")
        trainer = self.trainer(detector(max_batches=9))
        with self.assertLogs("darknet"):
            self.assertTrue(trainer.keep_best(0.5, self.folder / "best.weights", reset=True))
        self.assertEqual(self.read("best.weights.previous"), b"another run's")

    def test_an_exception_in_the_callback_leaves_the_trainer_whole(self):
        trainer = self.trainer(detector(max_batches=3))
        self.assertRaises(ZeroDivisionError, trainer.train, lambda _: 1 / 0)
        self.assertEqual(trainer.step().iteration, 2)

    def test_a_classifier_takes_its_classes_from_the_paths(self):
        for word, colour in (("red", (255, 0, 0)), ("green", (0, 255, 0))):
            self.write(f"{word}.ppm", ppm(16, 16, colour))
        self.write("list.txt", f"{self.folder}/red.ppm\n{self.folder}/green.ppm\n")
        dataset = darknet.Dataset(self.folder / "list.txt", words=["red", "green"])
        with darknet.Trainer(self.folder / self.write("net.cfg", classifier(max_batches=100)), dataset) as trainer:
            trainer.train()
            by_hand = [(self.read("red.ppm"), [darknet.Label(0)]), (self.read("green.ppm"), [darknet.Label(1)])]
            self.assertEqual(trainer.evaluate(darknet.Dataset(by_hand)).score, 1)

    def test_a_bad_label_names_its_file_and_line(self):
        self.write("a.txt", "0 .5 .5 .2 .2\n7 .5 .5 .2 .2\n")
        self.write("list.txt", f"{self.folder}/a.ppm\n")
        self.assertRaisesRegex(darknet.FormatError, "a.txt:2", darknet.Dataset, self.folder / "list.txt", classes=2)
