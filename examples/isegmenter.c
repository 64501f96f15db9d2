/* isegmenter learns to tell overlapping shapes apart, and shows the result in isegmenter.png. Besides a mask, [iseg]
 * gives each pixel an embedding, which is alike within an instance and unlike between two.
 * Build it with: cc -O2 -I.. isegmenter.c libdarknet.c -lm */
#include "scenes.h"

#define HEAD(filters) "[convolutional]\nfilters=" #filters "\nsize=1\nactivation=linear\n"

/* The embeddings' gradient is a thousandth of the mask's. In a branch of their own, Adam makes up for that. */
/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.02\ndecay=0\nmax_batches=400\n"
    "[empty]\n" /* gives the input a number */
    CONVOLUTION(8, 2) HEAD(1)
    "[route]\nlayers=0\n"
    CONVOLUTION(32, 2) HEAD(8)
    "[route]\nlayers=2,-1\n"
    "[iseg]\nclasses=1\nids=8\n";
/* clang-format on */

enum { GRID = SIDE / 2, CELLS = GRID * GRID, IDS = 8, INSTANCES = 3, MIN_CELLS = 5 };

typedef unsigned char instance_map[CELLS]; /* each cell's instance from 1, or 0 for the background */

static scenes all;
static instance_map truths[MAX_SCENES];

static void draw_data(void)
{
    for (; all.count < MAX_SCENES; all.count++) {
        unsigned char numbers[CELLS][3] = {{0}};
        dn_image canvas = black_canvas(), map = {.pixels = numbers[0], .width = GRID, .height = GRID};
        for (int instance = 1; instance <= INSTANCES; instance++) {
            float size = random_uniform(.35f, .5f), x = random_uniform(.2f, .8f), y = random_uniform(.2f, .8f);
            dn_label shape = {{x, y, size, size}, random_below(SHAPES)};
            unsigned char colour[3];
            for (int c = 0; c < 3; c++)
                colour[c] = (unsigned char)random_uniform(60, 255);
            paint(&canvas, shape, colour);
            paint(&map, shape, (unsigned char[3]){(unsigned char)instance});
        }
        to_planes(&canvas, all.items[all.count].planes);
        for (int cell = 0; cell < CELLS; cell++)
            truths[all.count][cell] = numbers[cell][0];
    }
}

/* The target is the mask, and then each cell's instance. */
static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    for (int cell = 0; cell < CELLS; cell++) {
        target[cell] = (float)(truths[index][cell] > 0);
        target[CELLS + cell] = truths[index][cell];
    }
}

static int are_alike(const float embeddings[IDS * CELLS], int a, int b)
{
    float square_distance = 0;
    for (const float *plane = embeddings; plane < embeddings + IDS * CELLS; plane += CELLS)
        square_distance += (plane[a] - plane[b]) * (plane[a] - plane[b]);
    return square_distance < .5f; /* [iseg] moves two instances up to 2 apart along each axis */
}

/* Greedy clustering: the cell of the mask that is like the most others founds an instance with them, and so on. */
static void find_instances(const float mask[CELLS], const float embeddings[IDS * CELLS], instance_map found)
{
    memset(found, 0, CELLS);
    for (int instance = 1;; instance++) {
        int left[CELLS], count = 0, centre = 0, most = 0;
        for (int cell = 0; cell < CELLS; cell++)
            if (mask[cell] > .5f && !found[cell])
                left[count++] = cell;
        for (int i = 0; i < count; i++) {
            int alike = 0;
            for (int j = 0; j < count; j++)
                alike += are_alike(embeddings, left[i], left[j]);
            if (alike > most) {
                most = alike;
                centre = left[i];
            }
        }
        if (most < MIN_CELLS)
            return;
        for (int i = 0; i < count; i++)
            if (are_alike(embeddings, centre, left[i]))
                found[left[i]] = (unsigned char)instance;
    }
}

/* Each true instance's IoU with the found one that fits it best, averaged over the true instances' cells. */
static double covering(const instance_map truth, const instance_map found)
{
    int both[INSTANCES + 1][CELLS] = {{0}}, true_area[INSTANCES + 1] = {0}, found_area[CELLS] = {0};
    double sum = 0;
    for (int cell = 0; cell < CELLS; cell++) {
        both[truth[cell]][found[cell]]++;
        true_area[truth[cell]]++;
        found_area[found[cell]]++;
    }
    for (int t = 1; t <= INSTANCES; t++) {
        double best = 0;
        for (int f = 1; f < CELLS; f++)
            if (both[t][f])
                best = fmax(best, (double)both[t][f] / (true_area[t] + found_area[f] - both[t][f]));
        sum += best * true_area[t];
    }
    return sum / (CELLS - true_area[0]);
}

/* The three lowest bits of an instance's number are its red, green and blue. */
static void paste_instances(sheet to, int row, int column, const instance_map map)
{
    float planes[VALUES];
    for (int v = 0; v < VALUES; v++)
        planes[v] = (float)(map[v % AREA / SIDE / 2 * GRID + v % SIDE / 2] >> (v / AREA) & 1);
    paste(to, row, column, planes);
}

static void show_result(dn_net *net)
{
    static sheet result;
    double iou = 0, baseline = 0;
    for (int i = first_unseen(&all), column = 0; i < all.count; i++, column++) {
        float output[(1 + IDS) * CELLS];
        instance_map found, merged;
        predict(net, all.items[i].planes, output);
        find_instances(output, output + CELLS, found);
        for (int cell = 0; cell < CELLS; cell++)
            merged[cell] = truths[i][cell] > 0;
        iou += covering(truths[i], found) / count_unseen(&all);
        baseline += covering(truths[i], merged) / count_unseen(&all);
        paste(result, 0, column, all.items[i].planes);
        paste_instances(result, 1, column, found);
        paste_instances(result, 2, column, truths[i]);
    }
    printf("IoU of the instances in %d unseen images: %.3f; by the true mask as one instance: %.3f\n",
           count_unseen(&all), iou, baseline);
    save_sheet(result, "isegmenter.png");
    puts("isegmenter.png shows images, the instances found in them, and the true ones");
}

int main(void)
{
    dn_trainer *trainer;
    draw_data();
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
