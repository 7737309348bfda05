//! What a calibration needs to know about its images, beyond their bytes.

use d3pack_base::Result;
use image::ImageFormat;

use super::source::{self, ImageSource, VideoSource};
use super::{Sources, heif_boxes, still};
use crate::Request;

impl Request {
    /// The places, such as `images[0]`, of the image files that reach the model otherwise than Pillow's
    /// `convert("RGB")` gives them: turned, composited, tone-mapped or scaled from 16 bits. This decodes them all.
    /// Not a stable API.
    #[doc(hidden)]
    pub fn adjusted_images(&self) -> Result<Vec<String>> {
        self.media.image_files_where(|bytes| {
            let raster = still::decode(bytes, &self.media)?;
            // Pillow turns a TIFF as it opens it, and clips 16-bit grey.
            let is_turned =
                raster.presentation.is_turned() && image::guess_format(bytes).ok() != Some(ImageFormat::Tiff);
            Ok(is_turned
                || raster.presentation.hdr.is_some()
                || raster.is_deep_grey()
                || raster.buffer()?.is_recoloured())
        })
    }

    /// The places of its HEIC and AVIF files, whose pixels depend on the version of libheif. Not a stable API.
    #[doc(hidden)]
    pub fn heif_images(&self) -> Result<Vec<String>> {
        self.media.image_files_where(|bytes| Ok(heif_boxes::is_heif(bytes)))
    }
}

impl Sources {
    fn image_files_where(&self, holds: impl Fn(&[u8]) -> Result<bool>) -> Result<Vec<String>> {
        let images = self.images.iter().enumerate().map(|(index, image)| (format!("images[{index}]"), image));
        let frames = self.videos.iter().enumerate().flat_map(|(video, source)| {
            let frames = if let VideoSource::Frames(frames) = source { &frames[..] } else { &[] };
            frames.iter().enumerate().map(move |(index, frame)| (format!("videos[{video}][{index}]"), frame))
        });
        let assets = self.assets.iter().map(|(reference, image)| (source::asset_name(reference), image));
        let mut places = Vec::new();
        for (place, image) in images.chain(frames).chain(assets) {
            if let ImageSource::Named(name) = image
                && still::with_bytes(name, &self.policy, &holds).map_err(|error| error.at(&place))?
            {
                places.push(place);
            }
        }
        Ok(places)
    }
}
