// Runs QuickJS as an engine: `_prepare` loads code into memory, and `_start` serves one call.
//
// This file holds only what JavaScript cannot do. The rest is in ../node/runtime, which is the first
// code to be loaded; native.ts there describes each function below.

#include "engine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>
#include <wasi/api.h>

// QuickJS throws a RangeError when it has used this much of the stack that the linker is told to
// make. That must happen before the sandbox's own limits on calls end the tool.
enum { STACK_BYTES = 400 << 10 };
// A call may allocate this much before the first search for cycles, which visits every object.
enum { BYTES_BEFORE_COLLECTION = 4 << 20 };
enum { PAGE_BYTES = 1 << 16 };

// What the first byte of input asks for, until the runtime is loaded.
enum { COMPILE_RUNTIME = 'c', LOAD_RUNTIME = 'l' };

#define FUNCTION(name)                                                                             \
  static JSValue name(JSContext *context, JSValueConst self, int count, JSValueConst *arguments)

void __wasm_call_ctors(void);

static JSContext *engine;
// The functions below, to which the runtime adds `prepare`, `start` and `onRejection`.
static JSValue native;

// Whether code has read a clock or random bytes. It must then not be kept in a layer.
static bool observed;
// Random bytes that are fetched together, since an import is slow.
static uint64_t random_pool[32];
static size_t random_left;

static _Noreturn void fail(const char *reason) {
  write(STDERR_FILENO, reason, strlen(reason));
  _Exit(1);
}

// The runtime reports its users' errors itself, so an exception here is a fault of its own, or a lack
// of memory.
static JSValue check(JSValue value) {
  if (!JS_IsException(value)) return value;
  const char *reason = JS_ToCString(engine, JS_GetException(engine));
  fail(reason ? reason : "out of memory");
}

// The linker sends QuickJS's calls of `gettimeofday` here. They are all that `Date` knows of time.
int __real_gettimeofday(struct timeval *time, void *zone);
int __wrap_gettimeofday(struct timeval *time, void *zone) {
  observed = true;
  return __real_gettimeofday(time, zone);
}

static void fill_random(void *bytes, size_t length) {
  observed = true;
  if (__wasi_random_get(bytes, length)) fail("there are no random bytes");
}

// All of standard input, and a NUL after it, which QuickJS's parser needs.
static uint8_t *read_input(size_t *length) {
  size_t capacity = 1 << 10;
  uint8_t *bytes = NULL;
  for (*length = 0;; capacity *= 2) {
    uint8_t *larger = realloc(bytes, capacity + 1);
    if (!larger) fail("out of memory");
    bytes = larger;
    ssize_t more = read(STDIN_FILENO, bytes + *length, capacity - *length);
    if (more > 0) *length += more;
    // The sandbox gives all that it has, so a short read is the last.
    if (*length < capacity) break;
  }
  bytes[*length] = 0;
  return bytes;
}

// Parses a module, and lists it under `name` for `import` to find.
static JSValue parse(const char *name, const char *text, size_t length) {
  return JS_Eval(engine, text, length, name, JS_EVAL_TYPE_MODULE | JS_EVAL_FLAG_COMPILE_ONLY);
}

// Emits a parsed module's bytecode. Every function would otherwise hold a copy of its source.
static JSValue emit_bytecode(JSValue module) {
  if (JS_IsException(module)) return module;
  size_t length;
  uint8_t *bytecode =
      JS_WriteObject(engine, &length, module, JS_WRITE_OBJ_BYTECODE | JS_WRITE_OBJ_STRIP_SOURCE);
  if (!bytecode) return JS_EXCEPTION;
  emit(bytecode, length);
  js_free(engine, bytecode);
  return JS_UNDEFINED;
}

// Parses the module whose name and text are the two arguments.
static JSValue parse_arguments(JSValueConst *arguments) {
  size_t length;
  const char *name = JS_ToCString(engine, arguments[0]);
  const char *text = JS_ToCStringLen(engine, &length, arguments[1]);
  JSValue module = name && text ? parse(name, text, length) : JS_EXCEPTION;
  JS_FreeCString(engine, name);
  JS_FreeCString(engine, text);
  return module;
}

FUNCTION(native_compile) { return emit_bytecode(parse_arguments(arguments)); }

FUNCTION(native_define) {
  return JS_IsException(parse_arguments(arguments)) ? JS_EXCEPTION : JS_UNDEFINED;
}

