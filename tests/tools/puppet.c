/* A tool that does as {"script": "..."} says, so that one module can play every part in the tests.
 *
 * A script is commands separated by ";", each of words separated by spaces. The word "$" stands for the
 * last answer, and "@N" for N letters. Each effect prints its answer on a line; "-" means missing.
 *
 *   get|delete|erase C K    put|overwrite|release C K V    list C    create|drop C
 *   fetch|publish D BODY    pay D AMOUNT                   say WORD
 *   invoke|spawn TOOL S     S is a script with "," for " " and "|" for ";", or "again" for this one
 *   if WORD                 skips the next command unless the last answer is WORD
 *   spin N    loop    trap    grow    recurse    fail    garble
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IMPORT(name) __attribute__((import_module("anchorite"), import_name(#name))) int32_t name
#define BYTES const char *, size_t
#define TEXT(text) text, strlen(text)

IMPORT(answer_read)(char *, size_t);
IMPORT(store_get)(BYTES, BYTES);
IMPORT(store_list)(BYTES, BYTES);
IMPORT(store_put)(BYTES, BYTES, BYTES);
IMPORT(store_delete)(BYTES, BYTES);
IMPORT(store_overwrite)(BYTES, BYTES, BYTES);
IMPORT(store_erase)(BYTES, BYTES);
IMPORT(store_release)(BYTES, BYTES, BYTES);
IMPORT(net_fetch)(BYTES, BYTES);
IMPORT(tool_invoke)(BYTES, BYTES);
IMPORT(tool_spawn)(BYTES, BYTES);
IMPORT(sink_publish)(BYTES, BYTES);
IMPORT(sink_pay)(BYTES, int64_t, BYTES);
IMPORT(collection_create)(BYTES);
IMPORT(collection_drop)(BYTES);

static char arguments[4096], script[4096], answer[4096], nested[4096];
static void *volatile kept;

static const char *word(char **rest) {
  const char *next = strsep(rest, " ");
  if (next == NULL) return "";
  if (next[0] == '@') {
    size_t length = strtoul(next + 1, NULL, 10);
    kept = calloc(length + 1, 1);
    return memset(kept, 'x', length);
  }
  return strcmp(next, "$") == 0 ? answer : next;
}

static const char *arguments_for(const char *inner) {
  if (strcmp(inner, "again") == 0) return arguments;
  snprintf(nested, sizeof nested, "{\"script\":\"%s\"}", inner);
  for (char *c = nested; *c != 0; c++) *c = (char)(*c == ',' ? ' ' : *c == '|' ? ';' : *c);
  return nested;
}

static int32_t effect(const char *verb, const char *a, const char *b, const char *c) {
  if (strcmp(verb, "get") == 0) return store_get(TEXT(a), TEXT(b));
  if (strcmp(verb, "list") == 0) return store_list(TEXT(a), TEXT(b));
  if (strcmp(verb, "put") == 0) return store_put(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "delete") == 0) return store_delete(TEXT(a), TEXT(b));
  if (strcmp(verb, "overwrite") == 0) return store_overwrite(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "erase") == 0) return store_erase(TEXT(a), TEXT(b));
  if (strcmp(verb, "release") == 0) return store_release(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "fetch") == 0) return net_fetch(TEXT(a), TEXT(b));
  if (strcmp(verb, "publish") == 0) return sink_publish(TEXT(a), TEXT(b));
  if (strcmp(verb, "pay") == 0) return sink_pay(TEXT(a), strtoll(b, NULL, 10), TEXT(c));
  if (strcmp(verb, "create") == 0) return collection_create(TEXT(a));
  if (strcmp(verb, "drop") == 0) return collection_drop(TEXT(a));
  if (strcmp(verb, "invoke") == 0) return tool_invoke(TEXT(a), TEXT(arguments_for(b)));
  if (strcmp(verb, "spawn") == 0) return tool_spawn(TEXT(a), TEXT(arguments_for(b)));
  abort();
}

static void spin(uint64_t turns) {
  for (volatile uint64_t turn = 0; turn < turns; turn++) {
  }
}

static int recurse(int depth) {
  static int (*volatile self)(int) = recurse;
  return self(depth + 1) + 1;
}

static void obey(const char *verb, const char *a, const char *b, const char *c) {
  if (strcmp(verb, "say") == 0) puts(a);
  else if (strcmp(verb, "spin") == 0) spin(strtoull(a, NULL, 10));
  else if (strcmp(verb, "loop") == 0) spin(UINT64_MAX);
  else if (strcmp(verb, "trap") == 0) __builtin_trap();
  else if (strcmp(verb, "recurse") == 0) exit(recurse(0));
  else if (strcmp(verb, "fail") == 0) exit(3);
  else if (strcmp(verb, "garble") == 0) putchar(0xff);
  else if (strcmp(verb, "grow") == 0) {
    while ((kept = malloc(1 << 20)) != NULL) {
    }
    abort();
  } else {
    int32_t status = effect(verb, a, b, c);
    memset(answer, 0, sizeof answer);
    if (status == -1) answer[0] = '-';
    else answer_read(answer, sizeof answer - 1);
    if (answer[0] != 0) puts(answer);
  }
}

int main(void) {
  if (fread(arguments, 1, sizeof arguments - 1, stdin) == 0) return 2;
  if (sscanf(arguments, "{\"script\" : \"%4000[^\"]", script) != 1) return 2;
  for (char *rest = script, *command; (command = strsep(&rest, ";")) != NULL;) {
    const char *verb = word(&command), *a = word(&command), *b = word(&command), *c = word(&command);
    if (strcmp(verb, "if") != 0) obey(verb, a, b, c);
    else if (strcmp(a, answer) != 0) strsep(&rest, ";");
  }
  return 0;
}
