/* The button for automatic captions, with its menu of edits to many captions. */
#include "dataset/parts.h"
#include "job/dataset-work.h"

typedef struct {
  GraftView view;
  GtkWidget *form;
} GraftCaptionTools;

static const struct {
  const char *action, *name, *heading, *body, *placeholder, *verb;
} rewrites[] = {
  [GRAFT_REWRITE_PREFIX] = {"captions.prefix", "prefix", N_("Add a Prefix"),
                            N_("It goes in front of every caption that does not start with it. End "
                               "it with a comma or a space."),
                            N_("Prefix"), N_("_Add")},
  [GRAFT_REWRITE_SUFFIX] = {"captions.suffix", "suffix", N_("Add a Suffix"),
                            N_("It goes after every caption that does not end with it. Start it "
                               "with a comma or a space."),
                            N_("Suffix"), N_("_Add")},
  [GRAFT_REWRITE_ADD_TAGS] = {"captions.add-tags", "tags", N_("Add Tags"),
                              N_("Each goes at the end of every caption that lacks it. Separate "
                                 "them with commas."),
                              N_("Tags"), N_("_Add")},
  [GRAFT_REWRITE_REMOVE_TAGS] = {"captions.remove-tags", "tags", N_("Remove Tags"),
                                 N_("Only whole tags are removed. Separate them with commas."),
                                 N_("Tags"), N_("_Remove")},
  [GRAFT_REWRITE_REPLACE] = {"captions.replace", "find", N_("Find and Replace"),
                             N_("The text is found exactly as it is typed."), N_("Find"),
                             N_("_Replace All")},
};

/* A new caption file would hide what a table says that cannot be read yet. */
static void
refresh(GraftCaptionTools *self)
{
  const GraftDatasetStore *dataset = self->view.browser->dataset;
  gboolean is_read = dataset->undecoded == 0;
  gboolean can_work = is_read && graft_dataset_store_can_work(dataset);

  for (gsize i = 0; i < G_N_ELEMENTS(rewrites); i++)
    gtk_widget_action_set_enabled(GTK_WIDGET(self), rewrites[i].action, is_read);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.command", can_work);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "captions.generate", can_work);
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

static void
on_rewrite_confirmed(gpointer owner, const GPtrArray *items, GtkWidget *fields)
{
  GraftCaptionTools *self = owner;
  GraftRewrite rewrite = {GPOINTER_TO_UINT(g_object_get_data(G_OBJECT(fields), "kind")),
                          text_of(gtk_widget_get_first_child(fields)),
                          text_of(gtk_widget_get_last_child(fields))};
  guint count = graft_dataset_store_rewrite(self->view.browser->dataset, items, rewrite);

  graft_toast(owner, ngettext("%u caption changed", "%u captions changed", count), count);
}

static void
ask_for_rewrite(GraftCaptionTools *self, const char *action)
{
  GraftRewriteKind kind = 0;

  while (kind < GRAFT_REWRITE_REPLACE && !g_str_equal(rewrites[kind].action, action))
    kind++;

  const char *sought = kind >= GRAFT_REWRITE_REMOVE_TAGS ? self->view.browser->search : "";
  GtkWidget *fields =
    graft_vbox(6, new_entry(rewrites[kind].name, _(rewrites[kind].placeholder), sought), NULL);

  if (kind == GRAFT_REWRITE_REPLACE)
    gtk_box_append(GTK_BOX(fields), new_entry("replacement", _("Replace with"), ""));
  g_object_set_data(G_OBJECT(fields), "kind", GUINT_TO_POINTER(kind));
  graft_ask_for_scope(self,
                      (GraftScopeQuestion){_(rewrites[kind].heading), _(rewrites[kind].body),
                                           _(rewrites[kind].verb), .chosen = on_rewrite_confirmed},
                      fields);
}

static void
on_command_confirmed(gpointer owner, const GPtrArray *items, GtkWidget *fields)
{
  GraftCaptionTools *self = owner;
  const char *line = text_of(gtk_widget_get_first_child(fields));
  g_autoptr(GError) error = NULL;
  g_auto(GStrv) command = NULL;

  g_settings_set_string(graft_settings(), "caption-command", line);
  if (!g_shell_parse_argv(line, NULL, &command, &error)) {
    graft_show_error(owner, _("The Command Failed"), error);
    return;
  }
  graft_dataset_caption_with_command(
    self->view.browser->dataset, items,
    gtk_check_button_get_active(GTK_CHECK_BUTTON(gtk_widget_get_last_child(fields))), command);
}

static void
ask_for_command(GraftCaptionTools *self)
{
  g_autofree char *last = g_settings_get_string(graft_settings(), "caption-command");

  graft_ask_for_scope(
    self,
    (GraftScopeQuestion){_("Caption With a Command"),
                         _("It runs once for each image, with the image’s path in place of {}, or "
                           "else at the end. What it prints becomes the caption."),
                         _("_Run"), .chosen = on_command_confirmed},
    graft_vbox(6, new_entry("command", _("Command"), last),
               graft_question_check_button(_("Replace _existing captions"), FALSE), NULL));
}

void
graft_caption_tools_ask(GtkWidget *tools, gboolean prefers_current)
{
  graft_captioner_form_ask(GRAFT_CAST(GraftCaptionTools, tools)->form, tools, prefers_current);
}

static void
ask_for_captions(GraftCaptionTools *self)
{
  graft_caption_tools_ask(GTK_WIDGET(self), FALSE);
}

static void
set_up(GraftCaptionTools *self)
{
  self->form =
    g_object_ref_sink(graft_view_new("GraftCaptionerForm", self->view.queue, self->view.browser));
}

GRAFT_DEFINE_VIEW(GraftCaptionTools, "dataset/caption-tools.ui", set_up, refresh, NULL)
{
  GRAFT_OWN(GraftCaptionTools, form, g_object_unref);
  GRAFT_ADD_ACTION("captions.generate", ask_for_captions, NULL);
  for (gsize i = 0; i < G_N_ELEMENTS(rewrites); i++)
    GRAFT_ADD_ACTION(rewrites[i].action, ask_for_rewrite,
                     i == GRAFT_REWRITE_REPLACE ? "<Control>h" : NULL);
  GRAFT_ADD_ACTION("captions.command", ask_for_command, NULL);
}
