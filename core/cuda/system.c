#include "cuda/system.h"

#include "base/file.h"
#include "build-config.h"

#include <dlfcn.h>
#include <glob.h>

#define OLDEST_GENERATION 75

typedef struct {
  const char *name;
  gsize offset;
} Symbol;

#define SYMBOL(name, ...) {#name, offsetof(GraftCudaApi, name)},

static const Symbol driver_symbols[] = {GRAFT_DRIVER_CALLS(SYMBOL){0}};
static const Symbol cublas_symbols[] = {GRAFT_CUBLAS_CALLS(SYMBOL)
                                          SYMBOL(cublasGetStatusString){0}};

static gboolean
resolve(GraftCudaApi *api, void *library, const Symbol *symbols)
{
  do {
    void *function = dlsym(library, symbols->name);

    if (function == NULL)
      return FALSE;
    memcpy((char *) api + symbols->offset, &function, sizeof function);
  } while ((++symbols)->name != NULL);
  return TRUE;
}

static char *
read_line(const char *folder, const char *name)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  char *text = NULL;

  return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

int
graft_cuda_count_installed_cards(void)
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

  /* Whoever hides the cards from CUDA has asked for the processor. */
  self->present = !hidden && graft_cuda_count_installed_cards() > 0;
  if (!self->present)
    return graft_refuse(error, _("No NVIDIA graphics card was found."));
  return graft_fail(
    error,
    _("An NVIDIA graphics card is installed, but its driver is not running. Install "
      "NVIDIA’s driver, version %d or newer, and restart the computer."),
    oldest_driver());
}

