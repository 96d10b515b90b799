#include "libraries/gemm.h"

#include "device/floats.h"
#include "device/memory.h"

#include <math.h>

#define TILE_ROWS 16
#define TILE_COLUMNS 4

/* Enough of the workspace to spoil whatever else is kept at its start. */
#define SCRIBBLE 1024

static gint64
element_size(const SimMatrix *matrix)
{
  return matrix->type == CUDA_R_32F ? 4 : 2;
}

static SimRange
extent(const SimMatrix *matrix, gint64 batches)
{
  gint64 last = (batches - 1) * matrix->stride, size = element_size(matrix);
  gint64 span = (matrix->columns - 1) * matrix->leading + matrix->rows;

  return (SimRange){matrix->address + MIN(last, 0) * size,
                    matrix->address + (MAX(last, 0) + span) * size};
}

static gboolean
overlap(SimRange first, SimRange second)
{
  return first.start < second.end && second.start < first.end;
}

/* The first batch's data, once all of them are known to be in one allocation. */
static guint8 *
resolve(const SimMatrix *matrix, gint64 batches, const char *name)
{
  SimRange all = extent(matrix, batches);

  if (matrix->rows == 0 || matrix->columns == 0)
    return NULL;
  if (matrix->address % element_size(matrix) != 0)
    sim_fault("misaligned", "%s at %#" G_GINT64_MODIFIER "x", name, matrix->address);

  guint8 *data = sim_memory_resolve(SIM_DEVICE, all.start, all.end - all.start, name);
  return data ? data + (matrix->address - all.start) : NULL;
}

static void
add_elements(GArray *ranges, const SimMatrix *matrix, gint64 batches)
{
  gint64 size = element_size(matrix);

  for (gint64 batch = 0; batch < batches; batch++)
    for (gint64 column = 0; column < matrix->columns; column++)
      sim_ranges_add(ranges,
                     matrix->address + (batch * matrix->stride + column * matrix->leading) * size,
                     matrix->rows * size);
}

static gboolean
share_elements(const SimMatrix *first, const SimMatrix *second, gint64 batches)
{
  if (!overlap(extent(first, batches), extent(second, batches)))
    return FALSE;

  g_autoptr(GArray) of_first = sim_ranges_new();
  g_autoptr(GArray) of_second = sim_ranges_new();
  add_elements(of_first, first, batches);
  add_elements(of_second, second, batches);
  sim_ranges_tidy(of_first);
  sim_ranges_tidy(of_second);
  return sim_ranges_meet(of_first, of_second) != 0;
}

static gboolean
batches_collide(const SimMatrix *matrix, gint64 batches)
{
  for (gint64 separate = 1; separate < batches; separate++) {
    gint64 distance = ABS(separate * matrix->stride);
    gint64 column = distance / matrix->leading, row = distance % matrix->leading;

    if ((column < matrix->columns && row < matrix->rows) ||
        (column + 1 < matrix->columns && matrix->leading - row < matrix->rows))
      return TRUE;
  }
  return FALSE;
}

static inline float
load(cudaDataType type, const guint8 *data, gint64 index)
{
  if (type == CUDA_R_32F)
    return ((const float *) data)[index];

  guint16 bits = ((const guint16 *) data)[index];
  return type == CUDA_R_16F ? sim_from_f16(bits) : sim_from_bf16(bits);
}

static inline void
store(cudaDataType type, guint8 *data, gint64 index, float value)
{
  if (type == CUDA_R_32F)
    ((float *) data)[index] = value;
  else
    ((guint16 *) data)[index] = type == CUDA_R_16F ? sim_to_f16(value) : sim_to_bf16(value);
}

/* Copies a batch as floats, with one line of @width for each step of the sum. */
static void
unpack(const SimGemm *gemm, const SimMatrix *matrix, const guint8 *data, gint64 batch,
       float *restrict lines, gint64 width)
{
  gboolean sums_over_rows = matrix->transposed == (matrix == &gemm->a);
  gint64 row_step = sums_over_rows ? width : 1, column_step = sums_over_rows ? 1 : width;
  guint32 kept_bits = gemm->tf32 ? ~0x1fffU : ~0U;

  for (gint64 column = 0; data && column < matrix->columns; column++) {
    gint64 first = batch * matrix->stride + column * matrix->leading;

    for (gint64 row = 0; row < matrix->rows; row++)
      lines[row * row_step + column * column_step] =
        sim_float(sim_bits(load(matrix->type, data, first + row)) & kept_bits);
  }
}

static void
multiply(const float *a, const float *b, float *product, gint64 height, gint64 width, gint64 depth)
{
  for (gint64 row = 0; row < height; row += TILE_ROWS) {
    for (gint64 column = 0; column < width; column += TILE_COLUMNS) {
      SimEight sums[TILE_COLUMNS][TILE_ROWS / 8] = {0};

      for (gint64 k = 0; k < depth; k++)
        for (int j = 0; j < TILE_COLUMNS; j++)
          for (int i = 0; i < TILE_ROWS / 8; i++)
            sums[j][i] += ((const SimEight *) &a[k * height + row])[i] * b[k * width + column + j];
      for (int j = 0; j < TILE_COLUMNS; j++)
        for (int i = 0; i < TILE_ROWS / 8; i++)
          ((SimEight *) &product[(column + j) * height + row])[i] = sums[j][i];
    }
  }
}

static inline float
activate(const SimGemm *gemm, float x)
{
  if (gemm->activation == SIM_GELU)
    return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
  return gemm->activation == SIM_RELU && x < 0 ? 0 : x;
}

