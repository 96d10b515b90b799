#include "support.h"

#include "base/format.h"
#include "options/preset.h"
#include "options/sweep.h"

#include <locale.h>

static char *
random_text(void)
{
  static const char *const pieces[] = {"a",  " ",  "\\",  ";",   "=",  "#",  "é",
                                       "猫", "\"", "[x]", "\\s", "%s", "\t", "\n"};
  GString *text = g_string_new(g_test_rand_bit() ? "\"" : " y");

  for (int i = g_test_rand_int_range(0, 6); i > 0; i--)
    g_string_append(text, pieces[g_test_rand_int_range(0, G_N_ELEMENTS(pieces))]);
  return g_string_free(text, FALSE);
}

static char *
random_concept(void)
{
  g_autofree char *folder = random_text(), *prompt = random_text();
  g_autofree char *path = g_strconcat("/a|b=", folder, NULL);
  g_autoptr(GraftConcept) concept = graft_concept_new(path);

  concept->prompt = g_strconcat("x | repeats=", prompt, NULL);
  concept->repeats = g_test_rand_int_range(1, 4);
  return graft_concept_format(concept, NULL);
}

static char *
random_value(const GraftOption *option)
{
  double number = g_test_rand_double_range(option->range.least, option->range.most);
  int multiple = MAX(option->multiple, 1);

  if (option->flags & GRAFT_MAY_BE_AUTO && g_test_rand_bit())
    return g_strdup("auto");
  if (option->flags & GRAFT_CONCEPTS)
    return random_concept();
  if (g_str_equal(option->key, "resolutions"))
    return g_strdup_printf("%d, 512", 8 * g_test_rand_int_range(2, 513));
  switch (option->type) {
  case GRAFT_OPTION_INT:
    return g_strdup_printf("%d", (int) number / multiple * multiple);
  case GRAFT_OPTION_REAL:
    return g_strdup(graft_format_double(number).text);
  case GRAFT_OPTION_SEED:
    return g_strdup_printf("%" G_GUINT64_FORMAT, G_MAXUINT64 - (guint32) g_test_rand_int());
  case GRAFT_OPTION_SWITCH:
    return g_strdup(g_test_rand_bit() ? "yes" : "Off");
  case GRAFT_OPTION_CHOICE:
    return g_strdup(
      option->choices[g_test_rand_int_range(0, (gint32) g_strv_length((char **) option->choices))]);
  default:
    return random_text();
  }
}

static void
assert_same(const GraftOptions *a, const GraftOptions *b)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *first = graft_options_get(a, option), *second = graft_options_get(b, option);
    g_assert_cmpstr(first, ==, second);
  }
}

static void
assert_every_option_survives(const char *locale)
{
  g_autofree char *path = test_path("presets/a.graft"), *folder = g_path_get_dirname(path);

  if (setlocale(LC_NUMERIC, locale) == NULL) {
    g_test_skip("the locale is not installed");
    return;
  }
  for (int round = 0; round < 100; round++) {
    g_autoptr(GraftOptions) saved = graft_options_new(), loaded = graft_options_new();
    g_autoptr(GKeyFile) key_file = g_key_file_new();
    g_autoptr(GError) error = NULL;

    for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
         option++) {
      g_autofree char *value = random_value(option);

      graft_options_set(saved, option, value, g_test_rand_bit() ? folder : "/elsewhere", &error);
      g_assert_no_error(error);
    }
    g_assert_true(graft_preset_save(saved, path, NULL));
    graft_preset_load(loaded, path, &error);
    g_assert_no_error(error);
    assert_same(saved, loaded);

    g_assert_true(g_key_file_load_from_file(key_file, path, 0, NULL));

    g_autofree char *prompt = g_key_file_get_string(key_file, "Graft", "prompt", NULL);
    g_assert_cmpstr(prompt, ==, saved->prompt);
    g_assert_cmpfloat(g_key_file_get_double(key_file, "Graft", "beta1", NULL), ==, saved->beta1);
  }
  setlocale(LC_NUMERIC, "C");
}

TEST(every_option_survives_a_preset)
{
  assert_every_option_survives("C");
}

TEST(also_with_decimal_commas)
{
  assert_every_option_survives("de_DE.UTF-8");
}

