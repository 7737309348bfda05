//! The most that a request may hold. Input past a limit is refused, never cut down to fit.

use std::time::Duration;

use d3pack_base::text;
use d3pack_registry::text_graph::CHUNK;

/// The JSON text of one request, or of one array of requests, data URLs included.
pub const MAX_REQUEST_BYTES: usize = 256 << 20;
/// Arrays and objects inside one another.
pub const MAX_JSON_DEPTH: usize = 256;
/// The values in one request, or in one array of requests.
pub const MAX_JSON_VALUES: usize = 8_000_000;
/// The digits of an integer, as in Python.
pub const MAX_INTEGER_DIGITS: usize = 4300;

/// The text of one question's prompt: about twice what the model's 262,144 positions hold.
pub const MAX_PROMPT_BYTES: usize = 2 << 20;
/// The text of all the prompts of a request. A state counts once for each time that the model reads it.
pub const MAX_TOTAL_PROMPT_BYTES: usize = 64 << 20;
/// The ids that [`crate::Prompter::tokens`] lists for one request. The state counts in every prompt.
pub const MAX_LISTED_TOKENS: usize = 64 << 20;

/// The images before the state, those inside one question, and a request's `assets`: this many of each.
pub const MAX_IMAGES: usize = 256;
/// One reference to an asset, as upstream.
pub const MAX_REFERENCE_BYTES: usize = 1024;
/// All the references of a request, as upstream.
pub const MAX_TOTAL_REFERENCE_BYTES: usize = 65_536;
/// The length of a video that a Track, or a Box with `at`, may ask about, as upstream.
pub const MAX_TRACKED_SECONDS: usize = 300;
/// The videos of one request.
pub const MAX_VIDEOS: usize = 64;
/// The tokens that all the videos of a request may take, as upstream.
pub const MAX_VIDEO_TOKENS: usize = 16_384;
/// The frames taken from each second of a video, as upstream.
pub const VIDEO_FRAMES_PER_SECOND: usize = 2;
/// The frames taken from one video, as upstream.
pub const MAX_SAMPLED_FRAMES: usize = 32;
/// The pixels that a larger frame is scaled down to, as upstream.
pub const MAX_SAMPLED_FRAME_PIXELS: usize = 200_704;

/// The largest relative error of any row, between a graph in fp16 and the native engine. Honest graphs stay near 0.01 at
/// most, or 0.025 when delta-rule outputs near 1e-5 are flushed; a wrong mask gives over 0.2.
pub const FP16_ROW_ERROR: f64 = 0.05;

/// What a model keeps of the vision tower's output: six pictures of 4,096 patches on d3-mini.
pub const TOWER_CACHE_BYTES: usize = 64 << 20;

/// The limits on one image or video before it is resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MediaLimits {
    /// The size of an encoded image.
    pub image_bytes: u64,
    /// An image's width times its height.
    pub image_pixels: u64,
    /// The size of an encoded video.
    pub video_bytes: u64,
    /// A frame's width times its height.
    pub frame_pixels: u64,
    /// The length of a video.
    pub video_seconds: u64,
    /// How long FFmpeg may work on one video, or libheif on one image.
    pub decoding_time: Duration,
}

/// The limits under [`crate::MediaPolicy::Files`].
pub const LOCAL_MEDIA: MediaLimits = MediaLimits {
    image_bytes: 128_000_000,
    image_pixels: 100_000_000,
    video_bytes: 16_000_000_000,
    frame_pixels: 8192 * 4320,
    video_seconds: 3600,
    decoding_time: Duration::from_secs(1200),
};

/// The limits under [`crate::MediaPolicy::DataUrls`]. All but the decoding time are upstream's.
pub const SERVER_MEDIA: MediaLimits = MediaLimits {
    image_bytes: 8_000_000,
    image_pixels: 16_000_000,
    video_bytes: 32_000_000,
    frame_pixels: 3840 * 2160,
    video_seconds: 300,
    decoding_time: Duration::from_secs(120),
};

/// A bundle's buckets and one more that holds `needed`, as the command line takes them.
pub(crate) fn buckets_serving(buckets: &[usize], needed: usize) -> String {
    text::join(buckets.iter().copied().chain([needed.next_multiple_of(CHUNK)]), ",")
}
