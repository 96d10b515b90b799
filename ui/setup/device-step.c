/* The forecast stays in sight, whichever row is being changed. */
#include "base/format.h"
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

static char *
recommend_int8(GraftInt8Times times)
{
  if (!times.is_recommended)
    return NULL;
  if (times.with < times.without)
    return g_strdup_printf(
      _("Int8 matmul is recommended: by estimate, a step takes %s with it and %s without."),
      graft_format_step(times.with).text, graft_format_step(times.without).text);
  return g_strdup_printf(_("Int8 matmul is recommended: by estimate, it makes steps %.1f times as "
                           "fast on this GPU, given enough memory."),
                         times.gain);
}

static void
show_int8(GraftDeviceStep *self)
{
  const GraftDraft *draft = self->view.draft;
  g_autofree char *advice = recommend_int8(draft->check->int8);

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
