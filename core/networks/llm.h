/* The decoder language model that newer families encode text with: Qwen2.5, Qwen3, Mistral and
 * Llama differ only in what their configs say. */
#pragma once

#include "base/toggle.h"
#include "networks/network.h"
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
  gboolean keeps_ending;      /* a long prompt is cut before the template's end, and not after */
  gboolean keeps_padding;     /* the denoiser sees every row, so the padding's rows matter */
  gboolean pads_left;         /* in that case, unless the tokenizer's config names a side */
  gboolean pads_at_one;       /* all padding has position 1 */

  /* The hidden states that lie side by side in the embedding: rising, and then 0. State k is the
   * output of k layers, and that of all layers is normalised. */
  int taps[GRAFT_MAX_TAPS];
} GraftPromptFormat;

typedef struct {
  GraftNetwork parent;
  int vocabulary, width, hidden_width, layers;
  int heads, key_heads, head_size;
  gboolean biased;    /* q, k and v */
  gboolean head_norm; /* on q and k */
  float epsilon;
  double rotary_base;
  GraftPromptFormat format; /* at first the plain text, and the last hidden state */
  GraftByteTokenizer *tokenizer;
  GraftToggle pads_left; /* as the tokenizer's config says */
} GraftLlm;

extern const GraftNetworkClass graft_llm_class;
extern const GraftTokenizerClass graft_llm_tokenizer_class;

/* Also sets the width in @text. */
gboolean graft_llm_set_format(GraftLlm *llm, GraftPromptFormat format, GraftTextSpec *text,
                              GError **error);
