/* Renders the names that the library's own font lacks. The system's fonts are listed when the first such name is drawn,
 * and a font stays loaded only if it has a glyph that was needed. Fonts and rendered names last until the
 * program ends. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../system/mutex.h"
#include "font.h"

#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_assert(condition) ((void)0)
#include "stb_truetype.h"

enum { MAX_FONTS = 32, MAX_FONT_MIB = 512 };

typedef struct rendered_name {
    char *name;       /* a copy */
    int height;       /* in pixels */
    int is_missing;   /* no font has one of its glyphs */
    dn_glyphs glyphs; /* at that height */
} rendered_name;

static struct {
    stbtt_fontinfo loaded[MAX_FONTS]; /* in the order in which they are tried */
    int count;                        /* of those */
    string_list files;                /* the system's font files, the most suitable first */
    int has_listed;                   /* `files` is complete */
    rendered_name *names;             /* each at its latest height */
    int name_count;                   /* of those */
} fonts;

static mutex fonts_guard = MUTEX_INITIALIZER; /* held while a drawing looks a name up */

/* -- Finding a font -- */

/* Loads the first font of a file into the next free place, without counting it. Returns whether it is a font. */
static int open_font(const char *path)
{
    char *bytes;
    size_t size;
    if (fonts.count == MAX_FONTS || read_whole_file(path, MAX_FONT_MIB, &bytes, &size))
        return 0;
    const unsigned char *data = (const unsigned char *)bytes;
    int offset = size > 256 ? stbtt_GetFontOffsetForIndex(data, 0) : -1;
    int is_whole = offset >= 0 && (size_t)offset + 12 < size;
    /* stb_truetype trusts its file, so at least the tables must lie inside it. */
    for (size_t i = 0, tables = is_whole ? ttUSHORT((stbtt_uint8 *)bytes + offset + 4) : 0; is_whole && i < tables;
         i++) {
        size_t entry = (size_t)offset + 12 + 16 * i;
        is_whole =
            entry + 16 <= size &&
            (uint64_t)ttULONG((stbtt_uint8 *)bytes + entry + 8) + ttULONG((stbtt_uint8 *)bytes + entry + 12) <= size;
    }
    if (is_whole && stbtt_InitFont(&fonts.loaded[fonts.count], data, offset))
        return 1;
    free(bytes);
    return 0;
}

int prefer_font(const char *path)
{
    if (!path)
        return 0;
    protect_input(path);
    if (!is_regular_file(path) || !open_font(path))
        return fail("-font %s: this is no whole TrueType or OpenType font; give a .ttf, .ttc or .otf file", path);
    fonts.count++;
    return 0;
}

static int is_font_file(const char *path)
{
    static const char *const extensions[] = {".ttf", ".ttc", ".otf", NULL};
    return has_any_extension(path, extensions) && file_exists(path);
}

/* Lower is better: first the plain sans-serif fonts that most systems have, and last the styled ones. */
static int rank_of(const char *path)
{
    static const char *const usual[] = {"dejavusans.", "notosans-regular", "segoeui.", "arial.", "arial unicode", NULL};
    static const char *const styled[] = {"bold", "italic", "oblique", "light", "thin",   "black", "medium",
                                         "mono", "serif",  "cond",    "emoji", "resort", NULL};
    char name[128];
    snprintf(name, sizeof name, "%s", file_name(path));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (has_any_phrase(name, styled))
        return 3;
    return has_any_phrase(name, usual) ? 0 : strstr(name, "sans") ? 1 : 2;
}

static int compare_fonts(const void *first, const void *second)
{
    const char *a = *(char *const *)first, *b = *(char *const *)second;
    return rank_of(a) != rank_of(b) ? rank_of(a) - rank_of(b) : strcmp(a, b);
}

static void list_system_fonts(void)
{
    /* An environment variable, or NULL for the root, and a folder below it. */
    static const char *const places[][2] = {{NULL, "/usr/share/fonts"},
                                            {NULL, "/usr/local/share/fonts"},
                                            {"HOME", "/.fonts"},
                                            {"HOME", "/.local/share/fonts"},
                                            {NULL, "/Library/Fonts"},
                                            {NULL, "/System/Library/Fonts"},
                                            {"HOME", "/Library/Fonts"},
                                            {"WINDIR", "\\Fonts"},
                                            {"LOCALAPPDATA", "\\Microsoft\\Windows\\Fonts"}};
    char folder[MAX_PATH_BYTES];
    for (int i = 0; i < COUNT(places); i++) {
        const char *base = places[i][0] ? getenv(places[i][0]) : "";
        snprintf(folder, sizeof folder, "%s%s", base ? base : "", places[i][1]);
        if (base && is_folder(folder))
            add_folder(&fonts.files, folder, is_font_file, NULL);
    }
    if (fonts.files.count)
        qsort(fonts.files.items, (size_t)fonts.files.count, sizeof *fonts.files.items, compare_fonts);
    fonts.has_listed = 1;
}

