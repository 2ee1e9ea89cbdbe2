//! An MPI library, loaded at run time under whichever of the three ABIs it has.
//!
//! Handles are addresses in Open MPI, 32-bit numbers in MPICH, and small constants in the MPI-5 ABI. On 64-bit
//! little-endian Linux each of those, like every other argument used here, travels as one machine word.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const _: () = assert!(cfg!(all(target_pointer_width = "64", target_endian = "little")));
/// The largest that any of the ABIs asks for.
const MAX_STRING: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Abi {
    OpenMpi,
    Mpich,
    Standard,
}

/// A predefined handle: Open MPI's symbol for it, MPICH's number, and the MPI-5 ABI's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant(&'static str, usize, usize);

pub const COMM_WORLD: Constant = Constant("ompi_mpi_comm_world", 0x4400_0000, 0x101);
pub const ERRORS_RETURN: Constant = Constant("ompi_mpi_errors_return", 0x5400_0001, 0x143);
pub const SUM: Constant = Constant("ompi_mpi_op_sum", 0x5800_0003, 0x21);
pub const BYTE: Constant = Constant("ompi_mpi_byte", 0x4c00_010d, 0x247);
pub const FLOAT: Constant = Constant("ompi_mpi_float", 0x4c00_040a, 0x210);
pub const DOUBLE: Constant = Constant("ompi_mpi_double", 0x4c00_080b, 0x214);
pub const INT8: Constant = Constant("ompi_mpi_int8_t", 0x4c00_0137, 0x240);
pub const UINT8: Constant = Constant("ompi_mpi_uint8_t", 0x4c00_013b, 0x241);
pub const INT32: Constant = Constant("ompi_mpi_int32_t", 0x4c00_0439, 0x250);
pub const INT64: Constant = Constant("ompi_mpi_int64_t", 0x4c00_083a, 0x258);

#[derive(Clone)]
pub struct MpiLibrary {
    /// Never unloaded: MPI libraries leave threads and exit handlers behind.
    library: &'static Library,
    abi: Abi,
    symbols: HashMap<&'static str, Option<usize>>,
}

impl MpiLibrary {
    pub fn load(name: &OsStr) -> Result<Self, String> {
        // SAFETY: loading runs the library's initialisers, which is what the user asked for by naming it.
        // Its plug-ins expect its symbols to be global.
        let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }.map_err(super::loader_message)?;
        let mut mpi = Self { library: Box::leak(Box::new(library)), abi: Abi::Mpich, symbols: HashMap::new() };
        if mpi.symbol("MPI_Init").is_none() {
            return Err(format!("{}: it has no MPI_Init, so it is not an MPI library", name.display()));
        }
        // MPICH's native ABI has this function too, and answers -1.
        let (mut major, mut minor): (c_int, c_int) = (-1, -1);
        // SAFETY: it takes two pointers to int, and may be called before MPI_Init.
        let _ = unsafe { mpi.call("MPI_Abi_get_version", &[&raw mut major as usize, &raw mut minor as usize]) };
        if major >= 1 {
            mpi.abi = Abi::Standard;
        } else if mpi.symbol(COMM_WORLD.0).is_some() {
            mpi.abi = Abi::OpenMpi;
        } else if !["MPICH", "MVAPICH", "Intel"].iter().any(|family| mpi.version().contains(family)) {
            let version = mpi.version();
            return Err(format!("{}: {version:?} has none of the Open MPI, MPICH and MPI-5 ABIs", name.display()));
        }
        Ok(mpi)
    }

    fn symbol(&mut self, name: &'static str) -> Option<usize> {
        // SAFETY: only the address is taken.
        let find =
            || unsafe { self.library.get::<*mut c_void>(name.as_bytes()) }.ok().map(|found| found.into_raw() as usize);
        *self.symbols.entry(name).or_insert_with(find)
    }

    pub fn has(&mut self, function: &'static str) -> bool {
        self.symbol(function).is_some()
    }

    pub fn handle(&mut self, Constant(symbol, mpich, standard): Constant) -> usize {
        match self.abi {
            Abi::OpenMpi => self.symbol(symbol).unwrap_or(0),
            Abi::Mpich => mpich,
            Abi::Standard => standard,
        }
    }

    pub fn status_ignore(&self) -> usize {
        usize::from(self.abi == Abi::Mpich)
    }

    /// Calls `function` by its `MPI_` name, so that a wrapper's version is the one used.
    ///
    /// # Safety
    /// `arguments` must be what the MPI standard says that function takes, and the memory that they point to must
    /// stay valid for as long as the standard lets it be used.
    pub unsafe fn call(&mut self, function: &'static str, arguments: &[usize]) -> Result<(), String> {
        let address = self.symbol(function).ok_or_else(|| format!("the library has no {function}"))?;
        macro_rules! by_count {
            ($([$($argument:ident)*])+) => {
                match *arguments {
                    $([$($argument),*] => {
                        transmute::<usize, unsafe extern "C" fn($($argument: usize),*) -> c_int>(address)($($argument),*)
                    })+
                    _ => unreachable!("no function used here takes {} arguments", arguments.len()),
                }
            };
        }
        // SAFETY: the caller vouches for the arguments, and the module's comment for their widths.
        let code = unsafe {
            by_count!([] [a b] [a b c] [a b c d] [a b c d e] [a b c d e f] [a b c d e f g] [a b c d e f g h]
                [a b c d e f g h i] [a b c d e f g h i j] [a b c d e f g h i j k l])
        };
        match code {
            0 => Ok(()),
            _ if function == "MPI_Error_string" => Err(String::new()),
            _ => Err(format!("{function} returned error {code}: {}", self.text("MPI_Error_string", &[code as usize]))),
        }
    }

    /// For the functions whose last two arguments are a string to fill and its length.
    fn text(&mut self, function: &'static str, leading: &[usize]) -> String {
        let (mut text, mut length) = (vec![0u8; MAX_STRING + 1], 0 as c_int);
        // SAFETY: the buffer is as long as any ABI asks for, and both functions may be called at any time.
        let _ = unsafe {
            self.call(function, &[leading, &[text.as_mut_ptr() as usize, &raw mut length as usize]].concat())
        };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().trim().to_owned()
    }

    /// Such as `Open MPI v4.1.4` or `MPICH Version: 4.0.2`.
    pub fn version(&mut self) -> String {
        let text = self.text("MPI_Get_library_version", &[]);
        Vec::from_iter(text.split([',', '\n']).next().unwrap_or_default().split_whitespace()).join(" ")
    }

    /// The file of the MPI itself, even behind a wrapper.
    pub fn path(&mut self) -> Option<PathBuf> {
        let address = self.symbol("PMPI_Init")?;
        // SAFETY: all-zero is a valid Dl_info, and the name lives as long as the library, which is never unloaded.
        let name = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address as *const c_void, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
        };
        Some(OsStr::from_bytes(name?.to_bytes()).into())
    }
}
