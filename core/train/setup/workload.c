#include "train/setup/workload.h"

#include "train/data/dataloader.h"

static void
count_collection(GraftCensus *census, const GraftSetup *setup, const GraftCollection *collection)
{
  const GraftOptions *options = setup->options;
  guint64 encodings = graft_model_has_opening(setup->model) ? 2 : 1;

  census->pictures += collection->items->len;
  census->drawn += collection->drawn->len;
  census->bucket = graft_size_larger(census->bucket, collection->largest);
  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    const GraftPicture *picture = item->picture;
    gboolean wanders = options->crop == GRAFT_CROP_RANDOM ||
                       (picture->video != NULL && options->clip_window != GRAFT_WINDOW_START);
    guint64 variants = MAX(wanders ? options->variants : 1, options->flip ? 2 : 1);

    census->captions +=
      (guint64) g_strv_length(item->lines) * (options->shuffle_tags ? options->variants : 1);
    census->crops += variants * item->n_buckets * (encodings + picture->n_references);
    for (int b = 0; b < item->n_buckets; b++)
      census->latents += (variants + 1) * (graft_opening_count(setup->model, item->buckets[b]) +
                                           2 * graft_latent_count(setup->model, item->buckets[b]) *
                                             (1 + picture->n_references));
    census->joined = MAX(census->joined, 1UL + picture->n_references);
    census->largest = MAX(census->largest, (guint64) picture->size.width * picture->size.height);
  }
}

static GraftCensus
take_census(const GraftSetup *setup)
{
  const GraftGathering *pictures = &setup->pictures;
  GraftCensus census = {.probes = GRAFT_MIN_PROBES,
                        .joined = 1,
                        .feeds = pictures->prior != NULL ? 2 : 1,
                        .bucket = graft_setup_usual_size(setup)};

  if (pictures->main == NULL)
    return census;

  g_autoptr(GPtrArray) probed = graft_collection_list_probed(pictures->main, GRAFT_MIN_PROBES);
  census.probes = MAX(probed->len, GRAFT_MIN_PROBES);
  count_collection(&census, setup, pictures->main);
  if (pictures->prior != NULL)
    count_collection(&census, setup, pictures->prior);
  return census;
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
survey_pipeline(GraftSurvey *survey, const GraftPipeline *pipeline)
{
  GHashTableIter iter;
  const GraftWork *work;
  const GraftPlan *plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, (gpointer *) &work, (gpointer *) &plan)) {
    survey->frozen[work->kind] = MAX(survey->frozen[work->kind], frozen_bytes(plan));
    survey->arena[work->kind] = MAX(survey->arena[work->kind], plan->arena_size);
    survey->bookkeeping += bookkeeping_bytes(plan);
    if (work->kind == GRAFT_WORK_ADAPT)
      survey->bookkeeping += (pipeline->is_view ? 1 : survey->census.feeds) * sizeof(float) *
                             GRAFT_TIMETABLE_ROWS * pipeline->model->adaptation_width;

    const GraftPlan **hardest = &survey->hardest[work->kind];
    gboolean draws = work->kind == GRAFT_WORK_PREDICT || work->kind == GRAFT_WORK_DECODE_IMAGE;
    if ((!pipeline->is_view || draws) &&
        (*hardest == NULL || graft_graph_flops(plan->graph) > graft_graph_flops((*hardest)->graph)))
      *hardest = plan;
  }
}

GraftSurvey
graft_survey_plans(const GraftSetup *setup)
{
  GraftSurvey survey = {.census = take_census(setup)};

  survey_pipeline(&survey, setup->pipeline);
  if (setup->view != NULL)
    survey_pipeline(&survey, setup->view);
  if (setup->untrained != NULL)
    survey_pipeline(&survey, setup->untrained);
  return survey;
}
