//! What identifies a request, however its file was saved.

use d3pack_base::Result;
use d3pack_base::hash::sha256_hex;
use serde_json::json;

use crate::Request;
use crate::request::json::Json;

/// Hashes of what a request shows the model. Entries record them, so how they are made must not change.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    /// Of all of it, with each image and video by its content.
    pub whole: String,
    /// Of the state and the media alone; the same as `whole` if it has neither.
    pub subject: String,
    /// Of what its media are called, which only an error shows. Empty if it has none.
    pub media_names: String,
}

impl Request {
    /// This reads its media files, but decodes none. Not a stable API.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Result<Fingerprint> {
        let state = Json::Array(vec![self.state.clone()]).text();
        let media = self.media.hashes()?;
        let questions = self.questions_text();
        let hash = |parts: serde_json::Value| sha256_hex(parts.to_string().as_bytes());
        let whole = hash(json!([state, media, questions, self.long_context]));
        let is_bare = self.state.is_falsy() && media.is_empty();
        let subject = if is_bare { whole.clone() } else { hash(json!([state, media])) };
        let media_names = if media.is_empty() { String::new() } else { hash(json!(self.media.names())) };
        Ok(Fingerprint { whole, subject, media_names })
    }

    /// Whether answering it needs FFmpeg. Not a stable API.
    #[doc(hidden)]
    pub fn has_video_file(&self) -> bool {
        self.media.has_video_file()
    }
}
