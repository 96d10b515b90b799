/* The instructions in which lanes work together. */
#include "ptx/shared.h"

#include "device/floats.h"

typedef enum { UP, DOWN, BUTTERFLY, INDEX } Shuffle;

static inline void
shuffle(SimWarp *warp, SimInstruction *instruction, guint32 active, Shuffle mode)
{
  SimPlane values, in_range, sources;
  guint32 missing = 0;

  FOR_LANES (lane) {
    int b = (int) SIM_OPERAND(2)[lane] & 31, c = (int) SIM_OPERAND(3)[lane];
    int segment = c >> 8 & 31, limit = (lane & segment) | (c & 31 & ~segment);
    int choices[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};

    in_range[lane] = (mode == UP ? choices[mode] >= limit : choices[mode] <= limit) ? ~0U : 0;
    sources[lane] = in_range[lane] ? choices[mode] : lane;
    missing |= (~(active & SIM_OPERAND(4)[lane]) >> sources[lane] & 1) << lane;
  }
  if (missing & active)
    sim_fault_in_lane(warp, instruction, sim_first_lane(missing & active), "missing lanes",
                      "it reads a lane that takes no part");
  FOR_LANES (lane)
    values[lane] = SIM_OPERAND(1)[sources[lane]];
  sim_plane_write(SIM_OPERAND(0), values, active);
  sim_plane_write(warp->planes[instruction->second_result], in_range, active);
}

