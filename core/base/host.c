#include "base/host.h"

#include "base/file.h"
#include "base/quota.h"
#include "build-config.h"

#include <glib/gi18n.h>
#include <locale.h>
#include <sched.h>
#include <sys/statvfs.h>

/* The first of two places beside the program's folder that exists, or else @configured. */
static char *
find_near_program(const char *built, const char *installed, const char *configured)
{
  g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
  const char *places[] = {built, installed};

  for (gsize i = 0; program != NULL && i < G_N_ELEMENTS(places); i++) {
    g_autofree char *path = g_build_filename(program, "..", "..", places[i], NULL);
    g_autofree char *canonical = g_canonicalize_filename(path, NULL);

    if (g_file_test(canonical, G_FILE_TEST_EXISTS))
      return g_steal_pointer(&canonical);
  }
  return g_strdup(configured);
}

void
graft_host_init(void)
{
  g_autofree char *translations = find_near_program("po", "share/locale", GRAFT_LOCALE_DIR);

  setlocale(LC_ALL, "");
  bindtextdomain(GETTEXT_PACKAGE, translations);
  bind_textdomain_codeset(GETTEXT_PACKAGE, "UTF-8");
  textdomain(GETTEXT_PACKAGE);
}

char *
graft_host_data_path(const char *name)
{
  g_autofree char *built = g_build_filename("data", name, NULL);
  g_autofree char *installed = g_build_filename("share", "graft", name, NULL);
  g_autofree char *configured = g_build_filename(GRAFT_DATA_DIR, name, NULL);

  return find_near_program(built, installed, configured);
}

int
graft_host_cpu_count(void)
{
  cpu_set_t allowed;
  int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                  : (int) g_get_num_processors();
  int quota = graft_quota_cpu_count("/");

  return CLAMP(quota, 1, MAX(count, 1));
}

guint64
graft_host_free_memory(void)
{
  guint64 available = graft_read_kernel_number("/proc/meminfo", "MemAvailable:") * 1024;
  guint64 quota = graft_quota_memory("/");

  return available > 0 ? MIN(available, quota) : quota;
}

gboolean
graft_host_is_wsl(void)
{
  g_autofree char *release = NULL;

  return g_file_get_contents("/proc/sys/kernel/osrelease", &release, NULL, NULL) &&
         strstr(release, "microsoft") != NULL;
}

guint64
graft_host_resident_memory(void)
{
  return graft_read_kernel_number("/proc/self/status", "VmRSS:") * 1024;
}

guint64
graft_host_free_disk(const char *path)
{
  g_autofree char *place = graft_path_absolute(path, NULL);
  struct statvfs disk;

  while (statvfs(place, &disk) != 0) {
    char *slash = strrchr(place, '/');

    if (slash == place)
      return G_MAXUINT64;
    *slash = '\0';
  }
  return disk.f_blocks > 0 ? (guint64) disk.f_bavail * disk.f_frsize : G_MAXUINT64;
}
