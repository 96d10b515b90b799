#include "io/video/ffmpeg.h"

/* Not playlists or scripts, which could name other files. */
#define CONTAINERS "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,gif,apng"

/* What decoders say of sound files: when they start within a group of frames, or meet a camera's
 * private data. */
#define HARMLESS                                                                                  \
  "^\\s*$|Last message repeated|mmco|co located POCs|[Rr]eference (picture|frames)|"              \
  "Could not find ref|non-existing [SP]PS|PPS id out of range|decode_slice_header|no frame!|SEI|" \
  "APP fields|non monotonically|^\\[(aac|opus|mp3|ac3)"

gboolean
graft_ffmpeg_check(GError **error)
{
  g_autofree char *decoder = g_find_program_in_path("ffmpeg");
  g_autofree char *prober = g_find_program_in_path("ffprobe");

  return (decoder != NULL && prober != NULL) ||
         graft_refuse(error, _("Reading videos needs the programs ffmpeg and ffprobe, which are "
                               "not installed. Install the package “ffmpeg”, 5.1 or newer."));
}

char *
graft_ffmpeg_version(GError **error)
{
  g_autofree char *path = g_find_program_in_path("ffmpeg");
  g_autoptr(GraftProgram) program =
    graft_ffmpeg_check(error)
      ? graft_program_start((const char *[]){path, "-version", NULL}, NULL, error)
      : NULL;

  if (program == NULL)
    return NULL;

  g_autofree char *text = graft_program_read_text(program, 65536);
  g_auto(GStrv) words = g_strsplit(text != NULL ? text : "", " ", 4);

  if (!graft_program_finish(program, NULL) || g_strv_length(words) < 4)
    return graft_refuse_null(error, _("“%s” does not run. Install the package “ffmpeg” again."),
                             path);
  return g_utf8_make_valid(words[2], -1);
}

GraftProgram *
graft_ffmpeg_start(const char *name, const char *const *before, const char *path,
                   const char *const *after, GCancellable *cancellable, GError **error)
{
  g_autofree char *program = g_find_program_in_path(name);
  g_autofree char *absolute = g_canonicalize_filename(path, NULL);
  g_autofree char *input = g_strconcat("file:", absolute, NULL);
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

  if (!graft_ffmpeg_check(error))
    return NULL;
  g_strv_builder_add_many(builder, program, "-v", "error", NULL);
  g_strv_builder_addv(builder, (const char **) before);
  g_strv_builder_add_many(builder, "-protocol_whitelist", "file", "-format_whitelist", CONTAINERS,
                          "-i", input, NULL);
  g_strv_builder_addv(builder, (const char **) after);

  g_auto(GStrv) arguments = g_strv_builder_end(builder);
  return graft_program_start((const char *const *) arguments, cancellable, error);
}

/* The first that matters, without its origin: "[h264 @ 0x55d0] " or the file's name. */
static char *
find_message(const char *messages)
{
  g_autoptr(GRegex) harmless = g_regex_new(HARMLESS, 0, 0, NULL);
  g_autoptr(GRegex) origin = g_regex_new("^(\\[[^]]*\\] )+|^file:.*: |[.!\\s]+$", 0, 0, NULL);
  g_auto(GStrv) lines = g_strsplit(messages, "\n", -1);

  for (char **line = lines; *line != NULL; line++)
    if (!g_regex_match(harmless, *line, 0, NULL))
      return g_regex_replace_literal(origin, *line, -1, 0, "", 0, NULL);
  return NULL;
}

gboolean
graft_ffmpeg_finish(GraftProgram *program, GCancellable *cancellable, GError **error)
{
  g_autofree char *messages = NULL;
  gboolean succeeded = graft_program_finish(program, &messages);
  g_autofree char *message = find_message(messages);

  if (g_cancellable_set_error_if_cancelled(cancellable, error))
    return FALSE;
  if (message == NULL)
    return succeeded || graft_refuse(error, _("FFmpeg stopped without giving a reason"));
  if (g_regex_match_simple("Unrecognized option|No such filter|[Dd]ecoder.*(not )?found", messages,
                           0, 0))
    return graft_refuse(
      error, _("The installed FFmpeg cannot read it (%s). Install a full build, 5.1 or newer"),
      message);
  if (g_regex_match_simple("moov atom not found|partial file|ended prematurely", messages, 0, 0))
    return graft_refuse(error, _("The video is cut short, or is no video (%s)"), message);
  return graft_refuse(error, _("The video is damaged, or of an unknown kind (%s)"), message);
}
