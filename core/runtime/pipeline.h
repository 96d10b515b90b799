/* A diffusion model on a device: a plan for each kind and shape of work that a run asks for. */
#pragma once

#include "models/experts.h"
#include "runtime/device.h"
#include "runtime/runner.h"

/* The stages that it gives its plans. */
enum {
  GRAFT_STAGE_DENOISER = GRAFT_MAIN_STAGE,
  GRAFT_STAGE_TEXT,
  GRAFT_STAGE_IMAGES,
  GRAFT_STAGE_MODULATION_CACHE, /* layers of the denoiser that are needed only now and then */
  GRAFT_STAGE_PREVIEW,          /* another denoiser, which only generates samples */
  GRAFT_STAGE_OTHER_EXPERT,     /* than the first one that is trained */
};

/* The kinds of work, with their ports. */
typedef enum {
  GRAFT_WORK_ENCODE_TEXT,  /* → text, [pooled] */
  GRAFT_WORK_ENCODE_IMAGE, /* pixels → posterior */
  GRAFT_WORK_DECODE_IMAGE, /* latents → pixels */
  GRAFT_WORK_EMBED_IMAGE,  /* pixels → embedding */
  GRAFT_WORK_MODULATIONS,  /* → modulations, for a page of the modulation cache */
  GRAFT_WORK_PREDICT,      /* latents, text, and what else GraftBatch has → prediction */
  GRAFT_WORK_EVALUATE,     /* the same, target, weights, [mask_roots] → losses */
  GRAFT_WORK_TRAIN,        /* the same, and each loss's share in the step; adds to the gradients */
  GRAFT_WORK_DORA_NORMS,   /* see dora-magnitudes.h */
  GRAFT_WORK_UPDATE,       /* see graph/update.h; → norm, [estimate] */
  GRAFT_N_WORK_KINDS,
} GraftWorkKind;

typedef struct {
  GraftWorkKind kind;
  GraftBatchShape shape; /* what does not concern the kind is 0 */
} GraftWork;

static inline GraftWork
graft_image_work(GraftWorkKind kind, GraftSize size)
{
  return (GraftWork){kind, {.size = size}};
}

static inline gboolean
graft_work_is_for_images(GraftWorkKind kind)
{
  return kind == GRAFT_WORK_ENCODE_IMAGE || kind == GRAFT_WORK_DECODE_IMAGE ||
         kind == GRAFT_WORK_EMBED_IMAGE;
}

#define GRAFT_MODULATION_ROWS 32
#define GRAFT_MODULATION_WORK \
  ((GraftWork){GRAFT_WORK_MODULATIONS, {.batch = GRAFT_MODULATION_ROWS}})

/* See modulation-cache.h. */
typedef struct {
  gboolean is_filled;
  GraftSampleInfo info[GRAFT_MODULATION_ROWS];
  float *rows;
} GraftModulationPage;

typedef struct GraftObjective GraftObjective;

typedef struct {
  const GraftModel *model;
  const GraftDevice *device;
  GraftLora *lora;
  GraftRunner *runner;
  GraftEngine *engine; /* the runner's */
  GHashTable *plans;   /* by GraftWork */
  GHashTable *omitted; /* the same: the bookkeeping bytes of plans that a forecast does without */
  gboolean is_view;

  /* These are set before anything is planned. */
  const GraftObjective *objective; /* NULL for the plain diffusion loss */
  GraftFrozenLoras frozen;
  gboolean keeps_weights_apart; /* in every graph and view, or they would be on the device twice */
  gboolean trains_text;         /* the text encoders run within a training step */
  gboolean is_masked;
  gboolean only_forecasts; /* it will never be started */

  GraftPlanSettings settings; /* for training */
  GraftOffload offload;
  int decoded_ahead; /* images that there is RAM to decode while its encoders fill a cache */
  gboolean caches_modulations;
  GraftModulationPage pages[2]; /* the second is for the alternating regularisation images */
} GraftPipeline;

/* It borrows all three. @lora may be NULL. */
GraftPipeline *graft_pipeline_new(const GraftModel *model, const GraftDevice *device,
                                  GraftLora *lora, GraftPlanSettings settings);

/* Runs @model with other frozen LoRAs, but with the runner and trained LoRA of @pipeline. */
GraftPipeline *graft_pipeline_new_view(const GraftPipeline *pipeline, const GraftModel *model,
                                       GraftFrozenLoras frozen);
void graft_pipeline_free(GraftPipeline *pipeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPipeline, graft_pipeline_free)

const GraftPlan *graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error);

/* For the denoiser's kinds, that of the first expert that is trained. */
int graft_pipeline_stage(const GraftPipeline *pipeline, GraftWorkKind kind);
int graft_pipeline_stage_of(const GraftPipeline *pipeline, const GraftWork *work);

/* Before any work of the denoiser: plans the modulation cache, if that work can use one. */
gboolean graft_pipeline_plan_modulation_cache(GraftPipeline *pipeline, GError **error);

/* For comparing settings: a work's graph alone (pipeline-graphs.c), and dropping all plans of a
 * kind. */
GraftGraph *graft_pipeline_record(const GraftPipeline *pipeline, GraftWork work);
void graft_pipeline_drop(GraftPipeline *pipeline, GraftWorkKind kind);

/* Allocates the device's memory, and uploads the LoRA's values or its initial ones. Only work that
 * was planned before this can run. */
gboolean graft_pipeline_start(GraftPipeline *pipeline, const GraftProgress *progress,
                              GError **error);
void graft_pipeline_upload_lora(GraftPipeline *pipeline);

/* Copies offloaded weights to pinned memory, and tells @progress if the system refuses some. */
gboolean graft_pipeline_pin(GraftPipeline *pipeline, const GraftProgress *progress, GError **error);

/* Submitting only queues the work, as graft_runner_submit() does. Running also waits for it. */
gboolean graft_pipeline_submit(GraftPipeline *pipeline, GraftWorkKind kind,
                               const GraftConditions *conditions, const GraftPort *ports,
                               GCancellable *cancellable, GError **error);
gboolean graft_pipeline_run(GraftPipeline *pipeline, GraftWorkKind kind,
                            const GraftConditions *conditions, const GraftPort *ports,
                            GCancellable *cancellable, GError **error);

/* Continues @digest with what the frozen LoRAs do to @network. */
GraftDigest graft_pipeline_digest_frozen(const GraftPipeline *pipeline, const GraftNetwork *network,
                                         GraftDigest digest);

/* Lets the system take back the encoders' pages until they are next needed. */
void graft_pipeline_evict_encoders(GraftPipeline *pipeline);
