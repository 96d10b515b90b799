#include "io/weights/conversion.h"

#include "base/file.h"
#include "base/host.h"
#include "base/thread-pool.h"
#include "graph/int8.h"
#include "io/weights/quantiser.h"
#include "io/weights/repack.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <sys/mman.h>

#define MAGIC "Graft weights 1" /* counts up when the file or the rounding changes */
#define SAMPLED_ROWS 64         /* that show which columns are small */
#define SMALLEST 1024           /* values in a matrix that is worth converting */
#define PIECE (1 << 22)         /* values that are in memory at a time */
#define GRAIN 4096              /* values that a thread takes at a time */

/* After it, each matrix has its scale as a float, and then its blocks. */
typedef struct {
  char magic[sizeof MAGIC];
  GraftDigest stamp;    /* of the source files' sizes and times, when @source last held */
  GraftDigest source;   /* of all that was converted */
  GraftDigest checksum; /* of all that follows */
} Header;

typedef struct {
  GraftStoredTensor source, result;
  gsize offset; /* of its scale */
} Matrix;

struct GraftConversion {
  GraftDataType type; /* fp32 if no matrix is to be rounded */
  const char *name;
  gboolean makes_rows;   /* of GRAFT_INT8_ROWS */
  gboolean is_asked_for; /* some matrix would be here without that */
  GPtrArray *matrices;
  GHashTable *by_path;
  gsize size; /* of the file */
  GMappedFile *mapping;
};

GraftConversion *
graft_conversion_new(GraftStorage storage)
{
  static const GraftConversion kinds[] = {
    [GRAFT_STORAGE_AS_STORED] = {.type = GRAFT_F32, .name = "repacked"},
    [GRAFT_STORAGE_INT8] = {.type = GRAFT_Q8_0, .name = "int8"},
    [GRAFT_STORAGE_FP8] = {.type = GRAFT_E4M3, .name = "fp8"},
    [GRAFT_STORAGE_NF4] = {.type = GRAFT_NF4, .name = "nf4"}};
  GraftConversion *self = g_memdup2(&kinds[storage & ~GRAFT_STORAGE_FOR_INT8_MATMUL], sizeof *self);

  self->makes_rows = storage & GRAFT_STORAGE_FOR_INT8_MATMUL && self->type != GRAFT_NF4;
  self->matrices = g_ptr_array_new_with_free_func(g_free);
  self->by_path = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  self->size = sizeof(Header);
  return self;
}

void
graft_conversion_free(GraftConversion *self)
{
  g_clear_pointer(&self->mapping, g_mapped_file_unref);
  g_hash_table_unref(self->by_path);
  g_ptr_array_unref(self->matrices);
  g_free(self);
}

/* Only matrices inside a network's repeated blocks: its first and last layers are few, and errors
 * in them matter most. */
static gboolean
is_inner_matrix(const char *path, const GraftStoredTensor *source)
{
  return source->shape.rank == 2 &&
         (strstr(path, "blocks.") != NULL || strstr(path, "layers.") != NULL ||
          strstr(path, "refiner.") != NULL || strstr(path, ".block.") != NULL);
}

static gsize
stored_size(const GraftStoredTensor *source)
{
  return graft_needs_repacking(source) ? source->size
                                       : graft_shape_bytes(source->type, source->shape);
}

/* Nothing is rounded twice unless that makes it smaller. */
static gboolean
is_worth_converting(GraftDataType type, const char *path, const GraftStoredTensor *source)
{
  gint64 count = graft_shape_elements(source->shape);

  return is_inner_matrix(path, source) && count >= SMALLEST && count % GRAFT_QUANTISER_UNIT == 0 &&
         graft_type_bytes(type, count) < stored_size(source);
}

/* An int8 matmul would otherwise round these at each use, and less well. Modulation weights pass
 * too, and are rounded only to save memory: see graph/int8.h. */
static gboolean
is_worth_storing_as_rows(const char *path, const GraftStoredTensor *source)
{
  const gint64 *dims = source->shape.dims;

  return is_inner_matrix(path, source) && graft_int8_suits(dims[0], dims[1]) &&
         (gint64) stored_size(source) >= dims[0] * dims[1] &&
         (graft_needs_repacking(source) || dims[1] % graft_type_block(source->type) == 0);
}

