/* darknet statistics: how large each layer's parameters are, in Darknet's lines. */
#include <ctype.h>
#include <math.h>

#include "../cli.h"

/* What Darknet calls MSE is the root of the mean square. */
static void print_array(const char *name, const dn_parameter *p)
{
    if (!p)
        return;
    size_t size = parameter_size(p);
    double mean = 0, variance = 0;
    for (size_t i = 0; i < size; i++)
        mean += p->values[i] / (double)size;
    for (size_t i = 0; i < size; i++)
        variance += (p->values[i] - mean) * (p->values[i] - mean) / (double)size;
    printf("%s MSE: %.6f, Mean: %.6f, Variance: %.6f\n", name, sqrt(variance + mean * mean), mean, variance);
}

static void print_heading(const dn_layer *layer, int index)
{
    int in_capitals = is_connected(layer) && !is_type(layer, "connected");
    for (const char *c = layer->type; *c; c++)
        putchar(in_capitals || c == layer->type ? toupper((unsigned char)*c) : *c);
    printf(" Layer %d\n", index);
}

/* Names a gate of a recurrent layer. Row 0 of each table has AlexeyAB's order, and row 1 pjreddie's. */
static void print_part(const model *m, const dn_layer *layer, int part)
{
    static const char *const gru[2][6] = {{"Input Z", "Input R", "Input H", "State Z", "State R", "State H"},
                                          {"State Z", "State R", "State H", "Input Z", "Input R", "Input H"}};
    static const char *const lstm[2][8] = {{"wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo"},
                                           {"wi", "wf", "wo", "wg", "ui", "uf", "uo", "ug"}};
    if (is_type(layer, "gru"))
        puts(gru[has_pjreddie_layout(m)][part]);
    else if (is_type(layer, "lstm"))
        puts(lstm[has_pjreddie_layout(m)][part]);
    else if (is_type(layer, "rnn") || is_type(layer, "crnn") || is_type(layer, "conv_lstm"))
        printf("Part %d\n", part);
}

static void print_statistics(const model *m)
{
    parameter_group group = {0};
    int has_group = next_group(m, &group);
    for (int layer = 0; layer < m->weights.layers; layer++) {
        for (int part = 0; has_group && group.first->layer == layer; part++) {
            if (!part)
                print_heading(group.layer, layer);
            print_part(m, group.layer, part);
            print_array("Scales", group.arrays[DN_SCALES]);
            print_array("Biases", group.arrays[DN_BIASES]);
            print_array("Weights", group.arrays[DN_WEIGHTS]);
            has_group = next_group(m, &group);
        }
        putchar('\n');
    }
}

int run_statistics(const arguments *args)
{
    model m;
    int failed = open_model(&m, args, args->operands[0], args->operands[1]);
    if (!failed)
        print_statistics(&m);
    close_model(&m);
    return failed;
}
