#include "networks/conditions.h"

void
graft_denoiser_add_input(GraftDenoiserInputs *in, const char *port, GraftShape shape)
{
  GraftGraph *graph = in->latents->graph;

  g_assert(in->n_named < GRAFT_MAX_NAMED_INPUTS);
  in->named[in->n_named].name = port;
  in->named[in->n_named++].tensor =
    graft_op_cast(graft_graph_input(graph, port, GRAFT_F32, shape), graph->precision);
}

GraftTensor *
graft_denoiser_input(const GraftDenoiserInputs *in, const char *port)
{
  for (int i = 0; i < in->n_named; i++)
    if (g_str_equal(in->named[i].name, port))
      return in->named[i].tensor;
  return NULL;
}

GraftTensor *
graft_derived(GraftScope scope, const char *port, GraftDataType type, GraftShape shape,
              GraftFill *fill)
{
  GraftTensor *input = graft_graph_input(scope.graph, port, type, shape);

  input->fill = G_CALLBACK(fill);
  input->fill_data = scope.network;
  return input;
}

void
graft_fill_derived(const GraftTensor *input, GraftConditions conditions, void *values)
{
  gint64 count = graft_elements(input) / graft_batch(input);

  conditions.network = input->fill_data;
  for (int sample = 0; sample < graft_batch(input); sample++)
    ((GraftFill *) input->fill)(
      &conditions, sample, (char *) values + sample * count * graft_type_size(input->type), count);
}

static void
fill_timestep(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  *(float *) values = conditions->info[sample].timestep;
}

GraftTensor *
graft_derived_timesteps(GraftScope scope, const GraftBatchShape *shape)
{
  return graft_derived(scope, "timesteps", GRAFT_F32, GRAFT_SHAPE(shape->batch), fill_timestep);
}

static void
fill_clean_or_noisy(const GraftConditions *conditions, int index, void *values, gint64 count)
{
  *(float *) values = index % 2 == 1 ? conditions->info[index / 2].timestep : 0;
}

GraftTensor *
graft_derived_clean_and_noisy_timesteps(GraftScope scope, gint64 batch)
{
  return graft_derived(scope, "timesteps", GRAFT_F32, GRAFT_SHAPE(2 * batch), fill_clean_or_noisy);
}

GraftTensor *
graft_derived_angles(GraftScope scope, const char *port, gint64 batch, gint64 tokens,
                     GraftRotary rotary, GraftFill *fill_positions)
{
  int axes = 1;

  while (axes < GRAFT_MAX_AXES && rotary.channels[axes] > 0)
    axes++;
  return graft_op_angles(
    graft_derived(scope, port, GRAFT_F32, GRAFT_SHAPE(batch, tokens, axes), fill_positions),
    rotary);
}

void
graft_fill_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  memcpy(values, conditions->tokens[sample].ids->data, count * sizeof(gint32));
}

void
graft_fill_text_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] =
      i < conditions->info[sample].text_length || i >= conditions->shape.text_capacity;
}

void
graft_fill_zeros(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  memset(values, 0, count * sizeof(float));
}

GraftTensor *
graft_derived_zeros(GraftScope scope, const char *port, GraftShape shape)
{
  return graft_op_cast(graft_derived(scope, port, GRAFT_F32, shape, graft_fill_zeros),
                       scope.graph->precision);
}

void
graft_fill_indices(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = (float) i;
}

float *
graft_put_image_positions(float *to, const GraftConditions *conditions, GraftSize size,
                          GraftImagePositions positions)
{
  int rows = size.height / conditions->grid.patch, columns = size.width / conditions->grid.patch;
  int top = positions.is_centred ? rows / 2 - rows : 0,
      left = positions.is_centred ? columns / 2 - columns : 0;

  for (int row = top; row < top + rows; row++) {
    for (int column = left; column < left + columns; column++) {
      memcpy(to, positions.origin, positions.axes * sizeof(float));
      to[1] += (float) row * positions.spacing;
      to[2] += (float) column * positions.spacing;
      to += positions.axes;
    }
  }
  return to;
}

void
graft_fill_last_axis(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count / GRAFT_MAX_AXES; i++)
    memcpy((float *) values + i * GRAFT_MAX_AXES, (float[GRAFT_MAX_AXES]){0, 0, 0, i},
           GRAFT_MAX_AXES * sizeof(float));
}
