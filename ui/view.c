#include "view.h"

#include "base/background.h"
#include "page.h"
#include "thumbnail.h"

struct GraftViewClass {
  GtkBoxClass parent;
  const GraftViewInfo *info;
  GArray *members, *shortcuts;
};

typedef struct {
  gsize offset;
  GDestroyNotify destroy;
} Member;

typedef struct {
  const char *trigger, *action;
} Shortcut;

GType graft_view_get_type(void);
G_DEFINE_ABSTRACT_TYPE(GraftView, graft_view, GTK_TYPE_BOX)

#define CLASS_OF(view) ((const GraftViewClass *) G_OBJECT_GET_CLASS(view))

static gboolean
is_view(GtkWidget *widget)
{
  return G_TYPE_CHECK_INSTANCE_TYPE(widget, graft_view_get_type());
}

/* Visits the widgets below @parent, but not those inside other views. */
static void
walk(GtkWidget *parent, void (*visit)(GtkWidget *widget, GraftView *self), GraftView *self)
{
  for (GtkWidget *child = gtk_widget_get_first_child(parent); child != NULL;
       child = gtk_widget_get_next_sibling(child)) {
    visit(child, self);
    if (!is_view(child))
      walk(child, visit, self);
  }
}

static void
lay_out_label(GtkWidget *label)
{
  GtkWidget *parent = gtk_widget_get_parent(label);
  gboolean is_note = gtk_widget_has_css_class(label, "note");
  gboolean is_brief = gtk_widget_has_css_class(label, "brief");

  if (gtk_widget_has_css_class(label, "line"))
    graft_as_line(label);
  else if (is_note || is_brief || gtk_widget_has_css_class(label, "paragraph"))
    graft_as_paragraph(label);
  if (gtk_label_get_wrap(GTK_LABEL(label)) && GTK_IS_BOX(parent) &&
      gtk_orientable_get_orientation(GTK_ORIENTABLE(parent)) == GTK_ORIENTATION_HORIZONTAL)
    graft_hexpanded(label);
  if (is_note)
    graft_styled(label, "caption dim-label numeric");
  if (is_brief) {
    g_object_set(label, "lines", 3, "ellipsize", PANGO_ELLIPSIZE_END, NULL);
    g_object_bind_property(label, "label", label, "tooltip-text", G_BINDING_DEFAULT);
  }
}

static void
apply_defaults(GtkWidget *widget, GraftView *self)
{
  GType type = G_OBJECT_TYPE(widget);
  g_autofree char *icon = NULL;

  if (gtk_buildable_get_buildable_id(GTK_BUILDABLE(widget)) == NULL) /* it is from no template */
    return;
  if (type == GTK_TYPE_LABEL) {
    lay_out_label(widget);
  } else if (type == GTK_TYPE_LIST_BOX) {
    gtk_list_box_set_selection_mode(GTK_LIST_BOX(widget), GTK_SELECTION_NONE);
  } else if (type == GTK_TYPE_TEXT_VIEW) {
    g_object_set(widget, "wrap-mode", GTK_WRAP_WORD_CHAR, "accepts-tab", FALSE, NULL);
  } else if (type == GTK_TYPE_BUTTON || type == GTK_TYPE_TOGGLE_BUTTON ||
             type == GTK_TYPE_MENU_BUTTON) {
    g_object_set(graft_centred(widget), "use-underline", TRUE, NULL);
    g_object_get(widget, "icon-name", &icon, NULL);
    if (icon != NULL && gtk_widget_get_tooltip_text(widget) != NULL)
      graft_named(widget, gtk_widget_get_tooltip_text(widget));
  }
}

static void
init_instance(GTypeInstance *view, gpointer class)
{
  const GArray *shortcuts = CLASS_OF(view)->shortcuts;

  if (CLASS_OF(view)->info->template != NULL)
    gtk_widget_init_template(GTK_WIDGET(view));
  walk(GTK_WIDGET(view), apply_defaults, NULL);
  for (guint i = 0; i < shortcuts->len; i++)
    graft_add_shortcut(GTK_WIDGET(view), g_array_index(shortcuts, Shortcut, i).trigger,
                       g_array_index(shortcuts, Shortcut, i).action);
}

