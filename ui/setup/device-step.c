/* The forecast stays in sight, whichever row is being changed. */
#include "setup/steps.h"
#include "tools/install-cublas.h"

typedef struct {
  GraftView view;
  GtkWidget *cublas, *libraries, *eight_bits;
} GraftDeviceStep;

static gboolean
lacks_cublas(const GraftDraft *draft)
{
  return draft->check->device.lacks_cublas;
}

static const GraftDownload cublas = {
  graft_install_cublas,
  lacks_cublas,
  N_("The GPU needs NVIDIA’s cuBLAS library"),
  N_(
    "It is a download of about 0.9 GB from NVIDIA, under NVIDIA’s licence. No password is needed."),
  N_("_Install cuBLAS"),
  .cleared_key = "cuda-libraries",
  .afterwards = N_("Unpacking takes about a minute.")};

static void
show_int8(GraftDeviceStep *self)
{
  const GraftDraft *draft = self->view.draft;
  GraftInt8Times times = draft->check->int8;
  g_autofree char *advice =
    times.is_recommended && times.with > 0
      ? g_strdup_printf(_("Int8 matmul is recommended: by estimate, it makes steps %.1f times as "
                          "fast on this GPU."),
                        times.without / times.with)
      : NULL;

  gtk_widget_set_visible(self->eight_bits,
                         draft->check->device.gpu != NULL || draft->options->int8_matmul);
  adw_preferences_group_set_description(ADW_PREFERENCES_GROUP(self->eight_bits), advice);
}

/* The folder with cuBLAS is only asked for once it is the remedy. */
static void
refresh(GraftDeviceStep *self)
{
  if (self->view.draft->options->cuda_libraries != NULL || lacks_cublas(self->view.draft))
    gtk_widget_set_visible(self->libraries, TRUE);
  show_int8(self);
}

static void
set_up(GraftDeviceStep *self)
{
  graft_download_panel_offer(self->cublas, &cublas);
  graft_lay_out_side_panel(GTK_WIDGET(self));
}

GRAFT_DEFINE_VIEW(GraftDeviceStep, "setup/device-step.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftDeviceStep, cublas, libraries, eight_bits);
}
