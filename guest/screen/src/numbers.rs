//! Tells card, bank account, social security and phone numbers from other digits.

use crate::span::{Span, run, run_back, whole_words};

/// The countries that use IBANs, by the length of theirs, from 15 characters up (ISO 13616).
const IBAN_COUNTRIES: [&str; 19] = [
    "NO",
    "BE",
    "",
    "DKFIFKFOGLNLSD",
    "MKSI",
    "ATBAEEKZLTLUMNXK",
    "CHHRLILV",
    "BGBHCRDEGBGEIEMERSVA",
    "AEGIILIQOMSOTL",
    "ADCZESMDPKROSASESKTNVG",
    "LYPTST",
    "ISTR",
    "BIDJFRGRITMCMRSM",
    "ALAZBYCYDOGTHNHULBNIPLSV",
    "BREGPSQAUA",
    "JOKWMUYE",
    "MTSC",
    "LC",
    "RU",
];

/// Matches a card number, which needs an issuer's prefix and Luhn's check digit. About one long
/// number in forty has both by chance, so a number that the text calls an order or the like is
/// passed over.
pub(crate) fn card(text: &[u8], head: Span) -> Option<Span> {
    let head = alone(text, head)?;
    let number = text.get(head.clone())?;
    let issued = match (digits(number).count(), decimal(number.get(..4)?)) {
        (14, 3000..=3059 | 3600..=3699 | 3800..=3999) | (15, 3400..=3499 | 3700..=3799) => true,
        (16, prefix) => matches!(prefix,
            2200..=2204 | 2221..=2720 | 3528..=3589 | 4000..=4999 | 5100..=5599 | 6011
            | 6200..=6299 | 6440..=6599),
        _ => false,
    };
    // A UUID's digits have dashes too, but groups of eight and twelve, and one more dash joins them to its rest.
    let is_uuid = match number {
        [_, _, _, _, _, _, _, _, b'-', _, _, _, _, b'-', ..] => text.get(head.end) == Some(&b'-'),
        [_, _, _, _, b'-', rest @ ..] => {
            rest.len() == 12 && text.get(..head.start)?.ends_with(b"-")
        }
        _ => false,
    };
    if !issued || is_uuid || !has_luhn_check_digit(number) {
        return None;
    }
    let label =
        run_back(text, head.start, 24, |byte| !byte.is_ascii_digit() && !b",\n".contains(byte));
    let label = text.get(label..head.start)?;
    let says = |word: &str| {
        let mut places = label.windows(word.len());
        places.any(|place| place.eq_ignore_ascii_case(word.as_bytes()))
    };
    let is_other = ["order", "invoice", "tracking", "serial"].into_iter().any(says)
        || is_in_series(text, head.clone());
    (says("card") || !is_other).then_some(head)
}

/// Matches an IBAN, which needs its country's length and the check digits of ISO 7064.
pub(crate) fn iban(text: &[u8], head: Span) -> Option<Span> {
    let country = text.get(head.clone())?.get(..2)?;
    let listed = |countries: &&str| countries.as_bytes().chunks(2).any(|known| known == country);
    let length = IBAN_COUNTRIES.iter().position(listed)?.checked_add(15)?;
    let append = |rest: u32, byte: u8| {
        let value = char::from(byte).to_digit(36)?;
        Some(rest.checked_mul(if value < 10 { 10 } else { 100 })?.checked_add(value)? % 97)
    };
    // Hex can spell a few countries, such as BE and DE, whose accounts are all digits.
    let radix = if country.iter().all(u8::is_ascii_hexdigit) { 10 } else { 36 };
    let mut end = head.end;
    let mut rest = 0;
    for _ in 4..length {
        end = run(text, end, 1, |byte| b" -+".contains(byte));
        rest = append(rest, *text.get(end).filter(|&&it| char::from(it).is_digit(radix))?)?;
        end = end.checked_add(1)?;
    }
    let rest = text.get(head.clone())?.iter().copied().try_fold(rest, append)?;
    whole_words(text, head.start..end).filter(|_| rest == 1)
}

