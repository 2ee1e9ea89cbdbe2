//! Both ends on this host. Each is a child, so that either can be stopped or killed and the verdict still be told.

use super::{Options, exchange};
use crate::{console, interrupts};
use hangdog_model::exit_code;
use hangdog_runner::Cancel;
use hangdog_runner::Invocation;
use hangdog_stress::control::Rendezvous;
use hangdog_stress::link::{LinkResult, Progress, Test, meet};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Role;
use hangdog_sys::proc;
use hangdog_sys::signals::end_with_parent;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long the ends get to speak for themselves, once they have been interrupted or both are stopped.
const GRACE: Duration = Duration::from_secs(5);

/// What each child is told when it is started.
#[derive(Serialize, Deserialize)]
pub struct EndOrders {
    rank: usize,
    seed: u64,
    meeting: Rendezvous,
}

/// A line of a child's output.
#[derive(Serialize, Deserialize)]
enum News {
    Progress(Progress),
    Over(Box<LinkResult>),
    Failed { code: u8, message: String },
}

/// Acts as such a child.
pub fn serve(options: &Options, test: &Test, EndOrders { rank, seed, meeting }: EndOrders, cancel: &Cancel) -> u8 {
    let tell = |news: News| console::print(&format!("{}\n", serde_json::to_string(&news).unwrap_or_default()));
    let start = Instant::now();
    let outcome = || {
        // Before the ends meet, since one that died of an interrupt afterwards would be taken for a crash.
        interrupts::listen(cancel)?;
        let meeting = meet(test.clone(), (rank, seed), &meeting, options.wait().max(GRACE), &|_| {})?;
        // From here on, the other end will speak if this one dies.
        tell(News::Progress(Progress::default()));
        exchange(meeting, options, start, cancel, &|progress| tell(News::Progress(progress)))
    };
    let failed = |error: Error| News::Failed { code: error.code, message: error.to_string() };
    tell(outcome().map_or_else(failed, |outcome| News::Over(Box::new(outcome))));
    exit_code::OK
}

struct End(Child);

impl End {
    /// Starts one end of the link as a child, and passes on its news. The last of that is `None`.
    fn start(invocation: &Invocation, orders: &EndOrders, news: Sender<Option<News>>) -> std::io::Result<End> {
        let mut command = Role::LinkEnd.command(orders);
        command.args(&invocation.arguments);
        let mut child = end_with_parent(command.stdin(Stdio::null()).stdout(Stdio::piped())).spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it was piped")).lines().map_while(Result::ok);
        let heard = lines.filter_map(|line| serde_json::from_str(&line).ok()).map(Some).chain([None]);
        std::thread::spawn(move || heard.for_each(|each| drop(news.send(each))));
        Ok(End(child))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let _ = self.0.kill();
        // One that is stuck in a driver must not hold us up.
        let start = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The account of the end that finishes first, which holds the other's too if that could give one.
pub fn both_ends(
    invocation: &Invocation,
    seed: u64,
    deadline: Duration,
    show: &dyn Fn(Progress),
) -> Result<LinkResult> {
    let (meeting, (sender, news)) = (Rendezvous::unique(), channel());
    let start = |rank| End::start(invocation, &EndOrders { rank, seed, meeting: meeting.clone() }, sender.clone());
    let ends = [start(0)?, start(1)?];
    let (mut living, mut has_begun, mut is_told, mut mute_for) = (2, false, false, Duration::ZERO);
    while mute_for < GRACE + deadline {
        match news.recv_timeout(LOOK_EVERY) {
            Ok(Some(News::Over(outcome))) => return Ok(*outcome),
            Ok(Some(News::Failed { code, message })) => return Err(Error::usage(message).with_code(code)),
            Ok(Some(News::Progress(progress))) => {
                (has_begun, mute_for) = (true, Duration::ZERO);
                show(progress);
            }
            Ok(None) if has_begun && living == 2 => living = 1,
            Ok(None) => break,
            Err(_) if is_told || ends.iter().any(|end| proc::is_stopped(end.0.id() as i32)) => mute_for += LOOK_EVERY,
            Err(_) => {}
        }
        if invocation.cancel.is_stopping() && !std::mem::replace(&mut is_told, true) {
            for End(child) in &ends {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
        }
    }
    Err(match invocation.cancel.signal() {
        Some(signal) => Error::usage("it was interrupted before it began").with_code(exit_code::interrupted(signal)),
        None => Error::internal("the ends were stopped or killed before either could give a verdict"),
    })
}
