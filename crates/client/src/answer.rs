//! Decrypting a response.

use std::collections::VecDeque;
use std::io::Read;

use hushloop_ckks::ResultCiphertext;
use hushloop_protocol::{Hex, Reader, ResponseReader, Results};

use crate::{Choices, Client, ClientError, History, Reading, Scores};

/// One lane of a step: its health vector, and then its sketch, its one-hot vector or its logits.
type Lane = [Vec<f64>; 2];

/// A response that is being decrypted, token by token.
pub struct Decryption<'a, R> {
    client: &'a Client,
    response: ResponseReader<R>,
    /// The steps that were decrypted with an earlier one, each with a reading for every lane.
    waiting: VecDeque<Vec<Reading>>,
    /// Whether the first lane's cache is spoiled.
    is_spoiled: bool,
    has_blend: bool,
}

impl Client {
    /// Checks that `file` is a response for this key set.
    pub fn open_response<R: Read>(&self, file: Reader<R>) -> Result<Decryption<'_, R>, ClientError> {
        let response = ResponseReader::new(file)?;
        response.job().stamp.require_same(&self.stamp).map_err(ClientError::ForeignResponse)?;
        let has_blend = response.job().after.is_some() && self.unseal(response.job())?.has_blend;
        Ok(Decryption { client: self, response, waiting: VecDeque::new(), is_spoiled: false, has_blend })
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

    /// Whether it holds logits, and no tokens.
    pub fn is_scored(&self) -> bool {
        self.response.job().logits.is_some()
    }

    /// Whether it answers a follow-up whose cache has a blend.
    pub fn follows_blend(&self) -> bool {
        self.has_blend
    }

    /// Whether a step so far has spoiled the cache of its one prompt.
    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled
    }

    /// Decrypts the next token of each lane. The parts of a batch come one after another.
    ///
    /// Each prompt is judged by its own lane of the health vector. A value so far out of range that it disturbs the other
    /// lanes overflows that vector, and so shows in all of them.
    pub fn tokens(&mut self) -> Result<Vec<Reading>, ClientError> {
        if self.waiting.is_empty() {
            let steps = self.section()?;
            let job = self.response.job();
            let read = |[health, token]: &Lane| match job.sketch() {
                Some(sketch) => Reading::sketched(sketch, token, health),
                None => Reading::checked(std::slice::from_ref(token), health, job.stamp.public.vocabulary),
            };
            self.waiting = steps.iter().map(|lanes| lanes.iter().map(read).collect()).collect();
        }
        Ok(self.waiting.pop_front().expect("a section has a step"))
    }

    /// Decrypts the logits of each lane of the next part, and reads them with `choices`.
    pub fn scores(&mut self, choices: &Choices) -> Result<Vec<Scores>, ClientError> {
        if self.response.job().logits != Some(self.client.manifest.header.logits()) {
            return Err(if self.is_scored() { ClientError::ForeignLogits } else { ClientError::NotScored });
        }
        let (steps, has_blend) = (self.section()?, self.has_blend);
        Ok(steps[0]
            .iter()
            .map(|[health, logits]| choices.read(logits, Reading::is_healthy(health), has_blend))
            .collect())
    }

    /// Decrypts each lane of each step of the next section.
    fn section(&mut self) -> Result<Vec<Vec<Lane>>, ClientError> {
        let Results { steps, parts } = self.response.results(&self.client.context)?;
        let (secret, job, unit) = (&self.client.secret, self.response.job(), self.response.health_unit());
        let mut decrypted = match job.sketch() {
            Some(sketch) => secret.decrypt_interleaved(&parts[0], sketch.steps),
            None => {
                let mut parts = Vec::from_iter(parts.iter().map(|part| secret.decrypt_result(part)));
                vec![[parts.pop().expect("a result has a health vector"), parts.concat()]]
            }
        };
        decrypted.truncate(steps);
        let of_lane = |slots: &[f64], lane: usize, unit: f64| {
            Vec::from_iter(slots[lane..].iter().step_by(job.lanes()).map(|x| x / unit))
        };
        let lanes = |[health, rest]: &Lane| {
            Vec::from_iter(
                (0..job.lanes()).map(|lane| [of_lane(health, lane, unit), of_lane(rest, lane, 1.0)]),
            )
        };
        let steps = Vec::from_iter(decrypted.iter().map(lanes));
        self.is_spoiled |= steps.iter().any(|lanes| Reading::spoils_cache(&lanes[0][0]));
        Ok(steps)
    }

    /// Decrypts all tokens of each prompt. It reads to the end whatever they are, so the writer of a stream learns
    /// nothing from how much was read.
    pub fn read_all(mut self) -> Result<Vec<Vec<Reading>>, ClientError> {
        let by_prompt = self.all_tokens()?;
        self.finish().map(|()| by_prompt)
    }

    fn all_tokens(&mut self) -> Result<Vec<Vec<Reading>>, ClientError> {
        let job = self.response.job().clone();
        let mut by_prompt = vec![Vec::new(); job.prompts()];
        for part in by_prompt.chunks_mut(job.lanes()) {
            for _ in 0..job.new_tokens {
                part.iter_mut().zip(self.tokens()?).for_each(|(own, reading)| own.push(reading));
            }
        }
        Ok(by_prompt)
    }

    /// The same for the logits of each prompt.
    pub fn read_scores(mut self, choices: &Choices) -> Result<Vec<Scores>, ClientError> {
        let (prompts, mut all) = (self.response.job().prompts(), Vec::new());
        while all.len() < prompts {
            all.extend(self.scores(choices)?);
        }
        all.truncate(prompts);
        self.finish().map(|()| all)
    }

    /// Decrypts all that a follow-up needs. The answer ends at any of `end_tokens`.
    pub fn read_history(mut self, end_tokens: &[u32]) -> Result<History, ClientError> {
        let job = self.response.job().clone();
        let notes = self.client.unseal(&job)?;
        let readings = if self.is_scored() {
            let is_healthy = Reading::is_healthy(&self.section()?[0][0][0]);
            Vec::from_iter((!is_healthy).then_some(Reading::OutOfRange))
        } else {
            self.all_tokens()?.remove(0)
        };
        let is_spoiled = self.is_spoiled;
        self.finish()?;
        if is_spoiled {
            Err(ClientError::AfterOutOfRange)
        } else {
            History::new(&job, notes, &readings, end_tokens)
        }
    }

    /// Checks that the file ends after the last token.
    pub fn finish(self) -> Result<(), ClientError> {
        Ok(self.response.finish()?)
    }
}
