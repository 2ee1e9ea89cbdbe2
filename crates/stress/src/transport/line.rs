//! The sending side of a control connection, which a rank's two threads share, and where that rank is.

use super::connection::{self, Connection};
use crate::error::{Doing, Result};
use crate::pulse::Pulse;
use socket2::Socket;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Line {
    socket: Mutex<Socket>,
    pub pulse: Arc<Pulse>,
}

impl Line {
    pub fn on(connection: &Connection) -> Result<Self> {
        let socket = connection.socket.try_clone().doing("share the control connection")?;
        Ok(Self { socket: Mutex::new(socket), pulse: Arc::default() })
    }

    /// Sends a message. If the other end is gone, the listening thread finds that out.
    pub fn send(&self, message: &impl serde::Serialize) {
        let _ = connection::send(&self.socket.lock().unwrap_or_else(PoisonError::into_inner), message);
    }
}