FUNCTION(native_define_compiled) {
  size_t length;
  const uint8_t *bytecode = JS_GetUint8Array(context, &length, arguments[0]);
  if (!bytecode) return JS_EXCEPTION;
  JSValue module = JS_ReadObject(context, bytecode, length, JS_READ_OBJ_BYTECODE);
  return JS_IsException(module) ? JS_EXCEPTION : JS_UNDEFINED;
}

FUNCTION(native_run_jobs) {
  JSContext *failed;
  int status;
  do status = JS_ExecutePendingJob(JS_GetRuntime(context), &failed);
  while (status > 0);
  return status < 0 ? JS_EXCEPTION : JS_UNDEFINED;
}

FUNCTION(native_encode) {
  size_t length;
  const char *text = JS_ToCStringLen(context, &length, arguments[0]);
  if (!text) return JS_EXCEPTION;
  JSValue bytes = JS_NewUint8ArrayCopy(context, (const uint8_t *)text, length);
  JS_FreeCString(context, text);
  return bytes;
}

// Whether QuickJS would find a surrogate in `bytes`. It accepts them, and UTF-8 does not.
static bool has_surrogate(const uint8_t *bytes, size_t length) {
  const uint8_t *end = bytes + length;
  while ((bytes = memchr(bytes, 0xed, end - bytes)) && ++bytes < end) {
    if (*bytes >= 0xa0) return true;
  }
  return false;
}

FUNCTION(native_decode) {
  size_t length;
  const uint8_t *bytes = JS_GetUint8Array(context, &length, arguments[0]);
  if (!bytes) return JS_EXCEPTION;
  if (has_surrogate(bytes, length)) return JS_UNDEFINED;
  return JS_NewStringLen(context, (const char *)bytes, length);
}

FUNCTION(native_write) {
  int32_t stream;
  size_t length;
  if (JS_ToInt32(context, &stream, arguments[0])) return JS_EXCEPTION;
  const char *text = JS_ToCStringLen(context, &length, arguments[1]);
  if (!text) return JS_EXCEPTION;
  write(stream, text, length);
  JS_FreeCString(context, text);
  return JS_UNDEFINED;
}

FUNCTION(native_fail) { _Exit(1); }

FUNCTION(native_random) {
  if (random_left == 0) {
    fill_random(random_pool, sizeof random_pool);
    random_left = sizeof random_pool / sizeof *random_pool;
  }
  // A double has 53 bits of precision.
  return JS_NewFloat64(context, (double)(random_pool[--random_left] >> 11) * 0x1p-53);
}

FUNCTION(native_fill_random) {
  size_t length;
  uint8_t *bytes = JS_GetUint8Array(context, &length, arguments[0]);
  if (!bytes) return JS_EXCEPTION;
  fill_random(bytes, length);
  return JS_UNDEFINED;
}

FUNCTION(native_now) {
  __wasi_timestamp_t nanoseconds;
  observed = true;
  if (__wasi_clock_time_get(__WASI_CLOCKID_MONOTONIC, 1, &nanoseconds)) fail("there is no clock");
  return JS_NewFloat64(context, (double)nanoseconds / 1e6);
}

FUNCTION(native_sleep) {
  double milliseconds;
  if (JS_ToFloat64(context, &milliseconds, arguments[0])) return JS_EXCEPTION;
  __wasi_subscription_t wait = {.u.tag = __WASI_EVENTTYPE_CLOCK};
  wait.u.u.clock.id = __WASI_CLOCKID_MONOTONIC;
  wait.u.u.clock.timeout = (__wasi_timestamp_t)(milliseconds * 1e6) + 1;
  __wasi_event_t event;
  __wasi_size_t events;
  if (__wasi_poll_oneoff(&wait, &event, 1, &events)) fail("there is no clock");
  return JS_UNDEFINED;
}

FUNCTION(native_variables) {
  __wasi_size_t variables;
  __wasi_size_t length;
  if (__wasi_environ_sizes_get(&variables, &length)) fail("there are no variables");
  uint8_t *starts[variables + 1];
  uint8_t text[length + 1];
  if (__wasi_environ_get(starts, text)) fail("there are no variables");
  return JS_NewStringLen(context, (const char *)text, length);
}

// The pool is emptied too, so that the next use of it is seen.
FUNCTION(native_take_observed) {
  bool was = observed;
  observed = false;
  random_left = 0;
  return JS_NewBool(context, was);
}

