//! ds4's tensor-parallel link.

use super::table::*;

pub const DS4: Runtime = Runtime { name: "ds4", variables: &["DS4_*"], ..Runtime::NONE };
