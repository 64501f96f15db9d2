/* What a path is, and the files that a folder or a list stands for. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

int has_any_extension(const char *path, const char *const *extensions)
{
    while (*extensions && !has_extension(path, *extensions))
        extensions++;
    return *extensions != NULL;
}

/* Includes formats that cannot be decoded, so that such a file gets an error and is not skipped. */
int has_image_extension(const char *path)
{
    static const char *const extensions[] = {".jpg", ".jpeg", ".jfif", ".png",  ".bmp", ".gif",  ".tga", ".ppm",
                                             ".pgm", ".webp", ".heic", ".avif", ".tif", ".tiff", NULL};
    return has_any_extension(path, extensions);
}

int has_video_extension(const char *path)
{
    static const char *const extensions[] = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg",  ".mpeg", ".ts",
                                             ".mts", ".wmv", ".flv", ".ogv", ".3gp",  ".y4m", ".h264", NULL};
    return has_any_extension(path, extensions);
}

int is_video_input(const char *path)
{
    static const char *const only_read[] = {".m2ts", ".mjpeg", ".mjpg", ".264", ".h265", ".265", ".hevc", ".mxf",
                                            ".asf",  ".vob",   ".dav",  ".dv",  ".3g2",  ".f4v", ".ivf",  NULL};
    return has_video_extension(path) || has_any_extension(path, only_read);
}

int has_list_extension(const char *path) { return has_extension(path, ".txt") || has_extension(path, ".list"); }

const char *file_name(const char *path)
{
    for (const char *slash; (slash = strpbrk(path, "/\\")) != NULL;)
        path = slash + 1;
    return path;
}

int is_absolute_path(const char *path)
{
    return *path == '/' || (BACKSLASH_IS_SEPARATOR && (*path == '\\' || (*path && path[1] == ':')));
}

int join_path(char result[MAX_PATH_BYTES], const char *folder, const char *name)
{
    int last = *folder ? folder[strlen(folder) - 1] : '/';
    int has_separator = last == '/' || (last == '\\' && BACKSLASH_IS_SEPARATOR);
    int length = snprintf(result, MAX_PATH_BYTES, "%s%s%s", folder, has_separator ? "" : "/", name);
    if (length >= MAX_PATH_BYTES)
        return fail("%s: the path is too long", result);
    return 0;
}

void replace_extension(char result[MAX_PATH_BYTES], const char *path, const char *extension)
{
    const char *dot = strrchr(file_name(path), '.');
    snprintf(result, MAX_PATH_BYTES, "%.*s%s", dot ? (int)(dot - path) : (int)strlen(path), path, extension);
}

void *grow_array(void *items, int count, size_t item_bytes)
{
    if (count & (count - 1)) /* the capacity doubles at each power of two */
        return items;
    int fits = count < 1 << 30 && (size_t)count < SIZE_MAX / 4 / item_bytes;
    void *larger = fits ? realloc(items, item_bytes * (2 * (size_t)count + 1)) : NULL;
    if (!larger)
        fail("out of memory");
    return larger;
}

int add_string(string_list *list, const char *text)
{
    char **items = grow_array(list->items, list->count, sizeof *items);
    if (!items)
        return 1;
    list->items = items;
    char *copy = malloc(strlen(text) + 1);
    if (!copy)
        return fail("out of memory");
    list->items[list->count++] = strcpy(copy, text);
    return 0;
}

