//! Our roots and proofs are those of `ct-merkle`, an implementation of RFC 9162 that we did not write.

use anchorite_audit::tree::{self, MerkleTree};
use anchorite_auditor::export::{Form, Line};
use anchorite_auditor::proof::ProofBuilder;
use anchorite_wire::fixed::Digest;
use ct_merkle::mem_backed_tree::MemoryBackedTree;
use serde_json::Value;

type Theirs = MemoryBackedTree<sha2::Sha256, Vec<u8>>;

/// Checks what `audit verify --prove` printed, given the whole log.
pub fn check(proofs: &Value, export: &str) {
    let logged = |line| match serde_json::from_str(line).unwrap() {
        Line::Entry { record, form: Some(Form::Original), .. } => record.redacted(),
        Line::Entry { record, .. } => Some(record),
        _ => None,
    };
    let records = export.lines().filter_map(logged).map(|record| anchorite_wire::encode(&record));
    let mut theirs = Theirs::new();
    let old_size = &proofs["consistency"]["size"];
    let mut old_root = None;
    for record in records {
        theirs.push(record);
        old_root = old_root.or((*old_size == theirs.len()).then(|| theirs.root()));
    }
    let path = |proof: &Value| {
        joined(&serde_json::from_value::<Vec<Digest>>(proof["path"].clone()).unwrap())
    };
    assert_eq!(proofs["root"], hex::encode(theirs.root().as_bytes()));
    assert_eq!(proofs["consistency"]["root"], hex::encode(old_root.unwrap().as_bytes()));
    let added = usize::try_from(theirs.len() - old_size.as_u64().unwrap()).unwrap();
    assert_eq!(path(&proofs["consistency"]), theirs.prove_consistency(added).as_bytes());
    for proof in proofs["inclusion"].as_array().unwrap() {
        let index = usize::try_from(proof["index"].as_u64().unwrap()).unwrap();
        assert_eq!(path(proof), theirs.prove_inclusion(index).as_bytes());
    }
}

fn joined(path: &[Digest]) -> Vec<u8> {
    path.iter().flat_map(|hash| hash.0).collect()
}

#[test]
fn every_proof_in_every_small_tree_is_the_same_wherever_the_export_starts() {
    let mut theirs = Theirs::new();
    let mut trees = vec![MerkleTree::default()];
    let mut leaves = Vec::new();
    for size in 1..=200_usize {
        theirs.push(size.to_be_bytes().into());
        leaves.push(tree::leaf(&size.to_be_bytes()));
        trees.push(trees[size - 1].clone());
        trees[size].push(leaves[size - 1]);
        assert_eq!(trees[size].root().0[..], theirs.root().as_bytes()[..]);
        if size > 34 && ![64, 127, 129, 200].contains(&size) {
            continue;
        }
        for first in [0, 1, size / 3, size / 2, size] {
            let mut ours = ProofBuilder::after(&trees[first]);
            leaves[first..].iter().for_each(|leaf| ours.push(*leaf));
            for index in 0..size {
                let inclusion = ours.inclusion(index as u64).map(|(_, path)| joined(&path));
                assert_eq!(
                    inclusion.as_deref(),
                    (index >= first).then_some(theirs.prove_inclusion(index).as_bytes())
                );
                let old = index + 1;
                let consistency = ours.consistency(index as u64 + 1).map(|path| joined(&path));
                assert!(consistency.is_some() || old < first);
                if let Some(path) = consistency {
                    assert_eq!(path, theirs.prove_consistency(size - old).as_bytes());
                }
            }
            assert_eq!(
                (ours.inclusion(size as u64), ours.consistency(size as u64 + 1)),
                (None, None)
            );
        }
    }
}
