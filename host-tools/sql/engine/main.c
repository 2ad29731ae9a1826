/* The engine's two entry points: `_prepare` keeps a tool's settings, and `_start` serves a call.
 *
 * The settings are JSON, which SQLite itself parses:
 *   {"collection", "sql", "place", "max_rows", "parameters": [{"name", "type", "default"}],
 *    "bound": [{"name", "type", "binding"}]}
 * Without "sql", the call's arguments bring "sql", "parameters" and "max_rows".
 */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine.h"

#define EXPORT(name) __attribute__((export_name(#name))) void name(void)

/* A query may read so many blocks out of order before a scan is tried, and so many after that. */
enum { FIRST_JUMPS = 128, FURTHER_JUMPS = 4096 };

typedef struct {
  char *arguments;
  const char *sql;
  /* Its length if the agent sent it, or else -1. */
  int sql_bytes;
  int max_rows;
} Call;

/* A parameter whose value is one of the cell's bindings. */
typedef struct {
  const char *parameter;
  const char *binding;
  const char *variable;
  int is_integer;
  /* Each call fills this in. */
  const char *value;
} Bound;

/* What `_prepare` leaves for every call. */
static struct {
  const char *json;
  const char *collection;
  const char *sql;
  /* The file and line of the statement, with which every message begins. */
  const char *place;
  int max_rows;
  Bound *bound;
  int bound_count;
} settings;

/* Each declared parameter's name, and its value: the argument or else the default, in the declared
 * type, since JSON does not tell 5 from 5.0. */
static const char NAMED_VALUES[] =
    "SELECT ':' || name, CASE type WHEN 'integer' THEN CAST(given AS INTEGER)"
    "                              WHEN 'real' THEN CAST(given AS REAL) ELSE given END"
    " FROM (SELECT value ->> 'name' AS name, value ->> 'type' AS type,"
    "              coalesce(?2 ->> (value ->> 'name'), value ->> 'default') AS given"
    "       FROM json_each(?1, '$.parameters'))";

static void write_all(int stream, const char *bytes, size_t length) {
  /* The sandbox never makes a partial write. */
  if (write(stream, bytes, length) < 0) _Exit(1);
}

void fail(const char *format, ...) {
  char message[2048];
  va_list values;
  va_start(values, format);
  sqlite3_vsnprintf(sizeof message, message, format, values);
  va_end(values);
  if (settings.place) write_all(STDERR_FILENO, settings.place, strlen(settings.place));
  write_all(STDERR_FILENO, message, strlen(message));
  _Exit(1);
}

void *resize(void *memory, size_t bytes) {
  void *resized = realloc(memory, bytes);
  if (!resized) fail("out of memory");
  return resized;
}

static char *read_input(void) {
  size_t room = 4096;
  size_t length = 0;
  char *text = resize(NULL, room);
  for (ssize_t got; (got = read(STDIN_FILENO, text + length, room - length - 1)) > 0;) {
    length += (size_t)got;
    if (length + 1 == room) text = resize(text, room *= 2);
  }
  text[length] = '\0';
  return text;
}

static void check(sqlite3 *database, int status) {
  if (status != SQLITE_OK) fail("%s", sqlite3_errmsg(database));
}

/* Prepares one of the engine's own statements, which read the JSON texts ?1 and ?2. */
static sqlite3_stmt *parse(const char *sql, const char *first, const char *second) {
  static sqlite3 *parser;
  if (!parser && sqlite3_open(":memory:", &parser) != SQLITE_OK) fail("out of memory");
  sqlite3_stmt *statement;
  check(parser, sqlite3_prepare_v2(parser, sql, -1, &statement, NULL));
  check(parser, sqlite3_bind_text(statement, 1, first, -1, SQLITE_STATIC));
  if (second) check(parser, sqlite3_bind_text(statement, 2, second, -1, SQLITE_STATIC));
  return statement;
}

static int next_row(sqlite3_stmt *statement) {
  int status = sqlite3_step(statement);
  if (status == SQLITE_ROW) return 1;
  if (status != SQLITE_DONE) check(sqlite3_db_handle(statement), status);
  return 0;
}

static const char *text_at(sqlite3_stmt *row, int column) {
  return (const char *)sqlite3_column_text(row, column);
}

/* Binds the second column of `row` to the parameter at `index`. */
static void bind(sqlite3_stmt *query, int index, sqlite3_stmt *row) {
  check(sqlite3_db_handle(query), sqlite3_bind_value(query, index, sqlite3_column_value(row, 1)));
}

static void bind_declared(sqlite3_stmt *query, const char *arguments) {
  sqlite3_stmt *values = parse(NAMED_VALUES, settings.json, arguments);
  while (next_row(values)) {
    bind(query, sqlite3_bind_parameter_index(query, text_at(values, 0)), values);
  }
  for (int i = 0; i < settings.bound_count; i++) {
    const Bound *bound = &settings.bound[i];
    int index = sqlite3_bind_parameter_index(query, bound->parameter);
    check(sqlite3_db_handle(query),
          bound->is_integer ? sqlite3_bind_int64(query, index, strtoll(bound->value, NULL, 10))
                            : sqlite3_bind_text(query, index, bound->value, -1, SQLITE_STATIC));
  }
}

