#include "training.h"
#include "files.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define STEP_TOLERANCE 2e-3  /* of an array's change, */
#define STEP_FLOOR 2e-5      /* and of the whole step: some gradients are sums that cancel */
#define SLOPE_TOLERANCE 5e-3 /* of the length of a gradient, */
#define SLOPE_NOISE 2e-4     /* and of the loss, which is a float */

dn_image flat_image(int width, int height, int red, int green, int blue)
{
    const int colour[3] = {red, green, blue};
    dn_image image = {.pixels = test_memory((size_t)width * height * 3), .width = width, .height = height};
    for (int i = 0; i < width * height * 3; i++)
        image.pixels[i] = (unsigned char)colour[i % 3];
    return image;
}

dn_image noise_image(uint64_t seed, int width, int height)
{
    dn_image image = flat_image(width, height, 0, 0, 0);
    for (int i = 0; i < width * height * 3; i++)
        image.pixels[i] = (unsigned char)random_below(&seed, 256);
    return image;
}

float *planes_of(dn_image image)
{
    int area = image.width * image.height;
    float *planes = test_memory(sizeof *planes * 3 * area);
    for (int i = 0; i < 3 * area; i++)
        planes[i % 3 * area + i / 3] = (float)image.pixels[i] / 255;
    return planes;
}

dn_dataset *load_dataset(const char *list, dn_dataset_options options)
{
    dn_dataset *dataset;
    dn_error error;
    CHECK_OK(dn_dataset_load(&dataset, list, &options, &error));
    return dataset;
}

void add_image(dn_dataset *dataset, dn_image image, const dn_label *labels, int count)
{
    dn_error error;
    CHECK_OK(dn_dataset_add(dataset, &image, labels, count, &error));
}

dn_dataset *dataset_of(dn_image image, const dn_label *labels, int count)
{
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    add_image(dataset, image, labels, count);
    return dataset;
}

dn_dataset *noise_dataset(int count, int width, int height)
{
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    uint64_t state = 1;
    for (int i = 0; i < count; i++) {
        float x = random_between(&state, .3f, .7f), y = random_between(&state, .3f, .7f);
        add_image(dataset, noise_image((uint64_t)i, width, height), &(dn_label){{x, y, .4f, .3f}, i % 2}, 1);
    }
    return dataset;
}

void make_folders(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;)
        make_folder(test_text("%.*s", (int)(slash - path), path));
}

const char *write_image(const char *path, dn_image image)
{
    dn_error error;
    make_folders(path);
    CHECK_OK(dn_image_save(&image, path, NULL, &error));
    return path;
}

const char *write_noise_dataset(int count, int width, int height)
{
    const char *list = "";
    for (int i = 0; i < count; i++) {
        const char *path = write_image(test_text("noise/%d.ppm", i), noise_image((uint64_t)i, width + i, height));
        write_text(test_text("noise/%d.txt", i), test_text("%d .%d .5 .4 .6\n1 .3 .3 .3 .2\n", i % 2, 3 + i % 5));
        list = test_text("%s%s\n", list, path);
    }
    return write_text("noise/list.txt", list);
}

const char *stochastic_cfg(const char *settings)
{
    return cfg_of(32, 32, 3,
                  "%s batch=4 subdivisions=2 learning_rate=.002 max_batches=2020 ema_alpha=.8 policy=random power=1 "
                  "mosaic=1 hue=.1 saturation=1.5 exposure=1.5 blur=1 gaussian_noise=5 resize_step=8 "
                  "[conv] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky [maxpool] stride=2 "
                  "[conv] filters=8 groups=8 size=3 pad=1 batch_normalize=1 [dropout] [shortcut] from=1 "
                  "[conv] filters=14 size=3 stride=2 pad=1 activation=linear "
                  "[yolo] classes=2 num=2 anchors=8,8,14,18 iou_loss=ciou random=1",
                  settings);
}

