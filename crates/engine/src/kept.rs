//! The kept cache that a follow-up goes on from.

use std::io::Read;

use hushloop_base::Error;
use hushloop_ckks::Context;
use hushloop_model::Model;
use hushloop_nn::Calibration;
use hushloop_plan::Plan;
use hushloop_protocol::{CacheReader, JobHeader, Reader};
use hushloop_runtime::KeptCache;

use crate::EngineError;

/// A kept cache that belongs to a request, and whose blocks are still to be read.
pub struct EarlierTurns<R> {
    reader: CacheReader<R>,
    /// The ranges that its conversation is tied to.
    pub calibration: Calibration,
}

impl<R: Read> EarlierTurns<R> {
    /// Checks that `file` is the cache that `job` goes on from, or that there is none and `job` needs none.
    pub fn open(file: Option<Reader<R>>, model: &Model, job: &JobHeader) -> Result<Option<Self>, Error> {
        let (file, after) = match (file, &job.after) {
            (Some(file), Some(after)) => (file, after),
            (None, Some(_)) => return Err(EngineError::NoKeptCache.into()),
            (Some(_), None) => return Err(EngineError::NoFollowUp.into()),
            (None, None) => return Ok(None),
        };
        let mut reader = CacheReader::new(file)?;
        let (kept, foreign) = (reader.job(), |why: &str| EngineError::ForeignCache(why.into()));
        kept.stamp.require_same(&job.stamp).map_err(|mismatch| foreign(&mismatch.to_string()))?;
        if kept.request_id != Some(after.request_id) {
            return Err(foreign("the request follows another turn").into());
        }
        if kept.turns() != after.turns || kept.prefix != job.prefix {
            return Err(foreign("the request follows an unfinished response to that turn").into());
        }
        let calibration =
            reader.ranges(|json| Calibration::from_pinned(json, model.config(), &job.prefix))?;
        Ok(Some(Self { reader, calibration }))
    }

    /// Reads the blocks, and checks that they are those which `plan` reads.
    pub fn load(self, context: &Context, plan: &Plan) -> Result<KeptCache, Error> {
        let cache = self.reader.blocks(|section| KeptCache::read(context, section))?;
        let unfit = || EngineError::ForeignCache("its blocks are not those of these turns".into()).into();
        if cache.fits(plan) { Ok(cache) } else { Err(unfit()) }
    }
}
