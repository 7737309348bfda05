//! The checks that run a model, in order. Each runs only if those that it relies on have passed.

use std::collections::BTreeMap;

use d3pack_base::{ErrorKind, Gap, Progress, Result, text};
use d3pack_bundle::{Bundle, Cause, Finding};
use d3pack_eval::Side;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::{BundleConfig, layout};
use d3pack_runtime::lab::{Lab, Products};

use super::asking::{self, CachedModel, Original, Recorded, Set};
use super::audit::Audit;
use super::device::Device;
use super::gate::{self, Limit};
use super::trials::{Trial, trials};
use super::{Reference, arithmetic, graphs, probes, source, upstream};
use crate::limits;
use crate::options::Options;
use crate::report::{Answers, DEVICE_STEP, Parity, Questions, Report};

const HOST_STEP: &str = "host files";

/// A bundle whose config is its source's.
pub struct Comparison<'a> {
    bundle: &'a Bundle,
    entry: &'a Entry,
    pub audit: Audit,
    options: &'a Options<'a>,
    progress: &'a dyn Progress,
}

/// The bundle's model, and its answers to the probes.
struct Probed {
    bundle: CachedModel,
    found: Vec<Recorded>,
    /// Whether those are in fp32.
    is_exact: bool,
}

fn whose_probes(reference: &Reference, is_fresh: bool, report: &Report) -> String {
    let probes = match report.tolerance {
        _ if is_fresh => "the built-in probes",
        Some(_) => "the recorded probes",
        None => "the probes of a format 1 record",
    };
    let how = if reference.products == Products::Fp32 { "" } else { " (the source in 16-bit products)" };
    format!("{probes}{how}")
}

/// A fault in what the bundle holds is a finding; one of the machine stays an error.
fn blame_host_files<T>(result: Result<T>, subject: &str) -> Result<Result<T, Finding>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Environment => Err(error),
        other => Ok(other.map_err(|error| Cause::HostFiles.finding(subject, error))),
    }
}

impl<'a> Comparison<'a> {
    /// Nothing else can be compared until the bundle's config is `source`.
    pub fn open(
        bundle: &'a Bundle,
        entry: &'a Entry,
        source: &BundleConfig,
        options: &'a Options<'a>,
        report: &mut Report,
        progress: &'a dyn Progress,
    ) -> Result<Option<Self>> {
        let mut findings = source::config_findings(bundle.config(), source);
        if findings.is_empty() {
            match blame_host_files(Audit::open(bundle, entry.recipe.calibration.is_some()), layout::TENSORS)?
            {
                Ok(audit) => return Ok(Some(Self { bundle, entry, audit, options, progress })),
                Err(finding) => findings.push(finding),
            }
        }
        report.step(HOST_STEP, "they do not describe the source's model", findings, progress);
        report.skip("answers", "the host files must be right before a model runs", progress);
        Ok(None)
    }

