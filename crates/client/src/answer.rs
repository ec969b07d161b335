//! Decrypting a response.

use std::collections::VecDeque;
use std::io::Read;

use hushloop_ckks::ResultCiphertext;
use hushloop_protocol::{Hex, Reader, ResponseReader, Results};

use crate::{Client, ClientError, Reading};

/// A response that is being decrypted, token by token.
pub struct Decryption<'a, R> {
    client: &'a Client,
    response: ResponseReader<R>,
    /// The steps that were decrypted with an earlier one, each with a reading for every prompt.
    waiting: VecDeque<Vec<Reading>>,
}

impl Client {
    /// Checks that `file` is a response for this key set.
    pub fn open_response<R: Read>(&self, file: Reader<R>) -> Result<Decryption<'_, R>, ClientError> {
        let response = ResponseReader::new(file)?;
        response.job().stamp.require_same(&self.stamp).map_err(ClientError::ForeignResponse)?;
        Ok(Decryption { client: self, response, waiting: VecDeque::new() })
    }

    /// Decrypts the whole response to one prompt.
    pub fn read_response(&self, file: Reader<impl Read>) -> Result<Vec<Reading>, ClientError> {
        let decryption = self.open_response(file)?;
        if decryption.is_batch() { Err(ClientError::Batched) } else { Ok(decryption.read_all()?.remove(0)) }
    }

    /// Decrypts a probe of a run in this process. Probes have no file format: with their noise, they must
    /// never reach a server.
    pub fn read_probe(&self, probe: &ResultCiphertext) -> Vec<f64> {
        self.secret.decrypt_result(probe)
    }
}

impl<R: Read> Decryption<'_, R> {
    /// The id of the request that it answers. Format versions 1 and 2 have none.
    pub fn request_id(&self) -> Option<Hex<16>> {
        self.response.job().request_id
    }

    /// Whether it answers a batch, even one of a single prompt.
    pub fn is_batch(&self) -> bool {
        !self.response.job().batch.is_empty()
    }

    /// Decrypts the next token of each prompt.
    ///
    /// Each prompt is judged by its own lane of the health vector. A value so far out of range that it disturbs the other
    /// lanes overflows that vector, and so shows in all of them.
    pub fn tokens(&mut self) -> Result<Vec<Reading>, ClientError> {
        if self.waiting.is_empty() {
            let results = self.response.results(&self.client.context)?;
            self.waiting = self.read(&results);
        }
        Ok(self.waiting.pop_front().expect("a section has a step"))
    }

    fn read(&self, Results { steps, parts }: &Results) -> VecDeque<Vec<Reading>> {
        let (secret, job, unit) = (&self.client.secret, self.response.job(), self.response.health_unit());
        let of_lane =
            |slots: &[f64], lane: usize| Vec::from_iter(slots[lane..].iter().step_by(job.lanes()).copied());
        let read_step = |[health, token]: &[Vec<f64>; 2]| {
            let read_lane = |lane: usize| {
                let (health, token) =
                    (Vec::from_iter(of_lane(health, lane).iter().map(|x| x / unit)), of_lane(token, lane));
                match job.sketch() {
                    Some(sketch) => Reading::sketched(sketch, &token, &health),
                    None => Reading::checked(&[token], &health, job.stamp.public.vocabulary),
                }
            };
            (0..job.batch.len().max(1)).map(read_lane).collect()
        };
        if let Some(sketch) = job.sketch() {
            return secret.decrypt_interleaved(&parts[0], sketch.steps)[..*steps]
                .iter()
                .map(read_step)
                .collect();
        }
        let mut parts = Vec::from_iter(parts.iter().map(|part| secret.decrypt_result(part)));
        let health = parts.pop().expect("a result has a health vector");
        [read_step(&[health, parts.concat()])].into()
    }

    /// Decrypts all tokens of each prompt. It reads to the end whatever they are, so the writer of a stream learns
    /// nothing from how much was read.
    pub fn read_all(mut self) -> Result<Vec<Vec<Reading>>, ClientError> {
        let mut by_prompt = vec![Vec::new(); self.response.job().batch.len().max(1)];
        for _ in 0..self.response.job().new_tokens {
            by_prompt.iter_mut().zip(self.tokens()?).for_each(|(own, reading)| own.push(reading));
        }
        self.finish().map(|()| by_prompt)
    }

    /// Checks that the file ends after the last token.
    pub fn finish(self) -> Result<(), ClientError> {
        Ok(self.response.finish()?)
    }
}
