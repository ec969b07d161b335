//! The text around a prompt, and which of its tokens the server may read.

use hushloop_protocol::ManifestHeader;
use hushloop_text::{Message, Rendered, Tokenizer, Variables};

use crate::{ClientError, History, Input, Role};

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
    /// The text with which the answer starts.
    pub answer_prefix: &'a str,
    /// For a follow-up, the conversation so far.
    pub after: Option<&'a History>,
}

impl Wording<'_> {
    /// The ids that the server reads in the clear, whatever the prompt and a private system text are.
    pub fn public_prefix(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
    ) -> Result<Vec<u32>, ClientError> {
        Ok(match self.render(manifest, &[Message::user(ANY_PROMPT)])? {
            Some(text) => [self.before(&text, tokenizer, manifest), text.public_ids(tokenizer)?].concat(),
            None if self.public_system => self.opening(tokenizer, manifest)?,
            None => self.start(tokenizer, manifest),
        })
    }

    /// The ids of all that comes before a prompt, private or not.
    pub fn opening(&self, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Result<Vec<u32>, ClientError> {
        Ok(match self.render(manifest, &[Message::user(ANY_PROMPT)])? {
            Some(text) => [self.before(&text, tokenizer, manifest), text.opening_ids(tokenizer)?].concat(),
            None => [self.start(tokenizer, manifest), tokenizer.encode(self.system)?].concat(),
        })
    }

    /// Whether the manifest's chat template applies. A follow-up keeps to the choice of its first turn.
    pub fn is_templated(&self, manifest: &ManifestHeader) -> bool {
        let is_offered = manifest.template.is_some() || manifest.chat.is_some();
        is_offered && self.after.map_or(!self.untemplated, |history| history.notes.is_templated)
    }

    /// The public prefix, and the ids that are encrypted.
    pub(crate) fn ids(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        input: &Input,
    ) -> Result<(Vec<u32>, Vec<u32>), ClientError> {
        if self.after.is_some() && !self.system.is_empty() {
            return Err(ClientError::SecondSystem("a follow-up keeps the system text of its first turn."));
        }
        let mut messages = match input {
            Input::Text(text) if text.is_empty() => return Err(ClientError::EmptyPrompt),
            Input::Text(text) if !self.is_templated(manifest) => {
                return self.plain_ids(tokenizer, manifest, text);
            }
            Input::Text(text) => vec![Message::user(text)],
            Input::Messages(messages) => Vec::from_iter(
                messages.iter().map(|own| Message { role: own.role.name(), ..Message::user(&own.content) }),
            ),
        };
        let assistant = |content| Message { role: Role::Assistant.name(), ..Message::user(content) };
        let last = *messages.last().ok_or(ClientError::EmptyPrompt)?;
        let begun = messages.pop_if(|_| last.role == Role::Assistant.name()).map(|last| last.content);
        let begun = [begun.unwrap_or_default(), self.answer_prefix].concat();
        messages.extend((!begun.is_empty()).then(|| assistant(&begun)));
        if messages.iter().all(|message| message.content.is_empty()) {
            return Err(ClientError::EmptyPrompt);
        }
        // The template writes what follows an answer only once it has had one.
        let exchange = self.after.map(|_| [Message::user(ANY_PROMPT), assistant(ANY_PROMPT)]);
        let exchange = exchange.as_ref().map_or(&[][..], |exchange| &exchange[..]);
        let text = self
            .render(manifest, &[exchange, &messages].concat())?
            .ok_or(ClientError::MessagesWithoutTemplate)?;
        let text = if begun.is_empty() { text } else { text.continued() };
        if let Some(history) = self.after {
            return Ok((history.prefix.clone(), text.ids_after(exchange.len(), tokenizer)?));
        }
        let (public, private) = text.ids(tokenizer)?;
        Ok(([self.before(&text, tokenizer, manifest), public].concat(), private))
    }

    /// The same for a text without a template.
    fn plain_ids(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        text: &str,
    ) -> Result<(Vec<u32>, Vec<u32>), ClientError> {
        if !self.variables.is_empty() {
            return Err(ClientError::NoTemplate);
        }
        let public =
            self.after.map_or_else(|| self.start(tokenizer, manifest), |history| history.prefix.clone());
        let (mut public, mut private) = (public, Vec::new());
        if self.public_system { &mut public } else { &mut private }.extend(tokenizer.encode(self.system)?);
        let own = tokenizer.encode(&[text, self.answer_prefix].concat())?;
        if own.is_empty() {
            return Err(ClientError::EmptyPrompt);
        }
        private.extend([&own, tokenizer.added_after()].concat());
        // A classifier reads the last token that is not its padding, and none after it can change that one.
        let pad_token = manifest.classifier.as_ref().and_then(|classifier| classifier.pad_token);
        while private.len() > 1 && private.pop_if(|id| Some(*id) == pad_token).is_some() {}
        Ok((public, private))
    }

    /// What opens a text that has no template.
    fn start(&self, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Vec<u32> {
        match tokenizer.added_before() {
            [] if self.start_token || manifest.start_token => manifest.prefix.clone(),
            added => added.to_vec(),
        }
    }

    /// A template writes its own start token. Only one that opens with a message can be given one.
    fn before(&self, text: &Rendered, tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Vec<u32> {
        let is_wanted = (self.start_token || manifest.start_token) && text.opens_with_message();
        if is_wanted { self.start(tokenizer, manifest) } else { Vec::new() }
    }

    /// The chat template's text for the system text and then `messages`, if a template applies.
    fn render(
        &self,
        manifest: &ManifestHeader,
        messages: &[Message],
    ) -> Result<Option<Rendered>, ClientError> {
        let system =
            Message { role: Role::System.name(), content: self.system, is_private: !self.public_system };
        let system = (!self.system.is_empty()).then_some(system);
        if system.is_some() && messages[0].role == Role::System.name() {
            return Err(ClientError::SecondSystem("the messages have a system message of their own."));
        }
        let offered =
            if self.is_templated(manifest) { (&manifest.template, &manifest.chat) } else { (&None, &None) };
        match (offered, messages) {
            ((Some(template), _), _) => {
                Ok(Some(template.apply(&[system.as_slice(), messages].concat(), &self.variables)?))
            }
            ((None, Some(_)), _) if !self.variables.is_empty() => Err(ClientError::FixedChat),
            ((None, Some(chat)), &[prompt]) if prompt.role == Role::User.name() => {
                Ok(Some(chat.apply(system, prompt)?))
            }
            ((None, Some(_)), _) => Err(ClientError::OneQuestion),
            ((None, None), _) if !self.variables.is_empty() => Err(ClientError::NoTemplate),
            ((None, None), _) => Ok(None),
        }
    }
}
