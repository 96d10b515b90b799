#include "text/added-tokens.h"

static void
clear_token(gpointer token)
{
  g_free(((GraftAddedToken *) token)->text);
}

GArray *
graft_added_tokens_new(void)
{
  GArray *added = g_array_new(FALSE, FALSE, sizeof(GraftAddedToken));

  g_array_set_clear_func(added, clear_token);
  return added;
}

const char *
graft_added_token_text(const json_t *entry)
{
  const char *text =
    json_is_string(entry) ? json_string_value(entry) : graft_json_get_string(entry, "content");

  return text != NULL && *text != '\0' ? text : NULL;
}

/* The longest added token that starts at @text, or NULL. */
static const GraftAddedToken *
match(const GArray *added, const char *text, gboolean normalized)
{
  const GraftAddedToken *best = NULL;

  for (guint i = 0; i < added->len; i++) {
    const GraftAddedToken *token = &g_array_index(added, GraftAddedToken, i);

    if (token->normalized == normalized && token->text[0] == text[0] &&
        strncmp(text, token->text, strlen(token->text)) == 0 &&
        (best == NULL || strlen(token->text) > strlen(best->text)))
      best = token;
  }
  return best;
}

static void
encode(const GArray *added, const GraftPlainText *plain, const char *text, gboolean normalized,
       GArray *ids)
{
  while (*text != '\0') {
    const GraftAddedToken *token = NULL;
    gsize length = 0;

    while (text[length] != '\0' && (token = match(added, text + length, normalized)) == NULL)
      length++;

    g_autofree char *before = g_strndup(text, length);
    if (normalized) {
      plain->encode_words(plain->tokenizer, before, ids);
    } else {
      g_autofree char *normal = plain->normalize(before);
      encode(added, plain, normal, TRUE, ids);
    }
    if (token == NULL)
      return;
    g_array_append_vals(ids, &token->id, 1);
    text += length + strlen(token->text);
  }
}

GArray *
graft_added_tokens_encode(const GArray *added, const GraftPlainText *plain, const char *text)
{
  GArray *ids = g_array_new(FALSE, FALSE, sizeof(gint32));
  g_autofree char *valid = g_utf8_make_valid(text, -1);

  encode(added, plain, valid, FALSE, ids);
  return ids;
}
