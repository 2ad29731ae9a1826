/* Calls the component's exported function, and takes the component's calls of its imports. */
#include "shim.h"

/* With more core parameters than this, or more than one result, values are passed in memory. */
enum { MOST_SLOTS = 16 };

typedef struct {
  uint32_t parameters, result, reallocator, name, name_length, setting, setting_length;
} function;

/* The start of the table. */
typedef struct {
  uint32_t callee;
  /* Whether the result is a `result`, whose `err` fails the call. */
  uint32_t can_fail;
  /* Whether a successful result is written as it is, with no quotes. */
  uint32_t is_text;
  /* Whether the component reads the arguments itself, from standard input. */
  uint32_t is_command;
  function export, imports[];
} header;

/* The call of an import that is under way. An allocator may call none, so they do not nest. */
static import_call current;
static uint64_t import_slots[MOST_SLOTS + 1];
static uint32_t import_slot_count;
static char *import_mark;
static bool is_kept;
/* The function whose arguments or result are being lowered. */
static const function *lowering;

static const header *get_header(void) { return (const header *)table; }

span current_function(void) { return (span){table + lowering->name, lowering->name_length}; }

/* Takes the table from standard input, when the tool is built. */
void EXPORT(prepare)(void) {
  allocate(0);
  table = read_input().start;
}

static uint64_t call_export(const function *export) {
  const type *parameters = type_at(export->parameters);
  uint64_t slots[MOST_SLOTS] = {0};
  if (!get_header()->is_command) {
    char *mark = extend(0);
    value arguments = parse_json(read_input());
    place to = {.slots = slots};
    if (parameters->slots > MOST_SLOTS) {
      slots[0] =
          allocate_in_component(export->reallocator, parameters->alignment, parameters->size);
      to = (place){.at = slots[0]};
    }
    lowering = export;
    lower(&arguments, parameters, to, export->reallocator);
    release(mark);
  }
  return linker_invoke(get_header()->callee, address_of(slots));
}

/* Runs the tool. The instance is then discarded, so no `post-return` function is called. */
void EXPORT(run)(void) {
  uint64_t returned = call_export(&get_header()->export);
  const type *of = type_at(get_header()->export.result);
  if (!of) return;
  value result = NOTHING;
  lift(&result, of, of->slots > 1 ? (place){.at = returned} : (place){.slots = &returned});
  if (get_header()->can_fail) {
    if (is_word(&result, "ok")) return;
    if (is_word(&result, "err")) fail("the component reported a failure", LITERAL(""));
    result = *result.first;
    if (equal(result.name, LITERAL("err"))) {
      fail("", result.kind == STRING ? result.text : print_json(&result));
    }
  }
  write_to(STANDARD_OUTPUT, get_header()->is_text ? result.text : print_json(&result));
}

/* An import's stub calls this for each core parameter, then `begin`, its handler and `finish`. */
void EXPORT(pass)(uint64_t bits) { import_slots[import_slot_count++] = bits; }

import_call *EXPORT(begin)(uint32_t index) {
  const function *import = &get_header()->imports[index];
  const type *parameters = type_at(import->parameters);
  import_mark = extend(0);
  is_kept = false;
  value arguments = NOTHING;
  bool is_flat = parameters->slots <= MOST_SLOTS;
  lift(&arguments, parameters,
       is_flat ? (place){.slots = import_slots} : (place){.at = import_slots[0]});

  const value *next = arguments.first;
  for (uint32_t i = 0; i < sizeof current.arguments / sizeof(value); i++) {
    current.arguments[i] = next ? *next : NOTHING;
    if (next) next = next->next;
  }
  /* Parsing changes the text, so it is given a copy. */
  char *setting = extend(0);
  put((span){table + import->setting, import->setting_length});
  current.setting = parse_json(text_since(setting));
  return &current;
}

uint64_t EXPORT(finish)(uint32_t index) {
  const function *import = &get_header()->imports[index];
  const type *of = type_at(import->result);
  uint64_t returned = 0;
  if (of) {
    place to = {.slots = &returned};
    if (of->slots > 1) to = (place){.at = import_slots[import_slot_count - 1]};
    lowering = import;
    lower(&current.result, of, to, import->reallocator);
  }
  import_slot_count = 0;
  if (!is_kept) release(import_mark);
  return returned;
}

void keep(void) { is_kept = true; }

value new_resource(value state) {
  value *kept = allocate(sizeof *kept);
  *kept = state;
  keep();
  return integer((uintptr_t)kept);
}

value *resource(value handle) { return (value *)(uintptr_t)handle.bits; }

/* These handlers serve many imports, each by its setting. */

HANDLER(constant) { return call->setting; }

HANDLER(create) { return new_resource(call->setting); }

/* For a part of a resource, such as a response's body, that shares the resource's state. */
HANDLER(itself) { return ok(call->arguments[0]); }

HANDLER(get) {
  value *found = find(resource(call->arguments[0]), call->setting.text);
  return found ? *found : NOTHING;
}

HANDLER(set) {
  set_member(resource(call->arguments[0]), call->setting.text, call->arguments[1]);
  keep();
  return word("ok");
}

HANDLER(never) { fail("the component used a resource that it was never given", LITERAL("")); }
