/* The pages that are little more than rows from the option table. */
#include "setup/steps.h"

#include "base/format.h"
#include "job/episode-preview.h"
#include "train/setup/defaults.h"

GtkWidget *
graft_step_page(const char *title, const char *introduction, GtkWidget *first, ...)
{
  GtkWidget *content = graft_vbox(
    18, graft_vbox(6, graft_label(title, "title-2"), graft_label(introduction, "dim-label"), NULL),
    NULL);
  va_list rest;

  va_start(rest, first);
  for (GtkWidget *child = first; child != NULL; child = va_arg(rest, GtkWidget *))
    gtk_box_append(GTK_BOX(content), child);
  va_end(rest);
  return graft_column(content);
}

static const struct {
  const char *name, *icon, *title, *advice;
} goals[] = {
  {"person", "avatar-default-symbolic", N_("A person"),
   N_("10 to 30 photos, with different angles, light and backgrounds.")},
  {"object", "package-x-generic-symbolic", N_("An object or an animal"),
   N_("5 to 20 photos of it, in different places.")},
  {"style", "applications-graphics-symbolic", N_("A style"),
   N_("20 or more images of different things, captioned by what they show.")},
  {GRAFT_GOAL_EDIT, "view-dual-symbolic", N_("An edit, from pairs of images"),
   N_("20 or more images, each before and after the same kind of change.")},
  {GRAFT_GOAL_MOTION, "camera-video-symbolic", N_("A motion, from video clips"),
   N_("10 to 50 videos of a few seconds that show it. Images may be among them.")},
  {GRAFT_GOAL_ROBOT, "applications-engineering-symbolic", N_("A robot’s tasks"),
   N_("A LeRobot dataset, with up to three cameras. This needs several large GPUs, or "
      "weeks.")},
};

static void
on_goal_toggled(GtkCheckButton *button, GraftDraft *draft)
{
  const char *goal = g_intern_string(gtk_widget_get_name(GTK_WIDGET(button)));

  if (gtk_check_button_get_active(button) && g_strcmp0(goal, draft->goal) != 0)
    graft_draft_set_goal(draft, goal);
}

static void
refresh_goal(GtkWidget *radio, GraftDraft *draft)
{
  if (g_strcmp0(gtk_widget_get_name(radio), draft->goal) == 0)
    gtk_check_button_set_active(GTK_CHECK_BUTTON(radio), TRUE);
}

GtkWidget *
graft_goal_step_new(GraftDraft *draft)
{
  GtkWidget *list = graft_list(), *first = NULL;

  for (gsize i = 0; i < G_N_ELEMENTS(goals); i++) {
    GtkWidget *row = graft_row(_(goals[i].title), _(goals[i].advice));
    GtkWidget *radio =
      g_object_new(GTK_TYPE_CHECK_BUTTON, "name", goals[i].name, "group", first, "active",
                   draft->goal != NULL && g_strcmp0(draft->goal, goals[i].name) == 0, NULL);

    first = first != NULL ? first : radio;
    adw_action_row_add_prefix(ADW_ACTION_ROW(row),
                              g_object_new(GTK_TYPE_IMAGE, "icon-name", goals[i].icon, "pixel-size",
                                           32, "margin-top", 14, "margin-bottom", 14, "margin-end",
                                           6, NULL));
    adw_action_row_add_suffix(ADW_ACTION_ROW(row),
                              graft_named(graft_centred(radio), _(goals[i].title)));
    adw_action_row_set_activatable_widget(ADW_ACTION_ROW(row), radio);
    graft_on(draft, "changed", refresh_goal, radio);
    g_signal_connect_object(radio, "toggled", G_CALLBACK(on_goal_toggled), draft, 0);
    gtk_list_box_append(GTK_LIST_BOX(list), row);
  }
  return graft_step_page(_("What should the model learn?"),
                         _("Your answer fills in good settings. You can change any of them."), list,
                         NULL);
}

static GtkWidget *
all_options_button(void)
{
  GtkWidget *button = graft_button(_("All _Options…"), "wizard.all-options", "pill");

  gtk_widget_set_halign(button, GTK_ALIGN_CENTER);
  return button;
}

static void
refresh_for_clips(GtkWidget *section, GraftDraft *draft)
{
  gtk_widget_set_visible(section, draft->spec.step > 0 && draft->spec.chunk_actions == 0);
}

static void
refresh_for_images(GtkWidget *section, GraftDraft *draft)
{
  gtk_widget_set_visible(section, draft->spec.chunk_actions == 0);
}

static void
refresh_for_robots(GtkWidget *section, GraftDraft *draft)
{
  gtk_widget_set_visible(section, draft->spec.chunk_actions > 0);
}

/* One that only some models have. */
static GtkWidget *
section_for(GraftDraft *draft, void (*refresh)(GtkWidget *section, GraftDraft *draft),
            GraftOptionGroup group, GtkWidget *rows)
{
  GtkWidget *section = graft_section(graft_option_group_title(group), rows);

  graft_on(draft, "changed", refresh, section);
  refresh(section, draft);
  return section;
}

