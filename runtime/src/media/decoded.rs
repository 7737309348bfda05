//! Putting images that the caller has already decoded where a request names them.

use super::RgbImage;
use super::source::{ImageSource, VideoSource};
use crate::Request;

impl Request {
    /// Offers `find` each string that stands for an image, a frame or an asset. An image that it gives is used
    /// in place of a file, so one list can mix files with images in memory.
    #[must_use]
    pub fn with_decoded_images(mut self, mut find: impl FnMut(&str) -> Option<RgbImage>) -> Self {
        let frames = self.media.videos.iter_mut().flat_map(|video| match video {
            VideoSource::Frames(frames) => frames.as_mut_slice(),
            VideoSource::Named(_) => &mut [],
        });
        for source in self.media.images.iter_mut().chain(frames).chain(self.media.assets.values_mut()) {
            if let ImageSource::Named(name) = source
                && let Some(image) = find(name)
            {
                *source = ImageSource::Decoded(image);
            }
        }
        self
    }
}
