//! The holder of the secret key.

use std::io::{self, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{Hex, Job, Manifest, PROMPT_LEVEL, RequestWriter, Stamp, write_evaluation_keys};
use hushloop_text::Tokenizer;

use crate::{ClientError, Prompt};

/// A secret key and the manifest that it was made for.
pub struct Client {
    pub(crate) manifest: Manifest,
    pub(crate) tokenizer: Tokenizer,
    pub(crate) stamp: Stamp,
    pub(crate) context: Arc<Context>,
    pub(crate) secret: SecretKey,
}

impl Client {
    /// Draws a new secret key, in memory only.
    pub fn generate(manifest: Manifest) -> Result<Self, ClientError> {
        let tokenizer = Tokenizer::from_json(&manifest.tokenizer_json).map_err(ClientError::Tokenizer)?;
        let stamp = Stamp { key_id: Hex(rand::random()), terms: manifest.header.terms.clone() };
        let context = Context::new(stamp.terms.preset);
        let secret = SecretKey::generate(&context);
        Ok(Self { manifest, tokenizer, stamp, context, secret })
    }

    /// The manifest that the key was made for.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The mark of this key set.
    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// The manifest's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The size of the evaluation keys, without their framing.
    pub fn evaluation_key_bytes(&self) -> u64 {
        self.context.evaluation_key_bytes()
    }

    /// Generates the evaluation keys and streams their file.
    pub fn write_evaluation_keys(&self, sink: impl Write, progress: &mut dyn FnMut(f64)) -> io::Result<()> {
        write_evaluation_keys(sink, &self.stamp, &self.context, |section| {
            self.secret.write_evaluation_keys(section, progress)
        })
    }

    /// Encrypts each private token as a one-hot vector and streams the request. `prompt` must have
    /// been checked against this client's manifest.
    pub fn write_request(
        &self,
        sink: impl Write,
        prompt: &Prompt,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<()> {
        let job = Job {
            stamp: self.stamp.clone(),
            prefix: prompt.prefix().to_vec(),
            prompt_tokens: prompt.private().len(),
            new_tokens: prompt.new_tokens(),
            temperature: prompt.sampling().temperature(),
        };
        let slots = self.stamp.terms.preset.slots();
        let encrypt = |vector: &[f64]| {
            vector.chunks(slots).map(|part| self.secret.encrypt(part, PROMPT_LEVEL)).collect::<Vec<_>>()
        };
        let (vocabulary, vectors) =
            (self.stamp.terms.vocabulary, (job.prompt_tokens + job.noise_vectors()) as f64);
        let mut writer = RequestWriter::new(sink, &job)?;
        for (done, &id) in (1..).zip(prompt.private()) {
            let mut one_hot = vec![0.0; vocabulary];
            one_hot[id as usize] = 1.0;
            writer.token(&self.context, &encrypt(&one_hot))?;
            progress(f64::from(done) / vectors);
        }
        for (done, noise) in
            (job.prompt_tokens + 1..).zip(prompt.sampling().noise(job.new_tokens, vocabulary))
        {
            writer.noise(&self.context, &encrypt(&noise))?;
            progress(done as f64 / vectors);
        }
        writer.finish()
    }
}
