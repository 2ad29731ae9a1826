/* A tool that does as {"script": "..."} says, so that one module can play every part in the tests.
 *
 * A script is commands separated by ";", each of words separated by spaces. The word "$" stands for the
 * last answer, and "@N" for N letters. Each effect prints its answer on a line; "-" means missing.
 *
 *   get|delete|erase C K    put|overwrite|release C K V    list C    create|drop C
 *   scan C FROM BEFORE      answers [KEY=VALUE,KEY=VALUE,]REST, with 64 bytes of each value
 *   fetch|publish D BODY    pay D AMOUNT                   say WORD
 *   invoke|spawn TOOL S     S is a script with "," for " " and "|" for ";", or "again" for this one
 *   if WORD                 skips the next command unless the last answer is WORD
 *   spin N    loop    trap    grow    recurse    fail    garble
 */
#include "anchorite.h"

#define TEXT ANCHORITE_TEXT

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
  if (strcmp(verb, "get") == 0) return anchorite_store_get(TEXT(a), TEXT(b));
  if (strcmp(verb, "list") == 0) return anchorite_store_list(TEXT(a), TEXT(b));
  if (strcmp(verb, "scan") == 0) return anchorite_store_scan(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "put") == 0) return anchorite_store_put(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "delete") == 0) return anchorite_store_delete(TEXT(a), TEXT(b));
  if (strcmp(verb, "overwrite") == 0) return anchorite_store_overwrite(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "erase") == 0) return anchorite_store_erase(TEXT(a), TEXT(b));
  if (strcmp(verb, "release") == 0) return anchorite_store_release(TEXT(a), TEXT(b), TEXT(c));
  if (strcmp(verb, "fetch") == 0) return anchorite_net_fetch(TEXT(a), TEXT(b));
  if (strcmp(verb, "publish") == 0) return anchorite_sink_publish(TEXT(a), TEXT(b));
  if (strcmp(verb, "pay") == 0) return anchorite_sink_pay(TEXT(a), strtoll(b, NULL, 10), TEXT(c));
  if (strcmp(verb, "create") == 0) return anchorite_collection_create(TEXT(a));
  if (strcmp(verb, "drop") == 0) return anchorite_collection_drop(TEXT(a));
  if (strcmp(verb, "invoke") == 0) return anchorite_tool_invoke(TEXT(a), TEXT(arguments_for(b)));
  if (strcmp(verb, "spawn") == 0) return anchorite_tool_spawn(TEXT(a), TEXT(arguments_for(b)));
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

/* Leaves a scan's answer in `answer`, as [KEY=VALUE,KEY=VALUE,]REST. */
static void describe_page(void) {
  anchorite_scan scan = {.page = anchorite_answer()};
  memcpy(&scan.field_length, scan.page.data, sizeof scan.field_length);
  const char *rest = anchorite_scan_field(&scan).data;
  FILE *out = fmemopen(answer, sizeof answer - 1, "w");
  fputc('[', out);
  while (scan.offset < scan.page.length) {
    fprintf(out, "%s=", anchorite_scan_field(&scan).data);
    fprintf(out, "%.64s,", anchorite_scan_field(&scan).data);
  }
  fprintf(out, "]%s", rest);
  fclose(out);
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
    else if (strcmp(verb, "scan") == 0) describe_page();
    else anchorite_answer_read(answer, sizeof answer - 1);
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
