/* Turns a query that jumps about a large table into one that reads the table in order.
 *
 * SQLite's planner takes a jump from an index to its row for cheap, as it is on a disk. Here each
 * jump beyond the cache is an effect, and thousands of them cost more than the whole table does.
 */
#include <string.h>

#include "engine.h"

/* Compiles `format` with its one argument. What fails to compile is NULL, and has no rows. */
static sqlite3_stmt *compile(sqlite3 *database, const char *format, const char *argument) {
  sqlite3_stmt *statement;
  sqlite3_prepare_v2(database, sqlite3_mprintf(format, argument), -1, &statement, NULL);
  return statement;
}

/* What a plan says of its next loop, such as "SEARCH t USING INDEX i (a=?)", or NULL. */
static const char *next_loop(sqlite3_stmt *plan) {
  while (sqlite3_step(plan) == SQLITE_ROW) {
    const char *step = (const char *)sqlite3_column_text(plan, 3);
    if (step && (strncmp(step, "SEARCH ", 7) == 0 || strncmp(step, "SCAN ", 5) == 0)) return step;
  }
  return NULL;
}

/* The longest table whose rows `sql` reaches through an index, or NULL. */
static const char *table_behind_index(sqlite3 *database, const char *sql) {
  const char *longest = NULL;
  sqlite3_int64 most_rows = 0;
  sqlite3_stmt *plan = compile(database, "EXPLAIN QUERY PLAN %s", sql);
  for (const char *loop; (loop = next_loop(plan));) {
    sqlite3_stmt *index = compile(database,
                                  "SELECT tbl_name FROM sqlite_schema WHERE type = 'index'"
                                  " AND instr(%Q || ' ', ' USING INDEX ' || name || ' ')",
                                  loop);
    if (sqlite3_step(index) == SQLITE_ROW) {
      const char *table = sqlite3_mprintf("%s", sqlite3_column_text(index, 0));
      sqlite3_stmt *rows = compile(database, "SELECT max(rowid) FROM \"%w\"", table);
      if (sqlite3_step(rows) == SQLITE_ROW && sqlite3_column_int64(rows, 0) > most_rows) {
        most_rows = sqlite3_column_int64(rows, 0);
        longest = table;
      }
      sqlite3_finalize(rows);
    }
    sqlite3_finalize(index);
  }
  sqlite3_finalize(plan);
  return longest;
}

void prefer_scan(sqlite3 *database, const char *sql) {
  const char *table = table_behind_index(database, sql);
  if (!table) return;
  /* A temporary view hides the table of the same name. prepare_query brings the guard back. */
  sqlite3_set_authorizer(database, NULL, NULL);
  const char *hide = "CREATE TEMP VIEW \"%w\" AS SELECT * FROM main.\"%w\" NOT INDEXED";
  sqlite3_exec(database, sqlite3_mprintf(hide, table, table), NULL, NULL, NULL);

  /* A scan in an inner loop would be worse than the jumps, and a view has no rowid. */
  sqlite3_stmt *plan = compile(database, "EXPLAIN QUERY PLAN %s", sql);
  const char *outermost = next_loop(plan);
  int is_better = outermost && strcmp(outermost, sqlite3_mprintf("SCAN main.%s", table)) == 0;
  sqlite3_finalize(plan);
  if (is_better) return;
  sqlite3_exec(database, sqlite3_mprintf("DROP VIEW temp.\"%w\"", table), NULL, NULL, NULL);
}
