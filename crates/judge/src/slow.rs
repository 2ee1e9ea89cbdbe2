//! Why a job that is still working is slow.

use crate::activity::Activity;
use crate::assess::Assessment;
use crate::classified::ClassifiedScene;
use crate::devices;
use hangdog_model::{Finding, Pid, Position, SlowCause, Spending, Verdict, WaitKind, words};
use std::collections::{BTreeMap, VecDeque};

const KEPT_ENTRIES: usize = 50_000;

/// What each process spent, tick by tick. The oldest ticks are dropped.
#[derive(Default)]
pub struct Ledger(VecDeque<(f64, Spending)>);

impl Ledger {
    pub fn add(&mut self, now: f64, spent: Vec<Spending>) {
        self.0.extend(spent.into_iter().map(|spending| (now, spending)));
        self.0.drain(..self.0.len().saturating_sub(KEPT_ENTRIES));
    }

    /// Ticks that straddle an end of the stretch are left out, unless there are no others.
    pub fn between(&self, from: f64, to: f64) -> Vec<Spending> {
        let sum = |slack: f64| {
            let mut totals: BTreeMap<Pid, Spending> = BTreeMap::new();
            let is_inside = |(at, spent): &&(f64, Spending)| {
                at - spent.seconds * (1.0 - slack) >= from && at - spent.seconds * slack <= to
            };
            self.0.iter().filter(is_inside).for_each(|(_, spent)| *totals.entry(spent.pid).or_default() += spent);
            totals.into_values().collect::<Vec<_>>()
        };
        Some(sum(0.0)).filter(|totals| !totals.is_empty()).unwrap_or_else(|| sum(0.5))
    }

    /// The weightiest cause that any process showed over a stretch, with its figures.
    pub fn cause(&self, from: f64, to: f64) -> Option<(SlowCause, String)> {
        weightiest(&self.between(from, to))
    }
}

fn weightiest(spent: &[Spending]) -> Option<(SlowCause, String)> {
    spent.iter().map(cause).max_by_key(|(cause, _)| *cause)
}

fn cause(spent: &Spending) -> (SlowCause, String) {
    let seconds = spent.seconds.max(1e-3);
    let (cpu, queued) = (spent.usage.cpu_seconds / seconds, spent.usage.queued_seconds / seconds);
    let faults = spent.usage.major_faults as f64 / seconds;
    let bytes = (spent.usage.read_bytes + spent.usage.written_bytes) as f64 / seconds;
    let (on_disk, on_memory) = (spent.disk_wait_seconds / seconds, spent.memory_wait_seconds / seconds);
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    if faults >= 100.0 || faults >= 5.0 && on_disk >= 0.3 || on_memory >= 0.3 {
        let swapped = Some(spent.swapped_bytes)
            .filter(|&bytes| bytes > 0)
            .map(|bytes| format!(", {} swapped", words::bytes(bytes)));
        let memory = words::bytes(spent.memory_bytes);
        (
            SlowCause::Paging,
            format!("{faults:.0} major faults a second, {memory} resident{}", swapped.unwrap_or_default()),
        )
    } else if spent.throttled_seconds >= 0.4 * seconds && cpu < 0.7 * (cpu + queued).max(1.0) {
        (SlowCause::Throttled, format!("its CPU quota holds it to {} of a core", percent(cpu)))
    } else if queued >= 0.5 && queued >= 3.0 * cpu {
        (SlowCause::Starved, format!("ready to run, but given {} of a core", percent(cpu)))
    } else if on_disk >= 0.3 || bytes >= 50e6 || bytes >= 4096.0 && (cpu + queued < 0.3 || cpu < 0.05) {
        let waiting = (on_disk >= 0.01).then(|| format!(", waiting for the disk {} of the time", percent(on_disk)));
        (SlowCause::Io, format!("{} a second{}", words::bytes(bytes as u64), waiting.unwrap_or_default()))
    } else if cpu + queued >= 0.3 {
        (SlowCause::Computing, format!("using {} of a core", percent(cpu)))
    } else {
        (SlowCause::Sleeping, format!("using {} of a core", percent(cpu)))
    }
}

pub fn in_words(cause: SlowCause) -> &'static str {
    match cause {
        SlowCause::Computing => "computing",
        SlowCause::Io => "doing I/O",
        SlowCause::Paging => "paging",
        SlowCause::Starved => "starved of CPU",
        SlowCause::Throttled => "throttled",
        SlowCause::Sleeping => "sleeping",
        SlowCause::Unknown => "waiting",
    }
}

