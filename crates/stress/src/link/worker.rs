//! The thread that sets up the transport and runs the exchanges, as the watch sees it.

use super::exchanges::Exchanges;
use super::meeting::{Card, Path};
use super::outcome::EndTotals;
use super::watch::Word;
use crate::error::{Doing, Error, Result};
use crate::pulse::Phase;
use crate::transport::line::Line;
use crate::transport::{Transport, rdma::Rdma, tcp::Tcp};
use crate::world::World;
use hangdog_model::Mismatch;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A peer shares a text only once it has had ours for the one before.
const SHARES_AHEAD: usize = 2;

pub struct Worker {
    /// Its number in `/proc`.
    pub thread: Option<u32>,
    accounts: Arc<Mutex<Vec<EndTotals>>>,
    pub shares: SyncSender<String>,
    pub result: Receiver<Result<Option<Mismatch>>>,
}

/// The transport is never closed, since the peer may not have the last of its data yet.
fn run_and_keep(exchanges: &Exchanges, transport: impl Transport) -> Result<Option<Mismatch>> {
    exchanges.run(&mut *std::mem::ManuallyDrop::new(transport))
}

impl Worker {
    pub fn start(exchanges: Exchanges, path: Path, cards: &[Card; 2], line: Arc<Line>) -> Result<Self> {
        let ((shares, shared), (finish, result), (introduce, introduced)) =
            (sync_channel(SHARES_AHEAD), channel(), channel());
        let (rank, accounts, secret) = (exchanges.checker.rank, exchanges.accounts.clone(), cards[0].secret);
        let local_ranks = if cards[0].identity.is_beside(&cards[1].identity) { 2 } else { 1 };
        let work = move || {
            let own = std::fs::read_link("/proc/thread-self").ok();
            let _ = introduce.send(own.and_then(|path| path.file_name()?.to_str()?.parse().ok()));
            let exchange = &|text: String| {
                line.send(&Word::Share(text.clone()));
                line.pulse.set_phase(Phase::Idle);
                let mut texts = vec![shared.recv().map_err(|_| Error::Dismissed)?];
                line.pulse.set_phase(Phase::Working);
                texts.insert(rank, text);
                Ok(texts)
            };
            line.pulse.set_phase(Phase::Working);
            let (pulse, bytes) = (line.pulse.clone(), exchanges.schedule.window_bytes());
            let (local_rank, address) = (rank % local_ranks, std::net::Ipv4Addr::UNSPECIFIED.into());
            let (ranks, cases, arena_path) = (2, &[][..], None);
            let mut world =
                World { rank, ranks, local_ranks, local_rank, secret, address, cases, arena_path, pulse, exchange };
            let ran = catch_unwind(AssertUnwindSafe(|| match path {
                Path::Tcp(data) => {
                    let mut sockets = vec![Some(data.socket)];
                    sockets.insert(rank, None);
                    run_and_keep(&exchanges, Tcp::over(sockets, &world, bytes)?)
                }
                Path::Rdma(endpoint) => run_and_keep(&exchanges, Rdma::connect(&mut world, endpoint, bytes)?),
            }));
            line.pulse.set_phase(Phase::Idle);
            if let Ok(result) = ran {
                let _ = finish.send(result);
            }
        };
        std::thread::Builder::new().name("link-exchanges".to_owned()).spawn(work).doing("start a thread")?;
        Ok(Self { thread: introduced.recv().ok().flatten(), accounts, shares, result })
    }

    pub fn accounts(&self) -> MutexGuard<'_, Vec<EndTotals>> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
