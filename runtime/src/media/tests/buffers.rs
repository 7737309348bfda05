use d3pack_testkit::seeded::{self, Random};

use crate::tests::assert_says;
use crate::{PixelBuffer, Samples};

const CHANNELS: &str = "RGB BGR L RGBA BGRA ARGB ABGR LA RGBa BGRa aRGB aBGR La RGBX BGRX XRGB XBGR";

#[test]
fn any_layout_gives_the_picture_upright_and_over_white() {
    let layouts: Vec<_> = CHANNELS.split(' ').collect();
    for case in 0..seeded::cases(1000) {
        let mut random = Random::new("pixel buffers", case);
        let channels = *random.pick(&layouts);
        let [width, height, padding] = [1, 1, 0].map(|least| least + random.below(4));
        let orientation = 1 + random.below(8);
        let white: u16 = *random.pick(&[255, 65535]);
        let row_length = width * channels.len() + padding;
        let words: Vec<_> =
            (0..row_length * height - padding).map(|_| 1 + random.below(white.into()) as u16).collect();
        let bytes: Vec<_> = words.iter().map(|&word| word as u8).collect();
        let samples = if white == 255 { Samples::U8(&bytes) } else { Samples::U16(&words) };
        let buffer = PixelBuffer::new(samples, width, height, channels);
        let image =
            buffer.with_row_length(row_length).with_orientation(orientation as u32).to_image().unwrap();

        assert_eq!(image.width(), if orientation > 4 { height } else { width }, "case {case}");
        for (x, y) in (0..width).flat_map(|x| (0..height).map(move |y| (x, y))) {
            let sample = |letters: [char; 2]| {
                let at = y * row_length + x * channels.len() + channels.find(letters)?;
                Some(f64::from(words[at]) / f64::from(white))
            };
            let alpha = sample(['A', 'a']).unwrap_or(1.0);
            let weight = if channels.contains('a') { 1.0 } else { alpha };
            let expected = ['R', 'G', 'B'].map(|letter| {
                (255.0 * (sample([letter, 'L']).unwrap() * weight + 1.0 - alpha)).round() as u8
            });
            // Where a stored pixel lies in the upright picture, by the EXIF standard.
            let back = width - 1 - x;
            let up = height - 1 - y;
            let (column, row) =
                [(x, y), (back, y), (back, up), (x, up), (y, x), (up, x), (up, back), (y, back)]
                    [orientation - 1];
            assert_eq!(image.pixels()[3 * (row * image.width() + column)..][..3], expected, "case {case}");
        }
    }
}

#[test]
fn alpha_that_is_zero_everywhere_is_refused_with_the_name_for_padding() {
    for (pixel, channels, name) in [([9, 9, 9, 0], "BGRA", "BGRX"), ([0, 9, 9, 9], "aRGB", "XRGB")] {
        let error = PixelBuffer::new(Samples::U8(&pixel), 1, 1, channels).to_image().unwrap_err();
        assert!(error.hint().unwrap().ends_with(name), "{error:?}");
        assert_eq!(PixelBuffer::new(Samples::U8(&pixel), 1, 1, name).to_image().unwrap().pixels(), [9; 3]);
    }
}

#[test]
fn a_layout_that_does_not_suit_the_samples_is_refused() {
    let buffer = |width, height, channels| PixelBuffer::new(Samples::U8(&[7; 12]), width, height, channels);
    for (buffer, cause) in [
        (buffer(2, 2, "CMYK"), "its channels"),
        (buffer(2, 2, "RGB").with_orientation(9), "its orientation is 9"),
        (buffer(2, 2, "RGBA"), "12 bytes in rows of 8"),
        (buffer(2, 2, "RGB").with_row_length(5), "rows of 5"),
        (buffer(usize::MAX, 0, "RGB"), "are not a"),
        (buffer(usize::MAX, 2, "RGB"), "over the limit"),
    ] {
        assert_says(&buffer.to_image().unwrap_err(), &[cause]);
    }
}
