//! A request that is sent in parts, by tus, and then submitted.

use std::fs::File;
use std::io::Seek;

use hushloop_protocol::wire::job_of_upload;
use hushloop_protocol::{Kind, Reader, RequestReader};

use super::part::Loss;
use super::{Call, Refusal, Reply, jobs, uploads};
use crate::store::{NewJob, Upload};

pub(super) fn create(call: &mut Call) -> Reply {
    let (length, most) = (uploads::length(call)?, call.shared.offer.request_bytes);
    if length > most {
        return Err(Refusal::too_large("a request", most).about("Upload-Length"));
    }
    uploads::start(call, Kind::Request, length)
}

/// The job's id follows from the upload's, so a repeated call finds the job that the first one made.
pub(super) fn submit(call: &mut Call) -> Reply {
    let _transfer = call.transfer()?;
    let (store, missing) = (&call.shared.store, || Refusal::not_found("upload of a request"));
    let id = job_of_upload(call.id()).ok_or_else(missing)?;
    let look = || store.upload(&call.owner, call.id());
    let _hold = look()?.map(|upload| call.hold(&upload.id)).transpose()?;
    if let Some(upload) = look()? {
        if upload.received < upload.length {
            let message =
                format!("the upload has {} of {} bytes. Send the rest first", upload.received, upload.length);
            return Err(Refusal::conflict("upload_unfinished", message));
        }
        queue(call, &upload, &id).map_err(|refusal| Loss::of_content(refusal).suffer(call, &upload))?;
        call.note(format_args!("{id}: queued"));
    }
    jobs::reply(call, store.job(&call.owner, &id)?.ok_or_else(missing)?)
}

fn queue(call: &Call, upload: &Upload, id: &str) -> Result<(), Refusal> {
    let mut file = File::open(call.shared.store.upload_file(&upload.id))?;
    let request = RequestReader::new(Reader::new(&file, jobs::NAME)?)?;
    let header = request.job().clone();
    jobs::require_offered(&call.shared.offer, &header)?;
    let job = NewJob::new(id, &call.owner, &header);
    call.shared.store.foresee(&job)?;
    let context = call.shared.offer.context(&request.job().stamp.public);
    request.each_ciphertext(context, drop)?;
    file.rewind()?;
    let digest = blake3::Hasher::new().update_reader(&file)?.finalize().to_hex();
    let job = NewJob { cache_bytes: jobs::cache_bytes(&call.shared.offer, &header)?, ..job };
    Ok(call.shared.store.queue_upload(upload, &job, &digest)?)
}
