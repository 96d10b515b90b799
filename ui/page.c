#include "page.h"

struct _GraftPage {
  AdwBin parent;
  GtkWidget *column, *heading;
};

enum { TITLE = 1, INTRODUCTION };

static void
add_child(GtkBuildable *page, GtkBuilder *builder, GObject *child, const char *type)
{
  gtk_box_append(GTK_BOX(GRAFT_PAGE(page)->column), GTK_WIDGET(child));
}

static void
buildable_init(GtkBuildableIface *interface)
{
  interface->add_child = add_child;
}

G_DEFINE_FINAL_TYPE_WITH_CODE(GraftPage, graft_page, ADW_TYPE_BIN,
                              G_IMPLEMENT_INTERFACE(GTK_TYPE_BUILDABLE, buildable_init))

GtkWidget *
graft_page_new(GtkWidget *child)
{
  GraftPage *self = g_object_new(GRAFT_TYPE_PAGE, NULL);

  gtk_box_append(GTK_BOX(self->column), child);
  return GTK_WIDGET(self);
}

static void
graft_page_set_property(GObject *page, guint id, const GValue *value, GParamSpec *property)
{
  GtkWidget *heading = GRAFT_PAGE(page)->heading;
  GtkWidget *label = graft_label(g_value_get_string(value), id == TITLE ? "title-2" : "dim-label");

  (id == TITLE ? gtk_box_prepend : gtk_box_append)(GTK_BOX(heading), label);
  gtk_widget_set_visible(heading, TRUE);
}

static void
graft_page_class_init(GraftPageClass *class)
{
  G_OBJECT_CLASS(class)->set_property = graft_page_set_property;
  graft_install_text_property(class, TITLE, "title");
  graft_install_text_property(class, INTRODUCTION, "introduction");
}

static void
graft_page_init(GraftPage *self)
{
  self->heading = graft_vbox(6, NULL);
  self->column = graft_styled(graft_vbox(18, self->heading, NULL), "column");
  gtk_widget_set_visible(self->heading, FALSE);

  GtkWidget *clamp = g_object_new(ADW_TYPE_CLAMP, "maximum-size", 740, "tightening-threshold", 640,
                                  "child", self->column, NULL);
  adw_bin_set_child(ADW_BIN(self), graft_scrolled(g_object_new(GTK_TYPE_VIEWPORT, "scroll-to-focus",
                                                               TRUE, "child", clamp, NULL)));
}
