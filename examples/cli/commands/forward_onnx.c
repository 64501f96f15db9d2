/* darknet forward for an ONNX model: a .npy file for each input, and the outputs with the model's types and shapes. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

typedef struct onnx_inputs {
    const arguments *args; /* the command line */
    dn_array *files;       /* the description of each .npy file */
    int count;             /* the number of files */
    int image;             /* the index of the first file with four axes, or else 0 */
} onnx_inputs;

/* -- Fitting the model to the files -- */

static int has_same_later_axes(const dn_array *a, const dn_array *b)
{
    return a->rank == b->rank && (!a->rank || !memcmp(a->shape + 1, b->shape + 1, (a->rank - 1) * sizeof(int)));
}

/* How many items of the model's input a file holds along its first axis; 0 if its shape does not fit. */
static int items_in(const dn_array *file, const dn_array *input)
{
    if (!has_same_later_axes(file, input) || file->count % input->count)
        return 0;
    return (int)(file->count / input->count);
}

static int count_items(const onnx_inputs *in, const dn_net *net)
{
    const dn_array *input = dn_net_input(net, in->image);
    return input ? items_in(&in->files[in->image], input) : 0;
}

/* Plans the model at the first size that takes the image: that of the flags or its own, the image's as NCHW, or the
 * image's as NHWC. If none does, plans it at the first size again, so that the caller can say what is wrong. */
static int plan_for_image(dn_net **net, const onnx_inputs *in, dn_options *options)
{
    const arguments *args = in->args;
    const dn_array *image = &in->files[in->image];
    int sizes[3][2] = {{args->width, args->height}};
    int size_count = args->width || args->height || image->rank < 2 ? 1 : image->rank == 4 ? 3 : 2;
    dn_error error;
    for (int i = 1; i < size_count; i++) {
        sizes[i][0] = image->shape[image->rank - i];
        sizes[i][1] = image->shape[image->rank - i - 1];
    }
    for (int i = 0; i <= size_count; i++) {
        options->width = sizes[i % size_count][0];
        options->height = sizes[i % size_count][1];
        dn_options plan = {.width = options->width, .height = options->height, .dry_run = 1};
        dn_error cause;
        dn_status status = dn_net_load(net, args->model.cfg, args->model.weights, &plan, &cause);
        if (!status && (i == size_count || count_items(in, *net)))
            return 0;
        if (!status) {
            cause.status = DN_ERROR_ARGUMENT;
            snprintf(cause.message, sizeof cause.message, "%.900s: its shape does not fit the model's input",
                     image->name);
        }
        if (i < 2 && i < size_count) /* the image's own size gives the more telling error */
            error = cause;
        dn_net_free(*net);
        *net = NULL;
    }
    return fail("%s", error.message);
}

/* An input besides the image may hold one item, which all the images share. */
static int check_files(const onnx_inputs *in, const dn_net *net)
{
    const char *model_path = in->args->model.onnx;
    int wanted = dn_net_info(net)->inputs;
    if (in->count != wanted)
        return fail("%s has %d input%s, and needs a .npy file for each, but got %d; `darknet info` lists them",
                    model_path, wanted, wanted == 1 ? "" : "s", in->count);
    for (int i = 0; i < in->count; i++) {
        const dn_array *file = &in->files[i], *input = dn_net_input(net, i);
        char given[SHAPE_TEXT_BYTES], declared[SHAPE_TEXT_BYTES];
        int items = items_in(file, input);
        if (items != 1 && (!items || items != count_items(in, net)))
            return fail("%s: its shape is %s, but the input \"%s\" of %s takes %s for each item of the batch",
                        file->name, shape_text(given, file), input->name, model_path, shape_text(declared, input));
        if (!npy_type_fits(file->type, input->type))
            return fail("%s: its values are %s, but the input \"%s\" of %s takes %s", file->name, file->type,
                        input->name, model_path, input->type);
    }
    return 0;
}

/* -- Running -- */

/* Fills an input from its file, and notes whether that has items that differ. */
static int write_input(dn_net *net, int index, const dn_array *described, int items, int *items_differ)
{
    size_t count = dn_net_input(net, index)->count;
    dn_array file;
    dn_error error;
    float *values, *batch = NULL;
    int failed = npy_read(described->name, &file, &values);
    if (!failed && file.count != described->count)
        failed = fail("%s has changed while it was read", file.name);
    if (!failed && file.count < count * items) {
        batch = calloc((size_t)items, count * sizeof *batch);
        failed = batch ? 0 : fail("out of memory");
        for (int i = 0; batch && i < items; i++)
            memcpy(batch + i * count, values, count * sizeof *batch);
    }
    if (!failed && dn_net_write(net, index, batch ? batch : values, items, &error))
        failed = fail("%s", error.message);
    if (!failed)
        *items_differ |= memcmp(values, values + count, (file.count - count) * sizeof *values) != 0;
    free(values);
    free(batch);
    return failed;
}

