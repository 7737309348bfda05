//! Tone mapping from HDR to ordinary video levels. It is done here because many builds of FFmpeg lack `zscale`.

use std::sync::LazyLock;

use libm::{exp, pow};
use rayon::prelude::*;

/// The brightest light that is told apart, in nits. It is also the display that HLG is rendered for.
const PEAK: f64 = 1000.0;
/// HDR's reference white (ITU-R BT.2408), which is the brightest light of the result.
const WHITE: f64 = 203.0;
/// The result's display (ITU-R BT.1886).
const GAMMA: f64 = 2.4;
/// The share of each of BT.2020's primaries in luminance.
const LUMINANCE: [f32; 3] = [0.2627, 0.6780, 0.0593];

/// From linear light in other primaries to those of BT.709 and sRGB.
type Gamut = [[f32; 3]; 3];
const BT_709: Gamut = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
const BT_2020: Gamut = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]];
const DISPLAY_P3: Gamut = [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]];

/// How an HDR picture's samples stand for light.
#[derive(Clone, Copy)]
pub(super) struct Hdr {
    is_hlg: bool,
    gamut: &'static Gamut,
}

impl Hdr {
    /// From the code points of ITU-T H.273. `None` for a picture that is not HDR.
    pub fn from_codes(primaries: u16, transfer: u16) -> Option<Self> {
        let gamut = match primaries {
            1 => &BT_709,
            12 => &DISPLAY_P3,
            _ => &BT_2020,
        };
        matches!(transfer, 16 | 18).then_some(Self { is_hlg: transfer == 18, gamut })
    }

    /// From FFmpeg's names for them.
    pub fn from_names(primaries: &str, transfer: &str) -> Option<Self> {
        let code = |name| match name {
            "bt709" => 1,
            "smpte432" => 12,
            "smpte2084" => 16,
            "arib-std-b67" => 18,
            _ => 2,
        };
        Self::from_codes(code(primaries), code(transfer))
    }

    /// Maps red, green and blue, and leaves alpha. Highlights are dimmed by their brightest primary, so hues stay.
    pub fn tone_map(self, pixels: &mut [[u16; 4]]) {
        // Light is a fraction of PEAK.
        static PQ: LazyLock<Curve> = LazyLock::new(|| Curve::new(|signal| pq_nits(signal) / PEAK));
        static HLG: LazyLock<Curve> = LazyLock::new(|| Curve::new(hlg_scene_light));
        static HLG_GAIN: LazyLock<Curve> = LazyLock::new(|| Curve::new(|luminance| pow(luminance, 0.2)));
        static ROLL_OFF: LazyLock<Curve> =
            LazyLock::new(|| Curve::new(|light| roll_off(light * PEAK) / WHITE));
        static ENCODE: LazyLock<Curve> = LazyLock::new(|| Curve::new(|light| pow(light, 1.0 / GAMMA)));

        let decode: &Curve = if self.is_hlg { &HLG } else { &PQ };
        let dot = |row: [f32; 3], rgb: [f32; 3]| row[0] * rgb[0] + row[1] * rgb[1] + row[2] * rgb[2];
        pixels.par_iter_mut().for_each(|pixel| {
            let light = [0, 1, 2].map(|channel| decode.at(f32::from(pixel[channel]) / 65535.0));
            let gain = if self.is_hlg { HLG_GAIN.at(dot(LUMINANCE, light)) } else { 1.0 };
            let light = self.gamut.map(|row| (gain * dot(row, light)).max(0.0));
            let brightest = light.into_iter().fold(f32::MIN_POSITIVE, f32::max);
            let scale = ROLL_OFF.at(brightest) / brightest;
            for (sample, light) in pixel.iter_mut().zip(light) {
                *sample = (ENCODE.at(light * scale) * 65535.0 + 0.5) as u16;
            }
        });
    }
}

/// A function on 0 to 1, tabulated by the square root so that shadows are finely spaced.
struct Curve(Vec<f32>);

impl Curve {
    const STEPS: usize = 1 << 14;

    fn new(function: impl Fn(f64) -> f64) -> Self {
        let value = |step| function(pow(step as f64 / Self::STEPS as f64, 2.0)) as f32;
        Self((0..=Self::STEPS).map(value).collect())
    }

    fn at(&self, input: f32) -> f32 {
        self.0[((input.sqrt() * Self::STEPS as f32 + 0.5) as usize).min(Self::STEPS)]
    }
}

// The constants of SMPTE ST 2084.
const M1: f64 = 2610.0 / 16384.0;
const M2: f64 = 2523.0 / 32.0;
const C1: f64 = 107.0 / 128.0;
const C2: f64 = 2413.0 / 128.0;
const C3: f64 = 2392.0 / 128.0;

fn pq_nits(signal: f64) -> f64 {
    let root = pow(signal, 1.0 / M2);
    10_000.0 * pow((root - C1).max(0.0) / (C2 - C3 * root), 1.0 / M1)
}

fn pq_signal(nits: f64) -> f64 {
    let power = pow(nits / 10_000.0, M1);
    pow((C1 + C2 * power) / (1.0 + C3 * power), M2)
}

/// The inverse of ITU-R BT.2100's HLG curve.
fn hlg_scene_light(signal: f64) -> f64 {
    if signal <= 0.5 {
        signal * signal / 3.0
    } else {
        (exp((signal - 0.559_910_73) / 0.178_832_77) + 0.284_668_92) / 12.0
    }
}

/// ITU-R BT.2390's curve from PEAK to WHITE, in nits. It leaves light below 88 nits as it is.
fn roll_off(nits: f64) -> f64 {
    let peak = pq_signal(PEAK);
    let white = pq_signal(WHITE) / peak;
    let knee = 1.5 * white - 0.5;
    let along = (pq_signal(nits) / peak - knee) / (1.0 - knee);
    if along <= 0.0 {
        return nits;
    }
    // With this knee, the report's Hermite spline is a plain cubic.
    pq_nits(peak * (white - (white - knee) * pow(1.0 - along, 3.0)))
}
