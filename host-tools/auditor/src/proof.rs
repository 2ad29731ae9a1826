//! Inclusion and consistency proofs, as sections 2.1.3 and 2.1.4 of RFC 9162 define them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anchorite_audit::tree::{self, MerkleTree, Run};
use anchorite_wire::fixed::Digest;

/// Subtrees of this many leaves are hashed once, however many proofs need them.
const REMEMBERED: u64 = 64;

/// Holds the leaves of an export, and builds proofs about them.
#[derive(Debug, Default)]
pub struct ProofBuilder {
    /// The size of the tree.
    size: u64,
    /// Each stretch of consecutive leaves, by the index of its first.
    leaves: BTreeMap<u64, Vec<Digest>>,
    /// The known roots of subtrees, by the leaves that they cover.
    subtrees: HashMap<Range<u64>, Digest>,
}

impl ProofBuilder {
    /// A builder for the leaves that follow those of `before`.
    pub fn after(before: &MerkleTree) -> Self {
        let mut builder = Self::default();
        let run = Run { index: 0, records: before.size(), roots: before.edge().into() };
        for (leaves, root) in run.subtrees().unwrap_or_default() {
            builder.push_subtree(leaves, root);
        }
        builder
    }

    /// Adds the next leaf.
    pub fn push(&mut self, leaf: Digest) {
        match self.leaves.last_entry() {
            Some(last) if last.key() + last.get().len() as u64 == self.size => {
                last.into_mut().push(leaf)
            }
            _ => _ = self.leaves.insert(self.size, vec![leaf]),
        }
        self.size += 1;
    }

    /// Adds the next subtree, whose leaves the export does not have.
    pub fn push_subtree(&mut self, leaves: Range<u64>, root: Digest) {
        self.size = leaves.end;
        self.subtrees.insert(leaves, root);
    }

    /// The leaf at `index` and its path, if the export has that leaf.
    pub fn inclusion(&mut self, index: u64) -> Option<(Digest, Vec<Digest>)> {
        let leaf = self.leaf(index)?;
        let (_, path) = self.descend(index, |range| range.end - range.start == 1)?;
        Some((leaf, path))
    }

    /// The proof that the first `size` leaves make a tree which this one extends, unless they end within
    /// a subtree of which the export has only the root.
    pub fn consistency(&mut self, size: u64) -> Option<Vec<Digest>> {
        let last = size.checked_sub(1).filter(|_| size <= self.size)?;
        let (subtree, mut path) = self.descend(last, |range| range.end == size)?;
        // If that subtree is all of the old tree, the verifier has its root already.
        if subtree.start > 0 {
            path.insert(0, self.root(subtree)?);
        }
        Some(path)
    }

    fn leaf(&self, index: u64) -> Option<Digest> {
        let (first, leaves) = self.leaves.range(..=index).next_back()?;
        leaves.get(usize::try_from(index - first).ok()?).copied()
    }

    /// The first subtree on the way to leaf `index` that is `done`, and the siblings from there upward.
    fn descend(
        &mut self,
        index: u64,
        done: impl Fn(&Range<u64>) -> bool,
    ) -> Option<(Range<u64>, Vec<Digest>)> {
        let mut range = 0..self.size;
        let mut path = Vec::new();
        while !done(&range) {
            let (left, right) = halves(&range);
            let sibling;
            (range, sibling) = if index < left.end { (left, right) } else { (right, left) };
            path.push(self.root(sibling)?);
        }
        path.reverse();
        Some((range, path))
    }

    fn root(&mut self, range: Range<u64>) -> Option<Digest> {
        let size = range.end - range.start;
        if let Some(root) = self.subtrees.get(&range) {
            return Some(*root);
        }
        if size == 1 {
            return self.leaf(range.start);
        }
        let (left, right) = halves(&range);
        let root = tree::node(&self.root(left)?, &self.root(right)?);
        if size >= REMEMBERED {
            self.subtrees.insert(range, root);
        }
        Some(root)
    }
}

/// Splits at the largest power of two that is less than the size.
fn halves(range: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = range.start + (1 << (range.end - range.start - 1).ilog2());
    (range.start..middle, middle..range.end)
}
