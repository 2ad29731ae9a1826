// Declares the few parts of CPython's library that the system module uses, and how to export to it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// A function of CPython's library, which the engine's linker finds by name.
#define PYTHON(name) __attribute__((import_module("python"), import_name(#name))) name
// A function that CPython gets in place of the C library's function of this name.
#define REPLACE(name) __attribute__((export_name(#name))) system_##name

// The stack is the first thing in memory. The recipe gives the linker the same size.
enum { STACK_BYTES = 1 << 20 };

typedef struct Object Object;
typedef struct Config Config;

// CPython's `PyMethodDef`.
typedef struct {
  const char *name;
  Object *(*function)(Object *module, Object *arguments);
  int flags;
  const char *documentation;
} Method;

enum { METH_VARARGS = 1 };

Config *PYTHON(PyInitConfig_Create)(void);
int PYTHON(PyInitConfig_SetInt)(Config *, const char *name, int64_t value);
int PYTHON(PyInitConfig_SetStr)(Config *, const char *name, const char *value);
int PYTHON(PyInitConfig_SetStrList)(Config *, const char *name, size_t count, char *const *items);
int PYTHON(PyInitConfig_GetError)(Config *, const char **message);
int PYTHON(Py_InitializeFromInitConfig)(Config *);

Object *PYTHON(PyImport_AddModule)(const char *name);
Object *PYTHON(PyImport_ImportModule)(const char *name);
int PYTHON(PyModule_AddFunctions)(Object *module, const Method *methods);
Object *PYTHON(PyObject_CallMethod)(Object *, const char *name, const char *format, ...);
int PYTHON(PyArg_ParseTuple)(Object *arguments, const char *format, ...);
Object *PYTHON(Py_BuildValue)(const char *format, ...);
Object *PYTHON(PyBytes_FromStringAndSize)(const char *bytes, ssize_t length);
char *PYTHON(PyBytes_AsString)(Object *);
void PYTHON(Py_IncRef)(Object *);
void PYTHON(PyErr_Print)(void);

// Whether `_prepare` is running.
extern bool making_layer;

// Frees what either allocator gave.
void system_free(void *memory);

// Adds an archive's files to the file system. The null pointer stands for the standard library.
void mount_archive(const char *archive);
