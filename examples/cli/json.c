/* Darknet's -out result.json, down to its blanks, but always valid. */
#include <string.h>

#include "cli.h"

/* The length of the well-formed UTF-8 sequence that starts with a byte above 127, or 0. */
static int utf8_length(const unsigned char *s)
{
    int length = *s >= 0xf5 ? 0 : *s >= 0xf0 ? 4 : *s >= 0xe0 ? 3 : *s >= 0xc2 ? 2 : 0;
    int least = *s == 0xe0 ? 0xa0 : *s == 0xf0 ? 0x90 : 0x80, most = *s == 0xed ? 0x9f : *s == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < length; i++, least = 0x80, most = 0xbf)
        if (s[i] < least || s[i] > most)
            return 0;
    return length;
}

/* Bytes that are not UTF-8 are taken as Latin-1. */
static void json_string(FILE *file, const char *text)
{
    fputc('"', file);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        int length = *c < 127 ? *c >= ' ' : utf8_length(c);
        if (*c == '"' || *c == '\\')
            fputc('\\', file);
        if (length)
            c += fwrite(c, 1, (size_t)length, file) ? length - 1 : 0;
        else
            fprintf(file, "\\u%04x", *c);
    }
    fputc('"', file);
}

void json_begin(FILE *file) { fputs("[\n", file); }
void json_end(FILE *file) { fputs("\n]", file); }

/* As in Darknet, scores up to 0.005 are left out, whatever the threshold. */
void json_frame(FILE *file, int number, const char *path, const dn_detections *found, const dn_names *names)
{
    fprintf(file, "%s{\n \"frame_id\":%d, \n \"filename\":", number > 1 ? ", \n" : "", number);
    json_string(file, path);
    fputs(", \n \"objects\": [ \n", file);
    for (int i = 0, written = 0; i < found->count; i++) {
        dn_detection d = found->items[i];
        if (d.score <= .005f || !strncmp(names->items[d.class_id], "dont_show", 9))
            continue;
        fprintf(file, "%s  {\"class_id\":%d, \"name\":", written++ ? ", \n" : "", d.class_id);
        json_string(file, names->items[d.class_id]);
        fprintf(file,
                ", \"relative_coordinates\":{\"center_x\":%f, \"center_y\":%f, \"width\":%f, \"height\":%f}, "
                "\"confidence\":%f}",
                d.box.x, d.box.y, d.box.width, d.box.height, d.score);
    }
    fputs("\n ] \n}", file);
}
