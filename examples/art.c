/* art [IMAGE...] acquires a taste for compositions in Mondrian's manner, by telling them from jumbles of the same
 * panels. It rates the images that you give it, or else those that it shows in art.png.
 * Build it with: cc -O2 -I.. art.c libdarknet.c -lm */
#include "scenes.h"

/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.01\nmax_batches=300\n"
    CONVOLUTION(16, 2) CONVOLUTION(16, 2) CONVOLUTION(16, 1)
    "[avgpool]\n"
    "[connected]\noutput=1\nactivation=linear\n"
    "[logistic]\n";
/* clang-format on */

enum { PANELS = 8, BAR_WIDTH = 20 };

static scenes all;
static int is_art[MAX_SCENES];

/* Cuts every panel in two across its longer side, until there are PANELS, which is a power of two. */
static void compose(dn_box panels[PANELS])
{
    panels[0] = (dn_box){.5f, .5f, 1, 1};
    for (int count = 1; count < PANELS; count *= 2)
        for (int i = 0; i < count; i++) {
            dn_box b = panels[i];
            float share = random_uniform(.3f, .7f), rest = 1 - share;
            if (b.width > b.height) {
                panels[i] = (dn_box){b.x - b.width * rest / 2, b.y, b.width * share, b.height};
                panels[count + i] = (dn_box){b.x + b.width * share / 2, b.y, b.width * rest, b.height};
            } else {
                panels[i] = (dn_box){b.x, b.y - b.height * rest / 2, b.width, b.height * share};
                panels[count + i] = (dn_box){b.x, b.y + b.height * share / 2, b.width, b.height * rest};
            }
        }
}

static void paint_panel(const dn_image *canvas, dn_box box)
{
    static const unsigned char black[3] = {0};
    static const unsigned char palette[][3] = {{240, 240, 230}, {210, 30, 30}, {250, 210, 40}, {30, 70, 170}};
    const float frame = .05f;
    paint(canvas, (dn_label){{box.x, box.y, box.width + frame, box.height + frame}, SQUARE}, black);
    paint(canvas, (dn_label){{box.x, box.y, box.width - frame, box.height - frame}, SQUARE},
          palette[random_below(2) ? 0 : 1 + random_below(3)]);
}

static void draw_data(void)
{
    for (; all.count < MAX_SCENES; all.count++) {
        dn_image canvas = black_canvas();
        dn_box panels[PANELS];
        is_art[all.count] = random_below(2);
        compose(panels);
        for (dn_box *panel = panels; panel < panels + PANELS; panel++) {
            if (!is_art[all.count]) {
                panel->x += random_uniform(-.1f, .1f);
                panel->y += random_uniform(-.1f, .1f);
            }
            paint_panel(&canvas, *panel);
        }
        to_planes(&canvas, all.items[all.count].planes);
    }
}

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    *target = (float)is_art[index];
}

static float rate(dn_net *net, const float planes[VALUES])
{
    float rating;
    predict(net, planes, &rating);
    return rating;
}

static void print_rating(float rating, const char *name)
{
    putchar('[');
    for (int i = 0; i < BAR_WIDTH; i++)
        putchar(i + .5f < rating * BAR_WIDTH ? '#' : ' ');
    printf("] %3.0f%% %s\n", rating * 100, name);
}

static void print_score(dn_net *net)
{
    double right = 0, works = 0, count = count_unseen(&all);
    for (int i = first_unseen(&all); i < all.count; i++) {
        right += (rate(net, all.items[i].planes) > .5f) == is_art[i];
        works += is_art[i];
    }
    printf("Verdicts right on %.0f unseen images: %.3f; by the commoner answer: %.3f\n", count, right / count,
           fmax(works, count - works) / count);
}

static void show_gallery(dn_net *net)
{
    static sheet gallery;
    for (int i = first_unseen(&all), tile = 0; tile < ROWS * COLUMNS; i++, tile++) {
        print_rating(rate(net, all.items[i].planes), is_art[i] ? "a composition" : "a jumble");
        paste(gallery, tile / COLUMNS, tile % COLUMNS, all.items[i].planes);
    }
    save_sheet(gallery, "art.png");
    puts("art.png shows these images, row by row");
}

int main(int argc, char **argv)
{
    dn_trainer *trainer;
    draw_data();
    dn_net *net = train(&trainer, cfg, &all, make_sample);
    print_score(net);
    if (argc == 1)
        show_gallery(net);
    for (int i = 1; i < argc; i++) {
        float planes[VALUES];
        read_planes(argv[i], planes);
        print_rating(rate(net, planes), argv[i]);
    }
    dn_trainer_free(trainer);
    return 0;
}
