//! The calls into NVML, which is loaded at run time. Names, numbers and layouts are those of `nvml.h`.
//!
//! Each function is looked up when it is called, since any may be missing from an older driver.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

/// A `nvmlReturn_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub c_int);

impl Error {
    pub const NOT_FOUND: Error = Error(6);
    pub const INSUFFICIENT_SIZE: Error = Error(7);
    pub const FUNCTION_NOT_FOUND: Error = Error(13);
    pub const GPU_IS_LOST: Error = Error(15);
    pub const RESET_REQUIRED: Error = Error(16);
}

impl std::fmt::Display for Error {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            3 => write!(to, "not supported"),
            4 => write!(to, "no permission"),
            9 => write!(to, "the driver is not loaded"),
            13 => write!(to, "the library lacks the function"),
            15 => write!(to, "the GPU is lost"),
            16 => write!(to, "the GPU needs a reset"),
            18 => write!(to, "the library and the driver differ in version"),
            code => write!(to, "error {code}"),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

const XID_EVENTS: u64 = 0x8;
const SM_CLOCK: c_uint = 1;
/// The scope of a field that asks for the sum over all links.
pub const ALL_LINKS: u32 = u32::MAX;
/// NVML asks for at most 96 bytes for any text that is read here.
const TEXT_BYTES: usize = 256;
const MOST_LISTED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct EventSet(*mut c_void);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Utilization {
    pub gpu: c_uint,
    pub memory: c_uint,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessInfo {
    pid: c_uint,
    memory: u64,
    instances: [c_uint; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ProcessSample {
    pub pid: c_uint,
    pub microseconds: u64,
    pub used: Utilization,
    video: [c_uint; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    kind: c_uint,
    status: c_int,
    /// A union, which `kind` selects from.
    value: [u8; 8],
}

#[repr(C)]
struct Event {
    device: Handle,
    kind: u64,
    data: u64,
    instances: [c_uint; 2],
}

/// Calls the function of that name, with arguments of the given C types.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $type:ty)*) => {{
        let (library, name): (&Library, &str) = ($library, $name);
        // SAFETY: each use below gives the types that `nvml.h` declares for that name. Its handles come from this
        // library, which is never unloaded, and its pointers lead to as much room as the function is told of.
        let status = unsafe {
            let function = library.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes());
            function.map_or(Error::FUNCTION_NOT_FOUND.0, |function| function($($argument),*))
        };
        if status == 0 { Ok(()) } else { Err(Error(status)) }
    }};
}

/// Never unloaded, for it may have started threads.
pub struct Library(std::mem::ManuallyDrop<libloading::Library>);

fn text(fill: impl FnOnce(*mut c_char, c_uint) -> Result<()>) -> Option<String> {
    let mut bytes = [0u8; TEXT_BYTES];
    fill(bytes.as_mut_ptr().cast(), TEXT_BYTES as c_uint - 1).ok()?;
    crate::collectors::files::label(&CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy())
}

/// `fill` is given the room, which it changes to the number of items that there are.
fn list<T: Clone + Default>(fill: impl Fn(*mut T, *mut c_uint) -> Result<()>) -> Result<Vec<T>> {
    let mut room = 64;
    loop {
        let (mut items, mut count) = (vec![T::default(); room], room as c_uint);
        match fill(items.as_mut_ptr(), &raw mut count) {
            Ok(()) => {
                items.truncate(count as usize);
                return Ok(items);
            }
            Err(Error::INSUFFICIENT_SIZE) if room < MOST_LISTED => room *= 4,
            Err(error) => return Err(error),
        }
    }
}

impl Library {
    pub fn load(path: &Path) -> std::result::Result<Library, String> {
        // SAFETY: loading runs the library's initialisers, which NVIDIA's are made for.
        let loaded = unsafe { libloading::Library::new(path) };
        let loaded = loaded.map_err(|_| format!("{} could not be loaded", path.display()))?;
        let library = Library(std::mem::ManuallyDrop::new(loaded));
        call!(&library, "nvmlInit_v2").map_err(|error| format!("it could not start: {error}"))?;
        Ok(library)
    }

    pub fn driver_version(&self) -> Option<String> {
        text(|to, room| call!(self, "nvmlSystemGetDriverVersion", to => *mut c_char, room => c_uint))
    }

    pub fn count(&self) -> Result<u32> {
        let mut count = 0;
        call!(self, "nvmlDeviceGetCount_v2", &raw mut count => *mut c_uint).map(|()| count)
    }

    pub fn handle(&self, index: u32) -> Result<Handle> {
        let mut gpu = Handle(std::ptr::null_mut());
        call!(self, "nvmlDeviceGetHandleByIndex_v2", index => c_uint, &raw mut gpu => *mut Handle).map(|()| gpu)
    }

    fn text_of(&self, name: &'static str, gpu: Handle) -> Option<String> {
        text(|to, room| call!(self, name, gpu => Handle, to => *mut c_char, room => c_uint))
    }

