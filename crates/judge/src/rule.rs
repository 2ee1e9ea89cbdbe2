//! The names of the rules that say what a thread is doing. `docs/rules.md` explains each.

hangdog_model::named_enum! {
    Rule as "rule" {
        Dead = "dead",
        Ignored = "ignored",
        Dumped = "dumped",
        Stopped = "stopped",
        Traced = "traced",
        Helper = "known-helper",
        Relay = "relay",
        ShellPoll = "shell-poll",
        Doomed = "dies-at-its-start",
        DeafPool = "results-not-taken",
        RuntimeTicks = "runtime-ticks",
        Parked = "parked",
        TasksTick = "tasks-tick",
        SharedMemoryMoves = "shared-memory-moves",
        StaysInCall = "stays-in-call",
        SeenInCall = "seen-in-call",
        Repeats = "repeats",
        AwaitsTimer = "awaits-timer",
        Advances = "advances",
        Unfollowed = "could-not-follow",
        DiskOrMemory = "disk-or-memory",
        Gil = "waits-for-gil",
        KeepsWaking = "keeps-waking",
        Listens = "only-listens",
        OpenEnded = "open-ended-wait",
        AwaitsStopped = "awaits-stopped-rank",
        TimedOut = "timed-out",
        PythonPoll = "python-poll",
        MaySpeak = "may-print-what-is-awaited",
        PythonIdle = "python-idle",
        PythonChore = "python-chore",
        PythonRetry = "python-retry",
        Dormant = "dormant",
        Heartbeat = "heartbeat",
        Supervises = "supervises",
        IdleHelper = "idle-library-thread",
        ToFollow = "not-yet-followed",
        AtWork = "no-sign-of-waiting",
        Overruled = "cannot-end-proven-hang",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_explain_every_rule() {
        let docs = include_str!("../../../docs/rules.md");
        let is_missing = |rule: &&Rule| !docs.contains(&format!("| `{rule}` |"));
        assert_eq!(Vec::from_iter(Rule::ALL.iter().filter(is_missing)), [&Rule::Dead; 0]);
    }
}
