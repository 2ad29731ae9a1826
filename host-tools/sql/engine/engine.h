/* What the parts of the SQL engine give one another. Every call has fresh memory, so little is
 * freed. */
#ifndef ENGINE_H
#define ENGINE_H

#include <stddef.h>

#include "sqlite3.h"

/* Ends the call with a message, in the format of sqlite3_mprintf. */
_Noreturn void fail(const char *format, ...);
/* As realloc, but ends the call if there is no memory. */
void *resize(void *memory, size_t bytes);

/* Opens the database that a collection holds, for reading. */
sqlite3 *open_collection(const char *collection);

/* Lets queries make so many more reads that are out of order. Past that, they are interrupted. */
void allow_jumps(unsigned count);
/* Has `sql`, which prepare_query has accepted, scan its main table from now on, if it can. */
void prefer_scan(sqlite3 *database, const char *sql);

/* Compiles `sql`, and ends the call unless it is one statement that only reads. */
sqlite3_stmt *prepare_query(sqlite3 *database, const char *sql, int bytes);

/* Runs a query, and returns its result as JSON, or NULL if it was interrupted. */
sqlite3_str *run_query(sqlite3_stmt *query, int max_rows);

#endif
