/* The component model's canonical ABI: lifts values out of the component, and lowers them into it.
 *
 * A slot holds the bits of one core parameter of any type, so the cases of a variant can share it.
 */
#include "shim.h"

/* In the order of `form_code` in src/table.rs. */
enum form {
  BOOL_FORM,
  UNSIGNED_FORM,
  SIGNED_FORM,
  FLOAT_FORM,
  CHAR_FORM,
  STRING_FORM,
  BYTES_FORM,
  LIST_FORM,
  FIXED_LIST_FORM,
  TUPLE_FORM,
  RECORD_FORM,
  VARIANT_FORM,
  OPTION_FORM,
  FLAGS_FORM
};

char *table;

const type *type_at(uint32_t offset) { return offset ? (const type *)(table + offset) : NULL; }

address allocate_in_component(uint32_t reallocator, uint32_t alignment, uint32_t size) {
  uint64_t slots[] = {0, 0, alignment, size};
  return linker_invoke(reallocator, address_of(slots));
}

static span name_of(const type_member *part) {
  return (span){table + part->name, part->name_length};
}

static place within(place whole, uint32_t slots, uint32_t offset) {
  return (place){whole.slots ? whole.slots + slots : NULL, whole.at + offset};
}

static uint64_t mask(uint32_t size) { return UINT64_MAX >> (64 - 8 * size); }

/* Eight bytes can always be touched, since the shim's memory follows the component's. */
static uint64_t load(place from, uint32_t size) {
  return (from.slots ? *from.slots : linker_load(from.at)) & mask(size);
}

static void store(place to, uint32_t size, uint64_t bits) {
  if (to.slots) {
    *to.slots = size == 8 ? bits : (uint32_t)bits;
  } else {
    linker_store(to.at, (linker_load(to.at) & ~mask(size)) | (bits & mask(size)));
  }
}

static void lift_items(value *into, const type *of, place from, uint32_t length) {
  into->kind = ARRAY;
  for (; length > 0; length--, from = within(from, of->slots, of->size)) lift(add(into), of, from);
}

static void lift_case(value *into, const type *of, place from) {
  uint32_t tag = load(from, of->tag_size);
  if (tag >= of->count) fail("the component gave a case that its type lacks", LITERAL(""));
  const type_member *chosen = &of->members[tag];
  if (of->form == VARIANT_FORM && chosen->type) {
    into->kind = OBJECT;
    into = add(into);
    into->name = name_of(chosen);
  } else if (of->form == VARIANT_FORM) {
    into->kind = STRING;
    into->text = name_of(chosen);
  }
  if (chosen->type) lift(into, type_at(chosen->type), within(from, 1, chosen->offset));
}

void lift(value *into, const type *of, place from) {
  switch (of->form) {
    case BOOL_FORM:
      into->kind = BOOLEAN;
      into->bits = load(from, from.slots ? 4 : 1) != 0;
      break;
    case UNSIGNED_FORM:
      into->kind = UNSIGNED;
      into->bits = load(from, of->size);
      break;
    case SIGNED_FORM: {
      uint64_t sign = mask(of->size) / 2 + 1;
      into->kind = SIGNED;
      into->bits = (load(from, of->size) ^ sign) - sign;
      break;
    }
    case FLOAT_FORM:
      into->kind = of->size == 4 ? FLOAT : DOUBLE;
      into->bits = load(from, of->size);
      break;
    case CHAR_FORM: {
      uint32_t code = load(from, 4);
      char *start = extend(4);
      into->kind = STRING;
      into->text = (span){start, encode_utf8(start, code) - start};
      if (code > 0x10ffff || !is_utf8(into->text))
        fail("the component gave an invalid char", LITERAL(""));
      break;
    }
    case STRING_FORM:
    case BYTES_FORM:
      into->kind = of->form == STRING_FORM ? STRING : BYTES;
      into->text.length = load(within(from, 1, 4), 4);
      into->text.start = extend(into->text.length);
      linker_copy(address_of(into->text.start), load(from, 4), into->text.length);
      break;
    case LIST_FORM: {
      place items = {.at = load(from, 4)};
      lift_items(into, type_at(of->members->type), items, load(within(from, 1, 4), 4));
      break;
    }
    case FIXED_LIST_FORM: lift_items(into, type_at(of->members->type), from, of->count); break;
    case TUPLE_FORM:
    case RECORD_FORM:
      into->kind = of->form == TUPLE_FORM ? ARRAY : OBJECT;
      for (uint32_t i = 0, slots = 0; i < of->count; i++) {
        const type_member *part = &of->members[i];
        value *item = add(into);
        item->name = name_of(part);
        lift(item, type_at(part->type), within(from, slots, part->offset));
        slots += type_at(part->type)->slots;
      }
      break;
    case VARIANT_FORM:
    case OPTION_FORM: lift_case(into, of, from); break;
    case FLAGS_FORM:
      into->kind = ARRAY;
      for (uint32_t i = 0, set = load(from, of->size); i < of->count; i++) {
        if (set >> i & 1) push(into, string(name_of(&of->members[i])));
      }
      break;
  }
}

