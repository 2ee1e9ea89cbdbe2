//! What a job says of its own progress: beats, pytest's phases, and output that matches `--progress`.

use super::alarms;
use super::channel::Channel;
use super::output::Lines;
use crate::job_state::JobState;
use hangdog_judge::{FailedTest, Gap};
use hangdog_model::{Death, Exception, Fork, Frame, Pid, Position, TestRun, Verdict, words};
use hangdog_probe::Ownership;
use hangdog_probe::namespaces::inner_pid;
use hangdog_probe::ranks::Rank;
use regex::bytes::Regex;
use serde::Deserialize;
use std::collections::{HashMap, HashSet};

/// Starts a line that is a JSON message from the Python package. Any other line is a beat.
const MESSAGE_MARK: u8 = 0x1e;
const MOST_GAPS: usize = 60_000;
const MOST_TESTS: usize = 20_000;
const MOST_BEGUN: usize = 1 << 20;
const MOST_EXCEPTIONS: usize = 4096;
const LABEL_BYTES: usize = 240;
const MOST_LABELS: usize = 4096;
/// Stands for the job as a whole, where a mark comes from no known process.
const JOB: Pid = 0;

#[derive(Deserialize)]
struct Message {
    pid: Pid,
    at: f64,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Beats,
    Rank {
        rank: u32,
        world_size: u32,
    },
    Test {
        test: String,
        phase: String,
        repeat_of: Option<String>,
        outcome: Option<String>,
        memory_bytes: Option<u64>,
    },
    Failed {
        exception: Option<Exception>,
    },
    Raised {
        exception: Exception,
    },
    /// An exception has ended one of its threads or tasks.
    Died(Death),
    /// It has forked while it had other threads.
    Forked {
        child: Pid,
        fork: Fork,
    },
    /// A test has ended, and this thread that it started has not.
    Left {
        tid: Pid,
        test: String,
    },
    /// The process has set itself a limit on each wait.
    Timeout {
        seconds: f64,
    },
    /// The test that is starting has been given a limit, or has had it taken away.
    Deadline {
        seconds: Option<f64>,
    },
}

struct OpenTest {
    run: TestRun,
    started: f64,
    phase_began: f64,
}

#[derive(Default)]
pub struct Marks {
    ownership: Ownership,
    lines: Lines,
    /// For each process, the pid that its beat page is named for, and the time and the count in it when it was last read.
    pages: HashMap<Pid, (Pid, f64, u64)>,
    /// Our pid of each process in a container that has spoken, by its own.
    outer_pids: HashMap<Pid, Pid>,
    label_counts: HashMap<String, u64>,
    last_progress_number: Option<u64>,
    last_marks: HashMap<Pid, (f64, Position)>,
    open_tests: HashMap<Pid, OpenTest>,
    /// A digest of the id of each test that has begun.
    begun_tests: HashSet<u64>,
    /// For each process, when its test's timeout expires and how long that is.
    deadlines: HashMap<Pid, (f64, f64)>,
    pub has_heard: bool,
    pub longest_gap: f64,
    pub gaps: Vec<Gap>,
    pub tests: Vec<TestRun>,
    pub failed_test: Option<FailedTest>,
}

impl Marks {
    pub fn new(ownership: Ownership) -> Marks {
        Marks { ownership, ..Marks::default() }
    }

    fn mark_users_frames(&self, stack: &mut [Frame]) {
        for frame in stack {
            frame.user = frame.file.as_deref().is_some_and(|file| self.ownership.is_users_file(file));
        }
    }

    fn with_origins(&self, mut exception: Exception, at_seconds: f64) -> Exception {
        self.mark_users_frames(&mut exception.stack);
        Exception { at_seconds, ..exception }
    }

    fn mark(&mut self, state: &mut JobState, pid: Pid, at: f64, change: impl FnOnce(&mut Position)) {
        self.longest_gap = self.longest_gap.max(at - state.said.last_mark);
        state.mark_progress(at);
        let position =
            if pid == JOB { &mut state.said.job_position } else { state.said.positions.entry(pid).or_default() };
        change(position);
        state.seen.timeline.beat(pid, at, position);
        if let Some((from, position)) = self.last_marks.insert(pid, (at, position.clone())) {
            // Once full, only the gaps that could be outliers are still added.
            if self.gaps.len() < MOST_GAPS || at - from > 1.0 && self.gaps.len() < 2 * MOST_GAPS {
                self.gaps.push(Gap { from, seconds: at - from, position });
            }
        }
    }

