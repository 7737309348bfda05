use std::fs;
use std::sync::{Arc, Mutex};

use d3pack_base::Result;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::{self, Graph};

use super::assert_says;
use super::fakes::{FakeTables, HIDDEN, config};
use crate::engine::graph::GraphEngine;
use crate::engine::tables::FileTables;
use crate::engine::{Block, Engine, Feed, GraphRunner, Tables, TextInput, VisionInput};

/// A load has no feeds.
type Log = Arc<Mutex<Vec<(Graph, Vec<Feed>)>>>;

/// Each output row is the first value of the row, or of the four patches, that it stands for.
struct FakeRunner(Log);

impl GraphRunner for FakeRunner {
    fn load(&mut self, graph: Graph) -> Result<()> {
        self.0.lock().unwrap().push((graph, Vec::new()));
        Ok(())
    }

    fn unload(&mut self) {}

    fn run(&mut self, graph: Graph, feeds: Vec<Feed>) -> Result<Vec<f32>> {
        assert!(feeds.iter().all(|feed| feed.values.len() == feed.shape.iter().product::<usize>()));
        let output = feeds[0].values.iter().step_by(4 * 1536).flat_map(|&value| [value; HIDDEN]).collect();
        self.0.lock().unwrap().push((graph, feeds));
        Ok(output)
    }
}

fn engine(text_buckets: &[usize], vision_buckets: &[usize]) -> (GraphEngine<FakeRunner>, Log) {
    let config =
        BundleConfig { text_buckets: text_buckets.into(), vision_buckets: vision_buckets.into(), ..config() };
    let log = Log::default();
    (GraphEngine::new(&config, &FakeTables::default(), Box::new(FakeRunner(Arc::clone(&log)))).unwrap(), log)
}

fn rows(values: impl IntoIterator<Item = i32>, width: usize) -> Vec<f32> {
    values.into_iter().flat_map(|value| vec![value as f32; width]).collect()
}

fn text(tokens: i32) -> TextInput {
    let hidden = rows(1..=tokens, HIDDEN);
    let cos = rows(11..=10 + tokens, 64);
    let sin = rows(21..=20 + tokens, 64);
    let tokens = tokens as usize;
    TextInput {
        tokens,
        hidden,
        cos,
        sin,
        blocks: vec![Block { state: 0..0, rows: 0..tokens, reads: vec![tokens - 1] }],
    }
}

fn vision(segments: &[usize]) -> VisionInput {
    let numbered = |width| rows(1..=segments.iter().sum::<usize>() as i32, width);
    let sin = numbered(8).iter().map(|value| -value).collect();
    VisionInput {
        segments: segments.into(),
        patches: numbered(1536),
        pos_embeds: numbered(16),
        cos: numbered(8),
        sin,
    }
}

fn graphs(log: &Log) -> Vec<Graph> {
    log.lock().unwrap().iter().map(|(graph, _)| *graph).collect()
}

fn feeds(log: &Log, call: usize) -> Vec<(&'static str, Vec<usize>, Vec<f32>)> {
    log.lock().unwrap()[call]
        .1
        .iter()
        .map(|feed| (feed.name, feed.shape.clone(), feed.values.clone()))
        .collect()
}

#[test]
fn text_is_padded_on_the_right_in_the_smallest_bucket() {
    let (mut engine, log) = engine(&[2, 5, 9], &[]);
    assert_eq!(engine.text(&text(3)).unwrap(), [1.0; HIDDEN]);
    let pad = config().pad_token_id as i32;
    let expected = [
        ("hidden", vec![1, 5, HIDDEN], rows([1, 2, 3, pad, pad], HIDDEN)),
        ("cos", vec![5, 64], rows([11, 12, 13, 13, 13], 64)),
        ("sin", vec![5, 64], rows([21, 22, 23, 23, 23], 64)),
        ("key_valid", vec![5], rows([1, 1, 1, 0, 0], 1)),
        ("last_onehot", vec![1, 5], rows([0, 0, 1, 0, 0], 1)),
    ];
    assert_eq!(feeds(&log, 0), expected);
    engine.text(&text(2)).unwrap();
    assert_says(&engine.text(&text(10)).unwrap_err(), &["10 tokens"]);
    assert_eq!(graphs(&log), [Graph::Text(5), Graph::Text(2)]);
}

