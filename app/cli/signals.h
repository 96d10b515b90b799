/* Signals during a job. The first of those that ask the program to end only stops the job, which
 * then saves a checkpoint. The others end it at once, but not without a last event. */
#pragma once

#include <glib.h>

/* If the job @has_events as JSON, even a crash ends them with "failed". */
void catch_signals(gboolean has_events);
gboolean was_interrupted(void);
void release_signals(void); /* whatever the command does next has nothing to save */