    /// The first group that is a number is the iteration. A line that only repeats the last number is no progress.
    pub fn on_output_line(&mut self, state: &mut JobState, pattern: &Regex, line: &[u8]) {
        let Some(groups) = pattern.captures(line) else { return };
        let number =
            groups.iter().skip(1).flatten().find_map(|group| str::from_utf8(group.as_bytes()).ok()?.parse().ok());
        if number.is_none() || number != self.last_progress_number {
            self.last_progress_number = number;
            self.mark(state, JOB, state.clock.now(), |position| {
                position.iteration = number.or(Some(position.iteration.unwrap_or(0).saturating_add(1)));
            });
        }
    }

    /// Says whether there may be more.
    pub fn read_pipe(&mut self, state: &mut JobState, channel: &Channel, buffer: &mut [u8]) -> bool {
        let count = rustix::io::read(&channel.beats, &mut *buffer).unwrap_or(0);
        self.hear(state, &buffer[..count]);
        self.has_heard |= count > 0;
        count > 0
    }

    /// Reads what is left at the job's end. It is bounded, since a process that has outlived the job may write on.
    pub fn drain_pipe(&mut self, state: &mut JobState, channel: &Channel, buffer: &mut [u8]) {
        const MOST_READS: usize = 64;
        (0..MOST_READS).all(|_| self.read_pipe(state, channel, buffer));
    }

    fn hear(&mut self, state: &mut JobState, bytes: &[u8]) {
        let mut lines = std::mem::take(&mut self.lines);
        lines.feed(bytes, |line| match line {
            [MESSAGE_MARK, json @ ..] => {
                serde_json::from_slice(json).into_iter().for_each(|message| self.on_message(state, message))
            }
            _ => self.on_plain_beat(state, &String::from_utf8_lossy(line)),
        });
        self.lines = lines;
    }

