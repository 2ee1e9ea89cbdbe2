//! Asks all outposts at once, and puts what they say on the trial's clock.

use super::lines::shift;
use super::{Fleet, SHORTEST_LOSS_SECONDS, State};
use crate::cluster::post::{Address, Post, WORRYING_SILENCE_SECONDS};
use crate::cluster::slurm;
use crate::wire::{HostTotals, Order, Question};
use hangdog_judge::hosts::{self, LostHost, Part, Unpacker};
use hangdog_model::{Device, Pid, Scene, words};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(3);
/// The most hosts that get a timeline. With more, it would be too large to keep or to read.
const MOST_HOSTS_WITH_TIMELINES: usize = 32;

impl State {
    fn is_at_home(&self, post: &Post) -> bool {
        let home = self.trial.as_ref().map(|trial| &trial.spec.home.0);
        post.greeting.as_ref().is_some_and(|greeting| Some(&greeting.machine) == home)
    }

    /// `parts` come in the order of the posts, as the outposts sent them.
    fn merge(&self, mut own: Scene, parts: Vec<Option<Part>>, top: Option<Pid>) -> Scene {
        let mut others = Vec::new();
        for (((host, _), post), part) in self.posts.iter().zip(parts) {
            let Some((mut part, offset)) = part.zip(post.heard.offset) else {
                own.is_partial |= post.is_needed && !post.is_retired || post.has_processes();
                own.blind_spots.extend((!post.is_retired).then(|| why_unseen(host, post)));
                continue;
            };
            (part.is_at_home, part.scene.host) = (self.is_at_home(post), host.clone());
            if part.is_at_home {
                own.host.clone_from(host);
            }
            part.scene.at_seconds += offset;
            shift(&mut part.scene.ended, offset);
            others.push(part);
        }
        let mut offers = Vec::new();
        if let Some(trial) = &self.trial {
            own.blind_spots.extend(trial.blind_spots.iter().cloned());
            offers.extend(trial.offers.iter().map(|(ticket, &pid)| (ticket.clone(), pid)));
        }
        hosts::merge(Part { scene: own, offers, arrivals: Vec::new(), is_at_home: true }, others, top)
    }
}

fn why_unseen(host: &str, post: &Post) -> String {
    match &post.refusal {
        Some(refusal) if post.greeting.is_none() => format!("{}, so what runs there is unseen", refusal.about(host)),
        _ if post.is_in_touch() => format!("{host} was not examined in time, so what runs there is unseen"),
        _ => format!(
            "{host} has not answered for {}, so what runs there is unseen",
            words::duration(post.silent_seconds)
        ),
    }
}

impl Fleet {
    pub fn ask(&self, question: Question) {
        let mut state = self.state();
        state.last_number += 1;
        for post in state.posts.values_mut() {
            (post.heard.answer, post.heard.was_asked) = (None, post.is_in_touch());
            // Clocks drift apart, so they are compared anew whenever no stall is being timed.
            post.heard.offset.take_if(|_| question.is_fresh);
        }
        let order = Order::Ask(state.last_number, question);
        state.tell_all(&order);
    }

    /// Joins the answers to the keeper's `own` scene. Nothing if a rank is at work, or once `keep_going` says no.
    pub fn gather(&self, own: Scene, most_seconds: f64, keep_going: &mut dyn FnMut() -> bool) -> Option<Scene> {
        let began = Instant::now();
        let mut state = loop {
            let is_wanted = keep_going();
            let mut state = self.state();
            if !is_wanted || state.posts.values().any(|post| matches!(post.heard.answer, Some(None))) {
                state.tell_all(&Order::Desist);
                return None;
            }
            let is_awaited = |post: &Post| post.heard.answer.is_none() && post.is_in_touch() && post.heard.was_asked;
            if began.elapsed().as_secs_f64() > most_seconds || !state.posts.values().any(is_awaited) {
                break state;
            }
            drop(state);
            std::thread::sleep(POLL);
        };
        state.unpacker = Unpacker::default();
        let parts: Vec<Option<Part>> =
            state.posts.values_mut().map(|post| post.heard.answer.take().flatten()).collect();
        // A client on another host may have started processes on a third.
        state.add_tickets(parts.iter().flatten().flat_map(|part| &part.offers).map(|(ticket, _)| ticket.clone()));
        let top = own.processes.first().map(|process| process.pid);
        Some(state.merge(own, parts, top))
    }

    /// Whether any thread has been stopped since this was last asked.
    pub fn has_traced(&self) -> bool {
        std::mem::take(&mut self.state().has_traced)
    }

    pub fn has_processes(&self) -> bool {
        self.state().posts.values().any(Post::has_processes)
    }

    /// What could not be seen at all.
    pub fn blind_spots(&self) -> Vec<String> {
        let state = self.state();
        let refused = state.posts.iter().filter(|(_, post)| post.greeting.is_none() && post.refusal.is_some());
        let refused = refused.map(|((host, _), post)| why_unseen(host, post));
        state.trial.iter().flat_map(|trial| trial.blind_spots.iter().cloned()).chain(refused).collect()
    }

