//! Watches a video through a sliding four-second window, asking one question every second.
//!
//! `cargo run -p d3pack-runtime --example watch_video -- BUNDLE door.mp4 "Is someone at the door?"`

use std::collections::VecDeque;
use std::env;
use std::error::Error;
use std::io::Read;
use std::process::{Command, Stdio};

use d3pack_runtime::limits::VIDEO_FRAMES_PER_SECOND as RATE;
use d3pack_runtime::{Model, Options, Request, RgbImage};
use serde_json::json;

const WINDOW: usize = 4 * RATE;
const WIDTH: usize = 256;
const HEIGHT: usize = 160;

fn main() -> Result<(), Box<dyn Error>> {
    let [bundle, video, question] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: watch_video BUNDLE VIDEO QUESTION".into());
    };
    let mut model = Model::open(bundle.as_ref(), &Options::default())?;
    let request =
        Request::from_value(&json!({"questions": {"seen": {"type": "noul", "instructions": question}}}))?;

    // A camera, or any other source of RGB frames, would do as well.
    let mut decoder = Command::new("ffmpeg")
        .args(["-v", "error", "-nostdin", "-i", video, "-vf", &format!("fps={RATE},scale={WIDTH}:{HEIGHT}")])
        .args(["-pix_fmt", "rgb24", "-f", "rawvideo", "-"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut stream = decoder.stdout.take().expect("it is piped");

    let mut window = VecDeque::new();
    let mut pixels = vec![0; WIDTH * HEIGHT * 3];
    let mut frames = 0;
    while stream.read_exact(&mut pixels).is_ok() {
        window.push_back(RgbImage::new(WIDTH, HEIGHT, pixels.clone())?);
        if window.len() > WINDOW {
            window.pop_front();
        }
        frames += 1;
        if frames % RATE == 0 {
            let response = model.answer(&request.clone().with_frames(window.iter().cloned()))?;
            let answer = response.answers[0].1.as_ref().map_err(ToString::to_string)?;
            println!(
                "{:>3} to {:>3} s  {:.2}",
                (frames - window.len()) / RATE,
                frames / RATE,
                answer.probabilities()[1]
            );
        }
    }
    let usage = model.tower_use();
    eprintln!("{} pairs of frames were encoded, and reused {} times", usage.encoded, usage.reused);
    if decoder.wait()?.success() { Ok(()) } else { Err("ffmpeg could not read the video".into()) }
}
