/* Finds the parts of a URL that may be secret. Where a URL is ambiguous, too much is hidden rather than too little. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

/* In a message, a URL ends at a blank, and the punctuation before that belongs to the message. */
static const char *url_end(const char *from, int is_in_message)
{
    const char *end = from + (is_in_message ? strcspn(from, " \t\r\n") : strlen(from));
    if (is_in_message && *end && end > from && strchr(":;,`", end[-1]))
        end--;
    return end;
}

/* Whether "name:text" is no host with a port, and so a login whose @ was cut off with the end of a long URL. */
static int is_cut_login(const char *host, const char *end)
{
    const char *colon = host + strcspn(host, ":/?#[");
    if (colon >= end || *colon != ':')
        return 0;
    return isalpha((unsigned char)colon[1 + strspn(colon + 1, "0123456789")]);
}

/* Users leave any character of a password unescaped, so the login reaches to the last @, or in a message, to the last
 * one before the next URL. Returns NULL if there is none. */
static const char *find_login_end(const char *authority, int is_in_message)
{
    const char *at = NULL;
    for (const char *c = authority; *c && !(is_in_message && at && !strncmp(c, "://", 3)); c++)
        if (*c == '@')
            at = c;
    return at;
}

url_secrets find_url_secrets(const char *authority, int is_in_message)
{
    const char *at = find_login_end(authority, is_in_message);
    const char *host = at ? at + 1 : authority, *end = url_end(host, is_in_message);
    const char *mark = authority + strcspn(authority, "?#="), *path = authority + strcspn(authority, "/");
    /* That @ may instead belong to a parameter, with more secrets after it. */
    if ((at && mark < at && (*mark == '?' || path < mark)) || (!at && is_cut_login(host, end)))
        return (url_secrets){{authority, end}, {end, end}};
    const char *query = host + strcspn(host, "?#=");
    if (query >= end) {
        query = end;
    } else if (*query != '=') {
        query++;
    } else { /* some cameras take their parameters in the path: /user=admin&password=secret */
        while (query > host && query[-1] != '/')
            query--;
    }
    return (url_secrets){{authority, at ? at : authority}, {query, end}};
}

static int length_of(text_span span) { return (int)(span.end - span.start); }

void hide_url_secrets(char *shown, size_t size, const char *url)
{
    url_secrets secrets = find_url_secrets(strstr(url, "://") + 3, 0);
    text_span scheme = {url, secrets.login.start}, address = {secrets.login.end, secrets.query.start};
    snprintf(shown, size, "%.*s%s%.*s%s", length_of(scheme), url, length_of(secrets.login) ? "***" : "",
             length_of(address), address.start, length_of(secrets.query) ? "***" : "");
}

int percent_decode(char *decoded, text_span span)
{
    int length = 0;
    for (const char *c = span.start; c < span.end && length < MAX_PATH_BYTES; length++) {
        if (*c == '%' && isxdigit((unsigned char)c[1]) && isxdigit((unsigned char)c[2])) {
            decoded[length] = (char)strtol((char[]){c[1], c[2], 0}, NULL, 16);
            c += 3;
        } else {
            decoded[length] = *c++;
        }
    }
    return length;
}

static size_t word_length(const char *word, const char *end)
{
    const char *c = word;
    while (c < end && (isalnum((unsigned char)*c) || *c & 0x80))
        c++;
    return (size_t)(c - word);
}

/* Overwrites with stars each word of the message from where it has a word of the secret. A shorter word than SHORTEST
 * would match addresses and status codes, and tell little. */
static void mask_words(char *message, text_span secret)
{
    enum { SHORTEST = 4 };
    for (const char *word = secret.start; word < secret.end; word++) {
        size_t length = word_length(word, secret.end);
        for (char *c = message; length >= SHORTEST && *c; c++)
            if (!strncmp(c, word, length))
                memset(c, '*', word_length(c, c + strlen(c)));
        word += length;
    }
}

void mask_url_fragments(char *message, const char *url)
{
    url_secrets secrets = find_url_secrets(strstr(url, "://") + 3, 0);
    const text_span spans[] = {secrets.login, secrets.query};
    for (int i = 0; i < COUNT(spans); i++) {
        char decoded[MAX_PATH_BYTES + 1];
        mask_words(message, spans[i]);
        mask_words(message, (text_span){decoded, decoded + percent_decode(decoded, spans[i])});
    }
}
