//! Reading and printing banners: `LEVEL//COMPARTMENT/...//RESTRICTION/.../REL TO A, B//SUBJECT kind:id`.

use crate::name::{ALL_SUBJECTS, NOBODY, REL_TO, SUBJECT, excerpt, key};
use crate::{About, BannerError, Label, Scheme, Subject};

impl Scheme {
    /// Reads a banner in any letter case and spacing. A marking is known by its name, wherever it
    /// stands after the level. Only a subject's id keeps its case, and subjects come last.
    pub fn parse(&self, banner: &str) -> Result<Label, BannerError> {
        let (rest, about) = match banner.rsplit_once('/') {
            Some((rest, last)) if is_about_subjects(last) => {
                (rest.trim_end().strip_suffix('/').unwrap_or(rest), parse_about(last)?)
            }
            _ => (banner, About::Nobody),
        };
        let whole = key(rest);
        // The longest name wins. `Scheme::new` has made sure that no shorter one could be meant.
        let Some((_, level, rest)) = self.readings(&whole).last() else {
            let valid = list(self.spec.levels.iter().map(|level| &level.name));
            return Err(BannerError::UnknownLevel { banner: excerpt(banner), valid });
        };
        Ok(level.join(self.parse_markings(rest)?).with(about))
    }

    /// Prints a label of this scheme. Groups are written out, so that a stored banner keeps its
    /// meaning if a group changes.
    pub fn banner(&self, label: Label) -> String {
        let spec = &self.spec;
        let level = spec.levels.get(usize::from(label.level)).or(spec.levels.last());
        let mut banner = level.map(|level| level.name.clone()).unwrap_or_default();
        let mut caveats = chosen(&spec.restrictions, label.restrictions.into());
        let audience;
        if label.excluded != 0 {
            let members = chosen(&spec.audiences, (!label.excluded).into()).join(", ");
            audience = format!("REL TO {}", if members.is_empty() { NOBODY } else { &members });
            caveats.push(&audience);
        }
        for part in [chosen(&spec.compartments, label.compartments), caveats] {
            if !part.is_empty() {
                banner.push_str("//");
                banner.push_str(&part.join("/"));
            }
        }
        match label.about {
            About::Nobody => banner,
            About::One(subject) => format!("{banner}//{SUBJECT} {subject}"),
            About::All => format!("{banner}//{ALL_SUBJECTS}"),
        }
    }

    /// Each way, shortest first, to split a banner into a level's name, that level, and the rest.
    pub(crate) fn readings<'a>(
        &self,
        whole: &'a str,
    ) -> impl Iterator<Item = (&'a str, Label, &'a str)> {
        let ends = whole.match_indices("//").map(|(at, _)| at).chain([whole.len()]);
        ends.filter_map(|end| {
            let (name, rest) = whole.split_at_checked(end)?;
            Some((name, *self.levels.get(name)?, rest))
        })
    }

    /// Reads what follows the level, which is nothing or starts with `//`.
    pub(crate) fn parse_markings(&self, rest: &str) -> Result<Label, BannerError> {
        let mut label = Label::BOTTOM;
        for name in rest.split("//").skip(1).flat_map(|part| part.split('/')) {
            let marking = self.parse_marking(name)?;
            // Two audiences could be meant as their union or as their intersection, so neither is guessed.
            if marking.excluded != 0 && label.excluded != 0 {
                return Err(BannerError::TwoAudiences);
            }
            label = label.join(marking);
        }
        Ok(label)
    }

    fn parse_marking(&self, name: &str) -> Result<Label, BannerError> {
        let spec = &self.spec;
        let groups = || spec.groups.iter().map(|group| &group.name);
        if name.is_empty() {
            return Err(BannerError::EmptyMarking);
        }
        let Some(audience) = name.strip_prefix(REL_TO) else {
            return self.markings.get(name).copied().ok_or_else(|| BannerError::UnknownMarking {
                name: excerpt(name),
                compartments: list(&spec.compartments),
                caveats: list(spec.restrictions.iter().chain(groups())),
            });
        };
        let mut members = 0;
        for name in audience.split(',').filter(|_| audience != NOBODY) {
            members |= self.audiences.get(name).ok_or_else(|| BannerError::UnknownAudience {
                name: excerpt(name),
                valid: list(spec.audiences.iter().chain(groups())),
            })?;
        }
        Ok(Label { excluded: !members, ..Label::BOTTOM })
    }
}

/// If a printed banner names one subject: the same banner for all subjects, and that subject as `kind:id`.
/// It needs no scheme, so it serves for the banners in a log.
pub fn split_subject(banner: &str) -> Option<(String, &str)> {
    let (rest, last) = banner.rsplit_once("//")?;
    let subject = last.strip_prefix(SUBJECT)?.strip_prefix(' ').filter(|it| it.contains(':'))?;
    Some((format!("{rest}//{ALL_SUBJECTS}"), subject))
}

/// Whether a printed banner is that of data about any number of subjects.
pub fn is_about_all_subjects(banner: &str) -> bool {
    banner.rsplit_once("//").is_some_and(|(_, last)| last == ALL_SUBJECTS)
}

/// Whether this part of a banner is one that only subjects may have.
pub(crate) fn is_about_subjects(part: &str) -> bool {
    let part = key(part);
    part == key(ALL_SUBJECTS) || (part.starts_with(SUBJECT) && part.contains(':'))
}

fn parse_about(part: &str) -> Result<About, BannerError> {
    let Some((start, id)) = part.split_once(':') else { return Ok(About::All) };
    let kind = key(start).strip_prefix(SUBJECT).unwrap_or_default().to_lowercase();
    Subject::new(&kind, id.trim()).map(About::One)
}

/// The names whose bits are set.
pub(crate) fn chosen(names: &[String], bits: u128) -> Vec<&str> {
    let set = names.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
    set.map(|(_, name)| name.as_str()).collect()
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if names.is_empty() { "(none)".into() } else { names.join(", ") }
}
