//! Gathers what a column's cells could be: numbers with either decimal mark, or dates in either order.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use anchorite_wire::text::quoted;
use serde_json::Value;

use super::column::means_no_value;
use super::date::{DATE_BYTES, Date, Order};
use super::measure::Measure;
use super::number::{Mark, Number, is_digits};

/// A cell that shows something about its column.
#[derive(Clone, Debug)]
pub struct Example {
    /// Where its row begins in the file.
    pub line: u64,
    /// The cell's text.
    pub text: String,
}

#[derive(Default)]
pub(super) struct Survey {
    /// How many cells have a value.
    pub values: u64,
    /// The first cell such as `N/A`.
    pub placeholder: Option<Example>,
    pub booleans: u64,
    /// How many cells are numbers with at least one of the marks.
    pub numbers: u64,
    /// How many cells are dates in at least one of the orders.
    pub dates: u64,
    pub point: AsNumbers,
    pub comma: AsNumbers,
    pub day_first: AsDates,
    pub month_first: AsDates,
    /// The first cell that the two marks, or the two orders, make different values of.
    pub ambiguous: Option<Example>,
    /// The first cell that looks like an amount, by its fraction or its unit.
    pub amount: Option<Example>,
    /// The first cell that is no number, with any unit or none.
    pub word: Option<Example>,
    pub measures: Measures,
}

/// A column's cells that are numbers with a unit that is not known.
#[derive(Default)]
pub(super) struct Measures {
    pub first: Option<Example>,
    /// Those cells without their units.
    pub numbers: Option<Box<Survey>>,
    /// Whether one of them looks like an amount.
    pub has_amount: bool,
    /// The unit of the column's first number, which is empty if it has a known unit or none.
    pub unit: Option<String>,
    /// The first number that differs in that.
    pub other_unit: Option<Example>,
}

/// A column, read as numbers with one mark. Each example is the first of its kind.
#[derive(Default)]
pub(super) struct AsNumbers {
    pub miss: Option<Example>,
    /// A cell whose spelling says more than its value: `007`, or `1.10` beside `1.1`.
    pub code: Option<Example>,
    /// Such a cell that is doubtful even among fractions, where `1e3` is surely a number.
    pub zeros: Option<Example>,
    /// A cell with more digits than a double keeps.
    pub inexact: Option<Example>,
    /// A cell in another unit than an earlier one.
    pub other_unit: Option<Example>,
    pub unit: &'static str,
    /// Whether some value has a fraction or an exponent.
    pub has_fraction: bool,
    /// Whether some whole number does not fit in 64 bits.
    pub has_huge: bool,
    /// Whether some cell is not as SQL would write it.
    pub is_rewritten: bool,
    /// Whether some value other than zero has no unit.
    has_bare: bool,
    /// The number of decimals with which each value was written.
    scales: HashMap<u64, usize>,
}

/// A column, read as dates in one order.
#[derive(Default)]
pub(super) struct AsDates {
    pub miss: Option<Example>,
    pub short_year: Option<Example>,
    pub zones: BTreeSet<String>,
    /// What follows the date in the cells that have a time.
    pub time_separators: BTreeSet<u8>,
    /// Whether some cell is in a form that SQLite does not take.
    pub is_rewritten: bool,
}

impl Survey {
    /// `is_typed` says that the file tells strings from numbers, as JSON does.
    pub(super) fn add(&mut self, cell: &Value, line: u64, is_typed: bool) {
        let spelt;
        let text = match cell {
            Value::Null => return,
            Value::String(text) => text.trim(),
            other => {
                spelt = other.to_string();
                &spelt
            }
        };
        let cell_at = Cell { text, line };
        if means_no_value(text) {
            if !text.is_empty() {
                cell_at.note(&mut self.placeholder);
            }
            return;
        }
        self.values += 1;
        self.booleans += u64::from(cell.is_boolean());

        let mut point = Number::read(text, Mark::Point);
        let has_mark = cell.is_string() && text.contains(['.', ',']);
        if let Some(number) = point.as_mut().filter(|_| is_typed) {
            // Whoever wrote "123" in JSON meant a string, and whoever wrote 1e21 a number.
            number.looks_like_code =
                cell.is_string() && (number.looks_like_code || is_digits(text));
        }
        let with_comma = if has_mark { Number::read(text, Mark::Comma) } else { None };
        let comma = if has_mark { &with_comma } else { &point };
        self.numbers += u64::from(point.is_some() || comma.is_some());
        self.point.add(point.as_ref(), cell_at, cell.is_string());
        self.comma.add(comma.as_ref(), cell_at, cell.is_string());
        if point.as_ref().zip(comma.as_ref()).is_some_and(|(a, b)| a.plain != b.plain) {
            cell_at.note(&mut self.ambiguous);
        }

        let day_first = if point.is_some() { None } else { Date::read(text, Order::DayFirst) };
        let has_order = point.is_none() && day_first.as_ref().is_none_or(|it| it.iso != text);
        let swapped = if has_order { Date::read(text, Order::MonthFirst) } else { None };
        let month_first = if has_order { &swapped } else { &day_first };
        self.dates += u64::from(day_first.is_some() || month_first.is_some());
        self.day_first.add(day_first.as_ref(), cell_at);
        self.month_first.add(month_first.as_ref(), cell_at);
        if day_first.as_ref().zip(month_first.as_ref()).is_some_and(|(a, b)| a.iso != b.iso) {
            cell_at.note(&mut self.ambiguous);
        }

        let is_amount = |number: &Number| number.scale > 0 || !number.unit.is_empty();
        if let Some(number) = point.as_ref().or(comma.as_ref()) {
            self.measures.add_unit("", cell_at);
            if is_amount(number) {
                cell_at.note(&mut self.amount);
            }
        } else if let Some(measure) = Measure::read(text) {
            if measure.is_amount {
                cell_at.note(&mut self.amount);
            }
            self.measures.add(measure, cell_at);
        } else {
            cell_at.note(&mut self.word);
        }
    }

