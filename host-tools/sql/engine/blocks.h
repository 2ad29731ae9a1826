/* The bytes of the database file that a collection holds. src/layout.rs defines the layout. */
#ifndef BLOCKS_H
#define BLOCKS_H

#include <stdint.h>

enum { BLOCK_BYTES = 64 << 10 };

/* Starts to read a collection, and returns the size of its file. */
uint32_t blocks_open(const char *collection);

/* A block that lies within the file. It stays valid until the next call. */
const unsigned char *blocks_get(uint32_t number);

/* How many reads have been out of order, or have gone back for what the cache had dropped. */
uint32_t blocks_jumps(void);

#endif
