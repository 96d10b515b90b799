/* In place of the images, for a robot's dataset: which cameras and columns the model gets. */
#include "base/file.h"
#include "base/format.h"
#include "job/episode-preview.h"
#include "robot/robot-views.h"
#include "thumbnail.h"
#include "train/robot/policy-export.h"

#define MAX_FAULTS_SHOWN 5

enum { STATES, ACTIONS, N_SIGNALS };

static const char *const keys[N_SIGNALS] = {"state-columns", "action-columns"};

typedef struct {
  GraftView view;
  guint generation; /* the dataset store's that the controls show */
  gboolean syncing;
  GtkWidget *summary, *faults, *mapping, *camera_grid, *signals;
  GtkWidget *views[GRAFT_MAX_CAMERAS], *cameras[GRAFT_MAX_CAMERAS];
  guint chosen[GRAFT_MAX_CAMERAS]; /* in each of those lists */
  GtkWidget *columns[N_SIGNALS], *outcomes[N_SIGNALS];
} GraftRobotPage;

static const GraftEpisodePreview *
preview_of(const GraftFolderScan *scan)
{
  static const GraftEpisodePreview none;
  return scan->preview != NULL ? scan->preview : &none;
}

static void
add_name(GString *list, const char *name)
{
  g_string_append_printf(list, "%s%s", list->len > 0 ? ", " : "", name);
}

/* A camera that is taken from another view changes places with the one that it replaces, and all
 * move up into any gap. The first entry of each list is no camera. */
static void
rearrange(guint *chosen, int changed, guint wanted)
{
  int filled = 0;

  for (int view = 0; view < GRAFT_MAX_CAMERAS; view++)
    if (wanted > 0 && chosen[view] == wanted)
      chosen[view] = chosen[changed];
  chosen[changed] = wanted;
  for (int view = 0; view < GRAFT_MAX_CAMERAS; view++)
    if (chosen[view] > 0)
      chosen[filled++] = chosen[view];
  while (filled < GRAFT_MAX_CAMERAS)
    chosen[filled++] = 0;
}

static void
on_camera_chosen(GraftRobotPage *self, GParamSpec *property, GtkWidget *list)
{
  g_autoptr(GString) names = g_string_new(NULL);
  guint wanted = gtk_drop_down_get_selected(GTK_DROP_DOWN(list));
  int changed = 0;

  while (self->cameras[changed] != list)
    changed++;
  if (self->syncing || wanted == self->chosen[changed])
    return;
  rearrange(self->chosen, changed, wanted);
  for (int view = 0; view < GRAFT_MAX_CAMERAS; view++) {
    GtkDropDown *each = GTK_DROP_DOWN(self->cameras[view]);

    gtk_drop_down_set_selected(each, self->chosen[view]);
    if (self->chosen[view] > 0)
      add_name(names, gtk_string_object_get_string(gtk_drop_down_get_selected_item(each)));
  }
  graft_draft_set(self->view.draft, "cameras", names->str);
}

/* Where the scan has failed, these are the option's own words. */
static GStrv
list_cameras(const GraftFolderScan *scan, const GraftRobot *robot)
{
  if (robot != NULL)
    return g_strdupv(robot->cameras);
  return scan->folders.choice.cameras != NULL
           ? g_regex_split_simple("\\s*[,;]\\s*", scan->folders.choice.cameras, 0, 0)
           : graft_lerobot_default_cameras(preview_of(scan)->source);
}

static void
show_cameras(GraftRobotPage *self, const GraftFolderScan *scan, const GraftRobot *robot)
{
  const GPtrArray *features = preview_of(scan)->source->features;
  g_auto(GStrv) cameras = list_cameras(scan, robot);

  for (guint view = 0; view < GRAFT_MAX_CAMERAS; view++) {
    g_autoptr(GtkStringList) names = gtk_string_list_new((const char *[]){_("No camera"), NULL});
    const char *used = view < g_strv_length(cameras) ? cameras[view] : "";
    guint chosen = 0;

    for (guint i = 0; i < features->len; i++) {
      const GraftFeature *feature = features->pdata[i];

      if (feature->kind == GRAFT_FEATURE_NUMBERS)
        continue;
      if (g_str_equal(feature->name, used))
        chosen = g_list_model_get_n_items(G_LIST_MODEL(names));
      gtk_string_list_append(names, feature->name);
    }
    gtk_drop_down_set_model(GTK_DROP_DOWN(self->cameras[view]), G_LIST_MODEL(names));
    gtk_drop_down_set_selected(GTK_DROP_DOWN(self->cameras[view]), chosen);
    self->chosen[view] = chosen;
    graft_thumbnail_set_image(self->views[view], preview_of(scan)->views[view], 0);
  }
}

