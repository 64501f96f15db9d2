/* The files that detection writes for each image under the image's own name: its drawing and its labels. No two images
 * share such a file. */
#include <string.h>

#include "../../cli.h"

/* Joins the folder and an image's relative name, which cannot lead out of it, and makes the subfolders. */
static int make_path(char path[MAX_PATH_BYTES], const char *folder, const char *name)
{
    char parent[MAX_PATH_BYTES];
    if (join_path(path, folder, name + strspn(name, "/\\")))
        return 1;
    for (char *c = path + strlen(folder); *c; c++)
        if (*c == ':' || (c[0] == '.' && c[1] == '.' && (c[2] == '/' || c[2] == '\\')))
            *c = '_';
    parent_folder(parent, path);
    return is_folder(parent) ? 0 : make_folder(parent);
}

/* The image for which this run has written the file, if that is another than `image`; else NULL. */
static const char *other_source(const char *path, const char *image)
{
    const char *source = output_source(path);
    return source && !same_file(source, image) ? source : NULL;
}

int draw_into_folder(const frame *f, const char *folder, const char *name, existing_file policy)
{
    char first_choice[MAX_PATH_BYTES + 4], path[MAX_PATH_BYTES + 16];
    if (make_path(first_choice, folder, name))
        return 1;
    if (!can_save_image(first_choice))
        strcat(first_choice, ".jpg");
    const char *extension = strrchr(first_choice, '.');
    strcpy(path, first_choice);
    for (int copy = 2; other_source(path, f->path); copy++)
        snprintf(path, sizeof path, "%.*s_%d%s", (int)(extension - first_choice), first_choice, copy, extension);
    if (check_drawing_path(path, policy != REFUSE))
        return 1;
    if (policy == KEEP_A_COPY && is_regular_file(path) && !is_drawing(path) && keep_foreign_file(path))
        return 1;
    return save_drawing(&f->image, path) || register_output(path, f->path);
}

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
    if (check_output(path))
        return 1;
    if (!overwrite && is_regular_file(path) && !output_source(path))
        return fail("%s exists, and is kept; add -overwrite to replace it", path);
    return write_labels(path, f) || register_output(path, f->path);
}

int label_into_folder(const frame *f, const char *folder, const char *name, int overwrite)
{
    char image_there[MAX_PATH_BYTES], path[MAX_PATH_BYTES], current[MAX_PATH_BYTES];
    if (make_path(image_there, folder, name))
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
