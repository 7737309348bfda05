//! Choosing the instruction set at run time.

use std::sync::LazyLock;

/// An instruction set that this CPU has. Holding one is the proof that its code may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(pub(crate) Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512 with its word instructions, and all of AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx512Bw,
    /// With its neural-network instructions too.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Simd {
    /// Plain Rust, for any CPU.
    pub(crate) const PORTABLE: Self = Self(Level::Portable);

    /// Those that the CPU has, narrowest first.
    pub(crate) fn available() -> Vec<Self> {
        let mut levels = vec![Level::Portable];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            levels.push(Level::Avx2);
            if is_x86_feature_detected!("avx512bw") {
                levels.push(Level::Avx512Bw);
                levels.extend(is_x86_feature_detected!("avx512vnni").then_some(Level::Avx512));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            levels.push(Level::Neon);
        }
        levels.into_iter().map(Self).collect()
    }

    /// The one in use: the widest, unless `D3PACK_SIMD` is `off` or names another that the CPU has.
    pub fn active() -> Self {
        static ACTIVE: LazyLock<Simd> = LazyLock::new(|| match std::env::var_os("D3PACK_SIMD") {
            Some(setting) if setting == "off" => Simd::PORTABLE,
            setting => {
                let available = Simd::available();
                let named = available.iter().find(|simd| setting.as_deref() == Some(simd.name().as_ref()));
                *named.or(available.last()).unwrap_or(&Simd::PORTABLE)
            }
        });
        *ACTIVE
    }

    pub fn name(self) -> &'static str {
        self.0.into()
    }
}

/// Compiles a block of plain loops again for AVX2 and AVX-512, and runs the copy that the CPU allows.
///
/// Rust never fuses or reorders float operations, so all copies give the same bits.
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
    {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        #[target_feature(enable = "avx512f,avx512bw")]
        fn with_avx512<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        match Simd::active().0 {
            // SAFETY: the level is only ever set after detecting these features.
            Level::Avx2 => return unsafe { with_avx2(body) },
            // SAFETY: as above.
            Level::Avx512Bw | Level::Avx512 => return unsafe { with_avx512(body) },
            Level::Portable => {}
        }
    }
    body()
}