static int compare_strings(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

void sort_strings(char **items, int count)
{
    if (count)
        qsort(items, (size_t)count, sizeof *items, compare_strings);
}

/* The state of add_folder's breadth-first walk. */
typedef struct walk {
    string_list *strings;            /* receives the wanted files */
    const char *folder;              /* the folder that is being read */
    int (*wanted)(const char *path); /* chooses the files */
    string_list folders;             /* the queue of subfolders to read */
    string_list links;               /* the queue of links to folders, read once `folders` is done */
    string_list seen;                /* the resolved paths of the folders that were read, sorted */
} walk;

static int add_entry(void *context, const char *name)
{
    walk *w = context;
    char path[MAX_PATH_BYTES];
    if (join_path(path, w->folder, name))
        return 1;
    if (is_folder(path))
        return add_string(is_link(path) ? &w->links : &w->folders, path);
    return w->wanted(path) ? add_string(w->strings, path) : 0;
}

/* The files that a walk has found. */
typedef struct found_files {
    char **paths;     /* in the list of strings */
    char *is_drawing; /* for each path */
} found_files;

static void inspect_file(void *context, int index)
{
    found_files *files = context;
    files->is_drawing[index] = (char)is_drawing(files->paths[index]);
}

/* Removes the drawings from index `first` on, unless there is nothing else. Each file is opened, so all cores help. */
static int remove_drawings(string_list *strings, int first)
{
    int count = strings->count - first, kept = 0;
    found_files files = {strings->items + first, malloc((size_t)count)};
    if (!files.is_drawing)
        return fail("out of memory");
    run_in_parallel(count, inspect_file, &files);
    int has_others = memchr(files.is_drawing, 0, (size_t)count) != NULL;
    for (int i = 0; i < count; i++)
        if (has_others && files.is_drawing[i])
            free(files.paths[i]);
        else
            files.paths[kept++] = files.paths[i];
    strings->count = first + kept;
    free(files.is_drawing);
    return 0;
}

int lower_bound(const string_list *sorted, const char *text)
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

static int read_folder_once(walk *w, const char *folder)
{
    char path[MAX_PATH_BYTES];
    if (absolute_path(path, folder))
        return 1;
    int index = lower_bound(&w->seen, path), after = w->seen.count - index;
    if (after && !strcmp(w->seen.items[index], path))
        return 0;
    if (add_string(&w->seen, path))
        return 1;
    char **items = w->seen.items + index, *added = items[after];
    memmove(items + 1, items, sizeof *items * after);
    *items = added;
    w->folder = folder;
    return list_folder(folder, add_entry, w);
}

/* Each folder is read once, however many links lead to it. Links come after the real folders, and are taken in order,
 * so that a file is found under the same path on every machine. */
int add_folder(string_list *strings, const char *folder, int (*wanted)(const char *path), const char *excluded)
{
    walk w = {.strings = strings, .wanted = wanted};
    int first = strings->count, failed = read_folder_once(&w, folder);
    for (int folders = 0, links = 0, sorted = 0; folders < w.folders.count || links < w.links.count;) {
        if (folders == w.folders.count && links == sorted) {
            sorted = w.links.count;
            sort_strings(w.links.items + links, sorted - links);
        }
        const char *next = folders < w.folders.count ? w.folders.items[folders++] : w.links.items[links++];
        if (!excluded || !same_file(next, excluded))
            failed |= read_folder_once(&w, next);
    }
    if (strings->count > first) {
        failed |= remove_drawings(strings, first);
        sort_strings(strings->items + first, strings->count - first);
    }
    free_strings(&w.folders);
    free_strings(&w.links);
    free_strings(&w.seen);
    return failed;
}

int add_list(string_list *strings, const char *list)
{
    dn_dataset *dataset;
    dn_error error;
    protect_input(list);
    if (dn_dataset_load(&dataset, list, &(dn_dataset_options){.unlabelled = 1, .unchecked = 1}, &error))
        return fail("%s", error.message);
    int failed = 0;
    for (int i = 0; !failed && i < dn_dataset_count(dataset); i++)
        failed = add_string(strings, dn_dataset_sample(dataset, i)->path);
    dn_dataset_free(dataset);
    return failed;
}

void free_strings(string_list *strings)
{
    for (int i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (string_list){0};
}

const char *fix_slashes(char *path)
{
    char mended[MAX_PATH_BYTES];
    if (!strchr(path, '\\') || strlen(path) >= sizeof mended || file_exists(path))
        return path;
    for (char *c = strcpy(mended, path); (c = strchr(c, '\\')) != NULL;)
        *c = '/';
    return file_exists(mended) ? strcpy(path, mended) : path;
}

int has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    if (!dot)
        return 0;
    while (*extension && tolower((unsigned char)*dot) == *extension) {
        dot++;
        extension++;
    }
    return !*dot && !*extension;
}

const char *stem(const char *path, int *length)
{
    path = file_name(path);
    *length = (int)strcspn(path, ".");
    return path;
}

int file_exists(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (file)
        fclose(file);
    return file != NULL;
}

const char *parent_folder(char folder[MAX_PATH_BYTES], const char *path)
{
    snprintf(folder, MAX_PATH_BYTES, "%.*s", (int)(file_name(path) - path), path);
    return folder;
}
