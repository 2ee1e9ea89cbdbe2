//! The keeper's outposts. It has none, and no thread for them, until a job needs one.
//!
//! The fleet is locked before the shared state, and never while the shared state is.

mod lines;
mod survey;

use super::post::{Address, Heard, Post};
use super::remote::{self, Client, Refusal};
use super::slurm;
use crate::job_state::Shared;
use crate::protocol::Hosts;
use crate::protocol::Survivor;
use crate::wire::{Order, RemoteSpec};
use hangdog_judge::hosts::Unpacker;
use hangdog_model::Pid;
use hangdog_probe::SceneReader;
use hangdog_sys::hostlist;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// For this long a client is read again at each tick, since it opens its sockets one by one.
const SETTLING_SECONDS: f64 = 3.0;
/// A silence that is longer than any that load explains.
const SHORTEST_LOSS_SECONDS: f64 = 8.0;

struct Trial {
    number: u64,
    spec: RemoteSpec,
    hosts: Hosts,
    shared: Arc<Shared>,
    /// The keeper's own clients, ended or not.
    offers: HashMap<String, Pid>,
    /// When each client was first found to hold tickets.
    clients: HashMap<Pid, f64>,
    /// The Slurm jobs that those clients have asked for.
    own_jobs: BTreeSet<String>,
    /// What could not even be tried.
    blind_spots: BTreeSet<String>,
}

#[derive(Default)]
struct State {
    posts: BTreeMap<Address, Post>,
    /// Clients that have been dismissed, and how long each may take.
    leaving: Vec<(Client, Duration)>,
    trial: Option<Trial>,
    /// Of the latest trial or question.
    last_number: u64,
    unpacker: Unpacker,
    has_traced: bool,
    tender: Option<JoinHandle<()>>,
    is_closing: bool,
}

#[derive(Default)]
pub(crate) struct Fleet(Mutex<State>);

impl State {
    fn tell_all(&mut self, order: &Order) {
        self.posts.values_mut().for_each(|post| post.send(order));
    }

    fn begin_order(&self, (_, slurm_job): &Address) -> Option<Order> {
        let Trial { number, spec, shared, .. } = self.trial.as_ref()?;
        let spec = RemoteSpec { slurm_job: slurm_job.clone(), elapsed_seconds: shared.now(), ..spec.clone() };
        Some(Order::Begin(*number, Box::new(spec)))
    }

    /// Has the outposts look for the processes that hold these.
    fn add_tickets(&mut self, tickets: impl IntoIterator<Item = String>) {
        let Some(Trial { spec, .. }) = &mut self.trial else { return };
        let new: Vec<String> = tickets.into_iter().filter(|ticket| !spec.tickets.contains(ticket)).collect();
        spec.tickets.extend(new.iter().cloned());
        if !new.is_empty() {
            self.tell_all(&Order::Tickets(new));
        }
    }
}

/// Each line takes three descriptors.
fn make_room_for(lines: usize) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| 8 * lines as u64 > current) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    }
}

impl Fleet {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_active(&self) -> bool {
        !self.state().posts.is_empty()
    }

    pub fn begin(self: &Arc<Self>, hosts: &Hosts, spec: RemoteSpec, shared: Arc<Shared>) {
        let mut state = self.state();
        state.last_number += 1;
        let (offers, clients, own_jobs, blind_spots) = Default::default();
        state.trial = Some(Trial {
            number: state.last_number,
            spec,
            hosts: hosts.clone(),
            shared,
            offers,
            clients,
            own_jobs,
            blind_spots,
        });
        for address in Vec::from_iter(state.posts.keys().cloned()) {
            let order = state.begin_order(&address);
            if let Some((post, order)) = state.posts.get_mut(&address).zip(order) {
                post.heard = Heard::default();
                post.send(&order);
            }
        }
        self.add(&mut state, &hosts.names, &hosts.via, None);
    }

    fn add(self: &Arc<Self>, state: &mut State, names: &[String], via: &[String], slurm_job: Option<&str>) {
        let Some(Trial { hosts: Hosts { program: Some(program), .. }, spec, .. }) = &state.trial else { return };
        let is_own = |job| slurm::allocation().is_some_and(|(own, _)| own == job);
        for host in names {
            state.posts.entry((host.clone(), slurm_job.map(str::to_owned))).or_insert_with(|| Post {
                command_line: remote::command_line(via, host, program),
                is_needed: slurm_job.is_none() || spec.takes_whole_job,
                is_transient: slurm_job.is_some_and(|job| !is_own(job)),
                ..Post::default()
            });
        }
        if !names.is_empty() {
            make_room_for(state.posts.len());
            let fleet = self.clone();
            state.tender.get_or_insert_with(|| std::thread::spawn(|| fleet.tend())).thread().unpark();
        }
    }

