/* Prints docs/cfg.md, from the declarations of the keys and layers in darknet.h. */
#define DARKNET_API static /* so that the compiler drops all that the tables do not lead to */
#define DN__KEEP_MEANINGS
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

static const char introduction[] =
    "# The .cfg format\n"
    "\n"
    "<!-- Written by `make docs`. Edit the declarations in darknet.h, or tests/tools/cfg_reference.c. -->\n"
    "\n"
    "A cfg describes a network: first `[net]`, then a section for each layer. This page lists every section and key\n"
    "that darknet.h knows. `./darknet info FILE.cfg` checks a file and prints its layers.\n"
    "\n"
    "```ini\n"
    "[net]\n"
    "width=416\n"
    "height=416\n"
    "channels=3\n"
    "\n"
    "[convolutional]     # layer 0\n"
    "filters=32\n"
    "size=3\n"
    "pad=1\n"
    "activation=leaky\n"
    "```\n"
    "\n"
    "## Syntax\n"
    "\n"
    "| Topic | Rule |\n"
    "|---|---|\n"
    "| Layers | They are numbered from 0, and each reads the one before it. In `layers` and `from`, a negative number "
    "counts back from the layer that holds it |\n"
    "| Text | UTF-8, or UTF-16 with a byte-order mark. Lines end in LF, CRLF or CR |\n"
    "| Lines | One `[section]` or one `key=value` each. Blanks around names and values are dropped, as are quotes "
    "around a value. Letter case does not matter |\n"
    "| Comments | From `#`, `;` or a `//` that starts a word, to the end of the line |\n"
    "| Numbers | `3`, `-1`, `.5`, `1e-5`. Outside lists, `0,5` is a half. A count or a size must be whole |\n"
    "| Switches | 0 is off, and any larger whole number is on |\n"
    "| Lists | Numbers parted by commas or blanks. Brackets and a last comma are ignored |\n"
    "| A key given twice | The first wins, with a warning |\n"
    "| An unknown key, or one without a value | It is skipped, with a warning |\n"
    "| An unknown section, or a bad value | An error that names the line |\n"
    "\n"
    "The tables mark the keys that do not affect a run:\n"
    "\n"
    "| Use | Meaning |\n"
    "|---|---|\n"
    "| training | Only training reads it. A bad value is an error there, and elsewhere a warning |\n"
    "| no effect | Another Darknet reads it. Here it is skipped, with a warning |\n"
    "| unsupported | Any value but the default is an error, since the results would be wrong |\n";

static int word_length(const char *words) { return (int)strcspn(words, "|"); }

static void print_words(const char *words, const char *before, const char *after)
{
    for (; words; words = dn__next_word(words))
        printf("%s%.*s%s%s", before, word_length(words), words, after, dn__next_word(words) ? ", " : "");
}

static void print_key(const dn__key *key)
{
    int form = key->type & DN__FORM_MASK;
    printf("| `%s` | %.*s | ", key->name, word_length(key->default_text), key->default_text);
    printf("%s | %s",
           key->type & DN__UNSUPPORTED ? "unsupported"
           : key->type & DN__IGNORED   ? "no effect"
           : key->type & DN__TRAINING  ? "training"
                                       : "",
           key->meaning);
    if (form == DN__WORD) {
        printf(". One of ");
        print_words(key->default_text, "`", "`");
    }
    puts(form == DN__ACTIVATION ? ". See [Activations](#activations) |" : " |");
}

/* Those that affect a run come first. */
static void print_keys(dn__keys first, dn__keys second)
{
    static const int uses[] = {0, DN__TRAINING, DN__UNSUPPORTED, DN__IGNORED};
    if (first.count + second.count)
        puts("\n| Key | Default | Use | Meaning |\n|---|---|---|---|");
    for (int use = 0; use < DN__COUNT(uses); use++)
        for (int i = 0; i < first.count + second.count; i++) {
            const dn__key *key = i < first.count ? &first.items[i] : &second.items[i - first.count];
            if ((key->type & ~(DN__FORM_MASK | DN__LENIENT)) == uses[use])
                print_key(key);
        }
}

static void print_layers(void)
{
    puts("\n## Layers\n");
    for (int i = 0; i < DN__COUNT(dn__layer_types); i++) {
        printf("[%s](#", dn__layer_types[i].name);
        for (const char *c = dn__layer_types[i].name; *c; c++)
            putchar(dn__lower(*c));
        puts(i + 1 < DN__COUNT(dn__layer_types) ? ")," : ").");
    }
    for (int i = 0; i < DN__COUNT(dn__layer_types); i++) {
        const dn__layer_type *type = &dn__layer_types[i];
        printf("\n### [%s]\n\n%s", type->name, type->meaning);
        if (*type->alias)
            printf(" Also written `[%s]`.", type->alias);
        putchar('\n');
        print_keys(type->family_keys, type->keys);
    }
}

/* Fails if darknet.h has an activation that lacks a formula here. */
static void print_activations(void)
{
    const dn__activation_type *type;
    puts("\n## Activations\n\n| Name | Value |\n|---|---|");
    for (int i = 0; (type = dn__activation_type_at(i)) != NULL; i++)
        if (*type->name)
            printf("| `%s` | %s |\n", type->name, type->meaning);
}

int main(void)
{
    const dn__keys net = DN__KEYS(dn__net_keys), any_layer = DN__KEYS(dn__any_layer_keys), none = DN__NO_KEYS;
    puts(introduction);
    puts("## [net]\n\nThe input, and the settings of training. Also written `[network]`.");
    print_keys(net, none);
    puts("\n## Keys of any layer");
    print_keys(any_layer, none);
    print_layers();
    print_activations();
    const dn__keys onnx = DN__KEYS(dn__onnx_keys), head = DN__KEYS(dn__onnx_head_keys);
    puts("\n## [onnx]\n\nA cfg that starts with this section has no layers. It says how to use an [ONNX "
         "model](onnx.md).");
    print_keys(onnx, none);
    puts("\n### [head]\n\nWith `decoder=anchors`, one follows `[onnx]` for each of the model's heads.");
    print_keys(head, none);
    return 0;
}
