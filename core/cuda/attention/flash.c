/* Launches the flash kernels. Tiles and splits follow from the shapes alone, so that scratch and
 * rounding are the same on a small GPU and a large one. */
#include "cuda/attention/ways.h"

/* With so many blocks, a GPU of up to 170 multiprocessors is mostly busy. */
#define ENOUGH_BLOCKS 256
#define LEAST_TILES_IN_PART 2

#define TURING_SHARED_BYTES (64 * 1024)

typedef struct {
  int size, keys;
} Tile;

#define SIZE(size) size,
#define TILE(size, keys) {size, keys},
static const int sizes[] = {GRAFT_FLASH_SIZES(SIZE) 0};
static const int int8_sizes[] = {GRAFT_INT8_FLASH_SIZES(SIZE) 0};
static const Tile tiles[] = {GRAFT_ATOMIC_TILES(TILE){0}};
static const Tile int8_tiles[] = {GRAFT_INT8_ATOMIC_TILES(TILE){0}};

G_STATIC_ASSERT(GRAFT_ATOMIC_SHARED_BYTES(128, 128, TRUE, 1) <= TURING_SHARED_BYTES);

typedef struct {
  char text[40];
} Name;

/* Such as flash_bf16_64_forward, or flash_int8_128_atomic_128 for a block of so many @keys. */
static Name
name_kernel(const char *type, int size, const char *pass, int keys)
{
  Name name;
  int length = g_snprintf(name.text, sizeof name.text, "flash_%s_%d_%s", type, size, pass);

  if (keys > 0)
    g_snprintf(name.text + length, sizeof name.text - length, "_%d", keys);
  return name;
}

static void
load_pass(GraftGpu *gpu, const char *type, const int *size, const char *pass)
{
  for (; *size > 0; size++)
    graft_gpu_load_kernel(gpu, GRAFT_MODULE_ATTENTION, name_kernel(type, *size, pass, 0).text,
                          2 * GRAFT_FLASH_ROWS, 0);
}

static void
load_atomic_pass(GraftCudaBackend *backend, const char *type, gboolean int8)
{
  int stages = backend->info.generation >= 80 ? 2 : 1;

  for (const Tile *tile = int8 ? int8_tiles : tiles; tile->size > 0; tile++)
    graft_gpu_load_kernel(backend->gpu, GRAFT_MODULE_ATTENTION,
                          name_kernel(type, tile->size, "atomic", tile->keys).text, 2 * tile->keys,
                          GRAFT_ATOMIC_SHARED_BYTES(tile->size, tile->keys, int8, stages));
}

void
graft_flash_load(GraftCudaBackend *backend)
{
  for (int bf16 = 0; bf16 <= graft_gpu_has_bf16(&backend->info); bf16++) {
    const char *type = graft_type_name(bf16 ? GRAFT_BF16 : GRAFT_F16);

    load_pass(backend->gpu, type, sizes, "forward");
    load_pass(backend->gpu, type, sizes, "queries");
    load_pass(backend->gpu, type, sizes, "keys");
    load_atomic_pass(backend, type, FALSE);
  }
  load_pass(backend->gpu, "int8", int8_sizes, "forward");
  load_atomic_pass(backend, "int8", TRUE);
}

/* The size that the heads are padded to, or 0 if they are too large. */
static int
pad_heads(const Attention *self, gboolean int8)
{
  const int *size = int8 ? int8_sizes : sizes;

  while (*size > 0 && *size < self->head_size)
    size++;
  return *size;
}

guint
graft_flash_paths(const GraftLaunchContext *ctx, const Attention *self)
{
  if (!(ctx->settings.paths & GRAFT_PATH_FLASH_ATTENTION) || self->y.type == GRAFT_F32 ||
      self->head_size % GRAFT_CUDA_PACK != 0 || pad_heads(self, FALSE) == 0)
    return 0;
  if (self->head_size > GRAFT_SURVEY_CHANNELS)
    return GRAFT_PATH_FLASH_ATTENTION;
  return ctx->settings.paths &
         (GRAFT_PATH_FLASH_ATTENTION | GRAFT_PATH_ATOMIC_ATTENTION | GRAFT_PATH_INT8_ATTENTION);
}

/* @keys is 0, but in the atomic pass. */
static void
launch_pass(const GraftLaunchContext *ctx, const Attention *self, gboolean int8, const char *pass,
            int keys, gint64 blocks)
{
  const char *type = int8 ? "int8" : graft_type_name(self->y.type);

  if (ctx->gpu != NULL)
    graft_gpu_launch(ctx->gpu, ctx->stream, name_kernel(type, self->padded_size, pass, keys).text,
                     grid_of_heads(self, blocks << self->split), self);
}

static void
survey(GraftLaunchContext *ctx, Attention *self, gboolean int8, gint64 operands)
{
  gint64 shares = all_heads(self) * GRAFT_SURVEY_SHARES;

  self->surveys = take_scratch(ctx, shares * GRAFT_N_SURVEYED * 4 * sizeof(float));
  if (int8)
    self->key_sums = take_scratch(ctx, shares * GRAFT_SURVEY_CHANNELS * sizeof(float));
  launch_attention_survey(ctx, grid_of_heads(self, operands * GRAFT_SURVEY_SHARES), self);
}

static GraftView
take_copy(GraftLaunchContext *ctx, const Attention *self, gint64 tokens)
{
  return scratch_view(ctx, GRAFT_F16, self->batch * tokens, width_of(self));
}

