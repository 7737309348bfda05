//! Whether a key or a column that is not read may have been meant as input.

use std::collections::HashSet;

use d3pack_base::text::{folded, is_one_slip_apart};

const STATE: &str = "state";
const IMAGES: &str = "images";
const VIDEOS: &str = "videos";
/// Each input, after its name in the singular.
const INPUTS: [(&str, &str); 6] = [
    ("state", STATE),
    ("question", "questions"),
    ("image", IMAGES),
    ("video", VIDEOS),
    ("asset", "assets"),
    ("longcontext", "long_context"),
];
/// No name that these rules know is longer.
const MOST_NAME_BYTES: usize = 64;
const FEWEST_TERSE: usize = 4;

// Names are folded, and in the singular.
const QUESTION_NAMES: &str = "instruction criteria systemprompt";
/// Text under these addresses the model, whether or not there is a state.
const PROMPT_NAMES: &str = "prompt context";
const TEXT_NAMES: &str =
    "text body content input message prompt context query document description caption ticket review";
const IMAGE_NAMES: &str = "image img picture photo screenshot frame media attachment";
const VIDEO_NAMES: &str = "video clip movie recording";
/// As in `image_url`.
const CARRIERS: [&str; 10] =
    ["url", "uri", "link", "src", "path", "filename", "file", "base64", "b64", "data"];
/// The last words of names such as `created_at` and `user_id`.
const TIME_WORDS: &str = "timestamp time date datetime at ts created updated";
const RECORD_WORDS: &str = "id uuid version source split user lang language locale tag tags level channel env label labels trace hash seed index";

const IMAGE_EXTENSIONS: &str = "png jpg jpeg jpe jfif webp gif bmp tif tiff heic heif avif jxl svg dng";
const VIDEO_EXTENSIONS: &str = "mp4 m4v mov webm mkv avi mpg mpeg wmv flv ogv 3gp mts m2ts";
/// A data URL, or the base64 of a PNG or a JPEG.
const INLINE_MEDIA: [(&str, &str); 4] =
    [("data:image/", IMAGES), ("data:video/", VIDEOS), ("iVBORw0KGgo", IMAGES), ("/9j/", IMAGES)];

/// Judges the other keys of a request, or the other columns of a sheet, by the input that it does have.
pub struct KeyRules {
    has_state: bool,
    /// A state of a word or two may be a ticket's status, or a part of an address.
    has_sentences: bool,
    /// So may any column of states, if it has several rows and none is a sentence.
    is_terse: bool,
    has_media: bool,
}

/// The pictures and videos of one case.
pub struct Shown<'a>(HashSet<&'a str>);

impl<'a> Shown<'a> {
    /// From their paths.
    pub fn new(media: &[&'a str]) -> Self {
        Self(media.iter().flat_map(|&path| [path, file_name(path)]).collect())
    }

    /// Whether `text` only repeats the path or the file name of one.
    pub fn has(&self, text: &str) -> bool {
        self.0.contains(text)
    }
}

impl KeyRules {
    /// `states` has the texts in each case's state, and leaves out a case that has none.
    pub fn new(states: &[&[&str]], has_media: bool) -> Self {
        let long = states.iter().filter(|texts| texts.iter().any(|text| has_words(text, 3))).count();
        let is_terse =
            states.len() >= FEWEST_TERSE && !states.iter().copied().flatten().any(|own| is_sentence(own));
        Self { has_state: !states.is_empty(), has_sentences: 2 * long >= states.len(), is_terse, has_media }
    }

    /// The input that `name` may have been meant as. `texts` are all that it holds that is neither blank nor shown.
    pub fn meant_as(&self, name: &str, texts: &[&str]) -> Option<&'static str> {
        let name = &name[..name.floor_char_boundary(MOST_NAME_BYTES)];
        let words = words(name);
        if texts.is_empty() || words.first().is_some_and(|first| is_among(first, "meta metadata")) {
            return None;
        }
        let folded = folded(name);
        let stem = singular(folded.trim_end_matches(|letter: char| letter.is_ascii_digit()));
        self.spelt_as(stem)
            .or_else(|| Self::media_among(texts))
            .or_else(|| named_as_media(&folded, stem).filter(|_| may_locate_media(texts)))
            .or_else(|| is_among(stem, QUESTION_NAMES).then_some("questions"))
            .or_else(|| self.may_be_state(stem, words.last().map_or("", |last| last), texts).then_some(STATE))
    }

