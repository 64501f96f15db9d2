/* Tests of the header's private parts that no cfg can reach: a second front end, tensors of mixed types, the
 * conversions to 16-bit floats, and the joining of boxes that tiles have cut. This file includes the implementation, so
 * it is a program of its own. */
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

#include "../support/harness.h"

/* -- A front end without a file --
 * Its one model has a 1x1 convolution between two casts, with an input of 4 x 1 x 2 unless another size is asked for:
 *   0 "narrowed" = the input, cast to a type     2 "narrowed again" = "mixed", cast to the type
 *   1 "mixed"    = convolution of "narrowed"     3 "widened"        = "narrowed again", cast to fp32 */

enum { WIDTH = 4, CHANNELS = 2, VALUES = WIDTH * CHANNELS, LAYERS = 4, CONVOLUTION = 1 };

static const char *const layer_names[LAYERS] = {"narrowed", "mixed", "narrowed again", "widened"};

/* Two biases and two filters: mixed[0] = x[0] + 2 x[1] + 1/4, and mixed[1] = -x[0]. */
static const float parameters[] = {.25f, 0, 1, 2, -1, 0};

/* The front end's own description of a model. */
typedef struct toy_model {
    dn__type type;  /* that the casts go to */
    float scale;    /* of that type's elements */
    int zero_point; /* of DN__I8 */
} toy_model;

static dn__value add_convolution(dn__builder *b, dn__value in)
{
    const dn__tensor shape = dn__shape(b, in);
    if (shape.w % 2)
        return dn__build_error(b, "a width of %d is odd", shape.w);
    dn__node node = dn__node_of(DN__OP_CONV, in);
    node.biases = dn__add_parameter(b, DN_BIASES, CHANNELS, 1, CHANNELS);
    node.weights = dn__add_parameter(b, DN_WEIGHTS, CHANNELS, CHANNELS, CHANNELS);
    return dn__emit_same_shape(b, node);
}

static void build_toy(dn__builder *b, int width, int height)
{
    const toy_model *model = b->parsed_model->content;
    if (!dn__begin_graph(b, LAYERS))
        return;
    dn__planar_value(b, CHANNELS, height ? height : 1, width ? width : WIDTH, NULL);
    if (b->status)
        return;
    b->previous = dn__read_input(b);
    for (b->layer = 0; b->layer < LAYERS && !b->status; b->layer++) {
        dn_layer *layer = &b->graph->layers[b->layer];
        layer->name = layer_names[b->layer];
        layer->type = b->layer == CONVOLUTION ? "convolution" : "cast";
        layer->is_output = b->layer == LAYERS - 1;
        dn__store_shape(&layer->input, dn__shape(b, b->previous));
        if (b->layer == CONVOLUTION)
            b->previous = add_convolution(b, b->previous);
        else if (layer->is_output)
            b->previous = dn__cast(b, b->previous, DN__F32, 1, 0);
        else
            b->previous = dn__cast(b, b->previous, model->type, model->scale, model->zero_point);
        dn__store_shape(&layer->output, dn__shape(b, b->previous));
        b->graph->outputs[b->layer] = b->previous;
    }
}

