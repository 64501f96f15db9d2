/* Keeps outputs from replacing inputs or each other, and writes them atomically. Files are known by their identity, so
 * that links and other spellings of a path are recognised. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "datasets/datasets.h"

/* -- Sets of files -- */

typedef struct known_file {
    file_id id;         /* the file's identity when it was added */
    char *path;         /* the path under which it was added; NULL in an empty slot */
    const char *source; /* the input that an output was made from; it lies in the allocation of `path` */
} known_file;

/* A hash table with linear probing. */
typedef struct file_set {
    known_file *slots; /* the table, of which at most half is in use */
    size_t capacity;   /* the number of slots: 0, or a power of two */
    size_t count;      /* the number of slots in use */
} file_set;

/* The slot that holds this file, or the empty one in which it belongs. */
static known_file *find_slot(const file_set *set, file_id id)
{
    size_t mask = set->capacity - 1, index = (size_t)((id.number + id.volume) * 0x9e3779b97f4a7c15u >> 32) & mask;
    while (set->slots[index].path &&
           (set->slots[index].id.number != id.number || set->slots[index].id.volume != id.volume))
        index = (index + 1) & mask;
    return &set->slots[index];
}

static int grow_set(file_set *set)
{
    file_set larger = {.capacity = set->capacity ? 2 * set->capacity : 64, .count = set->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return 1;
    for (size_t i = 0; i < set->capacity; i++)
        if (set->slots[i].path)
            *find_slot(&larger, set->slots[i].id) = set->slots[i];
    free(set->slots);
    *set = larger;
    return 0;
}

/* Ignores all but regular files. Returns 1 if memory runs out. */
static int add_file(file_set *set, const char *path, const char *source)
{
    file_id id;
    if (current_rank() != 0 || !identify_file(path, &id))
        return 0;
    if (2 * set->count >= set->capacity && grow_set(set))
        return 1;
    char *text = malloc(strlen(path) + strlen(source) + 2);
    if (!text)
        return 1;
    known_file *slot = find_slot(set, id);
    if (!slot->path)
        set->count++;
    free(slot->path);
    slot->id = id;
    slot->path = strcpy(text, path);
    slot->source = strcpy(text + strlen(path) + 1, source);
    return 0;
}

static const known_file *find_file(const file_set *set, const char *path)
{
    file_id id;
    if (current_rank() != 0 || !set->count || !identify_file(path, &id))
        return NULL;
    const known_file *slot = find_slot(set, id);
    /* The system gives the number of a deleted file to a new one, so the paths must still agree. */
    return slot->path && same_file(slot->path, path) ? slot : NULL;
}

/* -- What this run reads, and what it has written -- */

static file_set inputs, outputs;
static int has_lost_inputs; /* memory ran out, so any existing file may be an input */

void protect_input(const char *path)
{
    if (path && add_file(&inputs, path, ""))
        has_lost_inputs = 1;
}

void protect_dataset(const dn_dataset *dataset)
{
    for (int i = 0; dataset && i < dn_dataset_count(dataset); i++)
        protect_input(dn_dataset_sample(dataset, i)->path);
}

void protect_data_file(const char *path)
{
    static const char *const defaults[] = {"data/train.txt", "data/train.list", "data/names.list", "data/labels.list"};
    dn_data data;
    for (int i = 0; i < COUNT(defaults); i++)
        protect_input(defaults[i]);
    /* The command reports a failure when it loads the file. */
    if (is_dataset_file(path) || dn_data_load(&data, path, NULL, NULL))
        return;
    const char *files[] = {path, data.names, data.labels, data.train, data.valid, data.difficult, data.map};
    for (int i = 0; i < COUNT(files); i++)
        protect_input(files[i]);
    dn_data_free(&data);
}

const char *find_input(const char *path)
{
    const known_file *input = find_file(&inputs, path);
    if (input)
        return input->path;
    return has_lost_inputs && is_regular_file(path) ? path : NULL;
}

int check_output(const char *path)
{
    const char *known = find_input(path);
    if (!known)
        return 0;
    if (strcmp(known, path))
        return fail("%s: this output would replace the input %s; name another output", path, known);
    return fail("%s: this output would replace an input; name another output", path);
}

int register_output(const char *path, const char *source)
{
    if (add_file(&outputs, path, source))
        return fail("out of memory");
    return 0;
}

const char *output_source(const char *path)
{
    const known_file *output = find_file(&outputs, path);
    return output ? output->source : NULL;
}

/* -- Atomic output -- */

int open_output(output_file *out, const char *path)
{
    dn_error error;
    *out = (output_file){.path = path};
    if (check_output(path))
        return 1;
    if (dn_draft_begin(&out->draft, path, &error))
        return fail("%s", error.message);
    out->file = fopen(out->draft.path, "wb");
    if (out->file)
        return 0;
    fail_to_write(path);
    dn_draft_discard(&out->draft);
    return 1;
}

int close_output(output_file *out)
{
    dn_error error;
    int failed = close_written(out->file, out->path);
    out->file = NULL;
    if (!failed && dn_draft_commit(&out->draft, &error))
        failed = fail("%s", error.message);
    dn_draft_discard(&out->draft);
    return failed;
}

void discard_output(output_file *out)
{
    if (out->file)
        fclose(out->file);
    out->file = NULL;
    dn_draft_discard(&out->draft);
}

int fail_to_write(const char *path) { return fail("%s: cannot write it: %s", path, strerror(errno)); }

int close_written(FILE *file, const char *path)
{
    if (!file)
        return fail_to_write(path);
    int has_error = ferror(file);
    if (fclose(file) || has_error)
        return fail_to_write(path);
    return 0;
}
