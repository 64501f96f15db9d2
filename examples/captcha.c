/* captcha learns to read a row of slanted digits through noise, and shows some such codes in captcha.png.
 * One [softmax] has a group for each place in the row. Build it with: cc -O2 -I.. captcha.c libdarknet.c -lm */
#include "scenes.h"

/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.01\nmax_batches=600\n"
    CONVOLUTION(16, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 2)
    "[connected]\noutput=30\nactivation=linear\n"
    "[softmax]\ngroups=3\n";
/* clang-format on */

enum { PLACES = 3, DIGITS = 10, FONT_WIDTH = 3, FONT_HEIGHT = 5 };

/* clang-format off */
static const char font[FONT_HEIGHT][DIGITS][FONT_WIDTH + 1] = {
    {"###", " # ", "###", "###", "# #", "###", "#  ", "###", "###", "###"},
    {"# #", "## ", "  #", "  #", "# #", "#  ", "#  ", "  #", "# #", "# #"},
    {"# #", " # ", "###", " ##", "###", "###", "###", " # ", "###", "###"},
    {"# #", " # ", "#  ", "  #", "  #", "  #", "# #", " # ", "# #", "  #"},
    {"###", "###", "###", "###", "  #", "###", "###", " # ", "###", "  #"},
};
/* clang-format on */

static scenes all;
static char codes[MAX_SCENES][PLACES + 1];

/* In a random colour, height and slant, and a little off the middle of its place. */
static void draw_digit(const dn_image *canvas, int place, int digit)
{
    float x = (place + random_uniform(.42f, .58f)) * canvas->width / PLACES;
    float y = random_uniform(.42f, .58f) * canvas->height, slant = random_uniform(-.15f, .15f);
    float dot_width = .24f * canvas->width / PLACES, dot_height = random_uniform(.08f, .11f) * canvas->height;
    unsigned char colour[3];
    for (int c = 0; c < 3; c++)
        colour[c] = (unsigned char)random_uniform(130, 255);
    for (int row = 0; row < canvas->height; row++)
        for (int column = 0; column < canvas->width; column++) {
            float u = (column - x + slant * (row - y)) / dot_width + FONT_WIDTH / 2.f;
            float v = (row - y) / dot_height + FONT_HEIGHT / 2.f;
            if (u >= 0 && u < FONT_WIDTH && v >= 0 && v < FONT_HEIGHT && font[(int)v][digit][(int)u] == '#')
                memcpy(canvas->pixels + 3 * (row * canvas->width + column), colour, 3);
        }
}

static void draw_data(void)
{
    for (; all.count < MAX_SCENES; all.count++) {
        dn_image canvas = black_canvas();
        for (int v = 0; v < 3 * canvas.width * canvas.height; v++)
            canvas.pixels[v] = (unsigned char)random_uniform(0, 140);
        for (int place = 0; place < PLACES; place++) {
            int digit = random_below(DIGITS);
            draw_digit(&canvas, place, digit);
            codes[all.count][place] = (char)('0' + digit);
        }
        to_planes(&canvas, all.items[all.count].planes);
    }
}

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    for (int place = 0; place < PLACES; place++)
        for (int digit = 0; digit < DIGITS; digit++)
            target[place * DIGITS + digit] = (float)(codes[index][place] == '0' + digit);
}

static void read_code(dn_net *net, const float planes[VALUES], char code[PLACES])
{
    float probabilities[PLACES * DIGITS];
    predict(net, planes, probabilities);
    for (int place = 0; place < PLACES; place++) {
        const float *group = probabilities + place * DIGITS;
        int likeliest = 0;
        for (int digit = 1; digit < DIGITS; digit++)
            if (group[digit] > group[likeliest])
                likeliest = digit;
        code[place] = (char)('0' + likeliest);
    }
}

static void show_result(dn_net *net)
{
    static sheet result;
    double right = 0;
    for (int i = first_unseen(&all), tile = 0; i < all.count; i++, tile++) {
        char code[PLACES + 1] = "";
        read_code(net, all.items[i].planes, code);
        right += strcmp(code, codes[i]) == 0;
        paste(result, tile / COLUMNS, tile % COLUMNS, all.items[i].planes);
        if (tile < ROWS * COLUMNS)
            printf("%s%c", code, (tile + 1) % COLUMNS ? ' ' : '\n');
    }
    printf("Codes right in %d unseen images: %.3f; by guessing: %.3f\n", count_unseen(&all), right / count_unseen(&all),
           pow(DIGITS, -PLACES));
    save_sheet(result, "captcha.png");
    puts("captcha.png shows the images in which it read the codes above");
}

int main(void)
{
    dn_trainer *trainer;
    draw_data();
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