TEST(presets_as_people_type_them)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  const char *text =
    "; mine\n  [Training]\nLearning_Rate = 2E-4 "
    "\nsteps=1e3\nname='x.safetensors'\nvae=https://huggingface.co/a/b/tree/main\n"
    "flip=True\nrecompute=no\nlayers=attn1\\.to_q\n"
    "images = \"my photos\"\nmodel=owner/name\nsample-prompt=a\\; b;c\nsample-prompt=d\n";

  g_assert_true(graft_preset_parse(options, text, "/base", "typed", NULL));
  g_assert_cmpfloat(options->learning_rate, ==, 2e-4);
  g_assert_cmpint(options->steps, ==, 1000);
  g_assert_true(options->flip && options->recompute == GRAFT_TOGGLE_OFF);
  g_assert_cmpstr(options->layers, ==, "attn1\\.to_q");
  g_assert_cmpstr(options->images, ==, "/base/my photos");
  g_assert_cmpstr(options->model, ==, "owner/name");
  g_assert_cmpstr(options->vae, ==, "a/b");
  g_assert_cmpstr(options->name, ==, "x");
  g_assert_cmpstrv(options->sample_prompts, ((const char *[]){"a; b", "c", "d", NULL}));
}

static GraftOptions *
load(const char *text, const char *encoding)
{
  GraftOptions *options = graft_options_new();
  g_autoptr(GError) error = NULL;
  gsize size = strlen(text);
  g_autofree char *bytes =
    encoding != NULL ? g_convert(text, -1, encoding, "UTF-8", NULL, &size, NULL) : g_strdup(text);
  g_autofree char *path = test_write("typed.graft", bytes, (gssize) size);

  graft_preset_load(options, path, &error);
  g_assert_no_error(error);
  return options;
}

TEST(encodings_give_the_same)
{
  static const char *const cases[][3] = {
    {"\ufeff", "\n", "UTF-8"},      {"", "\r\n", "UTF-8"},        {"", "\r", "UTF-8"},
    {"\ufeff", "\r\n", "UTF-16LE"}, {"\ufeff", "\n", "UTF-16BE"},
  };
  g_autoptr(GraftOptions) clean = load("rank=8\nimages=été\nprompt=“5 €”", NULL);

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autofree char *text =
      g_strconcat(cases[i][0], "--rank = 8 # small", cases[i][1], "images=été ", cases[i][1],
                  "prompt=“5 €”", cases[i][1], NULL);
    g_autoptr(GraftOptions) options = load(text, cases[i][2]);

    assert_same(clean, options);
  }
}

/* Each is pasted with no escapes, and then goes through a saved preset. */
TEST(any_path_can_be_pasted)
{
  static const char *const names[][2] = {
    {"a;b", "a;b"},
    {"new\\things", "new\\things"},
    {"a\\\\;b", "a\\\\;b"},
    {"猫 #1 = [кот]|x", "猫 #1 = [кот]|x"},
    {"sets\\two", "sets/two"},
    {".\\sets\\new", "sets/new"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
    const char *typed = names[i][0];
    g_autofree char *folder = test_path(names[i][1]), *path = test_path("saved.graft");
    g_autofree char *text = g_strdup_printf(
      "images=%s\nreference=%s\nconcept=%s | prompt=one; two\n", typed, typed, typed);

    g_assert_no_errno(g_mkdir_with_parents(folder, 0777));

    g_autoptr(GraftOptions) options = load(text, NULL), again = graft_options_new();
    g_autoptr(GraftConcept) concept = graft_concept_parse(options->concepts[0], NULL, NULL);

    g_assert_cmpstr(options->images, ==, folder);
    g_assert_cmpstrv(options->references, ((const char *[]){folder, NULL}));
    g_assert_cmpstr(concept->images, ==, folder);
    g_assert_cmpstr(concept->prompt, ==, "one; two");
    g_assert_true(graft_preset_save(options, path, NULL) && graft_preset_load(again, path, NULL));
    assert_same(options, again);
  }

  g_autoptr(GraftOptions) options = load("images=C:\\new\\things", NULL);
  g_assert_cmpstr(options->images, ==, "/C:/new/things");

  /* A name that is not UTF-8 cannot be pasted into a text, but a saved preset keeps it. */
  g_autofree char *latin = test_path("caf\xe9"), *path = test_path("latin.graft");
  g_autoptr(GraftOptions) again = graft_options_new();

  g_assert_true(graft_options_set_key(options, "images", latin, NULL));
  g_assert_true(graft_preset_save(options, path, NULL) && graft_preset_load(again, path, NULL));
  g_assert_cmpstr(again->images, ==, latin);
}

TEST(mistakes_are_named)
{
  static const char *const cases[][2] = {
    {"rank=8\nrnak=4", "line 2: There is no option “rnak”"},
    {"stepz=1", "Did you mean “steps”?"},
    {"resolution=512,512", "takes one number"},
    {"optimizer=AdamW8bit\ncfg=3", "line 2: There is no option “cfg”. In Graft, use “guidance”"},
    {"network_dim=8", "In Graft, use “rank”"},
    {"--Gradient-Checkpointing=true", "use “recompute”"},
    {"lr=1e-4", "use “learning-rate”"},
    {"rank=0", "from 1 to 1024"},
    {"rank=2.5", "whole number"},
    {"steps=1.000", "no separator"},
    {"learning-rate=0,001", "with a point"},
    {"learning-rate=nan", "“nan”"},
    {"resolution=500", "multiple of 8"},
    {"seed=-1", "“-1”"},
    {"name=../x", "plain file name"},
    {"rank=1\nrank=2", "second time"},
    {"version=2", "newer Graft"},
    {"{\"rank\": 4}", "key=value"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GraftOptions) options = graft_options_new();
    g_autoptr(GError) error = NULL;

    g_assert_false(graft_preset_parse(options, cases[i][0], "/", "x.graft", &error));
    g_assert_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
    if (strstr(error->message, cases[i][1]) == NULL || strstr(error->message, "x.graft") == NULL)
      g_test_fail_printf("%s", error->message);
  }
}

TEST(errors_carry_their_key)
{
  static const char *const cases[][2] = {{"rank", "0"}, {"name", "a/b"}, {"resolutions", "x"}};
  g_autoptr(GraftOptions) options = graft_options_new();

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GError) error = NULL;

    g_assert_false(graft_options_set_key(options, cases[i][0], cases[i][1], &error));
    g_assert_cmpstr(graft_error_get_option(error), ==, cases[i][0]);
  }
}

