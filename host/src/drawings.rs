//! The files of `d3run ask --draw`.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, IoContext, Result};
use d3pack_runtime::{Drawing, Request, Response};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use tempfile::TempPath;

const MOST_ID_CHARACTERS: usize = 40;

/// A folder that takes drawings.
pub struct Drawings {
    pub folder: PathBuf,
    pub saved: usize,
    /// The device and inode of each picture that a request names.
    inputs: HashSet<(u64, u64)>,
    /// Drawings whose names are taken. They wait, since a later request may still read that file.
    waiting: Vec<(TempPath, PathBuf)>,
}

impl Drawings {
    pub fn create(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)
            .writing(&folder)
            .map_err(|error| error.with_hint("give `--draw` a folder"))?;
        Ok(Self { folder, saved: 0, inputs: HashSet::new(), waiting: Vec::new() })
    }

    /// Keeps the request's pictures from being replaced.
    pub fn protect(&mut self, request: &Request) {
        self.inputs.extend(request.picture_files().iter().filter_map(|path| identity(path)));
    }

    /// Puts the waiting drawings in place of older files, but not of any that a request named.
    pub fn replace_older(&mut self) -> Result<()> {
        let mut refused = Ok(());
        for (draft, path) in self.waiting.drain(..) {
            if identity(&path).is_some_and(|own| self.inputs.contains(&own)) {
                let message = format!("a drawing would replace `{}`, which a request reads", path.display());
                refused = Err(Error::input(message).with_hint("give `--draw` another folder"));
                continue;
            }
            draft.persist(&path).map_err(io::Error::from).writing(&path)?;
            self.saved += 1;
        }
        refused
    }

    /// Saves a PNG for each box in the response to the input's request number `position`, from 1.
    pub fn save(&mut self, position: usize, request: &Request, response: &Response) -> Result<()> {
        request.draw(response, |drawing| {
            let name =
                file_name(position, drawing.question, &response.answers[drawing.question].0, drawing.number);
            let path = self.folder.join(name);
            let draft = write_png(&self.folder, &drawing).writing(&path)?;
            if path.is_file() {
                self.waiting.push((draft, path));
            } else {
                draft.persist(&path).map_err(io::Error::from).writing(&path)?;
                self.saved += 1;
            }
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

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// A draft to rename, so that a file is whole or absent, and a link in its place is replaced and not followed.
fn write_png(folder: &Path, Drawing { image, .. }: &Drawing) -> io::Result<TempPath> {
    let mut bytes = Vec::new();
    PngEncoder::new(&mut bytes)
        .write_image(image.pixels(), image.width() as u32, image.height() as u32, ExtendedColorType::Rgb8)
        .map_err(io::Error::other)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    file.write_all(&bytes)?;
    Ok(file.into_temp_path())
}
