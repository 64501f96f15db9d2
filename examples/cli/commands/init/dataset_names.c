/* Finds the class names that a labelling tool has left with a dataset. */
#include <string.h>

#include "init.h"

static int is_names_file(const char *path)
{
    const image_stem name = stem_of(path, 0);
    int has_usual_name = has_extension(path, ".names") || has_extension(path, ".labels") ||
                         (has_extension(path, ".txt") && is_word_in(name.text, name.length, " classes "));
    return has_usual_name && !is_written_by_init(path);
}

/* The names lie among the images, or beside their folder. */
static int find_names_files(string_list *found, const char *folder, const char *out)
{
    static const char *const beside[] = {"../classes.txt", "../obj.names"};
    char path[MAX_PATH_BYTES];
    if (add_folder(found, folder, is_names_file, out))
        return 1;
    if (found->count)
        return 0;
    for (int i = 0; i < COUNT(beside); i++) {
        if (join_path(path, folder, beside[i]))
            return 1;
        if (is_regular_file(path) && is_names_file(path) && add_string(found, path))
            return 1;
    }
    return 0;
}

/* One list may go on where the other ends: labelImg adds to classes.txt as classes are met. */
static int check_agreement(const dn_names *a, const char *a_path, const dn_names *b, const char *b_path)
{
    for (int i = 0; i < a->count && i < b->count; i++)
        if (strcmp(a->items[i], b->items[i]))
            return fail("%s and %s disagree: class %d is \"%s\" in the first and \"%s\" in the second. If all labels "
                        "number the classes alike, give the right file with -names; otherwise renumber them first",
                        a_path, b_path, i, a->items[i], b->items[i]);
    if (a->count != b->count)
        warning("%s and %s disagree: they have %d and %d names, and the longer list is taken", a_path, b_path, a->count,
                b->count);
    return 0;
}

static int load_longest(dn_names *names, const string_list *paths)
{
    const char *source = NULL;
    for (int i = 0; i < paths->count; i++) {
        dn_names other;
        dn_error error;
        protect_input(paths->items[i]);
        if (dn_names_load(&other, paths->items[i], 1, NULL, &error))
            return fail("%s", error.message);
        int failed = source ? check_agreement(names, source, &other, paths->items[i]) : 0;
        if (other.count > names->count) {
            dn_names_free(names);
            *names = other;
            source = paths->items[i];
        } else {
            dn_names_free(&other);
        }
        if (failed)
            return 1;
    }
    if (source)
        print_line(stdout, "The class names are those of %s", source);
    return 0;
}

int load_dataset_names(dn_names *names, const char *given, const char *folder, const char *out)
{
    string_list paths = {0};
    if (given && (has_extension(given, ".yaml") || has_extension(given, ".yml")))
        return fail("-names %s: this is YAML, not a list of names; write one name on each line of a text file", given);
    int failed = given ? add_string(&paths, given) : find_names_files(&paths, folder, out);
    if (!failed)
        failed = load_longest(names, &paths);
    free_strings(&paths);
    return failed;
}
