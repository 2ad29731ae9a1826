/* A tool in plain C: counts the words of its JSON arguments, and answers in JSON.
 *
 *   clang --target=wasm32-wasi -O2 word_count.c -o word_count.wasm
 *   anchorite tool add word_count word_count.wasm --description "Counts words."
 */
#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>

int main(void) {
  unsigned long words = 0;
  bool in_word = false;
  for (int c = getchar(); c != EOF; c = getchar()) {
    bool letter = isalnum(c) || c >= 0x80;
    words += letter && !in_word;
    in_word = letter;
  }
  return printf("{\"words\": %lu}", words) < 0;
}
