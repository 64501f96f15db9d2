/* Our side of the benchmark: worker STEM cfg|onnx THREADS MODE LEAN, where MODE is best, avx2 or bf16. It prints a line
 * once it has its first result, and then a number for each request on its input: "forward SECONDS" and "detect SECONDS"
 * give a median in milliseconds, "extra SECONDS" what detecting costs beyond the forward pass, "outputs PATH" writes
 * those, and "memory -" gives its peak. */
#include "worker.h"

#define DARKNET_IMPLEMENTATION /* to time the backend's `run` inside dn_detect */
#include "darknet.h"

enum { FRAME_WIDTH = 768, FRAME_HEIGHT = 576 };

static dn_net *net;
static dn_error error;
static float *input, *outputs;
static size_t output_count;
static unsigned char pixels[FRAME_WIDTH * FRAME_HEIGHT * 3];

static size_t values_in(dn_shape shape) { return (size_t)shape.width * shape.height * shape.channels; }

/* Like the peers: from planes in the caller's memory to planes in the caller's memory. */
static double forward(void)
{
    double start = milliseconds();
    float *next = outputs;
    require(!dn_forward(net, input, 1, &error), error.message);
    for (int i = 0; i < dn_net_info(net)->layers; i++)
        if (dn_net_layer(net, i)->is_output) {
            require(!dn_net_read(net, i, next, 1, &error), error.message);
            next += values_in(dn_net_layer(net, i)->output);
        }
    return milliseconds() - start;
}

static double detect(void)
{
    dn_image frame = {.pixels = pixels, .width = FRAME_WIDTH, .height = FRAME_HEIGHT};
    dn_detections found;
    double start = milliseconds();
    require(!dn_detect(net, &frame, NULL, &found, &error), error.message);
    return milliseconds() - start;
}

static double run_milliseconds;

static dn_status timed_run(dn__plan *plan, int images, double *seconds, dn_error *run_error)
{
    double start = milliseconds();
    dn_status status = dn__cpu_backend.run(plan, images, seconds, run_error);
    run_milliseconds = milliseconds() - start;
    return status;
}

/* Within one call, as two forward passes differ by more than all the rest takes. */
static double extra(void)
{
    static dn_backend timed;
    timed = dn__cpu_backend;
    timed.run = timed_run;
    net->backend = &timed;
    double total = detect();
    return total - run_milliseconds;
}

static double write_outputs(const char *path)
{
    FILE *file = fopen(path, "wb");
    forward();
    require(file && fwrite(outputs, sizeof *outputs, output_count, file) == output_count && !fclose(file), path);
    return 0;
}

static void load(const char *stem, const char *extension, const dn_options *options)
{
    char model[MAX_PATH], weights[MAX_PATH], image[MAX_PATH];
    snprintf(model, sizeof model, "%s.%s", stem, extension);
    snprintf(weights, sizeof weights, "%s.weights", stem);
    snprintf(image, sizeof image, "%s.input", stem);
    require(!dn_net_load(&net, model, strcmp(extension, "cfg") ? NULL : weights, options, &error), error.message);
    for (int i = 0; i < dn_net_info(net)->layers; i++)
        output_count += dn_net_layer(net, i)->is_output ? values_in(dn_net_layer(net, i)->output) : 0;
    size_t input_count = values_in(dn_net_info(net)->input);
    FILE *file = fopen(image, "rb");
    input = malloc(input_count * sizeof *input);
    outputs = malloc((output_count + 1) * sizeof *outputs);
    require(file && input && outputs && fread(input, sizeof *input, input_count, file) == input_count, image);
    fclose(file);
}

int main(int argc, char **argv)
{
    require(argc == 6, "usage: worker STEM cfg|onnx THREADS MODE LEAN");
    dn_options options = {.threads = (int)strtol(argv[3], NULL, 10), .lean = !strcmp(argv[5], "1")};
    options.oversubscribe = 1;
    options.isa = strcmp(argv[4], "avx2") ? DN_ISA_BEST : DN_ISA_AVX2;
    options.precision = strcmp(argv[4], "bf16") ? DN_PRECISION_DEFAULT : DN_BF16;
    load(argv[1], argv[2], &options);
    require(dn_net_info(net)->threads == options.threads, "the network has fewer threads than were asked for");
    forward();
    printf("%s\n", dn_net_info(net)->device_name);
    fflush(stdout);

    for (uint32_t i = 0, noise = 1; i < sizeof pixels; i++)
        pixels[i] = (unsigned char)((noise = noise * 1664525 + 1013904223) >> 24);
    for (char line[MAX_PATH]; fgets(line, sizeof line, stdin) && strchr(line, ' '); fflush(stdout)) {
        line[strcspn(line, "\n")] = 0;
        const char *argument = strchr(line, ' ') + 1;
        double (*run)(void) = *line == 'f' ? forward : *line == 'd' ? detect : *line == 'e' ? extra : NULL;
        printf("%f\n", run            ? median(run, strtod(argument, NULL))
                       : *line == 'o' ? write_outputs(argument)
                                      : peak_memory());
    }
    dn_net_free(net);
    return 0;
}
