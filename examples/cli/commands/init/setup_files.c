/* The files that `darknet init` writes. All are drafts until the last is complete, so a failure leaves an earlier
 * set-up as it was. A hidden manifest holds their checksums, by which a later init tells them from the user's work. */
#include <inttypes.h>
#include <string.h>

#include "init.h"

static const char manifest_name[] = ".darknet-init";
static const char *const default_names[SETUP_FILES] = {"train.txt", "valid.txt", "test.txt",         "pictures.txt",
                                                       "obj.names", "obj.cfg",   "backbone.weights", "obj.data"};

enum { ENTRY_BYTES = 96 };

int open_setup_files(setup_files *files, const char *folder, int overwrite)
{
    char manifest[MAX_PATH_BYTES];
    if (make_folder(folder) || absolute_path(files->folder, folder))
        return 1;
    for (int i = 0; i < SETUP_FILES; i++) {
        if (join_path(files->paths[i], files->folder, default_names[i]))
            return 1;
        if (i != IMAGES && !overwrite && file_exists(files->paths[i]))
            return fail("%s exists; give -out another folder, or add -overwrite", files->paths[i]);
    }
    if (join_path(manifest, files->folder, manifest_name))
        return 1;
    if (is_regular_file(manifest))
        return read_lines(&files->manifest, manifest);
    files->lacks_manifest = is_written_by_init(files->paths[DATA]);
    return 0;
}

/* The manifest's line for the file `path`, if it had the contents of the file `contents`. */
static void format_entry(char entry[ENTRY_BYTES], const char *path, const char *contents)
{
    snprintf(entry, ENTRY_BYTES, "%016" PRIx64 " %.64s", checksum_file(contents), file_name(path));
}

static int has_entry(const setup_files *files, const char *entry)
{
    for (int i = 0; i < files->manifest.count; i++)
        if (!strcmp(files->manifest.items[i], entry))
            return 1;
    return 0;
}

int is_users_file(const setup_files *files, const char *path)
{
    char entry[ENTRY_BYTES];
    format_entry(entry, path, path);
    return is_regular_file(path) && !has_entry(files, entry);
}

/* Without a manifest, an earlier set-up would stay under the names that train commands use, and be trained on in place
 * of the new one. So its files are replaced, and copies are kept in case they were edited. */
static int must_stay(const setup_files *files, const char *path)
{
    return find_input(path) || (!files->lacks_manifest && is_users_file(files, path));
}

/* Copies each file of a set-up without a manifest that is about to be replaced or removed. */
static int keep_unrecorded_files(const setup_files *files, const int is_needed[SETUP_FILES])
{
    for (int i = 0; i < SETUP_FILES; i++) {
        int is_replaced = *files->drafts[i].path != 0, is_removed = i <= TEST && !is_needed[i];
        if ((is_replaced || is_removed) && is_regular_file(files->paths[i]) && !must_stay(files, files->paths[i]) &&
            keep_foreign_file(files->paths[i]))
            return 1;
    }
    return 0;
}

int begin_setup_file(setup_files *files, setup_file which)
{
    char path[MAX_PATH_BYTES];
    dn_error error;
    /* A file that stays may be read-only, or a link into another folder, so its draft is that of a free name. */
    strcpy(path, files->paths[which]);
    for (int number = 1; must_stay(files, path); number++)
        numbered_path(path, files->paths[which], number);
    if (dn_draft_begin(&files->drafts[which], path, &error))
        return fail("%s", error.message);
    return 0;
}

FILE *open_setup_file(setup_files *files, setup_file which)
{
    if (begin_setup_file(files, which))
        return NULL;
    FILE *file = fopen(files->drafts[which].path, "wb");
    if (!file)
        fail_to_write(files->paths[which]);
    return file;
}

void choose_setup_path(setup_files *files, setup_file which)
{
    char path[MAX_PATH_BYTES], *default_path = files->paths[which];
    int number = 0;
    strcpy(path, default_path);
    while (must_stay(files, path) && !same_contents(path, files->drafts[which].path))
        numbered_path(path, default_path, ++number);
    if (number)
        warning("%s is kept, as %s; the new one is %s", default_path,
                is_users_file(files, default_path) ? "it was edited, or init did not write it" : "it is an input",
                file_name(path));
    strcpy(default_path, path);
}

/* Entries of earlier set-ups stay, so the manifest is true of each file whether or not its draft is then committed. */
static int write_manifest(const setup_files *files)
{
    char path[MAX_PATH_BYTES], entry[ENTRY_BYTES];
    output_file out;
    if (join_path(path, files->folder, manifest_name) || open_output(&out, path))
        return 1;
    for (int i = 0; i < files->manifest.count; i++)
        fprintf(out.file, "%s\n", files->manifest.items[i]);
    for (int i = 0; i < SETUP_FILES; i++) {
        format_entry(entry, files->paths[i], files->drafts[i].path);
        if (*files->drafts[i].path && !has_entry(files, entry))
            fprintf(out.file, "%s\n", entry);
    }
    return close_output(&out);
}

int commit_setup_files(setup_files *files)
{
    dn_error error;
    /* A file that already has the new contents is left alone, and stays the user's if it was. */
    int is_needed[SETUP_FILES];
    for (int i = 0; i < SETUP_FILES; i++) {
        is_needed[i] = *files->drafts[i].path != 0;
        if (is_needed[i] && same_contents(files->paths[i], files->drafts[i].path)) {
            dn_draft_discard(&files->drafts[i]);
            *files->drafts[i].path = 0;
        }
    }
    if (files->lacks_manifest && keep_unrecorded_files(files, is_needed))
        return 1;
    if (write_manifest(files))
        return 1;
    for (int i = 0; i < SETUP_FILES; i++) {
        if (*files->drafts[i].path && dn_draft_commit(&files->drafts[i], &error))
            return fail("%s", error.message);
        if (i <= TEST && !is_needed[i] && is_regular_file(files->paths[i]) && !must_stay(files, files->paths[i]))
            remove(files->paths[i]);
    }
    return 0;
}

void close_setup_files(setup_files *files)
{
    for (int i = 0; i < SETUP_FILES; i++)
        dn_draft_discard(&files->drafts[i]);
    dn_lines_free(&files->manifest);
}

static const char *neighbour(char result[RUN_PATH_BYTES], const char *path, const char *name)
{
    snprintf(result, RUN_PATH_BYTES, "%.*s%s", (int)(file_name(path) - path), path, name);
    return result;
}

/* Without a manifest, the list of all images marks the folder of a set-up. */
int is_written_by_init(const char *path)
{
    char other[RUN_PATH_BYTES];
    dn_lines manifest = {0};
    if (!is_regular_file(neighbour(other, path, manifest_name)))
        return is_regular_file(neighbour(other, path, default_names[IMAGES])) &&
               is_regular_file(neighbour(other, path, default_names[DATA]));
    int is_listed = 0, failed = read_lines(&manifest, other);
    for (int i = 0; !failed && i < manifest.count; i++) /* by name alone, as it may have been edited since */
        is_listed |= strchr(manifest.items[i], ' ') && !strcmp(strchr(manifest.items[i], ' ') + 1, file_name(path));
    dn_lines_free(&manifest);
    return is_listed;
}
