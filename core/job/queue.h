/* Every project that the window knows, of which those that wait are trained one after another. The
 * list is kept on disk, so it outlives the program, even one that crashes.
 *
 * It emits "changed" when a run's state has, and "ended" with a run that has finished or failed. */
#pragma once

#include "job/run.h"

#define GRAFT_TYPE_QUEUE (graft_queue_get_type())
G_DECLARE_FINAL_TYPE(GraftQueue, graft_queue, GRAFT, QUEUE, GObject)

/* Carries on with what was waiting, unless the queue was held. */
GraftQueue *graft_queue_new(void);

/* GraftRun, newest first. */
GListModel *graft_queue_runs(GraftQueue *queue);
GraftRun *graft_queue_find(GraftQueue *queue, const char *folder);
GraftRun *graft_queue_running(GraftQueue *queue);

/* The GraftRun that is training, if any, and then those that wait, in their order. */
GPtrArray *graft_queue_list_pending(GraftQueue *queue);

/* Lists @run in place of any other in its folder. One that waits starts at once if nothing is
 * training, and otherwise goes to the back of the queue. */
void graft_queue_add(GraftQueue *queue, GraftRun *run);

/* The same, but it holds an idle queue instead of starting. */
void graft_queue_add_for_later(GraftQueue *queue, GraftRun *run);

/* Gives a waiting run the place of @other, which waits too. Those between them shift by one. */
void graft_queue_move(GraftQueue *queue, GraftRun *run, GraftRun *other);

/* An estimate of the seconds until a pending run ends if nothing holds the queue, or −1. */
double graft_queue_seconds_until_end(GraftQueue *queue, const GraftRun *run);

/* Puts a listed run that has ended at the back of the queue, with @more_steps added to it. */
void graft_queue_resume(GraftQueue *queue, GraftRun *run, int more_steps);

/* Takes a run that is not training off the list. Its files stay. */
void graft_queue_forget(GraftQueue *queue, GraftRun *run);

/* Pausing a run holds the queue, since the point is to free the machine. Queueing one lifts that.
 * So does releasing the queue, which resumes the paused run first. */
gboolean graft_queue_is_held(GraftQueue *queue);
void graft_queue_release(GraftQueue *queue);

/* @folder, or the first with a number after it that neither exists nor is listed. */
char *graft_queue_unused_folder(GraftQueue *queue, const char *folder);

/* Gives @options a folder and a LoRA name that no other run has, by ending both in one number. */
void graft_queue_number_copy(GraftQueue *queue, GraftOptions *options);

/* Waits until the list is on disk. */
void graft_queue_flush(GraftQueue *queue);

/* Why the list could not be read or saved, once; otherwise NULL. */
GError *graft_queue_take_error(GraftQueue *queue);
