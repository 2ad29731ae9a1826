/* The effects of an Anchorite tool, and enough JSON to read its arguments.
 *
 * A module imports only the effects that its code can reach, so its manifest needs no others.
 * A tool never sees a refusal: if the gate refuses an effect, the call ends there.
 * Every call gets fresh memory, so nothing returned here has to be freed.
 */
#ifndef ANCHORITE_H
#define ANCHORITE_H

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each effect returns the length of its answer, or one of these. */
enum {
  ANCHORITE_MISSING = -1, /* there is no such object or collection */
  ANCHORITE_FAILED = -2,  /* the answer is the reason */
};

/* A string as the two arguments that an effect takes for it. `text` is evaluated twice. */
#define ANCHORITE_TEXT(text) (text), strlen(text)
/* JSON as a string, with no need to escape its quotes. */
#define ANCHORITE_JSON(...) #__VA_ARGS__

#define ANCHORITE_IMPORT(name) \
  __attribute__((import_module("anchorite"), import_name(#name))) int32_t anchorite_##name
#define ANCHORITE_BYTES(name) const void *name, size_t name##_length

/* fs.read */
ANCHORITE_IMPORT(store_get)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key));
ANCHORITE_IMPORT(store_list)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(after));
/* the objects with from <= key < before, a page at a time: see anchorite_scan */
ANCHORITE_IMPORT(store_scan)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(from), ANCHORITE_BYTES(before));
/* fs.write.rev: staged until the call succeeds */
ANCHORITE_IMPORT(store_put)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key), ANCHORITE_BYTES(value));
ANCHORITE_IMPORT(store_delete)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key));
/* fs.write.irrev */
ANCHORITE_IMPORT(store_overwrite)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key), ANCHORITE_BYTES(value));
ANCHORITE_IMPORT(store_erase)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key));
ANCHORITE_IMPORT(store_release)(ANCHORITE_BYTES(collection), ANCHORITE_BYTES(key), ANCHORITE_BYTES(value));
/* net.egress: takes {"method", "path", "headers", "body"}; answers {"status", "headers", "body"} */
ANCHORITE_IMPORT(net_fetch)(ANCHORITE_BYTES(destination), ANCHORITE_BYTES(request));
/* tool.invoke */
ANCHORITE_IMPORT(tool_invoke)(ANCHORITE_BYTES(tool), ANCHORITE_BYTES(arguments));
/* spawn.proc */
ANCHORITE_IMPORT(tool_spawn)(ANCHORITE_BYTES(tool), ANCHORITE_BYTES(arguments));
/* publish */
ANCHORITE_IMPORT(sink_publish)(ANCHORITE_BYTES(destination), ANCHORITE_BYTES(body));
/* pay */
ANCHORITE_IMPORT(sink_pay)(ANCHORITE_BYTES(destination), int64_t amount, ANCHORITE_BYTES(memo));
/* mutate.schema */
ANCHORITE_IMPORT(collection_create)(ANCHORITE_BYTES(collection));
ANCHORITE_IMPORT(collection_drop)(ANCHORITE_BYTES(collection));
/* Copies up to `length` bytes of the last effect's answer, and returns its full length. */
ANCHORITE_IMPORT(answer_read)(void *place, size_t length);

/* Bytes that may hold NULs, with one more after them. `data` is NULL where there is no value. */
typedef struct {
  char *data;
  size_t length;
} anchorite_text;

/* Fails the call. The agent sees `reason`. */
_Noreturn static inline void anchorite_fail(const char *reason) {
  fputs(reason, stderr);
  exit(1);
}

static inline char *anchorite_resize(char *old, size_t size) {
  char *resized = realloc(old, size);
  if (resized == NULL) anchorite_fail("out of memory");
  return resized;
}

/* What the call's cell is bound to, as in anchorite_binding("customer"), or NULL. No agent can change it. */
static inline const char *anchorite_binding(const char *name) {
  char variable[64];
  snprintf(variable, sizeof variable, "ANCHORITE_BINDING_%s", name);
  for (char *at = variable; *at != 0; at++) *at = (char)toupper((unsigned char)*at);
  return getenv(variable);
}

