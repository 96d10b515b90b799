#include "base/quota.h"

guint64
graft_read_kernel_number(const char *path, const char *label)
{
  g_autofree char *text = NULL;
  const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;

  while (at != NULL && at > text && at[-1] == '_') /* "inactive_anon" is not "anon" */
    at = strstr(at + 1, label);

  gint64 number = at != NULL ? g_ascii_strtoll(at + strlen(label), NULL, 10) : 0;

  return MAX(number, 0); /* no limit is "max" or −1 */
}

static guint64
read_number(const char *folder, const char *name, const char *label)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  return graft_read_kernel_number(path, label);
}

/* The folders of this process's groups for @controller, and of all groups above them: a limit
 * anywhere binds. A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH", and version 2 names no
 * controllers. In a container only the last of these folders may exist, and it is the own group. */
static GStrv
list_groups(const char *root, const char *controller)
{
  g_autofree char *path = g_build_filename(root, "proc/self/cgroup", NULL), *text = NULL;
  g_auto(GStrv) lines =
    g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);
  g_autoptr(GStrvBuilder) folders = g_strv_builder_new();

  for (char **line = lines; *line != NULL; line++) {
    g_auto(GStrv) fields = g_strsplit(*line, ":", 3);

    if (g_strv_length(fields) < 3)
      continue;

    g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
    if (*controllers != NULL && !g_strv_contains((const char *const *) controllers, controller))
      continue;
    for (char *slash = fields[2]; slash != NULL;) {
      g_autofree char *folder = g_build_filename(root, "sys/fs/cgroup", fields[1], fields[2], NULL);

      g_strv_builder_add(folders, folder);
      slash = strcmp(fields[2], "/") != 0 ? strrchr(fields[2], '/') : NULL;
      if (slash != NULL)
        *slash = '\0';
    }
  }
  return g_strv_builder_end(folders);
}

static guint64
room_under(guint64 limit, guint64 used)
{
  return limit > 0 ? limit - MIN(used, limit) : G_MAXUINT64;
}

static guint64
slurm_number(const char *name)
{
  const char *text = g_getenv(name);
  return text != NULL ? g_ascii_strtoull(text, NULL, 10) : 0;
}

/* Some clusters make no control groups, and instead end a job that they see above its share. */
static guint64
slurm_room(const char *root)
{
  guint64 mib = slurm_number("SLURM_MEM_PER_NODE");

  if (mib == 0)
    mib = slurm_number("SLURM_MEM_PER_CPU") * slurm_number("SLURM_CPUS_ON_NODE");
  return room_under(mib << 20, read_number(root, "proc/self/status", "RssAnon:") << 10);
}

/* The cache of files is not counted as used, since the kernel can take it back. Above memory.high
 * a group is not killed, but slowed almost to a halt. */
guint64
graft_quota_memory(const char *root)
{
  static const char *const limits[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
  static const char *const uses[] = {"anon ", "shmem ", "total_rss "};
  g_auto(GStrv) groups = list_groups(root, "memory");
  guint64 room = slurm_room(root);

  for (char **group = groups; *group != NULL; group++) {
    guint64 used = 0;

    for (gsize i = 0; i < G_N_ELEMENTS(uses); i++)
      used += read_number(*group, "memory.stat", uses[i]);
    for (gsize i = 0; i < G_N_ELEMENTS(limits); i++) {
      guint64 here = room_under(read_number(*group, limits[i], ""), used);
      room = MIN(room, here);
    }
  }
  return room;
}

int
graft_quota_cpu_count(const char *root)
{
  g_auto(GStrv) groups = list_groups(root, "cpu");
  guint64 count = G_MAXINT;

  for (char **group = groups; *group != NULL; group++) {
    guint64 quota =
      read_number(*group, "cpu.max", "") + read_number(*group, "cpu.cfs_quota_us", "");
    guint64 period =
      read_number(*group, "cpu.max", " ") + read_number(*group, "cpu.cfs_period_us", "");

    if (quota > 0 && period > 0)
      count = MIN(count, (quota + period - 1) / period);
  }
  return (int) count;
}
