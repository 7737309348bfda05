//! d3pack.
