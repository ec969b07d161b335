//! The holder of the secret key.

use std::io::{self, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{Manifest, PROMPT_LEVEL, RequestWriter, Stamp};
use hushloop_text::{TextError, Tokenizer};

use crate::core_dumps::NoCoreDumps;
use crate::secret::{Secret, write_keys};
use crate::{ClientError, Prompts};

/// A secret key and the manifest that it was made for.
pub struct Client {
    pub(crate) manifest: Manifest,
    pub(crate) tokenizer: Tokenizer,
    pub(crate) stamp: Stamp,
    pub(crate) context: Arc<Context>,
    pub(crate) secret: SecretKey,
    /// It comes last, so that it outlasts the secret.
    _guard: NoCoreDumps,
}

impl Client {
    /// Draws a new secret key, in memory only.
    pub fn generate(manifest: Manifest) -> Result<Self, ClientError> {
        Self::new(Secret::generate(manifest.header.public.clone()), manifest)
    }

    pub(crate) fn new(secret: Secret, manifest: Manifest) -> Result<Self, ClientError> {
        let tokenizer = Self::tokenizer_of(&manifest)?;
        let Secret { stamp, context, key, guard } = secret;
        Ok(Self { manifest, tokenizer, stamp, context, secret: key, _guard: guard })
    }

    /// A manifest's tokenizer, within the limits for one that a server wrote.
    pub fn tokenizer_of(manifest: &Manifest) -> Result<Tokenizer, ClientError> {
        Tokenizer::from_manifest(&manifest.tokenizer_json).map_err(|error| match error {
            TextError::Refused(_) => error.into(),
            _ => ClientError::Tokenizer(error),
        })
    }

    /// Fails if no prompt could be encrypted, because the manifest's tokenizer is refused.
    pub fn require_encoder(&self) -> Result<(), ClientError> {
        Ok(self.tokenizer.require_encoder()?)
    }

    /// The manifest that the key was made for.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The id and the public parameters of this key set.
    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// Makes the next requests for a server that now offers `context` positions, and asks for the start token or not.
    /// Keys serve either way.
    pub fn follow_offer(&mut self, context: usize, start_token: bool) {
        self.stamp.public.context = context;
        self.manifest.header.public.context = context;
        self.manifest.header.start_token = start_token;
    }

    /// The manifest's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The size of the evaluation keys, without their framing.
    pub fn evaluation_key_bytes(&self) -> u64 {
        self.stamp.public.key_bytes(&self.context)
    }

    /// Generates the evaluation keys and streams their file.
    pub fn write_evaluation_keys(&self, sink: impl Write, progress: &mut dyn FnMut(f64)) -> io::Result<()> {
        write_keys(sink, &self.stamp, &self.secret, progress)
    }

    /// Encrypts each private token as a one-hot vector and streams the request. `prompts` must have
    /// been checked against this client's manifest.
    pub fn write_request(
        &self,
        sink: impl Write,
        prompts: &Prompts,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<()> {
        let job = prompts.job(&self.stamp);
        let slots = self.stamp.public.preset.slots();
        let encrypt = |vector: &[f64]| {
            vector.chunks(slots).map(|part| self.secret.encrypt(part, PROMPT_LEVEL)).collect::<Vec<_>>()
        };
        let (vocabulary, vectors) =
            (self.stamp.public.vocabulary, (job.prompt_tokens + job.noise_vectors()) as f64);
        let mut writer = RequestWriter::new(sink, &job)?;
        let lanes = job.lanes();
        let tokens: Vec<Vec<u32>> = (0..lanes).map(|lane| prompts.padded(lane)).collect();
        for position in 0..job.prompt_tokens {
            let mut one_hots = vec![0.0; vocabulary * lanes];
            (0..lanes).for_each(|lane| one_hots[tokens[lane][position] as usize * lanes + lane] = 1.0);
            writer.token(&self.context, &encrypt(&one_hots))?;
            progress((position + 1) as f64 / vectors);
        }
        let draws = |lane| prompts.in_lane(lane).sampling().noise(job.new_tokens, vocabulary);
        let mut draws: Vec<_> = (0..lanes).map(draws).collect();
        for done in (job.prompt_tokens + 1..).take(job.noise_vectors()) {
            let by_lane: Vec<Vec<f64>> = draws.iter_mut().flat_map(Iterator::next).collect();
            let noise: Vec<f64> = (0..vocabulary * lanes).map(|at| by_lane[at % lanes][at / lanes]).collect();
            writer.noise(&self.context, &encrypt(&noise))?;
            progress(done as f64 / vectors);
        }
        writer.finish()
    }
}
