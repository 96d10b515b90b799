#include "application.h"
#include "base/host.h"

int
main(int argc, char **argv)
{
  graft_host_init();
  g_set_application_name("Graft");

  g_autoptr(GApplication) application = graft_application_new();
  return g_application_run(application, argc, argv);
}
