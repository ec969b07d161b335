//! Clients take turns, and learn where their jobs stand.

use serde_json::{Value, json};

use crate::harness::{Caller, Order, Site};

fn positions(jobs: &[(&Caller, &String)]) -> Value {
    jobs.iter().map(|(caller, job)| caller.get(job)["queue_position"].clone()).collect()
}

#[test]
fn a_client_with_many_jobs_holds_another_up_for_one_at_a_time() {
    let site = Site::new();
    let service = site.start();
    let [many, few] = [0, 1].map(|number| service.caller(number));
    assert_eq!(many.store_keys(), few.store_keys());
    let [a1, a2, a3, a4] = [1, 2, 1, 1].map(|tokens| many.new_job(tokens));
    many.until(&a1, "seconds_left", 90.0);
    let [b1, b2] = [3, 1].map(|tokens| few.new_job(tokens));
    let order = [(&many, &a1), (&few, &b1), (&many, &a2), (&few, &b2), (&many, &a3), (&many, &a4)];
    assert_eq!(positions(&order), json!([0, 1, 2, 3, 4, 5]));

    // The planner gives 60 s a token. Three quarters of one take this worker 90 s, so it is half as fast.
    many.until(&a4, "seconds_to_start", 90.0 + 120.0 * 7.0);
    let starts: Value =
        order.iter().map(|(caller, job)| caller.get(job)["seconds_to_start"].clone()).collect();
    assert_eq!(starts, json!([null, 90.0, 450.0, 690.0, 810.0, 930.0]));

    for (done, (caller, job)) in order.into_iter().enumerate() {
        caller.until(job, "status", "in_progress");
        let expected: Value = (0..order.len()).map(|index| json!(index.checked_sub(done))).collect();
        assert_eq!(positions(&order), expected);
        service.order(Order::End(Ok(())));
    }
}

#[test]
fn neither_a_restart_nor_a_job_that_waits_for_memory_costs_a_client_its_turn() {
    let site = Site::new();
    let service = site.start();
    let [many, few] = [0, 1].map(|number| service.caller(number));
    assert_eq!(many.store_keys(), few.store_keys());
    let [running, _, _] = [1, 1, 1].map(|tokens| many.new_job(tokens));
    many.until(&running, "status", "in_progress");
    let [large, small] = [6, 1].map(|tokens| few.new_job(tokens));
    drop(service);

    let service = site.start();
    let [many, few] = [0, 1].map(|number| service.caller(number));
    many.until(&running, "seconds_left", 90.0);
    for _ in 0..3 {
        many.new_job(1);
    }
    service.order(Order::End(Ok(())));
    few.until(&small, "status", "in_progress");
    assert!(few.until(&large, "waiting_for", "memory")["seconds_to_start"].is_null());
}