const GraftStoredTensor *
graft_conversion_replace(GraftConversion *self, const char *path, const GraftStoredTensor *source)
{
  Matrix *matrix = g_hash_table_lookup(self->by_path, path);

  if (matrix != NULL)
    return &matrix->result;

  gboolean is_rounded = self->mapping == NULL && is_worth_converting(self->type, path, source);
  GraftDataType type = is_rounded ? self->type : source->type;
  gboolean is_asked_for = is_rounded || graft_needs_repacking(source);

  if (self->makes_rows && self->mapping == NULL && is_worth_storing_as_rows(path, source))
    type = GRAFT_INT8_ROWS;
  else if (!is_asked_for)
    return NULL;
  self->is_asked_for |= is_asked_for;
  g_assert(self->mapping == NULL); /* opening a model lists all of its weights */

  matrix = g_new(Matrix, 1);
  *matrix = (Matrix){*source,
                     {.usable = TRUE,
                      .type = type,
                      .scale = 1,
                      .shape = source->shape,
                      .size = graft_shape_bytes(type, source->shape)},
                     self->size};
  self->size += sizeof(float) + matrix->result.size;
  g_ptr_array_add(self->matrices, matrix);
  g_hash_table_insert(self->by_path, g_strdup(path), matrix);
  return &matrix->result;
}

gboolean
graft_conversion_is_done(const GraftConversion *self)
{
  return self->mapping != NULL || self->matrices->len == 0;
}

GraftDigest
graft_conversion_digest(const GraftConversion *self, GraftDigest before)
{
  return !self->is_asked_for
           ? before
           : graft_digest_add_text(graft_digest_add_text(before, MAGIC), self->name);
}

static void
evict(GMappedFile *mapping)
{
  madvise(g_mapped_file_get_contents(mapping), g_mapped_file_get_length(mapping), MADV_DONTNEED);
}

void
graft_conversion_evict(const GraftConversion *self)
{
  if (self->mapping != NULL)
    evict(self->mapping);
}

char *
graft_conversion_folder(void)
{
  return g_build_filename(g_get_user_cache_dir(), "graft", "weights", NULL);
}

/* Named for the start of every matrix, which is quick to read. The header vouches for the rest.
 * NULL if the sources are not on disk. */
static char *
find_path(const GraftConversion *self)
{
  g_autofree char *folder = graft_conversion_folder();
  GraftDigest key = graft_conversion_digest(self, (GraftDigest){0});

  if (self->makes_rows)
    key = graft_digest_add_text(key, "int8 rows, small columns protected");
  for (guint i = 0; i < self->matrices->len; i++) {
    const GraftStoredTensor *source = &((const Matrix *) self->matrices->pdata[i])->source;

    if (source->data == NULL)
      return NULL;
    key = graft_digest_add(key, source->shape.dims, 2 * sizeof(gint64));
    key = graft_digest_add(graft_digest_add_text(key, source->dtype), source->data,
                           MIN(source->size, 64));
    graft_safetensors_evict(source->file);
  }
  return g_strdup_printf("%s/%s.%s", folder, graft_digest_hex(key).text, self->name);
}

guint64
graft_conversion_disk_need(const GraftConversion *self)
{
  if (graft_conversion_is_done(self))
    return 0;

  g_autofree char *path = find_path(self);
  GStatBuf status;

  return path != NULL && g_stat(path, &status) == 0 && (gsize) status.st_size == self->size
           ? 0
           : self->size;
}

