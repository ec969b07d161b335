//! A checked checkpoint.

use std::fmt;

use hushloop_text::Tokenizer;
use serde_json::{Map, Value};

use crate::config::Settings;
use crate::source::{CONFIG, Source, TOKENIZER};
use crate::tensors::Tensors;
use crate::{Activation, Config, Hub, Layer, Matrix, ModelError, Norm, gpt2};

/// A model whose every tensor is present, well shaped and finite.
///
/// The weights stay mapped from their files. Each accessor returns a fresh single-precision copy.
pub struct Model {
    name: String,
    config: Config,
    digest: [u8; 32],
    tokenizer: Tokenizer,
    tokenizer_json: String,
    tensors: Tensors,
    ends: gpt2::Ends,
}

impl Model {
    /// Loads a folder or a Hugging Face id, or the bundled model for `None`.
    ///
    /// `progress` is called only while weights are being downloaded, with the share that is done.
    pub fn load(spec: Option<&str>, progress: &dyn Fn(f64)) -> Result<Self, ModelError> {
        Self::load_with(spec, &Hub::from_env(), progress)
    }

    /// Like [`load`](Self::load), with hub settings that do not come from the environment.
    pub fn load_with(spec: Option<&str>, hub: &Hub, progress: &dyn Fn(f64)) -> Result<Self, ModelError> {
        let source = Source::find(spec, hub)?;

        // The small files come first, so that a model that cannot run costs no long download.
        let settings = Settings(source.open(CONFIG, &|_| {})?.json()?);
        let config = gpt2::config(&settings)?;
        let tokenizer_file = source.open(TOKENIZER, &|_| {})?;
        let tokenizer_json = canonical(tokenizer_file.json()?);
        let tokenizer = Tokenizer::from_json(&tokenizer_json)?;
        if tokenizer.id_limit() > config.vocabulary {
            let highest = tokenizer.id_limit() - 1;
            return Err(ModelError::TokenizerTooLarge { highest, vocabulary: config.vocabulary });
        }

        let tensors = Tensors::new(source.weights(progress)?, gpt2::short_name)?;
        let ends = gpt2::Ends::find(&settings, &tensors)?;
        gpt2::check_depth(&config, &tensors)?;
        let weights = tensors.check(&gpt2::shapes(&config, &ends))?;
        let digest = digest(&config, &tokenizer_json, &weights);
        Ok(Self { name: source.name(), config, digest, tokenizer, tokenizer_json, tensors, ends })
    }

    /// The Hugging Face id, the folder's own name without its path, or `bundled`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A hash of the weights' values, the settings and the tokenizer.
    ///
    /// It does not depend on the model's place or name, on sharding, on the type that holds the values, or
    /// on how its JSON files are laid out.
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The content of `tokenizer.json`, without spacing and with sorted keys.
    pub fn tokenizer_json(&self) -> &str {
        &self.tokenizer_json
    }

    /// The shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The weights of block `index`, which must be below `config().layers`.
    pub fn layer(&self, index: usize) -> Layer {
        assert!(index < self.config.layers, "layer {index} is beyond the model");
        gpt2::layer(&self.config, &self.tensors, index)
    }

    /// The norm before the head.
    pub fn final_norm(&self) -> Norm {
        gpt2::final_norm(&self.tensors)
    }

    /// Each token's vector: `[vocabulary, width]`.
    pub fn token_embedding(&self) -> Matrix {
        self.tensors.columns(self.ends.embedding, 0..self.config.width)
    }

    /// The vectors whose products with the final state are the logits: `[vocabulary, width]`.
    pub fn head(&self) -> Matrix {
        self.tensors.columns(self.ends.head, 0..self.config.width)
    }

    /// The vector that is added at `position`, which must be below `config().positions`.
    pub fn position_embedding(&self, position: usize) -> Vec<f32> {
        self.tensors.row(gpt2::POSITION_EMBEDDING, position)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("name", &self.name)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

/// The one spelling of a JSON object, whichever editor or checkout last wrote its file.
fn canonical(object: Map<String, Value>) -> String {
    let mut value = Value::Object(object);
    value.sort_all_objects();
    value.to_string()
}

/// Stored keys and requests carry this value, so its recipe must not change for a model that already loads.
fn digest(config: &Config, tokenizer_json: &str, weights: &blake3::Hash) -> [u8; 32] {
    // Naming every field makes a new one a compile error here.
    let &Config {
        vocabulary,
        width,
        layers,
        heads,
        head_width,
        hidden,
        positions,
        norm_epsilon,
        activation,
        start_token,
        ref end_tokens,
        scale_by_width,
        scale_by_depth,
    } = config;
    let activation = match activation {
        Activation::Gelu => 0,
        Activation::GeluTanh => 1,
    };
    let sizes = [vocabulary, width, layers, heads, head_width, hidden, positions].map(|size| size as u32);
    let settings =
        [norm_epsilon.to_bits(), activation, scale_by_width.into(), scale_by_depth.into(), start_token];

    let mut hasher = blake3::Hasher::new_derive_key("hushloop model digest 1");
    hasher.update(weights.as_bytes());
    hasher.update(blake3::hash(tokenizer_json.as_bytes()).as_bytes());
    for word in sizes.iter().chain(&settings).chain(end_tokens) {
        hasher.update(&word.to_le_bytes());
    }
    hasher.finalize().into()
}
