/* Which model a single file is, where its shapes cannot tell. */
#include "setup/steps.h"

#define GRAFT_TYPE_VARIANT_MENU (graft_variant_menu_get_type())
G_DECLARE_FINAL_TYPE(GraftVariantMenu, graft_variant_menu, GRAFT, VARIANT_MENU, AdwBin)

struct _GraftVariantMenu {
  AdwBin parent;
  GraftDraft *draft;
  GtkWidget *row, *menu;
  const GraftVariant *listed; /* after "Automatic" */
  gboolean syncing;
};

G_DEFINE_FINAL_TYPE(GraftVariantMenu, graft_variant_menu, ADW_TYPE_BIN)

static void
list_variants(GraftVariantMenu *self)
{
  g_autoptr(GtkStringList) titles = gtk_string_list_new(GRAFT_STRINGS(_("Automatic")));

  self->listed = self->draft->variants;
  for (const GraftVariant *variant = self->listed; variant->name != NULL; variant++)
    gtk_string_list_append(titles, variant->title);
  gtk_drop_down_set_model(GTK_DROP_DOWN(self->menu), G_LIST_MODEL(titles));
}

static void
refresh(GraftVariantMenu *self)
{
  const GraftDraft *draft = self->draft;
  const char *name = draft->options->variant;

  gtk_widget_set_visible(GTK_WIDGET(self), draft->variants != NULL);
  if (draft->variants == NULL)
    return;

  const GraftVariant *chosen =
    name != NULL ? graft_variant_find(draft->variants, name, "", NULL) : NULL;
  self->syncing = TRUE;
  if (self->listed != draft->variants)
    list_variants(self);
  gtk_drop_down_set_selected(GTK_DROP_DOWN(self->menu),
                             chosen != NULL ? 1 + chosen - self->listed : 0);
  self->syncing = FALSE;
  adw_action_row_set_subtitle(ADW_ACTION_ROW(self->row),
                              chosen != NULL ? "" : draft->variant_reason);
}

static void
on_selected(GraftVariantMenu *self)
{
  guint selected = gtk_drop_down_get_selected(GTK_DROP_DOWN(self->menu));

  if (!self->syncing && selected != GTK_INVALID_LIST_POSITION)
    graft_draft_set(self->draft, "variant", selected > 0 ? self->listed[selected - 1].name : "");
}

GtkWidget *
graft_variant_menu_new(GraftDraft *draft)
{
  GraftVariantMenu *self = g_object_new(GRAFT_TYPE_VARIANT_MENU, NULL);
  GtkWidget *list = graft_list();

  self->draft = draft;
  self->row = graft_row(_("Variant"), "");
  self->menu = graft_on(gtk_drop_down_new(NULL, NULL), "notify::selected", on_selected, self);
  gtk_widget_set_name(self->menu, "variant-menu");
  adw_action_row_add_suffix(ADW_ACTION_ROW(self->row),
                            graft_named(graft_centred(self->menu), _("Variant")));
  gtk_list_box_append(GTK_LIST_BOX(list), self->row);
  adw_bin_set_child(ADW_BIN(self), list);
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_variant_menu_class_init(GraftVariantMenuClass *class)
{
}

static void
graft_variant_menu_init(GraftVariantMenu *self)
{
}
