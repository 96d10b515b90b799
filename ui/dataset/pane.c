/* Beside the images: the current one's facts, warnings and caption. */
#include "dataset/parts.h"
#include "thumbnail.h"

#define SAVE_DELAY_MS 500

typedef struct {
  GraftView view;
  GraftDatasetItem *item;
  GtkWidget *content, *preview, *name, *sizes, *field, *whole, *tokens, *warnings;
  GtkWidget *references, *heading, *hint, *pictures, *loss, *exclude, *text, *repeats, *length,
    *lacking;
  GtkTextBuffer *buffer;
  gboolean syncing;
  guint edit;         /* that typing is part of */
  guint save_timeout; /* while the text is ahead of the item */
} GraftImagePane;

static void
commit(GraftImagePane *self)
{
  if (self->save_timeout == 0)
    return;

  g_autofree char *text = graft_buffer_text(self->buffer);
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  graft_dataset_store_set_caption(self->view.browser->dataset, self->edit, self->item, text);
}

static gboolean
on_pause_in_typing(gpointer data)
{
  commit(data);
  return G_SOURCE_REMOVE;
}

static void
on_edited(GraftImagePane *self)
{
  if (self->syncing || self->item == NULL)
    return;
  g_clear_handle_id(&self->save_timeout, g_source_remove);
  self->save_timeout = g_timeout_add(SAVE_DELAY_MS, on_pause_in_typing, self);
}

void
graft_image_pane_commit(GtkWidget *pane)
{
  GraftImagePane *self = GRAFT_CAST(GraftImagePane, pane);

  commit(self);
  self->edit = graft_dataset_store_new_edit(self->view.browser->dataset);
}

static void
show_length(GraftImagePane *self)
{
  const GraftVideo *video = self->item->video;
  GraftTrim trim = self->item->curation.trim;
  const GraftOptions *view = self->view.browser->dataset->options;
  const GraftModel *model = *self->view.browser->dataset->model;
  GraftFrameBuckets buckets;

  graft_label_show(self->length, NULL);
  if (video == NULL)
    return;

  g_autoptr(GString) text = g_string_new(NULL);
  g_string_printf(text, _("%.1f s at %.4g frames a second"), graft_trim_duration(video, trim),
                  1 / video->period);
  if (model != NULL && graft_model_is_video(model) && view->frames > 0 && view->frame_rate > 0 &&
      graft_frame_buckets_make(view->frame_buckets, view->frames, model->video.step, &buckets,
                               NULL)) {
    int length =
      graft_video_clip_span(video, trim, view->retime ? (float) view->frame_rate : 0).count;
    int frames = graft_frame_buckets_fit(&buckets, length);

    if (frames > 0)
      g_string_append_printf(text, _(", %d of %d frames"), frames, length);
    else
      g_string_append(text, _(", as a still"));
  }
  graft_label_show(self->length, text->str);
}

static void
show_facts(GraftImagePane *self)
{
  const GraftDatasetItem *item = self->item;
  GraftRect crop = item->curation.crop;
  g_autofree char *name = g_filename_display_basename(item->path),
                  *warnings = graft_describe_warnings(item);
  gboolean is_video = graft_is_video_name(item->path);

  /* Beside the large view, it only adds motion or references. */
  gtk_widget_set_visible(self->pictures, self->view.browser->mode == GRAFT_MODE_GRID || is_video ||
                                           item->references != NULL);
  graft_thumbnail_set_playback(self->preview,
                               is_video ? graft_usual_playback() : GRAFT_FIRST_FRAME);
  graft_thumbnail_set_path(graft_named(self->preview, name), item->path);
  graft_thumbnail_show_references(self->references, item->references, 72, FALSE);
  graft_label_show(self->name, name);
  graft_label_show_message(self->warnings, warnings);
  graft_label_printf(self->repeats, _("Shown %d times in an epoch"), item->repeats);
  gtk_widget_set_visible(self->repeats, item->repeats > 1);
  graft_label_printf(self->loss, _("%.2f times the usual loss in the last run"), item->loss);
  gtk_widget_set_visible(self->loss, item->loss > 0);
  show_length(self);
  if (item->bucket.width == 0)
    graft_label_show(self->sizes, NULL);
  else if (crop.width > 0)
    graft_label_printf(self->sizes, _("Cropped to %d × %d, trained at %d × %d"), crop.width,
                       crop.height, item->bucket.width, item->bucket.height);
  else
    graft_label_printf(self->sizes, _("%d × %d, trained at %d × %d"), item->size.width,
                       item->size.height, item->bucket.width, item->bucket.height);
}

