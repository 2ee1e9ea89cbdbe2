//! Follows the pace of a watched job, on a thread of its own: it marks the job's collectives as progress, and tells of
//! a slowdown or a straggler.

mod pulses;

use crate::job_state::Shared;
use crate::protocol::Spec;
use crate::watcher::Event;
use hangdog_judge::pace::{Change, Slowdown, Straggler};
use hangdog_model::{Note, NoteKind, Pid, words};
use hangdog_probe::{MpiCounter, Ownership};
use pulses::Pulses;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

/// Between two pulses, usually and during a close look. Each varies around this, so as not to keep step with the job.
const USUAL_SECONDS: f64 = 1.0;
const CLOSE_SECONDS: f64 = 0.05;
/// After a close look, the next waits for this long.
const REST_SECONDS: f64 = 60.0;
/// New ranks are looked for this often, and at each pulse while the job is young.
const CENSUS_SECONDS: f64 = 10.0;
const YOUTH_SECONDS: f64 = 60.0;

struct Pacer {
    shared: Arc<Shared>,
    events: Sender<Event>,
    pulses: Option<Pulses>,
    /// It is `None` where MPI's calls are not recorded.
    mpi: Option<HashMap<Pid, MpiCounter>>,
    collectives: u64,
    /// Of the beats, and of the collectives for a job that has none.
    slowdowns: [Slowdown; 2],
    straggler: Straggler,
    named: Option<u32>,
    is_looking_closely: bool,
    rests_until: f64,
    next_census: f64,
    pauses: u32,
}

/// The thread ends with the job. Without it, the job is watched as any other.
pub fn start(shared: Arc<Shared>, channel: &Path, spec: &Spec, events: Sender<Event>) {
    let (channel, code, has_mpi) =
        (channel.to_owned(), spec.judging.code.clone(), crate::mpi::library_for(spec).is_some());
    let follow = move || {
        let (pulses, mpi) = (Pulses::open(&channel, Ownership::new(&code)).ok(), has_mpi.then(HashMap::new));
        let mut pacer = Pacer {
            shared,
            events,
            pulses,
            mpi,
            collectives: 0,
            slowdowns: Default::default(),
            straggler: Straggler::default(),
            named: None,
            is_looking_closely: false,
            rests_until: 0.0,
            next_census: 0.0,
            pauses: 0,
        };
        while !pacer.shared.state().is_over {
            let usual = if pacer.is_looking_closely { CLOSE_SECONDS } else { USUAL_SECONDS };
            std::thread::sleep(Duration::from_secs_f64(usual * (0.8 + 0.4 * fastrand::f64())));
            pacer.turn();
        }
    };
    let _ = std::thread::Builder::new().spawn(follow);
}

impl Pacer {
    fn tell(&self, kind: NoteKind, summary: String, lasts: bool) {
        let _ = self.events.send(Event::Pace(Note::new(kind, summary), lasts));
        hangdog_sys::signals::wake();
    }

    fn take_census(&mut self, now: f64) {
        if now < self.next_census {
            return;
        }
        self.next_census = now + if now < YOUTH_SECONDS && self.collectives == 0 { 0.0 } else { CENSUS_SECONDS };
        self.pulses.iter_mut().for_each(Pulses::find_ranks);
        if let Some(counters) = &mut self.mpi {
            let (pids, mut known) = (self.shared.state().processes.pids.clone(), std::mem::take(counters));
            counters.extend(
                pids.into_iter().filter_map(|pid| Some((pid, known.remove(&pid).or_else(|| MpiCounter::open(pid))?))),
            );
        }
    }

    fn turn(&mut self) {
        let now = self.shared.now();
        self.take_census(now);
        let pulses = self.pulses.as_mut().and_then(|pulses| pulses.take(self.is_looking_closely));
        let of_mpi = self.mpi.iter().flat_map(HashMap::values).filter_map(MpiCounter::read);
        let collectives = of_mpi.fold(self.pulses.as_ref().map_or(0, Pulses::total), u64::wrapping_add);
        let before = std::mem::replace(&mut self.collectives, collectives);
        let mut state = self.shared.state();
        if collectives > before {
            state.mark_progress(now);
        }
        let ((beats, last_beat), quiet_seconds) = (state.said.beats, now - state.said.last_mark);
        let is_disturbed =
            std::mem::replace(&mut self.pauses, state.pauses) != state.pauses || state.seen.watch.is_suspicious();
        drop(state);
        if is_disturbed {
            return self.slowdowns.iter_mut().for_each(Slowdown::pass_over_window);
        }
        let change = match () {
            _ if beats > 0 => self.slowdowns[0].add(last_beat, beats),
            _ if collectives > before => self.slowdowns[1].add(now, collectives),
            _ => None,
        };
        match change {
            Some(Change::Slowed { times, seconds }) => {
                let summary = format!(
                    "for the last {}, steps have taken {times:.1} times as long as before",
                    words::duration(seconds)
                );
                self.tell(NoteKind::Slowdown, summary, true);
                self.rests_until = 0.0;
            }
            Some(Change::BackToUsual) => {
                self.tell(NoteKind::Slowdown, "the job is back at its usual pace".to_owned(), false)
            }
            None => {}
        }
        // One long absence, as for a checkpoint, is no habit.
        match pulses.filter(|_| collectives > 0 && quiet_seconds < 2.0 * USUAL_SECONDS) {
            Some(pulses) => self.straggler.add(pulses),
            None => return self.is_looking_closely &= quiet_seconds < 2.0 * USUAL_SECONDS,
        }
        self.look_for_straggler(now);
    }

    /// The first close look is taken unasked, and any later one on a hint, or to see whether a named rank has caught up.
    fn look_for_straggler(&mut self, now: f64) {
        if !self.is_looking_closely {
            let is_worth_it = self.straggler.has_hint() || self.named.is_some() || self.rests_until == 0.0;
            if is_worth_it && now >= self.rests_until {
                self.straggler.forget();
                self.is_looking_closely = true;
            }
            return;
        }
        let verdict = self.straggler.verdict();
        if verdict.is_none() && self.straggler.is_worth_watching() {
            return;
        }
        match (std::mem::replace(&mut self.named, verdict.as_ref().map(|it| it.0)), verdict) {
            (before, Some((rank, summary))) if before != Some(rank) => self.tell(NoteKind::Straggler, summary, true),
            (Some(rank), None) => {
                self.tell(NoteKind::Straggler, format!("rank {rank} no longer holds the others up"), false)
            }
            _ => {}
        }
        let rest = if self.named.is_some() {
            10.0 * REST_SECONDS
        } else if self.rests_until == 0.0 {
            USUAL_SECONDS
        } else {
            REST_SECONDS
        };
        (self.is_looking_closely, self.rests_until) = (false, now + rest);
        self.straggler.forget();
    }
}
