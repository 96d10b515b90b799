#include "cuda/cublas-library.h"

#include "cuda/api.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROBE_SECONDS 120 /* a copy has most of a gigabyte, and may be on a slow disk */

/* Loading a library runs its code. So only the programs that people install are searched by name,
 * and never a downloads folder or a model's. */
#define PROGRAMS                                                 \
  "{ComfyUI*,comfyui,stable-diffusion-webui*,SwarmUI/dlbackend/" \
  "ComfyUI,OneTrainer,ai-toolkit,kohya_ss,"                      \
  "sd-scripts,musubi-tuner}"
#define PROGRAM_PARENTS "{~,~/comfy,~/Documents,/opt,/workspace}"
#define CONDAS "{~/.conda,~/anaconda3,~/miniconda3,~/miniforge3,~/micromamba,/opt/conda}"

static const char *const usual_environments[] = {PROGRAM_PARENTS "/" PROGRAMS, CONDAS "{,/envs/*}",
                                                 "{~/.local,~/.pyenv/versions/*,/usr/local}"};

#define NAME(name, ...) #name,

static const char *const calls[] = {GRAFT_CUBLAS_CALLS(NAME) "cublasGetStatusString"};

G_LOCK_DEFINE_STATIC(installations);
static GStrv installations;

typedef struct {
  int major;
  int version, patch;  /* 0 if it does not load */
  char text[PATH_MAX]; /* its real path, or why it does not load */
} Copy;

char *
graft_cublas_own_folder(void)
{
  return g_build_filename(g_get_user_data_dir(), "graft", "cublas", NULL);
}

void
graft_cublas_set_installations(const char *const *folders)
{
  G_LOCK(installations);
  g_strfreev(installations);
  installations = g_strdupv((char **) folders);
  G_UNLOCK(installations);
}

/* With an empty @folder, the system's loader does the seeking. */
static void *
open_copy(const char *folder, int major, Copy *copy)
{
  char path[PATH_MAX], helper[PATH_MAX];
  const char *slash = *folder != '\0' ? "/" : "";
  unsigned (*get_property)(unsigned, int *) = NULL;
  int minor = 0;
  Dl_info found;

  *copy = (Copy){.major = major};
  g_snprintf(path, sizeof path, "%s%slibcublas.so.%d", folder, slash, major);
  g_snprintf(helper, sizeof helper, "%s/libcublasLt.so.%d", folder, major);

  /* cuBLAS needs this second library, which the loader would not look for in the same folder. */
  if (*folder != '\0')
    dlopen(helper, RTLD_NOW | RTLD_LOCAL);

  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  for (gsize i = 0; i < G_N_ELEMENTS(calls); i++) {
    if (handle == NULL || dlsym(handle, calls[i]) == NULL) {
      g_strlcpy(copy->text, dlerror(), sizeof copy->text);
      return NULL;
    }
  }

  void *symbol = dlsym(handle, "cublasGetProperty");
  memcpy(&get_property, &symbol, sizeof symbol);
  if (get_property(GRAFT_MINOR_VERSION, &minor) == 0 &&
      get_property(GRAFT_PATCH_LEVEL, &copy->patch) == 0)
    copy->version = 1000 * major + 10 * minor;
  g_strlcpy(copy->text, dladdr(symbol, &found) ? found.dli_fname : path, sizeof copy->text);
  return handle;
}

/* The name of a copy from a Python package does not tell its version, so a child process asks
 * it. */
static Copy
probe_copy(const char *folder, int major)
{
  Copy copy = {.major = major};
  int ends[2];

  if (pipe2(ends, O_CLOEXEC) != 0)
    return copy;

  pid_t child = fork();
  if (child == 0) {
    alarm(PROBE_SECONDS);
    open_copy(folder, major, &copy);
    _exit(write(ends[1], &copy, sizeof copy) != sizeof copy);
  }
  close(ends[1]);
  if (child > 0)
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
  if (child < 0 || read(ends[0], &copy, sizeof copy) != sizeof copy)
    g_snprintf(copy.text, sizeof copy.text, "%s: %s", folder,
               g_strerror(child < 0 ? errno : ELIBBAD));
  close(ends[0]);
  return copy;
}