#[test]
fn an_image_has_zero_padding_and_one_mask_row() {
    let (mut engine, log) = engine(&[2], &[8, 16]);
    assert_eq!(engine.vision(&vision(&[4])).unwrap(), [1.0; HIDDEN]);
    let padded = [1, 2, 3, 4, 0, 0, 0, 0];
    let expected = [
        ("patches", vec![8, 1536], rows(padded, 1536)),
        ("pos_embeds", vec![8, 16], rows(padded, 16)),
        ("cos", vec![8, 8], rows(padded, 8)),
        ("sin", vec![8, 8], rows(padded.map(|value| -value), 8)),
        ("mask", vec![1, 1, 8, 8], rows([0, -10_000], 4).repeat(8)),
    ];
    assert_eq!(feeds(&log, 0), expected);
    assert_says(&engine.vision(&vision(&[20])).unwrap_err(), &["20 patches"]);
}

#[test]
fn pairs_share_a_call_without_seeing_each_other() {
    let (mut engine, log) = engine(&[2], &[20]);
    assert_eq!(engine.vision(&vision(&[8; 3])).unwrap(), rows([1, 5, 9, 13, 17, 21], HIDDEN));
    assert_eq!(graphs(&log), [Graph::Vision(20); 2]);
    let mask_row = |blocks: [i32; 5]| rows(blocks.map(|seen| (seen - 1) * 10_000), 4);
    let expected = [mask_row([1, 1, 0, 0, 0]).repeat(8), mask_row([0, 0, 1, 1, 0]).repeat(12)].concat();
    assert_eq!(feeds(&log, 0)[4].2, expected);
}

#[test]
fn pairs_are_packed_only_where_that_is_cheaper() {
    for (buckets, segments, expected) in [
        (&[8, 32][..], &[8; 4][..], &[8; 4][..]),
        (&[16, 64], &[4; 5], &[16, 16]),
        (&[16, 24], &[12; 3], &[24, 16]),
    ] {
        let (mut engine, log) = engine(&[2], buckets);
        engine.vision(&vision(segments)).unwrap();
        assert_eq!(graphs(&log), expected.iter().copied().map(Graph::Vision).collect::<Vec<_>>());
    }
}

#[test]
fn preloading_runs_every_graph_and_the_smallest_last() {
    let (mut engine, log) = engine(&[2, 5], &[8]);
    engine.preload().unwrap();
    assert_eq!(graphs(&log), [Graph::Vision(8), Graph::Text(5), Graph::Text(2)]);
    assert!((0..3).all(|call| feeds(&log, call).len() == 5));
}

#[test]
fn an_output_of_another_size_is_refused() {
    let (mut engine, _) = engine(&[1024], &[]);
    assert_says(&engine.text(&text(3)).unwrap_err(), &["d3_E1024.mlpackage gave 16 values where 8"]);
}

#[test]
fn tables_are_read_with_their_sizes_checked() {
    let folder = tempfile::tempdir().unwrap();
    let config = config();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let refusal = || FileTables::of_bundle(folder.path(), &config).err().unwrap();
    // In f16, 0xC100 is -2.5.
    write(
        layout::EMBEDDINGS,
        &[vec![0; 2 * HIDDEN * (config.vocab_size - 1)], [0, 0xC1].repeat(HIDDEN)].concat(),
    );
    write(layout::READOUT, &1.5f32.to_le_bytes().repeat(255 * HIDDEN));
    assert_says(&refusal(), &["pos_embed.f32"]);
    assert!(FileTables::of_bundle(folder.path(), &BundleConfig { vision: None, ..config.clone() }).is_ok());
    write(layout::POSITION_ROWS, &3f32.to_le_bytes().repeat(2304 * 16));

    let tables = FileTables::of_bundle(folder.path(), &config).unwrap();
    let mut row = [0.0; HIDDEN];
    tables.embedding(config.vocab_size as u32 - 1, &mut row).unwrap();
    assert_eq!(row, [-2.5; HIDDEN]);
    assert!(tables.embedding(config.vocab_size as u32, &mut row).is_err());
    assert_eq!((tables.readout(), tables.position_rows()), (&[1.5; 255 * HIDDEN][..], &[3.0; 2304 * 16][..]));

    write(layout::READOUT, &[0; 12]);
    assert_says(&refusal(), &["readout.f32", "12 bytes", "8160"]);
    write(layout::EMBEDDINGS, b"version https://git-lfs.github.com/spec/v1\n");
    assert_says(&refusal(), &["embeddings.f16", "Git LFS pointer"]);
}
