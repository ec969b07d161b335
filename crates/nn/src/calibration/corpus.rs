//! Makes the calibration text and runs the plain model over it.
//!
//! It mixes the model's own samples with what pushes activations furthest: random ids, repeats, cycles and many very
//! short prompts. Some end as a chat template ends a prompt, and some go on past an end token. A few sequences reach
//! the last position.

use std::collections::VecDeque;

use hushloop_model::{Config, Forward, KvCache, Model};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::record::{Origin, Recorder, Row};
use super::snippets::SNIPPETS;
use crate::{CircuitError, Selection};

/// Bounds the memory of one call's logits.
pub(super) const ROWS_AT_ONCE: usize = 384;
/// Sequences that advance together, so that sampling reads the weights once for all of them.
const SEQUENCES_AT_ONCE: usize = 64;
/// The length of an ordinary sequence.
const ORDINARY: usize = 64;
const PATTERNS: usize = 48;
const OPENINGS: usize = 1000;
const LONG_SEQUENCES: usize = 6;
/// Prompts that a chat template's tail follows, and answers that an end token follows.
const TAILS: usize = 48;
const ENDINGS: usize = 32;
/// The most that the model writes after either.
const SEQUEL: usize = 12;
/// The most of an operator's text that is read: about as much as the rest.
const OPERATOR_TOKENS: usize = 8192;
const TEMPERATURES: [f32; 4] = [0.0, 0.7, 1.0, 1.3];
/// A model smaller than this sees up to four times the text, in no more time.
const FULL_SIZE_WEIGHTS: usize = 60_000_000;
/// A model larger than this is read a layer at a time, so that it need not fit on one machine.
const MOST_HELD_WEIGHTS: usize = 2_000_000_000;
/// Reading and packing a layer takes up to this many copies of it.
const COPIES_OF_A_LAYER: usize = 3;

struct Sequence {
    tokens: Vec<u32>,
    /// The model continues `tokens` to this length.
    length: usize,
    temperature: f32,
    is_natural: bool,
    /// The index of an end token that was put after an answer.
    ending: Option<usize>,
}

impl Sequence {
    fn given(tokens: impl IntoIterator<Item = u32>, length: usize) -> Self {
        let tokens: Vec<u32> = tokens.into_iter().take(length).collect();
        Self { length: tokens.len(), tokens, temperature: 0.0, is_natural: false, ending: None }
    }
}

/// The weights of so many layers, and of the head.
fn weights_of(config: &Config, layers: usize) -> usize {
    let attention = 2 * (config.heads + config.kv_heads) * config.head_dim;
    let layer = attention + (2 + usize::from(config.gated)) * config.intermediate_size;
    config.hidden_size * (layers * layer + config.vocabulary)
}

fn weights(config: &Config) -> usize {
    weights_of(config, config.layers)
}

/// Those of all layers, without the head.
pub(super) fn layer_weights(config: &Config) -> usize {
    weights(config) - weights_of(config, 0)
}

pub(super) fn is_streamed(config: &Config) -> bool {
    weights(config) > MOST_HELD_WEIGHTS
}

/// Those in memory at once, with the embedding.
pub(super) fn held_weights(config: &Config) -> usize {
    let layers = if is_streamed(config) { COPIES_OF_A_LAYER } else { config.layers };
    weights_of(config, layers) + config.vocabulary * config.hidden_size
}

fn repeats(config: &Config) -> usize {
    (FULL_SIZE_WEIGHTS / weights(config)).clamp(1, 4)
}

pub(super) fn most_rows(config: &Config, context: usize) -> usize {
    let short = (2 * SNIPPETS.len() + PATTERNS + TAILS + ENDINGS) * ORDINARY + 4 * OPENINGS;
    repeats(config) * (short + LONG_SEQUENCES * context) + OPERATOR_TOKENS
}

/// The positions held in caches at once, with a short prefix.
pub(super) fn most_cached_positions(config: &Config, context: usize) -> usize {
    (SEQUENCES_AT_ONCE * 2 * ORDINARY).max(repeats(config) * LONG_SEQUENCES * context)
}