const char *anchor_free_cfg(const char *settings)
{
    return cfg_of(32, 32, 3,
                  "%s batch=4 subdivisions=2 epochs=20 shuffle=1 adamw=1 learning_rate=.004 decay=.05 policy=cosine "
                  "burn_in_epochs=1 ema_decay=.9 zoom=.4 shift=.1 mosaic=1 mosaic_share=.8 mosaic_until=.5 hue=.1 "
                  "[conv] filters=8 size=3 stride=4 pad=1 batch_normalize=1 activation=swish "
                  "[conv] filters=12 size=3 stride=2 pad=1 batch_normalize=1 activation=swish "
                  "[route] layers=1 ranges=2,4 [attention] layers=2,2,1 heads=2 "
                  "[anchor_free] layers=0,3 box_layers=0,1 classes=2 bins=4",
                  settings);
}

const char *training_cfg(int width, int height, const char *settings, const char *layers)
{
    int side = width < height ? width : height; /* of two equal keys, the first wins */
    return cfg_of(width, height, 3,
                  "%s batch=1 learning_rate=1 momentum=0 decay=0 max_batches=1000 flip=0 min_crop=%d max_crop=%d %s",
                  settings, side, side, layers);
}

size_t value_count(model m) { return (m.weights_bytes - 20) / sizeof(float); }

model having_seen(model m, uint64_t images)
{
    model copy = model_of(m.cfg, m.values, value_count(m));
    memcpy((char *)copy.weights + 12, &images, sizeof images);
    return copy;
}

model untrained_model(const char *cfg) { return having_seen(random_model(cfg), 0); }

model folded_model(const char *cfg)
{
    const model m = untrained_model(cfg);
    float *value = m.values;
    dn_weights weights;
    dn_error error;
    CHECK_OK(
        dn_weights_load(&weights, write_text("folded.cfg", cfg), NULL, &(dn_options){.random_weights = 1}, &error));
    for (const dn_parameter *p = weights.items; p < weights.items + weights.count; p++)
        for (size_t i = 0; i < length_of(*p); i++, value++)
            *value = p->role == DN_MEANS ? 0 : p->role == DN_VARIANCES ? 1 - 1e-5f : *value;
    dn_weights_free(&weights);
    return m;
}

dn_status try_trainer(dn_trainer **trainer, model m, const dn_dataset *dataset, dn_train_options options,
                      dn_error *error)
{
    return dn_trainer_load_memory(trainer, m.cfg, strlen(m.cfg), m.weights, m.weights_bytes, dataset, &options, error);
}

dn_trainer *trainer_on(dn_options device, model m, const dn_dataset *dataset)
{
    dn_trainer *trainer;
    dn_error error;
    device.threads = device.threads ? device.threads : 1;
    device.oversubscribe = 1;
    if (try_trainer(&trainer, m, dataset, (dn_train_options){.network = &device, .cache_bytes = SMALL_CACHE}, &error))
        FAIL("%s, in %s", error.message, m.cfg);
    const dn_progress *progress = dn_trainer_progress(trainer);
    CHECK(progress->backend == device.backend);
    CHECK(!device.backend || device.precision != DN_FP16 || progress->precision == DN_FP16);
    return trainer;
}

int threads_of(dn_trainer *trainer)
{
    dn_net *net;
    dn_error error;
    CHECK_OK(dn_trainer_net(trainer, &net, &error));
    return dn_net_info(net)->threads;
}

const dn_progress *take_steps(dn_trainer *trainer, int count)
{
    dn_error error;
    for (int i = 0; i < count; i++)
        CHECK_OK(dn_trainer_step(trainer, &error));
    return dn_trainer_progress(trainer);
}

