//! Lookup tables cost three more secrets and larger keys, so they serve only when asked for or needed.

use hushloop_plan::{PlanError, Unplaceable};

use crate::error::Cause;
use crate::workload::Workload;
use crate::{Error, Event, Model, Options, Schemes};

/// Whether a manifest asks for the keys for tables. Unless `options` decide, the smallest job is planned without them.
pub(crate) fn needs_tables(
    model: &Model,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<bool, Error> {
    if options.has_schemes {
        return Ok(options.offers_tables());
    }
    let workload = Workload {
        model,
        preset: options.preset(),
        prefix: &model.public_prefix(options)?,
        prompt_tokens: 1,
        batch: &[],
        new_tokens: 1,
        temperature: 0.0,
        settings: options.settings,
        selection: options.selection,
    };
    // If this machine cannot tell, keys with tables serve either way.
    Ok(workload
        .admit_simulation()
        .and_then(|()| workload.with_plan(options, &mut on_event, |_, _| Ok(())))
        .is_err())
}

/// Does a job that has no keys yet as it would run with those of a default manifest: in CKKS alone, or with tables if
/// the planner cannot do without them. That shows before any token is computed.
pub(crate) fn if_needed<T>(
    options: &Options,
    mut job: impl FnMut(&Options) -> Result<T, Error>,
) -> Result<T, Error> {
    let lacks_tables = |error: &Error| {
        matches!(error.cause(), Cause::Plan(PlanError::Unplaceable(Unplaceable::NeedsTables(_))))
    };
    match job(options) {
        Err(error) if !options.has_schemes && lacks_tables(&error) => {
            job(&options.clone().schemes(Schemes::Auto))
        }
        outcome => outcome,
    }
}
