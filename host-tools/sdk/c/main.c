/* A tool that greets someone. */
#include "anchorite.h"

static const char SCHEMA[] = ANCHORITE_JSON({
  "type": "object",
  "properties": {
    "name": {"type": "string", "description": "Who to greet."},
    "word": {"type": "string", "description": "The word to greet them with, if not \"Hello\"."}
  },
  "required": ["name"],
  "additionalProperties": false
});

int main(void) {
  const char *arguments = anchorite_arguments("Greets someone by name.", SCHEMA);
  anchorite_text name = anchorite_string(anchorite_member(arguments, "name"));
  anchorite_text word = anchorite_string(anchorite_member(arguments, "word"));
  if (name.length == 0) anchorite_fail("the name is empty");
  if (word.data == NULL) word = (anchorite_text){ANCHORITE_TEXT("Hello")};

  fputs("{\"greeting\":\"", stdout);
  anchorite_escape(stdout, word.data, word.length);
  fputs(", ", stdout);
  anchorite_escape(stdout, name.data, name.length);
  fputs("!\"}", stdout);
  exit(0);
}