    fn on_plain_beat(&mut self, state: &mut JobState, line: &str) {
        if self.label_counts.len() > MOST_LABELS {
            self.label_counts.clear();
        }
        let label = words::clipped(line.trim(), 240);
        let count = *self.label_counts.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1);
        state.said.beats = (state.said.beats.0 + 1, state.clock.now());
        self.mark(state, JOB, state.clock.now(), |position| set_step(position, label, count));
    }

    /// A page holds a time, an iteration, a label and a count of beats, as `python/hangdog/_beats.py` writes them.
    pub fn read_pages(&mut self, state: &mut JobState, channel: &Channel) {
        let ended: HashSet<Pid> = state.processes.ended.iter().map(|ending| ending.pid).collect();
        for (pid, (own_pid, before, counted)) in self.pages.clone() {
            let file = channel.folder().join(format!("{own_pid}.beat"));
            let page = hangdog_sys::proc::read_bytes(&file).unwrap_or_default();
            let ([time, iteration, ..], _) = page.as_chunks() else { continue };
            let time = f64::from_ne_bytes(*time);
            if time != before {
                // The package of an earlier release writes no count.
                let (label, count) = page[16..].split_at_checked(LABEL_BYTES).unwrap_or((&page[16..], &[]));
                let count = count.first_chunk().copied().map_or(0, u64::from_ne_bytes);
                self.pages.insert(pid, (own_pid, time, count));
                let (beats, at) = state.said.beats;
                state.said.beats = (beats.saturating_add(count.saturating_sub(counted)), at.max(state.clock.at(time)));
                let label = String::from_utf8_lossy(label).trim_end_matches('\0').to_owned();
                self.mark(state, pid, state.clock.at(time), |position| {
                    set_step(position, label, u64::from_ne_bytes(*iteration))
                });
            } else if ended.contains(&pid) && !hangdog_sys::proc::is_alive(pid) {
                // A long job may start any number of workers.
                self.pages.remove(&pid);
                let _ = std::fs::remove_file(file);
            }
        }
    }

    /// Moves the last position of each process that has ended to its ending, where a new one with its pid cannot inherit it.
    pub fn forget_the_dead(&mut self, state: &mut JobState) {
        let is_gone = |pid: &Pid| *pid != JOB && !self.pages.contains_key(pid) && !hangdog_sys::proc::is_alive(*pid);
        let living: HashSet<Pid> = state.processes.pids.iter().copied().collect();
        let gone: HashSet<Pid> =
            self.last_marks.keys().copied().filter(|pid| !living.contains(pid) && is_gone(pid)).collect();
        for ending in state.processes.ended.iter_mut().rev().filter(|ending| gone.contains(&ending.pid)) {
            if let Some(position) = state.said.positions.remove(&ending.pid) {
                ending.position = position;
            }
        }
        self.last_marks.retain(|pid, _| !gone.contains(pid));
        self.outer_pids.retain(|_, pid| !gone.contains(pid));
        state.said.positions.retain(|pid, _| !gone.contains(pid));
    }

    /// Our pid of the process that calls itself `own`. It is another only in a container.
    fn outer_pid(&mut self, state: &JobState, own: Pid) -> Pid {
        let is_ours = |pid: Pid| {
            state.processes.pids.contains(&pid) || state.processes.ended.iter().any(|ending| ending.pid == pid)
        };
        if let Some(&known) = self.outer_pids.get(&own) {
            return known;
        } else if is_ours(own) || self.last_marks.contains_key(&own) {
            return own;
        }
        let mut job =
            crate::sweep::job_tree().into_iter().map(|(pid, _)| pid).chain(state.processes.pids.iter().copied());
        job.find(|&pid| inner_pid(pid) == Some(own)).map_or(own, |pid| *self.outer_pids.entry(own).or_insert(pid))
    }

    fn on_message(&mut self, state: &mut JobState, Message { pid: own_pid, at, event }: Message) {
        let (pid, at) = (self.outer_pid(state, own_pid), state.clock.at(at));
        match event {
            Event::Beats => drop(self.pages.insert(pid, (own_pid, 0.0, 0))),
            Event::Rank { rank, world_size } => {
                state
                    .processes
                    .ranks
                    .insert(pid, Rank { number: rank, world_size: Some(world_size), is_slurms: false });
            }
            Event::Raised { exception } => {
                if state.said.exceptions.len() >= MOST_EXCEPTIONS {
                    state.said.exceptions.retain(|pid, _| {
                        state.processes.ended.iter().rev().take(MOST_EXCEPTIONS / 2).any(|ending| ending.pid == *pid)
                    });
                }
                let exception = self.with_origins(exception, at);
                alarms::on_exception(state, pid, &exception);
                state.said.exceptions.insert(pid, exception);
            }
            Event::Failed { exception } => {
                let position = state.said.positions.get(&pid).cloned().unwrap_or_default();
                let exception = exception.map(|exception| self.with_origins(exception, at));
                let started_seconds = self.open_tests.get(&pid).map_or(at, |test| test.started);
                if let Some(exception) = &exception {
                    alarms::on_failed_test(state, pid, (position.clone(), started_seconds), exception);
                }
                if let Some((open, exception)) = self.open_tests.get_mut(&pid).zip(exception.as_ref()) {
                    open.run.message.get_or_insert_with(|| format!("{}: {}", exception.kind, exception.message));
                }
                self.failed_test.get_or_insert(FailedTest {
                    position,
                    exception,
                    pid,
                    started_seconds,
                    ended_seconds: at,
                });
            }
            Event::Died(death) => {
                state.said.pasts.add_death(pid, Death { exception: self.with_origins(death.exception, at), ..death });
            }
            Event::Forked { child, mut fork } => {
                let stacks = fork.threads.iter_mut().map(|thread| &mut thread.stack).chain([&mut fork.stack]);
                stacks.for_each(|stack| self.mark_users_frames(stack));
                let child = if pid == own_pid { child } else { self.outer_pid(state, child) };
                state.said.pasts.add_fork(child, fork);
            }
            Event::Left { tid, test } => state.said.pasts.add_left_thread(tid, test),
            Event::Timeout { seconds } => state.seen.looks.learn_timeout(Some(seconds)),
            Event::Deadline { seconds } => {
                self.deadlines.remove(&pid);
                self.deadlines
                    .extend(seconds.filter(|&seconds| seconds > 0.0).map(|seconds| (pid, (at + seconds, seconds))));
                state.seen.looks.deadline =
                    self.deadlines.values().copied().filter(|it| it.0 > at).min_by(|a, b| a.0.total_cmp(&b.0));
            }
            Event::Test { test, phase, repeat_of, outcome, memory_bytes } => {
                let memory_bytes = memory_bytes.filter(|&bytes| bytes < 1 << 46).unwrap_or(0);
                if phase == "setup" {
                    self.begun_tests
                        .extend((self.begun_tests.len() < MOST_BEGUN).then(|| hangdog_probe::digest(&test)));
                    let run = TestRun { id: test.clone(), repeat_of, pid, memory_bytes, ..TestRun::default() };
                    state.said.running_tests.insert(pid, run.key().to_owned());
                    self.open_tests.insert(pid, OpenTest { run, started: at, phase_began: at });
                } else if let Some(outcome) = outcome {
                    state.said.running_tests.remove(&pid);
                    let verdict = if outcome == "failed" { Verdict::Fail } else { Verdict::Pass };
                    let open = self.open_tests.remove(&pid).filter(|_| outcome != "skipped");
                    open.into_iter().for_each(|open| self.close(open, verdict, at, memory_bytes));
                }
                self.open_tests.entry(pid).and_modify(|open| open.phase_began = at);
                self.mark(state, pid, at, |position| (position.test, position.phase) = (Some(test), Some(phase)));
            }
        }
    }

    fn close(&mut self, OpenTest { run, started, .. }: OpenTest, verdict: Verdict, at: f64, memory_bytes: u64) {
        if self.tests.len() < MOST_TESTS || verdict != Verdict::Pass && self.tests.len() < 2 * MOST_TESTS {
            let growth_bytes = memory_bytes as i64 - run.memory_bytes as i64;
            self.tests.push(TestRun { verdict, seconds: at - started, memory_bytes, growth_bytes, ..run });
        }
    }

    /// The process that is in a test, and when its present phase began.
    pub fn runner_of(&self, test: &str) -> Option<(Pid, f64)> {
        let (&pid, open) = self
            .open_tests
            .iter()
            .filter(|(_, open)| open.run.id == test)
            .max_by(|a, b| a.1.started.total_cmp(&b.1.started))?;
        Some((pid, open.phase_began))
    }

    /// Of the tests that the plugin has listed in the channel, one to a line, those that have not begun.
    pub fn unrun_tests(&self, channel: &Channel) -> Vec<String> {
        let listed =
            self.has_heard.then(|| hangdog_sys::proc::read_text(channel.folder().join("collected.tests"))).flatten();
        let is_unrun = |test: &&str| {
            self.begun_tests.len() < MOST_BEGUN && !self.begun_tests.contains(&hangdog_probe::digest(test))
        };
        listed.unwrap_or_default().lines().filter(is_unrun).take(MOST_TESTS).map(str::to_owned).collect()
    }

    /// Gives the trial's verdict to the test that it struck in.
    pub fn close_struck_test(&mut self, id: &str, verdict: Verdict, now: f64) {
        let Some((pid, open)) = self.open_tests.extract_if(|_, open| open.run.id == id).next() else {
            // A test that its own timeout has ended was taken for a plain failure at the time.
            let failed = self.tests.iter_mut().find(|test| test.id == id && test.verdict == Verdict::Fail);
            if let Some(test) = failed.filter(|_| verdict == Verdict::Hang) {
                test.verdict = verdict;
            }
            return;
        };
        let memory_bytes = hangdog_sys::proc::anonymous_bytes(pid).unwrap_or(open.run.memory_bytes);
        self.close(open, verdict, now, memory_bytes);
    }
}

