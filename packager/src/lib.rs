//! Assembles and verifies a bundle on disk.
