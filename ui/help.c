/* Short answers to the usual questions, each with the page of the manual that says more. */
#include "help.h"

#include "base/host.h"
#include "page.h"

static const struct {
  const char *title, *text, *page;
} topics[] = {
  {N_("Training a first LoRA"),
   N_("Choose New Project, say what the LoRA is to learn, choose a model and add a folder of 15 to "
      "30 varied images. The defaults suit that goal. Try the Example shows a whole run in "
      "minutes."),
   "first-lora.md"},
  {N_("Captions and trigger words"),
   N_("A caption describes what should stay changeable, such as the pose or the background. What "
      "it leaves out is learned as part of the trigger word, which you then put in your prompts."),
   "dataset-page.md"},
  {N_("Running out of memory"),
   N_("The Device page shows what a run needs before it starts. If that is too much, lower the "
      "resolution or the batch size, or quantise the model."),
   "memory.md"},
  {N_("Choosing a checkpoint"),
   N_("The last checkpoint is not always the best. If samples copy your images or ignore the "
      "prompt, try an earlier one or a lower strength on the Result page."),
   "window.md"},
  {N_("Using and sharing a LoRA"),
   N_("Export on the Result page writes a file for ComfyUI or another program, and shows the "
      "metadata that it will carry. Load it with the model that it was trained on."),
   "exporting.md"},
  {N_("Merging and resizing"),
   N_("LoRA Tools, in the menu, inspects, converts, merges and resizes LoRAs from any trainer."),
   "lora-tools.md"},
  {N_("Coming from another trainer"),
   N_("Drop its settings on the window. The search in All Options knows its names for them."),
   "importing.md"},
};

static void
open_page(GtkWidget *button, const char *page)
{
  g_autofree char *manual = graft_host_data_path("docs"),
                  *path = g_build_filename(manual, page, NULL);

  graft_show_folder(button, path);
}

void
graft_show_help(GtkWidget *parent)
{
  GtkWidget *list = graft_list();

  for (gsize i = 0; i < G_N_ELEMENTS(topics); i++) {
    GtkWidget *text = graft_vbox(4, graft_label(_(topics[i].title), "heading"),
                                 graft_label(_(topics[i].text), NULL), NULL);
    GtkWidget *button = graft_icon_button("text-x-generic-symbolic", _("Open the Manual"), NULL);
    GtkWidget *content = graft_hbox(12, graft_hexpanded(text), graft_styled(button, "flat"), NULL);
    GtkWidget *row = g_object_new(GTK_TYPE_LIST_BOX_ROW, "activatable", FALSE, "child",
                                  graft_styled(content, "padded"), NULL);

    gtk_widget_set_name(row, topics[i].page);
    g_signal_connect(button, "clicked", G_CALLBACK(open_page), (gpointer) topics[i].page);
    gtk_list_box_append(GTK_LIST_BOX(list), row);
  }
  graft_sheet(parent, _("Help"), graft_vbox(0, adw_header_bar_new(), graft_page_new(list), NULL),
              640, 720);
}