static GraftAttentionCodes
take_codes(GraftLaunchContext *ctx, const Attention *self, gint64 tokens)
{
  GraftView codes = scratch_view(ctx, GRAFT_F16, self->batch * tokens,
                                 (gint64) self->heads * self->padded_size / 2);
  return (GraftAttentionCodes){codes,
                               take_scratch(ctx, all_heads(self) * padded(tokens) * sizeof(float))};
}

/* The backward pass makes the codes again, which takes less than keeping them would cost. */
static void
quantise(GraftLaunchContext *ctx, Attention *self, gboolean backward)
{
  gint64 blocks = graft_divide_up(MAX(self->queries, self->keys), GRAFT_QUANTISED_TOKENS);
  gint64 operands = backward ? GRAFT_N_SURVEYED : GRAFT_SURVEY_DY;

  survey(ctx, self, TRUE, backward ? GRAFT_N_SURVEYED : GRAFT_SURVEY_Q);
  self->q_codes = take_codes(ctx, self, self->queries);
  self->k_codes = take_codes(ctx, self, self->keys);
  self->scaled.v = take_copy(ctx, self, self->keys);
  if (backward) {
    self->scaled.k = take_copy(ctx, self, self->keys);
    self->scaled.q = take_copy(ctx, self, self->queries);
    self->scaled.dy = take_copy(ctx, self, self->queries);
  }
  launch_attention_quantise(ctx, grid_of_heads(self, operands * blocks), self);
}

void
graft_flash_attention(GraftLaunchContext *ctx, Attention *self, GraftCudaPath path)
{
  gboolean int8 = path == GRAFT_PATH_INT8_ATTENTION;

  self->padded_size = pad_heads(self, int8);
  if (int8)
    quantise(ctx, self, FALSE);
  launch_pass(ctx, self, int8, "forward", 0, graft_divide_up(self->queries, GRAFT_FLASH_ROWS));
}

/* Runs a pass that keeps keys. If they make too few blocks, as a text's do, the queries are cut
 * into parts too, whose sums are then added in a fixed order. */
static void
pass_by_key(GraftLaunchContext *ctx, Attention *self, gboolean int8, const char *pass, int keys)
{
  gint64 blocks = graft_divide_up(self->keys, keys > 0 ? keys : GRAFT_FLASH_ROWS);
  gint64 most_parts = padded(self->queries) / GRAFT_FLASH_TILE / LEAST_TILES_IN_PART;

  while (all_heads(self) * blocks << self->split < ENOUGH_BLOCKS && 2 << self->split <= most_parts)
    self->split++;
  if (self->split > 0)
    self->partial = scratch_view(ctx, GRAFT_F32, 2 * key_rows(self) << self->split, width_of(self));
  launch_pass(ctx, self, int8, pass, keys, blocks);
  if (self->split > 0)
    launch_attention_add_parts(
      ctx, (GraftGrid){grid_of_packs((GraftExtent){key_rows(self), width_of(self), 0}).x, 2, 1},
      self);
}

/* Large blocks add half as much to dq, but SDXL's small layers have too few of them. One that
 * takes all keys is still best, since the queries are then split. */
static int
choose_keys(const Attention *self, gboolean int8)
{
  int keys = GRAFT_ATOMIC_MOST_KEYS;

  for (const Tile *tile = int8 ? int8_tiles : tiles; tile->size > 0; tile++) {
    gint64 blocks = graft_divide_up(self->keys, keys);

    if (tile->size == self->padded_size &&
        (self->keys <= tile->keys || (blocks > 1 && all_heads(self) * blocks < ENOUGH_BLOCKS)))
      keys = tile->keys;
  }
  return keys;
}

static void
derive_atomically(GraftLaunchContext *ctx, Attention *self, gboolean int8)
{
  gint64 rows = all_heads(self) * padded(self->queries);
  gint64 packs = padded(self->queries) * self->head_size / GRAFT_CUDA_PACK;
  int keys = choose_keys(self, int8);

  if (int8)
    quantise(ctx, self, TRUE);
  else
    survey(ctx, self, FALSE, GRAFT_SURVEY_Q);
  self->units = take_scratch(ctx, rows * 4 * sizeof(float));
  self->sums = take_scratch(ctx, rows * self->padded_size * sizeof(gint32));
  self->remainders = take_scratch(ctx, rows * self->padded_size * sizeof(gint32));
  self->fineness = 0x1p30F / (float) graft_divide_up(self->keys, keys); /* each block adds one */
  compute_offsets(ctx, self);
  pass_by_key(ctx, self, int8, "atomic", keys);
  launch_attention_round_dq(ctx, grid_of_heads(self, grid_of_threads(packs).x), self);
}

void
graft_flash_attention_grad(GraftLaunchContext *ctx, Attention *self, GraftCudaPath path)
{
  gboolean int8 = path == GRAFT_PATH_INT8_ATTENTION;

  self->padded_size = pad_heads(self, int8);
  if (path != GRAFT_PATH_FLASH_ATTENTION) {
    derive_atomically(ctx, self, int8);
    return;
  }
  compute_offsets(ctx, self);
  launch_pass(ctx, self, FALSE, "queries", 0, graft_divide_up(self->queries, GRAFT_FLASH_ROWS));
  pass_by_key(ctx, self, FALSE, "keys", 0);
}
