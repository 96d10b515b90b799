/* Two sliders for the first and the last frame of a video. The canvas shows the one that moves. */
#include "dataset/canvas.h"
#include "dataset/parts.h"

#define SAVE_DELAY_MS 250

typedef struct {
  GraftView view;
  GraftCanvas *canvas;
  GtkWidget *first_time, *last_time;
  GtkAdjustment *first, *last;
  GraftDatasetItem *item;
  gboolean is_syncing;
  guint save_timeout; /* while the sliders are ahead of the item */
} GraftTrimBar;

static int
frame_of(GtkAdjustment *slider)
{
  return (int) (gtk_adjustment_get_value(slider) + 0.5);
}

static void
commit(gpointer data)
{
  GraftTrimBar *self = data;
  GraftDatasetStore *dataset = self->view.browser->dataset;

  if (self->save_timeout == 0)
    return;

  GraftCuration curation = self->item->curation;
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  curation.trim =
    (GraftTrim){frame_of(self->first), frame_of(self->last) - frame_of(self->first) + 1};
  graft_dataset_store_set_curation(dataset, graft_dataset_store_new_edit(dataset), self->item,
                                   curation);
}

static void
show_times(GraftTrimBar *self)
{
  const GraftVideo *video = self->item->video;

  graft_label_printf(self->first_time, _("%.2f s"), graft_video_time(video, frame_of(self->first)));
  graft_label_printf(self->last_time, _("%.2f s"),
                     graft_trim_duration(video, (GraftTrim){0, frame_of(self->last) + 1}));
}

/* One slider pushes the other along. */
static void
on_moved(GraftTrimBar *self, GtkAdjustment *slider)
{
  if (self->is_syncing)
    return;
  if (frame_of(self->first) > frame_of(self->last))
    gtk_adjustment_set_value(slider == self->first ? self->last : self->first, frame_of(slider));
  graft_canvas_show_frame(self->canvas, frame_of(slider));
  show_times(self);
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  self->save_timeout = g_timeout_add_once(SAVE_DELAY_MS, commit, self);
}

static void
refresh(GraftTrimBar *self)
{
  GraftDatasetItem *item = self->view.browser->current;

  if (item != self->item)
    commit(self);
  g_set_object(&self->item, item);
  gtk_widget_set_visible(GTK_WIDGET(self), item != NULL && item->video != NULL);
  if (item == NULL || item->video == NULL || self->save_timeout != 0)
    return;

  GraftTrim span = graft_video_clip_span(item->video, item->curation.trim, 0);
  self->is_syncing = TRUE;
  gtk_adjustment_configure(self->first, span.first, 0, item->video->n_frames - 1, 1, 10, 0);
  gtk_adjustment_configure(self->last, span.first + span.count - 1, 0, item->video->n_frames - 1, 1,
                           10, 0);
  self->is_syncing = FALSE;
  show_times(self);
}

void
graft_trim_bar_attach(GtkWidget *bar, GraftCanvas *canvas)
{
  GRAFT_CAST(GraftTrimBar, bar)->canvas = canvas;
}

GRAFT_DEFINE_VIEW(GraftTrimBar, "dataset/trim-bar.ui", NULL, refresh, commit)
{
  GRAFT_BIND_CHILDREN(GraftTrimBar, first, last, first_time, last_time);
  GRAFT_BIND_CALLBACKS(on_moved, commit);
  GRAFT_OWN(GraftTrimBar, item, g_object_unref);
}