    /// `original` is the source that `reference` was just taken from; without it, that is a record.
    pub fn run(
        &self,
        reference: &mut Reference,
        mut original: Option<&mut Original>,
        report: &mut Report,
    ) -> Result<()> {
        let is_fresh = original.is_some();
        let progress = self.progress;
        let mut parity = self.check_weights(reference, is_fresh, report);
        let probes = probes::parse(&reference.probes)?;
        let set = Set::probes(&probes);
        let Some(Probed { mut bundle, found, is_exact }) = self.check_host_files(reference, &set, report)?
        else {
            return Ok(());
        };
        if let Some(original) = original.as_mut().filter(|_| is_exact && reference.products != Products::Fp32)
        {
            reference.answers = original.model()?.answer(&set, progress)?;
            reference.products = Products::Fp32;
        }
        // With a weight or a host file wrong, answers differ for that reason and not because of rounding.
        let mut causes = report.findings.iter().map(|finding| finding.cause);
        let earlier = causes.find(|cause| matches!(cause, Cause::Weights | Cause::HostFiles));

        parity.layer_errors = source::layer_errors(reference, &found);
        let answers = self.limit(report).answers(asking::pairs(&reference.answers, &found));
        let whose = whose_probes(reference, is_fresh, report);
        self.judge_probes(&answers, &parity.layer_errors, &whose, earlier, report);
        if let Some(original) = original {
            self.check_cases(original, &mut bundle, earlier, report)?;
        }

        let prompts: Vec<_> =
            found.iter().map(|found| &found.ids[..]).filter(|ids| !ids.is_empty()).collect();
        let mut longest = BTreeMap::new();
        if earlier.is_some() || prompts.is_empty() {
            report.skip(
                "graphs",
                "the weights and host files must be right before a graph is judged",
                progress,
            );
        } else {
            let family = self.options.family;
            let readiness = reference.readiness.as_deref();
            parity.upstream = upstream::check(self.entry, family, readiness, &mut bundle, report, progress)?;
            let trials = trials(self.bundle.config(), &prompts, report.level);
            let stimulus = trials.first().map(|trial| &trial.stimulus).filter(|_| !is_exact);
            match self.audit.is_quantised() {
                true => arithmetic::check(&mut bundle, &probes, stimulus, report, progress)?,
                false => report.skip(arithmetic::STEP, "only quantised weights use them", progress),
            }
            let may_screen = !is_exact && report.passed;
            for trial in trials {
                let (runs, output) = graphs::check(&mut bundle.lab, &trial, may_screen, report, progress)?;
                parity.graphs.extend(runs);
                longest.insert(trial.graph, (trial, output));
            }
        }
        bundle.lab.release();
        parity.source = Some(answers);
        self.check_device(&mut bundle.lab, reference, longest.into_values(), &mut parity, report)?;
        report.parity = Some(parity);
        Ok(())
    }

    fn check_weights(&self, reference: &Reference, is_fresh: bool, report: &mut Report) -> Parity {
        let tensors: BTreeMap<_, _> =
            reference.tensors.iter().map(|(name, audited)| (name.clone(), audited.cost.clone())).collect();
        let worst = Gap::largest(tensors.values().map(|tensor| tensor.error));
        let detail = format!(
            "{} against the source, largest rounding error {worst}",
            text::count(tensors.len(), "tensor")
        );
        report.step(
            "weights",
            detail,
            self.audit.findings(&reference.tensors, is_fresh, self.progress),
            self.progress,
        );
        Parity { tensors, ..Parity::default() }
    }

    /// None if the bundle cannot run the probes.
    fn check_host_files(
        &self,
        reference: &Reference,
        probes: &Set,
        report: &mut Report,
    ) -> Result<Option<Probed>> {
        let probed = Lab::of_bundle(self.bundle)
            .and_then(|lab| self.ask_probes(CachedModel::new(lab, Side::Bundle), reference, probes, report));
        let (detail, finding, probed) = match blame_host_files(probed, "probes")? {
            Ok(probed) => (
                "config, tokenizer and token ids against the source",
                source::tokenizer_finding(self.entry, reference, &probed.found),
                Some(probed),
            ),
            Err(finding) => ("the probes cannot be run", Some(finding), None),
        };
        report.step(HOST_STEP, detail, finding.into_iter().collect(), self.progress);
        Ok(probed)
    }

    /// At `quick`, the faster 16-bit products serve if their answers pass with room to spare. So only fp32 can fail them.
    fn ask_probes(
        &self,
        mut bundle: CachedModel,
        reference: &Reference,
        probes: &Set,
        report: &Report,
    ) -> Result<Probed> {
        if report.level != CheckLevel::Full && report.passed && self.audit.is_quantised() {
            let found = bundle.answer_in(Products::Int8Weights, probes, self.progress)?;
            let limit = self.limit(report).times(limits::SHARE_IN_16_BITS);
            if limit.failure(&asking::pairs(&reference.answers, &found)).is_none() {
                return Ok(Probed { bundle, found, is_exact: false });
            }
        }
        Ok(Probed { found: bundle.answer(probes, self.progress)?, bundle, is_exact: true })
    }

