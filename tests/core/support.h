#pragma once

#include "cpu/cpu.h"
#include "graph/ops.h"
#include "plan/op-check.h"

/* Defines the test /AREA/NAME in test-AREA.c, with dashes for underscores. The body follows. Tests
 * run in the order of their file, which needs a main() only if it has more to do than main.c. */
#define TEST(name)                                                     \
  static void test_##name(void);                                       \
  __attribute__((constructor)) static void register_##name(void)       \
  {                                                                    \
    static TestEntry entry = {__FILE__, #name, __LINE__, test_##name}; \
    test_register(&entry);                                             \
  }                                                                    \
  static void test_##name(void)

typedef struct {
  const char *file, *name;
  int line;
  GTestFunc run;
} TestEntry;

void test_register(TestEntry *entry);

/* g_test_init(), with those tests and a home folder that is removed when the program ends. */
void test_init(int *argc, char ***argv);

/* A path in a folder of the current test's own. Its parents exist. */
char *test_path(const char *name);
char *test_write(const char *name, const void *data, gssize size);

void test_fill(float *values, gint64 count, double mean, double deviation);

/* The norm of the difference over the norm of the reference. */
double test_relative_error(const float *actual, const double *reference, gint64 count);

/* The CPU, but every kernel finds NaNs in its scratch and results, and one that writes past them
 * fails the test. */
GraftBackend *test_strict_backend_new(int threads);

/* Every operation, with ragged edges and real head sizes. The list ends with {0}. */
extern const GraftOpCheckCase test_cases[];

/* The forward nodes of @graph by the plainest loops, in double precision. @values has an array for
 * each tensor, by id, and those of the computed tensors are overwritten. */
void reference_run(const GraftGraph *graph, double *const *values);