static GraftDigest
stamp_sources(const GraftConversion *self)
{
  GraftDigest stamp = {0};

  for (guint i = 0; i < self->matrices->len; i++) {
    GStatBuf status = {0};

    g_stat(((const Matrix *) self->matrices->pdata[i])->source.file->path, &status);

    gint64 facts[] = {(gint64) status.st_ino, status.st_size,        status.st_mtim.tv_sec,
                      status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    stamp = graft_digest_add(stamp, facts, sizeof facts);
  }
  return stamp;
}

typedef struct {
  GraftConversion *conversion;
  const GraftProgress *progress;
  const char *path;
  GraftDigest stamp;
} Job;

static gboolean
report(const Job *job, guint done, GError **error)
{
  const GPtrArray *matrices = job->conversion->matrices;

  return graft_progress_report(job->progress, GRAFT_PHASE_LOADING, done, matrices->len,
                               ((const Matrix *) matrices->pdata[done])->source.file->path, error);
}

/* @mapping is what holds the data, and is kept from filling the memory. */
static GraftDigest
digest_tensor(GraftDigest digest, const GraftStoredTensor *tensor, GMappedFile *mapping)
{
  gsize piece = graft_type_bytes(tensor->type, PIECE);
  const GraftSeparateScales *separate = &tensor->separate;

  if (tensor->type == GRAFT_INT8_ROWS) /* in the pieces that they were written in */
    piece -= piece % graft_int8_pitch(tensor->shape.dims[1]);
  digest = graft_digest_add(digest, &tensor->scale, sizeof tensor->scale);
  if (graft_needs_repacking(tensor)) {
    digest = graft_digest_add(digest, separate->scales->data, separate->scales->size);
    digest = graft_digest_add(digest, &separate->group, sizeof separate->group);
  }
  for (gsize at = 0; at < tensor->size; at += piece) {
    digest =
      graft_digest_add(digest, (const char *) tensor->data + at, MIN(piece, tensor->size - at));
    evict(mapping);
  }
  return digest;
}

static GraftStoredTensor
result_in(const Matrix *matrix, GMappedFile *mapping)
{
  const char *start = g_mapped_file_get_contents(mapping) + matrix->offset;
  GraftStoredTensor result = matrix->result;

  memcpy(&result.scale, start, sizeof result.scale);
  result.data = start + sizeof result.scale;
  return result;
}

/* A write that fails or is torn only makes the next run read the sources again. */
static void
renew_stamp(const Job *job)
{
  int fd = g_open(job->path, O_WRONLY | O_CLOEXEC, 0);

  if (fd < 0)
    return;
  if (pwrite(fd, &job->stamp, sizeof job->stamp, offsetof(Header, stamp)) < 0)
    g_debug("Cannot stamp %s", job->path);
  close(fd);
}

/* Takes the file if it is sound, and made of these sources. Fails only when it is cancelled. */
static gboolean
try_file(const Job *job, GError **error)
{
  GraftConversion *self = job->conversion;
  g_autoptr(GMappedFile) mapping = graft_file_map(job->path, NULL);
  GraftDigest source = {0}, checksum = {0};
  Header header;

  if (mapping == NULL || g_mapped_file_get_length(mapping) != self->size)
    return TRUE;
  memcpy(&header, g_mapped_file_get_contents(mapping), sizeof header);

  gboolean touched = !graft_digest_equal(header.stamp, job->stamp);
  for (guint i = 0; i < self->matrices->len; i++) {
    const Matrix *matrix = self->matrices->pdata[i];
    GraftStoredTensor result = result_in(matrix, mapping);

    if (!report(job, i, error))
      return FALSE;
    checksum = digest_tensor(checksum, &result, mapping);
    if (touched)
      source = digest_tensor(source, &matrix->source, matrix->source.file->mapping);
  }
  if (memcmp(header.magic, MAGIC, sizeof MAGIC) != 0 ||
      !graft_digest_equal(checksum, header.checksum) ||
      (touched && !graft_digest_equal(source, header.source)))
    return TRUE;

  if (touched)
    renew_stamp(job);
  for (guint i = 0; i < self->matrices->len; i++) {
    Matrix *matrix = self->matrices->pdata[i];
    matrix->result = result_in(matrix, mapping);
  }
  self->mapping = g_steal_pointer(&mapping);
  return TRUE;
}

typedef struct {
  const GraftStoredTensor *source;
  GraftDataType type;
  float scale;
  gint64 first;   /* of the piece, in the matrix */
  guint8 *bytes;  /* NULL to find only the largest magnitudes */
  float *largest; /* for each grain */
} Piece;

static void
convert_grains(const void *data, gint64 begin, gint64 end, int thread)
{
  const Piece *piece = data;
  const GraftStoredTensor *source = piece->source;
  float values[GRAIN];

  for (gint64 at = begin; at < end; at += GRAIN) {
    gint64 count = MIN(GRAIN, end - at);

    if (piece->type == source->type) {
      graft_repack(source, piece->first + at, count,
                   piece->bytes + graft_type_bytes(piece->type, at));
      piece->largest[at / GRAIN] = 0;
      continue;
    }
    graft_stored_expand(source, piece->first + at, count, values);
    piece->largest[at / GRAIN] = graft_largest_magnitude(values, count);
    if (piece->bytes != NULL && piece->largest[at / GRAIN] <= GRAFT_QUANTISER_LIMIT)
      graft_quantise(piece->type, piece->scale, values, count,
                     piece->bytes + graft_type_bytes(piece->type, at));
  }
}

typedef struct {
  GraftThreadPool *pool;
  guint8 *bytes; /* room for a piece */
  FILE *file;
  const char *path;
  Header header;
} Writer;

/* Returns the largest magnitude of the @count values. */
static float
convert_piece(const Writer *writer, Piece piece, gint64 count)
{
  float largest[PIECE / GRAIN];

  piece.largest = largest;
  graft_thread_pool_run(writer->pool, count, GRAIN, convert_grains, &piece);
  graft_safetensors_evict(piece.source->file);
  return graft_largest_magnitude(largest, graft_divide_up(count, GRAIN));
}

static gboolean
append(Writer *writer, const void *data, gsize size, GError **error)
{
  writer->header.checksum = graft_digest_add(writer->header.checksum, data, size);
  return fwrite(data, 1, size, writer->file) == size || graft_fail_writing(writer->path, error);
}

typedef struct {
  const GraftStoredTensor *source;
  gint64 first; /* row of the piece */
  const float *penalties;
  guint8 *bytes;
  int is_damaged;
} Rows;

static void
convert_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  Rows *rows = (Rows *) data;
  gint64 columns = rows->source->shape.dims[1];
  g_autofree float *values = g_new(float, graft_int8_depth(columns));

  for (gint64 i = begin; i < end; i++) {
    guint8 *row = rows->bytes + i * graft_int8_pitch(columns);

    if (graft_repack_int8_row(rows->source, rows->first + i, row))
      continue;
    graft_stored_expand(rows->source, (rows->first + i) * columns, columns, values);
    if (graft_largest_magnitude(values, columns) > GRAFT_QUANTISER_LIMIT)
      g_atomic_int_set(&rows->is_damaged, TRUE);
    graft_int8_encode_row(values, columns, rows->penalties, row);
  }
}

