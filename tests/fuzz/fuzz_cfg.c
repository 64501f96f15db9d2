/* Any text as a cfg: it is edited and planned, and if it is small, run, exported and trained. */
#include "../support/rare_layers.h"
#include "fuzz.h"

static const char *manual; /* docs/cfg.md, which lists every section and key */

/* One of the places between two others where a text has a mark, just after it; or NULL. */
static const char *random_mark(const char *from, const char *end, const char *mark, uint64_t *state)
{
    const char *chosen = NULL;
    for (int count = 1; (from = strstr(from, mark)) != NULL && from < end; from++)
        chosen = random_below(state, count++) ? chosen : from + strlen(mark);
    return chosen;
}

static const char *random_key(const char *section, uint64_t *state)
{
    char heading[48];
    snprintf(heading, sizeof heading, "# %.*s", (int)strcspn(section, "]\n"), section);
    const char *table = random_below(state, 8) ? strstr(manual, heading) : NULL;
    table = table ? table : strstr(manual, "# Keys of any layer");
    const char *end = strstr(table, "\n#");
    return random_mark(table, end ? end : table, "\n| `", state);
}

/* Starts a section with one of its keys, which then wins over any that it had, or puts a new section before it. */
static size_t add_line(char *bytes, size_t count, size_t room, uint64_t state)
{
    static const char *const values[] = {"0",
                                         "1",
                                         "1",
                                         "1",
                                         "2",
                                         "2",
                                         "3",
                                         "4",
                                         "5",
                                         "7",
                                         "8",
                                         "16",
                                         "17",
                                         "33",
                                         "255",
                                         "4096",
                                         "32768",
                                         "65536",
                                         "16777216",
                                         "2147483647",
                                         "-1",
                                         "-2",
                                         "-3",
                                         "-2147483647",
                                         ".5",
                                         ".999",
                                         "1e-30",
                                         "3e38",
                                         "-3e38",
                                         "0,1",
                                         "-1,-2",
                                         "1,2,3,4",
                                         "0,0",
                                         "mish",
                                         "stair",
                                         "normalize_channels_softmax",
                                         "ciou",
                                         "giou",
                                         "diounms",
                                         "per_channel",
                                         "softmax",
                                         "relu",
                                         "sgdr",
                                         "steps",
                                         "poly",
                                         "masked",
                                         "seg",
                                         "left_top",
                                         "classes.tree",
                                         "cosine",
                                         "0,0,0"};
    char text[4096 + 1] = "", line[96];
    for (size_t i = 0; i < count && i + 1 < sizeof text; i++)
        text[i] = (char)(bytes[i] ? bytes[i] : ' ');
    const char *section = random_mark(text, text + count, "[", &state);
    const char *key = section ? random_key(section - 1, &state) : NULL;
    size_t at = !section ? count : (size_t)(section - text) + strcspn(section, "\n");
    if (key && random_below(&state, 6)) {
        snprintf(line, sizeof line, "\n%.*s=%s", (int)strcspn(key, "`"), key,
                 values[random_below(&state, COUNT(values))]);
    } else {
        const char *name = random_mark(manual, strchr(manual, 0), "\n### ", &state);
        snprintf(line, sizeof line, "%.*s\n", (int)strcspn(name, "\n"), name);
        at = section && section > text + 1 ? (size_t)(section - 1 - text) : count;
    }
    if (count + strlen(line) > room)
        return count;
    memmove(bytes + at + strlen(line), bytes + at, count - at);
    memcpy(bytes + at, line, strlen(line));
    return count + strlen(line);
}

/* Darknet counts no arithmetic for some layers whose work grows with the square of their input. */
static int is_small(const dn_net *net)
{
    const dn_info *info = dn_net_info(net);
    for (int i = 0; i < info->layers; i++)
        if (size_of(dn_net_layer(net, i)->input) > 4096 || size_of(dn_net_layer(net, i)->output) > 4096)
            return 0;
    return info->flops < 2e6 && info->parameters < 30000 && info->weight_bytes + info->work_bytes < 4 << 20;
}

static void run_network(const char *cfg, const dn_options *options)
{
    dn_net *net;
    dn_error error;
    if (!succeeds(dn_net_load(&net, cfg, NULL, options, &error), &error))
        return;
    const dn_info *info = dn_net_info(net);
    const dn_image image = noise_image(1, 9, 7);
    dn_detections found;
    dn_class best;
    CHECK_OK(dn_forward(net, random_values(1, 2 * size_of(info->input)), 2, &error));
    for (int i = 0; i < info->layers; i++)
        if (dn_net_layer(net, i)->is_output)
            succeeds(dn_net_read(net, i, test_memory(8 * size_of(dn_net_layer(net, i)->output)), 2, &error), &error);
    if (succeeds(dn_detect(net, &image, &(dn_detect_options){.threshold = .01f}, &found, &error), &error))
        for (int i = 0; i < found.count; i++) {
            const float *values;
            CHECK(found.items[i].class_id >= 0 && found.items[i].class_id < info->classes);
            succeeds(dn_net_embedding(net, 0, &found.items[i], &values, &error), &error);
        }
    if (succeeds(dn_classify(net, &image, NULL, &best, 1, &error), &error))
        CHECK(best.class_id >= 0 && best.class_id < info->classes);
    dn_net_free(net);
}

