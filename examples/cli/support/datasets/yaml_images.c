/* The images of a data.yaml. Its paths are often those of the machine that wrote it, so they are also sought below the
 * file's own folder. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

static const char *const part_keys[PARTS] = {"train", "val", "test"};

static int exists_at(char found[MAX_PATH_BYTES], const char *folder, const char *written)
{
    return strlen(folder) + strlen(written) + 2 < MAX_PATH_BYTES && !resolve_written_path(found, folder, written) &&
           (is_folder(found) || is_regular_file(found));
}

/* Finds the folder or the list of an entry, and returns whether there is one. */
static int find_entry(char found[MAX_PATH_BYTES], const data_yaml *yaml, const char *entry, const char *folder)
{
    char written[MAX_PATH_BYTES], working[MAX_PATH_BYTES];
    int has_root = *yaml->root && !is_absolute_path(entry);
    if (join_path(written, has_root ? yaml->root : "", entry))
        return 0;
    int is_roboflows = !has_root && !strncmp(entry, "..", 2) && entry[2] && strchr("/\\", entry[2]);
    if ((is_roboflows && exists_at(found, folder, entry + 3)) || exists_at(found, folder, written) ||
        (!absolute_path(working, ".") && exists_at(found, working, written)))
        return 1;
    /* A bare "images" that is left of valid/images would be those of another part. */
    for (const char *rest = written; (rest = strpbrk(rest, "/\\")) != NULL;) {
        rest += strspn(rest, "/\\");
        int is_bare = !strncmp(rest, "images", 6) && !rest[6 + strspn(rest + 6, "/\\")] && strcmp(rest, entry);
        if (*rest && !is_bare && exists_at(found, folder, rest))
            return 1;
    }
    return 0;
}

static int folder_of(char folder[MAX_PATH_BYTES], const char *path)
{
    char parent[MAX_PATH_BYTES];
    return absolute_path(folder, *parent_folder(parent, path) ? parent : ".");
}

int has_training_images(const data_yaml *yaml, const char *path)
{
    char folder[MAX_PATH_BYTES], found[MAX_PATH_BYTES];
    return yaml->entries[TRAIN].count && !folder_of(folder, path) &&
           find_entry(found, yaml, yaml->entries[TRAIN].items[0], folder);
}

typedef struct yaml_images {
    const char *path;            /* of the YAML file */
    const char *excluded;        /* a folder to skip, or NULL */
    char folder[MAX_PATH_BYTES]; /* the absolute path of the file's folder */
    image_index *nearby;         /* the images below that folder; they are listed only once a line needs them */
    string_list parts[PARTS];    /* the images of each part */
} yaml_images;

/* A line is a path from the list's folder or from the working directory; or else a comment, if it starts with #; or
 * else a path of another machine. */
static int add_listed_image(yaml_images *y, int part, const char *list, const char *line)
{
    char folder[MAX_PATH_BYTES], working[MAX_PATH_BYTES], path[MAX_PATH_BYTES];
    parent_folder(folder, list);
    if (exists_at(path, folder, line) || (!absolute_path(working, ".") && exists_at(path, working, line)))
        return add_string(&y->parts[part], path);
    if (*line == '#')
        return 0;
    if (!y->nearby->stems &&
        (add_folder(&y->nearby->paths, y->folder, has_image_extension, y->excluded) || index_images(y->nearby)))
        return 1;
    int image = find_image(y->nearby, line, list);
    return add_string(&y->parts[part], image < 0 ? line : y->nearby->paths.items[image]);
}

static int add_entry_images(yaml_images *y, int part, const char *place)
{
    dn_lines lines;
    if (is_folder(place))
        return add_folder(&y->parts[part], place, has_image_extension, y->excluded);
    protect_input(place);
    int failed = read_lines(&lines, place);
    for (int i = 0; !failed && i < lines.count; i++)
        if (*lines.items[i])
            failed = add_listed_image(y, part, place, lines.items[i]);
    dn_lines_free(&lines);
    return failed;
}

/* Roboflow names all three parts, even those that an export lacks. */
static int list_parts(yaml_images *y, const data_yaml *yaml, findings *f)
{
    char place[MAX_PATH_BYTES];
    for (int part = 0; part < PARTS; part++) {
        for (int i = 0; i < yaml->entries[part].count; i++) {
            const char *entry = yaml->entries[part].items[i];
            if (find_entry(place, yaml, entry, y->folder)) {
                if (add_entry_images(y, part, place))
                    return 1;
            } else if (part != TEST) {
                add_finding(f, "%s: `%s` names %s, which is not there; give its path from this file's folder", y->path,
                            part_keys[part], entry);
            }
        }
        sort_strings(y->parts[part].items, y->parts[part].count);
    }
    return 0;
}

/* Merges the sorted lists of the parts into samples, with one for an image that is in several. */
static int merge_parts(source_dataset *d, const string_list parts[PARTS])
{
    int next[PARTS] = {0};
    free_image_index(&d->images);
    for (;;) {
        const char *first = NULL;
        for (int part = 0; part < PARTS; part++)
            if (next[part] < parts[part].count && (!first || strcmp(parts[part].items[next[part]], first) < 0))
                first = parts[part].items[next[part]];
        if (!first)
            break;
        if (add_string(&d->images.paths, first))
            return 1;
        for (int part = 0; part < PARTS; part++)
            while (next[part] < parts[part].count && !strcmp(parts[part].items[next[part]], first))
                next[part]++;
    }
    if (allocate_samples(d))
        return 1;
    for (; d->count < d->images.paths.count; d->count++)
        d->samples[d->count].path = d->images.paths.items[d->count];
    for (int part = 0; part < PARTS; part++)
        for (int i = 0; i < parts[part].count; i++)
            d->parts[find_image_at(&d->images, parts[part].items[i])] |= 1 << part;
    return 0;
}

int take_yaml_images(source_dataset *d, const data_yaml *yaml, const char *path, const char *excluded)
{
    yaml_images y = {.path = path, .excluded = excluded, .nearby = &d->images};
    int failed = folder_of(y.folder, path) || list_parts(&y, yaml, d->findings) || merge_parts(d, y.parts);
    for (int part = 0; part < PARTS; part++)
        free_strings(&y.parts[part]);
    d->is_split_complete = 1;
    if (!failed && !d->count)
        return fail("%s: it leads to no images; add lines such as `train: images/train` and `val: images/val`", path);
    return failed;
}
