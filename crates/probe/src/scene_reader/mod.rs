//! Builds a scene of a process tree: first without disturbing it, then, on request, with ptrace.

mod goroutines;
mod launchers;
mod mpi;
mod python;
mod ranks;

use crate::follow::{Effort, Readers, Target, Tracer};
use crate::interpreters::{self, Interpreters};
use crate::memory::{Mapping, Memory};
use crate::native::{Binaries, Snapshot, Space, Walk};
use crate::origin::Client;
use crate::ownership::{CodeGlobs, Ownership};
use crate::python::{Loop, Readings, Ticking, interleave, read_threads};
use crate::ranks::{Environment, Rank};
use crate::sampler::Sampler;
use crate::sources::Sources;
use crate::traffic::Traffic;
use crate::waits::{Descriptors, Syscall, Waiter, with_credible_length};
use crate::window::{self, Seen};
use crate::{namespaces, shell};
use hangdog_model::{Fork, LoopShape, Past, Pid, Process, Scene, Spending, Thread, ThreadState, words};
use hangdog_runtimes::{Program, Role, Roled, program_is};
use hangdog_sys::proc;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// What the examination before this one saw, kept while a suspicion lasts.
#[derive(Default)]
struct Earlier {
    traffic: HashMap<Pid, Traffic>,
    ranks: ranks::Remembered,
    /// How often each thread had tested for a message of MPI in vain.
    tests_in_vain: HashMap<Pid, u64>,
}

#[derive(Default)]
pub struct SceneReader {
    globs: CodeGlobs,
    sampler: Sampler,
    tracer: Tracer,
    binaries: Binaries,
    sources: Sources,
    interpreters: Interpreters,
    earlier: Earlier,
    spaces: HashMap<Pid, Space>,
    python: HashMap<Pid, Readings>,
    walks: HashMap<Pid, Walk>,
    /// For each thread that is idle in an event loop whose timers may only tick.
    ticking: HashMap<Pid, Rc<Ticking>>,
    /// The processes whose rank is in no variable that they were started with.
    self_ranked: HashSet<Pid>,
}

fn is_musl(mapping: &Mapping) -> bool {
    mapping.file_name().starts_with("ld-musl-") || mapping.path.contains("-linux-musl/")
}

/// Whether a process has a timer, or a handler for a timer's signal.
fn has_timer(pid: Pid) -> bool {
    let status = proc::read_text(format!("/proc/{pid}/status")).unwrap_or_default();
    let catches = |signal| proc::mask_has(&status, "SigCgt", signal);
    // Some runtimes catch every signal that can be caught, which says nothing of any one.
    let catches_all = (libc::SIGRTMIN()..libc::SIGRTMAX()).skip(1).all(catches);
    let awaits_signal = [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF].into_iter().any(catches)
        || catches(libc::SIGXCPU) && proc::has_cpu_limit(pid);
    awaits_signal && !catches_all
        || proc::read_text(format!("/proc/{pid}/timers")).is_some_and(|timers| !timers.is_empty())
}

/// What the kernel remembers of how a process began.
fn past_of(pid: Pid) -> Option<Past> {
    let stat = proc::stat(pid)?;
    let fork = (stat.flags & libc::PF_FORKNOEXEC as u32 != 0).then(Fork::default);
    Some(Past { fork, age_seconds: (proc::uptime() - proc::start_of(&stat)).max(0.0), ..Past::default() })
}

impl SceneReader {
    /// Takes in the user's word on whose code is whose.
    pub fn heed(&mut self, globs: &CodeGlobs) {
        if *globs != self.globs {
            let ownership = Rc::new(Ownership::new(globs));
            (self.binaries, self.sources) = (Binaries::new(ownership.clone()), Sources::new(ownership));
            self.globs = globs.clone();
        }
    }

    /// Lets go of threads that stopped too late for the look that asked them to. Until then they stand still.
    pub fn release_stragglers(&mut self) {
        self.tracer.release_stragglers();
    }

    /// The cheap look: what each process has spent since the last one.
    pub fn tick(&mut self, now: f64, pids: &[Pid]) -> Vec<Spending> {
        self.release_stragglers();
        self.sampler.tick(now, pids)
    }

