#include "train/setup/workload.h"

#include "runtime/pipeline-shapes.h"
#include "train/data/dataloader.h"

/* The VAE's runs, and the floats that are cached, for an image at @bucket. */
static void
count_encodings(const GraftModel *model, GraftSize bucket, int n_references, guint64 *runs,
                guint64 *floats)
{
  GraftBatchShape shape = graft_batch_shape_for(model, bucket, n_references, 1, 0);
  GraftEncodings encodings = graft_list_encodings(model, &shape, 0);

  *runs = *floats = 0;
  GRAFT_FOR_ENCODINGS (encoding, encodings) {
    *runs += encoding->input->encoder == GRAFT_NETWORK_VAE;
    *floats += graft_encodes_text(encoding) ? 0 : encoding->count;
  }
}

static void
count_collection(GraftDataCounts *counts, const GraftSetup *setup,
                 const GraftCollection *collection)
{
  const GraftOptions *options = setup->options;
  guint64 runs, floats;

  counts->images += collection->items->len;
  counts->generated += collection->generated->len;
  counts->bucket = graft_size_larger(counts->bucket, collection->largest);
  GRAFT_FOR_EACH (const GraftItem, item, collection->items) {
    const GraftImageFile *image = item->image;
    gboolean varies = options->crop != GRAFT_CROP_CENTER ||
                      (image->video != NULL && options->clip_window != GRAFT_WINDOW_START);
    guint64 variants = MAX(varies ? options->variants : 1, options->flip ? 2 : 1);

    counts->captions +=
      (guint64) g_strv_length(item->lines) * (options->shuffle_tags ? options->variants : 1);
    for (int b = 0; b < item->n_buckets; b++) {
      count_encodings(setup->model, item->buckets[b], image->n_references, &runs, &floats);
      counts->crops += variants * runs;
      counts->latents += (variants + 1) * floats;
    }
    counts->joined = MAX(counts->joined, 1UL + image->n_references);
    counts->largest = MAX(counts->largest, (guint64) image->size.width * image->size.height);
  }
}

static GraftDataCounts
count_data(const GraftSetup *setup)
{
  const GraftTrainingData *data = &setup->data;
  GraftDataCounts counts = {.validation = GRAFT_MIN_VALIDATION_SAMPLES,
                            .joined = 1,
                            .loaders = data->regularisation != NULL ? 2 : 1,
                            .bucket = setup->task->usual_size(setup)};

  if (data->main != NULL) {
    g_autoptr(GPtrArray) items =
      graft_collection_list_validation(data->main, GRAFT_MIN_VALIDATION_SAMPLES);

    counts.validation = MAX(items->len, GRAFT_MIN_VALIDATION_SAMPLES);
  }
  GRAFT_FOR_COLLECTIONS (collection, data)
    count_collection(&counts, setup, collection);
  count_encodings(setup->model, counts.bucket, 0, &counts.vae_runs, &counts.encoded);
  return counts;
}

static void
add_pipeline(GraftWorkload *workload, const GraftPipeline *pipeline)
{
  GHashTableIter iter;
  const GraftWork *work;
  const GraftPlan *plan;

  workload->bookkeeping += graft_pipeline_omitted_bytes(pipeline);
  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, (gpointer *) &work, (gpointer *) &plan)) {
    guint64 frozen = graft_plan_frozen_bytes(plan);

    workload->frozen[work->kind] = MAX(workload->frozen[work->kind], frozen);
    workload->arena[work->kind] = MAX(workload->arena[work->kind], plan->arena_size);
    workload->bookkeeping += graft_plan_bookkeeping_bytes(plan);
    if (work->kind == GRAFT_WORK_MODULATIONS)
      workload->bookkeeping += (pipeline->is_view ? 1 : workload->counts.loaders) * sizeof(float) *
                               GRAFT_MODULATION_ROWS * pipeline->model->modulation_width;

    const GraftPlan **largest = &workload->largest[work->kind];
    gboolean samples = work->kind == GRAFT_WORK_PREDICT || work->kind == GRAFT_WORK_DECODE_IMAGE;
    if ((!pipeline->is_view || samples) &&
        graft_pipeline_stage_of(pipeline, work) != GRAFT_STAGE_OTHER_EXPERT &&
        (*largest == NULL || graft_graph_flops(plan->graph) > graft_graph_flops((*largest)->graph)))
      *largest = plan;
  }
}

GraftWorkload
graft_workload_measure(const GraftSetup *setup)
{
  GraftWorkload workload = {.counts = count_data(setup),
                            .scoring = graft_scoring_find(setup->options, setup->data.main)};

  add_pipeline(&workload, setup->pipeline);
  if (setup->view != NULL)
    add_pipeline(&workload, setup->view);
  if (setup->untrained != NULL)
    add_pipeline(&workload, setup->untrained);
  return workload;
}
