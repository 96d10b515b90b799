/* Turns a kernel's text into instructions whose operands are all planes of registers. Immediates
 * and the addresses of variables become constant planes. */
#include "ptx/warp.h"

#include "device/floats.h"

#define MAX_WORD 1024

typedef struct {
  gboolean is_register, wide, predicate;
  gboolean placed;
  guint64 place; /* a register's plane, or a variable's address */
  guint size, alignment;
} Symbol;

typedef struct {
  SimKernel *kernel;
  const char *at, *statement;
  char word[MAX_WORD];
  GPtrArray *scopes;     /* of tables of Symbol, the innermost last */
  GHashTable *labels;    /* the index of each one's instruction */
  GHashTable *constants; /* the plane of each value */
  GPtrArray *jumps;      /* for each instruction, the label that it branches to or NULL */
  GPtrArray *targets;    /* the labels of the last .branchtargets */
} Parser;

G_NORETURN static void
reject(const Parser *parser, const char *why)
{
  sim_fault_in_text(parser->kernel, parser->statement, "unknown instruction", why);
}

static char
peek(Parser *parser)
{
  for (;;) {
    const char *at = parser->at;

    if (g_ascii_isspace(*at))
      parser->at++;
    else if (at[0] == '/' && at[1] == '/')
      parser->at += strcspn(at, "\n");
    else if (at[0] == '/' && at[1] == '*' && strstr(at, "*/"))
      parser->at = strstr(at, "*/") + 2;
    else
      return *at;
  }
}

static gboolean
accept(Parser *parser, char wanted)
{
  if (peek(parser) != wanted)
    return FALSE;
  parser->at++;
  return TRUE;
}

/* A name, a number, a directive or an opcode. Valid until the next one is read. */
static char *
read_word(Parser *parser)
{
  gsize length = 0;

  peek(parser);
  for (const char *at = parser->at; length < MAX_WORD - 2;) {
    if (at[length] == ':' && at[length + 1] == ':')
      length += 2;
    else if (g_ascii_isalnum(at[length]) || (at[length] && strchr("_$%.-", at[length])))
      length++;
    else
      break;
  }
  if (length == 0)
    reject(parser, "cannot be parsed");
  memcpy(parser->word, parser->at, length);
  parser->word[length] = '\0';
  parser->at += length;
  return parser->word;
}

static guint64
read_integer(Parser *parser)
{
  return g_ascii_strtoull(read_word(parser), NULL, 0);
}

static void
open_scope(Parser *parser)
{
  g_ptr_array_add(parser->scopes, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free));
}

static Symbol *
define(GHashTable *scope, const char *name, Symbol symbol)
{
  Symbol *copy = g_memdup2(&symbol, sizeof symbol);

  g_hash_table_insert(scope, g_strdup(name), copy);
  return copy;
}

static guint
reserve(guint *used, const Symbol *symbol)
{
  guint start = (*used + symbol->alignment - 1) / symbol->alignment * symbol->alignment;

  *used = start + symbol->size;
  return start;
}

static guint64
literal(const char *word, gboolean is_double)
{
  if (word[0] == '0' && word[1] && strchr("fFdD", word[1]))
    return g_ascii_strtoull(word + 2, NULL, 16);
  if (!strchr(word, '.'))
    return g_ascii_strtoull(word, NULL, 0);

  union {
    double value;
    guint64 bits;
  } number = {g_ascii_strtod(word, NULL)};
  return is_double ? number.bits : sim_bits((float) number.value);
}

/* A variable in global or constant memory, which every kernel of the program shares. */
static guint64
place_table(Parser *parser, const char *name, guint size, guint element)
{
  GHashTable *tables = parser->kernel->program->tables;
  SimAllocation *table = g_hash_table_lookup(tables, name);

  if (!table) {
    table = sim_memory_allocate(SIM_DEVICE, SIM_NO_GPU, MAX(size, 1));
    g_hash_table_insert(tables, g_strdup(name), table);
    if (table->data)
      memset(table->data, 0, size);
    if (table->data && accept(parser, '=')) {
      accept(parser, '{');
      for (guint at = 0; at < size && (at == 0 || accept(parser, ',')); at += element) {
        guint64 value = literal(read_word(parser), element == 8);

        memcpy(table->data + at, &value, element);
      }
    }
  }
  parser->at += strcspn(parser->at, ";");
  return table->address;
}

