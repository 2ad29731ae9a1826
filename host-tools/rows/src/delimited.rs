//! Reads CSV as spreadsheets save it, with any of the usual separators.

use std::collections::HashSet;
use std::io::Cursor;
use std::sync::Arc;

use crate::error::{Fault, Problem};
use crate::line_ends;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows decide between separators that the header leaves open.
const SAMPLE: usize = 1000;

/// How spreadsheets label a row of sums, in lower case.
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

/// A row's line, and its cells.
type Cells = (u64, Vec<String>);

/// The rows below a header, each with one cell for each named column.
pub(crate) struct Delimited {
    pub(crate) columns: Vec<String>,
    records: Records,
    header_line: u64,
    /// Whether each column up to the last with a name has one. The others must stay empty.
    is_named: Vec<bool>,
    /// Spaces belong to a cell, unless the header shows that the file has them only for its looks.
    is_padded: bool,
}

/// The rows that are not empty, as they stand in the file.
struct Records {
    text: Arc<[u8]>,
    reader: csv::Reader<Cursor<Arc<[u8]>>>,
    record: csv::StringRecord,
    separator: u8,
    /// The line on which the text that has not been read starts.
    line: u64,
}

impl Delimited {
    pub(crate) fn new(text: String) -> Result<Self, Fault> {
        let (separator, text) = match declared_separator(&text) {
            Some((separator, rest)) => (Some(separator), Arc::from(rest.as_bytes())),
            None => (None, Arc::from(text.into_bytes())),
        };
        let separator = separator.map_or_else(|| find_separator(&text), Ok)?;
        Self::with(&text, separator)
    }

    pub(crate) fn separator(&self) -> u8 {
        self.records.separator
    }

    fn with(text: &Arc<[u8]>, separator: u8) -> Result<Self, Fault> {
        let mut records = Records::new(text, separator);
        let (header_line, header) = records.next().ok_or(Problem::NoHeader.at(1))??;
        let mut is_named = Vec::from_iter(header.iter().map(|name| !name.trim().is_empty()));
        while is_named.pop_if(|is_named| !*is_named).is_some() {}
        let is_padded = header.iter().any(|name| !name.trim().is_empty() && name.trim() != name);
        let rows = Self { columns: Vec::new(), records, header_line, is_named, is_padded };
        let columns = rows.named_cells(header).map_err(|problem| problem.at(header_line))?;
        let mut seen = HashSet::new();
        if let Some(name) = columns.iter().find(|&name| !seen.insert(name)) {
            return Err(Problem::RepeatedColumn(name.clone()).at(header_line));
        }
        Ok(Self { columns, ..rows })
    }

    fn named_cells(&self, cells: Vec<String>) -> Result<Vec<String>, Problem> {
        let header = self.header_line;
        if cells.len() < self.is_named.len() {
            let named = self.is_named.len();
            return Err(Problem::TooFewCells { found: cells.len(), named, header });
        }
        let mut named = Vec::with_capacity(self.columns.len());
        for (index, cell) in cells.into_iter().enumerate() {
            if self.is_named.get(index) == Some(&true) {
                named.push(if self.is_padded { cell.trim().into() } else { cell });
            } else if !cell.trim().is_empty() {
                return Err(Problem::Unnamed { cell: index + 1, header });
            }
        }
        if named == self.columns { Err(Problem::RepeatedHeader) } else { Ok(named) }
    }

    /// Whether the row that has just been read is the last, starts with such a label, and has an empty cell.
    fn is_total(&self, cells: &[String]) -> bool {
        let is_label = |cell: &String| {
            TOTALS.iter().any(|label| cell.trim().trim_end_matches(':').eq_ignore_ascii_case(label))
        };
        let is_blank = |byte: &u8| byte.is_ascii_whitespace() || *byte == self.separator();
        cells.first().is_some_and(is_label)
            && cells.iter().any(String::is_empty)
            && self.records.text[self.records.offset()..].iter().all(is_blank)
    }
}

impl Iterator for Delimited {
    type Item = Result<Cells, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.records.next()?.and_then(|(line, cells)| {
            let cells = self.named_cells(cells).map_err(|problem| problem.at(line))?;
            if self.is_total(&cells) { Err(Problem::Total.at(line)) } else { Ok((line, cells)) }
        }))
    }
}

