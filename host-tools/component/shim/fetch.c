/* Writes an HTTP request as the gate takes it, and reads the gate's answer. */
#include "shim.h"

/* HTTP libraries add these unasked. The gate would refuse them, since they are the gateway's. */
static const char *const LEFT_OUT[] = {
    "accept-encoding",   "connection", "content-length", "host", "te",
    "transfer-encoding", "user-agent"};

static char lower_case(char letter) {
  return letter >= 'A' && letter <= 'Z' ? letter | 32 : letter;
}

bool equal_ignoring_case(span a, span b) {
  if (a.length != b.length) return false;
  for (uint32_t i = 0; i < a.length; i++) {
    if (lower_case(a.start[i]) != lower_case(b.start[i])) return false;
  }
  return true;
}

static bool is_left_out(span name) {
  for (uint32_t i = 0; i < sizeof LEFT_OUT / sizeof *LEFT_OUT; i++) {
    if (equal_ignoring_case(name, span_of(LEFT_OUT[i]))) return true;
  }
  return false;
}

/* The gate takes each name once, so repeated headers are joined, as HTTP allows. */
static value header_object(const value *headers) {
  value object = {.kind = OBJECT};
  EACH (header, headers) {
    if (is_left_out(header->first->text)) continue;
    char *mark = extend(0);
    put(header->first->text);
    span name = text_since(mark);
    for (uint32_t i = 0; i < name.length; i++) name.start[i] = lower_case(name.start[i]);
    const value *earlier = find(&object, name);
    mark = extend(0);
    if (earlier) {
      put(earlier->text);
      put(LITERAL(", "));
    }
    put(header->last->text);
    set_member(&object, name, string(text_since(mark)));
  }
  return object;
}

/* Decodes the gateway's base64 where it lies. */
static span decode_base64(span text) {
  char *to = text.start;
  uint32_t bits = 0, held = 0;
  for (uint32_t i = 0; i < text.length && text.start[i] != '='; i++) {
    char digit = text.start[i];
    uint32_t six = digit >= 'a'   ? digit - 'a' + 26
                   : digit >= 'A' ? digit - 'A'
                   : digit >= '0' ? digit - '0' + 52
                                  : 62 + (digit == '/');
    bits = bits << 6 | six;
    held += 6;
    if (held >= 8) *to++ = (char)(bits >> (held -= 8));
  }
  return (span){text.start, to - text.start};
}

value fetch(span destination, span method, span path, const value *headers, span body) {
  if (!is_utf8(body)) return err(word("the gate takes only UTF-8 as a request's body"));
  value request = tagged("method", string(method));
  set_member(&request, LITERAL("path"), string(path));
  set_member(&request, LITERAL("headers"), header_object(headers));
  if (body.length > 0) set_member(&request, LITERAL("body"), string(body));
  value answer = ask(FETCH, destination, print_json(&request), LITERAL(""));
  if (answer.kind != BYTES) return err(reason_of(answer));

  value response = parse_json(answer.text);
  value encoded = member(&response, "body_base64");
  span content =
      encoded.kind == STRING ? decode_base64(encoded.text) : member(&response, "body").text;
  value named = member(&response, "headers"), pairs = {.kind = ARRAY};
  EACH (header, &named) push(&pairs, pair(string(header->name), *header));
  set_member(&response, LITERAL("headers"), pairs);
  set_member(&response, LITERAL("body"), bytes(content));
  return ok(response);
}
