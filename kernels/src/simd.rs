//! Choosing the instruction set at run time.

use std::sync::LazyLock;

/// An instruction set that this CPU has. Holding one is the proof that its code may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(pub(crate) Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Simd {
    /// Plain Rust, for any CPU.
    pub const PORTABLE: Self = Self(Level::Portable);

    /// The widest that the CPU has.
    pub fn detected() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            return Self(Level::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self(Level::Neon);
        }
        Self::PORTABLE
    }

    /// The one in use: [`Self::detected`], unless `D3PACK_SIMD` is `off`.
    pub fn active() -> Self {
        static ACTIVE: LazyLock<Simd> = LazyLock::new(|| match std::env::var_os("D3PACK_SIMD") {
            Some(setting) if setting == "off" => Simd::PORTABLE,
            _ => Simd::detected(),
        });
        *ACTIVE
    }

    /// A name for reports.
    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
        }
    }
}

/// Compiles a block of plain loops once more for AVX2 and runs the copy that the CPU allows.
///
/// Rust never fuses or reorders float operations, so both copies give the same bits.
#[macro_export]
macro_rules! vectorised {
    ($body:expr) => {
        $crate::run_vectorised(
            #[inline(always)]
            || $body,
        )
    };
}

#[inline(always)]
pub fn run_vectorised<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if Simd::active().0 == Level::Avx2 {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the level is only ever set after detecting these features.
        return unsafe { with_avx2(body) };
    }
    body()
}