    /// The `srun` and `ssh` processes of the last tick, as far as they are `wanted` by pid and name.
    pub fn clients(&self, wanted: impl Fn(Pid, &str) -> bool) -> Vec<(Pid, Client)> {
        let clients = self.sampler.names().filter(|&(pid, name)| Client::is_named(name) && wanted(pid, name));
        clients.map(|(pid, name)| (pid, Client::read(pid, name, &self.binaries))).collect()
    }

    /// The job has made progress, so what was seen before is no longer to be compared with.
    pub fn forget(&mut self) {
        self.earlier = Earlier::default();
        self.tracer.forget();
    }

    /// Only the data that moves during the next examination is to count.
    pub fn forget_traffic(&mut self) {
        self.earlier.traffic.clear();
    }

    /// Whether any thread has been stopped since this was last asked.
    pub fn has_traced(&mut self) -> bool {
        std::mem::take(&mut self.tracer.used)
    }

    /// Reads `/proc` and memory, and stops nothing. `tree` holds (pid, parent), parents first. `outer` gives the
    /// environment that a topmost process was started in, and `clock` the one that ticks are timed by.
    pub fn examine(
        &mut self,
        tree: &[(Pid, Pid)],
        outer: &dyn Fn(Pid) -> Environment,
        clock: &dyn Fn() -> f64,
    ) -> (Scene, Vec<Spending>) {
        let pids: Vec<Pid> = tree.iter().map(|&(pid, _)| pid).collect();
        let mut scene = Scene { host: proc::hostname(), ..Scene::default() };
        self.spaces = namespaces::open_all(&pids).into_iter().map(|memory| (memory.pid, Space::new(memory))).collect();
        let memories = || self.spaces.values().map(|space| &space.memory);
        self.binaries.forget_what_has_changed(memories());
        scene.blind_spots = self.interpreters.renew(memories(), &self.binaries);
        scene.blind_spots.extend(memories().find(|it| it.mappings.iter().any(is_musl)).map(|it| {
            format!("pid {} uses musl, whose locks do not show their owners and whose stacks may be cut short", it.pid)
        }));
        let unread = |memory: &Memory| {
            memory.mappings.iter().filter(|it| it.executable).find_map(|it| hangdog_runtimes::unread_frames(&it.path))
        };
        scene.blind_spots.extend(memories().find_map(unread).map(str::to_owned));
        self.walks.clear();
        self.ticking.clear();
        self.self_ranked.clear();
        self.sources.forget_what_has_changed();
        if self.earlier.traffic.is_empty() {
            self.earlier.traffic = self.read_traffic(&Descriptors::read(&pids));
        }

        let mut samples: HashMap<Pid, Vec<_>> = HashMap::new();
        let (seen, window_seconds) = window::watch(&pids, |is_last| {
            for (pid, interpreter) in &mut self.interpreters.by_pid {
                samples.entry(*pid).or_default().extend(interpreter.sample(&self.spaces[pid].memory, is_last));
            }
        });
        scene.window_seconds = window_seconds;
        let spent = self.sampler.tick(clock(), &pids);
        scene.at_seconds = self.sampler.last_tick();
        scene
            .blind_spots
            .extend(samples.iter().filter(|(_, all)| all.is_empty()).map(|(&pid, _)| interpreters::unread(pid)));
        let read = |(pid, samples): (Pid, Vec<_>)| {
            let runtime = self.interpreters.by_pid[&pid].runtime();
            (pid, read_threads(&samples, runtime, &self.spaces[&pid].memory, &mut self.sources))
        };
        self.python = samples.into_iter().map(read).collect();

        let descriptors = Descriptors::read(&pids);
        let process_of =
            seen.iter().flat_map(|(&pid, threads)| threads.iter().map(move |seen| (seen.thread.tid, pid))).collect();
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        tree.iter().for_each(|&(pid, parent)| children.entry(parent).or_default().push(pid));
        let mut inherited: HashMap<Pid, (Environment, Option<Rank>)> = HashMap::new();
        for &(pid, parent) in tree {
            let Some(threads) = seen.get(&pid).filter(|threads| !threads.is_empty()) else { continue };
            let from_parent = inherited.get(&parent).cloned().unwrap_or_else(|| (outer(pid), None));
            let (mut process, for_children) = self.describe_process(pid, &descriptors, from_parent);
            process.parent = parent;
            process.has_timer |=
                threads.iter().any(|seen| seen.call.is_some_and(|call| call.awaits_alarm(&self.spaces[&pid].memory)));
            process.name.clone_from(&threads[0].thread.name);
            let family = (&process_of, children.get(&pid).map_or(&[][..], Vec::as_slice));
            process.threads =
                threads.iter().map(|seen| self.describe_thread(pid, seen, &descriptors, family)).collect();
            if process.is_frozen {
                for thread in process.threads.iter_mut().filter(|thread| thread.state != ThreadState::Dead) {
                    (thread.state, thread.wait) = (ThreadState::Stopped, None);
                }
            }
            scene.blind_spots.extend(self.relate_python_threads(&mut process));
            inherited.insert(pid, for_children);
            scene.processes.push(process);
        }
        launchers::take_away_their_ranks(&mut scene.processes, &self.self_ranked);
        self.compare_traffic(&mut scene, &descriptors);
        self.note_denials(&mut scene);
        (scene, spent)
    }

