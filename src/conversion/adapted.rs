//! What a conversion makes of an adapter: its plan, its name, and what there is to say about it.

use std::path::Path;

use d3pack_base::{Error, Result, text};
use d3pack_checkpoint::{Adapter, Checkpoint, LowRank, Outline};
use d3pack_converter::Plan;
use d3pack_registry::format::{Recipe, Survival};
use d3pack_registry::{BundleConfig, Family};

/// The plan of a source with this config and any adapter.
pub fn plan(source: &BundleConfig, recipe: &Recipe, adapter: Option<&Adapter>) -> Result<Plan> {
    let mut config = source.clone();
    if let Some(adapter) = adapter.filter(|_| recipe.unmerged) {
        config.d3pack.unmerged = adapter.unmerged_ranks(source)?;
    }
    Plan::new(&config, recipe)
}

/// The name of `base` with the adapter in `folder`, unless one is asked for.
pub fn default_name(base: &str, folder: &Path) -> String {
    format!("{base}-{}", Outline::default_name(folder))
}

/// Responses carry only the name, so it must not be a published model's.
pub fn refuse_stock_name(name: &str) -> Result<()> {
    if Family::pinned().members.iter().all(|member| !member.name.eq_ignore_ascii_case(name.trim())) {
        return Ok(());
    }
    Err(Error::input(format!("{name:?} is the name of a published model, which this would change"))
        .with_hint("choose another with `--name`"))
}

/// Several members have one shape, and all have their Qwen model's, so the tensors would fit. `source` is a
/// repository, or the name of a local model.
pub fn refuse_other_base(adapter: &Adapter, source: &str) -> Result<()> {
    let family = Family::pinned();
    let own = family.members.iter().find(|member| member.repo == source || member.name == source);
    let Some((stated, own)) = adapter.stated_base().zip(own) else { return Ok(()) };
    let is_stated = |repo: &str| repo.eq_ignore_ascii_case(stated);
    let is_other_member =
        !is_stated(&own.repo) && family.members.iter().any(|member| is_stated(&member.repo));
    if !is_other_member && !family.decision_config(own)["base_model"].as_str().is_some_and(is_stated) {
        return Ok(());
    }
    Err(Error::input(format!("the adapter was trained on {stated}, and would be merged into {}", own.repo)).with_hint(
        "convert the model that it was trained on; or correct `base_model_name_or_path` in its adapter_config.json",
    ))
}

/// What can be told before any weight is read. `repo` is the source's.
pub fn cautions(adapter: &Adapter, targets: &[String], repo: Option<&str>, plan: &Plan) -> Vec<String> {
    let mut cautions = Vec::new();
    let is_repo = |name: &&str| name.split('/').count() == 2 && !name.starts_with(['.', '/', '~']);
    if let Some((stated, repo)) = adapter.stated_base().filter(is_repo).zip(repo)
        && !stated.eq_ignore_ascii_case(repo)
    {
        cautions.push(format!(
            "the adapter names {stated:?} as its base, not {repo}; check that they are the same"
        ));
    }
    let stored = plan.tensor_map().tensors;
    let unused: Vec<_> = targets.iter().filter(|name| !stored.contains_key(*name)).collect();
    if let Some(first) = unused.first() {
        cautions.push(format!(
            "`--patches none` leaves out the vision tower, and with it the adapter's changes to {}, from `{first}` on",
            text::count(unused.len(), "tensor")
        ));
    }
    cautions
}

/// The warning for an update of which little is in the bundle.
pub fn loss(survival: Option<&Survival>, plan: &Plan, checkpoint: &Checkpoint) -> Option<String> {
    let Some(survival) = survival else {
        let stored = plan.tensor_map().tensors;
        let updates = Vec::from_iter(stored.keys().filter_map(|name| checkpoint.tensor(name).ok()?.update()));
        let is_zero =
            |own: &&LowRank| own.scale == 0.0 || [&own.a, &own.b].iter().any(|own| own.largest() == Ok(0.0));
        return (!updates.is_empty() && updates.iter().all(is_zero)).then(|| {
            "the adapter's low-rank updates are all zero, as before training; check that this is the trained one".into()
        });
    };
    let remedy = match d3pack_quantise::of(survival.worst.storage).is_quantised() {
        true => "convert with `--weights fp16`, or with `--keep-fp16 PATTERN` for the adapted layers",
        false => "it is too small even for fp16, so check `lora_alpha` and the training",
    };
    survival.is_weak().then(|| {
        format!(
            "little of the adapter's update stands out from rounding ({}; weak in {} of {}); {remedy}",
            survival.overall,
            survival.weak_tensors,
            text::count(survival.tensors, "tensor")
        )
    })
}
