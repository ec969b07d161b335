//! Requests and responses: one section for each token, which holds it as an encrypted one-hot vector.

use std::io::{self, Read, Write};
use std::iter::repeat_n;

use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use serde::{Deserialize, Serialize};

use crate::{FileError, Header, Hex, Kind, PROMPT_LEVEL, Reader, SectionName, Stamp, Writer, versions};

/// The most prompts in a batch.
pub const MAX_BATCH: usize = 64;

/// The highest sampling temperature. The ranges of the encrypted argmax widen with it.
pub const MAX_TEMPERATURE: f64 = 2.0;

/// A request's sampling noise is clipped at this, and divided by [`NOISE_UNIT`].
pub const NOISE_LIMIT: f64 = 24.0;
/// See [`NOISE_LIMIT`].
pub const NOISE_UNIT: f64 = 32.0;

const PROMPT_TOKEN: SectionName = *b"prompt  ";
const NOISE: SectionName = *b"noise   ";
const NEW_TOKEN: SectionName = *b"token   ";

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
    /// The number of encrypted tokens in the request: for a batch, those of its longest prompt.
    pub prompt_tokens: usize,
    /// The number of encrypted tokens in the response.
    pub new_tokens: usize,
    /// The sampling temperature. At zero the choice is greedy, and the request holds no noise.
    #[serde(default)]
    pub temperature: f64,
    /// For a batch, the number of tokens in each prompt. Otherwise empty.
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
        if !(0.0..=MAX_TEMPERATURE).contains(&self.temperature) {
            return Err(format!("its temperature is not from 0 to {MAX_TEMPERATURE}"));
        }
        self.stamp.public.check_prefix(&self.prefix, self.prompt_tokens.saturating_add(self.new_tokens))
    }
}

/// Writes a request token by token.
pub struct RequestWriter<W>(Writer<W>);

impl<W: Write> RequestWriter<W> {
    /// Writes the header.
    pub fn new(sink: W, job: &JobHeader) -> io::Result<Self> {
        Writer::new(sink, Kind::Request, job).map(Self)
    }

    /// Writes the next token of the prompt.
    pub fn token(&mut self, context: &Context, one_hot: &[SeededCiphertext]) -> io::Result<()> {
        self.0.section(PROMPT_TOKEN, |section| {
            one_hot.iter().try_for_each(|part| part.write_to(context, section))
        })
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

    /// Reads and checks the rest of the file: the prompt's tokens, then any noise. `context` must be that of the stamp's preset.
    pub fn prompt(self, context: &Context) -> Result<Vec<Vec<SeededCiphertext>>, FileError> {
        let mut prompt = Vec::new();
        self.each_token(context, |token| prompt.push(token)).map(|()| prompt)
    }

    /// Like [`Self::prompt`], with one token in memory at a time.
    pub fn each_token(
        mut self,
        context: &Context,
        mut take: impl FnMut(Vec<SeededCiphertext>),
    ) -> Result<(), FileError> {
        let parts = self.job.ciphertexts_per_token();
        let read_part = |section: &mut dyn Read| match SeededCiphertext::read_from(context, section)? {
            part if part.level() == PROMPT_LEVEL => Ok(part),
            part => Err(io::Error::other(format!(
                "a ciphertext is at level {}, not {PROMPT_LEVEL}",
                part.level()
            ))),
        };
        for name in
            repeat_n(PROMPT_TOKEN, self.job.prompt_tokens).chain(repeat_n(NOISE, self.job.noise_vectors()))
        {
            take(self.reader.section(name, |section| (0..parts).map(|_| read_part(section)).collect())?);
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
