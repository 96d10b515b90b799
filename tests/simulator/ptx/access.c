/* The instructions that touch memory. */
#include "ptx/shared.h"

/* Turns a float of any width into a finite one of the other sign and another size. */
#define SABOTAGE 0x80408040U

/* A warp's access to memory. */
typedef struct {
  guint size;
  guint32 in_space[SIM_GENERIC]; /* the lanes */
  guint64 address[SIM_LANES];    /* within the space */
  guint8 *data[SIM_LANES];
} Access;

static void
find_addresses(const SimWarp *warp, const SimInstruction *instruction, guint32 active, int operand,
               gint64 offset, SimSpace space, Access *restrict access)
{
  const SimPlane *base = &SIM_OPERAND(operand);
  gboolean wide = instruction->wide >> operand & 1 || instruction->operand[operand] < 0;
  guint64 kept_bits = wide ? G_MAXUINT64 : G_MAXUINT32;
  guint32 misaligned = 0, low_bits = access->size - 1;

  FOR_LANES (lane) {
    access->address[lane] = (((guint64) base[1][lane] << 32 | base[0][lane]) + offset) & kept_bits;
    misaligned |= (base[0][lane] + (guint32) offset) & low_bits ? sim_lane_bit(lane) : 0;
  }
  if (misaligned & active) {
    int lane = sim_first_lane(misaligned & active);

    sim_fault_in_lane(warp, instruction, lane, "misaligned", "%u bytes at %#" G_GINT64_MODIFIER "x",
                      access->size, access->address[lane]);
  }

  memset(access->in_space, 0, sizeof access->in_space);
  if (space != SIM_GENERIC) {
    access->in_space[space] = active;
    return;
  }
  FOR_LANES (lane) {
    guint64 window = access->address[lane] / SIM_WINDOW(1);

    space = window < SIM_GENERIC ? window : SIM_GLOBAL;
    access->address[lane] -= SIM_WINDOW(space);
    access->in_space[space] |= active & sim_lane_bit(lane);
  }
}

static guint8 *
find_global(const SimWarp *warp, SimInstruction *instruction, int lane, guint64 address, guint size)
{
  if (!instruction->allocation || !sim_allocation_holds(instruction->allocation, address, size))
    instruction->allocation = sim_memory_find(SIM_DEVICE, address, size);
  if (!instruction->allocation)
    sim_fault_in_lane(warp, instruction, lane, sim_memory_diagnose(address),
                      "%u bytes at %#" G_GINT64_MODIFIER "x", size, address);
  return instruction->allocation->data + (address - instruction->allocation->address);
}

static void
locate_global(const SimWarp *warp, SimInstruction *instruction, Access *access, gboolean writing)
{
  guint32 lanes = access->in_space[SIM_GLOBAL];
  SimFootprint *footprint = warp->block->footprint;
  int first = sim_first_lane(lanes);
  guint64 outside = 0;

  /* Nearly always the lanes share an allocation, and can be checked together. */
  find_global(warp, instruction, first, access->address[first], access->size);
  const SimAllocation home = *instruction->allocation;
  guint64 last = home.size - access->size;
  FOR_LANES (lane) {
    guint64 offset = access->address[lane] - home.address;

    access->data[lane] = home.data + offset;
    outside |= -(guint64) (offset > last) & sim_lane_bit(lane);
  }
  for (guint32 left = lanes & outside; left; left &= left - 1) {
    int lane = sim_first_lane(left);

    access->data[lane] = find_global(warp, instruction, lane, access->address[lane], access->size);
  }

  warp->block->counters->global_bytes += (guint64) __builtin_popcount(lanes) * access->size;
  for (guint32 left = footprint ? lanes : 0; left; left &= left - 1)
    sim_ranges_add(writing ? footprint->written : footprint->read,
                   access->address[sim_first_lane(left)], access->size);
}