    pub fn uuid(&self, gpu: Handle) -> Option<String> {
        self.text_of("nvmlDeviceGetUUID", gpu)
    }

    pub fn model(&self, gpu: Handle) -> Option<String> {
        self.text_of("nvmlDeviceGetName", gpu)
    }

    pub fn vbios(&self, gpu: Handle) -> Option<String> {
        self.text_of("nvmlDeviceGetVbiosVersion", gpu)
    }

    /// `T` must be what the function fills in.
    fn value_of<T: Default>(&self, name: &'static str, gpu: Handle) -> Result<T> {
        let mut value = T::default();
        call!(self, name, gpu => Handle, &raw mut value => *mut T).map(|()| value)
    }

    pub fn minor_number(&self, gpu: Handle) -> Result<u32> {
        self.value_of("nvmlDeviceGetMinorNumber", gpu)
    }

    pub fn utilization(&self, gpu: Handle) -> Result<Utilization> {
        self.value_of("nvmlDeviceGetUtilizationRates", gpu)
    }

    pub fn milliwatts(&self, gpu: Handle) -> Result<u32> {
        self.value_of("nvmlDeviceGetPowerUsage", gpu)
    }

    pub fn clock_reasons(&self, gpu: Handle) -> Result<u64> {
        self.value_of("nvmlDeviceGetCurrentClocksEventReasons", gpu)
            .or_else(|_| self.value_of("nvmlDeviceGetCurrentClocksThrottleReasons", gpu))
    }

    pub fn clock_mhz(&self, gpu: Handle) -> Result<u32> {
        let mut mhz = 0;
        call!(self, "nvmlDeviceGetClockInfo", gpu => Handle, SM_CLOCK => c_uint, &raw mut mhz => *mut c_uint)?;
        Ok(mhz)
    }

    /// The processes that compute or draw on it, be it through NVIDIA's multi-process service.
    pub fn processes(&self, gpu: Handle) -> Result<Vec<u32>> {
        let of_version = |kind: &str, version: u8| {
            let name = &format!("nvmlDeviceGet{kind}RunningProcesses_v{version}");
            list(|to, count| call!(self, name, gpu => Handle, count => *mut c_uint, to => *mut ProcessInfo))
        };
        let of_kind = |kind| match of_version(kind, 3) {
            Err(Error::FUNCTION_NOT_FOUND) => of_version(kind, 2),
            listed => listed,
        };
        let mut all = of_kind("Compute")?;
        all.extend(of_kind("MPSCompute").unwrap_or_default());
        all.extend(of_kind("Graphics").unwrap_or_default());
        Ok(all.iter().map(|process| process.pid).collect())
    }

    /// `since` is in microseconds of the Unix epoch. An idle process has no sample.
    pub fn process_samples(&self, gpu: Handle, since: u64) -> Result<Vec<ProcessSample>> {
        let name = "nvmlDeviceGetProcessUtilization";
        list(|to, count| call!(self, name, gpu => Handle, to => *mut ProcessSample, count => *mut c_uint, since => u64))
    }

    /// The counters with these numbers and scopes, as far as the GPU has them.
    pub fn fields<const N: usize>(&self, gpu: Handle, wanted: [(u32, u32); N]) -> [Option<u64>; N] {
        // The status is preset to a failure, in case an entry is left as it is.
        let mut values = wanted.map(|(field, scope)| FieldValue { field, scope, status: -1, ..FieldValue::default() });
        let to = values.as_mut_ptr();
        let read = call!(self, "nvmlDeviceGetFieldValues", gpu => Handle, N as c_int => c_int, to => *mut FieldValue);
        values.map(|FieldValue { kind, status, value, .. }| match kind {
            _ if read.is_err() || status != 0 => None,
            1 => value.first_chunk().map(|&int| u32::from_ne_bytes(int).into()),
            2 | 3 => Some(u64::from_ne_bytes(value)),
            _ => None,
        })
    }

    pub fn create_event_set(&self) -> Result<EventSet> {
        let mut set = EventSet(std::ptr::null_mut());
        call!(self, "nvmlEventSetCreate", &raw mut set => *mut EventSet).map(|()| set)
    }

    pub fn register_for_xids(&self, gpu: Handle, set: EventSet) -> Result<()> {
        call!(self, "nvmlDeviceRegisterEvents", gpu => Handle, XID_EVENTS => u64, set => EventSet)
    }

    /// The next Xid that has come, without waiting for one.
    pub fn next_xid(&self, set: EventSet) -> Option<(Handle, u64)> {
        let mut event = Event { device: Handle(std::ptr::null_mut()), kind: 0, data: 0, instances: [0; 2] };
        call!(self, "nvmlEventSetWait_v2", set => EventSet, &raw mut event => *mut Event, 0 => c_uint).ok()?;
        (event.kind == XID_EVENTS).then_some((event.device, event.data))
    }
}
