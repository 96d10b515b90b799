/* The decoder language model that newer families encode text with: Qwen2.5, Qwen3, Mistral and
 * Llama differ only in what their configs say. Qwen3.5 also has layers of linear attention. */
#pragma once

#include "base/toggle.h"
#include "networks/gated-deltanet.h"
#include "networks/llm-sequence.h"
#include "text/byte-tokenizer.h"

/* What ComfyUI has before the keys of any of them. */
#define GRAFT_LLM_COMFY_PREFIX "text_encoders.transformer.model"

#define GRAFT_MAX_TAPS 16

/* How a family turns a prompt into an embedding. Each string may be NULL. */
typedef struct {
  const char *before, *after; /* the chat template */
  const char *marker;         /* a special token in it, which another model's tokenizer lacks */
  const char *removed;        /* from every prompt */
  int dropped;                /* tokens at the start that the denoiser does not see */
  const char *dropped_text;   /* if set, they are its tokens, once there is a tokenizer */
  const char *empty;          /* stands for an empty prompt */
  gboolean keeps_ending;      /* a long prompt is cut before the template's end, and not after */
  gboolean keeps_padding;     /* the denoiser sees every row, so the padding's rows matter */
  gboolean pads_left;         /* in that case, unless the tokenizer's config names a side */
  gboolean pads_at_one;       /* all padding has position 1 */

  /* The hidden states that lie side by side in the embedding: rising, and then 0. State k is the
   * output of k layers, and that of all layers is normalised. */
  int taps[GRAFT_MAX_TAPS];
  gboolean skips_norm; /* on that last one */

  /* With a vision tower, the references come before the prompt, each after a label. */
  const char *labels[2]; /* the first's and the others', with # for the number from 1 */
  gboolean drops_images; /* the embedding has no rows for their tokens */
} GraftPromptFormat;

typedef struct {
  GraftNetwork parent;
  int vocabulary, width, hidden_width, layers;
  int heads, key_heads, head_size;
  gboolean biased;    /* q, k and v */
  gboolean head_norm; /* on q and k */
  float epsilon;
  double rotary_base;
  int rotary_size; /* of a head's first channels, which are turned */

  /* Qwen3.5. Its attention has an output gate, and its norms have gains of 1 + weight. */
  int attention_interval; /* every nth layer has attention, and the others @deltanet; or 0 */
  GraftDeltaNet deltanet;

  GraftPromptFormat format; /* at first the plain text, and the last hidden state */
  GraftByteTokenizer *tokenizer;
  GraftToggle pads_left; /* as the tokenizer's config says */

  /* For images. */
  const GraftVisionTower *tower; /* or NULL */
  int sections[3];               /* the pairs of a head that a frame, a row and a column turn */
  gboolean interleaves;          /* those three */
} GraftLlm;

extern const GraftNetworkClass graft_llm_class;
extern const GraftTokenizerClass graft_llm_tokenizer_class;

/* Also sets the width in @text. */
gboolean graft_llm_set_format(GraftLlm *llm, GraftPromptFormat format, GraftTextSpec *text,
                              GError **error);

/* llm-images.c: references in a prompt. */

/* Has @llm read them with @tower, after graft_llm_set_format(). */
gboolean graft_llm_set_tower(GraftLlm *llm, const GraftVisionTower *tower, GError **error);

/* The rows that they add to the embedding. */
int graft_llm_count_image_rows(gconstpointer llm, const GraftBatchShape *shape);

/* The row of the embedding that follows the tokens of reference @index, if it drops those. */
int graft_llm_row_after_image(const GraftLlm *llm, int index);

/* As encode_text() of the class, which reads no references. The second scope is the tower's. */
GraftText graft_llm_encode_with_images(const GraftScope *scopes, const GraftBatchShape *shape);

/* llm-decoding.c: generating, with a KV cache that has room for @capacity tokens. Both graphs take
 * their inputs from the sequence in their conditions. */

/* Fills the cache with the first @rows tokens, or with as many as there are. */
void graft_llm_prefill(GraftScope scope, gint64 rows, gint64 capacity);

/* Adds the last token to the cache, and gives the logits [1, 1, vocabulary] for the next. */
GraftTensor *graft_llm_decode(GraftScope scope, gint64 capacity);

/* Between these files: one pass through the layers. */
typedef struct {
  GraftTensor *angles;
  GraftAttentionMask mask;
  GraftTensor *additions[GRAFT_MAX_DEEPSTACK]; /* optional: to the results of the first layers */
  GraftTensor *zeros;                          /* for graft_deltanet() */

  /* With a KV cache. A causal pass only writes it, and any other is of one token and reads it. */
  GraftTensor *cache_indices;
  gint64 capacity;
} GraftLlmPass;

/* The angles of @count tokens, which @fill writes with graft_llm_put_angles(). */
GraftTensor *graft_llm_angles(GraftScope scope, gint64 count, GraftFill *fill);
void graft_llm_put_angles(const GraftLlm *llm, const GraftLlmToken *token, float *angles);

GraftTensor *graft_llm_embed(GraftScope scope, GraftTensor *ids);
GraftTensor *graft_llm_forward(GraftScope scope, GraftTensor *x, const GraftLlmPass *pass);
