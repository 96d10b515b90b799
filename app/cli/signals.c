/* Signals during a job. The first of those that ask the program to end only stops the job, which
 * then saves a checkpoint. The others end it at once, but not without a last event. */
#include "cli.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAILED(message) "{\"event\":\"failed\",\"message\":\"" message "\"}\n"
#define LOST_FILE                                                                              \
  "A file was changed, or its disk went away, while it was in use. Put it back, and continue " \
  "with --resume."

static const int fatal[] = {SIGABRT, SIGFPE,  SIGILL,  SIGQUIT, SIGSEGV,
                            SIGTRAP, SIGUSR1, SIGUSR2, SIGXCPU};

static volatile sig_atomic_t requests[NSIG], owes_event;
static struct sigaction previous[NSIG];

static void
write_text(int fd, const char *text)
{
  (void) !write(fd, text, strlen(text));
}

static void
send_last_event(const char *line)
{
  if (owes_event) {
    owes_event = FALSE;
    write_text(STDOUT_FILENO, line);
    close(STDOUT_FILENO); /* so that it stays the last */
  }
}

static void
on_fatal(int number)
{
  send_last_event(
    FAILED("A signal ended the program. Continue from the last checkpoint with --resume."));
  sigaction(number, &previous[number], NULL);
  raise(number);
}

static void
on_request(int number)
{
  if (requests[number] && number != SIGHUP)
    on_fatal(number);
  requests[number] = TRUE;
}

static void
on_bus_error(int number)
{
  send_last_event(FAILED(LOST_FILE));
  write_text(STDERR_FILENO, "\ngraft-cli: " LOST_FILE "\n");
  _exit(EXIT_FAILURE);
}

static void
handle(int number, void (*handler)(int), struct sigaction *before)
{
  sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, before);
}

/* As SIGHUP is under nohup. */
static gboolean
is_ignored(int number)
{
  struct sigaction action;
  return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void
catch_signals(gboolean has_events)
{
  owes_event = has_events;
  handle(SIGINT, on_request, NULL);
  handle(SIGTERM, on_request, NULL);
  if (!is_ignored(SIGHUP))
    handle(SIGHUP, on_request, NULL);
  handle(SIGBUS, on_bus_error, NULL);
  for (gsize i = 0; has_events && i < G_N_ELEMENTS(fatal); i++)
    if (!is_ignored(fatal[i]))
      handle(fatal[i], on_fatal, &previous[fatal[i]]);

  /* Neither a reader that goes away nor a limit on the size of files may cost the run. */
  handle(SIGPIPE, SIG_IGN, NULL);
  handle(SIGXFSZ, SIG_IGN, NULL);
}

gboolean
was_interrupted(void)
{
  return requests[SIGINT] || requests[SIGTERM] || requests[SIGHUP];
}

void
release_signals(void)
{
  owes_event = FALSE;
  handle(SIGINT, SIG_DFL, NULL);
  handle(SIGTERM, SIG_DFL, NULL);
}
