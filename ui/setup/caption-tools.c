#include "base/background.h"
#include "setup/steps.h"

#define MAX_LISTED 200

typedef struct {
  GraftView view;
  GraftDatasetStore *dataset; /* the draft's */
  GtkEditable *search;
  GtkFilterListModel *shown;
  GtkWidget *tag_button, *bucket_button, *tags, *buckets, *stop;

  /* While the user's command is captioning. */
  GStrv command;
  gboolean overwrite;
  GPtrArray *queue; /* GraftDatasetItem */
  guint next;
  GraftDatasetItem *item;
  GSubprocess *process;
  GCancellable *captioning;
} GraftCaptionTools;

static void
refresh(GraftCaptionTools *self)
{
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.undo",
                                graft_dataset_store_count(self->dataset) > 0 &&
                                  graft_caption_editor_can_undo(self->dataset->editor) &&
                                  self->command == NULL);
  /* A new caption file would hide what a table says that cannot be read yet. */
  gboolean is_read = self->dataset->undecoded == 0;

  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.prefix", is_read);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.replace", is_read);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.command",
                                is_read && self->command == NULL);
  gtk_widget_set_visible(self->stop, self->command != NULL);
}

static GtkWidget *
new_entry(const char *name, const char *placeholder, const char *text)
{
  GtkWidget *entry = g_object_new(GTK_TYPE_ENTRY, "name", name, "placeholder-text", placeholder,
                                  "text", text, "activates-default", TRUE, NULL);
  return graft_named(entry, placeholder);
}

static const char *
text_of(GtkWidget *entry)
{
  return gtk_editable_get_text(GTK_EDITABLE(entry));
}

/* A copy, since an edit may change which of them the search finds. */
static GPtrArray *
list_shown(GraftCaptionTools *self)
{
  GPtrArray *items = g_ptr_array_new_with_free_func(g_object_unref);

  gtk_filter_list_model_set_incremental(self->shown, FALSE); /* finishes a search */
  for (guint i = 0; i < g_list_model_get_n_items(G_LIST_MODEL(self->shown)); i++)
    g_ptr_array_add(items, g_list_model_get_item(G_LIST_MODEL(self->shown), i));
  gtk_filter_list_model_set_incremental(self->shown, TRUE);
  return items;
}

/* Says after @body which images the edit is for. */
static void
ask_for_edit(GraftCaptionTools *self, const char *heading, const char *body, GtkWidget *fields,
             const char *action, void (*confirmed)(gpointer owner, GtkWidget *fields))
{
  g_autoptr(GPtrArray) items = list_shown(self);
  g_autoptr(GString) text = g_string_new(body);
  guint all = graft_dataset_store_count(self->dataset);

  g_string_append(text, "\n\n");
  if (items->len == all)
    g_string_append(text, _("This applies to all images."));
  else
    g_string_append_printf(text,
                           ngettext("This applies to the %u image that is shown, out of %u.",
                                    "This applies to the %u images that are shown, out of %u.",
                                    items->len),
                           items->len, all);
  graft_ask(self, heading, text->str, fields, action, confirmed);
}

static void
rewrite(GraftCaptionTools *self, const char *old, const char *text)
{
  g_autoptr(GPtrArray) items = list_shown(self);
  guint count = graft_dataset_store_rewrite(self->dataset, items, old, text);

  graft_toast(GTK_WIDGET(self), ngettext("%u caption changed", "%u captions changed", count),
              count);
}

static void
on_prefix_confirmed(gpointer owner, GtkWidget *entry)
{
  rewrite(owner, NULL, text_of(entry));
}

static void
ask_for_prefix(GraftCaptionTools *self)
{
  ask_for_edit(
    self, _("Add a Prefix"),
    _("It goes in front of every caption that does not start with it. End it with a comma "
      "or a space."),
    new_entry("prefix", _("Prefix"), ""), _("_Add"), on_prefix_confirmed);
}

static void
on_replace_confirmed(gpointer owner, GtkWidget *entries)
{
  rewrite(owner, text_of(gtk_widget_get_first_child(entries)),
          text_of(gtk_widget_get_last_child(entries)));
}

static void
ask_for_replacement(GraftCaptionTools *self)
{
  GtkWidget *find = new_entry("find", _("Find"), gtk_editable_get_text(self->search));

  ask_for_edit(self, _("Find and Replace"), _("The text is found exactly as it is typed."),
               graft_vbox(6, find, new_entry("replacement", _("Replace with"), ""), NULL),
               _("_Replace All"), on_replace_confirmed);
}

