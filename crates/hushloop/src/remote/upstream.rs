//! The keys and the server behind `hushloop proxy`.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use hushloop_client::{ClientError, KeyFolder, Prompts, SECRET_FILE};
use hushloop_protocol::{Manifest, ManifestHeader};
use hushloop_proxy::{Encoded, FollowUp, ProxyError, Question, Spelt, Upstream};
use hushloop_text::StreamDecoder;
use hushloop_transport::{RemoteError, is_refusal};

use super::Remote;
use super::keys::stamp_in;
use crate::client::Texts;
use crate::{Answer, Client, Error, ErrorKind, Event, Input, Job, JobStatus, Options, Padding, Params};

/// The refusals after which the same job may be taken if it asks for no cache.
const NO_CACHE_KEPT: [&str; 4] = ["cache_quota", "cache_too_large", "keeping_off", "mismatch"];
/// Those after which the whole conversation may be taken in place of its follow-up.
const NO_CACHE_READ: [&str; 6] =
    ["not_found", "cache_not_found", "cache_not_ready", "cache_not_kept", "cache_unreadable", "mismatch"];

pub(crate) struct Connection {
    remote: Remote,
    folder: PathBuf,
    client: Client,
    options: Options,
    /// One request is made at a time, since each opens the keys again and uses all cores.
    submitting: Mutex<()>,
}

impl Connection {
    /// Makes and uploads keys if that is needed. The preset of keys that exist counts as named, as it does for `encrypt`.
    pub fn open(
        remote: Remote,
        folder: &Path,
        mut options: Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        if options.run.named_preset.is_none() && KeyFolder(folder).has(SECRET_FILE) {
            options = options.params(Params(stamp_in(folder)?.public.preset));
        }
        let writes_text = |manifest: &Manifest| match manifest.header.classifier {
            Some(_) => Err(ProxyError::Classifier.into()),
            None => Ok(()),
        };
        let client = remote.keys_for(folder, &options, writes_text, on_event)?;
        writes_text(client.0.manifest())?;
        let (own, offered) = (&client.0.manifest().header, remote.manifest(on_event)?.0.header);
        if own.template != offered.template || own.public.model_name != offered.public.model_name {
            on_event(Event::Notice(&format!(
                "warning: the server offers another name or chat template than the manifest in {}, which is the one in use. \
                 To take the server's, delete that manifest",
                folder.display()
            )));
        }
        remote.provide_keys(&client, folder, on_event)?;
        Ok(Self { remote, folder: folder.into(), client, options, submitting: Mutex::default() })
    }

    pub fn params(&self) -> Params {
        self.client.params()
    }

    fn request(&self, question: &Question) -> (Texts, Options) {
        let Question { inputs, system, tokens, temperature, seed, keep, padded } = question;
        let options =
            self.options.clone().tokens(*tokens).temperature(*temperature).keep(*keep).system(system);
        let mut options = seed.iter().copied().fold(options, Options::seed);
        options = padded.map(Padding::To).into_iter().fold(options, Options::padding);
        if let Input::Text(_) = inputs[0] {
            options = options.without_template();
        }
        (if let [input] = &inputs[..] { Texts::one(input) } else { Texts::batch(inputs) }, options)
    }