impl Records {
    fn new(text: &Arc<[u8]>, separator: u8) -> Self {
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(Cursor::new(text.clone()));
        Self { text: text.clone(), reader, record: csv::StringRecord::new(), separator, line: 1 }
    }

    fn offset(&self) -> usize {
        usize::try_from(self.reader.position().byte()).unwrap_or(usize::MAX).min(self.text.len())
    }
}

impl Iterator for Records {
    type Item = Result<Cells, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let start = self.offset();
            match self.reader.read_record(&mut self.record) {
                Ok(true) => {}
                Ok(false) => return None,
                Err(_) => return Some(Err(Problem::NotUtf8.at(self.line))),
            }
            let raw = &self.text[start..self.offset()];
            let blank = raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
            let line = self.line + line_ends(&raw[..blank]);
            self.line += line_ends(raw);
            if let Err(problem) = check_quotes(&raw[blank..], &self.record) {
                return Some(Err(problem.at(line)));
            }
            if self.record.iter().any(|cell| !cell.trim().is_empty()) {
                return Some(Ok((line, self.record.iter().map(String::from).collect())));
            }
        }
    }
}

/// The parser takes any quoting, so a quote that is never closed would silently swallow the rows after it.
/// This checks that each quoted cell stands in `raw` as a writer would have put it.
fn check_quotes(mut raw: &[u8], record: &csv::StringRecord) -> Result<(), Problem> {
    if !raw.contains(&b'"') {
        return Ok(());
    }
    for (index, cell) in record.iter().enumerate() {
        let mut length = cell.len();
        if raw.starts_with(b"\"") {
            let written = format!("\"{}\"", cell.replace('"', "\"\""));
            if !raw.starts_with(written.as_bytes()) {
                return Err(Problem::OpenQuote(index + 1));
            }
            length = written.len();
        } else if cell.trim_start().starts_with('"') {
            return Err(Problem::SpaceBeforeQuote(index + 1));
        }
        raw = raw.get(length + 1..).unwrap_or_default();
    }
    Ok(())
}

/// The separator that a first line such as `sep=;` names, and the text from that line's end on.
fn declared_separator(text: &str) -> Option<(u8, &str)> {
    let (line, rest) = text.split_at(text.find('\n')?);
    let (word, value) = line.trim_matches('"').split_once('=')?;
    let (&separator, padding) = value.as_bytes().split_first()?;
    let is_declaration = word.eq_ignore_ascii_case("sep")
        && separator.is_ascii()
        && padding.iter().all(|byte| SEPARATORS.contains(byte));
    is_declaration.then_some((separator, rest))
}

/// The one separator that splits the header, or of several the one under which the rows fit it.
fn find_separator(text: &Arc<[u8]>) -> Result<u8, Fault> {
    let widths = |separator| {
        Records::new(text, separator)
            .take(SAMPLE)
            .map(|row| row.map_or(0, |(_, cells)| cells.len()))
    };
    let header_width = |&separator: &u8| widths(separator).next().unwrap_or(0);
    let in_header = Vec::from_iter(SEPARATORS.into_iter().filter(|it| header_width(it) > 1));
    let fits = |&separator: &u8| {
        let Ok(rows) = Delimited::with(text, separator) else { return false };
        !rows.columns.iter().any(|name| name.contains('"'))
            && rows.take(SAMPLE).all(|row| row.is_ok())
    };
    if let [only] = in_header[..] {
        return Ok(only);
    }
    let mut fitting = in_header.iter().copied().filter(fits);
    match (fitting.next(), fitting.next()) {
        (Some(one), Some(other)) => Err(Problem::TwoSeparators(one.into(), other.into()).at(1)),
        (Some(only), None) => Ok(only),
        // The file has a fault, or only one column. With the likeliest separator, a fault is named best.
        (None, _) => {
            let splits_the_rest = |&separator: &u8| {
                widths(separator).count() > 2 && widths(separator).skip(1).all(|width| width > 1)
            };
            let widest = in_header.iter().copied().max_by_key(header_width);
            Ok(widest.or_else(|| SEPARATORS.into_iter().find(splits_the_rest)).unwrap_or(b','))
        }
    }
}
