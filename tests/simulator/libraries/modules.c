/* The driver's calls for modules and launches. */
#include "libraries/context.h"

#include "ptx/ptx.h"

#define FATBIN_MAGIC 0xba55ed50
#define SHARED_WITHOUT_OPT_IN (48 * 1024)

typedef struct {
  guint32 magic;
  guint16 version, header_size;
  guint64 size;
} Fatbin;

typedef struct {
  guint16 kind, version;
  guint32 header_size;
  guint64 size;
  guint32 compressed_size, unknown;
  guint16 minor, major;
  guint32 capability;
} FatbinEntry;

enum { FATBIN_PTX = 1, FATBIN_CUBIN };

typedef struct {
  SimKernel *kernel;
  CUmodule module;
  int dynamic_limit; /* -1 until it is set */
} Function;

typedef struct {
  SimProgram *program;
  GHashTable *functions; /* SimKernel to CUfunction */
} Module;

typedef struct {
  SimWork work;
  CUmodule module;
  SimLaunch launch;
  guint8 parameters[];
} Launch;

/* The oldest driver that reads a version of PTX: 8.0 came with CUDA 12.0, and 9.0 with 13.0. */
static int
driver_for(int major, int minor)
{
  return (major + 4) * 1000 + (major == 8 && minor >= 6 ? minor + 1 : minor) * 10;
}

static CUresult
choose_ptx(const guint8 *image, const char **text, gsize *length)
{
  guint capability = sim_settings.model->capability;
  FatbinEntry entry, best = {0};
  gboolean has_cubin = FALSE;
  Fatbin fatbin;

  memcpy(&fatbin, image, sizeof fatbin);
  for (gsize at = 0; at < fatbin.size; at += entry.header_size + entry.size) {
    memcpy(&entry, image + fatbin.header_size + at, sizeof entry);
    if (entry.header_size < sizeof entry)
      return CUDA_ERROR_INVALID_IMAGE;
    if (entry.capability > capability)
      continue;
    has_cubin |= entry.kind == FATBIN_CUBIN && entry.capability / 10 == capability / 10;
    if (entry.kind == FATBIN_PTX && entry.capability > best.capability) {
      best = entry;
      *text = (const char *) image + fatbin.header_size + at + entry.header_size;
    }
  }
  if (best.capability == 0)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (best.compressed_size != 0)
    sim_fault("not simulated", "the fatbin is compressed");
  /* Machine code runs on any driver of its major release. PTX needs one as new as itself. */
  if (sim_settings.driver < driver_for(best.major, has_cubin ? 0 : best.minor))
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  *length = strnlen(*text, best.size);
  return CUDA_SUCCESS;
}

static void
free_module(gpointer data)
{
  g_autofree Module *module = data;

  g_hash_table_unref(module->functions);
}

CUresult
cuModuleLoadData(CUmodule *handle, const void *image)
{
  const guint32 magic = FATBIN_MAGIC;
  const char *text = image;
  gsize length = 0;

  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  SIM_REQUIRE(image != NULL);
  if (memcmp(image, &magic, sizeof magic) == 0) {
    if ((guintptr) image % 8 != 0)
      sim_fault("misaligned", "a fatbin must be aligned to 8 bytes");

    CUresult result = choose_ptx(image, &text, &length);
    if (result != CUDA_SUCCESS)
      return result;
  } else {
    length = strlen(text);
  }

  SimProgram *program = sim_program_get(text, length);
  if (!program)
    return CUDA_ERROR_INVALID_IMAGE;
  if (program->target > sim_settings.model->capability)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;

  Module module = {program, g_hash_table_new(NULL, NULL)};
  sim_count_allocation();
  *handle = sim_handle_new("module", g_memdup2(&module, sizeof module), free_module);
  return CUDA_SUCCESS;
}

CUresult
cuModuleUnload(CUmodule handle)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);

  const Module *module = sim_handle_get("module", handle);
  g_autoptr(GList) functions = g_hash_table_get_values(module->functions);
  for (const GList *link = functions; link; link = link->next)
    sim_handle_destroy("function", link->data);
  sim_handle_destroy("module", handle);
  return CUDA_SUCCESS;
}

