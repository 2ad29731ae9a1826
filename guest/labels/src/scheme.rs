//! A checked scheme, in which every banner has one meaning.

use std::collections::BTreeMap;
use std::iter;

use crate::banner::is_about_subjects;
use crate::name::{NOBODY, REL_TO, excerpt, key};
use crate::{About, Label, SchemeError, SchemeSpec};

/// A scheme whose invariants hold. It parses and prints labels.
#[derive(Clone, Debug)]
pub struct Scheme {
    pub(crate) spec: SchemeSpec,
    /// Each name and alias of a level.
    pub(crate) levels: BTreeMap<String, Label>,
    /// What may stand alone after the level: compartments, restrictions and groups.
    pub(crate) markings: BTreeMap<String, Label>,
    /// What may stand after REL TO, with its members as bits.
    pub(crate) audiences: BTreeMap<String, u64>,
    top: Label,
}

impl Scheme {
    /// Checks the limits, every name, and that no banner can be read in two ways.
    pub fn new(spec: &SchemeSpec) -> Result<Self, SchemeError> {
        check_sizes(spec)?;
        let mut levels = BTreeMap::new();
        let mut markings = BTreeMap::new();
        let mut audiences = BTreeMap::<_, u64>::new();
        for (level, rank) in spec.levels.iter().zip(0..=u8::MAX) {
            for name in iter::once(&level.name).chain(&level.aliases) {
                insert(
                    &mut levels,
                    level_key(name)?,
                    name,
                    Label { level: rank, ..Label::BOTTOM },
                )?;
            }
        }
        for (bit, name) in spec.compartments.iter().enumerate() {
            let label = Label { compartments: 1 << bit, ..Label::BOTTOM };
            insert(&mut markings, marking_key(name)?, name, label)?;
        }
        for (bit, name) in spec.restrictions.iter().enumerate() {
            let label = Label { restrictions: 1 << bit, ..Label::BOTTOM };
            insert(&mut markings, marking_key(name)?, name, label)?;
        }
        let top =
            levels.values().chain(markings.values()).copied().fold(Label::BOTTOM, Label::join);
        for (bit, name) in spec.audiences.iter().enumerate() {
            insert(&mut audiences, marking_key(name)?, name, 1 << bit)?;
        }
        let singles = audiences.clone();
        for group in &spec.groups {
            let mut members = 0;
            for member in &group.members {
                members |= singles.get(&key(member)).ok_or_else(|| SchemeError::UnknownMember {
                    group: excerpt(&group.name),
                    member: excerpt(member),
                })?;
            }
            let label = Label { excluded: !members, ..Label::BOTTOM };
            insert(&mut markings, marking_key(&group.name)?, &group.name, label)?;
            insert(&mut audiences, key(&group.name), &group.name, members)?;
        }
        // REL TO NOBODY parses in every scheme, even one that names no audience.
        let top = Label { excluded: u64::MAX, about: About::All, ..top };
        let scheme = Self { spec: spec.clone(), levels, markings, audiences, top };
        scheme.refuse_ambiguous_levels()?;
        Ok(scheme)
    }

    /// The label that dominates all others.
    pub fn top(&self) -> Label {
        self.top
    }

    /// The plain data that this scheme was made from.
    pub fn spec(&self) -> &SchemeSpec {
        &self.spec
    }

    /// Refuses a scheme in which a name such as `TOP SECRET//SCI` is both a level, and a level with
    /// a compartment.
    fn refuse_ambiguous_levels(&self) -> Result<(), SchemeError> {
        for name in self.level_names() {
            let whole = key(name);
            for (level, _, rest) in self.readings(&whole) {
                if !rest.is_empty() && self.parse_markings(rest).is_ok() {
                    let level = self.level_names().find(|name| key(name) == level);
                    let level = level.cloned().unwrap_or_default();
                    return Err(SchemeError::Ambiguous { name: name.clone(), level });
                }
            }
        }
        Ok(())
    }

    pub(crate) fn level_names(&self) -> impl Iterator<Item = &String> {
        self.spec.levels.iter().flat_map(|level| iter::once(&level.name).chain(&level.aliases))
    }
}

const NAME_BYTES: usize = 64;

fn check_sizes(spec: &SchemeSpec) -> Result<(), SchemeError> {
    if spec.id.trim().is_empty() {
        return Err(SchemeError::NoId);
    }
    if spec.levels.is_empty() {
        return Err(SchemeError::NoLevels);
    }
    let sizes = [
        ("levels", spec.levels.len(), 256),
        ("aliases", spec.levels.iter().map(|level| level.aliases.len()).sum(), 1024),
        ("compartments", spec.compartments.len(), 128),
        ("restrictions", spec.restrictions.len(), 32),
        ("audiences", spec.audiences.len(), 63),
        ("groups", spec.groups.len(), 64),
    ];
    match sizes.into_iter().find(|(_, count, limit)| count > limit) {
        Some((what, _, limit)) => Err(SchemeError::TooMany { what, limit }),
        None => Ok(()),
    }
}

fn level_key(name: &str) -> Result<String, SchemeError> {
    let key = key(name);
    let visible = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    let fault = if key.is_empty() {
        "is empty"
    } else if name.len() > NAME_BYTES {
        "is longer than 64 bytes"
    } else if !name.chars().all(visible) {
        "may hold only letters, digits, spaces and ASCII punctuation"
    } else if key.starts_with('/') || key.ends_with('/') || key.contains("///") {
        "has a slash with nothing on one side"
    } else if key.split('/').any(is_about_subjects) {
        "is kept for subjects"
    } else {
        return Ok(key);
    };
    Err(SchemeError::BadName { name: excerpt(name), fault })
}

fn marking_key(name: &str) -> Result<String, SchemeError> {
    let key = level_key(name)?;
    let fault = if key.contains(['/', ',']) {
        "has a slash or a comma, which separate the parts of a banner"
    } else if key.starts_with(REL_TO) || key == NOBODY {
        "is kept for audiences"
    } else {
        return Ok(key);
    };
    Err(SchemeError::BadName { name: name.into(), fault })
}

fn insert<T>(
    names: &mut BTreeMap<String, T>,
    key: String,
    name: &str,
    meaning: T,
) -> Result<(), SchemeError> {
    match names.insert(key, meaning) {
        Some(_) => Err(SchemeError::Duplicate(name.into())),
        None => Ok(()),
    }
}
