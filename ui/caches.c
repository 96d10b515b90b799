/* What the caches take of the disk, their limit, and a button that clears them. */
#include "caches.h"

#include "base/background.h"
#include "base/format.h"
#include "dataset/cache-space.h"

#define GRAFT_TYPE_CACHES (graft_caches_get_type())
G_DECLARE_FINAL_TYPE(GraftCaches, graft_caches, GRAFT, CACHES, AdwBin)

struct _GraftCaches {
  AdwBin parent;
  GtkWidget *encoded, *weights, *limit, *clear, *message;
  GCancellable *working;
};

G_DEFINE_FINAL_TYPE(GraftCaches, graft_caches, ADW_TYPE_BIN)

typedef enum { LOOK, TRIM, CLEAR } Task;

typedef struct {
  Task task;
  GraftCacheUse use;
  GError *error;
} Chore;

static void
work_in_thread(gpointer data, GCancellable *cancellable)
{
  Chore *chore = data;

  if (chore->task == TRIM)
    graft_cache_trim();
  else if (chore->task == CLEAR)
    graft_cache_clear(&chore->error);
  else
    graft_cache_limit(&chore->error);
  chore->use = graft_cache_measure();
}

static void
show_size(GtkWidget *label, guint64 bytes)
{
  g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
  graft_label_show(label, size);
}

static void
show_outcome(gpointer owner, gpointer data)
{
  GraftCaches *self = owner;
  const Chore *chore = data;
  gboolean any = chore->use.encoded + chore->use.weights > 0;

  show_size(self->encoded, chore->use.encoded);
  show_size(self->weights, chore->use.weights);
  gtk_widget_set_sensitive(self->clear, any);
  if (chore->error != NULL)
    graft_label_show(self->message, chore->error->message);
  else if (chore->task == CLEAR && any)
    graft_label_show(self->message, _("What a run is using stays until that run ends."));
}

static void
chore_free(gpointer data)
{
  g_clear_error(&((Chore *) data)->error);
  g_free(data);
}

static void
start(GraftCaches *self, Task task)
{
  static const GraftBackground kind = {work_in_thread, show_outcome, chore_free};

  graft_label_show(self->message, NULL);
  gtk_widget_set_sensitive(self->clear, FALSE);
  graft_background_start(self, &self->working, &kind,
                         g_memdup2(&(Chore){.task = task}, sizeof(Chore)));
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
add_row(GtkWidget *list, const char *title, const char *subtitle, GtkWidget *suffix)
{
  GtkWidget *row = graft_row(title, subtitle);

  adw_action_row_add_suffix(ADW_ACTION_ROW(row), graft_centred(suffix));
  gtk_list_box_append(GTK_LIST_BOX(list), row);
}

void
graft_show_caches(GtkWidget *parent)
{
  GraftCaches *self = g_object_new(GRAFT_TYPE_CACHES, "vexpand", TRUE, NULL);
  GtkWidget *list = graft_list();
  g_autofree char *home = graft_cache_home(), *folder = graft_short_path(home);
  g_autofree char *introduction =
    g_strdup_printf(_("Graft keeps these in %s to save time, and makes them again when it needs "
                      "them. Downloaded models are never cleared."),
                    folder);

  self->encoded = graft_styled(gtk_label_new("…"), "numeric");
  self->weights = graft_styled(gtk_label_new("…"), "numeric");
  self->limit = g_object_new(GTK_TYPE_ENTRY, "name", "cache-limit", "text",
                             graft_format_double(graft_cache_limit(NULL)).text, "width-chars", 6,
                             "max-width-chars", 6, "xalign", 1.0, NULL);
  self->clear = graft_button(_("C_lear the Caches"), NULL, "pill destructive-action");
  self->message = graft_label("", "notice");
  graft_named(graft_on(self->limit, "activate", on_set_limit, self), _("Limit in GiB"));
  graft_on(self->clear, "clicked", on_clear, self);
  gtk_widget_set_halign(self->clear, GTK_ALIGN_CENTER);

  add_row(list, _("Latents and text embeddings"), NULL, self->encoded);
  add_row(list, _("Limit in GiB"), _("Beyond it, those that were used longest ago are removed."),
          graft_hbox(6, self->limit,
                     graft_on(graft_button(_("_Apply"), NULL, NULL), "clicked", on_set_limit, self),
                     NULL));
  add_row(list, _("Quantised and converted weights"), NULL, self->weights);
  adw_bin_set_child(ADW_BIN(self),
                    graft_column(graft_vbox(18, graft_label(introduction, "dim-label"), list,
                                            self->message, self->clear, NULL)));
  graft_sheet(parent, _("Caches"), NULL, GTK_WIDGET(self), 560, 420);
  start(self, LOOK);
}

static void
graft_caches_dispose(GObject *object)
{
  graft_background_cancel(&GRAFT_CACHES(object)->working);
  G_OBJECT_CLASS(graft_caches_parent_class)->dispose(object);
}

static void
graft_caches_class_init(GraftCachesClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_caches_dispose;
}

static void
graft_caches_init(GraftCaches *self)
{
}
