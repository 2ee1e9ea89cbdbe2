//! Python stacks, read from memory without stopping the interpreter, and what their source says about them.

mod effects;
mod flow;
mod imports;
mod locks;
mod loops;
mod outline;
mod reading;
mod stacks;
mod timers;

pub use imports::imported_files;
pub use outline::Outline;
pub use reading::{Readings, read_threads};
pub use stacks::{Interpreter, interleave};

const INSTALLED: [&str; 2] = ["/site-packages/", "/dist-packages/"];

fn is_installed(file: &str) -> bool {
    INSTALLED.iter().any(|part| file.contains(part))
}

fn is_standard_library(file: &str) -> bool {
    let in_library = file.contains("/lib/python3") || file.contains("/lib64/python3");
    file.starts_with("<frozen") || in_library && !is_installed(file)
}

pub fn is_users_file(file: &str) -> bool {
    const LAUNCHERS: [&str; 3] = ["/bin/pytest", "/bin/py.test", "/bin/torchrun"];
    let is_ours = file.contains("/python/hangdog/") || file.ends_with("/sitecustomize.py");
    !(is_installed(file) || is_standard_library(file) || is_ours || LAUNCHERS.iter().any(|end| file.ends_with(end)))
}