static void
on_column_toggled(GraftRobotPage *self, GtkWidget *toggled)
{
  GtkWidget *box = gtk_widget_get_parent(toggled);
  g_autoptr(GString) names = g_string_new(NULL);

  for (GtkWidget *check = gtk_widget_get_first_child(box); check != NULL;
       check = gtk_widget_get_next_sibling(check))
    if (gtk_check_button_get_active(GTK_CHECK_BUTTON(check)))
      add_name(names, g_object_get_data(G_OBJECT(check), "column"));
  graft_draft_set(self->view.draft, keys[box == self->columns[ACTIONS]], names->str);
}

/* Without @signals the scan has failed, and the option's own words count. */
static gboolean
is_in_use(const GraftSignals *signals, const char *chosen, const char *column)
{
  g_auto(GStrv) words = g_regex_split_simple("\\s*(?:\\[.*?\\]|[,;])\\s*", chosen, 0, 0);

  for (int p = 0; signals != NULL && p < signals->n_parts; p++)
    if (g_str_equal(signals->parts[p].column, column))
      return TRUE;
  return signals == NULL && g_strv_contains((const char *const *) words, column);
}

static char *
describe_signals(const GraftSignals *signals, int most)
{
  GString *text = g_string_new(NULL);
  int relative = 0;

  g_string_printf(text, _("%d of at most %d values."), signals->width, most);
  for (int p = 0; p < signals->n_parts; p++)
    relative += signals->parts[p].relative ? signals->parts[p].count : 0;
  if (relative > 0)
    g_string_append_printf(g_string_append_c(text, ' '), _("Relative to the state: %d."), relative);
  return g_string_free(text, FALSE);
}

static void
show_columns(GraftRobotPage *self, int which, const GraftFolderScan *scan, const GraftRobot *robot)
{
  const GPtrArray *features = preview_of(scan)->source->features;
  const GraftSignals *signals = NULL;
  g_autofree char *chosen =
    graft_options_get(self->view.draft->options, graft_option_find(keys[which], NULL));
  g_autofree char *outcome = NULL;

  if (robot != NULL) {
    signals = which == STATES ? &robot->states : &robot->actions;
    outcome = describe_signals(signals, which == STATES ? robot->spec.state_width
                                                        : robot->spec.action_width);
  }
  graft_label_show(self->outcomes[which], outcome);
  graft_remove_children(self->columns[which]);
  for (guint i = 0; i < features->len; i++) {
    const GraftFeature *feature = features->pdata[i];

    if (feature->kind != GRAFT_FEATURE_NUMBERS)
      continue;

    g_autofree char *label = g_strdup_printf("%s (%d)", feature->name, feature->width);
    g_autofree char *name = g_strconcat(keys[which], ":", feature->name, NULL);
    g_autofree char *parts = feature->names != NULL ? g_strjoinv(", ", feature->names) : NULL;
    GtkWidget *check =
      g_object_new(GTK_TYPE_CHECK_BUTTON, "name", name, "label", label, "tooltip-text", parts,
                   "active", is_in_use(signals, chosen, feature->name), NULL);

    g_object_set_data_full(G_OBJECT(check), "column", g_strdup(feature->name), g_free);
    gtk_box_append(GTK_BOX(self->columns[which]),
                   graft_on(check, "toggled", on_column_toggled, self));
  }
}

static char *
list_faults(const GraftFolderScan *scan)
{
  const GPtrArray *skipped = scan->dataset != NULL ? scan->dataset->skipped : NULL;
  GString *text = g_string_new(scan->problem);

  for (guint i = 0; scan->problem == NULL && skipped != NULL && i < skipped->len; i++) {
    const GraftSkipped *file = skipped->pdata[i];
    g_autofree char *name = graft_path_relative_to(scan->folders.images, file->path);

    if (i == MAX_FAULTS_SHOWN) {
      g_string_append_printf(text, _("And %u more, which “graft-cli dataset” lists."),
                             skipped->len - i);
      break;
    }
    g_string_append_printf(text, _("“%s” is skipped: %s"), name, file->reason);
    g_string_append_c(text, '\n');
  }
  return g_strchomp(g_string_free(text, FALSE));
}

