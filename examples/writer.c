/* writer [FILE] learns a text byte by byte with an LSTM, and writes more of the kind.
 * Build it with: cc -O2 -I.. writer.c libdarknet.c -lm */
#include "toy.h"

/* `batch` counts sequences. Both numbers to fill in are the size of the alphabet. */
/* clang-format off */
static const char cfg_format[] =
    "[net]\ninputs=%d\nbatch=16\ntime_steps=32\n"
    "adam=1\nlearning_rate=0.04\ndecay=0\npolicy=poly\npower=1\nmax_batches=400\n"
    "[lstm]\noutput=48\n"
    "[connected]\noutput=%d\nactivation=linear\n"
    "[softmax]\n";
/* clang-format on */

enum {
    SEQUENCES = 16,
    TIME_STEPS = 32,
    SOFTMAX = 2,
    BYTES = 256,
    MAX_TEXT = 1 << 20,
    MAX_UNSEEN = 20000,
    WRITTEN = 300
};

static unsigned char text[MAX_TEXT]; /* at first bytes, then their indices in the alphabet */
static unsigned char alphabet[BYTES];
static int length;       /* the bytes in the text */
static int train_length; /* the bytes at its start that are trained on */
static int letters;      /* the size of the alphabet */

#define ANY(words) (words)[random_below(sizeof(words) / sizeof *(words))]

/* The noun and the verb agree with the number, which takes a memory to get right. */
static void make_up_text(void)
{
    static const char *const numbers[] = {"One", "Two", "Three", "Four"};
    static const char *const colours[] = {"red", "green", "blue", "yellow", "black"};
    static const char *const shapes[] = {"square", "disc", "triangle", "star"};
    static const char *const verbs[] = {"follow", "cover", "meet", "hide"};
    while (length < 100000) {
        const char *number = ANY(numbers), *colour = ANY(colours), *subject = ANY(shapes);
        const char *verb = ANY(verbs), *object = ANY(shapes);
        length += snprintf((char *)text + length, MAX_TEXT - length,
                           number == numbers[0] ? "%s %s %ss the %s %s.\n" : "%s %ss %s the %s %s.\n", number, subject,
                           verb, colour, object);
    }
}

static void read_text(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    length = (int)fread(text, 1, MAX_TEXT, file);
    fclose(file);
    if (length < 10 * TIME_STEPS) {
        fprintf(stderr, "%s: it has %d bytes, and at least %d are needed\n", path, length, 10 * TIME_STEPS);
        exit(1);
    }
}

static void find_alphabet(void)
{
    for (int i = 0; i < length; i++) {
        unsigned char *letter = memchr(alphabet, text[i], letters);
        if (!letter)
            letter = &alphabet[letters++];
        *letter = text[i];
        text[i] = (unsigned char)(letter - alphabet);
    }
}

static void write_one_hot(float *values, int letter)
{
    for (int i = 0; i < letters; i++)
        values[i] = (float)(i == letter);
}

/* At each time step, the input is a letter and the target is the next. */
static void train(dn_trainer *trainer)
{
    static float inputs[SEQUENCES * TIME_STEPS * BYTES], targets[SEQUENCES * TIME_STEPS * BYTES];
    const dn_progress *progress = dn_trainer_progress(trainer);
    dn_error error;
    while (!progress->finished) {
        for (int sequence = 0, sample = 0; sequence < SEQUENCES; sequence++)
            for (int start = random_below(train_length - TIME_STEPS), i = start; i < start + TIME_STEPS;
                 i++, sample++) {
                write_one_hot(inputs + sample * letters, text[i]);
                write_one_hot(targets + sample * letters, text[i + 1]);
            }
        check(dn_trainer_feed(trainer, inputs, targets, NULL, &error), &error);
        report(progress);
    }
}

/* The network remembers the letters before this one. */
static void predict_next(dn_net *net, int letter, float probabilities[BYTES])
{
    float input[BYTES];
    dn_error error;
    write_one_hot(input, letter);
    check(dn_forward(net, input, 1, &error), &error);
    check(dn_net_read(net, SOFTMAX, probabilities, 1, &error), &error);
}

/* The baseline counts which letter follows which, and adds one to each count. */
static void print_score(dn_net *net)
{
    static int pairs[BYTES][BYTES], totals[BYTES];
    double bits = 0, baseline = 0;
    for (int i = 1; i < train_length; i++) {
        pairs[text[i - 1]][text[i]]++;
        totals[text[i - 1]]++;
    }
    for (int i = train_length; i < length; i++) {
        float probabilities[BYTES];
        predict_next(net, text[i - 1], probabilities);
        bits -= log2f(probabilities[text[i]]);
        baseline -= log2((pairs[text[i - 1]][text[i]] + 1.) / (totals[text[i - 1]] + letters));
    }
    int unseen = length - train_length;
    printf("Bits for each of %d unseen letters: %.2f; by the last letter alone: %.2f\n", unseen, bits / unseen,
           baseline / unseen);
}

/* Starts as the text does, and samples each further letter by its probability. */
static void write_text(dn_net *net)
{
    dn_net_reset(net);
    for (int i = 0, letter = text[0]; i < WRITTEN; i++) {
        float probabilities[BYTES], draw = random_uniform(0, 1);
        putchar(alphabet[letter]);
        predict_next(net, letter, probabilities);
        for (letter = 0; letter < letters - 1 && draw >= probabilities[letter]; letter++)
            draw -= probabilities[letter];
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    char cfg[sizeof cfg_format + 32];
    dn_trainer *trainer;
    dn_net *net;
    dn_error error;
    if (argc > 1)
        read_text(argv[1]);
    else
        make_up_text();
    train_length = length - (length / 10 < MAX_UNSEEN ? length / 10 : MAX_UNSEEN);
    find_alphabet();
    snprintf(cfg, sizeof cfg, cfg_format, letters, letters);
    check(dn_trainer_load_memory(&trainer, cfg, strlen(cfg), NULL, 0, NULL, NULL, &error), &error);
    train(trainer);
    check(dn_trainer_net(trainer, &net, &error), &error);
    print_score(net);
    write_text(net);
    dn_trainer_free(trainer);
    return 0;
}
