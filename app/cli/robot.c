/* What the dataset command tells of a robot's episodes. */
#include "cli.h"

#include "dataset/robot/robot.h"
#include "train/data/augmentation.h"

#include <stdio.h>

static void
describe_segment(const GraftItem *item, json_t *object)
{
  const GraftSegment *segment = graft_image_file_segment(item->image);

  json_object_set_new(object, "episode",
                      json_pack("{s:i, s:i, s:i, s:o}", "index", segment->episode->index,
                                "first_step", segment->first, "steps", segment->count, "table",
                                graft_json_string(segment->episode->table)));
}

static json_t *
signals_to_json(const GraftSignals *signals)
{
  json_t *list = json_array();

  for (const GraftSignalPart *part = signals->parts; part < signals->parts + signals->n_parts;
       part++) {
    for (int i = part->first; i < part->first + part->count; i++) {
      GraftStatistics stats = signals->statistics[i];

      /* clang-format off */
      json_array_append_new(list, json_pack("{s:o, s:o, s:b, s:f, s:f, s:f, s:f, s:f, s:f}",
                                            "name", graft_json_string(signals->names[i]),
                                            "part", graft_json_string(part->name), "relative", part->relative,
                                            "min", stats.min, "max", stats.max, "mean", stats.mean,
                                            "std", stats.std, "q01", stats.q01, "q99", stats.q99));
      /* clang-format on */
    }
  }
  return list;
}

static gint64
count_steps(const GraftRobot *robot)
{
  gint64 steps = 0;

  GRAFT_FOR_EACH (const GraftEpisode, episode, robot->episodes)
    steps += episode->length;
  return steps;
}

static void
describe_robot(const GraftCollection *collection, json_t *object)
{
  const GraftRobot *robot = graft_collection_robot(collection);
  json_t *cameras = json_array();

  for (int c = 0; robot->cameras[c] != NULL; c++)
    json_array_append_new(cameras, json_pack("{s:s, s:i, s:i}", "name", robot->cameras[c], "width",
                                             robot->view_sizes[c].width, "height",
                                             robot->view_sizes[c].height));
  /* clang-format off */
  json_object_set_new(object, "robot", json_pack(
                   "{s:s, s:s, s:f, s:i, s:I, s:o, s:o, s:o}",
                   "version", robot->version, "type", robot->kind, "rate", robot->rate,
                   "episodes", (int) robot->episodes->len, "steps", (json_int_t) count_steps(robot),
                   "cameras", cameras,
                   "state", signals_to_json(&robot->states), "action", signals_to_json(&robot->actions)));
  /* clang-format on */
}

static void
print_segment(const GraftItem *item)
{
  const GraftSegment *segment = graft_image_file_segment(item->image);

  printf(_("Episode %d, steps %d to %d → %d frames"), segment->episode->index, segment->first,
         segment->first + segment->count - 1, item->buckets[0].frames);
  print_repeats(item);
  print_line("    ",
             *item->image->own_caption != '\0' ? item->image->own_caption : _("(no caption)"));
}

static void
print_signals(const GraftRobot *robot, const GraftSignals *signals, const char *title)
{
  printf("%s\n", title);
  for (const GraftSignalPart *part = signals->parts; part < signals->parts + signals->n_parts;
       part++) {
    g_autofree char *heading = part->relative
                                 ? g_strdup_printf(_("%s, relative to %s"), part->name,
                                                   robot->states.parts[part->partner].name)
                                 : g_strdup(part->name);

    print_line("  ", heading);
    for (int i = part->first; i < part->first + part->count; i++) {
      printf("    %10.4g … %-10.4g", signals->statistics[i].q01, signals->statistics[i].q99);
      print_line(" ", signals->names[i]);
    }
  }
}

static void
print_robot(const GraftCollection *collection, guint n_skipped, const GraftOptions *options)
{
  const GraftRobot *robot = graft_collection_robot(collection);
  const char *places[] = {robot->cameras[1] != NULL ? _("Top left") : _("Camera"), _("Bottom left"),
                          _("Top right")};

  putchar('\n');
  for (int c = 0; c < GRAFT_MAX_CAMERAS && robot->cameras[c] != NULL; c++) {
    printf("%s: %d×%d", places[c], robot->view_sizes[c].width, robot->view_sizes[c].height);
    print_line(", ", robot->cameras[c]);
  }
  if (collection->items->len > 0) {
    g_autofree char *caption = graft_item_caption(
      collection->items->pdata[0], (GraftCaptionVariant){0, GRAFT_NO_SHUFFLE}, options);

    print_signals(robot, &robot->states, _("State, from the 1st to the 99th percentile:"));
    print_signals(robot, &robot->actions, _("Actions, from the 1st to the 99th percentile:"));
    print_line(_("The first caption: "), caption);
  }
  printf(_("\nEpisodes: %u, with %.0f steps at %.4g a second. Held out: %d. Skipped: %u.\n"),
         robot->episodes->len, (double) count_steps(robot), robot->rate, collection->held_out,
         n_skipped);
}

const FormatPrinter *
find_format_printer(const GraftDatasetFormat *format)
{
  static const FormatPrinter printer = {describe_segment, describe_robot, print_segment,
                                        print_robot};
  return format == &graft_lerobot_format ? &printer : NULL;
}
