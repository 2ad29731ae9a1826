// A read-only file system over archives, so that imports and `open` work as they do anywhere.
//
// archive.rs has the format. The standard library's archive is a passive data segment, which all
// calls share: only the files that a call opens are copied into its memory.
#include "python.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_BYTES = 1024, FIRST_DESCRIPTOR = 3, DESCRIPTORS = 64 };

static const char WORKING_FOLDER[] = "/tool";

typedef struct {
  uint32_t path_length, size, deflated_size;
} Header;

typedef struct {
  Header header;
  char *path;
  const char *archive;
  size_t offset;
} File;

typedef struct {
  char *bytes;
  off_t size, position;
} OpenFile;

// The paths under one folder are neighbours in `files`, since an archive is sorted.
typedef struct {
  size_t next, end, prefix_length;
  struct dirent *entry;
} Listing;

// zlib's `z_stream`.
typedef struct {
  const char *input;
  size_t input_left, input_used;
  char *output;
  size_t output_left;
  void *rest[9];
} Stream;

int PYTHON(inflateInit2_)(Stream *, int window_bits, const char *version, int stream_size);
int PYTHON(inflate)(Stream *, int flush);
int PYTHON(inflateEnd)(Stream *);

// The engine's linker makes this function, of one `memory.init`.
__attribute__((import_module("linker"), import_name("read_library"))) void
read_library(void *to, size_t offset, size_t length);

static File *files;
static size_t file_count;
static OpenFile open_files[DESCRIPTORS];

static int fail(int cause) {
  errno = cause;
  return -1;
}

static void *allocate(size_t size) {
  void *memory = calloc(1, size + 1);
  if (!memory) abort();
  return memory;
}

static void read_archive(const char *archive, void *to, size_t offset, size_t length) {
  if (archive) {
    memcpy(to, archive + offset, length);
  } else {
    read_library(to, offset, length);
  }
}

void mount_archive(const char *archive) {
  uint32_t count = 0;
  read_archive(archive, &count, 0, sizeof count);
  File *all = realloc(files, (file_count + count + 1) * sizeof *files);
  if (!all) abort();
  files = all;
  for (size_t offset = sizeof count; count > 0; count--) {
    Header header;
    read_archive(archive, &header, offset, sizeof header);
    offset += sizeof header;
    char *path = allocate(header.path_length);
    read_archive(archive, path, offset, header.path_length);
    offset += header.path_length;
    files[file_count++] = (File){header, path, archive, offset};
    offset += header.deflated_size;
  }
}

static char *contents(const File *file) {
  enum { RAW_DEFLATE = -15, FINISH = 4, STREAM_END = 1 };
  char *deflated = allocate(file->header.deflated_size);
  read_archive(file->archive, deflated, file->offset, file->header.deflated_size);
  char *bytes = allocate(file->header.size);
  Stream stream = {deflated, file->header.deflated_size, 0, bytes, file->header.size, {0}};
  if (inflateInit2_(&stream, RAW_DEFLATE, "1", sizeof stream)) abort();
  if (inflate(&stream, FINISH) != STREAM_END) abort();
  inflateEnd(&stream);
  system_free(deflated);
  return bytes;
}

// Makes a path absolute, with no `.`, `..` or empty part. Returns its length: the root's is 0.
static ssize_t normalise(const char *path, char normal[PATH_BYTES]) {
  size_t length = path[0] == '/' ? 0 : strlen(WORKING_FOLDER);
  if (length + strlen(path) + 1 >= PATH_BYTES) return fail(ENAMETOOLONG);
  memcpy(normal, WORKING_FOLDER, length);
  while (*path) {
    size_t part = strcspn(path, "/");
    if (part == 2 && path[0] == '.' && path[1] == '.') {
      while (length > 0 && normal[--length] != '/') continue;
    } else if (part > 1 || (part == 1 && path[0] != '.')) {
      normal[length++] = '/';
      memcpy(normal + length, path, part);
      length += part;
    }
    path += part + (path[part] == '/');
  }
  return (ssize_t)length;
}

// Whether a file is at the first `length` bytes of `path`, or in a folder that is.
static bool is_within(const File *file, const char *path, size_t length) {
  if (file->header.path_length < length) return false;
  char next = file->path[length];
  return (next == '/' || next == '\0') && memcmp(file->path, path, length) == 0;
}

// Finds the file at a path, or the first one in the folder at that path. `*length` tells which.
static const File *find(const char *path, size_t *length) {
  char normal[PATH_BYTES];
  ssize_t normal_length = normalise(path, normal);
  if (normal_length < 0) return NULL;
  *length = normal_length;
  for (size_t index = 0; index < file_count; index++) {
    if (is_within(&files[index], normal, *length)) return &files[index];
  }
  errno = ENOENT;
  return NULL;
}

