//! Reads a number with a unit that [`Number`] does not know: `1,5 kg`, `MXN 12.50` or `$1.2M`.
//!
//! Any word could be a unit, as in `12b` or `INV 123`, so only a whole column shows whether it is one.

use super::number::{Mark, Number, SEPARATORS, take_sign, take_unit};

pub(super) struct Measure<'a> {
    /// It has no line's end.
    pub unit: &'a str,
    /// The cell without that unit, which is a number with at least one of the marks.
    pub number: String,
    /// Whether it is written as amounts are, and codes and addresses seldom are.
    pub is_amount: bool,
}

const UNIT_CHARACTERS: usize = 12;

impl<'a> Measure<'a> {
    pub(super) fn read(text: &'a str) -> Option<Self> {
        let (sign, text) = take_sign(text);
        let (currency, rest) = match take_unit(text) {
            (unit, rest) if text.starts_with(unit) => (unit, rest),
            _ => ("", text),
        };
        let mut measure = if rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            Self::with_unit_last(currency, rest)
        } else {
            Self::with_unit_first(text)
        }?;
        measure.number = String::from_iter(sign) + &measure.number;
        let is_number = |mark| Number::read(&measure.number, mark).is_some();
        (is_number(Mark::Point) || is_number(Mark::Comma)).then_some(measure)
    }

    fn with_unit_last(currency: &str, text: &'a str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && !SEPARATORS.contains(&c))?;
        let (number, unit) = text.split_at(end);
        // The last digit of m2 or m3 is a power.
        let name = unit.strip_suffix("m2").or(unit.strip_suffix("m3")).unwrap_or(unit);
        let is_unit = unit.starts_with(|c: char| !c.is_ascii_punctuation() || c == '/')
            && unit.chars().nth(UNIT_CHARACTERS).is_none()
            && !name.contains(|c: char| c.is_ascii_digit() || c.is_control());
        let is_plain = currency.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
        let is_amount = !is_plain && !unit.contains(char::is_whitespace);
        is_unit.then(|| Self { unit, number: [currency, number.trim_end()].concat(), is_amount })
    }

    /// Only a currency comes first: a sign, or a short name such as `MXN`, `Rp` or `Fr.`.
    fn with_unit_first(text: &'a str) -> Option<Self> {
        let start = text.find(|c: char| c.is_ascii_digit() || "-\u{2212}(".contains(c))?;
        let (before, number) = text.split_at(start);
        let unit = before.trim_end();
        let is_sign = |c| matches!(c, '$' | '¢' | '฿' | '\u{20a0}'..='\u{20cf}');
        let name = unit.strip_suffix(|c| is_sign(c) || c == '.').unwrap_or(unit);
        let is_name = name.starts_with(char::is_uppercase)
            && name.chars().nth(3).is_none()
            && name.chars().all(char::is_alphabetic);
        let has_sign = unit.ends_with(is_sign) && (is_name || name.is_empty());
        let is_spaced = unit.len() < before.len();
        let has_mark = number.contains(['.', ',']);
        let is_amount = has_sign || (is_spaced && has_mark);
        (has_sign || is_name).then(|| Self { unit, number: number.into(), is_amount })
    }
}
