/* JSON, through Jansson. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define GRAFT_MAX_NESTING 64
#define GRAFT_MAX_JSON_VALUES 1000000

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Reads a file whose top level is an object. Python's NaN and Infinity become null, and its
 * integers of 20 digits or more become reals. */
json_t *graft_json_read(const char *path, GError **error);

/* The same for @text, which errors call @name. */
json_t *graft_json_parse(const char *text, const char *name, GError **error);

/* A tree takes up to a hundred times the size of its text, so the text is measured first. This
 * refuses more than @most_values, and nesting deeper than GRAFT_MAX_NESTING. */
gboolean graft_json_check_size(const char *text, gsize length, gsize most_values, const char *name,
                               GError **error);

/* One line, to be freed with g_free(). */
char *graft_json_to_text(const json_t *value);

/* These take what Jansson refuses: bytes that are not UTF-8, and NULL or NaN, which give null. */
json_t *graft_json_string(const char *text);
json_t *graft_json_number(double value);

/* NULL unless @object has a string under @key. */
const char *graft_json_get_string(const json_t *object, const char *key);
gboolean graft_json_has_string(const json_t *object, const char *key, const char *value);
