/* go [engine] trains a policy network for Go on 7 x 7, by imitating a teacher that looks one move ahead. It then plays
 * a match against random moves; or as `go engine`, against whoever speaks the Go Text Protocol to it.
 * Build it with: cc -O2 -I.. go.c libdarknet.c -lm */
#include "go_gtp.h"
#include "toy.h"

/* clang-format off */
static const char cfg[] =
    "[net]\nwidth=7\nheight=7\nchannels=5\nbatch=32\n"
    "adam=1\nlearning_rate=0.02\npolicy=poly\npower=1\nmax_batches=400\n"
    CONVOLUTION(16, 1) CONVOLUTION(16, 1) CONVOLUTION(16, 1)
    "[convolutional]\nfilters=1\nsize=1\nactivation=linear\n"
    "[softmax]\n"; /* over the points */
/* clang-format on */

enum { PLANES = 5, BATCH = 32, SOFTMAX = 4, POSITIONS = 1000, GAMES = 100, MAX_MOVES = 4 * POINTS };
#define KOMI 7.5

typedef struct game {
    board board;
    int moves;  /* so far */
    int passes; /* in a row */
} game;

static dn_net *policy;

static int to_move(const game *g) { return g->moves % 2 ? WHITE : BLACK; }
static int is_over(const game *g) { return g->passes == 2 || g->moves == MAX_MOVES; }

static void take_turn(game *g, player *choose)
{
    int move = choose(&g->board, to_move(g));
    play(&g->board, to_move(g), move);
    g->moves++;
    g->passes = move == PASS ? g->passes + 1 : 0;
}

/* The legal move of the highest value that fills none of the colour's own eyes; or else PASS. */
static int best_move(const board *b, int colour, const float values[POINTS])
{
    bitboard own_eyes = eyes(b, colour);
    int best = PASS;
    for (int move = 0; move < POINTS; move++) {
        board trial = *b;
        if ((best == PASS || values[move] > values[best]) && !(point_set(move) & own_eyes) &&
            play(&trial, colour, move))
            best = move;
    }
    return best;
}

static int random_move(const board *b, int colour)
{
    float values[POINTS];
    for (int move = 0; move < POINTS; move++)
        values[move] = random_uniform(0, 1);
    return best_move(b, colour, values);
}

/* The teacher likes stones and liberties, and dislikes stones in atari. */
static int strength(const board *b, int colour)
{
    return 4 * count_points(b->stones[colour]) + count_points(adjacent(b->stones[colour]) & empty_points(b)) -
           3 * count_points(short_of_liberties(b, colour, 1));
}

/* To the teacher, an illegal move is worth as much as a pass. */
static int move_value(board b, int colour, int move)
{
    play(&b, colour, move);
    return strength(&b, colour) - strength(&b, !colour);
}

static int teacher_move(const board *b, int colour)
{
    float values[POINTS];
    for (int move = 0; move < POINTS; move++)
        values[move] = (float)move_value(*b, colour, move) + random_uniform(0, .5f); /* chance only breaks ties */
    return best_move(b, colour, values);
}

/* The network sees the board as the colour to move does. */
static void write_planes(const board *b, int colour, float input[PLANES * POINTS])
{
    const bitboard planes[PLANES] = {b->stones[colour], b->stones[!colour], empty_points(b),
                                     short_of_liberties(b, colour, 1), short_of_liberties(b, !colour, 1)};
    for (int v = 0; v < PLANES * POINTS; v++)
        input[v] = (float)((planes[v / POINTS] & point_set(v % POINTS)) != 0);
}

static int network_move(const board *b, int colour)
{
    float input[PLANES * POINTS], probabilities[POINTS];
    dn_error error;
    write_planes(b, colour, input);
    check(dn_forward(policy, input, 1, &error), &error);
    check(dn_net_read(policy, SOFTMAX, probabilities, 1, &error), &error);
    return best_move(b, colour, probabilities);
}

/* Plays on until the teacher has a move, and gives that. Half of a game's moves are random, for variety. */
static int next_position(game *g)
{
    int move = PASS;
    while (move == PASS) {
        take_turn(g, random_below(2) ? teacher_move : random_move);
        if (is_over(g))
            *g = (game){0};
        move = teacher_move(&g->board, to_move(g));
    }
    return move;
}

static void make_sample(game *g, float input[PLANES * POINTS], float target[POINTS])
{
    int move = next_position(g);
    write_planes(&g->board, to_move(g), input);
    for (int point = 0; point < POINTS; point++)
        target[point] = (float)(point == move);
}

/* Each sample of a batch comes from a game of its own, and the games start at different stages. */
static void train(dn_trainer *trainer, int quiet)
{
    static float inputs[BATCH * PLANES * POINTS], targets[BATCH * POINTS];
    static game games[BATCH];
    const dn_progress *progress = dn_trainer_progress(trainer);
    dn_error error;
    for (int i = 0; i < BATCH; i++)
        while (games[i].moves < i * POINTS / BATCH)
            take_turn(&games[i], random_move);
    while (!progress->finished) {
        for (int i = 0; i < BATCH; i++)
            make_sample(&games[i], inputs + i * PLANES * POINTS, targets + i * POINTS);
        check(dn_trainer_feed(trainer, inputs, targets, NULL, &error), &error);
        if (!quiet)
            report(progress);
    }
}

/* The share of new positions in which a player's move is worth as much as the teacher's. */
static double share_matched(player *choose)
{
    game g = {0};
    double matched = 0;
    for (int i = 0; i < POSITIONS; i++) {
        int best = next_position(&g), colour = to_move(&g);
        matched += move_value(g.board, colour, choose(&g.board, colour)) == move_value(g.board, colour, best);
    }
    return matched / POSITIONS;
}

static void show_result(void)
{
    double matched = share_matched(network_move), baseline = share_matched(random_move);
    int won = 0;
    printf("Moves as good as the teacher's in %d new positions: %.3f; by random moves: %.3f\n", POSITIONS, matched,
           baseline);
    for (int i = 0; i < GAMES; i++) {
        game g = {0};
        int colour = i % 2;
        while (!is_over(&g))
            take_turn(&g, to_move(&g) == colour ? network_move : random_move);
        won += (black_lead(&g.board) > KOMI) == (colour == BLACK);
    }
    printf("It won %d of %d games against random moves\n", won, GAMES);
}

int main(int argc, char **argv)
{
    int is_engine = argc == 2 && !strcmp(argv[1], "engine");
    dn_trainer *trainer;
    dn_error error;
    if (argc > 1 && !is_engine) {
        fputs("usage: go [engine]\n", stderr);
        return 1;
    }
    check(dn_trainer_load_memory(&trainer, cfg, strlen(cfg), NULL, 0, NULL, NULL, &error), &error);
    train(trainer, is_engine);
    check(dn_trainer_net(trainer, &policy, &error), &error);
    if (is_engine)
        speak_gtp(network_move, KOMI);
    else
        show_result();
    dn_trainer_free(trainer);
    return 0;
}
