//! Finds an MPI library, and the launcher that belongs to it.

use crate::error::{Error, Result};
use crate::sys::mpi::MpiLibrary;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const OPEN_MPI: [&str; 1] = ["libmpi.so.40"];
const MPICH: [&str; 2] = ["libmpi.so.12", "libmpich.so.12"];
const ANY: [&str; 2] = ["libmpi.so", "libmpi_abi.so.1"];

/// The library that was named, or else the first found that suits the launcher.
pub fn library(named: Option<&Path>) -> Result<MpiLibrary> {
    if let Some(path) = named {
        // A bare name would send the loader searching, past the file that the user can see.
        let path = if path.exists() { std::path::absolute(path).unwrap_or_default() } else { path.to_owned() };
        return MpiLibrary::load(path.as_os_str())
            .map_err(|cause| Error::Usage(format!("cannot load --mpi-lib: {cause}")));
    }
    let is_set = |name| std::env::var_os(name).is_some();
    let names = match (is_set("OMPI_COMM_WORLD_SIZE"), is_set("PMI_SIZE")) {
        (true, _) => [&OPEN_MPI[..], &ANY].concat(),
        (_, true) => [&MPICH[..], &ANY].concat(),
        _ => [&ANY[..1], &OPEN_MPI, &MPICH, &ANY[1..]].concat(),
    };
    // An environment that puts its mpirun on PATH often leaves its library off the loader's.
    let prefix = on_path("mpirun").and_then(|launcher| Some(launcher.parent()?.parent()?.join("lib")));
    let beside_launcher = prefix.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    let mut candidates = beside_launcher.filter(|path| path.exists()).chain(names.iter().map(PathBuf::from));
    candidates.find_map(|name| MpiLibrary::load(name.as_os_str()).ok()).ok_or_else(|| {
        Error::Usage("found no MPI library: load your MPI's module, or give its libmpi.so with --mpi-lib".to_owned())
    })
}

fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Whether it is Open MPI's launcher, if it runs at all.
fn is_open_mpis(launcher: &Path) -> Option<bool> {
    let mut command = Command::new(launcher);
    let output = hangdog_sys::signals::end_with_parent(&mut command)
        .arg("--version")
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    Some(["Open MPI", "OpenRTE", "open-mpi"].iter().any(|mark| String::from_utf8_lossy(&output.stdout).contains(mark)))
}

/// The start of a command line that runs a program as `ranks` ranks of the library's own MPI, on this host.
pub fn launcher(named_library: Option<&Path>, ranks: usize) -> Result<Vec<OsString>> {
    let mut library = library(named_library)?;
    let (version, file) = (library.version(), library.path().and_then(|path| path.canonicalize().ok()));
    let open_mpi = version.contains("Open MPI");
    let installed_with =
        file.iter().flat_map(|file| file.ancestors().skip(2).take(2)).map(|prefix| prefix.join("bin/mpiexec"));
    let names = ["mpirun", "mpiexec", if open_mpi { "mpirun.openmpi" } else { "mpirun.mpich" }];
    let mut candidates = installed_with.chain(names.into_iter().filter_map(on_path));
    let launcher = candidates.find(|launcher| is_open_mpis(launcher) == Some(open_mpi)).ok_or_else(|| {
        Error::Usage(format!("found no mpirun for {version}: put it on PATH, or run hangdog under it without --ranks"))
    })?;
    let mut command = vec![launcher.into_os_string()];
    if open_mpi {
        command.extend(["--oversubscribe", "--bind-to", "none"].map(OsString::from));
        // In a container there is often no other user, and it starts only hangdog, which is root already.
        command.extend(rustix::process::geteuid().is_root().then(|| "--allow-run-as-root".into()));
    }
    command.extend([OsStr::new("-n").to_owned(), ranks.to_string().into()]);
    Ok(command)
}
