#include "networks/conditions.h"

#include "graph/ops.h"

GraftTensor *
graft_derived(GraftGraph *graph, const char *port, GraftDataType type, GraftShape shape,
              GraftFill *fill)
{
  GraftTensor *input = graft_graph_input(graph, port, type, shape);

  input->fill = G_CALLBACK(fill);
  return input;
}

void
graft_fill_derived(const GraftTensor *input, const GraftModel *model,
                   const GraftConditions *conditions, void *values)
{
  gint64 count = graft_elements(input) / graft_batch(input);

  for (int sample = 0; sample < graft_batch(input); sample++)
    ((GraftFill *) input->fill)(model, conditions, sample,
                                (char *) values + sample * count * graft_type_size(input->type),
                                count);
}

static void
fill_timestep(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
              gint64 count)
{
  *(float *) values = conditions->info[sample].timestep;
}

GraftTensor *
graft_derived_timesteps(GraftGraph *graph, const GraftBatchShape *shape)
{
  return graft_derived(graph, "timesteps", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_timestep);
}

GraftTensor *
graft_derived_angles(GraftGraph *graph, const char *port, gint64 batch, gint64 tokens,
                     GraftRotary rotary, GraftFill *fill_positions)
{
  int axes = 1;

  while (axes < GRAFT_MAX_AXES && rotary.channels[axes] > 0)
    axes++;
  return graft_op_angles(
    graft_derived(graph, port, GRAFT_F32, GRAFT_SHAPE(batch, tokens, axes), fill_positions),
    rotary);
}

void
graft_fill_ids(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
               gint64 count)
{
  memcpy(values, conditions->tokens[sample].ids->data, count * sizeof(gint32));
}

void
graft_fill_text_mask(const GraftModel *model, const GraftConditions *conditions, int sample,
                     void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] =
      i < conditions->info[sample].text_length || i >= conditions->shape.text_capacity;
}
