//! The files of `d3run ask --draw`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use d3pack_base::{IoContext, Result};
use d3pack_runtime::{Drawing, Request, Response};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

const MOST_ID_CHARACTERS: usize = 40;

/// A folder that takes drawings.
pub struct Drawings {
    pub folder: PathBuf,
    pub saved: usize,
}

impl Drawings {
    pub fn create(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)
            .writing(&folder)
            .map_err(|error| error.with_hint("give `--draw` a folder"))?;
        Ok(Self { folder, saved: 0 })
    }

    /// Saves a PNG for each box in the response to the input's request number `position`, from 1.
    pub fn save(&mut self, position: usize, request: &Request, response: &Response) -> Result<()> {
        request.draw(response, |drawing| {
            let name =
                file_name(position, drawing.question, &response.answers[drawing.question].0, drawing.number);
            let path = self.folder.join(name);
            write_png(&self.folder, &path, &drawing).writing(&path)?;
            self.saved += 1;
            Ok(())
        })
    }
}

/// An id is anyone's text, so only its plain characters are kept, and the numbers keep names apart.
fn file_name(position: usize, question: usize, id: &str, number: usize) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() { character } else { '_' };
    let id: String = id.chars().take(MOST_ID_CHARACTERS).map(plain).collect();
    format!("r{position}-q{}-{id}-{:03}.png", question + 1, number + 1)
}

/// By renaming, so that a file is whole or absent, and a link in its place is replaced and not followed.
fn write_png(folder: &Path, path: &Path, Drawing { image, .. }: &Drawing) -> io::Result<()> {
    let mut bytes = Vec::new();
    PngEncoder::new(&mut bytes)
        .write_image(image.pixels(), image.width() as u32, image.height() as u32, ExtendedColorType::Rgb8)
        .map_err(io::Error::other)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    file.write_all(&bytes)?;
    file.persist(path).map(drop).map_err(io::Error::from)
}
