// Counts its calls in the collection "counters".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IMPORT(name) __attribute__((import_module("anchorite"), import_name(#name))) int name
IMPORT(store_get)(const char *, size_t, const char *, size_t);
IMPORT(store_put)(const char *, size_t, const char *, size_t, const void *, size_t);
IMPORT(answer_read)(void *, size_t);

int main(void) {
  char text[32] = "";
  if (store_get("counters", 8, "calls", 5) >= 0) answer_read(text, sizeof text - 1);
  snprintf(text, sizeof text, "%ld", atol(text) + 1);
  if (store_put("counters", 8, "calls", 5, text, strlen(text)) < 0) {
    fputs("could not store the count\n", stderr);
    return 1;
  }
  printf("call number %s", text);
}
