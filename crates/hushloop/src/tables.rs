//! Lookup tables cost three more secrets and larger keys, so they serve only when asked for or needed.

use hushloop_engine::{Length, Workload};
use hushloop_plan::{PlanError, Unplaceable};

use crate::{Error, Event, Model, Options, Schemes};

/// Whether a manifest asks for the keys for tables. Unless `options` decide, a job that goes past position 0 is planned
/// without them. Any other obstacle is left for a real job to report, since tables would not remove it.
pub(crate) fn needs_tables(model: &Model, options: &Options, on_event: &mut dyn FnMut(Event)) -> bool {
    let mut plan_short_job = || {
        let prefix = model.public_prefix(options)?;
        let workload = Workload::new(&model.0, &options.run, &prefix, Length { prompt: 2, new: 1 });
        workload.admit_simulation()?;
        workload.planned(on_event)
    };
    if options.run.has_schemes {
        options.run.offers_tables()
    } else {
        plan_short_job().is_err_and(|error| lacks_tables(&error))
    }
}

fn lacks_tables(error: &Error) -> bool {
    matches!(error.cause(), Some(PlanError::Unplaceable(Unplaceable::NeedsTables(_))))
}

/// Does a job that has no keys yet as it would run with those of a default manifest: in CKKS alone, or with tables if
/// the planner cannot do without them. That shows before any token is computed.
pub(crate) fn if_needed<T>(
    options: &Options,
    mut job: impl FnMut(&Options) -> Result<T, Error>,
) -> Result<T, Error> {
    match job(options) {
        Err(error) if !options.run.has_schemes && lacks_tables(&error) => {
            job(&options.clone().schemes(Schemes::Auto))
        }
        outcome => outcome,
    }
}