/* The last effect's answer, or the reason why it failed. */
static inline anchorite_text anchorite_answer(void) {
  size_t length = (size_t)anchorite_answer_read(NULL, 0);
  char *data = anchorite_resize(NULL, length + 1);
  anchorite_answer_read(data, length);
  data[length] = 0;
  return (anchorite_text){data, length};
}

/* The answer of the effect that returned `status`. Unless the effect succeeded, the call fails. */
static inline anchorite_text anchorite_check(int32_t status) {
  if (status == ANCHORITE_MISSING) anchorite_fail("there is no such object or collection");
  anchorite_text answer = anchorite_answer();
  if (status < 0) anchorite_fail(answer.data);
  return answer;
}

/* A walk through the objects with from <= key < before, in byte order. Leave out an end for no bound:
 *
 *   anchorite_scan scan = {.collection = "orders", .from = "2027-01", .before = "2027-02"};
 *   while (anchorite_scan_next(&scan)) puts(scan.value.data);
 *
 * `key` and `value` last until the next step. Each 2 MiB is one effect. */
typedef struct {
  const char *collection, *from, *before;
  anchorite_text key, value;
  /* The rest is the walk's own. */
  anchorite_text page, rest;
  size_t offset;
  uint32_t field_length;
} anchorite_scan;

/* Takes a field off the page. The length of the next one is put aside, to make room for a NUL. */
static inline anchorite_text anchorite_scan_field(anchorite_scan *scan) {
  anchorite_text field = {scan->page.data + scan->offset + sizeof(uint32_t), scan->field_length};
  scan->offset += sizeof(uint32_t) + field.length;
  if (scan->offset < scan->page.length) memcpy(&scan->field_length, field.data + field.length, sizeof(uint32_t));
  field.data[field.length] = 0;
  return field;
}

/* Goes to the next object, and returns whether there is one. If there is no such collection, the call fails. */
static inline bool anchorite_scan_next(anchorite_scan *scan) {
  while (scan->offset == scan->page.length) {
    const char *from = scan->from == NULL ? "" : scan->from, *before = scan->before == NULL ? "" : scan->before;
    anchorite_text start = scan->page.data == NULL ? (anchorite_text){(char *)from, strlen(from)} : scan->rest;
    if (scan->page.data != NULL && start.length == 0) return false;
    int32_t status =
        anchorite_store_scan(ANCHORITE_TEXT(scan->collection), start.data, start.length, ANCHORITE_TEXT(before));
    free(scan->page.data);
    scan->page = anchorite_check(status);
    scan->offset = 0;
    memcpy(&scan->field_length, scan->page.data, sizeof(uint32_t));
    scan->rest = anchorite_scan_field(scan);
  }
  scan->key = anchorite_scan_field(scan);
  scan->value = anchorite_scan_field(scan);
  return true;
}

/* Writes UTF-8 as it must stand between the quotes of a JSON string. */
static inline void anchorite_escape(FILE *out, const char *text, size_t length) {
  for (size_t plain; length > 0; text += plain + 1, length -= plain + 1) {
    for (plain = 0; plain < length; plain++) {
      if ((unsigned char)text[plain] < ' ' || text[plain] == '"' || text[plain] == '\\') break;
    }
    fwrite(text, 1, plain, out);
    if (plain == length) return;
    fprintf(out, text[plain] < ' ' ? "\\u%04x" : "\\%c", text[plain]);
  }
}

/* All of standard input. */
static inline anchorite_text anchorite_input(void) {
  size_t size = 1024, length = 0;
  char *data = anchorite_resize(NULL, size + 1);
  for (ssize_t count; (count = read(STDIN_FILENO, data + length, size - length)) > 0;) {
    length += (size_t)count;
    if (length == size) data = anchorite_resize(data, (size *= 2) + 1);
  }
  data[length] = 0;
  return (anchorite_text){data, length};
}

/* The call's arguments, as JSON that has passed the schema in the tool's manifest.
 * `anchorite tool add` puts `description` and `schema` there. */
