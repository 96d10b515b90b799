/* Has the real cuDNN plan attention for an H100. That needs no GPU, but a driver that takes the
 * compiled kernels, as hollow-driver.c does. Nothing can run. */
#include "../../core/support.h"

#include "cuda/attention/attention.h"
#include "cuda/attention/cudnn-plan.h"

/* As in cudnn_graph.h. */
enum { DEVICEPROP_DESCRIPTOR = 38, DEVICEPROP_JSON_REPRESENTATION = 2702, TYPE_CHAR = 24 };

static const char h100[] =
  "{\"deviceVer\": 900, \"multiProcessorCount\": 132, \"warpSize\": 32,"
  " \"maxSharedMemoryPerBlock\": 49152, \"maxSharedMemoryPerBlockOptin\": 232448,"
  " \"reservedSharedMemoryPerBlock\": 1024, \"maxRegistersPerSM\": 65536, \"maxCtasPerSM\": 32,"
  " \"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048, \"regsPerBlock\": 65536,"
  " \"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535],"
  " \"totalGlobalMem\": 85029158912, \"smClockRateKHz\": 1980000, \"memClockRateKHz\": 2619000,"
  " \"l2CacheSize\": 52428800, \"supportCoopLaunch\": 1, \"pciDeviceId\": 0, \"isTccDriver\": 0,"
  " \"cudaDeviceId\": 0, \"driverVer\": 13000, \"deviceName\": \"NVIDIA H100\"}";

/* q, k and v are among so many @parts of a matmul's result, and so are their gradients. */
static void
check_plans(GraftCudnnProblem problem, int parts)
{
  const GraftCudnnApi *api = graft_cudnn_api();
  GraftCudnnTarget target = {0};

  if (api == NULL) {
    g_test_skip("there is no cuDNN");
    return;
  }
  g_assert_cmpuint(api->cudnnBackendCreateDescriptor(DEVICEPROP_DESCRIPTOR, &target.properties), ==,
                   0);
  g_assert_cmpuint(api->cudnnBackendSetAttribute(target.properties, DEVICEPROP_JSON_REPRESENTATION,
                                                 TYPE_CHAR, sizeof h100, h100),
                   ==, 0);
  g_assert_cmpuint(api->cudnnBackendFinalize(target.properties), ==, 0);
  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    problem.pitches[id] =
      problem.heads * problem.head_size * (id == GRAFT_CUDNN_Y || id == GRAFT_CUDNN_DY ? 1 : parts);
  for (; problem.backward <= TRUE; problem.backward++) {
    unsigned status = 0;
    GraftCudnnPlan *plan = graft_cudnn_plan_new(target, &problem, &status);

    g_assert_cmpuint(status, ==, 0);
    g_assert_nonnull(plan);
    graft_cudnn_plan_free(plan);
  }
  api->cudnnBackendDestroyDescriptor(target.properties);
}

TEST(klein)
{
  check_plans((GraftCudnnProblem){24, 4608, 4608, 128, .has_padding_mask = FALSE}, 3);
}

TEST(ragged_and_masked)
{
  check_plans((GraftCudnnProblem){24, 4133, 4133, 128, .has_padding_mask = TRUE}, 3);
}

TEST(sdxl)
{
  check_plans((GraftCudnnProblem){10, 3952, 3952, 64, .has_padding_mask = FALSE}, 3);
}

TEST(stable_diffusion)
{
  check_plans((GraftCudnnProblem){8, 4096, 4096, 40, .has_padding_mask = FALSE}, 3);
}

/* If cuDNN declined one of these, every H100 would go without it. */
TEST(self_test)
{
  double inexactness = 0;

  for (const GraftOpCheckCase *test =
         graft_cuda_attention_checks(GRAFT_PATH_CUDNN_ATTENTION, &inexactness);
       test->name != NULL; test++) {
    const int *n = test->sizes;

    check_plans((GraftCudnnProblem){n[2], n[0], n[1], n[3], .has_padding_mask = n[4] != 0}, 1);
  }
}
