"""Command lines as the users of other forks write them, and the cfgs that their tutorials copy."""

import itertools
import json
import re

from support.command import DETECTOR_CFG, REPOSITORY, CommandTest

FILES = ("pets.data", "pets.cfg", "pets.weights", "a.ppm")
TEST = ("detector", "test", *FILES, "-nogpu", "-dont_draw")
FOUND = "a.ppm: Predicted in T milli-seconds.\ncat: 75%\ndog: 90%\ncat: 40%\n"
# What `darknet ops` counts in the forks' own files.
OPERATIONS = {
    "yolov4-tiny-custom": 6907876352,
    "yolov4-tiny-3l": 17735369728,
    "yolov4-custom": 128389482496,
    "yolov3-tiny_obj": 5564961792,
    "yolov3-voc": 65427974144,
    "yolov3-spp": 141448972288,
}


class Spellings(CommandTest):
    def write_dataset(self):
        self.write("a.txt", "1 0.75 0.5 0.25 0.5\n")
        self.write("set.txt", "a.ppm\n")
        self.write("set.data", "classes=2\ntrain=set.txt\nvalid=set.txt\nnames=pets.names\n")

    def test_case_dashes_and_underscores_do_not_matter(self):
        wanted = self.darknet(*TEST, "-ext_output", "-letter_box", "-thresh", ".5")
        for flags in "-extoutput -letterbox -threshold .5 -noshow", "--Ext-Output --LETTERBOX thresh .5 dontshow":
            self.assertEqual(self.darknet(*TEST, *flags.split()), wanted)

    def test_commands_have_other_spellings_and_flags_may_lack_their_dash(self):
        self.write_dataset()
        size = "-width", "64", "-height", "64", "-overwrite"
        wanted = self.darknet("detector", "calc_anchors", "set.data", "-num_of_clusters", "1", *size)[0]
        self.assertEqual(self.darknet("Detector", "calcanchors", "numofclusters", "1", "set.data", *size)[0], wanted)

    def test_a_file_comes_before_a_flag_without_a_dash(self):
        self.write("show", self.read("a.ppm"))
        self.assertIn("show: Predicted", self.darknet(*TEST, "show")[0])

    def test_files_come_in_any_order(self):
        for files in itertools.permutations(FILES):
            self.assertEqual(self.darknet("detector", "test", *files, "-nogpu", "-dont_draw"), (FOUND, ""))
        self.assertEqual(self.darknet("detect", "a.ppm", "pets.weights", "pets.cfg", "-nogpu")[0], FOUND)

    def test_training_finds_its_files_and_records_flags_without_a_dash(self):
        self.write_dataset()
        self.write("net.cfg", DETECTOR_CFG.replace("[net]", "[net]\nmax_batches=1"))
        self.write("net.conv.1", self.read("pets.weights"))
        self.darknet("detector", "train", "net.conv.1", "net.cfg", "map", "set.data", "clear", "-nogpu")
        self.assertIn(b"\nflags= map -nogpu\n", self.read("backup/net.run"))
        output, _ = self.darknet("detector", "map", "backup/net_best.weights", "net.cfg", "set.data", "-nogpu")
        self.assertIn("mean average precision", output)

    def test_a_flag_without_effect_says_so_once(self):
        for flag in "-trace", "-benchmark", "-heatmaps", "-random", "-nocolour", "-clear", "-avgframes=3", "-s=2":
            output, errors = self.darknet(*TEST, flag, flag)
            self.assertEqual(output, FOUND)
            self.assertRegex(errors, rf"\Awarning: {flag.partition('=')[0]} has no effect.*\n\Z")
        self.assertEqual(self.darknet("statistics", *FILES[1:3], "-i", "0")[1].count("warning"), 1)


class SkippedClasses(CommandTest):
    def names(self, *flags):
        return re.findall(r"^(\w+): \d+%", self.darknet(*TEST, *flags)[0], re.MULTILINE)

    def test_classes_go_by_number_name_or_range(self):
        self.assertEqual(self.names("-skipclasses", "0"), ["dog"])
        self.assertEqual(self.names("--skip-classes=Dog,1-1"), ["cat", "cat"])
        self.assertEqual(self.names("-classes", "0-1", "-skipclasses", "cat"), ["dog"])

    def test_a_wrong_list_is_refused(self):
        self.assert_refused([*TEST, "-skipclasses", "0-1"], "leaves no class")
        for item in "2", "1-2", "1-0", "0-", "cow":
            self.assert_refused([*TEST, "-skipclasses", item], "-skipclasses", f'"{item}"', "0 to 1")


class Log(CommandTest):
    def test_it_grows_by_each_runs_output_and_messages(self):
        output, warning = self.darknet(*TEST, "-log", "run.log", "-trace")
        self.assertEqual(output, "")
        _, error = self.darknet(*TEST, "absent.ppm", "-log", "run.log", status=1)
        self.assert_has(warning + error, "-trace", "absent.ppm")
        log = self.read("run.log").decode()
        self.assertEqual([log.count(text) for text in ("dog: 90%", warning, error)], [2, 1, 1])

    def test_results_stay_on_the_standard_output(self):
        output, _ = self.darknet(*TEST, "-log", "run.log", "-out", "-")
        self.assertEqual(len(json.loads(output)["objects"]), 3)
        self.assertNotIn(b"objects", self.read("run.log"))

    def test_it_is_no_input_and_no_other_output(self):
        for name in *FILES, "pets.names":
            before = self.read(name)
            self.assert_refused([*TEST, "-log", name], name, "input")
            self.assertEqual(self.read(name), before)
        self.assert_refused([*TEST, "-log", "a.json", "-out", "a.json"], "a.json")
        self.assert_refused([*TEST, "-log", "absent/run.log"], "absent/run.log")


class TutorialCfgs(CommandTest):
    def test_they_have_the_forks_sizes_and_load_without_warnings(self):
        for name, operations in OPERATIONS.items():
            output, errors = self.darknet("ops", REPOSITORY / f"cfg/{name}.cfg", "-nogpu")
            self.assertEqual((int(re.search(r"\d+", output)[0]), errors), (operations, ""), name)
