/* Reading files within limits, and replacing them so that a crash leaves the old or the new. */
#pragma once

#include "base/error.h"

#define GRAFT_MIB ((gsize) 1 << 20)

/* Each refuses anything but a regular file, so that a pipe or a device cannot hang it. */
GBytes *graft_file_read(const char *path, gsize limit, GError **error);
GMappedFile *graft_file_map(const char *path, GError **error);

/* Refuses what a clone without Git LFS has in place of a large file. It gives only a reason. */
gboolean graft_check_not_pointer(const void *content, gsize size, GError **error);

/* @content as UTF-8 with line feeds. It is UTF-8, or UTF-16 with its byte order mark, or else in
 * @encoding, which is iconv's name or NULL. Nothing is guessed: whatever else gives NULL. */
char *graft_text_decode(GBytes *content, const char *encoding);
gboolean graft_encoding_exists(const char *name);
char *graft_file_read_text_as(const char *path, gsize limit, const char *encoding, GError **error);
char *graft_file_read_text(const char *path, gsize limit, GError **error);
char *graft_text_with_line_feeds(const char *text);

typedef enum {
  GRAFT_WRITE_DURABLE,    /* on the disk when the call returns */
  GRAFT_WRITE_DISPOSABLE, /* a power cut may damage it: for what can be made again */
} GraftWriteMode;

gboolean graft_file_write_parts(const char *path, const GOutputVector *parts, gsize n_parts,
                                GraftWriteMode mode, GError **error);
gboolean graft_file_write(const char *path, const void *data, gsize size, GError **error);

/* The steps of a write, so that many files can share the wait for the disk. Staging gives a hidden
 * file beside @path. Sync those, commit or unlink each, and then sync their folders. */
char *graft_file_stage(const char *path, const void *data, gsize size, GError **error);
gboolean graft_files_sync(const GPtrArray *paths, GError **error);
gboolean graft_file_commit(const char *staged, const char *path, GError **error);

gboolean graft_file_copy(const char *from, const char *to, GError **error);

/* For logs, whose readers drop a last line that is cut short. */
gboolean graft_file_append(const char *path, const char *text, GError **error);

/* Reports the failure that errno describes, and is FALSE. */
gboolean graft_fail_writing(const char *path, GError **error);

/* Makes @folder with its parents, and proves that files can be written there. */
gboolean graft_folder_make(const char *folder, GError **error);

/* The names in @folder, in byte order. */
GPtrArray *graft_folder_list(const char *folder, GError **error);

/* Whether @name ends in one of @extensions, such as "jpg png", in any case. */
gboolean graft_has_extension(const char *name, const char *extensions);

gboolean graft_path_exists(const char *folder, const char *name);

/* Whether both exist and are one file or folder, also by way of links. */
gboolean graft_path_is_same(const char *first, const char *second);

/* As g_canonicalize_filename(), but ".." after a link leads where the system takes it: to the
 * parent of the link's target. Other links keep their names. */
char *graft_path_absolute(const char *path, const char *base);

/* A path as a person wrote it, made absolute. It may start with "~/", and otherwise starts at
 * @base, or at the working folder if that is NULL. */
char *graft_path_resolve(const char *text, const char *base);

/* "./…" if @path lies within @folder, which may be NULL; otherwise @path. */
char *graft_path_relative_to(const char *folder, const char *path);

/* For comparing paths: absolute, and with accents composed, as macOS leaves them apart. */
char *graft_path_key(const char *path);
