//! Decrypting a response.

use std::io::Read;

use hushloop_ckks::ResultCiphertext;
use hushloop_protocol::{Reader, ResponseReader};

use crate::{Client, ClientError, Reading};

/// A response that is being decrypted, token by token.
pub struct Decryption<'a, R> {
    client: &'a Client,
    response: ResponseReader<R>,
}

impl Client {
    /// Checks that `file` is a response for this key set.
    pub fn open_response<R: Read>(&self, file: Reader<R>) -> Result<Decryption<'_, R>, ClientError> {
        let response = ResponseReader::new(file)?;
        response.job().stamp.require_same(&self.stamp).map_err(ClientError::ForeignResponse)?;
        Ok(Decryption { client: self, response })
    }

    /// Decrypts a whole response. It reads to the end whatever the tokens are, so the writer of a
    /// stream learns nothing from how much was read.
    pub fn read_response(&self, file: Reader<impl Read>) -> Result<Vec<Reading>, ClientError> {
        let mut decryption = self.open_response(file)?;
        let readings = (0..decryption.response.job().new_tokens)
            .map(|_| decryption.token())
            .collect::<Result<_, _>>()?;
        decryption.finish()?;
        Ok(readings)
    }

    /// Decrypts a probe of a run in this process. Probes have no file format: with their noise, they must
    /// never reach a server.
    pub fn read_probe(&self, probe: &ResultCiphertext) -> Vec<f64> {
        self.secret.decrypt_result(probe)
    }
}

impl<R: Read> Decryption<'_, R> {
    /// Decrypts the next token.
    pub fn token(&mut self) -> Result<Reading, ClientError> {
        let Client { context, secret, stamp, .. } = self.client;
        let parts: Vec<_> =
            self.response.token(context)?.iter().map(|part| secret.decrypt_result(part)).collect();
        let (health, one_hot) = parts.split_last().expect("a result has a health vector");
        Ok(Reading::checked(one_hot, health, stamp.terms.vocabulary))
    }

    /// Checks that the file ends after the last token.
    pub fn finish(self) -> Result<(), ClientError> {
        Ok(self.response.finish()?)
    }
}