/* Whether an output's shape is known before the model runs. */
static int has_fixed_shape(const dn_net *net, const dn_array *output)
{
    int layer = dn_net_find_layer(net, output->name);
    return layer >= 0 && dn_net_layer(net, layer)->output.channels > 0;
}

/* Joins the items' outputs along the first axis, into `*values`, for free(). An output of a fixed shape that has no
 * axis for the batch and is the same for items that differ, such as a table of anchors, is given once. */
static int gather_output(dn_net *net, int index, int items, int items_differ, dn_array *all, float **values)
{
    dn_array first = {0}, item;
    dn_error error;
    int is_constant = items_differ;
    for (int i = 0; i < items; i++) {
        if (dn_net_output(net, index, i, &item, &error))
            return fail("%s", error.message);
        if (!i) {
            *all = first = item;
            all->count = all->shape[0] = 0;
        }
        if (!has_same_later_axes(&item, &first))
            return fail("the output \"%s\" has another shape for each item of the batch; run them one at a time",
                        item.name);
        float *longer = realloc(*values, (all->count + item.count + 1) * sizeof *longer);
        if (!longer)
            return fail("out of memory");
        all->values = *values = longer;
        if (item.count)
            memcpy(longer + all->count, item.values, item.count * sizeof *longer);
        is_constant &= item.count == first.count && !memcmp(longer, longer + all->count, item.count * sizeof *longer);
        all->count += item.count;
        all->shape[0] += item.rank ? item.shape[0] : 1;
    }
    if (items == 1 || (is_constant && (!first.rank || first.shape[0] != 1) && has_fixed_shape(net, &first))) {
        *all = first;
        all->values = *values;
    } else if (!all->rank) {
        all->rank = 1;
    }
    return 0;
}

static int write_output(dn_net *net, int index, int items, int items_differ, const char *folder)
{
    dn_array output = {0};
    float *values = NULL;
    int failed = gather_output(net, index, items, items_differ, &output, &values) ||
                 write_numbered_array(folder, index, &output);
    free(values);
    return failed;
}

static int run_model(dn_net *net, const onnx_inputs *in, const dn_options *options)
{
    const char *folder = in->args->rest[in->count];
    int items = options->batch, items_differ = 0, failed = 0;
    dn_error error;
    for (int i = 0; i < in->count; i++)
        if (write_input(net, i, &in->files[i], items, &items_differ))
            return 1;
    if (dn_forward(net, NULL, items, &error))
        return fail("%s", error.message);
    if (make_folder(folder))
        return 1;
    for (int i = 0; i < options->keep_count && !failed; i++)
        failed = write_layer(net, options->keep[i], NULL, items, folder);
    for (int i = 0; !options->keep_count && i < dn_net_info(net)->outputs && !failed; i++)
        failed = write_output(net, i, items, items_differ, folder);
    return failed;
}

/* Checks the files against a dry run, before memory is taken for them or for a network of their batch. */
static int choose_options(onnx_inputs *in, int *layers, dn_options *options)
{
    dn_net *net = NULL;
    for (int i = in->count; i--;) {
        if (npy_read(in->args->rest[i], &in->files[i], NULL))
            return 1;
        if (in->files[i].rank == 4)
            in->image = i;
    }
    if (plan_for_image(&net, in, options))
        return 1;
    int failed = check_files(in, net) || parse_layers(net, in->args->layers, layers, &options->keep_count);
    options->batch = count_items(in, net);
    dn_net_free(net);
    return failed;
}

int forward_onnx(const arguments *args, int *layers)
{
    onnx_inputs in = {.args = args, .count = args->rest_count - 1};
    dn_options options = {.keep = layers};
    dn_net *net = NULL;
    if (args->sequence)
        return fail("-sequence is for a recurrent cfg; an ONNX model carries nothing from one run to the next");
    in.files = calloc((size_t)in.count, sizeof *in.files);
    if (!in.files)
        return fail("out of memory");
    int failed = choose_options(&in, layers, &options) || load_network(&net, args, options) || check_files(&in, net) ||
                 run_model(net, &in, &options);
    dn_net_free(net);
    free(in.files);
    return failed;
}
