//! Brings a copy of a ledger up to date with the sends and receives that are blocked. `recorder/quick.rs` says why.

use crate::functions::SEND;
use crate::ledger::{Books, Flow, Ledger, Operation, TAG_CLASSES, abi, action, owed};
use bytemuck::Zeroable;

impl Books {
    /// The flow of an operation, which is made if there is none.
    fn flow_of(&mut self, it: &Operation) -> Option<&mut Flow> {
        let (communicator, peer, class) = (it.communicator, it.peer, it.tag as u64 % TAG_CLASSES);
        let known = self
            .flows
            .iter()
            .position(|flow| (flow.communicator, flow.peer, flow.class) == (communicator, peer, class));
        let flow = &mut self.flows[known.or_else(|| self.flows.iter().position(|flow| flow.communicator == 0))?];
        *flow = Flow { communicator, peer, class, ..*flow };
        Some(flow)
    }

    fn send_from(&self, [to, tag, handle]: [u64; 3], kind: u64) -> Operation {
        let handle = if kind == abi::MPICH { handle & u64::from(u32::MAX) } else { handle };
        let communicator = self.communicators.iter().find(|it| it.handle == handle).map_or(0, |it| it.id);
        let (action, function) = (if communicator == 0 { action::UNKNOWN } else { action::SEND }, SEND as u64);
        let (peer, tag) = ((to as i32).into(), (tag as i32).into());
        Operation { action, function, communicator, peer, tag, number: u64::MAX, ..Operation::zeroed() }
    }
}

impl Ledger {
    pub fn settle(&mut self) {
        for caller in self.threads.iter_mut().filter(|caller| caller.frame != 0 && caller.owed != owed::NOTHING) {
            if caller.owed == owed::SEND_IS_UNENTERED {
                caller.operations = [self.books.send_from(caller.unentered_send, self.header.abi), Operation::zeroed()];
                (caller.function, caller.request_count) = (SEND as u64, 0);
            }
            let operation = &caller.operations[0];
            let is_message = [action::SEND, action::RECEIVE].contains(&operation.action);
            match is_message.then(|| self.books.flow_of(operation)) {
                Some(Some(flow)) if operation.action == action::SEND => flow.sent.add(1, operation.tag),
                Some(Some(flow)) => flow.received.add(-1, operation.tag),
                Some(None) => self.header.is_incomplete = 1,
                None => {}
            }
        }
    }
}
