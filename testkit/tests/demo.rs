//! The demo checkpoint, whose files are embedded in the binary by name.

use std::fs;

use d3pack_testkit::demo_dir;

#[test]
fn the_demo_is_six_files_under_two_megabytes() {
    let entries: Vec<_> = fs::read_dir(demo_dir().join("checkpoint")).unwrap().map(Result::unwrap).collect();
    let mut names: Vec<_> = entries.iter().map(|entry| entry.file_name()).collect();
    names.sort();
    let expected = [
        "config.json",
        "decision_config.json",
        "model.safetensors",
        "readout.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ];
    assert_eq!(names, expected);
    assert!(entries.iter().map(|entry| entry.metadata().unwrap().len()).sum::<u64>() < 2_000_000);
}
