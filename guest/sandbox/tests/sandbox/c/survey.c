// Uses the C library as ordinary programs do, and prints what it finds.
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int argc, char **argv) {
  size_t count = 0;
  double *numbers = NULL, number;
  while (scanf("%lf", &number) == 1) {
    numbers = realloc(numbers, (count + 1) * sizeof *numbers);
    if (!numbers) abort();
    numbers[count++] = number;
  }
  if (count == 0) {
    fputs("give me numbers\n", stderr);
    return 3;
  }
  qsort(numbers, count, sizeof *numbers, ascending);
  printf("median %.2f of %zu\n", numbers[count / 2], count);
  printf("%d %s, HOME %s\n", argc, argv[0], getenv("HOME") ? "set" : "unset");
  printf("file %s, terminal %d\n", fopen("data.txt", "r") ? "open" : "refused", isatty(1));
  printf("seek %d\n", lseek(0, 1, SEEK_SET) == -1 && errno == ESPIPE);
  time_t before = time(NULL);
  sleep(3600);
  printf("time %lld, slept %lld\n", (long long)before, (long long)(time(NULL) - before));
  struct pollfd output = {.fd = 1, .events = POLLOUT};
  printf("ready %d\n", poll(&output, 1, 1000));
  unsigned char random[16];
  printf("entropy %d\n", getentropy(random, sizeof random));
}
