//! Both placements against brute force.

use hushloop_approx::Interval;
use hushloop_graph::{Lookup, Owners, State, Tabulated};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::Schedule;

const TOP: usize = 10;
const TOKEN: Op = Op::Token { position: 0, piece: 0 };

/// Products get dearer with the level, and a lookup's prescale stands for the size of its table.
fn pricing(node: &Node, level: usize, bootstraps: bool) -> u64 {
    match &node.op {
        Op::Lookup(lookup) => 60 + 5 * level as u64 + u64::from(lookup.prescale),
        Op::Candidate(_) if bootstraps => 50 + 10 * node.inputs.len() as u64 + 5 * level as u64,
        op => (op.depth() * (2 + level)) as u64,
    }
}

fn solve(
    graph: &Graph,
    placement: Placement,
    schemes: Schemes,
) -> Result<(Schedule, Vec<Comparison>), Unplaceable> {
    let settings = Settings { placement, schemes, ..Settings::default() };
    let (decisions, comparisons) = Problem { graph, top: TOP, settings, pricing: &pricing }.solve()?;
    Ok((Schedule::new(graph, settings, &decisions), comparisons))
}

fn by_rule(graph: &Graph) -> Result<Schedule, Unplaceable> {
    Ok(solve(graph, Placement::Rule, Schemes::Ckks)?.0)
}

fn raised(schedule: &Schedule) -> Vec<usize> {
    schedule.instructions().filter(|(at, _)| at.bootstraps).map(|(at, _)| at.level).collect()
}

/// Runs a schedule forwards on levels alone, and gives its cost unless a value falls short.
fn cost(schedule: &Schedule) -> Option<u64> {
    let (mut levels, mut total) = (vec![0; schedule.values()], 0);
    for (instruction, node) in schedule.instructions() {
        let given = match node.op {
            Op::Token { .. } => PROMPT_LEVEL,
            _ if instruction.bootstraps => TOP,
            _ => node.inputs.iter().map(|&input| levels[input]).min().unwrap(),
        };
        given.checked_sub(instruction.level)?;
        levels[node.outputs.clone()].fill(instruction.level - node.op.depth());
        total += pricing(node, instruction.level, instruction.bootstraps);
    }
    Some(total)
}

fn deepen(graph: &mut Graph, x: Value, depth: usize) -> Value {
    (0..depth).fold(x, |x, _| graph.multiply(x, x))
}

fn keep(graph: &mut Graph, x: Value, depth: usize) {
    graph.push(Op::Store { state: State { tensor: 0, index: 0 }, depth }, &[x]);
}

/// Stages of these depths with a candidate before each, from level 2 to level 0.
fn chain(depths: &[usize]) -> Graph {
    let mut graph = Graph::default();
    let mut x = graph.apply(TOKEN, &[]);
    for &depth in depths {
        x = graph.bootstrap_candidate(&[x], 1)[0];
        x = deepen(&mut graph, x, depth);
    }
    keep(&mut graph, x, 0);
    graph
}

/// A few stages with bypasses, stores, range checks and choices, some of whose scheme switches carry a passenger.
fn tangle(random: &mut ChaCha8Rng) -> Graph {
    let (mut graph, function) =
        (Graph::default(), Tabulated::new("1/x", f64::recip, Interval::new(1.0, 2.0), 0.1));
    let mut x = graph.apply(TOKEN, &[]);
    let mut earlier = vec![x];
    for stage in 0..5 {
        x = graph.bootstrap_candidate(&[x], 1)[0];
        earlier.push(x);
        let [before, series, after] = [3, 6, 4].map(|most| random.random_range(0..=most));
        let t = deepen(&mut graph, x, before);
        let mut y = t;
        if stage % 2 == 0 || random.random() {
            let lookup = Op::Lookup(Lookup {
                function: function.clone(),
                owners: Owners::ONE,
                prescale: random.random_range(0..60),
            });
            let has_passenger: bool = random.random();
            let by_table = |g: &mut Graph| {
                if has_passenger { g.push(lookup, &[t, x]) } else { vec![g.apply(lookup, &[t]), x] }
            };
            let by_series = |g: &mut Graph| {
                g.push(Op::RangeCheck(series), &[t]);
                vec![deepen(g, t, series), x]
            };
            let results = graph.either(by_series, by_table);
            y = graph.multiply(results[0], results[1]);
        }
        if random.random_ratio(1, 4) {
            keep(&mut graph, y, random.random_range(0..4));
        }
        y = deepen(&mut graph, y, after);
        x = graph.sum(&[y, earlier[earlier.len() - random.random_range(1..=2).min(stage + 1)]]);
    }
    keep(&mut graph, x, 0);
    graph
}

