//! The keys and values of the public prefix, which the plain model computes.

use hushloop_model::{Forward, KvCache, Model};
use serde::{Deserialize, Serialize};

/// For each layer, the keys and then the values, position after position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicCache(pub(crate) Vec<[Vec<f32>; 2]>);

impl PublicCache {
    /// Runs `prefix` through the model.
    pub fn new(model: &Model, prefix: &[u32]) -> Self {
        let mut cache = KvCache::new(model.config());
        if !prefix.is_empty() {
            Forward::streaming(model).final_states(&mut [(&mut cache, prefix)], &mut ());
        }
        let of_layer = |layer| {
            [KvCache::key, KvCache::value]
                .map(|read| (0..prefix.len()).flat_map(|at| read(&cache, layer, at)).copied().collect())
        };
        Self((0..model.config().layers).map(of_layer).collect())
    }
}
