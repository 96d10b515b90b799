/* PTX programs, and running their kernels. */
#pragma once

#include "device/stream.h"

typedef enum { SIM_NOTHING, SIM_DECLARATIONS, SIM_INSTRUCTIONS } SimParsed;

typedef struct {
  char *text;
  gsize length;
  const char *first_kernel;
  int target;          /* 80 for sm_80 */
  GHashTable *kernels; /* by name */
  GHashTable *tables;  /* the SimAllocation of each module-scope variable, by name */
} SimProgram;

typedef struct {
  SimProgram *program;
  char *name;
  const char *text; /* from its list of parameters on */
  SimKernelCounters *counters;
  SimParsed parsed;

  GArray *parameters; /* of SimRange */
  guint parameter_size, shared_size, local_size;
  guint max_threads, required_block[3];

  GArray *code;      /* of SimInstruction */
  GArray *constants; /* the planes at negative indices, last first */
  guint planes;
} SimKernel;

typedef struct {
  SimKernel *kernel;
  guint grid[3], block[3], dynamic_size;
} SimLaunch;

/* NULL if @text is not PTX. Programs last for ever, so loading one again costs no parsing. */
SimProgram *sim_program_get(const char *text, gsize length);
void sim_kernel_parse(SimKernel *kernel, SimParsed wanted);

void sim_execute(const SimLaunch *launch, guint8 *parameters, SimFootprint *footprint);
