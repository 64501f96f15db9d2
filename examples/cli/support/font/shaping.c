/* The part of text shaping that a short name needs, as stb_truetype does none: Arabic letters take their joined forms,
 * vowels that are written before their consonant move there, and right-to-left runs are reversed. Indic conjuncts keep
 * their visible virama. */
#include <string.h>

#include "font.h"

/* -- Arabic -- */

/* A letter's presentation forms follow each other: isolated, final, and if it has four, initial and medial. */
typedef struct arabic_forms {
    long first;
    int count; /* 0 for a character that is no Arabic letter */
} arabic_forms;

enum { TATWEEL = 0x640, LAM = 0x644 };

static arabic_forms forms_of(long code)
{
    /* The number of forms of each letter from U+0621 on, which lie in this order from U+FE80 on. */
    static const char counts[] = "122224242444442222444444440000004444444224";
    static const long others[][3] = {{0x679, 0xfb66, 4}, {0x67e, 0xfb56, 4}, {0x686, 0xfb7a, 4}, {0x688, 0xfb88, 2},
                                     {0x691, 0xfb8c, 2}, {0x698, 0xfb8a, 2}, {0x6a9, 0xfb8e, 4}, {0x6af, 0xfb92, 4},
                                     {0x6be, 0xfbaa, 4}, {0x6c1, 0xfba6, 4}, {0x6cc, 0xfbfc, 4}, {0x6d2, 0xfbae, 2}};
    long first = 0xfe80;
    for (int i = 0; counts[i]; first += counts[i++] - '0')
        if (code == 0x621 + i)
            return (arabic_forms){first, counts[i] - '0'};
    for (int i = 0; i < COUNT(others); i++) /* of Persian and Urdu */
        if (code == others[i][0])
            return (arabic_forms){others[i][1], (int)others[i][2]};
    return (arabic_forms){0, 0};
}

static int is_arabic_mark(long code) { return (code >= 0x64b && code <= 0x65f) || code == 0x670; }

/* The isolated ligature of lam with this letter, or 0. Its final form follows it. */
static long lam_ligature(long code)
{
    static const long alefs[] = {0x622, 0x623, 0x625, 0x627};
    for (int i = 0; i < COUNT(alefs); i++)
        if (code == alefs[i])
            return 0xfef5 + 2 * i;
    return 0;
}

/* Returns the new number of code points. */
static int join_arabic(long *codes, int count)
{
    int length = 0, follows_joiner = 0;
    for (int i = 0; i < count; i++) {
        long code = codes[i];
        const arabic_forms forms = forms_of(code);
        int next = i + 1;
        while (next < count && is_arabic_mark(codes[next]))
            next++;
        int joins_next =
            forms.count == 4 && next < count && (forms_of(codes[next]).count > 1 || codes[next] == TATWEEL);
        if (code == LAM && i + 1 < count && lam_ligature(codes[i + 1])) {
            codes[length++] = lam_ligature(codes[++i]) + follows_joiner;
            follows_joiner = 0;
            continue;
        }
        codes[length++] = forms.count ? forms.first + (forms.count > 1 && follows_joiner) + 2 * joins_next : code;
        if (!is_arabic_mark(code))
            follows_joiner = forms.count == 4 || code == TATWEEL;
    }
    return length;
}

/* -- Indic scripts, Myanmar and Khmer -- */

static int is_left_vowel(long code)
{
    static const long vowels[] = {0x93f, 0x9bf, 0x9c7, 0x9c8, 0xa3f, 0xabf,  0xb47,  0xbc6,  0xbc7,
                                  0xbc8, 0xd46, 0xd47, 0xd48, 0xdd9, 0x1031, 0x17c1, 0x17c2, 0x17c3};
    for (int i = 0; i < COUNT(vowels); i++)
        if (code == vowels[i])
            return 1;
    return 0;
}

static int is_nukta(long code) { return code >= 0x900 && code < 0xd00 && code % 128 == 0x3c; }

static void move_left_vowels(long *codes, int count)
{
    for (int i = 1; i < count; i++) {
        long vowel = codes[i];
        if (!is_left_vowel(vowel))
            continue;
        int consonant = i - 1 - (i > 1 && is_nukta(codes[i - 1]));
        memmove(codes + consonant + 1, codes + consonant, sizeof *codes * (size_t)(i - consonant));
        codes[consonant] = vowel;
    }
}

/* -- Direction -- */

typedef enum direction { NEUTRAL, LEFT_TO_RIGHT, RIGHT_TO_LEFT } direction;

static direction direction_of(long code)
{
    if ((code >= 0x660 && code <= 0x669) || (code >= 0x6f0 && code <= 0x6f9)) /* Arabic digits */
        return LEFT_TO_RIGHT;
    if ((code >= 0x590 && code < 0x900) || (code >= 0xfb1d && code < 0xfe00) || (code >= 0xfe70 && code < 0xfeff))
        return RIGHT_TO_LEFT;
    int is_ascii_word = (code >= '0' && code <= '9') || ((code | 32) >= 'a' && (code | 32) <= 'z');
    return code > 127 || is_ascii_word ? LEFT_TO_RIGHT : NEUTRAL;
}

/* Reverses a run, and mirrors its brackets. */
static void reverse(long *codes, int count)
{
    static const char brackets[] = "()[]{}<>";
    for (int i = 0; i < count / 2; i++) {
        long swapped = codes[i];
        codes[i] = codes[count - 1 - i];
        codes[count - 1 - i] = swapped;
    }
    for (int i = 0; i < count; i++)
        if (codes[i] < 128 && strchr(brackets, (int)codes[i]))
            codes[i] = (unsigned char)brackets[(strchr(brackets, (int)codes[i]) - brackets) ^ 1];
}

/* The first letter gives the name's direction. Each run in the other direction reaches to its last letter. */
static void order_visually(long *codes, int count)
{
    direction base = NEUTRAL;
    for (int i = 0; i < count && base == NEUTRAL; i++)
        base = codes[i] >= '0' && codes[i] <= '9' ? NEUTRAL : direction_of(codes[i]);
    for (int first = 0; first < count; first++) {
        direction own = direction_of(codes[first]);
        if (own == NEUTRAL || own == base || base == NEUTRAL)
            continue;
        int last = first;
        for (int i = first; i < count && direction_of(codes[i]) != base; i++)
            last = direction_of(codes[i]) == own ? i : last;
        reverse(codes + first, last + 1 - first);
        first = last;
    }
    if (base == RIGHT_TO_LEFT)
        reverse(codes, count);
}

/* Joiners, marks of direction and variation selectors. */
static int is_invisible(long code) { return (code >= 0x200b && code <= 0x200f) || (code >= 0xfe00 && code <= 0xfe0f); }

int shape_name(long codes[MAX_NAME_GLYPHS], const char *name)
{
    int count = 0, visible = 0;
    for (; *name && count < MAX_NAME_GLYPHS; count++) {
        codes[count] = decode_utf8(&name);
        if (codes[count] < ' ')
            codes[count] = ' ';
    }
    count = join_arabic(codes, count);
    for (int i = 0; i < count; i++)
        if (!is_invisible(codes[i]))
            codes[visible++] = codes[i];
    move_left_vowels(codes, visible);
    order_visually(codes, visible);
    return visible;
}
