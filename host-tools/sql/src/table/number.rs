//! Reads a number as spreadsheets write it: `1,234.56`, `1.234,56 €`, `($12.50)` or `7%`.

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

pub(super) struct Number {
    /// As Rust and SQL write it.
    pub plain: String,
    /// A currency or `%`, or else empty.
    pub unit: &'static str,
    /// How many digits follow the mark.
    pub scale: usize,
    /// Whether it is written as codes and telephone numbers are: `007` or `+4930123`.
    pub looks_like_code: bool,
}

impl Number {
    pub(super) fn read(text: &str, mark: Mark) -> Option<Self> {
        let (outer_sign, text) = take_sign(text);
        let (unit, text) = take_unit(text);
        let (inner_sign, text) = take_sign(text);
        let is_negative = match (outer_sign, inner_sign) {
            (sign, None) | (None, sign) => sign.is_some_and(|sign| sign != '+'),
            _ => return None,
        };
        // A spreadsheet's accounting format writes zero as `$ -`.
        if is_negative && text.is_empty() && !matches!(unit, "" | "%") {
            return Some(Self { plain: "0".into(), unit, scale: 0, looks_like_code: false });
        }
        if !text.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == ',') {
            return None;
        }

        let (text, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let (whole, fraction) = match text.split_once(mark.character()) {
            Some((whole, fraction)) if is_digits(fraction) => (whole, fraction),
            Some(_) => return None,
            None => (text, ""),
        };
        let digits = if whole.is_empty() { "0".into() } else { ungroup(whole)? };
        let has_signed_exponent = exponent.get(1..).is_some_and(|it| it.starts_with(['+', '-']));
        if !exponent.is_empty() && !is_digits(&exponent[1 + usize::from(has_signed_exponent)..]) {
            return None;
        }

        let has_plus = outer_sign == Some('+') && unit.is_empty();
        let is_odd = has_plus || (!exponent.is_empty() && !has_signed_exponent);
        let looks_like_code =
            (digits.len() > 1 && digits.starts_with('0')) || (is_odd && fraction.is_empty());
        let sign = if is_negative { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        let plain = [sign, &digits, point, fraction, exponent].concat();
        Some(Self { plain, unit, scale: fraction.len(), looks_like_code })
    }

    /// Whether a double gives back every digit.
    pub(super) fn fits_double(&self) -> bool {
        const ALWAYS_KEPT: usize = 15;
        if self.plain.len() <= ALWAYS_KEPT && !self.plain.contains(['e', 'E']) {
            return true;
        }
        let digits = significant_digits(&self.plain);
        let precision = digits.len().saturating_sub(1);
        self.plain.parse::<f64>().is_ok_and(|value| {
            [format!("{value:e}"), format!("{value:.precision$e}")]
                .iter()
                .any(|back| value.is_finite() && significant_digits(back) == digits)
        })
    }
}

impl Mark {
    fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What can stand between groups of digits.
pub(super) const SEPARATORS: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];

/// The first that fits is taken, so a unit comes before any that is a part of it.
const UNITS: &[&str] = &[
    "US$", "CA$", "A$", "C$", "HK$", "NZ$", "R$", "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "₪", "₱",
    "₴", "zł", "Kč", "kr.", "kr", "%", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD",
    "AUD", "BRL", "SEK", "NOK", "DKK", "PLN",
];

pub(super) fn take_sign(text: &str) -> (Option<char>, &str) {
    if let Some(inner) = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')) {
        return (Some('-'), inner);
    }
    match text.strip_prefix(['-', '\u{2212}', '+']) {
        Some(rest) => (text.chars().next(), rest),
        // Accounting programs put it last.
        None => text.strip_suffix('-').map_or((None, text), |rest| (Some('-'), rest)),
    }
}

pub(super) fn take_unit(text: &str) -> (&'static str, &str) {
    let is_digit = |c: char| c.is_ascii_digit();
    if text.starts_with(is_digit) && text.ends_with(is_digit) {
        return ("", text);
    }
    let around = |unit| Some((unit, text.strip_prefix(unit).or(text.strip_suffix(unit))?.trim()));
    UNITS.iter().copied().find_map(around).unwrap_or(("", text))
}

/// The digits of a whole number, which may be in groups of three, or of two as in India.
fn ungroup(text: &str) -> Option<String> {
    let Some(separator) = text.chars().find(|c| !c.is_ascii_digit()) else {
        return Some(text.into());
    };
    let groups = Vec::from_iter(text.split(separator));
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let all_have = |length| middle.iter().all(|group| group.len() == length);
    let is_grouped = SEPARATORS.contains(&separator)
        && groups.iter().all(|group| is_digits(group))
        && first.len() <= 3
        && !first.starts_with('0')
        && (all_have(3) || (separator == ',' && all_have(2)))
        && last.len() == 3;
    is_grouped.then(|| groups.concat())
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}
