//! The client's steps: keys, encryption and decryption.

use std::fmt;
use std::io::{Read, Write};
use std::path::Path;

use hushloop_client::{Choices, ClientError, Decryption, Prompt, Prompts, Reading, Transcript};
use hushloop_protocol::{Fault, Kind, ManifestHeader, Output, Reader};
use hushloop_text::Tokenizer;

use crate::error::Refusal;
use crate::{Answer, Answers, AsInput, Error, Event, History, Input, Options, Params, Stage};

/// The holder of a secret key. It never sees weights.
pub struct Client(pub(crate) hushloop_client::Client);

impl Client {
    /// The preset of the keys.
    pub fn params(&self) -> Params {
        Params(self.0.stamp().public.preset)
    }

    /// Encrypts `prompt` into the file `request`. The server learns its length after [padding](Options::padding).
    pub fn encrypt(
        &self,
        prompt: &(impl AsInput + ?Sized),
        request: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.write_request(Texts::one(prompt), request.as_ref(), options, &mut on_event)
    }

    /// Encrypts several prompts into one request, so that they can share ciphertexts and bootstraps. The
    /// server learns how many they are, and one length to which all are padded.
    pub fn encrypt_batch(
        &self,
        prompts: &[impl AsInput],
        request: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.write_request(Texts::batch(prompts), request.as_ref(), options, &mut on_event)
    }

    /// Encrypts `prompt` into any writer.
    pub fn encrypt_to(
        &self,
        prompt: &(impl AsInput + ?Sized),
        request: impl Write,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.stream_request(Texts::one(prompt), request, options, &mut on_event)
    }

    /// [`Self::encrypt_batch`] into any writer.
    pub fn encrypt_batch_to(
        &self,
        prompts: &[impl AsInput],
        request: impl Write,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.stream_request(Texts::batch(prompts), request, options, &mut on_event)
    }

    fn stream_request(
        &self,
        texts: Texts,
        request: impl Write,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let prompts = texts.checked(self.0.tokenizer(), &self.0.manifest().header, options)?;
        report_public_text(self.0.tokenizer(), prompts.first(), on_event)?;
        let written = self.0.write_request(request, &prompts, &mut Stage::Encryption.reporter(on_event));
        written.map_err(|error| Fault::Write(error).of("the request"))?;
        on_event(Event::RequestId(&prompts.request_id().to_string()));
        Ok(())
    }

    fn write_request(
        &self,
        texts: Texts,
        request: &Path,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let prompts = texts.checked(self.0.tokenizer(), &self.0.manifest().header, options)?;
        let mut output = Output::create(request, Kind::Request)?;
        report_public_text(self.0.tokenizer(), prompts.first(), on_event)?;
        let written = self.0.write_request(&mut output, &prompts, &mut Stage::Encryption.reporter(on_event));
        written.map_err(|error| output.failed(error))?;
        output.commit()?;
        on_event(Event::RequestId(&prompts.request_id().to_string()));
        Ok(())
    }

    /// Decrypts the file `response`. With [`Options::answering`], a stale or swapped one is refused.
    ///
    /// Let nothing that the server can observe depend on the result, such as a retry after a bad
    /// [`Status`](crate::Status): a server that forges responses could learn about the key from it.
    pub fn decrypt(&self, response: impl AsRef<Path>, options: &Options) -> Result<Answer, Error> {
        self.read_answer(Reader::open(response.as_ref())?, options)
    }

    /// The same for the response to any request, a batch included.
    pub fn decrypt_all(&self, response: impl AsRef<Path>, options: &Options) -> Result<Answers, Error> {
        self.read_answers(Reader::open(response.as_ref())?, options)
    }

    /// [`Self::decrypt_all`] from any reader.
    pub fn decrypt_from(&self, response: impl Read, options: &Options) -> Result<Answers, Error> {
        self.read_answers(Reader::new(response, "the response")?, options)
    }

    /// Reads the file `response` as the latest turn of a conversation, for a [follow-up](Options::after).
    ///
    /// It fails if that turn is out of range, since its cache is then spoiled. The caution of [`Self::decrypt`] holds here too.
    pub fn history(&self, response: impl AsRef<Path>, options: &Options) -> Result<History, Error> {
        self.read_history(Reader::open(response.as_ref())?, options)
    }

    /// The same from any reader.
    pub fn history_from(&self, response: impl Read, options: &Options) -> Result<History, Error> {
        self.read_history(Reader::new(response, "the response")?, options)
    }

    pub(crate) fn read_history(
        &self,
        response: Reader<impl Read>,
        options: &Options,
    ) -> Result<History, Error> {
        let end_tokens = if options.ignore_eos { &[][..] } else { &self.0.manifest().header.end_tokens };
        Ok(self.open_response(response, options)?.read_history(end_tokens)?)
    }

