/* Adds a source's sound to the finished drawn video. As a step of its own it cannot cost the video: a source that is
 * cut or whose sound is damaged only leaves it silent. */
#include <string.h>

#include "../../cli.h"

/* Whether the container takes the source's sound as it is, or else refuses it. Others may write what nothing plays. */
static int may_copy_sound(const char *path, const char *source)
{
    static const char *const checking[] = {".mkv", ".webm", ".mp4", ".m4v", ".mov", NULL};
    const char *extension = strrchr(source, '.');
    return has_any_extension(path, checking) || (extension && !dn_edit_distance(extension, strrchr(path, '.')));
}

/* The default codecs of these take only a few sample rates. */
static void add_sound_codec(command_line *line, const char *path)
{
    static const char *const rigid[] = {".3gp", ".flv", NULL};
    if (has_any_extension(path, rigid))
        ADD_WORDS(line, "-c:a", "aac");
    ADD_WORDS(line, "-af", "aformat=channel_layouts=mono|stereo|5.1");
}

/* Writes the silent video and the sound into `merged`. Returns 1, unreported, on failure. */
static int merge(video_writer *writer, const video_sound *sound, const dn_draft *merged, int copies)
{
    char video[MAX_PATH_BYTES + 8], source[MAX_PATH_BYTES + 8], output[MAX_PATH_BYTES + 8], offset[32], seconds[32];
    command_line line = {0};
    snprintf(video, sizeof video, "file:%s", writer->draft.path);
    snprintf(source, sizeof source, "file:%s", sound->file);
    snprintf(output, sizeof output, "file:%s", merged->path);
    snprintf(offset, sizeof offset, "%.6f", -sound->lead - 1e-6); /* never 0; see FILE_TIME_OFFSET */
    snprintf(seconds, sizeof seconds, "%.6f", sound->lead + sound->seconds);
    ADD_WORDS(&line, FFMPEG_COMMAND("warning"), "-dts_delta_threshold", "3600", "-i", video, "-itsoffset", offset);
    if (sound->seconds > 0)
        ADD_WORDS(&line, "-t", seconds);
    ADD_WORDS(&line, "-protocol_whitelist", "file", "-i", source, "-map", "0:v", "-map", "1:a", "-map_metadata", "-1",
              "-map_chapters", "-1", copies ? "-c" : "-c:v", "copy");
    if (!copies)
        add_sound_codec(&line, writer->path);
    ADD_WORDS(&line, "-y", output);
    reset_encoder(writer);
    writer->encoder.process = start_child(line.words, CHILD_REMUXER);
    return !writer->encoder.process || finish_ffmpeg(&writer->encoder) || writer->has_failed;
}

void add_sound(video_writer *writer, const video_sound *sound)
{
    static const char *const silent[] = {".y4m", ".h264", NULL};
    dn_draft merged;
    if (has_any_extension(writer->path, silent) || !*writer->draft.target)
        return;
    int failed = dn_draft_begin(&merged, writer->path, NULL) != DN_OK;
    if (!failed && (!may_copy_sound(writer->path, sound->file) || merge(writer, sound, &merged, 1)))
        failed = merge(writer, sound, &merged, 0);
    if (failed) {
        warning("%s has no sound, as ffmpeg could not add it%s%s", writer->path,
                *writer->encoder.first_error ? ": " : "", writer->encoder.first_error);
        dn_draft_discard(&merged);
        return;
    }
    dn_draft_discard(&writer->draft);
    writer->draft = merged;
}