static void
undo(GraftCaptionTools *self)
{
  graft_dataset_store_undo(self->dataset);
}

static void
stop_captioning(GraftCaptionTools *self)
{
  if (self->command == NULL)
    return;
  graft_background_cancel(&self->captioning);
  if (self->process != NULL)
    g_subprocess_force_exit(self->process);
  g_clear_object(&self->process);
  g_clear_object(&self->item);
  g_clear_pointer(&self->queue, g_ptr_array_unref);
  g_clear_pointer(&self->command, g_strfreev);
  self->dataset->captioning = FALSE;
  graft_caption_editor_begin(self->dataset->editor);
  if (gtk_widget_get_root(GTK_WIDGET(self)) != NULL) /* not while the wizard is being taken apart */
    graft_dataset_store_changed(self->dataset);
}

static void caption_next(GraftCaptionTools *self);

static void
on_captioned(GObject *source, GAsyncResult *result, gpointer data)
{
  g_autofree char *caption = NULL, *complaint = NULL;
  g_autoptr(GError) error = NULL;
  GraftCaptionTools *self = data;

  gboolean ok = g_subprocess_communicate_utf8_finish(G_SUBPROCESS(source), result, &caption,
                                                     &complaint, &error);
  if (graft_error_is_cancelled(error))
    return;
  if (ok && !g_subprocess_get_successful(self->process))
    ok = graft_fail(&error, _("It failed on “%s”.\n%.600s"), self->item->path, complaint);
  else if (ok && *g_strstrip(caption) == '\0')
    ok = graft_fail(&error, _("It printed no caption for “%s”."), self->item->path);
  if (!ok) {
    stop_captioning(self);
    graft_show_error(GTK_WIDGET(self), _("The Command Failed"), error);
    return;
  }
  graft_dataset_store_set_caption(self->dataset, self->item, caption);
  caption_next(self);
}

/* The path is one whole argument and no shell sees it, whatever is in the file's name. */
static GSubprocess *
spawn(GStrv command, const char *path, GError **error)
{
  g_autoptr(GPtrArray) words = g_ptr_array_new();

  for (char **word = command; *word != NULL; word++)
    g_ptr_array_add(words, g_str_equal(*word, "{}") ? (char *) path : *word);
  if (!g_strv_contains((const char *const *) command, "{}"))
    g_ptr_array_add(words, (char *) path);
  g_ptr_array_add(words, NULL);
  return g_subprocess_newv((const char *const *) words->pdata,
                           G_SUBPROCESS_FLAGS_STDOUT_PIPE | G_SUBPROCESS_FLAGS_STDERR_PIPE, error);
}

static void
caption_next(GraftCaptionTools *self)
{
  guint count = self->queue->len;
  g_autoptr(GError) error = NULL;

  g_clear_object(&self->process);
  while (self->next < count && self->process == NULL && error == NULL) {
    g_set_object(&self->item, g_ptr_array_index(self->queue, self->next++));
    if (self->item->fault == NULL && self->item->caption.text != NULL &&
        (self->overwrite || *self->item->caption.text == '\0'))
      self->process = spawn(self->command, self->item->path, &error);
  }
  if (self->process != NULL) {
    g_autofree char *label = g_strdup_printf(_("Stop (%u of %u)"), self->next, count);

    gtk_button_set_label(GTK_BUTTON(self->stop), label);
    g_subprocess_communicate_utf8_async(self->process, NULL, self->captioning, on_captioned, self);
    return;
  }
  stop_captioning(self);
  if (error != NULL)
    graft_show_error(GTK_WIDGET(self), _("The Command Failed"), error);
  else
    graft_toast(GTK_WIDGET(self), _("Captioning is done"));
}

static void
on_command_confirmed(gpointer owner, GtkWidget *fields)
{
  GraftCaptionTools *self = owner;
  const char *line = text_of(gtk_widget_get_first_child(fields));
  g_autoptr(GError) error = NULL;

  g_settings_set_string(graft_settings(), "caption-command", line);
  if (!g_shell_parse_argv(line, NULL, &self->command, &error)) {
    graft_show_error(owner, _("The Command Failed"), error);
    return;
  }
  self->overwrite =
    gtk_check_button_get_active(GTK_CHECK_BUTTON(gtk_widget_get_last_child(fields)));
  self->queue = list_shown(self);
  self->next = 0;
  self->captioning = g_cancellable_new();
  self->dataset->captioning = TRUE;
  graft_caption_editor_begin(self->dataset->editor);
  graft_dataset_store_changed(self->dataset);
  caption_next(self);
}

