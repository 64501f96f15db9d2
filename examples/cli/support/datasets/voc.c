/* Pascal VOC: an XML file for each image, parsed with expat. Besides <bndbox>, an object may have roLabelImg's
 * <robndbox>, CVAT's rotation or a <polygon>. An object's <part>s are no objects. The XML of LabelMe's web tool, which
 * CVAT also writes, has <polygon> or <segm>, and keeps objects that were <deleted>. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "annotations.h"

#ifndef DARKNET_EXPAT
int read_voc_file(annotations *a, const char *path)
{
    (void)a;
    return fail("%s: this build cannot read XML; install expat (the package libexpat1-dev), and build again", path);
}
#else
#include <expat.h>

enum { MAX_XML_MIB = 64, MAX_DEPTH = 32, TAG_BYTES = 32 };

/* The numbers of an object, by the paths of their elements below <object>. */
enum { XMIN, YMIN, XMAX, YMAX, CENTRE_X, CENTRE_Y, WIDTH, HEIGHT, ANGLE, DEGREES, NUMBERS };
static const char *const number_paths[] = {"bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax",   "robndbox/cx",
                                           "robndbox/cy", "robndbox/w",  "robndbox/h",  "robndbox/angle"};

typedef struct voc_object {
    char name[MAX_PATH_BYTES]; /* of its class */
    double numbers[NUMBERS];   /* NaN for those that are not given */
    bounds polygon;            /* of its corners so far */
    double corner_x;           /* of the corner whose y comes next */
    int is_difficult;          /* <difficult> */
    int is_deleted;            /* <deleted> */
    int is_empty;              /* none of its elements has text */
    int is_in_rotation;        /* the last <attribute> is named rotation */
    int has_mistake;           /* one has been added for it */
    long line;                 /* of its start */
} voc_object;

typedef struct voc_file {
    annotations *annotations;             /* receives what is read */
    const char *path;                     /* of the file */
    XML_Parser parser;                    /* reads it */
    char tags[MAX_DEPTH * TAG_BYTES + 1]; /* the path of the open element, such as /annotation/size/width */
    int depth;                            /* the number of open elements */
    char text[MAX_PATH_BYTES];            /* the text since the last tag, cut to this size */
    size_t text_length;                   /* in bytes */
    char image_name[MAX_PATH_BYTES];      /* <filename> */
    annotated_image size;                 /* <size> */
    voc_object object;                    /* the open <object> */
    int is_voc;                           /* the root is <annotation> */
    int is_stopped, has_failed;           /* parsing was ended on purpose; and that with a reported error */
} voc_file;

static long current_line(const voc_file *v) { return (long)XML_GetCurrentLineNumber(v->parser); }

static void stop_parsing(voc_file *v)
{
    v->is_stopped = 1;
    XML_StopParser(v->parser, XML_FALSE);
}

static void refuse(voc_file *v, const char *cause)
{
    add_mistake(v->annotations, v->path, current_line(v), "%s", cause);
    stop_parsing(v);
}

/* -- Objects -- */

static void start_object(voc_file *v)
{
    v->object = (voc_object){.polygon = no_bounds, .is_empty = 1, .line = current_line(v)};
    for (int i = 0; i < NUMBERS; i++)
        v->object.numbers[i] = NAN;
}

static double read_number(voc_file *v)
{
    double number = number_in_text(v->text);
    if (isnan(number) && !v->object.has_mistake++)
        add_mistake(v->annotations, v->path, current_line(v), "<%s> holds \"%.40s\", which is no number; give pixels",
                    strrchr(v->tags, '/') + 1, v->text);
    return number;
}

static int is_true(const char *text) { return number_in_text(text) > 0 || same_letters(text, "true"); }

