//! `d3pack doctor`.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use d3pack_base::{Error, Progress, Result, text};
use d3pack_converter::{Plan, recipe};
use d3pack_graphs::GraphBuilder;
use d3pack_graphs::python::{self, COREMLTOOLS_VERSION, Environment};
use d3pack_hub::{Hub, Settings};
use d3pack_kernels::Simd;
use d3pack_packager::disk::free_bytes;
use d3pack_registry::format::Recipe;
use d3pack_registry::layout::Graph;
use d3pack_terminal::installed::installed_d3run;
use d3pack_terminal::{self as terminal, Terminal};
use serde::Serialize;

use crate::TARGET;
use crate::caches::{Part, caches};
use crate::source::{Origin, Source};

#[derive(clap::Args)]
#[command(after_help = "Example:
  d3pack doctor")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let found = examine(terminal);
        if self.json {
            terminal::print_json_line(&found)?;
        } else {
            terminal::print(&text::join(found.iter().map(describe), "\n"))?;
        }
        let unmet: Vec<_> = found.iter().filter(|it| it.required && !it.ok).collect();
        if unmet.is_empty() {
            return Ok(());
        }
        Err(Error::environment(format!(
            "d3pack lacks what it needs: {}",
            text::join(unmet.iter().map(|it| it.name), ", ")
        ))
        .with_hint(text::join(unmet.iter().flat_map(|it| &it.remedy), "; ")))
    }
}

fn describe(found: &Diagnosis) -> String {
    let state = match (found.ok, found.required) {
        (true, _) => "ok",
        (false, true) => "MISSING",
        (false, false) => "optional",
    };
    let remedy = found.remedy.as_ref().map(|remedy| format!("\n{:21}{remedy}", "")).unwrap_or_default();
    format!("{state:9} {:10} {}{remedy}", found.name, found.detail)
}

/// One thing that d3pack needs or can use.
#[derive(Clone, Debug, Serialize)]
struct Diagnosis {
    name: &'static str,
    /// Whether converting needs it.
    required: bool,
    ok: bool,
    detail: String,
    remedy: Option<String>,
}

/// Examines this machine. It installs the Python packages if they are missing, and asks nothing of the Hub.
fn examine(progress: &dyn Progress) -> Vec<Diagnosis> {
    let diagnosis = |name, required, found: Result<String>| Diagnosis {
        name,
        required,
        ok: found.is_ok(),
        remedy: found
            .as_ref()
            .err()
            .map(|error| error.hint().unwrap_or("correct that, and run this again").into()),
        detail: found.unwrap_or_else(|error| error.to_string()),
    };
    vec![
        diagnosis("python", true, python(progress)),
        diagnosis("d3run", true, d3run()),
        diagnosis("processor", true, Ok(processor())),
        diagnosis("caches", true, describe_caches()),
        diagnosis("hub", true, hub()),
        diagnosis("ffmpeg", false, ffmpeg()),
        diagnosis("libheif", false, libheif()),
        diagnosis("coreml", false, core_ml()),
    ]
}

fn python(progress: &dyn Progress) -> Result<String> {
    const TOKENS: usize = 64;
    let environment = Environment::prepare(progress)?;
    let demo = Source::resolve(&Origin::Demo, progress)?;
    let plan = Plan::new(
        &demo.outline.description.config,
        &recipe::checked(Recipe { buckets: vec![TOKENS], ..Recipe::default() })?,
    )?;
    progress.begin("Building a graph", 0);
    let built = GraphBuilder::prepare(progress).and_then(|builder| builder.build(&plan, Graph::Text(TOKENS)));
    progress.end();
    let packages = environment.packages().display();
    built.map_err(|error| {
        error.with_hint(format!("run `d3pack cache clear python`, or repair the packages in `{packages}`"))
    })?;
    let installation = python::Installation::current();
    let version = &installation.version;
    let program = installation.program.display();
    Ok(format!("{version} ({program}) built a graph with coremltools {COREMLTOOLS_VERSION} from {packages}"))
}

