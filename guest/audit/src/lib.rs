//! Audit records, the Merkle tree over them, checkpoints, receipts and sealed groups.
