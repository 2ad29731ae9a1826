// The Python module `_sandbox`: effects, variables, the result, and mounting archives.
#include "python.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wasi/api.h>

typedef struct {
  const char *start;
  ssize_t length;
} Bytes;

#define BYTES const char *, ssize_t
#define IMPORT(name) __attribute__((import_module("anchorite"), import_name(#name))) int name

IMPORT(collection_create)(BYTES);
IMPORT(collection_drop)(BYTES);
IMPORT(store_get)(BYTES, BYTES);
IMPORT(store_list)(BYTES, BYTES);
IMPORT(store_delete)(BYTES, BYTES);
IMPORT(store_erase)(BYTES, BYTES);
IMPORT(net_fetch)(BYTES, BYTES);
IMPORT(tool_invoke)(BYTES, BYTES);
IMPORT(tool_spawn)(BYTES, BYTES);
IMPORT(sink_publish)(BYTES, BYTES);
IMPORT(store_scan)(BYTES, BYTES, BYTES);
IMPORT(store_put)(BYTES, BYTES, BYTES);
IMPORT(store_overwrite)(BYTES, BYTES, BYTES);
IMPORT(store_release)(BYTES, BYTES, BYTES);
IMPORT(sink_pay)(BYTES, int64_t, BYTES);
IMPORT(answer_read)(char *, size_t);

static int ask(const char *name, Bytes target, Bytes first, Bytes second, int64_t amount) {
#define PASS(bytes) (bytes).start, (bytes).length
#define OFFER(import, ...)                                                                         \
  if (strcmp(name, #import) == 0) return import(__VA_ARGS__)

  OFFER(collection_create, PASS(target));
  OFFER(collection_drop, PASS(target));
  OFFER(store_get, PASS(target), PASS(first));
  OFFER(store_list, PASS(target), PASS(first));
  OFFER(store_delete, PASS(target), PASS(first));
  OFFER(store_erase, PASS(target), PASS(first));
  OFFER(net_fetch, PASS(target), PASS(first));
  OFFER(tool_invoke, PASS(target), PASS(first));
  OFFER(tool_spawn, PASS(target), PASS(first));
  OFFER(sink_publish, PASS(target), PASS(first));
  OFFER(store_scan, PASS(target), PASS(first), PASS(second));
  OFFER(store_put, PASS(target), PASS(first), PASS(second));
  OFFER(store_overwrite, PASS(target), PASS(first), PASS(second));
  OFFER(store_release, PASS(target), PASS(first), PASS(second));
  OFFER(sink_pay, PASS(target), amount, PASS(first));
  __builtin_trap();
}

static Object *effect(Object *module, Object *arguments) {
  const char *name = NULL;
  Bytes target = {0};
  Bytes first = {0};
  Bytes second = {0};
  int64_t amount = 0;
  if (!PyArg_ParseTuple(arguments, "ss#s#s#L", &name, &target.start, &target.length, &first.start,
                        &first.length, &second.start, &second.length, &amount)) {
    return NULL;
  }
  int status = ask(name, target, first, second, amount);
  int length = answer_read(NULL, 0);
  Object *answer = PyBytes_FromStringAndSize(NULL, length);
  if (!answer) return NULL;
  answer_read(PyBytes_AsString(answer), length);
  return Py_BuildValue("iN", status, answer);
}

// The C library and `os.environ` keep the variables that they found when the engine was built.
static Object *variables(Object *module, Object *arguments) {
  if (making_layer) return Py_BuildValue("");
  __wasi_size_t count = 0;
  __wasi_size_t length = 0;
  if (__wasi_environ_sizes_get(&count, &length)) abort();
  Object *text = PyBytes_FromStringAndSize(NULL, (ssize_t)length);
  if (!text) return NULL;
  uint8_t *starts[count + 1];
  if (__wasi_environ_get(starts, (uint8_t *)PyBytes_AsString(text))) abort();
  return text;
}

static Object *output(Object *module, Object *arguments) {
  Bytes result = {0};
  if (!PyArg_ParseTuple(arguments, "y#", &result.start, &result.length)) return NULL;
  write(STDOUT_FILENO, result.start, result.length);
  return Py_BuildValue("");
}

static Object *mount(Object *module, Object *arguments) {
  Object *archive = NULL;
  if (!PyArg_ParseTuple(arguments, "S", &archive)) return NULL;
  Py_IncRef(archive);
  mount_archive(PyBytes_AsString(archive));
  return Py_BuildValue("");
}

const Method sandbox_methods[] = {
    {"effect", effect, METH_VARARGS, NULL},
    {"variables", variables, METH_VARARGS, NULL},
    {"output", output, METH_VARARGS, NULL},
    {"mount", mount, METH_VARARGS, NULL},
    {0},
};

// Whatever else is written to standard output goes to standard error, and so never into a result.
ssize_t REPLACE(write)(int descriptor, const void *bytes, size_t length) {
  return write(descriptor == STDOUT_FILENO ? STDERR_FILENO : descriptor, bytes, length);
}
