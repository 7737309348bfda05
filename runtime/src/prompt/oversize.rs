//! The next step for a request whose images are too large for its bundle, worked out from its prompts.

use std::collections::BTreeMap;

use d3pack_base::Error;

use crate::Prompter;
use crate::limits::buckets_serving;
use crate::media::{Grid, Visual};
use crate::prompt::scene::Scene;

/// The pixels that make one token: 2 by 2 patches of 16 by 16.
const TOKEN_PIXELS: usize = 32 * 32;

/// Each prompt's length, and the images in it.
pub(crate) struct Demand(Vec<(usize, Vec<Grid>)>);

impl Demand {
    /// `images` start every scene.
    pub fn of(scenes: &[Scene], images: &[Visual], assets: &BTreeMap<usize, Visual>) -> Self {
        let prompts = scenes.iter().flat_map(|scene| scene.prompts.iter().map(move |prompt| (scene, prompt)));
        Self(Vec::from_iter(prompts.map(|(scene, prompt)| {
            let shown = images.iter().chain(prompt.assets.iter().map(|asset| &assets[asset]));
            (scene.state.len() + prompt.tokens, shown.map(|image| image.grid).collect())
        })))
    }

    /// The `--max-pixels` with which every prompt and image fits, if there is one.
    pub fn max_pixels(&self, prompter: &Prompter) -> Option<usize> {
        let limit = prompter.max_input_tokens()?;
        let patches = prompter.config().vision_buckets.last()?;
        let share = |(tokens, images): &(usize, Vec<Grid>)| {
            let text = tokens - images.iter().map(|grid| grid.tokens()).sum::<usize>();
            limit.checked_sub(text).map_or(Some(0), |room| room.checked_div(images.len()))
        };
        let tokens = self.0.iter().filter_map(share).min()?.min(patches / 4);
        (tokens > 0).then_some(tokens * TOKEN_PIXELS)
    }

    /// The error of an image that fits no vision graph, with flags that make room for its tokens too.
    pub fn advise(&self, error: Error, prompter: &Prompter) -> Error {
        let config = prompter.config();
        let Some(patches) = self.0.iter().flat_map(|(_, images)| images).map(|grid| grid.patches()).max()
        else {
            return error;
        };
        let mut flags = format!("--patches {}", buckets_serving(&config.vision_buckets, patches));
        let longest = self.0.iter().map(|(tokens, _)| *tokens).max();
        if let Some(tokens) = longest.filter(|tokens| Some(tokens) > config.text_buckets.last()) {
            flags += &format!(" --buckets {}", buckets_serving(&config.text_buckets, tokens));
        }
        let shrink =
            self.max_pixels(prompter).map(|pixels| format!("shrink it with `--max-pixels {pixels}`, or "));
        error.with_hint(format!("{}convert the model again with `{flags}`", shrink.unwrap_or_default()))
    }
}
