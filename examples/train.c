/* train draws shapes, trains a detector on them from scratch, and shows the result in shapes.png.
 * Build it with: cc -O2 train.c -lm */
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include "stb_image_write.h"
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

#include "toy.h"

/* clang-format off */
static const char cfg[] =
    "[net]\nwidth=64\nheight=64\nchannels=3\nbatch=16\nmax_batches=600\n"
    "learning_rate=0.005\nburn_in=50\npolicy=steps\nsteps=480\nscales=0.1\n"
    CONVOLUTION(16, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 1) CONVOLUTION(32, 1)
    "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n" /* a box, its objectness and three classes */
    "[yolo]\nclasses=3\nnum=1\nanchors=20,20\njitter=0.1\n";
/* clang-format on */

enum { SIDE = 256 };
static const char *const shape_names[SHAPES] = {"square", "disc", "triangle"};

static unsigned char pixels[SIDE][SIDE][3];
static dn_image canvas = {.pixels = &pixels[0][0][0], .width = SIDE, .height = SIDE};

static dn_status make_dataset(dn_dataset **dataset, int images, dn_error *error)
{
    dn_status status = dn_dataset_load(dataset, NULL, NULL, error);
    for (int i = 0; i < images && !status; i++) {
        dn_label labels[2];
        draw_shapes(&canvas, labels, 2);
        status = dn_dataset_add(*dataset, &canvas, labels, 2, error);
    }
    return status;
}

static dn_status train(dn_trainer *trainer, dn_error *error)
{
    const dn_progress *progress = dn_trainer_progress(trainer);
    while (!progress->finished) {
        if (dn_trainer_step(trainer, error))
            return error->status;
        report(progress);
    }
    return DN_OK;
}

/* The canvas still holds the last of the unseen images. */
static dn_status show_result(dn_net *net, const dn_dataset *unseen, dn_error *error)
{
    dn_names names = {shape_names, SHAPES, NULL};
    dn_metrics metrics;
    dn_detections found;
    if (dn_evaluate(net, unseen, NULL, &metrics, error))
        return error->status;
    printf("mAP on %d unseen images: %.1f%%. One of them is in shapes.png\n", metrics.pictures, metrics.score * 100);
    dn_metrics_free(&metrics);
    if (dn_detect(net, &canvas, NULL, &found, error))
        return error->status;
    dn_draw(&canvas, &found, &(dn_draw_options){.names = &names}, NULL);
    return dn_image_save(&canvas, "shapes.png", NULL, error);
}

int main(void)
{
    dn_dataset *train_set = NULL, *unseen = NULL;
    dn_trainer *trainer = NULL;
    dn_net *net;
    dn_error error;
    int failed = make_dataset(&train_set, 400, &error) || make_dataset(&unseen, 100, &error) ||
                 dn_trainer_load_memory(&trainer, cfg, strlen(cfg), NULL, 0, train_set, NULL, &error) ||
                 train(trainer, &error) || dn_trainer_net(trainer, &net, &error) || show_result(net, unseen, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    dn_trainer_free(trainer);
    dn_dataset_free(train_set);
    dn_dataset_free(unseen);
    return failed;
}
