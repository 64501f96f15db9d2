/* What the folders of a path say: the part of a split, and how near it is to another path. */
#include <string.h>

#include "datasets.h"

int part_named(const char *name, int length, char topic[TOPIC_BYTES])
{
    static const char *const part_words[] = {
        [TRAIN] = " train training trainval trainset traindata trainimages trainvalno ",
        [VALID] = (" val valid validation validate minival eval evaluation valset validset validationset valdata "
                   "validdata validationdata valimages validimages validationimages "),
        [TEST] = " test testing testset testdata testimages testdev "};
    static const char common_words[] =
        " obj data dataset set image images img imgs pics pictures files list split autosplit "
        "yolo darknet dev k ";
    int part = NO_PART;
    *topic = 0;
    for (int at = gap_length(name, length); at < length; at += gap_length(name + at, length - at)) {
        int word = word_length(name + at, length - at), found = NO_PART;
        for (int i = 0; i < COUNT(part_words); i++)
            if (is_word_in(name + at, word, part_words[i]))
                found = i;
        if (found != NO_PART && part != NO_PART && found != part) /* as in train_test_split */
            return NO_PART;
        if (found != NO_PART)
            part = found;
        else if (!is_word_in(name + at, word, common_words))
            snprintf(topic + strlen(topic), TOPIC_BYTES - strlen(topic), "%.*s", word, name + at);
        at += word;
    }
    return part;
}

int next_folder(const char **name, int previous_length)
{
    *name += previous_length;
    *name += strspn(*name, "/\\");
    size_t length = strcspn(*name, "/\\");
    return (*name)[length] ? (int)length : 0;
}

int part_in_path(const char *path)
{
    char topic[TOPIC_BYTES];
    const image_stem name = stem_of(path, 0);
    int part = has_image_extension(path) ? NO_PART : part_named(name.text, name.length, topic), of_folder = NO_PART;
    for (int length = 0; part == NO_PART && (length = next_folder(&path, length)) > 0;)
        if (part_named(path, length, topic) != NO_PART)
            of_folder = part_named(path, length, topic);
    return part != NO_PART ? part : of_folder;
}

static int is_slash(char c) { return c == '/' || c == '\\'; }

int shared_folders(const char *a, const char *b)
{
    const char *in_a = file_name(a), *in_b = file_name(b);
    for (int folders = 0;; folders++) {
        const char *end_a = in_a, *end_b = in_b;
        if (in_a == a || in_b == b)
            return folders;
        for (in_a--; in_a > a && !is_slash(in_a[-1]);)
            in_a--;
        for (in_b--; in_b > b && !is_slash(in_b[-1]);)
            in_b--;
        if (end_a - in_a != end_b - in_b || strncmp(in_a, in_b, (size_t)(end_a - in_a - 1)))
            return folders;
    }
}

int shared_parents(const char *a, const char *b)
{
    int folders = 0;
    for (; *a && *a == *b; a++, b++)
        folders += is_slash(*a);
    return folders;
}

int resolve_written_path(char result[MAX_PATH_BYTES], const char *folder, const char *written)
{
    char joined[MAX_PATH_BYTES];
    if (join_path(joined, is_absolute_path(written) ? "" : folder, written))
        return 1;
    const char separator = BACKSLASH_IS_SEPARATOR ? '\\' : '/';
    size_t root = strspn(joined, "/\\"), length = root; /* two on a Windows share */
    memset(result, separator, root);
    for (const char *name = joined + root; *name; name += strspn(name, "/\\")) {
        size_t size = strcspn(name, "/\\");
        if (size == 2 && !strncmp(name, "..", 2)) {
            while (length > root && result[--length] != separator)
                continue;
        } else if (size != 1 || *name != '.') {
            if (length > root)
                result[length++] = separator;
            memcpy(result + length, name, size);
            length += size;
        }
        name += size;
    }
    result[length] = 0;
    return 0;
}
