//! `watch`: one job that runs as it would alone, and whose hangs are told.
//!
//! The calling thread only passes signals and the exit status on. Whatever could block, on a disk, a hook or a full
//! stderr, has a thread of its own, and none of those can hold the job up or end it by failing.

mod acting;
mod relay;
mod telling;

pub use relay::Outcome;

use crate::session::Session;
use crate::settings::TrialSettings;
use crate::slot::Slot;
use hangdog_sys::error::{Error, Result};
use hangdog_sys::heritage::{self, SignalHeritage};
use hangdog_sys::signals::{self, Signals};
use hangdog_trial::companion::Companion;
use hangdog_trial::witness::Witness;
use hangdog_trial::{Job, News, Reply, Spec, Then, Vigil};
use relay::{Notice, Relay};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

/// So many replies wait for a teller that is stuck. Any further ones are dropped.
const MOST_UNTOLD: usize = 64;
/// After the job has ended, for its record to be closed.
const CLOSING_SECONDS: f64 = 15.0;

pub struct Watch {
    pub job: Job,
    pub trial: TrialSettings,
    pub then: Then,
    pub is_service: bool,
    /// One more file to keep the metrics in.
    pub metrics: Option<PathBuf>,
}

struct Shared {
    watch: Watch,
    session: Session,
    companion: Companion,
}

/// Wakes the relay with a notice.
#[derive(Clone)]
struct Notifier(mpsc::Sender<Notice>);

impl Notifier {
    fn send(&self, notice: Notice) {
        let _ = self.0.send(notice);
        signals::wake();
    }
}

/// Sorts what the keeper says: what concerns the job's process goes to the relay, and the rest is told.
fn listen(shared: &Shared, relay: &Notifier, teller: mpsc::SyncSender<Reply>) {
    while let Some(reply) = shared.companion.receive() {
        match &reply {
            Reply::News(News::Started(pid)) => relay.send(Notice::Started(*pid)),
            Reply::News(News::Stopped(signal)) => relay.send(Notice::Stopped(*signal)),
            Reply::News(News::Continued) => relay.send(Notice::Continued),
            Reply::News(News::Exited(exit)) => relay.send(Notice::Exited(*exit)),
            Reply::News(News::Ending) => relay.send(Notice::Ending),
            Reply::CouldNotStart(why) => relay.send(Notice::CouldNotStart(why.clone())),
            Reply::Exhausted(why) => relay.send(Notice::CannotWatch(why.clone())),
            _ => {}
        }
        let _ = teller.try_send(reply);
    }
    relay.send(Notice::KeeperIsGone);
}

impl Watch {
    /// Returns when the job has ended. An error means that it has not been started.
    pub fn run(self, session: Session) -> Result<Outcome> {
        let caught = Signals::catch(&signals::catchable())?.with_stops_of_children();
        heritage::block_only([]);
        let witness = Witness::start();
        let vigil = Vigil { then: self.then, is_service: self.is_service, signals: SignalHeritage::own() };
        let mut spec =
            Spec { vigil: Some(vigil), ..Slot::new(&session, &self.trial, 0, Vec::new()).spec(&self.job, 1) };
        (spec.judging.is_gentle, spec.judging.log_label) = (true, "watch".to_owned());
        let has_hooks = self.trial.on_hang.is_some() || self.trial.reset.is_some();
        let closing_seconds = CLOSING_SECONDS + if has_hooks { self.trial.hook_timeout_seconds() } else { 0.0 };
        let companion =
            Companion::start(spec).map_err(|error| Error::from(error).about("the keeper could not be started"))?;
        let shared = Arc::new(Shared { watch: self, session, companion });

        let ((notices, for_relay), (replies, for_teller)) = (mpsc::channel(), mpsc::sync_channel(MOST_UNTOLD));
        let (for_listener, notifier) = (shared.clone(), Notifier(notices));
        let (of_listener, of_teller) = (notifier.clone(), notifier);
        std::thread::spawn(move || listen(&for_listener, &of_listener, replies));
        let tell = move || {
            // A line on the terminal from the background must not have the kernel stop the job.
            heritage::block_only([libc::SIGTTOU]);
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| telling::tell(&shared, for_teller)));
            shared.companion.wait_for_its_end();
            of_teller.send(Notice::AllIsTold);
        };
        let is_telling = std::thread::Builder::new().spawn(tell).is_ok();
        Relay::new(caught, witness, for_relay, if is_telling { closing_seconds } else { 0.0 }).run()
    }
}
