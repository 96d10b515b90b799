/* Operations that are one pass over memory. */
#include "cuda/launch.h"

#include <math.h>

void
graft_cuda_add(GraftLaunchContext *ctx)
{
  combine(ctx, (GraftCombineArguments){extent_of(ctx->node->result), output(ctx, RESULT),
                                       input(ctx, ADD_A), input(ctx, ADD_B), .offset = 1});
}

void
graft_cuda_accumulate(GraftLaunchContext *ctx)
{
  gint64 count = graft_elements(ctx->node->in[ACCUMULATE_X]);
  GraftView sum = reshaped(ctx, output(ctx, RESULT), count);

  combine(ctx,
          (GraftCombineArguments){
            {1, count, 1}, sum, sum, reshaped(ctx, input(ctx, ACCUMULATE_X), count), .offset = 1});
}

/* Input @index has a row for each equal run of the result's, or one for all. */
static GraftView
shared_by_runs(const GraftLaunchContext *ctx, int index, GraftCombineArguments *a)
{
  const GraftTensor *vectors = ctx->node->in[index];

  if (vectors == NULL || graft_rows(vectors) == 1)
    return repeated(input(ctx, index));
  a->extent.tokens = a->extent.rows / graft_rows(vectors);
  a->seam = graft_seam_for(ctx->node->result, vectors);
  return input(ctx, index);
}

void
graft_cuda_modulate(GraftLaunchContext *ctx)
{
  GraftCombineArguments a = {extent_of(ctx->node->result), output(ctx, RESULT),
                             input(ctx, MODULATE_ADDEND), input(ctx, MODULATE_X),
                             .offset = ctx->node->params.offset};

  a.scale = shared_by_runs(ctx, MODULATE_SCALE, &a);
  a.shift = shared_by_runs(ctx, MODULATE_SHIFT, &a);
  combine(ctx, a);
}

static gint64
width_of(const GraftLaunchContext *ctx, const GraftTensor *tensor)
{
  return graft_elements(tensor) / ctx->node->params.slice.rows;
}

static void
move_block(const GraftLaunchContext *ctx, GraftView y, GraftView x, GraftExtent extent,
           gboolean adding)
{
  combine(ctx, (GraftCombineArguments){extent, y, x, adding ? y : (GraftView){0}, .offset = 1});
}

/* Takes input @index from column @from on, to the result from column @to on, as far as both go,
 * with each cut into the rows that the node says. One that is absent is all zeros. */
static void
move_columns(const GraftLaunchContext *ctx, int index, gint64 from, gint64 to, gboolean adding)
{
  const GraftNode *node = ctx->node;
  GraftView x = input(ctx, index), y = output(ctx, RESULT);
  gint64 rows = node->params.slice.rows, channels = graft_channels(node->result);
  gint64 result = width_of(ctx, node->result),
         source = node->in[index] != NULL ? width_of(ctx, node->in[index]) : result,
         width = MIN(source - from, result - to);

  if ((!x.is_part && !y.is_part) ||
      (result == channels && (node->in[index] == NULL || graft_rows(node->in[index]) == rows))) {
    move_block(ctx, some_channels(reshaped(ctx, y, result), to, width),
               some_channels(reshaped(ctx, x, source), from, width),
               (GraftExtent){rows, width, rows}, adding);
    return;
  }
  for (gint64 row = 0; row < rows; row++) /* tokens that lie apart go a sample at a time */
    move_block(ctx, from_row(y, (row * result + to) / channels),
               from_row(x, (row * source + from) / channels),
               (GraftExtent){width / channels, channels, width / channels}, adding);
}

void
graft_cuda_concat(GraftLaunchContext *ctx)
{
  move_columns(ctx, CONCAT_A, 0, 0, FALSE);
  move_columns(ctx, CONCAT_B, 0, width_of(ctx, ctx->node->in[CONCAT_A]), FALSE);
}

void
graft_cuda_slice(GraftLaunchContext *ctx)
{
  move_columns(ctx, SLICE_X, ctx->node->params.slice.first, 0, FALSE);
}

void
graft_cuda_slice_grad(GraftLaunchContext *ctx)
{
  if (input(ctx, SLICE_GRAD_ADDEND).address != output(ctx, RESULT).address)
    move_columns(ctx, SLICE_GRAD_ADDEND, 0, 0, FALSE);
  move_columns(ctx, SLICE_GRAD_DY, 0, ctx->node->params.slice.first, TRUE);
}

