/* A vision-language model that answers one fixed prompt about image after image: SmolVLM or
 * Qwen3-VL. It decodes greedily, so the same pixels always give the same words. */
#pragma once

#include "vision/inference.h"

#define GRAFT_CLIP_FRAMES 3 /* that stand for a video */

typedef struct GraftVlm GraftVlm;

typedef struct {
  const char *instruction;
  const char *answer;          /* its first words, which the model goes on from; or "" */
  const char *const *not_next; /* words that may not follow those directly; or NULL */
} GraftVlmPrompt;

typedef enum { GRAFT_VLM_NONE, GRAFT_VLM_SMOLVLM, GRAFT_VLM_QWEN3 } GraftVlmKind;

GraftVlmKind graft_vlm_kind(const GraftConfig *config);

typedef struct {
  GraftVlmKind kind;
  const char *source;         /* a folder or a hub id */
  GraftVlmPrompt still, clip; /* for one image, and for a video's frames; the second may be {0} */
  int max_tokens;             /* that it adds to the answer */
} GraftVlmSettings;

/* It starts @inference, which must be freed first. */
GraftVlm *graft_vlm_open(const GraftVlmSettings *settings, GraftInference *inference,
                         const GraftProgress *progress, GError **error);
void graft_vlm_free(GraftVlm *vlm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftVlm, graft_vlm_free)

/* Begins an answer about one image, or about GRAFT_CLIP_FRAMES of one size. */
gboolean graft_vlm_read(GraftVlm *vlm, GraftImage *const *images, int count,
                        GCancellable *cancellable, GError **error);

/* Adds the likeliest token to the answer, unless that has ended. */
gboolean graft_vlm_step(GraftVlm *vlm, GCancellable *cancellable, GError **error);

typedef enum {
  GRAFT_ANSWER_OPEN,
  GRAFT_ANSWER_ENDED,
  GRAFT_ANSWER_CUT_OFF, /* at the most tokens */
} GraftAnswerState;

GraftAnswerState graft_vlm_state(const GraftVlm *vlm);

/* What the steps have added. */
char *graft_vlm_text(const GraftVlm *vlm);

/* Those of the last step, one for each of @count tokens. */
const float *graft_vlm_logits(const GraftVlm *vlm, int *count);
