/* Stands in for the desktop's notification and session services, on the tests' own bus. It has a
 * thread of its own, since GTK waits for some answers. */
#include "driver.h"

static const char interfaces[] =
  "<node><interface name='org.freedesktop.Notifications'><method name='Notify'>"
  "<arg type='s'/><arg type='u'/><arg type='s'/><arg type='s'/><arg type='s'/><arg type='as'/>"
  "<arg type='a{sv}'/><arg type='i'/><arg type='u' direction='out'/></method></interface>"
  "<interface name='org.gnome.SessionManager'><method name='Inhibit'>"
  "<arg type='s'/><arg type='u'/><arg type='s'/><arg type='u'/><arg type='u' direction='out'/>"
  "</method><method name='Uninhibit'><arg type='u'/></method></interface></node>";

static int notifications, inhibitors, names_owned;

static void
on_call(GDBusConnection *bus, const char *sender, const char *path, const char *interface,
        const char *method, GVariant *parameters, GDBusMethodInvocation *call, gpointer data)
{
  gboolean release = g_str_equal(method, "Uninhibit");

  g_atomic_int_add(g_str_equal(method, "Notify") ? &notifications : &inhibitors, release ? -1 : 1);
  g_dbus_method_invocation_return_value(call, release ? NULL : g_variant_new("(u)", 1));
}

static void
on_name_owned(GDBusConnection *bus, const char *name, gpointer data)
{
  g_atomic_int_inc(&names_owned);
}

static gpointer
serve(gpointer data)
{
  static const GDBusInterfaceVTable methods = {.method_call = on_call};
  GMainContext *context = g_main_context_new();
  GDBusNodeInfo *node = g_dbus_node_info_new_for_xml(interfaces, NULL);

  g_main_context_push_thread_default(context);

  GDBusConnection *bus = g_bus_get_sync(G_BUS_TYPE_SESSION, NULL, NULL);
  for (GDBusInterfaceInfo **interface = node->interfaces; *interface != NULL; interface++) {
    g_autofree char *path = g_strdelimit(g_strconcat("/", (*interface)->name, NULL), ".", '/');

    g_dbus_connection_register_object(bus, path, *interface, &methods, NULL, NULL, NULL);
    g_bus_own_name_on_connection(bus, (*interface)->name, G_BUS_NAME_OWNER_FLAGS_NONE,
                                 on_name_owned, NULL, NULL, NULL);
  }
  g_main_loop_run(g_main_loop_new(context, FALSE));
  return NULL;
}

void
desktop_start(void)
{
  if (g_atomic_int_get(&names_owned) == 0)
    g_thread_unref(g_thread_new("desktop", serve, NULL));
  AWAIT(g_atomic_int_get(&names_owned) == 2);
}

int
desktop_count_notifications(void)
{
  return g_atomic_int_get(&notifications);
}

gboolean
desktop_may_suspend(void)
{
  return g_atomic_int_get(&inhibitors) == 0;
}
