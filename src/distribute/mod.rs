//! The commands that move a bundle around.
