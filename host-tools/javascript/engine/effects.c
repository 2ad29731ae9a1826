// The imports of the module "anchorite", as JavaScript functions.

#include "engine.h"

#define BYTES const uint8_t *, size_t
#define IMPORT(name) __attribute__((import_module("anchorite"), import_name(#name))) int name

IMPORT(answer_read)(uint8_t *, size_t);
IMPORT(store_get)(BYTES, BYTES);
IMPORT(store_list)(BYTES, BYTES);
IMPORT(store_scan)(BYTES, BYTES, BYTES);
IMPORT(store_put)(BYTES, BYTES, BYTES);
IMPORT(store_delete)(BYTES, BYTES);
IMPORT(store_overwrite)(BYTES, BYTES, BYTES);
IMPORT(store_erase)(BYTES, BYTES);
IMPORT(store_release)(BYTES, BYTES, BYTES);
IMPORT(net_fetch)(BYTES, BYTES);
IMPORT(tool_invoke)(BYTES, BYTES);
IMPORT(tool_spawn)(BYTES, BYTES);
IMPORT(sink_publish)(BYTES, BYTES);
IMPORT(sink_pay)(BYTES, int64_t, BYTES);
IMPORT(collection_create)(BYTES);
IMPORT(collection_drop)(BYTES);

// Each effect, and what its import is given of the byte arguments and the amount.
#define ARGUMENT(index) bytes[index], lengths[index]
#define EFFECTS(X)                                                                                 \
  X(store_get, ARGUMENT(0), ARGUMENT(1))                                                           \
  X(store_list, ARGUMENT(0), ARGUMENT(1))                                                          \
  X(store_scan, ARGUMENT(0), ARGUMENT(1), ARGUMENT(2))                                             \
  X(store_put, ARGUMENT(0), ARGUMENT(1), ARGUMENT(2))                                              \
  X(store_delete, ARGUMENT(0), ARGUMENT(1))                                                        \
  X(store_overwrite, ARGUMENT(0), ARGUMENT(1), ARGUMENT(2))                                        \
  X(store_erase, ARGUMENT(0), ARGUMENT(1))                                                         \
  X(store_release, ARGUMENT(0), ARGUMENT(1), ARGUMENT(2))                                          \
  X(net_fetch, ARGUMENT(0), ARGUMENT(1))                                                           \
  X(tool_invoke, ARGUMENT(0), ARGUMENT(1))                                                         \
  X(tool_spawn, ARGUMENT(0), ARGUMENT(1))                                                          \
  X(sink_publish, ARGUMENT(0), ARGUMENT(1))                                                        \
  X(sink_pay, ARGUMENT(0), amount, ARGUMENT(2))                                                    \
  X(collection_create, ARGUMENT(0))                                                                \
  X(collection_drop, ARGUMENT(0))

#define NUMBER(name, ...) EFFECT_##name,
enum { EFFECTS(NUMBER) };

enum { MISSING = -1, MOST_ARGUMENTS = 3, PART_BYTES = 1 << 20 };

static JSValue perform(JSContext *context, JSValueConst self, int count, JSValueConst *arguments,
                       int effect);

void add_effects(JSContext *context, JSValue native) {
#define ENTRY(name, ...) JS_CFUNC_MAGIC_DEF(#name, MOST_ARGUMENTS, perform, EFFECT_##name),
  static const JSCFunctionListEntry functions[] = {EFFECTS(ENTRY)};
  JS_SetPropertyFunctionList(context, native, functions, sizeof functions / sizeof *functions);
}

// Standard output has a limit that a large package's bytecode would pass.
void emit(const uint8_t *bytes, size_t length) {
  const uint8_t *unnamed = (const uint8_t *)"";
  for (size_t at = 0; at < length; at += PART_BYTES) {
    size_t left = length - at;
    store_put(unnamed, 0, unnamed, 0, bytes + at, left < PART_BYTES ? left : PART_BYTES);
  }
}

// Returns the answer as a Uint8Array, `undefined` if the object or collection is missing, or the
// reason as a string if the effect failed.
static JSValue perform(JSContext *context, JSValueConst self, int count, JSValueConst *arguments,
                       int effect) {
  const uint8_t *bytes[MOST_ARGUMENTS] = {0};
  size_t lengths[MOST_ARGUMENTS] = {0};
  int64_t amount = 0;
  for (int index = 0; index < count && index < MOST_ARGUMENTS; index++) {
    if (JS_IsBigInt(arguments[index])) {
      if (JS_ToBigInt64(context, &amount, arguments[index])) return JS_EXCEPTION;
    } else {
      bytes[index] = JS_GetUint8Array(context, &lengths[index], arguments[index]);
      if (!bytes[index]) return JS_EXCEPTION;
    }
  }

  int status = MISSING;
#define CALL(name, ...)                                                                            \
  case EFFECT_##name:                                                                              \
    status = name(__VA_ARGS__);                                                                    \
    break;
  switch (effect) { EFFECTS(CALL) }
  if (status == MISSING) return JS_UNDEFINED;

  size_t length = answer_read(NULL, 0);
  uint8_t *answer = js_malloc(context, length + 1);
  if (!answer) return JS_EXCEPTION;
  answer_read(answer, length);
  JSValue value = status < 0 ? JS_NewStringLen(context, (const char *)answer, length)
                             : JS_NewUint8ArrayCopy(context, answer, length);
  js_free(context, answer);
  return value;
}
