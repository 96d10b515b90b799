#include "plan/op-check.h"

#include <math.h>

static gboolean
run_step(GraftOpCheck *check, GraftBackend *backend, GError **error)
{
  const GPtrArray *tensors = check->plan->graph->tensors;
  g_autoptr(GraftEngine) engine = graft_engine_new(backend, check->n_parameters);
  g_autoptr(GArray) ports = g_array_new(TRUE, TRUE, sizeof(GraftPort));

  for (GraftSlot slot = 0; slot < GRAFT_SLOT_STATE; slot++)
    check->slots[slot] = g_new0(float, check->n_parameters);
  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    void *values = check->values->pdata[id];

    if (tensor->port != NULL)
      g_array_append_vals(ports, &(GraftPort){tensor->port, values, values}, 1);
    else if (tensor->role == GRAFT_ROLE_PARAMETER && values != NULL)
      memcpy(check->slots[GRAFT_SLOT_MASTERS] + tensor->offset, values,
             graft_elements(tensor) * sizeof(float));
  }

  graft_engine_admit(engine, (GraftEntry){check->plan, GRAFT_MAIN_STAGE, .repeats = TRUE});
  if (!graft_engine_start(engine, (GraftOffload){.budget = G_MAXSIZE}, NULL, error))
    return FALSE;
  graft_engine_write_slot(engine, GRAFT_SLOT_MASTERS, check->slots[GRAFT_SLOT_MASTERS]);
  if (!graft_engine_submit(engine, check->plan, &g_array_index(ports, GraftPort, 0), NULL, error))
    return FALSE;
  for (GraftSlot slot = 0; slot < GRAFT_SLOT_STATE; slot++)
    if (!graft_engine_read_slot(engine, slot, check->slots[slot], error))
      return FALSE;
  return TRUE;
}

GraftOpCheck *
graft_op_check_run(const GraftOpCheckCase *test, GraftDataType precision, GraftDataType storage,
                   guint64 seed, GraftBackend *backend, GError **error)
{
  g_autoptr(GraftOpCheck) dry_run = g_new0(GraftOpCheck, 1), check = g_new0(GraftOpCheck, 1);
  g_autoptr(GraftGraph) dry_graph = graft_graph_new(precision);
  GraftGraph *graph = graft_graph_new(precision);

  graph->capabilities = backend->capabilities;
  graft_op_check_record(check, test, graph, storage, seed,
                        graft_op_check_record(dry_run, test, dry_graph, storage, seed, 0));
  check->plan = graft_plan_new(graph, backend, (GraftPlanSettings){0}, error);
  return check->plan != NULL && run_step(check, backend, error) ? g_steal_pointer(&check) : NULL;
}

void
graft_op_check_free(GraftOpCheck *check)
{
  g_clear_pointer(&check->plan, graft_plan_free);
  g_ptr_array_unref(check->values);
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    g_free(check->slots[slot]);
  g_free(check);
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
graft_op_check_distance(const GraftOpCheck *check, const GraftOpCheck *reference)
{
  const GPtrArray *tensors = check->plan->graph->tensors;
  double worst = 0;

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    gboolean is_trained = tensor->role == GRAFT_ROLE_PARAMETER && tensor->needs_gradient;

    if (tensor->role == GRAFT_ROLE_COMPUTED && tensor->port != NULL)
      worst = fmax(worst, distance(check->values->pdata[id], reference->values->pdata[id],
                                   graft_elements(tensor)));
    for (GraftSlot slot = 0; is_trained && slot < GRAFT_SLOT_STATE; slot++)
      worst =
        fmax(worst, distance(check->slots[slot] + tensor->offset,
                             reference->slots[slot] + tensor->offset, graft_elements(tensor)));
  }
  return worst;
}

/* In 16 bits, the distance between neighbouring numbers at 1: twice the error of one rounding. */
double
graft_op_check_tolerance(GraftDataType precision)
{
  return precision == GRAFT_F32 ? 1e-4 : precision == GRAFT_F16 ? 0x1p-10 : 0x1p-7;
}
