//! Checking a manifest against the client's own copy of its model.

use hushloop_model::{Hub, TextFiles};
use hushloop_protocol::Manifest;
use hushloop_text::{FixedChat, Message, Template, Variables};

use crate::Error;
use crate::error::Refusal;

/// The name of a model whose tokenizer and chat template the client trusts.
#[derive(Clone, Debug)]
pub(crate) struct OwnCopy {
    pub model: String,
    pub revision: Option<String>,
}

impl OwnCopy {
    /// A manifest may leave out the template only for a client that would not apply it.
    pub fn check(&self, manifest: &Manifest, templated: bool) -> Result<(), Error> {
        let own = TextFiles::load(
            &self.model,
            &self.revision.iter().fold(Hub::from_env(), |hub, name| hub.revision(name)),
        )?;
        let differs = |part| Err(Refusal::NotOwnCopy { part, model: self.model.clone() }.into());
        // Manifests of versions 1 and 2 hold the tokenizer as it is stored.
        if ![&own.tokenizer, &own.stored_tokenizer].contains(&&manifest.tokenizer_json) {
            return differs("tokenizer");
        }
        let is_same = match (&manifest.header.template, &manifest.header.chat) {
            (None, None) if !templated => true,
            (None, Some(chat)) => own.template()?.is_some_and(|template| writes_the_same(template, chat)),
            (offered, _) => offered.as_ref() == own.template()?,
        };
        if is_same { Ok(()) } else { differs("chat template") }
    }
}

fn writes_the_same(template: &Template, chat: &FixedChat) -> bool {
    let (system, prompt) = (Message { role: "system", ..Message::user(" a ") }, Message::user(" b "));
    [None, Some(system)].into_iter().all(|system| {
        let messages = Vec::from_iter(system.into_iter().chain([prompt]));
        chat.apply(system, prompt).ok() == template.apply(&messages, &Variables::default()).ok()
    })
}
