/* Scenarios that compare what the simulator computes with something else. */
#include "tests/rig.h"

#include "device/floats.h"
#include "tests/mixture.h"

#define LANES 32

void
results_mixture(Rig *rig)
{
  g_autoptr(GRand) chance = g_rand_new_with_seed(1);
  guint32 in[4000][2], integers[MIXED_INTEGERS];
  float floats[MIXED_FLOATS];

  for (gsize i = 0; i < G_N_ELEMENTS(in); i++) {
    in[i][0] = g_rand_int(chance);
    in[i][1] = g_rand_int(chance);
  }
  rig_upload(rig, rig->in, in, sizeof in);
  rig_launch(rig, "mixture", G_N_ELEMENTS(in) / 100, 100, 0);

  const guint32 *out = rig_download(rig, rig->out, RIG_BYTES);
  for (gsize i = 0; i < G_N_ELEMENTS(in); i++) {
    mix(in[i][0], in[i][1], integers, floats);
    for (int j = 0; j < MIXED_INTEGERS; j++)
      g_assert_cmphex(*out++, ==, integers[j]);
    for (int j = 0; j < MIXED_FLOATS; j++)
      g_assert_cmpfloat_with_epsilon(sim_float(*out++), floats[j], 1e-6 * fabsf(floats[j]) + 1e-30);
  }
}

void
results_exchange(Rig *rig)
{
  guint32 ones[2 * LANES];

  for (int i = 0; i < 2 * LANES; i++)
    ones[i] = 1;
  rig_upload(rig, rig->in, ones, sizeof ones);
  rig_launch(rig, "exchange", 1, 2 * LANES, 0);

  const guint32 *out = rig_download(rig, rig->out, RIG_BYTES);
  for (guint i = 0; i < 2 * LANES; i++, out += 6) {
    g_assert_cmpuint(out[0], ==, i % 8 >= 3 ? i - 3 : i);
    g_assert_cmpuint(out[1], ==, i % 16 < 13 ? i + 3 : i);
    g_assert_cmpuint(out[2], ==, i ^ 5);
    g_assert_cmpuint(out[3], ==, i / 4 * 4 + 2);
    g_assert_cmphex(out[4], ==, i < LANES ? 0x49249249 : 0x92492492);
    g_assert_cmpuint(out[5], ==, i < LANES ? 4 : 7);
  }
}

/* The nearest number with so many significant @bits, ties to even, between the format's limits. */
static double
nearest(double value, int bits, int lowest_exponent, double largest)
{
  int exponent;

  frexp(value, &exponent);
  double unit = ldexp(1, MAX(exponent - bits, lowest_exponent)), near = rint(value / unit) * unit;
  return fabs(near) > largest ? copysign(INFINITY, value) : near;
}

void
results_narrow(Rig *rig)
{
  const guint count = RIG_BYTES / 8;
  g_autofree guint32 *in = g_new(guint32, count);

  /* Every exponent, with ties and their neighbours for both formats. */
  for (guint i = 0; i < count; i++)
    in[i] = (i << 15) + (i % 5 < 2 ? 0 : 0x1000 * (i % 7)) + (i % 3 == 0);
  rig_upload(rig, rig->in, in, count * sizeof *in);
  rig_launch(rig, "narrow", count / 256, 256, 0);

  const float *out = rig_download(rig, rig->out, RIG_BYTES);
  for (guint i = 0; i < count; i++, out += 2) {
    float value = sim_float(in[i]);

    if (isnan(value)) {
      g_assert_true(isnan(out[0]) && isnan(out[1]));
    } else {
      g_assert_cmpfloat(out[0], ==, nearest(value, 11, -24, 65504));
      g_assert_cmpfloat(out[1], ==, nearest(value, 8, -133, 0x1.fep127));
    }
  }
}

void
results_async_copy(Rig *rig)
{
  OK(cuMemsetD8Async(rig->in, 1, RIG_BYTES, rig->stream));
  rig_launch(rig, "async_copy", 1, 64, 0);

  const guint32 *out = rig_download(rig, rig->out, RIG_BYTES);
  for (int i = 0; i < 64; i++)
    g_assert_cmphex(out[i], ==, i % 4 < 2 ? 0x01010101 : 0);
}

