/* SQLite's operating system: one file that never changes, a clock and random bytes. */
#include <string.h>
#include <time.h>
#include <wasi/api.h>

#include "blocks.h"
#include "engine.h"

static sqlite3 *database;
static uint32_t file_bytes;
static uint32_t jumps_allowed;

static int file_read(sqlite3_file *file, void *buffer, int length, sqlite3_int64 offset) {
  unsigned char *place = buffer;
  while (length > 0 && offset < file_bytes) {
    int within = (int)(offset % BLOCK_BYTES);
    int part = length < BLOCK_BYTES - within ? length : BLOCK_BYTES - within;
    if (part > file_bytes - offset) part = (int)(file_bytes - offset);
    memcpy(place, blocks_get((uint32_t)(offset / BLOCK_BYTES)) + within, (size_t)part);
    place += part;
    offset += part;
    length -= part;
  }
  if (blocks_jumps() > jumps_allowed) sqlite3_interrupt(database);
  memset(place, 0, (size_t)length);
  return length == 0 ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int file_size(sqlite3_file *file, sqlite3_int64 *size) {
  *size = file_bytes;
  return SQLITE_OK;
}

static int file_write(sqlite3_file *file, const void *buffer, int length, sqlite3_int64 offset) {
  return SQLITE_READONLY;
}

static int file_truncate(sqlite3_file *file, sqlite3_int64 size) { return SQLITE_READONLY; }
static int file_close(sqlite3_file *file) { return SQLITE_OK; }
static int do_nothing(sqlite3_file *file, int level) { return SQLITE_OK; }
static int file_control(sqlite3_file *file, int request, void *value) { return SQLITE_NOTFOUND; }

/* A call reads the store as it was at one moment, so SQLite needs no lock and no journal. */
static int characteristics(sqlite3_file *file) { return SQLITE_IOCAP_IMMUTABLE; }

static const sqlite3_io_methods METHODS = {
    .iVersion = 1,
    .xClose = file_close,
    .xRead = file_read,
    .xWrite = file_write,
    .xTruncate = file_truncate,
    .xSync = do_nothing,
    .xFileSize = file_size,
    .xLock = do_nothing,
    .xUnlock = do_nothing,
    .xFileControl = file_control,
    .xDeviceCharacteristics = characteristics,
};

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *given) {
  file->pMethods = NULL;
  if (!(flags & SQLITE_OPEN_MAIN_DB) || file_bytes != 0) return SQLITE_CANTOPEN;
  file_bytes = blocks_open(name);
  file->pMethods = &METHODS;
  if (given) *given = SQLITE_OPEN_READONLY;
  return SQLITE_OK;
}

static int find_file(sqlite3_vfs *vfs, const char *name, int flags, int *exists) {
  *exists = 0;
  return SQLITE_OK;
}

static int full_name(sqlite3_vfs *vfs, const char *name, int room, char *full) {
  sqlite3_snprintf(room, full, "%s", name);
  return SQLITE_OK;
}

static int random_bytes(sqlite3_vfs *vfs, int length, char *bytes) {
  if (__wasi_random_get((uint8_t *)bytes, (size_t)length) != 0) fail("there are no random bytes");
  return length;
}

static int julian_millis(sqlite3_vfs *vfs, sqlite3_int64 *millis) {
  const sqlite3_int64 UNIX_EPOCH = 210866760000000;
  struct timespec now;
  if (clock_gettime(CLOCK_REALTIME, &now) != 0) return SQLITE_ERROR;
  *millis = UNIX_EPOCH + now.tv_sec * 1000 + now.tv_nsec / 1000000;
  return SQLITE_OK;
}

int sqlite3_os_init(void) {
  static sqlite3_vfs vfs = {
      .iVersion = 2,
      .szOsFile = sizeof(sqlite3_file),
      .mxPathname = 128,
      .zName = "collection",
      .xOpen = open_file,
      .xAccess = find_file,
      .xFullPathname = full_name,
      .xRandomness = random_bytes,
      .xCurrentTimeInt64 = julian_millis,
  };
  return sqlite3_vfs_register(&vfs, 1);
}

int sqlite3_os_end(void) { return SQLITE_OK; }

sqlite3 *open_collection(const char *collection) {
  if (sqlite3_open_v2(collection, &database, SQLITE_OPEN_READONLY, NULL) != SQLITE_OK) {
    fail("cannot open the database in \"%s\": %s", collection, sqlite3_errmsg(database));
  }
  /* A join goes back to its inner table's pages, and would otherwise copy one for each row. */
  sqlite3_exec(database, "PRAGMA cache_size = -6144", NULL, NULL, NULL);
  return database;
}

void allow_jumps(unsigned count) { jumps_allowed += count; }
