//! The routes of files and batches.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::multipart::{MultipartError, MultipartRejection};
use axum::extract::{Multipart, Path, Query, State};
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::app::{App, Outcome, Sent, blocking, json_reply, parameters};
use crate::call::Parameters;
use crate::files::{self, StoredFile};
use crate::refusal::Refusal;
use crate::store::new_id;

type Own = State<Arc<App>>;
type Asked = Query<BTreeMap<String, String>>;

async fn answer(
    State(app): Own,
    work: impl FnOnce(&App) -> Result<Value, Refusal> + Send + 'static,
) -> Outcome {
    Ok(json_reply(&blocking(move || work(&app)).await?))
}

pub async fn upload(app: Own, form: Result<Multipart, MultipartRejection>) -> Outcome {
    let mut form = form.map_err(|error| Refusal::new(error.status(), "invalid_body", error.body_text()))?;
    let broken = |error: MultipartError| {
        let message = format!("{}. A file may have up to {} MiB", error.body_text(), files::MOST_BYTES >> 20);
        Refusal::new(error.status(), "invalid_body", message)
    };
    let mut file = None;
    while let Some(field) = form.next_field().await.map_err(broken)? {
        let [name, filename] =
            [field.name(), field.file_name()].map(|text| text.unwrap_or_default().to_owned());
        match (name.as_str(), field.bytes().await.map_err(broken)?) {
            ("file", content) if file.is_none() => file = Some((filename, content)),
            ("purpose", purpose) if purpose == files::INPUT => {}
            ("purpose", _) => return Err(Refusal::invalid("purpose", "must be batch")),
            _ => return Err(Refusal::unsupported(&name)),
        }
    }
    let (filename, content) = file.ok_or_else(|| Refusal::invalid("file", "is missing"))?;
    answer(app, move |app| {
        Ok(StoredFile::create(
            &app.shared.store,
            new_id(files::ID_PREFIX),
            &filename,
            files::INPUT,
            &content,
        )?
        .json())
    })
    .await
}

pub async fn files(app: Own, Query(mut asked): Asked) -> Outcome {
    let purpose = asked.remove("purpose");
    answer(app, move |app| {
        let all = app.shared.store.read_all::<StoredFile>(files::ID_PREFIX)?;
        let wanted =
            all.iter().filter(|file| purpose.as_ref().is_none_or(|purpose| file.purpose == *purpose));
        page(wanted.map(StoredFile::json).collect(), &asked)
    })
    .await
}

pub async fn file(app: Own, Path(id): Path<String>) -> Outcome {
    answer(app, move |app| Ok(StoredFile::find(&app.shared.store, &id)?.json())).await
}

pub async fn content(State(app): Own, Path(id): Path<String>) -> Outcome {
    let content =
        blocking(move || StoredFile::find(&app.shared.store, &id)?.content(&app.shared.store)).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], content)
        .into_response())
}

pub async fn delete_file(app: Own, Path(id): Path<String>) -> Outcome {
    answer(app, move |app| {
        StoredFile::find(&app.shared.store, &id)?.delete(&app.shared.store)?;
        Ok(json!({ "id": id, "object": "file", "deleted": true }))
    })
    .await
}

pub async fn create(app: Own, body: Sent) -> Outcome {
    answer(app, |app| app.batches.create(parameters(body)?)).await
}

pub async fn all(app: Own, Query(asked): Asked) -> Outcome {
    answer(app, move |app| page(app.batches.all(), &asked)).await
}

pub async fn one(app: Own, Path(id): Path<String>) -> Outcome {
    answer(app, move |app| app.batches.get(&id)).await
}

pub async fn cancel(app: Own, Path(id): Path<String>) -> Outcome {
    answer(app, move |app| app.batches.cancel(&id)).await
}

/// The part of a list that `order`, `after` and `limit` ask for. By default that is all of it, newest first.
fn page(mut all: Vec<Value>, asked: &BTreeMap<String, String>) -> Result<Value, Refusal> {
    let mut given = Parameters::new(json!(asked))?;
    let order = given.take("order", "asc or desc", |order: &String| order == "asc" || order == "desc")?;
    let after: Option<String> = given.take("after", "an id", |_| true)?;
    let count = |text: &String| text.parse::<usize>().ok().filter(|&count| count > 0);
    let limit = given.take("limit", "a whole number above 0", |text| count(text).is_some())?;
    given.finish(|_, _| false)?;
    let compare = |one: Option<&str>, other: Option<&str>| {
        if order.as_deref() == Some("asc") { one.cmp(&other) } else { other.cmp(&one) }
    };
    all.sort_by(|one, other| compare(one["id"].as_str(), other["id"].as_str()));
    all.retain(|entry| after.is_none() || compare(entry["id"].as_str(), after.as_deref()).is_gt());
    let (total, data) =
        (all.len(), &all[..limit.as_ref().and_then(count).unwrap_or(usize::MAX).min(all.len())]);
    let [first, last] = [data.first(), data.last()].map(|entry| entry.map(|entry| &entry["id"]));
    Ok(
        json!({ "object": "list", "data": data, "first_id": first, "last_id": last, "has_more": data.len() < total }),
    )
}
