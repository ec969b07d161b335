//! The exact sizes of a job's files, from their own writers.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::iter::repeat_n;

use hushloop_ckks::{Ciphertext, Context, ResultCiphertext, SeededCiphertext};
use hushloop_engine::response_header;
use hushloop_nn::Calibration;
use hushloop_plan::Plan;
use hushloop_protocol::{
    BLOCK_BYTES, CacheHeader, JobHeader, KeyHeader, Kind, PROMPT_LEVEL, Writer, key_sections,
};

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub eval_keys: u64,
    pub request: u64,
    pub response: u64,
    /// A batch has none.
    pub cache: Option<u64>,
}

impl Sizes {
    pub fn of(job: &JobHeader, plan: &Plan, calibration: &Calibration) -> io::Result<Self> {
        let context = Context::new(job.stamp.public.preset);
        // Any ciphertext is as long as any other, and zeros read as one.
        let (mut seeded, mut result) = (Vec::new(), Vec::new());
        SeededCiphertext::read_from(&context, &mut [PROMPT_LEVEL as u8].chain(io::repeat(0)))?
            .write_to(&context, &mut seeded)?;
        ResultCiphertext::read_from(&context, &mut io::repeat(0))?.write_to(&context, &mut result)?;

        let keys = key_sections(&job.stamp.public, &context).into_iter().map(|(_, bytes)| bytes);
        let request = job.request_sections().map(|(_, parts)| parts as u64 * seeded.len() as u64);
        // A section of sketches begins with their number.
        let answered = &response_header(job, plan);
        let section = answered.ciphertexts_per_result() * result.len() + usize::from(job.sketch().is_some());
        let response =
            repeat_n(section as u64, plan.parts() * job.new_tokens.div_ceil(answered.steps_per_section()));
        let cache = || {
            let sections = [calibration.pinned().len() as u64, blocks_bytes(&context, plan)?];
            file_bytes(
                |file| Writer::new(file, Kind::Cache, &CacheHeader { job: job.clone() }),
                sections.into_iter(),
            )
        };
        let key_header = KeyHeader { stamp: job.stamp.clone() };
        Ok(Self {
            eval_keys: file_bytes(|file| Writer::new(file, Kind::EvaluationKeys, &key_header), keys)?,
            request: file_bytes(|file| Writer::new(file, Kind::Request, job), request)?,
            response: file_bytes(|file| Writer::new(file, Kind::Response, answered), response)?,
            cache: job.batch.is_empty().then(cache).transpose()?,
        })
    }
}

/// The list of a kept cache's blocks: their number, and then each one after the two numbers that name it.
fn blocks_bytes(context: &Context, plan: &Plan) -> io::Result<u64> {
    let (word, mut counts) = (size_of::<u64>() as u64, BTreeMap::<usize, u64>::new());
    plan.final_cache().into_values().for_each(|level| *counts.entry(level).or_default() += 1);
    counts.into_iter().try_fold(word, |bytes, (level, count)| {
        let mut block = Vec::new();
        Ciphertext::read_from(context, &mut [level as u8].chain(io::repeat(0)))?
            .write_to(context, &mut block)?;
        Ok(bytes + count * (2 * word + block.len() as u64))
    })
}

/// The size of the file that `start` begins, with sections of these lengths. What a section and each of its blocks add is
/// measured on sections of no byte and of one.
fn file_bytes(
    start: impl Fn(&mut Vec<u8>) -> io::Result<Writer<&mut Vec<u8>>>,
    sections: impl Iterator<Item = u64>,
) -> io::Result<u64> {
    let size = |section: Option<&[u8]>| {
        let mut file = Vec::new();
        let mut writer = start(&mut file)?;
        if let Some(bytes) = section {
            writer.section(Default::default(), |sink| sink.write_all(bytes))?;
        }
        writer.finish()?;
        io::Result::Ok(file.len() as u64)
    };
    let (bare, empty, one_byte) = (size(None)?, size(Some(&[]))?, size(Some(&[0]))?);
    let (head, checksum) = (empty - bare, one_byte - empty - 1);
    Ok(bare + sections.map(|bytes| head + bytes + checksum * bytes.div_ceil(BLOCK_BYTES as u64)).sum::<u64>())
}
