//! Unsigned pages of records, for whoever follows the log.

use super::Piece;
use super::joined::Joiner;
use crate::damage::{Damage, Problem};
use crate::group::{Group, GroupEntry, Opener};
use crate::retained::Retained;
use crate::tree;

/// Gives `out` a piece for each of the group's records from the index `from` on, which must not come before
/// the group. `cleared` says whether the recipient may see an encoded record.
pub fn page(
    opener: &mut Opener,
    group: Group,
    retained: &Retained,
    from: u64,
    cleared: &mut dyn FnMut(&[u8]) -> bool,
    out: &mut dyn FnMut(Piece<'_>),
) -> Result<(), Damage> {
    let (number, end) = (group.number, group.checkpoint.size);
    let damage = |problem| Damage::Group { number, problem };
    let plaintext = opener.decrypt(group)?;
    // A group says where it ends, and not where it starts.
    let mut first = end;
    GroupEntry::for_each(&plaintext, |entry| {
        first = first.saturating_sub(matches!(entry, GroupEntry::Record(_)).into());
        Ok(())
    })
    .map_err(damage)?;
    if first > from {
        return Err(damage(Problem::BrokenChain));
    }
    let mut joiner = Joiner::new(first, retained.iter());
    GroupEntry::for_each(&plaintext, |entry| {
        match joiner.join(entry).filter(|record| record.index >= from) {
            Some(record) if cleared(record.bytes()) => out(record.piece()),
            Some(record) => out(Piece::Hidden(tree::leaf(record.logged))),
            None => {}
        }
        Ok(())
    })
    .map_err(damage)
}
