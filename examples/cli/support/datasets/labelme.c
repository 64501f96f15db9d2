/* LabelMe: a JSON file for each image, with its shapes. Those with one label and one group_id are parts of
 * one object. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

#ifdef DARKNET_CJSON

typedef struct labelme_shape {
    const char *label; /* the class's name */
    double group;      /* `group_id`, or NaN */
    int index;         /* its place in the file */
    object object;     /* without its image and its class */
} labelme_shape;

/* Returns whether the points are all pairs of numbers. A circle has its centre, and then a point on its edge. */
static int read_points(bounds *box, const cJSON *points, int is_circle)
{
    *box = no_bounds;
    for (const cJSON *point = cJSON_IsArray(points) ? points->child : NULL; point; point = point->next) {
        double x = json_number(cJSON_GetArrayItem(point, 0)), y = json_number(cJSON_GetArrayItem(point, 1));
        if (isnan(x + y))
            return 0;
        if (is_circle && has_points(*box)) {
            double radius = hypot(x - box->left, y - box->top);
            *box = (bounds){box->left - radius, box->top - radius, box->left + radius, box->top + radius};
            return 1;
        }
        add_point(box, x, y);
    }
    return cJSON_IsArray(points);
}

static object_shape shape_named(const char *type)
{
    if (same_letters(type, "rectangle") || same_letters(type, "mask"))
        return BOX_SHAPE;
    if (same_letters(type, "rotation") || same_letters(type, "oriented_rectangle"))
        return ROTATED_SHAPE;
    return same_letters(type, "point") || same_letters(type, "points") ? KEYPOINT_SHAPE : POLYGON_SHAPE;
}

static int add_shape(labelme_file *labelme, json_file *json, const cJSON *entry)
{
    char buffer[32];
    const char *label = json_text(json_member(entry, "label"), buffer);
    const char *type = cJSON_GetStringValue(json_member(entry, "shape_type"));
    int is_difficult = json_flag(entry, "difficult") || json_flag(json_member(entry, "flags"), "difficult");
    labelme_shape shape = {.group = json_number(json_member(entry, "group_id")), .index = labelme->labels.count};
    shape.object = (object){.area = -1, .kind = is_difficult ? DIFFICULT_OBJECT : ORDINARY_OBJECT};
    shape.object.shape = shape_named(type ? type : "polygon");
    if (!label || !*label ||
        !read_points(&shape.object.box, json_member(entry, "points"), type && same_letters(type, "circle")))
        return add_mistake(json->annotations, json->path, line_at(json, json->value_start),
                           "a shape needs a label, and points as [[x, y], [x, y]]; mend or remove it");
    if (!strcmp(label, "__ignore__") || !strcmp(label, "_background_"))
        return 0;
    labelme_shape *shapes = grow_array(labelme->shapes, shape.index, sizeof shape);
    if (shapes)
        labelme->shapes = shapes;
    if (!shapes || add_string(&labelme->labels, label))
        return 1;
    shape.label = labelme->labels.items[shape.index];
    shapes[shape.index] = shape;
    return 0;
}

int visit_labelme(labelme_file *labelme, json_file *json, const char *key, const cJSON *value)
{
    if (same_letters(key, "shapes")) {
        labelme->has_shapes |= !value;
        return value && labelme->has_shapes ? add_shape(labelme, json, value) : 0;
    }
    if (same_letters(key, "imagePath") && cJSON_IsString(value))
        snprintf(labelme->image_path, sizeof labelme->image_path, "%s", value->valuestring);
    if (same_letters(key, "imageWidth"))
        labelme->size.width = json_number(value);
    if (same_letters(key, "imageHeight"))
        labelme->size.height = json_number(value);
    return 0;
}

/* Shapes without a group come first, in the file's order. The others are sorted by group and by label. */
static int compare_shapes(const void *first, const void *second)
{
    const labelme_shape *a = first, *b = second;
    if (isnan(a->group) || isnan(b->group))
        return isnan(a->group) && isnan(b->group) ? a->index - b->index : isnan(a->group) ? -1 : 1;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return strcmp(a->label, b->label);
}

int finish_labelme(labelme_file *labelme, json_file *json)
{
    annotations *a = json->annotations;
    const int first = a->object_count, count = labelme->labels.count;
    if (!labelme->has_shapes)
        return 0;
    if (count)
        qsort(labelme->shapes, (size_t)count, sizeof *labelme->shapes, compare_shapes);
    for (int i = 0; i < count;) {
        const labelme_shape *shape = &labelme->shapes[i];
        object o = shape->object;
        for (i++; i < count && !compare_shapes(shape, &labelme->shapes[i]); i++)
            if (has_points(labelme->shapes[i].object.box)) {
                add_point(&o.box, labelme->shapes[i].object.box.left, labelme->shapes[i].object.box.top);
                add_point(&o.box, labelme->shapes[i].object.box.right, labelme->shapes[i].object.box.bottom);
            }
        if (!(o.box.left < o.box.right && o.box.top < o.box.bottom)) {
            a->skipped_shapes++;
            continue;
        }
        o.class_id = class_id_of(&a->classes, shape->label, 0, json->path);
        if (o.class_id < 0 || add_object(a, o))
            return 1;
    }
    finish_image_file(a, json->path, labelme->image_path, labelme->size, first);
    return 0;
}

void free_labelme(labelme_file *labelme)
{
    free(labelme->shapes);
    free_strings(&labelme->labels);
}

#endif