static void
init_class(gpointer data, gpointer info)
{
  GraftViewClass *class = data;

  class->info = info;
  class->members = g_array_new(FALSE, FALSE, sizeof(Member));
  class->shortcuts = g_array_new(FALSE, FALSE, sizeof(Shortcut));

  g_autofree char *path = g_strconcat("/app/graft/Graft/", class->info->template, NULL);
  if (class->info->template != NULL)
    gtk_widget_class_set_template_from_resource(data, path);
  class->info->class_init(class);
}

void
graft_view_register(const GraftViewInfo *info)
{
  GTypeInfo type = {sizeof(GraftViewClass), .class_init = init_class, .class_data = info,
                    .instance_size = info->size, .instance_init = init_instance};
  g_type_register_static(graft_view_get_type(), info->name, &type, G_TYPE_FLAG_FINAL);
}

void
graft_view_class_own(GraftViewClass *class, gsize offset, GDestroyNotify destroy)
{
  g_array_append_vals(class->members, &(Member){offset, destroy}, 1);
}

void
graft_view_class_add_action(GraftViewClass *class, const char *name, GCallback activate,
                            const char *shortcut)
{
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), name, NULL,
                                  (GtkWidgetActionActivateFunc) activate);
  if (shortcut != NULL)
    g_array_append_vals(class->shortcuts, &(Shortcut){shortcut, name}, 1);
}

static void
bind_inner(GtkWidget *widget, GraftView *self)
{
  if (is_view(widget))
    graft_view_bind(widget, self->queue, self->subject);
}

gpointer
graft_view_bind(gpointer view, GraftQueue *queue, gpointer subject)
{
  GraftView *self = view;
  const GraftViewInfo *info = CLASS_OF(view)->info;

  g_set_object(&self->queue, queue);
  g_set_object(&self->subject, subject);
  walk(view, bind_inner, self);
  if (info->set_up != NULL)
    info->set_up(view);
  if (info->refresh != NULL) {
    graft_on(subject, "changed", info->refresh, view);
    info->refresh(view);
  }
  return view;
}

gpointer
graft_view_new(const char *type, GraftQueue *queue, gpointer subject)
{
  return graft_view_bind(g_object_new(g_type_from_name(type), NULL), queue, subject);
}

static void
disconnect(GtkWidget *source, GraftView *self)
{
  if (source != NULL)
    g_signal_handlers_disconnect_by_data(source, self);
}

/* Its children and their models may emit signals as they go, when it has already lost them. */
static void
graft_view_dispose(GObject *object)
{
  GraftView *self = (GraftView *) object;
  const GraftViewClass *class = CLASS_OF(object);

  graft_background_cancel(&self->pending);
  disconnect(self->subject, self);
  walk(GTK_WIDGET(self), disconnect, self);
  if (class->info->clear != NULL && !self->is_cleared)
    class->info->clear(self);
  self->is_cleared = TRUE;
  G_OBJECT_CLASS(graft_view_parent_class)->dispose(object);
  for (guint i = 0; i < class->members->len; i++) {
    const Member *member = &g_array_index(class->members, Member, i);
    g_clear_pointer(&G_STRUCT_MEMBER(gpointer, self, member->offset), member->destroy);
  }
}

static void
graft_view_finalize(GObject *object)
{
  g_clear_object(&((GraftView *) object)->subject);
  g_clear_object(&((GraftView *) object)->queue);
  G_OBJECT_CLASS(graft_view_parent_class)->finalize(object);
}

static void
make_vertical(GTypeInstance *box, gpointer class)
{
  gtk_orientable_set_orientation(GTK_ORIENTABLE(box), GTK_ORIENTATION_VERTICAL);
}

static void
graft_view_class_init(GraftViewClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_view_dispose;
  G_OBJECT_CLASS(class)->finalize = graft_view_finalize;
  g_type_ensure(GRAFT_TYPE_PAGE);
  g_type_ensure(GRAFT_TYPE_THUMBNAIL);
  g_type_register_static_simple(GTK_TYPE_BOX, "GraftVBox", sizeof(GtkBoxClass), NULL,
                                sizeof(GtkBox), make_vertical, 0);
}

static void
graft_view_init(GraftView *self)
{
  make_vertical((GTypeInstance *) self, NULL);
}
