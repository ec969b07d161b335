//! The client's steps: keys, encryption and decryption.

use std::fmt;
use std::fs::File;
use std::path::Path;

use hushloop_client::Prompt;
use hushloop_protocol::{Kind, Manifest, ManifestHeader, Output, Reader};
use hushloop_text::Tokenizer;

use crate::answer::Transcript;
use crate::{Answer, Error, Event, Options, Params, Stage, memory};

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
        let prompt = checked_prompt(self.0.tokenizer(), &self.0.manifest().header, prompt, options)?;
        let mut output = Output::create(request.as_ref(), Kind::Request)?;
        report_public_text(self.0.tokenizer(), &prompt, &mut on_event)?;
        let written =
            self.0.write_request(&mut output, &prompt, &mut Stage::Encryption.reporter(&mut on_event));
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

    pub(crate) fn read_answer(&self, response: Reader<File>, options: &Options) -> Result<Answer, Error> {
        let readings = self.0.read_response(response)?;
        let header = &self.0.manifest().header;
        let mut transcript =
            Transcript::new(self.0.tokenizer(), &header.end_tokens, options.ignore_eos, header.terms.secure);
        for reading in readings {
            transcript.push(reading, None, &mut |_| {})?;
        }
        transcript.finish(&mut |_| {})
    }
}

/// Tells the caller what the server can read, unless that is one token, which opens every text.
pub(crate) fn report_public_text(
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    on_event: &mut dyn FnMut(Event),
) -> Result<(), Error> {
    if prompt.prefix().len() > 1 {
        on_event(Event::PublicText(&tokenizer.decode(prompt.prefix())?));
    }
    Ok(())
}

/// Tokenises `prompt` as `options` ask, and checks that it fits the manifest.
pub(crate) fn checked_prompt(
    tokenizer: &Tokenizer,
    manifest: &ManifestHeader,
    prompt: &str,
    options: &Options,
) -> Result<Prompt, Error> {
    let prompt =
        Prompt::new(tokenizer, manifest, options.chat_template, &options.system, prompt, options.tokens)?;
    Ok(prompt.sampled(options.sampling()?))
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("key_id", &self.0.stamp().key_id.to_string()).finish_non_exhaustive()
    }
}
