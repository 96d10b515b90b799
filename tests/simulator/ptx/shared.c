/* Between two barriers the warps run one after another, so the time of an access says whose it
 * was. Each byte keeps a stamp, a time and a lane, of its last write and of its reads. Time only
 * goes forward, so a new block need not clear them. */
#include "ptx/shared.h"

#define TICK 64U
#define SEVERAL_LANES 32U
#define IN_FLIGHT G_MAXUINT32
#define BANKS 32U

/* GCC would unroll these short loops before it could vectorise them. */
#define VECTORISE _Pragma("GCC unroll 1")

typedef struct {
  guint32 address, size, lane, group;
} Copy;

/* Before @barrier: ordered. From there to @turn: another warp's. From there to @now: this warp's,
 * and ordered. From @now on: this warp's since it last synchronised. */
typedef struct {
  guint32 barrier, turn, now;
} Times;

guint8 sim_shared[SIM_SHARED_END];

static guint32 last_write[SIM_SHARED_END], last_read[SIM_SHARED_END];
static Times times;

void
sim_shared_begin_block(const SimLaunch *launch)
{
  if (times.now > G_MAXUINT32 / 2) {
    memset(last_write, 0, sizeof last_write);
    memset(last_read, 0, sizeof last_read);
    times.now = 0;
  }
  memset(sim_shared + SIM_STATIC_SHARED, SIM_POISON, launch->kernel->shared_size);
  memset(sim_shared + SIM_DYNAMIC_SHARED, SIM_POISON, launch->dynamic_size);
  sim_shared_pass_barrier();
}

void
sim_shared_pass_barrier(void)
{
  times.barrier = times.now += TICK;
}

void
sim_shared_switch_warp(void)
{
  times.turn = times.now + TICK;
  times.now = times.turn + TICK;
}

void
sim_shared_sync_warp(void)
{
  times.now += TICK;
}

static inline guint32
is_foreign(guint32 stamp, Times when)
{
  return stamp - when.barrier < when.turn - when.barrier;
}

static inline guint32
races(guint32 stamp, Times when, guint32 mine)
{
  return is_foreign(stamp, when) | ((stamp >= when.now) & (stamp != mine));
}

/* Whether the access races. @size is a constant wherever this is inlined. */
G_ALWAYS_INLINE static inline gboolean
stamp_bytes(gsize address, guint size, guint32 lane, SimUse use, gboolean same_value)
{
  guint32 *writes = last_write + address, *reads = last_read + address;
  const Times when = times;
  guint32 mine = when.now + lane, raced = 0;

  if (use >= SIM_WRITE) {
    /* Threads that store the same value do not race with each other. */
    VECTORISE
    for (guint i = 0; i < size; i++)
      raced |= races(reads[i], when, mine) | (writes[i] == IN_FLIGHT) |
               (races(writes[i], when, mine) & !same_value);
    if (raced)
      return TRUE;
    for (guint i = 0; i < size; i++)
      writes[i] = use == SIM_WRITE ? mine : IN_FLIGHT;
    return FALSE;
  }

  VECTORISE
  for (guint i = 0; i < size; i++) {
    guint32 old = reads[i];
    guint32 by_lane = ((old >= when.now) & (old != mine)) ? when.now + SEVERAL_LANES : mine;
    guint32 stamp = use == SIM_READ ? by_lane : MAX(old, when.turn);

    raced |= races(writes[i], when, use == SIM_READ ? mine : 0);
    reads[i] = is_foreign(old, when) ? old : stamp;
  }
  return raced != 0;
}

G_NORETURN static void
report_race(const SimWarp *warp, const SimInstruction *instruction, int lane, guint address,
            guint size, SimUse use)
{
  guint32 mine = use == SIM_READ_AS_WARP ? 0 : times.now + lane, other = 0;
  gboolean was_read = FALSE;

  for (guint at = address; !other && at < address + size; at++) {
    was_read = use >= SIM_WRITE && races(last_read[at], times, mine);
    if (was_read || races(last_write[at], times, mine))
      other = was_read ? last_read[at] : last_write[at];
  }
  if (other == IN_FLIGHT)
    sim_fault_in_lane(warp, instruction, lane, "missing cp.async wait",
                      "a copy to shared address %#x is still in flight", address);
  sim_fault_in_lane(
    warp, instruction, lane, "shared-memory race", "shared address %#x was %s by another %s",
    address, was_read ? "read" : "written",
    is_foreign(other, times) ? "warp since the last barrier" : "lane since the last __syncwarp");
}