static void
show_summary(GraftRobotPage *self, const GraftRobot *robot)
{
  guint count = robot->episodes->len;
  double steps = 0;

  for (guint i = 0; i < count; i++)
    steps += ((const GraftEpisode *) robot->episodes->pdata[i])->length;

  g_autofree char *duration = graft_format_duration(steps / robot->rate);
  graft_label_printf(self->summary,
                     ngettext("%u episode, %s at %.4g steps a second · LeRobot %s",
                              "%u episodes, %s at %.4g steps a second · LeRobot %s", count),
                     count, duration, robot->rate, robot->version);
}

static void
refresh(GraftRobotPage *self)
{
  const GraftDatasetStore *dataset = self->view.draft->dataset;
  const GraftFolderScan *scan = graft_dataset_store_first_scan(dataset);
  const GraftRobot *robot = graft_dataset_robot(graft_dataset_store_first(dataset));

  if (dataset->scanning != NULL)
    graft_label_show(self->summary, _("Checking the episodes…"));
  if (dataset->scanning != NULL || scan == NULL || self->generation == dataset->generation)
    return;

  g_autofree char *faults = list_faults(scan);
  self->generation = dataset->generation;
  graft_label_show_message(self->faults, faults);
  graft_label_show(self->summary, NULL);
  if (robot != NULL)
    show_summary(self, robot);
  gtk_widget_set_visible(self->mapping, preview_of(scan)->source != NULL);
  if (preview_of(scan)->source == NULL)
    return;
  self->syncing = TRUE;
  show_cameras(self, scan, robot);
  self->syncing = FALSE;
  for (int which = 0; which < N_SIGNALS; which++)
    show_columns(self, which, scan, robot);
}

char *
graft_robot_describe_run(const GraftDraft *draft)
{
  const GraftOptions *options = draft->check->resolved;
  const GraftRobot *robot = graft_dataset_robot(graft_dataset_store_first(draft->dataset));

  if (robot == NULL)
    return NULL;

  guint held_out = draft->check->counted ? MIN((guint) options->hold_out, robot->episodes->len) : 0;
  g_autofree char *memory =
    graft_format_size(graft_forecast_working_memory(&draft->check->forecast)->total);

  return g_strdup_printf(
    _("%s learns from the episodes (trained on: %u, held out: %u). It takes %d steps "
      "at network dim %d, and sees %.0f windows. It needs %s."),
    draft->model_title, robot->episodes->len - held_out, held_out, options->steps, options->rank,
    (double) options->steps * graft_options_global_batch(options) * options->accumulate, memory);
}

gboolean
graft_robot_export(const char *lora, const char *folder, GError **error)
{
  return graft_policy_export(lora, folder, FALSE, error);
}

static void
set_up(GraftRobotPage *self)
{
  const char *titles[] = {_("Top left: the scene"), _("Bottom left: the left hand"),
                          _("Top right: the right hand")};

  for (int view = 0; view < GRAFT_MAX_CAMERAS; view++) { /* laid out as the model sees them */
    g_autofree char *name = g_strdup_printf("camera-%d", view + 1);

    self->views[view] = graft_named(graft_thumbnail_new(120, FALSE), titles[view]);
    self->cameras[view] = graft_on(g_object_new(GTK_TYPE_DROP_DOWN, "name", name, NULL),
                                   "notify::selected", on_camera_chosen, self);
    gtk_grid_attach(GTK_GRID(self->camera_grid),
                    graft_vbox(4, graft_label(titles[view], "caption-heading"), self->views[view],
                               graft_named(self->cameras[view], titles[view]), NULL),
                    view / 2, view % 2, 1, 1);
  }
  for (int which = 0; which < N_SIGNALS; which++) {
    self->columns[which] = graft_vbox(0, NULL);
    self->outcomes[which] = graft_label("", "caption dim-label numeric");

    GtkWidget *box = graft_vbox(6, self->columns[which], self->outcomes[which], NULL);
    gtk_box_append(GTK_BOX(self->signals),
                   graft_section(_(graft_option_find(keys[which], NULL)->label),
                                 graft_styled(box, "card padded")));
  }
}

GRAFT_DEFINE_VIEW(GraftRobotPage, "robot/dataset-page.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftRobotPage, summary, faults, mapping, camera_grid, signals);
}
