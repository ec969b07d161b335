//! Times the plain forward pass: `cargo run --release -p hushloop-model --example throughput [MODEL]`.

use std::time::Instant;

use hushloop_model::{Forward, KvCache, Model, ModelError};

/// Sequences in the batch, tokens that each gains in a call, and calls.
const SHAPES: [(usize, usize, usize); 5] = [(4, 256, 1), (64, 1, 16), (16, 1, 128), (8, 1, 32), (1, 1, 32)];

fn main() -> Result<(), ModelError> {
    let start = Instant::now();
    let model = Model::load(std::env::args().nth(1).as_deref(), &|_| {})?;
    let loaded = start.elapsed();
    let forward = Forward::new(&model);
    println!("{}: loaded in {loaded:.2?}, arranged in {:.2?}", model.name(), start.elapsed() - loaded);

    for (sequences, length, calls) in SHAPES {
        let ids: Vec<u32> = (0..length).map(|i| (i % model.config().vocabulary) as u32).collect();
        let mut caches = vec![KvCache::new(model.config()); sequences];
        let mut batch: Vec<_> = caches.iter_mut().map(|cache| (cache, &ids[..])).collect();
        let start = Instant::now();
        for _ in 0..calls {
            forward.extend(&mut batch, &mut ());
        }
        let rate = (sequences * length * calls) as f64 / start.elapsed().as_secs_f64();
        println!("{sequences:2} sequences, {calls:3} calls of {length:3} tokens each: {rate:.0} tokens/s");
    }
    Ok(())
}
