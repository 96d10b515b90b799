#include "lora/parts.h"

#define MAX_KEYS 200
#define MAX_CHARACTERS 4000
#define LONG_BYTES 300

char *
graft_lora_describe(const GraftLoraReport *report)
{
  g_autofree char *family =
    report->family != NULL ? graft_lora_family_title(report->family) : g_strdup(_("Unknown model"));
  g_autofree char *rank =
    report->least_rank < report->rank
      ? g_strdup_printf(_("rank %d to %d"), (int) report->least_rank, (int) report->rank)
    : report->rank > 0 ? g_strdup_printf(_("rank %d"), (int) report->rank)
                       : g_strdup(_("full rank"));
  g_autofree char *layers =
    g_strdup_printf(ngettext("%d layer", "%d layers", report->layers), report->layers);
  g_autofree char *size = graft_format_size(report->bytes);

  return g_strjoin(" · ", family, graft_choice_title(report->type), rank, layers, report->layout,
                   report->precision, size, NULL);
}

static char *
shorten(const char *text, long most)
{
  g_autofree char *start = g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), most));
  return g_strconcat(start, strlen(start) < strlen(text) ? "…" : "", NULL);
}

static GtkWidget *
new_entry(const char *key, const char *text)
{
  g_autofree char *name = shorten(key, 100);
  g_autofree char *value =
    g_strchomp(shorten(text, g_str_has_prefix(text, "data:") ? 60 : MAX_CHARACTERS));
  GtkWidget *label = graft_label(value, NULL);

  gtk_label_set_selectable(GTK_LABEL(label), TRUE);
  return graft_styled(graft_vbox(2, graft_line(name, "caption dim-label"), label, NULL), "option");
}

static void
add_row(GtkWidget *list, GtkWidget *child)
{
  gtk_list_box_append(GTK_LIST_BOX(list), g_object_new(GTK_TYPE_LIST_BOX_ROW, "activatable", FALSE,
                                                       "child", child, NULL));
}

/* Long values, such as a recipe, come last. */
static int
compare_keys(gconstpointer first, gconstpointer second, gpointer metadata)
{
  int order = (json_string_length(json_object_get(metadata, first)) > LONG_BYTES) -
              (json_string_length(json_object_get(metadata, second)) > LONG_BYTES);
  return order != 0 ? order : strcmp(first, second);
}

void
graft_metadata_show(GtkWidget *list, json_t *metadata)
{
  g_autoptr(GList) keys = NULL;
  const char *key;
  json_t *value;
  int count = 0;

  json_object_foreach (metadata, key, value)
    if (json_is_string(value))
      keys = g_list_prepend(keys, (gpointer) key);
  keys = g_list_sort_with_data(keys, compare_keys, metadata);
  graft_remove_children(list);

  GList *link = keys;
  for (; link != NULL && count++ < MAX_KEYS; link = link->next)
    add_row(list, new_entry(link->data, graft_json_get_string(metadata, link->data)));
  if (metadata == NULL || (keys != NULL && link == NULL))
    return;

  g_autofree char *rest = link != NULL ? g_strdup_printf(_(" and %u more"), g_list_length(link))
                                       : g_strdup(_("The file has no metadata."));
  add_row(list, graft_label(rest, "option dim-label"));
}
