//! A checked checkpoint, or random weights in a known shape.

use std::fmt;
use std::sync::OnceLock;

use hushloop_text::{Message, Rendered, Template, Tokenizer, Variables};

use crate::chat::Chat;
use crate::checkpoint::Checkpoint;
use crate::file_names::CONFIG;
use crate::random::{self, Random};
use crate::settings::Settings;
use crate::source::{Origin, RANDOM};
use crate::text::TextFiles;
use crate::weights::Weights;
use crate::{Activation, Classifier, Config, Hub, Layer, Matrix, ModelError, Norm, NormKind, family};

const GENERATION_CONFIG: &str = "generation_config.json";

/// A model whose every tensor is present, well shaped and finite.
///
/// The weights stay mapped from their files, or are not made until they are asked for. Each accessor returns
/// a fresh single-precision copy.
pub struct Model {
    name: String,
    config: Config,
    digest: [u8; 32],
    /// The tokenizer and its JSON. A random model makes them on first use.
    text: OnceLock<(Tokenizer, String)>,
    chat: Chat,
    weights: Box<dyn Weights>,
}

impl Model {
    /// Loads a folder, a Hugging Face id or `random:SHAPE`, or the bundled model for `None`.
    ///
    /// `progress` is called only while weights are being downloaded, with the share that is done.
    pub fn load(spec: Option<&str>, progress: &dyn Fn(f64)) -> Result<Self, ModelError> {
        Self::load_with(spec, &Hub::from_env(), progress)
    }

    /// Like [`load`](Self::load), with hub settings that do not come from the environment.
    pub fn load_with(spec: Option<&str>, hub: &Hub, progress: &dyn Fn(f64)) -> Result<Self, ModelError> {
        let source = match Origin::find(spec, hub)? {
            Origin::Random(shape) => return Self::random(shape),
            Origin::Files(source) => source,
        };

        // The small files come first, so that a model that cannot run costs no long download.
        let settings = Settings(source.open(CONFIG, &|_| {})?.json()?);
        let (mut config, naming) = family::read(&settings)?;
        let mut listed = Vec::new();
        if let Some(file) = source.optional(GENERATION_CONFIG)? {
            listed = (Settings(file.json()?).end_tokens(config.vocabulary, &[]))
                .map_err(|_| ModelError::damaged(file.name(), "eos_token_id is not a token id"))?;
        }
        // The digest, which stored keys carry, covers the end tokens of both files.
        for &token in &listed {
            if !config.end_tokens.contains(&token) {
                config.end_tokens.push(token);
            }
        }
        let TextFiles { stored_tokenizer, tokenizer: tokenizer_json, chat } =
            TextFiles::read(&source, &settings)?;
        let tokenizer = (Tokenizer::from_json(&tokenizer_json)?.within(config.vocabulary))
            .map_err(|highest| ModelError::TokenizerTooLarge { highest, vocabulary: config.vocabulary })?;

        let (checkpoint, hash) = Checkpoint::new(&config, naming, source.weights(progress)?)?;
        let digest = digest(&config, &stored_tokenizer, &hash);
        // As in transformers, those of the generation settings replace the others, which may be stale.
        config.end_tokens.retain(|token| listed.is_empty() || listed.contains(token));
        let text = OnceLock::from((tokenizer, tokenizer_json));
        Ok(Self { name: source.name(), config, digest, text, chat, weights: Box::new(checkpoint) })
    }

    fn random(shape: &str) -> Result<Self, ModelError> {
        let config = Config::shape(shape)?;
        let digest = digest(&config, "", &blake3::hash(random::RECIPE.as_bytes()));
        Ok(Self {
            name: format!("{RANDOM}{shape}"),
            config,
            digest,
            text: OnceLock::new(),
            chat: Chat::None,
            weights: Box::new(Random),
        })
    }

    fn text(&self) -> &(Tokenizer, String) {
        self.text.get_or_init(|| {
            let json = random::tokenizer_json(&self.config);
            (Tokenizer::from_json(&json).expect("a random model's tokenizer is well formed"), json)
        })
    }