    fn read_traffic(&self, descriptors: &Descriptors) -> HashMap<Pid, Traffic> {
        self.spaces
            .iter()
            .map(|(&pid, space)| (pid, Traffic::read(&space.memory, descriptors.tcp_bytes(pid))))
            .collect()
    }

    fn compare_traffic(&mut self, scene: &mut Scene, descriptors: &Descriptors) {
        let traffic = self.read_traffic(descriptors);
        for process in &mut scene.processes {
            if let Some((now, before)) = traffic.get(&process.pid).zip(self.earlier.traffic.get(&process.pid)) {
                now.add_changes_since(before, process);
            }
        }
        self.earlier.traffic = traffic;
    }

    fn describe_process(
        &mut self,
        pid: Pid,
        descriptors: &Descriptors,
        (inherited, inherited_rank): (Environment, Option<Rank>),
    ) -> (Process, (Environment, Option<Rank>)) {
        let memory = &self.spaces[&pid].memory;
        let live = self.binaries.environ_address(memory).and_then(|address| Environment::live(memory, address));
        let at_exec = Environment::at_exec(pid).unwrap_or_else(|| inherited.clone());
        let environment = live.unwrap_or_else(|| at_exec.clone());
        let given = environment.rank_given_by(&inherited);
        if given.is_some() && environment.rank_given_by(&at_exec).is_some() {
            self.self_ranked.insert(pid);
        }
        let spawn_index = self.python.get(&pid).and_then(|python| python.spawn_index);
        let spawned = spawn_index.map(|number| Rank { number, world_size: None, is_slurms: false });
        let rank = given.or(inherited_rank).or(spawned);
        let process = Process {
            pid,
            program: memory.mappings.first().map(|mapping| mapping.path.clone()).unwrap_or_default(),
            rank: rank.map(|rank| rank.number),
            world_size: rank.and_then(|rank| rank.world_size),
            is_ranked_by_slurm: rank.is_some_and(|rank| rank.is_slurms),
            connections: descriptors.loose_connections(pid),
            position: environment.position(&at_exec),
            own_timeout_seconds: environment.own_timeout_seconds,
            uses_device: descriptors.uses_device(pid),
            is_frozen: proc::is_frozen(pid),
            has_timer: has_timer(pid),
            timer_seconds: shell::time_limit(memory),
            shell_polls: shell::only_polls(memory, &mut self.sources),
            past: past_of(pid).unwrap_or_default(),
            ..Process::default()
        };
        (process, (environment, rank))
    }

    fn describe_thread(
        &mut self,
        pid: Pid,
        seen: &Seen,
        descriptors: &Descriptors,
        family: (&HashMap<Pid, Pid>, &[Pid]),
    ) -> Thread {
        let tid = seen.thread.tid;
        let mut thread = Thread { idle_seconds: self.sampler.idle_seconds(pid, tid), ..seen.thread.clone() };
        let snapshot = seen.call.map(|call| Snapshot::take(&self.spaces[&pid].memory, call.pc, call.sp, None));
        self.set_stack(pid, &mut thread, snapshot.as_ref());
        let is_blocked = matches!(thread.state, ThreadState::Sleeping | ThreadState::Uninterruptible);
        if is_blocked && (seen.call.is_some() || !self.spaces[&pid].memory.is_readable()) {
            let waiter = Waiter {
                memory: &self.spaces[&pid].memory,
                tid,
                state: thread.state,
                idle_seconds: thread.idle_seconds,
                stack: self.walks.get(&tid).map_or(&[], |walk| &walk.frames),
                descriptors,
                process_of: family.0,
                children: family.1,
            };
            thread.wait = Some(with_credible_length(waiter.decode(seen.call), thread.sleeps));
        }
        self.add_python_facts(pid, &mut thread, descriptors);
        thread
    }