static void call_runtime(const char *name, int count, JSValueConst *arguments) {
  JSValue function = check(JS_GetPropertyStr(engine, native, name));
  JS_FreeValue(engine, check(JS_Call(engine, function, JS_UNDEFINED, count, arguments)));
  JS_FreeValue(engine, function);
}

static JSValue report_rejection(JSContext *context, int count, JSValueConst *arguments) {
  call_runtime("onRejection", count, arguments);
  return JS_UNDEFINED;
}

// This can be reached with the stack all but full, so it runs no JavaScript itself.
static void track_rejection(JSContext *context, JSValueConst promise, JSValueConst reason,
                            bool is_handled, void *opaque) {
  JSValueConst arguments[] = {promise, reason, JS_NewBool(context, is_handled)};
  JS_EnqueueJob(context, report_rejection, 3, arguments);
}

static void create_engine(void) {
  static const JSCFunctionListEntry functions[] = {
      JS_CFUNC_DEF("compile", 2, native_compile),
      JS_CFUNC_DEF("define", 2, native_define),
      JS_CFUNC_DEF("defineCompiled", 1, native_define_compiled),
      JS_CFUNC_DEF("runJobs", 0, native_run_jobs),
      JS_CFUNC_DEF("encode", 1, native_encode),
      JS_CFUNC_DEF("decode", 1, native_decode),
      JS_CFUNC_DEF("write", 2, native_write),
      JS_CFUNC_DEF("fail", 0, native_fail),
      JS_CFUNC_DEF("random", 0, native_random),
      JS_CFUNC_DEF("fillRandom", 1, native_fill_random),
      JS_CFUNC_DEF("now", 0, native_now),
      JS_CFUNC_DEF("sleep", 1, native_sleep),
      JS_CFUNC_DEF("variables", 0, native_variables),
      JS_CFUNC_DEF("takeObserved", 0, native_take_observed),
  };
  __wasm_call_ctors();
  JSRuntime *runtime = JS_NewRuntime();
  engine = runtime ? JS_NewContext(runtime) : NULL;
  if (!engine) fail("out of memory");
  JS_SetMaxStackSize(runtime, STACK_BYTES);
  JS_SetHostPromiseRejectionTracker(runtime, track_rejection, NULL);
  native = check(JS_NewObject(engine));
  JS_SetPropertyFunctionList(engine, native, functions, sizeof functions / sizeof *functions);
  add_effects(engine, native);
}

// The runtime finds `native` as a global, which it removes.
static void load_runtime(const uint8_t *bytecode, size_t length) {
  JSValue global = JS_GetGlobalObject(engine);
  JS_SetPropertyStr(engine, global, "native", JS_DupValue(engine, native));
  JS_FreeValue(engine, global);
  JSValue module = check(JS_ReadObject(engine, bytecode, length, JS_READ_OBJ_BYTECODE));
  JSValue done = check(JS_EvalFunction(engine, module));
  if (JS_PromiseState(engine, done) == JS_PROMISE_REJECTED) {
    check(JS_Throw(engine, JS_PromiseResult(engine, done)));
  }
  JS_FreeValue(engine, done);
}

// Gives `bytes` to the runtime's function `name`, which keeps no hold on them.
static void serve(const char *name, uint8_t *bytes, size_t length) {
  JSValue input = check(JS_NewUint8Array(engine, bytes, length, NULL, NULL, false));
  call_runtime(name, 1, &input);
  JS_FreeValue(engine, input);
}

__attribute__((export_name("_prepare"))) void prepare(void) {
  size_t length;
  uint8_t *input = read_input(&length);
  if (engine) {
    serve("prepare", input, length);
  } else if (input[0] == COMPILE_RUNTIME) {
    create_engine();
    check(emit_bytecode(parse("runtime", (const char *)input + 1, length - 1)));
  } else if (input[0] == LOAD_RUNTIME) {
    create_engine();
    load_runtime(input + 1, length - 1);
  }
  // A layer holds whatever is not as it was, and every call copies that.
  memset(input, 0, length);
  free(input);
  random_left = 0;
}

__attribute__((export_name("_start"))) void start(void) {
  if (!engine) fail("this is an engine, and needs a tool's layers on it");
  size_t held = __builtin_wasm_memory_size(0) * PAGE_BYTES;
  JS_SetGCThreshold(JS_GetRuntime(engine), held + BYTES_BEFORE_COLLECTION);
  size_t length;
  uint8_t *input = read_input(&length);
  serve("start", input, length);
  free(input);
}