static OpenFile *opened(int descriptor) {
  bool is_open =
      descriptor >= FIRST_DESCRIPTOR && descriptor < DESCRIPTORS && open_files[descriptor].bytes;
  return is_open ? &open_files[descriptor] : NULL;
}

int REPLACE(open)(const char *path, int flags, ...) {
  if (flags & (O_WRONLY | O_CREAT | O_TRUNC)) return fail(EROFS);
  size_t length = 0;
  const File *file = find(path, &length);
  if (!file) return -1;
  if (file->path[length]) return fail(EISDIR);
  for (int descriptor = FIRST_DESCRIPTOR; descriptor < DESCRIPTORS; descriptor++) {
    if (opened(descriptor)) continue;
    open_files[descriptor] = (OpenFile){contents(file), file->header.size, 0};
    return descriptor;
  }
  return fail(EMFILE);
}

int REPLACE(close)(int descriptor) {
  OpenFile *file = opened(descriptor);
  if (!file) return close(descriptor);
  system_free(file->bytes);
  file->bytes = NULL;
  return 0;
}

ssize_t REPLACE(read)(int descriptor, void *to, size_t length) {
  OpenFile *file = opened(descriptor);
  if (!file) return read(descriptor, to, length);
  if (file->position >= file->size) return 0;
  if (length > file->size - file->position) length = file->size - file->position;
  memcpy(to, file->bytes + file->position, length);
  file->position += length;
  return (ssize_t)length;
}

off_t REPLACE(lseek)(int descriptor, off_t offset, int whence) {
  OpenFile *file = opened(descriptor);
  if (!file) return fail(ESPIPE);
  off_t origin = whence == SEEK_END ? file->size : whence == SEEK_CUR ? file->position : 0;
  off_t position = 0;
  if (__builtin_add_overflow(origin, offset, &position) || position < 0) return fail(EINVAL);
  return file->position = position;
}

off_t REPLACE(__wasilibc_tell)(int descriptor) { return system_lseek(descriptor, 0, SEEK_CUR); }

int REPLACE(fstat)(int descriptor, struct stat *status) {
  OpenFile *file = opened(descriptor);
  if (!file) return fstat(descriptor, status);
  *status = (struct stat){.st_mode = S_IFREG | 0444, .st_nlink = 1, .st_size = file->size};
  return 0;
}

int REPLACE(stat)(const char *path, struct stat *status) {
  size_t length = 0;
  const File *file = find(path, &length);
  if (!file) return -1;
  bool is_folder = file->path[length];
  *status = (struct stat){
      .st_ino = (ino_t)(file - files) * PATH_BYTES + length,
      .st_mode = is_folder ? S_IFDIR | 0555 : S_IFREG | 0444,
      .st_nlink = 1,
      .st_size = is_folder ? 0 : file->header.size,
  };
  return 0;
}

int REPLACE(lstat)(const char *path, struct stat *status) { return system_stat(path, status); }

int REPLACE(access)(const char *path, int mode) {
  struct stat status;
  if (system_stat(path, &status)) return -1;
  return mode & W_OK ? fail(EROFS) : 0;
}

Listing *REPLACE(opendir)(const char *path) {
  size_t length = 0;
  const File *first = find(path, &length);
  if (!first) return NULL;
  if (!first->path[length]) {
    errno = ENOTDIR;
    return NULL;
  }
  size_t end = first - files;
  while (end < file_count && is_within(&files[end], first->path, length)) end++;
  Listing *listing = allocate(sizeof *listing);
  *listing = (Listing){first - files, end, length + 1, allocate(sizeof(struct dirent) + PATH_BYTES)};
  return listing;
}

struct dirent *REPLACE(readdir)(Listing *listing) {
  if (listing->next == listing->end) return NULL;
  const char *path = files[listing->next].path;
  const char *name = path + listing->prefix_length;
  size_t length = strcspn(name, "/");
  while (listing->next < listing->end &&
         is_within(&files[listing->next], path, listing->prefix_length + length)) {
    listing->next++;
  }
  listing->entry->d_type = name[length] ? DT_DIR : DT_REG;
  memcpy(listing->entry->d_name, name, length);
  listing->entry->d_name[length] = '\0';
  return listing->entry;
}

int REPLACE(closedir)(Listing *listing) {
  free(listing->entry);
  free(listing);
  return 0;
}

char *REPLACE(getcwd)(char *to, size_t size) {
  if (size >= sizeof WORKING_FOLDER) return memcpy(to, WORKING_FOLDER, sizeof WORKING_FOLDER);
  errno = ERANGE;
  return NULL;
}
