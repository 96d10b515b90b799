/* What the caches take of the disk, their limit, and a button that clears them. */
#include "base/background.h"
#include "base/format.h"
#include "dataset/cache-space.h"
#include "view.h"

typedef struct {
  GraftView view;
  GtkWidget *introduction, *encoded, *weights, *limit, *clear, *message;
} GraftCaches;

typedef enum { LOOK, TRIM, CLEAR } Task;

typedef struct {
  Task task;
  GraftCacheUse use;
  GError *error;
} Request;

static void
work_in_thread(gpointer data, GCancellable *cancellable)
{
  Request *request = data;

  if (request->task == TRIM)
    graft_cache_trim();
  else if (request->task == CLEAR)
    graft_cache_clear(&request->error);
  else
    graft_cache_limit(&request->error);
  request->use = graft_cache_measure();
}

static void
show_size(GtkWidget *label, guint64 bytes)
{
  g_autofree char *size = graft_format_size(bytes);
  graft_label_show(label, size);
}

static void
show_outcome(gpointer owner, gpointer data)
{
  GraftCaches *self = owner;
  const Request *request = data;
  gboolean any = request->use.encoded + request->use.weights > 0;

  show_size(self->encoded, request->use.encoded);
  show_size(self->weights, request->use.weights);
  gtk_widget_set_sensitive(self->clear, any);
  if (request->error != NULL)
    graft_label_show(self->message, request->error->message);
  else if (request->task == CLEAR && any)
    graft_label_show(self->message, _("What a run is using stays until that run ends."));
}

static void
request_free(gpointer data)
{
  g_clear_error(&((Request *) data)->error);
  g_free(data);
}

static void
start(GraftCaches *self, Task task)
{
  static const GraftBackground kind = {work_in_thread, show_outcome, .free = request_free};

  graft_label_show(self->message, NULL);
  gtk_widget_set_sensitive(self->clear, FALSE);
  graft_background_start(self, &self->view.pending, &kind,
                         g_memdup2(&(Request){.task = task}, sizeof(Request)));
}

static void
on_clear(GraftCaches *self)
{
  start(self, CLEAR);
}

/* Not as it is typed: on the way to 100, it would be 1. */
static void
on_set_limit(GraftCaches *self)
{
  g_autoptr(GError) error = NULL;

  if (graft_cache_set_limit(gtk_editable_get_text(GTK_EDITABLE(self->limit)), &error))
    start(self, TRIM);
  else
    graft_label_show(self->message, error->message);
}

static void
set_up(GraftCaches *self)
{
  g_autofree char *home = graft_cache_home(), *folder = graft_short_path(home);

  graft_label_printf(self->introduction,
                     _("Graft keeps these in %s to save time, and makes them again when it needs "
                       "them. Downloaded models are never cleared."),
                     folder);
  gtk_editable_set_text(GTK_EDITABLE(self->limit),
                        graft_format_double(graft_cache_limit(NULL)).text);
  start(self, LOOK);
}

GRAFT_DEFINE_VIEW(GraftCaches, "caches.ui", set_up, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftCaches, introduction, encoded, limit, weights, message, clear);
  GRAFT_BIND_CALLBACKS(on_set_limit, on_clear);
}
