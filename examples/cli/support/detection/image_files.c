/* The files that detection writes for each image under the image's own name: its drawing, its crops and its
 * labels. No two images share such a file. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

enum { LONG_PATH_BYTES = 3 * MAX_PATH_BYTES }; /* for a path that is yet to be refused as too long */

/* -- Paths -- */

size_t common_folder_length(char *const *paths, int count)
{
    if (!count)
        return 0;
    size_t length = (size_t)(file_name(paths[0]) - paths[0]);
    for (int i = 1; i < count; i++)
        while (length && (strncmp(paths[0], paths[i], length) || !strchr("/\\", paths[0][length - 1])))
            length--;
    return length;
}

/* Joins the folder and an input's relative name, which cannot lead out of it. Tries to make the subfolders. */
static void join_name(char path[LONG_PATH_BYTES], const char *folder, const char *name)
{
    char parent[MAX_PATH_BYTES];
    const char *separator = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    snprintf(path, LONG_PATH_BYTES, "%.4096s%s%.4096s", folder, separator, name + strspn(name, "/\\"));
    for (char *c = path + strlen(folder); strlen(path) < MAX_PATH_BYTES && *c; c++)
        if (*c == ':' || (c[0] == '.' && c[1] == '.' && (c[2] == '/' || c[2] == '\\')))
            *c = '_';
    if (strlen(path) < MAX_PATH_BYTES && !is_folder(parent_folder(parent, path)))
        create_folders(parent);
}

/* Reports why join_name's path cannot be used, if it cannot. */
static int check_joined(const char *path)
{
    char parent[MAX_PATH_BYTES];
    if (strlen(path) > MAX_PATH_BYTES - 16) /* which leaves room for a number */
        return fail("%.200s...: the path is too long", path);
    return is_folder(parent_folder(parent, path)) ? 0 : make_folder(parent);
}

/* The input for which this run has written the file, if that is another than `input`; else NULL. */
static const char *other_source(const char *path, const char *input)
{
    const char *source = output_source(path);
    return source && strcmp(source, input) && !same_file(source, input) ? source : NULL;
}

/* Gives `wanted`, or if this run has written that for another input, NAME_2.EXTENSION and so on. */
static void find_free_path(char path[MAX_PATH_BYTES], const char *wanted, const char *input)
{
    const char *extension = strrchr(wanted, '.');
    strcpy(path, wanted);
    for (int copy = 2; other_source(path, input); copy++)
        snprintf(path, MAX_PATH_BYTES, "%.*s_%d%s", (int)(extension - wanted), wanted, copy, extension);
}

int path_in_folder(char path[MAX_PATH_BYTES], const char *folder, const char *name, const char *source)
{
    char wanted[LONG_PATH_BYTES];
    join_name(wanted, folder, name);
    if (check_joined(wanted))
        return 1;
    find_free_path(path, wanted, source);
    return 0;
}

static int choose_path(char path[MAX_PATH_BYTES], const encoded_image *encoded, const frame *f)
{
    if (!encoded->path)
        return fail("out of memory"), 1;
    if ((*encoded->error || strlen(encoded->path) > MAX_PATH_BYTES - 16) && check_joined(encoded->path))
        return 1;
    find_free_path(path, encoded->path, f->path);
    return 0;
}

int check_replaceable(const char *path, int overwrite)
{
    if (check_output(path))
        return 1;
    if (!overwrite && is_regular_file(path) && !output_source(path))
        return fail("%s exists, and is kept; add -overwrite to replace it", path);
    return 0;
}

/* -- Drawings -- */

void encode_drawing(frame *f, const char *folder, const char *name)
{
    char path[LONG_PATH_BYTES];
    join_name(path, folder, name);
    if (!can_save_image(path))
        strcat(path, ".jpg");
    encode_image(&f->drawing, &f->image, path, 1);
}

int commit_drawing(frame *f, existing_file policy)
{
    char path[MAX_PATH_BYTES];
    if (choose_path(path, &f->drawing, f) || check_drawing_path(path, policy != REFUSE))
        return 1;
    if (policy == KEEP_A_COPY && is_regular_file(path) && !is_drawing(path) && keep_foreign_file(path))
        return 1;
    return commit_image(&f->drawing, path) || register_output(path, f->path);
}

/* -- Crops -- */

/* Makes a class's name fit to be a folder's on any system: not hidden, and without separators or control codes. */
static void name_class_folder(char folder[128], const char *name)
{
    size_t length = strlen(name);
    while (length > 127 || (name[length] & 0xc0) == 0x80) /* cut between two UTF-8 characters */
        length--;
    snprintf(folder, 128, "%.*s", length ? (int)length : 1, length ? name : "_");
    for (char *c = folder; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("/\\:*?\"<>|\x7f", *c) || (*c == '.' && (c == folder || !c[1])))
            *c = '_';
}

