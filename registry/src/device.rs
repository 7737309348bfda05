//! The memory that an Apple device leaves to one program.

use std::fmt;
use std::str::FromStr;

use crate::memory::gpu_working_set;

/// What an 8 GB iPhone is reported to give an app, without and with the entitlement. Other sizes are scaled from these.
const PHONE_BYTES: [u64; 2] = [3_376_000_000, 6_000_000_000];
const PHONE_GIB: u64 = 8;

/// What raises an iPhone's or an iPad's limit.
pub const ENTITLEMENT: &str = "com.apple.developer.kernel.increased-memory-limit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Kind {
    #[display("mac")]
    Mac,
    #[display("iphone")]
    IPhone,
    #[display("ipad")]
    IPad,
}

/// It is named as in `iphone-8gb`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub kind: Kind,
    pub installed_bytes: u64,
}

/// How a need fits a device, from better to worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    AsItIs,
    WithEntitlement,
}

impl Device {
    /// On a Mac, what the GPU may use. Nothing shows that a larger phone gives more without the entitlement, or that a
    /// smaller one gives more with it.
    pub fn limit(self, fit: Fit) -> u64 {
        let scaled =
            |bytes: u64| (bytes as f64 * self.installed_bytes as f64 / (PHONE_GIB << 30) as f64) as u64;
        let [plain, entitled] = PHONE_BYTES;
        match (self.kind, fit) {
            (Kind::Mac, _) => gpu_working_set(self.installed_bytes),
            (_, Fit::WithEntitlement) if self.installed_bytes >= PHONE_GIB << 30 => scaled(entitled),
            _ => scaled(plain).min(plain),
        }
    }

    pub fn fit(self, bytes: u64) -> Option<Fit> {
        [Fit::AsItIs, Fit::WithEntitlement].into_iter().find(|&fit| bytes <= self.limit(fit))
    }

    /// What to tell whoever ships something that needs this much.
    pub fn caution(self, bytes: u64) -> Option<String> {
        (self.fit(bytes) == Some(Fit::WithEntitlement))
            .then(|| format!("on {self}, the app needs the entitlement {ENTITLEMENT}"))
    }
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim().to_lowercase();
        let read = |kind: Kind| {
            let gib: u16 = name.strip_prefix(&format!("{kind}-"))?.strip_suffix("gb")?.parse().ok()?;
            (gib > 0).then_some(Self { kind, installed_bytes: u64::from(gib) << 30 })
        };
        let found = [Kind::Mac, Kind::IPhone, Kind::IPad].into_iter().find_map(read);
        found.ok_or("name a device by its kind and memory, such as mac-16gb, iphone-8gb or ipad-8gb")
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}gb", self.kind, self.installed_bytes as f64 / f64::from(1 << 30))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_reported_limits() {
        let limits = |name: &str| {
            let device: Device = name.parse().unwrap();
            assert_eq!(device.to_string(), name.to_lowercase());
            [Fit::AsItIs, Fit::WithEntitlement].map(|fit| device.limit(fit) / 1_000_000)
        };
        assert_eq!(limits("iPhone-8GB"), [3376, 6000]);
        assert_eq!(limits("iphone-4gb"), [1688, 1688]);
        assert_eq!(limits("ipad-16gb"), [3376, 12_000]);
        // Metal reports 10.67 GiB.
        assert_eq!(limits("mac-16gb"), [11_453, 11_453]);
        for name in ["", "iphone", "iphone-8", "iphone-0gb", "iphone--8gb", "watch-2gb", "mac-99999999999gb"]
        {
            assert!(name.parse::<Device>().is_err(), "{name}");
        }
    }
}