/// Adds an operator's `text` and records every position after the prefix, each sequence's in order.
pub(super) fn run(
    model: &Model,
    forward: Forward,
    prefix: &[u32],
    context: usize,
    selection: Selection,
    text: &[u32],
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Row>, CircuitError> {
    let config = model.config();
    let snippets =
        SNIPPETS.iter().map(|text| model.tokenizer().encode_lossy(text)).collect::<Result<Vec<_>, _>>()?;
    let mut writer =
        Writer { random: ChaCha8Rng::seed_from_u64(0), vocabulary: config.vocabulary as u32, snippets };
    let room = context - prefix.len();
    let mut samples: Vec<_> = (0..repeats(config)).flat_map(|_| writer.samples(room.min(ORDINARY))).collect();
    let mut others: Vec<_> =
        (0..repeats(config)).flat_map(|_| writer.oddities(room.min(ORDINARY), prefix.is_empty())).collect();
    others.extend(excerpts(text, room));
    let long_count = if room > ORDINARY { repeats(config) * LONG_SEQUENCES } else { 0 };
    let (tail, end_tokens) = (model.chat_tail(), &config.end_tokens);
    let end_tokens: Vec<u32> = end_tokens.iter().copied().filter(|&id| id < writer.vocabulary).collect();
    let total = samples.iter().chain(&others).map(|sequence| sequence.length).sum::<usize>()
        + long_count * room
        + (TAILS + ENDINGS) * room.min(ORDINARY + tail.len());

    let mut start = KvCache::new(config);
    if !prefix.is_empty() {
        forward.final_states(&mut [(&mut start, prefix)], &mut ());
    }
    // Deriving the ranges takes the last tenth of the time.
    let progress = &mut |rows: usize| progress(0.9 * rows as f64 / total as f64);
    let random = ChaCha8Rng::seed_from_u64(1);
    let mut reader = Reader {
        forward,
        heads: config.heads,
        selection,
        start,
        random,
        sequences: 0,
        rows: Vec::new(),
        progress,
    };
    reader.read(&mut samples);
    reader.read(&mut others);
    let tails = (0..TAILS).filter(|_| !tail.is_empty()).map(|_| writer.closed(&samples, &tail, room));
    let mut tails: Vec<_> = tails.collect();
    reader.read(&mut tails);
    let answers = if tails.is_empty() { &samples } else { &tails };
    let ended = |&token: &u32| writer.ended(answers, token, room);
    reader.read(&mut end_tokens.iter().cycle().take(ENDINGS).map(ended).collect::<Vec<_>>());
    reader.read(&mut (0..long_count).map(|index| writer.long(index, &samples, room)).collect::<Vec<_>>());
    Ok(reader.rows)
}

/// An operator's text in pieces that fill the context, evenly spaced if there are too many.
fn excerpts(text: &[u32], room: usize) -> impl Iterator<Item = Sequence> {
    let pieces = text.chunks(room).step_by(text.len().div_ceil(OPERATOR_TOKENS).max(1));
    pieces.map(move |piece| Sequence { is_natural: true, ..Sequence::given(piece.iter().copied(), room) })
}

/// Chooses the text.
struct Writer {
    random: ChaCha8Rng,
    vocabulary: u32,
    snippets: Vec<Vec<u32>>,
}

impl Writer {
    /// Half are uniform. The rest lean to low ids, which are the common tokens of a learnt vocabulary.
    fn token(&mut self) -> u32 {
        let share = if self.random.random() { 1.0 } else { self.random.random::<f64>().powi(4) };
        self.random.random_range(0..=(f64::from(self.vocabulary - 1) * share) as u32)
    }

    fn tokens(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| self.token()).collect()
    }

    /// Each snippet and as many single tokens, for the model to continue.
    fn samples(&mut self, length: usize) -> Vec<Sequence> {
        let singles: Vec<_> = (0..SNIPPETS.len()).map(|_| self.tokens(1)).collect();
        let at_position_zero =
            self.snippets.iter().cloned().chain(singles).filter(|tokens| !tokens.is_empty());
        let sequence = |tokens| {
            let temperature = TEMPERATURES[self.random.random_range(0..TEMPERATURES.len())];
            Sequence { length, temperature, is_natural: true, ..Sequence::given(tokens, length) }
        };
        at_position_zero.map(sequence).collect()
    }

    /// Patterns, then very short prompts. Where they start at position 0, which has other ranges, those are a token
    /// longer.
    fn oddities(&mut self, length: usize, from_position_zero: bool) -> Vec<Sequence> {
        let mut sequences: Vec<_> = (0..PATTERNS).map(|index| self.pattern(index, length)).collect();
        for index in 0..OPENINGS {
            let count = 1 + index % 3 + usize::from(from_position_zero);
            let mut tokens = self.tokens(count);
            if index % 4 == 0 {
                let snippet = self.snippets.choose(&mut self.random).expect("there are snippets");
                tokens = snippet[self.random.random_range(0..=snippet.len())..].to_vec();
            }
            sequences.push(Sequence::given(tokens, length.min(count)));
        }
        sequences
    }

    /// Random ids, one token repeated, or a short cycle.
    fn pattern(&mut self, index: usize, length: usize) -> Sequence {
        let period = [length, 1, 2 + index % 7, 1][index % 4];
        Sequence::given(self.tokens(period).into_iter().cycle(), length)
    }

    /// The start of a sample as a prompt, then `tail`, for the model to answer.
    fn closed(&mut self, samples: &[Sequence], tail: &[u32], room: usize) -> Sequence {
        let sample = samples.choose(&mut self.random).expect("there are samples");
        // Short prompts leave the tail least to attend to, so they come most often.
        let length = (sample.tokens.len() as f64).powf(self.random.random()) as usize;
        let given = Sequence::given([&sample.tokens[..length], tail].concat(), room);
        Sequence {
            length: room.min(given.length + SEQUEL),
            temperature: sample.temperature,
            is_natural: true,
            ..given
        }
    }

    /// The start of an answer, then `end_token`, and what the model makes of that.
    fn ended(&mut self, answers: &[Sequence], end_token: u32, room: usize) -> Sequence {
        let answer = &answers.choose(&mut self.random).expect("there are answers").tokens;
        let length = self.random.random_range(answer.len().div_ceil(8)..=answer.len());
        let given = Sequence::given([&answer[..length], &[end_token]].concat(), room);
        Sequence { length: room.min(given.length + SEQUEL), ending: Some(length), ..given }
    }

    fn long(&mut self, index: usize, samples: &[Sequence], length: usize) -> Sequence {
        if index % 2 == 1 {
            return self.pattern(index / 2, length);
        }
        let pieces = std::iter::repeat_with(|| samples.choose(&mut self.random).expect("there are samples"));
        Sequence::given(pieces.flat_map(|sample| sample.tokens.iter().copied()), length)
    }
}

