"""Seeded random graphs of views, elementwise operators, convolutions and pools, in which any may read any other."""

import math
from random import Random

import numpy as np
from graphs import Graph, floats, ints


class RandomGraph:
    """Each step reads a tensor, and gives a new one with its shape, or None if it does not apply."""

    def __init__(self, seed, items=1):
        self.random, self.numbers, self.g = Random(seed), np.random.default_rng(seed), Graph()
        shape = items, self.pick(3, 8, 16, 20, 32, 48), self.pick(1, 2, 4, 5, 6), self.pick(5, 6, 8)
        self.tensors = [(self.g.input(self.normal(*shape)), shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_convolve, self.step_combine, self.step_concatenate, self.step_slice]
        length = self.random.randint(3, 14)
        while len(self.tensors) < length:
            x, shape = self.tensors[-1] if self.random.random() < 0.6 else self.pick(*self.tensors)
            made = self.pick(*steps)(x, list(shape), self.random.randrange(len(shape)))
            if made and math.prod(made[1]) <= 20000:
                self.tensors.append((made[0], tuple(made[1])))
        outputs = {self.tensors[-1][0], *(name for name, _ in self.tensors[1:] if self.random.random() < 0.2)}
        self.model, self.feed = self.g.model(*sorted(outputs)), self.g.feed

    def pick(self, *choices):
        return self.random.choice(choices)

    def normal(self, *shape):
        return self.numbers.standard_normal(shape).astype(np.float32)

    def partner(self, fits):
        return self.pick(*[tensor for tensor in self.tensors if fits(tensor[1])])

    def step_activate(self, x, shape, axis):
        g = self.g
        choices = [g.Relu, g.Sigmoid, g.Tanh, g.Abs, g.Neg, g.HardSwish, g.LeakyRelu, g.Identity]
        choices += [lambda x: g.Mul(x, g.Sigmoid(x)), lambda x: g.Clip(x, 0.0, 6.0), lambda x: g.Mul(x, 1.0)]
        return self.pick(*choices)(x), shape

    def step_scale(self, x, shape, axis):
        lengths = self.pick([], [shape[axis]] + [1] * (len(shape) - 1 - axis), shape[1:])
        operands = [x, self.normal(*lengths)][:: self.pick(1, -1)]
        return self.g.node(self.pick("Add", "Sub", "Mul", "Max"), *operands), shape

    def step_combine(self, x, shape, axis):
        y, other = self.partner(lambda s: all(a == b or 1 in (a, b) for a, b in zip(s[::-1], shape[::-1])))
        operands = [x, y][:: self.pick(1, -1)]
        return self.g.node(self.pick("Add", "Sub", "Mul", "Min"), *operands), np.broadcast_shapes(shape, other)

    def step_concatenate(self, x, shape, axis):
        axis = self.pick(axis, min(1, len(shape) - 1))
        rest = shape[:axis], shape[axis + 1 :], len(shape)
        parts = [(x, shape)]
        for _ in range(self.pick(1, 1, 2, 3)):
            parts.append(self.partner(lambda s: (list(s[:axis]), list(s[axis + 1 :]), len(s)) == rest))
        self.random.shuffle(parts)
        shape[axis] = sum(part[1][axis] for part in parts)
        return self.g.Concat(*(part[0] for part in parts), axis=axis), shape

    def step_slice(self, x, shape, axis):
        axis = self.pick(axis, min(1, len(shape) - 1))
        length, step = shape[axis], self.pick(1, 1, 1, 2, -1)
        start = self.pick(0, length // 2, self.random.randrange(length))
        end = -length - 1 if step < 0 else self.pick(length, max(length // 2, start + 1))
        shape[axis] = len(range(length)[start:end:step])
        return self.g.Slice(x, ints(start), ints(end), ints(axis), ints(step)), shape

    def step_gather(self, x, shape, axis):
        indices = self.numbers.integers(shape[axis], size=self.pick(1, 2, shape[axis]))
        shape[axis] = len(indices)
        return self.g.Gather(x, indices, axis=axis), shape

    def step_transpose(self, x, shape, axis):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.g.Transpose(x, perm=order), [shape[i] for i in order]

    def step_reshape(self, x, shape, axis):
        rest, lengths = math.prod(shape[axis:]), shape[:axis]
        while len(lengths) < self.pick(2, 3, 3, 4):
            lengths.append(self.pick(*[n for n in range(1, min(rest, 64) + 1) if rest % n == 0]))
            rest //= lengths[-1]
        return self.g.Reshape(x, ints(*lengths, -1)), [*lengths, rest]

    def step_shuffle(self, x, shape, axis):
        if len(shape) == 4 and shape[1] % 2 == 0:
            groups = self.g.Reshape(x, ints(shape[0], 2, -1, *shape[2:]))
            return self.g.Reshape(self.g.Transpose(groups, perm=[0, 2, 1, 3, 4]), ints(*shape)), shape

    def step_repeat(self, x, shape, axis):
        repeats = [1 + (i == axis) for i in range(len(shape))]
        shape[axis] *= 2
        return (self.g.Expand if shape[axis] == 2 else self.g.Tile)(
            x, ints(*(shape if shape[axis] == 2 else repeats))
        ), shape

    def step_pad(self, x, shape, axis):
        pads = np.zeros((2, len(shape)), np.int64)
        pads[:, self.pick(axis, -1) :] = self.pick([[1], [1]], [[0], [1]], [[2], [0]])
        return self.g.Pad(x, pads.ravel(), self.pick(0.0, 0.0, -1.0)), (shape + pads.sum(0)).tolist()

    def step_reduce(self, x, shape, axis):
        axes = self.pick([axis], list(range(axis, len(shape))))
        kept = [1 if i in axes else length for i, length in enumerate(shape)]
        return self.g.node(self.pick("ReduceMean", "ReduceMax"), x, axes=axes), kept

    def step_softmax(self, x, shape, axis):
        return self.g.Softmax(x, axis=axis), shape

    def step_linear(self, x, shape, axis):
        outputs = self.pick(1, 5, 16, shape[-1])
        if shape[-1] * outputs < 20000:
            return self.g.MatMul(x, self.normal(shape[-1], outputs) / math.sqrt(shape[-1])), [*shape[:-1], outputs]

    def step_attend(self, x, shape, axis):
        if len(shape) > 1 and shape[-2] < 100:
            g, order = self.g, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            keys, values = (self.partner(lambda s: list(s) == shape)[0] for _ in range(2))
            scores = g.Mul(g.MatMul(x, g.Transpose(keys, perm=order)), 0.5 / shape[-1])
            return g.MatMul(g.Softmax(scores) if self.pick(0, 1, 1) else scores, values), shape

    def step_convolve(self, x, shape, axis):
        if len(shape) == 4 and shape[1] < 200:
            size, stride, groups = self.pick(1, 1, 3), self.pick(1, 1, 1, 2), self.pick(1, 1, shape[1])
            filters = shape[1] if groups > 1 else self.pick(shape[1], 4, 16, 24, 32)
            weights = self.normal(filters, shape[1] // groups, size, size) / size / math.sqrt(shape[1] // groups)
            biases = self.pick(None, self.normal(filters))
            y = self.g.Conv(x, weights, biases, group=groups, strides=[stride] * 2, pads=[size // 2] * 4)
            return y, [shape[0], filters, *((side - 1) // stride + 1 for side in shape[2:])]

    def step_pool(self, x, shape, axis):
        if len(shape) == 4:
            size = self.pick(3, 5)
            return self.g.node(
                self.pick("MaxPool", "AveragePool"), x, kernel_shape=[size] * 2, pads=[size // 2] * 4
            ), shape

    def step_enlarge(self, x, shape, axis):
        if len(shape) == 4:
            y = self.g.Resize(x, None, floats(1, 1, 2, 2), mode=self.pick("nearest", "nearest", "linear"))
            return y, [*shape[:2], 2 * shape[2], 2 * shape[3]]
