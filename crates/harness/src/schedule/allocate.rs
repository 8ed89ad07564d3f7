//! Divides the budget by the square root of what each cell's rounds cost, which gives the least
//! variance in all.
//!
//! Every cell first gets its fewest restarts, with rounds for at least an eighth of the time that
//! starting and warming take.

use onecore_model::stats::{POOLED_ROUNDS_MIN, margin_factor};

use super::RESTARTS_MIN;

const RESTARTS_MAX: u64 = 60;

/// How much two processes of one server differ, as a share of the cost, however long they are measured.
const RESTART_NOISE: f64 = 0.01;

/// The same for one round, on a usual host.
const ROUND_NOISE: f64 = 0.06;

/// What the pilot learnt about the cells that share a process.
#[derive(Clone, Copy, Debug)]
pub struct Pilot {
    /// The part of a restart that is not rounds.
    pub setup_ns: u64,
    pub round_ns: u64,
    /// How much more time is worth to it; usually 1.
    pub worth: f64,
}

impl Pilot {
    pub fn restart_ns(&self, rounds: u64) -> u64 {
        self.setup_ns + rounds * self.round_ns
    }

    /// Where warming up takes all the budget, a single round would waste it, so rounds still get
    /// an eighth of that time.
    fn rounds_min(&self) -> u64 {
        (self.setup_ns / 8 / self.round_ns).max(1)
    }

    /// For a run that looks after every restart: many of them, with half of each spent on rounds.
    pub fn fit_for_looks(&self, share_ns: u64) -> (u64, u64) {
        let rounds = (self.setup_ns / self.round_ns).clamp(12, 48);
        ((share_ns / self.restart_ns(rounds)).max(RESTARTS_MIN), rounds)
    }

    /// The restarts and rounds that give the narrowest interval in this time.
    pub fn fit(&self, share_ns: u64) -> (u64, u64) {
        let rounds = |restarts: u64| {
            ((share_ns / restarts).saturating_sub(self.setup_ns) + self.round_ns / 3)
                / self.round_ns
        };
        let width = |restarts: u64| {
            let variance = RESTART_NOISE.powi(2) + ROUND_NOISE.powi(2) / rounds(restarts) as f64;
            margin_factor(restarts as usize).unwrap_or(f64::MAX) * variance.sqrt()
        };
        // With two rounds or more, each restart has a slowed slice and shows any drift.
        let choices = (RESTARTS_MIN..=RESTARTS_MAX)
            .filter(|&restarts| rounds(restarts) >= self.rounds_min().max(2));
        let restarts =
            choices.min_by(|&a, &b| width(a).total_cmp(&width(b))).unwrap_or(RESTARTS_MIN);
        (restarts, rounds(restarts).max(self.rounds_min()))
    }
}

/// Returns restarts and rounds for each pilot. Each first gets the fewest.
pub fn allocate(
    pilots: &[Pilot],
    budget_ns: u64,
    fit: fn(&Pilot, u64) -> (u64, u64),
) -> Vec<(u64, u64)> {
    let weight = |it: &Pilot| it.worth * (it.restart_ns(4) as f64).sqrt();
    let least_ns = |it: &Pilot| RESTARTS_MIN * it.restart_ns(it.rounds_min());
    let mut spare_ns = budget_ns.saturating_sub(pilots.iter().map(least_ns).sum());
    // Where all can have them, no cell gets too few rounds for a wild one to be trimmed.
    let trimmed_ns = |it: &Pilot| {
        let ns = POOLED_ROUNDS_MIN as u64 / 2 * it.restart_ns(2);
        least_ns(it).max(if it.worth < 1.0 { 0 } else { ns })
    };
    let has_room = pilots.iter().map(trimmed_ns).sum::<u64>() <= budget_ns;
    let mut weight_left: f64 = pilots.iter().map(weight).sum();

    // The most expensive go first, so that what their rounding takes or leaves is made up by the rest.
    let mut order: Vec<_> = (0..pilots.len()).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(least_ns(&pilots[at])));
    let mut found = vec![(0, 0); pilots.len()];
    for at in order {
        let pilot = &pilots[at];
        let share_ns = least_ns(pilot) + (spare_ns as f64 * weight(pilot) / weight_left) as u64;
        let (restarts, rounds) = fit(pilot, share_ns.max(u64::from(has_room) * trimmed_ns(pilot)));
        spare_ns = spare_ns.saturating_sub(restarts * pilot.restart_ns(rounds) - least_ns(pilot));
        weight_left -= weight(pilot);
        found[at] = (restarts, rounds);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::MS;

    /// Each pilot's rounds in all, and the seconds that all of them take.
    fn allocated(pilots: &[Pilot], seconds: u64) -> (Vec<u64>, u64) {
        let found = allocate(pilots, seconds * 1000 * MS, Pilot::fit);
        let ns = found.iter().zip(pilots).map(|(it, pilot)| it.0 * pilot.restart_ns(it.1));
        (found.iter().map(|it| it.0 * it.1).collect(), ns.sum::<u64>() / MS / 1000)
    }

    #[test]
    fn cheap_cells_get_more_rounds_but_less_time_within_the_budget() {
        let pilots: [_; 16] = std::array::from_fn(|at| {
            let (setup_ms, round_ms) = [(130, 65), (140, 70), (250, 150), (800, 900)][at % 4];
            Pilot { setup_ns: setup_ms * MS, round_ns: round_ms * MS, worth: 1.0 }
        });
        let (rounds, seconds) = allocated(&pilots, 160);
        assert!((2 * rounds[3]..6 * rounds[3]).contains(&rounds[0]), "{rounds:?}");
        assert!((155..=165).contains(&seconds));
        let (rounds, seconds) = allocated(&pilots, 185);
        // `fit` rounds up by as much as a third of a round.
        assert!(rounds.iter().all(|&it| it >= 24) && seconds <= 195, "{rounds:?} {seconds}");
    }

    #[test]
    fn slow_starts_get_more_rounds_and_no_budget_buys_fewer_than_six_restarts() {
        let pilot = |setup_ms| Pilot { setup_ns: setup_ms * MS, round_ns: 100 * MS, worth: 1.0 };
        let [cheap, slow] =
            [20, 3000].map(|setup_ms| allocate(&[pilot(setup_ms)], 45_000 * MS, Pilot::fit)[0]);
        assert!(cheap.0 > 30 && slow.0 < 12 && slow.1 > cheap.1, "{cheap:?} {slow:?}");
        assert_eq!(allocate(&[pilot(20)], 0, Pilot::fit), [(6, 1)]);
        assert_eq!(allocate(&[pilot(16_000)], 45_000 * MS, Pilot::fit), [(6, 20)]);
    }
}
