//! One conversion. Its [`arguments`] are resolved once into a [`plan`], which the [`stages`] or a [`preview`] read.

pub mod adapted;
pub mod arguments;
mod attachments;
mod fit;
pub mod model_files;
pub mod plan;
pub mod preview;
pub mod rebuilt;
pub mod restoration;
mod room;
pub mod stages;
