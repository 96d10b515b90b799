/* The tokenizers, from their files to the ids of a text. The input is the text and then each of
 * the files below, with form feeds between them. An empty one is left out. */
#include "fuzz.h"
#include "networks/llm.h"
#include "text/clip-tokenizer.h"
#include "text/tidy.h"
#include "text/unigram.h"

#include <glib/gstdio.h>

#define VOCABULARY_SIZE 1000

static const char *const files[] = {
  "tokenizer.json", "tokenizer_config.json",   "vocab.json",
  "merges.txt",     "special_tokens_map.json", "added_tokens.json"};

static gboolean
try_clip(GraftRepository *repository, const char *text)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftClipTokenizer) tokenizer =
    graft_clip_tokenizer_open(repository, "", VOCABULARY_SIZE, &error);

  if (!fuzz_outcome(tokenizer != NULL, error))
    return FALSE;

  g_autoptr(GArray) ids = graft_clip_tokenizer_encode(tokenizer, text);
  GraftClipSpecialIds special = graft_clip_tokenizer_special_ids(tokenizer);

  g_array_append_vals(ids, (gint32[]){special.start, special.end, special.pad}, 3);
  for (guint i = 0; i < ids->len; i++)
    g_assert_cmpuint(g_array_index(ids, guint32, i), <, VOCABULARY_SIZE);
  return TRUE;
}

static gboolean
try_bytes(GraftRepository *repository, const char *text)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftByteTokenizer) tokenizer =
    graft_byte_tokenizer_load(repository, "", &graft_llm_tokenizer_class, &error);

  if (!fuzz_outcome(tokenizer != NULL, error))
    return FALSE;

  g_autoptr(GArray) ids = graft_byte_tokenizer_encode(tokenizer, text);
  gint32 pad = graft_byte_tokenizer_pad_id(tokenizer);

  g_array_append_val(ids, pad);
  for (guint i = 0; i < ids->len; i++)
    g_assert_cmpuint(g_array_index(ids, guint32, i), <=,
                     graft_byte_tokenizer_largest_id(tokenizer));
  return TRUE;
}

static gboolean
try_unigram(GraftRepository *repository, const char *text)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftUnigram) tokenizer = graft_unigram_load(repository, "", &error);

  if (!fuzz_outcome(tokenizer != NULL, error))
    return FALSE;

  g_autofree char *tidy = graft_text_tidy(text);
  g_autoptr(GArray) ids = graft_unigram_encode(tokenizer, tidy);
  for (guint i = 0; i < ids->len; i++)
    g_assert_cmpuint(g_array_index(ids, guint32, i), <=, graft_unigram_largest_id(tokenizer));
  return TRUE;
}

static gsize
part_length(const char *at, const char *end)
{
  const char *feed = memchr(at, '\f', end - at);
  return (feed != NULL ? feed : end) - at;
}

gboolean
fuzz_tokenizer(const char *data, gsize size)
{
  const char *end = data + size, *at = data + part_length(data, end);
  g_autofree char *text = g_strndup(data, at - data);
  g_autoptr(GraftRepository) repository = graft_repository_open(fuzz_folder(), NULL, NULL);
  g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

  for (gsize i = 0; i < G_N_ELEMENTS(files) && at < end; i++) {
    gsize length = part_length(++at, end);

    g_ptr_array_add(paths, g_build_filename(fuzz_folder(), files[i], NULL));
    g_assert_true(length == 0 || g_file_set_contents_full(paths->pdata[i], at, (gssize) length,
                                                          G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    at += length;
  }

  try_clip(repository, text);

  gboolean taken = try_bytes(repository, text) || try_unigram(repository, text);
  for (guint i = 0; i < paths->len; i++)
    g_unlink(paths->pdata[i]);
  return taken;
}