fn d3run() -> Result<String> {
    let path = installed_d3run()?;
    let version = env!("CARGO_PKG_VERSION");
    match output_of(&path, &["--version".as_ref()]) {
        Some(answer) if answer.split_whitespace().nth(1) == Some(version) => {
            Ok(format!("{version} at {}", path.display()))
        }
        _ => {
            Err(Error::environment(format!("`{}` does not run, or is not version {version}", path.display()))
                .with_hint("install d3pack again, and keep both programs in one folder"))
        }
    }
}

fn processor() -> String {
    let simd = Simd::active().name();
    let threads = rayon::current_num_threads();
    format!("{TARGET}, {simd} kernels, {}", text::count(threads, "thread"))
}

fn describe_caches() -> Result<String> {
    let caches = caches()?;
    let describe = |folder: &str, is_hub: bool| {
        let items = caches.items.iter().filter(|item| (item.part == Part::Models) == is_hub);
        let used = text::size(items.map(|item| item.bytes).sum());
        let free = free_bytes(folder.as_ref()).map_or("an unknown amount".into(), text::size);
        format!("{used} in {folder} ({free} free)")
    };
    Ok(format!("{}; {}", describe(&caches.hub_cache, true), describe(&caches.own_cache, false)))
}

fn hub() -> Result<String> {
    let settings = Settings::from_env()?;
    // This refuses an endpoint with a password in it, before it could be shown.
    Hub::new(Settings { offline: false, ..settings.clone() })?;
    let access = match (settings.offline, settings.token) {
        (true, _) => "offline mode",
        (false, Some(_)) => "with a token",
        (false, None) => "with no token",
    };
    Ok(format!("{}, {access}; not contacted", settings.endpoint))
}

fn ffmpeg() -> Result<String> {
    let version = |program| {
        let banner = output_of(program, &["-version".as_ref()]);
        let fault = match banner.as_ref().and_then(|banner| banner.split_whitespace().nth(2)) {
            Some(version) if is_too_old(version) => format!("is version {version}"),
            Some(version) => return Ok(format!("{program} {version}")),
            None => "cannot be run".into(),
        };
        Err(Error::environment(format!("`{program}` {fault}, so video files cannot be read"))
            .with_hint("install FFmpeg 5.1 or later (`brew install ffmpeg` or `apt install ffmpeg`)"))
    };
    Ok(format!("{}, {}", version("ffmpeg")?, version("ffprobe")?))
}

fn libheif() -> Result<String> {
    // The second is the program's name before version 1.18.
    let runs = |program: &&str| output_of(program, &["--help".as_ref()]).is_some();
    let program = ["heif-dec", "heif-convert"].into_iter().find(runs).ok_or_else(|| {
        Error::environment(
            "neither `heif-dec` nor `heif-convert` can be run, so HEIC and AVIF cannot be read",
        )
        .with_hint("install libheif (`brew install libheif` or `apt install libheif-examples`)")
    })?;
    Ok(format!("{program} reads HEIC and AVIF"))
}

/// A build from git has no number, and is taken to be recent.
fn is_too_old(ffmpeg_version: &str) -> bool {
    let mut numbers =
        ffmpeg_version.trim_start_matches('n').split(['.', '-']).map(|part| part.parse::<u32>().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|version| version < (5, 1))
}

fn core_ml() -> Result<String> {
    /// The first macOS that loads a bundle's packages.
    const OLDEST: u32 = 15;
    let version =
        cfg!(target_os = "macos").then(|| output_of("/usr/bin/sw_vers", &["-productVersion".as_ref()]));
    let major = |version: &str| version.trim().split('.').next()?.parse::<u32>().ok();
    match version.flatten() {
        Some(version) if major(&version) >= Some(OLDEST) => Ok(format!("macOS {} has it", version.trim())),
        _ => Err(Error::environment("not usable here; the native and mil backends run bundles instead")
            .with_hint(format!("to have Core ML itself run a bundle, verify it on macOS {OLDEST} or later"))),
    }
}

fn output_of(program: impl AsRef<OsStr>, arguments: &[&OsStr]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
