//! The report as a section of the model card.

use d3pack_base::text::markdown;
use d3pack_eval::{DECISIVE_LEAD, Drift};
use d3pack_registry::format::{CheckLevel, CheckRecord};

use super::{Report, Step, Tolerance};

/// The text under the heading "Checks", for a bundle whose entry records `check`.
pub fn checks(check: &CheckRecord, report: &Report) -> String {
    let verdict = match (check.passed, check.level) {
        (false, _) => "**This bundle failed its checks and was kept only for study. Do not use it.**".into(),
        (true, CheckLevel::None) => {
            "It was converted with `--check none`, so its answers have not been compared with the source's."
                .into()
        }
        (true, level) => format!("It passed `--check {level}` when it was converted."),
    };
    let device =
        if report.passed_on_device() { "Core ML ran the probes." } else { "Core ML itself has not run it." };
    let step = |step: &Step| {
        format!("| {} | {:?} | {} |\n", markdown(&step.name), step.outcome, markdown(&step.detail))
    };
    format!(
        "{verdict} {device}\n\n{}| Check | Outcome | Figures |\n|---|---|---|\n{}",
        drift(report),
        report.steps.iter().map(step).collect::<String>()
    )
}

fn drift(report: &Report) -> String {
    let caveat = report.tolerance.and_then(Tolerance::caveat);
    let caveat = caveat.map(|caveat| format!("**It was held to {caveat}.**\n\n")).unwrap_or_default();
    let Some(Drift { questions, mean, p99, max, flips, decisive_flips }) = report.drift else {
        return caveat;
    };
    let whose = if report.cases.is_some() { "the publisher's " } else { "" };
    format!(
        "Drift from the source, on {whose}{}. A question's change is the largest difference of any of its probabilities.\n\
         A flip is another likeliest option, and is decisive if the source's led by more than {DECISIVE_LEAD}.\n\n\
         | Questions | Mean change | 99th percentile | Largest | Flips | Decisive flips |\n|---:|---:|---:|---:|---:|---:|\n\
         | {questions} | {mean} | {p99} | {max} | {flips} | {decisive_flips} |\n\n{caveat}",
        report.drift_subject()
    )
}