    /// The input that these texts belong in, if they are pictures or videos.
    pub fn media_among(texts: &[&str]) -> Option<&'static str> {
        let media: Vec<_> = texts.iter().filter_map(|text| Some((text, media_kind(text)?))).collect();
        // One note among many may just end in a file's name.
        let is_sure = 2 * media.len() >= texts.len() || media.iter().any(|(text, _)| !text.contains(' '));
        media.first().filter(|_| is_sure).map(|(_, kind)| *kind)
    }

    fn spelt_as(&self, stem: &str) -> Option<&'static str> {
        // Beside a state, `stage` and `stats` are no slips.
        let is_slip = |own: &str| !(own == STATE && self.has_state) && is_one_slip_apart(stem, own);
        INPUTS.into_iter().find(|(own, _)| stem == *own || is_slip(own)).map(|(_, input)| input)
    }

    fn may_be_state(&self, stem: &str, last_word: &str, texts: &[&str]) -> bool {
        let has_prose = || texts.iter().any(|text| has_words(text, 2));
        if self.has_state {
            let names = if self.has_sentences { PROMPT_NAMES } else { TEXT_NAMES };
            let is_wordier = || 2 * texts.iter().filter(|text| is_sentence(text)).count() > texts.len();
            return (is_among(stem, names) && has_prose()) || (self.is_terse && is_wordier());
        }
        // With nothing else to ask about, even a word or a number may be the subject.
        let is_only_subject = !self.has_media && !is_among(last_word, RECORD_WORDS);
        is_among(stem, TEXT_NAMES) || (!is_among(last_word, TIME_WORDS) && (has_prose() || is_only_subject))
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|own| own.eq_ignore_ascii_case(word))
}

fn singular(name: &str) -> &str {
    name.strip_suffix('s').unwrap_or(name)
}

/// The parts of `user_id`, `User ID` or `userId`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// As `photo` and `product_image_url` are, and `docker_image` is not.
fn named_as_media(folded: &str, stem: &str) -> Option<&'static str> {
    let carried = CARRIERS.iter().find_map(|end| stem.strip_suffix(end).or(folded.strip_suffix(end)));
    let is_it = |own: &str| stem == own || carried.is_some_and(|start| singular(start).ends_with(own));
    let kinds = [(IMAGE_NAMES, IMAGES), (VIDEO_NAMES, VIDEOS)];
    kinds.into_iter().find(|(names, _)| names.split(' ').any(is_it)).map(|(_, input)| input)
}

/// Plain words and counts only tell of media, as in `"photo": "yes"`.
fn may_locate_media(texts: &[&str]) -> bool {
    let is_plain = |text: &&str| {
        text.chars().all(|own| own.is_alphabetic() || matches!(own, ' ' | '-')) || text.parse::<f64>().is_ok()
    };
    !texts.iter().all(is_plain)
}

/// Four words, or about as much of a script that is written without spaces.
fn is_sentence(text: &str) -> bool {
    spaced_words(text).nth(3).is_some() || text.matches(is_unspaced).nth(9).is_some()
}

/// This many words or more, or any of such a script.
fn has_words(text: &str, count: usize) -> bool {
    spaced_words(text).nth(count - 1).is_some() || text.contains(is_unspaced)
}

fn spaced_words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().filter(|word| word.contains(char::is_alphabetic))
}

fn is_unspaced(letter: char) -> bool {
    letter >= '\u{e00}' && letter.is_alphabetic()
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn media_kind(text: &str) -> Option<&'static str> {
    let starts = |start: &str| text.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if let Some((_, kind)) = INLINE_MEDIA.into_iter().find(|(start, _)| starts(start)) {
        return Some(kind);
    }
    let path = if starts("http") { text.split(['?', '#']).next()? } else { text };
    // A cell may hold a list of paths.
    let (stem, extension) = path.trim_end_matches(['"', '\'', ']', ')', ';', ',']).rsplit_once('.')?;
    let kinds = [(IMAGE_EXTENSIONS, IMAGES), (VIDEO_EXTENSIONS, VIDEOS)];
    let (_, kind) = kinds.into_iter().find(|(extensions, _)| is_among(extension, extensions))?;
    let is_prose = stem.split_whitespace().nth(3).is_some()
        && !stem.contains(|letter: char| letter.is_ascii_digit() || matches!(letter, '/' | '\\'));
    (!stem.is_empty() && !is_prose).then_some(kind)
}
