/* Keeps outputs from replacing inputs. The inputs are held in a hash table by file identity, so that links and other
 * spellings of a path are recognised. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

typedef struct input {
    file_id id; /* when it was noted */
    char *path; /* NULL in an empty slot */
} input;

static struct {
    input *slots;      /* open addressing with linear probing; at most half are in use */
    size_t capacity;   /* 0, or a power of two */
    size_t count;      /* of slots in use */
    int is_incomplete; /* memory ran out, so any existing file may be an input */
} inputs;

/* The slot that holds this file, or the empty one in which it belongs. */
static input *find_slot(input *slots, size_t capacity, file_id id)
{
    size_t index = (size_t)((id.number + id.volume) * 0x9e3779b97f4a7c15u >> 32) & (capacity - 1);
    while (slots[index].path && (slots[index].id.number != id.number || slots[index].id.volume != id.volume))
        index = (index + 1) & (capacity - 1);
    return &slots[index];
}

static int grow_table(void)
{
    size_t capacity = inputs.capacity ? 2 * inputs.capacity : 64;
    input *slots = calloc(capacity, sizeof *slots);
    if (!slots)
        return 1;
    for (size_t i = 0; i < inputs.capacity; i++)
        if (inputs.slots[i].path)
            *find_slot(slots, capacity, inputs.slots[i].id) = inputs.slots[i];
    free(inputs.slots);
    inputs.slots = slots;
    inputs.capacity = capacity;
    return 0;
}

void protect_input(const char *path)
{
    file_id id;
    if (!path || current_rank() != 0 || !identify_file(path, &id))
        return;
    char *copy = malloc(strlen(path) + 1);
    if (!copy || (2 * inputs.count >= inputs.capacity && grow_table())) {
        inputs.is_incomplete = 1;
        free(copy);
        return;
    }
    input *slot = find_slot(inputs.slots, inputs.capacity, id);
    if (!slot->path)
        inputs.count++;
    free(slot->path);
    *slot = (input){id, strcpy(copy, path)};
}

void protect_dataset(const dn_dataset *dataset)
{
    for (int i = 0; dataset && i < dn_dataset_count(dataset); i++)
        protect_input(dn_dataset_sample(dataset, i)->path);
}

void protect_data_file(const char *path)
{
    static const char *const defaults[] = {"data/train.txt", "data/train.list", "data/names.list", "data/labels.list"};
    file_id id;
    dn_data data;
    for (int i = 0; i < COUNT(defaults); i++)
        protect_input(defaults[i]);
    /* A pipe can be read only once. The command reports a bad file when it loads it. */
    if (!identify_file(path, &id) || dn_data_load(&data, path, NULL, NULL))
        return;
    const char *files[] = {path, data.names, data.labels, data.train, data.valid, data.difficult, data.map};
    for (int i = 0; i < COUNT(files); i++)
        protect_input(files[i]);
    dn_data_free(&data);
}

const char *find_input(const char *path)
{
    file_id id;
    if (current_rank() != 0 || !identify_file(path, &id))
        return NULL;
    if (inputs.is_incomplete)
        return path;
    const char *known = inputs.count ? find_slot(inputs.slots, inputs.capacity, id)->path : NULL;
    /* The system gives the number of a deleted file to a new one, so the paths must still agree. */
    return known && same_file(known, path) ? known : NULL;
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

int open_output(output_file *out, const char *path)
{
    dn_error error;
    *out = (output_file){.path = path};
    if (check_output(path))
        return 1;
    if (dn_draft_begin(&out->draft, path, &error))
        return fail("%s", error.message);
    out->file = fopen(out->draft.path, "wb");
    return !out->file && close_output(out);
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
