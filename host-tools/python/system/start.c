// The engine's entry points: they start the interpreter once, and hand over to `_anchorite`.
#include "python.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

extern const Method sandbox_methods[];

// The engine's linker puts CPython's static data here, and checks that it fits.
__attribute__((aligned(64))) char python_data[3200000];

void __wasm_call_ctors(void);
void PYTHON(__wasm_apply_data_relocs)(void);
void PYTHON(_initialize)(void);

// The start of SQLite's `sqlite3_vfs`.
typedef struct {
  void *before[14];
  int (*randomness)(void *self, int length, char *to);
} Vfs;

int PYTHON(sqlite3_open_v2)(const char *path, void **database, int flags, const char *vfs);
int PYTHON(sqlite3_file_control)(void *database, const char *name, int operation, void *answer);
int PYTHON(sqlite3_close_v2)(void *database);
void PYTHON(sqlite3_randomness)(int length, void *to);

// A small call fits in this much free heap, and so does not pay for growing the memory.
enum { SPARE_BYTES = 1 << 19 };

static Object *runtime;

static Object *or_exit(Object *result) {
  if (!result) {
    PyErr_Print();
    _exit(1);
  }
  return result;
}

static int fresh_seed(void *self, int length, char *to) {
  if (getentropy(to, length)) abort();
  return length;
}

// As it is built for WASI, SQLite seeds `random()` with zeros.
static void give_sqlite_seeds(void) {
  enum { READ_AND_WRITE = 2, VFS_POINTER = 27 };
  void *database = NULL;
  Vfs *vfs = NULL;
  if (sqlite3_open_v2(":memory:", &database, READ_AND_WRITE, NULL)) abort();
  if (sqlite3_file_control(database, "main", VFS_POINTER, &vfs) || !vfs) abort();
  vfs->randomness = fresh_seed;
  sqlite3_close_v2(database);
}

static void start_interpreter(void) {
  __wasm_call_ctors();
  __wasm_apply_data_relocs();
  _initialize();
  mount_archive(NULL);
  give_sqlite_seeds();

  Config *config = PyInitConfig_Create();
  char *const path[] = {"/lib"};
  // Every table in a snapshot is laid out by the hash seed, so no call could change it.
  if (PyInitConfig_SetInt(config, "use_hash_seed", 1) ||
      PyInitConfig_SetInt(config, "utf8_mode", 1) ||
      PyInitConfig_SetInt(config, "site_import", 0) ||
      PyInitConfig_SetInt(config, "write_bytecode", 0) ||
      PyInitConfig_SetInt(config, "buffered_stdio", 0) ||
      PyInitConfig_SetStr(config, "home", "/") ||
      PyInitConfig_SetStrList(config, "module_search_paths", 1, path) ||
      Py_InitializeFromInitConfig(config)) {
    const char *message = "";
    PyInitConfig_GetError(config, &message);
    (void)fputs(message, stderr);
    _exit(1);
  }
  PyModule_AddFunctions(or_exit(PyImport_AddModule("_sandbox")), sandbox_methods);
  runtime = or_exit(PyImport_ImportModule("_anchorite"));
}

// A layer is made with the clock at zero. Packages see the start of 2026 instead, since some, such
// as dateutil, choose the century of a two-digit year as they load.
enum { LOADING_TIME = 1767225600 };

int REPLACE(clock_gettime)(clockid_t clock, struct timespec *now) {
  int status = clock_gettime(clock, now);
  if (making_layer && clock == CLOCK_REALTIME) now->tv_sec += LOADING_TIME;
  return status;
}

time_t REPLACE(time)(time_t *also) {
  time_t now = time(NULL) + (making_layer ? LOADING_TIME : 0);
  if (also) *also = now;
  return now;
}

// What is left on the stack would otherwise become part of the layer.
static void clear_stack(void) {
  volatile uint64_t *word = __builtin_frame_address(0);
  // A function that calls no other may keep its variables just below the stack pointer.
  for (word -= 32; (uintptr_t)word > sizeof *word; word--) *word = 0;
}

__attribute__((export_name("_prepare"))) void prepare(void) {
  making_layer = true;
  if (!runtime) start_interpreter();
  or_exit(PyObject_CallMethod(runtime, "prepare", NULL));
  // SQLite forgets any seed that it has taken, so that each call takes its own.
  sqlite3_randomness(0, NULL);
  making_layer = false;
  void *volatile spare = malloc(SPARE_BYTES);
  free(spare);
  clear_stack();
}

__attribute__((export_name("_start"))) void start(void) {
  or_exit(PyObject_CallMethod(runtime, "start", NULL));
}
