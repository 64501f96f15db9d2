"""ONNX Runtime judges each operator, and random graphs of them, on each instruction set."""

import needs  # noqa: F401

# isort: split
import re
import unittest

import numpy as np
from graphs import Graph, difference, floats, ints, reference
from library import Net, Refusal, usable_isas
from operator_cases import CASES, MAP, normal, whole
from random_graphs import RandomGraph
from support.command import REPOSITORY

ISAS = usable_isas(CASES["unary"][0].model("flat")[0])
TABLE = set(re.findall(r'^    \{"(\w+)", dn__import_', (REPOSITORY / "darknet.h").read_text(), re.MULTILINE))


class OperatorTest(unittest.TestCase):
    def assert_matches(self, model, feed, wanted=None, tolerance=1e-4, **options):
        wanted = reference(model, feed) if wanted is None else wanted
        for name, isa in ISAS.items():
            self.assertEqual(difference(Net(model, isa=isa, **options).run(feed), wanted, tolerance), "", name)

    def test_the_plain_definitions_and_a_vector_set_are_tried(self):
        self.assertIn("plain", ISAS)
        self.assertGreater(len(ISAS), 1)

    def test_each_operator_of_the_table_has_a_case_and_is_in_the_manual(self):
        tested = {case.operator for cases in CASES.values() for case in cases} | {"DynamicQuantizeLinear"}  # see below
        self.assertEqual(TABLE, tested)
        listed = re.search(r"^Abs,.*?\.$", (REPOSITORY / "docs/onnx.md").read_text(), re.MULTILINE | re.DOTALL)[0]
        self.assertEqual(TABLE | {"Constant", "If"}, set(re.findall(r"[A-Z]\w+", listed)))

    def test_each_case_matches_in_each_form(self):
        for case in (case for cases in CASES.values() for case in cases):
            wanted = reference(*case.model("flat"))
            for form in case.forms():
                with self.subTest(case, form=form):
                    self.assert_matches(*case.model(form), wanted)

    def test_the_logistic_is_as_exact_as_the_exponential_promises(self):
        g, x = Graph(), np.linspace(-4, 4, 16**3, dtype=np.float32).reshape(1, 16, 16, 16)
        model = g.model(g.Sigmoid(g.input(x)))
        for name, isa in ISAS.items():
            (y,) = Net(model, isa=isa).run(g.feed)
            self.assertLess(np.abs(y * (1 + np.exp(-x.astype(float))) - 1).max(), 4e-6, name)

    def test_integers_stay_integers_so_that_a_later_division_truncates(self):
        g = Graph()
        x = g.Cast(g.input(np.arange(-256, 256, dtype=np.float32).reshape(1, 32, 4, 4)), to=7)
        results = g.Mul(g.Sign(x), ints(3)), g.Concat(x, g.Neg(x), axis=1), g.MatMul(x, np.eye(4, dtype=np.int64))
        self.assert_matches(g.model(*(g.Div(y, ints(2)) for y in results)), g.feed)

    def test_a_floor_or_a_comparison_sees_the_exact_quotient_of_a_feature_map(self):
        divisors = np.arange(33, 65, dtype=np.float32).reshape(1, 32, 1, 1)
        wholes = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
        g = Graph()
        quotients = g.Div(g.Relu(g.input(divisors * wholes)), divisors)
        model = g.model(g.Floor(quotients), g.Ceil(quotients), g.Cast(quotients, to=7), g.Equal(quotients, wholes))
        *rounded, is_equal = Net(model).run(g.feed)
        for y in rounded:
            np.testing.assert_array_equal(y, np.broadcast_to(wholes, y.shape))
        self.assertTrue(is_equal.all())

    def test_a_quotient_stays_exact_on_its_way_to_a_rounding(self):
        divisors = np.arange(33, 65, dtype=np.float32).reshape(1, 32, 1, 1)
        wholes = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
        for rounded in (
            lambda g, y: g.Cast(y, to=7),
            lambda g, y: g.Floor(g.Reshape(y, ints(32, 64))),
            lambda g, y: g.Floor(g.Clip(g.Add(y, 0.0), 0.0, 255.0)),
        ):
            g = Graph()
            (y,) = Net(g.model(rounded(g, g.Div(g.Relu(g.input(divisors * wholes)), divisors)))).run(g.feed)
            np.testing.assert_array_equal(y.reshape(32, 64), np.tile(np.arange(64), (32, 1)))

    def test_a_split_whose_parts_leave_some_of_the_axis_over_is_refused(self):
        g = Graph()
        parts = g.Split(g.input(normal(*MAP)), ints(4, 5), axis=1, outputs=2)
        self.assertRaisesRegex(Refusal, "do not add up to the axis's 19", Net, g.model(*parts))

    def test_log_sum_exp_of_infinities_is_infinite(self):
        g = Graph(13)
        x = np.array([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2], [900, 900]], np.float32)
        (y,) = Net(g.model(g.ReduceLogSumExp(g.input(x), axes=[1], keepdims=0))).run(g.feed)
        np.testing.assert_allclose(y, [-np.inf, np.inf, 2, 900 + np.log(2)], rtol=1e-6)

    def test_gather_nd_is_refused_where_a_float_cannot_hold_its_flat_index(self):
        g = Graph()
        x = g.Expand(g.input(normal(1, 1, 640)), ints(80, 640, 640))
        self.assertRaisesRegex(Refusal, "an axis of 32768000 elements", Net, g.model(g.GatherND(x, ints([79, 0, 1]))))

    def test_random_graphs_match(self):
        for seed in range(250):
            graph = RandomGraph(seed, items=1 + (seed % 5 == 0))
            with self.subTest(seed):
                self.assert_matches(graph.model, graph.feed, threads=1 + (seed % 10 == 1), lean=seed % 2)

    def test_the_items_of_a_batch_do_not_mix(self):
        for seed in range(250, 330):
            graph = RandomGraph(seed)
            ((name, first),) = graph.feed.items()
            net = Net(graph.model, batch=3)
            net.run({name: np.concatenate([first, first[..., ::-1]])}, count=2)
            for item, value in enumerate((first, first[..., ::-1].copy())):
                self.assertEqual(difference(net.outputs(item), reference(graph.model, {name: value})), "", seed)

    def test_any_node_can_be_kept_and_read(self):
        for seed in range(330, 400):
            graph = RandomGraph(seed)
            names = [layer.name.decode() for layer in Net(graph.model, dry_run=1).layers[:-1]]
            kept = range(seed % 2, len(names), 2)
            net = Net(graph.model, keep=kept)
            net.run(graph.feed)
            for layer in kept:
                (wanted,) = reference(graph.g.model(names[layer]), graph.feed)
                self.assertEqual(difference([net.read(layer).ravel()], [wanted.ravel()]), "", (seed, layer))

    def test_dynamic_quantisation_is_left_out_and_its_weights_become_floats(self):
        x, scale, zero = normal(*MAP), np.float32(0.01), np.uint8(121)
        for operator, shape in ("Conv", (8, 19, 3, 3)), ("MatMul", (7, 5)):
            weights = whole(0, 256, *shape, dtype=np.uint8)
            exact, g = Graph(), Graph()
            y = exact.node(operator, exact.input(x), (weights.astype(np.float32) - zero) * scale)
            wanted = reference(exact.model(y), exact.feed)
            q, x_scale, x_zero = g.DynamicQuantizeLinear(g.input(x), outputs=3)
            model = g.model(
                g.Mul(g.Cast(g.node(f"{operator}Integer", q, weights, x_zero, zero), to=1), g.Mul(x_scale, scale))
            )
            self.assert_matches(model, g.feed, wanted)
            self.assert_matches(model, g.feed, tolerance=0.05)

    def test_static_quantisation_rounds_and_saturates_around_float_weights(self):
        g, step, zero = Graph(), np.float32(1 / 64), np.uint8(0)
        x = g.DequantizeLinear(g.QuantizeLinear(g.input(normal(*MAP)), step, zero), step, zero)
        scales, zeros = np.abs(normal(8)) / 99, whole(-9, 9, 8, dtype=np.int8)
        weights = g.DequantizeLinear(whole(-99, 99, 8, 19, 3, 3, dtype=np.int8), scales, zeros, axis=0)
        y = g.Conv(x, weights, g.DequantizeLinear(whole(-999, 999, 8, dtype=np.int32), scales, axis=0))
        matrix = g.DequantizeLinear(whole(-99, 99, 5, 8, dtype=np.int8), scales, zeros, axis=1)
        self.assert_matches(g.model(g.MatMul(y, matrix)), g.feed)

    def test_weights_in_fp16_become_floats(self):
        g = Graph()
        y = g.Conv(g.input(normal(*MAP).astype(np.float16)), normal(8, 19, 3, 3).astype(np.float16))
        self.assert_matches(g.model(y), g.feed, tolerance=2e-3)

    def test_an_if_on_a_shape_takes_its_branch(self):
        for limit in 4, 6:
            g, branches = Graph(), {name: Graph(prefix=name) for name in ("then_branch", "else_branch")}
            x = g.input(normal(*MAP))
            branches = {name: b.graph(b.Mul(x, float(i + 2))) for i, (name, b) in enumerate(branches.items())}
            y = g.If(g.Less(g.Gather(g.Shape(x), 2), g.Constant(value_int=limit)), **branches)
            self.assert_matches(g.model(y), g.feed)

    def test_an_if_on_the_data_runs_its_branch_on_the_host(self):
        g, outer, inner, other, last = (Graph(prefix=prefix) for prefix in "toiel")
        x = g.input(normal(6, 3))
        turned, total = g.Transpose(g.Relu(x)), g.ReduceSum(x, keepdims=0)
        scaled = inner.Mul(turned, inner.Constant(value_floats=[1.0, 2, 3, 4, 5, 6]))
        branches = {"then_branch": inner.graph(scaled), "else_branch": other.graph(other.Add(turned, normal(6)))}
        nested = outer.If(outer.Greater(total, 50.0), **branches)
        rest = last.Slice(turned, ints(1), ints(3))
        y = g.If(g.Greater(total, 0.0), then_branch=outer.graph(nested), else_branch=last.graph(rest))
        model = g.model(g.Neg(y), turned)
        for shift in -9, 2, 9:
            self.assert_matches(model, {x: g.feed[x] + shift})

    def test_a_branch_that_the_host_cannot_run_is_refused_at_load(self):
        for operator, operands, cause in ("Conv", [normal(4, 19, 1, 1)], "Conv after"), ("Det", [], "the operator Det"):
            g, taken, other = Graph(), Graph(prefix="a"), Graph(prefix="b")
            x = g.input(normal(*MAP))
            branches = taken.graph(taken.Relu(x)), other.graph(other.node(operator, x, *operands))
            y = g.If(g.Greater(g.ReduceSum(x), 0.0), then_branch=branches[0], else_branch=branches[1])
            self.assertRaisesRegex(Refusal, rf"\(If\): {cause}", Net, g.model(y))

    def test_a_node_of_a_branch_may_have_no_output(self):
        g, b = Graph(), Graph(prefix="b")
        x = g.input(normal(*MAP))
        b.Div(b.Relu(x), 3.0)
        branch = b.graph(b.Neg(x))
        del branch.node[[node.op_type for node in branch.node].index("Div")].output[:]
        (y,) = Net(g.model(g.If(np.bool_(True), then_branch=branch, else_branch=branch))).run(g.feed)
        np.testing.assert_array_equal(y, -g.feed[x])

    def test_branches_may_use_the_same_names_for_different_tensors(self):
        g, outputs = Graph(), []
        x = g.input(normal(40))
        for length in 40, 3:
            b = Graph(prefix="b")
            branch = b.graph(b.NonZero(b.Relu(b.Slice(x, ints(-length), ints(40)))))
            outputs.append(g.If(np.bool_(True), then_branch=branch, else_branch=branch))
        self.assert_matches(g.model(*outputs), g.feed)

    def test_a_batch_norm_in_training_mode_standardises_weights_and_nothing_else(self):
        for opset, mode in (13, {"outputs": 5}), (17, {"outputs": 3, "training_mode": 1}):
            g = Graph(opset)
            x, parameters = g.input(normal(*MAP)), np.abs(normal(4, 19))
            weights = g.BatchNormalization(normal(1, 19, 171) + 1, *parameters, **mode)[0]
            self.assert_matches(g.model(g.Conv(x, g.Reshape(weights, ints(19, 19, 3, 3)))), g.feed)
            model = g.model(g.BatchNormalization(x, *parameters, **mode)[0])
            self.assertRaisesRegex(Refusal, r"training_mode.*eval\(\)", Net, model)

    def test_nodes_after_a_shape_that_depends_on_the_data_run_on_the_host(self):
        g = Graph()
        x = g.input(normal(40, 3))
        rows = g.Gather(g.Relu(x), g.Squeeze(g.NonZero(g.Greater(g.ReduceSum(x, ints(1), keepdims=0), 1.0)), ints(0)))
        model = g.model(g.Concat(g.Mul(rows, floats(1, 2, 3)), x, axis=0), g.Shape(rows), g.Sigmoid(x))
        for value in g.feed[x], -np.abs(g.feed[x]):
            self.assert_matches(model, {x: value})

    def test_slices_that_are_reshaped_are_no_focus(self):
        g = Graph()
        x = g.input(normal(1, 3, 8, 12))
        slices = (g.Slice(x, ints(i % 2, i // 2), ints(99, 99), ints(2, 3), ints(2, 2)) for i in range(4))
        joined = g.Concat(*(g.Reshape(part, ints(1, 3, 6, 4)) for part in slices), axis=1)
        self.assert_matches(g.model(g.Conv(joined, normal(4, 12, 1, 1))), g.feed)

    def test_a_reshape_may_make_a_side_longer_than_a_feature_maps(self):
        g = Graph()
        x = g.Reshape(g.input(normal(1, 3, 260, 260)), ints(1, 3, 1, -1))
        self.assert_matches(g.model(g.Relu(x), g.GlobalMaxPool(x), g.Concat(x, x, axis=1)), g.feed)

    def test_weights_that_are_quantised_dynamically_are_refused_by_a_float_convolution(self):
        g = Graph()
        y = g.Conv(g.input(normal(*MAP)), g.DynamicQuantizeLinear(normal(4, 19, 1, 1), outputs=3)[0])
        self.assertRaisesRegex(Refusal, "weights are not constants", Net, g.model(y))

    def test_what_is_not_supported_is_refused_by_name(self):
        for cause, operator, operands, attributes in [
            ("the operator Det", "Det", [], {}),
            ("the operator com.example.Relu", "Relu", [], {"domain": "com.example"}),
            ("the attribute novelty", "Relu", [], {"novelty": 1}),
            ("training_mode", "Dropout", [0.5, True], {}),
            ("dilation", "MaxPool", [], {"kernel_shape": [2, 2], "dilations": [2, 2]}),
            ("tf_crop_and_resize", "Resize", [], {"coordinate_transformation_mode": "tf_crop_and_resize"}),
        ]:
            g = Graph()
            y = g.node(operator, g.input(normal(*MAP)), *operands, name="culprit", **attributes)
            with self.assertRaisesRegex(Refusal, f'node "culprit" .*{cause}.* is not supported') as caught:
                Net(g.model(y))
            self.assertEqual(caught.exception.status, "unsupported")


class FusionTest(unittest.TestCase):
    """Each pattern follows a convolution. The operators that are left with work of their own are listed."""

    def work(self, pattern, before=lambda g, x: x):
        g = Graph()
        x = before(g, g.input(normal(1, 3, 16, 16)))
        y = pattern(g, g.Conv(x, normal(32, 3 if x == "t1" else 12, 3, 3) / 4, pads=[1] * 4))
        model = g.model(y)
        net = Net(model)
        self.assertEqual(difference(net.run(g.feed), reference(model, g.feed)), "")
        return [operator for operator, _ in net.work() if operator != "output"]

    @staticmethod
    def mix(g, x, channels=32):
        return g.Conv(x, normal(32, channels, 1, 1) / 8)

    def test_activations_and_batch_norms_join_their_convolution_however_they_are_spelt(self):
        for name, pattern in {
            "SiLU": lambda g, x: g.Mul(x, g.Sigmoid(x)),
            "SiLU, swapped": lambda g, x: g.Mul(g.Sigmoid(x), x),
            "hard-swish": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
            "hard-swish, by Clip": lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
            "Mish": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
            "GELU": lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5),
            "batch norm": lambda g, x: g.Relu(g.BatchNormalization(x, *np.abs(normal(4, 32)) + 0.1)),
        }.items():
            self.assertEqual(self.work(pattern), ["Conv"], name)

    def test_a_function_that_only_resembles_an_activation_is_not_taken_for_it(self):
        self.assertGreater(len(self.work(lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.01))))), 1)

    def test_a_split_a_residual_and_a_concatenation_cost_nothing(self):
        def c2f(g, x):
            first, second = g.Split(x, axis=1, outputs=2)
            third = g.Add(second, g.Conv(second, normal(16, 16, 1, 1)))
            return self.mix(g, g.Concat(first, second, third, axis=1), 48)

        self.assertEqual(self.work(c2f), ["Conv"] * 3)

    def test_a_channel_shuffle_is_one_op_at_most(self):
        def shuffle(g, x):
            groups = g.Reshape(x, ints(1, 2, 16, 16, 16))
            return self.mix(g, g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), ints(1, 32, 16, 16)))

        self.assertEqual(self.work(shuffle), ["Conv"] * 2)

    def test_focus_joins_its_convolution(self):
        def focus(g, x):
            starts = (0, 0), (1, 0), (0, 1), (1, 1)
            return g.Concat(*(g.Slice(x, ints(*at), ints(99, 99), ints(2, 3), ints(2, 2)) for at in starts), axis=1)

        self.assertEqual(self.work(lambda g, x: x, focus), ["Conv"])

    def test_sppf_writes_its_pools_into_the_concatenation(self):
        def sppf(g, x):
            maps = [x]
            for _ in range(3):
                maps.append(g.MaxPool(maps[-1], kernel_shape=[5, 5], pads=[2] * 4))
            return self.mix(g, g.Concat(*maps, axis=1), 128)

        work = self.work(sppf)
        self.assertEqual([operator for operator in work if operator != "MaxPool"], ["Conv"] * 2)

    def test_attention_is_one_op(self):
        def attention(g, x):
            queries, keys, values = g.Split(g.Reshape(x, ints(1, 2, 16, 256)), ints(4, 4, 8), axis=2, outputs=3)
            weights = g.Softmax(g.Mul(g.MatMul(g.Transpose(queries, perm=[0, 1, 3, 2]), keys), 0.1))
            y = g.MatMul(values, g.Transpose(weights, perm=[0, 1, 3, 2]))
            return self.mix(g, g.Reshape(y, ints(1, 16, 16, 16)), 16)

        self.assertEqual(self.work(attention), ["Conv", "MatMul", "Conv"])
