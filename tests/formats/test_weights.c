/* Weights files: every layout gives the values worked out by hand, and a file that does not fit never loads. */
#include <math.h>

#include "../support/files.h"

typedef struct header {
    uint32_t major, minor, revision;
    int bytes;
} header;

static const header alexeyab = {0, 2, 5, 20}, pjreddie = {0, 2, 0, 20};

#define FLOATS(...) (const float[]){__VA_ARGS__}, COUNT(((const float[]){__VA_ARGS__}))
#define SEEN 64000

/* NULL values are zeros. */
static const char *write_weights(header h, const float *values, int count)
{
    const uint32_t words[] = {h.major, h.minor, h.revision, SEEN, 0};
    size_t size = h.bytes + count * sizeof(float);
    char *bytes = memcpy(test_memory(size), words, (size_t)h.bytes);
    if (values)
        memcpy(bytes + h.bytes, values, count * sizeof(float));
    return write_file("my.weights", bytes, size);
}

static const char *two_channel_cfg(const char *layers)
{
    return write_text("my.cfg", test_text("[net]\nwidth=1\nheight=1\nchannels=2\n%s\n", layers));
}

/* Runs the input (1, 10) through the layers. */
static void check_outputs(const char *layers, const char *weights, const float *wanted, int count)
{
    dn_net *net;
    dn_error error;
    float outputs[8];
    CHECK_OK(dn_net_load(&net, two_channel_cfg(layers), weights, &(dn_options){.threads = 1}, &error));
    CHECK_OK(dn_forward(net, (const float[]){1, 10}, 1, &error));
    CHECK_OK(dn_net_read(net, dn_net_info(net)->layers - 1, outputs, 1, &error));
    CHECK(dn_net_info(net)->seen == SEEN);
    dn_net_free(net);
    for (int i = 0; i < count; i++)
        CHECK_NEAR(outputs[i], wanted[i], 2e-3);
}

static dn_error detector_error(int floats)
{
    return load_error(write_text("my.cfg", detector_cfg()), write_weights(alexeyab, NULL, floats));
}

#define CONVOLUTION "[convolutional]\nfilters=3\nactivation=linear\n"
#define CONNECTED "[connected]\noutput=3\nactivation=linear\n"
#define BY_ROWS .1f, .2f, .3f, 1, 2, 3, 4, 5, 6
#define BY_COLUMNS .1f, .2f, .3f, 1, 3, 5, 2, 4, 6
#define PRODUCT 21.1f, 43.2f, 65.3f

TEST(every_weights_header_is_read)
{
    header headers[6] = {{0, 2, 0, 16}, {0, 1, 0, 16}, {0, 0, 0, 16}, {1, 0, 0, 20}};
    headers[4] = alexeyab, headers[5] = pjreddie;
    for (int i = 0; i < COUNT(headers); i++) {
        check_outputs(CONVOLUTION, write_weights(headers[i], FLOATS(BY_ROWS)), FLOATS(PRODUCT));
        check_outputs(CONNECTED, write_weights(headers[i], FLOATS(BY_ROWS)), FLOATS(PRODUCT));
    }
}

TEST(the_oldest_weights_transpose_connected_layers_only)
{
    const header oldest = {0x3a83126f, 0x3f666666, 0x3a03126f, 16}; /* a learning rate, a momentum and a decay */
    check_outputs(CONNECTED, write_weights(oldest, FLOATS(BY_COLUMNS)), FLOATS(PRODUCT));
    check_outputs(CONVOLUTION, write_weights(oldest, FLOATS(BY_ROWS)), FLOATS(PRODUCT));
}

TEST(flipped_transposes_a_convolution)
{
    check_outputs(CONVOLUTION "flipped=1", write_weights(alexeyab, FLOATS(BY_COLUMNS)), FLOATS(PRODUCT));
}

TEST(batch_norm_precedes_the_weights_of_a_convolution_and_follows_those_of_a_connected_layer)
{
    /* 2 (21 - 1) / sqrt(4) + 0.5 */
    check_outputs("[convolutional]\nactivation=linear\nbatch_normalize=1",
                  write_weights(alexeyab, FLOATS(.5f, 2, 1, 4, 1, 2)), FLOATS(20.5f));
    check_outputs("[connected]\nactivation=linear\nbatch_normalize=1",
                  write_weights(alexeyab, FLOATS(.5f, 1, 2, 2, 1, 4)), FLOATS(20.5f));
}

TEST(the_length_tells_whether_a_batchnorm_layer_has_biases)
{
    for (int i = 0; i < 2; i++) {
        header h = i ? alexeyab : pjreddie;
        check_outputs("[batchnorm]", write_weights(h, FLOATS(2, 3, 0, 4, 4, 9)), FLOATS(1, 6));
        check_outputs("[batchnorm]", write_weights(h, FLOATS(.5f, .25f, 2, 3, 0, 4, 4, 9)), FLOATS(1.5f, 6.25f));
    }
}

