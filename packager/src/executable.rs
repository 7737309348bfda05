//! Telling from its header whether a file is a program for a target triple.

use std::path::Path;

use d3pack_base::{Error, Result, files};
use object::elf::{ELFOSABI_GNU, ELFOSABI_NONE};
use object::macho::PLATFORM_MACOS;
use object::read::macho::{FatArch, MachOFatFile32};
use object::{Architecture, File, FileFlags, Object, ObjectKind, ReadCache, ReadRef};

/// Each with its name in a triple.
const PROCESSORS: [(&str, Architecture); 2] =
    [("aarch64", Architecture::Aarch64), ("x86_64", Architecture::X86_64)];
const MACOS: &str = "apple-darwin";
const LINUX: [&str; 2] = ["unknown-linux-gnu", "unknown-linux-musl"];

/// Refuses a triple that `d3run` has no build for, and a file that is not a program for it. Nothing is run.
pub fn check_runtime(triple: &str, path: &Path) -> Result<()> {
    let (processor, system) = triple.split_once('-').unwrap_or_default();
    if PROCESSORS.iter().all(|known| known.0 != processor) || (system != MACOS && !LINUX.contains(&system)) {
        return Err(Error::input(format!("{triple:?} is not a target triple that d3run is built for"))
            .with_hint(format!("use aarch64 or x86_64, then -{MACOS}, -{} or -{}", LINUX[0], LINUX[1])));
    }
    let file = &ReadCache::new(files::open(path)?);
    let found: Vec<_> = match MachOFatFile32::parse(file) {
        Ok(universal) => {
            universal.arches().iter().filter_map(|slice| target(slice.data(file).ok()?)).collect()
        }
        Err(_) => target(file).into_iter().collect(),
    };
    if found.contains(&(processor, if system == MACOS { "macOS" } else { "Linux" })) {
        return Ok(());
    }
    let what = match found.first() {
        Some((processor, system)) => format!("a program for {system} on {processor}"),
        None => "not a 64-bit Linux or macOS program".into(),
    };
    Err(Error::input(format!("`{}` cannot be the d3run for {triple}: it is {what}", path.display()))
        .with_hint(format!(
            "name the file that `cargo build --release --bin d3run --target {triple}` writes"
        )))
}

/// The processor and the system that a 64-bit program runs on.
fn target<'a>(data: impl ReadRef<'a>) -> Option<(&'static str, &'static str)> {
    let file = File::parse(data).ok().filter(|file| file.is_64() && file.is_little_endian())?;
    let system = match (&file, file.kind(), file.flags()) {
        // A position-independent program has the type of a shared library, but an entry point too.
        (_, ObjectKind::Executable | ObjectKind::Dynamic, FileFlags::Elf { os_abi, .. })
            if file.entry() != 0 =>
        {
            if [ELFOSABI_NONE, ELFOSABI_GNU].contains(&os_abi) {
                "Linux"
            } else {
                "another system"
            }
        }
        (File::MachO64(mach_o), ObjectKind::Executable, _) => match mach_o.build_version().ok()? {
            Some((built, _)) if built.platform.get(mach_o.endian()) != PLATFORM_MACOS => {
                "another Apple system"
            }
            _ => "macOS",
        },
        _ => return None,
    };
    let processor = PROCESSORS.iter().find(|known| known.1 == file.architecture());
    Some((processor.map_or("another processor", |known| known.0), system))
}
