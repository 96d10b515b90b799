#include "cuda/system.h"

#include "base/file.h"
#include "base/host.h"
#include "build-config.h"
#include "cuda/cublas-library.h"

#include <dlfcn.h>
#include <glob.h>

#define OLDEST_GENERATION 75
#define WSL_DRIVER "/usr/lib/wsl/lib/libcuda.so.1"

#define RESOLVE(name, ...) (self->api.name = dlsym(handle, #name)) != NULL &&

static char *
read_line(const char *folder, const char *name)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  char *text = NULL;

  return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

int
graft_cuda_count_installed_gpus(void)
{
  glob_t devices = {0};
  int count = 0;

  glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
  for (gsize i = 0; i < devices.gl_pathc; i++) {
    g_autofree char *vendor = read_line(devices.gl_pathv[i], "vendor");
    g_autofree char *class = read_line(devices.gl_pathv[i], "class");

    count += g_strcmp0(vendor, "0x10de") == 0 && class != NULL && g_str_has_prefix(class, "0x03");
  }
  globfree(&devices);
  return count;
}

const char *
graft_cuda_describe_result(const GraftCudaApi *api, unsigned result)
{
  const char *name = NULL;
  return api->cuGetErrorName(result, &name) == 0 && name != NULL ? name : "unknown error";
}

/* The first release of the driver that runs the kernels. */
static int
oldest_driver(void)
{
  return GRAFT_CUDA_VERSION >= 13000 ? 580 : 525;
}

static gboolean
report_no_driver(GraftCudaSystem *self, GError **error)
{
  const char *visible = g_getenv("CUDA_VISIBLE_DEVICES");
  gboolean hidden = visible != NULL && (*visible == '\0' || *visible == '-');

  /* Whoever hides the GPUs from CUDA has asked for the CPU. */
  if (!hidden && g_file_test(WSL_DRIVER, G_FILE_TEST_EXISTS)) {
    self->present = TRUE;
    return graft_fail(error,
                      _("Windows has NVIDIA’s driver, but WSL does not reach the GPU. Update "
                        "the driver in Windows, remove any Linux driver from WSL, and run "
                        "“wsl --shutdown”."));
  }
  self->present = !hidden && graft_cuda_count_installed_gpus() > 0;
  if (!self->present)
    return graft_refuse(error, _("No NVIDIA GPU was found."));
  return graft_fail(error,
                    _("An NVIDIA GPU is installed, but its driver is not running. Install "
                      "NVIDIA’s driver, version %d or newer, and restart the computer."),
                    oldest_driver());
}

