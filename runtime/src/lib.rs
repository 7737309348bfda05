//! Answers d3 requests from a bundle or a checkpoint.
