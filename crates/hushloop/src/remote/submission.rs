//! The steps from a prompt to a queued job.

use std::io::Seek;
use std::path::Path;

use hushloop_client::{Prompts, completed};
use hushloop_protocol::wire::job_of_upload;
use hushloop_protocol::{BLOCK_BYTES, JobHeader, Manifest, ManifestHeader, PROMPT_LEVEL, Stamp};
use hushloop_transport::{Parcel, RemoteError, scratch_failed, scratch_file, scratch_name};

use super::{Remote, labels};
use crate::client::{Texts, report_public_text};
use crate::{Client, Error, Event, Job, Options, Stage};

impl Remote {
    pub(super) fn queue(
        &self,
        folder: &Path,
        texts: &Texts,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error> {
        self.require_free_label(folder, on_event)?;
        // A prompt that cannot be sent should cost no keys.
        let can_be_sent = |offered: &Manifest| {
            let tokenizer = hushloop_client::Client::tokenizer_of(offered)?;
            Ok(check_size(&texts.checked(&tokenizer, &offered.header, options)?, &offered.header)?)
        };
        let keys = self.keys_for(folder, options, can_be_sent, on_event)?;
        let Client(client) = &keys;
        let prompts = texts.checked(client.tokenizer(), &client.manifest().header, options)?;
        check_size(&prompts, &client.manifest().header)?;
        report_public_text(client.tokenizer(), prompts.first(), on_event)?;
        self.provide_keys(&keys, folder, on_event)?;

        let mut file = scratch_file()?;
        let written = client.write_request(&mut file, &prompts, &mut Stage::Encryption.reporter(on_event));
        let length = written.and_then(|()| file.stream_position()).map_err(scratch_failed)?;
        let request_id = prompts.request_id().to_string();
        on_event(Event::RequestId(&request_id));
        let (name, idempotency_key) = (scratch_name(), request_id.clone());
        let parcel =
            Parcel { file, name, length, route: "/v1/requests", idempotency_key, stage: Stage::Submission };
        let upload = self.link.upload(parcel, on_event)?;
        // The label comes first, so that a kill leaves no job without it.
        if let Some(label) = &self.label {
            labels::write(folder, &job_of_upload(&upload).ok_or(RemoteError::Foreign)?, label)?;
        }
        let job: Job = self.link.ask("POST", &format!("/v1/uploads/{upload}/submit"), on_event)?;
        if job.request_id == Some(request_id) { Ok(job) } else { Err(RemoteError::Foreign.into()) }
    }
}

/// Refuses a batch whose sampling noise the server is sure to refuse, before any key is made or sent for it.
fn check_size(prompts: &Prompts, manifest: &ManifestHeader) -> Result<(), RemoteError> {
    let public = &manifest.public;
    let primes = &public.preset.chain().primes()[..public.preset.chain().length_at(PROMPT_LEVEL)];
    let part =
        primes.iter().map(|prime| u64::from(prime.ilog2())).sum::<u64>() * public.preset.degree() as u64 / 8;
    let job = prompts.job(&Stamp::keyless(public.clone()));
    let fits = |prompts: usize| {
        let smaller = completed(
            JobHeader { batch: vec![job.prompt_tokens; prompts], lanes: None, ..job.clone() },
            manifest.most_lanes,
        );
        let parts: u64 = smaller.request_sections().map(|(_, parts)| parts as u64).sum();
        parts * part <= public.most_request_bytes() + BLOCK_BYTES as u64
    };
    let largest = (2..=job.prompts()).rev().find(|&prompts| fits(prompts)).unwrap_or(1);
    if largest == job.prompts() { Ok(()) } else { Err(RemoteError::BatchBytes(largest)) }
}
