/* The checksum of a checkpoint's state, whose layout is in docs/formats.md, for a network of up to 2^18 floats. */
#ifndef TESTS_STATE_FILE_H
#define TESTS_STATE_FILE_H

#include <string.h>

#include "training.h"

enum { STATE_HEADER_BYTES = 88 };

static inline uint64_t scrambled(uint64_t x)
{
    x = (x + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static inline uint64_t add_to_checksum(uint64_t sum, const char *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, words + 4 * i, sizeof word);
        sum += scrambled((uint64_t)i << 32 | word);
    }
    return scrambled(sum);
}

/* Makes the checksum fit the rest, in place. Returns 0 if the file is too short for what its header says. */
static inline int forge_state_checksum(file_content state)
{
    uint64_t floats;
    size_t at = STATE_HEADER_BYTES;
    if (state.count < at + sizeof floats)
        return 0;
    memcpy(&floats, state.bytes + 16, sizeof floats);
    uint64_t sum = add_to_checksum(0, state.bytes, at / 4);
    for (int array = 0; array < 4; array++) {
        if (!(state.bytes[12] >> array & 1))
            continue;
        if (floats > (state.count - at - sizeof sum) / 4)
            return 0;
        sum = add_to_checksum(sum, state.bytes + at, (size_t)floats);
        at += 4 * (size_t)floats;
    }
    memcpy(state.bytes + at, &sum, sizeof sum);
    return 1;
}

#endif
