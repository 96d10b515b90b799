/* The state of the script reader, and its reading of words. shell.c makes commands of those. */
#pragma once

#include "import/syntax.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define UNKNOWN_START "\x01"
#define UNKNOWN_END "\x02"

typedef struct {
  const char *at;
  json_t *variables; /* one that is null is unknown from there on */
  json_t *blocks;    /* for each that the reader is in, the names that were set in it */
  json_t *commands;
  const char *folder;    /* the script's own */
  json_t *caseless;      /* the names that cmd or PowerShell has set, in lower case */
  json_t *prefixes;      /* what the variables held before the A=1 of "A=1 command", or false */
  json_t *heredocs;      /* the here-documents that start on the next line */
  json_t *written;       /* the names of the files that output has gone to */
  json_t *pushed;        /* the folders that popd returns to */
  json_t *functions;     /* by name */
  json_t *captured;      /* for each variable, the functions that have read it */
  json_t *next_function; /* the function whose block comes next */
  json_t *function;      /* the one that the reader is in */
  gsize function_depth, subshells;
  gboolean is_cmd, changes_folder;       /* anywhere in the text */
  gboolean is_declaring, has_attributes; /* as after "declare", and after its -i */
  gboolean is_chained;                   /* right after && or || */
  gboolean has_declared;  /* this "declare" has set a variable, which its later words do not see */
  gboolean has_constants; /* so setting a variable again may fail */
  gboolean is_piped;      /* after a | */
  gboolean has_exited;
  gboolean starts_command;
  gboolean line_has_test, is_guarded; /* as before and after the && of "test && A=1" */
  gboolean has_jumped, has_sourced;
  gsize words, bytes; /* of expansions */
  const char *problem;
} GraftShellReader;

gboolean graft_shell_take(GraftShellReader *reader, const char *expected);

void graft_shell_skip_past(GraftShellReader *reader, const char *end);

gsize graft_shell_space_at(const char *at);

/* Passes an opening bracket, and all up to its partner. */
void graft_shell_skip_brackets(GraftShellReader *reader);

/* A function is read where it is defined, but sees the values at the time of its call. */
void graft_shell_capture(GraftShellReader *reader, const char *key);

/* Takes @value, which is NULL if it is unknown. */
void graft_shell_set_variable(GraftShellReader *reader, const char *name, gsize length,
                              json_t *value);

void graft_shell_set_unknown(GraftShellReader *reader, const char *name);

/* Reads $NAME, ${NAME}, ${NAME:-DEFAULT}, $env:NAME or %NAME%, if one is next. */
gboolean graft_shell_read_variable(GraftShellReader *reader, GString *word, gboolean is_quoted);

json_t *graft_shell_read_word(GraftShellReader *reader);