    fn set_stack(&mut self, pid: Pid, thread: &mut Thread, snapshot: Option<&Snapshot>) {
        let Some(space) = self.spaces.get_mut(&pid) else { return };
        let unwalked = Walk { is_cut: true, ..Walk::default() };
        let walk = snapshot.map_or(unwalked, |snapshot| space.walk(&self.binaries, snapshot));
        let mut stack = match self.python.get(&pid).and_then(|python| python.threads.get(&thread.tid)) {
            Some(reading) => {
                interleave(&walk.frames, &reading.frames, |file| self.sources.is_users(&space.memory, file))
            }
            None => walk.frames.clone(),
        };
        stack.retain(|frame| !frame.has(Role::RecordsMpi));
        thread.stack_is_cut = walk.is_cut;
        self.sources.quote_lines(&space.memory, &mut stack);
        thread.stack = stack.into();
        self.walks.insert(thread.tid, walk);
    }

    fn note_denials(&self, scene: &mut Scene) {
        let is_alive = |process: &&Process| process.threads.iter().any(|thread| thread.state != ThreadState::Dead);
        let is_closed = |process: &&Process| {
            !self.spaces[&process.pid].memory.is_readable()
                && proc::stat(process.pid).is_some_and(|stat| stat.vsize > 0)
        };
        let closed = scene.processes.iter().filter(is_alive).filter(is_closed).count() as u64;
        let what = match closed {
            0 if self.tracer.denied => "ptrace was denied, so running threads could not be followed".to_owned(),
            0 => return,
            _ => format!("{} could not be read, so only what /proc shows is given", words::counted(closed, "process")),
        };
        let remedy = match proc::read_text("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
            Some("1") => {
                "Yama lets only an ancestor read a process: start the job under `hangdog run`, and put `hangdog rank --` \
                 before a command that srun or ssh starts; or use sudo, or set kernel.yama.ptrace_scope=0"
            }
            Some("2") => "run hangdog with CAP_SYS_PTRACE (sudo), or set kernel.yama.ptrace_scope=1",
            Some("3") => "kernel.yama.ptrace_scope=3 forbids ptrace until the next boot",
            _ => "run hangdog as root or with CAP_SYS_PTRACE (docker: --cap-add SYS_PTRACE), and detach any debugger",
        };
        let line = format!("{what}; {remedy}");
        if !scene.blind_spots.contains(&line) {
            scene.blind_spots.push(line);
        }
    }

    /// Stops briefly those `wanted` threads whose stacks need registers, where the job cannot notice.
    pub fn complete_stacks(&mut self, scene: &mut Scene, wanted: impl Fn(&Thread) -> bool) {
        let is_safe = |pid, thread: &Thread| match thread.state {
            ThreadState::Stopped => true,
            ThreadState::Running | ThreadState::Sleeping => {
                Syscall::read(pid, thread.tid).is_none_or(|call| call.survives_a_stop())
            }
            _ => false,
        };
        let incomplete = scene.threads().filter(|(process, thread)| {
            // Only a tracer is told by which signal a process was stopped.
            let is_stopped = thread.state == ThreadState::Stopped && thread.tid == process.pid;
            (thread.stack_is_cut || is_stopped) && !process.is_frozen && wanted(thread) && is_safe(process.pid, thread)
        });
        let threads: Vec<(Pid, Pid)> = incomplete.map(|(process, thread)| (process.pid, thread.tid)).collect();
        let snapshots = self.tracer.snapshots(&threads, &self.spaces);
        for process in &mut scene.processes {
            for thread in &mut process.threads {
                if let Some(snapshot) = snapshots.get(&thread.tid) {
                    self.set_stack(process.pid, thread, Some(snapshot));
                }
            }
            process.past.stopped_by = self.tracer.stop_signals.remove(&process.pid);
            self.add_goroutines(process);
        }
        if !threads.is_empty() {
            self.settle(&threads);
        }
        self.note_denials(scene);
    }

