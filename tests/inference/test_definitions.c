/* What layers compute, judged by loops written here and by cases worked out by hand. */
#include "../support/devices.h"

#include <math.h>
#include <string.h>

typedef struct convolution {
    int width, height, channels, filters, groups, size, stride, padding, dilation;
} convolution;

static double naive_sum(const convolution *k, const float *input, const float *weights, int filter, int y, int x)
{
    int reads = k->channels / k->groups, group = filter / (k->filters / k->groups);
    double sum = 0;
    for (int c = 0; c < reads; c++)
        for (int i = 0; i < k->size; i++)
            for (int j = 0; j < k->size; j++) {
                int row = y * k->stride + (i - k->padding) * k->dilation;
                int column = x * k->stride + (j - k->padding) * k->dilation;
                if (row >= 0 && row < k->height && column >= 0 && column < k->width)
                    sum += (double)weights[((filter * reads + c) * k->size + i) * k->size + j] *
                           input[((group * reads + c) * k->height + row) * k->width + column];
            }
    return sum;
}

static void check_naive_convolution(dn_options device, const convolution *k)
{
    model m = random_model(cfg_of(k->width, k->height, k->channels,
                                  "[conv] filters=%d groups=%d size=%d stride=%d padding=%d dilation=%d "
                                  "batch_normalize=1 activation=leaky",
                                  k->filters, k->groups, k->size, k->stride, k->padding, k->dilation));
    const float *biases = m.values, *scales = biases + k->filters, *means = scales + k->filters;
    const float *variances = means + k->filters, *weights = variances + k->filters;
    const float *input = random_values(1, (size_t)k->width * k->height * k->channels);
    int width = (k->width + 2 * k->padding - k->size) / k->stride + 1;
    int height = (k->height + 2 * k->padding - k->size) / k->stride + 1, count = k->filters * height * width;
    float *wanted = test_memory(count * sizeof *wanted);
    for (int i = 0; i < count; i++) {
        int f = i / (height * width);
        double sum = naive_sum(k, input, weights, f, i / width % height, i % width);
        double value = scales[f] * (sum - means[f]) / sqrt(variances[f] + 1e-5) + biases[f];
        wanted[i] = (float)(value > 0 ? value : .1 * value);
    }
    check_values(m.cfg, forward_once(m, device, input), wanted, (size_t)count, 1e-4);
}

