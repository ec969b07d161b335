//! The steps from a prompt to a queued job.

use std::io::Seek;
use std::path::Path;

use hushloop_client::Prompts;
use hushloop_params::Chain;
use hushloop_protocol::{BLOCK_BYTES, Hex, PROMPT_LEVEL, Terms};
use hushloop_server::wire::{self, List, job_of_upload};
use indicatif::HumanBytes;

use super::transfer::{Parcel, scratch_failed, scratch_file, scratch_name};
use super::{Job, Remote, RemoteError, labels};
use crate::client::{Texts, report_public_text};
use crate::{Client, Error, Event, Options, Stage};

impl Remote {
    pub(super) fn queue(
        &self,
        folder: &Path,
        texts: &Texts,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error> {
        self.require_free_label(folder, on_event)?;
        let Client(client) = self.keys_for(folder, texts, options, on_event)?;
        let prompts = texts.checked(client.tokenizer(), &client.manifest().header, options)?;
        check_size(&prompts, &client.stamp().terms)?;
        report_public_text(client.tokenizer(), prompts.first(), on_event)?;

        let stored: List<wire::Keys> = self.link.ask("GET", "/v1/keys", on_event)?;
        if !stored.data.iter().any(|keys| keys.key_id == client.stamp().key_id.to_string()) {
            self.link.upload_keys(
                &folder.join(hushloop_client::EVALUATION_FILE),
                client.stamp(),
                on_event,
            )?;
        }

        let mut file = scratch_file()?;
        let written = client.write_request(&mut file, &prompts, &mut Stage::Encryption.reporter(on_event));
        let length = written.and_then(|()| file.stream_position()).map_err(scratch_failed)?;
        let (name, idempotency_key) = (scratch_name(), Hex::<16>(rand::random()).to_string());
        let parcel =
            Parcel { file, name, length, route: "/v1/requests", idempotency_key, stage: Stage::Submission };
        let upload = self.link.upload(parcel, on_event)?;
        // The label comes first, so that a kill leaves no job without it.
        if let Some(label) = &self.label {
            labels::write(folder, &job_of_upload(&upload).ok_or(RemoteError::Foreign)?, label)?;
        }
        Ok(Job::of(self.link.ask("POST", &format!("/v1/uploads/{upload}/submit"), on_event)?)?)
    }

    /// The keys in `folder`, which must suit the server, or else new ones.
    fn keys_for(
        &self,
        folder: &Path,
        texts: &Texts,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Client, Error> {
        let has_keys = folder.join(hushloop_client::SECRET_FILE).symlink_metadata().is_ok();
        let existing = has_keys.then(|| Client::open(folder)).transpose()?;
        let (manifest, name) = self.manifest(on_event)?;
        let terms = &manifest.header.terms;
        options.accept(terms.preset, Path::new(&name))?;
        if let Some(mut client) = existing {
            client.0.stamp().terms.require_same_model(terms).map_err(RemoteError::OtherTerms)?;
            client.0.set_context(terms.context);
            return Ok(client);
        }
        // A prompt that cannot be sent should cost no keys.
        let tokenizer = hushloop_client::Client::tokenizer_of(&manifest)?;
        check_size(&texts.checked(&tokenizer, &manifest.header, options)?, terms)?;
        let client = Client::open_or_make(folder, manifest, options, on_event)?;
        let size = HumanBytes(client.0.evaluation_key_bytes());
        on_event(Event::Notice(&format!(
            "Made keys in {}, with {size} to upload. Keep that folder: only it can decrypt the answer",
            folder.display()
        )));
        Ok(client)
    }
}

/// Refuses a batch that the server is sure to refuse, before any key is made or sent for it.
fn check_size(prompts: &Prompts, terms: &Terms) -> Result<(), RemoteError> {
    let primes = &terms.preset.chain().primes()[..Chain::BASE + PROMPT_LEVEL];
    let part =
        primes.iter().map(|prime| u64::from(prime.ilog2())).sum::<u64>() * terms.preset.degree() as u64 / 8;
    let noise = if prompts.first().sampling().temperature() > 0.0 { prompts.first().new_tokens() } else { 0 };
    let fits = |lanes: usize| {
        let parts = (prompts.longest() + noise) * terms.ciphertexts_per_token(lanes);
        parts as u64 * part <= terms.most_request_bytes() + BLOCK_BYTES as u64
    };
    let lanes = prompts.list().len().next_power_of_two();
    let largest = (0..=lanes.ilog2()).rev().map(|bits| 1 << bits).find(|&lanes| fits(lanes)).unwrap_or(1);
    if largest == lanes { Ok(()) } else { Err(RemoteError::BatchBytes(largest)) }
}
