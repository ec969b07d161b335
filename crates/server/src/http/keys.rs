//! A client's stored evaluation keys. They can be listed and deleted, but not read back.

use hushloop_protocol::wire::List;

use super::{Call, Refusal, Reply, json};

const WHAT: &str = "key set";

pub(super) fn list(call: &mut Call) -> Reply {
    Ok(json(&List::whole(call.shared.store.keys(&call.owner)?)))
}

pub(super) fn show(call: &mut Call) -> Reply {
    let all = call.shared.store.keys(&call.owner)?;
    all.iter().find(|keys| keys.id == call.id()).map(json).ok_or_else(|| Refusal::not_found(WHAT))
}

pub(super) fn delete(call: &mut Call) -> Reply {
    if !call.shared.store.delete_keys(&call.owner, call.id())? {
        return Err(Refusal::not_found(WHAT));
    }
    Ok(json(&serde_json::json!({ "id": call.id(), "object": "keys", "deleted": true })))
}