TEST(dontload_dontloadscales_and_numload_skip_no_bytes)
{
    /* The second layer gives its bias, whatever the first holds. */
    check_outputs(CONVOLUTION "dontload=1\n[convolutional]\nactivation=linear",
                  write_weights(alexeyab, FLOATS(7, 0, 0, 0)), FLOATS(7));
    check_outputs(CONVOLUTION "batch_normalize=1\ndontloadscales=1", write_weights(alexeyab, FLOATS(BY_ROWS)),
                  FLOATS(PRODUCT));
    check_outputs(CONVOLUTION "numload=2", write_weights(pjreddie, FLOATS(.1f, .2f, 1, 2, 3, 4)), FLOATS(21.1f, 43.2f));
}

TEST(weights_cut_short_name_the_layer_and_both_sizes)
{
    CHECK(!detector_error(DETECTOR_FLOATS).status);
    CHECK_ERROR(detector_error(120), DN_ERROR_FORMAT, "my.weights", "500 bytes", "my.cfg needs 1112",
                "inside layer 2 (line 15)", "download it again");
    CHECK_ERROR(detector_error(112), DN_ERROR_FORMAT, "before layer 2", "backbone");
}

TEST(weights_that_are_too_long_name_both_sizes)
{
    CHECK_ERROR(detector_error(DETECTOR_FLOATS + 1), DN_ERROR_FORMAT, "1116 bytes", "needs 1112", "after layer 7");
    CHECK_ERROR(load_error(two_channel_cfg("[maxpool]"), "my.weights"), DN_ERROR_FORMAT, "needs 20");
}

TEST(weights_of_any_other_length_never_load)
{
    char bytes[20 + 4 * DETECTOR_FLOATS + 40] = {0, 0, 0, 0, 2, 0, 0, 0, 5};
    const dn_options options = {.threads = 1};
    for (size_t size = 0; size < sizeof bytes; size++) {
        dn_net *net;
        dn_status status =
            dn_net_load_memory(&net, detector_cfg(), strlen(detector_cfg()), bytes, size, &options, NULL);
        dn_net_free(net);
        CHECK(status == (size == 20 + 4 * DETECTOR_FLOATS ? DN_OK : DN_ERROR_FORMAT));
    }
}

TEST(weights_for_another_class_count_give_that_count)
{
    const int per_class = (1 + 4) + 2 * (1 + 8);
    CHECK_ERROR(detector_error(DETECTOR_FLOATS + 78 * per_class), DN_ERROR_FORMAT, "classes=80,");
    CHECK_ERROR(detector_error(DETECTOR_FLOATS - per_class), DN_ERROR_FORMAT, "classes=1,");
    CHECK_ERROR(load_error(two_channel_cfg(CONNECTED "[softmax]"), write_weights(alexeyab, NULL, 30)), DN_ERROR_FORMAT,
                "10 classes", "layer 0");
}

TEST(a_weight_that_is_not_finite_names_its_layer)
{
    const char *cfg = two_channel_cfg("[maxpool]\n[convolutional]\nbatch_normalize=1");
    for (int i = 0; i < 12; i++) {
        float values[] = {.5f, 2, 1, 4, 1, 2};
        values[i / 2] = i % 2 ? NAN : INFINITY;
        CHECK_ERROR(load_error(cfg, write_weights(alexeyab, values, 6)), DN_ERROR_FORMAT, "my.weights", "layer 1",
                    "NaN", "earlier checkpoint");
    }
    CHECK_ERROR(load_error(cfg, write_weights(alexeyab, FLOATS(.5f, 2, 1, -4, 1, 2))), DN_ERROR_FORMAT,
                "negative variance");
}

TEST(another_file_in_place_of_weights_is_identified)
{
    static const char *const files[][2] = {
        {"", "empty"},
        {"<!DOCTYPE html><title>Virus scan warning</title>", "HTML page"},
        {"\r\n<html><head>", "HTML page"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"},
        {"404: Not Found", "text"},
        {"PK\3\4 archive/data.pkl", "PyTorch"},
        {"\x89HDF\r\n\x1a\n", "Keras"},
        {"\xff\xd8\xff\xe0", "JPEG"},
        {"\1\2\3", "shorter than a header"},
    };
    const char *cfg = write_text("my.cfg", detector_cfg());
    for (int i = 0; i < COUNT(files); i++)
        CHECK_ERROR(load_error(cfg, write_text("my.weights", files[i][0])), DN_ERROR_FORMAT, "my.weights", files[i][1]);
    CHECK_ERROR(load_error(cfg, "absent.weights"), DN_ERROR_FILE, "absent.weights", "no such file");
}

TEST(swapped_cfg_and_weights_are_noticed)
{
    const char *cfg = write_text("my.cfg", detector_cfg()), *weights = write_weights(alexeyab, NULL, DETECTOR_FLOATS);
    CHECK_ERROR(load_error(weights, cfg), DN_ERROR_FORMAT, "my.weights", "a weights file", "order of the arguments");
    CHECK_ERROR(load_error(cfg, cfg), DN_ERROR_FORMAT, "my.cfg", "should be weights", "order of the arguments");
}