/* The first font that has a glyph for a code point, or NULL. */
static const stbtt_fontinfo *font_with(long code)
{
    for (int i = 0; i < fonts.count; i++)
        if (stbtt_FindGlyphIndex(&fonts.loaded[i], (int)code))
            return &fonts.loaded[i];
    if (!fonts.has_listed)
        list_system_fonts();
    for (int i = 0; i < fonts.files.count; i++) {
        if (!open_font(fonts.files.items[i]))
            continue;
        if (stbtt_FindGlyphIndex(&fonts.loaded[fonts.count], (int)code))
            return &fonts.loaded[fonts.count++];
        free(fonts.loaded[fonts.count].data);
    }
    return NULL;
}

/* -- Rendering -- */

/* Adds a glyph's ink to the line, with its origin at `pen` on the baseline. */
static void add_glyph(unsigned char *line, int width, int height, const stbtt_fontinfo *font, long code, float scale,
                      float pen)
{
    int left, top, columns, rows, baseline = (int)lrintf(.74f * (float)height);
    unsigned char *ink = stbtt_GetCodepointBitmapSubpixel(font, scale, scale, pen - floorf(pen), 0, (int)code, &columns,
                                                          &rows, &left, &top);
    for (int row = 0; ink && row < rows; row++)
        for (int column = 0; column < columns; column++) {
            int x = (int)pen + left + column, y = baseline + top + row;
            if (x < 0 || x >= width || y < 0 || y >= height)
                continue;
            /* Darker than its coverage, to match the weight of the library's strokes. */
            int sum = line[(size_t)y * width + x] + ink[row * columns + column] * 4 / 3;
            line[(size_t)y * width + x] = (unsigned char)(sum < 255 ? sum : 255);
        }
    stbtt_FreeBitmap(ink, NULL);
}

static void render(rendered_name *r)
{
    long codes[MAX_NAME_GLYPHS];
    const stbtt_fontinfo *chosen[MAX_NAME_GLYPHS];
    float scales[MAX_NAME_GLYPHS], pens[MAX_NAME_GLYPHS + 1] = {.14f * (float)r->height};
    int count = shape_name(codes, r->name);
    for (int i = 0; i < count; i++) {
        int advance, bearing;
        chosen[i] = font_with(codes[i]);
        if (!chosen[i]) {
            warning("no font here has U+%04lX of the name \"%s\"; install one, such as Noto, or give -font FILE",
                    codes[i], r->name);
            r->is_missing = 1;
            return;
        }
        scales[i] = stbtt_ScaleForMappingEmToPixels(chosen[i], .78f * (float)r->height);
        stbtt_GetCodepointHMetrics(chosen[i], (int)codes[i], &advance, &bearing);
        pens[i + 1] = pens[i] + scales[i] * (float)advance;
    }
    int width = (int)ceilf(pens[count]) + 1;
    unsigned char *line = calloc((size_t)width, (size_t)r->height);
    for (int i = 0; line && i < count; i++)
        add_glyph(line, width, r->height, chosen[i], codes[i], scales[i], pens[i]);
    r->glyphs = (dn_glyphs){line, width};
}

/* The entry of a name, which is added if it is new; NULL if memory runs out. */
static rendered_name *entry_of(const char *name)
{
    for (int i = 0; i < fonts.name_count; i++)
        if (!strcmp(fonts.names[i].name, name))
            return &fonts.names[i];
    rendered_name *names = grow_array(fonts.names, fonts.name_count, sizeof *names);
    if (!names)
        return NULL;
    fonts.names = names;
    char *copy = malloc(strlen(name) + 1);
    if (!copy)
        return NULL;
    names[fonts.name_count] = (rendered_name){.name = strcpy(copy, name)};
    return &names[fonts.name_count++];
}

/* A name's glyphs, until it is rendered at another height. Without a font for them, they have no coverage. */
static dn_glyphs glyphs_of(const char *name, int height)
{
    rendered_name *r = entry_of(name);
    if (!r || r->is_missing)
        return (dn_glyphs){NULL, 0};
    if (r->height != height) {
        free((void *)r->glyphs.coverage);
        r->glyphs = (dn_glyphs){NULL, 0};
        r->height = height;
        render(r);
    }
    return r->glyphs;
}

/* The library's `glyphs` hook. It lends a copy in `*user`, as other threads may draw the name at other heights. */
static int give_glyphs(void *user, const char *name, int height, dn_glyphs *glyphs)
{
    unsigned char **copy = user;
    free(*copy);
    lock(&fonts_guard);
    *glyphs = glyphs_of(name, height);
    size_t bytes = (size_t)glyphs->width * height;
    *copy = glyphs->coverage && bytes ? malloc(bytes) : NULL;
    glyphs->coverage = *copy ? memcpy(*copy, glyphs->coverage, bytes) : NULL;
    unlock(&fonts_guard);
    return *copy != NULL;
}

void draw_detections(dn_image *image, const dn_detections *found, dn_draw_options options)
{
    unsigned char *copy = NULL;
    options.glyphs = give_glyphs;
    options.user = &copy;
    dn_draw(image, found, &options, NULL);
    free(copy);
}
