//! Reads a date as spreadsheets write it, such as `31/01/2024 5:07 PM` or `Jan 31, 2024`, and writes
//! it in the form that SQLite sorts and computes with.

use std::fmt::Write as _;
use std::ops::RangeInclusive;

use super::number::is_digits;

/// Which comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    DayFirst,
    /// Except with full stops, as in `01.02.2024`, which few write with the month first.
    MonthFirst,
    /// Whatever the separator, since the user has said so.
    MonthFirstAlways,
}

pub(super) struct Date {
    /// `YYYY-MM-DD`, and then ` HH:MM:SS` and the zone if it has them.
    pub iso: String,
    /// `Z` or such as `+01:00`, or else empty.
    pub zone: String,
    /// Whether the century was left out. It is then taken as POSIX says: 1969 to 2068.
    pub has_short_year: bool,
}

/// Whether `text` is a day of the calendar, as `YYYY-MM-DD`.
pub(crate) fn is_iso_date(text: &str) -> bool {
    text.len() == DATE_BYTES && Date::read(text, Order::DayFirst).is_some_and(|it| it.iso == text)
}

impl Date {
    pub(super) fn read(text: &str, order: Order) -> Option<Self> {
        let (first, separator, rest) = take_part(text)?;
        let (second, _, rest) = take_part(rest)?;
        let (third, time) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let has_name = !is_digits(first) || !is_digits(second);
        let (year, month, day) = match order {
            _ if !is_digits(first) => (third, first, second),
            _ if first.len() == 4 => (first, second, third),
            _ if has_name => (third, second, first),
            Order::DayFirst => (third, second, first),
            Order::MonthFirst if separator == "." => (third, second, first),
            Order::MonthFirst | Order::MonthFirstAlways => (third, first, second),
        };
        // Such texts are more often codes, or the versions of programs.
        let is_padded = first.len() == 2 && second.len() == 2;
        let may_be_short = has_name || separator == "/" || (separator == "." && is_padded);
        if separator == " " && !has_name {
            return None;
        }
        let has_short_year = year.len() == 2 && may_be_short;
        let year = match year.parse::<u32>().ok()? {
            short @ ..69 if has_short_year => 2000 + short,
            short if has_short_year => 1900 + short,
            full @ 1.. if year.len() == 4 => full,
            _ => return None,
        };
        let month = two_digits(month, 1..=12).or_else(|| month_named(month))?;
        let day = two_digits(day, 1..=days_in(month, year))?;

        let mut iso = format!("{year:04}-{month:02}-{day:02}");
        let zone = if time.is_empty() { String::new() } else { add_time(&mut iso, time)? };
        iso += &zone;
        Some(Self { iso, zone, has_short_year })
    }

    /// Whether `text`, which this was read from, is already in a form that SQLite takes.
    pub(super) fn is_spelt_by(&self, text: &str) -> bool {
        let (date, time) = self.iso.split_at(DATE_BYTES);
        text == self.iso || text == format!("{date}{}", time.replacen(' ', "T", 1))
    }
}

pub(super) const DATE_BYTES: usize = "YYYY-MM-DD".len();

/// Splits a text into its first word, the separator after that, and the rest.
fn take_part(text: &str) -> Option<(&str, &str, &str)> {
    let (part, after) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric())?);
    let rest = after.trim_start_matches(['-', '/', '.', ',', ' ']);
    let separator = after.strip_suffix(rest)?;
    let separator = if separator.trim().is_empty() { separator } else { separator.trim() };
    (!part.is_empty() && !separator.is_empty()).then_some((part, separator, rest))
}

/// Appends the time in `text`, and returns its zone.
fn add_time(iso: &mut String, text: &str) -> Option<String> {
    let text = text.strip_prefix(['T', ' ', ','])?.trim_start();
    let in_clock = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
    let (clock, rest) = text.split_at(text.find(|c| !in_clock(c)).unwrap_or(text.len()));
    let (clock, fraction) = clock.split_at(clock.find('.').unwrap_or(clock.len()));
    let (hour, minute, second) = match Vec::from_iter(clock.split(':'))[..] {
        [hour, minute] if fraction.is_empty() => (hour, minute, "0"),
        [hour, minute, second] if fraction.get(1..).is_none_or(is_digits) => (hour, minute, second),
        _ => return None,
    };
    let (hour, zone) = match rest.trim_start().to_ascii_uppercase().as_str() {
        "AM" => (two_digits(hour, 1..=12)? % 12, String::new()),
        "PM" => (two_digits(hour, 1..=12)? % 12 + 12, String::new()),
        zone => (two_digits(hour, 0..=23)?, read_zone(zone)?),
    };
    let minute = two_digits(minute, 0..=59)?;
    let second = two_digits(second, 0..=59)?;
    write!(iso, " {hour:02}:{minute:02}:{second:02}{fraction}").ok()?;
    Some(zone)
}

fn read_zone(text: &str) -> Option<String> {
    match text {
        "" => Some(String::new()),
        "Z" | "UTC" | "GMT" => Some("Z".into()),
        _ => {
            let digits = text.strip_prefix(['+', '-'])?.replacen(':', "", 1);
            let (hours, minutes) = digits.split_at_checked(2)?;
            let hours = two_digits(hours, 0..=14)?;
            let minutes = if minutes.is_empty() { 0 } else { two_digits(minutes, 0..=59)? };
            Some(format!("{}{hours:02}:{minutes:02}", &text[..1]))
        }
    }
}

fn two_digits(text: &str, range: RangeInclusive<u32>) -> Option<u32> {
    text.parse().ok().filter(|value| text.len() <= 2 && is_digits(text) && range.contains(value))
}

fn month_named(text: &str) -> Option<u32> {
    const NAMES: &str =
        "january february march april may june july august september october november december";
    let text = text.to_ascii_lowercase();
    let mut months = (1..).zip(NAMES.split(' '));
    months.find(|(_, name)| text.len() >= 3 && name.starts_with(&text)).map(|(month, _)| month)
}

fn days_in(month: u32, year: u32) -> u32 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 => 28 + u32::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}
