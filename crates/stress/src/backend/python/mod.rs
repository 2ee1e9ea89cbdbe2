//! A library that is called from Python: torch.distributed, or a team's own through an adapter.
//!
//! The user's interpreter is a child of the rank, and gets one message for each burst. The buffers are shared.

mod mesh;
mod orders;

use super::{Backend, Exchange, World};
use crate::burst::{Burst, Returns, round_bytes};
use crate::case::Case;
use crate::error::{Doing, Error, Result};
use crate::pulse::{Operation, Phase, Pulse};
use crate::sys::mapping::Mapping;
use crate::transport::connection::readable;
use hangdog_model::{Exit, Frame, named_enum};
use hangdog_sys::proc;
use hangdog_sys::signals::end_with_parent;
use orders::{Direction, rearrange};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(50);

macro_rules! sources {
    ($($module:literal),*; adapters: $($adapter:literal),*) => {
        json!({
            "_hangdog_stress": "",
            $((concat!("_hangdog_stress.", $module)): include_str!(concat!("../../../python/", $module, ".py")),)*
            $((concat!("_hangdog_stress.", $adapter, "_adapter")):
                include_str!(concat!("../../../python/", $adapter, "_adapter.py")),)*
        })
    };
}

named_enum! {
    /// The libraries whose adapters hangdog carries.
    Shipped as "library" {
        Mori = "mori",
        DeepEp = "deepep",
        Ttnn = "ttnn",
        Jax = "jax",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PythonLibrary {
    Shipped(Shipped),
    /// By the name of its back end.
    Torch(String),
    /// The module may be the path of a `.py` file.
    Adapter {
        module: String,
        class: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PythonOptions {
    pub library: PythonLibrary,
    pub interpreter: PathBuf,
    pub device: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WorkerReply {
    Share(String),
    /// The adapter drives every rank from one process.
    Mesh {},
    Ready {
        library: String,
        lacks: Vec<Option<String>>,
    },
    Done(Done),
    Closed {},
    Usage(String),
    Failed {
        message: String,
        stack: Vec<Frame>,
    },
}

/// For each round, the time in its calls, the rows that it received and their form; and the time that jitter took.
#[derive(Deserialize, Serialize)]
struct Done {
    seconds: Vec<f64>,
    rows: Vec<usize>,
    returns: Vec<Returns>,
    paused: f64,
}

impl Done {
    fn note_in(self, burst: &mut Burst) {
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        burst.paused = duration(self.paused);
        for (round, (seconds, rows)) in burst.rounds.iter_mut().zip(self.seconds.into_iter().zip(self.rows)) {
            (round.elapsed, round.rows) = (duration(seconds), rows);
        }
        burst.rounds.iter_mut().zip(self.returns).for_each(|(round, returns)| round.returns = returns);
    }
}

pub struct Python {
    child: Child,
    channel: BufReader<UnixStream>,
    /// Where the worker is: the round's index, whether in its combine, and whether in the call.
    place: Mapping,
    library: String,
    lacks: Vec<Option<String>>,
    bursts: u64,
}

/// The most memory that the worker and this end of it take. What the library takes is its own affair.
pub fn footprint(ranks: usize, cases: &[Case]) -> usize {
    cases.iter().map(|case| round_bytes(case, ranks)).max().unwrap_or(0)
}

impl Python {
    pub fn connect(world: &World, options: &PythonOptions) -> Result<Box<dyn Backend>> {
        let mut python = Self::start(options)?;
        python.introduce(world, options);
        match python.await_set_up(world)? {
            WorkerReply::Mesh {} => Ok(Box::new(mesh::Mesh::join(python, world)?)),
            reply => Ok(Box::new(python.made_ready(reply)?)),
        }
    }

    fn start(options: &PythonOptions) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().doing("create a socket")?;
        let mut command = Command::new(&options.interpreter);
        command
            .args(["-c", include_str!("bootstrap.py")])
            .stdin(OwnedFd::from(theirs))
            // Under a launcher, what a library prints would otherwise be mixed into `--json`.
            .stdout(std::io::stderr())
            .env("HANGDOG_STRESS_WORKER", "1");
        let child = end_with_parent(&mut command).spawn().map_err(|cause| {
            Error::Usage(format!(
                "cannot start {}: {cause}; name your interpreter with --python",
                options.interpreter.display()
            ))
        })?;
        let (channel, place) = (BufReader::new(ours), Mapping::create(8).doing("create shared memory")?);
        Ok(Self { child, channel, place, library: String::new(), lacks: Vec::new(), bursts: 0 })
    }

    fn introduce(&mut self, world: &World, options: &PythonOptions) {
        let (key, value, usual_device) = match &options.library {
            PythonLibrary::Torch(backend) => ("torch", json!(backend), if backend == "nccl" { "cuda" } else { "cpu" }),
            PythonLibrary::Shipped(name @ (Shipped::Mori | Shipped::DeepEp)) => ("shipped", json!(name), "cuda"),
            PythonLibrary::Shipped(name) => ("shipped", json!(name), "cpu"),
            PythonLibrary::Adapter { module, class } => ("adapter", json!([module, class]), "cpu"),
        };
        let device = options.device.as_deref().unwrap_or(usual_device);
        let World { rank, ranks, local_rank, local_ranks, address, .. } = *world;
        self.send(&sources!(
            "arrays", "burst", "context", "driven", "experts", "mesh", "nccl", "process_group", "worker";
            adapters: "deepep", "jax", "mori", "torch", "ttnn"
        ));
        self.send(&json!({
            "world": {"rank": rank, "ranks": ranks, "local_rank": local_rank, "local_ranks": local_ranks, "address": address},
            key: value, "device": device,
            "cases": orders::cases(world.cases, ranks), "arena": world.arena_path, "pulse": self.place.path(),
        }));
    }

    fn await_set_up(&mut self, world: &World) -> Result<WorkerReply> {
        self.await_python_worker(&world.pulse, world.exchange, |_| (0, Operation::SetUp, Phase::Calling))
    }

    fn made_ready(mut self, reply: WorkerReply) -> Result<Self> {
        let WorkerReply::Ready { library, lacks } = reply else { return Err(out_of_turn()) };
        (self.library, self.lacks) = (library, lacks);
        Ok(self)
    }

    /// Has the worker run a burst whose buffers are ready.
    fn carry_out(&mut self, order: &Value, burst: &Burst) -> Result<Done> {
        self.place.atomic_u64(0).store(0, Relaxed);
        self.send(order);
        let mirror = |place: u64| {
            let round = &burst.rounds[(place as usize >> 2).min(burst.rounds.len() - 1)];
            let operation = if place & 2 == 0 { Operation::first_of(round.call.op) } else { Operation::Combine };
            (round.epoch, operation, if place & 1 == 0 { Phase::Working } else { Phase::Calling })
        };
        match self.await_python_worker(burst.pulse, burst.exchange, mirror)? {
            WorkerReply::Done(done) => Ok(done),
            _ => Err(out_of_turn()),
        }
    }

    /// A worker that is gone shows when its answer is awaited.
    fn send(&mut self, message: &Value) {
        let _ = self.channel.get_mut().write_all(format!("{message}\n").as_bytes());
    }

    /// Waits for the worker to finish what it was told. Meanwhile, where it is becomes where this rank is.
    /// It is known by name to whoever takes stacks, as no part of the library.
    #[inline(never)]
    fn await_python_worker(
        &mut self,
        pulse: &Pulse,
        exchange: Exchange,
        mirror: impl Fn(u64) -> (u64, Operation, Phase),
    ) -> Result<WorkerReply> {
        loop {
            let has_spoken = !self.channel.buffer().is_empty()
                || readable([self.channel.get_ref().as_fd()].into_iter(), LOOK_EVERY).doing("wait for Python")?[0];
            let (epoch, operation, phase) = mirror(self.place.atomic_u64(0).load(Relaxed));
            let stopped = !has_spoken && proc::is_stopped(self.child.id() as i32);
            pulse.enter(epoch, operation, if stopped { Phase::Stopped } else { phase });
            let mut line = String::new();
            // Its own children may keep the socket open after it has died.
            let is_gone =
                if has_spoken { self.channel.read_line(&mut line).unwrap_or(0) == 0 } else { self.has_ended() };
            if is_gone {
                return Err(self.fate());
            }
            match serde_json::from_str(&line) {
                _ if !has_spoken => {}
                Ok(WorkerReply::Share(text)) => self.send(&json!(exchange(text)?)),
                Ok(WorkerReply::Usage(message)) => return Err(Error::Usage(message)),
                Ok(WorkerReply::Failed { message, stack }) => return Err(Error::Raised { message, stack }),
                Ok(answer) => return Ok(answer),
                Err(_) => return Err(out_of_turn()),
            }
        }
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn fate(&mut self) -> Error {
        match self.child.wait() {
            Ok(status) => Error::Ended(Exit::from_wait_status(status.into_raw())),
            Err(cause) => Error::Io { doing: "wait for Python".to_owned(), cause },
        }
    }
}

fn out_of_turn() -> Error {
    Error::Io { doing: "understand the Python worker".to_owned(), cause: std::io::ErrorKind::InvalidData.into() }
}

impl Backend for Python {
    fn library(&self) -> String {
        self.library.clone()
    }

    fn lacks(&mut self, _cases: &[Case]) -> Vec<Option<String>> {
        self.lacks.clone()
    }

    fn needs_prefilled(&self) -> bool {
        true
    }

    fn run(&mut self, burst: &mut Burst) -> Result<()> {
        let reuses_output = self.bursts.is_multiple_of(2);
        for index in 0..burst.rounds.len() {
            // The worker poisons the buffer that it reuses, and copies all of it, guards too.
            let is_copied = reuses_output && burst.rounds[index].routing.is_none();
            if is_copied { burst.fill_input(index) } else { burst.prepare(index) }
        }
        let routed =
            Vec::from_iter(burst.rounds.iter().filter_map(|round| Some((round.routing?.moe, round.call.clone()))));
        routed.iter().for_each(|(moe, call)| rearrange(moe, &mut burst.arena[call.input.clone()], Direction::ToPlanes));
        self.bursts += 1;
        self.carry_out(&orders::burst(burst, reuses_output), burst)?.note_in(burst);
        routed
            .iter()
            .for_each(|(moe, call)| rearrange(moe, &mut burst.arena[call.output.clone()], Direction::ToRecords));
        Ok(())
    }

    fn close(&mut self, pulse: &Pulse, exchange: Exchange) -> Result<()> {
        self.send(&Value::Null);
        let epoch = pulse.position().epoch;
        let mirror = |_| (epoch, Operation::ShutDown, Phase::Calling);
        let WorkerReply::Closed {} = self.await_python_worker(pulse, exchange, mirror)? else {
            return Err(out_of_turn());
        };
        match self.fate() {
            Error::Ended(Exit::Code(0)) => Ok(()),
            error => Err(error),
        }
    }
}
