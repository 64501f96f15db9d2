/* The Go Text Protocol, version 2, on the standard input and output: how an engine talks to a board program. */
#ifndef GO_GTP_H
#define GO_GTP_H

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "darknet.h"
#include "go_board.h"

/* Gives a legal move. */
typedef int player(const board *b, int colour);

typedef struct engine {
    player *choose;
    board board;
    double komi;           /* what White gets for playing second */
    char arguments[2][32]; /* of the current command, in lower case */
    char response[256];    /* to the current command */
} engine;

/* Writes the response if it has one, and returns NULL; or returns the protocol's words for the failure. */
typedef const char *gtp_handler(engine *e);

/* BLACK, WHITE, or -1 for any other word. */
static int parse_colour(const char *word)
{
    if (!strcmp(word, "b") || !strcmp(word, "black"))
        return BLACK;
    return !strcmp(word, "w") || !strcmp(word, "white") ? WHITE : -1;
}

/* A move, or -1 for a word that is none. The board ends before the letter I, which the protocol leaves out. */
static int parse_move(const char *word)
{
    int column = word[0] - 'a', row = word[1] - '1';
    if (strlen(word) == 2 && column >= 0 && column < SIZE && row >= 0 && row < SIZE)
        return row * SIZE + column;
    return !strcmp(word, "pass") ? PASS : -1;
}

static int parse_number(const char *word, double *number)
{
    char *end;
    *number = strtod(word, &end);
    return end != word && !*end && isfinite(*number);
}

#define RESPOND(e, ...)                                                                                                \
    snprintf((e)->response + strlen((e)->response), sizeof(e)->response - strlen((e)->response), __VA_ARGS__)

static const char *gtp_clear_board(engine *e)
{
    e->board = (board){0};
    return NULL;
}

static const char *gtp_boardsize(engine *e)
{
    double size;
    if (!parse_number(e->arguments[0], &size))
        return "syntax error";
    return size == SIZE ? gtp_clear_board(e) : "unacceptable size";
}

static const char *gtp_komi(engine *e)
{
    double komi;
    if (!parse_number(e->arguments[0], &komi))
        return "syntax error";
    e->komi = komi;
    return NULL;
}

static const char *gtp_play(engine *e)
{
    int colour = parse_colour(e->arguments[0]), move = parse_move(e->arguments[1]);
    if (colour < 0 || move < 0)
        return "invalid color or coordinate";
    return play(&e->board, colour, move) ? NULL : "illegal move";
}

static const char *gtp_genmove(engine *e)
{
    int colour = parse_colour(e->arguments[0]);
    if (colour < 0)
        return "invalid color";
    int move = e->choose(&e->board, colour);
    play(&e->board, colour, move);
    if (move == PASS)
        RESPOND(e, "pass");
    else
        RESPOND(e, "%c%d", 'A' + move % SIZE, 1 + move / SIZE);
    return NULL;
}

static const char *gtp_final_score(engine *e)
{
    double lead = black_lead(&e->board) - e->komi;
    if (lead == 0)
        RESPOND(e, "0");
    else
        RESPOND(e, "%c+%g", lead > 0 ? 'B' : 'W', fabs(lead));
    return NULL;
}

static const char *gtp_showboard(engine *e)
{
    RESPOND(e, "\n ");
    for (int column = 0; column < SIZE; column++)
        RESPOND(e, " %c", 'A' + column);
    for (int row = SIZE - 1; row >= 0; row--) {
        RESPOND(e, "\n%d", 1 + row);
        for (int point = row * SIZE; point < (row + 1) * SIZE; point++)
            if (point_set(point) & empty_points(&e->board))
                RESPOND(e, " .");
            else
                RESPOND(e, " %c", point_set(point) & e->board.stones[BLACK] ? 'X' : 'O');
    }
    return NULL;
}

static gtp_handler gtp_known_command, gtp_list_commands;

static const struct gtp_command {
    const char *name;
    gtp_handler *run;     /* NULL if the response is always the same */
    const char *response; /* that response */
} gtp_commands[] = {
    {"protocol_version", .response = "2"},
    {"name", .response = "darknet.h"},
    {"version", .response = DN_VERSION},
    {"quit", .response = ""},
    {"known_command", .run = gtp_known_command},
    {"list_commands", .run = gtp_list_commands},
    {"boardsize", .run = gtp_boardsize},
    {"clear_board", .run = gtp_clear_board},
    {"komi", .run = gtp_komi},
    {"play", .run = gtp_play},
    {"genmove", .run = gtp_genmove},
    {"final_score", .run = gtp_final_score},
    {"showboard", .run = gtp_showboard},
    {0},
};

static const struct gtp_command *find_command(const char *name)
{
    for (const struct gtp_command *command = gtp_commands; command->name; command++)
        if (!strcmp(name, command->name))
            return command;
    return NULL;
}

static const char *gtp_known_command(engine *e)
{
    RESPOND(e, "%s", find_command(e->arguments[0]) ? "true" : "false");
    return NULL;
}

static const char *gtp_list_commands(engine *e)
{
    for (const struct gtp_command *command = gtp_commands; command->name; command++)
        RESPOND(e, "%s%s", command > gtp_commands ? "\n" : "", command->name);
    return NULL;
}

static const char *run_command(engine *e, const char *name)
{
    const struct gtp_command *command = find_command(name);
    if (!command)
        return "unknown command";
    if (command->run)
        return command->run(e);
    RESPOND(e, "%s", command->response);
    return NULL;
}

/* Reads a line in lower case, without its comment and what does not fit. Returns 0 at the end of the input. */
static int read_line(char *line, size_t size)
{
    size_t length = 0;
    int c;
    while ((c = getchar()) != EOF && c != '\n')
        if (length + 1 < size)
            line[length++] = (char)tolower(c);
    line[length] = 0;
    line[strcspn(line, "#")] = 0;
    return c != EOF || length;
}

/* A command is "[ID] NAME ARGUMENTS". It gets "=[ID] RESPONSE" or "?[ID] FAILURE", and then an empty line. */
static void speak_gtp(player *choose, double komi)
{
    engine e = {.choose = choose, .komi = komi};
    char line[256], name[32] = "";
    while (strcmp(name, "quit") && read_line(line, sizeof line)) {
        const char *id = line + strspn(line, " \t\r");
        int digits = (int)strspn(id, "0123456789");
        if (!*id)
            continue;
        *name = *e.arguments[0] = *e.arguments[1] = *e.response = 0;
        sscanf(id + digits, "%31s %31s %31s", name, e.arguments[0], e.arguments[1]);
        const char *failure = run_command(&e, name);
        printf("%c%.*s %s\n\n", failure ? '?' : '=', digits, id, failure ? failure : e.response);
        fflush(stdout);
    }
}

#endif
