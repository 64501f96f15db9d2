/* The model that -teacher names, and which of the dataset's classes each of its own is. */
#include <stdlib.h>

#include "../../cli.h"

enum { GPU_BATCH = 32 };

static int find_name(const dn_names *names, int count, const char *name)
{
    for (int i = 0; i < count && i < names->count; i++)
        if (!dn_edit_distance(names->items[i], name))
            return i;
    return -1;
}

/* Classes match by name. Where both have as many, the rest match by number, as "motorbike" and "motorcycle" do. */
static int match_classes(teacher *t, const project *p)
{
    const dn_names *names = &t->model.names;
    const int count = dn_net_info(t->model.net)->classes;
    t->classes = malloc(sizeof *t->classes * (size_t)count);
    if (!t->classes)
        return fail("out of memory");
    for (int c = 0; c < count; c++)
        t->classes[c] = c < names->count ? find_name(&p->names, p->classes, names->items[c]) : -1;
    for (int c = 0; c < p->classes; c++) {
        if (find_name(names, count, p->names.items[c]) >= 0)
            continue;
        if (count != p->classes || t->classes[c] >= 0)
            return fail(
                "%s has no class named %s, so it cannot teach this dataset; if it knows that class, put a .names "
                "file with the dataset's spelling beside it",
                p->args->teacher, p->names.items[c]);
        t->classes[c] = c;
    }
    return 0;
}

int open_teacher(teacher *t, const project *p, const dn_options *student)
{
    char *operands[] = {(char *)p->args->teacher, (char *)p->args->teacher_weights};
    if (!p->args->teacher)
        return p->args->teacher_weights ? fail("-teacher_weights needs -teacher, with their cfg") : 0;
    t->args = *p->args;
    t->args.width = t->args.height = t->args.gpu_memory = 0;
    t->args.names = NULL;
    t->model.args = &t->args;
    if (find_model_files(&t->args.model, operands, operands[1] ? 2 : 1))
        return 1;
    if (!t->args.model.weights && !t->args.model.is_onnx)
        return fail("%s is a cfg of layers; give its weights with -teacher_weights", p->args->teacher);
    const int batch = student->backend && !p->args->gpu_memory ? GPU_BATCH : 1;
    return load_network(&t->model.net, &t->args, (dn_options){.batch = batch}) || check_takes_images(t->model.net) ||
           find_class_names(&t->model, NULL) || match_classes(t, p);
}

void close_teacher(teacher *t)
{
    close_detector(&t->model);
    free(t->classes);
}
