/* The optimizers. Each takes the same few launches, however many tensors there are. */
#include "graph/optimizers.h"
#include "cuda/launch.h"

#define PRODIGY_PARTS 1024

static GraftUpdateArguments
describe(const GraftLaunchContext *ctx)
{
  const GraftDeviceAddress *in = ctx->call->in, *out = ctx->call->out;

  return (GraftUpdateArguments){.gradients = in[UPDATE_GRADIENTS].value,
                                .norm = in[UPDATE_NORM].value,
                                .settings = in[UPDATE_SETTINGS].value,
                                .tensors = in[UPDATE_TENSORS].value,
                                .levels = in[UPDATE_LEVELS].value,
                                .masters = out[UPDATE_MASTERS].value,
                                .state = out[UPDATE_STATE].value,
                                .estimate = out[UPDATE_ESTIMATE].value,
                                .count = graft_elements(ctx->node->result),
                                .n_tensors = ctx->node->params.update.tensors};
}

void
graft_cuda_adamw(GraftLaunchContext *ctx)
{
  GraftUpdateArguments a = describe(ctx);
  launch_adamw(ctx, grid_of_threads(a.count), &a);
}

void
graft_cuda_adamw_8bit(GraftLaunchContext *ctx)
{
  GraftUpdateArguments a = describe(ctx);
  launch_adamw_8bit(ctx, (GraftGrid){ctx->node->params.update.tiles, 1, 1}, &a);
}

void
graft_cuda_adafactor(GraftLaunchContext *ctx)
{
  GraftUpdateArguments a = describe(ctx);
  launch_adafactor(ctx, (GraftGrid){a.n_tensors, 1, 1}, &a);
}

void
graft_cuda_prodigy(GraftLaunchContext *ctx)
{
  GraftUpdateArguments a = describe(ctx);

  a.parts = MIN(grid_of_packs((GraftExtent){1, a.count, 1}).x, PRODIGY_PARTS);
  a.partials = take_scratch(ctx, a.parts * sizeof(GraftProdigySums));
  launch_prodigy_gather(ctx, (GraftGrid){a.parts, 1, 1}, &a);
  launch_prodigy_conclude(ctx, (GraftGrid){1, 1, 1}, &a);
  launch_prodigy_move(ctx, grid_of_threads(a.count), &a);
}

void
graft_cuda_average(GraftLaunchContext *ctx)
{
  const GraftDeviceAddress *in = ctx->call->in;
  GraftAverageArguments a = {in[AVERAGE_MASTERS].value, in[AVERAGE_NORM].value,
                             in[AVERAGE_SETTINGS].value, ctx->call->result.value,
                             graft_elements(ctx->node->result)};

  launch_average(ctx, grid_of_threads(a.count), &a);
}
