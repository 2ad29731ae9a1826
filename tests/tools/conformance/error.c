/* A tool that fails. */
#include <stdio.h>

int main(void) {
  (void)fputs("This tool fails on purpose.", stderr);
  return 1;
}