static float *
find_penalties(const GraftStoredTensor *source)
{
  gint64 total = source->shape.dims[0], columns = source->shape.dims[1];
  gint64 count = MIN(total, SAMPLED_ROWS);
  g_autofree float *rows = g_new(float, (count * columns));

  for (gint64 i = 0; i < count; i++)
    graft_stored_expand(source, i * total / count * columns, columns, rows + i * columns);
  return graft_int8_penalties(rows, count, columns);
}

static gboolean
write_int8_rows(Writer *writer, const GraftStoredTensor *source, GError **error)
{
  gint64 total = source->shape.dims[0], pitch = graft_int8_pitch(source->shape.dims[1]);
  g_autofree float *penalties = find_penalties(source);
  Rows rows = {source, .penalties = penalties, .bytes = writer->bytes};

  for (; rows.first < total; rows.first += PIECE / pitch) {
    gint64 count = MIN(PIECE / pitch, total - rows.first);

    graft_thread_pool_run(writer->pool, count, graft_divide_up(16L * GRAIN, pitch), convert_rows,
                          &rows);
    graft_safetensors_evict(source->file);
    if (rows.is_damaged)
      return graft_refuse_damaged_tensor(error, source->file->path, source->name);
    if (!append(writer, rows.bytes, count * pitch, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
write_matrix(Writer *writer, const Matrix *matrix, GError **error)
{
  const GraftStoredTensor *source = &matrix->source;
  gint64 total = graft_shape_elements(source->shape);
  Piece piece = {source, matrix->result.type, .scale = 1};

  writer->header.source = digest_tensor(writer->header.source, source, source->file->mapping);
  if (piece.type == GRAFT_E4M3) {
    float largest = 0;

    for (; piece.first < total; piece.first += PIECE) {
      float here = convert_piece(writer, piece, MIN(PIECE, total - piece.first));
      largest = MAX(largest, here);
    }
    piece.scale = graft_e4m3_scale(largest);
  }
  if (!append(writer, &piece.scale, sizeof piece.scale, error))
    return FALSE;
  if (piece.type == GRAFT_INT8_ROWS)
    return write_int8_rows(writer, source, error);

  piece.bytes = writer->bytes;
  for (piece.first = 0; piece.first < total; piece.first += PIECE) {
    gint64 count = MIN(PIECE, total - piece.first);

    if (convert_piece(writer, piece, count) > GRAFT_QUANTISER_LIMIT)
      return graft_refuse_damaged_tensor(error, source->file->path, source->name);
    if (!append(writer, piece.bytes, graft_type_bytes(piece.type, count), error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
write_contents(const Job *job, Writer *writer, GError **error)
{
  const GPtrArray *matrices = job->conversion->matrices;

  if (fseek(writer->file, sizeof(Header), SEEK_SET) != 0)
    return graft_fail_writing(writer->path, error);
  for (guint i = 0; i < matrices->len; i++)
    if (!report(job, i, error) || !write_matrix(writer, matrices->pdata[i], error))
      return FALSE;
  return (fseek(writer->file, 0, SEEK_SET) == 0 &&
          fwrite(&writer->header, sizeof(Header), 1, writer->file) == 1) ||
         graft_fail_writing(writer->path, error);
}

/* Under the lock, so what a killed run left half written can go. Runs that have an older file
 * mapped keep it. */
static gboolean
write_file(const Job *job, const char *folder, GError **error)
{
  g_autofree char *partial = g_build_filename(folder, ".graft-partial", NULL);
  g_autofree char *size = g_format_size_full(job->conversion->size, G_FORMAT_SIZE_IEC_UNITS);
  g_autofree guint8 *bytes = g_malloc(2 * (gsize) PIECE); /* no type takes 2 bytes a value */
  Writer writer = {.bytes = bytes, .path = job->path, .header = {MAGIC, .stamp = job->stamp}};

  g_unlink(partial);
  g_unlink(job->path);
  if (graft_host_free_disk(folder) < job->conversion->size)
    return graft_refuse(error,
                        _("The converted weights need %s in “%s”, which is more than is free. Make "
                          "room, or point XDG_CACHE_HOME at another disk."),
                        size, folder);
  writer.file = fopen(partial, "wbxe");
  if (writer.file == NULL)
    return graft_fail_writing(job->path, error);

  writer.pool = graft_thread_pool_new(graft_host_cpu_count());
  gboolean ok = write_contents(job, &writer, error);
  graft_thread_pool_free(writer.pool);

  if (fclose(writer.file) != 0 || (ok && g_rename(partial, job->path) != 0))
    ok = ok && graft_fail_writing(job->path, error);
  g_unlink(partial);
  return ok;
}

static gboolean
wait_for_lock(const Job *job, int fd, const char *path, GError **error)
{
  while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR)
      return graft_fail_writing(path, error);
    if (!report(job, 0, error))
      return FALSE;
    g_usleep(G_USEC_PER_SEC / 10);
  }
  return TRUE;
}

/* Another run may have made the file while this one waited. */
static gboolean
make_file(const Job *job, GError **error)
{
  g_autofree char *folder = graft_conversion_folder();
  g_autofree char *lock = g_build_filename(folder, "lock", NULL);

  if (!graft_folder_make(folder, error))
    return FALSE;

  int fd = g_open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (fd < 0)
    return graft_fail_writing(lock, error);

  gboolean ok =
    wait_for_lock(job, fd, lock, error) && try_file(job, error) &&
    (job->conversion->mapping != NULL || (write_file(job, folder, error) && try_file(job, error)));
  close(fd);
  return ok;
}

gboolean
graft_conversion_run(GraftConversion *self, const GraftProgress *progress, GError **error)
{
  if (graft_conversion_is_done(self))
    return TRUE;

  g_autofree char *path = find_path(self);
  g_return_val_if_fail(path != NULL, FALSE);

  Job job = {self, progress, path, stamp_sources(self)};
  if (!try_file(&job, error) || (self->mapping == NULL && !make_file(&job, error)))
    return FALSE;
  return self->mapping != NULL ||
         graft_fail(error, _("“%s” does not read back as it was written. Check its disk."), path);
}
