/* The settings of automatic captions, for a question that may be asked many times. */
#include "base/background.h"
#include "base/saved-path.h"
#include "dataset/parts.h"
#include "job/dataset-work.h"

typedef struct {
  GraftView view;
  GtkWidget *captioner, *model, *offer, *goal, *goal_note, *class_word, *instruction, *threshold;
  GtkWidget *overwrite, *worded, *tagged;
  GtkStringList *captioners, *goals;
  gboolean has_own_goal, is_syncing;
} GraftCaptionerForm;

/* After the table's entries comes one for any other model, which has no name. */
static const GraftCaptionerInfo *
chosen(const GraftCaptionerForm *self)
{
  return &graft_captioners[gtk_drop_down_get_selected(GTK_DROP_DOWN(self->captioner))];
}

static void
choose(GraftCaptionerForm *self, const char *model)
{
  guint position = 0;

  while (graft_captioners[position].name != NULL &&
         !g_str_equal(graft_captioners[position].name, model))
    position++;
  if (graft_captioners[position].name == NULL)
    gtk_editable_set_text(GTK_EDITABLE(self->model), model);
  gtk_drop_down_set_selected(GTK_DROP_DOWN(self->captioner), position);
}

static void
show_choices(GraftCaptionerForm *self)
{
  if (self->view.browser == NULL || self->is_syncing)
    return;

  const GraftCaptionerInfo *info = chosen(self);
  guint goal = gtk_drop_down_get_selected(GTK_DROP_DOWN(self->goal));
  g_autofree char *offer = info->name != NULL ? graft_describe_offer(info->offer) : NULL;

  if (info->name != NULL)
    graft_label_printf(self->offer, "%s %s", _(info->description), offer);
  else
    graft_label_show(self->offer,
                     _("A model from Hugging Face is downloaded first. Read its licence there."));
  graft_label_show(self->goal_note, _(graft_caption_goals[goal].description));
  gtk_widget_set_visible(self->model, info->name == NULL);
  gtk_widget_set_visible(self->worded, !info->is_tagger);
  gtk_widget_set_visible(self->tagged, info->is_tagger);
}

static const char *
text_or_null(GtkWidget *entry)
{
  const char *text = gtk_editable_get_text(GTK_EDITABLE(entry));
  return *text != '\0' ? text : NULL;
}

static void
on_confirmed(gpointer owner, const GPtrArray *items, GtkWidget *form)
{
  GraftCaptionerForm *self = GRAFT_CAST(GraftCaptionerForm, form);
  const GraftBrowser *browser = self->view.browser;
  const char *model = chosen(self)->name != NULL ? chosen(self)->name : text_or_null(self->model);
  g_autofree char *resolved =
    model != NULL && *model == '~' ? graft_path_resolve_typed(model, NULL) : g_strdup(model);
  GraftCaptionSettings settings = {
    resolved, gtk_drop_down_get_selected(GTK_DROP_DOWN(self->goal)), text_or_null(self->class_word),
    chosen(self)->is_tagger ? NULL : text_or_null(self->instruction),
    .threshold = gtk_spin_button_get_value(GTK_SPIN_BUTTON(self->threshold))};

  if (model == NULL) {
    graft_toast(owner, _("Choose a model."));
    return;
  }
  self->has_own_goal = TRUE;
  g_settings_set_string(graft_settings(), "captioner", model);
  graft_dataset_caption(browser->dataset, items,
                        gtk_check_button_get_active(GTK_CHECK_BUTTON(self->overwrite)), &settings,
                        browser->draft->options);
}

static GraftCaptionGoal
goal_of(const GraftDraft *draft)
{
  return g_strcmp0(draft->goal, "person") == 0   ? GRAFT_CAPTION_CHARACTER
         : g_strcmp0(draft->goal, "object") == 0 ? GRAFT_CAPTION_SUBJECT
         : g_strcmp0(draft->goal, "style") == 0  ? GRAFT_CAPTION_STYLE
                                                 : GRAFT_CAPTION_GENERAL;
}

void
graft_captioner_form_ask(GtkWidget *form, gpointer owner, gboolean prefers_current)
{
  GraftCaptionerForm *self = GRAFT_CAST(GraftCaptionerForm, form);

  graft_background_cancel(&self->view.pending); /* the choice must not change before their eyes */
  if (gtk_widget_get_parent(form) != NULL)      /* the last question may still be fading */
    gtk_widget_unparent(form);
  if (!self->has_own_goal)
    gtk_drop_down_set_selected(GTK_DROP_DOWN(self->goal), goal_of(self->view.browser->draft));
  gtk_check_button_set_active(GTK_CHECK_BUTTON(self->overwrite), FALSE);
  show_choices(self);
  graft_ask_for_scope(
    owner,
    (GraftScopeQuestion){_("Caption Images"), "", _("Ca_ption"), on_confirmed, prefers_current},
    form);
}

static gpointer
find_default(gconstpointer options)
{
  return (gpointer) graft_captioner_default(options)->name;
}

static void
adopt_default(gpointer self, gpointer name)
{
  choose(self, name);
}

static void
set_up(GraftCaptionerForm *self)
{
  static const GraftBackground kind = {NULL, adopt_default, (GDestroyNotify) graft_options_free,
                                       .load = find_default};
  g_autofree char *last = g_settings_get_string(graft_settings(), "captioner");

  self->is_syncing = TRUE;
  for (const GraftCaptionerInfo *info = graft_captioners; info->name != NULL; info++)
    gtk_string_list_append(self->captioners, info->offer->title);
  gtk_string_list_append(self->captioners, _("Another model"));
  for (int goal = 0; goal < GRAFT_N_CAPTION_GOALS; goal++)
    gtk_string_list_append(self->goals, _(graft_caption_goals[goal].title));
  gtk_spin_button_set_value(GTK_SPIN_BUTTON(self->threshold), GRAFT_DEFAULT_TAG_THRESHOLD);
  self->is_syncing = FALSE;
  choose(self, *last != '\0' ? last : "smolvlm");
  if (*last == '\0')
    graft_background_start(self, &self->view.pending, &kind,
                           graft_options_copy(self->view.browser->draft->options));
}

GRAFT_DEFINE_VIEW(GraftCaptionerForm, "dataset/captioner-form.ui", set_up, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftCaptionerForm, captioner, captioners, model, offer);
  GRAFT_BIND_CHILDREN(GraftCaptionerForm, goal, goals, goal_note, class_word, instruction);
  GRAFT_BIND_CHILDREN(GraftCaptionerForm, threshold, overwrite, worded, tagged);
  GRAFT_BIND_CALLBACKS(show_choices);
}
