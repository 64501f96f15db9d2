/* The GPU's kernels for ONNX's ops, on random shapes and layouts, against the plain definitions on the host. */
#include "plans.h"

/* A plan whose ops have tensors of their own, and the same ops on copies in the host's memory. */
typedef struct trial {
    test_plan gpu;
    dn__op twins[MAX_OPS];
    uint64_t random;
    int storage_count;
} trial;

static size_t bytes_of(const dn__tensor *t)
{
    return (t->image_stride ? IMAGES * t->image_stride : (size_t)dn__size(t)) * dn__type_bytes(t->type);
}

static int one_of(trial *t, const int *choices, int count) { return choices[random_below(&t->random, count)]; }

#define ONE_OF(t, ...) one_of(t, (const int[]){__VA_ARGS__}, COUNT(((const int[]){__VA_ARGS__})))

static dn__op *add_op(trial *t, dn__op_kind kind)
{
    dn__op *op = &t->gpu.ops[t->gpu.plan.op_count++];
    *op = (dn__op){.kind = kind, .x = {1, 1, 1, 0}, .y = {1, 1, 1, 0}};
    return op;
}

static dn__op *add_strided(trial *t, dn__op_kind kind, int inner, int rank, const int *shape)
{
    dn__op *op = add_op(t, kind);
    op->strided.inner_rank = inner;
    op->strided.rank = rank;
    op->strided.scale = random_between(&t->random, .2f, 1);
    memcpy(op->strided.shape, shape, rank * sizeof *shape);
    return op;
}

static dn__tensor new_flat(trial *t, int count)
{
    dn__tensor tensor = {.c = 1, .h = 1, .w = count, .pixel_stride = 1, .storage = ++t->storage_count, .scale = 1};
    tensor.image_stride = tensor.block_stride = (size_t)count;
    tensor.data = allocate_on_gpu(&t->gpu, bytes_of(&tensor));
    return tensor;
}

static dn__tensor new_nhwc(trial *t, int channels, int height, int width)
{
    dn__tensor tensor = {.c = channels, .h = height, .w = width, .storage = ++t->storage_count, .scale = 1};
    tensor.block_shift = t->gpu.plan.block_shift;
    tensor.data = allocate_on_gpu(&t->gpu, IMAGES * t->gpu.backend->lay_out(&t->gpu.plan, &tensor));
    return tensor;
}

/* Gives an op its operand `index`, or for DN__MAX_SRC its result, with the axes that have a bit in `axes`. They lie in
 * any order, in a flat tensor or over an NHWC tensor's pixels and channels. An operand may be reversed or offset. */
static void add_array(trial *t, dn__op *op, int index, unsigned axes)
{
    dn__strided_params *p = &op->strided;
    const int is_result = index == DN__MAX_SRC, is_top = is_result && op->kind == DN__OP_TOP_K;
    dn__view *view = is_result ? &p->dst : &p->src[index];
    int order[DN__MAX_AXES], rank = 0, counts[2] = {1, 1}; /* of the pixels and the channels */
    for (int axis = p->rank - 1; axis >= 0; axis--)
        if (axes >> axis & 1)
            order[rank++] = axis;
    if (rank > 1 && random_below(&t->random, 2)) {
        const int other = 1 + random_below(&t->random, rank - 1), innermost = order[0];
        order[0] = order[other];
        order[other] = innermost;
    }
    const int channel_axes = is_top ? 0 : random_below(&t->random, 3);
    for (int i = 0; i < rank; i++) {
        const int axis = order[i], length = is_top && axis == p->rank - 1 ? p->k : p->shape[axis];
        int *count = &counts[i < channel_axes], *start = i < channel_axes ? &view->channel : &view->pixel;
        view->channel_axes |= (i < channel_axes) << axis;
        view->steps[axis] = *count;
        if (!is_result && !random_below(&t->random, 8)) {
            *start += *count * (length - 1);
            view->steps[axis] = -*count;
        }
        *count *= length;
    }
    const int offset = is_result ? 0 : ONE_OF(t, 0, 0, 8, 3);
    counts[channel_axes > 0] += offset;
    *(channel_axes ? &view->channel : &view->pixel) += offset;
    dn__tensor tensor = channel_axes ? new_nhwc(t, counts[1], 1, counts[0]) : new_flat(t, counts[0]);
    if (!is_result && !channel_axes && !random_below(&t->random, 4))
        tensor.image_stride = 0; /* a constant */
    *(is_result ? &op->dst : &op->src[index]) = tensor;
}

