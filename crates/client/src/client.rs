//! The holder of the secret key.

use std::io::{self, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, SecretKey};
use hushloop_protocol::{Manifest, PROMPT_LEVEL, RequestWriter, Stamp, ids};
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

    /// Encrypts the ids of the private tokens and any sampling noise, and streams the request. `prompts` must have
    /// been checked against this client's manifest.
    pub fn write_request(
        &self,
        sink: impl Write,
        prompts: &Prompts,
        progress: &mut dyn FnMut(f64),
    ) -> io::Result<()> {
        let mut job = prompts.job(&self.stamp);
        job.memo = job.memo.is_some().then(|| self.seal(&prompts.notes, &job));
        let (public, slots) = (&self.stamp.public, self.stamp.public.preset.slots());
        let (mut done, all) = (0, job.request_sections().map(|(_, parts)| parts).sum::<usize>());
        let mut encrypt = |vector: Vec<f64>| {
            Vec::from_iter(vector.chunks(slots).map(|piece| {
                let ciphertext = self.secret.encrypt(piece, PROMPT_LEVEL);
                done += 1;
                progress(done as f64 / all as f64);
                ciphertext
            }))
        };
        let parts = |lanes: usize| (0..job.prompts()).step_by(lanes).map(move |first| first..first + lanes);
        let mut writer = RequestWriter::new(sink, &job)?;
        let ids = |number| ids::vector(&prompts.padded(number), prompts.numbered(number).private().len());
        for lanes in job.lane_choices() {
            let mut vector = Vec::new();
            for part in parts(lanes) {
                vector.extend(interleaved(part.map(ids).collect()));
                vector.resize(vector.len().next_multiple_of(job.id_packing(lanes).stride), 0.0);
            }
            writer.ids(&self.context, &[encrypt(vector), encrypt(prompts.history_vector())].concat())?;
        }
        let draws = |number| prompts.numbered(number).sampling().noise(job.new_tokens, public.vocabulary);
        for part in parts(job.lanes()) {
            let mut draws: Vec<_> = part.map(draws).collect();
            for _ in 0..job.noise_vectors() {
                writer.noise(
                    &self.context,
                    &encrypt(interleaved(draws.iter_mut().flat_map(Iterator::next).collect())),
                )?;
            }
        }
        writer.finish()
    }
}

fn interleaved(by_lane: Vec<Vec<f64>>) -> Vec<f64> {
    let lanes = by_lane.len();
    (0..by_lane[0].len() * lanes).map(|at| by_lane[at % lanes][at / lanes]).collect()
}
