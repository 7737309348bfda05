//! Reads a request's media, and lays its questions out as states and the prompts that follow each.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::{Error, Fault, Result, text};
use d3pack_registry::BundleConfig;

use crate::limits::MAX_TRACKED_SECONDS;
use crate::media::{self, Depth, Footage, Visual};
use crate::prompt::oversize::Demand;
use crate::prompt::scene::{Outline, Script};
pub(crate) use crate::prompt::scene::{Prompt, Scene};
use crate::prompt::text::Text;
use crate::prompt::wording;
use crate::request::budget::Budget;
use crate::request::check::{Checked, Questions};
use crate::request::question::{Kind, Question};
use crate::{Prompter, Request};

/// A request that is ready to run.
pub(crate) struct Prepared<'a> {
    pub questions: Questions<'a>,
    /// Every question that has not failed has its prompts here, in the order that it reads them.
    pub scenes: Vec<Scene>,
    /// How many visuals start every scene alike.
    pub images: usize,
    /// The assets that are used, by index.
    pub assets: BTreeMap<usize, Visual>,
    /// For choice, noul and score.
    pub temperature: f64,
    pub warnings: Vec<String>,
    pub client: u64,
}

fn valid<'a>(questions: &'a Questions) -> impl Iterator<Item = (usize, &'a Question)> {
    questions.iter().enumerate().filter_map(|(index, (_, question))| Some((index, question.as_ref().ok()?)))
}

impl Prompter {
    /// `checked` is the request as checked against this model.
    pub(crate) fn prepare<'a>(
        &self,
        request: &Request,
        checked: Checked<'a>,
        with_reversed: bool,
    ) -> Result<Prepared<'a>> {
        // Decoding can take minutes, which a request that is too long anyway should not cost.
        if !request.media.is_empty()
            && valid(&checked.questions).next().is_some()
            && let Ok(measured) = self.lay_out(request, checked.clone(), with_reversed, Depth::Headers)
            && measured.scenes.is_empty()
        {
            return Ok(measured);
        }
        self.lay_out(request, checked, with_reversed, Depth::Pixels)
    }

    fn lay_out<'a>(
        &self,
        request: &Request,
        checked: Checked<'a>,
        with_reversed: bool,
        depth: Depth,
    ) -> Result<Prepared<'a>> {
        let config = self.config();
        let sources = &request.media;
        let Checked { state, state_assets, mut questions, is_composed, counted, mut budget } = checked;
        let decision = &config.d3pack.decision;
        let has_header = decision.prompt_layout.is_some()
            && !is_composed
            && sources.image_count() + sources.video_count() == 0;
        if has_header && with_reversed && valid(&questions).any(|(_, question)| question.is_reversible()) {
            let message =
                format!("{} lists the options in a header, so they cannot be reversed", config.model_name);
            return Err(Error::input(message).with_hint("turn permutation averaging off"));
        }
        let header = match has_header {
            true => wording::header(valid(&questions).map(|(_, question)| question)),
            false => Text::default(),
        };
        budget.state_bytes = header.len() + state.len();
        let reads = if config.d3pack.attention_mode.shares_state() { 1 } else { valid(&questions).count() };
        budget.spend_on_states(reads)?;

        let used: BTreeSet<_> = valid(&questions)
            .flat_map(|(_, question)| &question.assets)
            .chain(&state_assets)
            .copied()
            .collect();
        let load = |config: &BundleConfig| -> Result<_> {
            let assets =
                used.iter().map(|&asset| Ok((asset, media::load_asset(sources, asset, config, depth)?)));
            Ok((media::load_images(sources, config, depth)?, assets.collect::<Result<BTreeMap<_, _>>>()?))
        };
        let ((mut images, assets), oversized) = match load(config) {
            // What would serve depends on the prompts' lengths too.
            Err(error) if matches!(error.fault(), Some(Fault::PictureTooLarge { .. })) => {
                let unbounded =
                    BundleConfig { text_buckets: Vec::new(), vision_buckets: Vec::new(), ..config.clone() };
                (load(&unbounded)?, Some(error))
            }
            loaded => (loaded?, None),
        };
        images.extend(state_assets.iter().map(|asset| assets[asset].clone()));
        let mut outlines = match depth {
            Depth::Pixels => self.outlines(request, &mut questions, &mut budget)?,
            Depth::Headers => {
                let asked = valid(&questions).map(|(index, question)| (index, question.rate().map(|_| 0.0)));
                vec![Outline { asked: asked.collect(), ..Outline::default() }]
            }
        };
        // Another question's asset takes the header away, but not from a tuned question.
        if decision.prompt_layout.is_some() && images.is_empty() && sources.video_count() == 0 {
            let apart = tuned_apart(&mut outlines, &questions);
            budget.spend_on_states(if reads == 1 { apart.len() } else { 0 })?;
            outlines.extend(apart);
        }

        let with_reversed = with_reversed && !is_composed;
        let long_context = request.long_context;
        let mut script = Script {
            prompter: self,
            cancellation: &sources.cancellation,
            header,
            state,
            images,
            assets,
            with_reversed,
            long_context,
            wasted_bytes: 0,
        };
        let scenes = outlines.into_iter().map(|outline| script.scene(outline, &mut questions));
        let mut scenes = scenes.collect::<Result<Vec<_>>>()?;
        let demand = Demand::of(&scenes, &script.images, &script.assets);
        if let Some(error) = oversized {
            return Err(demand.advise(error, self));
        }
        let advice = match valid(&questions).count() {
            _ if depth == Depth::Headers && sources.video_count() > 0 => {
                "; its video, which was not read, needs more".into()
            }
            count @ 2.. if has_header => {
                format!("; its header lists all {count} questions, so asking fewer at once shortens it")
            }
            _ => demand
                .max_pixels(self)
                .map(|pixels| format!("; `--max-pixels {pixels}` shrinks its images to fit"))
                .unwrap_or_default(),
        };
        script.refuse_long(&scenes, &advice, &mut questions);
        // A Track that is too long in one window runs in none.
        scenes.retain_mut(|scene| {
            scene.prompts.retain(|prompt| questions[prompt.question].1.is_ok());
            !scene.prompts.is_empty()
        });
        let temperature = config.temperature_for(counted);
        let unused = text::abridged_names(request.unused_keys(), 10);
        let warnings = Vec::from_iter((!unused.is_empty()).then(|| format!("unused keys: {unused}")));
        Ok(Prepared {
            client: request.media.client,
            questions,
            scenes,
            images: script.images.len(),
            assets: script.assets,
            temperature,
            warnings,
        })
    }

    /// Reads the videos. A question that does not fit its video's length fails here.
    fn outlines(
        &self,
        request: &Request,
        questions: &mut Questions,
        budget: &mut Budget,
    ) -> Result<Vec<Outline>> {
        let rates: BTreeSet<_> = valid(questions).filter_map(|(_, question)| question.rate()).collect();
        let timeless = valid(questions).filter(|(_, question)| question.rate().is_none());
        let asked: Vec<_> = timeless.map(|(index, _)| (index, None)).collect();
        let mut outlines = Vec::new();
        if !asked.is_empty() || rates.is_empty() {
            outlines.push(Outline {
                videos: media::load_videos(&request.media, self.config())?,
                asked,
                header: None,
            });
        }
        if rates.is_empty() {
            return Ok(outlines);
        }
        let footage = Footage::read(&request.media, &rates, self.config())?;
        for rate in rates {
            let first = outlines.len();
            let windows = footage.windows(rate);
            let moments: Vec<_> = (first..)
                .zip(&windows)
                .flat_map(|(outline, window)| window.times().iter().map(move |&time| (outline, time)))
                .collect();
            outlines.extend(
                windows.into_iter().map(|window| Outline { videos: vec![window], ..Outline::default() }),
            );
            for (index, (_, slot)) in questions.iter_mut().enumerate() {
                let Some(question) = slot.as_ref().ok().filter(|question| question.rate() == Some(rate))
                else {
                    continue;
                };
                match chosen_moments(question, &moments, footage.seconds()) {
                    Ok(chosen) => {
                        budget.spend_on(question, chosen.len() - 1)?;
                        chosen
                            .iter()
                            .for_each(|&(outline, time)| outlines[outline].asked.push((index, Some(time))));
                    }
                    Err(message) => *slot = Err(question.invalid(message)),
                }
            }
        }
        outlines.retain(|outline| !outline.asked.is_empty());
        budget.spend_on_states(outlines.len().saturating_sub(1))?;
        Ok(outlines)
    }
}

