//! Chooses a column's type from a survey of its cells.
//!
//! Numbers and dates are stored so that they sum and compare rightly, and anything else as it is
//! written. Where that takes a guess, or would lose something, the user must choose.

use super::column::{Column, Storage, Type};
use super::date::Order;
use super::number::Mark;
use super::survey::{AsNumbers, Example, Measures, Survey};

/// Why a column's type is for the user to choose.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Doubt {
    #[error("has numbers such as {0}, where the mark could begin a fraction or group thousands")]
    Mark(Example),
    #[error("has dates such as {0}, where either the day or the month could be first")]
    Order(Example),
    #[error("has dates with no century, such as {0}; as dates, they are taken for 1969 to 2068")]
    Century(Example),
    #[error("has numbers, but {0} is not written as the others are")]
    NotNumber(Example),
    #[error("has dates, but {0} is not a date, or is not written as the others are")]
    NotDate(Example),
    #[error("has amounts in more than one unit, such as {0}; as numbers, they lose their units")]
    Units(Example),
    #[error("has numbers such as {0}, whose zeros may matter; as numbers, they lose them")]
    Zeros(Example),
    #[error("has numbers such as {0}, with more digits than SQLite keeps; as numbers, they round")]
    Digits(Example),
}

/// How the whole file writes numbers and dates, as far as it shows.
#[derive(Clone, Copy)]
pub(super) struct Habits {
    mark: Option<Mark>,
    order: Option<Order>,
    /// Whether it is JSON or has commas between its cells, so that `1.234` is likely what it seems.
    favours_point: bool,
}

impl Doubt {
    /// The types other than text that would settle it.
    pub fn choices(&self) -> &'static str {
        match self {
            Self::Order(_) | Self::Century(_) | Self::NotDate(_) => "day-first or month-first",
            _ => "decimal-point or decimal-comma",
        }
    }
}

impl Habits {
    pub(super) fn of(surveys: &[&Survey], separator: Option<u8>) -> Self {
        let marks = surveys.iter().copied().filter(|it| it.has_fraction());
        Self {
            mark: the_same(marks.filter_map(only_mark)),
            order: the_same(surveys.iter().copied().filter_map(only_order)),
            favours_point: separator.is_none_or(|separator| separator == b','),
        }
    }
}

/// The column that the user asked for. A cell that is not of its type is found when it is stored.
pub(super) fn as_told(name: &str, survey: &Survey, wanted: Type) -> Column {
    let amounts = |mark| match survey.in_one_unit() {
        Some((unit, bare)) => in_unit(numbers(name, bare, mark), unit, survey),
        None => numbers(name, survey, mark),
    };
    match wanted {
        Type::Text => text(name, None),
        Type::DecimalPoint => amounts(Mark::Point),
        Type::DecimalComma => amounts(Mark::Comma),
        Type::DayFirst => dates(name, survey, Order::DayFirst),
        Type::MonthFirst => dates(name, survey, Order::MonthFirstAlways),
    }
}

/// A key is never rewritten, so it is text unless all of it is plain integers.
pub(super) fn as_key(name: &str, survey: &Survey) -> Column {
    let AsNumbers { miss, code, has_fraction, has_huge, is_rewritten, .. } = &survey.point;
    let is_plain =
        miss.is_none() && code.is_none() && !(*has_fraction || *has_huge || *is_rewritten);
    if is_plain && survey.values > 0 && survey.placeholder.is_none() {
        numbers(name, survey, Mark::Point)
    } else {
        text(name, None)
    }
}

pub(super) fn from_cells(name: &str, survey: &Survey, habits: Habits) -> Result<Column, Doubt> {
    let mut column = if survey.values > 0 && survey.booleans == survey.values {
        let notes = vec!["1 for true, 0 for false".into()];
        Ok(Column::new(name, notes, Storage::Boolean))
    } else if is_most(survey, survey.numbers) {
        choose_numbers(name, survey, habits)
    } else if is_most(survey, survey.dates) {
        choose_dates(name, survey, habits)
    } else {
        choose_measures(name, survey, habits)
    }?;
    let amount = survey.amount.as_ref().or(possible_amount(survey));
    if let Some(Example { line, .. }) = amount.filter(|_| column.storage == Storage::Text) {
        column.has_amounts_as_text = true;
        column
            .notes
            .push(format!("sum and comparisons would misread amounts such as that on line {line}"));
    }
    Ok(column)
}