/* Reads what follows a state space such as .reg, up to the semicolon. */
static void
declare(Parser *parser, const char *directive)
{
  g_autofree char *space = g_strdup(directive);
  GHashTable *scope = parser->scopes->pdata[parser->scopes->len - 1];
  SimKernel *kernel = parser->kernel;
  Symbol symbol = {.is_register = g_str_equal(space, ".reg")};
  guint element = 1;

  while (peek(parser) == '.') {
    const char *word = read_word(parser), *digits = strpbrk(word, "123456789");

    if (g_str_equal(word, ".align") && symbol.size == 0)
      symbol.alignment = read_integer(parser);
    else if (g_str_equal(word, ".align"))
      read_integer(parser); /* of what a pointer points to */
    else if (digits)
      symbol.size = element = g_ascii_strtoull(digits, NULL, 10) / (strchr(word, 'x') ? 4 : 8);
    symbol.predicate |= g_str_equal(parser->word, ".pred");
  }
  symbol.wide = element == 8;
  symbol.alignment = MAX(symbol.alignment, element);

  do {
    g_autofree char *name = g_strdup(read_word(parser));

    if (accept(parser, '<')) {
      g_autofree char *family = g_strconcat(name, "<", NULL);

      read_word(parser);
      accept(parser, '>');
      define(scope, family, symbol);
      continue;
    }
    for (; accept(parser, '['); accept(parser, ']'))
      symbol.size *= peek(parser) == ']' ? 0 : read_integer(parser);

    /* Registers, and shared variables of the whole program, get a place when they are used. */
    Symbol *defined = define(scope, name, symbol);
    defined->placed = !symbol.is_register;
    if (g_str_equal(space, ".param")) {
      defined->place = reserve(&kernel->parameter_size, defined);
      g_array_append_vals(kernel->parameters, &(SimRange){defined->place, kernel->parameter_size},
                          1);
      return;
    }
    if (g_str_equal(space, ".local"))
      defined->place = reserve(&kernel->local_size, defined);
    else if (g_str_equal(space, ".shared") && symbol.size == 0)
      defined->place = SIM_DYNAMIC_SHARED;
    else if (g_str_equal(space, ".shared") && parser->scopes->len > 1)
      defined->place = SIM_STATIC_SHARED + reserve(&kernel->shared_size, defined);
    else if (g_str_equal(space, ".shared"))
      defined->placed = FALSE;
    else if (!symbol.is_register)
      defined->place = place_table(parser, name, symbol.size, element);
  } while (accept(parser, ','));
}

static const Symbol *
look_up(Parser *parser, const char *name)
{
  SimKernel *kernel = parser->kernel;
  gsize stem = strlen(name);
  char family[MAX_WORD + 1];
  Symbol *symbol = NULL;

  while (stem > 0 && g_ascii_isdigit(name[stem - 1]))
    stem--;
  g_strlcpy(family, name, stem + 1);
  g_strlcpy(family + stem, "<", 2);

  for (guint depth = parser->scopes->len; !symbol && depth-- > 0;) {
    GHashTable *scope = parser->scopes->pdata[depth];
    const Symbol *model;

    symbol = g_hash_table_lookup(scope, name);
    if (!symbol && name[stem] && (model = g_hash_table_lookup(scope, family)))
      symbol = define(scope, name, *model);
  }
  if (!symbol)
    reject(parser, "an operand is not declared");

  if (!symbol->placed && symbol->is_register) {
    symbol->place = kernel->planes;
    kernel->planes += symbol->wide ? 2 : 1;
  } else if (!symbol->placed) {
    symbol->place = SIM_STATIC_SHARED + reserve(&kernel->shared_size, symbol);
  }
  symbol->placed = TRUE;
  return symbol;
}

static gint32
constant(Parser *parser, guint64 value)
{
  GArray *constants = parser->kernel->constants;
  const gint32 *known = g_hash_table_lookup(parser->constants, &value);

  if (known)
    return *known;

  guint32 halves[] = {value >> 32, value};
  gint32 plane = -(gint32) g_array_append_vals(constants, halves, 2)->len;
  g_hash_table_insert(parser->constants, g_memdup2(&value, sizeof value),
                      g_memdup2(&plane, sizeof plane));
  return plane;
}

