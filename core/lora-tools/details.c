/* The keys are those of Stability AI's ModelSpec and of kohya's scripts. */
#include "lora-tools/details.h"

#define TAGS_KEY "ss_tag_frequency"

GraftLoraDetails
graft_lora_details_read(const json_t *metadata)
{
  return (GraftLoraDetails){graft_json_get_string(metadata, "modelspec.title"),
                            graft_json_get_string(metadata, "modelspec.author"),
                            graft_json_get_string(metadata, "modelspec.license"),
                            graft_json_get_string(metadata, "modelspec.description"),
                            .trigger = graft_json_get_string(metadata, GRAFT_TRIGGER_KEY)};
}

static void
put(json_t *metadata, const char *key, const char *text)
{
  if (text == NULL)
    return;

  g_autofree char *trimmed = g_strstrip(g_strdup(text));
  if (*trimmed == '\0')
    json_object_del(metadata, key);
  else
    json_object_set_new(metadata, key, graft_json_string(trimmed));
}

/* Trainers have their own prefixes, and loaders read only these few of kohya's keys. */
static gboolean
is_about_training(const char *key)
{
  return g_regex_match_simple("^(?:graft\\.recipe$|training_info$|ot_|ss_(?!(?:base_model_version|"
                              "network_(?:module|dim|alpha|args)|v2|v_parameterization|clip_skip|"
                              "output_name)$))",
                              key, G_REGEX_RAW, 0);
}

/* Some programs offer kohya's most frequent tags as the trigger words. */
static void
list_as_tags(json_t *metadata, const char *trigger)
{
  g_auto(GStrv) words = g_strsplit(trigger != NULL ? trigger : "", ",", -1);
  g_autoptr(json_t) counts = json_object();

  for (char **word = words; *word != NULL; word++)
    if (*g_strstrip(*word) != '\0')
      json_object_set_new(counts, *word, json_integer(1));

  g_autoptr(json_t) folders = json_pack("{s:O}", "pictures", counts);
  g_autofree char *text = graft_json_to_text(folders);
  put(metadata, TAGS_KEY, json_object_size(counts) > 0 ? text : "");
}

void
graft_lora_details_write(const GraftLoraDetails *details, json_t *metadata)
{
  /* Graft's only tag is the trigger word. Other trainers count those of all captions. */
  gboolean has_old_trigger =
    details->trigger != NULL &&
    !graft_json_has_string(metadata, GRAFT_TRIGGER_KEY, details->trigger) &&
    json_object_get(metadata, "graft.version") != NULL;
  gboolean lists_tags =
    json_object_get(metadata, TAGS_KEY) != NULL && (has_old_trigger || details->strips_settings);
  const char *key;
  json_t *value;
  void *next;

  json_object_foreach_safe(metadata, next, key, value)
  {
    if (details->strips_settings && is_about_training(key))
      json_object_del(metadata, key);
  }
  put(metadata, "modelspec.title", details->title);
  put(metadata, "ss_output_name", details->title);
  put(metadata, "modelspec.author", details->author);
  put(metadata, "modelspec.license", details->licence);
  put(metadata, "modelspec.description", details->description);
  put(metadata, GRAFT_TRIGGER_KEY, details->trigger);
  if (lists_tags)
    list_as_tags(metadata, graft_json_get_string(metadata, GRAFT_TRIGGER_KEY));
}
