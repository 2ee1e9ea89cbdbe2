//! Joins the scenes of a job's hosts into one, so that one set of rules judges them all.

mod loss;
mod packed;

use hangdog_model::Trail;
pub use loss::{LostHost, explain_loss};
pub use packed::{Packed, Unpacker};
use std::sync::Arc;

use hangdog_model::{Connection, Elsewhere, Pid, Process, Scene, Wait, WaitKind, words};
use hangdog_runtimes::{Program, program_is};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;

/// A process of the job that a daemon started, and that has therefore no parent in the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub pid: Pid,
    pub parent: Pid,
    /// Stands for the client that asked for it, which holds the same ticket.
    pub ticket: Option<String>,
    /// Which it is of the `tasks` that the client asked for.
    pub task: u32,
    pub tasks: u32,
}

/// What was seen on one host. Its times are on the trial's clock.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub scene: Scene,
    /// Those that have ended too.
    pub arrivals: Vec<Arrival>,
    /// Clients, each under every ticket that it may hold.
    pub offers: Vec<(String, Pid)>,
    /// Its pids are those of the keeper's own host.
    pub is_at_home: bool,
}

impl Part {
    /// Gives each process and thread a number that no other host has.
    fn renumber(&mut self, elsewhere: &mut Elsewhere) {
        elsewhere.hosts.push(self.scene.host.clone());
        let mut aliases: HashMap<Pid, Pid> = HashMap::new();
        let mut alias = |id: &mut Pid| *id = *aliases.entry(*id).or_insert_with(|| elsewhere.add(*id));
        for process in &mut self.scene.processes {
            [&mut process.pid, &mut process.parent].into_iter().for_each(&mut alias);
            for thread in &mut process.threads {
                alias(&mut thread.tid);
                if let Some(Wait { peers, ends, .. }) = &mut thread.wait {
                    peers.iter_mut().chain(ends.iter_mut().flat_map(|end| &mut end.holders)).for_each(&mut alias);
                }
            }
        }
        self.scene.ended.iter_mut().flat_map(|ending| [&mut ending.pid, &mut ending.parent]).for_each(&mut alias);
        for reading in &mut self.scene.devices {
            reading.device.host.clone_from(&self.scene.host);
            reading.users.iter_mut().for_each(&mut alias);
        }
        self.scene.spent.iter_mut().for_each(|spent| alias(&mut spent.pid));
        self.arrivals.iter_mut().flat_map(|arrival| [&mut arrival.pid, &mut arrival.parent]).for_each(&mut alias);
        self.offers.iter_mut().for_each(|(_, client)| alias(client));
    }
}

/// `home` holds the keeper's descendants. `top` is the first of them, which takes in what no client accounts for.
pub fn merge(home: Part, others: Vec<Part>, top: Option<Pid>) -> Scene {
    let at_seconds = others.iter().map(|part| part.scene.at_seconds).fold(home.scene.at_seconds, f64::max);
    let mut scene = Scene { host: home.scene.host.clone(), at_seconds, ..Scene::default() };
    let (mut arrivals, mut offers) = (Vec::new(), HashMap::new());
    for mut part in [home].into_iter().chain(others) {
        if !part.is_at_home {
            part.renumber(&mut scene.elsewhere);
            let host = &part.scene.host;
            part.scene.blind_spots.iter_mut().for_each(|spot| *spot = format!("on {host}, {spot}"));
        }
        append(&mut scene, part.scene);
        arrivals.extend(part.arrivals);
        offers.extend(part.offers);
    }
    scene.ended.sort_by(|a, b| a.ended_seconds.total_cmp(&b.ended_seconds));
    graft(&mut scene, &arrivals, &offers, top);
    follow_connections(&mut scene);
    scene.processes.iter_mut().for_each(|process| process.connections = Vec::new());
    scene
}

/// Adds a scene that was taken at another moment, and over a window of its own.
pub fn append(scene: &mut Scene, mut other: Scene) {
    if scene.window_seconds == 0.0 {
        scene.window_seconds = other.window_seconds;
    }
    let stretch = scene.window_seconds / other.window_seconds.max(1e-3);
    for thread in other.processes.iter_mut().flat_map(|process| &mut process.threads) {
        thread.idle_seconds = (thread.idle_seconds + scene.at_seconds - other.at_seconds).max(0.0);
        thread.usage.cpu_seconds *= stretch;
        thread.sleeps = (thread.sleeps as f64 * stretch).ceil() as u64;
    }
    scene.processes.extend(other.processes);
    scene.ended.extend(other.ended);
    scene.spent.extend(other.spent);
    scene.devices.extend(other.devices);
    scene.blind_spots.extend(other.blind_spots);
    scene.is_partial |= other.is_partial;
}

