/* Each path of attention on the first GPU, real or simulated, against the CPU. */
#include "../../core/support.h"

#include "cuda/attention/attention.h"

#define EVERY_RULE (GRAFT_CHECK_CAUSAL | GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK)

static GraftCudaSystem *cuda;
static GraftBackend *gpu;

/* Every kernel at a real head size, with ragged edges. Over 128 queries are split. */
static const GraftOpCheckCase cases[] = {
  {"head 40", "attention", {133, 131, 1, 40, 0, 1}},
  {"head 64, small blocks", "attention", {135, 135, 1, 64, GRAFT_CHECK_CAUSAL, 1}},
  {"head 64, a text's keys", "attention", {290, 77, 2, 64, GRAFT_CHECK_MASK, 1}},
  {"head 80", "attention", {35, 140, 1, 80, GRAFT_CHECK_MASK, 2}},
  {"head 128", "attention", {140, 150, 1, 128, EVERY_RULE, 1}},
  {"head 160", "attention", {129, 20, 1, 160, 0, 1}},
  {"a seam", "seam", {45, 90, 2, 16, GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK, 2}},
  {"parts", "streams", {7, 30, 1, 64, 2}},
  {0},
};

static GraftOpCheck *
run(const GraftOpCheckCase *test, GraftDataType precision, GraftBackend *backend)
{
  g_autoptr(GError) error = NULL;
  GraftOpCheck *check = graft_op_check_run(test, precision, precision, 7, backend, &error);

  if (check == NULL)
    g_error("%s: %s", test->name, error->message);
  return check;
}

static void
check_cases(const GraftOpCheckCase *tests, GraftCudaPath path, double inexactness)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  GraftDataType last = graft_gpu_has_bf16(&cuda->gpus[0]) ? GRAFT_BF16 : GRAFT_F16;
  gint64 chunk = path == GRAFT_PATH_CUDNN_ATTENTION ? 1 << 12 : GRAFT_CUDA_CHUNK;

  graft_cuda_backend_configure(gpu, (GraftCudaSettings){GRAFT_ALL_PATHS, chunk, path});
  for (; tests->name != NULL; tests++) {
    GraftOpCheckCase test = *tests;

    if (path == GRAFT_PATH_INT8_ATTENTION && g_str_equal(test.kind, "attention"))
      test.kind = "int8-attention";
    for (GraftDataType precision = GRAFT_F16; precision <= last; precision++) {
      g_autoptr(GraftOpCheck) expected = run(&test, precision, cpu);
      g_autoptr(GraftOpCheck) actual = run(&test, precision, gpu);
      g_autoptr(GraftOpCheck) again = run(&test, precision, gpu);
      double error = graft_op_check_distance(actual, expected);

      g_test_message("%s in %s: %.1e", test.name, graft_type_name(precision), error);
      g_assert_cmpfloat(error, <=, graft_op_check_tolerance(precision) + inexactness);
      g_assert_cmpfloat(graft_op_check_distance(again, actual), ==, 0);
    }
  }
}

static void
check_path(GraftCudaPath path)
{
  double inexactness = 0;
  const GraftOpCheckCase *self_test = graft_cuda_attention_checks(path, &inexactness);

  check_cases(cases, path, inexactness);
  check_cases(self_test, path, inexactness);
}

TEST(two_passes)
{
  check_path(GRAFT_PATH_FLASH_ATTENTION);
}

TEST(atomic)
{
  check_path(GRAFT_PATH_ATOMIC_ATTENTION);
}

TEST(int8)
{
  check_path(GRAFT_PATH_INT8_ATTENTION);
}