/* No alias is a key, or belongs to two options. */
TEST(each_alias_leads_to_its_option)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_auto(GStrv) aliases = g_strsplit(option->aliases != NULL ? option->aliases : "", " ", -1);
    g_autofree char *advice = g_strdup_printf("use “%s”", option->key);

    for (char **alias = aliases; *alias != NULL; alias++) {
      g_autoptr(GError) error = NULL;

      if (graft_option_find(*alias, &error) != NULL || strstr(error->message, advice) == NULL ||
          !graft_option_matches(option, *alias))
        g_test_fail_printf("%s", *alias);
    }
  }
}

TEST(search)
{
  static const char *const cases[][2] = {
    {"gradient checkpointing", "recompute "},
    {"--Gradient_Checkpointing", "recompute "},
    {"checkpointing gradient", "recompute "},
    {"blockswap", "offload-weights "},
    {"quantization", "weights "},
    {"cfg", "sample-prompt negative-prompt guidance "},
    {"lr", "learning-rate text-encoder-rate schedule warmup cycles power stop-after "},
    {"ema", "ema "},
    {"no such\xff thing", ""},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GString) found = g_string_new(NULL);

    for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
      if (graft_option_matches(option, cases[i][0]))
        g_string_append_printf(found, "%s ", option->key);
    g_assert_cmpstr(found->str, ==, cases[i][1]);
  }
  g_assert_true(graft_option_matches(graft_option_table, " "));
}

TEST(a_sweep_names_its_runs)
{
  g_autoptr(GraftOptions) options = graft_options_new();

  g_assert_true(graft_preset_parse(options, "output=/a/rex\nname=rex\nlearning-rate=1e-4\nepochs=3",
                                   NULL, "", NULL));

  g_autoptr(GPtrArray) optimizers =
    graft_sweep_expand(options, graft_option_find("optimizer", NULL), " adafactor,prodigy ", NULL);
  const GraftOptions *first = optimizers->pdata[0], *second = optimizers->pdata[1];
  g_assert_cmpstr(first->output, ==, "/a/rex-optimizer-adafactor");
  g_assert_true(first->learning_rate == 1e-4 && second->learning_rate == GRAFT_AUTO);

  g_autoptr(GPtrArray) layers =
    graft_sweep_expand(options, graft_option_find("layers", NULL), "all, a/b|c", NULL);
  g_assert_cmpstr(((const GraftOptions *) layers->pdata[1])->name, ==, "rex-layers-a_b_c");

  g_autoptr(GPtrArray) steps =
    graft_sweep_expand(options, graft_option_find("steps", NULL), "5 7", NULL);
  second = steps->pdata[1];
  g_assert_true(second->steps == 7 && second->epochs == 0);
}

TEST(a_sweep_refuses_what_compares_nothing)
{
  static const char *const cases[][3] = {
    {"rank", "8", "two or more"},
    {"rank", "8, 0", "whole number"},
    {"learning-rate", "1e-4, 0.0001", "twice"},
    {"learning-rate", "0,001, 0,002", "with a point"},
    {"lokr-factor", "2, 4", "no effect"},
    {"seed",
     "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33",
     "at most 32"},
  };
  g_autoptr(GraftOptions) options = graft_options_new();

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GError) error = NULL;

    g_assert_null(
      graft_sweep_expand(options, graft_option_find(cases[i][0], NULL), cases[i][1], &error));
    g_assert_nonnull(strstr(error->message, cases[i][2]));
  }
}
