/* Converts numbers from and to the way that JSON spells them. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

/* From here on, readers of JSON round integers, so these are written as strings. */
static const uint64_t INEXACT = 1ULL << 53;
/* A double holds any number of this many digits, and these powers of ten, exactly. */
enum { EXACT_DIGITS = 15, MOST_DECIMALS = 22 };
static const double POWERS[MOST_DECIMALS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                 1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
/* One more digit fits in 64 bits after a number below this. */
static const uint64_t MOST_DIGITS = 1000000000000000000;

typedef unsigned __int128 uint128;

typedef union {
  uint64_t bits;
  double wide;
  float narrow;
} float_bits;

/* The C library takes many thousand instructions for a number, so it is left only the
 * unusual ones: those with an exponent, or more than MOST_DECIMALS decimals. */

static uint64_t power_of_five(uint32_t exponent) {
  return (uint64_t)(POWERS[exponent] / (1 << exponent));
}

/* The double nearest to `digits` / 10^`decimals`. */
static double from_decimal(uint64_t digits, uint32_t decimals) {
  if (digits < INEXACT || decimals == 0) return (double)digits / POWERS[decimals];
  /* The quotient has 62 bits or 63, and its last says whether more follow, so it rounds well. */
  uint64_t divisor = power_of_five(decimals);
  int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(divisor);
  uint128 dividend = (uint128)digits << shift;
  uint64_t quotient = dividend / divisor;
  bool is_exact = (uint128)quotient * divisor == dividend;
  return ldexp((double)(quotient | !is_exact), -shift - (int)decimals);
}

/* The integer nearest to `number` * 10^`decimals`, which is from 10^EXACT_DIGITS to MOST_DIGITS. */
static uint64_t to_decimal(double number, uint32_t decimals) {
  int exponent;
  uint64_t significand = (uint64_t)(frexp(number, &exponent) * (double)INEXACT);
  uint128 product = (uint128)significand * power_of_five(decimals);
  int shift = DBL_MANT_DIG - exponent - (int)decimals;
  return shift <= 0 ? product << -shift : ((product >> (shift - 1)) + 1) / 2;
}

static bool read_plain(span text, double *number) {
  bool is_negative = text.start[0] == '-';
  uint64_t digits = 0;
  uint32_t decimals = 0;
  for (uint32_t i = is_negative; i < text.length; i++) {
    uint32_t digit = text.start[i] - '0';
    if (digit <= 9 && digits < MOST_DIGITS) {
      digits = digits * 10 + digit;
    } else if (text.start[i] == '.' && text.length - i - 1 <= MOST_DECIMALS) {
      decimals = text.length - i - 1;
    } else {
      return false;
    }
  }
  *number = copysign(from_decimal(digits, decimals), is_negative ? -1 : 1);
  return true;
}

/* A numeral is followed by a byte that is no part of a number. */
static double read_double(span text) {
  double number;
  return read_plain(text, &number) ? number : strtod(text.start, NULL);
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
  char digits[MOST_DECIMALS + 2], *end = digits + sizeof digits, *at = end;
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
  bool is_plain = number == 0 || (number >= 1e-6 && number < (double)INEXACT);
  for (uint32_t decimals = 0; is_plain && decimals <= MOST_DECIMALS; decimals++) {
    double scaled = number * POWERS[decimals];
    if (scaled >= (double)MOST_DIGITS) break;
    uint64_t digits =
        scaled < POWERS[EXACT_DIGITS] ? (uint64_t)rint(scaled) : to_decimal(number, decimals);
    if (reads_back(from_decimal(digits, decimals), number, is_narrow)) {
      put_decimal(digits, decimals);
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
