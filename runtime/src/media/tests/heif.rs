//! These run libheif's program, and fail with a message that says so where it is absent.

use d3pack_testkit::seeded::{self, Random};

use super::*;
use crate::media::heif_boxes::Container;
use crate::tests::{assert_says, recorded};

#[test]
fn a_photo_shows_the_picture_that_went_into_it() {
    for (name, picture) in recorded::<(String, String)>("media.json", "heif") {
        let found = decoded(&name);
        let expected = decoded(&picture);
        assert_eq!((found.size, stated_size(&name)), (expected.size, Some(expected.size)), "{name}");
        let (largest, mean) = difference(found.pixels(), expected.pixels());
        assert!(mean < 2.0, "{name}: {largest}, {mean}");
    }
    let mixed = request(json!({"images": ["rgb.png", "tiles.heic"]}), &fixtures());
    assert_eq!(mixed.heif_images().unwrap(), ["images[1]"]);
}

#[test]
fn the_server_takes_a_whole_photo_within_its_limits() {
    let posted = |file: &[u8]| json!({"images": [data_url("image/heic", file)]});
    let mut file = bytes("turned.heic");
    assert_eq!(load(posted(&file), &MediaPolicy::DataUrls).len(), 1);
    for end in [40, file.len() - 50] {
        assert_says(&refusal(posted(&file[..end]), &MediaPolicy::DataUrls), &["images[0]", "corrupt"]);
    }
    let size = file.windows(4).position(|kind| kind == b"ispe").unwrap() + 8;
    file[size..][..8].copy_from_slice(&4001_u32.to_be_bytes().repeat(2));
    assert_says(&refusal(posted(&file), &MediaPolicy::DataUrls), &["4001x4001", "16000000 pixels"]);
}

#[test]
fn a_damaged_container_is_read_or_refused_and_only_flags_and_the_brand_are_rewritten() {
    let files =
        ["tiles.heic", "tagged.heic", "second.heic", "premultiplied.avif", "animated.avif"].map(bytes);
    let mut read = 0;
    for case in 0..seeded::cases(5000) {
        let mut random = Random::new("heif container", case);
        let mut file = random.pick(&files).clone();
        for _ in 0..=random.below(4) {
            let any = random.bits() as u8;
            file[random.below(600)] = *random.pick(&[0, 1, 255, any]);
        }
        let Some(container) = Container::parse(&file) else { continue };
        let rewritten = container.primary_alone();
        assert_eq!(rewritten.len(), file.len());
        assert!(file.iter().zip(&rewritten).skip(12).all(|(old, new)| old | 1 == new | 1), "case {case}");
        read += 1;
    }
    assert!(read > 1000, "{read}");
}
