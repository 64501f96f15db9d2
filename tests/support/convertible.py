"""Small ONNX models with random weights, built of the blocks that `darknet convert` meets. All take 64 x 64 pixels."""

from support.onnx_tasks import helper, model

if helper:
    import numpy as np

SIDE = 64
STRIDES = (8, 16, 32)
CELLS = sum((SIDE // stride) ** 2 for stride in STRIDES)
YOLOX_CFG = "[onnx]\ncolours=bgr\nstd=1\nfit=letterbox\ndecoder=yolox\n"
CLASSIFIER_CFG = (
    "[onnx]\ncolours=bgr\nmean=104,116,124\nstd=57,58,59\nfit=stretch\ndecoder=classifier\nactivation=softmax\n"
)


class Graph:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self):
        self.nodes, self.constants, self.channels = [], {}, {"images": 3}
        self.random = np.random.default_rng(1)

    def op(self, kind, *operands, channels=None, **attributes):
        """An operand that is no name is a constant."""
        names = [one if isinstance(one, str) else self.constant(one) for one in operands]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append((kind, " ".join(names), name, attributes))
        self.channels[name] = channels or self.channels.get(names[0])
        return name

    def constant(self, value):
        name, value = f"constant{len(self.constants)}", np.asarray(value)
        self.constants[name] = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        return name

    def linear(self, x, filters, size=1, stride=1, groups=1, gain=1.0, bias=0.0):
        shape = filters, self.channels[x] // groups, size, size
        weights = self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        return self.op("Conv", x, weights, self.random.normal(bias, 0.2, filters), channels=filters, **window)

    def conv(self, x, filters, size=1, stride=1, groups=1, gain=1.6):
        x = self.linear(x, filters, size, stride, groups, gain)
        return self.op("Mul", x, self.op("Sigmoid", x))

    def concat(self, *parts, axis=1):
        return self.op("Concat", *parts, axis=axis, channels=sum(self.channels[part] for part in parts))

    def cut(self, x, start, end, axis=1):
        return self.op("Slice", x, [start], [end], [axis], channels=end - start)

    def split_block(self, x, width):
        x = self.conv(x, width)
        kept, half = self.cut(x, 0, width // 2), self.cut(x, width // 2, width)
        return self.conv(self.concat(kept, half, self.op("Add", half, self.conv(half, width // 2, 3))), width)

    def attention(self, x, heads, side):
        """With a head's queries, keys and values side by side, and a depthwise encoding of position."""
        width, depth, columns = self.channels[x], 4, self.channels[x] // heads
        joined = self.op("Reshape", self.linear(x, heads * (2 * depth + columns)), [1, heads, -1, side * side])
        queries, keys = self.cut(joined, 0, depth, 2), self.cut(joined, depth, 2 * depth, 2)
        values = self.cut(joined, 2 * depth, 2 * depth + columns, 2)
        logits = self.op("MatMul", self.op("Transpose", queries, perm=[0, 1, 3, 2]), keys)
        weights = self.op("Softmax", self.op("Mul", logits, depth**-0.5), axis=-1)
        mixed = self.op("MatMul", values, self.op("Transpose", weights, perm=[0, 1, 3, 2]))
        mixed, values = (self.op("Reshape", it, [1, width, side, side], channels=width) for it in (mixed, values))
        return self.op("Add", x, self.linear(self.op("Add", mixed, self.linear(values, width, 3, groups=width)), width))

    def pyramid(self, stem, heads=0):
        """Features at each of STRIDES, from a stem with a stride of 2."""
        fine = self.split_block(self.conv(self.conv(stem, 8, 3, 2), 12, 3, 2), 12)
        middle = self.conv(fine, 16, 3, 2)
        middle = self.attention(middle, heads, SIDE // 16) if heads else middle
        coarse = self.conv(middle, 8, 3, 2)
        coarse = self.conv(self.concat(coarse, self.op("MaxPool", coarse, kernel_shape=[5, 5], pads=[2] * 4)), 16)
        enlarged = self.op("Resize", coarse, np.float32([]), [1.0, 1, 2, 2], mode="nearest")
        return fine, self.conv(self.concat(enlarged, middle), 16), coarse

    def cells(self, levels):
        return self.concat(*(self.op("Reshape", x, [1, self.channels[x], -1]) for x in levels), axis=2)

    def save(self, output, shape, metadata=None):
        inputs = [("images", "float32", (1, 3, SIDE, SIDE))]
        return model(self.nodes, inputs, [(output, "float32", shape)], self.constants, metadata)


def dfl_detector(names=("red", "green", "blue"), heads=2, bins=16, joined=False):
    """With a split block, attention, distances as distributions, and the metadata of Ultralytics' exports. With
    `joined`, each level's distances and scores are concatenated first."""
    g = Graph()
    levels = g.pyramid(g.conv("images", 8, 3, 2), heads)
    sides = [g.linear(g.conv(x, 8, 3), 4 * bins, bias=1.5) for x in levels]
    scores = [g.linear(g.conv(x, 10), len(names), gain=2, bias=-1) for x in levels]
    if joined:
        both = g.cells(map(g.concat, sides, scores))
        sides, scores = g.cut(both, 0, 4 * bins), g.cut(both, 4 * bins, 4 * bins + len(names))
    else:
        sides, scores = g.cells(sides), g.cells(scores)
    if bins > 1:
        sides = g.op("Transpose", g.op("Reshape", sides, [1, 4, bins, CELLS]), perm=[0, 2, 1, 3])
        sides = g.op("Conv", g.op("Softmax", sides, axis=1), np.arange(bins, dtype=float).reshape(1, bins, 1, 1))
        sides = g.op("Reshape", sides, [1, 4, CELLS])
    grid = [(x + 0.5, y + 0.5, float(s)) for s in STRIDES for y in range(SIDE // s) for x in range(SIDE // s)]
    centres, strides = np.split(np.transpose(grid)[None], [2], 1)
    low, high = g.op("Sub", centres, g.cut(sides, 0, 2), channels=2), g.op("Add", g.cut(sides, 2, 4), centres)
    boxes = g.op("Mul", g.concat(g.op("Div", g.op("Add", low, high), 2.0), g.op("Sub", high, low)), strides)
    metadata = {"task": "detect", "stride": "32", "imgsz": str([SIDE, SIDE]), "names": str(dict(enumerate(names)))}
    return g.save(g.concat(boxes, g.op("Sigmoid", scores)), (1, 4 + len(names), CELLS), metadata)


def yolox_detector(classes=3):
    """With a Focus on levels from 0 to 255, and objectness. Its box branches have 6 channels, its class branches 10."""
    g = Graph()
    quarters = [g.op("Slice", "images", [y, x], [SIDE] * 2, [2, 3], [2, 2]) for x in range(2) for y in range(2)]
    levels = []
    for x in g.pyramid(g.conv(g.concat(*quarters), 8, 3, gain=0.01)):
        scores, branch = g.linear(g.conv(x, 10, 3), classes), g.conv(x, 6, 3)
        boxes, objectness = g.linear(branch, 4), g.linear(branch, 1)
        levels.append(g.concat(boxes, g.op("Sigmoid", objectness), g.op("Sigmoid", scores)))
    return g.save(g.op("Transpose", g.cells(levels), perm=[0, 2, 1]), (1, CELLS, 5 + classes))


def classifier(odd_operator=None, ending=lambda g, head: head()):
    """Five classes, from inverted residual blocks with squeeze-and-excitation. Each call of `head` adds a head."""
    g = Graph()
    x = g.op("HardSwish", g.linear("images", 8, 3, 2))
    x = g.op(odd_operator, x) if odd_operator else x
    for stride in 2, 2, 1, 2, 1, 2:
        wide = g.op("Relu", g.linear(g.conv(x, 20), 20, 3, stride, groups=20, gain=1.5))
        gate = g.op(
            "HardSigmoid", g.linear(g.op("Relu", g.linear(g.op("GlobalAveragePool", wide), 5)), 20), alpha=1 / 6
        )
        narrow = g.linear(g.op("Mul", gate, wide), 8, gain=2)
        x = g.op("Add", narrow, x) if stride == 1 else narrow
    pooled = g.op("Flatten", g.op("GlobalAveragePool", g.conv(x, 24)))

    def head():
        return g.op("Gemm", pooled, g.random.normal(0, 0.5, (5, 24)), np.zeros(5), transB=1)

    return g.save(ending(g, head), (1, 5))