static void train(const char *cfg, dn_options options, int is_fed)
{
    dn_dataset *dataset = is_fed ? NULL : noise_dataset(2, 9, 7);
    dn_trainer *trainer;
    dn_net *net;
    dn_error error;
    options.memory_limit = 4 << 20;
    if (succeeds(dn_trainer_load(&trainer, cfg, NULL, dataset, &(dn_train_options){.network = &options}, &error),
                 &error) &&
        dn_trainer_progress(trainer)->batch * dn_trainer_progress(trainer)->width <= 512) {
        fed_batch fed = random_fed_batch(trainer, 1);
        if (succeeds(is_fed ? dn_trainer_feed(trainer, fed.inputs, fed.targets, NULL, &error)
                            : dn_trainer_step(trainer, &error),
                     &error))
            succeeds(dn_trainer_net(trainer, &net, &error), &error);
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* A key that is set reads back from the edited text. */
static void edit(const char *path)
{
    dn_cfg *cfg, *reread;
    const char *text;
    dn_error error;
    if (!succeeds(dn_cfg_load(&cfg, path, fuzz_hooks(), &error), &error))
        return;
    CHECK_OK(dn_cfg_set(cfg, -1, "width", "77", &error));
    CHECK_OK(dn_cfg_set(cfg, 0, "filters", NULL, &error));
    CHECK_OK(dn_cfg_text(cfg, &text, &error));
    if (succeeds(dn_cfg_load_memory(&reread, text, strlen(text), fuzz_hooks(), &error), &error))
        CHECK(dn_cfg_number(reread, -1, "width") == 77 && !dn_cfg_get(reread, 0, "filters"));
    dn_cfg_free(reread);
    dn_cfg_free(cfg);
}

/* The length of the text chooses among the ways to run it. */
static void run(file_content input)
{
    static const dn_isa isas[] = {DN_ISA_BEST, DN_ISA_PORTABLE, DN_ISA_PLAIN, DN_ISA_AVX2, DN_ISA_BEST};
    const char *cfg = write_file("any.cfg", confined(input).bytes, input.count);
    dn_options options = {.batch = 2, .threads = 1, .isa = isas[input.count % 5], .random_weights = 1, .dry_run = 1};
    dn_net *net;
    dn_error error;
    edit(cfg);
    options.hooks = fuzz_hooks();
    options.lean = options.embeddings = input.count % 7 == 0;
    int small = succeeds(dn_net_load(&net, cfg, NULL, &options, &error), &error) && is_small(net);
    int detects = small && dn_net_info(net)->heads;
    dn_net_free(net);
    options.dry_run = 0;
    if (!small)
        return;
    run_network(cfg, &options);
    train(cfg, options, !detects && input.count % 2);
    if (input.count % 11 == 0)
        succeeds(dn_export_onnx("any.onnx", cfg, NULL, &options, (dn_outputs)detects, &error), &error);
}

TEST(any_cfg_runs_or_is_refused)
{
    static const char *const endings[] = {
        "[conv] filters=14 [yolo] classes=2 num=2 anchors=2,3,4,4 iou_loss=ciou",
        "[conv] filters=11 [Gaussian_yolo] classes=2 anchors=2,3",
        "[conv] filters=18 [region] classes=4 num=2 anchors=1,1,2,3 softmax=1 tree=classes.tree",
        "[conn] output=48 [detection] classes=2 side=2 num=2",
        "[conv] filters=7 [yolo] classes=2 anchors=2,3 embedding_layer=0 [route] layers=0 [contrastive] yolo_layer=2",
        "[conn] output=4 [softmax] tree=classes.tree [cost] type=masked",
        "[iseg] classes=2 ids=6",
        "[conv] filters=4 stride=2 [anchor_free] layers=0,1 classes=2 bins=1",
        "[route] layers=0,0 ranges=1,2,4,4 [attention] layers=1,1,0 heads=2",
        "[reorg] stride=2 [upsample] [reorg3d] stride=2 [maxpool] size=3 [local_avgpool] size=2 [logistic]",
        "[conv] filters=8 size=3 pad=1 [conv] filters=8 groups=8 size=3 pad=1 batch_normalize=1 [sam] from=0",
        "[conv] filters=8 [route] layers=-1,0 groups=2 [batchnorm] [dropout] [avgpool] [softmax]",
    };
    fuzz_target target = {.run = run, .mutate = add_line};
    manual = read_file(repository_path("docs/cfg.md")).bytes;
    write_text("classes.tree", "animal -1\nplant -1\ncat 0\ndog 0\n");
    add_text_seeds(&target, detector_cfg());
    add_text_seed(&target, stochastic_cfg(""));
    add_text_seed(&target, anchor_free_cfg(""));
    for (int i = 0; i < COUNT(rare_layers); i++)
        add_text_seed(&target, rare_cfg(i % 2 ? "time_steps=2" : "", i));
    for (int i = 0; i < COUNT(endings); i++)
        add_text_seed(&target, training_cfg(8, 6, "batch=2", test_text("[conv] filters=8 %s", endings[i])));
    fuzz(&target);
}
