/* Lets through only single statements that read.
 *
 * Nothing rests on this alone: the engine imports no effect that writes, and its file system
 * refuses every write. The guard makes a mistake a clear error.
 */
#include <string.h>

#include "engine.h"

/* The pragmas that only report, whatever their argument. */
static const char *const REPORTS[] = {
    "table_list", "table_info",  "table_xinfo",      "index_list",
    "index_info", "index_xinfo", "foreign_key_list", "data_version",
};

static const char ONLY_READS[] =
    "only a query that reads is allowed: SELECT, WITH, VALUES, EXPLAIN, or a PRAGMA that describes "
    "tables, such as table_info";

static int authorize(void *unused, int action, const char *first, const char *second,
                     const char *schema, const char *view) {
  (void)unused, (void)second, (void)schema, (void)view;
  switch (action) {
  case SQLITE_SELECT:
  case SQLITE_READ:
  case SQLITE_FUNCTION:
  case SQLITE_RECURSIVE:
  /* Virtual tables compile such statements for themselves when they open. If the query is one,
   * prepare_query refuses it. */
  case SQLITE_INSERT:
  case SQLITE_UPDATE:
  case SQLITE_DELETE:
    return SQLITE_OK;
  case SQLITE_PRAGMA:
    for (size_t i = 0; i < sizeof REPORTS / sizeof *REPORTS; i++) {
      if (sqlite3_stricmp(first, REPORTS[i]) == 0) return SQLITE_OK;
    }
    return SQLITE_DENY;
  default:
    return SQLITE_DENY;
  }
}

sqlite3_stmt *prepare_query(sqlite3 *database, const char *sql, int bytes) {
  if (bytes >= 0 && strlen(sql) != (size_t)bytes) fail("the query has a NUL character");
  /* A pragma acts while it is compiled, so it must be refused before that. */
  sqlite3_set_authorizer(database, authorize, NULL);
  /* Otherwise a misspelt "column" would be taken for a string. */
  sqlite3_db_config(database, SQLITE_DBCONFIG_DQS_DML, 0, NULL);

  sqlite3_stmt *query;
  const char *rest;
  int status = sqlite3_prepare_v2(database, sql, -1, &query, &rest);
  if (status == SQLITE_AUTH) fail("%s", ONLY_READS);
  if (status != SQLITE_OK) fail("%s", sqlite3_errmsg(database));
  if (!query) fail("the query is empty");
  if (!sqlite3_stmt_readonly(query) || sqlite3_column_count(query) == 0) fail("%s", ONLY_READS);

  sqlite3_stmt *second;
  if (sqlite3_prepare_v2(database, rest, -1, &second, NULL) != SQLITE_OK || second) {
    fail("send one statement at a time");
  }
  return query;
}
