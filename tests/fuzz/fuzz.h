/* Each target hands its bytes to one parser, and aborts if the parser breaks a promise. */
#pragma once

#include "options/options.h"

typedef struct {
  const char *name;                              /* and its folder in seeds/ */
  gboolean (*run)(const char *data, gsize size); /* whether the parser took the input */
} FuzzTarget;

/* Ends with {0}. */
extern const FuzzTarget fuzz_targets[];

/* Also aborts if the input takes long. It counts CPU time, so load cannot fail it. */
gboolean fuzz_run(const FuzzTarget *target, const char *data, gsize size);

/* An empty folder, which is removed when the program ends. */
const char *fuzz_folder(void);

/* Checks that @error is set just if the parser did not succeed, and blames the input. */
static inline gboolean
fuzz_outcome(gboolean succeeded, const GError *error)
{
  if (succeeded)
    g_assert_no_error(error);
  else
    g_assert_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
  return succeeded;
}

/* Checks that @options survive a preset. */
void fuzz_round_trip(const GraftOptions *options);

gboolean fuzz_safetensors(const char *data, gsize size);
gboolean fuzz_gguf(const char *data, gsize size);
gboolean fuzz_tokenizer(const char *data, gsize size);
gboolean fuzz_preset(const char *data, gsize size);
gboolean fuzz_import(const char *data, gsize size);
gboolean fuzz_blocks(const char *data, gsize size);
gboolean fuzz_parquet(const char *data, gsize size);
gboolean fuzz_captions(const char *data, gsize size);
gboolean fuzz_scores(const char *data, gsize size);
gboolean fuzz_tags(const char *data, gsize size);
gboolean fuzz_curation(const char *data, gsize size);
gboolean fuzz_animation(const char *data, gsize size);
gboolean fuzz_prompt(const char *data, gsize size);
gboolean fuzz_stars(const char *data, gsize size);