static inline const char *anchorite_arguments(const char *description, const char *schema) {
  anchorite_text input = anchorite_input();
  if (input.length > 0) return input.data;
  fputs("{\"version\":1,\"description\":\"", stdout);
  anchorite_escape(stdout, ANCHORITE_TEXT(description));
  printf("\",\"schema\":%s}", schema);
  exit(0);
}

/* The rest reads JSON that is known to be valid, as arguments are. A value is a pointer to its first
 * character, or NULL if it is absent. Read any number, even a whole one, with strtod;
 * `*value == 't'` is true. */

static inline const char *anchorite_trim(const char *json) { return json + strspn(json, " \t\r\n"); }

/* The first character after a value. */
static inline const char *anchorite_end(const char *value) {
  if (*value != '"' && *value != '[' && *value != '{') return value + strcspn(value, ",]} \t\r\n");
  for (size_t depth = 0; *value != 0;) {
    char c = *value++;
    depth += (size_t)((c == '[' || c == '{') - (c == ']' || c == '}'));
    /* A string ends at a quote that follows an even number of backslashes. */
    for (bool open = c == '"'; open;) {
      const char *quote = strchr(value, '"');
      if (quote == NULL) return value + strlen(value);
      open = false;
      for (const char *at = quote; at[-1] == '\\'; at--) open = !open;
      value = quote + 1;
    }
    if (depth == 0) break;
  }
  return value;
}

/* An array's first item, or an object's first key. */
static inline const char *anchorite_first(const char *value) {
  if (value == NULL) return NULL;
  value = anchorite_trim(value);
  if (*value != '[' && *value != '{') return NULL;
  value = anchorite_trim(value + 1);
  return *value == ']' || *value == '}' ? NULL : value;
}

/* What follows in the same array or object, where keys and values take turns. */
static inline const char *anchorite_next(const char *value) {
  if (value == NULL) return NULL;
  value = anchorite_trim(anchorite_end(value));
  return *value == ',' || *value == ':' ? anchorite_trim(value + 1) : NULL;
}

/* Reads the four digits after a \u. */
static inline uint32_t anchorite_unit(const char **at, const char *end) {
  char digits[5] = "";
  for (size_t count = 0; count < 4 && *at < end; count++) digits[count] = *(*at)++;
  return (uint32_t)strtoul(digits, NULL, 16);
}

/* A string's UTF-8. Any other value has none. */
static inline anchorite_text anchorite_string(const char *value) {
  if (value == NULL || *value != '"') return (anchorite_text){NULL, 0};
  const char *end = anchorite_end(value) - 1;
  char *data = anchorite_resize(NULL, (size_t)(end - value) + 1), *out = data;
  for (const char *at = value + 1; at < end;) {
    const char *escape = memchr(at, '\\', (size_t)(end - at));
    size_t plain = (size_t)((escape == NULL ? end : escape) - at);
    memcpy(out, at, plain);
    out += plain;
    if (escape == NULL) break;
    at = escape + 2;
    if (at[-1] != 'u') {
      const char *letters = "bfnrt", *letter = strchr(letters, at[-1]);
      *out++ = letter == NULL ? at[-1] : "\b\f\n\r\t"[letter - letters];
    } else {
      uint32_t point = anchorite_unit(&at, end);
      if ((point & 0xfc00) == 0xd800 && end - at >= 6) {
        at += 2;
        point = 0x10000 + ((point & 0x3ff) << 10 | (anchorite_unit(&at, end) & 0x3ff));
      }
      int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
      *out++ = (char)((unsigned char)"\x00\xc0\xe0\xf0"[more] | point >> 6 * more);
      while (more-- > 0) *out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
    }
  }
  *out = 0;
  return (anchorite_text){data, (size_t)(out - data)};
}

/* The value that an object has for `name`. */
static inline const char *anchorite_member(const char *object, const char *name) {
  if (object == NULL || *anchorite_trim(object) != '{') return NULL;
  for (const char *key = anchorite_first(object); key != NULL;) {
    anchorite_text text = anchorite_string(key);
    bool found = text.data != NULL && text.length == strlen(name) && strcmp(text.data, name) == 0;
    free(text.data);
    if (found) return anchorite_next(key);
    key = anchorite_next(anchorite_next(key));
  }
  return NULL;
}

#endif
