// Serves CPython's small objects from free lists. Its library is built without pymalloc, and the C
// library's allocator takes many more instructions.
#include "python.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

// A pool holds blocks of one size, which is a multiple of `STEP`. An arena is cut into pools.
enum { STEP = 8, LARGEST = 256, POOL_BYTES = 1 << 13, ARENA_BYTES = 1 << 18 };
// Pools lie in the first GiB.
enum { POOLS = (1 << 30) / POOL_BYTES };

typedef struct Block {
  struct Block *next;
} Block;

bool making_layer;

// By the size of their blocks in steps.
static Block *free_blocks[LARGEST / STEP + 1];
// For each pool's worth of addresses, the size of its blocks in steps, or 0 if it is no pool.
static uint8_t pool_steps[POOLS];
static char *arena_next, *arena_end;

static size_t steps_of(const void *memory) {
  size_t pool = (uintptr_t)memory / POOL_BYTES;
  return pool < POOLS ? pool_steps[pool] : 0;
}

// Takes a new pool, and returns one block of it.
__attribute__((noinline)) static void *refill(size_t steps) {
  if (arena_next == arena_end) {
    char *arena = aligned_alloc(POOL_BYTES, ARENA_BYTES);
    if (!arena) return NULL;
    arena_next = arena;
    arena_end = arena + ARENA_BYTES;
  }
  size_t size = steps * STEP;
  size_t number = (uintptr_t)arena_next / POOL_BYTES;
  if (number >= POOLS) return malloc(size);
  char *pool = arena_next;
  arena_next += POOL_BYTES;
  pool_steps[number] = steps;
  for (size_t index = POOL_BYTES / size - 1; index > 0; index--) {
    Block *block = (Block *)(pool + index * size);
    block->next = free_blocks[steps];
    free_blocks[steps] = block;
  }
  return pool;
}

void *REPLACE(malloc)(size_t size) {
  if (size == 0 || size > LARGEST) return malloc(size ? size : 1);
  size_t steps = (size + STEP - 1) / STEP;
  Block *block = free_blocks[steps];
  if (!block) return refill(steps);
  free_blocks[steps] = block->next;
  return block;
}

void REPLACE(free)(void *memory) {
  size_t steps = steps_of(memory);
  if (steps == 0) {
    // What was freed would otherwise become part of the layer.
    if (making_layer && memory) explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
    return;
  }
  Block *block = memory;
  block->next = free_blocks[steps];
  free_blocks[steps] = block;
}

void *REPLACE(calloc)(size_t count, size_t size) {
  size_t total = 0;
  if (__builtin_mul_overflow(count, size, &total)) return NULL;
  void *memory = system_malloc(total);
  return memory ? memset(memory, 0, total) : NULL;
}

void *REPLACE(realloc)(void *memory, size_t size) {
  if (!memory) return system_malloc(size);
  size_t had = steps_of(memory) * STEP;
  if (had == 0 && !making_layer) return realloc(memory, size);
  if (size <= had) return memory;
  if (had == 0) had = malloc_usable_size(memory);
  void *moved = system_malloc(size);
  if (!moved) return NULL;
  memcpy(moved, memory, had < size ? had : size);
  system_free(memory);
  return moved;
}

// Each is one instruction, where the C library's own are loops.
void *memcpy(void *to, const void *from, size_t size) { return __builtin_memcpy(to, from, size); }

void *memset(void *to, int byte, size_t size) { return __builtin_memset(to, byte, size); }
