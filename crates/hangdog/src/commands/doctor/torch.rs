//! What the job's torch and NCCL can tell of their collectives, going by their versions.

use super::Seen;
use hangdog_model::inventory::Health;
use std::path::Path;
use std::process::{Command, Stdio};

/// Prints the versions of torch and of NCCL's wheel. It imports neither, since that takes seconds.
const PYTHON: &str = "
import importlib.metadata as metadata
names = {(it.metadata['Name'] or '').lower().replace('_', '-'): it.version for it in metadata.distributions()}
print(names.get('torch', ''))
print(next((version for name, version in names.items() if name.startswith('nvidia-nccl')), ''))
";
const FIRST_TORCH_WITH_RECORDER: [u32; 2] = [2, 6];
const FIRST_NCCL_WITH_RAS: [u32; 3] = [2, 28, 7];

fn is_at_least(version: &str, least: &[u32]) -> bool {
    version.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok()).ge(least.iter().copied())
}

fn judge(torch: &str, nccl: &str) -> Seen {
    let of_nccl = match nccl {
        "" => "no wheel of NCCL is installed".to_owned(),
        _ if is_at_least(nccl, &FIRST_NCCL_WITH_RAS) => format!("NCCL {nccl} can be asked for its own counts"),
        _ => format!("NCCL {nccl} is too old to be asked for its own counts"),
    };
    match torch {
        "" => Seen::but(Health::Absent, "torch is not installed", "only torch jobs need it; name their --python"),
        _ if is_at_least(torch, &FIRST_TORCH_WITH_RECORDER) => {
            Seen::ok(format!("torch {torch} has a flight recorder that hangdog reads; {of_nccl}"))
        }
        _ => Seen::but(
            Health::Limited,
            format!("the flight recorder of torch {torch} is not read, so collectives go by their stacks; {of_nccl}"),
            "use torch 2.6 or later",
        ),
    }
}

pub fn recorder_and_nccl(python: &Path) -> Seen {
    let output = Command::new(python).args(["-c", PYTHON]).stdin(Stdio::null()).output();
    let printed = output.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    let mut lines = printed.lines();
    judge(lines.next().unwrap_or_default(), lines.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_their_numbers() {
        assert!(
            matches!(judge("2.10.0+cu128", "2.28.9"), Seen(Health::Ok, found, _) if found.contains("can be asked"))
        );
        assert!(matches!(judge("2.5.1", "2.21.5"), Seen(Health::Limited, found, _) if found.contains("too old")));
        assert!(matches!(judge("", ""), Seen(Health::Absent, ..)));
    }
}
