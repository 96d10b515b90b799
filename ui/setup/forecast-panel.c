/* What the run will need of the memory that is free, as a bar, then in figures with its time. */
#include "setup/steps.h"

#include "base/format.h"

static const struct {
  const char *title, *colour;
  gsize offset;
} uses[] = {
  {N_("Model"), "#3584e4", offsetof(GraftMemoryUse, weights)},
  {N_("Activations"), "#e5a50a", offsetof(GraftMemoryUse, arena)},
  {"LoRA", "#2ec27e", offsetof(GraftMemoryUse, adapter)},
  {N_("Other"), "#9a9996", offsetof(GraftMemoryUse, other)},
};

typedef struct {
  GraftView view;
  GtkWidget *device, *headline, *spinner, *fallback, *bar, *figures, *footnote;
} GraftForecastPanel;

static guint64
bytes_of(const GraftMemoryUse *memory, gsize use)
{
  return G_STRUCT_MEMBER(guint64, memory, uses[use].offset);
}

static void
draw_bar(GtkDrawingArea *area, cairo_t *cr, int width, int height, gpointer data)
{
  const GraftDraft *draft = GRAFT_CAST(GraftForecastPanel, data)->view.draft;
  const GraftMemoryUse *memory = graft_forecast_working_memory(&draft->check->forecast);
  double scale = width / (double) MAX(memory->free, memory->total), radius = height / 2.0, x = 0;
  GdkRGBA colour = graft_text_colour(GTK_WIDGET(area));

  cairo_arc(cr, radius, radius, radius, G_PI / 2, -G_PI / 2);
  cairo_arc(cr, width - radius, radius, radius, -G_PI / 2, G_PI / 2);
  cairo_clip(cr);
  gdk_cairo_set_source_rgba(cr, &colour);
  cairo_paint_with_alpha(cr, 0.12);
  for (gsize use = 0; draft->check->resolved != NULL && use < G_N_ELEMENTS(uses); use++) {
    double length = MAX(scale * (double) bytes_of(memory, use), 2);

    gdk_rgba_parse(&colour, uses[use].colour);
    gdk_cairo_set_source_rgba(cr, &colour);
    cairo_rectangle(cr, x, 0, length, height);
    cairo_fill(cr);
    x += length;
  }
}

static void
show_device(GraftForecastPanel *self)
{
  const GraftCheck *check = self->view.draft->check;
  const GraftDeviceFacts *device = &check->device;
  gboolean broken = graft_draft_problem(self->view.draft, "device") != NULL;
  g_autofree char *memory = graft_format_size(device->memory);

  if (device->memory > 0 && check->forecast.replicas > 1)
    graft_label_printf(self->device, _("%d × %s, each with %s of VRAM"), check->forecast.replicas,
                       device->gpu, memory);
  else if (device->memory > 0)
    graft_label_printf(self->device, _("%s, %s of VRAM"), device->gpu, memory);
  else
    graft_label_show(
      self->device,
      device->gpu != NULL || broken || self->view.draft->first_budget < 0 ? device->gpu : _("CPU"));
  gtk_widget_set_visible(self->fallback, broken);
  gtk_widget_set_visible(self->bar, !broken || check->resolved != NULL);
}

static void
use_cpu(GraftForecastPanel *self)
{
  graft_draft_set(self->view.draft, "device", "cpu");
}

static void
add_heading(GraftForecastPanel *self, const char *title)
{
  GtkWidget *label = graft_label(title, "caption-heading");

  gtk_widget_set_margin_top(label, 6);
  gtk_box_append(GTK_BOX(self->figures), label);
}

/* Takes @value, and returns the label of @title. */
static GtkWidget *
add_figure(GraftForecastPanel *self, const char *title, char *value)
{
  GtkWidget *label = graft_hexpanded(graft_label(title, NULL));

  gtk_box_append(GTK_BOX(self->figures),
                 graft_styled(graft_hbox(6, label, gtk_label_new(value), NULL), "caption numeric"));
  g_free(value);
  return label;
}

static void
add_memory(GraftForecastPanel *self, const GraftForecast *forecast)
{
  gboolean on_gpu = forecast->vram.total > 0;
  g_autofree char *ram = graft_format_size(forecast->ram.total),
                  *spare = graft_format_size(forecast->ram.free);

  for (gsize use = 0; use < G_N_ELEMENTS(uses); use++) {
    g_autofree char *title =
      g_markup_printf_escaped("<span color='%s'>●</span> %s", uses[use].colour, _(uses[use].title));
    guint64 bytes = bytes_of(graft_forecast_working_memory(forecast), use);

    gtk_label_set_markup(GTK_LABEL(add_figure(self, title, graft_format_size(bytes))), title);
  }
  if (on_gpu && self->view.draft->check->resolved->offload_encoders == GRAFT_TOGGLE_ON) {
    add_heading(self, _("VRAM by phase"));
    for (const GraftStageUse *stage = forecast->stages; stage->name != NULL; stage++)
      add_figure(self, stage->title, graft_format_size(stage->bytes));
  }
  add_heading(self, _("Other needs"));
  if (on_gpu) {
    add_figure(self,
               forecast->driver_measured ? _("Driver, by measurement") : _("Driver, reserved"),
               graft_format_size(forecast->driver_bytes));
    add_figure(self, _("RAM"), g_strdup_printf(_("%s of %s"), ram, spare));
  }
  add_figure(self, _("Run folder"), graft_format_size(forecast->run_folder));
  if (forecast->disk > forecast->run_folder)
    add_figure(self, _("Caches"), graft_format_size(forecast->disk - forecast->run_folder));
}

