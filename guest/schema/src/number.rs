//! Numbers as their decimal text means them, and where a double would mean something else.

use crate::document::{Node, TWO_TO_53, is_integer};
use crate::error::JsonProblem;
use crate::parse::DocumentRole;

const TWO_TO_64: f64 = 18_446_744_073_709_551_616.0;

/// Reads a JSON number, and says why parsers would disagree about it, if they would.
pub(crate) fn read(text: &str, role: DocumentRole) -> (Node, Option<JsonProblem>) {
    let value: f64 = text.parse().unwrap_or(f64::NAN);
    let is_digits = !text.contains(['.', 'e', 'E']);
    // Up to 15 digits always survive, unless an exponent takes them out of range.
    let short = text.len() <= 15 && !text.contains(['e', 'E']);
    let loses_digits = !short && (!value.is_finite() || Decimal::read(text) != Decimal::of(value));
    let problem = match role {
        _ if !value.is_finite() => Some(JsonProblem::NumberTooLarge),
        DocumentRole::Schema => None,
        DocumentRole::WideArguments if is_digits => {
            let fits = text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
            (!fits).then_some(JsonProblem::Over64Bits)
        }
        _ if is_digits && value.abs() >= TWO_TO_53 => Some(JsonProblem::IntegerTooLarge),
        _ => (loses_digits && is_integer(value)).then_some(JsonProblem::Rounded),
    };
    let (offset, rounded) = match wide_integer(value, 0) {
        None => (0, loses_digits),
        Some(nearest) if is_digits => {
            let offset = text.parse::<i128>().ok().and_then(|exact| exact.checked_sub(nearest));
            offset.and_then(|offset| offset.try_into().ok()).map_or((0, true), |it| (it, false))
        }
        // Most parsers read this spelling as the double, and some as the decimal.
        Some(nearest) => (0, Decimal::read(text) != Decimal::of_integer(nearest)),
    };
    (Node::Number { value, offset, rounded }, problem)
}

/// The exact value of a number whose size is from 2^53 to 2^64, where doubles skip integers.
#[expect(clippy::cast_possible_truncation, reason = "such a double is whole, and fits")]
pub(crate) fn wide_integer(value: f64, offset: i16) -> Option<i128> {
    let is_wide = (TWO_TO_53..=TWO_TO_64).contains(&value.abs());
    is_wide.then(|| (value as i128).saturating_add(offset.into()))
}

/// Decides in decimal, so that 19.99 is a multiple of 0.01.
pub(crate) fn is_multiple(value: f64, offset: i16, step: f64) -> bool {
    let value = wide_integer(value, offset).map_or_else(|| Decimal::of(value), Decimal::of_integer);
    let (Some(value), Some(step)) = (value, Decimal::of(step)) else { return false };
    // `digits` has no factor of ten, so a value with a lower exponent than the step's is no multiple.
    // A step has fewer than 64 factors of two or five, so more tens than that change nothing.
    let Ok(tens) = usize::try_from(value.exponent.saturating_sub(step.exponent)) else {
        return value.digits == 0;
    };
    let rest = |digits: u64| digits.checked_rem(step.digits).unwrap_or(1);
    (0..tens.min(64)).fold(rest(value.digits), |digits, _| rest(digits.saturating_mul(10))) == 0
}

/// A magnitude of `digits` × 10^`exponent`, with no zero at the end of `digits`.
#[derive(PartialEq)]
struct Decimal {
    digits: u64,
    exponent: i64,
}

impl Decimal {
    /// The shortest decimal that reads as this double. It has at most 17 digits.
    fn of(value: f64) -> Option<Self> {
        Self::read(&format!("{value:e}"))
    }

    fn of_integer(value: i128) -> Option<Self> {
        Self::read(&value.to_string())
    }

    /// `None` if there are too many digits for any double.
    fn read(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let significant = mantissa.trim_end_matches(['0', '.']);
        let zeros = mantissa[significant.len()..].matches('0').count();
        let mut digits = significant.chars().filter_map(|c| c.to_digit(10));
        let digits = digits.try_fold(0u64, |sum, d| sum.checked_mul(10)?.checked_add(d.into()))?;
        if digits == 0 {
            return Some(Self { digits, exponent: 0 });
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?)
            .checked_add(zeros as i64)?
            .checked_sub(fraction as i64)?;
        Some(Self { digits, exponent })
    }
}
