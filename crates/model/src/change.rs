//! Whether a cost has changed: as a server warms up, within a trial, or with its age.
//!
//! The costs are logarithms, each already set against something that shares the host's noise.

use crate::stats::mean;

/// A change counts if it is this large, and this many standard errors.
const CHANGE_MIN: f64 = 0.12;
const ERRORS_MIN: f64 = 6.0;

/// The change from the mean of `before` to that of `after`, if it counts, and its size in errors.
fn measure(before: &[f64], after: &[f64]) -> Option<(f64, f64)> {
    let squares = |part: &[f64], mean: f64| part.iter().map(|it| (it - mean).powi(2)).sum::<f64>();
    let (earlier, later) = (mean(before)?, mean(after)?);
    let freedom = Some(before.len() + after.len() - 2).filter(|it| *it > 0)?;
    let variance = (squares(before, earlier) + squares(after, later)) / freedom as f64;
    let error = (variance * (1.0 / before.len() as f64 + 1.0 / after.len() as f64)).sqrt();
    let size = (later - earlier).abs();
    (size > CHANGE_MIN && size > ERRORS_MIN * error).then_some((later - earlier, size / error))
}

pub fn between(before: &[f64], after: &[f64]) -> Option<f64> {
    measure(before, after).map(|(change, _)| change)
}

/// Where the last stretch starts that has no change beyond `least`. It cuts at the clearest change,
/// and then looks again at what follows.
pub fn last(costs: &[f64], least: f64) -> usize {
    let clarity = |at: usize| {
        Some((at, measure(&costs[..at], &costs[at..]).filter(|it| it.0.abs() > least)?.1))
    };
    // A lone pause at the very end is no change.
    let cuts = 1..costs.len().saturating_sub(2);
    let clearest = cuts.filter_map(clarity).max_by(|a, b| a.1.total_cmp(&b.1));
    clearest.map_or(0, |(at, _)| at + last(&costs[at..], least))
}

#[cfg(test)]
mod tests {
    fn found(cost: impl Fn(usize) -> f64) -> usize {
        let mut rng = fastrand::Rng::with_seed(3);
        super::last(
            &Vec::from_iter((0..60).map(|at| (cost(at) * (0.95 + 0.1 * rng.f64())).ln())),
            0.0,
        )
    }

    #[test]
    fn steps_and_slopes_are_changes_but_noise_and_regular_pauses_are_not() {
        assert_eq!(found(|_| 1.0), 0);
        assert_eq!(found(|at| if at % 7 == 3 { 3.0 } else { 1.0 }), 0);
        assert_eq!(found(|at| if at < 9 { 4.0 } else { 1.0 }), 9);
        assert_eq!(found(|at| [3.0, 1.0, 1.0, 1.0, 1.3, 1.3][at / 10]), 40);
        assert!(found(|at| 1.03f64.powi(at as i32)) > 40);
    }
}