/// A header changes every hidden state after it, so a tuned question is asked as it was fitted: under one that lists it
/// alone. The others keep the header that lists them all.
fn tuned_apart(outlines: &mut [Outline], questions: &Questions) -> Vec<Outline> {
    let tuned = BTreeMap::from_iter(valid(questions).filter(|(_, question)| question.tuned.is_some()));
    for outline in outlines {
        outline.asked.retain(|(index, _)| !tuned.contains_key(index));
    }
    let alone = |(index, question)| Outline {
        header: Some(wording::header([question].into_iter())),
        videos: Vec::new(),
        asked: vec![(index, None)],
    };
    tuned.into_iter().map(alone).collect()
}

/// All the moments for a Track, and for a Box the first of those nearest its time. A video that is too long has none.
fn chosen_moments<'a>(
    question: &Question,
    moments: &'a [(usize, f64)],
    seconds: f64,
) -> Result<&'a [(usize, f64)], String> {
    let Some(&(_, last)) = moments.last() else {
        return Err(format!(
            "the video lasts {seconds:.1} seconds, over this question's limit of {MAX_TRACKED_SECONDS}; \
             cut it into shorter clips"
        ));
    };
    let Kind::Box { at: Some(at) } = question.kind else { return Ok(moments) };
    if at > last + 1.0 {
        return Err(format!("`at` is {at:?}, more than a second after the video's last moment at {last:.3}"));
    }
    let nearest = moments.iter().min_by(|(_, a), (_, b)| (a - at).abs().total_cmp(&(b - at).abs()));
    Ok(nearest.map(std::slice::from_ref).unwrap_or_default())
}
