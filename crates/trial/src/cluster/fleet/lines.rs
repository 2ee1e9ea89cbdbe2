//! The threads that keep a fleet's lines open, and take in what comes over them.

use super::{Fleet, State};
use crate::cluster::post::{Address, Heard, Line, Post};
use crate::cluster::remote::read_greeting;
use crate::protocol::HEARTBEAT_SECONDS;
use crate::wire::{HostScene, News, Order, Report};
use hangdog_judge::hosts::Part;
use hangdog_model::Ending;
use hangdog_sys::frames::receive;
use std::io::BufReader;
use std::process::ChildStdout;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TURN: Duration = Duration::from_millis(200);
const STACK_BYTES: usize = 256 << 10;
/// For an outpost to let go of the threads that it is following.
const LEAVING: Duration = Duration::from_secs(3);

impl Fleet {
    /// Clients are this thread's children, which the keeper's main thread neither reaps nor waits for.
    pub(super) fn tend(self: Arc<Self>) {
        let (mut last_turn, mut since_heartbeat, mut lines_opened) = (Instant::now(), 0.0, 0);
        loop {
            // Time for which this process was suspended is no silence of theirs.
            let seconds = std::mem::replace(&mut last_turn, Instant::now()).elapsed().as_secs_f64().min(1.0);
            since_heartbeat += seconds;
            let mut state = self.state();
            if since_heartbeat > HEARTBEAT_SECONDS {
                since_heartbeat = 0.0;
                state.tell_all(&Order::Alive);
            }
            let State { posts, leaving, is_closing, .. } = &mut *state;
            for (address, post) in posts.iter_mut() {
                leaving.extend(post.age(seconds).map(|line| (line.client, Duration::ZERO)));
                if post.wants_a_line() {
                    lines_opened += 1;
                    let Some(reports) = post.open_line(lines_opened) else { continue };
                    let (fleet, address, number) = (self.clone(), address.clone(), lines_opened);
                    let listener = std::thread::Builder::new().stack_size(STACK_BYTES);
                    let _ = listener.spawn(move || fleet.listen(&address, number, reports));
                }
            }
            leaving.retain_mut(|(client, patience)| !client.dismiss(*patience));
            if *is_closing && leaving.is_empty() {
                return;
            }
            let pause = if leaving.is_empty() { TURN } else { Duration::from_millis(5) };
            drop(state);
            std::thread::park_timeout(pause);
        }
    }

    fn listen(&self, address: &Address, number: u64, reports: ChildStdout) {
        let mut reports = BufReader::new(reports);
        if !self.take_greeting(address, number, &mut reports) {
            return;
        }
        while let Ok(report) = receive(&mut reports) {
            self.state().hear(address, number, report);
        }
        let State { posts, leaving, .. } = &mut *self.state();
        let line = posts.get_mut(address).and_then(|post| post.line.take_if(|line| line.number == number));
        leaving.extend(line.map(|line| (line.client, LEAVING)));
    }

    fn take_greeting(&self, address: &Address, number: u64, reports: &mut BufReader<ChildStdout>) -> bool {
        let greeting = read_greeting(reports);
        if greeting.is_none() {
            // A client may close its output just before it says why.
            std::thread::sleep(Duration::from_millis(100));
        }
        let state = &mut *self.state();
        let is_twin = |machine: &String| {
            let mut others = state
                .posts
                .iter()
                .filter(|(other, post)| *other != address && other.1 == address.1 && !post.is_retired);
            others.any(|(_, post)| post.greeting.as_ref().is_some_and(|greeting| greeting.machine == *machine))
        };
        let is_twin = matches!(&greeting, Some(Ok(greeting)) if is_twin(&greeting.machine));
        let begin = state.begin_order(address);
        let Some(post) = state.posts.get_mut(address) else { return false };
        let Some(line) = post.new_line.take_if(|line| line.number == number) else { return false };
        match greeting.unwrap_or_else(|| Err(line.client.refusal())) {
            Ok(_) if is_twin => post.is_retired = true,
            Ok(_) if post.is_in_touch() => {}
            Ok(greeting) => {
                state.leaving.extend(post.line.replace(line).map(|old| (old.client, Duration::ZERO)));
                (post.greeting, post.refusal, post.silent_seconds) = (Some(greeting), None, 0.0);
                (post.attempts, post.pause_seconds, post.heard) = (0, 1.0, Heard::default());
                begin.iter().for_each(|order| post.send(order));
                return true;
            }
            Err(refusal) => post.refuse(refusal),
        }
        state.leaving.push((line.client, LEAVING));
        false
    }
}

pub(super) fn shift(ended: &mut [Ending], offset: f64) {
    for ending in ended {
        (ending.started_seconds, ending.ended_seconds) =
            (ending.started_seconds + offset, ending.ended_seconds + offset);
        ending.exception.iter_mut().for_each(|exception| exception.at_seconds += offset);
    }
}

impl State {
    /// Closes the lines of the posts that `is_done` picks, and forgets them.
    pub(super) fn dismiss(&mut self, is_done: impl Fn(&Post) -> bool) {
        for (_, post) in self.posts.extract_if(.., |_, post| is_done(post)) {
            let patience = if post.is_in_touch() { LEAVING } else { Duration::ZERO };
            self.leaving
                .extend(post.line.into_iter().chain(post.new_line).map(|Line { client, .. }| (client, patience)));
        }
        self.tender.iter().for_each(|tender| tender.thread().unpark());
    }

    fn hear(&mut self, address: &Address, line: u64, report: Report) {
        let is_current = |post: &&mut Post| post.line.as_ref().is_some_and(|own| own.number == line);
        let Some(post) = self.posts.get_mut(address).filter(is_current) else { return };
        (post.silent_seconds, post.was_excused) = (0.0, false);
        let Some(trial) = self.trial.as_ref() else { return };
        match report {
            Report::News(number, news) if number == trial.number => take_news(&mut post.heard, *news, trial),
            Report::HostTotals(number, account) if number == trial.number => post.heard.account = Some(*account),
            Report::Ended(number, survivors) if number == trial.number => post.heard.survivors = Some(survivors),
            Report::HostScene(number, answer) if number == self.last_number => {
                let HostScene { scene, arrivals, offers, has_traced } = *answer;
                self.has_traced |= has_traced;
                let part = scene.map(|packed| Part {
                    scene: self.unpacker.unpack(packed),
                    arrivals,
                    offers,
                    is_at_home: false,
                });
                post.heard.answer = Some(part);
            }
            _ => {}
        }
    }
}

fn take_news(heard: &mut Heard, news: News, trial: &super::Trial) {
    let state = &mut *trial.shared.state();
    let measured = state.clock.now() - news.now;
    let offset = *heard.offset.insert(heard.offset.map_or(measured, |known| known.min(measured)));
    if news.last_mark > std::mem::replace(&mut heard.last_mark, news.last_mark) {
        let at = news.last_mark + offset;
        state.said.longest_gap_elsewhere = state.said.longest_gap_elsewhere.max(at - state.said.last_mark);
        state.said.last_mark = state.said.last_mark.max(at);
        state.said.job_position = news.position.or(&state.said.job_position);
    }
    let hints = &mut state.hints;
    hints.last_busy = hints.last_busy.max(news.hints.last_busy + offset);
    hints.last_process_change = hints.last_process_change.max(news.hints.last_process_change + offset);
    if let Some(roll) = news.roll {
        heard.roll = roll;
    }
}
