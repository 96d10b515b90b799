#include "models/native-names.h"

GraftNativeName
graft_native_name(const GraftModel *model, GraftNetworkRole part, const char *path)
{
  const GraftKeyMap *key_map = model->family->parts[part].native;
  g_autofree char *weight = g_strconcat(path, ".weight", NULL);
  GraftNativeName native = graft_key_map_apply(key_map, model->parts[part].config->root, weight);

  *strrchr(native.name, '.') = '\0';
  return native;
}
