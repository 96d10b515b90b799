/* Every operation on the first GPU, real or simulated, against the CPU. */
#include "../core/matmul.h"
#include "../core/support.h"
#include "real-sizes.h"

#include "cuda/gpu.h"
#include "cuda/rates.h"
#include "graph/int8-rows.h"

#include <math.h>

static GraftCudaSystem *cuda;
static GraftBackend *gpu;
static const GraftCudaSettings fast = {GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK, 0};

/* For our own matmuls: more than one tile each way, a second band of tiles, and ragged steps. */
static const GraftOpCheckCase tiled_cases[] = {
  {"implicit/tiles", "conv", {9, 8, 136, 144, 1, 1, FALSE}},
  {"implicit/halving", "conv", {11, 6, 40, 72, 2, 1, FALSE}},
  {"int8/least", "int8", {2, 32, 32}},
  {"int8/groups", "int8", {9, 584, 264}},
  {"int8/bands", "int8", {530, 40, 136}},
  {"int8/long-spans", "int8", {5, 512, 264}},
  {"int8/long-rows", "int8", {2, 2056, 136}},
  {"int8/activation", "frozen-mlp", {5, 136, 2048, GRAFT_TANH_GELU, TRUE}},
  {"int8/lora", "lora-linear", {67, 328, 264, 16, 1, TRUE}},
  {"int8/stacked-loras", "lora-linear", {9, 256, 104, 24, 3, TRUE}},
  {"lora-linear/tiles", "lora-linear", {67, 136, 200, 16, 1}},
  {"lora-linear/stacked", "lora-linear", {35, 72, 104, 16, 3}},
  {"lora-linear/ranks", "lora-linear", {9, 64, 72, 40, 2}},
  {"lora-linear/odd-rank", "lora-linear", {9, 64, 72, 4, 2}},
  {"epilogue/gelu", "frozen-mlp", {35, 136, 200, GRAFT_TANH_GELU}},
  {"epilogue/silu", "frozen-mlp", {9, 24, 40, GRAFT_SILU}},
  {"epilogue/odd", "frozen-mlp", {9, 21, 35, GRAFT_RELU}},
  {0},
};

/* With few multiprocessors, even these make blocks of several tiles each way. */
static const GraftOpCheckCase large_blocks[] = {
  {"lora-linear/regions", "lora-linear", {290, 328, 600, 8, 1}},
  {0},
};

static GraftOpCheck *
run_op_check(const GraftOpCheckCase *test, GraftDataType precision, GraftDataType storage,
             GraftBackend *backend)
{
  g_autoptr(GError) error = NULL;
  GraftOpCheck *check = graft_op_check_run(test, precision, storage, 7, backend, &error);

  if (check == NULL)
    g_error("%s: %s", test->name, error->message);
  return check;
}

static GraftOpCheck *
run_on_gpu(const GraftOpCheckCase *test, GraftDataType precision, GraftDataType storage,
           GraftCudaSettings settings)
{
  graft_cuda_backend_configure(gpu, settings);
  return run_op_check(test, precision, storage, gpu);
}

/* A fused LoRA is rounded once less than the CPU's. In int8 that tips some of dy's codes to their
 * neighbours, so the error is the geometric mean of a rounding and a step. */
static double
tolerance_of(const GraftOpCheckCase *test, GraftDataType precision)
{
  double rounding = graft_op_check_tolerance(precision);
  gboolean tips_codes =
    g_str_equal(test->kind, "lora-linear") && test->sizes[5] && precision != GRAFT_F32;

  return tips_codes ? sqrt(rounding / 127) : rounding;
}

/* As a run has it; then plainly and cut into chunks; then uncaptured and in other tiles, which must
 * change no bit. */
