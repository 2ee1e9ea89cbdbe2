//! A record in the Trace Event Format, which Perfetto opens.
//!
//! A record holds how long each trial took and not when it began, so each slot's trials are laid end to end.

use crate::wording::plain;
use hangdog_model::{Event, Lane, LinkCase, Timeline, Trial, Verdict};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// For passing trials, for the other trials, and for timelines, each.
const MOST_EVENTS: usize = 200_000;
const TRIALS: u64 = 1;
const CASES: u64 = 2;

#[derive(Default)]
pub struct Trace {
    events: Vec<String>,
    /// Where each slot's next trial begins, in microseconds.
    slots: BTreeMap<u32, u64>,
    /// The name, the seconds, and the right and wrong results of each, as last recorded.
    cases: Vec<(String, f64, u64, u64)>,
    passes: usize,
    others: usize,
    of_timelines: usize,
    timelines: u64,
    left_out: u64,
}

fn microseconds(seconds: f64) -> u64 {
    (seconds.clamp(0.0, 1e9) * 1e6).round() as u64
}

impl Trace {
    fn name(&mut self, (pid, tid): (u64, u64), what: &str, name: &str) {
        let event = json!({"ph": "M", "pid": pid, "tid": tid, "name": what, "args": {"name": plain(name)}});
        self.events.push(event.to_string());
    }

    fn slice(&mut self, (pid, tid): (u64, u64), name: &str, (start, length): (u64, u64), args: Value) {
        let name = Value::from(plain(name));
        self.events.push(format!(
            r#"{{"ph":"X","pid":{pid},"tid":{tid},"ts":{start},"dur":{length},"name":{name},"args":{args}}}"#
        ));
    }

    fn instant(&mut self, (pid, tid): (u64, u64), name: &str, at: u64, args: Value) {
        let event = json!({"ph": "i", "s": "t", "pid": pid, "tid": tid, "ts": at, "name": plain(name), "args": args});
        self.events.push(event.to_string());
    }

    /// `timeline` is given the number of a trial that has evidence.
    pub fn add(&mut self, event: &Event, timeline: impl FnOnce(u64) -> Option<Timeline>) {
        match event {
            Event::Trial(trial) => self.add_trial(trial, timeline),
            Event::Stress(stress) => {
                let cases =
                    stress.cases.iter().map(|it| (format!("{} {} {}", it.workload, it.bytes, it.dtype), it.tally));
                let all = cases.chain(stress.mixed.map(|tally| ("mixed".to_owned(), tally)));
                self.cases = all.map(|(name, tally)| (name, tally.seconds, tally.verified_ops, tally.wrong)).collect();
            }
            Event::Link(link) => {
                let row =
                    |it: &LinkCase| (format!("{} {}", it.workload, it.bytes), it.seconds, it.verified_ops, it.wrong);
                self.cases = link.cases.iter().map(row).collect();
            }
            _ => {}
        }
    }

    fn add_trial(&mut self, trial: &Trial, timeline: impl FnOnce(u64) -> Option<Timeline>) {
        let track = (TRIALS, u64::from(trial.slot) + 10);
        if !self.slots.contains_key(&trial.slot) {
            self.name(track, "process_name", "trials");
            self.name(track, "thread_name", &format!("slot {}", trial.slot));
        }
        let (next, length) = (self.slots.entry(trial.slot).or_default(), microseconds(trial.seconds));
        let start = std::mem::replace(next, next.saturating_add(length));
        let count = if trial.verdict == Verdict::Pass { &mut self.passes } else { &mut self.others };
        *count += 1;
        if *count > MOST_EVENTS {
            self.left_out += 1;
            return;
        }
        let (name, args) = match &trial.finding {
            Some(finding) => (&*finding.signature, json!({"trial": trial.number, "summary": plain(&finding.summary)})),
            None => ("pass", json!({"trial": trial.number})),
        };
        self.slice(track, name, (start, length), args);
        let has_room = trial.evidence.is_some() && self.of_timelines < MOST_EVENTS;
        if let Some(timeline) = has_room.then(|| timeline(trial.number)).flatten() {
            let before = self.events.len();
            self.add_timeline(trial, start, timeline);
            self.of_timelines += self.events.len() - before;
        }
    }

    fn add_timeline(&mut self, trial: &Trial, start: u64, mut timeline: Timeline) {
        self.timelines += 1;
        // Perfetto takes a thread's number to be unique in the whole trace.
        let pid = self.timelines * 1_000_000;
        self.name((pid, pid), "process_name", &format!("trial {}: {}", trial.number, trial.verdict));
        let stalls = trial.chaos.as_ref().map_or(&[][..], |run| &run.stalls);
        timeline.lanes.sort_by_key(|lane| (lane.rank.is_none(), lane.rank, !lane.leads_rank));
        for (tid, lane) in (pid + 1..).zip(&timeline.lanes) {
            self.name((pid, tid), "thread_name", &lane_name(lane));
            for span in &lane.spans {
                let (from, to) = (microseconds(span.from), microseconds(span.to));
                self.slice((pid, tid), span.state.name(), (start + from, to.saturating_sub(from)), json!({}));
            }
            for stall in stalls.iter().filter(|stall| stall.pid == lane.pid && lane.host.is_none()) {
                let args = json!({"seconds": stall.seconds});
                self.instant((pid, tid), "chaos stall", start + microseconds(stall.at_seconds), args);
            }
            for beat in &lane.beats {
                let name = if beat.label.is_empty() { "beat" } else { &beat.label };
                self.instant((pid, tid), name, start + microseconds(beat.at), json!({}));
            }
        }
    }

    fn add_cases(&mut self) {
        let (track, mut start) = ((CASES, CASES), 0);
        self.name(track, "process_name", "cases");
        self.name(track, "thread_name", "time given to each");
        for (name, seconds, verified_ops, wrong) in std::mem::take(&mut self.cases) {
            let length = microseconds(seconds);
            self.slice(track, &name, (start, length), json!({"verified_ops": verified_ops, "wrong": wrong}));
            start = start.saturating_add(length);
        }
    }

    pub fn finish(mut self) -> String {
        if !self.cases.is_empty() {
            self.add_cases();
        }
        let about = json!({"trials_left_out": self.left_out});
        format!(
            "{{\"traceEvents\":[\n{}\n],\"displayTimeUnit\":\"ms\",\"otherData\":{about}}}\n",
            self.events.join(",\n")
        )
    }
}

fn lane_name(lane: &Lane) -> String {
    let process = format!("{} (pid {})", lane.name, lane.pid);
    let name = match lane.rank {
        _ if lane.pid == 0 => "beats".to_owned(),
        Some(rank) if lane.leads_rank => format!("rank {rank}"),
        Some(rank) => format!("rank {rank}: {process}"),
        None => process,
    };
    lane.host.as_ref().map_or(name.clone(), |host| format!("{name} on {host}"))
}