    pub(crate) fn read_answer(
        &self,
        response: Reader<impl Read>,
        options: &Options,
    ) -> Result<Answer, Error> {
        let decryption = self.open_response(response, options)?;
        if decryption.is_batch() {
            return Err(ClientError::Batched.into());
        }
        Ok(self.answers_of(decryption, options)?.remove(0))
    }

    pub(crate) fn read_answers(
        &self,
        response: Reader<impl Read>,
        options: &Options,
    ) -> Result<Answers, Error> {
        let decryption = self.open_response(response, options)?;
        let (is_batch, request_id) =
            (decryption.is_batch(), decryption.request_id().map(|id| id.to_string()));
        Ok(Answers::new(self.answers_of(decryption, options)?, is_batch, request_id))
    }

    /// Checks the header, before anything is decrypted.
    fn open_response<R: Read>(
        &self,
        response: Reader<R>,
        options: &Options,
    ) -> Result<Decryption<'_, R>, Error> {
        let decryption = self.0.open_response(response)?;
        match (&options.request_id, decryption.request_id()) {
            (Some(expected), found) if found.is_none() || expected.parse().ok() != found => {
                let found =
                    found.map_or("a request of an earlier release".into(), |id| format!("request {id}"));
                Err(Refusal::OtherRequest { found, expected: expected.clone() }.into())
            }
            _ => Ok(decryption),
        }
    }

    fn answers_of(
        &self,
        decryption: Decryption<'_, impl Read>,
        options: &Options,
    ) -> Result<Vec<Answer>, Error> {
        let (tokenizer, header) = (self.0.tokenizer(), &self.0.manifest().header);
        let (secure, has_blend) = (header.public.secure, decryption.follows_blend());
        if decryption.is_scored() || !options.choices.is_empty() {
            let all = decryption.read_scores(&Choices::new(tokenizer, header, &options.choices)?)?;
            return Ok(all.into_iter().map(|scores| Answer::scored(scores, secure)).collect());
        }
        let answer = |readings: Vec<Reading>| {
            let mut transcript = Transcript::new(tokenizer, &header.end_tokens, options.ignore_eos, secure)
                .after_blend(has_blend);
            for reading in readings {
                transcript.push(reading, None, &mut |_| {})?;
            }
            transcript.finish(&mut |_| {})
        };
        decryption.read_all()?.into_iter().map(answer).collect()
    }
}

/// Tells the caller what the server can read, unless that is only a token that opens every text.
pub(crate) fn report_public_text(
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    on_event: &mut dyn FnMut(Event),
) -> Result<(), Error> {
    if prompt.prefix().len() > 1 || prompt.prefix().iter().any(|&id| !tokenizer.is_special(id)) {
        on_event(Event::PublicText(&tokenizer.decode(prompt.prefix())?));
    }
    Ok(())
}

/// The private text of a request.
pub(crate) enum Texts {
    One(Input),
    Batch(Vec<Input>),
}

impl Texts {
    pub fn one(prompt: &(impl AsInput + ?Sized)) -> Self {
        Self::One(prompt.as_input().into_owned())
    }

    pub fn batch(prompts: &[impl AsInput]) -> Self {
        Self::Batch(prompts.iter().map(|prompt| prompt.as_input().into_owned()).collect())
    }

    /// Tokenises and pads it as `options` ask, and checks that it fits the manifest.
    pub fn checked(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        options: &Options,
    ) -> Result<Prompts, Error> {
        options.confirm_preset(manifest.public.preset, "the key set")?;
        let (sampling, wording) = (options.sampling()?, options.wording()?);
        let labels = manifest.classifier.as_ref().map(|_| manifest.logits());
        let (logits, new_tokens) = options.asked(manifest.public.vocabulary, labels);
        // Choices are read only at the end, but a bad one must show before the work.
        if !options.choices.is_empty() {
            Choices::new(tokenizer, manifest, &options.choices)?;
        }
        let checked = |input: &Input| {
            Ok(Prompt::new(tokenizer, manifest, &wording, input, new_tokens)?.sampled(sampling.clone()))
        };
        let prompts = match (self, &options.after) {
            (Self::One(input), None) => Prompts::one(tokenizer, manifest, options.padding, checked(input)?),
            (Self::One(input), Some(history)) => {
                Prompts::follow_up(tokenizer, manifest, options.padding, checked(input)?, history)
            }
            (Self::Batch(inputs), None) => {
                Prompts::batch(tokenizer, manifest, options.padding, inputs, checked)
            }
            (Self::Batch(_), Some(_)) => Err(ClientError::BatchTurn),
        };
        Ok(prompts?.asking(logits, options.keep)?)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("key_id", &self.0.stamp().key_id.to_string()).finish_non_exhaustive()
    }
}