/* Sets the data of the lanes in every space. Those in shared memory are not checked yet. */
static void
locate(const SimWarp *warp, SimInstruction *instruction, Access *access, gboolean writing)
{
  const SimKernel *kernel = warp->block->launch->kernel;

  if (access->in_space[SIM_GLOBAL])
    locate_global(warp, instruction, access, writing);
  for (guint32 left = access->in_space[SIM_SHARED]; left; left &= left - 1)
    access->data[sim_first_lane(left)] = sim_shared + access->address[sim_first_lane(left)];

  for (guint32 left = access->in_space[SIM_LOCAL] | access->in_space[SIM_PARAM]; left;
       left &= left - 1) {
    int lane = sim_first_lane(left);
    gboolean local = (access->in_space[SIM_LOCAL] & sim_lane_bit(lane)) != 0;
    guint64 at = access->address[lane], size = local ? kernel->local_size : kernel->parameter_size;

    if (at > size || at + access->size > size || (writing && !local))
      sim_fault_in_lane(warp, instruction, lane, "out of bounds",
                        "%s address %#" G_GINT64_MODIFIER "x", local ? "local" : "parameter", at);
    access->data[lane] = (local ? warp->local + lane * size : warp->block->parameters) + at;
  }
}

static inline guint32
read_element(const guint8 *data, int size, gboolean is_signed)
{
  if (size >= 4)
    return *(const guint32 *) data;
  if (size == 2)
    return is_signed ? (guint32) (*(const gint16 *) data) : *(const guint16 *) data;
  return is_signed && *data >= 0x80 ? *data | ~0xffU : *data;
}

/* Much of what a small kernel loads is a parameter, the same in every lane. */
static gboolean
load_parameter(SimWarp *warp, const SimInstruction *instruction, guint32 active)
{
  const SimOpcode *opcode = instruction->opcode;
  const guint32 *bases = SIM_OPERAND(opcode->count);
  guint32 base = bases[sim_first_lane(active)], different = 0, size = opcode->size * opcode->count;
  guint64 at = base + (guint32) instruction->offset[0];

  FOR_LANES (lane)
    different |= bases[lane] != base ? sim_lane_bit(lane) : 0;
  if (different & active || at & (size - 1) ||
      at + size > warp->block->launch->kernel->parameter_size)
    return FALSE;

  for (int i = 0; i < opcode->count; i++, at += opcode->size) {
    const guint8 *data = warp->block->parameters + at;
    guint32 low = read_element(data, opcode->size, opcode->is_signed);
    guint32 extension = opcode->is_signed ? (gint32) low >> 31 : 0;

    sim_plane_fill(SIM_OPERAND(i), low, active);
    if (instruction->wide >> i & 1)
      sim_plane_fill((&SIM_OPERAND(i))[1],
                     opcode->size == 8 ? read_element(data + 4, 4, FALSE) : extension, active);
  }
  return TRUE;
}

static void
load(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  static guint8 nothing[32];
  const SimOpcode opcode = *instruction->opcode;
  Access access;

  if (opcode.space == SIM_PARAM && load_parameter(warp, instruction, active))
    return;
  access.size = opcode.size * opcode.count;
  find_addresses(warp, instruction, active, opcode.count, instruction->offset[0], opcode.space,
                 &access);
  locate(warp, instruction, &access, FALSE);
  if (access.in_space[SIM_SHARED])
    sim_shared_use(warp, instruction, access.in_space[SIM_SHARED], access.address, access.size,
                   SIM_READ, NULL);
  for (guint32 left = ~active; left; left &= left - 1)
    access.data[sim_first_lane(left)] = nothing;

  for (int i = 0; i < opcode.count; i++) {
    SimPlane values;

    for (int plane = 0; plane <= (instruction->wide >> i & 1); plane++) {
      int at = i * opcode.size + plane * 4;

      if (plane == 1 && opcode.size < 8) {
        FOR_LANES (lane)
          values[lane] = opcode.is_signed ? (gint32) values[lane] >> 31 : 0;
      } else {
        FOR_LANES (lane)
          values[lane] = read_element(access.data[lane] + at, opcode.size, opcode.is_signed);
      }
      sim_plane_write((&SIM_OPERAND(i))[plane], values, active);
    }
  }
}

static inline void
write_element(guint8 *data, int size, guint32 value)
{
  if (size >= 4)
    *(guint32 *) data = value;
  else if (size == 2)
    *(guint16 *) data = value;
  else
    *data = value;
}

