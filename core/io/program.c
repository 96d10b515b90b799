/* GSubprocess would fork, which is slow in a process that maps a whole model, and upsets MPI. */
#include "io/program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_STDERR_BYTES 65536
#define POLL_MS 100 /* between looks for cancellation */

struct GraftProgram {
  pid_t pid; /* 0 once it has been waited for */
  int output, messages;
  GCancellable *cancellable;
};

/* In a process group of its own, so that Ctrl+C stops the run in good order and not the program in
 * the middle of its work. Gives an errno. */
static int
spawn(GraftProgram *self, const char *const *arguments, int output)
{
  g_auto(GStrv) environment = g_environ_unsetenv(g_get_environ(), "FFREPORT"); /* writes logs */
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t none;

  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, self->messages, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_init(&attributes);
  sigemptyset(&none); /* a job's thread has some blocked */
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  int result = posix_spawn(&self->pid, arguments[0], &files, &attributes, (char *const *) arguments,
                           environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return result;
}

GraftProgram *
graft_program_start(const char *const *arguments, GCancellable *cancellable, GError **error)
{
  g_autoptr(GraftProgram) self = g_new(GraftProgram, 1);
  int ends[2] = {-1, -1};

  *self = (GraftProgram){0, -1, memfd_create("stderr", MFD_CLOEXEC), cancellable};

  int failure =
    self->messages < 0 || pipe2(ends, O_CLOEXEC) != 0 ? errno : spawn(self, arguments, ends[1]);
  self->output = ends[0];
  if (ends[1] >= 0)
    close(ends[1]);
  if (failure == 0)
    return g_steal_pointer(&self);
  self->pid = 0;
  return graft_fail_null(error, _("Cannot run “%s”: %s"), arguments[0], g_strerror(failure));
}

static gboolean
wait_for_exit(GraftProgram *self)
{
  int status = -1;

  while (waitpid(self->pid, &status, 0) < 0 && errno == EINTR)
    continue;
  self->pid = 0;
  return status == 0;
}

void
graft_program_free(GraftProgram *self)
{
  if (self->pid > 0) {
    kill(self->pid, SIGKILL);
    wait_for_exit(self);
  }
  if (self->output >= 0)
    close(self->output);
  if (self->messages >= 0)
    close(self->messages);
  g_free(self);
}

gsize
graft_program_read(GraftProgram *self, void *buffer, gsize size)
{
  gsize done = 0;

  while (done < size && !g_cancellable_is_cancelled(self->cancellable)) {
    if (poll(&(struct pollfd){.fd = self->output, .events = POLLIN}, 1, POLL_MS) <= 0)
      continue;

    gssize count = read(self->output, (char *) buffer + done, size - done);
    if (count == 0 || (count < 0 && errno != EINTR))
      break;
    done += MAX(count, 0);
  }
  return done;
}

char *
graft_program_read_text(GraftProgram *self, gsize limit)
{
  g_autoptr(GString) text = g_string_new(NULL);
  char piece[16384];

  for (gsize count; (count = graft_program_read(self, piece, sizeof piece)) > 0;) {
    if (text->len + count > limit)
      return NULL;
    g_string_append_len(text, piece, (gssize) count);
  }
  return g_string_free(g_steal_pointer(&text), FALSE);
}

gboolean
graft_program_finish(GraftProgram *self, char **messages)
{
  char more;

  if (graft_program_read(self, &more, 1) > 0 || g_cancellable_is_cancelled(self->cancellable))
    kill(self->pid, SIGKILL);

  gboolean succeeded = wait_for_exit(self);
  if (messages != NULL) {
    g_autofree char *bytes = g_malloc(MAX_STDERR_BYTES);
    gssize count = pread(self->messages, bytes, MAX_STDERR_BYTES, 0);

    *messages = g_utf8_make_valid(bytes, MAX(count, 0));
  }
  return succeeded;
}
