/* The decoder language model that newer families encode text with: Qwen2.5, Qwen3, Mistral and
 * Llama differ only in what their configs say. */
#pragma once

#include "models/single-file.h"
#include "text/byte-tokenizer.h"

/* What ComfyUI has before the names of any of them. */
#define GRAFT_LLM_COMFY_PREFIX "text_encoders.transformer.model"

#define GRAFT_MAX_TAPS 4

typedef struct {
  int vocabulary, width, hidden_width, layers;
  int heads, key_heads, head_size;
  gboolean biased;    /* q, k and v */
  gboolean head_norm; /* on q and k */
  float epsilon;
  double rotary_base;

  /* The states that the denoiser takes, side by side. State k is the output of k layers; that of
   * all layers is normalised. No layer after the last of them is needed. */
  int taps[GRAFT_MAX_TAPS]; /* rising, and then 0 */

  GraftByteTokenizer *tokenizer;
} GraftLlm;

extern const GraftNetworkFile graft_llm_file;

gboolean graft_llm_configure(GraftLlm *llm, GraftConfig *config, GError **error);

/* Sets the taps, and gives their width together; or 0 if the model has too few layers. */
int graft_llm_tap(GraftLlm *llm, const GraftConfig *config, const int *taps, int count,
                  GError **error);

void graft_llm_rename_keys(GraftWeights *weights);
extern const GraftTokenizerClass graft_llm_tokenizer_class;

/* @marker is a special token of the family's template, by which another's tokenizer is told. */
gboolean graft_llm_load_tokenizer(GraftLlm *llm, GraftRepository *repository, const char *marker,
                                  GError **error);
void graft_llm_clear(GraftLlm *llm);

/* @before, @text and @after as one text, cut to @most tokens and not yet padded. */
GraftTokens graft_llm_tokenize(const GraftLlm *llm, const char *before, const char *text,
                               const char *after, int most);
void graft_llm_pad(const GraftLlm *llm, GraftTokens *tokens, int count, gboolean on_the_left);

/* The tapped states of @count ids. Rows of padding that matter need a @mask, which is else NULL. */
GraftTensor *graft_llm_encode(const GraftLlm *llm, GraftScope scope, int count, GraftFill *mask);