    /// The Hugging Face id, the folder's own name without its path, `random:SHAPE`, or `bundled`.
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
        &self.text().0
    }

    /// The content of `tokenizer.json` as transformers completes it, without spacing and with sorted keys.
    pub fn tokenizer_json(&self) -> &str {
        &self.text().1
    }

    /// The model's chat template, if it has one. It has not been run. A classifier has none.
    pub fn template(&self) -> Result<Option<&Template>, ModelError> {
        Ok(self.chat.template()?)
    }

    /// What the template writes for one prompt, with no system text and no variables.
    fn turn(&self) -> Result<Option<Rendered>, ModelError> {
        let apply = |template: &Template| template.apply(&[Message::user("Hello")], &Variables::default());
        Ok(self.template()?.map(apply).transpose()?)
    }

    /// The tokens after which a text is scored: all of the chat template's before a prompt, or else the start token.
    pub fn public_prefix(&self) -> Result<Vec<u32>, ModelError> {
        let opening = self.turn()?.map(|turn| turn.opening_ids(self.tokenizer())).transpose()?;
        let choices = [opening.unwrap_or_default(), self.tokenizer().added_before().to_vec()];
        Ok(choices.into_iter().find(|ids| !ids.is_empty()).unwrap_or(vec![self.config.start_token]))
    }

    /// The tokens that the chat template writes after a prompt. Empty if there is no template that can be used.
    pub fn chat_tail(&self) -> Vec<u32> {
        self.turn().ok().flatten().and_then(|turn| turn.tail_ids(self.tokenizer()).ok()).unwrap_or_default()
    }

    /// The shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The weights of block `index`, which must be below `config().layers`.
    pub fn layer(&self, index: usize) -> Layer {
        assert!(index < self.config.layers, "layer {index} is beyond the model");
        self.weights.layer(&self.config, index)
    }

    /// The norm before the head.
    pub fn final_norm(&self) -> Norm {
        self.weights.final_norm(&self.config)
    }

    /// Each token's vector: `[vocabulary, hidden_size]`.
    pub fn token_embedding(&self) -> Matrix {
        let &Config { vocabulary, hidden_size, .. } = &self.config;
        let mut matrix = Matrix::zeros(vocabulary, hidden_size);
        (0..vocabulary).for_each(|token| matrix.row_mut(token).copy_from_slice(&self.token_vector(token)));
        matrix
    }

    /// One row of [`token_embedding`](Self::token_embedding).
    pub fn token_vector(&self, token: usize) -> Vec<f32> {
        assert!(token < self.config.vocabulary, "a token is beyond the vocabulary");
        self.weights.token_vector(&self.config, token)
    }

    /// The vectors whose products with the final state are the logits: `[vocabulary, hidden_size]`.
    ///
    /// A classifier has no such head, and gives its stored token embedding, so that text can still be sampled.
    pub fn head(&self) -> Matrix {
        self.weights.head(&self.config)
    }

    /// A classifier's vectors whose products with the final state, after the final norm, are the labels' logits:
    /// `[labels, hidden_size]`. There is no bias.
    pub fn classifier_head(&self) -> Option<Matrix> {
        self.weights.classifier_head(&self.config)
    }

    /// The vector that is added at `position`, which must be below `config().positions`: zeros if positions
    /// are rotary.
    pub fn position_embedding(&self, position: usize) -> Vec<f32> {
        self.weights.position_vector(&self.config, position)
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

/// Stored keys and requests carry this value, so its recipe must not change for a model that already loads.
fn digest(config: &Config, tokenizer_json: &str, weights: &blake3::Hash) -> [u8; 32] {
    // Naming every field makes a new one a compile error here.
    let &Config {
        vocabulary,
        hidden_size,
        layers,
        heads,
        head_dim,
        intermediate_size,
        positions,
        norm_epsilon,
        activation,
        start_token,
        ref end_tokens,
        scale_by_head_dim,
        scale_by_depth,
        kv_heads,
        norm,
        gated,
        ref rotary,
        head_norms,
        ref sliding_windows,
        attention_factor,
        ref classifier,
    } = config;
    let activation = match activation {
        Activation::Gelu => 0,
        Activation::GeluTanh => 1,
        Activation::Silu => 2,
    };
    let sizes = [vocabulary, hidden_size, layers, heads, head_dim, intermediate_size, positions]
        .map(|size| size as u32);
    let settings =
        [norm_epsilon.to_bits(), activation, scale_by_head_dim.into(), scale_by_depth.into(), start_token];

    let mut hasher = blake3::Hasher::new_derive_key("hushloop model digest 1");
    hasher.update(weights.as_bytes());
    hasher.update(blake3::hash(tokenizer_json.as_bytes()).as_bytes());
    for word in sizes.iter().chain(&settings).chain(end_tokens) {
        hasher.update(&word.to_le_bytes());
    }
    // What GPT-2 lacks is hashed only where it is used. Angles are rounded, since libraries differ in the last
    // bit of a power.
    let extras = [heads - kv_heads, (norm == NormKind::Rms).into(), gated.into(), head_norms.into()];
    let extras = extras.into_iter().chain(sliding_windows.iter().map(|window| window.unwrap_or(0)));
    let angles = rotary.iter().flatten().map(|&angle| (angle as f32).to_bits());
    let factor = (attention_factor != 1.0).then_some(attention_factor.to_bits());
    let extras: Vec<u32> = extras.map(|size| size as u32).chain(angles).chain(factor).collect();
    if extras.iter().any(|&word| word != 0) {
        for word in [u32::MAX].iter().chain(&extras) {
            hasher.update(&word.to_le_bytes());
        }
    }
    let digest = hasher.finalize();
    classifier.as_ref().map_or(digest, |classifier| with_classifier(digest, classifier)).into()
}

/// Extends a digest by a classifier's settings. Its head is among the weights.
fn with_classifier(digest: blake3::Hash, classifier: &Classifier) -> blake3::Hash {
    let Classifier { labels, is_multi_label, pad_token } = classifier;
    let mut hasher = blake3::Hasher::new_keyed(digest.as_bytes());
    hasher.update(&[u8::from(*is_multi_label)]).update(&pad_token.unwrap_or(u32::MAX).to_le_bytes());
    for label in labels {
        hasher.update(&(label.len() as u64).to_le_bytes()).update(label.as_bytes());
    }
    hasher.finalize()
}
