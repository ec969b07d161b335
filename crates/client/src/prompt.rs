//! From a prompt's text to its token ids.

use hushloop_protocol::ManifestHeader;
use hushloop_text::Tokenizer;

use crate::{AsInput, ClientError, Sampling, Wording};

/// The tokens of a job that fits what a manifest offers.
pub struct Prompt {
    prefix: Vec<u32>,
    private: Vec<u32>,
    new_tokens: usize,
    sampling: Sampling,
    pub(crate) is_templated: bool,
}

impl Prompt {
    /// Tokenises the private `input` and what `wording` puts around it, and checks that they and `new_tokens` fit.
    pub fn new(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        wording: &Wording,
        input: &(impl AsInput + ?Sized),
        new_tokens: usize,
    ) -> Result<Self, ClientError> {
        if new_tokens == 0 {
            return Err(ClientError::NoTokens);
        }
        let (prefix, private) = wording.ids(tokenizer, manifest, &input.as_input())?;
        if private.is_empty() {
            return Err(ClientError::EmptyPrompt);
        }
        if !manifest.public.has_ids(&prefix) || !manifest.public.has_ids(&private) {
            return Err(ClientError::UnknownToken);
        }
        let context = manifest.public.context;
        if wording.after.is_none() && (prefix.len() + private.len()).saturating_add(new_tokens) > context {
            return Err(ClientError::TooLong {
                prefix: prefix.len(),
                prompt: private.len(),
                new: new_tokens,
                context,
            });
        }
        Ok(Self {
            prefix,
            private,
            new_tokens,
            sampling: Sampling::default(),
            is_templated: wording.is_templated(manifest),
        })
    }

    /// The same job, with its tokens drawn by `sampling`.
    pub fn sampled(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// Encrypts all but the first `length` tokens of its prefix too.
    pub(crate) fn shorten_prefix(&mut self, length: usize) {
        self.private.splice(..0, self.prefix.drain(length..));
    }

    /// Puts `tokens` before its own.
    pub(crate) fn open_with(&mut self, tokens: &[u32]) {
        self.private.splice(..0, tokens.iter().copied());
    }

    /// How its tokens are drawn.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// The tokens that the server reads in the clear.
    pub fn prefix(&self) -> &[u32] {
        &self.prefix
    }

    /// The tokens that are encrypted.
    pub fn private(&self) -> &[u32] {
        &self.private
    }

    /// The number of tokens to generate.
    pub fn new_tokens(&self) -> usize {
        self.new_tokens
    }

    /// The prefix, then the private tokens.
    pub fn ids(&self) -> Vec<u32> {
        [self.prefix(), self.private()].concat()
    }
}