GtkWidget *
graft_training_step_new(GraftDraft *draft)
{
  GtkWidget *training = graft_option_group_list(draft, GRAFT_GROUP_TRAINING, FALSE);
  GtkWidget *adapter = graft_option_group_list(draft, GRAFT_GROUP_ADAPTER, FALSE);

  gtk_list_box_append(GTK_LIST_BOX(adapter),
                      graft_option_row_new(draft, graft_option_find("alpha", NULL)));
  gtk_list_box_append(GTK_LIST_BOX(training),
                      graft_option_row_new(draft, graft_option_find("optimizer", NULL)));
  return graft_step_page(
    _("Training"),
    _("These suit the goal, the model and the number of images. Most people leave them as they "
      "are."),
    training, graft_section(graft_option_group_title(GRAFT_GROUP_ADAPTER), adapter),
    section_for(draft, refresh_for_clips, GRAFT_GROUP_CLIPS,
                graft_option_group_list(draft, GRAFT_GROUP_CLIPS, FALSE)),
    section_for(draft, refresh_for_robots, GRAFT_GROUP_ROBOT,
                graft_option_list(draft, "accumulate", "frames", "augment", NULL)),
    section_for(draft, refresh_for_images, GRAFT_GROUP_IMAGES,
                graft_option_list(draft, "resolution", "flip", "prompt", NULL)),
    section_for(draft, refresh_for_images, GRAFT_GROUP_PRIOR,
                graft_option_group_list(draft, GRAFT_GROUP_PRIOR, TRUE)),
    all_options_button(), NULL);
}

/* The folder with cuBLAS is only asked for once it is the remedy. */
static void
refresh_libraries(GtkWidget *list, GraftDraft *draft)
{
  if (draft->options->cuda_libraries != NULL || draft->device.lacks_cublas)
    gtk_widget_set_visible(list, TRUE);
}

/* The forecast stays in sight, whichever row is being changed. */
GtkWidget *
graft_device_step_new(GraftDraft *draft)
{
  GtkWidget *libraries = graft_option_list(draft, "cuda-libraries", NULL);
  GtkWidget *budget = graft_option_list(draft, "device", "vram", "ram", NULL);
  GtkWidget *gpu = graft_forecast_panel_new(draft), *forecast = graft_scrolled(gpu);
  const GraftOption *weights = graft_option_find("weights", NULL);

  if (weights != NULL)
    gtk_list_box_append(GTK_LIST_BOX(budget), graft_option_row_new(draft, weights));
  gtk_widget_set_visible(libraries, FALSE);
  graft_on(draft, "changed", refresh_libraries, libraries);
  refresh_libraries(libraries, draft);
  g_object_set(gpu, "valign", GTK_ALIGN_START, "margin-start", 12, "margin-end", 12, "margin-top",
               18, "margin-bottom", 18, NULL);

  GtkWidget *page = graft_step_page(
    _("Device and memory"),
    _("Graft finds the fastest plan that fits. What it chose is beside each automatic setting."),
    graft_cublas_panel_new(draft), libraries, budget,
    graft_section(_("Memory savings, which do not change the LoRA"),
                  graft_option_list(draft, "cache-latents", "cache-text", "offload-encoders",
                                    "offload-weights", "offload-activations", "recompute", NULL)),
    NULL);
  return graft_with_side_panel(page, forecast);
}

static guint
count_held_out(const GraftDraft *draft)
{
  if (graft_dataset_robot(graft_dataset_store_first(draft->dataset)) != NULL)
    return draft->counted ? (guint) draft->resolved->hold_out : 0;
  return g_hash_table_size(draft->usage.held_out);
}

/* Of the images and videos that are trained on, those that are videos. */
static guint
count_trained_clips(const GraftDraft *draft)
{
  guint count = 0;

  for (guint i = 0; i < graft_dataset_store_count(draft->dataset); i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(draft->dataset, i);

    count += item->video != NULL && !g_hash_table_contains(draft->usage.held_out, item->path);
  }
  return count;
}

static char *
describe_material(const GraftDraft *draft)
{
  const GraftOptions *options = draft->resolved;
  const GraftRobot *robot = graft_dataset_robot(graft_dataset_store_first(draft->dataset));
  guint all = robot != NULL ? robot->episodes->len : draft->dataset->usable;
  guint count = all - MIN(all, count_held_out(draft)),
        clips = MIN(count_trained_clips(draft), count);

  if (robot != NULL)
    return g_strdup_printf(
      ngettext("%s learns from %u episode.", "%s learns from %u episodes.", count),
      draft->model_title, count);
  if (draft->dataset->clips > 0)
    return g_strdup_printf(
      _("%s learns at %d px, from clips of up to %d frames. Videos: %u. Images: %u."),
      draft->model_title, options->resolution, options->frames, clips, count - clips);
  return g_strdup_printf(
    graft_draft_is_edit(draft)
      ? ngettext("%s learns from %u pair at %d px.", "%s learns from %u pairs at %d px.", count)
      : ngettext("%s learns from %u image at %d px.", "%s learns from %u images at %d px.", count),
    draft->model_title, count, options->resolution);
}

