#include "train/setup/work-list.h"

#include "train/data/dataloader.h"

static gboolean
has_one_length(const GraftSetup *setup)
{
  return !setup->has_tokenizer || setup->model->text.step == setup->model->text.capacity;
}

static int
length_of(const GraftSetup *setup, const char *caption)
{
  if (has_one_length(setup))
    return setup->model->text.capacity;

  g_auto(GraftTokens) tokens = graft_model_tokenize(setup->model, caption);
  return tokens.length;
}

static gboolean
add_once(GArray *list, const void *element)
{
  guint size = g_array_get_element_size(list);

  for (gsize i = 0; i < list->len; i++)
    if (memcmp(list->data + i * size, element, size) == 0)
      return FALSE;
  g_array_append_vals(list, element, 1);
  return TRUE;
}

/* With the encodings that come before it. */
static void
add_work(GArray *works, const GraftSetup *setup, GraftWorkKind kind, GraftBatchShape shape,
         int length)
{
  GraftEncodings encodings = graft_list_encodings(setup->model, &shape, length);
  gboolean trains_text = kind == GRAFT_WORK_TRAIN && setup->options->train_text_encoder;

  shape.text_capacity = graft_model_text_rows(setup->model, &shape, length);

  gboolean is_new = FALSE;
  for (; shape.expert < graft_model_count_experts(setup->model); shape.expert++)
    if (graft_model_trains_expert(setup->model, shape.expert))
      is_new |= add_once(works, &(GraftWork){kind, shape});
  GRAFT_FOR_ENCODINGS (encoding, encodings)
    if (graft_encodes_text(encoding) ? !trains_text : is_new)
      add_once(works, &encoding->work);
}

static void
add_item(GArray *works, const GraftSetup *setup, const GraftItem *item, const GArray *shapes)
{
  g_auto(GStrv) captions = has_one_length(setup) ? g_strdupv((char *[]){"", NULL})
                                                 : graft_item_list_captions(item, setup->options);

  for (char **caption = captions; *caption != NULL; caption++) {
    int length = length_of(setup, *caption);

    GRAFT_FOR_ELEMENTS (const GraftBatchShape, kind, shapes) {
      for (int b = 0; b < item->n_buckets; b++) {
        if (!graft_size_equal(kind->size, item->buckets[b]))
          continue;

        GraftBatchShape own =
          graft_batch_shape_for_item(setup->model, item, item->buckets[b], kind->batch, 0);
        if (memcmp(&own, kind, sizeof own) == 0)
          add_work(works, setup, GRAFT_WORK_TRAIN, own, length);
      }
    }
  }
}

/* A batch has room for its longest caption, which may be any of any image of its kind. */
static void
add_training(GArray *works, const GraftSetup *setup, const GraftCollection *collection)
{
  const GraftOptions *options = setup->options;
  g_autoptr(GraftBatchSampler) batch_sampler =
    graft_batch_sampler_new(collection, graft_options_global_batch(options), options->seed);
  g_autoptr(GArray) shapes = g_array_new(FALSE, FALSE, sizeof(GraftBatchShape));
  int replicas = graft_options_replicas(options);

  for (guint i = 0; i < graft_batch_sampler_length(batch_sampler); i++) {
    GraftSampledBatch sampled = graft_batch_sampler_get(batch_sampler, i);

    /* The parts of a short batch may differ by one. */
    for (int count = MAX(sampled.count / replicas, 1);
         count <= graft_divide_up(sampled.count, replicas); count++) {
      GraftBatchShape kind = graft_batch_shape_for_item(setup->model, sampled.items->item,
                                                        sampled.items->bucket, count, 0);

      if (add_once(shapes, &kind) && options->caption_dropout > 0)
        add_work(works, setup, GRAFT_WORK_TRAIN, kind, length_of(setup, ""));
    }
  }
  GRAFT_FOR_EACH (const GraftItem, item, collection->items)
    if (!item->held_out)
      add_item(works, setup, item, shapes);
}

GArray *
graft_setup_list_work(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  GArray *works = g_array_new(FALSE, FALSE, sizeof(GraftWork));

  g_array_append_vals(works, &(GraftWork){.kind = GRAFT_WORK_UPDATE}, 1);
  if (setup->data.main == NULL) {
    add_work(works, setup, GRAFT_WORK_TRAIN,
             graft_batch_shape_for(setup->model, setup->task->usual_size(setup),
                                   options->reference_images != NULL, options->batch_size, 0),
             setup->model->text.capacity);
    return works;
  }

  g_autoptr(GPtrArray) items =
    graft_collection_list_validation(setup->data.main, GRAFT_MIN_VALIDATION_SAMPLES);
  for (guint i = 0; options->validate_every > 0 && i < items->len; i++) {
    GraftAugmentedItem plain = graft_augment_none(items->pdata[i]);
    g_autofree char *caption = graft_item_caption(plain.bucketed.item, plain.caption, options);

    add_work(
      works, setup, GRAFT_WORK_EVALUATE,
      graft_batch_shape_for_item(setup->model, plain.bucketed.item, plain.bucketed.bucket, 1, 0),
      length_of(setup, caption));
  }
  GRAFT_FOR_COLLECTIONS (collection, &setup->data)
    add_training(works, setup, collection);
  return works;
}
