//! The statistics on seeded synthetic hosts that drift, change speed and stumble.

use onecore_model::stats;
use onecore_model::stats::{Estimate, Verdict, median, midmean, sample};

const TRIES: usize = 2000;

#[derive(Clone, Copy)]
struct Host {
    /// How much slower it gets with each slice.
    drift: f64,
    /// The chance in each slice of switching between full and a third of the speed.
    switch: f64,
    /// The chance that a slice alone costs double.
    stumble: f64,
}

const STEADY: Host = Host { drift: 0.0, switch: 0.0, stumble: 0.0 };
const DRIFTING: Host = Host { drift: 0.004, ..STEADY };
const MOODY: Host = Host { drift: 0.001, switch: 0.02, stumble: 0.03 };

fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// One cell of baseline, control, and a contender that costs `factor` times as much.
fn cell(rng: &mut fastrand::Rng, host: Host, factor: f64, restarts: usize) -> (Estimate, Verdict) {
    let (mut slowness, mut slow_regime) = (1.0, false);
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..restarts {
        // Each process has its own luck, with memory layout for one, that all its slices share.
        let process = [1.0, 1.0, factor].map(|cost| cost * (0.01 * normal(rng)).exp());
        let mut rounds = [[0.0; 3]; 6];
        for costs in &mut rounds {
            let mut order = [0, 1, 2];
            rng.shuffle(&mut order);
            for server in order {
                slowness *= 1.0 + host.drift;
                slow_regime ^= rng.f64() < host.switch;
                let regime = if slow_regime { 3.0 } else { 1.0 };
                let stumble = if rng.f64() < host.stumble { 2.0 } else { 1.0 };
                costs[server] =
                    process[server] * slowness * regime * stumble * (0.02 * normal(rng)).exp();
            }
        }
        for (other, samples) in samples.iter_mut().enumerate() {
            samples.extend(sample(rounds.iter().map(|costs| (costs[0], costs[other + 1]))));
        }
    }
    let [control, ratio] = samples.map(|samples| Estimate::from_logs(&samples).unwrap());
    (ratio, Verdict::of(ratio, Some(control)))
}

fn share(
    host: Host,
    factor: f64,
    restarts: usize,
    counts: impl Fn(Estimate, Verdict) -> bool,
) -> f64 {
    let mut rng = fastrand::Rng::with_seed(11);
    let hits =
        (0..TRIES).map(|_| cell(&mut rng, host, factor, restarts)).filter(|&(r, v)| counts(r, v));
    hits.count() as f64 / TRIES as f64
}

#[test]
fn identical_servers_are_rarely_told_apart() {
    for host in [STEADY, DRIFTING, MOODY] {
        for restarts in [6, 20] {
            let wrong =
                share(host, 1.0, restarts, |_, it| matches!(it, Verdict::Better | Verdict::Worse));
            assert!(wrong <= 0.02, "{wrong}");
        }
    }
}

#[test]
fn five_percent_more_cost_is_found_and_never_called_better() {
    for (host, floor) in [(STEADY, 0.99), (DRIFTING, 0.99), (MOODY, 0.75)] {
        let found = share(host, 1.05, 24, |_, verdict| verdict == Verdict::Worse);
        assert!(found >= floor, "{found}");
        assert_eq!(share(host, 1.05, 6, |_, verdict| verdict == Verdict::Better), 0.0);
    }
}

#[test]
fn the_interval_holds_the_truth_as_often_as_it_claims() {
    let holds =
        |ratio: Estimate, _| ratio.interval.is_some_and(|(low, high)| (low..high).contains(&0.8));
    assert!((0.98..0.998).contains(&share(STEADY, 1.25, 6, holds)));
    assert!(share(MOODY, 1.25, 6, holds) >= 0.98);
}

