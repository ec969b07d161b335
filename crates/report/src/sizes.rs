//! The exact sizes of a job's files, from their own writers.

use std::io::{self, Read, Write};

use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use hushloop_protocol::{
    BLOCK_BYTES, JobHeader, KeyHeader, Kind, PROMPT_LEVEL, RequestWriter, ResponseWriter, Writer,
    key_sections,
};

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub eval_keys: u64,
    pub request: u64,
    pub response: u64,
}

impl Sizes {
    pub fn of(job: &JobHeader) -> io::Result<Self> {
        let context = Context::new(job.stamp.public.preset);
        let parts = job.ciphertexts_per_token();
        // Any ciphertext is as long as any other, and zeros read as one.
        let seeded = SeededCiphertext::read_from(&context, &mut [PROMPT_LEVEL as u8].chain(io::repeat(0)))?;
        let result = ResultCiphertext::read_from(&context, &mut io::repeat(0))?;

        // A step's noise is as long as a token.
        let request = extrapolate((job.prompt_tokens + job.noise_vectors()) as u64, |sink, tokens| {
            let mut writer = RequestWriter::new(sink, job)?;
            (0..tokens).try_for_each(|_| writer.token(&context, &vec![seeded.clone(); parts]))?;
            writer.finish()
        })?;
        let response = extrapolate(job.new_tokens as u64, |sink, tokens| {
            let mut writer = ResponseWriter::new(sink, job)?;
            (0..tokens).try_for_each(|_| {
                writer.token(&context, &vec![result.clone(); job.ciphertexts_per_result()])
            })?;
            writer.finish()
        })?;

        // Blocks of one byte stand in for those of the keys, since each has the same checksum.
        let header = KeyHeader { stamp: job.stamp.clone() };
        let with_sections = |sink: &mut dyn Write, lengths: &[usize]| {
            let mut writer = Writer::new(sink, Kind::EvaluationKeys, &header)?;
            for &length in lengths {
                writer.section(Default::default(), |section| section.write_all(&vec![0; length]))?;
            }
            writer.finish()
        };
        let sections = key_sections(&job.stamp.public, &context);
        let blocks: u64 = sections.iter().map(|(_, bytes)| bytes.div_ceil(BLOCK_BYTES as u64)).sum();
        let framed = extrapolate(blocks, |sink, length| {
            with_sections(sink, &[vec![length], vec![0; sections.len() - 1]].concat())
        })?;
        Ok(Self { eval_keys: framed - blocks + job.stamp.public.key_bytes(&context), request, response })
    }
}

/// The size of a file of `count` equal items, from those of none and of one.
fn extrapolate(count: u64, write: impl Fn(&mut dyn Write, usize) -> io::Result<()>) -> io::Result<u64> {
    let size = |items| {
        let mut file = Vec::new();
        write(&mut file, items).map(|()| file.len() as u64)
    };
    let empty = size(0)?;
    Ok(empty + count * (size(1)? - empty))
}
