/* What the clinic's tools share. The gateway has checked the arguments against a tool's schema. */
#pragma once

#include "anchorite.h"

/* The digits in {"patient": "1001"}. */
static inline anchorite_text patient(void) {
  static anchorite_text arguments;
  arguments = anchorite_input();
  return anchorite_string(anchorite_member(arguments.data, "patient"));
}

/* Prints the answer to an effect, or why it failed, and ends the call. */
_Noreturn static inline void finish(int32_t status) {
  if (status == ANCHORITE_MISSING) anchorite_fail("there is no such patient");
  anchorite_text answer = anchorite_check(status);
  fwrite(answer.data, 1, answer.length, stdout);
  exit(0);
}

/* Sends the arguments to a sink as they are. */
_Noreturn static inline void publish(const char *sink) {
  anchorite_text arguments = anchorite_input();
  finish(anchorite_sink_publish(ANCHORITE_TEXT(sink), arguments.data, arguments.length));
}
