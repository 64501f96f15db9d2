/* Reads a dataset's JSON and XML files, whichever formats they have. */
#include <stdlib.h>

#include "annotations.h"

static int read_files(annotations *a, const string_list *files)
{
    for (int i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        protect_input(path);
        if (has_extension(path, ".xml") ? read_voc_file(a, path) : read_json_file(a, path))
            return 1;
    }
    if (!a->mistakes)
        return a->file_count ? make_samples(a) : 0;
    print_findings(a->dataset->findings);
    if (a->mistakes > 1)
        return fail("%s (the first of %d mistakes)", a->first_mistake, a->mistakes);
    return fail("%s", a->first_mistake);
}

int read_annotation_files(source_dataset *d, const string_list *files)
{
    annotations a = {.dataset = d, .images = calloc((size_t)d->images.paths.count + 1, sizeof *a.images)};
    d->format = IMAGE_ANNOTATIONS;
    int failed = a.images ? read_files(&a, files) : fail("out of memory");
    free(a.images);
    free(a.objects);
    free_class_table(&a.classes);
    return failed;
}
