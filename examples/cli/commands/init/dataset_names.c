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

/* Other tools' names for that file. It may also list the images with their labels, so its lines count too. */
static int is_likely_names_file(const char *path)
{
    static const char *const usual[] = {"labels.txt", "label_list.txt", "names.txt", "class_names.txt", "_classes.txt"};
    dn_lines lines;
    int is_usual = 0, is_likely = 1;
    for (int i = 0; i < COUNT(usual); i++)
        is_usual |= same_letters(file_name(path), usual[i]);
    if (!is_usual || !is_regular_file(path) || dn_lines_load(&lines, path, NULL, NULL))
        return 0;
    for (int i = 0; i < lines.count; i++)
        is_likely &= !strpbrk(lines.items[i], ".,");
    is_likely &= lines.count > 0 && *lines.items[0];
    dn_lines_free(&lines);
    return is_likely;
}

/* Darknet's guides put the names file beside the folder of the images. */
static int add_names_beside(string_list *found, const char *folder)
{
    static const char *const beside[] = {"../classes.txt", "../obj.names", "../data.yaml"};
    char path[MAX_PATH_BYTES];
    for (int i = 0; i < COUNT(beside); i++) {
        if (join_path(path, folder, beside[i]))
            return 1;
        if (is_regular_file(path) && (is_names_file(path) || is_data_yaml(path)) && add_string(found, path))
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
        if (load_names_file(&other, paths->items[i], 1))
            return 1;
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
    return 0;
}

/* A file that is not taken may be another dataset's, so it only gets a warning. */
static void compare_with(const dn_names *names, const char *source, const char *path)
{
    dn_names other;
    if (load_names_file(&other, path, 1))
        return;
    int is_same = other.count == names->count;
    for (int i = 0; is_same && i < names->count; i++)
        is_same = !strcmp(names->items[i], other.items[i]);
    if (!is_same)
        warning("%s and %s disagree about the class names, and the first is taken; if that is wrong, give -names",
                source, path);
    dn_names_free(&other);
}

/* A tool's list may lack a class that was typed in later. Then it gives no order. */
static int has_all_names(const dn_names *names, const dn_names *wanted)
{
    for (int i = 0; i < wanted->count; i++)
        if (find_name(names, wanted->items[i]) < 0)
            return 0;
    return 1;
}

static int adopt_files(source_dataset *d, const string_list *paths, const string_list *others, int other_count,
                       int is_given)
{
    dn_names names = {0};
    const char *source = NULL;
    int failed = load_longest(&names, paths, &source);
    if (!failed && (is_given || d->format == LABEL_FILES || has_all_names(&names, &d->names))) {
        print_line(stdout, "The class names are those of %s", source);
        for (const string_list *list = others; list < others + other_count; list++)
            for (int i = 0; i < list->count; i++)
                compare_with(&names, source, list->items[i]);
        failed = adopt_names(d, &names, source);
    }
    dn_names_free(&names);
    return failed;
}

/* The names of a data.yaml that has given the split stand, but a names file in its dataset may disagree. */
static int compare_with_yaml(const source_dataset *d, const char *out)
{
    string_list found = {0};
    int failed = add_folder(&found, d->folder, is_names_file, out);
    for (int i = 0; i < found.count; i++)
        compare_with(&d->names, d->path, found.items[i]);
    free_strings(&found);
    return failed;
}

/* The names come from the first of these that there is: the given file, the names files in the folder, its YAML files,
 * the files beside it, and for label files, a file such as labels.txt. */
int name_classes_of(source_dataset *d, const arguments *args, const char *out)
{
    enum { IN_FOLDER, YAML, BESIDE, LIKELY, PLACES };
    string_list found[PLACES] = {{0}};
    const char *given = args->names;
    int first = 0, failed;
    if (!given && (d->format == COCO_JSON || d->format == CLASS_FOLDERS))
        return 0;
    if (!given && has_yaml_extension(d->path))
        return is_folder(args->operands[0]) && compare_with_yaml(d, out);
    if (given)
        failed = add_string(&found[IN_FOLDER], given);
    else
        failed = add_folder(&found[IN_FOLDER], d->folder, is_names_file, out) ||
                 add_folder(&found[YAML], d->folder, is_data_yaml, out) || add_names_beside(&found[BESIDE], d->folder);
    while (first < LIKELY && !found[first].count)
        first++;
    if (!failed && first == LIKELY && d->format == LABEL_FILES)
        failed = add_folder(&found[LIKELY], d->folder, is_likely_names_file, out);
    if (!failed && found[first].count)
        failed = adopt_files(d, &found[first], &found[first + 1], PLACES - first - 1, given != NULL);
    for (int i = 0; i < PLACES; i++)
        free_strings(&found[i]);
    return failed;
}
