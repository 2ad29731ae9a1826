/* Writes a query's rows as JSON, in a form that any parser reads without loss. */
#include <math.h>
#include <string.h>

#include "engine.h"

/* A result is sent twice, as escaped text and as structured content, within one limit of 2 MiB. */
enum { RESULT_BYTES = 512 << 10 };
/* From here on, a parser that has only doubles would round. */
static const sqlite3_int64 INEXACT = 1LL << 53;
static const char DIGITS[] = "0123456789abcdef";

static void append_hex(sqlite3_str *out, const unsigned char *bytes, int length) {
  sqlite3_str_appendall(out, "{\"hex\":\"");
  for (int i = 0; i < length; i++) {
    char pair[] = {DIGITS[bytes[i] >> 4], DIGITS[bytes[i] & 15]};
    sqlite3_str_append(out, pair, 2);
  }
  sqlite3_str_appendall(out, "\"}");
}

/* Whether the bytes are UTF-8, by the syntax in section 4 of RFC 3629. */
static int is_utf8(const unsigned char *bytes, int length) {
  for (int i = 0; i < length;) {
    unsigned lead = bytes[i++];
    if (lead < 0x80) continue;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (int more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3; more > 0; more--, i++) {
      if (i == length || bytes[i] < low || bytes[i] > high) return 0;
      low = 0x80;
      high = 0xbf;
    }
  }
  return 1;
}

static void append_string(sqlite3_str *out, const unsigned char *text, int length) {
  sqlite3_str_append(out, "\"", 1);
  int start = 0;
  for (int i = 0; i < length; i++) {
    if (text[i] >= ' ' && text[i] != '"' && text[i] != '\\') continue;
    sqlite3_str_append(out, (const char *)text + start, i - start);
    start = i + 1;
    if (text[i] == '\n') {
      sqlite3_str_append(out, "\\n", 2);
    } else {
      sqlite3_str_appendf(out, text[i] < ' ' ? "\\u%04x" : "\\%c", text[i]);
    }
  }
  sqlite3_str_append(out, (const char *)text + start, length - start);
  sqlite3_str_append(out, "\"", 1);
}

/* Returns 0 if the value alone is more than a result may hold. */
static int append_value(sqlite3_str *out, sqlite3_stmt *row, int column) {
  int type = sqlite3_column_type(row, column);
  if (type == SQLITE_NULL) {
    sqlite3_str_appendall(out, "null");
  } else if (type == SQLITE_INTEGER) {
    sqlite3_int64 value = sqlite3_column_int64(row, column);
    sqlite3_str_appendf(out, value > -INEXACT && value < INEXACT ? "%lld" : "\"%lld\"", value);
  } else if (type == SQLITE_FLOAT) {
    double value = sqlite3_column_double(row, column);
    sqlite3_str_appendf(out, isinf(value) ? "\"%!.17g\"" : "%!.17g", value);
  } else {
    const unsigned char *bytes =
        type == SQLITE_TEXT ? sqlite3_column_text(row, column) : sqlite3_column_blob(row, column);
    int length = sqlite3_column_bytes(row, column);
    if (!bytes && (length > 0 || type == SQLITE_TEXT)) fail("out of memory");
    if (length > RESULT_BYTES) return 0;
    if (type == SQLITE_TEXT && is_utf8(bytes, length)) {
      append_string(out, bytes, length);
    } else {
      append_hex(out, bytes, length);
    }
  }
  return 1;
}

/* Appends the current row, or nothing if it does not fit. */
static int append_row(sqlite3_str *out, sqlite3_stmt *row, int is_first) {
  int before = sqlite3_str_length(out);
  sqlite3_str_appendall(out, is_first ? "[" : ",[");
  for (int column = 0; column < sqlite3_column_count(row); column++) {
    if (column > 0) sqlite3_str_append(out, ",", 1);
    if (!append_value(out, row, column) || sqlite3_str_length(out) > RESULT_BYTES) {
      sqlite3_str_truncate(out, before);
      return 0;
    }
  }
  sqlite3_str_append(out, "]", 1);
  return 1;
}

static void append_names(sqlite3_str *out, sqlite3_stmt *query) {
  for (int column = 0; column < sqlite3_column_count(query); column++) {
    const unsigned char *name = (const unsigned char *)sqlite3_column_name(query, column);
    if (!name) fail("out of memory");
    int length = (int)strlen((const char *)name);
    if (!is_utf8(name, length)) fail("the name of column %d is not UTF-8; use AS", column + 1);
    if (column > 0) sqlite3_str_append(out, ",", 1);
    append_string(out, name, length);
  }
}

sqlite3_str *run_query(sqlite3_stmt *query, int max_rows) {
  sqlite3 *database = sqlite3_db_handle(query);
  sqlite3_str *out = sqlite3_str_new(database);
  sqlite3_str_appendall(out, "{\"columns\":[");
  append_names(out, query);
  sqlite3_str_appendall(out, "],\"rows\":[");
  int rows = 0;
  int status;
  while ((status = sqlite3_step(query)) == SQLITE_ROW) {
    if (rows == max_rows || !append_row(out, query, rows == 0)) break;
    rows++;
    /* Jumps that yield rows are not wasted, and the limit on rows ends them. */
    allow_jumps(2);
  }
  if (status == SQLITE_DONE) {
    sqlite3_str_appendall(out, "],\"truncated\":false}");
  } else if (status == SQLITE_ROW) {
    sqlite3_str_appendall(out, "],\"truncated\":true,\"note\":\"There are more rows: ");
    if (rows == max_rows) {
      sqlite3_str_appendf(out, "the result was cut at the limit of %d.\"}", max_rows);
    } else {
      sqlite3_str_appendf(out, "row %d would pass the limit of %d KiB on a result.\"}", rows + 1,
                          RESULT_BYTES >> 10);
    }
  } else if (status == SQLITE_INTERRUPT) {
    sqlite3_str_free(out);
    return NULL;
  } else {
    fail("%s", sqlite3_errmsg(database));
  }
  if (sqlite3_str_errcode(out) != SQLITE_OK) fail("out of memory");
  return out;
}
