/* The optimizers. Each takes the same few launches, however many tensors there are. */
#include "cuda/launch.h"
#include "graph/rules.h"

#define PRODIGY_PARTS 1024

static GraftUpdateArguments
describe(const GraftLaunchContext *job)
{
  const GraftDeviceAddress *in = job->call->in, *out = job->call->out;

  return (GraftUpdateArguments){.gradients = in[UPDATE_GRADIENTS].value,
                                .norm = in[UPDATE_NORM].value,
                                .settings = in[UPDATE_SETTINGS].value,
                                .tensors = in[UPDATE_TENSORS].value,
                                .levels = in[UPDATE_LEVELS].value,
                                .masters = out[UPDATE_MASTERS].value,
                                .state = out[UPDATE_STATE].value,
                                .estimate = out[UPDATE_ESTIMATE].value,
                                .count = graft_elements(job->node->result),
                                .n_tensors = job->node->params.update.tensors};
}

void
graft_cuda_adamw(GraftLaunchContext *job)
{
  GraftUpdateArguments a = describe(job);
  launch_adamw(job, grid_of_threads(a.count), &a);
}

void
graft_cuda_adamw_8bit(GraftLaunchContext *job)
{
  GraftUpdateArguments a = describe(job);
  launch_adamw_8bit(job, (GraftGrid){job->node->params.update.tiles, 1, 1}, &a);
}

void
graft_cuda_adafactor(GraftLaunchContext *job)
{
  GraftUpdateArguments a = describe(job);
  launch_adafactor(job, (GraftGrid){a.n_tensors, 1, 1}, &a);
}

void
graft_cuda_prodigy(GraftLaunchContext *job)
{
  GraftUpdateArguments a = describe(job);

  a.parts = MIN(grid_of_packs((GraftExtent){1, a.count, 1}).x, PRODIGY_PARTS);
  a.partials = carve(job, a.parts * sizeof(GraftProdigySums));
  launch_prodigy_gather(job, (GraftGrid){a.parts, 1, 1}, &a);
  launch_prodigy_conclude(job, (GraftGrid){1, 1, 1}, &a);
  launch_prodigy_move(job, grid_of_threads(a.count), &a);
}

void
graft_cuda_average(GraftLaunchContext *job)
{
  const GraftDeviceAddress *in = job->call->in;
  GraftAverageArguments a = {in[AVERAGE_MASTERS].value, in[AVERAGE_NORM].value,
                             in[AVERAGE_SETTINGS].value, job->call->result.value,
                             graft_elements(job->node->result)};

  launch_average(job, grid_of_threads(a.count), &a);
}
