//! The one place where evidence and doubts become a verdict. docs/method.md gives the reasons.
//!
//! If the control itself differs from the baseline, nothing in that cell is `same`, and a
//! difference needs its whole interval outside the band from 1 over the control's interval.

use onecore_model::stats::{Estimate, SAME_WITHIN, Verdict};
use serde::Serialize;

use crate::analysis::doubt::Doubt;

/// The client limited one side only, so the true ratio lies further from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    AtLeast,
    AtMost,
}

/// Whom the client held back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limited {
    #[default]
    Neither,
    Contender,
    Baseline,
    Both,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// To the baseline; above 1 is better.
    pub ratio: Option<Estimate>,
    /// The same for the baseline's second copy, if the cell has one.
    pub control: Option<Estimate>,
    pub limited: Limited,
}

pub fn judge(evidence: Evidence, doubts: &[Doubt]) -> (Verdict, Option<Bound>) {
    let verdict = match evidence.ratio {
        Some(ratio) if !doubts.iter().any(|doubt| doubt.withholds()) => {
            against_noise(ratio, evidence.control)
        }
        _ => Verdict::Unclear,
    };
    match (evidence.limited, verdict) {
        (Limited::Neither, verdict) => (verdict, None),
        (Limited::Contender, Verdict::Better) => (verdict, Some(Bound::AtLeast)),
        (Limited::Baseline, Verdict::Worse) => (verdict, Some(Bound::AtMost)),
        _ => (Verdict::ClientBound, None),
    }
}

/// A saturated server finds the next request waiting, and in a burst it never does. Beside epoll,
/// that has flattered threads by up to this much and cost plain io_uring nearly as much.
pub const BURST_ERROR: f64 = 0.16;

/// Whether bursts could have given this ratio to a server that is really on the other side of 1.
pub fn is_within_burst_error(ratio: Estimate) -> bool {
    ratio.interval.is_some_and(|(low, high)| low < 1.0 + BURST_ERROR && high > 1.0 - BURST_ERROR)
}

/// Whether two copies of one server were told apart, which shows a fault in the measurement.
pub fn differs(control: Estimate) -> bool {
    matches!(Verdict::of(control, None), Verdict::Better | Verdict::Worse)
}

/// The noise band reaches from 1 over the control's interval. A ratio must lie outside it, and if
/// the control itself differs, its whole interval must.
fn against_noise(ratio: Estimate, control: Option<Estimate>) -> Verdict {
    let widened = |it: Estimate| Estimate {
        interval: it.interval.map(|(low, high)| (low.min(1.0), high.max(1.0))),
        ..it
    };
    let band = control.map(widened);
    let verdict = Verdict::of(ratio, band);
    match (ratio.interval, band.and_then(|it| it.interval)) {
        (Some((low, high)), Some((band_low, band_high))) if control.is_some_and(differs) => {
            let is_clear = verdict != Verdict::Same && (low > band_high || high < band_low);
            if is_clear { verdict } else { Verdict::Unclear }
        }
        _ => verdict,
    }
}

/// How many times the samples would probably settle an unclear ratio, if its value held: either
/// 1 leaves the interval, or the interval fits within the range that is called the same.
pub fn effort_to_settle(ratio: Estimate, control: Option<Estimate>) -> Option<f64> {
    let distance = ratio.value.ln().abs();
    let widest = half_width(ratio)?.max(control.and_then(half_width).unwrap_or(0.0));
    Some(effort(widest, distance.max(SAME_WITHIN - distance)))
}

/// The same for telling on which side of `threshold` a ratio lies.
pub fn effort_to_clear(ratio: Estimate, threshold: f64) -> Option<f64> {
    let distance = (ratio.value / threshold).ln().abs().max(SAME_WITHIN / 2.0);
    Some(effort(half_width(ratio)?, distance))
}

fn half_width(estimate: Estimate) -> Option<f64> {
    estimate.interval.map(|(low, high)| (high / low).ln() / 2.0)
}

/// The value will move too, so the interval gets room to spare.
fn effort(half_width: f64, room: f64) -> f64 {
    (half_width / (0.75 * room)).powi(2).max(2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(low: f64, high: f64) -> Option<Estimate> {
        Some(Estimate { value: (low * high).sqrt(), interval: Some((low, high)) })
    }

    fn limited(ratio: Option<Estimate>, limited: Limited) -> (Verdict, Option<Bound>) {
        judge(Evidence { ratio, control: within(0.98, 1.02), limited }, &[])
    }

    #[test]
    fn a_limit_on_one_side_leaves_the_verdict_that_it_can_only_understate() {
        let (ahead, level, behind) = (within(1.2, 1.3), within(0.99, 1.01), within(0.35, 0.39));
        assert_eq!(limited(ahead, Limited::Contender), (Verdict::Better, Some(Bound::AtLeast)));
        assert_eq!(limited(behind, Limited::Baseline), (Verdict::Worse, Some(Bound::AtMost)));
        for (ratio, side) in [
            (behind, Limited::Contender),
            (level, Limited::Contender),
            (ahead, Limited::Baseline),
            (level, Limited::Baseline),
            (ahead, Limited::Both),
            (behind, Limited::Both),
        ] {
            assert_eq!(limited(ratio, side), (Verdict::ClientBound, None));
        }
    }

    #[test]
    fn a_control_that_differs_widens_the_noise_from_one_to_its_far_end() {
        let control = within(1.020, 1.053);
        assert!(differs(control.unwrap()) && !differs(within(1.005, 1.02).unwrap()));
        let verdict = |ratio| judge(Evidence { ratio, control, ..Evidence::default() }, &[]).0;
        for ratio in [within(1.002, 1.035), within(0.99, 1.01), within(1.04, 1.09)] {
            assert_eq!(verdict(ratio), Verdict::Unclear);
        }
        assert_eq!(
            [within(1.06, 1.1), within(0.9, 0.96)].map(verdict),
            [Verdict::Better, Verdict::Worse]
        );
    }

    #[test]
    fn some_doubts_withhold_the_clearest_verdict_and_others_only_weaken_it() {
        let evidence = Evidence { ratio: within(2.0, 2.1), ..Evidence::default() };
        let verdict = |doubt| judge(evidence, &[doubt]).0;
        let grave = [
            Doubt::StillWarming,
            Doubt::Drifting,
            Doubt::BackgroundWork,
            Doubt::Saturated,
            Doubt::PageCache,
            Doubt::Disturbed,
        ];
        assert_eq!(grave.map(verdict), [Verdict::Unclear; 6]);
        assert_eq!(
            [Doubt::Slower, Doubt::Unchecked, Doubt::NotWarmed].map(verdict),
            [Verdict::Better; 3]
        );
    }

    #[test]
    fn the_effort_to_settle_grows_with_the_square_of_the_interval() {
        let effort =
            |width: f64| effort_to_settle(within(0.9 / width, 0.9 * width).unwrap(), None).unwrap();
        assert!((effort(1.44) / effort(1.2) - 4.0).abs() < 1e-6);
    }
}
