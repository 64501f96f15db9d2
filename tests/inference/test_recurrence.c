/* Recurrent layers against their definitions as plain loops, over several steps. */
#include "../support/plain.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 4, HEIGHT = 3, CHANNELS = 5, INPUTS = WIDTH * HEIGHT * CHANNELS, SEQUENCES = 3, STEPS = 5 };

typedef struct memory {
    tensor state, cell;
} memory;

typedef struct layer {
    const char *section;
    tensor (*step)(const struct layer *, memory *, tensor);
    dn_shape state;
    int shortcut;
    float limit;
    function *squash;
    parameter_list file;
    part parts[3][128]; /* by what they read, and the letter of their gate */
} layer;

enum { U, W, V }; /* these read the input, the state and the cell */

static layer *new_layer(layer settings)
{
    settings.file = new_parameter_list();
    return memcpy(test_memory(sizeof settings), &settings, sizeof settings);
}

/* `names` are in the order of the file, such as "Wz Wr". */
static void draw_parts(layer *l, const char *names, part shape)
{
    for (size_t i = 0; i < strlen(names); i += 3) {
        int reads = names[i] == 'U' ? U : names[i] == 'W' ? W : V;
        part p = shape;
        p.channels = reads == U ? shape.channels : l->state.channels;
        p.stride = reads == U ? shape.stride : 1;
        l->parts[reads][(int)names[i + 1]] = drawn(&l->file, p);
    }
}

static tensor input_of(int sequence, int step) { return noise(1 + sequence * STEPS + step, WIDTH, HEIGHT, CHANNELS); }

static memory blank_memory(const layer *l)
{
    tensor blank = zeros(l->state.width, l->state.height, l->state.channels);
    return (memory){blank, blank};
}

static void check_step(const layer *l, dn_net *net, memory *memories, int sequences, int step)
{
    float inputs[SEQUENCES][INPUTS] = {{0}};
    for (int n = 0; n < sequences; n++)
        memcpy(inputs[n], input_of(n, step).values, sizeof inputs[n]);
    const float *got = forward(net, inputs[0], sequences);
    for (int n = 0; n < sequences; n++) {
        tensor wanted = l->step(l, &memories[n], input_of(n, step));
        check_values(test_text("step %d of sequence %d: %s", step, n, l->section), got + n * cells_of(wanted),
                     wanted.values, cells_of(wanted), 2e-4);
    }
}

/* From a new network and again after a reset. A clone starts midway, and neither disturbs the other. */
static void check_sequences(dn_options device, const layer *l)
{
    device.batch = SEQUENCES;
    device.threads = 2;
    dn_net *net = load(model_from_list(cfg_of(WIDTH, HEIGHT, CHANNELS, "%s", l->section), l->file), device),
           *clone = NULL;
    dn_error error;
    memory clones = blank_memory(l);
    CHECK(dn_net_info(net)->states > 0);
    for (int round = 0; round < 2; round++, dn_net_reset(net)) {
        memory memories[SEQUENCES] = {blank_memory(l), blank_memory(l), blank_memory(l)};
        for (int step = 0; step < STEPS; step++) {
            check_step(l, net, memories, SEQUENCES - round, step);
            if (!clone && step == 2)
                CHECK_OK(dn_net_clone(&clone, net, &(dn_options){.batch = 1, .lean = 1}, &error));
            if (clone)
                check_step(l, clone, &clones, 1, STEPS - step);
        }
    }
    dn_net_free(net);
    dn_net_free(clone);
}

static tensor rnn_step(const layer *l, memory *m, tensor x)
{
    tensor state = plus(applied(l->parts[U]['i'], x), applied(l->parts[W]['s'], m->state));
    m->state = l->shortcut ? plus(state, m->state) : state;
    return applied(l->parts[W]['o'], m->state);
}