void
results_sabotage(Rig *rig)
{
  const float value = 3;

  rig_upload(rig, rig->in, &value, sizeof value);
  rig_launch(rig, "copy", 1, 1, 0);

  float copied = *(float *) rig_download(rig, rig->out, sizeof value);
  g_assert_true(isfinite(copied));
  g_assert_cmpint(copied != value, ==, g_str_equal(rig->argument, "spoilt"));
}

/* Reads a line that cute-layouts printed, and returns how many values a lane has. */
static int
read_layout(const Rig *rig, const char *operand, int elements[LANES][16])
{
  g_autofree char *name = g_strconcat(rig->argument, operand, " ", NULL), *text = NULL;

  g_assert_true(g_file_get_contents(g_getenv("CUTE_LAYOUTS"), &text, NULL, NULL));

  char *line = strstr(text, name) + strlen(name);
  line[strcspn(line, "\n")] = '\0';
  g_auto(GStrv) numbers = g_strsplit(line, " ", -1);
  int each = (int) g_strv_length(numbers) / LANES;
  g_assert_cmpint(each, >=, 2);
  for (int lane = 0; lane < LANES; lane++)
    for (int i = 0; i < each; i++)
      elements[lane][i] = (int) g_ascii_strtoll(numbers[lane * each + i], NULL, 10);
  return each;
}

/* Small integers, whose products and sums are exact in every format. */
static void
fill(float *values, int count)
{
  for (int i = 0; i < count; i++)
    values[i] = (float) g_random_int_range(-7, 8);
}

void
results_mma(Rig *rig)
{
  guint32 (*narrow)(float) = strstr(rig->argument, "bf16") ? sim_to_bf16 : sim_to_f16;
  int in_a[LANES][16] = {0}, in_b[LANES][16] = {0}, in_c[LANES][16] = {0};
  int depth = 2 * read_layout(rig, ".a", in_a);
  float a[16 * 16], b[8 * 16], c[16 * 8];
  struct {
    guint16 a[8], b[4];
    float c[4];
  } lanes[LANES];

  read_layout(rig, ".b", in_b);
  read_layout(rig, ".c", in_c);
  fill(a, G_N_ELEMENTS(a));
  fill(b, G_N_ELEMENTS(b));
  fill(c, G_N_ELEMENTS(c));
  for (int lane = 0; lane < LANES; lane++) {
    for (int i = 0; i < 8; i++) {
      lanes[lane].a[i] = narrow(a[in_a[lane][i]]);
      lanes[lane].b[i % 4] = narrow(b[in_b[lane][i % 4]]);
      lanes[lane].c[i % 4] = c[in_c[lane][i % 4]];
    }
  }
  rig_upload(rig, rig->in, lanes, sizeof lanes);
  rig_launch(rig, rig->argument, 1, LANES, 0);

  const float *out = rig_download(rig, rig->out, RIG_BYTES);
  for (int i = 0; i < LANES * 4; i++) {
    int element = in_c[i / 4][i % 4];
    float sum = c[element];

    for (int k = 0; k < depth; k++)
      sum += a[element % 16 + 16 * k] * b[element / 16 + 8 * k];
    g_assert_cmpfloat(out[i], ==, sum);
  }
}

/* Over the whole range of a signed byte. */
void
results_mma_bytes(Rig *rig)
{
  int in_a[LANES][16] = {0}, in_b[LANES][16] = {0}, in_c[LANES][16] = {0};
  int depth = 4 * read_layout(rig, ".b", in_b), results = read_layout(rig, ".c", in_c);
  int rows = 4 * results;
  gint8 a[16 * 32], b[8 * 32];
  struct {
    gint8 a[16], b[8];
    gint32 c[4];
  } lanes[LANES];

  g_assert_cmpint((gint64) LANES * read_layout(rig, ".a", in_a), ==, (gint64) rows * depth);
  for (gsize i = 0; i < sizeof a; i++) {
    a[i] = (gint8) g_random_int_range(-128, 128);
    b[i / 2] = (gint8) g_random_int_range(-128, 128);
  }
  for (int lane = 0; lane < LANES; lane++) {
    for (int i = 0; i < 16; i++) {
      lanes[lane].a[i] = a[in_a[lane][i]];
      lanes[lane].b[i % 8] = b[in_b[lane][i % 8]];
      lanes[lane].c[i % 4] = g_random_int_range(-(1 << 30), 1 << 30);
    }
  }
  rig_upload(rig, rig->in, lanes, sizeof lanes);
  rig_launch(rig, rig->argument, 1, LANES, 0);

  const gint32 *out = rig_download(rig, rig->out, RIG_BYTES);
  for (int i = 0; i < LANES * results; i++) {
    int lane = i / results, element = in_c[lane][i % results], sum = lanes[lane].c[i % results];

    for (int k = 0; k < depth; k++)
      sum += a[element % rows + rows * k] * b[element / rows + 8 * k];
    g_assert_cmpint(out[4 * lane + i % results], ==, sum);
  }
}

