//! Requests, which hold a prompt's encrypted ids, and responses, which hold each token as an encrypted one-hot vector.

use std::io::{self, Read, Write};
use std::iter::repeat_n;

use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use serde::{Deserialize, Serialize};

use crate::{FileError, Header, Hex, Kind, PROMPT_LEVEL, Reader, SectionName, Stamp, Writer, ids, versions};

/// The most prompts in a batch.
pub const MAX_BATCH: usize = 64;

/// The highest sampling temperature. The ranges of the encrypted argmax widen with it.
pub const MAX_TEMPERATURE: f64 = 2.0;

/// A request's sampling noise is clipped at this, and divided by [`NOISE_UNIT`].
pub const NOISE_LIMIT: f64 = 24.0;
/// See [`NOISE_LIMIT`].
pub const NOISE_UNIT: f64 = 32.0;

const IDS: SectionName = *b"ids     ";
const ONE_HOT: SectionName = *b"prompt  ";
const NOISE: SectionName = *b"noise   ";
const NEW_TOKEN: SectionName = *b"token   ";

/// How a request holds its prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptForm {
    /// A one-hot vector for each token, as in format versions 1 and 2. A batch's shorter prompts are padded in front.
    #[default]
    OneHots,
    /// One [vector of ids](crate::ids) for all tokens.
    Ids,
}

impl PromptForm {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The header of a request and of its response: all that the server learns about the job.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobHeader {
    /// The key set.
    pub stamp: Stamp,
    /// Drawn at random for each request, so that its response can be told from others. Versions 1 and 2 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Hex<16>>,
    /// The public tokens before the prompt. There may be none.
    pub prefix: Vec<u32>,
    /// How the request holds its prompt.
    #[serde(default, skip_serializing_if = "PromptForm::is_default")]
    pub form: PromptForm,
    /// The number of encrypted tokens of each prompt, padding included.
    pub prompt_tokens: usize,
    /// Whether a prompt may end before `prompt_tokens`, at a place that only the encrypted ids tell.
    #[serde(rename = "padded", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded: bool,
    /// The number of encrypted tokens in the response.
    pub new_tokens: usize,
    /// The sampling temperature. At zero the choice is greedy, and the request holds no noise.
    #[serde(default)]
    pub temperature: f64,
    /// For a batch, a length for each prompt. Otherwise empty. With [`PromptForm::Ids`], all equal `prompt_tokens`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch: Vec<usize>,
}

impl JobHeader {
    /// The number of lanes. A lane holds one prompt of a batch, and each vector interleaves them: entry `i` of
    /// lane `l` is at index `i·lanes + l`.
    pub fn lanes(&self) -> usize {
        self.batch.len().next_power_of_two()
    }

    /// The ciphertexts that hold one position's tokens.
    pub fn ciphertexts_per_token(&self) -> usize {
        self.stamp.public.ciphertexts_per_token(self.lanes())
    }

    /// The ciphertexts that a step returns: its tokens', and then its health vector.
    pub fn ciphertexts_per_result(&self) -> usize {
        self.ciphertexts_per_token() + 1
    }

    /// The vectors of sampling noise that follow the prompt in the request.
    pub fn noise_vectors(&self) -> usize {
        if self.temperature > 0.0 { self.new_tokens } else { 0 }
    }

    /// The name of each section of the request, and its number of ciphertexts.
    pub fn request_sections(&self) -> impl Iterator<Item = (SectionName, usize)> + use<> {
        let per_token = self.ciphertexts_per_token();
        let prompt = match self.form {
            PromptForm::OneHots => repeat_n((ONE_HOT, per_token), self.prompt_tokens),
            PromptForm::Ids => {
                let slots = self.stamp.public.preset.slots();
                repeat_n((IDS, ids::ciphertexts(self.prompt_tokens, self.lanes(), slots)), 1)
            }
        };
        prompt.chain(repeat_n((NOISE, per_token), self.noise_vectors()))
    }

    /// The positions that prefix, prompt and answer take together.
    pub fn positions(&self) -> usize {
        self.prefix.len() + self.prompt_tokens + self.new_tokens
    }
}

impl Header for JobHeader {
    fn check(&self) -> Result<(), String> {
        self.stamp.public.check()?;
        if self.prompt_tokens == 0 || self.new_tokens == 0 {
            return Err("it has an empty prompt or asks for no tokens".into());
        }
        let longest = self.batch.iter().max().unwrap_or(&self.prompt_tokens);
        if self.batch.len() > MAX_BATCH || self.batch.contains(&0) || *longest != self.prompt_tokens {
            return Err(format!(
                "its batch has over {MAX_BATCH} prompts, or lengths that do not match its own"
            ));
        }
        match self.form {
            PromptForm::OneHots if self.prefix.is_empty() || self.is_padded => {
                return Err("a prompt of one-hot vectors needs a public prefix, and cannot be padded".into());
            }
            PromptForm::Ids if self.batch.iter().any(|length| length != longest) => {
                return Err("the prompts of its batch do not all show one length".into());
            }
            _ => {}
        }
        if !(0.0..=MAX_TEMPERATURE).contains(&self.temperature) {
            return Err(format!("its temperature is not from 0 to {MAX_TEMPERATURE}"));
        }
        self.stamp.public.check_prefix(&self.prefix, self.prompt_tokens.saturating_add(self.new_tokens))
    }
}

/// Writes a request in the form [`PromptForm::Ids`].
pub struct RequestWriter<W>(Writer<W>);

impl<W: Write> RequestWriter<W> {
    /// Writes the header.
    pub fn new(sink: W, job: &JobHeader) -> io::Result<Self> {
        Writer::new(sink, Kind::Request, job).map(Self)
    }

