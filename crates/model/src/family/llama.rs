//! Llama, and the families that differ from it only in biases, head norms and windows.

use super::{MOST_CHANNELS, MOST_LAYERS, MOST_ROWS, Names, Naming, Shapes, rotary};
use crate::settings::Settings;
use crate::tensors::Tensors;
use crate::{Config, Layer, Linear, ModelError, Norm, NormKind};

const MOST_HEADS: usize = 1 << 10;
const DEFAULT_WINDOW: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Variant {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

/// Which of the optional tensors a checkpoint has.
struct Llama {
    tied: bool,
    query_key_value_bias: bool,
    output_bias: bool,
    mlp_bias: bool,
}

pub(super) fn read(settings: &Settings, variant: Variant) -> Result<(Config, Box<dyn Naming>), ModelError> {
    let (vocabulary, hidden, positions, kv_heads, end_tokens): (_, _, _, _, &[u32]) = match variant {
        Variant::Llama => (32_000, 11_008, 2048, None, &[2]),
        Variant::Mistral => (32_000, 14_336, 131_072, Some(8), &[2]),
        Variant::Qwen2 | Variant::Qwen3 => (151_936, 22_016, 32_768, Some(32), &[]),
    };
    let vocabulary = settings.size("vocab_size", vocabulary, MOST_ROWS)?;
    let width = settings.size("hidden_size", 4096, MOST_CHANNELS)?;
    let layers = settings.size("num_hidden_layers", 32, MOST_LAYERS)?;
    let heads = settings.size("num_attention_heads", 32, MOST_HEADS)?;
    // A null means one for each head, even where an absent field has another default.
    let kv_heads = kv_heads.filter(|_| !settings.0.contains_key("num_key_value_heads")).unwrap_or(heads);
    let divisor = format!("a divisor of num_attention_heads, which is {heads}");
    let kv_heads = settings.read("num_key_value_heads", kv_heads, &divisor, |value| {
        usize::try_from(value.as_u64()?).ok().filter(|&groups| heads.is_multiple_of(groups))
    })?;
    let head_dim = if variant == Variant::Qwen3 { 128 } else { width / heads };
    let most = MOST_CHANNELS / heads;
    let head_dim =
        settings.read("head_dim", head_dim, &format!("an even number from 2 to {most}"), |value| {
            usize::try_from(value.as_u64()?)
                .ok()
                .filter(|size| (2..=most).contains(size) && size.is_multiple_of(2))
        })?;
    let positions = settings.size("max_position_embeddings", positions, MOST_ROWS)?;
    let end_tokens = settings.end_tokens(vocabulary, end_tokens)?;
    let rotary = rotary::read(settings, head_dim, positions)?;

    let config = Config {
        vocabulary,
        width,
        layers,
        heads,
        kv_heads,
        head_dim,
        hidden: settings.size("intermediate_size", hidden, 4 * MOST_CHANNELS)?,
        positions,
        norm: NormKind::Rms,
        norm_epsilon: settings.epsilon("rms_norm_eps", 1e-6)?,
        activation: settings.activation("hidden_act", "silu")?,
        gated: true,
        rotary: Some(rotary.angles),
        attention_factor: rotary.attention_factor,
        head_norms: variant == Variant::Qwen3,
        windows: windows(settings, variant, layers, positions)?,
        start_token: settings.start_token(vocabulary, &end_tokens)?,
        end_tokens,
        scale_by_width: true,
        scale_by_depth: false,
    };
    let attention_bias =
        matches!(variant, Variant::Llama | Variant::Qwen3) && settings.flag("attention_bias", false)?;
    let naming = Llama {
        tied: settings.flag("tie_word_embeddings", false)?,
        query_key_value_bias: attention_bias || variant == Variant::Qwen2,
        output_bias: attention_bias,
        mlp_bias: variant == Variant::Llama && settings.flag("mlp_bias", false)?,
    };
    Ok((config, Box::new(naming)))
}

/// Each layer's sliding window. One that spans every position is none.
fn windows(
    settings: &Settings,
    variant: Variant,
    layers: usize,
    positions: usize,
) -> Result<Vec<Option<usize>>, ModelError> {
    let (enabled, first_sliding) = match variant {
        Variant::Llama => {
            let expected = "null, since a llama model has no window";
            settings.read("sliding_window", positions, expected, |v| {
                v.as_u64().filter(|&w| w >= positions as u64)
            })?;
            (false, 0)
        }
        Variant::Mistral => (true, 0),
        Variant::Qwen2 | Variant::Qwen3 => (
            settings.flag("use_sliding_window", false)?,
            settings.read("max_window_layers", 28, "a whole number", |value| value.as_u64())?,
        ),
    };
    let is_null = settings.0.get("sliding_window").is_some_and(|value| value.is_null());
    let window = if enabled && !is_null {
        Some(settings.size("sliding_window", DEFAULT_WINDOW, u32::MAX as usize)?)
    } else {
        None
    };
    let kind = |layer| {
        if window.is_some() && layer >= first_sliding { "sliding_attention" } else { "full_attention" }
    };
    let default: Vec<_> = (0..layers as u64).map(kind).collect();
    let expected =
        format!("{layers} times full_attention or, with a sliding_window in use, sliding_attention");
    settings.read("layer_types", default, &expected, |value| {
        let kinds = value.as_array().filter(|kinds| kinds.len() == layers)?.iter();
        kinds
            .map(|kind| match kind.as_str()? {
                "full_attention" => Some(None),
                "sliding_attention" => Some(Some(window?).filter(|&window| window < positions)),
                _ => None,
            })
            .collect()
    })
}

impl Llama {
    /// A block's matrices: name, stored shape `[outputs, inputs]`, and whether a bias goes with it.
    fn matrices(&self, config: &Config) -> [(&'static str, [usize; 2], bool); 7] {
        let &Config { width, hidden, .. } = config;
        let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);
        [
            ("self_attn.q_proj", [queries, width], self.query_key_value_bias),
            ("self_attn.k_proj", [keys, width], self.query_key_value_bias),
            ("self_attn.v_proj", [keys, width], self.query_key_value_bias),
            ("self_attn.o_proj", [width, queries], self.output_bias),
            ("mlp.gate_proj", [hidden, width], self.mlp_bias),
            ("mlp.up_proj", [hidden, width], self.mlp_bias),
            ("mlp.down_proj", [width, hidden], self.mlp_bias),
        ]
    }
}

impl Naming for Llama {
    fn names(&self) -> Names {
        Names {
            prefix: "model.",
            blocks: "layers.",
            depth: "num_hidden_layers",
            token_embedding: "embed_tokens.weight",
            position_embedding: None,
            tied: self.tied,
        }
    }

    fn shapes(&self, config: &Config) -> Shapes {
        let mut block = Vec::new();
        for (name, shape, biased) in self.matrices(config) {
            block.push((format!("{name}.weight"), shape.to_vec()));
            block.extend(biased.then(|| (format!("{name}.bias"), vec![shape[0]])));
        }
        let gain = |name, length| (format!("{name}.weight"), vec![length]);
        block.extend(
            ["input_layernorm", "post_attention_layernorm"].map(|name| gain(name, config.hidden_size)),
        );
        if config.head_norms {
            block.extend(["self_attn.q_norm", "self_attn.k_norm"].map(|name| gain(name, config.head_dim)));
        }
        let in_layer =
            |layer| block.iter().map(move |(name, shape)| (format!("layers.{layer}.{name}"), shape.clone()));
        (0..config.layers).flat_map(in_layer).chain([gain("norm", config.hidden_size)]).collect()
    }

    /// Older checkpoints store the rotary frequencies, which transformers recomputes too.
    fn is_idle(&self, name: &str) -> bool {
        name.ends_with("rotary_emb.inv_freq")
    }

    fn layer(&self, config: &Config, tensors: &Tensors, index: usize) -> Layer {
        let vector = |name: &str, part: &str| tensors.vector(&format!("layers.{index}.{name}.{part}"));
        let [query, key, value, output, gate, up, down] =
            self.matrices(config).map(|(name, [outputs, _], biased)| Linear {
                weight: tensors.transposed(&format!("layers.{index}.{name}.weight")),
                bias: if biased { vector(name, "bias") } else { vec![0.0; outputs] },
            });
        Layer {
            attention_norm: Norm::unbiased(vector("input_layernorm", "weight")),
            query,
            key,
            value,
            query_norm: config.head_norms.then(|| vector("self_attn.q_norm", "weight")),
            key_norm: config.head_norms.then(|| vector("self_attn.k_norm", "weight")),
            output,
            mlp_norm: Norm::unbiased(vector("post_attention_layernorm", "weight")),
            gate: Some(gate),
            up,
            down,
        }
    }

    fn final_norm(&self, tensors: &Tensors) -> Norm {
        Norm::unbiased(tensors.vector("norm.weight"))
    }
}
