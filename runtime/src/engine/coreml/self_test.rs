//! The short inputs on which a graph must agree with the native engine before it answers.

use d3pack_base::{Error, Result};
use d3pack_checkpoint::Tokenizer;
use d3pack_registry::BundleConfig;
use d3pack_registry::layout::Graph;
use d3pack_registry::text_graph::CHUNK;

use crate::engine::embed::{self, Passage};
use crate::engine::packing::Packer;
use crate::engine::{Engine, Tables, TextInput, VisionInput, synthetic};

/// Real text, since a trained model amplifies rounding far more on random tokens. It repeats as needed.
const TEXT: &str = "The parcel left the warehouse on Monday, and the customer expected it two days later. It has not \
    arrived, the tracking page shows no change, and nobody has answered either of her two messages. She now asks for \
    her money back, unless the order reaches her before the weekend. Which team should handle this ticket, and is it \
    urgent? Choose one of the following options: billing, shipping, accounts or none of these.";

/// What is read lies just past a chunk's end, where it depends most on the scan.
const LONG_TOKENS: usize = CHUNK + 4;
const SHORT_TOKENS: usize = 12;

/// An input of either half of the model.
#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Text(&'a TextInput),
    Vision(&'a VisionInput),
}

impl Work<'_> {
    pub fn run(self, engine: &mut dyn Engine) -> Result<Vec<f32>> {
        match self {
            Self::Text(input) => engine.text(input),
            Self::Vision(input) => engine.vision(input),
        }
    }
}

/// Each kind of graph has a usual input, and then a shorter one for a graph too small for that.
pub(crate) struct SelfTest {
    packer: Packer,
    texts: [TextInput; 2],
    pictures: Vec<VisionInput>,
}

impl SelfTest {
    pub fn new(config: &BundleConfig, tokenizer: &Tokenizer, tables: &dyn Tables) -> Result<Self> {
        let encoded = tokenizer.encode(TEXT, false).map_err(|cause| Error::input(cause.to_string()))?;
        let mut ids = encoded.get_ids().iter().copied().cycle();
        let shares_state = config.d3pack.attention_mode.shares_state();
        let mut pass = |tokens: usize| {
            let mut take = |count| Vec::from_iter(ids.by_ref().take(count));
            let (state, questions) = match shares_state {
                true => (take(tokens), vec![take(SHORT_TOKENS), take(SHORT_TOKENS)]),
                false => (Vec::new(), vec![take(tokens)]),
            };
            let passage = |ids| Passage { ids, ..Passage::default() };
            let blocks = questions.iter().map(|ids| (passage(ids), vec![ids.len().saturating_sub(1)]));
            embed::text_input(config, tables, passage(&state), blocks)
        };
        let mut long = pass(LONG_TOKENS)?;
        let short = pass(SHORT_TOKENS)?;
        if config.layout.packs_prompts() {
            long.append(short.clone());
        }
        let pictures = config.vision.iter().flat_map(|vision| {
            [&[32, 16][..], &[4]].map(|segments| synthetic::pictures(segments, vision, tables))
        });
        Ok(Self { packer: Packer::new(config), texts: [long, short], pictures: pictures.collect() })
    }

    /// The input for a whole graph, and a number that it shares with every graph that has the same input.
    pub(super) fn input_for(&self, graph: Graph) -> (usize, Work<'_>) {
        if let Graph::Vision(patches) = graph {
            let index = usize::from(self.pictures[0].segments.iter().sum::<usize>() > patches);
            return (self.texts.len() + index, Work::Vision(&self.pictures[index]));
        }
        let alone = self.packer.with_buckets(vec![graph.size()]);
        let index = usize::from(alone.plan(&self.texts[0].blocks).is_none());
        (index, Work::Text(&self.texts[index]))
    }
}
