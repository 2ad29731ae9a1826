/* Converts numbers from and to the way that JSON spells them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

/* From here on, readers of JSON round integers, so these are written as strings. */
static const uint64_t INEXACT = 1ULL << 53;
/* A double holds any number of this many digits, and these powers of ten, exactly. */
enum { EXACT_DIGITS = 15 };
static const double POWERS[EXACT_DIGITS + 1] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

typedef union {
  uint64_t bits;
  double wide;
  float narrow;
} float_bits;

/* Reads a short decimal, whose one division is correctly rounded. The C library is far slower. */
static bool read_short(span text, double *number) {
  bool is_negative = text.start[0] == '-';
  if (text.length > EXACT_DIGITS) return false;
  uint64_t digits = 0;
  uint32_t decimals = 0;
  for (uint32_t i = is_negative; i < text.length; i++) {
    if (text.start[i] == '.') {
      decimals = text.length - i - 1;
    } else if (text.start[i] >= '0' && text.start[i] <= '9') {
      digits = digits * 10 + (text.start[i] - '0');
    } else {
      return false;
    }
  }
  *number = (is_negative ? -(double)digits : (double)digits) / POWERS[decimals];
  return true;
}

/* A numeral is followed by a byte that is no part of a number. */
static double read_double(span text) {
  double number;
  return read_short(text, &number) ? number : strtod(text.start, NULL);
}

uint64_t to_float(const value *given, uint32_t size) {
  float_bits result = {0};
  double number = read_double(given->text);
  if (size == sizeof(double)) {
    result.wide = number;
  } else {
    result.narrow = (float)number;
    if (isinf(result.narrow)) fail(OUT_OF_RANGE, given->text);
  }
  return result.bits;
}

static bool read_digits(span text, uint64_t *number) {
  uint64_t total = 0;
  for (uint32_t i = 0; i < text.length; i++) {
    uint32_t digit = text.start[i] - '0';
    if (digit > 9 || total > (UINT64_MAX - digit) / 10) return false;
    total = total * 10 + digit;
  }
  *number = total;
  return text.length > 0;
}

bool to_integer(const value *given, uint32_t size, bool is_signed, uint64_t *bits) {
  if (given->kind == UNSIGNED || given->kind == SIGNED) {
    *bits = given->bits;
    return true;
  }
  if (given->kind != NUMERAL && given->kind != STRING) return false;
  span text = given->text;
  bool is_negative = text.length > 0 && text.start[0] == '-';
  uint64_t magnitude;
  if (!read_digits((span){text.start + is_negative, text.length - is_negative}, &magnitude)) {
    /* JSON Schema takes 1.0 and 1e3 for integers. */
    if (given->kind != NUMERAL) return false;
    double number = fabs(read_double(text));
    if (number >= (double)INEXACT || number != floor(number)) return false;
    magnitude = (uint64_t)number;
  }
  uint64_t highest = UINT64_MAX >> (64 - 8 * size + is_signed);
  uint64_t lowest = is_signed ? highest + 1 : 0;
  *bits = is_negative ? -magnitude : magnitude;
  return magnitude <= (is_negative ? lowest : highest);
}

/* Writes `number` with its last `decimals` digits after a point. */
static void put_decimal(uint64_t number, uint32_t decimals) {
  char digits[24], *end = digits + sizeof digits, *at = end;
  for (uint32_t i = 0; number > 0 || i <= decimals; i++, number /= 10) {
    if (i == decimals && i > 0) *--at = '.';
    *--at = (char)('0' + number % 10);
  }
  put((span){at, end - at});
}

void put_digits(uint64_t number) { put_decimal(number, 0); }

static bool reads_back(double read, double number, bool is_narrow) {
  return is_narrow ? (float)read == (float)number : read == number;
}

/* Writes few digits that give the same number when they are read. */
static void put_float(double number, bool is_narrow) {
  if (!isfinite(number)) {
    put(span_of(isnan(number) ? "\"NaN\"" : number > 0 ? "\"Infinity\"" : "\"-Infinity\""));
    return;
  }
  if (signbit(number)) put(LITERAL("-"));
  number = fabs(number);
  for (uint32_t decimals = 0; decimals <= EXACT_DIGITS; decimals++) {
    double digits = rint(number * POWERS[decimals]);
    if (digits >= POWERS[EXACT_DIGITS]) break;
    if (reads_back(digits / POWERS[decimals], number, is_narrow)) {
      put_decimal((uint64_t)digits, decimals);
      return;
    }
  }
  char text[32];
  for (int digits = is_narrow ? 6 : EXACT_DIGITS;; digits++) {
    if (number < (double)INEXACT) {
      snprintf(text, sizeof text, "%.*g", digits, number);
    } else {
      snprintf(text, sizeof text, "%.*e", digits - 1, number);
    }
    if (digits == 17 || reads_back(strtod(text, NULL), number, is_narrow)) break;
  }
  put(span_of(text));
}

void put_number(const value *number) {
  float_bits given = {number->bits};
  if (number->kind == FLOAT || number->kind == DOUBLE) {
    put_float(number->kind == FLOAT ? given.narrow : given.wide, number->kind == FLOAT);
    return;
  }
  bool is_negative = number->kind == SIGNED && (int64_t)given.bits < 0;
  uint64_t magnitude = is_negative ? -given.bits : given.bits;
  if (magnitude >= INEXACT) put(LITERAL("\""));
  if (is_negative) put(LITERAL("-"));
  put_digits(magnitude);
  if (magnitude >= INEXACT) put(LITERAL("\""));
}