static layer *rnn(const char *section, dn_shape state, part shape, int outputs)
{
    layer *l = new_layer((layer){section, rnn_step, state, .shortcut = strstr(section, "shortcut") != NULL});
    shape.filters = state.channels;
    draw_parts(l, "Ui Ws", shape);
    shape.filters = outputs;
    draw_parts(l, "Wo", shape);
    return l;
}

static float loggy(float x) { return 2 * logistic(x) - 1; }

DEVICE_TEST(an_rnn_adds_its_input_to_its_state)
{
    check_sequences(device,
                    rnn("[rnn] output=6 hidden=17", (dn_shape){1, 1, 17}, (part){INPUTS, .activation = logistic}, 6));
    for (int kind = 1; kind <= 2; kind++) {
        layer *l =
            rnn(test_text("[rnn] output=16 hidden=3 activation=tanh shortcut=1 batch_normalize=1 logistic=%d", kind),
                (dn_shape){1, 1, 3}, (part){INPUTS, .normalizes = 1, .activation = tanhf}, 16);
        l->parts[W]['s'].activation = kind == 1 ? logistic : loggy;
        check_sequences(device, l);
    }
    layer *l = rnn("[rnn] output=6 hidden=17", (dn_shape){1, 1, 6}, (part){INPUTS, .activation = logistic}, 6);
    l->file.pjreddie = 1;
    check_sequences(device, l);
}

DEVICE_TEST(a_crnn_does_so_with_convolutions)
{
    const part padded = {CHANNELS, 0, 3, 1, 1, 1, .activation = tanhf};
    check_sequences(device, rnn("[crnn] output=4 hidden=17 pad=1 batch_normalize=1 activation=tanh shortcut=1",
                                (dn_shape){WIDTH, HEIGHT, 17}, padded, 4));
    check_sequences(device, rnn("[crnn] output=16 hidden=2 size=1", (dn_shape){WIDTH, HEIGHT, 2},
                                (part){CHANNELS, 0, 1, .activation = logistic}, 16));
    layer *l = rnn("[crnn] output_filters=4 hidden_filters=3 batch_normalize=1 activation=tanh",
                   (dn_shape){WIDTH, HEIGHT, 3}, padded, 4);
    l->file.pjreddie = 1;
    check_sequences(device, l);
}

/* The sum of those parts of a gate that the layer has. */
static tensor gate(const layer *l, int letter, tensor x, memory m)
{
    tensor sum = applied(l->parts[U][letter], x);
    sum = l->parts[W][letter].weights ? plus(sum, applied(l->parts[W][letter], m.state)) : sum;
    return l->parts[V][letter].weights ? plus(sum, applied(l->parts[V][letter], m.cell)) : sum;
}

static float complement(float x) { return 1 - x; }

static tensor gru_step(const layer *l, memory *m, tensor x)
{
    tensor z = mapped(logistic, gate(l, 'z', x, *m)), r = mapped(logistic, gate(l, 'r', x, *m));
    tensor fresh = mapped(l->squash, gate(l, 'h', x, (memory){.state = times(r, m->state)}));
    return m->state = plus(times(z, m->state), times(mapped(complement, z), fresh));
}

DEVICE_TEST(a_gru_follows_the_layout_of_its_fork)
{
    for (int fork = 0; fork < 2; fork++) {
        layer *l = new_layer((layer){fork ? "[gru] output=7 tanh=1" : "[gru] output=18 batch_normalize=1",
                                     gru_step,
                                     {1, 1, fork ? 7 : 18},
                                     .squash = fork ? tanhf : logistic});
        l->file.pjreddie = fork;
        draw_parts(l, fork ? "Wz Wr Wh Uz Ur Uh" : "Uz Ur Uh Wz Wr Wh",
                   (part){INPUTS, l->state.channels, .normalizes = !fork});
        check_sequences(device, l);
    }
}

