//! Python's progress bars and experiment loggers, whose threads wake now and then to redraw or to flush.

use super::table::*;

pub const DASHBOARDS: Runtime = Runtime {
    name: "a progress bar or logger",
    frames: &[
        (Helper, Python("*/tqdm/_monitor.py", &["run"])),
        (Helper, Python("*/rich/live.py", &["run"])),
        (Helper, Python("*/tensorboard/summary/writer/event_file_writer.py", &["run"])),
        (Helper, Python("*/tensorboardX/event_file_writer.py", &["run"])),
        (Helper, Python("*/wandb/sdk/wandb_run.py", &["_loop_check_status"])),
    ],
    ..Runtime::NONE
};
