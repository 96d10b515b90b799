/* The limits of control groups and Slurm, from files as the kernel writes them. */
#include "support.h"

#include "base/quota.h"

#define GIB (G_GUINT64_CONSTANT(1) << 30)

static void
put(const char *name, const char *text)
{
  g_free(test_write(name, text, -1));
}

TEST(a_limit_above_the_own_group_binds)
{
  g_autofree char *root = test_path(".");

  g_assert_cmpuint(graft_quota_memory(root), ==, G_MAXUINT64);
  put("proc/self/cgroup", "0::/system.slice/job_7/step_0\n");
  put("sys/fs/cgroup/system.slice/job_7/step_0/memory.max", "max\n");
  put("sys/fs/cgroup/system.slice/job_7/step_0/cpu.max", "max 100000\n");
  g_assert_cmpuint(graft_quota_memory(root), ==, G_MAXUINT64);
  g_assert_cmpint(graft_quota_cpu_count(root), ==, G_MAXINT);

  put("sys/fs/cgroup/system.slice/job_7/memory.max", "17179869184\n");
  put("sys/fs/cgroup/system.slice/job_7/memory.stat",
      "anon 1073741824\nfile 9000000000\nshmem 2147483648\n");
  put("sys/fs/cgroup/system.slice/cpu.max", "250000 100000\n");
  g_assert_cmpuint(graft_quota_memory(root), ==, 13 * GIB);
  g_assert_cmpint(graft_quota_cpu_count(root), ==, 3);
  put("sys/fs/cgroup/memory.high", "4294967296\n");
  g_assert_cmpuint(graft_quota_memory(root), ==, 4 * GIB);
}

TEST(version_1)
{
  g_autofree char *root = test_path(".");

  put("proc/self/cgroup",
      "7:cpuset:/\n5:memory:/slurm/uid_1/job_7\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  put("sys/fs/cgroup/memory/slurm/uid_1/job_7/memory.limit_in_bytes", "8589934592\n");
  put("sys/fs/cgroup/memory/slurm/uid_1/job_7/memory.stat",
      "cache 5\nrss 7\nshmem 0\ninactive_anon 999\ntotal_rss 1073741824\ntotal_active_anon 999\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  g_assert_cmpuint(graft_quota_memory(root), ==, 7 * GIB);
  g_assert_cmpint(graft_quota_cpu_count(root), ==, G_MAXINT);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  g_assert_cmpint(graft_quota_cpu_count(root), ==, 4);
}

TEST(slurm_without_control_groups)
{
  g_autofree char *root = test_path(".");

  put("proc/self/status", "VmRSS:\t 9000000 kB\nRssAnon:\t 1048576 kB\n");
  g_setenv("SLURM_MEM_PER_CPU", "2048", TRUE);
  g_setenv("SLURM_CPUS_ON_NODE", "4", TRUE);
  g_assert_cmpuint(graft_quota_memory(root), ==, 7 * GIB);
  g_setenv("SLURM_MEM_PER_NODE", "32768", TRUE);
  g_assert_cmpuint(graft_quota_memory(root), ==, 31 * GIB);
}

int
main(int argc, char **argv)
{
  g_unsetenv("SLURM_MEM_PER_NODE");
  g_unsetenv("SLURM_MEM_PER_CPU");
  test_init(&argc, &argv);
  return g_test_run();
}
