//! Predicted launch measurements, pins and signature verification.