static void bind_given(sqlite3_stmt *query, const char *arguments) {
  sqlite3_stmt *values =
      parse("SELECT key, value FROM json_each(?1, '$.parameters')", arguments, NULL);
  int wanted = sqlite3_bind_parameter_count(query);
  int count = 0;
  while (next_row(values)) {
    if (++count <= wanted) bind(query, count, values);
  }
  /* SQLite would take a parameter that has no value for NULL. */
  if (count != wanted) fail("the query takes %d parameters, and %d were given", wanted, count);
}

static void keep_bound_parameters(void) {
  sqlite3_stmt *row = parse("SELECT value ->> 'name', value ->> 'binding', value ->> 'type' IS"
                            " 'integer', upper(value ->> 'binding') FROM json_each(?1, '$.bound')",
                            settings.json, NULL);
  while (next_row(row)) {
    settings.bound = resize(settings.bound, (size_t)(settings.bound_count + 1) * sizeof(Bound));
    settings.bound[settings.bound_count++] = (Bound){
        .parameter = sqlite3_mprintf(":%s", text_at(row, 0)),
        .binding = sqlite3_mprintf("%s", text_at(row, 1)),
        .is_integer = sqlite3_column_int(row, 2),
        .variable = sqlite3_mprintf("ANCHORITE_BINDING_%s", text_at(row, 3)),
    };
  }
  sqlite3_finalize(row);
}

/* Whether `text` is the one spelling of its integer. "007" and "7x" are other subjects than "7". */
static int is_plain_integer(const char *text) {
  char plain[24];
  sqlite3_snprintf(sizeof plain, plain, "%lld", strtoll(text, NULL, 10));
  return strcmp(plain, text) == 0;
}

/* The C library keeps the variables that it first finds, so `_prepare` must ask for none. */
static void read_bindings(void) {
  for (int i = 0; i < settings.bound_count; i++) {
    Bound *bound = &settings.bound[i];
    bound->value = getenv(bound->variable);
    if (!bound->value) fail("the query needs a cell with the binding %s", bound->binding);
    if (bound->is_integer && !is_plain_integer(bound->value)) {
      fail("the binding %s must be an integer, with no + or leading zero", bound->binding);
    }
  }
}

static Call read_call(void) {
  Call call = {read_input(), settings.sql, -1, settings.max_rows};
  if (call.sql) return call;
  sqlite3_stmt *given = parse("SELECT ?1 ->> 'sql', ?1 ->> 'max_rows'", call.arguments, NULL);
  if (!next_row(given) || !text_at(given, 0)) fail("the argument \"sql\" is missing");
  call.sql = text_at(given, 0);
  call.sql_bytes = sqlite3_column_bytes(given, 0);
  if (sqlite3_column_int(given, 1) > 0) call.max_rows = sqlite3_column_int(given, 1);
  return call;
}

/* The result, or NULL if the query has made more jumps than it is allowed. */
static sqlite3_str *attempt(sqlite3 *database, const Call *call) {
  sqlite3_stmt *query = prepare_query(database, call->sql, call->sql_bytes);
  (settings.sql ? bind_declared : bind_given)(query, call->arguments);
  sqlite3_str *result = run_query(query, call->max_rows);
  sqlite3_finalize(query);
  return result;
}

EXPORT(_prepare) {
  settings.json = read_input();
  /* The statement is never finalised, so its texts stay in memory. */
  sqlite3_stmt *row =
      parse("SELECT ?1 ->> 'collection', ?1 ->> 'sql', ?1 ->> 'place', ?1 ->> 'max_rows'",
            settings.json, NULL);
  if (!next_row(row) || !text_at(row, 0)) fail("the settings name no collection");
  settings.collection = text_at(row, 0);
  settings.sql = text_at(row, 1);
  settings.place = text_at(row, 2);
  settings.max_rows = sqlite3_column_int(row, 3);
  keep_bound_parameters();
}

EXPORT(_start) {
  if (!settings.json) fail("this is the SQL engine alone; `anchorite tool add` makes tools of it");
  /* `_prepare` had fixed random bytes, so SQLite must ask for new ones. */
  sqlite3_randomness(0, NULL);
  read_bindings();
  Call call = read_call();
  allow_jumps(FIRST_JUMPS);
  sqlite3 *database = open_collection(settings.collection);
  sqlite3_str *result = attempt(database, &call);
  if (!result) {
    allow_jumps(FURTHER_JUMPS);
    prefer_scan(database, call.sql);
    result = attempt(database, &call);
  }
  if (!result) {
    fail("the query jumps about in more of the database than fits in memory; narrow it, or import "
         "its table with an --index that has every column which it uses");
  }
  write_all(STDOUT_FILENO, sqlite3_str_value(result), (size_t)sqlite3_str_length(result));
  free(call.arguments);
}