static void
check_case(const GraftOpCheckCase *test, GraftDataType precision, GraftDataType storage)
{
  GraftCudaSettings plain = {0, 2000, 0};
  GraftCudaSettings uncaptured = {GRAFT_ALL_PATHS &
                                    ~(GRAFT_PATH_WIDE_ACCESS | GRAFT_PATH_GRAPH_REPLAY),
                                  GRAFT_CUDA_CHUNK, GRAFT_PATH_SHORT_CONV};
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  g_autoptr(GraftOpCheck) expected = run_op_check(test, precision, storage, cpu);
  g_autoptr(GraftOpCheck) first = run_on_gpu(test, precision, storage, fast);
  g_autoptr(GraftOpCheck) second = run_on_gpu(test, precision, storage, plain);
  g_autoptr(GraftOpCheck) third = run_on_gpu(test, precision, storage, uncaptured);
  double errors[] = {graft_op_check_distance(first, expected),
                     graft_op_check_distance(second, expected)};

  g_test_message("%s in %s: %.1e fast, %.1e plain", test->name, graft_type_name(precision),
                 errors[0], errors[1]);
  g_assert_cmpfloat(MAX(errors[0], errors[1]), <=, tolerance_of(test, precision));
  g_assert_cmpfloat(graft_op_check_distance(third, first), ==, 0);
}

static void
test_case(const void *data)
{
  const GraftOpCheckCase *test = data;

  for (GraftDataType precision = GRAFT_F32; precision <= GRAFT_BF16; precision++)
    if (precision != GRAFT_BF16 || graft_gpu_has_bf16(&cuda->gpus[0]))
      check_case(test, precision, (precision + g_str_hash(test->name)) % 3);
}

/* Each path that autotuning may choose. Int8 gives the same bits on both of its own. */
static void
test_matmul_paths(const void *data)
{
  static const guint paths[] = {GRAFT_PATH_FUSED_MATMUL | GRAFT_PATH_INT8,
                                GRAFT_PATH_CUBLASLT | GRAFT_PATH_PLAIN | GRAFT_PATH_INT8_SQUARE};
  const GraftOpCheckCase *test = data;
  GraftDataType precision = graft_gpu_has_bf16(&cuda->gpus[0]) ? GRAFT_BF16 : GRAFT_F16;
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  g_autoptr(GraftOpCheck) expected = run_op_check(test, precision, precision, cpu);
  g_autoptr(GraftOpCheck) first = run_on_gpu(
    test, precision, precision, (GraftCudaSettings){GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK, paths[0]});
  g_autoptr(GraftOpCheck) second = run_on_gpu(
    test, precision, precision, (GraftCudaSettings){GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK, paths[1]});

  g_assert_cmpfloat(graft_op_check_distance(first, expected), <=, tolerance_of(test, precision));
  g_assert_cmpfloat(graft_op_check_distance(second, expected), <=, tolerance_of(test, precision));
  if (!g_str_has_prefix(test->name, "int8"))
    return;

  g_autoptr(GraftOpCheck) square =
    run_on_gpu(test, precision, precision,
               (GraftCudaSettings){GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK,
                                   GRAFT_PATH_FUSED_MATMUL | GRAFT_PATH_INT8_SQUARE});
  g_assert_cmpfloat(graft_op_check_distance(first, square), ==, 0);
}

static void
test_large_blocks(const void *data)
{
  int *multiprocessors = &((GraftCudaBackend *) gpu)->info.multiprocessors, all = *multiprocessors;

  *multiprocessors = 1;
  test_matmul_paths(data);
  *multiprocessors = all;
}

static void
check_real_size(const GraftOpCheckCase *data, GraftDataType precision)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new((int) g_get_num_processors());
  g_autoptr(GraftOpCheck) expected = run_op_check(data, precision, precision, cpu);
  g_autoptr(GraftOpCheck) actual = run_on_gpu(data, precision, precision, fast);
  double error = graft_op_check_distance(actual, expected);

  g_test_message("in %s: %.1e", graft_type_name(precision), error);
  g_assert_cmpfloat(error, <=, graft_op_check_tolerance(precision));
  if (!g_str_equal(data->kind, "lora-linear"))
    return;

  g_autoptr(GraftOpCheck) by_cublas = run_on_gpu(
    data, precision, precision, (GraftCudaSettings){fast.paths, fast.chunk, GRAFT_PATH_PLAIN});
  g_assert_cmpfloat(graft_op_check_distance(by_cublas, expected), <=,
                    graft_op_check_tolerance(precision));
}

