#include "plan/op-check.h"

#include "plan/op-check-graph.h"

#include <math.h>

static gboolean
run_step(GraftTrial *trial, GraftBackend *backend, GError **error)
{
  const GPtrArray *tensors = trial->plan->graph->tensors;
  g_autoptr(GraftEngine) engine = graft_engine_new(backend, trial->bank_elements);
  g_autoptr(GArray) ports = g_array_new(TRUE, TRUE, sizeof(GraftPort));

  for (GraftPlane plane = 0; plane < GRAFT_PLANE_STATE; plane++)
    trial->planes[plane] = g_new0(float, trial->bank_elements);
  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    void *values = trial->values->pdata[id];

    if (tensor->port != NULL)
      g_array_append_vals(ports, &(GraftPort){tensor->port, values, values}, 1);
    else if (tensor->role == GRAFT_ROLE_BANKED && values != NULL)
      memcpy(trial->planes[GRAFT_PLANE_MASTERS] + tensor->offset, values,
             graft_elements(tensor) * sizeof(float));
  }

  graft_engine_admit(engine, (GraftEntry){trial->plan, GRAFT_STAGE_DENOISING, .repeats = TRUE});
  if (!graft_engine_start(engine, (GraftOffload){.budget = G_MAXSIZE}, NULL, error))
    return FALSE;
  graft_engine_write_plane(engine, GRAFT_PLANE_MASTERS, trial->planes[GRAFT_PLANE_MASTERS]);
  if (!graft_engine_submit(engine, trial->plan, &g_array_index(ports, GraftPort, 0), NULL, error))
    return FALSE;
  for (GraftPlane plane = 0; plane < GRAFT_PLANE_STATE; plane++)
    if (!graft_engine_read_plane(engine, plane, trial->planes[plane], error))
      return FALSE;
  return TRUE;
}

GraftTrial *
graft_trial_run(const GraftTrialCase *test, GraftDataType precision, GraftDataType storage,
                guint64 seed, GraftBackend *backend, GError **error)
{
  g_autoptr(GraftTrial) rehearsal = g_new0(GraftTrial, 1), trial = g_new0(GraftTrial, 1);
  g_autoptr(GraftGraph) sketch = graft_graph_new(precision);
  GraftGraph *graph = graft_graph_new(precision);

  graft_trial_record(trial, test, graph, storage, seed,
                     graft_trial_record(rehearsal, test, sketch, storage, seed, 0));
  trial->plan = graft_plan_new(graph, backend, (GraftPlanSettings){0}, error);
  return trial->plan != NULL && run_step(trial, backend, error) ? g_steal_pointer(&trial) : NULL;
}

void
graft_trial_free(GraftTrial *trial)
{
  g_clear_pointer(&trial->plan, graft_plan_free);
  g_ptr_array_unref(trial->values);
  for (GraftPlane plane = 0; plane < GRAFT_N_PLANES; plane++)
    g_free(trial->planes[plane]);
  g_free(trial);
}

static double
distance(const float *actual, const float *expected, gint64 count)
{
  double difference = 0, norm = 0;

  for (gint64 i = 0; i < count; i++) {
    difference += pow((double) actual[i] - expected[i], 2);
    norm += pow(expected[i], 2);
  }
  return !isfinite(difference) ? INFINITY : difference == 0 ? 0 : sqrt(difference / norm);
}

double
graft_trial_distance(const GraftTrial *trial, const GraftTrial *reference)
{
  const GPtrArray *tensors = trial->plan->graph->tensors;
  double worst = 0;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    gboolean is_trained = tensor->role == GRAFT_ROLE_BANKED && tensor->needs_gradient;

    if (tensor->role == GRAFT_ROLE_COMPUTED && tensor->port != NULL)
      worst = fmax(worst, distance(trial->values->pdata[id], reference->values->pdata[id],
                                   graft_elements(tensor)));
    for (GraftPlane plane = 0; is_trained && plane < GRAFT_PLANE_STATE; plane++)
      worst =
        fmax(worst, distance(trial->planes[plane] + tensor->offset,
                             reference->planes[plane] + tensor->offset, graft_elements(tensor)));
  }
  return worst;
}

/* In 16 bits, the distance between neighbouring numbers at 1: twice the error of one rounding. */
double
graft_trial_tolerance(GraftDataType precision)
{
  return precision == GRAFT_F32 ? 1e-4 : precision == GRAFT_F16 ? 0x1p-10 : 0x1p-7;
}
