//! Whether a recipe fits the device that `--device` names, and which would.

use d3pack_base::{Error, Progress, Result, Silent, text};
use d3pack_bundle::memory;
use d3pack_converter::Plan;
use d3pack_graphs::GraphBuilder;
use d3pack_packager::BundleWriter;
use d3pack_registry::Memory;
use d3pack_registry::device::{Device, Fit};
use d3pack_registry::format::{Layout, Recipe, Weights};
use d3pack_registry::layout::Graph;

use super::model_files;
use super::plan::ConversionPlan;

/// What is offered where none of the user's sizes fits.
const SMALL_BUCKET: usize = 512;
const SMALL_PATCHES: usize = 1024;

/// Refuses a plan whose largest graph d3pack's hosts could not run there. It needs no weights.
pub fn require(plan: &ConversionPlan, builder: &GraphBuilder, progress: &dyn Progress) -> Result<()> {
    let Some(device) = plan.arguments.device else { return Ok(()) };
    progress.begin(&format!("Estimating the memory on {device}"), 0);
    let need = estimate(&plan.model, builder)?.d3run.minimum_bytes;
    if device.fit(need).is_some() {
        device.caution(need).iter().for_each(|caution| progress.caution(caution));
        return Ok(());
    }
    let message = format!(
        "this recipe needs about {}, and {device} gives at most {}",
        text::size(need),
        text::size(device.limit(Fit::WithEntitlement))
    );
    Err(Error::input(message).with_hint(match smaller_recipe(&plan.model, device, builder) {
        Some(flags) if plan.model.recipe.keep_fp16.is_empty() => format!("this one fits: `{flags}`"),
        Some(flags) => format!("this one fits, with no `--keep-fp16`: `{flags}`"),
        None => {
            format!("no recipe of this model fits; `d3pack list --device {device}` shows the models that do")
        }
    }))
}

fn estimate(model: &Plan, builder: &GraphBuilder) -> Result<Memory> {
    let footprints = model_files::write_graphs(model, builder, &BundleWriter::hashing_only(), &Silent)?;
    Ok(memory::estimate(&model.config, &footprints, None))
}

/// The flags that keep a tower, then the most of the user's graphs, and then the most precision.
fn smaller_recipe(model: &Plan, device: Device, builder: &GraphBuilder) -> Option<String> {
    let own = &model.recipe;
    let with = |sizes: &[usize], small| {
        let is_wanted = sizes.first().is_some_and(|&least| least > small);
        Vec::from_iter(is_wanted.then_some(small).into_iter().chain(sizes.iter().copied()))
    };
    let mut best = None;
    for (layout, weights) in
        [(own.layout, Weights::Int8), (Layout::Compact, Weights::Int8), (Layout::Compact, Weights::Int4)]
    {
        let buckets = with(&own.buckets, SMALL_BUCKET);
        let patches = with(&own.patches, SMALL_PATCHES);
        let recipe = Recipe { buckets, patches, layout, weights, keep_fp16: Vec::new(), ..own.clone() };
        // Not every shape has every recipe.
        let Ok(memory) = Plan::new(&model.config, &recipe).and_then(|plan| estimate(&plan, builder)) else {
            continue;
        };
        let fitting = |sizes: &[usize], graph: fn(usize) -> Graph| {
            let fits =
                |&size: &usize| memory.minimum_for(graph(size)).and_then(|need| device.fit(need)).is_some();
            Vec::from_iter(sizes.iter().copied().filter(fits))
        };
        let kept = [fitting(&own.buckets, Graph::Text), fitting(&own.patches, Graph::Vision)];
        let count = kept[0].len() + kept[1].len();
        let [buckets, patches] = kept;
        let buckets = if buckets.is_empty() { fitting(&recipe.buckets, Graph::Text) } else { buckets };
        let patches = if patches.is_empty() { fitting(&recipe.patches, Graph::Vision) } else { patches };
        let merit = (!patches.is_empty(), count);
        if !buckets.is_empty() && best.as_ref().is_none_or(|(most, _)| merit > *most) {
            let patches = if patches.is_empty() { "none".into() } else { text::join(patches, ",") };
            let buckets = text::join(buckets, ",");
            best = Some((
                merit,
                format!("--layout {layout} --weights {weights} --buckets {buckets} --patches {patches}"),
            ));
            if count == own.buckets.len() + own.patches.len() {
                break;
            }
        }
    }
    best.map(|(_, flags)| flags)
}