#[test]
fn the_interval_matches_the_t_table() {
    // Mean 0.03 and standard error 0.00764; t is 4.032 for five degrees of freedom at 99%.
    let estimate = Estimate::from_logs(&[0.005, 0.015, 0.025, 0.035, 0.045, 0.055]).unwrap();
    let (low, high) = estimate.interval.unwrap();
    assert!((low.ln() + 0.000_796).abs() < 1e-5 && (high.ln() - 0.060_796).abs() < 1e-5);
    assert_eq!(Estimate::from_logs(&[0.1, 0.2]).unwrap().interval, None);
}

#[test]
fn verdicts_follow_their_order() {
    let within =
        |low: f64, high: f64| Estimate { value: (low + high) / 2.0, interval: Some((low, high)) };
    let quiet = Some(within(0.99, 1.01));
    assert_eq!(Verdict::of(within(1.015, 1.025), quiet), Verdict::Same);
    assert_eq!(Verdict::of(within(1.02, 1.1), quiet), Verdict::Better);
    assert_eq!(Verdict::of(within(0.9, 0.98), None), Verdict::Worse);
    assert_eq!(Verdict::of(within(0.99, 1.2), quiet), Verdict::Unclear);
    assert_eq!(Verdict::of(within(1.02, 1.1), Some(within(0.9, 1.1))), Verdict::Unclear);
}

#[test]
fn central_values_ignore_the_ends() {
    assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), Some(3.0));
    assert_eq!(midmean(&[100.0, 1.0, 2.0]), Some(2.0));
    assert_eq!((median(&[]), midmean(&[])), (None, None));
}

#[test]
fn pooling_narrows_the_interval_on_a_host_with_two_speeds_and_still_covers_the_truth() {
    let mut rng = fastrand::Rng::with_seed(11);
    for (restarts, rounds) in [(6, 4), (6, 20), (12, 2), (40, 2)] {
        let (mut misses, mut widths) = (0, [0.0; 2]);
        for _ in 0..2000 {
            let mut restart = |_| {
                let luck = 0.02 * (rng.f64() - rng.f64());
                let mut side =
                    || 0.08 * (rng.f64() - rng.f64()) + if rng.f64() < 0.06 { 0.5 } else { 0.0 };
                Vec::from_iter((0..rounds).map(|_| luck + side() - side()))
            };
            let values: Vec<_> = (0..restarts).map(&mut restart).collect();
            let plain = values.iter().map(|it| onecore_model::stats::mean(it).unwrap()).collect();
            let intervals = [onecore_model::stats::pooled_samples(&values).unwrap(), plain]
                .map(|samples| Estimate::from_logs(&samples).unwrap().interval.unwrap());
            misses += usize::from(intervals[0].0 > 1.0 || intervals[0].1 < 1.0);
            widths = [0, 1].map(|at| widths[at] + intervals[at].1 - intervals[at].0);
        }
        assert!(
            misses <= 40 && widths[0] < 0.6 * widths[1],
            "{restarts} x {rounds}: {misses}, {widths:?}"
        );
    }
}

/// Looks after every sample, up to 200, and stops once the interval leaves the limit.
#[test]
fn looking_again_and_again_keeps_the_error_rate_only_with_the_sequential_margin() {
    let wrong_in_1000 = |factor: fn(usize) -> Option<f64>| {
        let (factors, mut rng) =
            (Vec::from_iter((0..=200).map(factor)), fastrand::Rng::with_seed(9));
        let errs = |_: &_| {
            let samples: Vec<_> = (0..200).map(|_| normal(&mut rng)).collect();
            (3..=200).any(|count| {
                let (mean, deviation) = (
                    stats::mean(&samples[..count]).unwrap(),
                    stats::standard_deviation(&samples[..count]).unwrap(),
                );
                factors[count].is_some_and(|it| mean.abs() > it * deviation)
            })
        };
        (0..1000).filter(errs).count()
    };
    assert!(wrong_in_1000(stats::sequential_margin_factor) <= 10);
    assert!(wrong_in_1000(stats::margin_factor) > 50);
}
