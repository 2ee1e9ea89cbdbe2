//! pytest, and the plugins that start workers and end slow tests.

use super::table::*;

pub const PYTEST: Runtime = Runtime {
    name: "pytest",
    packages: &[("_pytest", "runner.py"), ("pluggy", "_hooks.py"), ("xdist", "remote.py"), ("execnet", "gateway.py")],
    frames: &[
        (LinkedIn, Python("*/bin/pytest", &["*"])),
        (LinkedIn, Python("*/bin/py.test", &["*"])),
        (Serves, Python("*xdist/dsession.py", &["loop_once"])),
        (BeginsProcess, Python("*execnet/gateway_base.py", &["serve"])),
    ],
    timeouts: &[Timeout::new(
        "pytest-timeout",
        r"Timeout \(>[0-9.]+s\) from pytest-timeout|Timeout >[0-9.]+s|\+\+\+ Timeout \+\+\+",
    )],
    ..Runtime::NONE
};
