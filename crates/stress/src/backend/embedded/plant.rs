//! Bugs that can be switched on inside the embedded back end. Nothing outside it knows which one is.

use hangdog_model::{Workload, Workload::*, named_enum};

named_enum! {
    Plant as "fault" {
        SharedBuffer = "shared-buffer",
        SharedStaging = "shared-staging",
        SlotReuse = "slot-reuse",
        RingOverrun = "ring-overrun",
        SizeChange = "size-change",
        FlagBeforeData = "flag-before-data",
        StaleGeneration = "stale-generation",
        GenerationWrap = "generation-wrap",
        EarlyCompletion = "early-completion",
        EmptyRank = "empty-rank",
        SwappedHalves = "swapped-halves",
        WrongPeer = "wrong-peer",
        ShortTail = "short-tail",
        LongTail = "long-tail",
        BitFlip = "bit-flip",
        SkippedRank = "skipped-rank",
        DroppedRow = "dropped-row",
        DuplicateRow = "duplicate-row",
        ForeignRow = "foreign-row",
    }
}

impl Plant {
    pub fn description(self) -> &'static str {
        match self {
            Self::SharedBuffer => "combine's result lies in the buffer that peers dispatch into",
            Self::SharedStaging => "combine's rows are staged where dispatch's rows still lie",
            Self::SlotReuse => "every message goes to one staging slot, with no acknowledgement",
            Self::RingOverrun => "a sender that runs ahead does not wait for room in the ring",
            Self::SizeChange => "a double buffer's second half starts at the current message's size",
            Self::FlagBeforeData => "the flag is raised before the data is written",
            Self::StaleGeneration => "dispatch waits for the previous round's generation",
            Self::GenerationWrap => "dispatch compares generations in 8 bits",
            Self::EarlyCompletion => "the root returns before it has read its input",
            Self::EmptyRank => "a rank with no tokens does not tell its peers so",
            Self::SwappedHalves => "two channels deliver each other's half",
            Self::WrongPeer => "each block goes to the next rank's place",
            Self::ShortTail => "a 16-byte vector copy leaves out the remainder",
            Self::LongTail => "a 16-byte vector copy runs past the end",
            Self::BitFlip => "one bit flips, once in 50 calls",
            Self::SkippedRank => "a reduction's loop stops one rank short",
            Self::DroppedRow => "rows past three quarters of the capacity are dropped",
            Self::DuplicateRow => "a token goes to a rank once for each expert there",
            Self::ForeignRow => "experts are mapped to ranks by remainder, not by quotient",
        }
    }

    /// Where it lives.
    pub fn workloads(self) -> &'static [Workload] {
        match self {
            Self::SlotReuse | Self::RingOverrun | Self::FlagBeforeData => {
                &[AllGather, AllReduce, ReduceScatter, AllToAll, Broadcast, SendRecv]
            }
            Self::SwappedHalves | Self::ShortTail | Self::LongTail => &[AllGather, AllToAll, Broadcast, SendRecv],
            Self::BitFlip => &[AllGather, AllReduce, ReduceScatter, AllToAll, Broadcast, SendRecv],
            Self::SizeChange => &[AllGather],
            Self::EarlyCompletion => &[Broadcast],
            Self::WrongPeer => &[AllToAll],
            Self::SkippedRank => &[AllReduce, ReduceScatter],
            Self::SharedBuffer
            | Self::SharedStaging
            | Self::StaleGeneration
            | Self::GenerationWrap
            | Self::EmptyRank
            | Self::DroppedRow
            | Self::DuplicateRow
            | Self::ForeignRow => &[DispatchCombine],
        }
    }
}