static void
read_operand(Parser *parser, SimInstruction *instruction, char *opcode, gboolean is_address)
{
  const char *word = read_word(parser);
  int index = instruction->operands++, special = sim_special_register(word);

  if (index == SIM_MAX_OPERANDS)
    reject(parser, "too many operands");
  if (g_ascii_isdigit(word[0]) || word[0] == '-') {
    guint64 value = literal(word, g_str_has_suffix(opcode, "f64"));

    instruction->operand[index] =
      constant(parser, g_str_has_suffix(opcode, ".pred") && value ? G_MAXUINT64 : value);
  } else if (special >= 0 && g_str_has_prefix(opcode, "mov.")) {
    instruction->target = special;
    g_strlcpy(opcode, "special", MAX_WORD);
  } else if (g_str_equal(word, "WARP_SZ")) {
    instruction->operand[index] = constant(parser, SIM_LANES);
  } else if (!g_str_equal(word, "_")) { /* planes 0 and 1 take what is thrown away */
    const Symbol *symbol = look_up(parser, word);
    guint64 offset = !is_address && accept(parser, '+') ? read_integer(parser) : 0;

    instruction->operand[index] =
      symbol->is_register ? (gint32) symbol->place : constant(parser, symbol->place + offset);
    instruction->wide |= (symbol->is_register && symbol->wide) << index;
    instruction->predicates |= symbol->predicate << index;
  }
}

static void
read_operands(Parser *parser, SimInstruction *instruction, char *opcode)
{
  int addresses = 0;

  for (gboolean more = peek(parser) != ';'; more; more = accept(parser, ',')) {
    if (accept(parser, '[') && addresses < 2) {
      read_operand(parser, instruction, opcode, TRUE);

      gint64 offset = accept(parser, '+') ? (gint64) read_integer(parser) : 0;
      if (offset != (gint32) offset)
        reject(parser, "the offset has more than 32 bits");
      instruction->offset[addresses++] = (gint32) offset;
      accept(parser, ']');
    } else if (accept(parser, '{')) {
      int first = instruction->operands;

      do
        read_operand(parser, instruction, opcode, FALSE);
      while (accept(parser, ','));
      accept(parser, '}');
      /* A move with braces is another operation, so it gets another name. */
      if (g_str_has_prefix(opcode, "mov.b"))
        g_snprintf(opcode + strlen(opcode), 16, ".%s.v%d", first == 0 ? "split" : "join",
                   instruction->operands - first);
    } else {
      read_operand(parser, instruction, opcode, FALSE);
    }
    if (accept(parser, '|') && g_str_has_prefix(opcode, "shfl"))
      instruction->second_result = (gint32) look_up(parser, read_word(parser))->place;
  }
}

static void
emit(Parser *parser, SimInstruction instruction, const char *spelling, const char *label)
{
  const SimOpcode *opcode = sim_opcode_get(spelling);

  if (!opcode)
    reject(parser, "the simulator has no such instruction");
  if (opcode->form->since > parser->kernel->program->target)
    reject(parser, "the target lacks this instruction");
  instruction.opcode = opcode;
  instruction.run = opcode->form->run;
  instruction.flow = opcode->form->flow;
  instruction.simple = instruction.flow == SIM_PLAIN && opcode->rounding < 0 && !instruction.guard;
  instruction.text = parser->statement;
  g_array_append_val(parser->kernel->code, instruction);
  g_ptr_array_add(parser->jumps, g_strdup(label));
}

/* An indexed branch becomes a chain of tests. */
static void
emit_switch(Parser *parser)
{
  gint32 index = (gint32) look_up(parser, read_word(parser))->place;
  gint32 chosen = (gint32) parser->kernel->planes++;

  for (guint i = 0; i < parser->targets->len; i++) {
    emit(parser, (SimInstruction){.operand = {chosen, index, constant(parser, i)}}, "setp.eq.u32",
         NULL);
    emit(parser, (SimInstruction){.guard = chosen}, "bra", parser->targets->pdata[i]);
  }
  emit(parser, (SimInstruction){0}, "trap", NULL);
  parser->at += strcspn(parser->at, ";");
}

static void
read_instruction(Parser *parser)
{
  SimInstruction instruction = {0};
  char opcode[MAX_WORD + 16];

  if (accept(parser, '@')) {
    instruction.negated = accept(parser, '!');
    instruction.guard = (gint32) look_up(parser, read_word(parser))->place;
  }
  g_strlcpy(opcode, read_word(parser), MAX_WORD);

  if (accept(parser, ':')) {
    guint here = parser->kernel->code->len;

    if (!g_hash_table_insert(parser->labels, g_strdup(opcode), g_memdup2(&here, sizeof here)))
      reject(parser, "the label is defined twice");
    return;
  }
  if (g_str_has_prefix(opcode, "brx.idx") && !instruction.guard) {
    emit_switch(parser);
  } else if (g_str_has_prefix(opcode, "bra")) {
    emit(parser, instruction, opcode, read_word(parser));
  } else {
    if (!g_str_has_prefix(opcode, "mov.") && !sim_opcode_get(opcode))
      reject(parser, "the simulator has no such instruction");
    read_operands(parser, &instruction, opcode);
    emit(parser, instruction, opcode, NULL);
  }
  if (!accept(parser, ';'))
    reject(parser, "its operands cannot be parsed");
}

