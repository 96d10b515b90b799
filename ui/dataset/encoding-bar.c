/* No program can tell a short text's encoding, but a person who sees it can. */
#include "base/file.h"
#include "setup/steps.h"

#define PREVIEW_CHARACTERS 80

static const struct {
  const char *name, *title;
} encodings[] = {
  {"windows-1252", N_("Western European")},
  {"windows-1250", N_("Central European")},
  {"windows-1251", N_("Cyrillic")},
  {"koi8-r", N_("Cyrillic")},
  {"gb18030", N_("Simplified Chinese")},
  {"big5", N_("Traditional Chinese")},
  {"cp932", N_("Japanese, Shift JIS")},
  {"euc-jp", N_("Japanese")},
  {"cp949", N_("Korean")},
  {"windows-1253", N_("Greek")},
  {"windows-1254", N_("Turkish")},
  {"windows-1255", N_("Hebrew")},
  {"windows-1256", N_("Arabic")},
  {"windows-1257", N_("Baltic")},
  {"windows-1258", N_("Vietnamese")},
  {"windows-874", N_("Thai")},
  {"macintosh", N_("Western European")},
  {"utf-16le", N_("Unicode")},
  {"utf-16be", N_("Unicode")},
};

typedef struct {
  GraftView view;
  GtkWidget *message;
} GraftEncodingBar;

static void
refresh(GraftEncodingBar *self)
{
  const GraftDatasetStore *dataset = self->view.draft->dataset;
  const char *encoding = self->view.draft->options->text_encoding;

  gtk_widget_set_visible(GTK_WIDGET(self), dataset->foreign > 0);
  if (dataset->undecoded > 0 || encoding == NULL)
    graft_label_printf(self->message,
                       ngettext("The encoding of %u caption file is not known.",
                                "The encoding of %u caption files is not known.",
                                dataset->undecoded),
                       dataset->undecoded);
  else
    graft_label_printf(self->message,
                       ngettext("%u caption file is read as %s.",
                                "%u caption files are read as %s.", dataset->foreign),
                       dataset->foreign, encoding);
}

static const char *
chosen_in(GtkWidget *list)
{
  return encodings[gtk_drop_down_get_selected(GTK_DROP_DOWN(list))].name;
}

static GtkWidget *
new_preview(const GraftExcerpt *excerpt, const char *encoding)
{
  g_autofree char *name = g_filename_display_basename(excerpt->path);
  g_autofree char *text = graft_text_decode(excerpt->start, encoding);
  g_autofree char *start =
    text != NULL ? g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), PREVIEW_CHARACTERS))
                 : NULL;

  return graft_vbox(0, graft_line(name, "caption dim-label"),
                    start != NULL ? graft_label(g_strstrip(start), NULL)
                                  : graft_label(_("It is not in this encoding."), "error"),
                    NULL);
}

static void
show_previews(GraftEncodingBar *self, GParamSpec *property, GtkWidget *list)
{
  const GArray *excerpts = self->view.draft->dataset->excerpts;
  GtkWidget *previews = gtk_widget_get_next_sibling(list);

  graft_remove_children(previews);
  for (guint i = 0; i < excerpts->len; i++)
    gtk_box_append(GTK_BOX(previews),
                   new_preview(&g_array_index(excerpts, GraftExcerpt, i), chosen_in(list)));
}

static void
on_confirmed(gpointer owner, GtkWidget *fields)
{
  graft_draft_set(GRAFT_CAST(GraftEncodingBar, owner)->view.draft, "text-encoding",
                  chosen_in(gtk_widget_get_first_child(fields)));
}

static void
ask(GraftEncodingBar *self)
{
  const char *current = self->view.draft->options->text_encoding;
  GtkStringList *titles = gtk_string_list_new(NULL);
  guint selected = 0;

  for (guint i = 0; i < G_N_ELEMENTS(encodings); i++) {
    gtk_string_list_take(titles,
                         g_strdup_printf("%s (%s)", _(encodings[i].title), encodings[i].name));
    if (current != NULL && g_ascii_strcasecmp(current, encodings[i].name) == 0)
      selected = i;
  }

  GtkWidget *list = graft_named(gtk_drop_down_new(G_LIST_MODEL(titles), NULL), _("Text encoding"));
  GtkWidget *fields = graft_vbox(12, list, graft_vbox(6, NULL), NULL);

  g_object_set(list, "name", "encoding", "selected", selected, NULL);
  show_previews(self, NULL, graft_on(list, "notify::selected", show_previews, self));
  graft_ask(
    self, _("Text Encoding"),
    _("Choose the encoding in which the captions below read correctly. The files are not changed."),
    fields, _("_Use It"), on_confirmed);
}

GRAFT_DEFINE_VIEW(GraftEncodingBar, "dataset/encoding-bar.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftEncodingBar, message);
  GRAFT_BIND_CALLBACKS(ask);
}
