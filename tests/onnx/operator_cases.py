"""A few nodes of each operator, at the opsets where its form differs, and the models that hold them."""

from itertools import product

import numpy as np
from graphs import Graph, floats, ints
from onnx import TensorProto, numpy_helper

RANDOM = np.random.default_rng(1)
MAP, WIDE = (1, 19, 5, 7), (1, 32, 6, 8)  # feature maps with a part of a block of channels, and with whole blocks
SHAPES = MAP, (3, 5, 7), (37,)


def normal(*shape):
    return (2 * RANDOM.standard_normal(shape)).astype(np.float32)


def positive(*shape):
    return RANDOM.uniform(0.3, 2, shape).astype(np.float32)


def whole(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def truths(*shape):
    return RANDOM.random(shape) < 0.5


class Case:
    """One node. Its first `varying` operands may be inputs of the model, and the others are constants."""

    def __init__(self, operator, *operands, varying=1, opset=17, **attributes):
        self.operator, self.operands, self.attributes = operator, operands, attributes
        self.varying, self.opset = varying, opset

    def __str__(self):
        operands = [x.shape if np.size(x) > 8 else np.asarray(x).tolist() for x in self.operands]
        return f"{self.operator}-{self.opset} {operands} {self.attributes}"

    def forms(self):
        """The ways to give it its operands, for `model`."""
        has_maps = any(np.ndim(x) == 4 and x.dtype == np.float32 for x in self.operands[: self.varying])
        return ["flat", "constant"] + ["maps"] * has_maps + ["first", "later"] * (self.varying > 1)

    def model(self, form):
        """Gives the model and its feed. The varying operands are all "flat" tensors, feature "maps" where they can be,
        or "constant"; or only the "first" of them is an input, or only the "later" ones."""
        g = Graph(self.opset)
        names = list(self.operands)
        for i, x in enumerate(self.operands[: self.varying]):
            if x is None or not x.size or form == "constant" or form == ("first" if i else "later"):
                continue
            if x.ndim != 4:
                names[i] = g.input(x)
            elif form == "flat" or x.dtype != np.float32:
                names[i] = g.Reshape(g.input(x.ravel()), ints(*x.shape))
            else:
                names[i] = g.MaxPool(g.input(x), kernel_shape=[1, 1])
        if not g.inputs:
            g.input(floats(0))
        outputs = g.node(self.operator, *names, **self.attributes)
        return g.model(*np.atleast_1d(outputs).tolist()), g.feed


def unary():
    plain = "Abs Atan Ceil Celu Cos Elu Erf Exp Floor HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Round Selu"
    more = "Sigmoid Sign Sin Softplus Softsign Tanh ThresholdedRelu Dropout Gelu Swish"
    for shape in SHAPES:
        for operator in f"{plain} {more}".split():
            yield Case(operator, normal(*shape), opset={"Gelu": 20, "Swish": 24}.get(operator, 18))
        for operator in "Log", "Sqrt", "Reciprocal":
            yield Case(operator, positive(*shape))
        yield Case("Tan", positive(*shape) - 1)
        yield Case("Not", truths(*shape))
        for operator, alpha in product(("Celu", "Elu", "LeakyRelu", "Selu", "ThresholdedRelu"), (0.1, 1.7)):
            yield Case(operator, normal(*shape), alpha=alpha)
        yield Case("Swish", normal(*shape), opset=24, alpha=1.7)
        yield Case("HardSigmoid", normal(*shape), alpha=1 / 6, beta=0.5)
        yield Case("Gelu", normal(*shape), opset=20, approximate="tanh")
        yield Case("Clip", 3 * normal(*shape), opset=9, min=0.0, max=6.0)
        yield Case("Clip", normal(*shape), np.float32(-1), np.float32(2), varying=3)
        yield Case("Clip", normal(*shape), None, np.float32(0.5), varying=3)
    for operator in "Sigmoid", "Softplus", "Tanh", "Mish", "HardSwish", "Elu", "Erf", "Softsign":
        yield Case(operator, np.resize(floats(-1e4, -90, -20, 0, 20, 90, 1e4), WIDE), opset=18)
    for operator in "Round", "Ceil", "Floor", "Sign":
        yield Case(operator, floats(-2.5, -1.5, -1, -0.5, 0, 0.5, 1.5, 2.5))
    special = floats(np.nan, np.inf, -np.inf, 0, 1)
    yield Case("IsNaN", special)
    for signs in {}, {"detect_negative": 0}, {"detect_positive": 0}:
        yield Case("IsInf", special, **signs)
    for to in TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE:
        yield Case("Cast", normal(*MAP).round(1), to=to)
    yield Case("Cast", whole(-9, 9, 5), to=TensorProto.FLOAT)
    yield Case("Cast", truths(9), to=TensorProto.FLOAT)
    yield Case("CastLike", normal(9), ints(1), varying=2)


def binary():
    pairs = [(MAP, other) for other in (MAP, (19, 1, 1), (1, 19, 1, 1), (1, 1, 5, 7), (7,), ())]
    pairs += [((1, 19, 1, 1), MAP), ((), MAP), ((3, 1, 7), (5, 1)), ((2, 9, 3, 4), (2, 9, 1, 1))]
    for (a, b), operator in product(pairs, ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max")):
        yield Case(operator, positive(*a) if operator == "Pow" else normal(*a), positive(*b), varying=2)
    for a, b in pairs[1], pairs[8]:
        for operator in "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
            yield Case(operator, normal(*a).round(), normal(*b).round(), varying=2)
        for operator in "And", "Or", "Xor":
            yield Case(operator, truths(*a), truths(*b), varying=2)
        for operator in "Sum", "Mean", "Max":
            yield Case(operator, normal(*a), normal(*b), normal(*a), varying=3)
        yield Case("Where", truths(*a), normal(*b), normal(*a), varying=3)
        yield Case("Mod", normal(*a), positive(*b), varying=2, fmod=1)
    for operator in "Add", "Mul", "Div", "Mod", "Min":
        yield Case(operator, whole(-50, 50, 6, 4), ints(-7, -2, 3, 5), varying=2)
    yield Case("Pow", normal(*MAP), np.float32(3), varying=2)
    yield Case("Pow", normal(9), ints(2), varying=2)
    yield Case("Pow", ints(2, 3, 5), floats(0.5), varying=2)
    yield Case("Sum", normal(4))
    for slope in (19, 1, 1), (1,):
        yield Case("PRelu", normal(*MAP), normal(*slope), varying=2)


def views():
    for shape in MAP, WIDE, (2, 3, 4, 5):
        x = normal(*shape)
        for target in (0, -1), (0, 0, -1), (-1,), (0, 0, shape[3], shape[2]), (0, 1, -1, shape[3]):
            yield Case("Reshape", x, ints(*target), varying=2)
        for perm in (0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0), (1, 0, 2, 3):
            yield Case("Transpose", x, perm=perm)
        for axis in range(-1, 5):
            yield Case("Flatten", x, axis=axis)
        for axis in range(-1, 4):
            yield Case("Concat", x, normal(*shape), x + 1, varying=3, axis=axis)
        yield Case("Slice", x, opset=9, starts=[1, -3], ends=[1000, -1], axes=[1, 3])
        yield Case("Slice", x, ints(0, 1), ints(1, 3), varying=3)
        yield Case("Slice", x, ints(-1, 1), ints(-(2**63), 2**63 - 1), ints(1, -1), ints(-2, 2), varying=5)
        yield Case("Slice", x, ints(3), ints(1), ints(2))
        yield Case("Split", x, opset=11, axis=1, split=[1, shape[1] - 1], outputs=2)
        yield Case("Split", x, ints(2, 0, shape[3] - 2), varying=2, axis=-1, outputs=3)
        yield Case("Split", x, opset=18, axis=1, num_outputs=2, outputs=2)
        yield Case("Tile", x, ints(1, 2, 1, 3), varying=2)
        yield Case("Expand", x, ints(2, 1, 1, 1, 1), varying=2)
        yield Case("Unsqueeze", x, ints(-1, 1), varying=2)
        yield Case("Shape", x, start=1, end=-1)
        yield Case("Size", x)
    yield Case("Shape", normal(2, 3), opset=9)
    yield Case("Transpose", normal(2, 3, 2, 3, 2, 3))
    yield Case("Reshape", normal(0, 3), ints(3, 0), allowzero=1)
    yield Case("Concat", normal(2, 0), normal(2, 3), varying=2, axis=1)
    yield Case("Unsqueeze", normal(3, 4), opset=11, axes=[0, 3])
    yield Case("Squeeze", normal(1, 9, 1, 1), opset=11, axes=[-1, 2])
    yield Case("Squeeze", normal(1, 9, 1, 1), ints(0), varying=2)
    yield Case("Squeeze", normal(1, 9, 1, 1))
    yield Case("Expand", normal(1, 9, 1, 1), ints(4, 5))
    for items in 1, 2:
        yield Case("SpaceToDepth", normal(items, 5, 6, 8), blocksize=2)
        for mode in "DCR", "CRD":
            yield Case("DepthToSpace", normal(items, 36, 3, 5), blocksize=3, mode=mode)
    yield Case("ConstantOfShape", ints(2, 3))
    yield Case("ConstantOfShape", ints(4), value=numpy_helper.from_array(ints(7)))
    for bounds in ints(2, 11, 3), ints(9, 2, -2), floats(0.5, 2, 0.25), ints(3, 3, 1):
        yield Case("Range", *bounds, varying=3)
    yield Case("EyeLike", normal(3, 3))
    yield Case("EyeLike", normal(4, 6), k=-1, dtype=TensorProto.INT64)
    for axis, depth in product((0, 1, -1), (1, 5)):
        yield Case("OneHot", whole(-7, 7, 3, 4), np.int64(depth), floats(-1, 2), varying=3, axis=axis)
    yield Case("OneHot", floats(0, 2.5, 1), ints(3), ints(0, 1), varying=3, opset=9)
    for upper, diagonal in product((0, 1), (-1, 0, 2)):
        yield Case("Trilu", normal(2, 4, 5), np.int64(diagonal), varying=2, upper=upper)


def gathers():
    for shape in MAP, (4, 5, 6):
        x = normal(*shape)
        for axis in 1, -1:
            for indices in np.int64(-2), ints(0, 2, 4), ints(3, -1, 0, 3), whole(-5, 5, 2, 3):
                yield Case("Gather", x, indices, varying=2, axis=axis)
            yield Case("GatherElements", x, whole(-5, 5, *np.minimum(shape, 4)), varying=2, axis=axis)
            yield Case("TopK", x, opset=9, k=3, axis=axis, outputs=2)
            yield Case("TopK", x.round(), ints(4), varying=2, axis=axis, largest=0, outputs=2)
            for operator, last in product(("ArgMax", "ArgMin"), (0, 1)):
                yield Case(operator, x.round(), axis=axis, keepdims=last, select_last_index=last)
            for exclusive, reverse in product((0, 1), (0, 1)):
                yield Case("CumSum", x, np.int64(axis), varying=2, exclusive=exclusive, reverse=reverse)
        yield Case("GatherND", x, ints([0, 4], [-1, -2], [0, 1]), varying=2)
        yield Case("ScatterND", x, ints([0, 4], [0, -3]), normal(2, *shape[2:]), varying=3)
        yield Case("NonZero", x > 1)
    for batch_dims, shape in (1, (2, 1)), (1, (2, 6, 2)), (2, (2, 9, 3, 1)), (2, (2, 9, 2)):
        yield Case("GatherND", normal(2, 9, 4, 5), whole(-4, 4, *shape), varying=2, batch_dims=batch_dims)
    yield Case("TopK", normal(1, 2000), ints(300), outputs=2)
    yield Case("CumSum", truths(1, 5, 6).astype(np.int64), np.int32(1))
    for mode, border, corners in product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (0, 1)):
        attributes = {"mode": mode, "padding_mode": border, "align_corners": corners}
        yield Case(
            "GridSample", normal(1 + corners, 9, 5, 7), normal(1 + corners, 6, 3, 2) / 2, varying=2, **attributes
        )
    yield Case("GridSample", normal(*MAP), normal(1, 6, 3, 2) / 2, varying=2, opset=20, mode="linear")
    for centres, limits in product((0, 1), ((9, 0.3, 0.8), (3, 0.0, -1.0), (0, 0.5, 0.0))):
        limits = ints(limits[0]), floats(limits[1]), floats(limits[2])
        boxes, scores = positive(2, 30, 4), positive(2, 3, 30)
        yield Case("NonMaxSuppression", boxes, scores, *limits, varying=5, center_point_box=centres)


def pads_and_resizes():
    for shape, mode in product((MAP, (2, 3, 5, 7)), ("constant", "reflect", "edge", "wrap")):
        x = normal(*shape)
        yield Case("Pad", x, ints(0, 0, 1, 2, 0, 0, 3, 0), varying=2, opset=19, mode=mode)
        yield Case("Pad", x, ints(2, 1, 1, 2), np.float32(1.5), ints(1, -1), varying=3, opset=19, mode=mode)
    yield Case("Pad", normal(*MAP), opset=9, pads=[0, 0, 1, 1, 0, 0, 1, 1], value=-2.0)
    yield Case("Pad", normal(*MAP), ints(0, 0, -1, 2, 0, 0, 1, -3))
    yield Case("Pad", whole(0, 9, 3, 4), ints(1, 0, 0, 2), np.int64(7))
    for mode in "nearest", "linear":
        yield Case("Upsample", normal(*MAP), opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 3.0])
        yield Case("Upsample", normal(*MAP), floats(1, 1, 2, 2), opset=9, mode=mode)
        for scales in (2, 2), (0.6, 0.6), (1.5, 0.6):
            yield Case("Resize", normal(*MAP), floats(1, 1, *scales), opset=10, mode=mode)
    coordinates = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"
    for mode, kind in product(("nearest", "linear", "cubic"), coordinates):
        attributes = {"opset": 19, "mode": mode, "coordinate_transformation_mode": kind}
        yield Case("Resize", normal(*MAP), None, floats(1, 1, 2, 2), **attributes)
        yield Case("Resize", normal(2, 3, 5, 7), None, floats(1, 1, 1.7, 0.65), **attributes)
        yield Case("Resize", normal(*MAP), None, None, ints(1, 19, 3, 12), varying=4, **attributes)
    for rounding in "round_prefer_ceil", "floor", "ceil":
        attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        yield Case("Resize", normal(*MAP), floats(), floats(1, 1, 2, 2), opset=11, **attributes)
    for mode in "linear", "cubic":
        yield Case("Resize", normal(1, 8, 12, 15), None, None, ints(1, 8, 5, 4), opset=18, mode=mode, antialias=1)
    yield Case("Resize", normal(*MAP), None, floats(1, 1, 2, 3), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    yield Case("Resize", normal(*MAP), None, None, ints(9, 11), opset=18, axes=[3, 2], mode="linear")


def windows():
    shapes = [{}, {"pads": [1, 1, 1, 1]}, {"pads": [0, 1, 2, 0], "strides": [2, 1]}]
    shapes += [{"auto_pad": padding, "strides": [2, 2]} for padding in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    for items, attributes in product((1, 2), shapes):
        x = normal(items, 12, 8, 9)
        for filters, groups, size in (20, 1, (3, 3)), (12, 12, (3, 3)), (6, 3, (2, 4)), (24, 12, (5, 5)):
            yield Case("Conv", x, normal(filters, 12 // groups, *size), normal(filters), group=groups, **attributes)
        for groups, size in (1, (3, 3)), (3, (4, 3)):
            yield Case("ConvTranspose", x, normal(12, 5, *size), normal(5 * groups), group=groups, **attributes)
        for ceil in 0, 1:
            yield Case("MaxPool", x, kernel_shape=[3, 3], ceil_mode=ceil, **attributes)
            for counted in 0, 1:
                pool = {"kernel_shape": [3, 3], "ceil_mode": ceil, "count_include_pad": counted}
                yield Case("AveragePool", x, opset=19, **pool, **attributes)
    x = normal(*WIDE)
    yield Case("Conv", x, normal(16, 32, 1, 1))
    yield Case("Conv", x, normal(16, 32, 1, 1), pads=[1, 2, 0, 1], strides=[2, 2])
    yield Case("Conv", x, normal(16, 32, 3, 3), dilations=[2, 3], pads=[2, 3, 2, 3])
    yield Case("Conv", normal(1, 3, 16, 24), normal(16, 3, 8, 8), normal(16), strides=[8, 8])
    yield Case("Conv", normal(1, 1, 40), normal(1, 1, 5), pads=[2, 2])
    yield Case("Conv", normal(2, 6, 11), normal(4, 3, 3), normal(4), group=2, strides=[2])
    yield Case("ConvTranspose", x, normal(32, 16, 2, 2), normal(16), strides=[2, 2])
    yield Case("ConvTranspose", x, normal(32, 1, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1], group=32)
    yield Case("ConvTranspose", x, normal(32, 3, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1])
    yield Case("ConvTranspose", x, normal(32, 3, 3, 3), strides=[2, 2], output_shape=[12, 16])
    yield Case("ConvTranspose", x, normal(32, 3, 2, 2), dilations=[2, 3])
    yield Case("ConvTranspose", normal(1, 4, 9), normal(4, 3, 3), strides=[2])
    for operator in "MaxPool", "AveragePool":
        yield Case(operator, x, opset=9, kernel_shape=[5, 5], pads=[2, 2, 2, 2])
        yield Case(operator, normal(*MAP), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        yield Case(operator, normal(2, 3, 11), kernel_shape=[3], strides=[2])
    for shape, operator in product((MAP, (2, 3, 4, 5), (2, 3, 9)), ("GlobalAveragePool", "GlobalMaxPool")):
        yield Case(operator, normal(*shape))
    yield Case("LRN", normal(*MAP), size=5, alpha=0.3, beta=0.6, bias=2.0)


def reductions():
    kinds = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"
    for kind in kinds:
        x = positive(*MAP)
        yield Case(f"Reduce{kind}", x, opset=11, axes=[2, 3])
        yield Case(f"Reduce{kind}", x, ints(1), varying=2, opset=18, keepdims=0)
        yield Case(f"Reduce{kind}", positive(3, 4, 5), ints(0, -1), opset=18)
        yield Case(f"Reduce{kind}", positive(3, 4), opset=18, keepdims=0)
    yield Case("ReduceSum", normal(3, 4), noop_with_empty_axes=1)
    yield Case("ReduceSum", normal(3, 0), ints(1))
    yield Case("ReduceSum", whole(0, 9, 4, 3), ints(1))
    for shape, operator, opset in product((MAP, (3, 4, 50)), ("Softmax", "LogSoftmax"), (11, 13)):
        for axis in {}, {"axis": 1}, {"axis": 2}:
            yield Case(operator, 20 * normal(*shape), opset=opset, **axis)
    for shape in (1, 12, 5, 7), (2, 12, 3, 5), (2, 12, 9):
        x = normal(*shape) + 3
        yield Case("BatchNormalization", x, normal(12), normal(12), normal(12), positive(12), varying=5, epsilon=0.01)
        yield Case("InstanceNormalization", x, normal(12), normal(12), varying=3)
        yield Case("GroupNormalization", x, normal(12), normal(12), varying=3, opset=21, num_groups=3)
        yield Case("LayerNormalization", x, normal(shape[-1]), normal(shape[-1]), varying=3)
        yield Case("LayerNormalization", x, normal(*shape[1:]), axis=1, epsilon=0.1)
        yield Case("RMSNormalization", x, normal(shape[-1]), varying=2, opset=23)
        for p in 1, 2:
            yield Case("LpNormalization", x, axis=1, p=p)
    yield Case("BatchNormalization", normal(3, 4), normal(4), normal(4), normal(4), positive(4), opset=9)


def products():
    pairs = [((5, 7), (7, 3)), ((2, 40, 33), (33, 20)), (MAP, (7, 9)), (MAP, (1, 19, 7, 4)), ((2, 1, 3, 4), (5, 4, 6))]
    pairs += [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((7,), (7, 3)), ((4, 5), MAP)]
    for a, b in pairs:
        yield Case("MatMul", normal(*a), normal(*b), varying=2)
    for turn_a, turn_b in product((0, 1), (0, 1)):
        a, b = normal(*(3, 20)[:: 1 - 2 * turn_a]), normal(*(20, 17)[:: 1 - 2 * turn_b])
        yield Case("Gemm", a, b, normal(17), varying=3, transA=turn_a, transB=turn_b)
        yield Case("Gemm", a, b, normal(3, 1), varying=3, transA=turn_a, transB=turn_b, alpha=0.5, beta=-2.0)
    yield Case("Gemm", normal(1, 9), normal(9, 4), varying=2)
    for equation, a, b in [
        ("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
        ("bchw,bkc->bkhw", MAP, (1, 6, 19)),
        ("bmchw,bnmc->bmhwn", (1, 2, 4, 3, 5), (1, 6, 2, 4)),
        ("...qd, ...kd -> ...qk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("i,j->ji", (3,), (4,)),
        ("ij,ij->i", (3, 4), (3, 4)),
        ("ij,j->i", (3, 4), (4,)),
        ("j,jk->k", (3,), (3, 4)),
    ]:
        yield Case("Einsum", normal(*a), normal(*b), varying=2, equation=equation)
    heads = normal(2, 3, 5, 8) / 2, normal(2, 3, 21, 8) / 2, normal(2, 3, 21, 6)
    for mask in None, normal(5, 21), truths(5, 21), truths(5, 21) & truths(5, 1):
        yield Case("Attention", *heads, mask, varying=4, opset=23)
    joined = normal(1, 5, 12), normal(1, 7, 12), normal(1, 7, 18)
    yield Case("Attention", *joined, varying=3, opset=23, q_num_heads=3, kv_num_heads=3, scale=0.1)


def quantisation():
    for dtype, low in (np.uint8, 0), (np.int8, -128):
        zero, zeros = dtype(low + 100), whole(low + 90, low + 160, 19, dtype=dtype)
        for scale, point in (np.float32(0.03125), zero), (2.0 ** whole(-6, -3, 19, dtype=np.float32), zeros):
            yield Case("QuantizeLinear", normal(*MAP), scale, point, varying=3)
            yield Case("DequantizeLinear", whole(low, low + 256, *MAP, dtype=dtype), scale, point, varying=3)
    yield Case("QuantizeLinear", 50 * normal(9), np.float32(0.5), opset=10)
    yield Case("DequantizeLinear", whole(-9999, 9999, 9, dtype=np.int32), np.float32(0.5), opset=10)
    x, zero = whole(0, 256, *MAP, dtype=np.uint8), np.uint8(120)
    yield Case("ConvInteger", x, whole(0, 256, 8, 19, 3, 3, dtype=np.uint8), zero, np.uint8(131), pads=[1, 1, 1, 1])
    yield Case("MatMulInteger", x, whole(0, 256, 7, 4, dtype=np.uint8), zero, whole(0, 256, 4, dtype=np.uint8))
    yield Case("MatMulInteger", x[0, 0], whole(0, 256, 7, 4, dtype=np.uint8), varying=2)


KINDS = unary, binary, views, gathers, pads_and_resizes, windows, reductions, products, quantisation
CASES = {kind.__name__: list(kind()) for kind in KINDS}
