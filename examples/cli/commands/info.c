/* darknet info and ops: a network's layers, FLOPs and memory, without running it. */
#include "../cli.h"

static void print_layer(int index, const dn_layer *layer)
{
    char detail[256] = "";
    int length = 0;
    for (int i = 0; i < layer->source_count && length < 200; i++)
        length += snprintf(detail + length, sizeof detail - length, "%s%d", i ? "," : "", layer->sources[i]);
    if (layer->size)
        snprintf(detail, sizeof detail, layer->groups > 1 ? "%d x %d / %d, %d groups" : "%d x %d / %d", layer->size,
                 layer->size, layer->stride, layer->groups);
    else if (layer->stride)
        snprintf(detail, sizeof detail, "stride %d", layer->stride);
    printf("%5d %-14s %-23s %4d x %4d x %4d -> %4d x %4d x %4d", index, layer->type, detail, layer->input.width,
           layer->input.height, layer->input.channels, layer->output.width, layer->output.height,
           layer->output.channels);
    printf(layer->flops > 0 ? " %7.3f BF\n" : "\n", layer->flops / 1e9);
}

/* What an ONNX model does, and the inputs that `forward` must give it. */
static void print_interface(const dn_net *net)
{
    static const char *const tasks[] = {"unknown, so detection needs an [onnx] cfg",
                                        "classify",
                                        "detect",
                                        "segment",
                                        "pose",
                                        "obb"}; /* as in dn_task */
    const dn_info *info = dn_net_info(net);
    char shape[SHAPE_TEXT_BYTES];
    printf("Task: %s\n", tasks[info->task]);
    for (int i = 0; i < info->inputs; i++) {
        const dn_array *input = dn_net_input(net, i);
        print_line(stdout, "Input %d: %s, %s %s", i, input->name, input->type, shape_text(shape, input));
    }
    for (int i = 0, output = 0; i < info->layers; i++)
        if (is_type(dn_net_layer(net, i), "output"))
            print_line(stdout, "Output %d: %s", output++, dn_net_layer(net, i)->name);
    printf("Parameters: %zu\n", info->parameters);
}

int run_info(const arguments *args)
{
    dn_net *net;
    if (load_network(&net, args, (dn_options){.batch = args->batch, .dry_run = 1}))
        return 1;
    const dn_info *info = dn_net_info(net);
    const double mib = 1 << 20;
    char device[128];
    printf("%5s %-14s %-23s %18s    %18s\n", "layer", "type", "size / stride, sources", "input", "output");
    for (int i = 0; i < info->layers; i++)
        print_layer(i, dn_net_layer(net, i));
    printf("Total BFLOPS %.3f\n", info->flops / 1e9);
    if (info->task != DN_TASK_UNKNOWN)
        printf("Classes: %d\n", info->classes);
    if (args->model.is_onnx)
        print_interface(net);
    else
        printf("Parameters: %zu, which make a weights file of %zu bytes\n", info->parameters,
               20 + 4 * info->parameters);
    if (args->model.weights && !args->model.is_onnx)
        printf("Trained on: %llu images\n", (unsigned long long)info->seen);
    printf("Memory on %s at batch %d: %.1f MiB (%.1f for the weights, %.1f to work in)\n",
           device_name(info->device_name, info->backend, info->precision, device), info->batch,
           (double)(info->weight_bytes + info->work_bytes) / mib, (double)info->weight_bytes / mib,
           (double)info->work_bytes / mib);
    dn_net_free(net);
    return 0;
}

/* Darknet's BFLOPS leave out the connected layers, which use each weight once. */
static double count_operations(const model *m)
{
    double operations = 0;
    for (int i = 0; i < m->weights.layers; i++)
        if (is_convolution(dn_net_layer(m->net, i)))
            operations += dn_net_layer(m->net, i)->flops;
    for (parameter_group group = {0}; next_group(m, &group);)
        if (is_connected(group.layer))
            operations += 2. * (double)parameter_size(group.arrays[DN_WEIGHTS]);
    return operations;
}

int run_ops(const arguments *args)
{
    model m = {0};
    int is_onnx = args->model.is_onnx;
    int failed =
        is_onnx ? load_network(&m.net, args, (dn_options){.dry_run = 1}) : open_model(&m, args, args->model.cfg, NULL);
    if (!failed) {
        double count = is_onnx ? dn_net_info(m.net)->flops : count_operations(&m);
        printf("Floating Point Operations: %.0f\nFloating Point Operations: %.2f Bn\n", count, count / 1e9);
    }
    close_model(&m);
    return failed;
}
