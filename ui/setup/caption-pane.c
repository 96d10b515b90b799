#include "setup/steps.h"
#include "thumbnail.h"

#define SAVE_DELAY_MS 500

typedef struct {
  GraftView view;
  GraftDatasetItem *item;
  GtkWidget *content, *preview, *name, *sizes, *field, *whole, *tokens, *warnings;
  GtkWidget *references, *heading, *hint, *mask, *repeats, *length, *lacking;
  GtkTextBuffer *buffer;
  gboolean syncing;
  guint save_timeout; /* while the text is ahead of the item */
} GraftCaptionPane;

static void
commit(GraftCaptionPane *self)
{
  if (self->save_timeout == 0)
    return;

  g_autofree char *text = graft_buffer_text(self->buffer);
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  graft_dataset_store_set_caption(self->view.draft->dataset, self->item, text);
}

static gboolean
on_pause_in_typing(gpointer data)
{
  commit(data);
  return G_SOURCE_REMOVE;
}

static void
on_edited(GraftCaptionPane *self)
{
  if (self->syncing || self->item == NULL)
    return;
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  self->save_timeout = g_timeout_add(SAVE_DELAY_MS, on_pause_in_typing, self);
}

static char *
describe_warnings(const GraftDatasetItem *item)
{
  GString *text = g_string_new(NULL);

  if (item->fault != NULL)
    g_string_append_printf(text, _("It will be skipped: %s\n"), item->fault);
  if (item->warnings & GRAFT_WARNING_TINY)
    g_string_append(text, _("It is tiny, and will look blurred when scaled up.\n"));
  if (item->original != NULL) {
    g_autofree char *name = g_filename_display_basename(item->original->path);
    g_string_append_printf(text, _("It is a copy of %s.\n"), name);
  }
  if (item->warnings & GRAFT_WARNING_TOO_LONG)
    g_string_append(text, _("The end of the caption will be cut off.\n"));
  return g_strchomp(g_string_free(text, FALSE));
}

static void
show_length(GraftCaptionPane *self, const GraftVideo *video)
{
  const GraftOptions *view = self->view.draft->dataset->options;
  const GraftModel *model = *self->view.draft->dataset->model;
  GraftFrameBuckets buckets;

  graft_label_show(self->length, NULL);
  if (video == NULL)
    return;

  g_autoptr(GString) text = g_string_new(NULL);
  g_string_printf(text, _("%.1f s at %.4g frames a second"), graft_video_duration(video),
                  1 / video->period);
  if (model != NULL && graft_model_is_video(model) && view->frames > 0 && view->frame_rate > 0 &&
      graft_frame_buckets_make(view->frame_buckets, view->frames, model->video.step, &buckets,
                               NULL)) {
    int length =
      graft_video_clip_span(video, (GraftTrim){0}, view->retime ? (float) view->frame_rate : 0)
        .count;
    int frames = graft_frame_buckets_fit(&buckets, length);

    if (frames > 0)
      g_string_append_printf(text, _(", %d of %d frames"), frames, length);
    else
      g_string_append(text, _(", as a still"));
  }
  graft_label_show(self->length, text->str);
}

static void
refresh(GraftCaptionPane *self)
{
  const GraftDatasetStore *dataset = self->view.draft->dataset;
  const GraftDatasetItem *item = self->item;

  gtk_widget_set_visible(self->content, item != NULL);
  if (item == NULL)
    return;

  const char *caption = item->caption.text != NULL ? item->caption.text : "";
  g_autofree char *typed = graft_buffer_text(self->buffer), *warnings = describe_warnings(item);
  g_autofree char *name = g_filename_display_basename(item->path);
  const char *whole = item->whole != NULL ? item->whole : caption;

  if (self->save_timeout == 0 && !g_str_equal(g_strstrip(typed), caption)) {
    self->syncing = TRUE;
    gtk_text_buffer_set_text(self->buffer, caption, -1);
    self->syncing = FALSE;
  }
  gtk_widget_set_sensitive(self->field, item->caption.text != NULL && dataset->undecoded == 0);
  graft_thumbnail_set_playback(
    self->preview, graft_is_video_name(item->path) ? graft_usual_playback() : GRAFT_FIRST_FRAME);
  graft_thumbnail_set_path(graft_named(self->preview, name), item->path);
  graft_thumbnail_show_crop(self->preview, item->resolution);
  graft_thumbnail_show_references(self->references, item->references, 72, FALSE);
  graft_label_show(self->heading,
                   dataset->reference_folder != NULL ? _("Instruction") : _("Caption"));
  gtk_widget_set_visible(self->hint, dataset->reference_folder != NULL);
  graft_label_show(self->name, name);
  graft_label_show_message(self->warnings, warnings);
  graft_label_printf(self->whole, g_str_equal(whole, caption) ? "%.0s" : _("Trained as “%.300s”"),
                     whole);
  gtk_widget_set_visible(self->lacking, (item->warnings & GRAFT_WARNING_NO_CAPTION) != 0);
  graft_thumbnail_set_path(self->mask, item->mask);
  gtk_widget_set_visible(self->mask, item->mask != NULL);
  graft_label_printf(self->repeats, _("Shown %d times in an epoch"), item->repeats);
  gtk_widget_set_visible(self->repeats, item->repeats > 1);
  show_length(self, item->video);
  graft_label_show(self->tokens, NULL);
  graft_label_show(self->sizes, NULL);
  if (item->tokens > 0)
    graft_label_printf(self->tokens, _("%d of %d tokens"), item->tokens, dataset->max_tokens);
  if (item->size.width > 0 && item->resolution > 0) {
    GraftSize bucket = graft_bucket_for(item->size, item->resolution);
    graft_label_printf(self->sizes, _("%d × %d, trained at %d × %d"), item->size.width,
                       item->size.height, bucket.width, bucket.height);
  }
}

void
graft_caption_pane_show(GtkWidget *pane, GraftDatasetItem *item)
{
  GraftCaptionPane *self = GRAFT_CAST(GraftCaptionPane, pane);

  commit(self);
  g_set_object(&self->item, item);
  refresh(self);
}

/* One visit to the field is one edit to undo. */
static void
on_focus_moved(GraftCaptionPane *self)
{
  commit(self);
  graft_caption_editor_begin(self->view.draft->dataset->editor);
}

static void
clear(GraftCaptionPane *self)
{
  commit(self);
  g_clear_object(&self->item);
}

GRAFT_DEFINE_VIEW(GraftCaptionPane, "setup/caption-pane.ui", NULL, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftCaptionPane, content, references, preview, mask, name, sizes);
  GRAFT_BIND_CHILDREN(GraftCaptionPane, length, repeats, warnings, heading, tokens, hint);
  GRAFT_BIND_CHILDREN(GraftCaptionPane, field, lacking, whole, buffer);
  GRAFT_BIND_CALLBACKS(commit, on_focus_moved, on_edited);
}