/* A video's name keeps its extension, and is followed by the frame's number, so no other input's crop has the name. */
static void name_crop(char path[LONG_PATH_BYTES], const frame *f, const detector *d, const char *name, int index)
{
    char class_folder[128], stem[MAX_PATH_BYTES], in_folder[2 * MAX_PATH_BYTES];
    name_class_folder(class_folder, d->names.items[f->found.items[index].class_id]);
    if (f->number)
        snprintf(stem, sizeof stem, "%s_%08lld", name, f->number);
    else
        replace_extension(stem, name, "");
    snprintf(in_folder, sizeof in_folder, "%s/%s_%d.jpg", class_folder, stem + strspn(stem, "/\\"), f->crop_count + 1);
    join_name(path, d->args->crops_dir, in_folder);
}

void encode_crops(frame *f, const detector *d, const char *name)
{
    f->crops = malloc(sizeof *f->crops * ((size_t)f->found.count + 1));
    for (int i = 0; f->crops && i < f->found.count; i++) {
        char path[LONG_PATH_BYTES];
        dn_box box = enclosing_box(&f->found.items[i], &f->image);
        dn_image crop = dn_image_crop(&f->image, dn_box_pixels(box, f->image.width, f->image.height));
        if (!is_shown(&d->names, f->found.items[i].class_id))
            continue;
        if (!crop.pixels) /* the box lies outside the image, and keeps its number with the nearest pixel */
            crop = dn_image_crop(&f->image,
                                 (dn_rect){(int)(fminf(fmaxf(box.x, 0), 1) * (float)(f->image.width - 1)),
                                           (int)(fminf(fmaxf(box.y, 0), 1) * (float)(f->image.height - 1)), 1, 1});
        name_crop(path, f, d, name, i);
        encode_image(&f->crops[f->crop_count++], &crop, path, 0);
    }
}

/* Those of a video are not registered, so that memory does not grow with its length. */
int commit_crops(frame *f, int overwrite)
{
    if (!f->crops)
        return fail("out of memory");
    for (int i = 0; i < f->crop_count; i++) {
        char path[MAX_PATH_BYTES];
        if (choose_path(path, &f->crops[i], f) || check_replaceable(path, overwrite) ||
            commit_image(&f->crops[i], path) || (!f->number && register_output(path, f->path)))
            return 1;
    }
    return 0;
}

/* -- Labels -- */

/* dn_label_path, which also finds a labels/ tree if the `images` folder is the working directory or lies above it. */
static int find_label_path(char path[MAX_PATH_BYTES], const char *image)
{
    char beside[MAX_PATH_BYTES], directory[MAX_PATH_BYTES], absolute[2 * MAX_PATH_BYTES], in_tree[MAX_PATH_BYTES];
    int exists = dn_label_path(path, MAX_PATH_BYTES, image);
    replace_extension(beside, image, ".txt");
    if (exists != 0 || strcmp(path, beside) || is_absolute_path(image) || absolute_path(directory, "."))
        return exists;
    while (!strncmp(image, "./", 2))
        image += 2;
    snprintf(absolute, sizeof absolute, "%s/%s", directory, image);
    replace_extension(beside, absolute, ".txt");
    int exists_in_tree = dn_label_path(in_tree, sizeof in_tree, absolute);
    if (exists_in_tree < 0 || !strcmp(in_tree, beside))
        return exists;
    strcpy(path, in_tree);
    return exists_in_tree;
}

static int write_new_labels(const frame *f, const char *path, int overwrite)
{
    const char *other = other_source(path, f->path);
    if (other)
        return fail("%s: its label file would be %s, which holds the labels of %s; rename one of the images", f->path,
                    path, other);
    return check_replaceable(path, overwrite) || write_labels(path, f) || register_output(path, f->path);
}

int label_into_folder(const frame *f, const char *folder, const char *name, int overwrite)
{
    char image_there[LONG_PATH_BYTES], path[MAX_PATH_BYTES], current[MAX_PATH_BYTES];
    join_name(image_there, folder, name);
    if (check_joined(image_there))
        return 1;
    replace_extension(path, image_there, ".txt");
    int is_beside_image = same_file(image_there, f->path);
    if (is_beside_image && find_label_path(current, f->path) == 1 && !same_file(current, path))
        return fail("%s would hide the labels in %s; to replace those, use -save_labels -overwrite", path, current);
    return write_new_labels(f, path, overwrite);
}

int label_in_dataset(const frame *f, int overwrite)
{
    char path[MAX_PATH_BYTES], parent[MAX_PATH_BYTES];
    if (find_label_path(path, f->path) < 0)
        return fail("%.200s...: the path is too long", f->path);
    parent_folder(parent, path);
    if (*parent && !is_folder(parent) && make_folder(parent))
        return 1;
    return write_new_labels(f, path, overwrite);
}
