#include "setup/option-row.h"

G_DECLARE_FINAL_TYPE(GraftOptionList, graft_option_list, GRAFT, OPTION_LIST, GraftView)

struct _GraftOptionList {
  GraftView view;
  const char *keys; /* interned */
};

G_DEFINE_FINAL_TYPE(GraftOptionList, graft_option_list, graft_view_get_type())

static void
fill(GraftOptionList *self)
{
  g_auto(GStrv) words = g_strsplit(self->keys, " ", -1);
  GtkWidget *list = NULL;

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
  GraftOptionList *self = GRAFT_OPTION_LIST(list);

  if (g_str_equal(keys, self->keys))
    return;
  self->keys = g_intern_string(keys);
  fill(self);
}

static void
set_property(GObject *list, guint id, const GValue *value, GParamSpec *property)
{
  graft_option_list_set_keys(GTK_WIDGET(list), g_value_get_string(value));
}

static void
graft_option_list_class_init(GraftOptionListClass *class)
{
  class->parent_class.set_up = (GraftViewFunc) fill;
  G_OBJECT_CLASS(class)->set_property = set_property;
  graft_install_text_property(class, 1, "keys");
}

static void
graft_option_list_init(GraftOptionList *self)
{
  self->keys = "";
  gtk_box_set_spacing(GTK_BOX(self), 18);
}

GRAFT_REGISTER_TYPE(graft_option_list)
