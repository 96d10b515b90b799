#include "fuzz.h"

#include <glib/gstdio.h>
#include <time.h>

#define MAX_SECONDS 2

const FuzzTarget fuzz_targets[] = {
  {"safetensors", fuzz_safetensors},
  {"gguf", fuzz_gguf},
  {"tokenizer", fuzz_tokenizer},
  {"preset", fuzz_preset},
  {"import", fuzz_import},
  {"blocks", fuzz_blocks},
  {"parquet", fuzz_parquet},
  {"captions", fuzz_captions},
  {"animation", fuzz_animation},
  {"tags", fuzz_tags},
  {"scores", fuzz_scores},
  {"curation", fuzz_curation},
  {"prompt", fuzz_prompt},
  {"stars", fuzz_stars},
  {0},
};

gboolean
fuzz_run(const FuzzTarget *target, const char *data, gsize size)
{
  clock_t start = clock();
  gboolean taken = target->run(data, size);

  g_assert_cmpint(clock() - start, <, MAX_SECONDS * CLOCKS_PER_SEC);
  return taken;
}

static void
remove_folder(void)
{
  g_rmdir(fuzz_folder());
}

const char *
fuzz_folder(void)
{
  static char *folder;

  if (folder == NULL) {
    folder = g_dir_make_tmp("graft-fuzz-XXXXXX", NULL);
    g_assert_nonnull(folder);
    atexit(remove_folder);
  }
  return folder;
}
