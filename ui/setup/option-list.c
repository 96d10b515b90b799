#include "setup/option-row.h"

typedef struct {
  GraftView view;
  const char *keys; /* interned; or NULL */
} GraftOptionList;

static void
fill(GraftOptionList *self)
{
  g_auto(GStrv) words = g_strsplit(self->keys != NULL ? self->keys : "", " ", -1);
  GtkWidget *list = NULL;

  gtk_box_set_spacing(GTK_BOX(self), 18);
  graft_remove_children(GTK_WIDGET(self));
  for (char **word = words; self->view.draft != NULL && *word != NULL; word++) {
    gboolean has_title = **word == ':', is_group = g_str_has_suffix(*word, "*");
    g_autofree char *key = g_strndup(*word + has_title, strlen(*word) - has_title - is_group);
    const GraftOption *named = graft_option_find(key, NULL);

    if (has_title || list == NULL) {
      list = graft_list();
      gtk_box_append(GTK_BOX(self), has_title
                                      ? graft_section(graft_option_group_title(named->group), list)
                                      : list);
    }
    for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
      if (is_group ? option->group == named->group && !(option->flags & GRAFT_ADVANCED)
                   : option == named)
        gtk_list_box_append(GTK_LIST_BOX(list), graft_option_row_new(self->view.draft, option));
  }
}

void
graft_option_list_set_keys(GtkWidget *list, const char *keys)
{
  GraftOptionList *self = GRAFT_CAST(GraftOptionList, list);

  if (g_strcmp0(keys, self->keys) == 0)
    return;
  self->keys = g_intern_string(keys);
  fill(self);
}

static void
set_property(GObject *list, guint id, const GValue *value, GParamSpec *property)
{
  graft_option_list_set_keys(GTK_WIDGET(list), g_value_get_string(value));
}

GRAFT_DEFINE_VIEW(GraftOptionList, NULL, fill, NULL, NULL)
{
  G_OBJECT_CLASS(class)->set_property = set_property;
  graft_install_text_property(class, 1, "keys");
}
