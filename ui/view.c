#include "view.h"

#include "base/background.h"
#include "page.h"
#include "thumbnail.h"

G_DEFINE_ABSTRACT_TYPE(GraftView, graft_view, GTK_TYPE_BOX)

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
  gboolean is_note = gtk_widget_has_css_class(label, "note");
  gboolean is_brief = gtk_widget_has_css_class(label, "brief");

  if (gtk_widget_has_css_class(label, "line"))
    graft_as_line(label);
  else if (is_note || is_brief || gtk_widget_has_css_class(label, "paragraph"))
    graft_as_paragraph(label);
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

void
graft_view_init_template(gpointer view)
{
  gtk_widget_init_template(view);
  walk(view, apply_defaults, view);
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
  const GraftViewClass *class = (GraftViewClass *) G_OBJECT_GET_CLASS(view);

  g_set_object(&self->queue, queue);
  g_set_object(&self->subject, subject);
  walk(view, bind_inner, self);
  if (class->set_up != NULL)
    class->set_up(view);
  if (class->refresh != NULL) {
    graft_on(subject, "changed", class->refresh, view);
    class->refresh(view);
  }
  return view;
}

gpointer
graft_view_new(GType type, GraftQueue *queue, gpointer subject)
{
  return graft_view_bind(g_object_new(type, NULL), queue, subject);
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
  GraftViewFunc clear = ((GraftViewClass *) G_OBJECT_GET_CLASS(object))->clear;

  graft_background_cancel(&self->pending);
  disconnect(self->subject, self);
  walk(GTK_WIDGET(self), disconnect, self);
  if (clear != NULL && !self->is_cleared)
    clear(self);
  self->is_cleared = TRUE;
  G_OBJECT_CLASS(graft_view_parent_class)->dispose(object);
}

static void
graft_view_finalize(GObject *object)
{
  g_clear_object(&((GraftView *) object)->subject);
  g_clear_object(&((GraftView *) object)->queue);
  G_OBJECT_CLASS(graft_view_parent_class)->finalize(object);
}

static void
graft_view_class_init(GraftViewClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_view_dispose;
  G_OBJECT_CLASS(class)->finalize = graft_view_finalize;
  g_type_ensure(GRAFT_TYPE_PAGE);
  g_type_ensure(GRAFT_TYPE_THUMBNAIL);
}

static void
graft_view_init(GraftView *self)
{
  gtk_orientable_set_orientation(GTK_ORIENTABLE(self), GTK_ORIENTATION_VERTICAL);
}