static void
read_directive(Parser *parser)
{
  static const char *const spaces[] = {".reg", ".shared", ".local", ".global", ".const", NULL};
  static const char *const linkages[] = {".visible", ".extern", ".weak", NULL};
  static const char *const lines[] = {".version", ".target", ".address_size", ".file", ".loc",
                                      ".pragma",  NULL};
  const char *word = read_word(parser);

  if (g_strv_contains(spaces, word)) {
    declare(parser, word);
  } else if (g_strv_contains(lines, word)) {
    parser->at += strcspn(parser->at, ";\n");
  } else if (g_str_equal(word, ".branchtargets")) {
    g_ptr_array_set_size(parser->targets, 0);
    do
      g_ptr_array_add(parser->targets, g_strdup(read_word(parser)));
    while (accept(parser, ','));
  } else if (!g_strv_contains(linkages, word)) {
    reject(parser, "the simulator has no such directive, and makes no calls");
  }
  accept(parser, ';');
}

static void
read_signature(Parser *parser)
{
  SimKernel *kernel = parser->kernel;

  parser->statement = parser->at = kernel->text;
  accept(parser, '(');
  for (; peek(parser) == '.'; accept(parser, ','))
    declare(parser, read_word(parser));
  accept(parser, ')');

  while (peek(parser) == '.') {
    g_autofree char *name = g_strdup(read_word(parser));
    guint sizes[] = {1, 1, 1};

    for (int axis = 0; axis < 3 && (axis == 0 || accept(parser, ',')); axis++)
      sizes[axis] = read_integer(parser);
    if (g_str_equal(name, ".maxntid"))
      kernel->max_threads = MIN(kernel->max_threads, sizes[0] * sizes[1] * sizes[2]);
    else if (g_str_equal(name, ".reqntid"))
      memcpy(kernel->required_block, sizes, sizeof sizes);
  }
}

static void
read_body(Parser *parser, SimParsed wanted)
{
  guint outside = parser->scopes->len;

  do {
    char next = peek(parser);

    parser->statement = parser->at;
    if (accept(parser, '{'))
      open_scope(parser);
    else if (accept(parser, '}'))
      g_ptr_array_remove_index(parser->scopes, parser->scopes->len - 1);
    else if (next == '.')
      read_directive(parser);
    else if (wanted == SIM_DECLARATIONS)
      return;
    else if (!accept(parser, ';'))
      read_instruction(parser);
  } while (parser->scopes->len > outside);
  emit(parser, (SimInstruction){0}, "ret", NULL);

  for (guint i = 0; i < parser->jumps->len; i++) {
    SimInstruction *instruction = &g_array_index(parser->kernel->code, SimInstruction, i);
    const char *label = parser->jumps->pdata[i];
    const guint *target = label ? g_hash_table_lookup(parser->labels, label) : NULL;

    if (target)
      instruction->target = *target;
    else if (label)
      sim_fault_in_text(parser->kernel, instruction->text, "unknown instruction", "no such label");
  }
  sim_order_code(parser->kernel->code);
}

void
sim_kernel_parse(SimKernel *kernel, SimParsed wanted)
{
  if (kernel->parsed >= wanted)
    return;

  g_autoptr(GPtrArray) scopes = g_ptr_array_new_with_free_func((GDestroyNotify) g_hash_table_unref);
  g_autoptr(GHashTable) labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  g_autoptr(GHashTable) values = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
  g_autoptr(GPtrArray) jumps = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) targets = g_ptr_array_new_with_free_func(g_free);
  Parser parser = {kernel, kernel->program->text, NULL, "", scopes, labels, values, jumps, targets};

  if (kernel->parsed == SIM_NOTHING) {
    kernel->parameters = sim_ranges_new();
    kernel->code = g_array_new(FALSE, FALSE, sizeof(SimInstruction));
    kernel->constants = g_array_new(FALSE, FALSE, sizeof(guint32));
  }
  g_array_set_size(kernel->parameters, 0);
  kernel->parameter_size = kernel->shared_size = kernel->local_size = 0;
  kernel->max_threads = 1024;
  kernel->planes = 2;

  open_scope(&parser);
  while (peek(&parser) && parser.at < kernel->program->first_kernel) {
    parser.statement = parser.at;
    read_directive(&parser);
  }
  read_signature(&parser);
  read_body(&parser, wanted);
  kernel->parsed = wanted;
}
