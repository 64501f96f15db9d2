/* darknet detector calc_anchors, with the output of AlexeyAB's Darknet. */
#include <stdlib.h>
#include <string.h>

#include "../support/datasets/datasets.h"

enum { CLOUD_SIDE = 700 };

typedef struct clustering {
    dn_dataset *dataset; /* the train list */
    int classes;         /* the .data file's number of classes, or as many as the labels need */
    int *labels;         /* the number of labels in each class */
    int count;           /* the number of anchors */
    int width, height;   /* the size of the network's input */
    float *anchors;      /* [count][2]: widths and heights, as fractions of the input */
} clustering;

static void print_counters(const clustering *s, FILE *file)
{
    fputs("counters_per_class = ", file);
    for (int i = 0; i < s->classes; i++)
        fprintf(file, "%s%d", i ? ", " : "", s->labels[i]);
}

/* A size of up to 32 is that of a [region] head's grid, whose anchors are in cells. */
static void print_anchors(const clustering *s, FILE *file)
{
    for (int i = 0; i < s->count; i++)
        fprintf(file, s->width > 32 ? "%s%3.0f,%3.0f" : "%s%2.4f,%2.4f", i ? ", " : "",
                s->anchors[2 * i] * (double)s->width, s->anchors[2 * i + 1] * (double)s->height);
}

static int print_and_write(const clustering *s, void (*print)(const clustering *, FILE *), const char *path)
{
    print(s, stdout);
    putchar('\n');
    output_file out;
    if (open_output(&out, path))
        return 1;
    print(s, out.file);
    return close_output(&out);
}

static int count_labels(clustering *s)
{
    if (!s->classes)
        s->classes = classes_in(s->dataset);
    s->labels = count_by_class(s->dataset, s->classes);
    if (!s->labels)
        return fail("out of memory");
    return 0;
}

/* Puts a dot where a box of this size would end if it started in the top left corner. */
static void plot(dn_image *image, float width, float height, int radius, const unsigned char colour[3])
{
    int x = (int)(width * CLOUD_SIDE), y = (int)(height * CLOUD_SIDE);
    for (int row = y - radius; row <= y + radius; row++)
        for (int column = x - radius; column <= x + radius; column++)
            if (row >= 0 && row < CLOUD_SIDE && column >= 0 && column < CLOUD_SIDE)
                memcpy(&image->pixels[(size_t)3 * (row * CLOUD_SIDE + column)], colour, 3);
}

static int draw_cloud(const clustering *s)
{
    static const unsigned char grey[] = {128, 128, 128}, red[] = {220, 40, 30};
    size_t bytes = (size_t)3 * CLOUD_SIDE * CLOUD_SIDE;
    dn_image image = {.pixels = malloc(bytes), .width = CLOUD_SIDE, .height = CLOUD_SIDE};
    const dn_sample *sample;
    if (!image.pixels)
        return fail("out of memory");
    memset(image.pixels, 255, bytes);
    for (int i = 0; (sample = dn_dataset_sample(s->dataset, i)) != NULL; i++)
        for (int j = 0; j < sample->count; j++)
            plot(&image, sample->labels[j].box.width, sample->labels[j].box.height, 1, grey);
    for (int i = 0; i < s->count; i++)
        plot(&image, s->anchors[2 * i], s->anchors[2 * i + 1], 4, red);
    int failed = save_drawing(&image, "cloud.png");
    free(image.pixels);
    return failed;
}

/* The outputs have fixed names, which a list, an image or a label file in the working directory may have too. */
static int check_outputs(const clustering *s, const arguments *args)
{
    char labels[MAX_PATH_BYTES];
    protect_dataset(s->dataset);
    for (int i = 0; i < dn_dataset_count(s->dataset); i++)
        if (dn_label_path(labels, sizeof labels, dn_dataset_sample(s->dataset, i)->path) == 1)
            protect_input(labels);
    const char *input = find_input("anchors.txt") ? find_input("anchors.txt") : find_input("counters_per_class.txt");
    if (input)
        return fail("%s: an output would replace this input; run calc_anchors from another directory", input);
    return args->show ? check_drawing_path("cloud.png", args->overwrite) : 0;
}

static int find_anchors(clustering *s, const arguments *args, const char *list)
{
    dn_dataset_options options = {.classes = s->classes, .hooks = &warn_on_stderr, .unchecked = 1};
    dn_error error = {DN_ERROR_MEMORY, "out of memory"};
    float mean_iou;
    s->anchors = malloc(sizeof *s->anchors * 2 * s->count);
    if (!s->anchors || dn_dataset_load(&s->dataset, list, &options, &error) ||
        dn_dataset_anchors(s->dataset, s->count, (uint64_t)args->seed, s->anchors, &mean_iou, &error))
        return fail("%s", error.message);
    if (check_class_ids(s->dataset) || check_outputs(s, args))
        return 1;
    printf(" num_of_clusters = %d, width = %d, height = %d \n read labels from %d images \n\n", s->count, s->width,
           s->height, dn_dataset_count(s->dataset));
    if (count_labels(s) || print_and_write(s, print_counters, "counters_per_class.txt"))
        return 1;
    printf("\n avg IoU = %.2f %% \n\nSaving anchors to the file: anchors.txt \nanchors = ", mean_iou * 100);
    if (print_and_write(s, print_anchors, "anchors.txt"))
        return 1;
    return args->show ? draw_cloud(s) : 0;
}

int run_calc_anchors(const arguments *args)
{
    dn_data data;
    dn_error error;
    if (is_dataset_file(args->operands[0]))
        return fail("%s: calc_anchors takes a .data file; `darknet init` writes one, and fits the anchors too",
                    args->operands[0]);
    if (dn_data_load(&data, args->operands[0], &warn_on_stderr, &error))
        return fail("%s", error.message);
    clustering s = {.classes = data.classes,
                    .count = args->clusters ? args->clusters : 5,
                    .width = args->width ? args->width : 416,
                    .height = args->height ? args->height : 416};
    const char *list = training_list(&data, args->operands[0]);
    int failed = !list || check_class_count(&data, args->operands[0]) || find_anchors(&s, args, list);
    free(s.anchors);
    free(s.labels);
    dn_dataset_free(s.dataset);
    dn_data_free(&data);
    return failed;
}
