/* A tool that returns text. */
#include <stdio.h>

int main(void) { return fputs("This is a simple text response for testing.", stdout) < 0; }
