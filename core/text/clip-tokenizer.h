/* CLIP's tokenizer, from vocab.json with merges.txt, or from tokenizer.json. */
#pragma once

#include "io/hub/repository.h"

typedef struct GraftClipTokenizer GraftClipTokenizer;

/* Every id that it gives is below @vocabulary_size. */
GraftClipTokenizer *graft_clip_tokenizer_open(GraftRepository *repository, const char *folder,
                                              int vocabulary_size, GError **error);
void graft_clip_tokenizer_free(GraftClipTokenizer *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftClipTokenizer, graft_clip_tokenizer_free)

typedef struct {
  gint32 start, end, pad;
} GraftClipSpecialIds;

GraftClipSpecialIds graft_clip_tokenizer_special_ids(const GraftClipTokenizer *tokenizer);

/* The gint32 ids of @text, without start, end or padding. */
GArray *graft_clip_tokenizer_encode(const GraftClipTokenizer *tokenizer, const char *text);
