//! A library whose one process drives every rank, as ttnn's and JAX's do.
//!
//! Each rank still fills and checks its own buffers. Rank 0's worker maps them all, and is the only one that stays.

use super::{Done, Python, orders, out_of_turn};
use crate::backend::{Backend, Exchange, World};
use crate::burst::Burst;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::pulse::{Operation, Phase, Pulse};
use serde_json::{Value, json};

pub struct Mesh {
    /// At rank 0.
    driver: Option<Python>,
}

impl Mesh {
    pub fn join(mut python: Python, world: &World) -> Result<Self> {
        if world.local_ranks < world.ranks {
            return Err(Error::Usage("this adapter drives all ranks from one process, so run it on one host".into()));
        }
        let arenas = world.share(world.arena_path.clone().unwrap_or_default())?;
        if world.rank > 0 {
            python.send(&Value::Null);
            python.fate();
            return Ok(Self { driver: None });
        }
        python.send(&json!(arenas));
        let reply = python.await_set_up(world)?;
        Ok(Self { driver: Some(python.made_ready(reply)?) })
    }
}

impl Backend for Mesh {
    fn library(&self) -> String {
        self.driver.as_ref().map(Python::library).unwrap_or_default()
    }

    fn lacks(&mut self, cases: &[Case]) -> Vec<Option<String>> {
        self.driver.as_mut().map(|python| python.lacks(cases)).unwrap_or_default()
    }

    fn needs_prefilled(&self) -> bool {
        true
    }

    fn run(&mut self, burst: &mut Burst) -> Result<()> {
        (0..burst.rounds.len()).for_each(|index| burst.prepare(index));
        burst.pulse.enter(burst.rounds[0].epoch, Operation::first_of(burst.rounds[0].call.op), Phase::Working);
        let orders = (burst.exchange)(orders::burst(burst, false).to_string())?;
        let mut report = String::new();
        if let Some(python) = &mut self.driver {
            let orders = orders.iter().map(|order| serde_json::from_str::<Value>(order));
            let orders = orders.collect::<Result<Value, _>>().map_err(|_| out_of_turn())?;
            report = json!(python.carry_out(&orders, burst)?).to_string();
        }
        // This is also what keeps the other ranks from their buffers until the worker has finished with them.
        let reports = (burst.exchange)(report)?;
        serde_json::from_str::<Done>(&reports[0]).map_err(|_| out_of_turn())?.note_in(burst);
        Ok(())
    }

    fn close(&mut self, pulse: &Pulse, exchange: Exchange) -> Result<()> {
        self.driver.as_mut().map_or(Ok(()), |python| python.close(pulse, exchange))
    }
}
