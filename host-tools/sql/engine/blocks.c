/* Reads a database's blocks from its collection in few effects, through a cache of bounded size.
 *
 * Each effect is a record in the log, and its answer must be hashed. So a lookup should read little,
 * and a scan should read seldom. A query gets one block at a time until it reads in order, or, in a
 * database that fits in the cache, until it has read a few. Then it gets all that an answer holds.
 */
#include "blocks.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

#define IMPORT(name) __attribute__((import_module("anchorite"), import_name(#name))) int32_t name
IMPORT(store_scan)(const char *, size_t, const char *, size_t, const char *, size_t);
IMPORT(answer_read)(void *, size_t);

enum {
  VERSION = 1,
  MAX_BLOCKS = (1 << 30) / BLOCK_BYTES,
  /* These come with the header. They hold the schema and the root of each table. */
  FIRST_BLOCKS = 4,
  /* Enough to descend an index and its table. */
  SINGLE_READS = 4,
  /* What one answer holds. */
  WINDOW_BLOCKS = 30,
  CACHE_BLOCKS = 512,
  /* A read that skips fewer blocks than this is still in order. */
  GAP_BLOCKS = 4,
  /* To read a whole window again counts as this many jumps. */
  REPEAT_JUMPS = 8,
  KEY_BYTES = 16,
};

static const char HEADER_KEY[] = "sqlite";

typedef struct {
  const unsigned char *bytes;
  size_t length;
} Bytes;

typedef struct {
  unsigned char *bytes;
  uint32_t block;
  /* Whether it was used since eviction last passed it, as in the clock algorithm. */
  bool is_recent;
} Slot;

static const char *collection;
static uint32_t file_bytes;
static uint32_t block_count;
/* The slot of each block that is cached. */
static Slot **slots;
static uint32_t jumps;
static bool was_cached[MAX_BLOCKS];
static Slot cache[CACHE_BLOCKS];

_Noreturn static void fail_damaged(void) {
  fail("the database in \"%s\" is damaged; import it again", collection);
}

static void block_key(char key[KEY_BYTES], uint32_t number) {
  sqlite3_snprintf(KEY_BYTES, key, "%s/%08u", HEADER_KEY, number);
}

/* Takes the next field from a scan's answer. */
static Bytes take(Bytes *answer) {
  uint32_t length;
  if (answer->length < sizeof length) fail_damaged();
  memcpy(&length, answer->bytes, sizeof length);
  if (answer->length - sizeof length < length) fail_damaged();
  Bytes field = {answer->bytes + sizeof length, length};
  answer->bytes += sizeof length + length;
  answer->length -= sizeof length + length;
  return field;
}

static bool equals(Bytes field, const char *text) {
  return field.length == strlen(text) && memcmp(field.bytes, text, field.length) == 0;
}

/* The keys and values from the key `from` up to the block `end`, or as many as one answer holds. */
static Bytes scan(const char *from, uint32_t end) {
  static unsigned char *buffer;
  static size_t room;
  char before[KEY_BYTES];
  block_key(before, end);
  int32_t status =
      store_scan(collection, strlen(collection), from, strlen(from), before, strlen(before));
  if (status == -1) fail("there is no collection \"%s\"", collection);
  size_t length = (size_t)answer_read(buffer, 0);
  if (length >= room) {
    free(buffer);
    room = length + 1;
    buffer = resize(NULL, room);
  }
  answer_read(buffer, length);
  if (status < 0) fail("cannot read \"%s\": %.*s", collection, (int)length, buffer);
  Bytes answer = {buffer, length};
  take(&answer);
  return answer;
}

static bool fits_in_cache(void) { return block_count <= CACHE_BLOCKS; }

/* What the cache does not take is left for sorting. A long scan has need of that, and none of the
 * cache. */
static size_t slots_to_use(void) {
  bool is_long_scan = block_count > CACHE_BLOCKS / 2 && jumps < SINGLE_READS;
  if (is_long_scan) return 2 * WINDOW_BLOCKS + FIRST_BLOCKS;
  return fits_in_cache() ? CACHE_BLOCKS : CACHE_BLOCKS / 2;
}