/* With small chunks, it takes small heads too, and these six in two groups. */
TEST(cudnn)
{
  static const GraftOpCheckCase more[] = {
    {"groups of heads", "attention", {131, 250, 6, 16, GRAFT_CHECK_MASK, 2}},
    {"keys for several warps", "attention", {70, 600, 1, 64, GRAFT_CHECK_MASK, 1}},
    {"some samples see no key", "attention", {130, 2, 1, 16, GRAFT_CHECK_MASK, 24}},
    {"parts", "streams", {7, 30, 2, 64, 1}},
    {"a seam, which it leaves", "seam", {15, 20, 2, 16, GRAFT_CHECK_MASK, 2}},
    {"ranges, which it leaves", "attention", {33, 33, 1, 16, GRAFT_CHECK_RANGES, 1}},
    {"a causal mask, which it leaves", "attention", {33, 33, 1, 16, GRAFT_CHECK_CAUSAL, 1}},
    {0},
  };
  double inexactness = 0;

  if (graft_cudnn_version(&cuda->gpus[0]) == 0) {
    g_test_skip("this GPU does not use cuDNN");
    return;
  }
  check_cases(graft_cuda_attention_checks(GRAFT_PATH_CUDNN_ATTENTION, &inexactness),
              GRAFT_PATH_CUDNN_ATTENTION, 0);
  check_cases(more, GRAFT_PATH_CUDNN_ATTENTION, 0);
}

/* Three blocks with the same ranges, and one with only a mask of keys. All are recomputed. */
static int
count_masks(gboolean mask_bits, gsize *scratch)
{
  GraftGraph *graph = graft_graph_new(GRAFT_F16);
  GraftTensor *x = graft_graph_input(graph, "x", GRAFT_F16, GRAFT_SHAPE(1, 4096, 64));
  GraftAttentionMask mask = {
    .ranges = graft_graph_input(graph, "ranges", GRAFT_I32, GRAFT_SHAPE(1, 4096, 2, 2)),
    .mask = graft_graph_input(graph, "mask", GRAFT_I32, GRAFT_SHAPE(1, 4096)),
  };
  int count = 0;

  graph->capabilities.mask_bits = mask_bits;
  x->needs_gradient = TRUE;
  for (int block = 0; block < 4; block++) {
    mask.ranges = block < 3 ? mask.ranges : NULL;
    graft_graph_begin_block(graph);
    x = graft_op_activate(graft_op_attention(x, x, x, 1, mask), GRAFT_SILU);
    graft_graph_end_block(graph);
  }
  graft_graph_derive(x, graft_graph_input(graph, "dy", GRAFT_F16, x->shape));
  graft_graph_share_masks(graph);

  g_autoptr(GraftPlan) plan =
    graft_plan_new(graph, gpu, (GraftPlanSettings){.recomputed_blocks = 4}, NULL);
  *scratch = 0;
  for (guint i = 0; i < plan->instructions->len; i++) {
    const GraftNode *node = g_array_index(plan->instructions, GraftInstruction, i).node;

    count += node != NULL && node->op == GRAFT_OP_MASK_BITS;
    if (node != NULL && node->op == GRAFT_OP_ATTENTION)
      *scratch += gpu->scratch_size(gpu, node);
  }
  return count;
}

TEST(masks_are_made_once)
{
  gsize scratch = 0;

  graft_cuda_backend_configure(
    gpu, (GraftCudaSettings){GRAFT_PATH_FLASH_ATTENTION, GRAFT_CUDA_CHUNK, 0});
  g_assert_cmpint(count_masks(TRUE, &scratch), ==, 1);
  g_assert_cmpuint(scratch, ==, 0);
  g_assert_cmpint(count_masks(FALSE, &scratch), ==, 0);
  g_assert_cmpuint(scratch, >, 0);
}

/* Attention then makes the bits itself. */
TEST(unshared_ranges)
{
  static const GraftOpCheckCase test = {"ranges", "attention", {40, 70, 1, 16, EVERY_RULE, 2}};

  graft_cuda_backend_configure(gpu, (GraftCudaSettings){GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK, 0});

  g_autoptr(GraftOpCheck) shared = run(&test, GRAFT_F16, gpu);
  gpu->capabilities.mask_bits = FALSE;

  g_autoptr(GraftOpCheck) unshared = run(&test, GRAFT_F16, gpu);
  g_assert_cmpfloat(graft_op_check_distance(unshared, shared), ==, 0);
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  cuda = graft_cuda_system_new(NULL); /* before the tests hide the GPUs */
  test_init(&argc, &argv);
  if (graft_cuda_system_check_gpu(cuda, 0, &error))
    gpu = graft_cuda_backend_new(cuda, 0, (GraftCudaSettings){0}, &error);
  g_assert_no_error(error);
  g_test_set_nonfatal_assertions(); /* time on a real GPU is scarce, so learn all there is */

  int status = g_test_run();
  graft_backend_free(gpu);
  graft_cuda_system_free(cuda);
  return status;
}
