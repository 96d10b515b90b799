#include "job/bench.h"

#include "tools/bench-session.h"

G_DEFINE_FINAL_TYPE(GraftBench, graft_bench, G_TYPE_OBJECT)

static guint changed_signal;

static void
image_free(gpointer data)
{
  GraftBenchImage *image = data;

  graft_bench_record_clear(&image->record);
  g_clear_pointer(&image->request, graft_options_free);
  g_clear_pointer(&image->preview, graft_image_unref);
  g_free(image);
}

static GraftBenchImage *
add_image(GraftBench *self, GraftBenchRecord taken, GraftBenchState state)
{
  GraftBenchImage *image =
    g_memdup2(&(GraftBenchImage){taken, .state = state}, sizeof(GraftBenchImage));

  g_hash_table_insert(self->images, image->record.path, image);
  return image;
}

static void
set_error(GraftBench *self, const char *text)
{
  g_free(self->error);
  self->error = g_strdup(text);
}

static void
settle(GraftBench *self, GraftBenchImage *image, GraftBenchState state)
{
  g_autoptr(GError) error = NULL;

  image->state = state;
  g_clear_pointer(&image->preview, graft_image_unref);
  g_clear_pointer(&image->request, graft_options_free);
  g_ptr_array_remove(self->pending, image);
  if (state != GRAFT_BENCH_DONE)
    return;
  g_ptr_array_add(self->history, image);
  if (!graft_bench_log_append(self->run->options->output, &image->record, &error))
    set_error(self, error->message);
}

static void
on_cell(GraftBench *self, const GraftEvent *event)
{
  GraftBenchImage *image = g_hash_table_lookup(self->images, event->path);

  if (image == NULL || image->state > GRAFT_BENCH_DECLINED)
    return;
  if (event->kind == GRAFT_EVENT_CELL_PREVIEW) {
    g_clear_pointer(&image->preview, graft_image_unref);
    image->preview = graft_image_ref(event->image);
  } else if (event->kind == GRAFT_EVENT_CELL_DECLINED) {
    image->state = GRAFT_BENCH_DECLINED;
  } else {
    if (event->image == NULL)
      set_error(self, event->text);
    settle(self, image, event->image != NULL ? GRAFT_BENCH_DONE : GRAFT_BENCH_FAILED);
  }
  g_signal_emit(self, changed_signal, 0);
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftBench *self = owner;

  if (event != NULL && event->kind == GRAFT_EVENT_PROGRESS) {
    gboolean is_news = self->progress == NULL || self->progress->phase != event->phase;

    g_clear_pointer(&self->progress, graft_event_free);
    self->progress = graft_event_copy(event);
    if (is_news)
      g_signal_emit(self, changed_signal, 0);
  } else if (event != NULL && graft_event_is_of_cell(event)) {
    on_cell(self, event);
  }
  return TRUE;
}

static void
withdraw(GraftBench *self)
{
  g_cancellable_cancel(self->cancellable);
  g_clear_object(&self->cancellable);
  g_clear_pointer(&self->progress, graft_event_free);
}

/* Asks for all that is pending, in place of what was asked before. */
static void
dispatch(GraftBench *self)
{
  withdraw(self);
  if (self->pending->len == 0)
    return;

  GraftCommand *command = graft_command_new_request();
  GRAFT_FOR_EACH (GraftBenchImage, image, self->pending) {
    image->state = GRAFT_BENCH_WAITING;
    g_clear_pointer(&image->preview, graft_image_unref);
    g_ptr_array_add(command->requests, graft_options_copy(image->request));
  }
  self->cancellable = g_object_ref(command->cancellable);
  if (self->trainer == NULL && self->server == NULL)
    self->server = graft_watch_start(graft_serve, self->run->options, on_event, self);

  GraftWatch *watch = self->trainer != NULL ? self->trainer->watch : self->server;
  if (watch != NULL)
    graft_job_send(graft_watch_job(watch), command);
  else
    graft_command_free(command);
}

static void
let_go_of_trainer(GraftBench *self)
{
  if (self->trainer != NULL)
    g_signal_handlers_disconnect_by_data(self->trainer, self);
  g_clear_object(&self->trainer);
}

/* A run was promised its memory, so the bench's own model gives way to it. */
static void
follow_queue(GraftBench *self)
{
  GraftRun *running = graft_queue_running(self->queue);

  if (running == self->trainer)
    return;
  let_go_of_trainer(self);
  if (running != NULL) {
    g_clear_pointer(&self->server, graft_watch_free);
    self->trainer = g_object_ref(running);
    g_signal_connect_swapped(running, "cell", G_CALLBACK(on_cell), self);
  }
  dispatch(self);
  g_signal_emit(self, changed_signal, 0);
}