DEVICE_TEST(convolutions_match_a_naive_loop)
{
    static const convolution cases[] = {
        {9, 7, 3, 5, 1, 3, 1, 1, 1},   {9, 7, 7, 19, 1, 1, 1, 0, 1}, {12, 11, 33, 35, 1, 3, 1, 1, 1},
        {10, 7, 6, 9, 3, 3, 2, 1, 1},  {15, 6, 9, 9, 9, 5, 1, 2, 1}, {9, 8, 5, 4, 1, 3, 1, 1, 2},
        {11, 10, 5, 3, 1, 4, 3, 0, 1}, {5, 4, 6, 2, 2, 1, 2, 1, 1},
    };
    for (int i = 0; i < COUNT(cases); i++)
        check_naive_convolution(device, &cases[i]);
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

static double stair(double x) { return floor(x / 2) + (fmod(floor(x), 2) == 0 ? 0 : x - floor(x)); }

/* Gives the name of activation number `index`, or NULL past the last. */
static const char *activate(int index, double x, double *y)
{
    const struct {
        const char *name;
        double value;
    } all[] = {
        {"linear", x},
        {"leaky", x > 0 ? x : .1 * x},
        {"revleaky", x > 0 ? x : .1 * x},
        {"relu", fmax(x, 0)},
        {"relie", x > 0 ? x : .01 * x},
        {"relu6", fmin(fmax(x, 0), 6)},
        {"logistic", logistic(x)},
        {"loggy", 2 * logistic(x) - 1},
        {"swish", x * logistic(x)},
        {"mish", x * tanh(log1p(exp(x)))},
        {"tanh", tanh(x)},
        {"gelu", .5 * x * (1 + tanh(.797885 * x + .035677 * x * x * x))},
        {"ramp", fmax(x, 0) + .1 * x},
        {"elu", x >= 0 ? x : expm1(x)},
        {"selu", 1.0507 * (x >= 0 ? x : 1.6732 * expm1(x))},
        {"hard_mish", x / 2 * fmin(fmax(x + 2, 0), 2)},
        {"hardtan", fmin(fmax(x, -1), 1)},
        {"lhtan", .999 * fmin(fmax(x, 0), 1) + .001 * x},
        {"plse", .115 * fmin(fmax(x, -4), 4) + .01 * x + .5},
        {"stair", stair(x)},
        {"hard_sigmoid", fmin(fmax(x + 3, 0), 6) / 6},
        {"hard_swish", x * fmin(fmax(x + 3, 0), 6) / 6},
        {"gelu_erf", x * erfc(-x / sqrt(2)) / 2},
    };
    *y = index < COUNT(all) ? all[index].value : 0;
    return index < COUNT(all) ? all[index].name : NULL;
}

TEST(every_activation_has_a_formula_here)
{
    double y;
    int count = 0;
    for (; activation_name(count); count++) {
        int index = 0;
        while (activate(index, 0, &y) && strcmp(activate(index, 0, &y), activation_name(count)) != 0)
            index++;
        if (!activate(index, 0, &y))
            FAIL("%s has no formula", activation_name(count));
    }
    CHECK(count > 0 && !activate(count, 0, &y));
}

DEVICE_TEST(activations_follow_their_formulas_alone_and_fused)
{
    static const char *const layers[] = {"[activation]", "[conv]",
                                         "[empty] [conv] activation=linear [shortcut] from=0"};
    float input[160] = {-1e4f, -200, -90, -30, 30, 90, 200, 1e4f};
    double y;
    for (int i = 8; i < COUNT(input); i++)
        input[i] = (float)(i - 84) / 8;
    for (int index = 0; activate(index, 0, &y); index++)
        for (int kind = 0; kind < COUNT(layers); kind++) {
            const char *name = activate(index, 0, &y);
            const char *cfg = cfg_of(COUNT(input), 1, 1, "%s activation=%s", layers[kind], name);
            const float bias_and_weight[] = {0, kind == 1 ? 1 : 0};
            const float *got = forward_once(model_of(cfg, bias_and_weight, kind ? 2 : 0), device, input);
            for (int i = 0; i < COUNT(input); i++) {
                activate(index, input[i], &y);
                check_near(__FILE__, __LINE__, test_text("%s(%g)", name, input[i]), got[i], y, 1e-5 * (1 + fabs(y)));
            }
        }
}

/* Runs a model on the input 0, 1, 2 ... */
static void check_counting(dn_options device, model m, const float *wanted, size_t count)
{
    dn_net *net = load(m, device);
    float input[64];
    for (int i = 0; i < COUNT(input); i++)
        input[i] = (float)i;
    CHECK(size_of(dn_net_layer(net, dn_net_info(net)->layers - 1)->output) == count);
    check_values(m.cfg, forward(net, input, 1), wanted, count, 2e-5);
    dn_net_free(net);
}

#define VALUES(...) (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float)
#define CHECK_GIVES(width, height, channels, layers, ...)                                                              \
    check_counting(device, model_of(cfg_of(width, height, channels, layers), NULL, 0), VALUES(__VA_ARGS__))

DEVICE_TEST(reorg_and_reorg3d_each_have_their_order)
{
    CHECK_GIVES(2, 2, 4, "[reorg] stride=2", 0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15);
    CHECK_GIVES(2, 2, 4, "[reorg3d] stride=2", 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    CHECK_GIVES(2, 1, 4, "[reorg] stride=2 reverse=1", 0, 2, 1, 3, 4, 6, 5, 7);
    CHECK_GIVES(3, 1, 2, "[reorg] flatten=1", 0, 3, 1, 4, 2, 5);
    CHECK_GIVES(3, 1, 2, "[reorg] flatten=1 reverse=1", 0, 2, 4, 1, 3, 5);
    CHECK_GIVES(2, 1, 2, "[reorg] extra=2", 0, 1, 2, 3, 0, 0);
}

DEVICE_TEST(pools_leave_out_cells_beyond_the_edge)
{
    CHECK_GIVES(3, 3, 1, "[maxpool] size=2 stride=1", 4, 5, 5, 7, 8, 8, 7, 8, 8);
    CHECK_GIVES(3, 3, 1, "[maxpool] size=2 stride=2", 4, 5, 7, 8);
    CHECK_GIVES(3, 3, 1, "[upsample] stride=1 scale=-1 [maxpool] size=3 stride=2", 0, -1, -3, -4);
    CHECK_GIVES(3, 3, 1, "[local_avgpool] size=2 stride=2", 2, 3.5f, 6.5f, 8);
    CHECK_GIVES(3, 2, 2, "[avgpool]", 2.5f, 8.5f);
    CHECK_GIVES(2, 1, 5, "[maxpool] maxpool_depth=1 out_channels=2", 8, 9, 6, 7);
}

DEVICE_TEST(upsampling_repeats_or_sums)
{
    CHECK_GIVES(2, 1, 2, "[upsample] scale=2", 0, 0, 2, 2, 0, 0, 2, 2, 4, 4, 6, 6, 4, 4, 6, 6);
    CHECK_GIVES(4, 2, 1, "[upsample] stride=-2 scale=.5", 5, 9);
}

DEVICE_TEST(routes_cut_each_source_into_groups)
{
    CHECK_GIVES(1, 1, 4, "[empty] [upsample] stride=1 scale=10 [route] layers=-1,0", 0, 10, 20, 30, 0, 1, 2, 3);
    CHECK_GIVES(1, 1, 4, "[empty] [upsample] stride=1 scale=10 [route] layers=0,1 groups=2 group_id=1", 2, 3, 20, 30);
}

DEVICE_TEST(shortcuts_add_where_the_layers_overlap)
{
    CHECK_GIVES(1, 1, 4, "[empty] [route] layers=0 groups=2 group_id=1 [route] layers=0 [shortcut] from=1", 2, 4, 2, 3);
    CHECK_GIVES(4, 2, 1, "[empty] [maxpool] stride=2 [shortcut] from=0 alpha=2 beta=10", 10, 34);
    CHECK_GIVES(4, 2, 1, "[empty] [maxpool] stride=2 [route] layers=0 [shortcut] from=1", 5, 1, 9, 3, 4, 5, 6, 7);
}

DEVICE_TEST(gates_repeat_the_smaller_layer)
{
    CHECK_GIVES(2, 1, 2, "[empty] [avgpool] [scale_channels] from=0", 0, .5f, 5, 7.5f);
    CHECK_GIVES(2, 1, 2, "[empty] [maxpool] maxpool_depth=1 [scale_channels] from=0 scale_wh=1", 0, 3, 4, 9);
    CHECK_GIVES(2, 1, 2, "[empty] [sam] from=0", 0, 1, 4, 9);
}

DEVICE_TEST(softmax_and_channel_normalization_sum_to_one)
{
    CHECK_GIVES(3, 1, 1, "[softmax]", .0900306f, .2447285f, .665241f);
    CHECK_GIVES(2, 1, 2, "[softmax] groups=2 temperature=2", .3775407f, .6224593f, .3775407f, .6224593f);
    CHECK_GIVES(2, 1, 2, "[softmax] spatial=1", .1192029f, .1192029f, .8807971f, .8807971f);
    CHECK_GIVES(3, 1, 1, "[upsample] stride=1 scale=1000 [softmax]", 0, 0, 1);
    CHECK_GIVES(1, 1, 3, "[activation] activation=normalize_channels", 0, 1 / 3.0001f, 2 / 3.0001f);
    CHECK_GIVES(1, 1, 2, "[activation] activation=normalize_channels_softmax", .2689342f, .7310389f);
    CHECK_GIVES(1, 1, 2, "[activation] activation=normalize_channels_softmax_maxval", .2689218f, .7310051f);
}

DEVICE_TEST(connected_weights_come_before_their_batch_norm)
{
    const char *cfg = cfg_of(2, 1, 2, "[connected] output=2 batch_normalize=1 activation=linear");
    /* Biases; two rows of weights, whose sums are 20 and -2; scales; means; variances. */
    model m = model_of(cfg, VALUES(1, -1, 1, 2, 3, 4, 0, 1, 0, -1, 2, 3, 4, 2, 16, 4));
    check_counting(device, m, VALUES(9, -7));
}

DEVICE_TEST(batch_norm_has_its_epsilon_inside_the_root)
{
    check_counting(device, model_of(cfg_of(3, 1, 1, "[batchnorm]"), VALUES(5, 2, 1, 9e-5f)), VALUES(-195, 5, 205));
}
