//! The text around a prompt, and which of its tokens the server may read.

use hushloop_protocol::ManifestHeader;
use hushloop_text::{Message, Rendered, Tokenizer, Variables};

use crate::ClientError;

/// The prompt that a template gets when only the text before it matters.
const ANY_PROMPT: &str = "Hello";

/// How a prompt becomes the model's input. The default gives the ids that transformers gives.
#[derive(Clone, Default)]
pub struct Wording<'a> {
    /// Leaves out the manifest's chat template.
    pub untemplated: bool,
    /// Opens with the model's start token even if its tokenizer adds none.
    pub start_token: bool,
    /// The system text. An empty one is none.
    pub system: &'a str,
    /// Whether the server reads the system text.
    pub public_system: bool,
    /// For the chat template.
    pub variables: Variables,
}

impl Wording<'_> {
    /// The ids that the server reads in the clear, whatever the prompt and a private system text are.
    pub fn public_prefix(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
    ) -> Result<Vec<u32>, ClientError> {
        Ok(match self.render(manifest, ANY_PROMPT)? {
            Some(text) => [self.before(&text, tokenizer, manifest), text.public_ids(tokenizer)?].concat(),
            None if self.public_system => self.opening(tokenizer, manifest)?,
            None => self.start(tokenizer, manifest),
        })
    }

    /// The ids of all that comes before a prompt, private or not.
    pub fn opening(&self, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Result<Vec<u32>, ClientError> {
        Ok(match self.render(manifest, ANY_PROMPT)? {
            Some(text) => [self.before(&text, tokenizer, manifest), text.opening_ids(tokenizer)?].concat(),
            None => [self.start(tokenizer, manifest), tokenizer.encode(self.system)?].concat(),
        })
    }

    /// The [public prefix](Self::public_prefix), and the ids that are encrypted.
    pub(crate) fn ids(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        prompt: &str,
    ) -> Result<(Vec<u32>, Vec<u32>), ClientError> {
        if prompt.is_empty() {
            return Err(ClientError::EmptyPrompt);
        }
        if let Some(text) = self.render(manifest, prompt)? {
            let (public, private) = text.ids(tokenizer)?;
            return Ok(([self.before(&text, tokenizer, manifest), public].concat(), private));
        }
        let (mut public, mut private) = (self.start(tokenizer, manifest), Vec::new());
        if self.public_system { &mut public } else { &mut private }.extend(tokenizer.encode(self.system)?);
        match tokenizer.encode(prompt)? {
            own if own.is_empty() => Err(ClientError::EmptyPrompt),
            own => Ok((public, [&private, &own, tokenizer.added_after()].concat())),
        }
    }

    /// What opens a text that has no template.
    fn start(&self, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Vec<u32> {
        match tokenizer.added_before() {
            [] if self.start_token || manifest.start_token => manifest.prefix.clone(),
            added => added.to_vec(),
        }
    }

    /// A template writes its own start token. Only one that opens with the prompt can be given one.
    fn before(&self, text: &Rendered, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Vec<u32> {
        let is_wanted = (self.start_token || manifest.start_token) && text.opens_with_last_message();
        if is_wanted { self.start(tokenizer, manifest) } else { Vec::new() }
    }

    /// The chat template's text, if one applies.
    fn render(&self, manifest: &ManifestHeader, prompt: &str) -> Result<Option<Rendered>, ClientError> {
        let system = Message { role: "system", content: self.system, is_private: !self.public_system };
        let (system, prompt) = ((!self.system.is_empty()).then_some(system), Message::user(prompt));
        let offered = if self.untemplated { (&None, &None) } else { (&manifest.template, &manifest.chat) };
        match offered {
            (Some(template), _) => Ok(Some(
                template.apply(&Vec::from_iter(system.into_iter().chain([prompt])), &self.variables)?,
            )),
            (None, Some(_)) if !self.variables.is_empty() => Err(ClientError::FixedChat),
            (None, Some(chat)) => Ok(Some(chat.apply(system, prompt)?)),
            (None, None) if !self.variables.is_empty() => Err(ClientError::NoTemplate),
            (None, None) => Ok(None),
        }
    }
}
