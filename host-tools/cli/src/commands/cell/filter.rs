//! Which cells `cell list` shows.

use anchorite_wire::owner::{CellView, Status};

use super::new::binding;

/// A cell must pass each option that is given.
#[derive(clap::Args)]
pub struct Filter {
    /// Only cells with one of these statuses
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    status: Vec<Wanted>,
    /// Only cells that were made from this template
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Only cells with this binding or subject, such as customer=4711. Repeat this to ask for several at once
    #[arg(long, visible_alias = "subject", value_name = "NAME=VALUE", value_parser = binding)]
    bind: Vec<(String, String)>,
    /// Only cells whose whole name fits, where * stands for any text and ? for one character
    #[arg(long, value_name = "PATTERN")]
    name: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Wanted {
    Active,
    Paused,
    Revoked,
    Expired,
    /// Active or paused
    Live,
    /// Revoked or expired
    Ended,
}

impl Filter {
    pub fn passes(&self, CellView { status, terms, scope, .. }: &CellView) -> bool {
        (self.status.is_empty() || self.status.iter().any(|wanted| wanted.covers(*status)))
            && (self.template.is_none() || self.template == scope.template)
            && self.bind.iter().all(|(name, value)| scope.bindings.get(name) == Some(value))
            && self.name.as_ref().is_none_or(|pattern| fits(pattern, &terms.name))
    }
}

impl Wanted {
    fn covers(self, status: Status) -> bool {
        match self {
            Self::Active => status == Status::Active,
            Self::Paused => status == Status::Paused,
            Self::Revoked => status == Status::Revoked,
            Self::Expired => status == Status::Expired,
            Self::Live => !status.has_ended(),
            Self::Ended => status.has_ended(),
        }
    }
}

/// Takes time in proportion to the product of their lengths, however many stars there are.
fn fits(pattern: &str, name: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // The lengths of the name's beginnings that fit the pattern so far, in rising order.
    let mut lengths = vec![0];
    for wanted in pattern.chars() {
        let is_next = |at: &usize| name.get(*at).is_some_and(|&it| wanted == '?' || wanted == it);
        lengths = match (wanted, lengths.first()) {
            ('*', Some(&shortest)) => (shortest..=name.len()).collect(),
            _ => lengths.into_iter().filter(is_next).map(|at| at + 1).collect(),
        };
    }
    lengths.contains(&name.len())
}
