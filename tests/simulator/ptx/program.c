/* Finds the kernels in a PTX text without reading them, and points at places in it. */
#include "ptx/warp.h"

#define ENTRY ".entry "
#define TARGET ".target sm_"

static GList *programs;

SimProgram *
sim_program_get(const char *text, gsize length)
{
  for (const GList *link = programs; link; link = link->next) {
    SimProgram *program = link->data;

    if (program->length == length && memcmp(program->text, text, length) == 0)
      return program;
  }

  const char *target = g_strstr_len(text, (gssize) length, TARGET);
  if (!target)
    return NULL;

  SimProgram *program = g_new0(SimProgram, 1);
  program->text = g_strndup(text, length);
  program->length = length;
  program->first_kernel = strstr(program->text, ENTRY);
  program->target = (int) g_ascii_strtoll(target + strlen(TARGET), NULL, 10);
  program->kernels = g_hash_table_new(g_str_hash, g_str_equal);
  program->tables = g_hash_table_new(g_str_hash, g_str_equal);
  for (const char *at = program->first_kernel; at; at = strstr(at, ENTRY)) {
    SimKernel *kernel = g_new0(SimKernel, 1);
    const char *name = at + strlen(ENTRY);

    at = name + strcspn(name, "( \n");
    *kernel = (SimKernel){program, g_strndup(name, at - name), .text = at};
    kernel->counters = sim_kernel_counters(kernel->name);
    g_hash_table_insert(program->kernels, kernel->name, kernel);
  }
  programs = g_list_prepend(programs, program);
  return program;
}

void
sim_fault_in_text(const SimKernel *kernel, const char *text, const char *kind, const char *detail)
{
  char *statement = g_strdelimit(g_strndup(text, MIN(strcspn(text, ";"), 200)), "\t\n", ' ');
  int line = 1;

  for (const char *at = kernel->program->text; at < text; at++)
    line += *at == '\n';
  sim_fault(kind, "%s, sm_%d PTX line %d `%s`: %s", kernel->name, kernel->program->target, line,
            statement, detail);
}

void
sim_fault_in_lane(const SimWarp *warp, const SimInstruction *instruction, int lane,
                  const char *kind, const char *format, ...)
{
  const guint *block = warp->block->index;
  va_list arguments;

  va_start(arguments, format);
  char *detail = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  sim_fault_in_text(warp->block->launch->kernel, instruction->text, kind,
                    g_strdup_printf("block (%u,%u,%u), thread %u, %s", block[0], block[1], block[2],
                                    warp->first_thread + lane, detail));
}
