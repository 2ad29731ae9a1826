//! Builds OVMF from pinned source, so that only the measured kernel starts.
