//! The client's steps: keys, encryption and decryption.

use std::fmt;
use std::fs::File;
use std::path::Path;

use hushloop_client::{Prompt, Prompts, Reading};
use hushloop_protocol::{Kind, Manifest, ManifestHeader, Output, Reader};
use hushloop_text::Tokenizer;

use crate::answer::Transcript;
use crate::{Answer, Answers, Error, Event, Options, Params, Stage, memory};

/// The memory that a client works in, counted in ciphertexts at the top level: the ring's tables, and
/// one evaluation key while it is made. Measure the peak of `hushloop keygen` to derive it again.
const WORKING_CIPHERTEXTS: u64 = 24;

/// The holder of a secret key. It never sees weights.
pub struct Client(pub(crate) hushloop_client::Client);

impl Client {
    /// Makes a key set for the model that `manifest` describes. `folder` gets `secret.key`, which only its
    /// owner can read, `eval.keys`, which the server needs, and a copy of the manifest.
    ///
    /// An existing key is never overwritten.
    pub fn create(
        manifest: impl AsRef<Path>,
        folder: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        let path = manifest.as_ref();
        let manifest = Manifest::read(Reader::open(path)?)?;
        options.accept(manifest.header.terms.preset, path)?;
        Self::make(manifest, folder.as_ref(), &mut on_event)
    }

    pub(crate) fn make(
        manifest: Manifest,
        folder: &Path,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        let preset = manifest.header.terms.preset;
        memory::require(WORKING_CIPHERTEXTS * preset.ciphertext_bytes(preset.levels()))?;
        let client = hushloop_client::Client::generate(manifest)?;
        client.save(folder, &mut Stage::KeyGeneration.reporter(on_event))?;
        Ok(Self(client))
    }

    /// Opens a folder that [`Client::create`] wrote. The evaluation keys need not be there.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self(hushloop_client::Client::open(folder.as_ref())?))
    }

    /// The preset of the keys.
    pub fn params(&self) -> Params {
        Params(self.0.stamp().terms.preset)
    }

    /// Encrypts `prompt` into the file `request`. The server learns the number of its tokens.
    pub fn encrypt(
        &self,
        prompt: &str,
        request: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.write_request(Texts::One(prompt), request.as_ref(), options, &mut on_event)
    }

    /// Encrypts several prompts into one request, in which they share every ciphertext and every bootstrap. The
    /// server learns the number of tokens of each.
    pub fn encrypt_batch(
        &self,
        prompts: &[impl AsRef<str>],
        request: impl AsRef<Path>,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<(), Error> {
        self.write_request(Texts::batch(prompts), request.as_ref(), options, &mut on_event)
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
        Ok(output.commit()?)
    }

    /// Decrypts the file `response`.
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

    pub(crate) fn read_answer(&self, response: Reader<File>, options: &Options) -> Result<Answer, Error> {
        self.answer_of(self.0.read_response(response)?, options)
    }

    pub(crate) fn read_answers(&self, response: Reader<File>, options: &Options) -> Result<Answers, Error> {
        let decryption = self.0.open_response(response)?;
        let is_batch = decryption.is_batch();
        let each = decryption.read_all()?.into_iter().map(|readings| self.answer_of(readings, options));
        Ok(Answers { each: each.collect::<Result<_, _>>()?, is_batch })
    }

    fn answer_of(&self, readings: Vec<Reading>, options: &Options) -> Result<Answer, Error> {
        let header = &self.0.manifest().header;
        let mut transcript =
            Transcript::new(self.0.tokenizer(), &header.end_tokens, options.ignore_eos, header.terms.secure);
        for reading in readings {
            transcript.push(reading, None, &mut |_| {})?;
        }
        transcript.finish(&mut |_| {})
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
pub(crate) enum Texts<'a> {
    One(&'a str),
    Batch(Vec<&'a str>),
}

impl<'a> Texts<'a> {
    pub fn batch(prompts: &'a [impl AsRef<str>]) -> Self {
        Self::Batch(prompts.iter().map(AsRef::as_ref).collect())
    }

    /// Tokenises it as `options` ask, and checks that it fits the manifest.
    pub fn checked(
        &self,
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        options: &Options,
    ) -> Result<Prompts, Error> {
        let (sampling, wording) = (options.sampling()?, options.wording()?);
        let checked = |text: &&str| {
            Ok(Prompt::new(tokenizer, manifest, &wording, text, options.tokens)?.sampled(sampling.clone()))
        };
        Ok(match self {
            Self::One(text) => checked(text)?.into(),
            Self::Batch(texts) => Prompts::batch(texts, checked)?,
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("key_id", &self.0.stamp().key_id.to_string()).finish_non_exhaustive()
    }
}