void
graft_cuda_zeros(GraftLaunchContext *ctx)
{
  combine(ctx, (GraftCombineArguments){extent_of(ctx->node->result), .y = output(ctx, RESULT)});
}

void
graft_cuda_patch(GraftLaunchContext *ctx)
{
  gboolean backward = ctx->node->op == GRAFT_OP_UNPATCH;
  const GraftTensor *pixels = backward ? ctx->node->result : ctx->node->in[PATCH_X];
  GraftPatchArguments a = {
    .pixels = backward ? output(ctx, RESULT) : input(ctx, PATCH_X),
    .patches = backward ? input(ctx, PATCH_X) : output(ctx, RESULT),
    .count = graft_elements(pixels),
    .columns = pixels_of(pixels).columns,
    .channels = graft_channels(pixels),
    .pixels_first = ctx->node->params.pixels_first,
    .backward = backward,
  };
  launch_patch(ctx, grid_of_threads(a.count), &a);
}

void
graft_cuda_angles(GraftLaunchContext *ctx)
{
  const GraftTensor *y = ctx->node->result;
  GraftRotary rotary = ctx->node->params.rotary;

  launch_angles(ctx, grid_of_threads(graft_elements(y) / 2),
                &(GraftAnglesArguments){input(ctx, ANGLES_POSITIONS), output(ctx, RESULT),
                                        graft_rows(y), rotary, log(rotary.base)});
}

void
graft_cuda_rotate(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  gint64 size = graft_channels(node->in[ROTATE_ANGLES]),
         width = node->params.rotate.halves ? size / 2 : size;
  GraftRotateArguments a = {
    .extent = {graft_elements(node->result) / size, width, graft_channels(node->result) / size},
    .x = some_channels(reshaped(ctx, input(ctx, ROTATE_X), size), 0, width),
    .y = some_channels(reshaped(ctx, output(ctx, RESULT), size), 0, width),
    .angles = input(ctx, ROTATE_ANGLES),
    .halves = node->params.rotate.halves,
    .sign = node->params.rotate.backward ? -1 : 1,
  };
  launch_rotate(ctx, grid_of_packs(a.extent), &a);
}