preview preview_of(dn_trainer *trainer, int index)
{
    dn_image image;
    dn_sample sample;
    dn_error error;
    CHECK_OK(dn_trainer_preview(trainer, index, &image, &sample, &error));
    CHECK(image.format == DN_RGB && (!image.stride || image.stride == 3 * image.width));
    preview p = {flat_image(image.width, image.height, 0, 0, 0), sample};
    memcpy(p.image.pixels, image.pixels, (size_t)image.width * image.height * 3);
    dn_image_free(&image);
    return p;
}

size_t length_of(dn_parameter array) { return (size_t)array.rows * array.columns; }

int is_statistic(dn_parameter array) { return array.role == DN_MEANS || array.role == DN_VARIANCES; }

static void copy_in_file_order(float *values, dn_parameter array)
{
    for (size_t i = 0; i < length_of(array); i++)
        values[array.transposed ? i % array.columns * array.rows + i / array.columns : i] = array.values[i];
}

snapshot snapshot_of(dn_trainer *trainer)
{
    const dn_weights *weights;
    dn_error error;
    CHECK_OK(dn_trainer_weights(trainer, &weights, &error));
    snapshot s = {.arrays = test_memory(weights->count * sizeof *s.arrays), .array_count = weights->count};
    for (int i = 0; i < weights->count; i++)
        s.count += length_of(weights->items[i]);
    float *next = s.values = test_memory(s.count * sizeof *s.values);
    for (int i = 0; i < weights->count; next += length_of(s.arrays[i++])) {
        s.arrays[i] = weights->items[i];
        s.arrays[i].values = next;
        copy_in_file_order(next, weights->items[i]);
    }
    return s;
}

dn_parameter array_of(snapshot s, int layer, dn_role role)
{
    for (int i = 0; i < s.array_count; i++)
        if (s.arrays[i].layer == layer && s.arrays[i].role == role)
            return s.arrays[i];
    FAIL("layer %d has no array of role %d", layer, (int)role);
}

/* Frees the trainer. */
static snapshot change_since(dn_trainer *trainer, model m)
{
    snapshot change = snapshot_of(trainer);
    dn_trainer_free(trainer);
    CHECK(change.count == value_count(m));
    for (size_t i = 0; i < change.count; i++)
        change.values[i] -= m.values[i];
    return change;
}

snapshot first_change(dn_options device, model m, const dn_dataset *dataset, float *loss)
{
    dn_trainer *trainer = trainer_on(device, m, dataset);
    const dn_progress *progress = take_steps(trainer, 1);
    if (loss)
        *loss = progress->loss;
    if (device.threads > 1 && !device.backend)
        CHECK(threads_of(trainer) == expected_threads(device.threads));
    return change_since(trainer, m);
}

/* From the origin, if `b` is NULL. */
static double distance(const float *a, const float *b, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += pow((double)a[i] - (b ? b[i] : 0), 2);
    return sqrt(squares);
}

void check_same_change(const char *what, snapshot got, snapshot wanted)
{
    double whole = distance(wanted.values, NULL, wanted.count);
    for (int i = got.array_count - 1; i >= 0; i--) {
        dn_parameter array = wanted.arrays[i];
        double off = distance(got.arrays[i].values, array.values, length_of(array));
        double size = distance(array.values, NULL, length_of(array));
        if (!(off <= STEP_TOLERANCE * size + STEP_FLOOR * whole))
            FAIL("the change of layer %d, role %d, is off by %g of %g, in %s", array.layer, (int)array.role, off, size,
                 what);
    }
}

void check_step_against_plain(dn_options device, model m, const dn_dataset *dataset)
{
    float loss, wanted_loss;
    snapshot got = first_change(device, m, dataset, &loss);
    snapshot wanted = first_change((dn_options){.isa = DN_ISA_PLAIN}, m, dataset, &wanted_loss);
    if (!(fabsf(loss - wanted_loss) <= 2e-4 * wanted_loss))
        FAIL("the loss is %g, not %g, in %s", loss, wanted_loss, m.cfg);
    check_same_change(test_text("%s with %d threads", m.cfg, device.threads), got, wanted);
}