static unsigned
describe_card(const GraftCudaApi *api, int index, GraftCardInfo *card)
{
  int major = 0, minor = 0;
  size_t memory = 0;
  unsigned result = api->cuDeviceGet(&card->handle, index);

  if (result == 0)
    result = api->cuDeviceGetName(card->name, sizeof card->name - 1, card->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(&major, GRAFT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                       card->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(&minor, GRAFT_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                       card->handle);
  if (result == 0)
    result = api->cuDeviceGetAttribute(
      &card->processors, GRAFT_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card->handle);
  if (result == 0)
    result = api->cuDeviceTotalMem_v2(&memory, card->handle);
  card->generation = 10 * major + minor;
  card->memory = memory;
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
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  const GraftCudaApi *api = &self->api;
  int count = 0;

  if (library == NULL)
    return report_no_driver(self, error);
  self->present = TRUE;
  self->driver_release = read_line("/sys/module/nvidia", "version");
  if (!resolve(&self->api, library, driver_symbols))
    return report_old_driver(error);

  unsigned result = api->cuInit(0);
  if (result == 0)
    result = api->cuDriverGetVersion(&self->driver_version);
  if (result == 0)
    result = api->cuDeviceGetCount(&count);
  if (result == GRAFT_CUDA_ERROR_NO_DEVICE || result == GRAFT_CUDA_ERROR_STUB_LIBRARY ||
      (result == 0 && count == 0))
    return report_no_driver(self, error);

  while (result == 0 && self->n_cards < MIN(count, GRAFT_MAX_CARDS)) {
    result = describe_card(api, self->n_cards, &self->cards[self->n_cards]);
    self->n_cards += result == 0;
  }
  if (result != 0)
    return graft_fail(error,
                      _("NVIDIA’s driver does not start (%s). Restart the computer, and reinstall "
                        "the driver if that does not help."),
                      graft_cuda_describe_result(api, result));
  if (self->kernels_version == 0)
    return graft_fail(error, _("This build of Graft has no CUDA kernels. Install Graft’s package, "
                               "or build it again with nvcc from the CUDA toolkit on the PATH."));
  return self->driver_version / 1000 >= self->kernels_version / 1000 || report_old_driver(error);
}

static int
oldest_cublas(const GraftCardInfo *card)
{
  return card->generation >= 100 ? 12080 : 12000;
}

static gboolean
suits_all_cards(const GraftCudaSystem *self)
{
  for (int i = 0; i < self->n_cards; i++)
    if (self->cublas_version < oldest_cublas(&self->cards[i]))
      return FALSE;
  return TRUE;
}

/* Takes the library if it works, and is whether there is no need for a newer one. With an empty
 * @folder, the system's loader does the seeking. */
static gboolean
try_cublas(GraftCudaSystem *self, const char *folder, int major)
{
  g_autofree char *name = g_strdup_printf("libcublas.so.%d", major);
  g_autofree char *path = g_build_filename(folder, name, NULL);
  g_autofree char *helper_name = g_strdup_printf("libcublasLt.so.%d", major);
  g_autofree char *helper = g_build_filename(folder, helper_name, NULL);
  int minor = 0, patch = 0;
  Dl_info found;

  /* cuBLAS needs this second library, which the loader would not look for in the same folder. */
  if (*folder != '\0' && g_file_test(path, G_FILE_TEST_EXISTS))
    dlopen(helper, RTLD_NOW | RTLD_LOCAL);

  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  GraftCudaApi api = self->api;

  if (library == NULL && *folder != '\0' && g_file_test(path, G_FILE_TEST_EXISTS) &&
      self->rejection == NULL)
    self->rejection = g_utf8_make_valid(dlerror(), -1);
  if (library == NULL || !resolve(&api, library, cublas_symbols) ||
      api.cublasGetProperty(GRAFT_MINOR_VERSION, &minor) != 0 ||
      api.cublasGetProperty(GRAFT_PATCH_LEVEL, &patch) != 0 ||
      1000 * major + 10 * minor <= self->cublas_version)
    return FALSE;
  self->api = api;
  self->cublas_version = 1000 * major + 10 * minor;
  self->cublas_patch = patch;
  g_free(self->cublas_path);
  self->cublas_path =
    g_strdup(dladdr(dlsym(library, "cublasGetProperty"), &found) ? found.dli_fname : path);
  return suits_all_cards(self);
}

static gboolean
try_folder(GraftCudaSystem *self, const char *folder)
{
  return folder != NULL && ((self->driver_version >= 13000 && try_cublas(self, folder, 13)) ||
                            try_cublas(self, folder, 12));
}

/* CUDA_HOME's, or else those in the usual places. */
static gboolean
try_toolkits(GraftCudaSystem *self)
{
  const char *home = g_getenv("CUDA_HOME");
  g_autofree char *named = home != NULL ? g_build_filename(home, "lib64", NULL) : NULL;
  glob_t folders = {0};
  gboolean found = try_folder(self, named);

  if (home == NULL)
    glob("{/usr/local,/opt}/cuda*/lib64", GLOB_BRACE, NULL, &folders);
  for (gsize i = folders.gl_pathc; !found && i-- > 0;)
    found = try_folder(self, folders.gl_pathv[i]);
  globfree(&folders);
  return found;
}

static gboolean
open_cublas(GraftCudaSystem *self, const char *folder, GError **error)
{
  const char *wanted = self->driver_version >= 13000 ? _("12 or 13") : "12";

  const char *named = folder != NULL ? folder : g_getenv("GRAFT_CUDA_LIBRARIES");

  if (named != NULL && *named != '\0')
    try_folder(self, named);
  else if (!try_folder(self, ""))
    try_toolkits(self);
  if (self->cublas_version > 0)
    return TRUE;

  g_autofree char *reason =
    self->rejection != NULL ? g_strdup_printf(" (%s)", self->rejection) : g_strdup("");
  if (named != NULL && *named != '\0')
    return graft_refuse(
      error,
      _("“%s” holds no usable cuBLAS %s%s. Set %s to the folder that has libcublas.so and "
        "libcublasLt.so in that version."),
      named, wanted, reason, folder != NULL ? "--cuda-libraries" : "GRAFT_CUDA_LIBRARIES");
  return graft_fail(
    error,
    _("The graphics card needs NVIDIA’s cuBLAS library, version %s%s. Install your "
      "system’s libcublas package or the CUDA toolkit, or set --cuda-libraries to a "
      "folder that has it, such as the one in a PyTorch installation."),
    wanted, reason);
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
  g_free(system->rejection);
  g_free(system);
}

gboolean
graft_cuda_system_check_card(const GraftCudaSystem *system, int index, GError **error)
{
  if (index < system->n_cards && system->cards[index].generation < OLDEST_GENERATION)
    return graft_fail(error, _("The %s is too old for Graft, which needs an RTX 20 or newer."),
                      system->cards[index].name);
  if (system->problem != NULL) {
    g_propagate_error(error, g_error_copy(system->problem));
    return FALSE;
  }
  if (index >= system->n_cards)
    return graft_refuse(error, _("There is no cuda:%d. “graft-cli doctor” lists the cards."),
                        index);
  if (system->cublas_version < oldest_cublas(&system->cards[index]))
    return graft_fail(error, _("The %s needs cuBLAS 12.8 or newer, and “%s” is older. Update it."),
                      system->cards[index].name, system->cublas_path);
  return TRUE;
}