static void
activate(const GraftLaunchContext *ctx, GraftActivateArguments a)
{
  a.lanes = lanes_for(a.extent.channels);
  a.codes = output(ctx, CODES).address;
  if (ctx->node->out[CODES] != NULL)
    launch_activate_and_quantise(ctx, grid_of_threads(a.extent.rows * a.lanes), &a);
  else
    launch_activate(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_activate(GraftLaunchContext *ctx)
{
  GraftActivateArguments a = {extent_of(ctx->node->result),
                              input(ctx, ACTIVATE_X),
                              input(ctx, ACTIVATE_FACTOR),
                              output(ctx, RESULT),
                              .bias = repeated(input(ctx, ACTIVATE_BIAS)),
                              .activation = ctx->node->params.activation};
  activate(ctx, a);
}

void
graft_cuda_activate_grad(GraftLaunchContext *ctx)
{
  GraftActivateArguments a = {
    extent_of(ctx->node->result),
    .x = input(ctx, ACTIVATE_GRAD_X),
    .factor = input(ctx, ACTIVATE_GRAD_FACTOR),
    .dy = input(ctx, ACTIVATE_GRAD_DY),
    .dx = output(ctx, ACTIVATE_GRAD_DX),
    .dfactor = output(ctx, ACTIVATE_GRAD_DFACTOR),
    .bias = repeated(input(ctx, ACTIVATE_GRAD_BIAS)),
    .activation = ctx->node->params.activation,
  };
  launch_activate_grad(ctx, grid_of_packs(a.extent), &a);
}

/* The half of @view that is activated, or the other. */
static GraftView
half(const GraftLaunchContext *ctx, GraftView view, gboolean activated)
{
  const GraftNode *node = ctx->node;
  gint64 width = graft_channels(node->op == GRAFT_OP_GATE ? node->result : node->in[GATE_GRAD_DY]);

  return some_channels(view, (node->params.gate.half == activated) * width, width);
}

void
graft_cuda_gate(GraftLaunchContext *ctx)
{
  GraftActivateArguments a = {
    extent_of(ctx->node->result),
    .x = half(ctx, input(ctx, GATE_X), TRUE),
    .factor = half(ctx, input(ctx, GATE_X), FALSE),
    .y = output(ctx, RESULT),
    .bias = half(ctx, repeated(input(ctx, GATE_BIAS)), TRUE),
    .factor_bias = half(ctx, repeated(input(ctx, GATE_BIAS)), FALSE),
    .activation = ctx->node->params.gate.activation,
  };
  activate(ctx, a);
}

void
graft_cuda_gate_grad(GraftLaunchContext *ctx)
{
  GraftActivateArguments a = {
    extent_of(ctx->node->in[GATE_GRAD_DY]),
    .x = half(ctx, input(ctx, GATE_GRAD_X), TRUE),
    .factor = half(ctx, input(ctx, GATE_GRAD_X), FALSE),
    .dy = input(ctx, GATE_GRAD_DY),
    .dx = half(ctx, output(ctx, RESULT), TRUE),
    .dfactor = half(ctx, output(ctx, RESULT), FALSE),
    .bias = half(ctx, repeated(input(ctx, GATE_GRAD_BIAS)), TRUE),
    .factor_bias = half(ctx, repeated(input(ctx, GATE_GRAD_BIAS)), FALSE),
    .activation = ctx->node->params.gate.activation,
  };
  launch_activate_grad(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  GraftUpsampleArguments a = {extent_of(node->result), input(ctx, UPSAMPLE_X), output(ctx, RESULT),
                              pixels_of(node->in[UPSAMPLE_X]), pixels_of(node->result)};
  launch_upsample(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_upsample_grad(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  GraftUpsampleArguments a = {extent_of(node->result), output(ctx, RESULT),
                              input(ctx, UPSAMPLE_GRAD_DY), pixels_of(node->result),
                              pixels_of(node->in[UPSAMPLE_GRAD_DY])};
  launch_upsample_grad(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_embed(GraftLaunchContext *ctx)
{
  GraftEmbedArguments a = {extent_of(ctx->node->result),  output(ctx, RESULT),
                           input(ctx, EMBED_TOKENS),      input(ctx, EMBED_POSITIONS),
                           input(ctx, EMBED_IDS).address, graft_rows(ctx->node->in[EMBED_TOKENS])};
  launch_embed(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_index_copy(GraftLaunchContext *ctx)
{
  GraftIndexCopyArguments a = {extent_of(ctx->node->in[INDEX_COPY_X]), output(ctx, RESULT),
                               input(ctx, INDEX_COPY_X), input(ctx, INDEX_COPY_INDICES).address,
                               graft_rows(ctx->node->result)};
  launch_index_copy(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_sinusoid(GraftLaunchContext *ctx)
{
  const GraftTensor *y = ctx->node->result;

  launch_sinusoid(ctx, grid_of_threads(graft_elements(y) / 2),
                  &(GraftSinusoidArguments){output(ctx, RESULT), input(ctx, SINUSOID_TIMES),
                                            graft_batch(y), graft_channels(y) / 2});
}

void
graft_cuda_delta_rule(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  const GraftTensor *y = node->result;
  gint64 heads = graft_channels(node->in[DELTA_RULE_A]), key_heads = node->params.attention.heads;

  launch_delta_rule(ctx, grid_of_warps(graft_batch(y) * graft_channels(y)),
                    &(GraftDeltaRuleArguments){
                      output(ctx, RESULT), input(ctx, DELTA_RULE_Q), input(ctx, DELTA_RULE_K),
                      input(ctx, DELTA_RULE_V), input(ctx, DELTA_RULE_A), input(ctx, DELTA_RULE_B),
                      input(ctx, DELTA_RULE_DT_BIAS), input(ctx, DELTA_RULE_A_LOG), graft_batch(y),
                      graft_tokens(y), heads, key_heads,
                      graft_channels(node->in[DELTA_RULE_K]) / key_heads,
                      graft_channels(y) / heads});
}

void
graft_cuda_dropout(GraftLaunchContext *ctx)
{
  const GraftParams *params = &ctx->node->params;
  GraftDropoutArguments a = {extent_of(ctx->node->result),
                             output(ctx, RESULT),
                             input(ctx, DROPOUT_ADDEND),
                             input(ctx, DROPOUT_X),
                             input(ctx, DROPOUT_KEY).address,
                             params->dropout.layer,
                             params->dropout.share};
  launch_dropout(ctx, grid_of_packs(a.extent), &a);
}

void
graft_cuda_transpose(GraftLaunchContext *ctx)
{
  GraftTransposeArguments a = {input(ctx, TRANSPOSE_X), output(ctx, RESULT),
                               ctx->node->params.matrices, graft_elements(ctx->node->result)};
  launch_transpose(ctx, grid_of_threads(a.count), &a);
}