static double loss_at(const slope_test *test, const float *direction, float offset)
{
    size_t bytes = test->count * sizeof(float);
    const float *before = memcpy(test_memory(bytes), test->values, bytes);
    for (size_t i = 0; i < test->count; i++)
        test->values[i] += offset * direction[i];
    double loss = test->loss(test->context);
    memcpy(test->values, before, bytes);
    return loss;
}

/* Along a direction that is half the claimed gradient and half random, so that errors of length and of direction both
 * show. A long difference may cross a kink and a short one drowns in rounding, so one of several has to agree. */
const char *slope_mistake(slope_test test, double loss)
{
    static const float offsets[] = {1e-3f, 3e-4f, 3e-3f, 1e-4f, 3e-5f, 1e-2f};
    float *direction = random_values(test.count, test.count);
    double length = distance(test.descent, NULL, test.count), claimed = 0, nearest = INFINITY;
    for (size_t i = 0; i < test.count; i++) {
        direction[i] += (float)(test.descent[i] / (length + 1e-9));
        claimed -= (double)test.descent[i] * direction[i];
    }
    for (int i = 0; i < COUNT(offsets); i++) {
        float h = offsets[i];
        double slope = (loss_at(&test, direction, h) - loss_at(&test, direction, -h)) / (2 * h);
        nearest = fabs(slope - claimed) < fabs(nearest - claimed) ? slope : nearest;
        if (fabs(slope - claimed) <= SLOPE_TOLERANCE * length + SLOPE_NOISE * loss)
            return NULL;
    }
    return test_text("the slope is %g, but the gradient of length %g gives %g", nearest, length, claimed);
}

const char *gradient_mistake(loss_function *function, const void *context, model m, snapshot change, double loss)
{
    for (int i = change.array_count - 1; i >= 0; i--) {
        dn_parameter array = change.arrays[i];
        slope_test test = {function, context, m.values + (array.values - change.values), array.values,
                           length_of(array)};
        const char *mistake = is_statistic(array) ? NULL : slope_mistake(test, loss);
        if (mistake)
            return test_text("layer %d, role %d (array %d): %s", array.layer, (int)array.role, i, mistake);
    }
    return NULL;
}

fed_batch random_fed_batch(dn_trainer *trainer, uint64_t seed)
{
    const dn_progress *progress = dn_trainer_progress(trainer);
    return (fed_batch){random_values(seed, progress->batch * size_of(progress->input)),
                       random_values(~seed, (size_t)progress->batch * progress->targets)};
}

float feed(dn_trainer *trainer, fed_batch fed, float *input_deltas)
{
    dn_error error;
    CHECK_OK(dn_trainer_feed(trainer, fed.inputs, fed.targets, input_deltas, &error));
    return dn_trainer_progress(trainer)->loss;
}

snapshot fed_change(dn_options device, model m, fed_batch fed, float *loss)
{
    dn_trainer *trainer = trainer_on(device, m, NULL);
    *loss = feed(trainer, fed, NULL);
    return change_since(trainer, m);
}

dn_trainer *fixed_trainer(dn_options device, model m, int batch)
{
    dn_trainer *trainer;
    dn_error error;
    device.threads = 1;
    device.batch = batch;
    if (try_trainer(&trainer, m, NULL, (dn_train_options){.network = &device, .fixed = 1}, &error))
        FAIL("%s, in %s", error.message, m.cfg);
    return trainer;
}

file_content read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END))
        FAIL("%s cannot be read", path);
    file_content content = {.count = (size_t)ftell(file)};
    content.bytes = test_memory(content.count + 1);
    CHECK(!fseek(file, 0, SEEK_SET) && fread(content.bytes, 1, content.count, file) == content.count && !fclose(file));
    return content;
}

int same_content(file_content a, file_content b) { return a.count == b.count && !memcmp(a.bytes, b.bytes, a.count); }
