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

/* Darknet's guides put the names file beside the folder of the images. */
static int add_names_beside(string_list *found, const char *folder)
{
    static const char *const beside[] = {"../classes.txt", "../obj.names"};
    char path[MAX_PATH_BYTES];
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

/* Loads the longest of files that agree, and sets `source` to its path. */
static int load_longest(dn_names *names, const string_list *paths, const char **source)
{
    for (int i = 0; i < paths->count; i++) {
        dn_names other;
        dn_error error;
        protect_input(paths->items[i]);
        if (dn_names_load(&other, paths->items[i], 1, NULL, &error))
            return fail("%s", error.message);
        int failed = *source ? check_agreement(names, *source, &other, paths->items[i]) : 0;
        if (other.count > names->count) {
            dn_names_free(names);
            *names = other;
            *source = paths->items[i];
        } else {
            dn_names_free(&other);
        }
        if (failed)
            return 1;
    }
    if (*source)
        print_line(stdout, "The class names are those of %s", *source);
    return 0;
}

static int has_same_names(const dn_names *names, const char *path)
{
    dn_names other;
    if (dn_names_load(&other, path, 1, NULL, NULL))
        return 0;
    int is_same = other.count == names->count;
    for (int i = 0; is_same && i < names->count; i++)
        is_same = !strcmp(names->items[i], other.items[i]);
    dn_names_free(&other);
    return is_same;
}

/* Whether a YAML file has no key `names`, or has these names after it in their order. It is not parsed any further. */
static int yaml_has_names(const dn_names *names, const char *path)
{
    dn_lines lines;
    int has_key = 0, matched = 0;
    if (dn_lines_load(&lines, path, NULL, NULL))
        return 1;
    for (int i = 0; i < lines.count; i++) {
        const char *rest = lines.items[i];
        if (!strncmp(rest, "names:", 6)) {
            has_key = 1;
            rest += 6;
        }
        while (has_key && matched < names->count && (rest = strstr(rest, names->items[matched])) != NULL)
            rest += strlen(names->items[matched++]);
    }
    dn_lines_free(&lines);
    return !has_key || matched == names->count;
}

static void warn_of_disagreement(const char *source, const char *other)
{
    warning("%s and %s disagree about the class names, and the first is taken; if that is wrong, give -names", source,
            other);
}

/* Files beside the folder may be another dataset's, and data.yaml is not parsed, so these only get a warning. */
static int compare_other_sources(const dn_names *names, const char *source, const char *folder)
{
    static const char *const yaml_files[] = {"data.yaml", "../data.yaml"};
    char path[MAX_PATH_BYTES];
    string_list beside = {0};
    int failed = add_names_beside(&beside, folder);
    for (int i = 0; i < beside.count; i++)
        if (!has_same_names(names, beside.items[i]))
            warn_of_disagreement(source, beside.items[i]);
    free_strings(&beside);
    for (int i = 0; i < COUNT(yaml_files) && !failed; i++) {
        failed = join_path(path, folder, yaml_files[i]);
        if (!failed && !yaml_has_names(names, path))
            warn_of_disagreement(source, path);
    }
    return failed;
}

int load_dataset_names(dn_names *names, const char *given, const char *folder, const char *out)
{
    string_list paths = {0};
    if (given && (has_extension(given, ".yaml") || has_extension(given, ".yml")))
        return fail("-names %s: this is YAML, not a list of names; write one name on each line of a text file", given);
    const char *source = NULL;
    int failed = given ? add_string(&paths, given) : add_folder(&paths, folder, is_names_file, out);
    if (!failed && !paths.count)
        failed = add_names_beside(&paths, folder);
    if (!failed)
        failed = load_longest(names, &paths, &source);
    if (!failed && source && !given)
        failed = compare_other_sources(names, source, folder);
    free_strings(&paths);
    return failed;
}
