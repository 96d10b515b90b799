#include "models/native-names.h"

GraftNativeName
graft_native_name(const GraftModel *model, GraftPartKind part, const char *path)
{
  const GraftSpelling *spelling = model->family->parts[part].native;
  g_autofree char *weight = g_strconcat(path, ".weight", NULL);
  GraftNativeName native = graft_spelling_apply(spelling, model->parts[part].config->root, weight);

  *strrchr(native.name, '.') = '\0';
  return native;
}