/* Over thousands of keys, fp16 has a trouble of its own: small probabilities underflow. */
static void
test_real_size(const void *data)
{
  const GraftOpCheckCase *test = data;
  gboolean has_bf16 = graft_gpu_has_bf16(&cuda->gpus[0]);

  check_real_size(test, has_bf16 ? GRAFT_BF16 : GRAFT_F16);
  if (has_bf16 && g_str_equal(test->name, "attention/head-40"))
    check_real_size(test, GRAFT_F16);
}

/* Any bytes are a weight in each of these types, though some stand for no number. */
TEST(unpacking)
{
  enum { COUNT = 5 * GRAFT_LARGEST_BLOCK };
  static guint8 stored[2 * COUNT];
  static float expected[COUNT], actual[COUNT];
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  GraftDeviceAddress address = {0};

  g_assert_true(gpu->allocate(gpu, sizeof actual, &address, NULL));
  for (gsize i = 0; i < sizeof stored; i++)
    stored[i] = (guint8) g_test_rand_int();
  for (GraftDataType type = GRAFT_E4M3; type <= GRAFT_Q6_K; type++) {
    GraftTensor *weight =
      graft_graph_frozen(graph, type, GRAFT_SHAPE(5, GRAFT_LARGEST_BLOCK), stored);
    int wrong = 0;

    weight->scale = graft_type_is_fp8(type) ? 0.3F : 1;
    graft_type_expand(type, weight->scale, stored, 0, COUNT, expected);
    gpu->place(gpu, address, weight);
    gpu->download(gpu, actual, address, sizeof actual);
    g_assert_true(gpu->wait(gpu, NULL));
    for (int i = 0; i < COUNT; i++)
      wrong += actual[i] != expected[i] && !(isnan(actual[i]) && isnan(expected[i]));
    g_test_message("%s: %d wrong", graft_type_name(type), wrong);
    g_assert_cmpint(wrong, ==, 0);
  }
  gpu->release(gpu, address, sizeof actual);
}

/* Nothing in it is summed inexactly in an order of the device's choosing, so every bit agrees. With
 * the upper bit of every exponent clear, any bytes are a finite weight. */
TEST(int8_storage)
{
  enum { ROWS = 3, IN = GRAFT_LARGEST_BLOCK, OUT = 40 };
  static guint8 stored[sizeof(float) * OUT * IN];
  static float x[ROWS * IN];
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);

  graft_cuda_backend_configure(gpu, fast);
  for (gsize i = 0; i < sizeof stored; i++)
    stored[i] = (guint8) (g_test_rand_int() & 0xbb);
  for (gsize i = 0; i < G_N_ELEMENTS(x); i++)
    x[i] = i == 1 ? NAN : (float) g_test_rand_double_range(-1, 1);
  for (int turn = 2 * GRAFT_E4M3; turn < 2 * (GRAFT_Q6_K + 1); turn++) {
    Matmul matmul = {ROWS, IN, OUT, turn % 2, turn / 2, stored};
    g_autofree float *expected = run_matmul(cpu, matmul, x), *actual = run_matmul(gpu, matmul, x);
    int width = matmul.backward ? IN : OUT, wrong = 0;

    for (int i = 0; i < ROWS * width; i++)
      wrong += i < width ? !isnan(actual[i]) : actual[i] != expected[i];
    g_test_message("%s: %d wrong", graft_type_name(matmul.type), wrong);
    g_assert_cmpint(wrong, ==, 0);
  }
}