/* Its name covers all that the image depends on, but for rounding. */
static char *
name_image(const GraftBench *self, const GraftOptions *request)
{
  g_autoptr(GraftPrompt) prompt = graft_request_prompt(request, NULL);
  g_autofree char *line = graft_prompt_format(prompt);
  GraftDigest parts[] = {graft_request_model(request), graft_request_shape(request),
                         graft_request_lora(request), graft_request_sources(request)};
  GraftDigest digest = graft_digest_add_text(graft_digest(parts, sizeof parts), line);

  return g_strdup_printf("%s/" GRAFT_RUN_BENCH "/%.16s.%s", self->run->options->output,
                         graft_digest_hex(digest).text, request->frames > 1 ? "webp" : "png");
}

static GraftBenchImage *
image_of(GraftBench *self, const GraftGridCell *cell)
{
  g_autofree char *path = name_image(self, cell->request);
  GraftBenchImage *image = g_hash_table_lookup(self->images, path);

  if (image != NULL)
    return image;
  return add_image(self,
                   (GraftBenchRecord){g_steal_pointer(&path), g_strdup(cell->folder),
                                      g_strdup(cell->request->prompt), cell->step,
                                      cell->request->lora_strength},
                   GRAFT_BENCH_ABSENT);
}

GPtrArray *
graft_bench_look_up(GraftBench *self, const GraftGrid *grid)
{
  GPtrArray *images = g_ptr_array_new();

  for (int i = 0; i < grid->columns * grid->rows; i++)
    g_ptr_array_add(images,
                    grid->cells[i].request != NULL ? image_of(self, &grid->cells[i]) : NULL);
  return images;
}

/* Its file decides: that may have been deleted, or saved just as the request was withdrawn. */
static void
request_cell(GraftBench *self, const GraftGridCell *cell, guint *turn)
{
  GraftBenchImage *image = image_of(self, cell);
  guint position = 0;

  if (g_ptr_array_find(self->pending, image, &position) && position < *turn)
    return; /* an earlier cell is the same */
  if (g_file_test(image->record.path, G_FILE_TEST_EXISTS)) {
    if (image->state != GRAFT_BENCH_DONE)
      settle(self, image, GRAFT_BENCH_DONE);
    return;
  }
  g_ptr_array_remove(self->history, image);
  settle(self, image, GRAFT_BENCH_WAITING);
  image->request = graft_options_copy(cell->request);
  image->request->output = g_strdup(image->record.path);
  g_ptr_array_insert(self->pending, (int) (*turn)++, image);
}

void
graft_bench_request(GraftBench *self, const GraftGrid *grid)
{
  g_autoptr(GArray) order = graft_grid_order(grid);
  guint turn = 0;

  set_error(self, NULL);
  GRAFT_FOR_ELEMENTS (const int, cell, order)
    request_cell(self, &grid->cells[*cell], &turn);
  if (turn > 0)
    dispatch(self);
  g_signal_emit(self, changed_signal, 0);
}

void
graft_bench_cancel(GraftBench *self)
{
  withdraw(self);
  while (self->pending->len > 0)
    settle(self, self->pending->pdata[self->pending->len - 1], GRAFT_BENCH_ABSENT);
  g_signal_emit(self, changed_signal, 0);
}

GraftBench *
graft_bench_new(GraftQueue *queue, GraftRun *run)
{
  GraftBench *self = g_object_new(GRAFT_TYPE_BENCH, NULL);
  g_autoptr(GArray) records = graft_bench_log_read(run->options->output);

  self->queue = g_object_ref(queue);
  self->run = g_object_ref(run);
  GRAFT_FOR_ELEMENTS (GraftBenchRecord, record, records) {
    if (!g_hash_table_contains(self->images, record->path)) {
      g_ptr_array_add(self->history, add_image(self, *record, GRAFT_BENCH_DONE));
      *record = (GraftBenchRecord){0};
    }
  }
  g_signal_connect_object(queue, "changed", G_CALLBACK(follow_queue), self, G_CONNECT_SWAPPED);
  follow_queue(self);
  return self;
}

static void
graft_bench_finalize(GObject *object)
{
  GraftBench *self = GRAFT_BENCH(object);

  withdraw(self);
  let_go_of_trainer(self);
  g_clear_pointer(&self->server, graft_watch_free);
  g_ptr_array_unref(self->history);
  g_ptr_array_unref(self->pending);
  g_hash_table_unref(self->images);
  g_free(self->error);
  g_object_unref(self->run);
  g_object_unref(self->queue);
  G_OBJECT_CLASS(graft_bench_parent_class)->finalize(object);
}

static void
graft_bench_class_init(GraftBenchClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_bench_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_BENCH, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                                G_TYPE_NONE, 0);
}

static void
graft_bench_init(GraftBench *self)
{
  self->history = g_ptr_array_new();
  self->pending = g_ptr_array_new();
  self->images = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, image_free);
}
