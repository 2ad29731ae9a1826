/* Parses and prints JSON. What it parses was written or checked outside the sandbox. */
#include "shim.h"

static char *parse(value *into, char *at, const char *end);
static void put_json(const value *given);

value parse_json(span text) {
  value parsed = NOTHING;
  parse(&parsed, text.start, text.start + text.length);
  return parsed;
}

span print_json(const value *given) {
  char *mark = extend(0);
  put_json(given);
  return text_since(mark);
}

char *encode_utf8(char *to, uint32_t code) {
  int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  *to++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
  while (more--) *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  return to;
}

static bool is_plain(uint8_t byte) { return byte >= ' ' && byte != '"' && byte != '\\'; }

/* The end of the run of bytes that JSON does not escape. It looks at eight at a time. */
static char *skip_plain(char *at, const char *end) {
  const uint64_t ones = 0x0101010101010101;
  for (uint64_t block; end - at >= 8; at += 8) {
    memcpy(&block, at, 8);
    /* A subtraction borrows from the top bit of a byte that is a control, a quote or a backslash.
     */
    uint64_t borrows =
        (block - ones * ' ') | ((block ^ ones * '"') - ones) | ((block ^ ones * '\\') - ones);
    if (borrows & ~block & ones * 0x80) break;
  }
  while (at < end && is_plain(*at)) at++;
  return at;
}

static uint32_t four_hex_digits(const char *at) {
  uint32_t code = 0;
  for (int i = 0; i < 4; i++)
    code = code * 16 + (at[i] <= '9' ? at[i] - '0' : (at[i] | 32) - 'a' + 10);
  return code;
}

static char unescaped(char letter) {
  switch (letter) {
    case 'b': return '\b';
    case 'f': return '\f';
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    default: return letter;
  }
}

/* `at` is just past the opening quote. */
static char *parse_string(span *into, char *at, const char *end) {
  char *to = into->start = at;
  for (;;) {
    uint32_t run = skip_plain(at, end) - at;
    if (to != at) memmove(to, at, run);
    to += run;
    at += run;
    if (at >= end || *at == '"') break;
    if (at[1] != 'u') {
      *to++ = unescaped(at[1]);
      at += 2;
      continue;
    }
    uint32_t code = four_hex_digits(at + 2);
    at += 6;
    if (code >= 0xd800 && code < 0xdc00) {
      code = 0x10000 + ((code - 0xd800) << 10) + (four_hex_digits(at + 2) - 0xdc00);
      at += 6;
    }
    to = encode_utf8(to, code);
  }
  into->length = to - into->start;
  return at + 1;
}

static char *skip_separators(char *at, const char *end) {
  while (at < end && ((uint8_t)*at <= ' ' || *at == ',' || *at == ':')) at++;
  return at;
}

static char *parse(value *into, char *at, const char *end) {
  at = skip_separators(at, end);
  if (at >= end) return at;
  switch (*at) {
    case 'n': return at + strlen("null");
    case 't':
    case 'f':
      into->kind = BOOLEAN;
      into->bits = *at == 't';
      return at + (into->bits ? strlen("true") : strlen("false"));
    case '"': into->kind = STRING; return parse_string(&into->text, at + 1, end);
    case '[':
    case '{':
      into->kind = *at++ == '[' ? ARRAY : OBJECT;
      while ((at = skip_separators(at, end)) < end && *at != ']' && *at != '}') {
        value *item = add(into);
        if (into->kind == OBJECT) at = parse_string(&item->name, at + 1, end);
        at = parse(item, at, end);
      }
      return at + 1;
    default:
      into->kind = NUMERAL;
      into->text.start = at++;
      while (at < end && *at > ' ' && *at != ',' && *at != ']' && *at != '}') at++;
      into->text.length = at - into->text.start;
      return at;
  }
}

static void put_character(char character) { *extend(1) = character; }

static void put_string(span text) {
  char *at = text.start, *end = at + text.length;
  put_character('"');
  for (;;) {
    char *plain = at;
    at = skip_plain(at, end);
    put((span){plain, at - plain});
    if (at == end) break;
    uint8_t byte = *at++;
    char letter = byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte == '\t' ? 't' : (char)byte;
    if (letter >= ' ') {
      put((span){(char[]){'\\', letter}, 2});
    } else {
      put((span){(char[]){'\\', 'u', '0', '0', '0' + byte / 16, "0123456789abcdef"[byte % 16]}, 6});
    }
  }
  put_character('"');
}

static void put_json(const value *given) {
  switch (given->kind) {
    case NONE: put(LITERAL("null")); break;
    case BOOLEAN: put(given->bits ? LITERAL("true") : LITERAL("false")); break;
    case STRING: put_string(given->text); break;
    case BYTES:
      put_character('[');
      for (uint32_t i = 0; i < given->text.length; i++) {
        if (i > 0) put_character(',');
        put_digits((uint8_t)given->text.start[i]);
      }
      put_character(']');
      break;
    case ARRAY:
    case OBJECT:
      put_character(given->kind == ARRAY ? '[' : '{');
      EACH (item, given) {
        if (given->kind == OBJECT) {
          put_string(item->name);
          put_character(':');
        }
        put_json(item);
        if (item->next) put_character(',');
      }
      put_character(given->kind == ARRAY ? ']' : '}');
      break;
    default: put_number(given);
  }
}