    /// The hosts that had processes of the job and have been silent for this long. Slurm silences an outpost too, when
    /// it suspends or ends its job; `has_failed` says whether it is known to have given up on a host instead.
    pub fn lost(&self, seconds: f64, has_failed: impl Fn(&str) -> bool) -> Vec<LostHost> {
        let is_silent = |post: &Post| post.has_processes() && post.silent_seconds >= seconds.max(SHORTEST_LOSS_SECONDS);
        self.ask_slurm_about(|(host, _), post| is_silent(post) && !has_failed(host));
        let state = self.state();
        let lost =
            state.posts.iter().filter(|((host, _), post)| is_silent(post) || post.has_processes() && has_failed(host));
        let describe = |((host, _), post): (&Address, &Post)| LostHost {
            host: host.clone(),
            silent_seconds: post.silent_seconds,
            processes: post.heard.roll.living.clone(),
        };
        lost.map(describe).collect()
    }

    /// Excuses the silence of those that are `in_doubt`, where their job is not running.
    fn ask_slurm_about(&self, in_doubt: impl Fn(&Address, &Post) -> bool) {
        let state = self.state();
        let doubtful = state.posts.iter().filter(|(address, post)| in_doubt(address, post));
        let jobs: BTreeSet<String> = doubtful.filter_map(|((_, job), _)| job.clone()).collect();
        drop(state);
        for job in jobs {
            let phase = slurm::job(&job).map(|job| job.state).unwrap_or_default();
            let is_running = ["RUNNING", "NODE_FAIL"].contains(&&*phase);
            for (address, post) in &mut self.state().posts {
                // A job is said to run again before its outposts have been continued.
                let is_concerned = address.1.as_ref() == Some(&job) && in_doubt(address, post);
                if is_concerned && (std::mem::replace(&mut post.was_excused, !is_running) || !is_running) {
                    (post.silent_seconds, post.is_retired) = (WORRYING_SILENCE_SECONDS, slurm::ENDS.contains(&&*phase));
                }
            }
        }
    }

    /// Whether Slurm has suspended the job. It stops the ranks a moment before it stops the outposts.
    pub fn is_suspended(&self) -> bool {
        let jobs: BTreeSet<String> = self.state().posts.keys().filter_map(|(_, job)| job.clone()).collect();
        jobs.iter().any(|job| slurm::job(job).is_ok_and(|job| ["SUSPENDED", "STOPPED"].contains(&&*job.state)))
    }

    pub fn ask_for_accounts(&self, with_timeline: bool) {
        let mut state = self.state();
        let with_timeline = with_timeline && state.posts.len() <= MOST_HOSTS_WITH_TIMELINES;
        state.posts.values_mut().for_each(|post| post.heard.was_asked = post.is_in_touch());
        state.tell_all(&Order::HostTotals { with_timeline });
    }

    /// Whether each outpost has given its account. After a failure, one that does not must have had time to be lost.
    pub fn has_accounts(&self, follows_failure: bool) -> bool {
        let is_awaited = |post: &Post| {
            let is_fading = follows_failure && post.has_processes() && post.silent_seconds < SHORTEST_LOSS_SECONDS;
            post.heard.account.is_none() && if post.is_in_touch() { post.heard.was_asked } else { is_fading }
        };
        !self.state().posts.values().any(is_awaited)
    }

    /// The hosts that the job has had processes on, and their accounts as one. A short-lived task may be missed, so
    /// none are named unless all tasks were seen: a host would else seem to have more of the long trials.
    pub fn take_accounts(&self) -> (Vec<String>, HostTotals) {
        let (mut names, mut all) = (Vec::new(), HostTotals::default());
        let mut unseen: HashMap<Option<String>, i64> = HashMap::new();
        for ((host, _), post) in &mut self.state().posts {
            for arrival in &post.heard.roll.arrivals {
                *unseen.entry(arrival.ticket.clone()).or_insert(arrival.tasks.into()) -= 1;
            }
            names.extend((!post.heard.roll.arrivals.is_empty()).then(|| host.clone()));
            let Some((account, offset)) = post.heard.account.take().zip(post.heard.offset) else { continue };
            for mut lane in account.lanes {
                lane.host = Some(host.clone());
                lane.spans.iter_mut().for_each(|span| (span.from, span.to) = (span.from + offset, span.to + offset));
                lane.beats.iter_mut().for_each(|beat| beat.at += offset);
                all.lanes.push(lane);
            }
            all.tests.extend(account.tests);
            all.devices.extend(account.devices.into_iter().map(|device| Device { host: host.clone(), ..device }));
            // Its pid and its times would mean nothing here.
            all.failed_test =
                all.failed_test.or(account.failed_test.map(|test| hangdog_judge::FailedTest { pid: 0, ..test }));
        }
        names.dedup();
        names.retain(|_| unseen.values().all(|&tasks| tasks <= 0));
        (names, all)
    }

    /// The name that the keeper's own host goes by.
    pub fn home(&self) -> String {
        let state = self.state();
        let own = state.posts.iter().find(|(_, post)| state.is_at_home(post));
        own.map_or_else(hangdog_sys::proc::hostname, |((host, _), _)| host.clone())
    }

    /// Adds the processes that have ended elsewhere to those in `own`, below `top`.
    pub fn with_endings(&self, own: Scene, top: Pid) -> Scene {
        let state = self.state();
        let part = |post: &Post| {
            let scene = Scene { ended: post.heard.roll.ended.clone(), ..Scene::default() };
            Some(Part { scene, arrivals: post.heard.roll.arrivals.clone(), ..Part::default() })
        };
        state.merge(own, state.posts.values().map(part).collect(), Some(top))
    }
}
