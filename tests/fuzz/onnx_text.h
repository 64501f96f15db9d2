/* Assembles an ONNX file from a short text, so that a change to one word gives another well-formed file.
 *
 *     opset 17                   the default
 *     in x 1 3 h w               a float input, with two dynamic axes
 *     meta stride 32             an entry of the metadata
 *     a,b = Split x [1,2] axis=1 a node
 *     out a b                    outputs without a shape
 *     shaped a 1 1 h w           an output with one
 *
 * An operand is a name; _ for none; a number or a [list] of them, which are floats if they have a point and else int64;
 * or a <shape> of weights, which are bytes after <u. An attribute is a number, a [list], a word, or a {name}, which is
 * a branch that gives that tensor. Any text gives some file. */
#ifndef TESTS_ONNX_TEXT_H
#define TESTS_ONNX_TEXT_H

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

enum { MOST_NUMBERS = 4096, MOST_WORDS = 24, ONNX_FLOAT = 1, ONNX_UINT8 = 2, ONNX_INT64 = 7 };

/* A protocol buffer that grows. The fields' numbers below are those of onnx.proto. */
typedef struct message {
    char *bytes;
    size_t count, room;
} message;

static void put_raw(message *m, const void *bytes, size_t count)
{
    if (m->count + count >= m->room) {
        char *larger = test_memory(m->room = 2 * (m->count + count) + 64);
        m->bytes = m->count ? memcpy(larger, m->bytes, m->count) : larger;
    }
    if (count)
        memcpy(m->bytes + m->count, bytes, count);
    m->count += count;
}

static void put_varint(message *m, uint64_t value)
{
    for (; value > 127; value >>= 7)
        put_raw(m, &(unsigned char){(unsigned char)(value | 128)}, 1);
    put_raw(m, &(unsigned char){(unsigned char)value}, 1);
}

static void put_int(message *m, unsigned field, int64_t value)
{
    put_varint(m, field << 3);
    put_varint(m, (uint64_t)value);
}

static void put_float(message *m, unsigned field, float value)
{
    put_varint(m, field << 3 | 5);
    put_raw(m, &value, sizeof value);
}

static void put_message(message *m, unsigned field, message part)
{
    put_varint(m, field << 3 | 2);
    put_varint(m, part.count);
    put_raw(m, part.bytes, part.count);
}

static void put_text(message *m, unsigned field, const char *text)
{
    put_message(m, field, (message){(char *)text, strlen(text), 0});
}

static int starts_number(char c) { return c && strchr("-.0123456789", c); }

/* Moves to a word's next number. Returns 0 after the last. */
static int next_number(const char **word, int64_t *whole, float *real)
{
    while (**word && !starts_number(**word))
        ++*word;
    if (!**word)
        return 0;
    *whole = strtoll(*word, NULL, 10);
    *real = strtof(*word, NULL);
    *word += strspn(*word, "-.0123456789e");
    return 1;
}

/* A TensorProto for a constant operand, which is also its name. */
static message constant_tensor(const char *word)
{
    message tensor = {0}, data = {0};
    int is_shape = *word == '<';
    int type = is_shape ? (word[1] == 'u' ? ONNX_UINT8 : ONNX_FLOAT) : strchr(word, '.') ? ONNX_FLOAT : ONNX_INT64;
    int64_t whole, listed = 0;
    double volume = 1;
    float real;
    for (const char *rest = word; next_number(&rest, &whole, &real); listed++) {
        volume *= (double)whole;
        if (is_shape)
            put_int(&tensor, 1, whole);
        else if (type == ONNX_FLOAT)
            put_raw(&data, &real, sizeof real);
        else
            put_varint(&data, (uint64_t)whole);
    }
    for (int i = 0; is_shape && i < volume && i < MOST_NUMBERS; i++) {
        real = (float)(i * 37 % 23 + 1) / 40;
        put_raw(&data, &real, type == ONNX_FLOAT ? sizeof real : 1);
    }
    if (*word == '[')
        put_int(&tensor, 1, listed);
    put_int(&tensor, 2, type);
    put_text(&tensor, 8, word);
    put_message(&tensor, type == ONNX_INT64 ? 7 : 9, data);
    return tensor;
}