/* Takes the text of an element at this path below <object>. */
static void read_object_element(voc_file *v, const char *path)
{
    voc_object *o = &v->object;
    const char *tag = file_name(path);
    o->is_empty &= !*v->text;
    for (int i = 0; i < COUNT(number_paths); i++)
        if (!strcmp(path, number_paths[i]) ||
            (!strncmp(path, "segm/box/", 9) && !strcmp(tag, file_name(number_paths[i]))))
            o->numbers[i] = read_number(v);
    if (!strcmp(path, "name"))
        strcpy(o->name, v->text);
    else if (!strcmp(path, "difficult"))
        o->is_difficult = is_true(v->text);
    else if (!strcmp(path, "deleted"))
        o->is_deleted = is_true(v->text);
    else if (!strcmp(path, "attributes/attribute/name"))
        o->is_in_rotation = same_letters(v->text, "rotation");
    else if (!strcmp(path, "attributes/attribute/value") && o->is_in_rotation)
        o->numbers[DEGREES] = read_number(v);
    else if (!strncmp(path, "polygon/", 8) && *tag == 'x') /* <x1> and <y1>, or <x> and <y> in a <pt> */
        o->corner_x = read_number(v);
    else if (!strncmp(path, "polygon/", 8) && *tag == 'y')
        add_point(&o->polygon, o->corner_x, read_number(v));
}

/* Returns whether the object has a box. */
static int shape_object(object *o, const voc_object *given)
{
    const double *n = given->numbers;
    o->box = no_bounds;
    if (!isnan(n[CENTRE_X] + n[CENTRE_Y] + n[WIDTH] + n[HEIGHT] + n[ANGLE])) {
        add_point(&o->box, n[CENTRE_X] - n[WIDTH] / 2, n[CENTRE_Y] - n[HEIGHT] / 2);
        add_point(&o->box, n[CENTRE_X] + n[WIDTH] / 2, n[CENTRE_Y] + n[HEIGHT] / 2);
        o->box = rotated_bounds(o->box, n[ANGLE]);
        o->shape = ROTATED_SHAPE;
    } else if (!isnan(n[XMIN] + n[YMIN] + n[XMAX] + n[YMAX])) {
        add_point(&o->box, n[XMIN], n[YMIN]);
        add_point(&o->box, n[XMAX], n[YMAX]);
        o->shape = fabs(n[DEGREES]) > 0 ? ROTATED_SHAPE : BOX_SHAPE;
        if (o->shape == ROTATED_SHAPE)
            o->box = rotated_bounds(o->box, n[DEGREES] * atan(1) / 45);
        else
            o->counts_from_1 = n[XMIN] == floor(n[XMIN]) && n[YMIN] == floor(n[YMIN]);
    } else {
        o->box = given->polygon;
        o->shape = POLYGON_SHAPE;
    }
    return has_points(o->box);
}

static void finish_object(voc_file *v)
{
    object o = {.area = -1, .kind = v->object.is_difficult ? DIFFICULT_OBJECT : ORDINARY_OBJECT};
    if (v->object.has_mistake || v->object.is_deleted || v->object.is_empty)
        return;
    if (!*v->object.name || !shape_object(&o, &v->object)) {
        add_mistake(v->annotations, v->path, v->object.line,
                    "an object needs a <name>, and a <bndbox> with xmin, ymin, xmax and ymax; mend or remove it");
        return;
    }
    o.class_id = class_id_of(&v->annotations->classes, v->object.name, 0, v->path);
    v->has_failed = o.class_id < 0 || add_object(v->annotations, o);
    if (v->has_failed)
        stop_parsing(v);
}

/* -- expat's handlers -- */

static void XMLCALL start_element(void *user, const XML_Char *name, const XML_Char **attributes)
{
    voc_file *v = user;
    (void)attributes;
    if (v->is_stopped)
        return;
    if (v->depth++ == MAX_DEPTH) {
        refuse(v, "its elements are nested over 32 deep, which is the limit");
        return;
    }
    char *tag = v->tags + strlen(v->tags);
    snprintf(tag, TAG_BYTES, "/%s", name);
    for (; *tag; tag++)
        *tag = (char)(*tag >= 'A' && *tag <= 'Z' ? *tag - 'A' + 'a' : *tag);
    v->text_length = 0;
    v->is_voc |= !strcmp(v->tags, "/annotation");
    if (!v->is_voc)
        stop_parsing(v);
    if (!strcmp(v->tags, "/annotation/object"))
        start_object(v);
}

static void XMLCALL add_text(void *user, const XML_Char *text, int length)
{
    voc_file *v = user;
    for (int i = 0; i < length && v->text_length < sizeof v->text - 1; i++)
        if (v->text_length || (unsigned char)text[i] > ' ')
            v->text[v->text_length++] = text[i];
}

