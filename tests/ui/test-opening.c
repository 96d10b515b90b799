/* Bringing things in: a gated model, bad files and other trainers' settings. */
#include "journey.h"

#include "base/file.h"
#include "base/host.h"

#include <glib/gstdio.h>
#include <glob.h>

TEST(downloading_a_gated_model)
{
  g_autofree char *model = graft_host_data_path("practice");

  begin();
  GObject *hub = hub_start(model);

  install_file("checkpoints/single.safetensors");
  drop(write_preset("model=owner/gated"));
  press("Model");
  AWAIT(screen_says("accept its terms"));
  g_assert_true(gtk_widget_is_sensitive(see("single.safetensors")));
  press("_Gated or Private Model…");
  type("token", "hf_test");
  answer("_Save");
  g_assert_false(settled_draft()->model_on_disk);
  press("_Download");
  see("In the Hugging Face cache");
  g_assert_true(settled_draft()->model_on_disk);
  g_assert_null(graft_draft_first_problem(settled_draft()));
  quit();
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);
  g_object_unref(hub);
}

static gboolean
has_downloaded(const char *name)
{
  glob_t found;
  int status = glob(format("%s/.cache/huggingface/hub/models--owner--wrong/snapshots/*/*/%s",
                           g_get_home_dir(), name),
                    0, NULL, &found);

  globfree(&found);
  return status == 0;
}

TEST(a_wrong_tensor_is_refused_before_the_download)
{
  begin();

  const char *model = write_tiny_editor();
  GObject *hub = hub_start(model);

  g_setenv("HF_TOKEN", "hf_test", TRUE);
  g_assert_true(graft_file_copy(format("%s/text_encoder/model.safetensors", model),
                                format("%s/transformer/diffusion_pytorch_model.safetensors", model),
                                NULL));
  drop(write_preset("model=owner/wrong"));
  visit("Model");
  press("_Download");
  AWAIT(
    screen_says("“owner/wrong/transformer/diffusion_pytorch_model.safetensors” lacks the tensor"));
  look("wrong-tensor", window());
  g_assert_false(settled_draft()->model_on_disk);
  g_assert_true(has_downloaded("config.json") && !has_downloaded("*.safetensors"));
  quit();
  g_unsetenv("HF_TOKEN");
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);
  g_object_unref(hub);
}

JOURNEY(bad_files_and_options)
{
  static const char *const searches[][2] = {{"gradient checkpointing", "recompute"},
                                            {"lr", "learning-rate"},
                                            {"scheduler", "schedule"},
                                            {"cfg", "guidance"},
                                            {"network dim", "rank"},
                                            {"network_alpha", "alpha"},
                                            {"block swap", "offload-weights"},
                                            {"blocks_to_swap", "offload-weights"}};
  const char *bad = put("<bad>.graft", "rnak=3");

  graft_window_open(GRAFT_WINDOW(window()), bad);
  AWAIT(screen_says("<bad>.graft”, line 1"));
  answer("_Close");

  graft_window_open(GRAFT_WINDOW(window()), write_preset("model=absent\nhold-out=50"));
  settled_draft();
  g_assert_true(screen_says("There is no model folder"));
  press("S_how");
  type("model", "practice");
  press("Review");
  AWAIT(screen_says("leaves no image"));
  press("S_how");
  type("hold-out", "auto");
  gtk_window_close(GTK_WINDOW(see("sheet")));
  AWAIT(gtk_widget_is_sensitive(see("_Start Training")));

  act("wizard", "wizard.all-options");
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL; option++)
    g_assert_true(gtk_widget_is_ancestor(
      see(g_str_equal(option->key, "layers") ? "layer-menu" : option->key), see("sheet")));
  for (gsize i = 0; i < G_N_ELEMENTS(searches); i++) {
    type("search-options", "nothing of the kind");
    see("No Option Matches");
    type("search-options", searches[i][0]);
    AWAIT(find("No Option Matches") == NULL);
    g_assert_true(gtk_widget_is_ancestor(see(searches[i][1]), see("sheet")));
  }
  type("search-options", "");
  see("beta1");
  press("C_hanged");
  g_assert_true(find("beta1") == NULL && find("rank") != NULL);
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

JOURNEY(importing)
{
  const char *file = put("example/theirs.toml", "[[datasets]]\nresolution = 64\n\"<b>odd&\" = 1\n"
                                                "[[datasets.subsets]]\nimage_dir = 'pictures'\n"
                                                "num_repeats = 7\n");
  const char *broken = put("broken.json", "{\"a\": "), *renamed = at("example/preset.txt");

  drop(broken);
  AWAIT(screen_says("broken.json"));
  answer("_Close");
  g_assert_cmpint(g_rename(write_preset(""), renamed), ==, 0);
  drop(renamed);
  g_assert_cmpint(settled_draft()->options->steps, ==, 12);

  press("Dataset");
  drop_on(see("images"), file);
  see("Not carried over");
  g_assert_true(screen_says("<b>odd&"));
  press("C_ontinue");
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 12);
  g_assert_cmpint(graft_dataset_store_item(settled_draft()->dataset, 0)->repeats, ==, 7);

  act("wizard", "win.paste");
  type("pasted", "hello");
  press("_Import");
  AWAIT(screen_says("pasted text"));
  type("pasted", "accelerate launch train_dreambooth_lora.py \\\n --rank=6 --num_train_epochs 3");
  press("_Import");
  press("C_ontinue");
  answer("_Discard"); /* the first import, which no preset holds */
  g_assert_true(settled_draft()->options->rank == 6 && settled_draft()->options->epochs == 3);
}

JOURNEY(importing_says_what_cannot_be_trained)
{
  const char *edit = put("edit.yaml", "config:\n  process:\n  - model: {arch: qwen_image_edit}\n");
  const char *small = put(
    "small.json", "{\"model_type\": \"FLUX_2\", \"training_method\": \"LORA\", \"transformer\": "
                  "{\"weight_dtype\": \"INT_W8A8\"}, \"base_model_name\": \"practice\"}");

  drop(edit);
  see("C_ontinue");
  g_assert_true(screen_says("Graft cannot train models of the kind “qwen_image_edit”"));
  g_assert_true(screen_says("Set “Base model”"));
  press("_Cancel");

  drop(small);
  see("C_ontinue");
  g_assert_false(screen_says("INT_W8A8") || screen_says("cannot train") ||
                 screen_says("checkpoint-every"));
  press("C_ontinue");
  g_assert_true(settled_draft()->options->int8_matmul);
}
