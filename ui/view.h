/* A vertical box that is laid out by a template, and that shows one subject: a draft, a run, a
 * browser or the queue. The views inside its template get the same subject.
 *
 * Templates leave out what is the same throughout the window:
 * - A GraftVBox is a vertical GtkBox.
 * - Buttons have mnemonics and are centred, and one with an icon is named by its tooltip.
 * - List boxes have no selection. Text views wrap, and Tab leaves them.
 * - Labels are laid out by their style class, since CSS cannot do that. A "paragraph" wraps, a
 *   "line" is cut short, a "note" is small and dim, and a "brief" has at most three lines. One
 *   that wraps takes the spare width of a horizontal box. */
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
    struct _GraftBrowser *browser; /* NOLINT(bugprone-reserved-identifier): GObject names it */
  };
} GraftView;

typedef void (*GraftViewFunc)(gpointer view);
typedef struct GraftViewClass GraftViewClass;

/* @set_up is called once the view and those inside it have their subject. @refresh is called next,
 * and then whenever the subject emits "changed". @clear is called once, when the view goes, while
 * it still has its children. These three may be NULL, and so may @template, a path within ui/. */
typedef struct {
  const char *name, *template;
  guint16 size;
  void (*class_init)(GraftViewClass *class);
  GraftViewFunc set_up, refresh, clear;
} GraftViewInfo;

/* Registers the struct @Name, which starts with a GraftView, as a type of that name. The body of
 * its class_init() follows. */
#define GRAFT_DEFINE_VIEW(Name, template, set_up, refresh, clear) \
  static void init_##Name(GraftViewClass *class);                 \
  __attribute__((constructor)) static void register_##Name(void)  \
  {                                                               \
    static const GraftViewInfo info = {#Name,                     \
                                       template,                  \
                                       sizeof(Name),              \
                                       init_##Name,               \
                                       (GraftViewFunc) (set_up),  \
                                       (GraftViewFunc) (refresh), \
                                       (GraftViewFunc) (clear)};  \
    graft_view_register(&info);                                   \
  }                                                               \
  static void init_##Name(GraftViewClass *class)
#define GRAFT_CAST(Name, view) G_TYPE_CHECK_INSTANCE_CAST(view, g_type_from_name(#Name), Name)

void graft_view_register(const GraftViewInfo *info);
void graft_view_class_own(GraftViewClass *class, gsize offset, GDestroyNotify destroy);
void graft_view_class_add_action(GraftViewClass *class, const char *name, GCallback activate,
                                 const char *shortcut);

/* Each returns the view, which keeps @queue and @subject alive. @type is as in templates. */
gpointer graft_view_new(const char *type, GraftQueue *queue, gpointer subject);
gpointer graft_view_bind(gpointer view, GraftQueue *queue, gpointer subject);

/* These are for class_init(). A member that the view owns is destroyed after its children. An
 * action's callback gets the view and the action's name, and its @shortcut may be NULL. */
#define GRAFT_OWN(Type, member, destroy) \
  graft_view_class_own(class, offsetof(Type, member), (GDestroyNotify) (destroy))
#define GRAFT_ADD_ACTION(name, activate, shortcut) \
  graft_view_class_add_action(class, name, G_CALLBACK(activate), shortcut)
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