/* Copies a tensor to new memory on the host. Its values are multiples of 1/64, so that there are ties. */
static void fill(trial *t, dn__tensor *twin)
{
    dn_error error;
    void *on_gpu = twin->data;
    twin->data = test_memory(bytes_of(twin));
    for (size_t i = 0; i < bytes_of(twin) / dn__type_bytes(twin->type); i++)
        dn__store_element(twin, i, (float)(random_below(&t->random, 255) - 127) / 64);
    CHECK_OK(t->gpu.backend->upload(&t->gpu.plan, on_gpu, twin->data, bytes_of(twin), &error));
}

/* Fills an op's twin, and its operands on the GPU. A gather of channels gets indices. */
static void fill_op(trial *t, const dn__op *op, dn__op *twin)
{
    dn_error error;
    *twin = *op;
    fill(t, &twin->dst);
    for (int i = 0; i < DN__MAX_SRC; i++)
        if (twin->src[i].c)
            fill(t, &twin->src[i]);
    if (op->kind != DN__OP_GATHER_CHANNELS)
        return;
    for (int c = 0; c < op->dst.c; c++)
        ((float *)twin->src[2].data)[c] = (float)random_below(&t->random, op->src[0].c + op->src[1].c);
    CHECK_OK(t->gpu.backend->upload(&t->gpu.plan, op->src[2].data, twin->src[2].data, bytes_of(&op->src[2]), &error));
}

static void define(const dn__op *op, int n)
{
    const int pixels = op->dst.h * op->dst.w;
    for (int row = 0; row < dn__row_count(op); row++)
        dn__op_row(op, n, row);
    for (int i = 0; !dn__row_count(op) && i < dn__size(&op->dst); i++)
        dn__put(&op->dst, n, i / pixels, i % pixels,
                dn__op_at(op, n, i / pixels, i % pixels / op->dst.w, i % op->dst.w));
}

/* Compares every element of a result. A strided op must also have cleared the padding. */
static void check_op(trial *t, const dn__op *op, const dn__op *twin)
{
    dn_error error;
    dn__tensor got = twin->dst;
    got.data = test_memory(bytes_of(&got));
    CHECK_OK(t->gpu.backend->download(&t->gpu.plan, got.data, op->dst.data, bytes_of(&got), &error));
    const int is_product = op->kind == DN__OP_MATMUL || op->kind == DN__OP_ATTENTION;
    const int is_rounded = got.type == DN__F16 || (is_product && t->gpu.plan.precision != DN_FP32);
    const size_t count = IMAGES * got.image_stride;
    double squares = 0, tolerance = op->kind == DN__OP_TOP_K ? 0 : is_rounded ? 4e-3 : 3e-5;
    for (int n = 0; n < IMAGES; n++)
        define(twin, n);
    for (size_t i = 0; i < count; i++)
        squares += pow(dn__load_element(&twin->dst, i), 2);
    for (size_t i = 0; i < count; i++) {
        const float value = dn__load_element(&got, i), wanted = dn__load_element(&twin->dst, i);
        const int is_junk = !dn__is_strided(op->kind) && (int)(i % got.pixel_stride) >= got.c;
        if (!is_junk && !(fabsf(value - wanted) <= tolerance * (fabsf(wanted) + sqrt(squares / (double)count))))
            FAIL("element %zu of op %d (%s), in precision %d, is %.9g, not %.9g", i, (int)(op - t->gpu.ops),
                 op->algorithm_name, t->gpu.plan.precision, value, wanted);
    }
}