static void
show_exclusion(GraftImagePane *self)
{
  guint count = graft_browser_count_selected(self->view.browser);
  gboolean is_excluded = graft_browser_selects_excluded(self->view.browser);
  g_autofree char *label =
    count > 1 ? g_strdup_printf(is_excluded ? _("_Include %u") : _("E_xclude %u"), count)
              : g_strdup(is_excluded ? _("_Include") : _("E_xclude"));

  gtk_button_set_label(GTK_BUTTON(self->exclude), label);
  gtk_widget_set_visible(self->exclude, count > 1 || self->item->fault == NULL);
}

static void
show_caption(GraftImagePane *self, gboolean is_new)
{
  const GraftDatasetStore *dataset = self->view.browser->dataset;
  const GraftDatasetItem *item = self->item;
  const char *caption = item->caption.text != NULL ? item->caption.text : "";
  const char *whole = item->whole != NULL ? item->whole : caption;
  g_autofree char *typed = graft_buffer_text(self->buffer);

  if (is_new || (self->save_timeout == 0 && !g_str_equal(g_strstrip(typed), caption))) {
    self->syncing = TRUE;
    gtk_text_buffer_set_text(self->buffer, caption, -1);
    self->syncing = FALSE;
  }
  gtk_widget_set_sensitive(self->field, item->caption.text != NULL && dataset->undecoded == 0);
  graft_label_show(self->heading,
                   dataset->reference_folder != NULL ? _("Instruction") : _("Caption"));
  gtk_widget_set_visible(self->hint, dataset->reference_folder != NULL);
  graft_label_printf(self->whole, g_str_equal(whole, caption) ? "%.0s" : _("Trained as “%.300s”"),
                     whole);
  gtk_widget_set_visible(self->lacking, (item->warnings & GRAFT_WARNING_NO_CAPTION) != 0);
  graft_label_printf(self->tokens, _("%d of %d tokens"), item->tokens, dataset->max_tokens);
  gtk_widget_set_visible(self->tokens, item->tokens > 0);
}

static void
refresh(GraftImagePane *self)
{
  gboolean is_new = self->item != self->view.browser->current;

  if (is_new)
    graft_image_pane_commit(GTK_WIDGET(self));
  g_set_object(&self->item, self->view.browser->current);
  gtk_widget_set_visible(self->content, self->item != NULL);
  if (self->item == NULL)
    return;
  show_facts(self);
  show_exclusion(self);
  show_caption(self, is_new);
}

/* One visit to the field is one edit to undo. */
static void
on_focus_moved(GraftImagePane *self)
{
  graft_image_pane_commit(GTK_WIDGET(self));
}

/* These come before the field's own keys. Shift and Enter still start a new line. */
static gboolean
on_key(GraftImagePane *self, guint key, guint code, GdkModifierType state, GtkEventController *keys)
{
  gboolean is_enter = key == GDK_KEY_Return || key == GDK_KEY_KP_Enter;
  GdkEvent *event = gtk_event_controller_get_current_event(keys);

  if (state & (GDK_SHIFT_MASK | GDK_CONTROL_MASK | GDK_ALT_MASK) ||
      !(is_enter || key == GDK_KEY_Page_Up || key == GDK_KEY_Page_Down || key == GDK_KEY_Escape))
    return FALSE;
  if (event != NULL && gtk_text_view_im_context_filter_keypress(GTK_TEXT_VIEW(self->text), event))
    return TRUE; /* an input method is composing */
  commit(self);
  if (key == GDK_KEY_Escape)
    gtk_widget_activate_action(GTK_WIDGET(self), "dataset.focus-images", NULL);
  else
    graft_browser_step(self->view.browser, key == GDK_KEY_Page_Up ? -1 : 1);
  return TRUE;
}

static void
focus_caption(GraftImagePane *self)
{
  gtk_widget_grab_focus(self->text);
}

static void
clear(GraftImagePane *self)
{
  commit(self);
  g_clear_object(&self->item);
}

GRAFT_DEFINE_VIEW(GraftImagePane, "dataset/pane.ui", NULL, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftImagePane, content, pictures, references, preview, name, sizes);
  GRAFT_BIND_CHILDREN(GraftImagePane, length, repeats, warnings, heading, tokens, hint);
  GRAFT_BIND_CHILDREN(GraftImagePane, field, text, lacking, whole, buffer);
  GRAFT_BIND_CHILDREN(GraftImagePane, loss, exclude);
  GRAFT_BIND_CALLBACKS(commit, on_focus_moved, on_edited, on_key);
  GRAFT_ADD_ACTION("pane.focus-caption", focus_caption, "F2");
}