    /// What the probes are compared with. Only the earliest records of format 1 have no tolerance.
    fn limit(&self, report: &Report) -> Limit {
        match report.tolerance {
            Some(tolerance) => Limit::Mean(tolerance.mean_for(Questions::Probes)),
            None => Limit::Each(d3pack_quantise::choice(self.entry.recipe.weights).format_1_change),
        }
    }

    fn judge_probes(
        &self,
        answers: &Answers,
        layer_errors: &[Gap],
        whose: &str,
        earlier: Option<Cause>,
        report: &mut Report,
    ) {
        let limit = self.limit(report);
        let drift = answers.drift();
        let finding = limit.failure(&answers.questions).map(|(id, message)| match earlier {
            Some(cause) => cause.finding(id, message),
            None => gate::too_coarse(&id, message, &drift, &self.audit),
        });
        let finding = finding.map(|finding| finding.in_layer(source::dominant_layer(layer_errors)));
        report.step(
            "answers",
            format!("{whose}, {}", limit.summary(&drift)),
            finding.into_iter().collect(),
            self.progress,
        );
        report.drift = Some(drift);
    }

    /// The user's cases, if there are any, replace the probes as the report's `drift`.
    fn check_cases(
        &self,
        original: &mut Original,
        bundle: &mut CachedModel,
        earlier: Option<Cause>,
        report: &mut Report,
    ) -> Result<()> {
        const STEP: &str = "cases";
        let Some((cases, tolerance)) = self.options.cases.as_ref().zip(report.tolerance) else {
            return Ok(());
        };
        report.drift = None;
        if earlier.is_some() {
            report.skip(
                STEP,
                "the weights and host files must be right before drift is measured",
                self.progress,
            );
            return Ok(());
        }
        let (drift, figures) =
            original.sort(cases, self.bundle.config())?.measure(original, bundle, self.progress)?;
        let limit = Limit::Mean(tolerance.mean);
        let finding =
            limit.breach(&drift).map(|message| gate::too_coarse(STEP, message, &drift, &self.audit));
        report.step(
            STEP,
            format!("{figures}, {}", limit.summary(&drift)),
            finding.into_iter().collect(),
            self.progress,
        );
        report.drift = Some(drift);
        report.cases = Some(figures);
        Ok(())
    }

    /// `longest` has each graph's longest trial, with the native engine's output for it.
    fn check_device(
        &self,
        lab: &mut Lab,
        reference: &Reference,
        longest: impl Iterator<Item = (Trial, Vec<f32>)>,
        parity: &mut Parity,
        report: &mut Report,
    ) -> Result<()> {
        let host = match &self.options.device_host {
            _ if self.options.skip_device => Err("`--skip-device` was given"),
            None => Err("it needs macOS"),
            Some(_) if !report.passed => Err("the bundle has already failed"),
            Some(host) => Ok(host),
        };
        let device = match host {
            Ok(host) => Device {
                host,
                units: self.options.compute_units,
                bundle: self.bundle,
                progress: self.progress,
            },
            Err(why) => {
                report.skip(DEVICE_STEP, why, self.progress);
                return Ok(());
            }
        };
        let limit = match self.limit(report) {
            Limit::Mean(mean) => Limit::Mean(limits::sum(mean, limits::DEVICE_MEAN)),
            each => Limit::Each(limits::sum(each.of_one(1), limits::FORMAT_1_ARITHMETIC)),
        };
        let on_cpu = parity.source.as_ref().map_or(&[][..], |answers| &answers.questions);
        parity.device = device.check_probes(lab, &reference.probes, on_cpu, limit, report)?;
        if report.level == CheckLevel::Full {
            for (trial, expected) in longest {
                parity.device_graphs.extend(device.check_graph(lab, &trial, &expected, report)?);
            }
        }
        Ok(())
    }
}
