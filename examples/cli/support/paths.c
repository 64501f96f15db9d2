/* What a path is, and the files that a folder or a list stands for. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

int has_any_extension(const char *path, const char *const *extensions)
{
    while (*extensions && !has_extension(path, *extensions))
        extensions++;
    return *extensions != NULL;
}

/* With formats that cannot be read, so that such a file gets an error and is not passed over. */
int is_picture(const char *path)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".jfif", ".png",  ".bmp", ".gif",  ".tga", ".ppm",
                                             ".pgm", ".webp", ".heic", ".avif", ".tif", ".tiff", NULL};
    return has_any_extension(path, extensions);
}

int is_video(const char *path)
{
    static const char *const extensions[] = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg",  ".mpeg", ".ts",
                                             ".mts", ".wmv", ".flv", ".ogv", ".3gp",  ".y4m", ".h264", NULL};
    return has_any_extension(path, extensions);
}

int is_list(const char *path) { return has_extension(path, ".txt") || has_extension(path, ".list"); }

const char *file_name(const char *path)
{
    for (const char *slash; (slash = strpbrk(path, "/\\")) != NULL;)
        path = slash + 1;
    return path;
}

int join_path(char result[MAX_PATH_BYTES], const char *folder, const char *name)
{
    int last = *folder ? folder[strlen(folder) - 1] : '/';
    int is_parted = last == '/' || (last == '\\' && BACKSLASH_PARTS_FOLDERS);
    int length = snprintf(result, MAX_PATH_BYTES, "%s%s%s", folder, is_parted ? "" : "/", name);
    return length >= MAX_PATH_BYTES && fail("%s: the path is too long", result);
}

void sibling(char result[MAX_PATH_BYTES], const char *path, const char *extension)
{
    const char *dot = strrchr(file_name(path), '.');
    snprintf(result, MAX_PATH_BYTES, "%.*s%s", dot ? (int)(dot - path) : (int)strlen(path), path, extension);
}

int add_string(string_list *set, const char *text)
{
    int is_full = !(set->count & (set->count - 1)); /* the room doubles at each power of two */
    char **items = is_full ? realloc(set->items, sizeof *items * (2 * (size_t)set->count + 1)) : set->items;
    char *copy = items ? malloc(strlen(text) + 1) : NULL;
    set->items = items ? items : set->items;
    if (!copy)
        return fail("out of memory");
    set->items[set->count++] = strcpy(copy, text);
    return 0;
}

static int compare_strings(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

void sort_strings(char **items, int count)
{
    if (count)
        qsort(items, (size_t)count, sizeof *items, compare_strings);
}

typedef struct walk {
    string_list *set;
    const char *folder; /* the one being read */
    int (*wanted)(const char *path);
    string_list folders, links; /* that were found, and wait for their turn */
    string_list seen;           /* the true paths of those that were read, sorted */
    string_list drawings;       /* wanted files that the command itself has drawn */
} walk;

static int add_entry(void *context, const char *name)
{
    walk *w = context;
    char path[MAX_PATH_BYTES];
    if (join_path(path, w->folder, name))
        return 1;
    if (is_folder(path))
        return add_string(is_link(path) ? &w->links : &w->folders, path);
    if (!w->wanted(path))
        return 0;
    return add_string(is_drawing(path) ? &w->drawings : w->set, path);
}

/* The first place in a sorted list whose item does not come before the text. */
static int place_of(const string_list *sorted, const char *text)
{
    int low = 0;
    for (int high = sorted->count; low < high;) {
        int middle = low + (high - low) / 2;
        if (strcmp(sorted->items[middle], text) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int read_once(walk *w, const char *folder)
{
    char path[MAX_PATH_BYTES];
    if (absolute_path(path, folder))
        return 1;
    int place = place_of(&w->seen, path), after = w->seen.count - place;
    if (after && !strcmp(w->seen.items[place], path))
        return 0;
    if (add_string(&w->seen, path))
        return 1;
    char **items = w->seen.items + place, *added = items[after];
    memmove(items + 1, items, sizeof *items * after);
    *items = added;
    w->folder = folder;
    return list_folder(folder, add_entry, w);
}

/* Each folder is read once, however many links lead to it. Links wait for the true folders, and are taken in order, so
 * that a file is found under the same path on every machine. */
int add_folder(string_list *set, const char *folder, int (*wanted)(const char *path), const char *but)
{
    walk w = {.set = set, .wanted = wanted};
    int first = set->count, failed = read_once(&w, folder);
    for (int folders = 0, links = 0, sorted = 0; folders < w.folders.count || links < w.links.count;) {
        if (folders == w.folders.count && links == sorted) {
            sorted = w.links.count;
            sort_strings(w.links.items + links, sorted - links);
        }
        const char *next = folders < w.folders.count ? w.folders.items[folders++] : w.links.items[links++];
        failed |= !(but && same_file(next, but)) && read_once(&w, next);
    }
    if (set->count == first)
        for (int i = 0; i < w.drawings.count; i++)
            failed |= add_string(set, w.drawings.items[i]);
    if (set->count > first)
        sort_strings(set->items + first, set->count - first);
    free_strings(&w.folders);
    free_strings(&w.links);
    free_strings(&w.seen);
    free_strings(&w.drawings);
    return failed;
}

int add_list(string_list *set, const char *list)
{
    dn_dataset *dataset;
    dn_error error;
    protect_input(list);
    int failed = dn_dataset_load(&dataset, list, &(dn_dataset_options){.unlabelled = 1, .unchecked = 1}, &error) &&
                 fail("%s", error.message);
    for (int i = 0; !failed && i < dn_dataset_count(dataset); i++)
        failed = add_string(set, dn_dataset_sample(dataset, i)->path);
    dn_dataset_free(dataset);
    return failed;
}

void free_strings(string_list *set)
{
    for (int i = 0; i < set->count; i++)
        free(set->items[i]);
    free(set->items);
    *set = (string_list){0};
}

const char *mend_slashes(char *path)
{
    char mended[MAX_PATH_BYTES];
    if (!strchr(path, '\\') || strlen(path) >= sizeof mended || file_exists(path))
        return path;
    for (char *c = strcpy(mended, path); (c = strchr(c, '\\')) != NULL;)
        *c = '/';
    return file_exists(mended) ? strcpy(path, mended) : path;
}
