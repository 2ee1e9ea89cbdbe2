//! The frameworks that run a training loop over torch: Trainer, accelerate, Lightning and DeepSpeed.

use super::table::*;

pub const TRAINERS: Runtime = Runtime {
    name: "a training framework",
    frames: &[
        (Plumbing, Python("*/accelerate/utils/*", &["wrapper", "recursively_apply", "_*_one", "decorator"])),
        (Plumbing, Python("*/deepspeed/comm/*", &["*"])),
        (Plumbing, Python("*/deepspeed/utils/nvtx.py", &["*"])),
        (Plumbing, Python("*/lightning*/utilities/*", &["*"])),
    ],
    rank_words: &[
        "is_*main_process",
        "on_*main_process",
        "is_*_zero",
        "*process_index",
        "is_last_process",
        "rank_zero_*",
    ],
    ..Runtime::NONE
};
