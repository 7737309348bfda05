use std::net::TcpListener;

use d3pack_base::hash::sha256_hex;
use d3pack_testkit::seeded::{self, Random};

use super::*;
use crate::limits::MAX_IMAGES;
use crate::media::{resize, sizing};
use crate::tests::{assert_says, noise_image, recorded};

#[test]
fn sizes_are_those_of_transformers() {
    let image = config().image;
    for (width, height, expected) in recorded::<(_, _, Option<_>)>("media.json", "images") {
        let size = sizing::image_size(Size { width, height }, &image).ok();
        assert_eq!(size.map(|size| (size.width, size.height)), expected, "{width}x{height}");
    }
}

#[test]
fn resizing_equals_torchvision_bit_for_bit() {
    for (from_width, from_height, width, height, sha256) in
        recorded::<(_, _, _, _, String)>("media.json", "resizes")
    {
        let resized = resize::resize(&noise_image(from_width, from_height, 0), Size { width, height });
        assert_eq!(sha256_hex(resized.pixels()), sha256, "from {from_width}x{from_height}");
    }
}

#[test]
fn images_decode_as_people_see_them() {
    for (name, sha256) in recorded::<(String, String)>("media.json", "stills") {
        if name == "palette.tiff" {
            // No Rust decoder reads these.
            assert_eq!(decode(&bytes(&name)).unwrap_err().hint(), Some("save it as PNG"));
            continue;
        }
        let image = decoded(&name);
        assert_eq!(stated_size(&name), Some(image.size), "{name}");
        if name.ends_with(".jpg") {
            let pillow = decoded(&format!("{name}.png"));
            let (largest, mean) = difference(image.pixels(), pillow.pixels());
            // Equal on x86-64, but JPEG allows rounding to differ and the decoder has a path for each CPU.
            assert!(image.size == pillow.size && largest <= 4 && mean < 0.6, "{name}: {largest}, {mean}");
        } else {
            assert_eq!(sha256_hex(image.pixels()), sha256, "{name}");
        }
    }
}