CUresult
cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  const Module *module = sim_handle_get("module", module_handle);
  Function function = {g_hash_table_lookup(module->program->kernels, name), module_handle, -1};
  if (!function.kernel)
    return CUDA_ERROR_NOT_FOUND;
  if (!g_hash_table_contains(module->functions, function.kernel))
    g_hash_table_insert(module->functions, function.kernel,
                        sim_handle_new("function", g_memdup2(&function, sizeof function), g_free));
  *handle = g_hash_table_lookup(module->functions, function.kernel);
  return CUDA_SUCCESS;
}

CUresult
cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  Function *function = sim_handle_get("function", handle);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
    SIM_REQUIRE(value >= -1 && value <= 100);
    return CUDA_SUCCESS;
  }
  SIM_REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0);
  sim_kernel_parse(function->kernel, SIM_DECLARATIONS);
  if (value + function->kernel->shared_size > sim_settings.model->shared_opt_in)
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s cannot have %d bytes of dynamic shared memory",
                      function->kernel->name, value);
  function->dynamic_limit = value;
  return CUDA_SUCCESS;
}

/* The limit that @launch breaks, or NULL. */
static const char *
broken_limit(const Function *function, const SimLaunch *launch)
{
  const guint grid_limits[] = {G_MAXINT32, 65535, 65535}, block_limits[] = {1024, 1024, 64};
  const SimKernel *kernel = function->kernel;
  guint64 shared = (guint64) kernel->shared_size + launch->dynamic_size;

  for (int axis = 0; axis < 3; axis++) {
    if (launch->grid[axis] == 0 || launch->grid[axis] > grid_limits[axis])
      return "the size of the grid";
    if (launch->block[axis] == 0 || launch->block[axis] > block_limits[axis])
      return "the size of a block";
    if (kernel->required_block[0] && launch->block[axis] != kernel->required_block[axis])
      return "the block that it requires";
  }
  if (launch->block[0] * launch->block[1] * launch->block[2] > kernel->max_threads)
    return "the threads in a block";
  if (kernel->shared_size > SHARED_WITHOUT_OPT_IN || shared > sim_settings.model->shared_opt_in ||
      (function->dynamic_limit < 0 ? shared > (guint64) SHARED_WITHOUT_OPT_IN
                                   : launch->dynamic_size > (guint) function->dynamic_limit))
    return "shared memory";
  return kernel->parameter_size > sim_settings.model->parameter_bytes ? "parameters" : NULL;
}

static void
count_launch(SimWork *work)
{
  sim_counters.launches++;
  ((Launch *) work)->launch.kernel->counters->launches++;
}

static void
run_launch(SimWork *work, SimFootprint *footprint)
{
  Launch *launch = (Launch *) work;

  if (!sim_handle_is_live(launch->module))
    sim_fault("invalid handle", "the module of %s was unloaded before it ran", work->name);
  if (!sim_settings.counting)
    sim_execute(&launch->launch, launch->parameters, footprint);
}

gboolean
sim_work_is_launch(const SimWork *work)
{
  return work->run == run_launch;
}

CUresult
cuLaunchKernel(CUfunction handle, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
               unsigned int block_x, unsigned int block_y, unsigned int block_z,
               unsigned int dynamic_size, CUstream stream, void **parameters, void **extra)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  const Function *function = sim_handle_get("function", handle);
  SimKernel *kernel = function->kernel;
  SimLaunch shape = {kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_size};
  sim_kernel_parse(kernel, SIM_INSTRUCTIONS);
  SIM_REQUIRE(extra == NULL && (parameters != NULL || kernel->parameters->len == 0));

  const char *limit = broken_limit(function, &shape);
  if (limit)
    return sim_refuse(CUDA_ERROR_INVALID_VALUE,
                      "%s<<<(%u,%u,%u), (%u,%u,%u), %u>>> breaks the limit on %s", kernel->name,
                      grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_size, limit);

  gsize size = sizeof(Launch) + kernel->parameter_size;
  Launch *launch = g_malloc0(size);
  launch->work = (SimWork){size, kernel->name, .queued = count_launch, .run = run_launch};
  launch->module = function->module;
  launch->launch = shape;
  for (guint i = 0; i < kernel->parameters->len; i++) {
    SimRange place = g_array_index(kernel->parameters, SimRange, i);

    memcpy(launch->parameters + place.start, parameters[i], place.end - place.start);
  }
  sim_stream_submit(sim_stream_get(stream), &launch->work);
  return CUDA_SUCCESS;
}
