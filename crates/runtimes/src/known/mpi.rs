//! MPI: Open MPI, MPICH and their kin, with the transports below them and the launchers above.

use super::table::*;
use regex::bytes::Regex;
use std::sync::LazyLock;

/// Those that hold the functions of the standard.
const MPI_LIBRARIES: &[&str] = &["libmpi", "libmpi_*", "libmpich", "libmpich_*", "libmpichfort", "libmpifort"];

pub const MPI: Runtime = Runtime {
    name: "MPI",
    libraries: &[
        "libmpi",
        "libmpi_*",
        "libmpich",
        "libmpich_*",
        "libmpichfort",
        "libmpichcxx",
        "libmpifort",
        "libmpicxx",
        "libopen-*",
        "libpmi",
        "libpmi2",
        "libpmix",
        "libprrte",
        "libevent",
        "libevent_*",
        "libhwloc",
        "libucc",
        "libucm",
        "libucp",
        "libucs",
        "libuct",
        "libuct_*",
        "libfabric",
        "libibverbs",
        "libmlx5",
        "mca_*",
        "libmca_*",
        "mpirun",
        "mpiexec",
        "orted",
        "orterun",
        "prte",
        "prted",
        "prterun",
        "hydra_pmi_proxy",
    ],
    packages: &[("mpi4py", "futures")],
    frames: &[
        (Mpi, Libraries(MPI_LIBRARIES)),
        (WaitsForPeers, Libraries(MPI_LIBRARIES)),
        // An MPI that is linked into the program is known by these names, which are reserved for it.
        (Mpi, Symbols(&["PMPI_*"])),
        (WaitsForPeers, Symbols(&["PMPI_*"])),
        (MpiCall, Symbols(&["PMPI_*"])),
        (LinkedIn, Symbols(&["PMPI_*"])),
        (PointToPoint, Symbols(&["PMPI_*end*", "PMPI_*ecv*", "PMPI_*robe*", "PMPI_Wait*", "PMPI_Test*"])),
        (NeedsNoPeer, Symbols(&["PMPI_Wtime", "PMPI_File*"])),
        (Leaves, Symbols(&["PMPI_Finalize"])),
        // Open MPI's MPI_Finalize ends in a jump, which leaves no frame of its own.
        (MpiCall, Native(&["MPI_*", "PMPI_*", "mpi_*", "pmpi_*", "ompi_mpi_finalize"])),
        (Polls, Symbols(&["*MPI_Test*", "*MPI_Iprobe", "*MPI_Improbe"])),
        (Polls, Native(&["*mpi_test*", "*mpi_iprobe*", "*mpi_improbe*"])),
        (NeedsNoPeer, Native(&["*MPI_Wtime", "*MPI_File*", "*mpi_wtime*", "*mpi_file*"])),
        (ReadsClock, Symbols(&["MPI_Wtime", "PMPI_Wtime"])),
        (PointToPoint, Native(&["*send*", "*Send*", "*recv*", "*Recv*", "*probe*", "*Probe*"])),
        (PointToPoint, Native(&["*_wait*", "*_Wait*", "*_test*", "*_Test*"])),
        (Leaves, Native(&["*MPI_Finalize", "*mpi_finalize*"])),
    ],
    programs: &[(Program::Daemon, &["orted", "prted", "hydra_pmi_proxy", "pmi_proxy"])],
    variables: &["OMPI_MCA_*", "MPICH_*", "I_MPI_*", "UCX_*", "FI_*"],
    ranks: &[
        RankVariables::new("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        RankVariables::new("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
        RankVariables::new("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
        RankVariables::new("PMIX_RANK", "PMIX_SIZE", ""),
        RankVariables::new("PALS_RANKID", "PALS_SIZE", "PALS_LOCAL_SIZE"),
    ],
    crash_reports: &[
        r"process rank (?<rank>\d+) with PID \d+ on node \S+ exited on\s+signal (?<signal>\d+)",
        r"(?s)BAD TERMINATION.*?\(signal (?<signal>\d+)\)",
    ],
    unfinalized_reports: &[r"process rank (?<rank>\d+) with PID \d+ on\s+node \S+ exiting improperly"],
    epilogues: &[r"(?m)^-{70,}\n(Primary job|mpirun|mpiexec|prterun)", r"(?m)^=+\n= +BAD TERMINATION"],
    ..Runtime::NONE
};

/// The variables that say how Open MPI 4 and 5 start their daemon on another host, each with that daemon.
pub const DAEMON_COMMANDS: &[(&str, &str)] =
    &[("OMPI_MCA_orte_launch_agent", "orted"), ("PRTE_MCA_prte_launch_agent", "prted")];

/// Whether a command, a script or a program names a launcher or a library of MPI.
pub fn speaks_of_mpi(text: &[u8]) -> bool {
    const NAMES: &str = r"(?-u)\b(mpirun|mpiexec|orterun|prterun|mpi4py)\b|\blibmpi(ch)?[._]";
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(NAMES).expect("a valid pattern"));
    PATTERN.is_match(text)
}