    /// The unit and the numbers, if every cell is a number with the same unit that is not known.
    pub(super) fn in_one_unit(&self) -> Option<(&str, &Self)> {
        let Measures { unit, numbers, other_unit, .. } = &self.measures;
        let is_uniform = self.word.is_none() && other_unit.is_none();
        unit.as_deref().zip(numbers.as_deref()).filter(|_| is_uniform)
    }

    /// Whether some value has a fraction, with either mark.
    pub(super) fn has_fraction(&self) -> bool {
        self.point.has_fraction || self.comma.has_fraction
    }

    pub(super) fn as_numbers(&self, mark: Mark) -> &AsNumbers {
        match mark {
            Mark::Point => &self.point,
            Mark::Comma => &self.comma,
        }
    }

    pub(super) fn as_dates(&self, order: Order) -> &AsDates {
        match order {
            Order::DayFirst => &self.day_first,
            Order::MonthFirst | Order::MonthFirstAlways => &self.month_first,
        }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on line {}", quoted(&self.text), self.line)
    }
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    text: &'a str,
    line: u64,
}

impl Cell<'_> {
    /// Makes this cell the example, unless there is an earlier one.
    fn note(self, example: &mut Option<Example>) {
        example.get_or_insert_with(|| Example { line: self.line, text: self.text.into() });
    }
}

impl Measures {
    fn add(&mut self, measure: Measure, cell: Cell) {
        cell.note(&mut self.first);
        self.has_amount |= measure.is_amount;
        self.add_unit(measure.unit, cell);
        self.numbers.get_or_insert_default().add(&measure.number.into(), cell.line, false);
    }

    fn add_unit(&mut self, unit: &str, cell: Cell) {
        if self.unit.get_or_insert_with(|| unit.into()).as_str() != unit {
            cell.note(&mut self.other_unit);
        }
    }
}

impl AsNumbers {
    fn add(&mut self, number: Option<&Number>, cell: Cell, is_string: bool) {
        let Some(number) = number else { return cell.note(&mut self.miss) };
        let has_fraction = number.scale > 0 || number.plain.contains(['e', 'E']);
        self.has_fraction |= has_fraction && !(number.looks_like_code && number.scale == 0);
        self.has_huge |= !has_fraction && number.plain.parse::<i64>().is_err();
        self.is_rewritten |= number.plain != cell.text;
        if self.unit.is_empty() {
            self.unit = number.unit;
        } else if !number.unit.is_empty() && number.unit != self.unit {
            cell.note(&mut self.other_unit);
        }
        // Beside 7%, 0.5 could be 50% or 0.5%.
        self.has_bare |=
            number.unit.is_empty() && number.plain.contains(|c| matches!(c, '1'..='9'));
        if self.has_bare && self.unit == "%" {
            cell.note(&mut self.other_unit);
        }
        if self.miss.is_some() {
            return;
        }
        if number.looks_like_code || (is_string && self.was_spelt_otherwise(number)) {
            cell.note(&mut self.code);
            if number.scale > 0 || !has_fraction {
                cell.note(&mut self.zeros);
            }
        }
        if self.inexact.is_none() && !number.fits_double() {
            cell.note(&mut self.inexact);
        }
    }

    fn was_spelt_otherwise(&mut self, number: &Number) -> bool {
        number.scale > 0
            && number.plain.parse::<f64>().is_ok_and(|value| {
                *self.scales.entry(value.to_bits()).or_insert(number.scale) != number.scale
            })
    }
}

impl AsDates {
    fn add(&mut self, date: Option<&Date>, cell: Cell) {
        let Some(date) = date else { return cell.note(&mut self.miss) };
        if date.has_short_year {
            cell.note(&mut self.short_year);
        }
        self.is_rewritten |= !date.is_spelt_by(cell.text);
        if date.iso.len() > DATE_BYTES {
            self.time_separators.extend(cell.text.as_bytes().get(DATE_BYTES));
            self.zones.insert(date.zone.clone());
        }
    }
}