    pub fn join_slurm_job(self: &Arc<Self>, job: &str, nodes: &str) {
        let names = slurm::check_release().and_then(|()| hostlist::expand(nodes));
        let state = &mut *self.state();
        match (names, &mut state.trial) {
            (Ok(names), _) => self.add(state, &names, &slurm::via(job), Some(job)),
            (Err(why), Some(trial)) => trial.blind_spots.extend([format!("{nodes} could not be seen: {why}")]),
            (Err(_), None) => {}
        }
    }

    /// Whether every host that is needed can be had, or `None` while an outpost is still starting.
    pub fn readiness(&self) -> Option<Result<(), String>> {
        let state = self.state();
        let fatal = state.posts.iter().filter(|(_, post)| !post.is_in_touch()).find_map(|((host, job), post)| {
            let is_fatal = |refusal: &&Refusal| job.is_none() || matches!(refusal, Refusal::OtherVersion(_));
            Some(post.refusal.as_ref().filter(is_fatal)?.about(host))
        });
        // Its first news shows that the job's channel is there.
        let is_awaited = |post: &Post| {
            post.is_starting()
                || post.heard.offset.is_none()
                    && !post.is_retired
                    && (post.is_in_touch() || post.is_needed && post.refusal.is_none())
        };
        fatal.map(Err).or_else(|| (!state.posts.values().any(is_awaited)).then_some(Ok(())))
    }

    pub fn offer(&self, ticket: String, client: Pid) {
        if let Some(trial) = &mut self.state().trial {
            trial.offers.insert(ticket, client);
        }
    }

    /// Follows the clients among the keeper's descendants to their hosts. Says whether there is more to come soon.
    pub fn follow_clients(self: &Arc<Self>, reader: &SceneReader, reads_all: bool) -> bool {
        let state = self.state();
        let Some(trial) = state.trial.as_ref().filter(|trial| trial.hosts.program.is_some()) else { return false };
        let (now, known, has_posts) = (trial.shared.now(), trial.clients.clone(), !state.posts.is_empty());
        let follows_slurm = trial.hosts.names.is_empty();
        drop(state);
        let is_unsettled = |pid: &Pid| known.get(pid).is_none_or(|since| now - since < SETTLING_SECONDS);
        let clients = reader.clients(|pid, name| (has_posts || name == "srun") && (reads_all || is_unsettled(&pid)));
        for (pid, client) in &clients {
            let mut state = self.state();
            let Some(trial) = &mut state.trial else { return false };
            trial.offers.extend(client.tickets.iter().map(|ticket| (ticket.clone(), *pid)));
            if client.step.is_some() || client.tickets.iter().any(|ticket| ticket.starts_with("ssh")) {
                trial.clients.entry(*pid).or_insert(now);
            }
            trial.own_jobs.extend(client.step.iter().filter(|_| client.owns_job).map(|(job, _)| job.clone()));
            state.add_tickets(client.tickets.iter().cloned());
            drop(state);
            client.step.iter().filter(|_| follows_slurm).for_each(|(job, nodes)| self.join_slurm_job(job, nodes));
        }
        !clients.is_empty() && now < SETTLING_SECONDS
    }

    pub fn tell_all(&self, order: &Order) {
        let mut state = self.state();
        state.tell_all(order);
        if matches!(order, Order::Resume) {
            state.posts.values_mut().for_each(|post| post.heard.offset = None);
        }
    }

    /// After `Order::End`. Nothing while an outpost is still at it.
    pub fn survivors(&self) -> Option<Vec<Survivor>> {
        let state = self.state();
        let is_busy = |post: &Post| {
            post.heard.survivors.is_none() && post.line.is_some() && post.silent_seconds < SHORTEST_LOSS_SECONDS
        };
        let survivors = state.posts.iter().flat_map(|((host, _), post)| {
            let on_host = move |survivor: &Survivor| Survivor {
                name: format!("{} on {host}", survivor.name),
                ..survivor.clone()
            };
            post.heard.survivors.iter().flatten().map(on_host)
        });
        (!state.posts.values().any(is_busy)).then(|| survivors.collect())
    }

    /// An srun that cannot reach a node does not end in time to give its allocation back.
    pub fn cancel_own_jobs(&self) {
        let jobs = self.state().trial.as_mut().map(|trial| std::mem::take(&mut trial.own_jobs));
        jobs.iter().flatten().for_each(|job| slurm::cancel(job));
    }

    pub fn end_trial(&self) {
        let mut state = self.state();
        state.trial = None;
        state.dismiss(|post| post.is_transient);
    }

    pub fn close(&self) {
        let mut state = self.state();
        (state.is_closing, state.trial) = (true, None);
        state.dismiss(|_| true);
        let tender = state.tender.take();
        drop(state);
        tender.map(JoinHandle::join);
    }
}
