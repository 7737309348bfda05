//! Reads, writes, checks and executes Core ML packages.
