//! Cells, admission, the store, and the one gate to every effect.
