/* Any bytes as an ONNX model, with any [onnx] cfg after them: to describe, run, detect with, clone and convert. Bytes
 * that start with a letter are a text for onnx_text.h. */
#include "../support/counting_allocator.h"
#include "onnx_seeds.h"
#include "onnx_text.h"

enum { MOST_FLOPS = 1 << 22, MOST_WORK_BYTES = 1 << 20, SIDE = 10 };

typedef struct onnx_files {
    file_content model;
    const char *cfg; /* or NULL */
} onnx_files;

static onnx_files files_in(const char *bytes, size_t count)
{
    char *copy = memcpy(test_memory(count + 1), bytes, count);
    onnx_files files = {{copy, count}, NULL};
    char *cfg = isalpha((unsigned char)*copy) ? strstr(copy, "\n[") : NULL;
    if (cfg) {
        *cfg++ = 0;
        files.cfg = confined((file_content){cfg, strlen(cfg)}).bytes;
    }
    if (isalpha((unsigned char)*copy))
        files.model = assemble_onnx(copy);
    return files;
}

static dn_status load_files(dn_net **net, onnx_files f, const dn_options *options, dn_error *error)
{
    return f.cfg ? dn_net_load_memory(net, f.cfg, strlen(f.cfg), f.model.bytes, f.model.count, options, error)
                 : dn_net_load_memory(net, f.model.bytes, f.model.count, NULL, 0, options, error);
}

/* Calls all that suits the network's task. Gives the first failure. */
static dn_status use(dn_net *net, dn_error *error)
{
    const dn_info *info = dn_net_info(net);
    unsigned char pixels[3 * SIDE * SIDE] = {9, 200, 90};
    dn_image image = {.pixels = pixels, .width = SIDE, .height = SIDE - 3};
    dn_detections found;
    dn_array array;
    dn_status status = DN_OK;
    if (info->heads)
        status = dn_detect(net, &image, &(dn_detect_options){.threshold = .01f}, &found, error);
    if (info->heads && !status)
        status = dn_draw(&image, &found, &(dn_draw_options){.names = info->names}, error);
    if (info->task == DN_TASK_CLASSIFY)
        status = dn_classify(net, &image, NULL, &(dn_class){0, 0}, 1, error);
    for (int i = 0; i < info->inputs && !status; i++)
        status = dn_net_write(net, i, random_values(1, dn_net_input(net, i)->count + 1), 1, error);
    if (!status)
        status = dn_forward(net, NULL, 1, error);
    for (int i = 0; i < info->outputs && !status; i++)
        status = dn_net_output(net, i, 0, &array, error);
    return status;
}

static int is_small(const dn_net *net)
{
    return dn_net_info(net)->flops < MOST_FLOPS && dn_net_info(net)->work_bytes < MOST_WORK_BYTES;
}

static dn_status convert(onnx_files f, int detector, const dn_hooks *hooks, dn_error *error)
{
    const char *model = write_file("any.onnx", f.model.bytes, f.model.count);
    return dn_convert_onnx("new.cfg", "new.weights", f.cfg ? write_text("any.cfg", f.cfg) : model, f.cfg ? model : NULL,
                           &(dn_convert_options){&(dn_options){.hooks = hooks}, detector}, error);
}

static void run(file_content input)
{
    const onnx_files files = files_in(input.bytes, input.count);
    dn_options options = {.threads = 1, .hooks = fuzz_hooks(), .batch = 1 + input.count % 2};
    dn_net *net, *clone;
    dn_error error;
    options.isa = input.count % 3 ? DN_ISA_BEST : DN_ISA_PLAIN;
    options.dry_run = input.count % 13 == 0;
    options.keep = &(int){(int)(input.count / 5 % 3)};
    options.keep_count = input.count % 5 == 0;
    if (!succeeds(load_files(&net, files, &options, &error), &error))
        return;
    if (is_small(net))
        succeeds(use(net, &error), &error);
    if (is_small(net) && succeeds(convert(files, input.count % 4 == 0, options.hooks, &error), &error)) {
        CHECK_OK(dn_net_load(&clone, "new.cfg", "new.weights", &(dn_options){.dry_run = 1}, &error));
        dn_net_free(clone);
    }
    succeeds(dn_net_clone(&clone, net, &(dn_options){.width = 24, .height = 24}, &error), &error);
    dn_net_free(net);
    if (clone && is_small(clone))
        succeeds(use(clone, &error), &error);
    dn_net_free(clone);
}

