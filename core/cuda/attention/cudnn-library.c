#include "cuda/attention/cudnn-plan.h"

#include <dlfcn.h>
#include <link.h>

#define LIBRARY "libcudnn.so.9"
#define LEAST_VERSION 91600 /* earlier ones need a mask for keys that do not fill a tile */

/* The folder of the cuBLAS that is loaded, or NULL. */
static char *
find_cublas(void)
{
  static const char *const names[] = {"libcublas.so.13", "libcublas.so.12"};

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
    void *cublas = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    struct link_map *map = NULL;

    if (cublas != NULL && dlinfo(cublas, RTLD_DI_LINKMAP, (void *) &map) == 0)
      return g_path_get_dirname(map->l_name);
  }
  return NULL;
}

/* A copy that came with cuBLAS suits it and the driver best. The toolkit and conda put the two side
 * by side, and pip gives each a folder. */
static void *
open_library(void)
{
  static const char *const places[] = {".", "../../cudnn/lib"};
  g_autofree char *cublas = find_cublas();
  void *handle = NULL;

  for (gsize i = 0; cublas != NULL && handle == NULL && i < G_N_ELEMENTS(places); i++) {
    g_autofree char *path = g_build_filename(cublas, places[i], LIBRARY, NULL);
    handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  return handle != NULL ? handle : dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
}

static gboolean
resolve(void *handle, const char *name, void *member)
{
  void *symbol = dlsym(handle, name);

  memcpy(member, &symbol, sizeof symbol);
  return symbol != NULL;
}

static void *
load(void *unused)
{
#define RESOLVE(name, ...) resolve(handle, #name, (void *) &api.name) &&
  static GraftCudnnApi api;
  void *handle = open_library();

  return handle != NULL && GRAFT_CUDNN_CALLS(RESOLVE) RESOLVE(cudnnGetVersion, )
                               RESOLVE(cudnnGetErrorString, ) api.cudnnGetVersion() >= LEAST_VERSION
           ? &api
           : NULL;
}

const GraftCudnnApi *
graft_cudnn_api(void)
{
  static GOnce once = G_ONCE_INIT;
  return g_once(&once, load, NULL);
}