    /// Writes all pieces of the prompt's vector of ids.
    pub fn ids(&mut self, context: &Context, pieces: &[SeededCiphertext]) -> io::Result<()> {
        self.0.section(IDS, |section| pieces.iter().try_for_each(|piece| piece.write_to(context, section)))
    }

    /// Writes the next step's noise, once the prompt is written.
    pub fn noise(&mut self, context: &Context, noise: &[SeededCiphertext]) -> io::Result<()> {
        self.0.section(NOISE, |section| noise.iter().try_for_each(|part| part.write_to(context, section)))
    }

    /// Ends the file.
    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }
}

/// A request of which only the header has been read.
pub struct RequestReader<R> {
    reader: Reader<R>,
    job: JobHeader,
}

impl<R: Read> RequestReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        Ok(Self { job: reader.header(Kind::Request)?, reader })
    }

    /// What is asked for.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// Reads and checks the rest of the file, and returns the ciphertexts of each of its
    /// [sections](JobHeader::request_sections). `context` must be that of the stamp's preset.
    pub fn prompt(self, context: &Context) -> Result<Vec<Vec<SeededCiphertext>>, FileError> {
        let mut sections = Vec::new();
        self.read(context, |section, ciphertext| {
            sections.resize_with(section + 1, Vec::new);
            sections[section].push(ciphertext);
        })?;
        Ok(sections)
    }

    /// Like [`Self::prompt`], with one ciphertext in memory at a time.
    pub fn each_ciphertext(
        self,
        context: &Context,
        mut take: impl FnMut(SeededCiphertext),
    ) -> Result<(), FileError> {
        self.read(context, |_, ciphertext| take(ciphertext))
    }

    /// `take` gets each ciphertext after the number of its section.
    fn read(
        mut self,
        context: &Context,
        mut take: impl FnMut(usize, SeededCiphertext),
    ) -> Result<(), FileError> {
        let read_part = |section: &mut dyn Read| match SeededCiphertext::read_from(context, section)? {
            part if part.level() == PROMPT_LEVEL => Ok(part),
            part => Err(io::Error::other(format!(
                "a ciphertext is at level {}, not {PROMPT_LEVEL}",
                part.level()
            ))),
        };
        for (number, (name, parts)) in self.job.request_sections().enumerate() {
            self.reader.section(name, |section| {
                (0..parts).try_for_each(|_| read_part(section).map(|part| take(number, part)))
            })?;
        }
        self.reader.finish()
    }
}

/// Writes a response token by token. Each can be read as soon as it is written.
pub struct ResponseWriter<W>(Writer<W>);

impl<W: Write> ResponseWriter<W> {
    /// Writes the header, which is that of the request.
    pub fn new(sink: W, job: &JobHeader) -> io::Result<Self> {
        Writer::new(sink, Kind::Response, job).map(Self)
    }

    /// Writes the next generated token's pieces, and then its health vector.
    pub fn token(&mut self, context: &Context, parts: &[ResultCiphertext]) -> io::Result<()> {
        self.0.section(NEW_TOKEN, |section| parts.iter().try_for_each(|part| part.write_to(context, section)))
    }

    /// Ends the file.
    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }
}

/// Reads a response token by token.
pub struct ResponseReader<R> {
    reader: Reader<R>,
    job: JobHeader,
}

impl<R: Read> ResponseReader<R> {
    /// Checks the header.
    pub fn new(reader: Reader<R>) -> Result<Self, FileError> {
        Ok(Self { job: reader.header(Kind::Response)?, reader })
    }

    /// What was asked for.
    pub fn job(&self) -> &JobHeader {
        &self.job
    }

    /// What its health vectors are multiplied by.
    pub fn health_unit(&self) -> f64 {
        versions::health_unit(self.reader.version())
    }

    /// Reads the next of the job's new tokens, and not a byte beyond it.
    /// `context` must be that of the stamp's preset.
    pub fn token(&mut self, context: &Context) -> Result<Vec<ResultCiphertext>, FileError> {
        let parts = self.job.ciphertexts_per_result();
        self.reader.section(NEW_TOKEN, |section| {
            (0..parts).map(|_| ResultCiphertext::read_from(context, section)).collect()
        })
    }

    /// Checks that the file ends after the last token.
    pub fn finish(self) -> Result<(), FileError> {
        self.reader.finish()
    }
}