/* As seen on an H200: with a beta of 1, the rest is rounded and then added to C where that lies. */
static gboolean
adds_in_memory(const SimGemm *gemm)
{
  return sim_settings.model->capability == 90 && gemm->beta == 1 &&
         gemm->addend.address == gemm->c.address && gemm->activation == SIM_IDENTITY;
}

static inline float
rounded(cudaDataType type, float value)
{
  if (type == CUDA_R_32F)
    return value;
  return type == CUDA_R_16F ? sim_from_f16(sim_to_f16(value)) : sim_from_bf16(sim_to_bf16(value));
}

static void
compute(const SimGemm *gemm, const guint8 *a, const guint8 *b, guint8 *c)
{
  const SimMatrix out = gemm->c;
  const guint8 *addend = resolve(&gemm->addend, gemm->batches, "cuBLAS's C"),
               *bias = resolve(&gemm->bias, 1, "cuBLASLt's bias");
  gint64 height = (out.rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
  gint64 width = (out.columns + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
  g_autofree float *left = g_new0(float, (height + width) * gemm->depth + height * width);
  float *right = left + height * gemm->depth, *product = right + width * gemm->depth;
  gboolean sabotaged = g_strcmp0(sim_settings.sabotage, "gemm") == 0 ||
                       (bias && g_strcmp0(sim_settings.sabotage, "epilogue") == 0);
  float alpha = sabotaged ? 0.75F * gemm->alpha : gemm->alpha, beta = gemm->beta;

  for (gint64 batch = 0; batch < gemm->batches; batch++) {
    unpack(gemm, &gemm->a, a, batch, left, height);
    unpack(gemm, &gemm->b, b, batch, right, width);
    multiply(left, right, product, height, width, gemm->depth);
    for (gint64 column = 0; column < out.columns; column++) {
      gint64 first = batch * out.stride + column * out.leading;

      for (gint64 row = 0; row < out.rows; row++) {
        gint64 in_addend = batch * out.stride + column * gemm->addend.leading + row;
        float value =
          alpha * product[column * height + row] + (bias ? load(out.type, bias, row) : 0);

        if (beta != 0)
          value = (adds_in_memory(gemm) ? rounded(out.type, value) : value) +
                  beta * load(out.type, addend, in_addend);
        store(out.type, c, first + row, activate(gemm, value));
      }
    }
  }
}

static void
run(SimWork *work, SimFootprint *footprint)
{
  const SimGemm *gemm = (SimGemm *) work;
  const guint8 *a = resolve(&gemm->a, gemm->batches, "cuBLAS's A");
  const guint8 *b = resolve(&gemm->b, gemm->batches, "cuBLAS's B");
  guint8 *c = resolve(&gemm->c, gemm->batches, "cuBLAS's C"), *workspace = NULL;
  gsize workspace_size = gemm->workspace.end - gemm->workspace.start;

  if (workspace_size > 0)
    workspace =
      sim_memory_resolve(SIM_DEVICE, gemm->workspace.start, workspace_size, "cuBLAS's workspace");
  if (workspace)
    memset(workspace, SIM_POISON, MIN(workspace_size, SCRIBBLE));
  if (footprint) {
    add_elements(footprint->read, &gemm->a, gemm->batches);
    add_elements(footprint->read, &gemm->b, gemm->batches);
    add_elements(footprint->read, &gemm->addend, gemm->batches);
    add_elements(footprint->read, &gemm->bias, 1);
    add_elements(footprint->written, &gemm->c, gemm->batches);
    sim_ranges_add(footprint->written, gemm->workspace.start, workspace_size);
  }
  if (c)
    compute(gemm, a, b, c);
}

/* The manual promises the fastest kernels only to operands whose columns start on 16 bytes. */
static gboolean
is_aligned(const SimMatrix *matrix)
{
  return (matrix->address | (matrix->leading | matrix->stride) * element_size(matrix)) % 16 == 0;
}

static void
count(SimWork *work)
{
  const SimGemm *gemm = (SimGemm *) work;

  sim_counters.gemms++;
  sim_counters.gemm_flops += 2 * gemm->c.rows * gemm->c.columns * gemm->depth * gemm->batches;
  if (!is_aligned(&gemm->a) || !is_aligned(&gemm->b) || !is_aligned(&gemm->c))
    sim_counters.unaligned_gemms++;
}

void
sim_gemm_submit(SimStream *stream, SimGemm *gemm)
{
  const SimMatrix *operands[] = {&gemm->a, &gemm->b, &gemm->c};
  const char *names[] = {"cuBLAS's A", "cuBLAS's B", "cuBLAS's C"};

  if (gemm->addend.address == 0)
    gemm->addend = gemm->c;
  if ((gemm->addend.address != gemm->c.address || gemm->addend.leading != gemm->c.leading) &&
      share_elements(&gemm->addend, &gemm->c, gemm->batches))
    sim_fault("overlap", "cuBLASLt's C shares elements with D, and is not D");
  for (int i = 0; i < 3; i++) {
    resolve(operands[i], gemm->batches, names[i]);
    if (overlap(extent(operands[i], gemm->batches), gemm->workspace))
      sim_fault("overlap", "%s lies in the workspace", names[i]);
    if (i < 2 && share_elements(operands[i], &gemm->c, gemm->batches))
      sim_fault("overlap", "%s shares elements with C", names[i]);
  }
  if (batches_collide(&gemm->c, gemm->batches))
    sim_fault("overlap", "batches of cuBLAS's C share elements");

  gemm->work =
    (SimWork){sizeof *gemm, "a matrix product", .queued = count, .run = run, .is_gemm = TRUE};
  sim_stream_submit(stream, g_memdup2(gemm, sizeof *gemm));
}