    /// Queues a request. If the server has no room for its cache, an older one of the proxy makes way, or else none is kept.
    fn queue(
        &self,
        label: &str,
        texts: &Texts,
        mut options: Options,
        spare: &dyn Fn(&Job) -> bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error> {
        loop {
            match self.remote.labelling(label)?.queue(&self.folder, texts, &options, on_event) {
                Err(error)
                    if is_refusal(&error, "cache_quota") && self.free_oldest_cache(spare, on_event)? => {}
                Err(error) if options.keep && NO_CACHE_KEPT.iter().any(|code| is_refusal(&error, code)) => {
                    options = options.keep(false);
                }
                other => return other,
            }
        }
    }

    /// Deletes the oldest `spare` job that has a cache and is not in use, and says whether there was one.
    fn free_oldest_cache(
        &self,
        spare: &dyn Fn(&Job) -> bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<bool, Error> {
        for job in self.remote.jobs(&mut *on_event)?.iter().rev() {
            if job.cache_bytes.is_some() && spare(job) {
                match self.remote.delete(&job.id, &mut *on_event) {
                    Err(error) if is_refusal(&error, "cache_in_use") => {}
                    other => {
                        return other.and_then(|()| Remote::remove_label(&self.folder, job)).map(|()| true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// Queues `follow_up`, unless its cache is gone or it cannot go on from that. No decrypted value decides which.
    fn follow(
        &self,
        label: &str,
        follow_up: &FollowUp,
        options: &Options,
        spare: &dyn Fn(&Job) -> bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Option<Job>, Error> {
        let mut queue = || {
            let parent = self.remote.status(&follow_up.job, &mut *on_event)?;
            if parent.cache_bytes.is_none() {
                return Ok(None);
            }
            let options = options.clone().padding(self.options.padding).after(self.remote.history(
                &self.client,
                &parent,
                options,
                &mut *on_event,
            )?);
            self.queue(
                label,
                &Texts::one(&follow_up.rest),
                options,
                &|job| job.id != parent.id && spare(job),
                on_event,
            )
            .map(Some)
        };
        queue().or_else(|error: Error| match error.kind() {
            _ if matches!(error.cause(), Some(ClientError::AfterOutOfRange)) => Err(error),
            ErrorKind::Prompt | ErrorKind::Context => Ok(None),
            _ if NO_CACHE_READ.iter().any(|code| is_refusal(&error, code)) => Ok(None),
            _ => Err(error),
        })
    }

    fn spelt(&self, answer: Answer) -> Result<Spelt, Error> {
        let mut decoder = StreamDecoder::new(self.client.0.tokenizer());
        let pieces =
            answer.tokens.iter().map(|token| token.id.map_or(Ok(String::new()), |id| decoder.push(id)));
        Ok(Spelt { pieces: pieces.collect::<Result<_, _>>()?, answer })
    }
}

impl Upstream for Connection {
    fn manifest(&self) -> &ManifestHeader {
        &self.client.0.manifest().header
    }

    fn encode(&self, question: &Question) -> Result<Encoded, Error> {
        let (texts, options) = self.request(question);
        let prompts: Prompts = texts.checked(self.client.0.tokenizer(), self.manifest(), &options)?;
        let job = prompts.job(self.client.0.stamp());
        let private = prompts.list().iter().map(|prompt| prompt.private().into()).collect();
        Ok(Encoded { prefix: job.prefix, private, padded: job.prompt_tokens })
    }

    fn pad(&self, prefix: usize, length: usize, tokens: usize) -> usize {
        let (context, padding) = (self.manifest().public.context, self.options.padding);
        let room = context.saturating_sub(prefix + tokens);
        match padding {
            Padding::To(fixed) => fixed,
            _ => padding.length(prefix, length, tokens, context).unwrap_or(room),
        }
    }

    fn find(&self, label: &str, on_event: &mut dyn FnMut(Event)) -> Result<Option<Job>, Error> {
        match self.remote.find(&self.folder, label, on_event) {
            Err(error) if matches!(error.cause(), Some(RemoteError::UnknownLabel(_))) => Ok(None),
            other => other.map(Some),
        }
    }

    fn submit(
        &self,
        label: &str,
        question: &Question,
        follow_up: Option<&FollowUp>,
        spare: &dyn Fn(&Job) -> bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error> {
        let _turn = self.submitting.lock().unwrap_or_else(PoisonError::into_inner);
        match self.find(label, on_event)? {
            Some(job) if matches!(job.status, JobStatus::Failed | JobStatus::Cancelled) => {
                Remote::remove_label(&self.folder, &job)?
            }
            Some(job) => return Ok(job),
            None => {}
        }
        let (texts, options) = self.request(question);
        match follow_up
            .map(|follow_up| self.follow(label, follow_up, &options, spare, on_event))
            .transpose()?
            .flatten()
        {
            Some(job) => Ok(job),
            None => self.queue(label, &texts, options, spare, on_event),
        }
    }

    fn status(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<Job, Error> {
        let mut latest = self.remote.status(&job.id, on_event)?;
        // The response is held to the id that was drawn here, whatever the server says now.
        latest.request_id.clone_from(&job.request_id);
        Ok(latest)
    }

    fn fetch(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<Vec<Spelt>, Error> {
        let answers = self.remote.fetch_all(&self.client, job, &self.options, on_event)?;
        answers.each.into_iter().map(|answer| self.spelt(answer)).collect()
    }

    fn forget(&self, job: &Job) -> Result<(), Error> {
        Remote::remove_label(&self.folder, job)
    }

    fn cancel(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        self.remote.cancel(&job.id, on_event).map(drop)
    }
}
