/* The size of the change in each block, what resizing loses of it, and its strength. */
#include "base/format.h"
#include "lora/parts.h"

#define MAX_BLOCKS 400

typedef struct {
  GraftView view;
  GtkWidget *grid;
  GPtrArray *names; /* of the rows after the heading */
} GraftBlockList;

enum { NAME, LEVEL, NORM, ERROR, STRENGTH };

static void
on_strength_changed(GtkWidget *button)
{
  gtk_widget_activate_action(button, "tools.preview", NULL);
}

/* Scrolling over it moves the page, where it would otherwise change the value unnoticed. */
GtkWidget *
graft_strength_button(const char *name, const char *accessible_name)
{
  GtkWidget *button = gtk_spin_button_new_with_range(-10, 10, 0.1);
  g_autoptr(GListModel) controllers = gtk_widget_observe_controllers(button);

  for (guint i = 0; i < g_list_model_get_n_items(controllers); i++) {
    g_autoptr(GtkEventController) controller = g_list_model_get_item(controllers, i);

    if (GTK_IS_EVENT_CONTROLLER_SCROLL(controller))
      gtk_event_controller_set_propagation_phase(controller, GTK_PHASE_NONE);
  }
  g_object_set(button, "name", name, "digits", 2, "value", 1.0, "width-chars", 5, NULL);
  g_signal_connect(button, "value-changed", G_CALLBACK(on_strength_changed), NULL);
  return graft_named(graft_centred(button), accessible_name);
}

/* Steps of 0.1 do not add up exactly, and 0 must drop a block. */
double
graft_strength_of(GtkWidget *button)
{
  return round(100 * gtk_spin_button_get_value(GTK_SPIN_BUTTON(button))) / 100;
}

static GtkWidget *
cell(const GraftBlockList *self, guint row, int column)
{
  return gtk_grid_get_child_at(GTK_GRID(self->grid), column, (int) row + 1);
}

static void
attach(GraftBlockList *self, int row, GtkWidget *const *cells)
{
  for (int column = 0; column <= STRENGTH; column++)
    gtk_grid_attach(GTK_GRID(self->grid), cells[column], column, row, 1, 1);
}

static GtkWidget *
new_figure(const char *text, const char *classes)
{
  return graft_styled(g_object_new(GTK_TYPE_LABEL, "label", text, "xalign", 1.0, NULL), classes);
}

static int
compare_names(gconstpointer first, gconstpointer second)
{
  return strverscmp(*(char *const *) first, *(char *const *) second);
}

static GPtrArray *
list_names(const GPtrArray *reports)
{
  GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

  GRAFT_FOR_EACH (const GraftLoraReport, report, reports)
    GRAFT_FOR_ELEMENTS (const GraftLoraBlock, block, report->blocks)
      if (names->len < MAX_BLOCKS &&
          !g_ptr_array_find_with_equal_func(names, block->name, g_str_equal, NULL))
        g_ptr_array_add(names, g_strdup(block->name));
  g_ptr_array_sort(names, compare_names);
  return names;
}

static double
strength_of(const GraftBlockList *self, const char *name)
{
  guint row = 0;

  return self->names != NULL &&
             g_ptr_array_find_with_equal_func(self->names, name, g_str_equal, &row)
           ? graft_strength_of(cell(self, row, STRENGTH))
           : 1;
}

/* A block that stays keeps its strength. */
void
graft_block_list_fill(GtkWidget *list, const GPtrArray *reports)
{
  GraftBlockList *self = GRAFT_CAST(GraftBlockList, list);
  GPtrArray *names = list_names(reports);
  g_autofree GtkWidget **strengths = g_new(GtkWidget *, names->len + 1);

  for (guint i = 0; i < names->len; i++) {
    strengths[i] = graft_strength_button("block-strength", names->pdata[i]);
    gtk_spin_button_set_value(GTK_SPIN_BUTTON(strengths[i]), strength_of(self, names->pdata[i]));
  }
  g_clear_pointer(&self->names, g_ptr_array_unref);
  self->names = names;
  graft_remove_children(self->grid);
  attach(self, 0,
         (GtkWidget *[]){graft_line(_("Block"), "heading"), gtk_label_new(""),
                         new_figure(_("Change"), "heading"), new_figure(_("Error"), "heading"),
                         new_figure(_("Strength"), "heading")});
  for (guint i = 0; i < names->len; i++) {
    GtkWidget *name = graft_line(names->pdata[i], NULL);

    g_object_set(name, "ellipsize", PANGO_ELLIPSIZE_MIDDLE, "tooltip-text", names->pdata[i], NULL);
    attach(self, (int) i + 1,
           (GtkWidget *[]){
             name, graft_styled(graft_hexpanded(graft_centred(gtk_progress_bar_new())), "share"),
             new_figure("", "numeric"), new_figure("", "numeric"), strengths[i]});
  }
  gtk_widget_set_visible(list, names->len > 0);
}

static const GraftLoraBlock *
find_block(const GraftLoraReport *report, const char *name)
{
  GRAFT_FOR_ELEMENTS (const GraftLoraBlock, block, report->blocks)
    if (g_str_equal(block->name, name))
      return block;
  return NULL;
}

void
graft_block_list_show(GtkWidget *list, const GraftLoraReport *result)
{
  GraftBlockList *self = GRAFT_CAST(GraftBlockList, list);
  double largest = G_MINDOUBLE;

  for (guint i = 0; result != NULL && i < result->blocks->len; i++)
    largest = fmax(largest, g_array_index(result->blocks, GraftLoraBlock, i).norm);
  for (guint i = 0; i < self->names->len; i++) {
    const GraftLoraBlock *block = result != NULL ? find_block(result, self->names->pdata[i]) : NULL;
    gboolean is_known = block != NULL && isfinite(block->norm);

    gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(cell(self, i, LEVEL)),
                                  is_known ? block->norm / largest : 0);
    graft_label_show(cell(self, i, NORM), "–");
    graft_label_show(cell(self, i, ERROR), "–");
    if (is_known)
      graft_label_printf(cell(self, i, NORM), "%#.3g", block->norm);
    if (is_known && result->lost > 0)
      graft_label_printf(cell(self, i, ERROR), "%.1f%%",
                         100 * graft_lora_relative_error(block->norm, block->lost));
  }
}

char *
graft_block_list_text(GtkWidget *list)
{
  GraftBlockList *self = GRAFT_CAST(GraftBlockList, list);
  GString *text = g_string_new(NULL);

  GRAFT_FOR_EACH (const char, name, self->names) {
    double strength = graft_strength_of(cell(self, name_index, STRENGTH));

    if (strength != 1)
      g_string_append_printf(text, "%s%s=%s", text->len > 0 ? "," : "", name,
                             graft_format_double(strength).text);
  }
  return g_string_free(text, text->len == 0);
}

GRAFT_DEFINE_VIEW(GraftBlockList, "lora/block-list.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftBlockList, grid);
  GRAFT_OWN(GraftBlockList, names, g_ptr_array_unref);
}
