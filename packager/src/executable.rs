//! Telling from its header whether a file is a program for a target triple.

use std::os::unix::fs::FileExt;
use std::path::Path;

use d3pack_base::{Error, Result, files};

/// Each one's name in a triple, its ELF `e_machine` and its Mach-O `cputype`.
const PROCESSORS: [(&str, u16, u32); 2] = [("aarch64", 183, 0x0100_000C), ("x86_64", 62, 0x0100_0007)];
const MACOS: &str = "apple-darwin";
const LINUX: [&str; 2] = ["unknown-linux-gnu", "unknown-linux-musl"];

/// Refuses a triple that `d3run` has no build for, and a file that is not a program for it. Nothing is run.
pub fn check_runtime(triple: &str, path: &Path) -> Result<()> {
    let (processor, system) = triple.split_once('-').unwrap_or_default();
    if PROCESSORS.iter().all(|known| known.0 != processor) || (system != MACOS && !LINUX.contains(&system)) {
        return Err(Error::input(format!("{triple:?} is not a target triple that d3run is built for"))
            .with_hint(format!("use aarch64 or x86_64, then -{MACOS}, -{} or -{}", LINUX[0], LINUX[1])));
    }
    let header = Header(files::open(path)?);
    let found = header.targets().unwrap_or_default();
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

struct Header(std::fs::File);

type Target = (&'static str, &'static str);

impl Header {
    fn at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn word(&self, offset: u64) -> Option<u32> {
        self.at(offset).map(u32::from_le_bytes)
    }

    /// The processors and systems that the file runs on.
    fn targets(&self) -> Option<Vec<Target>> {
        const MOST_SLICES: u32 = 16;
        match self.at(0)? {
            [0x7F, b'E', b'L', b'F'] => Some(vec![self.elf()?]),
            // A universal binary's table is big-endian.
            [0xCA, 0xFE, 0xBA, 0xBE] => {
                let slice =
                    |index: u32| self.mach_o(self.word(16 + 20 * u64::from(index))?.swap_bytes().into());
                Some((0..self.word(4)?.swap_bytes().min(MOST_SLICES)).filter_map(slice).collect())
            }
            _ => Some(vec![self.mach_o(0)?]),
        }
    }

    fn elf(&self) -> Option<Target> {
        let ([class, byte_order, _, abi], kind) = (self.at(4)?, u16::from_le_bytes(self.at(16)?));
        let machine = u16::from_le_bytes(self.at(18)?);
        // A position-independent program has the type of a shared library, but an entry point too.
        let is_program = (class, byte_order) == (2, 1) && matches!(kind, 2 | 3) && self.at(24)? != [0; 8];
        let system = if matches!(abi, 0 | 3) { "Linux" } else { "another system" };
        is_program.then(|| (processor(|known| known.1 == machine), system))
    }

    fn mach_o(&self, start: u64) -> Option<Target> {
        const MAGIC_64: u32 = 0xFEED_FACF;
        const EXECUTE: u32 = 2;
        const BUILD_VERSION: u32 = 0x32;
        const PLATFORM_MACOS: u32 = 1;
        const MOST_COMMANDS: u32 = 4096;
        if (self.word(start)?, self.word(start + 12)?) != (MAGIC_64, EXECUTE) {
            return None;
        }
        let (cpu, mut command, mut system) = (self.word(start + 4)?, start + 32, "macOS");
        for _ in 0..self.word(start + 16)?.min(MOST_COMMANDS) {
            if self.word(command)? == BUILD_VERSION && self.word(command + 8)? != PLATFORM_MACOS {
                system = "another Apple system";
            }
            command += u64::from(self.word(command + 4)?);
        }
        Some((processor(|known| known.2 == cpu), system))
    }
}

fn processor(is_it: impl Fn(&(&str, u16, u32)) -> bool) -> &'static str {
    PROCESSORS.iter().find(|known| is_it(known)).map_or("another processor", |known| known.0)
}
