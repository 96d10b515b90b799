/* Every shape of work that a run will meet, so that all can be planned before any memory is taken.
 */
#include "train/setup.h"

#include "train/feeder.h"

static int
length_of(const GraftSetup *setup, const char *caption)
{
  if (!setup->knows_captions || setup->model->text.step == setup->model->text.capacity)
    return setup->model->text.capacity;

  g_auto(GraftTokens) tokens = setup->model->family->tokenize(setup->model, caption);
  return tokens.length;
}

/* With the encoding that comes before it. */
static void
add_work(GArray *works, GraftWorkKind kind, GraftFrame frame)
{
  GraftWork three[] = {{kind, frame},
                       graft_text_work(frame.text_capacity),
                       graft_image_work(GRAFT_WORK_ENCODE_IMAGE, frame.size)};

  g_array_append_vals(works, three, G_N_ELEMENTS(three));
}

/* A batch has room for its longest caption, which may be that of any picture of its kind. */
static void
add_training(GArray *works, const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  g_autoptr(GraftOrder) order = graft_order_new(setup->dataset, options->batch_size, options->seed);
  g_autoptr(GPtrArray) pictures = graft_dataset_select(setup->dataset, FALSE);
  g_autoptr(GArray) kinds = g_array_new(FALSE, FALSE, sizeof(GraftFrame));

  for (guint i = 0; i < graft_order_length(order); i++) {
    GraftDraw draw = graft_order_draw(order, i);
    GraftFrame kind =
      graft_frame_for(setup->model, draw.pictures[0], draw.count, length_of(setup, ""));
    guint known = 0;

    while (known < kinds->len &&
           memcmp(&g_array_index(kinds, GraftFrame, known), &kind, sizeof kind) != 0)
      known++;
    if (known == kinds->len)
      g_array_append_val(kinds, kind);
    if (known + 1 == kinds->len && options->caption_dropout > 0)
      add_work(works, GRAFT_WORK_TRAIN, kind);
  }
  for (guint i = 0; i < pictures->len; i++) {
    const GraftPicture *picture = pictures->pdata[i];
    int length = length_of(setup, picture->caption);

    for (guint k = 0; k < kinds->len; k++) {
      const GraftFrame *kind = &g_array_index(kinds, GraftFrame, k);

      if (graft_size_equal(kind->size, picture->bucket) &&
          kind->n_references == picture->n_references)
        add_work(works, GRAFT_WORK_TRAIN,
                 graft_frame_for(setup->model, picture, kind->batch, length));
    }
  }
}

GArray *
graft_setup_list_work(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  const GraftModel *model = setup->model;
  GArray *works = g_array_new(FALSE, FALSE, sizeof(GraftWork));

  g_array_append_vals(works, &(GraftWork){.kind = GRAFT_WORK_UPDATE}, 1);
  if (setup->dataset == NULL) {
    GraftPicture square = {.n_references = options->reference_images != NULL,
                           .bucket = {options->resolution, options->resolution}};

    add_work(works, GRAFT_WORK_TRAIN,
             graft_frame_for(model, &square, options->batch_size, model->text.capacity));
    return works;
  }

  g_autoptr(GPtrArray) probed = graft_probed_pictures(setup->dataset);
  for (guint i = 0; options->validate_every > 0 && i < probed->len; i++) {
    const GraftPicture *picture = probed->pdata[i];
    add_work(works, GRAFT_WORK_EVALUATE,
             graft_frame_for(model, picture, 1, length_of(setup, picture->caption)));
  }
  add_training(works, setup);
  return works;
}
