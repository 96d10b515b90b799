/* The linker takes this for a test program that has no main() of its own. */
#include "support.h"

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  return g_test_run();
}
