/* The tokens that a language model reads, of text and of images, with their positions. */
#pragma once

#include "networks/vision-tower.h"

typedef struct {
  gint32 id;
  gint32 feature;  /* the index of a tower's token, or −1 for text */
  int position[3]; /* frame, row and column */
} GraftLlmToken;

struct GraftLlmSequence {
  GArray *tokens; /* GraftLlmToken */
  int next;       /* position */
  int n_features;
  const float *features; /* for decoding: each image token's embedding, then its DeepStack's */
};

GraftLlmSequence graft_llm_sequence_new(void);
void graft_llm_sequence_clear(GraftLlmSequence *sequence);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftLlmSequence, graft_llm_sequence_clear)

/* Text counts on along all three axes. */
void graft_llm_sequence_add_id(GraftLlmSequence *sequence, gint32 id);
void graft_llm_sequence_add_text(GraftLlmSequence *sequence, const GArray *ids, guint first,
                                 guint end);

/* An image of @size pixels, whose tokens have their rows and columns as positions. */
void graft_llm_sequence_add_image(GraftLlmSequence *sequence, const GraftVisionTower *tower,
                                  GraftSize size);

/* An image whose @count tokens have positions as text has. */
void graft_llm_sequence_add_flat_image(GraftLlmSequence *sequence, int count);
