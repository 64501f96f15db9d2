/* COCO JSON: arrays of images, categories and annotations, in any order, which refer to each other by id. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

#ifdef DARKNET_CJSON

/* Each of these starts with its id, by which compare_ids sorts and finds them. */
typedef struct coco_image {
    uint64_t id;
    const char *name;     /* `file_name` */
    double width, height; /* NaN if they are not given */
    int image;            /* in the dataset's index; negative if this file does not describe it */
} coco_image;

typedef struct coco_category {
    uint64_t id;
    const char *name, *parent; /* `name` and `supercategory` */
    double rank;               /* its id if that is a number, and otherwise its place */
    int is_used;               /* an annotation has it */
    int class_id;              /* in the class table */
} coco_category;

typedef struct coco_object {
    uint64_t image_id, category_id;
    const char *place; /* in the file's text */
    object object;     /* without its image and its class */
} coco_object;

/* An id may be a number, that number in a string, or any other string. Returns 0 for anything else. */
static uint64_t id_of(const cJSON *entry, const char *key)
{
    const cJSON *id = json_member(entry, key);
    double number = json_number(id) + 0.; /* -0 becomes 0 */
    if (!isnan(number) && (!cJSON_IsString(id) || fabs(number) < 1e15))
        return checksum_bytes(CHECKSUM_START, &number, sizeof number);
    return cJSON_IsString(id) ? checksum_bytes(CHECKSUM_START, id->valuestring, strlen(id->valuestring) + 1) : 0;
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int reject_entry(json_file *json, const char *text)
{
    return add_mistake(json->annotations, json->path, line_at(json, json->value_start), "%s", text);
}

/* Keeps a copy of a text, or of "" for NULL. Returns NULL if memory runs out. */
static const char *keep_text(coco_file *coco, const char *text)
{
    return add_string(&coco->texts, text ? text : "") ? NULL : coco->texts.items[coco->texts.count - 1];
}

/* -- The entries -- */

static int add_image(coco_file *coco, const cJSON *entry)
{
    const char *name = cJSON_GetStringValue(json_member(entry, "file_name"));
    if (!name) /* as in LVIS */
        name = cJSON_GetStringValue(json_member(entry, "coco_url"));
    coco_image *images = grow_array(coco->images, coco->image_count, sizeof *images);
    if (!images)
        return 1;
    coco->images = images;
    images[coco->image_count] =
        (coco_image){id_of(entry, "id"), keep_text(coco, name), json_number(json_member(entry, "width")),
                     json_number(json_member(entry, "height")), NO_IMAGE};
    return !images[coco->image_count++].name;
}

static int add_category(coco_file *coco, const cJSON *entry)
{
    char buffer[32];
    double number = json_number(json_member(entry, "id"));
    coco_category *categories = grow_array(coco->categories, coco->category_count, sizeof *categories);
    if (!categories)
        return 1;
    coco->categories = categories;
    coco_category *category = &categories[coco->category_count];
    *category = (coco_category){.id = id_of(entry, "id"), .rank = isnan(number) ? coco->category_count : number};
    category->name = keep_text(coco, json_text(json_member(entry, "name"), buffer));
    category->parent = keep_text(coco, cJSON_GetStringValue(json_member(entry, "supercategory")));
    coco->category_count++;
    return !category->name || !category->parent;
}

/* Adds the points of an array of x and y, or with a stride of 3, of those with a visibility above 0. */
static void add_points(bounds *box, const cJSON *array, int stride)
{
    double values[3] = {0, 0, 1};
    int count = 0;
    for (const cJSON *item = cJSON_IsArray(array) ? array->child : NULL; item; item = item->next) {
        values[count++ % stride] = json_number(item);
        if (count % stride == 0 && values[2] > 0 && !isnan(values[0] + values[1]))
            add_point(box, values[0], values[1]);
    }
}

/* Converters write null, [] or zeros for a box that they have not computed. */
static int is_absent(const cJSON *bbox)
{
    int is_empty = !bbox || cJSON_IsNull(bbox) || cJSON_IsArray(bbox);
    for (const cJSON *item = is_empty && bbox ? bbox->child : NULL; item; item = item->next)
        is_empty &= json_number(item) == 0;
    return is_empty;
}

/* Reads `bbox`, or without one, the polygons or the keypoints. Returns whether there is a box. */
static int read_box(object *o, const cJSON *entry)
{
    const cJSON *bbox = json_member(entry, "bbox"), *polygons = json_member(entry, "segmentation");
    double v[4], degrees = json_number(json_member(json_member(entry, "attributes"), "rotation")); /* CVAT's */
    o->box = no_bounds;
    if (!is_absent(bbox)) {
        for (int i = 0; i < 4; i++)
            v[i] = json_number(cJSON_GetArrayItem(bbox, i));
        if (!cJSON_IsArray(bbox) || cJSON_GetArraySize(bbox) != 4 || isnan(v[0] + v[1] + v[2] + v[3]))
            return 0;
        add_point(&o->box, v[0], v[1]);
        add_point(&o->box, v[0] + v[2], v[1] + v[3]);
        if (fabs(degrees) > 0) {
            o->box = rotated_bounds(o->box, degrees * atan(1) / 45);
            o->shape = ROTATED_SHAPE;
        }
        return 1;
    }
    add_points(&o->box, polygons, 2);
    for (const cJSON *polygon = cJSON_IsArray(polygons) ? polygons->child : NULL; polygon; polygon = polygon->next)
        add_points(&o->box, polygon, 2);
    o->shape = has_points(o->box) ? POLYGON_SHAPE : KEYPOINT_SHAPE;
    if (o->shape == KEYPOINT_SHAPE)
        add_points(&o->box, json_member(entry, "keypoints"), 3);
    if (!has_points(o->box) && cJSON_GetArraySize(bbox) == 4) { /* it is skipped later, for having no area */
        add_point(&o->box, 0, 0);
        o->shape = BOX_SHAPE;
    }
    return has_points(o->box);
}

static int add_annotation(coco_file *coco, json_file *json, const cJSON *entry)
{
    double area = json_number(json_member(entry, "area"));
    coco_object o = {id_of(entry, "image_id"),
                     id_of(entry, "category_id"),
                     json->value_start,
                     {.area = area > 0 && area < 1e30 ? (float)area : -1,
                      .kind = json_flag(entry, "iscrowd") ? CROWD_OBJECT : ORDINARY_OBJECT}};
    if (json_member(entry, "caption") || json_member(entry, "segments_info") || !coco->has_annotations) {
        coco->other_annotations++;
        return 0;
    }
    if (!o.image_id || !o.category_id)
        return reject_entry(json, "an annotation lacks its image_id or its category_id; give both");
    if (!read_box(&o.object, entry))
        return reject_entry(json, "an annotation has no usable box; give its bbox as [left, top, width, height]");
    coco_object *objects = grow_array(coco->objects, coco->object_count, sizeof o);
    if (!objects)
        return 1;
    coco->objects = objects;
    objects[coco->object_count++] = o;
    return 0;
}

int visit_coco(coco_file *coco, json_file *json, const char *key, const cJSON *value)
{
    if (same_letters(key, "images")) {
        coco->has_images |= !value;
        return value ? add_image(coco, value) : 0;
    }
    if (same_letters(key, "annotations")) {
        coco->has_annotations |= !value;
        return value ? add_annotation(coco, json, value) : 0;
    }
    return value && same_letters(key, "categories") ? add_category(coco, value) : 0;
}

/* -- Joining them -- */

/* Sorts entries by their ids, and adds a mistake if one lacks its id or shares it. */
static void sort_by_id(json_file *json, void *entries, int count, size_t size, const char *array)
{
    if (count)
        qsort(entries, (size_t)count, size, compare_ids);
    for (int i = 0; i < count; i++) {
        const void *entry = (const char *)entries + i * size;
        if (!*(const uint64_t *)entry || (i && !compare_ids((const char *)entry - size, entry))) {
            add_mistake(json->annotations, json->path, 0, "one of its %s has no id, or another's; give each its own",
                        array);
            return;
        }
    }
}

/* Gives this file the images that no earlier file describes, and returns their number. All get the part of its name. */
static int claim_images(coco_file *coco, json_file *json)
{
    char topic[TOPIC_BYTES];
    annotations *a = json->annotations;
    const image_stem name = stem_of(json->path, 0);
    const char *other = NULL;
    int part = part_named(name.text, name.length, topic), claimed = 0, repeated = 0;
    for (int i = 0; i < coco->image_count; i++) {
        coco_image *entry = &coco->images[i];
        int image = find_image(&a->dataset->images, entry->name, json->path);
        if (!check_found(a, image, json->path, *entry->name ? entry->name : "without a file_name"))
            continue;
        annotated_image *described = &a->images[image];
        int parts = described->parts | (part == NO_PART ? 0 : 1 << part);
        if (described->file == json->path) {
            add_mistake(a, json->path, 0, "two of its images lead to %s; list it once, or add the missing file",
                        a->dataset->images.paths.items[image]);
        } else if (described->file) {
            other = described->file;
            repeated++;
        } else {
            *described = (annotated_image){json->path, entry->width, entry->height, 0};
            entry->image = image;
            claimed++;
        }
        described->parts = parts;
    }
    if (repeated)
        add_finding(a->dataset->findings, "%s: %d of its images are in %s too, whose labels are taken for them",
                    json->path, repeated, file_name(other));
    return claimed;
}

/* Roboflow adds a parent of all classes, and LabelMe's converter a background. Neither has annotations. */
static int is_placeholder(const coco_file *coco, const coco_category *category)
{
    if (category->is_used || category->rank > 0)
        return 0;
    for (int i = 0; i < coco->category_count; i++)
        if (&coco->categories[i] != category && !strcmp(coco->categories[i].parent, category->name))
            return 1;
    return strstr(category->name, "_background_") || same_letters(category->name, "background");
}

static void *find_by_id(uint64_t id, const void *entries, int count, size_t size)
{
    return count ? bsearch(&id, entries, (size_t)count, size, compare_ids) : NULL;
}

static int name_classes(coco_file *coco, json_file *json)
{
    for (int i = 0; i < coco->object_count; i++) {
        const coco_object *o = &coco->objects[i];
        coco_category *category = find_by_id(o->category_id, coco->categories, coco->category_count, sizeof *category);
        if (category)
            category->is_used = 1;
    }
    for (int i = 0; i < coco->category_count; i++) {
        coco_category *category = &coco->categories[i];
        char number[32];
        snprintf(number, sizeof number, "%.15g", category->rank);
        if (is_placeholder(coco, category))
            continue;
        category->class_id = class_id_of(&json->annotations->classes, *category->name ? category->name : number,
                                         category->rank, json->path);
        if (category->class_id < 0)
            return 1;
    }
    return 0;
}

static int add_objects(coco_file *coco, json_file *json)
{
    annotations *a = json->annotations;
    for (int i = 0; i < coco->object_count; i++) {
        coco_object *o = &coco->objects[i];
        const coco_image *image = find_by_id(o->image_id, coco->images, coco->image_count, sizeof *image);
        const coco_category *category =
            find_by_id(o->category_id, coco->categories, coco->category_count, sizeof *category);
        if (!category)
            add_mistake(a, json->path, line_at(json, o->place),
                        "an annotation's category_id is not among the categories; add that category");
        if (!image) /* as in a file from which images were removed */
            add_finding(a->dataset->findings,
                        "%s:%ld: an annotation's image_id is not among the images, so it is skipped", json->path,
                        line_at(json, o->place));
        if (!category || !image || image->image < 0)
            continue;
        o->object.image = image->image;
        o->object.class_id = category->class_id;
        if (add_object(a, o->object))
            return 1;
    }
    return 0;
}

int finish_coco(coco_file *coco, json_file *json)
{
    annotations *a = json->annotations;
    int earlier_mistakes = a->mistakes;
    if (!coco->has_images || !coco->has_annotations || (coco->other_annotations && !coco->object_count))
        return 0;
    a->file_count++;
    a->dataset->format = COCO_JSON;
    sort_by_id(json, coco->images, coco->image_count, sizeof *coco->images, "images");
    sort_by_id(json, coco->categories, coco->category_count, sizeof *coco->categories, "categories");
    if (a->mistakes > earlier_mistakes || !claim_images(coco, json))
        return 0;
    return name_classes(coco, json) || add_objects(coco, json);
}

void free_coco(coco_file *coco)
{
    free(coco->images);
    free(coco->categories);
    free(coco->objects);
    free_strings(&coco->texts);
}

#endif
