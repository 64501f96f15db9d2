/* darknet get: downloads published weights into the cache, through a curl child, and checks them against their cfg. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../support/published.h"

enum { URL_BYTES = 2048, SPARE_BYTES = 1024 /* by which a download may pass its size before it is ended */ };

typedef struct download {
    const published *model;
    char url[URL_BYTES];
    char shown_url[URL_BYTES]; /* without a mirror's secrets */
    const char *part;          /* the file that curl writes */
    child *curl;               /* NULL until it runs */
    char messages[512];        /* the start of its standard error */
    int64_t bytes;             /* so far */
    int printed_tenths;        /* of the progress, where there is no terminal */
} download;

static int64_t size_of(const char *path)
{
    FILE *file = fopen(path, "rb");
    int64_t size = file ? file_size(file) : 0;
    if (file)
        fclose(file);
    return size;
}

static int has_scheme(const char *url, const char *scheme) { return !strncmp(url, scheme, strlen(scheme)); }

/* -- Downloading -- */

static int choose_url(download *d, const char *file)
{
    const char *mirror = getenv("DARKNET_MIRROR"), *folder = mirror && *mirror ? mirror : d->model->folder_url;
    int length = (int)strlen(folder);
    if (!has_scheme(folder, "https://") && !has_scheme(folder, "http://") && !has_scheme(folder, "file://"))
        return fail("DARKNET_MIRROR must be the URL of a folder, which starts with https://, http:// or file://");
    if (snprintf(d->url, sizeof d->url, "%.*s/%s", length - (folder[length - 1] == '/'), folder, file) >= URL_BYTES)
        return fail("the URL in DARKNET_MIRROR is too long");
    hide_url_secrets(d->shown_url, sizeof d->shown_url, d->url);
    return 0;
}

static void show_progress(download *d)
{
    char bar[64], line[256];
    int total = d->model->bytes, done = d->bytes < total ? (int)d->bytes : total, tenths = (int)(10. * done / total);
    snprintf(line, sizeof line, "%s %s %.1f of %.1f MB", d->model->name, progress_bar(bar, done, total), done / 1e6,
             total / 1e6);
    if (!terminal_width() && tenths > d->printed_tenths)
        puts(line);
    d->printed_tenths = tenths;
    show_status(line);
}

/* Takes curl's messages and shows its progress. Returns whether it may go on. */
static int watch_curl(void *context)
{
    download *d = context;
    char text[sizeof d->messages];
    for (size_t count; (count = read_child_messages(d->curl, text, sizeof text)) > 0;)
        snprintf(d->messages + strlen(d->messages), sizeof d->messages - strlen(d->messages), "%.*s", (int)count, text);
    d->bytes = size_of(d->part);
    show_progress(d);
    return !stop_signal() && d->bytes <= d->model->bytes + SPARE_BYTES;
}

/* --disable leaves out the user's .curlrc, which could change what is written. A redirection cannot lead from HTTPS to
 * HTTP, or to a file. */
static int start_curl(download *d, double stall_seconds)
{
    char seconds[32];
    snprintf(seconds, sizeof seconds, "%.0f", fmin(ceil(stall_seconds), 1e6));
    const char *redirections = has_scheme(d->url, "http://") ? "=http,https" : "=https";
    /* clang-format off */
    const char *const argv[] = {
        "curl", "--disable", "--silent", "--show-error", "--fail", "--globoff", "--location",
        "--proto-redir", redirections, "--connect-timeout", seconds, "--speed-limit", "1", "--speed-time", seconds,
        "--output", d->part, "--url", d->url, NULL};
    /* clang-format on */
    d->curl = start_child(argv, CHILD_SINK);
    if (d->curl)
        return 0;
    return fail("`get` needs the program curl, which cannot be started: %s; install it from curl.se", strerror(errno));
}

static int run_curl(download *d, const arguments *args)
{
    video_limits limits;
    if (read_video_limits(&limits, args) || start_curl(d, limits.stall_seconds))
        return 1;
    print_line(stdout, "Downloading %s", d->shown_url);
    int failed = wait_for_child(d->curl, watch_curl, d);
    watch_curl(d);
    free_child(d->curl);
    show_status("");
    if (stop_signal())
        return 1;
    if (d->bytes > d->model->bytes + SPARE_BYTES)
        return fail("%s: it has more than the %d bytes of %s, so it is another file", d->shown_url, d->model->bytes,
                    d->model->name);
    if (!failed)
        return 0;
    d->messages[strcspn(d->messages, "\r\n")] = 0;
    mask_url_fragments(d->messages, d->url);
    return fail("%s: the download has failed: %s; try again, or name another source in DARKNET_MIRROR", d->shown_url,
                *d->messages ? d->messages : "curl was ended");
}

/* -- Checking -- */

/* Whether a file holds exactly the model's layers. If not, `error` says why. */
static int fits_cfg(const published *p, const char *cfg, const char *path, dn_error *error)
{
    enum { SHORTER_HEADER = 4 }; /* older files count the images seen in 32 bits */
    dn_weights weights;
    unsigned char start[1];
    int64_t size = size_of(path);
    if (read_header(path, start, 1) && *start == '<')
        snprintf(error->message, sizeof error->message, "it is a web page");
    else if (size != p->bytes && size != p->bytes - SHORTER_HEADER)
        snprintf(error->message, sizeof error->message, "it has %lld bytes, and not %d", (long long)size, p->bytes);
    else if (!dn_weights_load(&weights, cfg, path, &(dn_options){.random_weights = p->layers > 0}, error)) {
        int fits = weights.loaded >= (p->layers ? p->layers : weights.layers);
        snprintf(error->message, sizeof error->message, "it fills only %d layers of %s", weights.loaded, cfg);
        dn_weights_free(&weights);
        return fits;
    }
    return 0;
}

