/* A model on a device: the plans for everything that a run will ask of it, and the engine that runs
 * them. All plans are made first, so that their memory is known before any is allocated. */
#pragma once

#include "io/image/image.h"
#include "models/model.h"
#include "plan/engine.h"
#include "runtime/device.h"
#include "runtime/stage.h"

/* The kinds of work, with their ports. */
typedef enum {
  GRAFT_WORK_ENCODE_TEXT,        /* → text, [pooled] */
  GRAFT_WORK_ENCODE_IMAGE,       /* pixels → posterior */
  GRAFT_WORK_DECODE_IMAGE,       /* latents → pixels */
  GRAFT_WORK_ENCODE_FIRST_FRAME, /* view → opening_rows */
  GRAFT_WORK_MODULATIONS,        /* → adaptations, for a page of the modulation cache */
  GRAFT_WORK_PREDICT,            /* latents, text, and what else GraftBatch has → prediction */
  GRAFT_WORK_EVALUATE,           /* the same, target, weights, [mask_roots] → losses */
  GRAFT_WORK_TRAIN,      /* the same, and each loss's share in the step; adds to the gradients */
  GRAFT_WORK_DORA_NORMS, /* see dora-magnitudes.h */
  GRAFT_WORK_UPDATE,     /* see graph/update.h; → norm, [estimate] */
} GraftWorkKind;

typedef struct {
  GraftWorkKind kind;
  GraftBatchShape shape; /* what does not concern the kind is 0 */
} GraftWork;

static inline GraftWork
graft_text_work(int capacity)
{
  return (GraftWork){GRAFT_WORK_ENCODE_TEXT, {.text_capacity = capacity}};
}

static inline GraftWork
graft_image_work(GraftWorkKind kind, GraftSize size)
{
  return (GraftWork){kind, {.size = size}};
}

static inline gboolean
graft_work_is_for_images(GraftWorkKind kind)
{
  return kind == GRAFT_WORK_ENCODE_IMAGE || kind == GRAFT_WORK_DECODE_IMAGE ||
         kind == GRAFT_WORK_ENCODE_FIRST_FRAME;
}

#define GRAFT_MODULATION_ROWS 32

static inline GraftWork
graft_modulation_work(void)
{
  return (GraftWork){GRAFT_WORK_MODULATIONS, {.batch = GRAFT_MODULATION_ROWS}};
}

/* See modulation-cache.h. */
typedef struct {
  gboolean is_filled;
  GraftSampleInfo info[GRAFT_MODULATION_ROWS];
  float *rows;
} GraftModulationPage;

typedef struct {
  gboolean is_used;
  GraftModulationPage pages[2]; /* the second is for class images, whose batches alternate */
} GraftModulationCache;

typedef struct {
  const GraftModel *model;
  const GraftDevice *device;
  GraftLora *lora;
  GraftPlanSettings settings; /* for training */
  GraftOffload offload;
  GHashTable *plans;
  GraftEngine *engine;
  GraftMappingGuard *guard; /* of the model's files, once it has started */
  GraftFrozenLoras frozen;  /* set before anything is planned */
  const GraftModel *reader; /* the model that tokenizes and encodes text */
  gboolean is_view;
  gboolean keeps_weights_apart; /* in every graph and view, or they would have two homes */
  gboolean trains_text;         /* the text encoders run within a training step */
  gboolean is_masked;
  GraftModulationCache modulation_cache;
} GraftPipeline;

/* It borrows all three. @lora may be NULL. */
GraftPipeline *graft_pipeline_new(const GraftModel *model, const GraftDevice *device,
                                  GraftLora *lora, GraftPlanSettings settings);

/* Runs @model with other frozen LoRAs, and shares all else with @pipeline: its
 * engine, its reader and the LoRA that is trained. Free it after @pipeline. */
GraftPipeline *graft_pipeline_new_view(const GraftPipeline *pipeline, const GraftModel *model,
                                       GraftFrozenLoras frozen);
void graft_pipeline_free(GraftPipeline *pipeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPipeline, graft_pipeline_free)

const GraftPlan *graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error);

/* Before any work of the denoiser: plans the modulation cache, if that work can use one. */
gboolean graft_pipeline_plan_modulation_cache(GraftPipeline *pipeline, GError **error);

/* For weighing settings: a work's graph alone, and the undoing of all plans of one kind. */
GraftGraph *graft_pipeline_record(const GraftPipeline *pipeline, GraftWork work);
void graft_pipeline_forget(GraftPipeline *pipeline, GraftWorkKind kind);

/* Allocates the device's memory, and gives the parameter buffer the LoRA's values or its starting
 * ones. Only work that was planned before this can run. */
gboolean graft_pipeline_start(GraftPipeline *pipeline, const GraftProgress *progress,
                              GError **error);

/* Fails if a file of the model has changed since the start, which spoils all that was computed
 * since the last check. Running a work includes this. */
gboolean graft_pipeline_check_model(const GraftPipeline *pipeline, GError **error);

/* Submitting only queues the work, as graft_engine_submit() does. Running also waits for it. */
gboolean graft_pipeline_submit(GraftPipeline *pipeline, GraftWorkKind kind,
                               const GraftConditions *conditions, const GraftPort *ports,
                               GCancellable *cancellable, GError **error);
gboolean graft_pipeline_run(GraftPipeline *pipeline, GraftWorkKind kind,
                            const GraftConditions *conditions, const GraftPort *ports,
                            GCancellable *cancellable, GError **error);

/* Fills @encoded with the pooled vector, then with as many rows as the text's capacity. */
gboolean graft_pipeline_encode_text(GraftPipeline *pipeline, const GraftTokens *tokens,
                                    float *encoded, GCancellable *cancellable, GError **error);

/* Fills @first_frame with the latents' means for a clip of @size that is zeros after the one frame
 * in
 * @pixels, and then with the image encoder's rows. */
gboolean graft_pipeline_encode_first_frame(GraftPipeline *pipeline, const float *pixels,
                                           GraftSize size, float *first_frame,
                                           GCancellable *cancellable, GError **error);

/* Fills @posterior [[frames], rows, columns, 2 × channels] with normalised means, then deviations.
 */
gboolean graft_pipeline_encode_image(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                                     float *posterior, GCancellable *cancellable, GError **error);
GraftImage *graft_pipeline_decode_image(GraftPipeline *pipeline, const float *latents,
                                        GraftSize size, GCancellable *cancellable, GError **error);

/* Continues @digest with what the frozen LoRAs do to @part. */
GraftDigest graft_pipeline_digest_frozen(const GraftPipeline *pipeline, GraftNetworkRole part,
                                         GraftDigest digest);

/* Lets the system take back the encoders' pages until they are next needed. */
void graft_pipeline_rest_encoders(GraftPipeline *pipeline);

gsize graft_latent_count(const GraftModel *model, GraftSize size); /* floats for one image */
gsize graft_text_count(const GraftModel *model, int rows);         /* floats for one encoded text */
gsize graft_first_frame_count(const GraftModel *model, GraftSize size); /* floats, or 0 */
gint64 graft_patch_count(const GraftModel *model, GraftSize size);      /* tokens for one image */

/* In floats, where reference @index starts among those of one sample. */
gsize graft_reference_offset(const GraftModel *model, const GraftBatchShape *shape, int index);