/* A matmul takes the codes as they are, and any other operation their values. */
TEST(int8_rows)
{
  enum { ROWS = 3, IN = 328, OUT = 40 };
  static guint8 stored[OUT * (IN + GRAFT_INT8_GRAIN + GRAFT_INT8_TRAILER)];
  static float weight[OUT][IN], x[ROWS * IN], row[IN + GRAFT_INT8_GRAIN], values[2][OUT * IN];
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  GraftTensor *tensor = graft_graph_frozen(graph, GRAFT_INT8_ROWS, GRAFT_SHAPE(OUT, IN), stored);
  GraftDeviceAddress address = {0};

  graft_cuda_backend_configure(gpu, fast);
  for (int i = 0; i < OUT * IN; i++)
    x[i % (ROWS * IN)] = weight[i / IN][i % IN] = (float) g_test_rand_double_range(-1, 1);
  for (int i = 0; i < OUT; i++)
    graft_int8_encode_row(memcpy(row, weight[i], sizeof weight[i]), IN, NULL,
                          stored + i * graft_int8_pitch(IN));
  for (gboolean backward = FALSE; backward <= TRUE; backward++) {
    g_autofree float *direct =
      run_matmul(gpu, (Matmul){ROWS, IN, OUT, backward, GRAFT_INT8_ROWS, stored}, x);
    g_autofree float *afresh =
      run_matmul(gpu, (Matmul){ROWS, IN, OUT, backward, GRAFT_F32, weight}, x);
    gsize size = sizeof(float) * ROWS * (backward ? IN : OUT);

    g_assert_cmpmem(direct, size, afresh, size);
  }

  GraftDeviceAddress packed = {0};
  g_assert_true(gpu->allocate(gpu, sizeof values[0], &address, NULL) &&
                gpu->allocate(gpu, sizeof stored, &packed, NULL));
  gpu->upload(gpu, packed, stored, sizeof stored);
  gpu->unpack(gpu, GRAFT_STREAM_COMPUTE, address, packed, tensor);
  gpu->download(gpu, values[0], address, sizeof values[0]);
  g_assert_true(gpu->wait(gpu, NULL));
  graft_weight_expand(tensor, 0, (gint64) OUT * IN, values[1]);
  g_assert_cmpmem(values[0], sizeof values[0], values[1], sizeof values[1]);
  for (int i = 0; i < OUT * IN; i++)
    g_assert_cmpfloat_with_epsilon(values[0][i], weight[i / IN][i % IN], 0.02);
  gpu->release(gpu, packed, sizeof stored);
  gpu->release(gpu, address, sizeof values[0]);
}

/* They arrive in parts, through both the pinned memory and the device's staging area. */
TEST(large_weights)
{
  static const GraftOpCheckCase large[] = {{"linear", "linear", {1, 3001, 2900, FALSE}},
                                           {"conv", "conv", {1, 2, 504, 500, 1, 1, FALSE}}};
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);

  for (int i = 0; i < 3; i++) {
    GraftDataType precision = i == 0 ? GRAFT_F32 : GRAFT_F16;
    g_autoptr(GraftOpCheck) expected = run_op_check(&large[i / 2], precision, GRAFT_F32, cpu);
    g_autoptr(GraftOpCheck) actual = run_on_gpu(&large[i / 2], precision, GRAFT_F32, fast);

    g_assert_cmpfloat(graft_op_check_distance(actual, expected), <=,
                      graft_op_check_tolerance(precision));
  }
}

/* A simulated GPU is too slow to have any, unless its clock is made to run faster. */
TEST(rates)
{
  double rates[GRAFT_N_MEASURED_RATES];

  graft_cuda_backend_configure(gpu, fast);
  g_assert_true(graft_rates_measure(gpu, GRAFT_F16, rates, NULL));
  for (int i = 0; i < GRAFT_N_MEASURED_RATES; i++) {
    g_test_message("rate of %s: %.0f", graft_rate_name(i), rates[i]);
    g_assert_true(isfinite(rates[i]) && (rates[i] > 0) == (rates[0] > 0));
  }
}

static void
add_cases(const char *prefix, const GraftOpCheckCase *cases, GTestDataFunc function)
{
  for (const GraftOpCheckCase *test = cases; test->name != NULL; test++) {
    g_autofree char *path = g_strconcat(prefix, test->name, NULL);
    g_test_add_data_func(path, test, function);
  }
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

  add_cases("/cuda/", test_cases, test_case);
  add_cases("/cuda/", tiled_cases, test_case);
  add_cases("/paths/", tiled_cases, test_matmul_paths);
  add_cases("/paths/", large_blocks, test_large_blocks);
  if (g_test_thorough())
    add_cases("/real-size/", real_sizes, test_real_size);

  int status = g_test_run();
  graft_backend_free(gpu);
  graft_cuda_system_free(cuda);
  return status;
}