/* Judges plans of random ops in each precision. All must get the named algorithm. */
static void check_random_ops_with(dn_options device, void (*add_random_op)(trial *), const char *algorithm)
{
    dn_error error;
    for (int round = 0; round < (is_sanitized() ? 3 : 9); round++) {
        trial *t = test_memory(sizeof *t);
        t->random = (uint64_t)round;
        device.precision = (dn_precision)(DN_FP16 - round % 3);
        open_plan(&t->gpu, device);
        while (t->gpu.plan.op_count < MAX_OPS - 1)
            add_random_op(t);
        attach_plan(&t->gpu);
        CHECK_OK(t->gpu.backend->prepare(&t->gpu.plan, &error));
        for (int i = 0; i < t->gpu.plan.op_count; i++)
            fill_op(t, &t->gpu.ops[i], &t->twins[i]);
        run_plan(&t->gpu);
        for (int i = 0; i < t->gpu.plan.op_count; i++) {
            CHECK_CONTAINS(t->gpu.ops[i].algorithm_name, algorithm);
            check_op(t, &t->gpu.ops[i], &t->twins[i]);
        }
        close_plan(&t->gpu);
    }
}

static void check_random_ops(void (*add_random_op)(trial *), const char *algorithm)
{
    check_random_ops_with(gpu_device(), add_random_op, algorithm);
}

static void add_map(trial *t)
{
    const int shape[] = {ONE_OF(t, 1, 2, 8), ONE_OF(t, 3, 8, 40), ONE_OF(t, 1, 5, 8, 24, 24)};
    dn__op *op = add_strided(t, DN__OP_ELEMENTWISE, 0, COUNT(shape), shape);
    op->strided.function = (dn__function)ONE_OF(t, DN__FN_IDENTITY, DN__FN_ADD, DN__FN_SUBTRACT, DN__FN_MULTIPLY,
                                                DN__FN_MAX, DN__FN_MIN, DN__FN_COS, DN__FN_WHERE);
    op->activation =
        (dn__activation)ONE_OF(t, DN__LINEAR, DN__LINEAR, DN__LOGISTIC, DN__HARD_SIGMOID, DN__HARD_SWISH, DN__GELU_ERF);
    add_array(t, op, 0, 7);
    for (int i = 1; i < ONE_OF(t, 2, 3); i++)
        add_array(t, op, i, (unsigned)ONE_OF(t, 7, 7, 0, 3, 4));
    add_array(t, op, DN__MAX_SRC, 7);
}

TEST(maps_follow_their_definition_on_gpu) { check_random_ops(add_map, "map"); }

static dn__op *add_rows(trial *t, dn__op_kind kind)
{
    const int length = ONE_OF(t, 1, 2, 7, 16, 33, 200, 1000, 5003);
    const int shape[] = {ONE_OF(t, 1, 3), length > 500 ? 2 : ONE_OF(t, 1, 9, 70), length};
    dn__op *op = add_strided(t, kind, 1, COUNT(shape), shape);
    op->strided.k = ONE_OF(t, 1, length > 1000 ? 300 : length, 1 + length / 3);
    add_array(t, op, 0, 7);
    add_array(t, op, DN__MAX_SRC, kind == DN__OP_REDUCE ? 3 : 7);
    return op;
}

static void add_reduction(trial *t)
{
    add_rows(t, DN__OP_REDUCE)->strided.function = (dn__function)ONE_OF(t, DN__FN_ADD, DN__FN_MAX, DN__FN_MIN);
}

static void add_softmax(trial *t) { add_rows(t, DN__OP_ROW_SOFTMAX)->strided.scale *= 4; }
static void add_top_k(trial *t) { add_rows(t, DN__OP_TOP_K)->strided.scale = (float)ONE_OF(t, 1, -1); }