/* A ValueInfoProto of floats, with these words as its axes. */
static message port(const char *name, char **axes, int rank)
{
    message info = {0}, type = {0}, tensor = {0}, shape = {0};
    for (int i = 0; i < rank; i++) {
        message axis = {0};
        if (starts_number(*axes[i]))
            put_int(&axis, 1, strtoll(axes[i], NULL, 10));
        else
            put_text(&axis, 2, axes[i]);
        put_message(&shape, 1, axis);
    }
    put_int(&tensor, 1, ONNX_FLOAT);
    put_message(&tensor, 2, shape);
    put_message(&type, 1, tensor);
    put_text(&info, 1, name);
    put_message(&info, 2, type);
    return info;
}

static message attribute(const char *name, const char *value)
{
    message m = {0}, branch = {0};
    int is_list = *value == '[', is_real = strchr(value, '.') != NULL;
    int64_t whole;
    float real;
    put_text(&m, 1, name);
    if (*value == '{') {
        put_message(&branch, 12, port(test_text("%.*s", (int)strcspn(value + 1, "}"), value + 1), NULL, 0));
        put_message(&m, 6, branch);
    } else if (*value == '<') {
        put_message(&m, 5, constant_tensor(value));
    } else if (!is_list && !starts_number(*value)) {
        put_text(&m, 4, value);
    } else {
        while (next_number(&value, &whole, &real))
            if (is_real)
                put_float(&m, is_list ? 7 : 2, real);
            else
                put_int(&m, is_list ? 8 : 3, whole);
    }
    return m;
}

/* Splits a text in place at a character, into at most MOST_WORDS words. Returns their count. */
static int split(char *text, const char *separator, char **words)
{
    int count = 0;
    while (count < MOST_WORDS && *(text += strspn(text, separator))) {
        words[count++] = text;
        text += strcspn(text, separator);
        if (*text)
            *text++ = 0;
    }
    return count;
}

static void put_node(message *graph, char **words, int count)
{
    message node = {0};
    char *outputs[MOST_WORDS];
    for (int i = 0, output_count = split(words[0], ",", outputs); i < output_count; i++)
        put_text(&node, 2, outputs[i]);
    put_text(&node, 4, words[2]);
    for (int i = 3; i < count; i++) {
        char *equals = strchr(words[i], '=');
        if (equals) {
            *equals = 0;
            put_message(&node, 5, attribute(words[i], equals + 1));
            continue;
        }
        put_text(&node, 1, strcmp(words[i], "_") ? words[i] : "");
        if (starts_number(*words[i]) || strchr("[<", *words[i]))
            put_message(graph, 5, constant_tensor(words[i]));
    }
    put_message(graph, 1, node);
}

static file_content assemble_onnx(const char *text)
{
    message file = {0}, graph = {0}, opset = {0};
    int64_t version = 17;
    put_int(&file, 1, 8);
    for (size_t length; *text; text += length + (text[length] != 0)) {
        char *words[MOST_WORDS];
        message entry = {0};
        length = strcspn(text, "\n");
        int count = split(test_text("%.*s", (int)length, text), " ", words);
        if (count > 2 && !strcmp(words[1], "=")) {
            put_node(&graph, words, count);
        } else if (count > 1 && (!strcmp(words[0], "in") || !strcmp(words[0], "shaped"))) {
            put_message(&graph, *words[0] == 'i' ? 11 : 12, port(words[1], words + 2, count - 2));
        } else if (count > 1 && !strcmp(words[0], "opset")) {
            version = strtoll(words[1], NULL, 10);
        } else if (count > 2 && !strcmp(words[0], "meta")) {
            put_text(&entry, 1, words[1]);
            put_text(&entry, 2, words[2]);
            put_message(&file, 14, entry);
        }
        for (int i = 1; i < count && !strcmp(words[0], "out"); i++)
            put_message(&graph, 12, port(words[i], NULL, 0));
    }
    put_message(&file, 7, graph);
    put_int(&opset, 2, version);
    put_message(&file, 8, opset);
    return (file_content){file.bytes, file.count};
}

#endif