/// Puts each arrival below its client. A client stands for its tasks only if every one of them is accounted for.
fn graft(scene: &mut Scene, arrivals: &[Arrival], offers: &HashMap<String, Pid>, top: Option<Pid>) {
    let mut tasks_seen: HashMap<&String, HashSet<u32>> = HashMap::new();
    for (ticket, task) in arrivals.iter().filter_map(|arrival| Some((arrival.ticket.as_ref()?, arrival.task))) {
        tasks_seen.entry(ticket).or_default().insert(task);
    }
    let client_of = |arrival: &Arrival| offers.get(arrival.ticket.as_ref()?).copied();
    let by_pid: HashMap<Pid, &Arrival> = arrivals.iter().map(|arrival| (arrival.pid, arrival)).collect();
    // A process that `hangdog rank` started stands in its place.
    let by_parent: HashMap<Pid, &Arrival> = arrivals.iter().map(|arrival| (arrival.parent, arrival)).collect();
    for ending in &mut scene.ended {
        ending.parent = by_pid.get(&ending.pid).and_then(|arrival| client_of(arrival).or(top)).unwrap_or(ending.parent);
    }

    let alive: HashSet<Pid> = scene.processes.iter().map(|process| process.pid).collect();
    let top = top.filter(|&top| scene.process(top).is_some_and(|top| !program_is(&top.name, Program::Client)));
    let (mut tasks_of, mut missing) = (HashMap::<Pid, Vec<Pid>>::new(), BTreeMap::new());
    for process in scene.processes.iter_mut().filter(|process| !alive.contains(&process.parent)) {
        let Some(arrival) = by_pid.get(&process.pid).or(by_parent.get(&process.parent)) else { continue };
        let seen = arrival.ticket.as_ref().map_or(arrival.tasks, |ticket| tasks_seen[ticket].len() as u32);
        if seen < arrival.tasks {
            missing.insert(&arrival.ticket, arrival.tasks - seen);
        } else if let Some(client) = client_of(arrival).filter(|client| alive.contains(client)) {
            process.parent = client;
            tasks_of.entry(client).or_default().push(process.pid);
        } else {
            process.parent = top.unwrap_or(process.parent);
        }
    }
    if let count @ 1.. = missing.values().sum::<u32>() {
        scene.is_partial = true;
        scene.blind_spots.push(format!("{} of a Slurm step could not be seen", words::counted(count.into(), "task")));
    }
    mark_relays(&mut scene.processes, tasks_of);
}

fn mark_relays(processes: &mut [Process], mut tasks_of: HashMap<Pid, Vec<Pid>>) {
    let tasks: HashSet<Pid> = tasks_of.values().flatten().copied().collect();
    let mut relays = HashSet::new();
    for process in processes {
        if let Some((peers, main)) = tasks_of.remove(&process.pid).zip(process.threads.first_mut()) {
            main.wait = Some(Wait { on: WaitKind::Child, peers, ..Wait::default() });
        } else if tasks.contains(&process.pid) || !relays.contains(&process.parent) {
            continue;
        }
        process.relays = true;
        relays.insert(process.pid);
    }
}

/// Finds who holds the other end of each connection that a thread waits on.
pub fn follow_connections(scene: &mut Scene) {
    let mut holders: HashMap<(SocketAddr, SocketAddr), Vec<(Pid, bool)>> = HashMap::new();
    for process in &scene.processes {
        for connection in &process.connections {
            holders
                .entry((connection.remote, connection.local))
                .or_default()
                .push((process.pid, connection.is_sending));
        }
    }
    let waits = scene.processes.iter_mut().flat_map(|process| &mut process.threads).flat_map(|thread| &mut thread.wait);
    for wait in waits.filter(|wait| !wait.connections.is_empty()) {
        let is_writing = wait.on == WaitKind::Write;
        wait.connections.retain(|Connection { local, remote, .. }| {
            let Some(others) = holders.get(&(*local, *remote)) else { return true };
            wait.peers.extend(others.iter().map(|&(pid, _)| pid));
            // Data that is on its way will end the wait as soon as the network lets it through.
            wait.is_also_outside |= !is_writing && others.iter().any(|&(_, is_sending)| is_sending);
            false
        });
        wait.outside = wait.is_also_outside || !wait.connections.is_empty();
    }
}

/// Keeps of a scene that is too large to store the keeper's host, those of the culprits, and the first few others.
pub fn thin(scene: &mut Scene, blamed_hosts: &[&str]) {
    const MOST_HOSTS: usize = 64;
    shorten_histories(scene);
    if scene.elsewhere.hosts.len() <= MOST_HOSTS {
        return;
    }
    let mut kept = HashSet::new();
    for host in blamed_hosts.iter().copied().chain(scene.elsewhere.hosts.iter().map(String::as_str)) {
        kept.extend((kept.len() < MOST_HOSTS).then_some(host));
    }
    let is_kept = |pid| scene.elsewhere.locate(pid).is_none_or(|(host, _)| kept.contains(host));
    scene.processes.retain(|process| is_kept(process.pid));
    scene.devices.retain(|reading| reading.users.iter().any(|&pid| is_kept(pid)));
    scene.spent.retain(|spent| is_kept(spent.pid));
    let hosts = scene.elsewhere.hosts.len();
    scene.blind_spots.push(format!("the stacks of only {MOST_HOSTS} of the {hosts} hosts are kept"));
    scene.is_partial = true;
}

/// Keeps only the latest calls of each rank, where all of them would make the scene too large to read.
fn shorten_histories(scene: &mut Scene) {
    const MOST_CALLS: usize = 128_000;
    let share = MOST_CALLS / scene.processes.iter().filter(|process| process.trail.is_some()).count().max(1);
    let is_long = |trail: &&mut Arc<Trail>| trail.history.as_ref().is_some_and(|history| history.calls.len() > share);
    for trail in scene.processes.iter_mut().flat_map(|process| &mut process.trail).filter(is_long) {
        if let Some(history) = &mut Arc::make_mut(trail).history {
            history.calls.drain(..history.calls.len() - share);
            history.is_whole = false;
        }
    }
}
