/* Asks the gate for effects, and serves the WIT package `anchorite:tool`. */
#include "shim.h"

/* Those that the component's imports do not call for are left out of the module. */
#define TEXT address, uint32_t
int32_t IMPORT(anchorite, store_get)(TEXT, TEXT);
int32_t IMPORT(anchorite, store_list)(TEXT, TEXT);
int32_t IMPORT(anchorite, store_scan)(TEXT, TEXT, TEXT);
int32_t IMPORT(anchorite, store_put)(TEXT, TEXT, TEXT);
int32_t IMPORT(anchorite, store_delete)(TEXT, TEXT);
int32_t IMPORT(anchorite, store_overwrite)(TEXT, TEXT, TEXT);
int32_t IMPORT(anchorite, store_erase)(TEXT, TEXT);
int32_t IMPORT(anchorite, store_release)(TEXT, TEXT, TEXT);
int32_t IMPORT(anchorite, net_fetch)(TEXT, TEXT);
int32_t IMPORT(anchorite, tool_invoke)(TEXT, TEXT);
int32_t IMPORT(anchorite, tool_spawn)(TEXT, TEXT);
int32_t IMPORT(anchorite, sink_publish)(TEXT, TEXT);
int32_t IMPORT(anchorite, sink_pay)(TEXT, int64_t, TEXT);
int32_t IMPORT(anchorite, collection_create)(TEXT);
int32_t IMPORT(anchorite, collection_drop)(TEXT);
uint32_t IMPORT(anchorite, answer_read)(TEXT);

#define PASS(text) address_of((text).start), (text).length

enum { MISSING = -1 };

static value answer_to(int32_t status) {
  if (status == MISSING) return NOTHING;
  uint32_t length = anchorite_answer_read(0, 0);
  span text = {extend(length), length};
  anchorite_answer_read(PASS(text));
  return status < 0 ? string(text) : bytes(text);
}

value ask(enum effect effect, span target, span first, span second) {
  switch (effect) {
    case GET: return answer_to(anchorite_store_get(PASS(target), PASS(first)));
    case LIST: return answer_to(anchorite_store_list(PASS(target), PASS(first)));
    case SCAN: return answer_to(anchorite_store_scan(PASS(target), PASS(first), PASS(second)));
    case PUT: return answer_to(anchorite_store_put(PASS(target), PASS(first), PASS(second)));
    case DELETE: return answer_to(anchorite_store_delete(PASS(target), PASS(first)));
    case OVERWRITE:
      return answer_to(anchorite_store_overwrite(PASS(target), PASS(first), PASS(second)));
    case ERASE: return answer_to(anchorite_store_erase(PASS(target), PASS(first)));
    case RELEASE:
      return answer_to(anchorite_store_release(PASS(target), PASS(first), PASS(second)));
    case FETCH: return answer_to(anchorite_net_fetch(PASS(target), PASS(first)));
    case INVOKE: return answer_to(anchorite_tool_invoke(PASS(target), PASS(first)));
    case SPAWN: return answer_to(anchorite_tool_spawn(PASS(target), PASS(first)));
    case PUBLISH: return answer_to(anchorite_sink_publish(PASS(target), PASS(first)));
    case CREATE: return answer_to(anchorite_collection_create(PASS(target)));
    default: return answer_to(anchorite_collection_drop(PASS(target)));
  }
}

static span next_field(char **at) {
  span field = {*at + sizeof(uint32_t), 0};
  memcpy(&field.length, *at, sizeof field.length);
  *at = field.start + field.length;
  return field;
}

span read_page(span answer, value *objects) {
  char *at = answer.start;
  span rest = next_field(&at);
  while (at < answer.start + answer.length) {
    value key = string(next_field(&at));
    push(objects, pair(key, bytes(next_field(&at))));
  }
  return rest;
}

value reason_of(value answer) {
  return answer.kind == NONE ? word("there is no such object or collection") : answer;
}

static value outcome(value answer) {
  return answer.kind == BYTES ? ok(answer) : err(reason_of(answer));
}

static value ask_as_called(enum effect effect, const import_call *call) {
  return ask(effect, call->arguments[0].text, call->arguments[1].text, call->arguments[2].text);
}

#define PLAIN(name, effect) \
  HANDLER(name) { return outcome(ask_as_called(effect, call)); }

PLAIN(effect_put, PUT)
PLAIN(effect_delete, DELETE)
PLAIN(effect_overwrite, OVERWRITE)
PLAIN(effect_erase, ERASE)
PLAIN(effect_release, RELEASE)
PLAIN(effect_invoke, INVOKE)
PLAIN(effect_spawn, SPAWN)
PLAIN(effect_publish, PUBLISH)
PLAIN(effect_create, CREATE)
PLAIN(effect_drop, DROP)

HANDLER(effect_get) {
  value answer = ask_as_called(GET, call);
  return answer.kind == STRING ? err(answer) : ok(answer);
}

HANDLER(effect_list) {
  value answer = ask_as_called(LIST, call);
  return answer.kind == BYTES ? ok(parse_json(answer.text)) : outcome(answer);
}

HANDLER(effect_scan) {
  value answer = ask_as_called(SCAN, call);
  if (answer.kind != BYTES) return outcome(answer);
  value objects = {.kind = ARRAY};
  span rest = read_page(answer.text, &objects);
  value page = tagged("objects", objects);
  if (rest.length > 0) set_member(&page, LITERAL("next"), string(rest));
  return ok(page);
}

HANDLER(effect_pay) {
  const value *given = call->arguments;
  return outcome(
      answer_to(anchorite_sink_pay(PASS(given[0].text), given[1].bits, PASS(given[2].text))));
}

HANDLER(effect_fetch) {
  const value *request = &call->arguments[1];
  value headers = member(request, "headers");
  return fetch(call->arguments[0].text, member(request, "method").text,
               member(request, "path").text, &headers, member(request, "body").text);
}
