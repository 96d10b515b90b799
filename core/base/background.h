/* Work that must not hold up the main loop, where only the newest request matters. */
#pragma once

#include "base/error.h"

typedef struct {
  void (*work)(gpointer data, GCancellable *cancellable); /* on another thread */
  void (*done)(gpointer owner, gpointer data);            /* back in this one, unless cancelled */
  GDestroyNotify free;

  /* In place of @work. @done then takes its result, rather than the data. */
  gpointer (*load)(gconstpointer data);
  GDestroyNotify free_result;

  /* For what comes by the hundred, such as thumbnails: a few threads do it, the newest first. */
  gboolean is_queued;
} GraftBackground;

/* Cancels what is in *@pending and puts the new request there, until it is done. @owner, an object
 * that holds @pending, calls graft_background_cancel() when it is disposed of. */
void graft_background_start(gpointer owner, GCancellable **pending, const GraftBackground *kind,
                            gpointer data);
void graft_background_cancel(GCancellable **pending);
