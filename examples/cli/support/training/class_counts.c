/* Counts the classes of a dataset that has no cfg to give their number. */
#include <stdlib.h>

#include "../../cli.h"

enum { MAX_CLASSES = 1000000 };

int check_class_count(const dn_data *data, const char *data_path)
{
    if (data->classes > MAX_CLASSES)
        return fail("%s: classes=%d is over the limit of %d", data_path, data->classes, MAX_CLASSES);
    return 0;
}

int check_class_ids(const dn_dataset *dataset)
{
    const dn_sample *sample;
    for (int i = 0; (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (int j = 0; j < sample->count; j++)
            if (sample->labels[j].class_id >= MAX_CLASSES)
                return fail("%s: it has a label of class %d, and the limit is %d; number the classes from 0",
                            sample->path, sample->labels[j].class_id, MAX_CLASSES - 1);
    return 0;
}

int classes_in(const dn_dataset *dataset)
{
    const dn_sample *sample;
    int classes = 0;
    for (int i = 0; (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (int j = 0; j < sample->count; j++)
            if (sample->labels[j].class_id >= classes)
                classes = sample->labels[j].class_id + 1;
    return classes;
}

int *count_by_class(const dn_dataset *dataset, int classes)
{
    const dn_sample *sample;
    int *counts = calloc((size_t)classes + 1, sizeof *counts);
    for (int i = 0; counts && (sample = dn_dataset_sample(dataset, i)) != NULL; i++)
        for (int j = 0; j < sample->count; j++)
            counts[sample->labels[j].class_id]++;
    return counts;
}