static void
store(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  const SimOpcode opcode = *instruction->opcode;
  _Alignas(4) guint8 staged[SIM_LANES][32];
  Access access;

  access.size = opcode.size * opcode.count;
  find_addresses(warp, instruction, active, 0, instruction->offset[0], opcode.space, &access);
  locate(warp, instruction, &access, TRUE);
  for (guint32 left = ~active | access.in_space[SIM_SHARED]; left; left &= left - 1)
    access.data[sim_first_lane(left)] = staged[sim_first_lane(left)];

  guint32 spoil = warp->block->sabotaged && access.in_space[SIM_GLOBAL] ? SABOTAGE : 0;
  for (int i = 0; i < opcode.count; i++) {
    for (int at = 0; at < opcode.size; at += 4) {
      const guint32 *values = (&SIM_OPERAND(1 + i))[at / 4];
      int offset = i * opcode.size + at;

      FOR_LANES (lane)
        write_element(access.data[lane] + offset, opcode.size, values[lane] ^ spoil);
    }
  }
  if (access.in_space[SIM_SHARED])
    sim_shared_use(warp, instruction, access.in_space[SIM_SHARED], access.address, access.size,
                   SIM_WRITE, staged);
}

/* Lanes and blocks run in turn here, so any order that a GPU may take is one of those. Only
 * integers are simulated: sums of floats would depend on that order. */
static void
update_atomically(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  const char *pattern = instruction->opcode->form->pattern;
  int address = g_str_has_prefix(pattern, "atom") ? 1 : 0;
  gboolean counts = strstr(pattern, ".inc") != NULL, maximises = strstr(pattern, ".max") != NULL;
  Access access = {.size = 4};
  SimPlane before = {0};

  find_addresses(warp, instruction, active, address, instruction->offset[0], SIM_GLOBAL, &access);
  locate(warp, instruction, &access, TRUE);
  for (guint32 left = active; left; left &= left - 1) {
    int lane = sim_first_lane(left);
    guint32 *word = (guint32 *) access.data[lane], value = SIM_OPERAND(address + 1)[lane];

    before[lane] = *word;
    if (counts)
      *word = *word >= value ? 0 : *word + 1;
    else if (maximises)
      *word = MAX(*word, value);
    else
      *word += value ^ (warp->block->sabotaged ? SABOTAGE : 0);
  }
  if (address > 0)
    sim_plane_write(SIM_OPERAND(0), before, active);
}

static void
fence(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
}

/* Eight lanes give the rows of each 8 x 8 matrix. Lane 4r + c gets elements 2c and 2c + 1 of row
 * r, or with .trans those of column r. */
static void
load_matrices(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  const SimOpcode *opcode = instruction->opcode;
  guint32 rows = SIM_ALL_LANES >> (SIM_LANES - 8 * opcode->count);
  Access access;

  access.size = 16;
  /* On Turing the lanes that give no row must still hold a valid address. */
  if (sim_settings.model->capability <= 75) {
    const SimLaunch *launch = warp->block->launch;

    find_addresses(warp, instruction, active, opcode->count, instruction->offset[0], opcode->space,
                   &access);
    FOR_LANES (lane)
      if (access.address[lane] - SIM_STATIC_SHARED >= launch->kernel->shared_size &&
          access.address[lane] - SIM_DYNAMIC_SHARED >= launch->dynamic_size)
        rows |= sim_lane_bit(lane);
  }
  find_addresses(warp, instruction, rows, opcode->count, instruction->offset[0], opcode->space,
                 &access);
  if (access.in_space[SIM_SHARED] != rows)
    sim_fault_in_lane(warp, instruction, 0, "out of bounds", "a row is not in shared memory");
  sim_shared_use(warp, instruction, rows, access.address, 16, SIM_READ_AS_WARP, NULL);

  for (int i = 0; i < opcode->count; i++) {
    guint16 matrix[8][8];
    SimPlane turned;

    for (int row = 0; row < 8; row++)
      memcpy(matrix[row], sim_shared + access.address[8 * i + row], sizeof matrix[row]);
    for (gsize pair = 0; opcode->transposed && pair < 4; pair++)
      for (gsize column = 0; column < 8; column++)
        turned[4 * column + pair] = matrix[2 * pair][column] | matrix[2 * pair + 1][column] << 16;
    memcpy(SIM_OPERAND(i), opcode->transposed ? (void *) turned : matrix, sizeof matrix);
  }
}

