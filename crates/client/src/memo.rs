//! The sealed memo in which the notes of a conversation travel with each request.
//!
//! The response brings the memo back, so a follow-up needs nothing but that response and the secret key.

use hushloop_protocol::{JobHeader, Memo};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zeroize::Zeroizing;

use crate::notes::Notes;
use crate::{Client, ClientError};

impl Client {
    /// The memo for the request `job`.
    pub(crate) fn seal(&self, notes: &Notes, job: &JobHeader) -> Memo {
        let flags = u8::from(notes.is_templated) | u8::from(notes.has_blend) << 1;
        let numbers = notes.counts.as_flattened().iter().flat_map(|&count| (count as u32).to_le_bytes());
        let (mut bytes, (nonce, public)) =
            (Vec::from_iter([flags].into_iter().chain(numbers)), bound_to(job));
        self.memo_key().seal_in_place_append_tag(nonce, public, &mut bytes).expect("a memo is short");
        Memo(bytes)
    }

    /// What the memo of the response `job` says. Nothing is read unless it is the one that was sealed for that header.
    pub(crate) fn unseal(&self, job: &JobHeader) -> Result<Notes, ClientError> {
        let (Memo(mut bytes), (nonce, public)) =
            (job.memo.clone().ok_or(ClientError::NotATurn)?, bound_to(job));
        let opened =
            self.memo_key().open_in_place(nonce, public, &mut bytes).map_err(|_| ClientError::ForgedMemo)?;
        let numbers =
            Vec::from_iter(opened[1..].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize));
        Ok(Notes {
            is_templated: opened[0] & 1 != 0,
            has_blend: opened[0] & 2 != 0,
            counts: numbers.as_chunks().0.to_vec(),
        })
    }

    fn memo_key(&self) -> LessSafeKey {
        let mut secret = Zeroizing::new(Vec::with_capacity(self.context.preset().degree()));
        self.secret.write_to(&mut *secret).expect("a vector takes every byte");
        let key = Zeroizing::new(blake3::derive_key("hushloop memo 1", &secret));
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &*key).expect("the key has 32 bytes"))
    }
}

/// The nonce, which is part of the request's random id, and the public fields that the seal covers. `new_tokens` is not among
/// them, since an unfinished response has fewer.
fn bound_to(job: &JobHeader) -> (Nonce, Aad<Vec<u8>>) {
    let id = job.request_id.map_or([0; _], |id| id.0);
    let public = serde_json::to_vec(&(job.request_id, &job.prefix, job.prompt_tokens, &job.after));
    let nonce = Nonce::try_assume_unique_for_key(&id[..NONCE_LEN]).expect("it has that length");
    (nonce, Aad::from(public.expect("numbers and lists can be written")))
}