/* The passes beyond the fewest possible. Each phase serves as many lanes as fill the banks once,
 * and takes as many passes as one bank has different words to give. */
G_ALWAYS_INLINE static inline guint
count_conflicts(const guint64 *addresses, guint32 active, guint size)
{
  guint unit = MAX(size, 4), per_phase = BANKS * 4 / unit, excess = 0;

  for (guint first = 0; first < SIM_LANES; first += per_phase) {
    guint32 wanted[BANKS][SIM_LANES];
    guint8 depth[BANKS] = {0};
    guint32 banks = 0, passes = 1;

    for (guint lane = first; lane < first + per_phase; lane++)
      banks |= (active >> lane & 1) << addresses[lane] / unit % per_phase;
    if ((guint) __builtin_popcount(banks) == per_phase)
      continue;
    for (guint lane = first; lane < first + per_phase; lane++) {
      guint32 word = addresses[lane] / unit, bank = word % per_phase, i = 0;

      if (!(active & sim_lane_bit((int) lane)))
        continue;
      while (i < depth[bank] && wanted[bank][i] != word)
        i++;
      if (i == depth[bank])
        wanted[bank][depth[bank]++] = word;
      passes = MAX(passes, depth[bank]);
    }
    excess += passes - 1;
  }
  return excess;
}

G_ALWAYS_INLINE static inline void
use_bytes(SimWarp *warp, const SimInstruction *instruction, guint32 active,
          const guint64 *addresses, guint size, SimUse use, guint8 (*values)[32])
{
  const SimLaunch *launch = warp->block->launch;
  guint64 static_size = launch->kernel->shared_size, dynamic_size = launch->dynamic_size;

  for (guint32 left = active; left; left &= left - 1) {
    int lane = sim_first_lane(left);
    guint64 at = addresses[lane];

    if (at >= SIM_SHARED_END || at < SIM_STATIC_SHARED ||
        at + size > (at < SIM_DYNAMIC_SHARED ? SIM_STATIC_SHARED + static_size
                                             : SIM_DYNAMIC_SHARED + dynamic_size))
      sim_fault_in_lane(warp, instruction, lane, "out of bounds",
                        "shared address %#" G_GINT64_MODIFIER
                        "x, with %u static bytes at %#x and %u dynamic at %#x",
                        at, (guint) static_size, SIM_STATIC_SHARED, (guint) dynamic_size,
                        SIM_DYNAMIC_SHARED);
    if (stamp_bytes(at, size, lane, use,
                    use == SIM_WRITE && memcmp(sim_shared + at, values[lane], size) == 0))
      report_race(warp, instruction, lane, at, size, use);
    if (use >= SIM_WRITE)
      memcpy(sim_shared + at, values[lane], size);
    if (use == SIM_WRITE_LATER) {
      if (!warp->copies)
        warp->copies = g_array_new(FALSE, FALSE, sizeof(Copy));
      g_array_append_vals(warp->copies, &(Copy){at, size, lane, warp->commits[lane]}, 1);
    }
  }
  warp->block->counters->bank_conflicts += count_conflicts(addresses, active, size);
}

void
sim_shared_use(SimWarp *warp, const SimInstruction *instruction, guint32 active,
               const guint64 *addresses, guint size, SimUse use, guint8 (*values)[32])
{
  if (size == 16 && use == SIM_READ_AS_WARP)
    use_bytes(warp, instruction, active, addresses, 16, SIM_READ_AS_WARP, values);
  else if (size == 16 && use >= SIM_WRITE)
    use_bytes(warp, instruction, active, addresses, 16, use, values);
  else if (size == 4)
    use_bytes(warp, instruction, active, addresses, 4, use, values);
  else
    use_bytes(warp, instruction, active, addresses, size, use, values);
}

void
sim_shared_land(SimWarp *warp, guint32 active, int groups)
{
  guint kept = 0;

  if (!warp->copies || warp->copies->len == 0)
    return;
  for (guint i = 0; i < warp->copies->len; i++) {
    Copy copy = g_array_index(warp->copies, Copy, i);

    if (active & sim_lane_bit((int) copy.lane) &&
        (int) (warp->commits[copy.lane] - copy.group) > groups) {
      guint32 stamp = times.now + copy.lane;

      for (gsize at = 0; at < copy.size; at++)
        last_write[copy.address + at] = stamp;
    } else {
      g_array_index(warp->copies, Copy, kept++) = copy;
    }
  }
  g_array_set_size(warp->copies, kept);
}
