#include "runtime/pipeline-shapes.h"

/* A layout can be a few percent worse for a smaller shape, so only one with less than this share
 * of another's tokens is sure to need less. */
#define FAR_SMALLER 0.75

static gint64
count_patches(const GraftModel *model, const GraftBatchShape *shape)
{
  gint64 patches = graft_patch_count(model, shape->size);

  for (int i = 0; i < shape->n_references; i++)
    patches += graft_patch_count(model, shape->references[i]);
  return patches;
}

static gint64
count_tokens(const GraftModel *model, const GraftBatchShape *shape)
{
  return MAX(shape->batch, 1) * (shape->text_capacity + count_patches(model, shape));
}

static int
compare_larger_first(const void *a, const void *b, void *model)
{
  gint64 first = count_tokens(model, &((const GraftWork *) a)->shape),
         second = count_tokens(model, &((const GraftWork *) b)->shape);

  return (first < second) - (first > second);
}

void
graft_works_sort(GArray *works, const GraftModel *model)
{
  g_array_sort_with_data(works, compare_larger_first, (void *) model);
}

/* Whether @b has much the same graph as @a, no more of anything, and far less in all. */
static gboolean
dwarfs(const GraftModel *model, const GraftBatchShape *a, const GraftBatchShape *b)
{
  return b->size.frames == a->size.frames && b->n_references == a->n_references &&
         b->batch <= a->batch && b->text_capacity <= a->text_capacity &&
         graft_size_pixels(b->size) <= graft_size_pixels(a->size) &&
         count_patches(model, b) <= count_patches(model, a) &&
         (double) count_tokens(model, b) < FAR_SMALLER * (double) count_tokens(model, a);
}

static gboolean
covers(const GraftPlan *a, const GraftPlan *b)
{
  return a != b && b->arena_size <= a->arena_size && b->stash_size <= a->stash_size &&
         graft_graph_flops(b->graph) <= graft_graph_flops(a->graph) &&
         graft_plan_frozen_bytes(b) == graft_plan_frozen_bytes(a);
}

/* A plan that makes @work unimportant, by its shape or by its own @plan if that is not NULL. */
static const GraftPlan *
find_greater(const GraftPipeline *pipeline, const GraftWork *work, const GraftPlan *plan)
{
  GHashTableIter iter;
  const GraftWork *other;
  const GraftPlan *greater;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, (gpointer *) &other, (gpointer *) &greater))
    if (other->kind == work->kind && other->shape.expert == work->shape.expert &&
        (plan != NULL ? covers(greater, plan)
                      : dwarfs(pipeline->model, &other->shape, &work->shape)))
      return greater;
  return NULL;
}

static void
omit(GraftPipeline *pipeline, const GraftWork *work, const GraftPlan *like)
{
  g_hash_table_insert(pipeline->omitted, g_memdup2(work, sizeof *work),
                      GSIZE_TO_POINTER(graft_plan_bookkeeping_bytes(like)));
}

static gboolean
plan_for_forecast(GraftPipeline *pipeline, const GraftWork *work, GError **error)
{
  const GraftPlan *plan = find_greater(pipeline, work, NULL);

  if (plan != NULL) {
    omit(pipeline, work, plan);
    return TRUE;
  }
  plan = graft_pipeline_plan(pipeline, *work, error);
  if (plan == NULL)
    return FALSE;
  if (find_greater(pipeline, work, plan) != NULL) {
    omit(pipeline, work, plan);
    g_hash_table_remove(pipeline->plans, work);
    graft_runner_drop(pipeline->runner, plan);
  }
  return TRUE;
}

gboolean
graft_pipeline_plan_all(GraftPipeline *pipeline, const GArray *works, GCancellable *cancellable,
                        GError **error)
{
  GRAFT_FOR_ELEMENTS (const GraftWork, work, works) {
    if (g_cancellable_set_error_if_cancelled(cancellable, error))
      return FALSE;
    if (pipeline->only_forecasts && !g_hash_table_contains(pipeline->plans, work)
          ? !plan_for_forecast(pipeline, work, error)
          : graft_pipeline_plan(pipeline, *work, error) == NULL)
      return FALSE;
  }
  return TRUE;
}

guint64
graft_pipeline_omitted_bytes(const GraftPipeline *pipeline)
{
  g_autoptr(GList) sizes = g_hash_table_get_values(pipeline->omitted);
  guint64 bytes = 0;

  for (const GList *size = sizes; size != NULL; size = size->next)
    bytes += GPOINTER_TO_SIZE(size->data);
  return bytes;
}
