/* Graft calls tensors what diffusers calls them. The makers' own files, and ComfyUI, have other
 * names, and keep some layers in one tensor. A key map leads from the first to the second. */
#pragma once

#include "io/json.h"

typedef struct {
  char *name;
  int share, shares; /* the layer starts at that equal share, from 0, of the native one's rows */
  int span;          /* the shares that it takes; only the last layer takes more than one */
  gboolean swapped;  /* the two halves of its rows change places */
  gboolean transposed, flattened;
} GraftNativeName;

void graft_native_name_clear(GraftNativeName *native);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftNativeName, graft_native_name_clear)

/* Replaces the first @from in a tensor's name with @to. A "^" stands for the name's start. */
typedef struct {
  const char *from, *to;
  int share, shares, span;
  gboolean swapped, transposed, flattened;
  const char *within; /* if not NULL, the rule is only for names that have this in them */
} GraftKeyRule;

typedef struct {
  /* Each works on what those before it left. Ends with {0}. */
  const GraftKeyRule *rules;
  /* Optional, and before the rules: for blocks that are counted in another way. */
  void (*renumber)(const json_t *config, GString *name);
} GraftKeyMap;

/* For a tensor's @name, or the start of one up to a dot. A NULL @key_map changes nothing. */
GraftNativeName graft_key_map_apply(const GraftKeyMap *key_map, const json_t *config,
                                    const char *name);

/* For renumber(). If @name starts with @pattern, in which each "#" is a number, removes that start,
 * and fills @numbers. */
gboolean graft_name_take(GString *name, const char *pattern, int *numbers);
void graft_name_prepend(GString *name, const char *format, ...) G_GNUC_PRINTF(2, 3);
