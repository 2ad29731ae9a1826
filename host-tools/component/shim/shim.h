/* What the shim's files share.
 *
 * The shim runs in the sandbox beside a component. It turns every WIT value into a `value`, which
 * is JSON in memory, so arguments, results and the component's imports use the same conversions.
 * The component can overwrite the shim, which is harmless: the gate trusts neither.
 */
#ifndef SHIM_H
#define SHIM_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define EXPORT(name) __attribute__((export_name(#name))) name
#define IMPORT(module, name) \
  __attribute__((import_module(#module), import_name(#name))) module##_##name

/* memory.c */

/* An address in the whole memory. A C pointer counts from `linker_base()` instead. */
typedef uint32_t address;

address IMPORT(linker, base)(void);
uint64_t IMPORT(linker, load)(address from);
void IMPORT(linker, store)(address to, uint64_t bits);
void IMPORT(linker, copy)(address to, address from, uint32_t length);
/* Calls one of the component's core functions, with a slot for each parameter. */
uint64_t IMPORT(linker, invoke)(uint32_t callee, address slots);

address address_of(const void *pointer);
/* Room at the end of the heap, with no padding, so that successive calls make one text. */
char *extend(uint32_t length);
void *allocate(uint32_t length);
/* Frees all that was allocated since `extend(0)` returned `mark`. */
void release(char *mark);

/* value.c */

enum kind { NONE, BOOLEAN, UNSIGNED, SIGNED, FLOAT, DOUBLE, NUMERAL, STRING, BYTES, ARRAY, OBJECT };

typedef struct {
  char *start;
  uint32_t length;
} span;

typedef struct value {
  union {
    uint64_t bits;
    /* A STRING, BYTES, or a NUMERAL, which is a number as JSON spelt it. */
    span text;
    struct {
      struct value *first, *last;
    };
  };
  enum kind kind;
  /* Its name in an object, and what follows it there or in an array. */
  span name;
  struct value *next;
} value;

#define EACH(item, container) for (value *item = (container)->first; item; item = item->next)
#define LITERAL(text) ((span){(text), sizeof(text) - 1})
#define NOTHING ((value){.kind = NONE})

span span_of(const char *text);
bool equal(span a, span b);
bool is_word(const value *given, const char *word);
bool is_utf8(span text);
value boolean(bool truth);
value integer(uint64_t number);
value string(span text);
value word(const char *text);
value bytes(span text);
value pair(value first, value second);
/* An object with one member, which is how a variant's case carries its payload. */
value tagged(const char *name, value payload);
value ok(value payload);
value err(value payload);
/* Adds a value of kind NONE to an array or an object. */
value *add(value *container);
void push(value *array, value item);
uint32_t count(const value *container);
value *find(const value *object, span name);
/* The member, or a value of kind NONE. */
value member(const value *object, const char *name);
void set_member(value *object, span name, value given);
/* Adds to the text that ends the heap. */
void put(span text);
span text_since(char *mark);

/* json.c and number.c */

#define OUT_OF_RANGE "this number is outside the range of its type: "

/* Parses well-formed JSON. Strings are unescaped where they lie. */
value parse_json(span text);
span print_json(const value *given);
/* Returns the end of what it wrote, which is at most four bytes. */
char *encode_utf8(char *to, uint32_t code);
void put_digits(uint64_t number);
void put_number(const value *number);
/* Whether `given` is a whole number, or its digits, that fits `size` bytes. */
bool to_integer(const value *given, uint32_t size, bool is_signed, uint64_t *bits);
uint64_t to_float(const value *given, uint32_t size);

/* canonical.c */

/* The table that src/table.rs writes. Its parts refer to each other by their offsets. */
extern char *table;

typedef struct {
  uint32_t name, name_length, type, offset;
} type_member;

typedef struct {
  uint32_t form, size, alignment;
  /* How many core parameters it flattens to. */
  uint32_t slots;
  uint32_t tag_size, count;
  type_member members[];
} type;

/* Where a value lies: in slots, or else at an address. */
typedef struct {
  uint64_t *slots;
  address at;
} place;

const type *type_at(uint32_t offset);
void lift(value *into, const type *of, place from);
void lower(const value *given, const type *of, place to, uint32_t reallocator);
address allocate_in_component(uint32_t reallocator, uint32_t alignment, uint32_t size);

/* call.c */

/* A call of one of the component's imports. */
typedef struct {
  value arguments[4];
  /* What src/services.rs gives the handler for this import. */
  value setting;
  value result;
} import_call;

#define HANDLER(name)                                                           \
  static value name##_result(import_call *call);                                \
  void EXPORT(name)(import_call * call) { call->result = name##_result(call); } \
  static value name##_result(import_call *call)

/* The name of the function whose arguments or result are being lowered. */
span current_function(void);
/* Keeps what this call of an import allocates, which is otherwise freed when it returns. */
void keep(void);
/* A resource is a value that is kept, and its handle is a pointer to it. */
value new_resource(value state);
value *resource(value handle);

/* system.c */

enum { STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR };
enum { WALL_CLOCK, MONOTONIC_CLOCK };

span read_input(void);
void write_to(uint32_t stream, span text);
/* Writes a line to standard error, apart from whatever the component left there. */
void report(const char *text, span detail);
_Noreturn void fail(const char *text, span detail);
uint64_t now(uint32_t clock);
void sleep_for(uint64_t nanoseconds);

/* effects.c */

enum effect {
  GET,
  LIST,
  SCAN,
  PUT,
  DELETE,
  OVERWRITE,
  ERASE,
  RELEASE,
  FETCH,
  INVOKE,
  SPAWN,
  PUBLISH,
  CREATE,
  DROP
};

/* Gives BYTES if it was done, NONE if its subject is missing, or a STRING that says why it failed.
 */
value ask(enum effect effect, span target, span first, span second);
/* Why an effect was not done. */
value reason_of(value answer);
/* Adds the objects in an answer to SCAN to an array of pairs, and returns the key to go on from. */
span read_page(span answer, value *objects);

/* fetch.c */

/* Gives `ok` with the members status, headers and body, or `err` with the reason. */
value fetch(span destination, span method, span path, const value *headers, span body);
bool equal_ignoring_case(span a, span b);

/* http.c */

/* Sends a request once its body is whole, and returns whether it has its outcome. */
bool advance_request(value *request);

#endif