static Slot *free_slot(void) {
  static size_t hand;
  size_t count = slots_to_use();
  for (;; hand++) {
    Slot *slot = &cache[hand % count];
    if (slot->is_recent) {
      slot->is_recent = false;
      continue;
    }
    if (slot->bytes) {
      slots[slot->block] = NULL;
    } else {
      slot->bytes = resize(NULL, BLOCK_BYTES);
    }
    hand++;
    return slot;
  }
}

/* Caches the blocks of an answer, which must begin with block `number` and leave none out. */
static void keep(Bytes answer, uint32_t number) {
  for (; answer.length > 0; number++) {
    char key[KEY_BYTES];
    block_key(key, number);
    if (number >= block_count || !equals(take(&answer), key)) fail_damaged();
    Bytes value = take(&answer);
    uint32_t left = file_bytes - number * BLOCK_BYTES;
    if (value.length != (left < BLOCK_BYTES ? left : BLOCK_BYTES)) fail_damaged();
    Slot *slot = slots[number] ? slots[number] : free_slot();
    memcpy(slot->bytes, value.bytes, value.length);
    slot->block = number;
    slot->is_recent = true;
    slots[number] = slot;
    was_cached[number] = true;
  }
}

static bool follows(uint32_t number, uint32_t end) {
  return number >= end && number - end < GAP_BLOCKS;
}

/* Reads a block that is not cached, with its neighbours if they are likely to be wanted. */
static void fetch(uint32_t number) {
  static uint32_t last_end = MAX_BLOCKS;
  /* A scan leaves its way now and then, for an inner page of the tree. */
  static uint32_t scan_end = MAX_BLOCKS;
  bool is_in_order = follows(number, last_end) || follows(number, scan_end);
  bool wants_all = fits_in_cache() && jumps >= SINGLE_READS;
  uint32_t first = number;
  uint32_t end = number + 1;
  if (is_in_order || wants_all) {
    while (end < block_count && end - first < WINDOW_BLOCKS && !slots[end]) end++;
    scan_end = end;
    if (was_cached[number]) jumps += REPEAT_JUMPS;
  } else {
    jumps++;
  }
  while (wants_all && first > 0 && end - first < WINDOW_BLOCKS && !slots[first - 1]) first--;
  char from[KEY_BYTES];
  block_key(from, first);
  keep(scan(from, end), first);
  last_end = end;
}

/* Takes `prefix` and the decimal number after it from the start of a text. */
static bool take_number(Bytes *text, const char *prefix, uint64_t *number) {
  size_t at = strlen(prefix);
  if (text->length <= at || memcmp(text->bytes, prefix, at) != 0) return false;
  for (*number = 0; at < text->length && *number <= UINT32_MAX; at++) {
    unsigned digit = text->bytes[at] - (unsigned)'0';
    if (digit > 9) break;
    *number = *number * 10 + digit;
  }
  text->bytes += at;
  text->length -= at;
  return true;
}

uint32_t blocks_open(const char *name) {
  collection = name;
  Bytes answer = scan(HEADER_KEY, FIRST_BLOCKS);
  Bytes header = {NULL, 0};
  if (answer.length > 0 && equals(take(&answer), HEADER_KEY)) header = take(&answer);
  uint64_t version;
  uint64_t bytes;
  if (!take_number(&header, "{\"format\":\"sqlite\",\"version\":", &version)) {
    fail("\"%s\" holds no database; `anchorite data import %s FILE --table NAME` makes one", name,
         name);
  }
  if (version != VERSION) {
    fail("the database in \"%s\" has layout version %llu, and this tool reads version %d; add the "
         "tool again with a newer anchorite",
         name, version, VERSION);
  }
  if (!take_number(&header, ",\"bytes\":", &bytes)) fail_damaged();
  if (bytes == 0 || bytes > (uint64_t)MAX_BLOCKS * BLOCK_BYTES) fail_damaged();
  file_bytes = (uint32_t)bytes;
  block_count = (file_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
  slots = resize(NULL, block_count * sizeof(Slot *));
  memset(slots, 0, block_count * sizeof(Slot *));
  keep(answer, 0);
  return file_bytes;
}

const unsigned char *blocks_get(uint32_t number) {
  if (!slots[number]) fetch(number);
  Slot *slot = slots[number];
  if (!slot) fail_damaged();
  slot->is_recent = true;
  return slot->bytes;
}

uint32_t blocks_jumps(void) { return jumps; }
