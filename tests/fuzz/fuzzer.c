/* libFuzzer's entry point, for the target that GRAFT_FUZZ_TARGET names. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const guint8 *data, gsize size);

int
LLVMFuzzerTestOneInput(const guint8 *data, gsize size)
{
  static const FuzzTarget *target = fuzz_targets;

  for (; g_strcmp0(target->name, g_getenv("GRAFT_FUZZ_TARGET")) != 0; target++)
    g_assert_nonnull(target->name);
  g_assert_nonnull(target->name);
  fuzz_run(target, (const char *) data, size);
  return 0;
}
