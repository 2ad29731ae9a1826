/* Counts the objects in a range of keys, and adds up their members "cents". */
#include "anchorite.h"

int main(void) {
  const char *arguments = anchorite_arguments("Adds up a range.", ANCHORITE_JSON({"type": "object"}));
  anchorite_scan scan = {
      .collection = anchorite_string(anchorite_member(arguments, "collection")).data,
      .from = anchorite_string(anchorite_member(arguments, "from")).data,
      .before = anchorite_string(anchorite_member(arguments, "before")).data,
  };
  if (scan.collection == NULL) anchorite_fail("there is no collection");
  long long count = 0, cents = 0;
  while (anchorite_scan_next(&scan)) {
    anchorite_text text = anchorite_string(anchorite_member(scan.value.data, "cents"));
    count++;
    cents += text.data == NULL ? 0 : strtoll(text.data, NULL, 10);
    free(text.data);
  }
  printf("%lld %lld", count, cents);
  return 0;
}
