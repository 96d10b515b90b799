/* Offers to hold images out where there are enough of them, and says which they are. */
#include "setup/steps.h"

/* Below this, "auto" holds out none. */
#define LEAST_IMAGES 20
#define MAX_NAMES 8

static int
compare_paths(const void *a, const void *b)
{
  return strcmp(a, b);
}

static char *
describe(const GraftDraft *draft)
{
  g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(draft->usage.held_out), compare_paths);
  g_autoptr(GString) names = g_string_new(NULL);
  guint count = 0;

  if (paths == NULL)
    return g_strdup(_("They are measured but not trained on, so that overtraining shows. Graft "
                      "takes a tenth, up to 8."));
  for (const GList *path = paths; path != NULL && count <= MAX_NAMES; path = path->next, count++) {
    g_autofree char *name = g_filename_display_basename(path->data);

    g_string_append_printf(names, "%s%s", count > 0 ? ", " : "", count < MAX_NAMES ? name : "…");
  }
  return g_strdup_printf(_("Measured but not trained on: %s"), names->str);
}

static void
refresh(GtkWidget *row, GraftDraft *draft)
{
  gboolean holds_out = draft->options->hold_out != 0;
  g_autofree char *subtitle = describe(draft);

  adw_action_row_set_subtitle(ADW_ACTION_ROW(row), subtitle);
  gtk_switch_set_active(GTK_SWITCH(adw_action_row_get_activatable_widget(ADW_ACTION_ROW(row))),
                        holds_out);
  gtk_widget_set_visible(gtk_widget_get_parent(row),
                         draft->spec.chunk_actions == 0 &&
                           (holds_out || draft->dataset->usable >= LEAST_IMAGES));
}

static void
on_switched(GraftDraft *draft, GParamSpec *property, GtkSwitch *toggle)
{
  gboolean active = gtk_switch_get_active(toggle);

  if (active != (draft->options->hold_out != 0))
    graft_draft_set(draft, "hold-out", active ? "auto" : "0");
}

GtkWidget *
graft_hold_out_row_new(GraftDraft *draft)
{
  const char *title = _("Hold out some images for validation");
  GtkWidget *list = graft_list(), *row = graft_row(title, NULL);
  GtkWidget *toggle = g_object_new(GTK_TYPE_SWITCH, "name", "hold-out-switch", NULL);

  adw_action_row_add_suffix(ADW_ACTION_ROW(row), graft_named(graft_centred(toggle), title));
  adw_action_row_set_activatable_widget(ADW_ACTION_ROW(row), toggle);
  gtk_list_box_append(GTK_LIST_BOX(list), row);
  refresh(row, draft);
  graft_on(draft, "changed", refresh, row);
  graft_on(toggle, "notify::active", on_switched, draft);
  return list;
}