static tensor lstm_step(const layer *l, memory *m, tensor x)
{
    if (l->parts[W]['n'].weights)
        x = mapped(l->squash, applied(l->parts[W]['n'], joined(m->state, x)));
    tensor f = mapped(logistic, gate(l, 'f', x, *m)), i = mapped(logistic, gate(l, 'i', x, *m));
    m->cell = plus(times(f, m->cell), times(i, mapped(l->squash, gate(l, 'g', x, *m))));
    m->state = times(mapped(logistic, gate(l, 'o', x, *m)), mapped(l->squash, m->cell));
    for (size_t k = 0; l->limit && k < cells_of(m->cell); k++)
        m->cell.values[k] = fmaxf(-l->limit, fminf(m->cell.values[k], l->limit));
    return m->state;
}

static const char alexeyabs_gates[] = "Wf Wi Wg Wo Uf Ui Ug Uo";

DEVICE_TEST(an_lstm_follows_the_layout_of_its_fork)
{
    for (int fork = 0; fork < 2; fork++) {
        layer *l = new_layer(
            (layer){test_text("[lstm] output=17 batch_normalize=%d", fork), lstm_step, {1, 1, 17}, .squash = tanhf});
        l->file.pjreddie = fork;
        draw_parts(l, fork ? "Wi Wf Wo Wg Ui Uf Uo Ug" : alexeyabs_gates, (part){INPUTS, 17, .normalizes = fork});
        check_sequences(device, l);
    }
}

DEVICE_TEST(a_conv_lstm_has_peepholes_a_limit_and_a_bottleneck)
{
    layer *l = new_layer((layer){
        "[conv_lstm] output=4 pad=1 peephole=1 batch_normalize=1", lstm_step, {WIDTH, HEIGHT, 4}, .squash = tanhf});
    draw_parts(l, test_text("Vf Vi Vo %s", alexeyabs_gates), (part){CHANNELS, 4, 3, 1, 1, .normalizes = 1});
    check_sequences(device, l);

    l = new_layer((layer){"[conv_lstm] output=16 size=1 state_constrain=1 activation=tanh lstm_activation=linear",
                          lstm_step,
                          {WIDTH, HEIGHT, 16},
                          .limit = 1,
                          .squash = identity});
    draw_parts(l, alexeyabs_gates, (part){CHANNELS, 16, 1, .activation = tanhf});
    check_sequences(device, l);

    l = new_layer((layer){"[conv_lstm] output=5 pad=1 bottleneck=1", lstm_step, {WIDTH, HEIGHT, 5}, .squash = tanhf});
    l->parts[W]['n'] = drawn(&l->file, (part){10, 5, 3, 1, .pad = 1});
    draw_parts(l, "Uf Ui Ug Uo", (part){CHANNELS, 5, 3, 1, .pad = 1});
    check_sequences(device, l);
}

static tensor history_step(const layer *l, memory *m, tensor x)
{
    m->state = joined(x, m->state);
    m->state.c = l->state.channels;
    return m->state;
}

/* The default limit is 32 times time_steps, which for 2^27 is too large for an int. */
TEST(huge_time_steps_leave_a_conv_lstms_cell_unclipped)
{
    const model m = random_model(cfg_of(4, 4, 2, "[conv_lstm] output=4 size=1"));
    model longer = m;
    longer.cfg = cfg_of(4, 4, 2, "time_steps=134217728 [conv_lstm] output=4 size=1");
    const float *input = random_values(1, 4 * 4 * 2);
    check_values("cell", forward_once(longer, (dn_options){0}, input), forward_once(m, (dn_options){0}, input),
                 4 * 4 * 4, 1e-5);
}

DEVICE_TEST(history_keeps_the_latest_inputs)
{
    for (int size = 2; size <= 4; size += 2)
        check_sequences(device, new_layer((layer){test_text("[history] history_size=%d", size), history_step,
                                                  .state = {WIDTH, HEIGHT, size * CHANNELS}}));
}
