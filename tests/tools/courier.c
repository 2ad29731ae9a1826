/* A tool that sends JSON somewhere and prints the answer: {"do": "VERB TARGET [AMOUNT]", "with": JSON}.
 * The verbs are fetch, publish, pay and invoke. The arguments must be spelt with no spaces between. */
#include "anchorite.h"

int main(void) {
  static anchorite_text input;
  input = anchorite_input();
  if (input.length < strlen("{\"do\":\"")) return 2;
  char *text = input.data;
  char *rest = text + strlen("{\"do\":\""), *order = strsep(&rest, "\"");
  const char *verb = strsep(&order, " "), *target = strsep(&order, " ");
  if (rest == NULL || target == NULL) return 2;
  const char *with = rest + strlen(",\"with\":");
  size_t size = (size_t)(text + input.length - 1 - with), name = strlen(target);

  int32_t status;
  if (strcmp(verb, "fetch") == 0) status = anchorite_net_fetch(target, name, with, size);
  else if (strcmp(verb, "publish") == 0) status = anchorite_sink_publish(target, name, with, size);
  else if (strcmp(verb, "invoke") == 0) status = anchorite_tool_invoke(target, name, with, size);
  else if (order != NULL) status = anchorite_sink_pay(target, name, strtoll(order, NULL, 10), with, size);
  else return 2;
  anchorite_text answer = anchorite_answer();
  fwrite(answer.data, 1, answer.length, status < 0 ? stderr : stdout);
  exit(status < 0);
}