/* The last first, which is mostly the newest. */
static void
add_matches(GPtrArray *folders, const char *pattern)
{
  glob_t matches = {0};

  glob(pattern, GLOB_BRACE | GLOB_TILDE | GLOB_ONLYDIR, NULL, &matches);
  for (gsize i = matches.gl_pathc; i-- > 0;)
    g_ptr_array_add(folders, g_strdup(matches.gl_pathv[i]));
  globfree(&matches);
}

/* Where pip and conda put cuBLAS, below an environment or a program that has one. */
static void
add_environments(GPtrArray *folders, const char *pattern)
{
  g_autofree char *below = g_strconcat(
    pattern, "{,/venv,/.venv,/env}/lib{,/python3*/{site,dist}-packages/nvidia/{cublas,cu13}/lib}",
    NULL);

  add_matches(folders, below);
}

static void
add_environment(GPtrArray *folders, const char *path)
{
  g_autoptr(GString) pattern = g_string_new(NULL);

  for (; path != NULL && *path != '\0'; path++)
    g_string_append_printf(pattern, strchr("\\*?[]{},~", *path) != NULL ? "\\%c" : "%c", *path);
  if (pattern->len > 0)
    add_environments(folders, pattern->str);
}

static void
add_usual_folders(GPtrArray *folders)
{
  const char *toolkit = g_getenv("CUDA_HOME"), *listed = g_getenv("GRAFT_PYTHON_ENVIRONMENTS");
  g_autofree char *own = graft_cublas_own_folder();

  g_ptr_array_add(folders, g_strdup(""));
  if (toolkit != NULL)
    g_ptr_array_add(folders, g_build_filename(toolkit, "lib64", NULL));
  else
    add_matches(folders, "{/usr/local,/opt}/cuda*/lib64");
  g_ptr_array_add(folders, g_steal_pointer(&own));

  G_LOCK(installations);
  for (char **path = installations; path != NULL && *path != NULL; path++)
    add_environment(folders, *path);
  G_UNLOCK(installations);
  if (listed != NULL && *listed != '\0') {
    g_auto(GStrv) paths = g_strsplit(listed, ":", -1);

    for (char **path = paths; *path != NULL; path++)
      add_environment(folders, *path);
    return;
  }
  add_environment(folders, g_getenv("VIRTUAL_ENV"));
  add_environment(folders, g_getenv("CONDA_PREFIX"));
  for (gsize i = 0; i < G_N_ELEMENTS(usual_environments); i++)
    add_environments(folders, usual_environments[i]);
}

static gboolean
may_hold(const char *folder, int major)
{
  g_autofree char *path = g_strdup_printf("%s/libcublas.so.%d", folder, major);
  return *folder == '\0' || g_file_test(path, G_FILE_TEST_EXISTS);
}

/* The folder of the first copy that is as new as is wanted, or else of the newest, or NULL. */
static char *
choose_copy(GraftCublasSearch search, Copy *best, char **rejection)
{
  g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
  const char *chosen = NULL;

  if (search.folder != NULL) {
    g_ptr_array_add(folders, g_strdup(search.folder));
    add_environment(folders, search.folder);
  } else {
    add_usual_folders(folders);
  }
  for (guint i = 0; i < folders->len && best->version < search.wanted; i++) {
    const char *folder = folders->pdata[i];

    for (int major = MIN(search.newest_major, 13); major >= 12 && best->version < search.wanted;
         major--) {
      if (!may_hold(folder, major))
        continue;

      Copy copy = probe_copy(folder, major);
      if (copy.version > best->version) {
        *best = copy;
        chosen = folder;
      } else if (copy.version == 0 && *folder != '\0' && *rejection == NULL) {
        *rejection = g_utf8_make_valid(copy.text, -1);
      }
    }
  }
  return g_strdup(chosen);
}

GraftCublasLibrary
graft_cublas_load(GraftCublasSearch search)
{
  static GMutex mutex;
  static Copy loaded;
  static void *handle;
  G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
  GraftCublasLibrary library = {0};
  Copy copy = loaded;

  if (handle == NULL) {
    g_autofree char *folder = choose_copy(search, &copy, &library.rejection);

    if (folder != NULL && copy.version >= search.needed)
      handle = open_copy(folder, copy.major, &copy);
    if (handle != NULL)
      loaded = copy;
  }
  library.handle = handle;
  library.path = copy.version > 0 ? g_strdup(copy.text) : NULL;
  library.version = copy.version;
  library.patch = copy.patch;
  return library;
}
