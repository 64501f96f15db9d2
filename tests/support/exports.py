"""For the tests of datasets: one small dataset, written as each labelling tool writes it."""

import json
import random
from pathlib import Path

from support.command import CommandTest, noise_ppm

WIDTH, HEIGHT = 40, 20
NAMES = ["ant", "bee"]
# By image: its part, and its objects as class, left, top, right and bottom.
IMAGES = {
    "a": ("train", [(0, 4, 2, 12, 10), (1, 20, 5, 40, 20)]),
    "b": ("train", [(1, 10, 10, 30, 15)]),
    "c": ("train", []),
    "d": ("val", [(0, 2, 4, 22, 8), (1, 25, 5, 35, 15)]),
}


def voc(stem, objects, width=WIDTH, height=HEIGHT):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>\n<filename>{stem}.ppm</filename>\n{size}\n{''.join(objects)}</annotation>\n"


def voc_object(class_id, left, top, right, bottom, more=""):
    box = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    return f"<object>\n<name>{NAMES[class_id]}</name>{more}\n<bndbox>{box}</bndbox>\n</object>\n"


def labelme(stem, shapes):
    content = {"shapes": shapes, "imagePath": f"{stem}.ppm", "imageWidth": WIDTH, "imageHeight": HEIGHT}
    return json.dumps(content, indent=2)


def coco(part):
    """The ids have gaps, and the categories are not in their order."""
    content = {"images": [], "annotations": [], "categories": [{"id": 9, "name": "bee"}, {"id": 3, "name": "ant"}]}
    for number, (stem, (own_part, objects)) in enumerate(IMAGES.items()):
        if own_part == part:
            content["images"].append({"id": 7 * number, "file_name": f"{stem}.ppm", "width": WIDTH, "height": HEIGHT})
            for class_id, left, top, right, bottom in objects:
                box = [left, top, right - left, bottom - top]
                content["annotations"].append({"image_id": 7 * number, "category_id": 3 + 6 * class_id, "bbox": box})
    return content


class ExportTest(CommandTest):
    def write_images(self, pattern):
        chance = random.Random(0)
        for stem, (part, _) in IMAGES.items():
            self.write(pattern.format(stem=stem, part=part), noise_ppm(WIDTH, HEIGHT, chance))

    def write_yolo(self, folder="set/{kind}/{part}", tail=""):
        self.write_images(folder.replace("{kind}", "images") + "/{stem}.ppm")
        for stem, (part, objects) in IMAGES.items():
            lines = [
                f"{c} {(x1 + x2) / 80} {(y1 + y2) / 40} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}{tail}\n"
                for c, x1, y1, x2, y2 in objects
            ]
            self.write(f"{folder.format(kind='labels', part=part)}/{stem}.txt", "".join(lines))
        self.write("set/data.yaml", "train: images/train\nval: images/val\nnames:\n  0: ant\n  1: bee\n")

    def write_coco(self):
        self.write_images("set/{part}2017/{stem}.ppm")
        for part in "train", "val":
            self.write(f"set/annotations/instances_{part}2017.json", json.dumps(coco(part), indent=1))

    def write_voc(self):
        self.write_images("set/JPEGImages/{stem}.ppm")
        self.write("set/ImageSets/Main/val.txt", "d\n")
        for stem, (_, objects) in IMAGES.items():
            self.write(f"set/Annotations/{stem}.xml", voc(stem, [voc_object(*one) for one in objects]))

    def write_labelme(self):
        self.write_images("set/{part}/{stem}.ppm")
        for stem, (part, objects) in IMAGES.items():
            shapes = [
                {"label": NAMES[c], "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle", "group_id": None}
                for c, x1, y1, x2, y2 in objects
            ]
            self.write(f"set/{part}/{stem}.json", labelme(stem, shapes))

    def init(self, source="set", *words, **options):
        return self.darknet("init", source, "pets.cfg", "-overwrite", *words, **options)

    def project_lines(self):
        """By image: its part, and the labels on its line of the list."""
        lines = {}
        for part, name in ("train", "train"), ("val", "valid"), ("test", "test"):
            text = self.read(f"project/{name}.txt").decode() if self.files(f"project/{name}.txt") else ""
            for path, *labels in (line.split("\t") for line in text.splitlines()):
                lines[Path(path).stem] = part, [label.split() for label in labels if label != "background"]
        return lines

    def imported(self):
        """The project that init wrote, in the form of IMAGES. A mark such as `crowd` follows its box."""

        def pixels(class_id, *words):
            x, y, width, height = map(float, words[:4])
            edges = (
                (x - width / 2) * WIDTH,
                (y - height / 2) * HEIGHT,
                (x + width / 2) * WIDTH,
                (y + height / 2) * HEIGHT,
            )
            return int(class_id), *(round(edge, 2) for edge in edges), *words[4:]

        return {stem: (part, [pixels(*one) for one in labels]) for stem, (part, labels) in self.project_lines().items()}

    def names(self):
        return self.read("project/obj.names").decode().splitlines()
