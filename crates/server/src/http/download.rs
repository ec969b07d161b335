//! The manifest and the results, which a client can fetch in several attempts.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use hushloop_protocol::Hex;
use hushloop_protocol::wire::FILE_CONTENT;
use hyper::body::Frame;
use tokio::io::{AsyncRead, ReadBuf};

use super::{Call, Refusal, Reply, jobs};

const FRAME_BYTES: usize = 128 << 10;

/// A file ends with a hash that depends on all of it, and this much of that names its version.
const TAG_BYTES: usize = 16;

pub(super) fn manifest(call: &mut Call) -> Reply {
    let file = &call.shared.offer.file;
    let tag = *file.last_chunk().expect("a manifest ends with a hash");
    from_range(call, file.len() as u64, tag, |start| Ok(file.slice(start as usize..).into()))
}

pub(super) fn result(call: &mut Call) -> Reply {
    let job = jobs::find(call)?;
    if job.tokens_done == 0 {
        let message = format!("the job is {} and has no finished token", job.status.name());
        return Err(Refusal::conflict("no_tokens", message));
    }
    // The open file stays whole even if the job replaces it meanwhile.
    let mut file = File::open(call.shared.store.job_files(&job.id).response)?;
    let mut tag = [0; TAG_BYTES];
    let length = file.seek(SeekFrom::End(-(TAG_BYTES as i64)))? + TAG_BYTES as u64;
    file.read_exact(&mut tag)?;
    from_range(call, length, tag, |start| {
        file.seek(SeekFrom::Start(start))?;
        Ok(Body::new(Download { file: file.into(), buffer: vec![0; FRAME_BYTES] }))
    })
}

/// Answers with what `rest` gives from the start of the range. Any other kind of range than `START-` gets
/// the whole file, as HTTP allows.
fn from_range(
    call: &Call,
    length: u64,
    tag: [u8; TAG_BYTES],
    rest: impl FnOnce(u64) -> io::Result<Body>,
) -> Reply {
    let tag = format!("\"{}\"", Hex(tag));
    let start =
        call.header("Range")?.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let unchanged = call.header("If-Range")?.is_none_or(|known| known == tag);
    let start = start.filter(|&start: &u64| unchanged && start < length);

    let status = if start.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = start.map(|start| ("content-range", format!("bytes {start}-{}/{length}", length - 1)));
    let start = start.unwrap_or(0);
    let headers = [
        ("content-type", FILE_CONTENT.into()),
        ("content-length", (length - start).to_string()),
        ("etag", tag),
    ];
    Ok((status, headers, AppendHeaders(range), rest(start)?).into_response())
}

struct Download {
    file: tokio::fs::File,
    buffer: Vec<u8>,
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { file, buffer } = self.get_mut();
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(file).poll_read(context, &mut buffer))?;
        let bytes = buffer.filled();
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(Bytes::copy_from_slice(bytes)))))
    }
}
