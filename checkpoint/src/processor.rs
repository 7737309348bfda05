//! How pictures are normalised. Upstream overrides the processors' sizes, so only that is read.

use std::path::Path;

use d3pack_base::{Result, files};
use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::Image;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{invalid, typed};
use crate::names::{self, is_there};

/// The settings for images and for videos, each with the name of its file.
pub struct Processors([Option<(Settings, &'static str)>; 2]);

#[derive(Deserialize)]
struct Settings {
    image_mean: Option<[f64; 3]>,
    image_std: Option<[f64; 3]>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    do_rescale: Option<bool>,
}

impl Processors {
    /// A section of the joint file wins over the processor's own file.
    pub fn read(folder: &Path, has_joint_file: bool) -> Result<Self> {
        let read = |file| files::read_json::<Value>(&folder.join(file));
        let joint = if has_joint_file { read(names::PROCESSOR_CONFIG)? } else { Value::Null };
        let find = |section: &str, own: &'static str| match &joint[section] {
            Value::Null if !is_there(folder, own) => Ok(None),
            Value::Null => typed(&read(own)?, own).map(|settings| Some((settings, own))),
            nested => typed(nested, names::PROCESSOR_CONFIG)
                .map(|settings| Some((settings, names::PROCESSOR_CONFIG))),
        };
        Ok(Self([
            find("image_processor", names::PREPROCESSOR_CONFIG)?,
            find("video_processor", names::VIDEO_PREPROCESSOR_CONFIG)?,
        ]))
    }

    /// The joint file, if anything was taken from it.
    pub fn joint_file(&self) -> Option<&'static str> {
        self.0.iter().flatten().map(|(_, file)| *file).find(|file| *file == names::PROCESSOR_CONFIG)
    }

    /// Sets the normalisation, and says what a bundle's single one cannot express.
    pub fn apply(&self, config: &mut BundleConfig) -> Result<Option<String>> {
        let [images, videos] = &self.0;
        if let Some((settings, _)) = images {
            config.image = settings.normalisation();
        }
        config.validate().map_err(|error| invalid(error.to_string()))?;
        let switched_off = self.0.iter().flatten().find_map(|(settings, file)| {
            let switches = [("do_normalize", settings.do_normalize), ("do_rescale", settings.do_rescale)];
            let (key, _) = switches.into_iter().find(|(_, value)| *value == Some(false))?;
            Some(format!("`{file}` turns off `{key}`"))
        });
        Ok(switched_off.or_else(|| {
            let (settings, file) = videos.as_ref()?;
            let image = &config.image;
            let video = settings.normalisation();
            let keys = [
                ("image_mean", image.mean != video.mean),
                ("image_std", image.std != video.std),
                ("rescale_factor", image.rescale != video.rescale),
            ];
            let (key, _) = keys.into_iter().find(|(_, differs)| *differs)?;
            let other = images.as_ref().map_or("the default".into(), |(_, file)| format!("`{file}`"));
            Some(format!("`{file}` gives videos another `{key}` than {other} gives images"))
        }))
    }
}

impl Settings {
    fn normalisation(&self) -> Image {
        let usual = Image::default();
        Image {
            mean: self.image_mean.unwrap_or(usual.mean),
            std: self.image_std.unwrap_or(usual.std),
            rescale: self.rescale_factor.unwrap_or(usual.rescale),
            ..usual
        }
    }
}
