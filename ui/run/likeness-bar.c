/* The recommended checkpoint with its reason, or the offer to score samples that have no scores. */
#include "run/views.h"

#include "job/run-scoring.h"

#define DISMISSED "dismissed-likeness" /* on the run: the text that was */

typedef struct {
  GraftView view;
  GtkWidget *verdict, *warning, *score, *show;
  GraftWatch *watch; /* while it scores */
  guint64 shown;     /* tells the data that is shown from any other */
} GraftLikenessBar;

int
graft_recommended_step(const GraftRun *run)
{
  g_auto(GraftRecommendation) best = graft_run_recommend(run);
  return best.step;
}

void
graft_label_show_likeness(GtkWidget *label, const GraftRun *run, int step)
{
  const GraftScores *scores = run->history->scores;
  const GraftStepScore *own = graft_scores_find(scores, step);
  gboolean is_best = own != NULL && step > 0 && step == graft_recommended_step(run);
  gboolean copies = own != NULL && graft_step_count_copies(scores, own) > 0,
           is_alike = own != NULL && graft_step_lacks_variety(scores, own);

  graft_label_show(label, NULL);
  if (own != NULL)
    graft_label_printf(label,
                       is_best    ? _("Recommended, likeness %.2f")
                       : copies   ? _("Copies images, likeness %.2f")
                       : is_alike ? _("Little variety, likeness %.2f")
                                  : _("Likeness %.2f"),
                       graft_step_likeness(own));
  gtk_widget_set_css_classes(label, (const char *[]){"caption", "numeric",
                                                     is_best              ? "success"
                                                     : copies || is_alike ? "warning"
                                                                          : "dim-label",
                                                     NULL});
}

/* A run that is training scores its own samples, if it has the model. */
static gboolean
offers_scoring(const GraftRun *run)
{
  const GraftStepScore *latest = graft_scores_latest(run->history->scores);

  if (run->options->likeness == GRAFT_TOGGLE_OFF || g_strcmp0(run->options->scorer, "none") == 0 ||
      !graft_run_can_be_scored(run))
    return FALSE;
  if (run->state == GRAFT_RUN_RUNNING)
    return run->forecast.lacks_scorer && latest == NULL;
  return latest == NULL || latest->step < graft_history_sample_at(run->history, G_MAXINT)->step;
}

static void
show_scores(GraftLikenessBar *self)
{
  const GraftRun *run = self->view.run;
  g_auto(GraftRecommendation) best = graft_run_recommend(run);
  g_autofree char *overfitting = graft_scores_describe_overfitting(run->history->scores);
  gboolean offers = offers_scoring(run);
  g_autofree char *verdict =
    best.step > 0 ? g_strdup_printf(_("Step %d is recommended. %s"), best.step, best.reason)
                  : g_strdup(best.reason);
  g_autofree char *text = g_strjoin(" ", verdict, overfitting, NULL);

  graft_label_show(
    self->verdict,
    verdict != NULL
      ? text
      : _("Graft can recommend a checkpoint by how like the dataset its samples are."));
  gtk_widget_set_tooltip_text(self->verdict, text); /* a narrow window cuts it short */
  gtk_widget_set_visible(self->warning, overfitting != NULL);
  graft_set_style(GTK_WIDGET(self), "caution", overfitting != NULL);
  gtk_widget_set_visible(self->score, offers);
  gtk_widget_set_visible(self->show, best.step > 0);
  gtk_widget_set_visible(GTK_WIDGET(self),
                         (offers || best.reason != NULL) &&
                           g_strcmp0(g_object_get_data(G_OBJECT(run), DISMISSED),
                                     gtk_label_get_text(GTK_LABEL(self->verdict))) != 0);
}

/* Until it has something else to say. */
static void
dismiss(GraftLikenessBar *self)
{
  g_object_set_data_full(G_OBJECT(self->view.run), DISMISSED,
                         g_strdup(gtk_label_get_text(GTK_LABEL(self->verdict))), g_free);
  gtk_widget_set_visible(GTK_WIDGET(self), FALSE);
}

static void
refresh(GraftLikenessBar *self)
{
  const GraftRun *run = self->view.run;
  guint64 data = ((guint64) run->history_serial << 48) + ((guint64) run->state << 44) +
                 ((guint64) run->history->saves << 24) + (guint64) run->step + 1 +
                 run->history->samples->len;

  if (self->watch == NULL && data != self->shown)
    show_scores(self);
  self->shown = data;
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftLikenessBar *self = owner;

  if (event == NULL)
    return TRUE;
  if (event->kind == GRAFT_EVENT_PROGRESS && event->total > 0)
    graft_label_printf(self->verdict, "%s: %d%%", graft_phase_title(event->phase),
                       (int) (100 * event->done / event->total));
  else if (event->kind == GRAFT_EVENT_SCORED)
    graft_run_note_scores(self->view.run, event);
  else if (event->kind == GRAFT_EVENT_FAILED)
    graft_show_error(owner, _("The Samples Were Not Scored"),
                     &(GError){GRAFT_ERROR, GRAFT_ERROR_FAILED, (char *) event->text});
  if (graft_event_is_last(event)) {
    g_clear_pointer(&self->watch, graft_watch_free);
    show_scores(self);
  }
  return TRUE;
}

static void
start_scoring(gpointer owner, GtkWidget *extra)
{
  GraftLikenessBar *self = owner;

  if (self->watch != NULL)
    return;
  self->watch = graft_watch_start(graft_score_run, self->view.run->options, on_event, self);
  graft_label_show(self->verdict, graft_phase_title(GRAFT_PHASE_SCORING));
  gtk_widget_set_visible(self->score, FALSE);
}

static void
ask_to_score(GraftLikenessBar *self)
{
  g_autofree char *model = graft_offer_describe(&graft_embedder_offer);
  g_autofree char *text = g_strdup_printf(
    _("Scoring needs %s from Hugging Face. After that, every run scores its samples as it trains."),
    model);

  if (self->view.run->options->scorer != NULL || graft_offer_is_on_disk(&graft_embedder_offer))
    start_scoring(self, NULL);
  else
    graft_ask(self, _("Download DINOv2?"), text, NULL, _("_Download"), start_scoring);
}

static void
explain(GraftLikenessBar *self)
{
  graft_ask(self, _("About Likeness"),
            _("Likeness is how much the samples resemble the dataset’s images to DINOv2, or the "
              "subject if the dataset has masks. The band shows what those images score among "
              "themselves.\n\n"
              "“Nearest image” rises as a sample copies one training image, and “Variety” falls as "
              "different prompts give the same image. A triangle marks where that goes too far.\n\n"
              "It cannot tell one face from another, and does not judge lettering, anatomy, a "
              "style apart from its subjects, or whether a prompt was followed. Look at the "
              "samples too."),
            NULL, NULL, NULL);
}

static void
clear(GraftLikenessBar *self)
{
  g_clear_pointer(&self->watch, graft_watch_free);
}

GRAFT_DEFINE_VIEW(GraftLikenessBar, "run/likeness-bar.ui", NULL, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftLikenessBar, verdict, warning, score, show);
  GRAFT_BIND_CALLBACKS(ask_to_score, explain, dismiss);
}
