/* Finds and loads cuBLAS. A process can load only one copy of a major version, since the loader
 * gives every later copy the first one's libcublasLt. So copies are chosen among before that. */
#pragma once

#include <glib.h>

/* Versions are 1000 × major + 10 × minor. */
typedef struct {
  const char *folder; /* the only place to look, or NULL for all the usual ones */
  int newest_major;   /* that the driver runs */
  int wanted, needed; /* the oldest version for all of the GPUs, and for any of them */
} GraftCublasSearch;

typedef struct {
  void *handle; /* NULL if there is no copy of the needed version; it is never closed */
  char *path;   /* of the loaded copy, or else of the newest; NULL if none was found */
  int version, patch;
  char *rejection; /* why the first copy that could not be loaded failed, or NULL */
} GraftCublasLibrary;

GraftCublasLibrary graft_cublas_load(GraftCublasSearch search);

/* Where Graft keeps a copy of its own for this user. */
char *graft_cublas_own_folder(void);

/* Programs such as ComfyUI that the user has named. They are searched too, from now on. */
void graft_cublas_set_installations(const char *const *folders);