static unsigned
describe_gpu(const GraftCudaApi *api, int index, GraftGpuInfo *gpu)
{
  int major = 0, minor = 0;
  size_t memory = 0;
  unsigned result = api->cuDeviceGet(&gpu->handle, index);

  if (result == 0)
    result = api->cuDeviceGetName(gpu->name, sizeof gpu->name - 1, gpu->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(&major, GRAFT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                       gpu->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(&minor, GRAFT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                       gpu->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(&gpu->multiprocessors,
                                       GRAFT_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->handle);
  if (result == 0)
    result = api->cuDeviceTotalMem_v2(&memory, gpu->handle);
  gpu->generation = 10 * major + minor;
  gpu->memory = memory;
  return result;
}

static gboolean
report_old_driver(GError **error)
{
  return graft_fail(error, _("NVIDIA’s driver is too old for Graft. Install version %d or newer."),
                    oldest_driver());
}

static gboolean
open_driver(GraftCudaSystem *self, GError **error)
{
  void *handle = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  const GraftCudaApi *api = &self->api;
  int count = 0;

  if (handle == NULL) /* not every distribution puts WSL's folder on the loader's path */
    handle = dlopen(WSL_DRIVER, RTLD_NOW | RTLD_LOCAL);
  if (handle == NULL)
    return report_no_driver(self, error);
  self->present = TRUE;
  self->driver_release = read_line("/sys/module/nvidia", "version");
  if (!(GRAFT_DRIVER_CALLS(RESOLVE) TRUE))
    return report_old_driver(error);

  unsigned result = api->cuInit(0);
  if (result == 0)
    result = api->cuDriverGetVersion(&self->driver_version);
  if (result == 0)
    result = api->cuDeviceGetCount(&count);
  if (result == GRAFT_CUDA_ERROR_NO_DEVICE || result == GRAFT_CUDA_ERROR_STUB_LIBRARY ||
      (result == 0 && count == 0))
    return report_no_driver(self, error);

  while (result == 0 && self->n_gpus < MIN(count, GRAFT_MAX_GPUS)) {
    result = describe_gpu(api, self->n_gpus, &self->gpus[self->n_gpus]);
    self->n_gpus += result == 0;
  }
  if (result != 0)
    return graft_fail(error,
                      _("NVIDIA’s driver does not start (%s). Restart the computer, and reinstall "
                        "the driver if that does not help."),
                      graft_cuda_describe_result(api, result));
  if (self->kernels_version == 0)
    return graft_fail(error, _("This build of Graft has no CUDA kernels. Install Graft’s package, "
                               "or build it with build-aux/run, which fetches a compiler."));
  return self->driver_version / 1000 >= self->kernels_version / 1000 || report_old_driver(error);
}

static int
oldest_cublas(const GraftGpuInfo *gpu)
{
  return gpu->generation >= 100 ? 12080 : 12000;
}

static gboolean
report_no_cublas(GraftCublasSearch search, const char *setting, const char *rejection,
                 GError **error)
{
  g_autofree char *reason = rejection != NULL ? g_strdup_printf(" (%s)", rejection) : g_strdup("");
  const char *versions = search.needed > 12000       ? _("12.8 or newer")
                         : search.newest_major >= 13 ? _("12 or 13")
                                                     : "12";

  if (search.folder != NULL)
    return graft_refuse_option(
      error, "cuda-libraries",
      _("“%s” holds no usable cuBLAS %s%s. Set %s to a folder that has libcublas.so "
        "and libcublasLt.so in that version, or leave it out."),
      search.folder, versions, reason, setting);
  return graft_fail(
    error,
    _("The GPU needs NVIDIA’s cuBLAS library, version %s%s. Run “graft-cli doctor "
      "--install” to download it, or set --cuda-libraries to the folder of a ComfyUI "
      "or PyTorch installation."),
    versions, reason);
}

static gboolean
open_cublas(GraftCudaSystem *self, const char *folder, GError **error)
{
  const char *named = folder != NULL ? folder : g_getenv("GRAFT_CUDA_LIBRARIES");
  GraftCublasSearch search = {named != NULL && *named != '\0' ? named : NULL,
                              self->driver_version / 1000, .needed = G_MAXINT};

  for (int i = 0; i < self->n_gpus; i++) {
    if (self->gpus[i].generation >= OLDEST_GENERATION) {
      search.wanted = MAX(search.wanted, oldest_cublas(&self->gpus[i]));
      search.needed = MIN(search.needed, oldest_cublas(&self->gpus[i]));
    }
  }
  gboolean has_usable_gpu = search.wanted > 0;
  if (!has_usable_gpu) /* doctor still names a copy */
    search.wanted = search.needed = 12000;

  GraftCublasLibrary library = graft_cublas_load(search);
  g_autofree char *rejection = library.rejection;
  void *handle = library.handle;

  self->lacks_cublas = has_usable_gpu && library.version < search.wanted;
  if (handle != NULL && GRAFT_CUBLAS_CALLS(RESOLVE) RESOLVE(cublasGetStatusString, ) TRUE) {
    self->cublas_version = library.version;
    self->cublas_patch = library.patch;
    self->cublas_path = library.path;
    return TRUE;
  }

  g_autofree char *path = library.path;
  g_autofree char *age = path != NULL
                           ? g_strdup_printf(_("“%s” is %d.%d"), path, library.version / 1000,
                                             library.version % 1000 / 10)
                           : NULL;
  return report_no_cublas(search, folder != NULL ? "--cuda-libraries" : "GRAFT_CUDA_LIBRARIES",
                          age != NULL ? age : rejection, error);
}

GraftCudaSystem *
graft_cuda_system_new(const char *folder)
{
  GraftCudaSystem *self = g_new0(GraftCudaSystem, 1);

  self->kernels_version = GRAFT_CUDA_VERSION;
  if (open_driver(self, &self->problem))
    open_cublas(self, folder, &self->problem);
  return self;
}

/* The libraries stay loaded: they run threads of their own. */
void
graft_cuda_system_free(GraftCudaSystem *system)
{
  g_clear_error(&system->problem);
  g_free(system->driver_release);
  g_free(system->cublas_path);
  g_free(system);
}

gboolean
graft_cuda_system_check_gpu(const GraftCudaSystem *system, int index, GError **error)
{
  if (index < system->n_gpus && system->gpus[index].generation < OLDEST_GENERATION)
    return graft_fail(error, _("The %s is too old for Graft, which needs an RTX 20 or newer."),
                      system->gpus[index].name);
  if (system->problem != NULL) {
    g_propagate_error(error, g_error_copy(system->problem));
    return FALSE;
  }
  if (index >= system->n_gpus)
    return graft_refuse_option(error, "device",
                               _("There is no cuda:%d. “graft-cli doctor” lists the GPUs."), index);
  if (system->cublas_version < oldest_cublas(&system->gpus[index]))
    return graft_fail(
      error,
      _("The %s needs cuBLAS 12.8 or newer, and “%s” is older. Run “graft-cli doctor "
        "--install”, and start Graft again."),
      system->gpus[index].name, system->cublas_path);
  return TRUE;
}
