// Stands in for what CPython links to and a tool does not have: threads, sockets and writable files.
#include "python.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

// Every parameter below is 32 bits wide, so only their number matters.
#define TAKES_0 void
#define TAKES_1 int a
#define TAKES_2 TAKES_1, int b
#define TAKES_3 TAKES_2, int c
#define TAKES_4 TAKES_3, int d
#define TAKES_5 TAKES_4, int e
#define TAKES_6 TAKES_5, int f
#define TAKES_7 TAKES_6, int g

#define RETURNS(value, name, count)                                                                \
  int REPLACE(name)(TAKES_##count) { return value; }
#define FAILS(cause, value, name, count) RETURNS((errno = (cause), value), name, count)

// There is one thread, so every lock is free and nobody else can signal.
RETURNS(1, pthread_self, 0)
RETURNS(ENOTSUP, pthread_create, 4)
RETURNS(ESRCH, pthread_detach, 1)
RETURNS(ESRCH, pthread_join, 2)
RETURNS(0, pthread_attr_init, 1)
RETURNS(0, pthread_attr_destroy, 1)
RETURNS(0, pthread_attr_setstacksize, 2)
RETURNS(0, pthread_getattr_np, 2)
RETURNS(0, pthread_mutex_init, 2)
RETURNS(0, pthread_mutex_destroy, 1)
RETURNS(0, pthread_mutex_lock, 1)
RETURNS(0, pthread_mutex_trylock, 1)
RETURNS(0, pthread_mutex_unlock, 1)
RETURNS(0, pthread_condattr_init, 1)
RETURNS(0, pthread_condattr_setclock, 2)
RETURNS(0, pthread_cond_init, 2)
RETURNS(0, pthread_cond_destroy, 1)
RETURNS(0, pthread_cond_signal, 1)
RETURNS(ETIMEDOUT, pthread_cond_timedwait, 3)
RETURNS(0, pthread_key_delete, 1)

void REPLACE(__wasi_init_tp)(void) {}

int REPLACE(pthread_cond_wait)(TAKES_2) {
  (void)fputs("it waits for another thread, and a tool has only one", stderr);
  _exit(1);
}

// With the stack's true bounds, CPython raises RecursionError before it runs off the end.
enum { GUARD_BYTES = 1 << 12 };

int REPLACE(pthread_attr_getguardsize)(const void *attributes, size_t *size) {
  *size = GUARD_BYTES;
  return 0;
}

int REPLACE(pthread_attr_getstack)(const void *attributes, void **bottom, size_t *size) {
  *bottom = NULL;
  *size = STACK_BYTES;
  return 0;
}

enum { KEYS = 32 };
static void *values[KEYS];
static unsigned key_count;

int REPLACE(pthread_key_create)(unsigned *key, void (*destructor)(void *)) {
  if (key_count == KEYS) return EAGAIN;
  *key = key_count++;
  return 0;
}

void *REPLACE(pthread_getspecific)(unsigned key) { return values[key]; }

int REPLACE(pthread_setspecific)(unsigned key, void *value) {
  values[key] = value;
  return 0;
}

// No socket can be made, and no name resolved.
int h_errno;
enum { EAI_SYSTEM = -11 };

FAILS(ENOTSUP, -1, socket, 3)
FAILS(ENOTSUP, -1, bind, 3)
FAILS(ENOTSUP, -1, connect, 3)
FAILS(ENOTSUP, -1, listen, 2)
FAILS(ENOTSUP, -1, getpeername, 3)
FAILS(ENOTSUP, -1, getsockname, 3)
FAILS(ENOTSUP, -1, setsockopt, 5)
FAILS(ENOTSUP, -1, recvfrom, 6)
FAILS(ENOTSUP, -1, sendto, 6)
FAILS(ENOTSUP, -1, gethostname, 2)
FAILS(ENOTSUP, EAI_SYSTEM, getaddrinfo, 4)
FAILS(ENOTSUP, EAI_SYSTEM, getnameinfo, 7)
RETURNS(0, gethostbyaddr, 3)
RETURNS(0, gethostbyname, 1)
RETURNS(0, getprotobyname, 1)
RETURNS(0, getservbyname, 2)
RETURNS(0, getservbyport, 2)

void REPLACE(freeaddrinfo)(TAKES_1) {}

const char *REPLACE(gai_strerror)(TAKES_1) { return "a tool has no sockets"; }

const char *REPLACE(hstrerror)(TAKES_1) { return "a tool has no sockets"; }

const char *REPLACE(inet_ntoa)(uint32_t address) {
  static char text[sizeof "255.255.255.255"];
  const unsigned char *part = (const unsigned char *)&address;
  (void)snprintf(text, sizeof text, "%u.%u.%u.%u", part[0], part[1], part[2], part[3]);
  return text;
}

// No library can be loaded.
RETURNS(0, dlopen, 2)
RETURNS(0, dlsym, 2)

const char *REPLACE(dlerror)(void) { return "native code cannot run in the sandbox"; }

// Files cannot be changed, and there are no links. CPython uses `fopen` only to look for settings.
FAILS(EROFS, -1, mkdir, 2)
FAILS(EROFS, -1, rmdir, 1)
FAILS(EROFS, -1, unlink, 1)
FAILS(EROFS, -1, rename, 2)
FAILS(EROFS, -1, link, 2)
FAILS(EROFS, -1, symlink, 2)
FAILS(ENOTSUP, -1, chdir, 1)
FAILS(EINVAL, -1, readlink, 3)
FAILS(ENOTSUP, 0, realpath, 2)
FAILS(ENOENT, 0, fopen, 2)