/* Replaces a number by an extreme one, or a word or a line by one of any seed. */
static size_t mutate(char *bytes, size_t count, size_t room, uint64_t state)
{
    static const char *const extremes[] = {"0",  "1",     "2",     "3",        "-1",         "-2",         "-9",
                                           "16", "32767", "65536", "16777217", "1073741823", "2147483648", "1e38"};
    static const char *const separators[] = {" \n=,[]<>", " \n", "\n"};
    int kind = random_below(&state, COUNT(separators));
    const char *donor = onnx_seeds[random_below(&state, COUNT(onnx_seeds))];
    const char *part = donor + random_below(&state, (int)strlen(donor));
    size_t start = (size_t)random_below(&state, (int)count + 1), end = start;
    while (!kind && start < count && !starts_number(bytes[start]))
        end = ++start;
    while (start && !strchr(separators[kind], bytes[start - 1]))
        start--;
    while (end < count && !strchr(separators[kind], bytes[end]))
        end++;
    while (part > donor && !strchr(separators[kind], part[-1]))
        part--;
    part = kind ? part : extremes[random_below(&state, COUNT(extremes))];
    size_t length = strcspn(part, separators[kind]);
    if (count - (end - start) + length > room)
        return count;
    memmove(bytes + start + length, bytes + end, count - end);
    memcpy(bytes + start, part, length);
    return count - (end - start) + length;
}

TEST(any_onnx_model_loads_or_is_refused)
{
    fuzz_target target = {.run = run, .mutate = mutate};
    for (int i = 0; i < COUNT(onnx_seeds); i++) {
        const onnx_files files = files_in(onnx_seeds[i], strlen(onnx_seeds[i]));
        add_text_seed(&target, onnx_seeds[i]);
        if (!files.cfg && files.model.count < 1500)
            add_seed(&target, files.model.bytes, files.model.count);
    }
    fuzz(&target);
}

#ifndef LIBFUZZER
TEST(an_onnx_model_runs_or_reports_the_allocation_that_failed)
{
    for (int i = 0; i < COUNT(onnx_seeds); i++) {
        const onnx_files files = files_in(onnx_seeds[i], strlen(onnx_seeds[i]));
        allocation_counts counts = {.refusals = 1};
        for (int failing = 1; counts.refusals; failing += 1 + failing / 64) {
            const dn_hooks hooks = counting_hooks(&counts);
            dn_net *net;
            dn_error error = {DN_OK, ""};
            counts = (allocation_counts){.failing_call = failing};
            dn_status status = load_files(&net, files, &(dn_options){.threads = 1, .hooks = &hooks}, &error);
            if (!status && (files.cfg || strstr(onnx_seeds[i], "meta")) && dn_net_info(net)->task == DN_TASK_UNKNOWN)
                FAIL("seed %d has no decoder", i);
            status = status ? status : use(net, &error);
            dn_net_free(net);
            if (status != (counts.refusals ? DN_ERROR_MEMORY : DN_OK) || counts.live)
                FAIL("seed %d, allocation %d: status %d, %d left: %s", i, failing, status, counts.live, error.message);
        }
    }
}

TEST(a_conversion_succeeds_or_reports_the_allocation_that_failed)
{
    for (int i = 0; i <= CONVERTIBLE_SEEDS; i++) { /* the last seed twice: as a classifier, and as a backbone */
        const char *seed = onnx_seeds[COUNT(onnx_seeds) - 1 - i % CONVERTIBLE_SEEDS];
        const onnx_files files = files_in(seed, strlen(seed));
        allocation_counts counts = {.refusals = 1};
        for (int failing = 1; counts.refusals; failing++) {
            const dn_hooks hooks = counting_hooks(&counts);
            dn_error error = {DN_OK, ""};
            counts = (allocation_counts){.failing_call = failing};
            dn_status status = convert(files, i == CONVERTIBLE_SEEDS, &hooks, &error);
            if (status != (counts.refusals ? DN_ERROR_MEMORY : DN_OK) || counts.live)
                FAIL("case %d, allocation %d: status %d, %d left: %s", i, failing, status, counts.live, error.message);
        }
    }
}
#endif