static void
add_phases(GraftForecastPanel *self, const GraftForecast *forecast)
{
  add_heading(self, _("RAM and disk by phase"));
  for (int phase = 0; phase < GRAFT_FORECAST_PHASES; phase++) {
    const GraftPhaseNeeds *needs = &forecast->phases[phase];
    g_autofree char *ram = graft_format_size(needs->ram), *disk = graft_format_size(needs->disk);
    const char *none =
      phase == GRAFT_PHASE_CACHING && !self->view.draft->check->counted ? "?" : "–";

    if (needs->ram > 0)
      add_figure(self, graft_phase_title(phase),
                 g_strdup_printf("%s · %s", ram, needs->disk > 0 ? disk : none));
  }
}

static void
add_step(GraftForecastPanel *self, const GraftForecast *forecast)
{
  double flops = forecast->flops_per_step;

  add_heading(self, _("Each step"));
  add_figure(self, _("Compute"),
             flops < 1e12 ? g_strdup_printf("%.1f GFLOP", flops / 1e9)
                          : g_strdup_printf("%.1f TFLOP", flops / 1e12));
  add_figure(self, _("Checkpointed blocks"),
             forecast->recomputed_blocks == 0 && forecast->elementwise_blocks > 0
               ? g_strdup_printf(_("%d of %d, elementwise work only"), forecast->elementwise_blocks,
                                 forecast->blocks)
               : g_strdup_printf(_("%d of %d"), forecast->recomputed_blocks, forecast->blocks));
  if (forecast->vram.total > 0)
    add_figure(self, _("Copied to the GPU"), graft_format_size(forecast->upload_per_step));
  if (forecast->disk_read_per_step > 0)
    add_figure(self, _("Read from disk"), graft_format_size(forecast->disk_read_per_step));
}

static char *
format_step(double seconds)
{
  return g_strdup(graft_format_step(seconds).text);
}

static void
add_duration(GraftForecastPanel *self, const GraftForecast *forecast)
{
  GraftStepTime step = forecast->times[0];
  GraftInt8Times int8 = self->view.draft->check->int8;
  const GraftOptions *resolved = self->view.draft->check->resolved;
  int steps = resolved->steps;

  add_heading(self, _("Estimated time"));
  add_figure(self, _("One step"), format_step(step.seconds));
  if (int8.with > 0 && resolved->int8_matmul)
    add_figure(self, _("One step without int8 matmul"), format_step(int8.without));
  else if (int8.with > 0)
    add_figure(self, _("One step with int8 matmul"), format_step(int8.with));
  if (step.waiting >= 0.005 * step.seconds)
    add_figure(self, _("Waiting for copies"),
               g_strdup_printf("%.0f%%", 100 * step.waiting / step.seconds));
  if (resolved->epochs > 0 && !self->view.draft->check->counted) {
    add_figure(self, _("All steps"), g_strdup(_("Depends on the images")));
    return;
  }
  add_figure(self, _("All steps"), graft_format_duration(step.seconds * steps));
  add_figure(self, _("The whole run"),
             graft_format_duration(graft_forecast_seconds(forecast, 0, steps)));
}

/* Why there is no forecast. */
static const char *
explain_absence(const GraftDraft *draft)
{
  if (graft_draft_problem(draft, "device") != NULL)
    return _("The GPU cannot be used");
  if (draft->check->options->model == NULL)
    return _("The forecast needs a model");
  return graft_draft_problem(draft, "model") != NULL ? _("The model cannot be loaded")
                                                     : _("These settings cannot be planned");
}

static void
refresh(GraftForecastPanel *self)
{
  const GraftForecast *forecast = &self->view.draft->check->forecast;
  gboolean known = self->view.draft->check->resolved != NULL;
  const GraftMemoryUse *memory = graft_forecast_working_memory(forecast);
  g_autofree char *needed = graft_format_size(memory->total),
                  *spare = graft_format_size(memory->free);

  gtk_spinner_set_spinning(GTK_SPINNER(self->spinner), self->view.draft->checking != NULL);
  show_device(self);
  gtk_widget_queue_draw(self->bar);
  graft_remove_children(self->figures);
  gtk_widget_set_visible(self->figures, known);
  gtk_widget_set_visible(self->footnote, known && forecast->fits);
  graft_set_style(self->headline, "error", known && !forecast->fits);
  if (!known) {
    graft_label_show(self->headline, explain_absence(self->view.draft));
    return;
  }

  graft_label_printf(self->headline,
                     memory->total <= memory->free ? _("Needs %s of the %s that is free")
                                                   : _("Needs %s, but only %s is free"),
                     needed, spare);
  add_memory(self, forecast);
  add_phases(self, forecast);
  add_step(self, forecast);
  if (forecast->fits)
    add_duration(self, forecast);
}

static void
set_up(GraftForecastPanel *self)
{
  gtk_drawing_area_set_draw_func(GTK_DRAWING_AREA(self->bar), draw_bar, self, NULL);
}

GRAFT_DEFINE_VIEW(GraftForecastPanel, "setup/forecast-panel.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftForecastPanel, device, headline, spinner, fallback, bar, figures);
  GRAFT_BIND_CHILDREN(GraftForecastPanel, footnote);
  GRAFT_BIND_CALLBACKS(use_cpu);
}
