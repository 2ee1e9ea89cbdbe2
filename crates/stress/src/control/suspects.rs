//! Which of several ranks' troubles is the cause. A death makes its peers fail, and their word may come first.

use super::message::Failure;
use super::outcome::Trouble;
use hangdog_model::Exit;
use std::time::Duration;

/// How long a lost connection waits for its cause, and a death for the rank's parent to say how it came about.
pub const GRACE: Duration = Duration::from_secs(2);
/// Troubles that are this close together may have been heard in either order.
const SAME_MOMENT: Duration = Duration::from_millis(500);

/// Times are from any one start.
pub struct Suspects {
    /// Whether a rank's end is followed by word from its parent.
    parents_report: bool,
    likeliest: Option<(Trouble, Duration)>,
}

/// The more it explains, the lower.
fn precedence(trouble: &Trouble) -> u8 {
    match trouble {
        Trouble::Failed(_, Failure::PeerLost(..)) => 2,
        Trouble::Failed(_, Failure::Library(..)) => 1,
        _ => 0,
    }
}

impl Suspects {
    pub fn new(parents_report: bool) -> Self {
        Self { parents_report, likeliest: None }
    }

    pub fn add(&mut self, trouble: Trouble, now: Duration) {
        let is_likelier = self.likeliest.as_ref().is_none_or(|(known, _)| match (known, &trouble) {
            (Trouble::Lost(lost), Trouble::Failed(rank, Failure::Ended(..))) => lost == rank,
            _ => precedence(&trouble) < precedence(known),
        });
        if is_likelier {
            self.likeliest = Some((trouble, now));
        }
    }

    /// Whether the run is over in any case, so that a standstill is no hang.
    pub fn has_culprit(&self) -> bool {
        self.likeliest.as_ref().is_some_and(|(trouble, _)| precedence(trouble) < 2)
    }

    /// What ends the run, once nothing that explains more can be expected.
    pub fn verdict(&mut self, now: Duration, still_for: Duration, is_cancelled: bool) -> Option<Trouble> {
        let is_settled = |(trouble, since): &mut (Trouble, Duration)| {
            let age = now.saturating_sub(*since);
            match trouble {
                Trouble::Failed(_, Failure::PeerLost(..)) => still_for > GRACE,
                Trouble::Failed(_, Failure::Library(..)) => age > SAME_MOMENT,
                // Whoever interrupts a job signals every rank, and this process may be the last.
                Trouble::Failed(_, Failure::Ended(_, Exit::Signal(libc::SIGINT | libc::SIGTERM | libc::SIGHUP))) => {
                    age > GRACE
                }
                Trouble::Lost(_) if self.parents_report => age > GRACE || (is_cancelled && age > SAME_MOMENT),
                _ => true,
            }
        };
        let settled = self.likeliest.take_if(is_settled).map(|(trouble, _)| trouble);
        settled.or(is_cancelled.then_some(Trouble::Cancelled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pulse::Pulse;

    /// Hears of one trouble each tenth of a second, and is interrupted at that tenth.
    fn verdict(troubles: Vec<Trouble>, interrupted_at: u32) -> String {
        let (mut suspects, mut troubles) = (Suspects::new(true), troubles.into_iter());
        let tenths = (0..).find_map(|tenth| {
            let now = Duration::from_millis(100) * tenth;
            troubles.next().into_iter().for_each(|trouble| suspects.add(trouble, now));
            suspects.verdict(now, now, tenth >= interrupted_at)
        });
        format!("{:?}", tenths.unwrap())
    }

    #[test]
    fn a_death_explains_the_errors_around_it_and_an_interrupt_the_deaths() {
        let at = Pulse::default().position();
        let raised = |rank| Trouble::Failed(rank, Failure::Library(at, String::new(), Vec::new()));
        let cut_off = |rank| Trouble::Failed(rank, Failure::PeerLost(at, String::new()));
        let killed = |rank, signal| Trouble::Failed(rank, Failure::Ended(None, Exit::Signal(signal)));
        for (troubles, interrupted_at, expected) in [
            (vec![cut_off(0), raised(1), killed(2, libc::SIGSEGV)], 99, "Failed(2, Ended"),
            (vec![cut_off(0), raised(1), raised(2)], 99, "Failed(1, Library"),
            (vec![cut_off(0)], 99, "Failed(0, PeerLost"),
            (vec![Trouble::Lost(2), killed(1, libc::SIGABRT), killed(2, libc::SIGSEGV)], 99, "Failed(2, Ended"),
            (vec![Trouble::Lost(2)], 10, "Lost(2)"),
            (vec![Trouble::Lost(2)], 1, "Cancelled"),
            (vec![killed(1, libc::SIGTERM)], 3, "Cancelled"),
            (vec![killed(1, libc::SIGTERM)], 99, "Failed(1, Ended"),
        ] {
            let found = verdict(troubles, interrupted_at);
            assert!(found.starts_with(expected), "{found}, not {expected}");
        }
    }
}
