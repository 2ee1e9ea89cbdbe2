//! Keeps a trial's timeline from the ticks that the watcher takes anyway, in bounded memory.

use hangdog_model::{Beat, Ending, Lane, LaneState, Pid, Position, Span, Spending, Timeline, words};
use hangdog_probe::ranks::Rank;
use std::collections::{BTreeMap, HashMap};

const MOST_LANES: usize = 4500;
/// Shared among the lanes, for spans and for beats.
const MOST_ENTRIES: usize = 30_000;
const BUSY_SHARE: f64 = 0.05;
const BUSY_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Recorder {
    lanes: BTreeMap<Pid, Lane>,
}

fn state_of(spent: &Spending) -> LaneState {
    let (usage, is_on_disk) = (spent.usage, spent.disk_wait_seconds > 0.0);
    // On a crowded machine a worker gets little of a core, and idle threads queue for long too, but get less still.
    let is_starved = usage.queued_seconds > 0.5 * spent.seconds && usage.cpu_seconds > 0.02 * spent.seconds;
    let is_busy = is_starved || usage.cpu_seconds > BUSY_SHARE * spent.seconds;
    match spent.stopped {
        true => LaneState::Stopped,
        _ if is_busy || usage.read_bytes + usage.written_bytes > BUSY_BYTES => LaneState::Working,
        _ if is_on_disk && usage.major_faults > 0 => LaneState::Working,
        _ => LaneState::Waiting,
    }
}

fn to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

/// Gives the shortest span of the older half to its neighbour, so that long waits outlast flicker.
fn coarsen(spans: &mut Vec<Span>) {
    let length = |index: &usize| spans[*index].to - spans[*index].from;
    let Some(shortest) = (1..spans.len() / 2).min_by(|a, b| length(a).total_cmp(&length(b))) else { return };
    spans[shortest - 1].to = spans.remove(shortest).to;
    if spans[shortest - 1].state == spans[shortest].state {
        spans[shortest - 1].to = spans.remove(shortest).to;
    }
}

impl Recorder {
    fn most_per_lane(&self) -> usize {
        (MOST_ENTRIES / self.lanes.len().max(1)).clamp(8, 400)
    }

    fn lane(&mut self, pid: Pid) -> Option<&mut Lane> {
        let has_room = self.lanes.len() < MOST_LANES || self.lanes.contains_key(&pid);
        has_room.then(|| self.lanes.entry(pid).or_insert_with(|| Lane { pid, ..Lane::default() }))
    }

    pub fn tick(&mut self, now: f64, spent: &[Spending]) {
        let (most, to) = (self.most_per_lane(), to_milliseconds(now));
        for spent in spent {
            let (Some(Lane { spans, .. }), state) = (self.lane(spent.pid), state_of(spent)) else { continue };
            let from = spans.last().map_or(to_milliseconds(now - spent.seconds), |last| last.to);
            match spans.last_mut() {
                Some(last) if last.state == state => last.to = to,
                _ => spans.push(Span { from, to, state }),
            }
            if spans.len() > most {
                coarsen(spans);
            }
        }
        // A job that keeps starting processes must not crowd out its later ones.
        if self.lanes.len() >= MOST_LANES {
            self.lanes.retain(|_, lane| lane.spans.last().is_none_or(|last| last.to == to));
        }
    }

    pub fn beat(&mut self, pid: Pid, at: f64, position: &Position) {
        let most = self.most_per_lane();
        let Some(Lane { beats, .. }) = self.lane(pid) else { return };
        let label = position.step.as_deref().or(position.test.as_deref()).unwrap_or_default();
        beats.push(Beat { at: to_milliseconds(at), label: words::clipped(label, 100) });
        if beats.len() > most {
            // The last are kept whole, and the rest spread evenly over the time before them.
            let recent = beats.split_off(beats.len() - most / 4);
            let spacing = (recent[0].at - beats[0].at).max(1e-3) / (most / 2) as f64;
            beats.dedup_by_key(|beat| (beat.at / spacing) as u64);
            beats.truncate(most * 2 / 3);
            beats.extend(recent);
        }
    }

    /// `known` describes the job's processes, ended or not, and `told` holds the ranks that they said they were.
    /// Nothing for a trial too short to have been watched.
    pub fn finish<'a>(
        &mut self,
        seconds: f64,
        known: impl Iterator<Item = (&'a Ending, bool)>,
        told: &HashMap<Pid, Rank>,
    ) -> Option<Timeline> {
        for (process, is_alive) in known {
            let Some(lane) = self.lanes.get_mut(&process.pid) else { continue };
            let told = told.get(&process.pid).map(|rank| rank.number);
            (lane.rank, lane.leads_rank) = (told.or(process.rank), process.leads_rank || told.is_some());
            lane.name.clone_from(&process.name);
            if let Some(first) = lane.spans.first_mut() {
                first.from = first.from.max(to_milliseconds(process.started_seconds)).min(first.to);
            }
            let end = to_milliseconds(if is_alive { seconds } else { process.ended_seconds.min(seconds) });
            let began = lane.spans.first().map_or(end, |first| first.from);
            match lane.spans.last_mut() {
                // A process that was read only as it started must not seem to have stayed that busy.
                Some(&mut Span { to, .. }) if end - to > to - began => {
                    lane.spans.push(Span { from: to, to: end, state: LaneState::Unsampled });
                }
                Some(last) => last.to = end.max(last.from),
                None => {}
            }
        }
        let lanes: Vec<Lane> = std::mem::take(&mut self.lanes).into_values().collect();
        (!lanes.is_empty()).then_some(Timeline { lanes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trial_stays_small_and_keeps_its_long_wait_and_its_end() {
        let mut recorder = Recorder::default();
        for second in 1..=20_000 {
            let mut spent = Spending { pid: 7, seconds: 1.0, stopped: second > 19_990, ..Spending::default() };
            spent.usage.cpu_seconds = f64::from(u8::from(second % 2 == 0 && !(100..400).contains(&second)));
            recorder.tick(second.into(), &[spent]);
            recorder.beat(7, second.into(), &Position::default());
        }
        let Lane { spans, beats, .. } = &recorder.finish(2e4, [].into_iter(), &HashMap::new()).unwrap().lanes[0];
        assert!(spans.len() <= 400 && beats.len() <= 400);
        assert!(spans.windows(2).all(|pair| pair[0].to == pair[1].from));
        assert!(spans.iter().any(|span| span.state == LaneState::Waiting && span.from <= 100.0 && span.to >= 399.0));
        assert_eq!(spans.last(), Some(&Span { from: 19_990.0, to: 2e4, state: LaneState::Stopped }));
        assert_eq!((beats[0].at, beats[beats.len() - 1].at), (1.0, 2e4));
    }
}