static void locate_in_toy(const dn__parsed_model *parsed_model, int layer, char *text, size_t size)
{
    snprintf(text, size, "%s, at \"%s\":", parsed_model->name, layer < 0 ? "input" : layer_names[layer]);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the contract fixes the types */
static dn_status read_toy_parameter(const dn__weights *weights, const dn__parameter *parameter, int first, int count,
                                    float *values, float *spare, dn_error *error)
{
    (void)weights, (void)spare, (void)error;
    memcpy(values, parameters + parameter->offset + (size_t)first * parameter->row_length,
           sizeof(float) * count * parameter->row_length);
    return DN_OK;
}

static uint64_t checksum_toy(const dn__parsed_model *parsed_model, uint64_t sum)
{
    return dn__hash64(sum + ((const toy_model *)parsed_model->content)->type);
}

static const dn__front_end toy_front_end = {
    .build = build_toy, .locate = locate_in_toy, .read_parameter = read_toy_parameter, .checksum = checksum_toy};

/* The model must outlive the network. */
static dn_status load_toy(dn_net **net, const toy_model *toy, const dn_options *options, dn_error *error)
{
    const dn__weights no_file = {0};
    *net = NULL;
    dn_status status = dn__net_begin_load(net, options, error);
    if (!status) {
        dn__model *model = (*net)->model;
        model->parsed_model = (dn__parsed_model){.front_end = &toy_front_end, .content = toy, .name = "toy"};
        status = dn__model_build(model, &model->options, &(*net)->graph, &(*net)->arena, NULL, error);
    }
    if (!status)
        status = dn__net_end_load(net, &no_file, error);
    return dn__free_on_failure(net, status);
}

static const toy_model in_fp32 = {DN__F32, 1, 0};

static dn_options gpu(void)
{
#ifdef DARKNET_GPU
    const dn_options options = {.backend = dn_cuda(), .precision = DN_FP32};
    dn_net *net;
    dn_error error;
    if (load_toy(&net, &in_fp32, &options, &error) == DN_ERROR_DEVICE)
        skip_test(error.message);
    dn_net_free(net);
    return options;
#else
    skip_test("built without GPU=1");
#endif
}

#define BACKEND_TEST(name)                                                                                             \
    static void name(dn_options device);                                                                               \
    TEST(name##_on_plain) { name((dn_options){.isa = DN_ISA_PLAIN}); }                                                 \
    TEST(name##_on_cpu) { name((dn_options){.isa = DN_ISA_BEST}); }                                                    \
    TEST(name##_on_gpu) { name(gpu()); }                                                                               \
    static void name(dn_options device)

/* Checks the exact values that a layer gave in the last run, for `count` inputs. */
static void check_layer(dn_net *net, const char *name, const float *wanted, int count)
{
    const int layer = dn_net_find_layer(net, name);
    CHECK(layer >= 0);
    const dn_shape shape = dn_net_layer(net, layer)->output;
    const int values = count * shape.width * shape.height * shape.channels;
    float *got = test_memory(values * sizeof *got);
    dn_error error;
    CHECK_OK(dn_net_read(net, layer, got, count, &error));
    for (int i = 0; i < values; i++)
        if (got[i] != wanted[i])
            FAIL("value %d of \"%s\" is %.9g, not %.9g", i, name, got[i], wanted[i]);
}

BACKEND_TEST(a_model_without_a_cfg_loads_names_its_outputs_and_runs)
{
    dn_net *net;
    dn_error error;
    CHECK_OK(load_toy(&net, &in_fp32, &device, &error));
    const dn_info *info = dn_net_info(net);
    CHECK(info->backend == device.backend && info->layers == LAYERS && info->parameters == COUNT(parameters));
    CHECK(info->input.width == WIDTH && info->input.channels == CHANNELS && info->classes == VALUES);
    for (int i = 0; i < LAYERS; i++)
        CHECK(dn_net_find_layer(net, layer_names[i]) == i && !strcmp(dn_net_layer(net, i)->name, layer_names[i]));
    CHECK(dn_net_find_layer(net, "layer_0") == -1);
    CHECK_OK(dn_forward(net, (const float[]){1, 2, 3, 4, 10, 20, 30, 40}, 1, &error));
    check_layer(net, "widened", (const float[]){21.25f, 42.25f, 63.25f, 84.25f, -1, -2, -3, -4}, 1);
    dn_net_free(net);
}

BACKEND_TEST(a_clone_builds_the_model_again_at_another_size)
{
    const toy_model toy = {DN__I8, .25f, 3};
    dn_net *net, *clone;
    dn_error error;
    CHECK_OK(load_toy(&net, &toy, &device, &error));
    CHECK_OK(dn_net_clone(&clone, net, &(dn_options){.width = 2, .batch = 2}, &error));
    dn_net_free(net);
    CHECK(dn_net_info(clone)->input.width == 2 && dn_net_layer(clone, LAYERS - 1)->output.width == 2);
    CHECK_OK(dn_forward(clone, (const float[]){1, 2, 3, 4, /* the second input */ 5, 6, 7, 8}, 2, &error));
    check_layer(clone, "widened", (const float[]){7.25f, 10.25f, -1, -2, 19.25f, 22.25f, -5, -6}, 2);
    dn_net_free(clone);
}

TEST(a_build_error_says_where_the_front_end_locates_it)
{
    dn_net *net, *clone;
    dn_error error;
    CHECK(load_toy(&net, &in_fp32, &(dn_options){.width = 3}, &error) == DN_ERROR_FORMAT && !net);
    CHECK(!strcmp(error.message, "toy, at \"mixed\": a width of 3 is odd"));
    CHECK(load_toy(&net, &in_fp32, &(dn_options){.width = 70000}, &error) == DN_ERROR_FORMAT && !net);
    CHECK_CONTAINS(error.message, "toy, at \"input\": 70000 x 1 x 2 is too large");
    CHECK_OK(load_toy(&net, &in_fp32, NULL, &error));
    CHECK(dn_net_clone(&clone, net, &(dn_options){.width = 5}, &error) == DN_ERROR_FORMAT && !clone);
    CHECK_CONTAINS(error.message, "toy, at \"mixed\": a width of 5");
    dn_net_free(net);
}

/* -- Mixed types -- */

/* Values worked out by hand. Each array is channel 0's four pixels, and then channel 1's. */
typedef struct cast_case {
    toy_model toy;
    float input[VALUES], narrowed[VALUES], widened[VALUES];
} cast_case;

/* Runs without kept layers, so that the passes may do all that they can, and then with both casts' outputs kept. */
static void check_casts(dn_options device, const cast_case *c)
{
    device.keep = (const int[]){0, 2};
    for (device.keep_count = 0; device.keep_count <= 2; device.keep_count += 2) {
        dn_net *net;
        dn_error error;
        CHECK_OK(load_toy(&net, &c->toy, &device, &error));
        int narrow_outputs = 0;
        for (const dn__op *op = net->plan.ops; op < net->plan.ops + net->plan.op_count; op++) {
            narrow_outputs += op->dst.type == c->toy.type;
            CHECK(op->kind != DN__OP_CONV || (op->src[0].type == c->toy.type && op->dst.type == DN__F32));
        }
        CHECK(narrow_outputs == 2);
        CHECK_OK(dn_forward(net, c->input, 1, &error));
        check_layer(net, "widened", c->widened, 1);
        if (device.keep_count) {
            check_layer(net, "narrowed", c->narrowed, 1);
            check_layer(net, "narrowed again", c->widened, 1);
        }
        dn_net_free(net);
    }
}

/* From 2048 to 4096, fp16 holds the even numbers; from 1024 to 2048, the integers. */
BACKEND_TEST(fp16_tensors_round_to_11_bits)
{
    check_casts(device, &(cast_case){{DN__F16, 1, 0},
                                     .input = {2049, 2051, 1.5f, 1000.3f, 0, 1, -3, 300},
                                     .narrowed = {2048, 2052, 1.5f, 1000.5f, 0, 1, -3, 300},
                                     .widened = {2048, 2054, -4.25f, 1601, -2048, -2052, -1.5f, -1000.5f}});
}

/* From 256 to 512, bfloat16 holds the even numbers. Its range is that of fp32. */
BACKEND_TEST(bf16_tensors_round_to_8_bits)
{
    check_casts(device, &(cast_case){{DN__BF16, 1, 0},
                                     .input = {257, 259, 1.5f, 0x1.003p100f, 0, 1, -3, 0},
                                     .narrowed = {256, 260, 1.5f, 0x1p100f, 0, 1, -3, 0},
                                     .widened = {256, 262, -4.25f, 0x1p100f, -256, -260, -1.5f, -0x1p100f}});
}

/* With a scale of 1/2 and a zero point of 10, int8 holds the halves from -69 to 58.5. Ties go to even multiples. */
BACKEND_TEST(int8_tensors_round_shift_and_saturate)
{
    check_casts(device, &(cast_case){{DN__I8, .5f, 10},
                                     .input = {.25f, .75f, 100, -100, 1.3f, -2, 1, 0},
                                     .narrowed = {0, 1, 58.5f, -69, 1.5f, -2, 1, 0},
                                     .widened = {3, -3, 58.5f, -69, 0, -1, -58.5f, 58.5f}});
}

BACKEND_TEST(int32_tensors_round_and_saturate)
{
    const float largest = 2147483520.f; /* the last float below 2^31 */
    check_casts(device, &(cast_case){{DN__I32, 1, 0},
                                     .input = {2.5f, 100000.75f, 1e20f, -1e20f, 3.5f, -7, 0, 0},
                                     .narrowed = {2, 100001, largest, -0x1p31f, 4, -7, 0, 0},
                                     .widened = {10, 99987, largest, -0x1p31f, -2, -100001, -largest, largest}});
}

/* -- 16-bit floats -- */

/* A binary floating-point format of IEEE 754's kind, and the header's two conversions for it. */
typedef struct float_format {
    int mantissa_bits, exponent_bias;
    uint16_t (*encode)(float);
    float (*decode)(uint16_t);
} float_format;

/* The value of a pattern without a sign, by the standard's formula. For infinity's, it gives the next power of two. */
static double defined_value(float_format f, int bits)
{
    const int exponent = bits >> f.mantissa_bits;
    const double fraction = (bits - (exponent << f.mantissa_bits)) / pow(2, f.mantissa_bits);
    return exponent ? (1 + fraction) * pow(2, exponent - f.exponent_bias) : fraction * pow(2, 1 - f.exponent_bias);
}

static void check_encoding(float_format f, float value, int wanted)
{
    if (f.encode(value) != wanted || f.encode(-value) != (wanted | 0x8000))
        FAIL("%a and its negative become %04x and %04x, not %04x", value, f.encode(value), f.encode(-value), wanted);
}

/* Every pattern; and between each two neighbours, the tie and the floats just below and above it. */
static void check_every_pattern(float_format f)
{
    const int infinity = (2 * f.exponent_bias + 1) << f.mantissa_bits;
    for (int bits = 0; bits < infinity; bits++) {
        const float value = (float)defined_value(f, bits), negative = f.decode((uint16_t)(bits | 0x8000));
        const float tie = (float)((defined_value(f, bits) + defined_value(f, bits + 1)) / 2);
        CHECK(f.decode((uint16_t)bits) == value && negative == -value && signbit(negative));
        check_encoding(f, value, bits);
        check_encoding(f, nextafterf(value, INFINITY), bits);
        check_encoding(f, nextafterf(tie, 0), bits);
        check_encoding(f, tie, bits + bits % 2);
        check_encoding(f, nextafterf(tie, INFINITY), bits + 1);
    }
    CHECK(f.decode((uint16_t)infinity) == INFINITY && f.decode((uint16_t)(infinity | 0x8000)) == -INFINITY);
    check_encoding(f, FLT_MAX, infinity);
    check_encoding(f, INFINITY, infinity);
    for (int bits = infinity + 1; bits < 0x8000; bits++)
        CHECK(isnan(f.decode((uint16_t)bits)) && isnan(f.decode((uint16_t)(bits | 0x8000))));

    static const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
    for (int i = 0; i < COUNT(nans); i++) {
        float nan;
        memcpy(&nan, &nans[i], sizeof nan);
        CHECK((f.encode(nan) & 0x7fff) > infinity);
    }
}

TEST(fp16_conversions_follow_ieee_754) { check_every_pattern((float_format){10, 15, dn__to_f16, dn__from_f16}); }
TEST(bf16_conversions_follow_ieee_754) { check_every_pattern((float_format){7, 127, dn__to_bf16, dn__from_bf16}); }

#ifdef __linux__
static void write_limit(const char *folder, const char *name, const char *text)
{
    make_folder(folder);
    write_file(test_text("%s/%s", folder, name), text, strlen(text));
}

TEST(the_least_limit_of_nested_cgroups_counts)
{
    write_limit("v2", "memory.max", "9000\n");
    write_limit("v2/pod", "memory.max", "7000\n");
    write_limit("v2/pod", "cpu.max", "250000 100000\n");
    write_limit("v2/pod/app", "memory.max", "max\n");
    write_limit("v2/pod/app", "cpu.max", "400000 100000\n");
    CHECK(dn__cgroup_limit("v2", "0::/pod/app\n", 0) == 7000 && dn__cgroup_limit("v2", "0::/pod/app\n", 1) == 2.5);
    CHECK(dn__cgroup_limit("v2", "0::/\n", 0) == 9000 && dn__cgroup_limit("v2", "0::/\n", 1) == DBL_MAX);

    const char *groups = "5:cpuset:/other\n4:memory:/docker/1\n3:cpu,cpuacct:/job\n0::/\n";
    make_folder("v1");
    write_limit("v1/memory", "memory.limit_in_bytes", "5000\n"); /* the container sees its own group as the root */
    write_limit("v1/cpu", "cpu.cfs_quota_us", "-1\n");
    write_limit("v1/cpu/job", "cpu.cfs_quota_us", "150000\n");
    write_limit("v1/cpu/job", "cpu.cfs_period_us", "50000\n");
    write_limit("v1/cpu/other", "cpu.cfs_quota_us", "1\n");
    CHECK(dn__cgroup_limit("v1", groups, 0) == 5000 && dn__cgroup_limit("v1", groups, 1) == 3);
    CHECK(dn__cgroup_limit("v1", "", 0) == DBL_MAX && dn__cgroup_limit("v1", "3:", 1) == DBL_MAX);
}
#endif

/* -- Tiles -- */

TEST(an_object_where_four_tiles_meet_is_joined_in_any_order_of_its_scores)
{
    for (int order = 0; order < 4 * 4 * 4 * 4; order++) {
        dn_detection pieces[4];
        for (int i = 0; i < 4; i++)
            pieces[i] = (dn_detection){.box = {i & 1 ? .725f : .275f, i & 2 ? .725f : .275f, .55f, .55f},
                                       .score = -.5f - .1f * (float)(order >> 2 * i & 3),
                                       .box_id = i};
        CHECK(dn__merge_cut_boxes(pieces, 4) == 1);
        CHECK_NEAR(pieces[0].box.width * pieces[0].box.height, 1, 1e-5);
    }
}