static void
ask_for_command(GraftCaptionTools *self)
{
  g_autofree char *last = g_settings_get_string(graft_settings(), "caption-command");

  ask_for_edit(self, _("Caption With a Command"),
               _("It runs once for each image, with the image’s path in place of {}, or else at "
                 "the end. What it prints becomes the caption."),
               graft_vbox(6, new_entry("command", _("Command"), last),
                          gtk_check_button_new_with_mnemonic(_("Replace _existing captions")),
                          NULL),
               _("_Run"), on_command_confirmed);
}

static void
fill(GtkWidget *list, const GArray *tallies, gboolean activatable)
{
  graft_remove_children(list);
  for (guint i = 0; i < MIN(tallies->len, MAX_LISTED); i++) {
    const GraftTally *tally = &g_array_index(tallies, GraftTally, i);
    g_autofree char *count = g_strdup_printf("%u", tally->count);
    GtkWidget *line = graft_hbox(12, graft_hexpanded(graft_line(tally->name, NULL)),
                                 graft_styled(gtk_label_new(count), "dim-label numeric"), NULL);

    gtk_list_box_append(GTK_LIST_BOX(list),
                        g_object_new(GTK_TYPE_LIST_BOX_ROW, "name", tally->name, "activatable",
                                     activatable, "child", line, NULL));
  }
  if (tallies->len == 0)
    gtk_list_box_append(GTK_LIST_BOX(list),
                        g_object_new(GTK_TYPE_LIST_BOX_ROW, "activatable", FALSE, "child",
                                     graft_label(_("None yet"), "dim-label"), NULL));
}

static void
on_popover_shown(GraftCaptionTools *self, GtkWidget *popover)
{
  if (gtk_widget_is_ancestor(self->tags, popover))
    fill(self->tags, self->dataset->tags, TRUE);
  else
    fill(self->buckets, self->dataset->buckets, FALSE);
}

static void
on_tag_chosen(GraftCaptionTools *self, GtkWidget *row)
{
  gtk_editable_set_text(self->search, gtk_widget_get_name(row));
  gtk_popover_popdown(GTK_POPOVER(gtk_widget_get_ancestor(row, GTK_TYPE_POPOVER)));
}

static GtkWidget *
new_tally_list(GraftCaptionTools *self, GtkWidget *button)
{
  GtkWidget *list = g_object_new(GTK_TYPE_LIST_BOX, "selection-mode", GTK_SELECTION_NONE, NULL);

  graft_menu_button_set_list(button, list, G_CALLBACK(on_popover_shown), self);
  return graft_styled(list, "navigation-sidebar");
}

static void
on_save_failed(GraftCaptionTools *self, const GError *error)
{
  graft_show_error(GTK_WIDGET(self), _("A Caption Was Not Saved"), error);
}

void
graft_caption_tools_connect(GtkWidget *tools, GtkFilterListModel *shown, GtkEditable *search)
{
  GRAFT_CAST(GraftCaptionTools, tools)->shown = g_object_ref(shown);
  GRAFT_CAST(GraftCaptionTools, tools)->search = search;
}

static void
clear(GraftCaptionTools *self)
{
  stop_captioning(self);
  g_clear_object(&self->shown);
}

static void
set_up(GraftCaptionTools *self)
{
  self->dataset = graft_on(self->view.draft->dataset, "save-failed", on_save_failed, self);
  self->tags =
    graft_on(new_tally_list(self, self->tag_button), "row-activated", on_tag_chosen, self);
  self->buckets = new_tally_list(self, self->bucket_button);
  /* A command was meant for the old items. */
  graft_on(self->dataset->items, "items-changed", stop_captioning, self);
}

GRAFT_DEFINE_VIEW(GraftCaptionTools, "setup/caption-tools.ui", set_up, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftCaptionTools, stop, tag_button, bucket_button);
  GRAFT_BIND_CALLBACKS(stop_captioning);
  GRAFT_ADD_ACTION("captions.prefix", ask_for_prefix, NULL);
  GRAFT_ADD_ACTION("captions.replace", ask_for_replacement, "<Control>h");
  GRAFT_ADD_ACTION("captions.command", ask_for_command, NULL);
  GRAFT_ADD_ACTION("captions.undo", undo, "<Control>z");
}