/* Arguments have passed their schema, so this is for an import declared with some other type. */
static void expect(bool fits) {
  if (!fits) fail("the component declares an unexpected type for ", current_function());
}

static uint32_t index_of(const type *of, span name) {
  uint32_t i = 0;
  while (i < of->count && !equal(name_of(&of->members[i]), name)) i++;
  expect(i < of->count);
  return i;
}

static uint32_t first_character(span text) {
  uint32_t code = (uint8_t)text.start[0];
  if (text.length > 1) code &= 0x7f >> text.length;
  for (uint32_t i = 1; i < text.length; i++) code = code << 6 | (text.start[i] & 0x3f);
  return code;
}

static void lower_items(const value *given, const type *of, place to, uint32_t reallocator) {
  EACH (item, given) {
    lower(item, of, to, reallocator);
    to = within(to, of->slots, of->size);
  }
}

static void lower_list(const value *given, const type *of, place to, uint32_t reallocator) {
  uint32_t length;
  address at;
  if (given->kind == ARRAY && of->form != STRING_FORM) {
    const type *item = type_at(of->members->type);
    length = count(given);
    expect((uint64_t)length * item->size <= UINT32_MAX);
    at = allocate_in_component(reallocator, item->alignment, length * item->size);
    lower_items(given, item, (place){.at = at}, reallocator);
  } else {
    expect((given->kind == STRING || given->kind == BYTES) && of->form != LIST_FORM);
    if (of->form == STRING_FORM && given->kind == BYTES && !is_utf8(given->text)) {
      fail("the component asked for text, and the value is not UTF-8", LITERAL(""));
    }
    length = given->text.length;
    at = allocate_in_component(reallocator, 1, length);
    linker_copy(at, address_of(given->text.start), length);
  }
  store(to, 4, at);
  store(within(to, 1, 4), 4, length);
}

static void lower_members(const value *given, const type *of, place to, uint32_t reallocator) {
  static const value absent;
  expect(of->form == RECORD_FORM ? given->kind == OBJECT : given->kind == ARRAY);
  const value *next = given->first;
  for (uint32_t i = 0, slots = 0; i < of->count; i++) {
    const type_member *part = &of->members[i];
    const value *item = of->form == RECORD_FORM ? find(given, name_of(part)) : next;
    lower(item ? item : &absent, type_at(part->type), within(to, slots, part->offset), reallocator);
    slots += type_at(part->type)->slots;
    if (next) next = next->next;
  }
}

static void lower_case(const value *given, const type *of, place to, uint32_t reallocator) {
  uint32_t tag = given->kind != NONE;
  if (of->form == VARIANT_FORM) {
    expect(given->kind == STRING || (given->kind == OBJECT && given->first));
    tag = index_of(of, given->kind == STRING ? given->text : given->first->name);
    if (given->kind == OBJECT) given = given->first;
  }
  const type_member *chosen = &of->members[tag];
  store(to, of->tag_size, tag);
  if (chosen->type) lower(given, type_at(chosen->type), within(to, 1, chosen->offset), reallocator);
}

void lower(const value *given, const type *of, place to, uint32_t reallocator) {
  uint64_t bits = 0;
  switch (of->form) {
    case BOOL_FORM:
      expect(given->kind == BOOLEAN);
      bits = given->bits;
      break;
    case UNSIGNED_FORM:
    case SIGNED_FORM:
      if (!to_integer(given, of->size, of->form == SIGNED_FORM, &bits)) {
        expect(given->kind == STRING || given->kind == NUMERAL);
        fail(OUT_OF_RANGE, given->text);
      }
      break;
    case FLOAT_FORM:
      expect(given->kind == NUMERAL);
      bits = to_float(given, of->size);
      break;
    case CHAR_FORM:
      expect(given->kind == STRING && given->text.length > 0 && given->text.length <= 4);
      bits = first_character(given->text);
      break;
    case FLAGS_FORM:
      expect(given->kind == ARRAY);
      EACH (flag, given) bits |= 1ULL << index_of(of, flag->text);
      break;
    case STRING_FORM:
    case BYTES_FORM:
    case LIST_FORM: lower_list(given, of, to, reallocator); return;
    case FIXED_LIST_FORM:
      expect(given->kind == ARRAY && count(given) == of->count);
      lower_items(given, type_at(of->members->type), to, reallocator);
      return;
    case TUPLE_FORM:
    case RECORD_FORM: lower_members(given, of, to, reallocator); return;
    default: lower_case(given, of, to, reallocator); return;
  }
  store(to, of->size, bits);
}