/* -- The cache -- */

/* Writes a network's cfg or names, unless the file is the same already. One that was edited is kept as a copy. */
static int write_text(char path[MAX_PATH_BYTES], const published *p, const char *extension, const unsigned char *text)
{
    output_file out;
    size_t size = strlen((const char *)text);
    if (cached_text(path, p, extension))
        return 1;
    if (checksum_file(path) == checksum_bytes(CHECKSUM_START, text, size))
        return 0;
    if ((is_regular_file(path) && keep_foreign_file(path)) || open_output(&out, path))
        return 1;
    fwrite(text, 1, size, out.file);
    return close_output(&out);
}

static int cut_backbone(const published *p, const char *cfg, const char *part)
{
    char whole[MAX_PATH_BYTES];
    dn_weights weights;
    dn_error error;
    if (cached_weights(whole, find_published(p->network)))
        return 1;
    dn_status status = dn_weights_load(&weights, cfg, whole, NULL, &error);
    weights.seen = 0;
    if (!status)
        status = dn_weights_save(&weights, part, p->layers, &error);
    dn_weights_free(&weights);
    return status ? fail("%s", error.message) : 0;
}

static int download_and_check(const published *p, const char *cfg, const char *path, const char *part,
                              const arguments *args)
{
    download d = {.model = p, .part = part};
    dn_error error;
    if (choose_url(&d, file_name(path)) || run_curl(&d, args))
        return 1;
    if (!fits_cfg(p, cfg, part, &error))
        return fail("%s: this is not %s: %s; try again, or name another source in DARKNET_MIRROR", d.shown_url, p->name,
                    error.message);
    return 0;
}

/* Holds the model's lock. The file gets its name only once it is whole and checked. */
static int fill_cache(const published *p, const char *path, const arguments *args)
{
    char cfg[MAX_PATH_BYTES], names[MAX_PATH_BYTES], part[MAX_PATH_BYTES + 8];
    dn_error error;
    snprintf(part, sizeof part, "%s.part", path);
    remove(part); /* of a run that was killed */
    if (write_text(cfg, p, ".cfg", p->cfg) || write_text(names, p, ".names", coco_names))
        return 1;
    if (path_exists(path)) {
        if (fits_cfg(p, cfg, path, &error))
            return 0;
        if (!args->overwrite)
            return fail("%s: this is not %s: %s; add -overwrite to replace it", path, p->name, error.message);
    }
    int failed = p->folder_url ? download_and_check(p, cfg, path, part, args) : cut_backbone(p, cfg, part);
    if (!failed && !CAN_RENAME_OPEN_FILE) /* Windows' rename does not replace a file either */
        remove(path);
    if (!failed && rename(part, path))
        failed = fail_to_write(path);
    remove(part);
    return failed;
}

static int lock_model(file_lock *lock, const published *p, const char *path)
{
    char lock_path[MAX_PATH_BYTES + 8];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    lock_result result = take_lock(lock, lock_path);
    if (result != LOCK_BUSY)
        return result != LOCK_TAKEN;
    printf("Waiting for another process that fetches %s\n", p->name);
    fflush(stdout);
    return wait_for_lock(lock, lock_path) != LOCK_TAKEN;
}

static int fetch(const published *p, const arguments *args)
{
    char path[MAX_PATH_BYTES];
    file_lock lock = {0};
    int failed = cached_weights(path, p) || lock_model(&lock, p, path) || fill_cache(p, path, args);
    release_lock(&lock);
    if (!failed)
        print_line(stdout, "%s is in %s", p->name, path);
    return failed;
}

/* -- The command -- */

static int list_models(const char *folder)
{
    char path[MAX_PATH_BYTES];
    for (const published *p = published_models; p < published_models + published_count; p++) {
        if (cached_weights(path, p))
            return 1;
        printf("%-20s %4.0f MB  %-8s %s%s\n", p->name, p->bytes / 1e6, is_regular_file(path) ? "fetched" : "",
               p->layers ? "a backbone to train " : "a detector of COCO's 80 classes", p->layers ? p->network : "");
    }
    print_line(stdout, "`darknet get NAME` downloads one into %s", folder);
    return 0;
}

static int check_name(const char *name)
{
    const published *nearest = published_models;
    char bare[64];
    if (find_published(name))
        return 0;
    snprintf(bare, sizeof bare, "%.*s", (int)(strlen(name) - (has_extension(name, ".weights") ? 8 : 0)), name);
    for (const published *p = published_models; p < published_models + published_count; p++)
        if (dn_edit_distance(bare, p->name) < dn_edit_distance(bare, nearest->name))
            nearest = p;
    return fail("%s is not a published model; the nearest is %s, and `darknet get` lists them", name, nearest->name);
}

int run_get(const arguments *args)
{
    char folder[MAX_PATH_BYTES], path[MAX_PATH_BYTES];
    int failed = cache_folder(folder);
    if (!args->operand_count)
        return failed || list_models(folder);
    for (int i = 0; !failed && i < args->operand_count; i++)
        failed = check_name(args->operands[i]);
    failed = failed || make_folder(folder);
    catch_stop_signals("\n");
    for (int i = 0; !failed && !stop_signal() && i < args->operand_count; i++) {
        const published *p = find_published(args->operands[i]);
        if (!p->folder_url)
            failed = cached_weights(path, p) ||
                     ((args->overwrite || !path_exists(path)) && fetch(find_published(p->network), args));
        failed = failed || fetch(p, args);
    }
    end_if_stopped();
    return failed;
}