TEST(reductions_follow_their_definition_on_gpu) { check_random_ops(add_reduction, "reduce"); }
TEST(softmax_follows_its_definition_on_gpu) { check_random_ops(add_softmax, "softmax"); }
TEST(top_k_follows_its_definition_on_gpu) { check_random_ops(add_top_k, "top-k"); }

static void add_product(trial *t)
{
    const int shape[] = {ONE_OF(t, 1, 3), ONE_OF(t, 1, 9, 24, 49), ONE_OF(t, 1, 8, 49, 72), ONE_OF(t, 3, 16, 49, 72)};
    dn__op *op = add_strided(t, DN__OP_MATMUL, 1, COUNT(shape), shape);
    add_array(t, op, 0, 1 | 2 | 8);
    add_array(t, op, 1, (unsigned)ONE_OF(t, 0, 1) | 4 | 8);
    add_array(t, op, DN__MAX_SRC, 1 | 2 | 4);
}

TEST(matrix_products_follow_their_definition_on_gpu) { check_random_ops(add_product, "matrix product"); }

/* The definition takes long, so there are few queries where there are many keys. */
static void add_attention(trial *t)
{
    const int keys = ONE_OF(t, 1, 13, 64, 72, 130, 600), is_long = keys > 100;
    const int shape[] = {ONE_OF(t, 1, 2), is_long ? 3 : ONE_OF(t, 8, 19), is_long ? 8 : ONE_OF(t, 5, 32, 72), keys,
                         ONE_OF(t, 3, 8, 40)};
    dn__op *op = add_strided(t, DN__OP_ATTENTION, 2, COUNT(shape), shape);
    add_array(t, op, 0, 1 | 2 | 16);
    add_array(t, op, 1, 1 | 8 | 16);
    add_array(t, op, 2, 1 | 4 | 8);
    add_array(t, op, DN__MAX_SRC, 1 | 2 | 4);
}

TEST(attention_follows_its_definition_on_gpu) { check_random_ops(add_attention, "attention"); }

TEST(products_and_attention_by_cublas_follow_their_definitions_on_gpu)
{
    const dn_options cublas = gpu_forcing(DN_ALGORITHM_CUBLAS, "cuBLAS");
    check_random_ops_with(cublas, add_product, "matrix product by cuBLAS");
    check_random_ops_with(cublas, add_attention, "attention by cuBLAS");
}

static void add_channel_gather(trial *t)
{
    dn__op *op = add_op(t, DN__OP_GATHER_CHANNELS);
    op->dst = new_nhwc(t, ONE_OF(t, 3, 24, 58), 5, 7);
    op->src[0] = new_nhwc(t, ONE_OF(t, 1, 24, 29), 5, 7);
    if (random_below(&t->random, 2))
        op->src[1] = new_nhwc(t, ONE_OF(t, 8, 29), 5, 7);
    op->src[2] = new_flat(t, op->dst.c);
    op->src[2].image_stride = 0;
}

TEST(channel_shuffles_follow_their_definition_on_gpu) { check_random_ops(add_channel_gather, "gather channels"); }

static void add_padding(trial *t)
{
    dn__op *op = add_op(t, DN__OP_UNFOLD);
    op->x = (dn__window){1, ONE_OF(t, 1, 2), 1, ONE_OF(t, -1, 0, 2)};
    op->y.pad = ONE_OF(t, 0, 1);
    op->unfold = (dn__unfold_params){.scale = 2, .offset = .5f};
    op->src[0] = new_nhwc(t, ONE_OF(t, 3, 24), 5, 7);
    op->dst = new_nhwc(t, op->src[0].c, ONE_OF(t, 4, 7), ONE_OF(t, 3, 9));
}

TEST(padding_follows_its_definition_on_gpu) { check_random_ops(add_padding, "pad"); }