/// Runs the model.
struct Reader<'a> {
    forward: Forward<'a>,
    heads: usize,
    selection: Selection,
    /// The cache after the prefix.
    start: KvCache,
    random: ChaCha8Rng,
    sequences: usize,
    rows: Vec<Row>,
    progress: &'a mut dyn FnMut(usize),
}

impl Reader<'_> {
    fn read(&mut self, sequences: &mut [Sequence]) {
        let mut waiting: VecDeque<_> = sequences.iter_mut().filter(|sequence| sequence.length > 0).collect();
        let mut active = Vec::new();
        let prefix = self.start.len();
        // Every sequence holds its own copy of the prefix.
        let most = (SEQUENCES_AT_ONCE * 2 * ORDINARY / (prefix + ORDINARY)).clamp(1, SEQUENCES_AT_ONCE);
        while !(waiting.is_empty() && active.is_empty()) {
            for sequence in waiting.drain(..waiting.len().min(most - active.len())) {
                active.push((
                    Origin { sequence: self.sequences, is_natural: sequence.is_natural, ..Origin::default() },
                    self.start.clone(),
                    sequence,
                ));
                self.sequences += 1;
            }
            let share = ROWS_AT_ONCE / active.len();
            let (mut batch, mut origins, mut last_rows) = (Vec::new(), Vec::new(), Vec::new());
            for (origin, cache, sequence) in &mut active {
                let unread = &sequence.tokens[cache.len() - prefix..];
                let tokens = &unread[..unread.len().min(share)];
                origins.extend((cache.len()..).zip(tokens).map(|(position, &token)| Origin {
                    position,
                    token,
                    after_end:
                        sequence.ending.filter(|&at| prefix + at <= position).map(|at| sequence.tokens[at]),
                    ..*origin
                }));
                last_rows.push(origins.len() - 1);
                batch.push((cache, tokens));
            }
            let mut recorder = Recorder::new(self.heads, &origins);
            let logits = self.forward.extend(&mut batch, &mut recorder);
            self.rows.extend(recorder.finish(&logits, self.selection));
            (self.progress)(self.rows.len());

            for ((_, cache, sequence), row) in active.iter_mut().zip(last_rows) {
                let read = cache.len() - prefix;
                if read == sequence.tokens.len() && read < sequence.length {
                    sequence.tokens.push(sample(logits.row(row), sequence.temperature, self.random.random()));
                }
            }
            active.retain(|(_, cache, sequence)| cache.len() - prefix < sequence.length);
        }
    }
}

/// The token at `quantile` of the distribution at this temperature.
fn sample(logits: &[f32], temperature: f32, quantile: f32) -> u32 {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut total = 0.0;
    let running = logits.iter().map(|logit| {
        total += ((logit - top) / temperature.max(1e-6)).max(-60.0).exp();
        total
    });
    let running: Vec<f32> = running.collect();
    running.partition_point(|&sum| sum < quantile * total).min(logits.len() - 1) as u32
}