#[test]
fn the_images_that_differ_from_a_plain_decode_are_listed() {
    let plain = ["rgb.png", "rgb.jpg", "turned-1.png", "turned.tiff", "opaque.gif", "padded.bmp", "rgba.bmp"];
    let adjusted =
        ["turned.jpg", "turned-2.png", "rgba.png", "keyed.png", "inset.gif", "grey16.png", "rgb16.png"];
    let media = json!({
        "images": ([plain, adjusted].concat()),
        "videos": ["plain.mp4", ["rgb.png", "la.png"]],
        "assets": {"<a>": "rgb.png", "<b>": "turned.webp"},
    });
    let images = (7..14).map(|index| format!("images[{index}]"));
    let expected: Vec<_> = images.chain(["videos[1][1]".into(), r#"assets["<b>"]"#.into()]).collect();
    assert_eq!(request(media, &fixtures()).adjusted_images().unwrap(), expected);
}

#[test]
fn damaged_metadata_leaves_an_image_readable() {
    let whole = bytes("turned.jpg");
    let exif = whole.windows(6).position(|start| start == b"Exif\0\0").unwrap() + 6;
    for case in 0..seeded::cases(300) {
        let mut random = Random::new("damaged metadata", case);
        let mut damaged = whole.clone();
        (0..3).for_each(|_| damaged[exif + random.below(26)] = random.bits() as u8);
        assert_eq!(decode(&damaged).unwrap().pixels().len(), 3 * 27 * 21, "case {case}");
    }
}

#[test]
fn a_second_exif_segment_hides_no_orientation() {
    let whole = bytes("turned.jpg");
    let exif = whole.windows(6).position(|start| start == b"Exif\0\0").unwrap();
    let end = exif - 2 + usize::from(u16::from_be_bytes([whole[exif - 2], whole[exif - 1]]));
    let empty = b"\xff\xe1\0\x16Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0";
    let twice = [&whole[..end], empty, &whole[end..]].concat();
    assert_eq!(decode(&twice).unwrap().pixels(), decoded("turned.jpg").pixels());
}

#[test]
fn a_data_url_may_have_parameters() {
    let frames = |media| load(media, &MediaPolicy::DataUrls).remove(0).frames().unwrap();
    for (key, name, bare, parameters) in [
        ("images", "rgb.png", "image/png", ";charset=utf-8;name=a.png"),
        ("videos", "live.webm", "video/webm", ";codecs=vp8,opus"),
        ("videos", "plain.mp4", "video/mp4", r#"; codecs="avc1.42E01E, mp4a.40.2";name="a;base64,b""#),
    ] {
        let with = |media_type: &str| frames(json!({key: [data_url(media_type, &bytes(name))]}));
        assert_eq!(with(&format!("{}{parameters}", bare.to_uppercase())), with(bare));
    }
    let disguised = json!({"images": [data_url("text/plain;type=image/png", &bytes("rgb.png"))]});
    assert_says(&refusal(disguised, &MediaPolicy::DataUrls), &["type must be one of"]);
}

#[test]
fn a_cut_off_image_is_never_filled_in() {
    for name in
        ["rgb.png", "turned.jpg", "progressive.jpg", "lossy.webp", "lossless.webp", "animated.gif", "rgb.bmp"]
    {
        let whole = bytes(name);
        let image = decoded(name);
        for end in 0..whole.len() {
            // A PNG's pixels are complete before its last chunk.
            assert!(decode(&whole[..end]).ok().is_none_or(|cut| cut == image), "{name} at {end}");
        }
        assert_eq!(decode(&[&whole[..], b"trailer"].concat()), Ok(image));
    }
}

#[test]
fn a_bad_image_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let good = data_url("image/png", &bytes("rgb.png"));
    let policy = files_in(folder.path());
    for (content, cause) in [
        (&b""[..], "an empty file"),
        (b"<html>", "an HTML page"),
        (b"GIF89a....", "corrupt"),
        (b"%PDF-1.7", "not a PNG, JPEG, WebP, HEIC, AVIF, GIF, TIFF or BMP"),
        (&bytes("rgb.png")[..90], "corrupt"),
        (&bytes("grey.jpg")[..400], "cut off"),
    ] {
        fs::write(folder.path().join("bad.png"), content).unwrap();
        let error = refusal(json!({"images": [good, good, "bad.png"], "videos": ["absent.mp4"]}), &policy);
        assert_says(&error, &["images[2]: ", "bad.png", cause]);
    }
    assert_says(&refusal(json!({"images": ["absent.png"]}), &policy), &["images[0]", "absent.png"]);
    assert_says(&refusal(json!({"images": ["."]}), &policy), &["not a regular file"]);
    assert_says(&refusal(json!({"images": ["QUJD".repeat(999)]}), &policy), &["neither a path"]);
    let thin = request(json!({}), &policy).with_image(noise_image(201, 1, 0));
    assert_says(&load_for(&config(), &thin).err().unwrap(), &["images[0]", "aspect ratio of 201x1"]);
}

#[test]
fn an_oversized_image_is_refused_from_its_header() {
    let mut jpeg = bytes("grey.jpg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    let mut sized = |side: u16| {
        jpeg[frame + 5..frame + 9].copy_from_slice(&side.to_be_bytes().repeat(2));
        json!({"images": [data_url("image/jpeg", &jpeg)]})
    };
    assert_says(&refusal(sized(4001), &MediaPolicy::DataUrls), &["4001x4001", "16000000 pixels"]);
    assert_says(&refusal(sized(60_000), &fixtures()), &["60000x60000", "100000000 pixels"]);
    let heavy = json!({"images": [data_url("image/png", &vec![0; 8_000_001])]});
    assert_says(&refusal(heavy, &MediaPolicy::DataUrls), &["8000001 bytes", "8.0 MB"]);
    assert_says(&refusal(json!({"images": vec!["rgb.png"; MAX_IMAGES + 1]}), &fixtures()), &["257 images"]);
}

#[test]
fn the_servers_policy_takes_only_strict_data_urls() {
    let frames = |source: &str, policy| load(json!({"images": [source]}), policy).remove(0).frames().unwrap();
    let server = MediaPolicy::DataUrls;
    let local = fixtures();
    let png = bytes("rgb.png");
    let expected = frames("rgb.png", &local);
    assert_eq!(frames(&data_url("image/jpeg", &png), &server), expected);
    for (source, cause) in [
        (fixture("media/rgb.png").display().to_string(), "paths are never opened"),
        (data_url("image/gif", &png), "type must be one of"),
        (data_url("image/png", &png) + "\n", "base64 is invalid"),
    ] {
        assert_eq!(frames(&source, &local), expected);
        assert_says(&refusal(json!({"images": [source]}), &server), &["images[0]", cause]);
    }
    let bitmap = json!({"images": [data_url("image/png", &bytes("rgb.bmp"))]});
    assert_says(&refusal(bitmap, &server), &["not a PNG, JPEG, WebP, HEIC or AVIF"]);
    assert_says(&refusal(json!({"videos": ["plain.mp4"]}), &server), &["videos[0]", "never opened"]);
    assert_says(&refusal(json!({"videos": [["rgb.png"]]}), &server), &["videos[0][0]", "never opened"]);
    assert_says(&refusal(json!({"images": ["data:image/png,abc"]}), &local), &["not base64"]);
}

#[test]
fn urls_are_never_fetched() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a", listener.local_addr().unwrap());
    for policy in [fixtures(), MediaPolicy::DataUrls] {
        assert_says(&refusal(json!({"images": [url]}), &policy), &["images[0]: URLs are never fetched"]);
        assert_says(&refusal(json!({"videos": [url]}), &policy), &["videos[0]: URLs are never fetched"]);
    }
    assert!(listener.accept().is_err());
}

#[test]
fn an_image_must_fit_a_vision_graph() {
    let request = request(json!({}), &fixtures()).with_image(noise_image(64, 48, 0));
    let bundle = |buckets: &[usize]| BundleConfig {
        text_buckets: vec![64],
        vision_buckets: buckets.into(),
        ..config()
    };
    assert_eq!(load_for(&bundle(&[280]), &request).unwrap()[0].grid.patches(), 280);
    let refusal = |config| load_for(&config, &request).err().unwrap();
    for (buckets, cause, flag) in
        [(&[64, 256][..], "takes 256", "`--patches 64,256,320`"), (&[], "no vision graph", "`--patches 320`")]
    {
        let refusal = refusal(bundle(buckets));
        assert_says(&refusal, &["images[0]", "280 patches", cause]);
        assert!(refusal.hint().unwrap().contains(flag), "{refusal:?}");
    }
    assert_says(&refusal(BundleConfig { vision: None, ..config() }), &["d3-test reads only text"]);
}
