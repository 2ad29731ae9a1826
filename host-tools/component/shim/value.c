/* Makes and reads values. */
#include "shim.h"

span span_of(const char *text) { return (span){(char *)text, strlen(text)}; }

bool equal(span a, span b) {
  return a.length == b.length && (a.length == 0 || memcmp(a.start, b.start, a.length) == 0);
}

bool is_word(const value *given, const char *word) {
  return given->kind == STRING && equal(given->text, span_of(word));
}

bool is_utf8(span text) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  const uint8_t *at = (uint8_t *)text.start, *end = at + text.length;
  while (at < end) {
    uint32_t code = *at++;
    if (code < 0x80) continue;
    int more = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
    if (code < 0xc0 || code >= 0xf8 || end - at < more) return false;
    code &= 0x3f >> more;
    for (int i = 0; i < more; i++) {
      if ((*at & 0xc0) != 0x80) return false;
      code = code << 6 | (*at++ & 0x3f);
    }
    if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

value boolean(bool truth) { return (value){.kind = BOOLEAN, .bits = truth}; }

value integer(uint64_t number) { return (value){.kind = UNSIGNED, .bits = number}; }

value string(span text) { return (value){.kind = STRING, .text = text}; }

value word(const char *text) { return string(span_of(text)); }

value bytes(span text) { return (value){.kind = BYTES, .text = text}; }

value pair(value first, value second) {
  value both = {.kind = ARRAY};
  push(&both, first);
  push(&both, second);
  return both;
}

value tagged(const char *name, value payload) {
  value object = {.kind = OBJECT};
  set_member(&object, span_of(name), payload);
  return object;
}

value ok(value payload) { return tagged("ok", payload); }

value err(value payload) { return tagged("err", payload); }

value *add(value *container) {
  value *item = allocate(sizeof *item);
  *item = NOTHING;
  *(container->first ? &container->last->next : &container->first) = item;
  return container->last = item;
}

/* Changes what `place` holds, and leaves it where it is in its container. */
static void assign(value *place, value given) {
  place->kind = given.kind;
  place->bits = given.bits;
}

void push(value *array, value item) { assign(add(array), item); }

uint32_t count(const value *container) {
  uint32_t total = 0;
  EACH (item, container) total++;
  return total;
}

value *find(const value *object, span name) {
  if (object->kind != OBJECT) return NULL;
  EACH (item, object) {
    if (equal(item->name, name)) return item;
  }
  return NULL;
}

value member(const value *object, const char *name) {
  value *found = find(object, span_of(name));
  return found ? *found : NOTHING;
}

void set_member(value *object, span name, value given) {
  value *place = find(object, name);
  if (!place) place = add(object);
  place->name = name;
  assign(place, given);
}

void put(span text) {
  if (text.length > 0) memcpy(extend(text.length), text.start, text.length);
}

span text_since(char *mark) { return (span){mark, extend(0) - mark}; }
