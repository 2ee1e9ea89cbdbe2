//! The flags that choose what is under test.

use super::RdmaFlags;
use clap::{Args, value_parser};
use hangdog_stress::{BackendChoice, MpiOptions, Plant, PythonLibrary, PythonOptions, Shipped};
use hangdog_sys::error::{Error, Result};
use std::path::PathBuf;

const CHOICES: &str = "shm, tcp, rdma, mpi, torch:gloo, torch:nccl, mori, deepep, ttnn, jax or python:MODULE:CLASS";
const IN_PYTHON: &[&str] = &["torch", "python", "mori", "deepep", "ttnn", "jax"];

#[derive(Args)]
#[command(next_help_heading = "Back end")]
pub struct BackendOptions {
    #[arg(long, value_name = "NAME", help = format!("{CHOICES} [default: shm, or tcp on several hosts]"))]
    backend: Option<String>,
    /// The MPI library to load [default: the launcher's]
    #[arg(long, value_name = "PATH")]
    mpi_lib: Option<PathBuf>,
    /// Call MPI's nonblocking operations, with up to N unfinished at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    in_flight: Option<u16>,
    /// The interpreter that has the library [default: python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// The torch device of the buffers [default: cuda for nccl, mori and deepep, else cpu], or the RDMA
    /// devices, as NAME[:PORT],..., that a host's ranks take in turn
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    #[command(flatten)]
    rdma: RdmaFlags,
}

impl BackendOptions {
    pub fn choice(&self, plant: Option<Plant>, spans_hosts: bool) -> Result<BackendChoice> {
        let name = self.backend.as_deref().unwrap_or(if spans_hosts { "tcp" } else { "shm" });
        let python = |library| {
            let interpreter = self.python.clone().unwrap_or_else(|| "python3".into());
            BackendChoice::Python(PythonOptions { library, interpreter, device: self.device.clone() })
        };
        let (family, rest) = name.split_once(':').unwrap_or((name, ""));
        let choice = match (family, rest.rsplit_once(':')) {
            ("shm", _) if rest.is_empty() => BackendChoice::Shm(plant),
            ("tcp", _) if rest.is_empty() => BackendChoice::Tcp(plant),
            ("rdma", _) if rest.is_empty() => BackendChoice::Rdma(plant, self.rdma.options(self.device.clone())),
            ("mpi", _) if rest.is_empty() => BackendChoice::Mpi(MpiOptions {
                library: self.mpi_lib.clone(),
                in_flight: self.in_flight.map(usize::from),
            }),
            ("torch", _) if !rest.is_empty() => python(PythonLibrary::Torch(rest.to_owned())),
            ("python", Some((module, class))) if !module.is_empty() && !class.is_empty() => {
                python(PythonLibrary::Adapter { module: module.to_owned(), class: class.to_owned() })
            }
            _ if let Ok(library) = name.parse::<Shipped>() => python(PythonLibrary::Shipped(library)),
            _ => {
                return Err(Error::usage(format!("there is no back end `{name}`")).hint(format!("choose {CHOICES}")));
            }
        };
        for (flag, is_given, families) in [
            ("--plant", plant.is_some(), &["shm", "tcp", "rdma"][..]),
            ("--mpi-lib", self.mpi_lib.is_some(), &["mpi"]),
            ("--in-flight", self.in_flight.is_some(), &["mpi"]),
            ("--python", self.python.is_some(), IN_PYTHON),
            ("--device", self.device.is_some(), &["torch", "python", "mori", "deepep", "rdma"]),
            (self.rdma.first_given().unwrap_or_default(), self.rdma.first_given().is_some(), &["rdma"]),
        ] {
            if is_given && !families.contains(&family) {
                let hint = format!("it goes with --backend {}", families.join(" or "));
                return Err(Error::usage(format!("{flag} means nothing to the {family} back end")).hint(hint));
            }
        }
        Ok(choice)
    }
}
