"""For the tests of the docs: a folder in which every file that a sample names has a tiny stand-in."""

import random
import re
import shutil
import struct
from typing import NamedTuple

from support.command import BUILD, DARKNET, REPOSITORY, CommandTest, noise_ppm, weights

NET = "[net]\nwidth=8\nheight=8\nchannels=3\nbatch=2\nmax_batches=3\npolicy=steps\nsteps=1,2\nscales=.1,.1\n"
STEM = "[convolutional]\nfilters=2\nsize=8\nstride=8\nactivation=linear\n" + "[empty]\n" * 90
HEAD = "[convolutional]\nfilters=255\nactivation=linear\n[yolo]\nclasses=80\nnum=3\nanchors=2,2,4,4,6,6\n"
STEM_FLOATS, HEAD_FLOATS = 2 * (1 + 3 * 64), 255 * 3

# The command, with flags that make long work short.
SHORTENED = f"""#!/bin/sh
case $1 in
init) set -- "$@" -iterations 2 -width 32 -height 32;;
bench) set -- "$@" -seconds .01;;
esac
exec "{DARKNET}" "$@" -nogpu
"""
# Every camera and every stream shows the same video.
FFMPEG = """#!/bin/sh
case "$*" in *rtsp://*|*/dev/video*)
    while [ "$1" != -i ]; do shift; done
    shift 2
    set -- -v error -i street.mp4 "$@"
esac
exec "{}" "$@"
"""


class Sample(NamedTuple):
    page: str
    language: str
    text: str


def all_samples():
    """The fenced blocks of the docs, and the two programs of the header's manual."""
    pages = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
    fence = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
    samples = [Sample(page.name, *block) for page in pages for block in fence.findall(page.read_text("utf-8"))]
    manual = (REPOSITORY / "darknet.h").read_text("utf-8").partition("*/")[0]
    for code in re.findall(r"(?:DETECTING|TRAINING)\n \*\n((?: \*     .*\n)+)", manual):
        samples.append(Sample("darknet.h", "c", re.sub(r"(?m)^ \*     ", "", code)))
    return samples


SAMPLES = all_samples()


def sample_with(part):
    return next(sample.text for sample in SAMPLES if part in sample.text)


class SampleTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write_images()
        self.write_models()
        self.write_onnx_models()
        self.script("darknet", SHORTENED)
        self.script("bin/srun", '#!/bin/sh\nwhile [ "$1" != ./darknet ]; do shift; done\nexec "$@"\n')
        self.script("bin/ffplay", "#!/bin/sh\nexec cat >/dev/null\n")
        if shutil.which("ffmpeg"):
            self.script("bin/ffmpeg", FFMPEG.format(shutil.which("ffmpeg")))
        (self.folder / "build").symlink_to(BUILD)

    def script(self, name, text):
        (self.folder / self.write(name, text)).chmod(0o755)

    def write_images(self):
        rng = random.Random(1)
        for name in "photo.jpg", "dog.jpg", "new.jpg", "eagle.jpg", "holiday/a.jpg", "new/a.jpg", "docs/demo.jpg":
            self.write(name, noise_ppm(16, 16, rng))
        paths = [f"my_images/{('cat', 'dog')[i % 2]}/{i}.ppm" for i in range(10)]
        for i, path in enumerate(paths):
            self.write(path, noise_ppm(16, 16, rng))
            self.write(path.replace(".ppm", ".txt"), f"0 .5 .5 .{i + 10} .{80 - i}\n")
        for name in "train.txt", "valid.txt", "list.txt", "train.list", "test.list":
            self.write(name, "\n".join(paths))

    def write_video(self):
        self.run_program("ffmpeg", "-f", "lavfi", "-i", "testsrc=size=32x32:rate=3:duration=1", "street.mp4")

    def write_onnx_models(self):
        """Our own exports stand in. Their metadata has all that a cfg would say."""
        for name in "yolo11n", "yolo11s", "yolo11n-seg", "yolox_nano":
            self.darknet("export", "obj.cfg", "obj.weights", f"{name}.onnx")
        self.darknet("export", "colours.cfg", "colours.weights", "yolo11n-cls.onnx")
        self.write("cfg/onnx/yolox.cfg", "[onnx]\n")

    def write_models(self):
        fresh = weights([0.01] * (STEM_FLOATS + HEAD_FLOATS)).replace(struct.pack("<Q", 640), bytes(8), 1)
        for name in "yolov4-tiny", "yolov3-tiny", "yolov7-tiny", "yolov4", "yolo", "obj", "mine", "my":
            self.write(f"{name}.cfg", NET + STEM + HEAD)
            self.write(f"cfg/{name}.cfg", NET + STEM + HEAD)
            self.write(f"{name}.weights", fresh)
        for name in "yolov4-tiny.conv.29", "backbone.conv.29", "backbone.weights":
            self.write(name, fresh[: 20 + 4 * STEM_FLOATS])
        for name in "obj.names", "coco.names":
            self.write(name, "".join(f"thing {i}\n" for i in range(80)))
        for name in "obj.data", "mine.data", "cfg/coco.data":
            self.write(name, sample_with("names=obj.names"))
        self.write("pets.data", sample_with("labels=labels.txt"))
        self.write("labels.txt", "cat\ndog\n")
        self.write("pets.cfg", NET + "[connected]\noutput=2\n[softmax]\n")
        self.write("shop.cfg", NET + "[convolutional]\nfilters=16\n" + HEAD)
        self.write("shop.weights", weights([0.01] * (16 * 4 + 255 * 17)))
        self.write("cfg/builtin.cfg", NET + HEAD)
        self.write("cfg/builtin.weights", weights([0.01] * 255 * 4))
        embeddings = "[convolutional]\nfilters=6\nsize=8\n" + HEAD + "embedding_layer=0\n"
        self.write("track.cfg", NET + embeddings)
        self.write("track.weights", weights([0.1] * (6 * 193 + 255 * 7)))
