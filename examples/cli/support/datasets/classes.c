/* Class names: those that annotations mention, and those of a names file or a data.yaml. */
#include <stdlib.h>
#include <string.h>

#include "datasets.h"

enum { MAX_NAMED_CLASSES = 100000, MAX_NAME_BYTES = 1000 };

/* Copies a name without the blanks around it, and with a blank for each control code and no-break space. */
static void tidy_name(char tidy[MAX_NAME_BYTES + 1], const char *name)
{
    size_t length = 0;
    for (; *name && length < MAX_NAME_BYTES; name++) {
        int is_no_break = !strncmp(name, "\xc2\xa0", 2);
        int is_blank = (unsigned char)*name <= ' ' || *name == 0x7f || is_no_break;
        name += is_no_break;
        if (length || !is_blank)
            tidy[length++] = (char)(is_blank ? ' ' : *name);
    }
    while (length && tidy[length - 1] == ' ')
        length--;
    tidy[length] = 0;
}

static int insert_class(class_table *table, int at, const char *name, double rank)
{
    class_entry *entries = grow_array(table->entries, table->count, sizeof *entries);
    if (!entries)
        return 1;
    table->entries = entries;
    char *copy = malloc(strlen(name) + 1);
    if (!copy)
        return fail("out of memory");
    memmove(entries + at + 1, entries + at, sizeof *entries * (size_t)(table->count - at));
    entries[at] = (class_entry){strcpy(copy, name), rank, table->count++};
    return 0;
}

static int check_new_class(const class_table *table, const char *name, const char *tidy, const char *file)
{
    if (strlen(name) > MAX_NAME_BYTES)
        return fail("%s: the class name \"%.40s...\" is over the limit of %d bytes", file, tidy, MAX_NAME_BYTES);
    if (!is_plain_text(tidy))
        return fail("%s: the class name \"%s\" is not UTF-8; save the file as UTF-8", file, tidy);
    if (table->count == MAX_NAMED_CLASSES)
        return fail("%s: the dataset names over %d classes, which is the limit", file, MAX_NAMED_CLASSES);
    return 0;
}

int class_id_of(class_table *table, const char *name, double rank, const char *file)
{
    char tidy[MAX_NAME_BYTES + 1];
    int low = 0;
    tidy_name(tidy, name);
    for (int high = table->count; low < high;) {
        int middle = low + (high - low) / 2, order = strcmp(table->entries[middle].name, tidy);
        if (!order)
            return table->entries[middle].id;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (check_new_class(table, name, tidy, file) || insert_class(table, low, tidy, rank))
        return -1;
    return table->entries[low].id;
}

static int is_number(const char *name) { return !name[strspn(name, "0123456789")]; }

/* By rank. Then names that are numbers, by their value, so that class "10" follows "9". Then the others, by their
 * bytes. */
static int compare_classes(const void *first, const void *second)
{
    const class_entry *a = first, *b = second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (is_number(a->name) != is_number(b->name))
        return is_number(a->name) ? -1 : 1;
    if (is_number(a->name) && strlen(a->name) != strlen(b->name))
        return strlen(a->name) < strlen(b->name) ? -1 : 1;
    return strcmp(a->name, b->name);
}

int *number_class_table(class_table *table, dn_names *names)
{
    int *numbers = malloc(sizeof *numbers * ((size_t)table->count + 1));
    const char **texts = malloc(sizeof *texts * ((size_t)table->count + 1));
    if (table->count)
        qsort(table->entries, (size_t)table->count, sizeof *table->entries, compare_classes);
    for (int i = 0; numbers && texts && i < table->count; i++) {
        numbers[table->entries[i].id] = i;
        texts[i] = table->entries[i].name;
    }
    int failed = numbers && texts ? make_names(names, texts, table->count) : fail("out of memory");
    free((void *)texts);
    if (!failed)
        return numbers;
    free(numbers);
    return NULL;
}

void free_class_table(class_table *table)
{
    for (int i = 0; i < table->count; i++)
        free(table->entries[i].name);
    free(table->entries);
}

/* The library reads the names as lines of text, so that it owns their memory. The first line is a spare, as a text's
 * start tells the library its kind. */
int make_names(dn_names *names, const char *const *texts, int count)
{
    static const char spare[] = "names\n";
    char tidy[MAX_NAME_BYTES + 1];
    dn_lines lines;
    dn_error error;
    size_t size = sizeof spare, length = sizeof spare - 1;
    for (int i = 0; i < count; i++)
        size += strlen(texts[i]) + sizeof "class 2147483647\n";
    char *text = malloc(size);
    if (!text)
        return fail("out of memory");
    strcpy(text, spare);
    for (int i = 0; i < count; i++) {
        tidy_name(tidy, texts[i]);
        length += (size_t)(*tidy ? sprintf(text + length, "%s\n", tidy) : sprintf(text + length, "class %d\n", i));
    }
    dn_status status = dn_lines_load_memory(&lines, text, length, NULL, &error);
    free(text);
    if (status)
        return fail("%s", error.message);
    *names = (dn_names){lines.items + 1, count, lines.memory};
    return 0;
}

int find_name(const dn_names *names, const char *name)
{
    int similar = -1;
    for (int i = 0; i < names->count; i++) {
        if (!strcmp(names->items[i], name))
            return i;
        if (similar < 0 && same_letters(names->items[i], name))
            similar = i;
    }
    return similar;
}

int load_names_file(dn_names *names, const char *path, int classes)
{
    data_yaml yaml;
    dn_error error;
    protect_input(path);
    if (!has_yaml_extension(path))
        return dn_names_load(names, path, classes, NULL, &error) ? fail("%s", error.message) : 0;
    int failed = read_data_yaml(&yaml, path);
    if (!failed && yaml.names.count < classes)
        failed = fail("%s: it has %d names, but the network has %d classes", path, yaml.names.count, classes);
    *names = (dn_names){0};
    if (!failed) {
        *names = yaml.names;
        yaml.names = (dn_names){0};
    }
    free_data_yaml(&yaml);
    return failed;
}
