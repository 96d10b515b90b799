/* The captioners and the goals that people choose among. */
#include "vision/captioner.h"

#include "base/file.h"
#include "runtime/device.h"

#define GIB (1024 * GRAFT_MIB)
#define QUICK_CPU 8 /* threads, with which Qwen3-VL 2B takes seconds for an image */

const GraftCaptionGoalInfo graft_caption_goals[GRAFT_N_CAPTION_GOALS] = {
  {"general", N_("General"), N_("Captions describe everything.")},
  {"character", N_("Character"), N_("Captions leave out what the person or animal looks like.")},
  {"style", N_("Style"), N_("Captions say what is shown, and leave out how.")},
  {"product", N_("Product"), N_("Captions leave out what the object looks like.")},
  {"subject", N_("Object or animal"),
   N_("Captions leave out what the object or animal looks like.")},
};

enum { QWEN_4B, QWEN_2B, SMOLVLM, TAGGER };

const GraftCaptionerInfo graft_captioners[] = {
  [QWEN_4B] = {"qwen3-vl-4b",
               &(const GraftOffer){"Qwen3-VL 4B", "Qwen/Qwen3-VL-4B-Instruct", "Apache 2.0",
                                   8900000000},
               N_("Detailed sentences, for a GPU with 12 GB."), FALSE},
  [QWEN_2B] = {"qwen3-vl-2b",
               &(const GraftOffer){"Qwen3-VL 2B", "Qwen/Qwen3-VL-2B-Instruct", "Apache 2.0",
                                   4300000000},
               N_("Detailed sentences, for a GPU with 6 GB or a large CPU."), FALSE},
  [SMOLVLM] = {"smolvlm",
               &(const GraftOffer){"SmolVLM 256M", "HuggingFaceTB/SmolVLM-256M-Instruct",
                                   "Apache 2.0", 518000000},
               N_("One short sentence, on any computer."), FALSE},
  [TAGGER] = {"wd-tagger",
              &(const GraftOffer){"WD ViT Tagger v3", "SmilingWolf/wd-vit-tagger-v3", "Apache 2.0",
                                  380000000},
              N_("Danbooru tags, for anime and illustration models."), TRUE},
  {0},
};

/* The weights are published in bf16. A GPU without that holds them in fp32. */
static gboolean
fits_gpu(const GraftDevice *device, int captioner)
{
  gsize size = graft_type_size(graft_safe_precision(device->precision));
  return graft_captioners[captioner].offer->bytes / 2 * size + GIB / 2 <= device->budget;
}

const GraftCaptionerInfo *
graft_captioner_default(const GraftOptions *options)
{
  g_autoptr(GraftDevice) device = graft_device_open(options, GRAFT_USE_PLANNING, NULL);
  int choice = QWEN_4B;

  if (device == NULL || device->gpu < 0) {
    gboolean is_large = device != NULL && graft_options_threads(options) >= QUICK_CPU &&
                        device->host_budget >= 2 * graft_captioners[QWEN_2B].offer->bytes;
    return &graft_captioners[is_large ? QWEN_2B : SMOLVLM];
  }
  while (choice < SMOLVLM && !fits_gpu(device, choice))
    choice++;
  return &graft_captioners[choice];
}
