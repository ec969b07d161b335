//! GPT-2 and its descendants.

use super::{Architecture, MOST_CHANNELS, MOST_LAYERS, MOST_ROWS, Names, Naming};
use crate::settings::Settings;
use crate::tensors::{Shapes, Tensors};
use crate::{Classifier, Config, Layer, Linear, ModelError, Norm, NormKind};

const DEFAULT_BOUNDARY_TOKEN: u32 = 50256;
const POSITION_EMBEDDING: &str = "wpe.weight";

struct Gpt2 {
    tied: bool,
}

pub(super) fn read(settings: &Settings) -> Result<Architecture, ModelError> {
    let vocabulary = settings.size("vocab_size", 50257, MOST_ROWS)?;
    let hidden_size = settings.size("n_embd", 768, MOST_CHANNELS)?;
    let heads =
        settings.read("n_head", 12, &format!("a divisor of n_embd, which is {hidden_size}"), |value| {
            usize::try_from(value.as_u64()?).ok().filter(|&heads| hidden_size.is_multiple_of(heads))
        })?;
    let layers = settings.size("n_layer", 12, MOST_LAYERS)?;
    let end_tokens = settings.end_tokens(vocabulary, &[DEFAULT_BOUNDARY_TOKEN])?;
    let config = Config {
        vocabulary,
        hidden_size,
        layers,
        heads,
        kv_heads: heads,
        head_dim: hidden_size / heads,
        intermediate_size: settings.size("n_inner", 4 * hidden_size, 4 * MOST_CHANNELS)?,
        positions: settings.size("n_positions", 1024, MOST_ROWS)?,
        norm: NormKind::Layer,
        norm_epsilon: settings.epsilon("layer_norm_epsilon", 1e-5)?,
        activation: settings.activation("activation_function", "gelu_new")?,
        gated: false,
        rotary: None,
        attention_factor: 1.0,
        head_norms: false,
        sliding_windows: vec![None; layers],
        start_token: settings.start_token(vocabulary, &end_tokens)?,
        end_tokens,
        scale_by_head_dim: settings.flag("scale_attn_weights", true)?,
        scale_by_depth: settings.flag("scale_attn_by_inverse_layer_idx", false)?,
        classifier: Classifier::read(settings, vocabulary, None)?,
    };
    Ok((config, Box::new(Gpt2 { tied: settings.flag("tie_word_embeddings", true)? })))
}

impl Naming for Gpt2 {
    fn names(&self) -> Names {
        Names {
            prefix: "transformer.",
            blocks: "h.",
            depth: "n_layer",
            token_embedding: "wte.weight",
            position_embedding: Some(POSITION_EMBEDDING),
            tied: self.tied,
        }
    }

    fn shapes(&self, config: &Config) -> Shapes {
        let &Config { hidden_size, intermediate_size, positions, .. } = config;
        let mut shapes = vec![(POSITION_EMBEDDING.to_owned(), vec![positions, hidden_size])];
        let mut with_bias = |name: &str, shape: &[usize]| {
            shapes.push((format!("{name}.weight"), shape.to_vec()));
            shapes.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
        };
        for layer in 0..config.layers {
            with_bias(&format!("h.{layer}.ln_1"), &[hidden_size]);
            with_bias(&format!("h.{layer}.attn.c_attn"), &[hidden_size, 3 * hidden_size]);
            with_bias(&format!("h.{layer}.attn.c_proj"), &[hidden_size, hidden_size]);
            with_bias(&format!("h.{layer}.ln_2"), &[hidden_size]);
            with_bias(&format!("h.{layer}.mlp.c_fc"), &[hidden_size, intermediate_size]);
            with_bias(&format!("h.{layer}.mlp.c_proj"), &[intermediate_size, hidden_size]);
        }
        with_bias("ln_f", &[hidden_size]);
        shapes
    }

    /// The causal mask that older checkpoints store, and the second head of a `GPT2DoubleHeadsModel`.
    fn is_idle(&self, name: &str) -> bool {
        name.ends_with(".attn.bias")
            || name.ends_with(".attn.masked_bias")
            || name.starts_with("multiple_choice_head.")
    }

    fn layer(&self, config: &Config, tensors: &Tensors, index: usize) -> Layer {
        let &Config { hidden_size, intermediate_size, .. } = config;
        let linear = |name: &str, outputs: std::ops::Range<usize>| Linear {
            weight: tensors.columns(&format!("h.{index}.{name}.weight"), outputs.clone()),
            bias: tensors.vector(&format!("h.{index}.{name}.bias"))[outputs].to_vec(),
        };
        Layer {
            attention_norm: norm(tensors, &format!("h.{index}.ln_1")),
            query: linear("attn.c_attn", 0..hidden_size),
            key: linear("attn.c_attn", hidden_size..2 * hidden_size),
            value: linear("attn.c_attn", 2 * hidden_size..3 * hidden_size),
            query_norm: None,
            key_norm: None,
            output: linear("attn.c_proj", 0..hidden_size),
            mlp_norm: norm(tensors, &format!("h.{index}.ln_2")),
            gate: None,
            up: linear("mlp.c_fc", 0..intermediate_size),
            down: linear("mlp.c_proj", 0..hidden_size),
        }
    }

    fn final_norm(&self, tensors: &Tensors) -> Norm {
        norm(tensors, "ln_f")
    }
}

fn norm(tensors: &Tensors, name: &str) -> Norm {
    Norm { gain: tensors.vector(&format!("{name}.weight")), bias: tensors.vector(&format!("{name}.bias")) }
}
