/* The rules of Go on a board of 7 x 7: captures, no suicide, the simple ko rule, and scoring by area. */
#ifndef GO_BOARD_H
#define GO_BOARD_H

#include <stdint.h>

enum { BLACK, WHITE };
enum { SIZE = 7, POINTS = SIZE * SIZE, PASS = POINTS }; /* a move is row * SIZE + column, or PASS */

/* A set of points, with a byte for each row. Its eighth bit is never set, so a shift does not wrap around the edge. */
typedef uint64_t bitboard;
#define WHOLE_BOARD UINT64_C(0x7f7f7f7f7f7f7f)

typedef struct board {
    bitboard stones[2]; /* of each colour */
    bitboard before[2]; /* the stones before the last move, which the ko rule forbids to restore */
} board;

static inline bitboard point_set(int point) { return (bitboard)1 << (point / SIZE * 8 + point % SIZE); }
static inline bitboard adjacent(bitboard set) { return (set << 1 | set >> 1 | set << 8 | set >> 8) & WHOLE_BOARD; }
static inline bitboard empty_points(const board *b) { return WHOLE_BOARD & ~(b->stones[BLACK] | b->stones[WHITE]); }

static inline int count_points(bitboard set)
{
    int count = 0;
    for (; set; set &= set - 1)
        count++;
    return count;
}

/* The start, and all that is connected to it through the points `within`. */
static inline bitboard flood_fill(bitboard start, bitboard within)
{
    while (adjacent(start) & within & ~start)
        start |= adjacent(start) & within;
    return start;
}

/* A colour's stones in chains that have at most so many liberties: with 0 they are captured, and with 1 in atari. */
static inline bitboard short_of_liberties(const board *b, int colour, int liberties)
{
    bitboard found = 0;
    for (bitboard left = b->stones[colour]; left;) {
        bitboard chain = flood_fill(left & ~(left - 1), left);
        if (count_points(adjacent(chain) & empty_points(b)) <= liberties)
            found |= chain;
        left &= ~chain;
    }
    return found;
}

/* Returns 0 for an illegal move, and then leaves the board as it was. */
static inline int play(board *b, int colour, int move)
{
    board next = {{b->stones[BLACK], b->stones[WHITE]}, {b->stones[BLACK], b->stones[WHITE]}};
    if (move != PASS) {
        if (!(point_set(move) & empty_points(b)))
            return 0;
        next.stones[colour] |= point_set(move);
        next.stones[!colour] &= ~short_of_liberties(&next, !colour, 0);
        int is_ko = next.stones[BLACK] == b->before[BLACK] && next.stones[WHITE] == b->before[WHITE];
        if (is_ko || short_of_liberties(&next, colour, 0))
            return 0;
    }
    *b = next;
    return 1;
}

/* Empty points with only the colour's stones around them, none of which is in atari. */
static inline bitboard eyes(const board *b, int colour)
{
    bitboard safe = b->stones[colour] & ~short_of_liberties(b, colour, 1);
    return empty_points(b) & ~adjacent(WHOLE_BOARD & ~safe);
}

/* Black's area less White's, as Tromp and Taylor count: the stones, and the empty points that reach one colour only. */
static inline int black_lead(const board *b)
{
    return count_points(flood_fill(b->stones[BLACK], empty_points(b))) -
           count_points(flood_fill(b->stones[WHITE], empty_points(b)));
}

#endif
