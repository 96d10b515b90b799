#include "banner.h"

static void
hide_if_empty(GtkWidget *box)
{
  gtk_widget_set_visible(box, gtk_widget_get_first_child(box) != NULL);
}

static GHashTable *
dismissed_in(GtkWidget *box)
{
  if (g_object_get_data(G_OBJECT(box), "dismissed") == NULL)
    g_object_set_data_full(G_OBJECT(box), "dismissed",
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                           (GDestroyNotify) g_hash_table_unref);
  return g_object_get_data(G_OBJECT(box), "dismissed");
}

static void
dismiss(GtkWidget *banner)
{
  GtkWidget *box = gtk_widget_get_parent(banner);

  g_hash_table_add(dismissed_in(box), g_object_steal_data(G_OBJECT(banner), "warning"));
  gtk_box_remove(GTK_BOX(box), banner);
  hide_if_empty(box);
}

static GtkWidget *
new_banner(const char *warning)
{
  g_autofree char *named = graft_name_fields(warning),
                  *home = g_strconcat("“", g_get_home_dir(), "/", NULL);
  g_autoptr(GString) text = g_string_new(named);

  g_string_replace(text, home, "“~/", 0);

  GtkWidget *button = graft_icon_button("window-close-symbolic", _("Dismiss"), NULL);
  GtkWidget *banner = graft_hbox(9, gtk_image_new_from_icon_name("dialog-warning-symbolic"),
                                 graft_hexpanded(graft_label(text->str, NULL)),
                                 graft_styled(button, "flat circular"), NULL);

  gtk_widget_set_name(banner, "warning");
  g_object_set_data_full(G_OBJECT(banner), "warning", g_strdup(warning), g_free);
  graft_on(button, "clicked", dismiss, banner);
  return graft_styled(banner, "notice");
}

void
graft_banners_show(GtkWidget *box, const char *warnings)
{
  if (g_strcmp0(warnings, g_object_get_data(G_OBJECT(box), "warnings")) != 0) {
    g_auto(GStrv) lines = g_strsplit(warnings != NULL ? warnings : "", "\n", -1);

    g_object_set_data_full(G_OBJECT(box), "warnings", g_strdup(warnings), g_free);
    graft_remove_children(box);
    for (char **line = lines; *line != NULL; line++)
      if (**line != '\0' && !g_hash_table_contains(dismissed_in(box), *line))
        gtk_box_append(GTK_BOX(box), new_banner(*line));
  }
  hide_if_empty(box);
}
