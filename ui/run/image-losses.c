/* The training images by their loss, with those that stand out first. */
#include "base/background.h"
#include "dataset/caption.h"
#include "options/dataset-folders.h"
#include "run/views.h"
#include "runs/manifest.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  GtkWidget *stack, *empty, *content, *summary;
  GListStore *rows;   /* plain objects, one for each of the entries */
  GPtrArray *entries; /* GraftManifestEntry; or NULL */
  double highest;
  guint shown; /* one more than the run's loss updates when they were read */
} GraftImageLossesView;

static void
set_up_row(GraftImageLossesView *self, GtkListItem *item)
{
  GtkWidget *text = graft_vbox(2, graft_line("", "heading"), graft_line("", "caption dim-label"),
                               graft_line("", "caption dim-label numeric"), NULL);
  GtkWidget *bar = graft_named(gtk_progress_bar_new(), _("Loss"));
  GtkWidget *loss = graft_vbox(4, graft_line("", NULL), bar, NULL);
  GtkWidget *row = graft_hbox(12, graft_thumbnail_new(80, FALSE),
                              graft_hexpanded(graft_centred(text)), graft_centred(loss), NULL);

  gtk_widget_set_size_request(loss, 170, -1);
  g_object_set(row, "name", "image-loss", "margin-top", 6, "margin-bottom", 6, NULL);
  gtk_list_item_set_activatable(item, FALSE);
  gtk_list_item_set_child(item, row);
}

/* A concept may have a trigger word of its own, and lie within another's folder. */
static char *
fill_in_trigger(const GraftOptions *options, const GraftManifestEntry *entry)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);
  const char *trigger = options->trigger;
  gsize longest = 0;

  for (guint i = 0; i < concepts->len; i++) {
    const GraftConcept *concept = concepts->pdata[i];
    gsize length = strlen(concept->images);

    if (length > longest && g_str_has_prefix(entry->path, concept->images) &&
        entry->path[length] == '/') {
      longest = length;
      trigger = concept->trigger != NULL ? concept->trigger : options->trigger;
    }
  }
  return graft_caption_substitute(entry->caption != NULL ? entry->caption : "", trigger);
}

static void
bind_row(GraftImageLossesView *self, GtkListItem *item)
{
  const GraftManifestEntry *entry = g_object_get_data(gtk_list_item_get_item(item), "image-loss");
  GraftImageLoss stats = entry->loss;
  GtkWidget *row = gtk_list_item_get_child(item), *thumbnail = gtk_widget_get_first_child(row);
  GtkWidget *text = gtk_widget_get_next_sibling(thumbnail), *loss = gtk_widget_get_last_child(row);
  GtkWidget *title = gtk_widget_get_first_child(text), *ratio = gtk_widget_get_first_child(loss);
  g_autofree char *name = g_filename_display_basename(entry->path),
                  *path = graft_short_path(entry->path);
  g_autofree char *caption = fill_in_trigger(self->view.run->options, entry);

  graft_thumbnail_set_path(thumbnail, NULL);
  graft_thumbnail_set_path(graft_named(thumbnail, name), entry->path);
  gtk_widget_set_visible(thumbnail, self->view.run->modality->has_files);
  graft_thumbnail_show_warning(thumbnail, stats.stands_out);
  gtk_widget_set_tooltip_text(row, path);
  graft_label_show(title, name);
  graft_label_show(gtk_widget_get_next_sibling(title), caption);
  graft_label_printf(gtk_widget_get_last_child(text),
                     ngettext("Seen %u time", "Seen %u times", stats.seen), stats.seen);
  graft_label_printf(ratio, stats.stands_out ? _("%.2f×, stands out") : "%.2f×",
                     stats.relative_loss);
  gtk_widget_set_css_classes(
    ratio, (const char *[]){"heading", "numeric", stats.stands_out ? "warning" : NULL, NULL});
  gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(gtk_widget_get_last_child(loss)),
                                stats.relative_loss / self->highest);
}

static int
outstanding_first(const void *a, const void *b)
{
  return (*(GraftManifestEntry *const *) b)->loss.stands_out -
         (*(GraftManifestEntry *const *) a)->loss.stands_out;
}

static gpointer
read_entries(gconstpointer folder)
{
  GPtrArray *entries = graft_manifest_read_losses(folder);

  g_ptr_array_sort(entries, outstanding_first); /* which is stable */
  return entries;
}

static void
show_entries(gpointer owner, gpointer entries)
{
  GraftImageLossesView *self = owner;
  g_autoptr(GPtrArray) old = self->entries, rows = g_ptr_array_new_with_free_func(g_object_unref);
  const char *outliers = graft_modality_pages(self->view.run->modality)->outliers;
  guint outstanding = 0;

  self->entries = entries;
  self->highest = 1;
  for (guint i = 0; i < self->entries->len; i++) {
    GraftManifestEntry *entry = self->entries->pdata[i];

    g_ptr_array_add(rows, g_object_new(G_TYPE_OBJECT, NULL));
    g_object_set_data(rows->pdata[i], "image-loss", entry);
    self->highest = MAX(self->highest, entry->loss.relative_loss);
    outstanding += entry->loss.stands_out;
  }
  g_list_store_splice(self->rows, 0, old != NULL ? old->len : 0, rows->pdata, rows->len);
  if (outliers != NULL)
    graft_label_printf(self->summary, _(outliers), outstanding);
  else if (outstanding > 0)
    graft_label_printf(
      self->summary,
      ngettext("%u image stands out. Check it for noise, heavy detail or a wrong caption.",
               "%u images stand out. Check them for noise, heavy detail or a wrong caption.",
               outstanding),
      outstanding);
  else
    graft_label_show(self->summary, _("No image stands out."));
  gtk_stack_set_visible_child(GTK_STACK(self->stack), rows->len > 0 ? self->content : self->empty);
}

static void
refresh(GraftImageLossesView *self)
{
  static const GraftBackground kind = {NULL, show_entries, g_free, read_entries,
                                       .free_result = (GDestroyNotify) g_ptr_array_unref};

  if (self->shown == self->view.run->loss_updates + 1 || !self->view.run->begun ||
      !gtk_widget_get_mapped(GTK_WIDGET(self)))
    return;
  self->shown = self->view.run->loss_updates + 1;
  graft_background_start(self, &self->view.pending, &kind,
                         g_strdup(self->view.run->options->output));
}

GRAFT_DEFINE_VIEW(GraftImageLossesView, "run/image-losses.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftImageLossesView, stack, empty, content, summary, rows);
  GRAFT_BIND_CALLBACKS(refresh, set_up_row, bind_row);
  GRAFT_OWN(GraftImageLossesView, entries, g_ptr_array_unref);
}
