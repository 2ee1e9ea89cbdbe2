//! libibverbs, loaded at run time: its devices and what their ports say of themselves.

pub mod abi;
mod queues;

pub use queues::{Keys, Queues, Route, Span, Write};

use abi::*;
use libloading::os::unix::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::sync::LazyLock;

pub const LIBRARY: &str = "libibverbs.so.1";

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        pub struct Verbs {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
            /// Takes the optional access flags, and drops those that the kernel lacks. Old libraries do not have it.
            ibv_reg_mr_iova2: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, u32) -> *mut ibv_mr>,
        }

        fn load() -> Result<Verbs, libloading::Error> {
            // SAFETY: each type is the one that the header gives that function, and the library is never unloaded.
            unsafe {
                let library = Box::leak(Box::new(Library::new(LIBRARY)?));
                let ibv_reg_mr_iova2 = library.get(b"ibv_reg_mr_iova2".as_slice()).ok().map(|function| *function);
                Ok(Verbs { $($name: *library.get(stringify!($name).as_bytes())?,)+ ibv_reg_mr_iova2 })
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_gid(*mut ibv_context, u8, c_int, *mut u128) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut c_void;
    ibv_dealloc_pd(*mut c_void) -> c_int;
    ibv_reg_mr(*mut c_void, *mut c_void, usize, u32) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut c_void;
    ibv_destroy_cq(*mut c_void) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut c_void, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut c_void, u32);
    ibv_create_qp(*mut c_void, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, u32) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

/// Something that the library has made, and the function that unmakes it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

impl<T> Owned<T> {
    fn new(made: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if made.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self(made, destroy)) }
    }

    fn fields(&self) -> &T {
        // SAFETY: it is live, and the fields that are declared do not change once it is made.
        unsafe { &*self.0 }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and `Queues` drops things before those that they stand on.
        unsafe { self.1(self.0) };
    }
}

/// For the functions that return an error number.
fn checked(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

pub struct Listed {
    pub name: String,
    /// InfiniBand or RoCE, and not iWARP or the like.
    pub speaks_infiniband: bool,
    pub opened: io::Result<Device>,
}

impl Verbs {
    pub fn get() -> Result<&'static Self, String> {
        static VERBS: LazyLock<Result<Verbs, String>> = LazyLock::new(|| load().map_err(super::loader_message));
        VERBS.as_ref().map_err(String::clone)
    }

    /// Opens those that are `wanted`, by name.
    pub fn devices(&'static self, wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Listed>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, whose names end in a zero. One that is open outlives the list.
        unsafe {
            let list = (self.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(io::Error::last_os_error());
            }
            let listed = Vec::from_iter(std::slice::from_raw_parts(list, count as usize).iter().map(|&device| {
                let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy().into_owned();
                let context = match wanted(&name) {
                    true => Owned::new((self.ibv_open_device)(device), self.ibv_close_device),
                    false => Err(io::ErrorKind::NotFound.into()),
                };
                let opened = context.map(|context| Device { verbs: self, context });
                Listed { name, speaks_infiniband: (*device).transport_type == IBV_TRANSPORT_IB, opened }
            }));
            (self.ibv_free_device_list)(list);
            Ok(listed)
        }
    }
}

pub struct Device {
    verbs: &'static Verbs,
    context: Owned<ibv_context>,
}

impl Device {
    pub fn can_relax_ordering(&self) -> bool {
        self.verbs.ibv_reg_mr_iova2.is_some()
    }

    /// Ports count from 1.
    pub fn port(&self, port: u8) -> Option<ibv_port_attr> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the context is open, and the struct is larger than what is written.
        (unsafe { (self.verbs.ibv_query_port)(self.context.0, port, &mut attributes) } == 0).then_some(attributes)
    }

    /// An entry of a port's table of addresses, or `None` where it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<[u8; 16]> {
        let mut gid = 0;
        // SAFETY: the context is open, and a GID has 16 bytes.
        let code = unsafe { (self.verbs.ibv_query_gid)(self.context.0, port, index.into(), &mut gid) };
        (code == 0 && gid != 0).then(|| gid.to_ne_bytes())
    }
}
