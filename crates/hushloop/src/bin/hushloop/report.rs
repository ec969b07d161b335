//! Results as JSON. Scripts rely on these names.

use hushloop::{Answer, BootstrapBench, FileInfo, Generation, Params, Step, Token, Verification};
use serde_json::{Value, json};

pub fn answer(answer: &Answer) -> Value {
    let tokens: Vec<_> = answer.tokens.iter().map(token).collect();
    json!({ "text": answer.text, "secure": answer.secure, "tokens": tokens })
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
            // Every function is a CKKS polynomial, so no value goes through a table.
            "lookups": 0,
            "seconds": step.seconds,
        })
    };
    steps.iter().map(step).collect()
}

pub fn generation(generation: &Generation) -> Value {
    let mut fields = answer(&generation.answer);
    fields["prompt_ids"] = json!(generation.prompt_ids);
    fields["steps"] = steps(&generation.steps);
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
    });
    if let Some(key_id) = &info.key_id {
        fields["key_id"] = json!(key_id);
    }
    if let Some(job) = &info.job {
        fields["prefix_ids"] = json!(job.prefix_ids);
        fields["temperature"] = json!(job.temperature);
        fields["prompt_tokens"] = json!(job.prompt_tokens);
        fields["new_tokens"] = json!(job.new_tokens);
    }
    fields
}

pub fn bootstrap(bench: &BootstrapBench, params: Params) -> Value {
    json!({
        "seconds": bench.seconds,
        "slots": bench.slots,
        "levels_left": bench.levels_left,
        "worst_bits": bench.worst_bits,
        "params": params.name(),
        "secure": params.is_secure(),
        "kernel": bench.kernel,
        "threads": rayon::current_num_threads(),
    })
}