#define SHUFFLE(name, mode)                                                              \
  static void shuffle_##name(SimWarp *warp, SimInstruction *instruction, guint32 active) \
  {                                                                                      \
    shuffle(warp, instruction, active, mode);                                            \
  }                                                                                      \
  SIM_FORM("shfl.sync." #name ".b32", 0, SIM_MEMBERS, shuffle_##name)

SHUFFLE(up, UP);
SHUFFLE(down, DOWN);
SHUFFLE(bfly, BUTTERFLY);
SHUFFLE(idx, INDEX);

#define VOTE(name, type, result)                                                      \
  static void vote_##name(SimWarp *warp, SimInstruction *instruction, guint32 active) \
  {                                                                                   \
    guint32 ayes = sim_true_lanes(SIM_OPERAND(1));                                    \
    SimPlane values;                                                                  \
                                                                                      \
    FOR_LANES (lane) {                                                                \
      guint32 voters = active & SIM_OPERAND(2)[lane], yes = ayes & voters;            \
                                                                                      \
      values[lane] = (result);                                                        \
    }                                                                                 \
    sim_plane_write(SIM_OPERAND(0), values, active);                                  \
  }                                                                                   \
  SIM_FORM("vote.sync." #name "." type, 0, SIM_MEMBERS, vote_##name)

VOTE(all, "pred", yes == voters ? ~0U : 0);
VOTE(any, "pred", yes ? ~0U : 0);
VOTE(uni, "pred", yes == voters || !yes ? ~0U : 0);
VOTE(ballot, "b32", yes);

static void
sync_warp(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  sim_shared_sync_warp();
}

SIM_FORM("bar.warp.sync", 0, SIM_MEMBERS, sync_warp);

/* D = A B + C, for A of 16 x @depth and B of @depth x 8. Each register holds an 8 x 8 tile, of
 * which lane 4g + t has elements 2t and 2t + 1 of row g (for B, of column g). A's tiles go down
 * first, then across. C and D have 4 @results, one for each of those elements, or 2 in fp16. Those
 * are rounded once for each instruction. */
G_ALWAYS_INLINE static inline void
multiply(SimWarp *warp, SimInstruction *instruction, int depth, float (*widen)(guint32),
         int results)
{
  int a_tiles = depth / 4, b_tiles = depth / 8, first_c = results + a_tiles + b_tiles;
  float tiles[6][2][SIM_LANES], b[16][8];
  union {
    SimEight rows[8];
    guint32 pairs[SIM_LANES][2];
  } sums[2];

  if (instruction->operands != first_c + results)
    sim_fault_in_lane(warp, instruction, 0, "unknown instruction", "wrong number of operands");
  for (int tile = 0; tile < a_tiles + b_tiles; tile++) {
    FOR_LANES (lane) {
      tiles[tile][0][lane] = widen(SIM_OPERAND(results + tile)[lane]);
      tiles[tile][1][lane] = widen(SIM_OPERAND(results + tile)[lane] >> 16);
    }
  }
  for (int tile = 0; tile < b_tiles; tile++)
    for (int odd = 0; odd < 2; odd++)
      for (int column = 0; column < 8; column++)
        for (int t = 0; t < 4; t++)
          b[8 * tile + 2 * t + odd][column] = tiles[a_tiles + tile][odd][4 * column + t];

  for (int half = 0; half < 2; half++) {
    FOR_LANES (lane) {
      for (int odd = 0; odd < 2; odd++)
        sums[half].pairs[lane][odd] =
          results == 4 ? SIM_OPERAND(first_c + 2 * half + odd)[lane]
                       : sim_bits(sim_from_f16(SIM_OPERAND(first_c + half)[lane] >> 16 * odd));
    }
#pragma GCC unroll 16
    for (int k = 0; k < depth; k++)
      for (int g = 0; g < 8; g++)
        sums[half].rows[g] +=
          tiles[k / 8 * 2 + half][k % 2][4 * g + k % 8 / 2] * *(SimEight *) b[k];
  }
  for (int i = 0; i < results; i++) {
    SimPlane values;

    FOR_LANES (lane)
      values[lane] = results == 4 ? sums[i / 2].pairs[lane][i % 2]
                                  : sim_to_f16(sim_float(sums[i].pairs[lane][0])) |
                                      sim_to_f16(sim_float(sums[i].pairs[lane][1])) << 16;
    memcpy(SIM_OPERAND(i), values, sizeof values);
  }
  warp->block->counters->mma++;
}

#define MMA(depth, type, bits, since)                                                          \
  static void mma_##type##_##depth##_##bits(SimWarp *warp, SimInstruction *instruction,        \
                                            guint32 active)                                    \
  {                                                                                            \
    multiply(warp, instruction, depth, sim_from_##type, (bits) / 8);                           \
  }                                                                                            \
  SIM_FORM("mma.sync.aligned.m16n8k" #depth ".row.col.f" #bits "." #type "." #type ".f" #bits, \
           since, SIM_ALIGNED, mma_##type##_##depth##_##bits)

MMA(8, f16, 16, 75);
MMA(8, f16, 32, 75);
MMA(8, bf16, 32, 80);
MMA(16, f16, 16, 80);
MMA(16, f16, 32, 80);
MMA(16, bf16, 32, 80);

/* Four signed bytes of each, multiplied and summed. */
static inline guint32
dot_bytes(guint32 a, guint32 b)
{
  int sum = 0;

  for (int shift = 0; shift < 32; shift += 8)
    sum += (gint8) (a >> shift) * (gint8) (b >> shift);
  return (guint32) sum;
}

/* The same in signed bytes, for A of @size x @size tiles. A tile is 8 x 16, and lane 4g + t has
 * elements 4t to 4t + 3 of its row g. Sums wrap around: no kernel comes near enough to
 * their limit for .satfinite to matter. */
G_ALWAYS_INLINE static inline void
multiply_bytes(SimWarp *warp, SimInstruction *instruction, int size)
{
  int first_a = 2 * size, first_b = first_a + size * size, first_c = first_b + size;
  SimPlane sums[4];

  if (instruction->operands != first_c + 2 * size)
    sim_fault_in_lane(warp, instruction, 0, "unknown instruction", "wrong number of operands");
  for (int i = 0; i < 2 * size; i++) {
    memcpy(sums[i], SIM_OPERAND(first_c + i), sizeof sums[i]);
    for (int k = 0; k < 4 * size; k++) {
      const guint32 *a = SIM_OPERAND(first_a + k / 4 * size + i / 2);
      const guint32 *b = SIM_OPERAND(first_b + k / 4);

      FOR_LANES (lane)
        sums[i][lane] += dot_bytes(a[lane / 4 * 4 + k % 4], b[4 * (lane % 4 * 2 + i % 2) + k % 4]);
    }
  }
  for (int i = 0; i < 2 * size; i++)
    memcpy(SIM_OPERAND(i), sums[i], sizeof sums[i]);
  warp->block->counters->mma++;
}

#define MMA_BYTES(shape, size, since)                                                            \
  static void mma_s8_##shape(SimWarp *warp, SimInstruction *instruction, guint32 active)         \
  {                                                                                              \
    multiply_bytes(warp, instruction, size);                                                     \
  }                                                                                              \
  SIM_FORM("mma.sync.aligned." #shape ".row.col(.satfinite)?.s32.s8.s8.s32(.satfinite)?", since, \
           SIM_ALIGNED, mma_s8_##shape)

MMA_BYTES(m8n8k16, 1, 75);
MMA_BYTES(m16n8k32, 2, 80);
