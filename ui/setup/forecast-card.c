/* What the run will need of the memory that is free, as a bar with a legend. */
#include "setup/steps.h"

#define GRAFT_TYPE_FORECAST_CARD (graft_forecast_card_get_type())
G_DECLARE_FINAL_TYPE(GraftForecastCard, graft_forecast_card, GRAFT, FORECAST_CARD, AdwBin)

static const struct {
  const char *title, *colour;
  gsize offset;
} uses[] = {
  {N_("Model"), "#3584e4", offsetof(GraftMemoryUse, weights)},
  {N_("Activations"), "#e5a50a", offsetof(GraftMemoryUse, arena)},
  {N_("Adapter"), "#2ec27e", offsetof(GraftMemoryUse, adapter)},
  {N_("Other"), "#9a9996", offsetof(GraftMemoryUse, other)},
};

struct _GraftForecastCard {
  AdwBin parent;
  GraftDraft *draft;
  GtkWidget *device, *headline, *spinner, *fallback, *bar, *legend, *footnote;
};

G_DEFINE_FINAL_TYPE(GraftForecastCard, graft_forecast_card, ADW_TYPE_BIN)

static guint64
bytes_of(const GraftMemoryUse *memory, gsize use)
{
  return G_STRUCT_MEMBER(guint64, memory, uses[use].offset);
}

static void
draw_bar(GtkDrawingArea *area, cairo_t *cr, int width, int height, gpointer data)
{
  const GraftDraft *draft = GRAFT_FORECAST_CARD(data)->draft;
  const GraftMemoryUse *memory = graft_forecast_working_memory(&draft->forecast);
  double scale = width / (double) MAX(memory->free, memory->total), radius = height / 2.0, x = 0;
  GdkRGBA colour = graft_text_colour(GTK_WIDGET(area));

  cairo_arc(cr, radius, radius, radius, G_PI / 2, -G_PI / 2);
  cairo_arc(cr, width - radius, radius, radius, -G_PI / 2, G_PI / 2);
  cairo_clip(cr);
  gdk_cairo_set_source_rgba(cr, &colour);
  cairo_paint_with_alpha(cr, 0.12);
  for (gsize use = 0; draft->resolved != NULL && use < G_N_ELEMENTS(uses); use++) {
    double length = MAX(scale * (double) bytes_of(memory, use), 2);

    gdk_rgba_parse(&colour, uses[use].colour);
    gdk_cairo_set_source_rgba(cr, &colour);
    cairo_rectangle(cr, x, 0, length, height);
    cairo_fill(cr);
    x += length;
  }
}

static char *
size_text(guint64 bytes)
{
  return g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
}

static void
show_device(GraftForecastCard *self)
{
  const GraftDeviceFacts *device = &self->draft->device;
  gboolean broken = graft_draft_problem(self->draft, "device") != NULL;
  g_autofree char *memory = size_text(device->memory);

  if (device->memory > 0)
    graft_label_printf(self->device, _("%s, %s of graphics memory"), device->card, memory);
  else
    graft_label_show(self->device, device->card != NULL || broken || self->draft->first_budget < 0
                                     ? device->card
                                     : _("Processor"));
  gtk_widget_set_visible(self->fallback, broken);
  gtk_widget_set_visible(self->bar, !broken);
}

static void
use_processor(GraftForecastCard *self)
{
  graft_draft_set(self->draft, "device", "cpu");
}

static void
refresh(GraftForecastCard *self)
{
  const GraftForecast *forecast = &self->draft->forecast;
  gboolean known = self->draft->resolved != NULL;
  const GraftMemoryUse *memory = graft_forecast_working_memory(forecast);
  g_autofree char *needed = size_text(memory->total), *spare = size_text(memory->free),
                  *disk = size_text(forecast->disk);
  g_autoptr(GString) legend = g_string_new(NULL);

  gtk_spinner_set_spinning(GTK_SPINNER(self->spinner), self->draft->checking != NULL);
  show_device(self);
  gtk_widget_queue_draw(self->bar);
  gtk_widget_set_visible(self->legend, known);
  gtk_widget_set_visible(self->footnote, known);
  (known && !forecast->fits ? gtk_widget_add_css_class
                            : gtk_widget_remove_css_class)(self->headline, "error");
  if (!known) {
    graft_label_show(self->headline, graft_draft_problem(self->draft, "device") != NULL
                                       ? _("The graphics card cannot be used")
                                       : _("The forecast needs a model"));
    return;
  }

  graft_label_printf(self->headline,
                     memory->total <= memory->free ? _("Needs %s of the %s that is free")
                                                   : _("Needs %s, but only %s is free"),
                     needed, spare);
  if (forecast->card != NULL)
    graft_label_printf(self->footnote,
                       _("This is the graphics memory of the %s, drawing included. The run folder "
                         "takes up to %s of disk."),
                       forecast->card, disk);
  else
    graft_label_printf(self->footnote,
                       _("Drawing and saving are included. The run folder takes up to %s of disk."),
                       disk);
  for (gsize use = 0; use < G_N_ELEMENTS(uses); use++) {
    g_autofree char *size = size_text(bytes_of(memory, use));
    g_autofree char *item = g_markup_printf_escaped("<span color='%s'>●</span>\u00a0%s\u00a0%s    ",
                                                    uses[use].colour, _(uses[use].title), size);

    g_string_append(legend, item);
  }
  gtk_label_set_markup(GTK_LABEL(self->legend), legend->str);
}

GtkWidget *
graft_forecast_card_new(GraftDraft *draft)
{
  GraftForecastCard *self = g_object_new(GRAFT_TYPE_FORECAST_CARD, NULL);

  self->draft = draft;
  self->headline = graft_hexpanded(graft_label("", "heading"));
  self->device = graft_label("", "dim-label");
  self->fallback =
    graft_on(graft_button(_("Use the _Processor"), NULL, NULL), "clicked", use_processor, self);
  self->spinner = gtk_spinner_new();
  self->bar = g_object_new(GTK_TYPE_DRAWING_AREA, "content-height", 14, "accessible-role",
                           GTK_ACCESSIBLE_ROLE_PRESENTATION, NULL);
  self->legend = graft_label("", "caption numeric");
  self->footnote = graft_label("", "caption dim-label");
  gtk_drawing_area_set_draw_func(GTK_DRAWING_AREA(self->bar), draw_bar, self, NULL);
  adw_bin_set_child(ADW_BIN(self),
                    graft_vbox(9, self->device,
                               graft_hbox(6, self->headline, self->spinner, self->fallback, NULL),
                               self->bar, self->legend, self->footnote, NULL));
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return graft_styled(GTK_WIDGET(self), "card padded");
}

static void
graft_forecast_card_class_init(GraftForecastCardClass *class)
{
}

static void
graft_forecast_card_init(GraftForecastCard *self)
{
}
