/* Preloaded on the simulated GPU, whose driver takes no memory of its own. HUNGRY_context=N hides N
 * MiB of the GPU from the start, and HUNGRY_ with a call's name does so at the first such call,
 * as a real driver or another program would. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static long taken;

static long
appetite(const char *name)
{
  const char *text = getenv(name);
  return text != NULL ? strtol(text, NULL, 10) * (1L << 20) : 0;
}

/* The arguments of all these calls are integers and pointers, of which GemmEx has the most. */
typedef long Word;
#define WORDS(T) \
  T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p, T q, T r, T s

#define CALLS(X)       \
  X(cuModuleLoadData)  \
  X(cuMemHostAlloc)    \
  X(cuEventCreate)     \
  X(cuStreamWaitEvent) \
  X(cuGraphUpload)     \
  X(cuGraphLaunch)     \
  X(cublasGemmEx)

#define WRAP(name)                                         \
  static unsigned (*real_##name)(WORDS(Word));             \
  static unsigned hungry_##name(WORDS(Word))               \
  {                                                        \
    static int calls;                                      \
    taken += calls++ == 0 ? appetite("HUNGRY_" #name) : 0; \
    return real_##name(WORDS());                           \
  }

CALLS(WRAP)

static unsigned (*real_cuMemGetInfo_v2)(size_t *, size_t *);

static unsigned
hungry_cuMemGetInfo_v2(size_t *spare, size_t *total)
{
  unsigned result = real_cuMemGetInfo_v2(spare, total);
  long left = (long) *spare - taken - appetite("HUNGRY_context");

  *spare = left > 0 ? left : 0;
  return result;
}

void *
dlsym(void *library,
      const char *symbol) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
  void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void *found = real(library, symbol);

#define INTERPOSE(name)                              \
  if (found != NULL && strcmp(symbol, #name) == 0) { \
    real_##name = found;                             \
    return hungry_##name;                            \
  }
  CALLS(INTERPOSE)
  INTERPOSE(cuMemGetInfo_v2)
  return found;
}
