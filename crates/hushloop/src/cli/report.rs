//! Results as JSON. Scripts rely on these names.

use hushloop::{Answer, Answers, FileInfo, Generation, Step, Token, Verification};
use serde_json::{Value, json};

pub fn answer(answer: &Answer) -> Value {
    if let Some(scores) = &answer.scores {
        let choices =
            scores.choices.iter().map(|own| json!({ "text": own.text, "probability": own.probability }));
        return json!({ "choices": Vec::from_iter(choices), "status": scores.status.name(), "secure": answer.secure });
    }
    let tokens: Vec<_> = answer.tokens.iter().map(token).collect();
    json!({ "text": answer.text, "secure": answer.secure, "tokens": tokens, "finish_reason": answer.finish_reason.name(),
        "end_status": answer.end_status.map(|status| status.name()) })
}

/// A lone answer's own fields, or those of each answer of a batch.
pub fn answers(answers: &Answers, ids: &[Value]) -> Value {
    let each = with_ids(answers.each.iter().map(answer).collect(), ids);
    let mut fields = if answers.is_batch {
        json!({ "results": each, "secure": each[0]["secure"] })
    } else {
        each[0].clone()
    };
    fields["request_id"] = json!(answers.request_id);
    fields
}

fn token(token: &Token) -> Value {
    let mut fields = json!({ "id": token.id, "status": token.status.name() });
    if let Some(gap) = token.gap {
        fields["gap"] = gap.into();
    }
    fields
}

pub fn steps(steps: &[Step]) -> Value {
    let step = |step: &Step| {
        json!({
            "kind": step.kind.name(),
            "context": step.context,
            "bootstraps": step.bootstraps,
            "lookups": step.lookups,
            "seconds": step.seconds,
        })
    };
    steps.iter().map(step).collect()
}

pub fn generation(generation: &Generation) -> Value {
    let mut fields = result(generation);
    fields["steps"] = steps(&generation.steps);
    fields
}

pub fn batch(generations: &[Generation], ids: &[Value]) -> Value {
    let results = with_ids(generations.iter().map(result).collect(), ids);
    json!({ "results": results, "secure": generations[0].answer.secure, "steps": steps(&generations[0].steps) })
}

pub fn chat(turns: &[Generation]) -> Value {
    json!({ "turns": Vec::from_iter(turns.iter().map(generation)), "secure": turns[0].answer.secure })
}

fn with_ids(mut results: Vec<Value>, ids: &[Value]) -> Vec<Value> {
    for (result, id) in results.iter_mut().zip(ids).filter(|(_, id)| !id.is_null()) {
        result["id"] = id.clone();
    }
    results
}

fn result(generation: &Generation) -> Value {
    let mut fields = answer(&generation.answer);
    fields["prompt_ids"] = json!(generation.prompt_ids);
    if let Some(checks) = &generation.verification {
        fields["verification"] = verification(checks);
    }
    fields
}

fn verification(checks: &Verification) -> Value {
    let steps = (checks.steps.iter())
        .map(|step| json!({ "id": step.id, "plain_id": step.plain_id, "gap": step.gap, "alignment": step.alignment }));
    json!({
        "agreement": checks.agreement(),
        "first_differing_step": checks.first_difference(),
        "steps": Vec::from_iter(steps),
    })
}

pub fn file(info: &FileInfo) -> Value {
    let mut fields = json!({
        "kind": info.kind.name(),
        "version": info.version,
        "bytes": info.bytes,
        "params": info.params.name(),
        "secure": info.params.is_secure(),
        "model": info.model,
        "model_digest": info.model_digest,
        "vocabulary": info.vocabulary,
        "context": info.context,
        "tables": info.tables,
    });
    if let Some(key_id) = &info.key_id {
        fields["key_id"] = json!(key_id);
    }
    if let Some(job) = &info.job {
        fields["request_id"] = json!(job.request_id);
        fields["prefix_ids"] = json!(job.prefix_ids);
        fields["temperature"] = json!(job.temperature);
        fields["prompt_tokens"] = json!(job.prompt_tokens);
        fields["padded"] = json!(job.padded);
        fields["new_tokens"] = json!(job.new_tokens);
        fields["score"] = json!(job.score);
        if let Some(after) = &job.after {
            (fields["after"], fields["earlier_tokens"]) = (json!(after), json!(job.earlier_tokens));
        }
        if !job.batch.is_empty() {
            fields["batch"] = json!(job.batch);
        }
    }
    fields
}
