//! Weights that are stored in files.

use hushloop_base::terminal_excerpt;

use crate::family::{Adjustments, Names, Naming};
use crate::source::File;
use crate::tensors::Tensors;
use crate::weights::Weights;
use crate::{Config, Layer, Matrix, ModelError, Norm};

const HEAD: &str = "lm_head.weight";
const CLASSIFIER_HEAD: &str = "score.weight";

/// Mapped files in which every tensor that the model needs is sound, and no other could matter.
pub(crate) struct Checkpoint {
    naming: Box<dyn Naming>,
    tensors: Tensors,
    embedding: &'static str,
    head: &'static str,
}

impl Checkpoint {
    /// Checks the files against `config`, and returns a hash of the weights too.
    pub fn new(
        config: &Config,
        naming: Box<dyn Naming>,
        files: Vec<File>,
    ) -> Result<(Self, blake3::Hash), ModelError> {
        let Names { prefix, blocks, depth, token_embedding, tied, .. } = naming.names();
        let tensors = Tensors::new(files, prefix)?;
        // A tied checkpoint may store the shared matrix under either name. If it stores both, both are used.
        let (embedding, head) = match (tied, tensors.contains(token_embedding), tensors.contains(HEAD)) {
            // A classifier has no `lm_head`, whatever its settings say of tying. Transformers ignores a stored one.
            _ if config.classifier.is_some() => (token_embedding, token_embedding),
            (true, _, false) => (token_embedding, token_embedding),
            (true, false, true) => (HEAD, HEAD),
            _ => (token_embedding, HEAD),
        };
        let ends = if embedding == head { &[head][..] } else { &[embedding, head] };
        let mut shapes: Vec<_> =
            ends.iter().map(|&name| (name.to_owned(), vec![config.vocabulary, config.hidden_size])).collect();
        shapes.extend(naming.shapes(config));
        if let Some(classifier) = &config.classifier {
            shapes.push((CLASSIFIER_HEAD.to_owned(), vec![classifier.labels.len(), config.hidden_size]));
        }
        tensors.check_shapes(&shapes)?;

        let is_idle = |name: &str| naming.is_idle(name) || (config.classifier.is_some() && name == HEAD);
        let unused: Vec<_> = tensors.names_outside(&shapes).filter(|name| !is_idle(name)).collect();
        let next_block = format!("{blocks}{}.", config.layers);
        if let Some(name) = unused.iter().find(|name| name.starts_with(&next_block)) {
            let expected =
                format!("the number of layers in the weights, which also hold `{}`", terminal_excerpt(name));
            return Err(ModelError::Config { field: depth, found: config.layers.to_string(), expected });
        }
        if let Some(name) = unused.first() {
            return Err(ModelError::UnusedTensor(terminal_excerpt(name)));
        }
        let hash = with_adjustments(tensors.hash(&shapes)?, naming.adjustments());
        Ok((Self { naming, tensors, embedding, head }, hash))
    }

    fn offset_gain(&self, norm: &mut Norm) {
        let offset = self.naming.adjustments().gain_offset;
        // Adding zero would turn a gain of -0 into +0.
        if offset != 0.0 {
            norm.gain.iter_mut().for_each(|gain| *gain += offset);
        }
    }
}

/// The same stored values are another model under other adjustments, so the hash covers any that there are.
fn with_adjustments(stored: blake3::Hash, adjustments: Adjustments) -> blake3::Hash {
    if adjustments == Adjustments::NONE {
        return stored;
    }
    let Adjustments { embedding_scale, gain_offset } = adjustments;
    blake3::keyed_hash(stored.as_bytes(), [embedding_scale, gain_offset].map(f32::to_le_bytes).as_flattened())
}

impl Weights for Checkpoint {
    fn layer(&self, config: &Config, index: usize) -> Layer {
        let mut layer = self.naming.layer(config, &self.tensors, index);
        self.offset_gain(&mut layer.attention_norm);
        self.offset_gain(&mut layer.mlp_norm);
        layer
    }

    fn final_norm(&self, _: &Config) -> Norm {
        let mut norm = self.naming.final_norm(&self.tensors);
        self.offset_gain(&mut norm);
        norm
    }

    fn token_vector(&self, _: &Config, token: usize) -> Vec<f32> {
        let scale = self.naming.adjustments().embedding_scale;
        self.tensors.row(self.embedding, token).into_iter().map(|value| value * scale).collect()
    }

    fn head(&self, config: &Config) -> Matrix {
        self.tensors.columns(self.head, 0..config.hidden_size)
    }

    fn classifier_head(&self, config: &Config) -> Option<Matrix> {
        config.classifier.is_some().then(|| self.tensors.columns(CLASSIFIER_HEAD, 0..config.hidden_size))
    }

    fn position_vector(&self, config: &Config, position: usize) -> Vec<f32> {
        let name = self.naming.names().position_embedding;
        name.map_or_else(|| vec![0.0; config.hidden_size], |name| self.tensors.row(name, position))
    }
}
