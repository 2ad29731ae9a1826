//! Classification schemes and the lattice of labels.
