//! What the service offers, and so which files it accepts.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::Bytes;
use hushloop_ckks::Context;
use hushloop_params::Preset;
use hushloop_protocol::{BLOCK_BYTES, JobHeader, Manifest, PublicParams};

use crate::Settings;

/// What only the holder of the model can tell from a request's header.
pub trait Expert: Send + Sync {
    /// Says why the model cannot answer it, if so.
    fn vet(&self, job: &JobHeader) -> Result<(), String>;

    /// Its time on a typical machine. The queue scales that by the speed of the jobs that it has seen.
    fn seconds(&self, job: &JobHeader) -> Option<f64>;

    /// An upper estimate of the size of its kept cache, or why it can have none. This may take as long as planning it.
    fn cache_bytes(&self, job: &JobHeader) -> Result<u64, String>;
}

pub(crate) struct Offer {
    pub public: PublicParams,
    pub expert: Box<dyn Expert>,
    /// The manifest as a file.
    pub file: Bytes,
    /// One for each preset whose keys it takes.
    contexts: Vec<Arc<Context>>,
    /// The sizes that a file of evaluation keys can have.
    pub key_bytes: RangeInclusive<u64>,
    /// No request for one prompt that fits the context is larger. A batch and its sampling noise must keep within it too.
    pub request_bytes: u64,
    /// Whether a job may ask for logits.
    pub scores: bool,
    /// Whether a job may keep its cache.
    pub keeps: bool,
}

impl Offer {
    pub fn new(manifest: Manifest, expert: Box<dyn Expert>, settings: &Settings) -> std::io::Result<Self> {
        let mut file = Vec::new();
        manifest.write(&mut file)?;
        let public = &manifest.header.public;
        let contexts =
            Vec::from_iter(Preset::all().filter(|preset| public.preset.takes(preset)).map(Context::new));
        // The header takes at most a block, and checksums far less than a thousandth.
        let framed = |bytes: u64| bytes + bytes / 1000 + BLOCK_BYTES as u64;
        let with_tables = PublicParams { tables: true, ..public.clone() };
        let least = contexts.iter().map(|context| context.evaluation_key_bytes()).fold(u64::MAX, u64::min);
        let most = contexts.iter().map(|context| with_tables.key_bytes(context)).fold(0, u64::max);
        Ok(Self {
            key_bytes: least..=framed(most),
            request_bytes: framed(public.most_request_bytes()),
            scores: settings.scoring || manifest.header.classifier.is_some(),
            keeps: settings.limits.cache_bytes > 0,
            file: file.into(),
            contexts,
            public: manifest.header.public,
            expert,
        })
    }

    /// The context for a file with these public parameters. It must have been found to suit the offer.
    pub fn context(&self, public: &PublicParams) -> &Arc<Context> {
        self.contexts.iter().find(|context| context.preset() == public.preset).unwrap_or(&self.contexts[0])
    }
}
