//! The Merkle tree of RFC 9162, section 2.1.1, in the little memory that appending needs.

use std::ops::Range;

use anchorite_wire::fixed::{Digest, hash};
use serde::{Deserialize, Serialize};

/// Leaves and inner nodes are hashed with different first bytes, so that neither can pass for the other.
const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;

/// A tree that can take more leaves and give its root. It keeps at most 64 hashes, and no leaves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MerkleTree {
    size: u64,
    /// See [`Self::edge`].
    edge: Vec<Digest>,
}

/// Consecutive leaves, as the roots of the fewest perfect subtrees that hold exactly them. That is at most
/// two hashes for each doubling of their number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The index of the first leaf.
    pub index: u64,
    /// The number of leaves.
    pub records: u64,
    /// The subtrees' roots, in order.
    pub roots: Vec<Digest>,
}

/// The hash of the leaf that holds `bytes`.
pub fn leaf(bytes: &[u8]) -> Digest {
    hash(&[&[LEAF_PREFIX], bytes])
}

/// The hash of the inner node with these children.
pub fn node(left: &Digest, right: &Digest) -> Digest {
    hash(&[&[NODE_PREFIX], &left.0, &right.0])
}

impl MerkleTree {
    /// The tree with this size and [edge](Self::edge), unless the edge has the wrong length for the size.
    pub fn from_edge(size: u64, edge: Vec<Digest>) -> Option<Self> {
        (edge.len() == size.count_ones() as usize).then_some(Self { size, edge })
    }

    /// The roots of the perfect subtrees, largest first: one for each set bit of the size. A tree of 13
    /// leaves has subtrees of 8, 4 and 1.
    pub fn edge(&self) -> &[Digest] {
        &self.edge
    }

    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf.
    pub fn push(&mut self, leaf: Digest) {
        self.push_subtree(1, leaf);
    }

    /// Appends a perfect subtree. `leaves` must be a power of two that divides this tree's size.
    pub fn push_subtree(&mut self, leaves: u64, root: Digest) {
        // Subtrees of equal size merge, just as bits carry when 1 is added to the size.
        let merging = self.size.checked_div(leaves).unwrap_or(0).trailing_ones() as usize;
        let kept = self.edge.len().saturating_sub(merging);
        let merged = self.edge.drain(kept..).rfold(root, |right, left| node(&left, &right));
        self.edge.push(merged);
        self.size = self.size.saturating_add(leaves);
    }

    /// The root hash. That of the empty tree is the hash of no bytes.
    pub fn root(&self) -> Digest {
        let smallest_first = self.edge.iter().rev().copied();
        smallest_first.reduce(|right, left| node(&left, &right)).unwrap_or_else(|| hash(&[]))
    }
}

impl Run {
    /// An empty run, whose first leaf will have this index.
    pub fn at(index: u64) -> Self {
        Self { index, records: 0, roots: Vec::new() }
    }

    /// Appends a leaf.
    pub fn push(&mut self, leaf: Digest) {
        self.records = self.records.saturating_add(1);
        // The largest subtree that ends with this leaf and lies within the run takes in one of each height.
        let end = self.index.saturating_add(self.records);
        let merging = end.trailing_zeros().min(self.records.ilog2()) as usize;
        let kept = self.roots.len().saturating_sub(merging);
        let merged = self.roots.drain(kept..).rfold(leaf, |right, left| node(&left, &right));
        self.roots.push(merged);
    }

    /// Each subtree's leaves and root, unless the run has the wrong number of roots or ends beyond any log.
    pub fn subtrees(&self) -> Option<Vec<(Range<u64>, Digest)>> {
        let end = self.index.checked_add(self.records).filter(|end| *end < 1 << 63)?;
        let mut subtrees = Vec::new();
        let mut start = self.index;
        for root in &self.roots {
            let height = start.trailing_zeros().min(end.checked_sub(start)?.checked_ilog2()?);
            let next = start.checked_add(1 << height)?;
            subtrees.push((start..next, *root));
            start = next;
        }
        (start == end).then_some(subtrees)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Section 2.1.1 of the RFC, as it is written.
    fn by_definition(leaves: &[Digest]) -> Digest {
        match leaves {
            [] => hash(&[]),
            [leaf] => *leaf,
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                node(&by_definition(left), &by_definition(right))
            }
        }
    }

    #[test]
    fn every_size_has_the_root_that_the_rfc_defines() {
        let leaves: Vec<_> = (0..=130u8).map(|byte| leaf(&[byte])).collect();
        let mut tree = MerkleTree::default();
        for size in 0..leaves.len() {
            assert_eq!(tree.root(), by_definition(&leaves[..size]), "{size} leaves");
            tree.push(leaves[size]);
        }
    }

    #[test]
    fn any_run_stands_for_its_leaves_and_no_other_number_of_roots_does() {
        let leaves: Vec<_> = (0..40u8).map(|byte| leaf(&[byte])).collect();
        for first in 0..leaves.len() {
            let mut run = Run::at(first as u64);
            for end in first + 1..=leaves.len() {
                run.push(leaves[end - 1]);
                let mut tree = MerkleTree::default();
                leaves[..first].iter().for_each(|leaf| tree.push(*leaf));
                for (range, root) in run.subtrees().unwrap() {
                    tree.push_subtree(range.end - range.start, root);
                }
                assert_eq!(tree.root(), by_definition(&leaves[..end]), "{first}..{end}");
                for roots in [run.roots[1..].to_vec(), [&run.roots[..], &leaves[..1]].concat()] {
                    assert_eq!(Run { roots, ..run }.subtrees(), None);
                }
            }
        }
    }

    #[test]
    fn certificate_transparencys_eight_leaves_give_its_published_root() {
        let ranges =
            [0..0, 0..1, 0x10..0x11, 0x20..0x22, 0x30..0x32, 0x40..0x44, 0x50..0x58, 0x60..0x70u8];
        let mut tree = MerkleTree::default();
        ranges.into_iter().for_each(|bytes| tree.push(leaf(&bytes.collect::<Vec<_>>())));
        assert_eq!(
            tree.root().to_string(),
            "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
        );
    }
}