/* The bytes move at once, but touching them before the wait is a fault. */
static void
copy_later(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  SimFootprint *footprint = warp->block->footprint;
  guint8 values[SIM_LANES][32] = {0};
  guint32 sizes[SIM_LANES], reading = 0;
  Access from, to;

  from.size = to.size = SIM_OPERAND(2)[0];
  if (to.size != 16 &&
      (strstr(instruction->opcode->form->pattern, ".cg") || to.size % 4 != 0 || to.size - 4 > 4))
    sim_fault_in_lane(warp, instruction, 0, "unknown instruction", "a copy of %u bytes", to.size);
  FOR_LANES (lane) {
    if (instruction->operands < 4)
      sizes[lane] = from.size;
    else if (instruction->predicates >> 3 & 1)
      sizes[lane] = SIM_OPERAND(3)[lane] ? 0 : from.size;
    else
      sizes[lane] = SIM_OPERAND(3)[lane];
    reading |= sizes[lane] > 0 ? active & sim_lane_bit(lane) : 0;
  }
  find_addresses(warp, instruction, active, 0, instruction->offset[0], SIM_SHARED, &to);
  find_addresses(warp, instruction, active, 1, instruction->offset[1], SIM_GLOBAL, &from);

  for (; reading; reading &= reading - 1) {
    int lane = sim_first_lane(reading);

    if (sizes[lane] > from.size)
      sim_fault_in_lane(warp, instruction, lane, "out of bounds", "src-size is %u", sizes[lane]);
    memcpy(values[lane], find_global(warp, instruction, lane, from.address[lane], sizes[lane]),
           sizes[lane]);
    warp->block->counters->global_bytes += sizes[lane];
    if (footprint)
      sim_ranges_add(footprint->read, from.address[lane], sizes[lane]);
  }
  sim_shared_use(warp, instruction, active, to.address, to.size, SIM_WRITE_LATER, values);
}

static void
commit_copies(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  FOR_LANES (lane)
    warp->commits[lane] += active >> lane & 1;
}

static void
wait_for_copies(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  sim_shared_land(warp, active, instruction->operands > 0 ? (int) SIM_OPERAND(0)[0] : -1);
}

#define SHARED ".shared(::cta)?"
#define PREFETCH "(.L2::(64|128|256)B)?"
#define ELEMENTS "((.v[24])?.([bsu](8|16|32)|f32)|(.v2)?.[bsuf]64)"

SIM_FORM("ld(.volatile)?(.global|.const|.local|.param|" SHARED ")?(.c[agsv]|.lu)?(.nc)?"
         "(.L1::\\w+)?" PREFETCH ELEMENTS,
         0, SIM_MASKED, load);
SIM_FORM("ldu.global" ELEMENTS, 0, SIM_MASKED, load);
SIM_FORM("st(.volatile)?(.global|.local|" SHARED ")?(.w[bt]|.c[gs])?" ELEMENTS, 0, SIM_MASKED,
         store);
SIM_FORM("ldmatrix.sync.aligned(.m8n8.x[124](.trans)?|.x[124](.trans)?.m8n8)(" SHARED ")?.b16", 75,
         SIM_ALIGNED, load_matrices);
SIM_FORM("cp.async.ca" SHARED ".global" PREFETCH, 80, SIM_MASKED, copy_later);
SIM_FORM("cp.async.cg" SHARED ".global" PREFETCH, 80, SIM_MASKED, copy_later);
SIM_FORM("cp.async.commit_group", 80, SIM_MASKED, commit_copies);
SIM_FORM("cp.async.wait_(group|all)", 80, SIM_MASKED, wait_for_copies);
SIM_FORM("red.global.add.[su]32", 0, SIM_MASKED, update_atomically);
SIM_FORM("red.global.max.u32", 0, SIM_MASKED, update_atomically);
SIM_FORM("atom.global.inc.u32", 0, SIM_MASKED, update_atomically);
SIM_FORM("membar.gl", 0, SIM_MASKED, fence);
SIM_FORM("fence.(sc|acq_rel).gpu", 0, SIM_MASKED, fence);
