#include "train/setup/workload.h"

#include "train/data/dataloader.h"

static void
count_collection(GraftDataCounts *counts, const GraftSetup *setup,
                 const GraftCollection *collection)
{
  const GraftOptions *options = setup->options;
  guint64 encodings = graft_model_has_first_frame(setup->model) ? 2 : 1;

  counts->images += collection->items->len;
  counts->generated += collection->generated->len;
  counts->bucket = graft_size_larger(counts->bucket, collection->largest);
  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    const GraftImageFile *image = item->image;
    gboolean wanders = options->crop == GRAFT_CROP_RANDOM ||
                       (image->video != NULL && options->clip_window != GRAFT_WINDOW_START);
    guint64 variants = MAX(wanders ? options->variants : 1, options->flip ? 2 : 1);

    counts->captions +=
      (guint64) g_strv_length(item->lines) * (options->shuffle_tags ? options->variants : 1);
    counts->crops += variants * item->n_buckets * (encodings + image->n_references);
    for (int b = 0; b < item->n_buckets; b++)
      counts->latents += (variants + 1) * (graft_first_frame_count(setup->model, item->buckets[b]) +
                                           2 * graft_latent_count(setup->model, item->buckets[b]) *
                                             (1 + image->n_references));
    counts->joined = MAX(counts->joined, 1UL + image->n_references);
    counts->largest = MAX(counts->largest, (guint64) image->size.width * image->size.height);
  }
}

static GraftDataCounts
take_census(const GraftSetup *setup)
{
  const GraftTrainingData *images = &setup->images;
  GraftDataCounts counts = {.probes = GRAFT_MIN_VALIDATION_SAMPLES,
                            .joined = 1,
                            .feeds = images->regularisation != NULL ? 2 : 1,
                            .bucket = graft_setup_usual_size(setup)};

  if (images->main == NULL)
    return counts;

  g_autoptr(GPtrArray) probed =
    graft_collection_list_validation(images->main, GRAFT_MIN_VALIDATION_SAMPLES);
  counts.probes = MAX(probed->len, GRAFT_MIN_VALIDATION_SAMPLES);
  count_collection(&counts, setup, images->main);
  if (images->regularisation != NULL)
    count_collection(&counts, setup, images->regularisation);
  return counts;
}

static guint64
frozen_bytes(const GraftPlan *plan)
{
  guint64 bytes = 0;

  for (guint i = 0; i < plan->graph->tensors->len; i++) {
    const GraftTensor *tensor = plan->graph->tensors->pdata[i];
    bytes += tensor->role == GRAFT_ROLE_FROZEN ? graft_bytes(tensor) : 0;
  }
  return bytes;
}

/* The engine keeps a second copy of the instructions, with the copies among them. */
static guint64
bookkeeping_bytes(const GraftPlan *plan)
{
  return plan->graph->tensors->len * (sizeof(GraftTensor) + 64) +
         plan->graph->nodes->len * sizeof(GraftNode) +
         2 * (plan->instructions->len * sizeof(GraftInstruction) +
              plan->buffers->len * sizeof(GraftBuffer));
}

static void
survey_pipeline(GraftWorkload *workload, const GraftPipeline *pipeline)
{
  GHashTableIter iter;
  const GraftWork *work;
  const GraftPlan *plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, (gpointer *) &work, (gpointer *) &plan)) {
    workload->frozen[work->kind] = MAX(workload->frozen[work->kind], frozen_bytes(plan));
    workload->arena[work->kind] = MAX(workload->arena[work->kind], plan->arena_size);
    workload->bookkeeping += bookkeeping_bytes(plan);
    if (work->kind == GRAFT_WORK_MODULATIONS)
      workload->bookkeeping += (pipeline->is_view ? 1 : workload->counts.feeds) * sizeof(float) *
                               GRAFT_MODULATION_ROWS * pipeline->model->modulation_width;

    const GraftPlan **hardest = &workload->hardest[work->kind];
    gboolean draws = work->kind == GRAFT_WORK_PREDICT || work->kind == GRAFT_WORK_DECODE_IMAGE;
    if ((!pipeline->is_view || draws) &&
        (*hardest == NULL || graft_graph_flops(plan->graph) > graft_graph_flops((*hardest)->graph)))
      *hardest = plan;
  }
}

GraftWorkload
graft_workload_measure(const GraftSetup *setup)
{
  GraftWorkload workload = {.counts = take_census(setup)};

  survey_pipeline(&workload, setup->pipeline);
  if (setup->view != NULL)
    survey_pipeline(&workload, setup->view);
  if (setup->untrained != NULL)
    survey_pipeline(&workload, setup->untrained);
  return workload;
}
