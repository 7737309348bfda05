//! Decodes HEIC and AVIF with libheif's own program. FFmpeg may give a single tile of such a photo.

use std::io;
use std::path::Path;
use std::{env, fs};

use d3pack_base::{Error, Fault, IoContext, Result};
use image::{DynamicImage, ImageDecoder, ImageReader};

use super::child::{Finished, Runner};
use super::heif_boxes::Container;
use super::raster::Raster;
use super::{Sources, locate};

const INSTALL_HINT: &str = "install libheif (`brew install libheif` or `apt install libheif-examples`), or save the image as JPEG or PNG";
const INPUT: &str = "in.heif";
const OUTPUT: &str = "out.png";

pub(super) fn decode(bytes: &[u8], sources: &Sources) -> Result<Raster> {
    let container = Container::parse(bytes)
        .ok_or_else(|| Error::input("the image is corrupt: it has no primary image"))?;
    let max_pixels = sources.policy.limits().image_pixels;
    let check = |(width, height): (u32, u32)| locate::check_pixels(width.into(), height.into(), max_pixels);
    check(container.coded_size)?;

    let folder = tempfile::TempDir::with_prefix("d3run-heif-").writing(&env::temp_dir())?;
    let input = folder.path().join(INPUT);
    fs::write(&input, container.primary_alone()).writing(&input)?;
    convert(folder.path(), &Runner::new(&sources.policy, sources.cancellation.clone()))?;

    let unread = |cause: &dyn std::error::Error| {
        Error::environment(format!("the PNG that libheif wrote cannot be read: {cause}"))
            .with_hint(INSTALL_HINT)
    };
    let reader = ImageReader::open(folder.path().join(OUTPUT)).map_err(|cause| unread(&cause))?;
    let decoder = reader.into_decoder().map_err(|cause| unread(&cause))?;
    check(decoder.dimensions())?;
    let pixels = DynamicImage::from_decoder(decoder).map_err(|cause| unread(&cause))?;
    Ok(Raster { pixels, presentation: container.presentation })
}

fn convert(folder: &Path, runner: &Runner) -> Result<()> {
    let run = |program: &str, options: &[&str]| {
        let mut command = runner.command(program);
        command.args(options).args([INPUT, OUTPUT].map(|name| folder.join(name)));
        runner.run(&mut command, |progress| Ok(io::copy(progress, &mut io::sink())))
    };
    let is_missing = |error: &Error| matches!(error.fault(), Some(Fault::MissingProgram { .. }));
    // The program got its name in libheif 1.18. Compressing the PNG well would take longer than decoding.
    let finished = match run("heif-dec", &["--png-compression-level", "1"]) {
        Err(error) if is_missing(&error) => run("heif-convert", &[]),
        finished => finished,
    };
    let Finished { status, complaint, .. } = finished.map_err(|error| match is_missing(&error) {
        true => Error::environment(
            "reading HEIC or AVIF needs `heif-dec` or `heif-convert`, and neither is on the PATH",
        )
        .with_hint(INSTALL_HINT)
        .because(Fault::MissingProgram { program: "heif-dec".into() }),
        false => error,
    })?;
    if status.success() {
        Ok(())
    } else if ["Unsupported codec", "decoding plugin"].iter().any(|words| complaint.contains(words)) {
        Err(Error::environment(format!("libheif has no decoder for it ({complaint})"))
            .with_hint("install one: `apt install libheif-plugin-libde265 libheif-plugin-dav1d`"))
    } else if status.code().is_none() {
        Err(Error::environment(format!("libheif failed ({status}) {complaint}")).with_hint(INSTALL_HINT))
    } else {
        Err(Error::input(format!("the image is corrupt, or too new for this libheif ({complaint})"))
            .with_hint("give the whole file, update libheif, or save the image as JPEG or PNG"))
    }
}
