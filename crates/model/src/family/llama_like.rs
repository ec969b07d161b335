//! The settings and tensors of Llama, which most later families have kept: RMS norms, rotary positions, grouped-query
//! attention and a gated MLP.

use super::{Adjustments, MOST_CHANNELS, MOST_LAYERS, MOST_ROWS, Names, Naming, rotary};
use crate::settings::Settings;
use crate::tensors::{Shapes, Tensors};
use crate::{Classifier, Config, Layer, Linear, ModelError, Norm, NormKind};

const MOST_HEADS: usize = 1 << 10;

/// What a family's configuration class in transformers gives to settings that `config.json` leaves out.
pub(super) struct Defaults {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    /// None for one for each attention head.
    pub num_key_value_heads: Option<usize>,
    /// None for `hidden_size / num_attention_heads`.
    pub head_dim: Option<usize>,
    pub hidden_act: &'static str,
    pub max_position_embeddings: usize,
    pub eos_token_id: &'static [u32],
    pub pad_token_id: Option<u32>,
}

impl Defaults {
    pub const LLAMA: Self = Self {
        vocab_size: 32_000,
        hidden_size: 4096,
        intermediate_size: 11_008,
        num_hidden_layers: 32,
        num_attention_heads: 32,
        num_key_value_heads: None,
        head_dim: None,
        hidden_act: "silu",
        max_position_embeddings: 2048,
        eos_token_id: &[2],
        pad_token_id: None,
    };
}

/// Reads the settings that these families share. The result has no head norms and no sliding windows.
pub(super) fn config(settings: &Settings, defaults: &Defaults) -> Result<Config, ModelError> {
    let vocabulary = settings.size("vocab_size", defaults.vocab_size, MOST_ROWS)?;
    let hidden_size = settings.size("hidden_size", defaults.hidden_size, MOST_CHANNELS)?;
    let layers = settings.size("num_hidden_layers", defaults.num_hidden_layers, MOST_LAYERS)?;
    let heads = settings.size("num_attention_heads", defaults.num_attention_heads, MOST_HEADS)?;
    // A null means one for each head, even where an absent field has another default.
    let kv_heads = defaults.num_key_value_heads.filter(|_| !settings.is_null("num_key_value_heads"));
    let divisor = format!("a divisor of num_attention_heads, which is {heads}");
    let kv_heads = settings.read("num_key_value_heads", kv_heads.unwrap_or(heads), &divisor, |value| {
        usize::try_from(value.as_u64()?).ok().filter(|&groups| heads.is_multiple_of(groups))
    })?;
    let head_dim = defaults.head_dim.unwrap_or(hidden_size / heads);
    let most = MOST_CHANNELS / heads;
    let head_dim =
        settings.read("head_dim", head_dim, &format!("an even number from 2 to {most}"), |value| {
            usize::try_from(value.as_u64()?)
                .ok()
                .filter(|size| (2..=most).contains(size) && size.is_multiple_of(2))
        })?;
    let positions = settings.size("max_position_embeddings", defaults.max_position_embeddings, MOST_ROWS)?;
    let end_tokens = settings.end_tokens(vocabulary, defaults.eos_token_id)?;
    let rotary = rotary::read(settings, head_dim, positions)?;

    Ok(Config {
        vocabulary,
        hidden_size,
        layers,
        heads,
        kv_heads,
        head_dim,
        intermediate_size: settings.size(
            "intermediate_size",
            defaults.intermediate_size,
            4 * MOST_CHANNELS,
        )?,
        positions,
        norm: NormKind::Rms,
        norm_epsilon: settings.epsilon("rms_norm_eps", 1e-6)?,
        activation: settings.activation("hidden_act", defaults.hidden_act)?,
        gated: true,
        rotary: Some(rotary.angles),
        attention_factor: rotary.attention_factor,
        head_norms: false,
        sliding_windows: vec![None; layers],
        start_token: settings.start_token(vocabulary, &end_tokens)?,
        end_tokens,
        scale_by_head_dim: true,
        scale_by_depth: false,
        classifier: Classifier::read(settings, vocabulary, defaults.pad_token_id)?,
    })
}

/// Llama's names for tensors, and which of the optional ones a checkpoint has.
pub(super) struct LlamaNaming {
    pub tied: bool,
    pub query_key_value_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    pub adjustments: Adjustments,
}

impl LlamaNaming {
    /// With no biases. `tied` is the family's default for `tie_word_embeddings`.
    pub fn read(settings: &Settings, tied: bool) -> Result<Self, ModelError> {
        let tied = settings.flag("tie_word_embeddings", tied)?;
        Ok(Self {
            tied,
            query_key_value_bias: false,
            output_bias: false,
            mlp_bias: false,
            adjustments: Adjustments::NONE,
        })
    }

    /// Gives all four matrices of attention a bias, if `attention_bias` says so.
    pub fn with_attention_bias(self, settings: &Settings) -> Result<Self, ModelError> {
        let biased = settings.flag("attention_bias", false)?;
        Ok(Self { query_key_value_bias: biased, output_bias: biased, ..self })
    }

    /// A block's matrices: name, stored shape `[outputs, inputs]`, and whether a bias goes with it.
    fn matrices(&self, config: &Config) -> [(&'static str, [usize; 2], bool); 7] {
        let &Config { hidden_size, intermediate_size, .. } = config;
        let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);
        [
            ("self_attn.q_proj", [queries, hidden_size], self.query_key_value_bias),
            ("self_attn.k_proj", [keys, hidden_size], self.query_key_value_bias),
            ("self_attn.v_proj", [keys, hidden_size], self.query_key_value_bias),
            ("self_attn.o_proj", [hidden_size, queries], self.output_bias),
            ("mlp.gate_proj", [intermediate_size, hidden_size], self.mlp_bias),
            ("mlp.up_proj", [intermediate_size, hidden_size], self.mlp_bias),
            ("mlp.down_proj", [hidden_size, intermediate_size], self.mlp_bias),
        ]
    }
}

impl Naming for LlamaNaming {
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

    fn adjustments(&self) -> Adjustments {
        self.adjustments
    }
}
