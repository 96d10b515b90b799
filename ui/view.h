/* A vertical box that is laid out by a template, and that shows one subject: a draft, a run or the
 * queue. The views inside its template get the same subject.
 *
 * Templates leave out what is the same throughout the window:
 * - Buttons have mnemonics and are centred, and one with an icon is named by its tooltip.
 * - List boxes have no selection. Text views wrap, and Tab leaves them.
 * - Labels are laid out by their style class, since CSS cannot do that. A "paragraph" wraps, a
 *   "line" is cut short, a "note" is small and dim, and a "brief" has at most three lines. */
#pragma once

#include "setup/draft.h"
#include "widgets.h"

typedef struct {
  GtkBox parent;
  GraftQueue *queue;
  GCancellable *pending; /* for graft_background_start(); it is cancelled when the view goes */
  gboolean is_cleared;
  union {
    gpointer subject;
    GraftDraft *draft;
    GraftRun *run;
  };
} GraftView;

typedef void (*GraftViewFunc)(gpointer view);

/* Each may be NULL. @set_up is called once the view and those inside it have their subject.
 * @refresh is called next, and then whenever the subject emits "changed". @clear is called once,
 * when the view goes, while it still has its children. */
typedef struct {
  GtkBoxClass parent;
  GraftViewFunc set_up, refresh, clear;
} GraftViewClass;

GType graft_view_get_type(void);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftView, g_object_unref)

/* Each returns the view, which keeps @queue and @subject alive. */
gpointer graft_view_new(GType type, GraftQueue *queue, gpointer subject);
gpointer graft_view_bind(gpointer view, GraftQueue *queue, gpointer subject);

void graft_view_init_template(gpointer view);

/* Defines a final type of view, and registers it so that any template can name it. */
#define GRAFT_DEFINE_VIEW(Name, name, NAME)                \
  G_DECLARE_FINAL_TYPE(Name, name, GRAFT, NAME, GraftView) \
  G_DEFINE_FINAL_TYPE(Name, name, graft_view_get_type())   \
  static void name##_init(struct _##Name *self)            \
  {                                                        \
    graft_view_init_template(self);                        \
  }                                                        \
  GRAFT_REGISTER_TYPE(name)
#define GRAFT_REGISTER_TYPE(name)                                \
  __attribute__((constructor)) static void name##_register(void) \
  {                                                              \
    g_type_ensure(name##_get_type());                            \
  }

/* These three are for class_init(), whose parameter must be `class`. @path is within ui/. */
#define GRAFT_SET_TEMPLATE(path, on_set_up, on_refresh, on_clear)                                 \
  gtk_widget_class_set_template_from_resource(GTK_WIDGET_CLASS(class), "/app/graft/Graft/" path); \
  class->parent_class.set_up = (GraftViewFunc) (on_set_up);                                       \
  class->parent_class.refresh = (GraftViewFunc) (on_refresh);                                     \
  class->parent_class.clear = (GraftViewFunc) (on_clear)
#define GRAFT_BIND_CHILDREN(Type, ...) GRAFT_EACH(GRAFT_BIND_CHILD, Type, __VA_ARGS__)
#define GRAFT_BIND_CALLBACKS(...) GRAFT_EACH(GRAFT_BIND_CALLBACK, , __VA_ARGS__)

#define GRAFT_BIND_CHILD(Type, id) \
  gtk_widget_class_bind_template_child(GTK_WIDGET_CLASS(class), Type, id)
#define GRAFT_BIND_CALLBACK(Type, name) \
  gtk_widget_class_bind_template_callback(GTK_WIDGET_CLASS(class), name)

/* Applies @f to each of up to six arguments. */
#define GRAFT_EACH(f, T, x, ...) f(T, x) __VA_OPT__(; GRAFT_EACH_5(f, T, __VA_ARGS__))
#define GRAFT_EACH_5(f, T, x, ...) f(T, x) __VA_OPT__(; GRAFT_EACH_4(f, T, __VA_ARGS__))
#define GRAFT_EACH_4(f, T, x, ...) f(T, x) __VA_OPT__(; GRAFT_EACH_3(f, T, __VA_ARGS__))
#define GRAFT_EACH_3(f, T, x, ...) f(T, x) __VA_OPT__(; GRAFT_EACH_2(f, T, __VA_ARGS__))
#define GRAFT_EACH_2(f, T, x, ...) f(T, x) __VA_OPT__(; f(T, __VA_ARGS__))
