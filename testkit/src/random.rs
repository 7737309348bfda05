//! Integer hashes that stand in for a random generator, identically on every platform.

/// The SplitMix64 output that follows `state`.
pub(crate) fn mix(state: u64) -> u64 {
    let x = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// The key of the stream called `name`.
pub(crate) fn key(seed: u64, name: &str) -> u64 {
    name.bytes().fold(mix(seed), |state, byte| mix(state ^ u64::from(byte)))
}

/// Fills `out` with uniform values of the given mean and standard deviation.
pub(crate) fn fill(key: u64, mean: f32, deviation: f32, out: &mut [f32]) {
    const ROOT_3: f32 = 1.732_050_8;
    let step = deviation * ROOT_3 / 2_147_483_648.0;
    // 32-bit arithmetic, because it vectorises.
    let low = key as u32;
    let high = (key >> 32) as u32;
    for (index, value) in out.iter_mut().enumerate() {
        let x = low.wrapping_add(index as u32).wrapping_mul(0x9E37_79B1);
        let x = (x ^ (x >> 16) ^ high).wrapping_mul(0x85EB_CA6B);
        let x = (x ^ (x >> 13)).wrapping_mul(0xC2B2_AE35);
        *value = x as i32 as f32 * step + mean;
    }
}
