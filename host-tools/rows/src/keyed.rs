//! Turns rows into the objects of a collection: each a JSON object, under the key that one column gives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anchorite_wire::limits::{KEY_BYTES, PAYLOAD_BYTES};
use serde::Serializer as _;

use crate::error::{Error, Fault, Problem, SHOWN};
use crate::json::{Members, compact, not_an_object};
use crate::{Rows, Source, export};

/// A key and its value.
pub(crate) type Object = (String, Vec<u8>);

impl Rows {
    /// Every row as a key and a value, in the order of the keys, or else every fault. An [export] needs no
    /// key column.
    pub fn into_objects(self, key_column: Option<&str>) -> Result<Vec<Object>, Error> {
        let is_export = self.separator().is_none() && self.columns().iter().any(export::is_marker);
        let key = match key_column {
            _ if self.columns().is_empty() => None,
            None | Some("key") if is_export => None,
            Some(_) if is_export => return Err(Error::ExportHasKeys { path: self.path }),
            Some(name) => Some(self.find_column(name)?),
            None => {
                return Err(Error::NoKeyColumn { columns: self.columns().into(), path: self.path });
            }
        };
        let columns = self.columns().to_vec();
        match self.source {
            Source::Delimited(rows) => {
                let object = |(line, cells): (u64, Vec<String>)| {
                    let key = key.map_or("", |key| cells[key].trim()).to_owned();
                    (line, (key, json_object(&columns, &cells)))
                };
                collect(&self.path, rows.map(|row| row.map(object)))
            }
            Source::Json(mut rows) => {
                let next = || {
                    let (line, text) = rows.next_text()?;
                    let object = match key {
                        Some(key) => key_of(text, &columns[key]).map(|key| (key, compact(text))),
                        None => export::read_line(text),
                    };
                    Some(object.map(|object| (line, object)).map_err(|problem| problem.at(line)))
                };
                collect(&self.path, std::iter::from_fn(next))
            }
        }
    }

    /// The place of the column with this name, or else of the only one that has it in another letter case.
    fn find_column(&self, name: &str) -> Result<usize, Error> {
        let columns = self.columns();
        let folded = name.trim().to_lowercase();
        let mut alike = (0..columns.len()).filter(|&at| columns[at].to_lowercase() == folded);
        let only_alike = alike.next().filter(|_| alike.next().is_none());
        columns.iter().position(|column| column == name).or(only_alike).ok_or_else(|| {
            Error::UnknownColumn {
                path: self.path.clone(),
                name: name.into(),
                columns: columns.into(),
            }
        })
    }
}

fn collect(
    path: &Path,
    rows: impl Iterator<Item = Result<(u64, Object), Fault>>,
) -> Result<Vec<Object>, Error> {
    let mut objects = BTreeMap::new();
    let mut faults = rows.filter_map(|row| {
        row.and_then(|(line, object)| add(&mut objects, line, object).map_err(|it| it.at(line)))
            .err()
    });
    let mut first = Vec::from_iter(faults.by_ref().take(SHOWN));
    let count = first.len() + if first.len() == SHOWN { faults.count() } else { 0 };
    match count {
        0 => Ok(objects.into_iter().map(|(key, (_, value))| (key, value)).collect()),
        1 => Err(first.remove(0).within(path)),
        _ => Err(Error::Faults { path: path.into(), first, count }),
    }
}

fn add(
    objects: &mut BTreeMap<String, (u64, Vec<u8>)>,
    line: u64,
    (key, value): Object,
) -> Result<(), Problem> {
    if key.is_empty() {
        return Err(Problem::EmptyKey);
    } else if key.len() > KEY_BYTES {
        return Err(Problem::LongKey(key.len()));
    } else if value.len() > PAYLOAD_BYTES {
        return Err(Problem::LongValue(value.len()));
    }
    match objects.entry(key) {
        Entry::Occupied(taken) => {
            Err(Problem::RepeatedKey { key: taken.key().clone(), first: taken.get().0 })
        }
        Entry::Vacant(free) => {
            free.insert((line, value));
            Ok(())
        }
    }
}

fn json_object(columns: &[String], cells: &[String]) -> Vec<u8> {
    let mut json = Vec::new();
    let written = serde_json::Serializer::new(&mut json).collect_map(columns.iter().zip(cells));
    written.expect("strings can be written to memory");
    json
}

/// The row's member `name`: a string, or a number as it was written.
fn key_of(row: &str, name: &str) -> Result<String, Problem> {
    let Members(members) = Members::of(row)?;
    let key =
        members.iter().find(|(member, _)| member == name).map_or("null", |(_, key)| key.get());
    match key.as_bytes().first() {
        Some(b'"') => serde_json::from_str(key).map_err(not_an_object),
        Some(b'-' | b'0'..=b'9') => Ok(key.into()),
        Some(b'n') => Err(Problem::EmptyKey),
        _ => Err(Problem::KeyType),
    }
}