static void XMLCALL end_element(void *user, const XML_Char *name)
{
    static const char object_path[] = "/annotation/object/";
    voc_file *v = user;
    (void)name;
    if (v->is_stopped)
        return;
    while (v->text_length && (unsigned char)v->text[v->text_length - 1] <= ' ')
        v->text_length--;
    v->text[v->text_length] = 0;
    if (!strncmp(v->tags, object_path, sizeof object_path - 1))
        read_object_element(v, v->tags + sizeof object_path - 1);
    else if (!strcmp(v->tags, "/annotation/object"))
        finish_object(v);
    else if (!strcmp(v->tags, "/annotation/filename"))
        strcpy(v->image_name, v->text);
    else if (!strcmp(v->tags, "/annotation/size/width"))
        v->size.width = number_in_text(v->text);
    else if (!strcmp(v->tags, "/annotation/size/height"))
        v->size.height = number_in_text(v->text);
    *strrchr(v->tags, '/') = 0;
    v->depth--;
    v->text_length = 0;
}

/* Entities can only be declared in a DOCTYPE. Without a handler for them, expat opens no other file either. */
static void XMLCALL start_doctype(void *user, const XML_Char *name, const XML_Char *system_id,
                                  const XML_Char *public_id, int has_declarations)
{
    (void)name;
    (void)public_id;
    if (has_declarations || system_id)
        refuse(user, "its DOCTYPE may declare entities, which are not read; remove the DOCTYPE");
}

/* expat knows UTF-8, UTF-16 and Latin-1. Of the other encodings, nearly all agree with ASCII. */
static int XMLCALL read_ascii_only(void *user, const XML_Char *name, XML_Encoding *encoding)
{
    (void)user;
    (void)name;
    for (int byte = 0; byte < 256; byte++)
        encoding->map[byte] = byte < 128 ? byte : -1;
    return XML_STATUS_OK;
}

/* -- The file -- */

static const char *advice_for(const voc_file *v, const char *text, size_t size)
{
    XML_Index at = XML_GetCurrentByteIndex(v->parser);
    int byte = at >= 0 && (size_t)at < size ? (unsigned char)text[at] : 0;
    switch (XML_GetErrorCode(v->parser)) {
    case XML_ERROR_NO_ELEMENTS:
    case XML_ERROR_UNCLOSED_TOKEN:
    case XML_ERROR_PARTIAL_CHAR: return "it is empty or cut short, so copy it again";
    case XML_ERROR_INCORRECT_ENCODING: return "save it as UTF-8, and make its first line say so";
    case XML_ERROR_MISPLACED_XML_PI: return "remove all that stands before <?xml";
    case XML_ERROR_INVALID_TOKEN:
        if (byte > 127 || memchr(text, 0, size))
            return "its encoding is not known, or its quotes are not plain, so save it as UTF-8";
        return "in a name or a path, write & as &amp; and < as &lt;";
    default: return "mend it, or export it again";
    }
}

/* Returns whether the file is VOC, and was read to its end. */
static int parse(voc_file *v, const char *text, size_t size)
{
    XML_SetUserData(v->parser, v);
    XML_SetElementHandler(v->parser, start_element, end_element);
    XML_SetCharacterDataHandler(v->parser, add_text);
    XML_SetStartDoctypeDeclHandler(v->parser, start_doctype);
    XML_SetUnknownEncodingHandler(v->parser, read_ascii_only, NULL);
    if (XML_Parse(v->parser, text, (int)size, 1) == XML_STATUS_OK)
        return !v->is_stopped;
    if (!v->is_stopped)
        add_mistake(v->annotations, v->path, current_line(v), "this is not valid XML: %s; %s",
                    XML_ErrorString(XML_GetErrorCode(v->parser)), advice_for(v, text, size));
    return 0;
}

int read_voc_file(annotations *a, const char *path)
{
    char *text;
    size_t size;
    int first = a->object_count;
    if (read_whole_file(path, MAX_XML_MIB, &text, &size))
        return 1;
    voc_file v = {.annotations = a, .path = path, .parser = XML_ParserCreate(NULL)};
    size_t blanks = strspn(text, " \t\r\n"); /* XML allows none before its declaration, but templates leave them */
    if (strncmp(text + blanks, "<?xml", 5))
        blanks = 0;
    if (!v.parser)
        v.has_failed = fail("out of memory");
    else if (parse(&v, text + blanks, size - blanks))
        finish_image_file(a, path, v.image_name, v.size, first);
    XML_ParserFree(v.parser);
    free(text);
    return v.has_failed;
}

#endif