/// For a job that was not hung when its time ran out.
pub fn explain_slowness(case: &ClassifiedScene) -> Finding {
    let totals: BTreeMap<Pid, &Spending> = case.scene.spent.iter().map(|spent| (spent.pid, spent)).collect();
    let cause_of = |tid: Pid| {
        let (process, thread) = case.threads[&tid];
        match totals.get(&process.pid).copied().map(cause) {
            Some((SlowCause::Sleeping, _)) | None if case.moves_data(process) => (SlowCause::Io, "over TCP".to_owned()),
            Some((SlowCause::Sleeping, _)) if crate::threads::wait_kind(thread) == Some(WaitKind::Disk) => {
                (SlowCause::Io, "waiting for the disk".to_owned())
            }
            found => found.unwrap_or((SlowCause::Unknown, "just started".to_owned())),
        }
    };

    let mut workers: Vec<Pid> = case.with(Activity::may_be_at_work).map(|(_, thread)| thread.tid).collect();
    if let Some((users, work)) = work_on_device(case).filter(|_| case.with(Activity::acquits).next().is_none()) {
        return slow_finding(case, SlowCause::Computing, case.clause(&users, &work), &users);
    }
    if workers.is_empty() {
        // Threads that are forever being woken are at work too, although each is found waiting.
        let woken = case.with(|activity| activity == Activity::Blocked).filter(|(_, thread)| thread.sleeps > 0);
        workers = woken.map(|(_, thread)| thread.tid).collect();
    }
    let worst = workers.iter().map(|&tid| cause_of(tid)).max_by_key(|(cause, _)| *cause);
    let (cause, summary) = match worst {
        Some((cause, figures)) => {
            workers.retain(|&tid| cause_of(tid).0 == cause);
            let site = hangdog_model::telling_frame(&case.threads[&workers[0]].1.stack)
                .map(|frame| format!(" in {}", frame.site()));
            (cause, case.clause(&workers, &format!("{}{}: {figures}", in_words(cause), site.unwrap_or_default())))
        }
        None => match (case.remote_client(), case.assess()) {
            (Some(client), _) => {
                let remedy = if client.name == "ssh" {
                    "; name their hosts with --hosts, to have them watched and ended"
                } else {
                    ""
                };
                (
                    SlowCause::Unknown,
                    format!("{} waits for processes that cannot be seen from here{remedy}", client.name),
                )
            }
            _ if case.is_partly_unseen() => {
                (SlowCause::Unknown, "all that can be seen of the job waits, but a part of it is unseen".to_owned())
            }
            (_, Assessment::Stalled(_)) => (
                SlowCause::Unknown,
                format!("everything waits, but not yet for long enough to call a hang: {}", case.diagnose().summary),
            ),
            _ => weightiest(&case.scene.spent)
                .map_or((SlowCause::Unknown, "nothing was seen at work".to_owned()), |(cause, figures)| {
                    (cause, format!("the job is {}: {figures}", in_words(cause)))
                }),
        },
    };
    slow_finding(case, cause, summary, &workers)
}

/// The main threads of the processes whose device is at work, and words for what they are doing.
pub(crate) fn work_on_device(case: &ClassifiedScene) -> Option<(Vec<Pid>, String)> {
    let reading = case.device_at_work()?;
    let users = Vec::from_iter(reading.users.iter().copied().filter(|pid| case.threads.contains_key(pid)));
    let site =
        hangdog_model::telling_frame(&case.threads[users.first()?].1.stack).map(|it| format!(" in {}", it.site()));
    let (name, figures) = (devices::name(case.scene, reading), devices::figures(reading));
    Some((users, format!("computing on {name}{}: {figures}", site.unwrap_or_default())))
}

pub(crate) fn slow_finding(case: &ClassifiedScene, cause: SlowCause, summary: String, workers: &[Pid]) -> Finding {
    let mut finding = Finding::new(Verdict::Slow, cause, summary);
    finding.cause = Some(cause);
    finding.reasons = crate::reasons::of_slowness(case);
    finding.culprits = case.culprits(workers, |_| in_words(cause).to_owned());
    finding.groups = case.groups(workers);
    let of_workers = workers.iter().flat_map(|tid| case.cast.ancestry(case.threads[tid].0));
    finding.position = of_workers
        .chain(&case.scene.processes)
        .map(|process| &process.position)
        .fold(Position::default(), Position::or);
    finding.blind_spots = case.blind_spots();
    devices::add_evidence(case.scene, &Vec::from_iter(workers.iter().map(|tid| case.threads[tid].0.pid)), &mut finding);
    finding
}
