/* Checkpoints on disk: their names, and what their headers say. docs/formats.md has the layout of a .state file. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

const char *run_path(char path[RUN_PATH_BYTES], const char *prefix, const char *suffix)
{
    snprintf(path, RUN_PATH_BYTES, "%s%s", prefix, suffix);
    return path;
}

const char *checkpoint_suffix(const char *path)
{
    static const char digits[] = "0123456789", *const words[] = {"last", "best", "final", "ema"};
    const char *suffix = strrchr(file_name(path), '_');
    if (!suffix || strlen(suffix) >= SUFFIX_BYTES)
        return NULL;
    const char *end = suffix + 1 + strspn(suffix + 1, digits);
    for (int i = 0; i < COUNT(words); i++)
        if (!strncmp(suffix + 1, words[i], strlen(words[i])))
            end = suffix + 1 + strlen(words[i]);
    if (end == suffix + 1)
        return NULL;
    if (*end == '.' && strspn(end + 1, digits)) /* a copy that keep_copy has made */
        end += 1 + strspn(end + 1, digits);
    return strcmp(end, ".weights") ? NULL : suffix;
}

static uint64_t little_endian(const unsigned char *bytes, int count)
{
    uint64_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

checkpoint read_checkpoint(const char *path)
{
    enum { SEEN_OFFSET = 12, RUN_OFFSET = 48 };
    unsigned char header[RUN_OFFSET + 8];
    char state[RUN_PATH_BYTES];
    checkpoint c = {.seen = 0};
    snprintf(c.suffix, sizeof c.suffix, "%s", checkpoint_suffix(path) ? checkpoint_suffix(path) : "");
    read_header(path, header, SEEN_OFFSET + 8);
    int is_wide = little_endian(header, 4) * 10 + little_endian(header + 4, 4) >= 2; /* from version 0.2 on */
    c.seen = little_endian(header + SEEN_OFFSET, is_wide ? 8 : 4);
    if (read_header(run_path(state, path, ".state"), header, sizeof header) && !memcmp(header, "dnstate\n", 8))
        c.run = little_endian(header + RUN_OFFSET, 8);
    return c;
}

int are_of_different_runs(const checkpoint *a, const checkpoint *b) { return a->run && b->run && a->run != b->run; }

const checkpoint *find_checkpoint(const checkpoint_list *list, const char *suffix)
{
    for (int i = 0; i < list->count; i++)
        if (!strcmp(list->items[i].suffix, suffix))
            return &list->items[i];
    return NULL;
}

typedef struct listing {
    checkpoint_list *list; /* the checkpoints found so far */
    const char *prefix;    /* the run's prefix, such as backup/obj */
} listing;

/* The file system decides whether a name in another letter case is this run's. */
static int add_checkpoint(void *context, const char *name)
{
    const listing *l = context;
    const char *suffix = checkpoint_suffix(name);
    char path[RUN_PATH_BYTES];
    if (!suffix || !is_regular_file(run_path(path, l->prefix, suffix)) || find_checkpoint(l->list, suffix))
        return 0;
    checkpoint *items = realloc(l->list->items, sizeof *items * ((size_t)l->list->count + 1));
    if (!items)
        return fail("out of memory");
    l->list->items = items;
    items[l->list->count++] = read_checkpoint(path);
    return 0;
}

int list_checkpoints(checkpoint_list *list, const char *folder, const char *prefix)
{
    return list_folder(folder, add_checkpoint, &(listing){list, prefix});
}

int copy_state(const char *from, const char *to)
{
    char state[RUN_PATH_BYTES], copy[RUN_PATH_BYTES];
    if (!is_regular_file(run_path(state, from, ".state")))
        return 0;
    return copy_file(state, run_path(copy, to, ".state"));
}