static char *
describe_effort(const GraftDraft *draft)
{
  const GraftOptions *options = draft->resolved;
  double shown =
    (double) options->steps * graft_options_global_batch(options) * options->accumulate;
  g_autofree char *memory = g_format_size_full(
    graft_forecast_working_memory(&draft->forecast)->total, G_FORMAT_SIZE_IEC_UNITS);

  if (graft_dataset_robot(graft_dataset_store_first(draft->dataset)) != NULL)
    return g_strdup_printf(
      _("It takes %d steps at network dim %d, and sees %.0f windows. It needs %s."), options->steps,
      options->rank, shown, memory);

  double even = 1.0 / draft->dataset->usable;
  guint times =
    (guint) CLAMP(shown * (draft->counted ? draft->usage.least_share : even) + 0.5, 1, G_MAXINT);
  guint most = (guint) CLAMP(shown * draft->usage.most_share + 0.5, 1, G_MAXINT);
  g_autofree char *work =
    most > times
      ? g_strdup_printf(_("It takes %d steps at network dim %d, and sees each image %u to %u "
                          "times, by its repeats."),
                        options->steps, options->rank, times, most)
      : g_strdup_printf(
          ngettext("It takes %d steps at network dim %d, and sees each image about %u time.",
                   "It takes %d steps at network dim %d, and sees each image about %u times.",
                   times),
          options->steps, options->rank, times);
  return g_strdup_printf(draft->device.gpu != NULL ? _("%s It needs %s of VRAM.")
                                                   : _("%s It needs %s of RAM."),
                         work, memory);
}

/* Sentences with a space before each. */
static char *
describe_other_images(const GraftDraft *draft)
{
  GString *text = g_string_new(NULL);
  guint held_out = count_held_out(draft), regularisation = draft->usage.regularisation;

  if (held_out > 0)
    g_string_append_printf(g_string_append_c(text, ' '),
                           ngettext("%u more is held out for validation.",
                                    "%u more are held out for validation.", held_out),
                           held_out);
  if (regularisation > 0)
    g_string_append_printf(g_string_append_c(text, ' '),
                           ngettext("It also trains on %u regularisation image.",
                                    "It also trains on %u regularisation images.", regularisation),
                           regularisation);
  return g_string_free(text, FALSE);
}

/* With a space before it, or empty. */
static char *
describe_replicas(const GraftForecast *forecast)
{
  return forecast->replicas > 1
           ? g_strdup_printf(
               _(" %d GPUs or processes train together, with an effective batch size of %d."),
               forecast->replicas, forecast->samples_per_step)
           : g_strdup("");
}

static void
refresh_summary(GtkWidget *label, GraftDraft *draft)
{
  const GraftOptions *options = draft->resolved;
  gboolean has_material = draft->dataset->usable > 0 ||
                          graft_dataset_robot(graft_dataset_store_first(draft->dataset)) != NULL;

  if (options == NULL || !has_material || (options->epochs > 0 && !draft->counted)) {
    graft_label_show(label, _("The summary appears once there is a model and there are images."));
    return;
  }

  g_autofree char *name = g_strconcat(draft->options->output != NULL ? draft->options->output : "",
                                      "/", options->name, ".safetensors", NULL);
  g_autofree char *path = graft_short_path(name);
  g_autofree char *what = describe_material(draft), *how = describe_effort(draft);
  g_autofree char *where = g_strdup_printf(_("The LoRA will be %s."), path);
  g_autofree char *group = describe_replicas(&draft->forecast),
                  *others = describe_other_images(draft);

  graft_label_printf(label, "%s%s %s%s%s%s\n%s", what, others, how, group,
                     draft->model_on_disk ? "" : " ",
                     draft->model_on_disk ? "" : _("The model is downloaded first."), where);
}

static void
refresh_warnings(GtkWidget *label, GraftDraft *draft)
{
  graft_label_show_message(label, draft->warnings);
}

GtkWidget *
graft_review_step_new(GraftDraft *draft)
{
  GtkWidget *summary = graft_label("", "card padded"),
            *warnings = graft_label("", "card padded warning");

  graft_on(draft, "changed", refresh_warnings, warnings);
  refresh_warnings(warnings, draft);

  graft_on(draft, "changed", refresh_summary, summary);
  refresh_summary(summary, draft);
  return graft_step_page(
    _("Review"),
    _("Graft generates samples from your prompts as it trains, so you can watch the LoRA learn."),
    summary, warnings, graft_hold_out_row_new(draft),
    section_for(draft, refresh_for_images, GRAFT_GROUP_VALIDATION,
                graft_option_group_list(draft, GRAFT_GROUP_VALIDATION, FALSE)),
    section_for(
      draft, refresh_for_robots, GRAFT_GROUP_VALIDATION,
      graft_option_list(draft, "rollouts", "sample-every", "validate-every", "hold-out", NULL)),
    graft_section(graft_option_group_title(GRAFT_GROUP_OUTPUT),
                  graft_option_group_list(draft, GRAFT_GROUP_OUTPUT, FALSE)),
    all_options_button(), NULL);
}