    /// Waits for threads that we woke to block again, so that their running is not taken for the job's own.
    fn settle(&mut self, threads: &[(Pid, Pid)]) {
        let deadline = std::time::Instant::now() + std::time::Duration::from_millis(200);
        for &(pid, tid) in threads {
            if self.sampler.idle_seconds(pid, tid) == 0.0 {
                continue;
            }
            while Syscall::read(pid, tid).is_none() && std::time::Instant::now() < deadline {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            self.sampler.discount(pid, tid);
        }
    }

    fn loop_to_watch(&self, pid: Pid, thread: &Thread) -> Option<Rc<Loop>> {
        let shape = thread.python.as_ref()?.in_loop?;
        let found = self.python.get(&pid)?.threads.get(&thread.tid)?.in_loop.clone();
        found.filter(|_| matches!(shape, LoopShape::Open | LoopShape::Endless))
    }

    /// Follows the threads in `tids` and fills in their traces.
    pub fn follow(
        &mut self,
        scene: &mut Scene,
        tids: &HashSet<Pid>,
        effort: Effort,
        keep_going: &mut dyn FnMut() -> bool,
    ) {
        let target = |(process, thread): (&Process, &Thread)| Target {
            pid: process.pid,
            tid: thread.tid,
            walk: self.walks.get(&thread.tid).cloned().unwrap_or_default(),
            period_seconds: thread.wait.as_ref().and_then(|wait| wait.timeout_seconds),
            uses_device: process.uses_device,
            ticking: self.ticking.get(&thread.tid).cloned(),
            python_loop: self.loop_to_watch(process.pid, thread),
        };
        let targets: Vec<Target> =
            scene.threads().filter(|(_, thread)| tids.contains(&thread.tid)).map(target).collect();
        let SceneReader { spaces, binaries, interpreters: Interpreters { by_pid: interpreters, .. }, sources, .. } =
            self;
        let traces =
            self.tracer.follow(&targets, Readers { spaces, binaries, interpreters, sources }, effort, keep_going);
        for thread in scene.processes.iter_mut().flat_map(|process| &mut process.threads) {
            thread.trace = traces.get(&thread.tid).copied();
            thread.prints = self.tracer.has_seen_printing(thread.tid);
            if let Some((facts, habits)) = thread.python.as_mut().zip(self.tracer.habits(thread.tid)) {
                habits.add_to(facts);
            }
        }
        let pids: Vec<Pid> = scene.processes.iter().map(|process| process.pid).collect();
        self.compare_traffic(scene, &Descriptors::read(&pids));
        self.note_denials(scene);
    }

    /// Brings each thread's idle time up to the last tick.
    pub fn refresh_idleness(&self, scene: &mut Scene) {
        scene.at_seconds = self.sampler.last_tick();
        for process in &mut scene.processes {
            process
                .threads
                .iter_mut()
                .for_each(|thread| thread.idle_seconds = self.sampler.idle_seconds(process.pid, thread.tid));
        }
    }

    /// How long ago a thread last ran, as of the last tick.
    pub fn idle_seconds(&self, pid: Pid, tid: Pid) -> f64 {
        self.sampler.idle_seconds(pid, tid)
    }

    /// Whether a main thread has gone into a timed wait after `since`, and has been in it for these `seconds`.
    pub fn has_new_timed_wait(&self, since: f64, seconds: f64) -> bool {
        self.sampler.names().any(|(pid, name)| {
            let idle = self.sampler.idle_seconds(pid, pid);
            let is_timed = || {
                program_is(name, Program::TimeLimit) || Syscall::read(pid, pid).is_some_and(|call| call.is_timed_wait())
            };
            idle >= seconds && self.sampler.last_tick() - idle > since && is_timed()
        })
    }

    /// Leaves out of the next comparison the TCP bytes moved so far, which our own questions have added to.
    pub fn discount_tcp_bytes(&mut self) {
        let descriptors = Descriptors::read(&Vec::from_iter(self.earlier.traffic.keys().copied()));
        for (&pid, traffic) in &mut self.earlier.traffic {
            (traffic.tcp_bytes, traffic.read_at) = (descriptors.tcp_bytes(pid), std::time::Instant::now());
        }
    }
}
