/* Preloaded into a program, this breaks its writes to the folder FAULT_FOLDER. The first write to a
 * file, each fsync and each rename count. FAULT_AT is the first to go wrong, from 1, and FAULT_KIND
 * is "once", "always" or "kill". While the file FAULT_WHILE exists, all go wrong. Each adds a line
 * to the file FAULT_LOG. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *
setting(const char *name)
{
  const char *value = getenv(name);
  return value != NULL ? value : "";
}

static bool
is_kind(const char *kind)
{
  return strcmp(setting("FAULT_KIND"), kind) == 0;
}

static void
log_call(const char *call, const char *path)
{
  int fd = open(setting("FAULT_LOG"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

  if (fd >= 0) {
    dprintf(fd, "%s %s\n", call, path);
    close(fd);
  }
}

static bool
goes_wrong(const char *call, const char *path)
{
  static _Atomic long counter;
  const char *folder = setting("FAULT_FOLDER");

  if (*folder == '\0' || strncmp(path, folder, strlen(folder)) != 0)
    return false;
  log_call(call, path);

  long count = ++counter, at = strtol(setting("FAULT_AT"), NULL, 10);
  return count == at || (at > 0 && count > at && is_kind("always")) ||
         access(setting("FAULT_WHILE"), F_OK) == 0;
}

static bool
goes_wrong_on(const char *call, int fd)
{
  char link[64], path[PATH_MAX] = "";

  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return readlink(link, path, sizeof path - 1) > 0 && goes_wrong(call, path);
}

static int
fail(void)
{
  if (is_kind("kill"))
    raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}

/* A write that goes wrong leaves half of its data behind. */
ssize_t
write(int fd, const void *buf, size_t n)
{
  bool is_first = (fcntl(fd, F_GETFL) & O_APPEND) != 0 || lseek(fd, 0, SEEK_CUR) == 0;

  if (!is_first || !goes_wrong_on("write", fd))
    return syscall(SYS_write, fd, buf, n);
  syscall(SYS_write, fd, buf, n / 2);
  return fail();
}

int
fsync(int fd)
{
  return goes_wrong_on("fsync", fd) ? fail() : 0; /* no test cuts the power */
}

int
rename(const char *old, const char *new)
{
  return goes_wrong("rename", new) ? fail() : renameat(AT_FDCWD, old, AT_FDCWD, new);
}