/// Matches a US social security number whose area, group and serial number could have been issued.
pub(crate) fn ssn(text: &[u8], head: Span) -> Option<Span> {
    let start = run(text, head.start, head.len(), |byte| !byte.is_ascii_digit());
    let number = decimal(text.get(start..head.end)?);
    let area = number / 1_000_000;
    let group = number / 10_000 % 100;
    let serial = number % 10_000;
    alone(text, start..head.end)
        .filter(|_| matches!(area, 1..=665 | 667..=899) && group > 0 && serial > 0)
}

/// Matches a phone number as E.164 has it: a plus sign and 8 to 15 digits, perhaps in groups.
pub(crate) fn phone(text: &[u8], head: Span) -> Option<Span> {
    if run_back(text, head.start, 1, u8::is_ascii_alphanumeric) < head.start {
        return None;
    }
    let mut end = head.start.checked_add(1)?;
    let mut count = 0usize;
    let mut longest = None;
    loop {
        let group = run(text, end, 2, |byte| b" -()".contains(byte));
        end = run(text, group, 16, u8::is_ascii_digit);
        count = count.saturating_add((group..end).len());
        if end == group || count > 15 {
            return whole_words(text, head.start..longest?);
        }
        longest = (count >= 8).then_some(end);
    }
}

/// Whether a number in groups of four is part of a hex dump or a table: four or more such groups stand
/// beside it, and they are not further cards.
fn is_in_series(text: &[u8], span: Span) -> bool {
    let gap = match text.get(span.clone()) {
        Some([_, _, _, _, gap @ (b' ' | b'+'), _, _, _, _, next, ..]) if gap == next => *gap,
        _ => return false,
    };
    let before = text.get(..span.start).unwrap_or_default();
    let after = text.get(span.end..).unwrap_or_default();
    let is_group = |group: &[u8]| group.iter().all(u8::is_ascii_hexdigit);
    let earlier = before.rchunks_exact(5).take(16).map_while(|it| it.strip_suffix(&[gap]));
    let later = after.chunks_exact(5).take(16).map_while(|it| it.strip_prefix(&[gap]));
    let earlier = Vec::from_iter(earlier.take_while(|group| is_group(group)));
    let later = Vec::from_iter(later.take_while(|group| is_group(group)));
    let earlier = Vec::from_iter(earlier.into_iter().rev().flatten().copied());
    let later = later.concat();
    let mut numbers = earlier.rchunks_exact(16).chain(later.chunks_exact(16));
    earlier.len().saturating_add(later.len()) >= 16
        && (earlier.iter().chain(&later).any(u8::is_ascii_alphabetic)
            || !numbers.all(has_luhn_check_digit))
}

/// The span, unless it is part of a longer number or code, such as a fraction or a UUID.
fn alone(text: &[u8], span: Span) -> Option<Span> {
    let before = matches!(text.get(..span.start)?, [.., b'0'..=b'9', b'.' | b'-']);
    let after = matches!(text.get(span.end..)?, [b'.' | b'-', b'0'..=b'9', ..]);
    whole_words(text, span).filter(|_| !before && !after)
}

#[expect(clippy::arithmetic_side_effects, reason = "each digit is below ten")]
fn has_luhn_check_digit(number: &[u8]) -> bool {
    let doubled = |(place, digit): (usize, u32)| {
        if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }
    };
    digits(number).rev().enumerate().map(doubled).sum::<u32>().is_multiple_of(10)
}

fn digits(text: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    text.iter().filter_map(|&byte| char::from(byte).to_digit(10))
}

/// The number that the digits in `text` spell. Callers pass at most nine.
fn decimal(text: &[u8]) -> u32 {
    digits(text).fold(0, |number, digit| number.saturating_mul(10).saturating_add(digit))
}