/// Half is enough to show what a column is meant to be, though the rest are something else.
fn is_most(survey: &Survey, count: u64) -> bool {
    count > 0 && count >= survey.values - count
}

/// For a column in which too few cells are numbers, unless their units are taken off.
fn choose_measures(name: &str, survey: &Survey, habits: Habits) -> Result<Column, Doubt> {
    let Measures { first, numbers, has_amount, other_unit, .. } = &survey.measures;
    if let Some((unit, bare)) = survey.in_one_unit().filter(|_| *has_amount) {
        // As with a currency, a unit shows that the cells were written for people, in any country.
        let habits = Habits { favours_point: false, ..habits };
        return Ok(in_unit(choose_numbers(name, bare, habits)?, unit, survey));
    }
    let odd = survey.word.as_ref().or(other_unit.as_ref());
    let bare = numbers.as_deref().filter(|bare| is_most(survey, survey.numbers + bare.values));
    let has_fraction = bare.is_some_and(|bare| bare.has_fraction() || survey.has_fraction());
    if let Some(odd) = odd.filter(|_| *has_amount && has_fraction) {
        return Err(Doubt::NotNumber(odd.clone()));
    }
    let has_numbers = survey.numbers > 0 || *has_amount || possible_amount(survey).is_some();
    Ok(text(name, odd.or(first.as_ref()).filter(|_| has_numbers)))
}

/// The first cell of a column that could be amounts or codes, as `MXN 500` is no different from
/// `INV 500`. Cells such as `A1` and `INV 007` are surely codes.
fn possible_amount(survey: &Survey) -> Option<&Example> {
    let (_, bare) = survey.in_one_unit()?;
    let first = survey.measures.first.as_ref()?;
    let is_one_word =
        first.text.starts_with(char::is_alphabetic) && !first.text.contains(char::is_whitespace);
    let is_code = bare.point.code.is_some() || (is_one_word && !bare.has_fraction());
    (!is_code).then_some(first)
}

/// Makes the column for the cells of `survey` from one that was chosen for them without their `unit`.
fn in_unit(mut column: Column, unit: &str, survey: &Survey) -> Column {
    if column.storage != Storage::Text {
        column.has_measures = true;
        column.notes.insert(0, format!("in {unit}"));
        column.notes.extend(placeholder_note(survey));
    }
    column
}

fn choose_numbers(name: &str, survey: &Survey, habits: Habits) -> Result<Column, Doubt> {
    let Survey { point, comma, .. } = survey;
    let is_amounts = survey.has_fraction() || !point.unit.is_empty();
    if let Some(miss) = later(&point.miss, &comma.miss) {
        return if is_amounts { Err(Doubt::NotNumber(miss)) } else { Ok(text(name, Some(&miss))) };
    }
    let usual = (habits.favours_point && !point.is_rewritten).then_some(Mark::Point);
    let mark = match (only_mark(survey), &survey.ambiguous) {
        (Some(mark), _) => mark,
        (None, None) => Mark::Point,
        (None, Some(cell)) => habits.mark.or(usual).ok_or_else(|| Doubt::Mark(cell.clone()))?,
    };
    let found = survey.as_numbers(mark);
    let lost = found.code.as_ref().or(found.inexact.as_ref().filter(|_| found.has_huge));
    match found {
        AsNumbers { other_unit: Some(cell), .. } => Err(Doubt::Units(cell.clone())),
        _ if !found.has_fraction && (lost.is_some() || found.has_huge) => Ok(text(name, lost)),
        AsNumbers { zeros: Some(cell), .. } => Err(Doubt::Zeros(cell.clone())),
        AsNumbers { inexact: Some(cell), has_fraction: true, .. } => {
            Err(Doubt::Digits(cell.clone()))
        }
        _ => Ok(numbers(name, survey, mark)),
    }
}

