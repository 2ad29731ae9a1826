/* Shares the sandbox's one memory between the component and the shim.
 *
 * The component has the bottom, and is told that there is no more, since some garbage collectors
 * take all that they see. The shim has the top, and moves up when the component grows.
 */
#include "shim.h"

enum { PAGE_BYTES = 1 << 16, MOST_PAGES = 1 << 16 };

/* Copies the shim's `length` bytes to `to`, and makes that its base. */
void IMPORT(linker, move)(address to, uint32_t length);
void IMPORT(linker, clear)(address from, uint32_t length);

extern char __heap_base;

static char *heap_top = &__heap_base;
static char *heap_end = &__heap_base;
/* The pages between the component and the shim. */
static uint32_t spare_pages;

static uint32_t shim_pages(void) {
  return __builtin_wasm_memory_size(0) - linker_base() / PAGE_BYTES;
}

/* Stands for the component's `memory.size`. */
uint32_t EXPORT(memory_size)(void) { return linker_base() / PAGE_BYTES - spare_pages; }

/* Stands for the component's `memory.grow`. */
uint32_t EXPORT(memory_grow)(uint32_t pages) {
  uint32_t before = memory_size();
  if (pages > spare_pages) {
    /* A step of at least a quarter of the shim keeps the copying in proportion to the growth. */
    uint32_t length = shim_pages();
    uint32_t step = pages - spare_pages > length / 4 ? pages - spare_pages : length / 4;
    if (step >= MOST_PAGES || __builtin_wasm_memory_grow(0, step) == SIZE_MAX) return UINT32_MAX;
    address old = linker_base();
    linker_move(old + step * PAGE_BYTES, length * PAGE_BYTES);
    linker_clear(old, (step < length ? step : length) * PAGE_BYTES);
    spare_pages += step;
  }
  spare_pages -= pages;
  return before;
}

address address_of(const void *pointer) { return linker_base() + (uintptr_t)pointer; }

static void make_room(uint32_t length) {
  uint64_t pages = ((uint64_t)(uintptr_t)heap_top + length + PAGE_BYTES - 1) / PAGE_BYTES;
  if (pages > shim_pages() && __builtin_wasm_memory_grow(0, pages - shim_pages()) == SIZE_MAX) {
    fail("out of memory", LITERAL(""));
  }
  heap_end = (char *)(uintptr_t)(shim_pages() * PAGE_BYTES);
}

char *extend(uint32_t length) {
  char *start = heap_top;
  if (length > (uint32_t)(heap_end - start)) make_room(length);
  heap_top = start + length;
  return start;
}

void *allocate(uint32_t length) {
  uint32_t padding = -(uintptr_t)heap_top % sizeof(uint64_t);
  return extend(padding + length) + padding;
}

void release(char *mark) { heap_top = mark; }
