//! The owner's broker: gives a guest its state and keeps its log.
