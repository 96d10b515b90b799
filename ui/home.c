#include "home.h"

#include "project-row.h"

#define CLOCK_SECONDS 2

typedef struct {
  GraftView view;
  GtkWidget *welcome, *overview, *draft, *held, *queue, *pending_list;
  GtkWidget *projects, *search, *list, *nothing;
  GListStore *pending, *ended; /* of GraftRun: what the two lists show */
  guint clock;
  gboolean has_draft;
} GraftHome;

static gboolean
has_at(GListStore *store, guint position, gconstpointer run)
{
  g_autoptr(GraftRun) listed = g_list_model_get_item(G_LIST_MODEL(store), position);
  return listed == run;
}

/* The rows that both ends have in common stay, and with them the focus and any open menu. */
static void
show_runs(GListStore *store, const GPtrArray *runs)
{
  guint start = 0, before = g_list_model_get_n_items(G_LIST_MODEL(store)), now = runs->len;

  while (start < MIN(before, now) && has_at(store, start, runs->pdata[start]))
    start++;
  while (start < MIN(before, now) && has_at(store, before - 1, runs->pdata[now - 1]))
    before--, now--;
  if (start < MAX(before, now))
    g_list_store_splice(store, start, before - start, start < now ? runs->pdata + start : NULL,
                        now - start);
}

static gboolean
refresh_times(gpointer data)
{
  GraftHome *self = data;

  for (GtkWidget *row = gtk_widget_get_first_child(self->pending_list); row != NULL;
       row = gtk_widget_get_next_sibling(row))
    graft_project_row_refresh(row);
  return G_SOURCE_CONTINUE;
}

static void
refresh(GraftHome *self)
{
  GListModel *runs = graft_queue_runs(self->view.queue);
  g_autoptr(GPtrArray) pending = graft_queue_list_pending(self->view.queue),
                       found = g_ptr_array_new();
  guint count = g_list_model_get_n_items(runs);

  for (guint i = 0; i < count; i++) {
    g_autoptr(GraftRun) run = g_list_model_get_item(runs, i);

    if (run->state > GRAFT_RUN_RUNNING &&
        graft_project_matches(run, gtk_editable_get_text(GTK_EDITABLE(self->search))))
      g_ptr_array_add(found, run);
  }
  show_runs(self->pending, pending);
  show_runs(self->ended, found);
  refresh_times(self);
  gtk_widget_set_visible(self->welcome, count == 0 && !self->has_draft);
  gtk_widget_set_visible(self->overview, count > 0 || self->has_draft);
  gtk_widget_set_visible(self->queue, pending->len > 0);
  gtk_widget_set_visible(self->projects, count > pending->len);
  gtk_widget_set_visible(self->list, found->len > 0);
  gtk_widget_set_visible(self->nothing, found->len == 0);
  gtk_widget_set_visible(self->draft, self->has_draft);
  gtk_widget_set_visible(self->held, graft_queue_is_held(self->view.queue));
}

void
graft_home_set_has_draft(GtkWidget *home, gboolean has_draft)
{
  GRAFT_CAST(GraftHome, home)->has_draft = has_draft;
  refresh(GRAFT_CAST(GraftHome, home));
}

static void
release_queue(GraftHome *self)
{
  graft_queue_release(self->view.queue);
}

static GListStore *
bind_list(GraftHome *self, GtkWidget *list)
{
  GListStore *store = g_list_store_new(GRAFT_TYPE_RUN);

  gtk_list_box_bind_model(GTK_LIST_BOX(list), G_LIST_MODEL(store), graft_project_row_new,
                          self->view.queue, NULL);
  return store;
}

static void
set_up(GraftHome *self)
{
  self->pending = bind_list(self, self->pending_list);
  self->ended = bind_list(self, self->list);
  self->clock = g_timeout_add_seconds(CLOCK_SECONDS, refresh_times, self);
  graft_on(self->search, "changed", refresh, self);
}

static void
clear(GraftHome *self)
{
  g_clear_handle_id(&self->clock, g_source_remove);
}

static void
focus_search(GraftHome *self)
{
  gtk_widget_grab_focus(self->search);
}

GRAFT_DEFINE_VIEW(GraftHome, "home.ui", set_up, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftHome, welcome, overview, draft, held, queue, pending_list);
  GRAFT_BIND_CHILDREN(GraftHome, projects, search, list, nothing);
  GRAFT_ADD_ACTION("home.search", focus_search, "<Control>f");
  GRAFT_OWN(GraftHome, pending, g_object_unref);
  GRAFT_OWN(GraftHome, ended, g_object_unref);
  GRAFT_BIND_CALLBACKS(release_queue);
}
