/* FFmpeg is optional, and found at run time. Graft runs its programs, because the interface of its
 * libraries changes with every release, and so that no decoder's fault can end a run. */
#pragma once

#include "io/program.h"

/* Refuses if ffmpeg or ffprobe is missing, with a sentence that says how to get them. */
gboolean graft_ffmpeg_check(GError **error);

/* Such as "5.1.9"; NULL, with that sentence, if it is missing or does not run. */
char *graft_ffmpeg_version(GError **error);

/* Runs @name with @before, the file at @path as its input, and @after. Whatever that is called and
 * holds, it is only ever read as one local video. */
GraftProgram *graft_ffmpeg_start(const char *name, const char *const *before, const char *path,
                                 const char *const *after, GCancellable *cancellable,
                                 GError **error);

/* Waits for it, and refuses with a reason if it has failed or met damage. */
gboolean graft_ffmpeg_finish(GraftProgram *program, GCancellable *cancellable, GError **error);
