//! Passes the user's signals on to the work in hand.
//!
//! The first Ctrl-C takes a last look and ends the job with a grace period, the second kills it, and the third leaves
//! that to the keepers.

use crate::console;
use hangdog_model::exit_code;
use hangdog_runner::Cancel;
use hangdog_sys::error::Result;
use hangdog_sys::signals::{self, Signals, wait_readable};
use std::os::fd::AsFd;

pub fn listen(cancel: &Cancel) -> Result<()> {
    // With SIGXFSZ caught, a limit on file size gives an error as a full disk does.
    let caught =
        Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGTSTP, libc::SIGXFSZ])?;
    let cancel = cancel.clone();
    std::thread::spawn(move || {
        let mut interrupts = 0;
        loop {
            wait_readable(&[caught.as_fd()], 3600.0);
            for signal in caught.take() {
                match signal {
                    libc::SIGXFSZ => {}
                    libc::SIGTSTP => cancel.suspend_during(|| {
                        console::clear_status();
                        signals::stop_self();
                    }),
                    #[allow(clippy::exit)]
                    _ if interrupts == 2 => std::process::exit(exit_code::interrupted(signal).into()),
                    _ => {
                        interrupts += 1;
                        cancel.interrupt(signal);
                    }
                }
            }
        }
    });
    Ok(())
}
