// Allocates until it cannot.
#include <stdlib.h>

int main(void) {
  for (;;) {
    volatile char *block = malloc(1 << 20);
    if (!block) abort();
    *block = 1;
  }
}
