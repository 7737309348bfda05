//! A response's boxes, drawn on the pictures that they were found in.

use std::sync::Arc;

use d3pack_base::Result;

use super::ffmpeg::FrameSink;
use super::timeline::Timeline;
use super::{RgbImage, still, video};
use crate::{Answer, Edges, Request, Response};

const SEEN: [u8; 3] = [0, 255, 0];
const UNSEEN: [u8; 3] = [160, 160, 160];
/// Either side of the line, so that it shows on any background.
const BORDER: [u8; 3] = [0, 0, 0];

/// One picture at its own size, with one box on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drawing {
    /// The index of the question.
    pub question: usize,
    /// The index among that question's drawings. For a Track, it is the moment's.
    pub number: usize,
    /// The box is green, or grey at a moment whose `visible` is under a half.
    pub image: RgbImage,
}

/// A box that is waiting for a frame of a video.
struct Mark {
    question: usize,
    number: usize,
    time: f64,
    edges: Edges,
    colour: [u8; 3],
}

impl Request {
    /// Gives `each` a drawing for every box in `response`, which must be this request's. Media is read again.
    ///
    /// A moment is drawn on the frame at its time. A Box with no `at` does not say which picture it means. It is
    /// drawn on each image in its instructions, or else on each image of the state, or else on the first frame
    /// of each video.
    pub fn draw(
        &self,
        response: &Response,
        mut each: impl FnMut(Drawing) -> Result<()> + Send,
    ) -> Result<()> {
        let checked = self.check(None)?;
        let sources = &self.media;
        let mut marks: Vec<Vec<Mark>> = sources.videos.iter().map(|_| Vec::new()).collect();
        for (question, ((_, asked), (_, answer))) in
            checked.questions.iter().zip(&response.answers).enumerate()
        {
            let (Ok(asked), Ok(answer)) = (asked, answer) else { continue };
            let mark = |number, time, edges, colour| Mark { question, number, time, edges, colour };
            match *answer {
                Answer::Track { ref moments } => {
                    let all = moments.iter().enumerate().map(|(number, moment)| {
                        mark(
                            number,
                            moment.time,
                            moment.edges,
                            if moment.visible < 0.5 { UNSEEN } else { SEEN },
                        )
                    });
                    marks.iter_mut().for_each(|marks| marks.extend(all.clone()));
                }
                Answer::Box { edges, time, .. } => {
                    let asset = |&index: &usize| &sources.assets[index];
                    let images: Vec<_> = match (time, &asked.assets[..]) {
                        (Some(_), _) => Vec::new(),
                        (None, []) => {
                            sources.images.iter().chain(checked.state_assets.iter().map(asset)).collect()
                        }
                        (None, own) => own.iter().map(asset).collect(),
                    };
                    for (number, source) in images.iter().enumerate() {
                        let image = still::read(source, sources, |image| Ok(outlined(image, edges, SEEN)))?;
                        each(Drawing { question, number, image })?;
                    }
                    for (number, marks) in marks.iter_mut().enumerate().filter(|_| images.is_empty()) {
                        marks.push(mark(number, time.unwrap_or_default(), edges, SEEN));
                    }
                }
                _ => {}
            }
        }
        let mut marked = marks.iter().enumerate().filter(|(_, marks)| !marks.is_empty());
        marked.try_for_each(|(video, marks)| {
            video::pick(sources, video, &mut Painter { marks, frames: Vec::new(), each: &mut each })
        })
    }
}

/// Draws on the frames of one video.
struct Painter<'a, F> {
    marks: &'a [Mark],
    /// The frame of each mark.
    frames: Vec<usize>,
    each: F,
}

impl<F: FnMut(Drawing) -> Result<()> + Send> FrameSink for Painter<'_, F> {
    // A drawing cannot be taken back.
    const CAN_RESTART: bool = false;

    fn choose(&mut self, timeline: &Timeline) -> Vec<usize> {
        self.frames = self.marks.iter().map(|mark| timeline.frame_near(mark.time)).collect();
        self.frames.clone()
    }

    fn take(&mut self, index: usize, frame: RgbImage) -> Result<()> {
        let mut here = self.marks.iter().zip(&self.frames).filter(|(_, at)| **at == index);
        here.try_for_each(|(&Mark { question, number, edges, colour, .. }, _)| {
            (self.each)(Drawing { question, number, image: outlined(frame.clone(), edges, colour) })
        })
    }
}

/// The line lies just inside the box.
fn outlined(mut image: RgbImage, edges: Edges, colour: [u8; 3]) -> RgbImage {
    let width = image.width();
    let height = image.height();
    let span = |near: f64, far: f64, size: usize| {
        let first = ((near * size as f64) as usize).min(size - 1);
        (first, ((far * size as f64).ceil() as usize).clamp(first + 1, size) - 1)
    };
    let (top, bottom) = span(edges.top, edges.bottom, height);
    let (left, right) = span(edges.left, edges.right, width);
    let thickness = (width.min(height) / 200).max(2) as isize;
    let pixels = Arc::make_mut(&mut image.pixels).as_chunks_mut().0;
    for y in top.saturating_sub(1)..(bottom + 2).min(height) {
        for x in left.saturating_sub(1)..(right + 2).min(width) {
            let gaps = [(y, top), (bottom, y), (x, left), (right, x)];
            let depth = gaps.into_iter().fold(isize::MAX, |least, (a, b)| least.min(a as isize - b as isize));
            if depth <= thickness {
                pixels[y * width + x] = if (0..thickness).contains(&depth) { colour } else { BORDER };
            }
        }
    }
    image
}
