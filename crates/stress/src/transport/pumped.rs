//! Waiting, on a transport whose peers' puts take effect only while this rank attends to them.

use super::spin::Spin;
use crate::error::Result;
use std::time::{Duration, Instant};

/// Any length does: a wait goes on until it is over.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub trait Pumped: Sized {
    /// Takes in what has arrived, after waiting up to `timeout` for something to.
    fn pump(&mut self, timeout: Duration) -> Result<()>;

    fn spin(&mut self) -> &mut Spin;

    fn pump_until(&mut self, ready: impl Fn(&Self) -> bool) -> Result<()> {
        let (mut spin, mut pumped) = (*self.spin(), Ok(()));
        spin.until(|| {
            ready(self) || {
                pumped = self.pump(Duration::ZERO);
                // Or data that was there all along would count as a spin that paid.
                pumped.is_err() || ready(self)
            }
        });
        *self.spin() = spin;
        pumped?;
        while !ready(self) {
            self.pump(LONGEST_SLEEP)?;
        }
        Ok(())
    }

    /// At least once, however short `length` is.
    fn pump_for(&mut self, length: Duration) -> Result<()> {
        let start = Instant::now();
        self.pump(length)?;
        while let Some(left) = length.checked_sub(start.elapsed()) {
            self.pump(left)?;
        }
        Ok(())
    }
}