fn set_step(position: &mut Position, label: String, iteration: u64) {
    (position.step, position.iteration) = (Some(label).filter(|label| !label.is_empty()), Some(iteration));
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn no_message_marks_a_time_to_come_or_hides_a_later_beat(
            noise: Vec<u8>,
            messages in concat!(
                r#"(\x1e\{"pid":-?[0-2],"at":-?[1-9](e[0-9]{1,3})?,"event":"(beats|rank|test|failed|raised)","test":"[a\[é]{0,3}","#,
                r#""phase":"(setup|after)",("outcome":"(passed|failed)",)?("exception":\{\},)?"memory_bytes":[1-9][0-9]{0,19}\}\n){0,12}"#,
            ),
        ) {
            let (mut marks, mut state) = (Marks::default(), JobState::default());
            for bytes in [&noise, &b"\n"[..], messages.as_bytes(), b"the last step\r\n"] {
                marks.hear(&mut state, bytes);
            }
            hangdog_judge::memory_growth(&marks.tests);
            hangdog_judge::outlier_stalls(&marks.gaps, &state.seen.ledger);
            proptest::prop_assert!(state.said.last_mark <= state.clock.now());
            proptest::prop_assert_eq!(state.said.job_position.step.as_deref(), Some("the last step"));
        }
    }
}