fn choose_dates(name: &str, survey: &Survey, habits: Habits) -> Result<Column, Doubt> {
    if let Some(miss) = later(&survey.day_first.miss, &survey.month_first.miss) {
        return Err(Doubt::NotDate(miss));
    }
    let order = match (only_order(survey), &survey.ambiguous) {
        (Some(order), _) => order,
        (None, None) => Order::DayFirst,
        (None, Some(cell)) => habits.order.ok_or_else(|| Doubt::Order(cell.clone()))?,
    };
    match &survey.as_dates(order).short_year {
        Some(cell) => Err(Doubt::Century(cell.clone())),
        None => Ok(dates(name, survey, order)),
    }
}

/// `cause` is the cell that keeps it from being a column of numbers.
fn text(name: &str, cause: Option<&Example>) -> Column {
    let note = |cell: &Example| format!("not numbers, because of line {}", cell.line);
    Column::new(name, Vec::from_iter(cause.map(note)), Storage::Text)
}

fn numbers(name: &str, survey: &Survey, mark: Mark) -> Column {
    let found = survey.as_numbers(mark);
    let mut notes = Vec::new();
    if !found.unit.is_empty() && found.other_unit.is_none() {
        notes.push(format!("in {}", found.unit));
    }
    if found.is_rewritten || survey.ambiguous.is_some() {
        notes.push(match mark {
            Mark::Point => "read with a decimal point".into(),
            Mark::Comma => "read with a decimal comma".into(),
        });
    }
    notes.extend(placeholder_note(survey));
    let is_whole = !found.has_fraction && !found.has_huge;
    let storage = if is_whole { Storage::Integer(mark) } else { Storage::Real(mark) };
    Column::new(name, notes, storage)
}

fn dates(name: &str, survey: &Survey, order: Order) -> Column {
    let found = survey.as_dates(order);
    let is_kept = found.miss.is_none() && !found.is_rewritten && found.time_separators.len() <= 1;
    let mut notes = vec![match found.time_separators.first() {
        None => "YYYY-MM-DD".to_owned(),
        Some(b'T') if is_kept => "YYYY-MM-DDTHH:MM:SS".to_owned(),
        Some(_) => "YYYY-MM-DD HH:MM:SS".to_owned(),
    }];
    if survey.ambiguous.is_some()
        || only_order(survey).is_some()
        || order == Order::MonthFirstAlways
    {
        notes.push(match order {
            Order::DayFirst => "read with the day first".into(),
            Order::MonthFirst | Order::MonthFirstAlways => "read with the month first".into(),
        });
    }
    if found.zones.len() > 1 {
        notes.push("in several time zones, so compare them through datetime()".into());
    }
    notes.extend(placeholder_note(survey));
    let storage = if is_kept { Storage::IsoDate } else { Storage::Date(order) };
    Column::new(name, notes, storage)
}

fn placeholder_note(survey: &Survey) -> Option<String> {
    survey.placeholder.as_ref().map(|cell| format!("NULL for cells such as {}", cell.text))
}

/// The mark with which every cell is a number, if there is just one.
fn only_mark(survey: &Survey) -> Option<Mark> {
    match (&survey.point.miss, &survey.comma.miss) {
        (None, Some(_)) => Some(Mark::Point),
        (Some(_), None) => Some(Mark::Comma),
        _ => None,
    }
}

/// The order in which every cell is a date, if there is just one.
fn only_order(survey: &Survey) -> Option<Order> {
    match (&survey.day_first.miss, &survey.month_first.miss) {
        (None, Some(_)) => Some(Order::DayFirst),
        (Some(_), None) => Some(Order::MonthFirst),
        _ => None,
    }
}

/// The cell that rules out the second of two readings, if both are ruled out.
fn later(first: &Option<Example>, second: &Option<Example>) -> Option<Example> {
    [first.as_ref()?, second.as_ref()?].into_iter().max_by_key(|cell| cell.line).cloned()
}

fn the_same<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}
