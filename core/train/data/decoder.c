#include "train/data/decoder.h"

struct GraftDecoder {
  const GraftImageFile *image;
  GraftCrop crop;
  int channels;
  GThread *thread; /* gives the pixels, or NULL */
  float *pixels;
};

static float *
decode(const GraftDecoder *self, GError **error)
{
  g_autofree float *pixels = g_new(float, self->channels *graft_size_pixels(self->crop.size));

  return graft_image_file_load_crop(self->image, self->crop, self->channels, pixels, error)
           ? g_steal_pointer(&pixels)
           : NULL;
}

/* A failure is met again, and reported, when its turn comes. */
static gpointer
decode_ahead(gpointer self)
{
  return decode(self, NULL);
}

GraftDecoder *
graft_decoder_new(const GraftImageFile *image, GraftCrop crop, int channels, gboolean ahead)
{
  GraftDecoder *self = g_memdup2(&(GraftDecoder){image, crop, .channels = channels}, sizeof *self);

  if (ahead && image->format == NULL) /* a robot's episodes share their readers */
    self->thread = g_thread_try_new("decoder", decode_ahead, self, NULL);
  return self;
}

static void
join(GraftDecoder *self)
{
  if (self->thread != NULL)
    self->pixels = g_thread_join(g_steal_pointer(&self->thread));
}

void
graft_decoder_free(GraftDecoder *self)
{
  join(self);
  g_free(self->pixels);
  g_free(self);
}

const float *
graft_decoder_finish(GraftDecoder *self, GError **error)
{
  join(self);
  if (self->pixels == NULL)
    self->pixels = decode(self, error);
  return self->pixels;
}