/* The argument is the milliseconds that two copies should take. */
void
results_clock(Rig *rig)
{
  CUevent started = NULL, stopped = NULL, untimed = NULL;
  float milliseconds = 0;

  OK(cuEventCreate(&started, CU_EVENT_DEFAULT));
  OK(cuEventCreate(&stopped, CU_EVENT_DEFAULT));
  OK(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
  rig_launch(rig, "copy", 1, 1, 0);
  OK(cuEventRecord(started, rig->stream));
  g_assert_cmpint(cuEventElapsedTime(&milliseconds, started, stopped), ==,
                  CUDA_ERROR_INVALID_HANDLE);
  rig_launch(rig, "copy", 1, 1, 0);
  rig_launch(rig, "copy", 1, 1, 0);
  OK(cuEventRecord(stopped, rig->stream));
  OK(cuEventRecord(untimed, rig->stream));
  g_assert_cmpint(cuEventElapsedTime(&milliseconds, started, stopped), ==, CUDA_ERROR_NOT_READY);
  OK(cuStreamSynchronize(rig->stream));
  g_assert_cmpint(cuEventElapsedTime(&milliseconds, started, untimed), ==,
                  CUDA_ERROR_INVALID_HANDLE);
  OK(cuEventElapsedTime(&milliseconds, started, stopped));
  g_assert_cmpfloat(milliseconds, ==, g_ascii_strtod(rig->argument, NULL));
}

void
results_load(Rig *rig)
{
  int from[LANES][16] = {0}, to[LANES][16] = {0};
  guint16 rows[LANES * 8];

  g_assert_cmpint(read_layout(rig, ".from", from), ==, 8);
  g_assert_cmpint(read_layout(rig, ".to", to), ==, 8);
  for (int i = 0; i < LANES * 8; i++)
    rows[i] = from[i / 8][i % 8];
  rig_upload(rig, rig->in, rows, sizeof rows);
  rig_launch(rig, rig->argument, 1, LANES, 0);

  const guint16 *out = rig_download(rig, rig->out, sizeof rows);
  for (int i = 0; i < LANES * 8; i++)
    g_assert_cmpint(out[i], ==, to[i / 8][i % 8]);
}

enum { M = 19, N = 6, K = 5, LEADING = 21, STRIDE = 500, BATCHES = 2, ELEMENTS = STRIDE * BATCHES };

static void
upload_as(const Rig *rig, CUdeviceptr to, cudaDataType type, const float *values)
{
  guint16 narrow[ELEMENTS];

  for (int i = 0; i < ELEMENTS; i++)
    narrow[i] = type == CUDA_R_16F ? sim_to_f16(values[i]) : sim_to_bf16(values[i]);
  if (type == CUDA_R_32F)
    rig_upload(rig, to, values, ELEMENTS * sizeof *values);
  else
    rig_upload(rig, to, narrow, sizeof narrow);
}

static float
element_of(const void *data, cudaDataType type, int index)
{
  if (type == CUDA_R_32F)
    return ((const float *) data)[index];
  return (type == CUDA_R_16F ? sim_from_f16 : sim_from_bf16)(((const guint16 *) data)[index]);
}

static void
check_gemm(const Rig *rig, cublasHandle_t handle, const cudaDataType *types, gboolean turn_a,
           gboolean turn_b, float beta)
{
  float a[ELEMENTS], b[ELEMENTS], c[ELEMENTS], alpha = -1;

  fill(a, ELEMENTS);
  fill(b, ELEMENTS);
  fill(c, ELEMENTS);
  if (beta == 0)
    c[0] = NAN;
  upload_as(rig, rig->in, types[0], a);
  upload_as(rig, rig->in + sizeof a, types[0], b);
  upload_as(rig, rig->out, types[1], c);
  OK(cublasGemmStridedBatchedEx(
    handle, turn_a ? CUBLAS_OP_T : CUBLAS_OP_N, turn_b ? CUBLAS_OP_T : CUBLAS_OP_N, M, N, K, &alpha,
    rig_pointer(rig->in), types[0], LEADING, STRIDE, rig_pointer(rig->in + sizeof a), types[0],
    LEADING, STRIDE, &beta, rig_pointer(rig->out), types[1], LEADING, STRIDE, BATCHES,
    CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));

  const void *out = rig_download(rig, rig->out, sizeof c);
  for (int i = 0; i < ELEMENTS; i++) {
    int first = i / STRIDE * STRIDE, row = i % STRIDE % LEADING, column = i % STRIDE / LEADING;
    gboolean inside = row < M && column < N;
    float expected = !inside ? c[i] : (beta == 0 ? 0 : beta * c[i]);

    for (int k = 0; inside && k < K; k++)
      expected += alpha * a[first + (turn_a ? k + row * LEADING : row + k * LEADING)] *
                  b[first + (turn_b ? column + k * LEADING : k + column * LEADING)];
    g_assert_cmpfloat(element_of(out, types[1], i), ==, expected);
  }
}

void
results_gemm(Rig *rig)
{
  const cudaDataType types[][2] = {
    {CUDA_R_32F, CUDA_R_32F},   {CUDA_R_16F, CUDA_R_16F},  {CUDA_R_16F, CUDA_R_32F},
    {CUDA_R_16BF, CUDA_R_16BF}, {CUDA_R_16BF, CUDA_R_32F},
  };
  cublasHandle_t handle = rig_cublas(rig);

  for (gsize i = 0; i < G_N_ELEMENTS(types); i++)
    for (int variant = 0; variant < 8; variant++)
      check_gemm(rig, handle, types[i], variant & 1, variant >> 1 & 1, variant & 4 ? 1 : 0);
  OK(cublasDestroy(handle));
}

/* As sm_75. */
void
results_gemm_rules(Rig *rig)
{
  const cudaDataType f32 = CUDA_R_32F, f16 = CUDA_R_16F, bf16 = CUDA_R_16BF;
  const struct {
    cublasOperation_t op_a;
    int lda, ldb, ldc;
    cudaDataType a, b, c;
    cublasStatus_t status;
  } calls[] = {
    {CUBLAS_OP_N, M, K, M, f16, f16, f32, CUBLAS_STATUS_SUCCESS},
    {CUBLAS_OP_T, K, K, M, f16, f16, f16, CUBLAS_STATUS_SUCCESS},
    {CUBLAS_OP_N, M - 1, K, M, f32, f32, f32, CUBLAS_STATUS_INVALID_VALUE},
    {CUBLAS_OP_T, K - 1, K, M, f32, f32, f32, CUBLAS_STATUS_INVALID_VALUE},
    {CUBLAS_OP_N, M, K - 1, M, f32, f32, f32, CUBLAS_STATUS_INVALID_VALUE},
    {CUBLAS_OP_N, M, K, M - 1, f32, f32, f32, CUBLAS_STATUS_INVALID_VALUE},
    {CUBLAS_OP_N, M, K, M, f16, f32, f32, CUBLAS_STATUS_NOT_SUPPORTED},
    {CUBLAS_OP_N, M, K, M, f32, f32, f16, CUBLAS_STATUS_NOT_SUPPORTED},
    {CUBLAS_OP_N, M, K, M, bf16, bf16, bf16, CUBLAS_STATUS_NOT_SUPPORTED},
  };
  cublasHandle_t handle = rig_cublas(rig);
  void *in = rig_pointer(rig->in), *out = rig_pointer(rig->out);
  const float one = 1;

  for (gsize i = 0; i < G_N_ELEMENTS(calls); i++)
    g_assert_cmpint(cublasGemmEx(handle, calls[i].op_a, CUBLAS_OP_N, M, N, K, &one, in, calls[i].a,
                                 calls[i].lda, in, calls[i].b, calls[i].ldb, &one, out, calls[i].c,
                                 calls[i].ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                    ==, calls[i].status);
  g_assert_cmpint(cublasSetWorkspace(handle, rig_pointer(rig->in + 128), 1024), ==,
                  CUBLAS_STATUS_INVALID_VALUE);
}
