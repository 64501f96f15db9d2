/* One GPU plan may mix element types. No cfg asks for that, so these tests hand the backend a plan of their own, and
 * judge each op by its plain definition on the host. */
#include "plans.h"

enum { SIDE = 6, PIXELS = SIDE * SIDE, CHANNELS = 5, FILTERS = 3 };

/* How a tensor's elements stand for values. */
typedef struct format {
    dn__type type;
    float scale;
    int zero_point;
} format;

static dn__tensor planar(float *values, int channels)
{
    return (dn__tensor){.data = values,
                        .c = channels,
                        .h = SIDE,
                        .w = SIDE,
                        .image_stride = (size_t)channels * PIXELS,
                        .block_stride = PIXELS,
                        .pixel_stride = 1,
                        .scale = 1};
}

/* Opens a plan for a chain of ops, each of which reads the result of the one before. */
static void open_chain(test_plan *c, dn_precision precision)
{
    open_plan(c, gpu_in(precision));
    c->plan.input = planar(allocate_on_gpu(c, sizeof(float) * IMAGES * CHANNELS * PIXELS), CHANNELS);
    c->plan.input.storage = 1;
}

static dn__op *append(test_plan *c, dn__op_kind kind, int channels, format f)
{
    const dn__window single_tap = {1, 1, 1, 0};
    int index = c->plan.op_count++;
    dn__op *op = &c->ops[index];
    *op = (dn__op){.kind = kind, .x = single_tap, .y = single_tap, .layer = index};
    op->src[0] = index ? op[-1].dst : c->plan.input;
    op->dst = (dn__tensor){.c = channels,
                           .h = SIDE,
                           .w = SIDE,
                           .block_shift = c->plan.block_shift,
                           .storage = index + 2,
                           .type = f.type,
                           .scale = f.scale,
                           .zero_point = f.zero_point};
    op->dst.data = allocate_on_gpu(c, IMAGES * c->backend->lay_out(&c->plan, &op->dst));
    return op;
}

/* `parameters` are those of the chain's convolution: the biases, and then the weights. */
static void run_chain(test_plan *c, const float *parameters, const float *inputs)
{
    dn_error error;
    attach_plan(c);
    for (dn__op *op = c->ops; op < c->ops + c->plan.op_count; op++)
        if (op->weight_bytes)
            CHECK_OK(c->backend->pack_filters(&c->plan, op, 0, FILTERS, parameters + FILTERS, parameters, &error));
    CHECK_OK(c->backend->prepare(&c->plan, &error));
    CHECK_OK(c->backend->write(&c->plan, inputs, IMAGES, &error));
    run_plan(c);
}

static dn__tensor read_back(test_plan *c, const dn__tensor *tensor)
{
    dn_error error;
    float *values = test_memory(sizeof *values * IMAGES * dn__size(tensor));
    CHECK_OK(c->backend->read(&c->plan, tensor, IMAGES, values, &error));
    return planar(values, tensor->c);
}

/* A value after it has been stored in a tensor's type. */
static float rounded(dn__tensor tensor, float value)
{
    uint32_t *element = test_memory(sizeof *element);
    tensor.data = element;
    dn__store_element(&tensor, 0, value);
    return dn__load_element(&tensor, 0);
}

/* Each result must be its definition's value, rounded to its type. Only a convolution's sum may be slightly off. */
static void check_op(test_plan *c, dn__op op, float *parameters)
{
    const dn__tensor got = read_back(c, &op.dst);
    const float slack = op.kind == DN__OP_CONV ? 2e-5f : 0;
    op.src[0] = read_back(c, &op.src[0]);
    op.weights = parameters;
    for (int i = 0; i < IMAGES * dn__size(&got); i++) {
        int n = i / dn__size(&got), channel = i / PIXELS % got.c, pixel = i % PIXELS;
        float value = dn__get(&got, n, channel, pixel), exact = dn__op_at(&op, n, channel, pixel / SIDE, pixel % SIDE);
        if (!(value >= rounded(op.dst, exact - slack) && value <= rounded(op.dst, exact + slack)))
            FAIL("value %d of op %d (%s), of type %d, is %.9g, not %.9g", i, op.layer, op.algorithm_name, op.dst.type,
                 value, rounded(op.dst, exact));
    }
}

/* The int8 format saturates on some of the values. */
TEST(every_element_type_follows_the_plain_definitions_on_gpu)
{
    const format usual = {DN__F32, 1, 0};
    const format formats[] = {
        {DN__F16, 1, 0}, {DN__F16, .25f, 0}, {DN__BF16, 1, 0}, {DN__I8, .0125f, -9}, {DN__I32, .001f, 0}};
    const dn_precision precisions[] = {DN_FP32, DN_FP16};
    const dn__window padded_3 = {3, 1, 1, 1};
    float *parameters = random_values(1, FILTERS + FILTERS * CHANNELS * 9);
    for (int p = 0; p < COUNT(precisions); p++)
        for (const format *f = formats; f < formats + COUNT(formats); f++) {
            test_plan c;
            open_chain(&c, precisions[p]);
            append(&c, DN__OP_COPY, CHANNELS, usual)->copy.channels = CHANNELS;
            append(&c, DN__OP_CAST, CHANNELS, *f);
            append(&c, DN__OP_ACTIVATE, CHANNELS, *f)->activation = DN__LEAKY;
            dn__op *pool = append(&c, DN__OP_POOL, CHANNELS, *f);
            pool->x = pool->y = padded_3;
            dn__op *conv = append(&c, DN__OP_CONV, FILTERS, (format){DN__I32, .001f, 0});
            conv->x = conv->y = padded_3;
            conv->conv = (dn__conv_params){.filters = FILTERS, .groups = 1};
            append(&c, DN__OP_SCALE, FILTERS, *f)->scale.factor = .125f;
            append(&c, DN__OP_CAST, FILTERS, usual);
            run_chain(&c, parameters, random_values(2, (size_t)IMAGES * CHANNELS * PIXELS));
            for (int i = 0; i < c.plan.op_count; i++)
                check_op(&c, c.ops[i], parameters);
            close_plan(&c);
        }
}
