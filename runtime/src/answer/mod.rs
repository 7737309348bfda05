//! From a request's hidden states to its response.

pub(crate) mod boxes;
pub(crate) mod queue;
pub(crate) mod readout;
pub(crate) mod response;
pub(crate) mod tuned;
