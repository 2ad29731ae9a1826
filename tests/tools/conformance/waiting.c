/* A tool that waits for an approver, which is when a client hears of progress. */
#include <stdint.h>
#include <stdio.h>

__attribute__((import_module("anchorite"), import_name("store_erase"))) int32_t
store_erase(const char *, size_t, const char *, size_t);

int main(void) { return store_erase("notes", 5, "k", 1) < 0 || fputs("erased", stdout) < 0; }