#[test]
fn the_search_equals_brute_force_and_never_costs_more_than_the_rule() {
    let (mut random, mut solved, mut gains, mut mixed) = (ChaCha8Rng::seed_from_u64(4), 0, 0, 0);
    for _ in 0..120 {
        let graph = tangle(&mut random);
        let count = graph.nodes().iter().filter(|node| is_decision(node)).count();
        let attempt = |bits: usize| {
            let decisions = Decisions((0..count).map(|at| bits >> at & 1 == 1).collect());
            Some((cost(&Schedule::new(&graph, Settings::default(), &decisions))?, decisions.by_node(&graph)))
        };
        let all: Vec<(u64, Vec<bool>)> = (0..1 << count).filter_map(attempt).collect();
        let best = |allows: &dyn Fn(&[bool]) -> bool| {
            all.iter().filter(|(_, taken)| allows(taken)).map(|(cost, _)| *cost).min()
        };
        let choices = || (0..graph.nodes().len()).filter(|&at| matches!(graph.nodes()[at].op, Op::Choice(_)));

        let [auto, ckks, tfhe] =
            [(Schemes::Auto, None), (Schemes::Ckks, Some(false)), (Schemes::Tfhe, Some(true))].map(
                |(schemes, forced)| {
                    let [search, rule] = [Placement::Search, Placement::Rule].map(|placement| {
                        solve(&graph, placement, schemes).ok().map(|(schedule, _)| cost(&schedule).unwrap())
                    });
                    assert_eq!(
                        search,
                        best(&|taken| forced.is_none_or(|side| choices().all(|at| taken[at] == side)))
                    );
                    assert!(rule.is_none_or(|rule| search.unwrap() <= rule));
                    gains += usize::from(rule.is_some_and(|rule| search.unwrap() < rule));
                    search.unwrap_or(u64::MAX)
                },
            );
        mixed += usize::from(auto < ckks.min(tfhe));
        if let Ok((_, comparisons)) = solve(&graph, Placement::Search, Schemes::Auto) {
            solved += 1;
            assert_eq!(comparisons.len(), choices().count());
            for Comparison { node, costs } in comparisons {
                assert_eq!(costs, [false, true].map(|side| best(&|taken| taken[node] == side)));
            }
        }
    }
    assert!(solved > 40 && gains > 10 && mixed > 10, "{solved} {gains} {mixed}");
}

#[test]
fn no_placement_on_a_chain_has_fewer_bootstraps_than_the_rule() {
    for seed in 0..200usize {
        let depths: Vec<usize> = (0..8).map(|i| (seed * (i + 3) + i * i * (seed / 7)) % 10 + 1).collect();
        let works = |choice: &u32| {
            let step = |level: usize, (i, &depth)| {
                (if choice >> i & 1 == 1 { TOP } else { level }).checked_sub(depth)
            };
            depths.iter().enumerate().try_fold(PROMPT_LEVEL, step).is_some()
        };
        let fewest = (0..256).filter(works).map(u32::count_ones).min().unwrap();
        assert_eq!(raised(&by_rule(&chain(&depths)).unwrap()).len(), fewest as usize, "{depths:?}");
    }
}

#[test]
fn a_bootstrap_raises_only_as_far_as_needed() {
    assert_eq!(raised(&by_rule(&chain(&[3, 4, 6])).unwrap()), [7, 6]);
}

#[test]
fn a_fallback_is_used_only_in_a_stage_that_is_too_deep() {
    for (second_half, expected) in [(4, vec![8]), (8, vec![3, 8])] {
        let mut graph = Graph::default();
        let token = graph.apply(TOKEN, &[]);
        let x = graph.bootstrap_candidate(&[token], 1)[0];
        let x = deepen(&mut graph, x, 1);
        let x = graph.fallback_candidate(&[x])[0];
        let x = deepen(&mut graph, x, 3);
        let x = graph.fallback_candidate(&[x])[0];
        let x = deepen(&mut graph, x, second_half - PROMPT_LEVEL);
        graph.push(Op::Emit, &[x]);
        let searched = solve(&graph, Placement::Search, Schemes::Auto).unwrap().0;
        assert_eq!(raised(&searched).len(), expected.len());
        assert_eq!(raised(&by_rule(&graph).unwrap()), expected);
    }
}

#[test]
fn a_stage_deeper_than_a_bootstrap_is_refused() {
    assert!(
        by_rule(&chain(&[3, 11])).is_err()
            && solve(&chain(&[3, 11]), Placement::Search, Schemes::Auto).is_err()
    );
}

#[test]
fn a_function_without_a_polynomial_takes_a_table_unless_those_are_ruled_out() {
    let mut graph = Graph::default();
    let function = Tabulated::new("1/x", f64::recip, Interval::new(1.0, 2.0), 0.1);
    let token = graph.apply(TOKEN, &[]);
    let result = graph.apply(Op::Lookup(Lookup { function, owners: Owners::ONE, prescale: 1 }), &[token]);
    keep(&mut graph, result, 7);
    for placement in [Placement::Rule, Placement::Search] {
        assert_eq!(raised(&solve(&graph, placement, Schemes::Auto).unwrap().0), [7]);
        assert!(matches!(solve(&graph, placement, Schemes::Ckks), Err(Unplaceable::NeedsTables(_))));
    }
}

#[test]
fn work_that_nothing_reads_is_dropped() {
    let mut graph = chain(&[2]);
    let kept = graph.nodes().len();
    let unread = graph.bootstrap_candidate(&[0], 1)[0];
    deepen(&mut graph, unread, 50);
    let schedule = by_rule(&graph).unwrap();
    assert_eq!((schedule.instructions().count(), raised(&schedule).len()), (kept, 0));
}
