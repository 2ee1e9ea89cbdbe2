//! The functions of MPI that are recorded, and where each has its arguments. Positions count from 0.

/// How an operation begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    /// It gives a request, in its last argument.
    Immediate,
    /// It gives a request, which does nothing until it is started.
    Persistent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// MPI may buffer the message or wait for its receive, as it likes. This names the function that always waits.
    Standard(&'static str),
    Synchronous,
    /// It is buffered, or its receive is known to be there.
    Unhindered,
}

/// Which of its requests a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Among {
    One,
    All,
    Any,
    Some,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Collective {
    pub communicator: usize,
    /// The root is the argument before the communicator.
    pub has_root: bool,
    /// The count that must give the same number of bytes on all ranks: at the root, and elsewhere. Its type follows it.
    pub counts: Option<(usize, usize)>,
    /// No rank can finish it before all have begun it.
    pub needs_all: bool,
    pub form: Form,
    /// Where it gives a new communicator.
    pub makes: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Init,
    Finalize,
    /// Buffer, count, type, peer, tag, communicator, and perhaps a request.
    Send(Mode, Form),
    /// The same, with a status where there is no request.
    Receive(Form),
    /// It begins as a send does. From this position come the source, its tag, the communicator and the status.
    SendAndReceive(usize),
    /// Source, tag, communicator, a flag if it only tests, a message if it takes one, and a status.
    Probe {
        only_tests: bool,
        takes: bool,
    },
    Wait {
        among: Among,
        only_tests: bool,
    },
    Start(Among),
    Cancel,
    FreeRequest,
    Collective(Collective),
    /// Communicator, group, tag, and the new communicator. Only that group takes part.
    CreateGroup,
    NameCommunicator,
    FreeCommunicator,
    /// It moves messages in a way that the ledger does not follow.
    Unfollowed,
}

pub struct Function {
    /// Without the `MPI_` before it.
    pub name: &'static str,
    pub shape: Shape,
}

const fn function(name: &'static str, shape: Shape) -> Function {
    Function { name, shape }
}

const fn collective(communicator: usize, counts: Option<(usize, usize)>, needs_all: bool) -> Collective {
    Collective { communicator, has_root: false, counts, needs_all, form: Form::Blocking, makes: None }
}

const fn rooted(communicator: usize, counts: Option<(usize, usize)>) -> Collective {
    Collective { has_root: true, ..collective(communicator, counts, false) }
}

const fn maker(name: &'static str, position: usize) -> Function {
    function(name, Shape::Collective(Collective { makes: Some(position), ..collective(0, None, true) }))
}

/// Lists the functions, with each of the collectives at the end in its blocking and its immediate form.
macro_rules! functions {
    ([$($other:expr,)*] $($blocking:literal $immediate:literal $collective:expr,)*) => {
        &[$($other,)* $(
            function($blocking, Shape::Collective($collective)),
            function($immediate, Shape::Collective(Collective { form: Form::Immediate, ..$collective })),
        )*]
    };
}

/// The places of `MPI_Send` and `MPI_Recv` among the functions.
pub const SEND: usize = 3;
pub const RECEIVE: usize = 15;
const _: () = assert!(
    matches!(FUNCTIONS[SEND].name.as_bytes(), b"Send") && matches!(FUNCTIONS[RECEIVE].name.as_bytes(), b"Recv")
);

/// The ledger knows a function by its place here.
pub const FUNCTIONS: &[Function] = functions!(
    [
        function("Init", Shape::Init),
        function("Init_thread", Shape::Init),
        function("Finalize", Shape::Finalize),
        function("Send", Shape::Send(Mode::Standard("Ssend"), Form::Blocking)),
        function("Isend", Shape::Send(Mode::Standard("Issend"), Form::Immediate)),
        function("Send_init", Shape::Send(Mode::Standard("Ssend_init"), Form::Persistent)),
        function("Ssend", Shape::Send(Mode::Synchronous, Form::Blocking)),
        function("Issend", Shape::Send(Mode::Synchronous, Form::Immediate)),
        function("Ssend_init", Shape::Send(Mode::Synchronous, Form::Persistent)),
        function("Bsend", Shape::Send(Mode::Unhindered, Form::Blocking)),
        function("Ibsend", Shape::Send(Mode::Unhindered, Form::Immediate)),
        function("Bsend_init", Shape::Send(Mode::Unhindered, Form::Persistent)),
        function("Rsend", Shape::Send(Mode::Unhindered, Form::Blocking)),
        function("Irsend", Shape::Send(Mode::Unhindered, Form::Immediate)),
        function("Rsend_init", Shape::Send(Mode::Unhindered, Form::Persistent)),
        function("Recv", Shape::Receive(Form::Blocking)),
        function("Irecv", Shape::Receive(Form::Immediate)),
        function("Recv_init", Shape::Receive(Form::Persistent)),
        function("Sendrecv", Shape::SendAndReceive(8)),
        function("Sendrecv_replace", Shape::SendAndReceive(5)),
        function("Isendrecv", Shape::Unfollowed),
        function("Isendrecv_replace", Shape::Unfollowed),
        function("Probe", Shape::Probe { only_tests: false, takes: false }),
        function("Iprobe", Shape::Probe { only_tests: true, takes: false }),
        function("Mprobe", Shape::Probe { only_tests: false, takes: true }),
        function("Improbe", Shape::Probe { only_tests: true, takes: true }),
        function("Wait", Shape::Wait { among: Among::One, only_tests: false }),
        function("Waitall", Shape::Wait { among: Among::All, only_tests: false }),
        function("Waitany", Shape::Wait { among: Among::Any, only_tests: false }),
        function("Waitsome", Shape::Wait { among: Among::Some, only_tests: false }),
        function("Test", Shape::Wait { among: Among::One, only_tests: true }),
        function("Testall", Shape::Wait { among: Among::All, only_tests: true }),
        function("Testany", Shape::Wait { among: Among::Any, only_tests: true }),
        function("Testsome", Shape::Wait { among: Among::Some, only_tests: true }),
        function("Start", Shape::Start(Among::One)),
        function("Startall", Shape::Start(Among::All)),
        function("Cancel", Shape::Cancel),
        function("Request_free", Shape::FreeRequest),
        function("Comm_create_group", Shape::CreateGroup),
        function("Comm_set_name", Shape::NameCommunicator),
        function("Comm_free", Shape::FreeCommunicator),
        function("Comm_disconnect", Shape::FreeCommunicator),
        maker("Comm_dup", 1),
        maker("Comm_dup_with_info", 2),
        maker("Comm_create", 2),
        maker("Comm_split", 3),
        maker("Comm_split_type", 4),
        maker("Cart_create", 5),
        maker("Cart_sub", 2),
        maker("Graph_create", 5),
        maker("Dist_graph_create", 8),
        maker("Dist_graph_create_adjacent", 9),
    ]
    "Barrier" "Ibarrier" collective(0, None, true),
    "Bcast" "Ibcast" rooted(4, Some((1, 1))),
    "Reduce" "Ireduce" rooted(6, Some((2, 2))),
    "Gather" "Igather" rooted(7, Some((4, 1))),
    "Scatter" "Iscatter" rooted(7, Some((1, 4))),
    "Gatherv" "Igatherv" rooted(8, None),
    "Scatterv" "Iscatterv" rooted(8, None),
    "Allreduce" "Iallreduce" collective(5, Some((2, 2)), true),
    "Allgather" "Iallgather" collective(6, Some((4, 4)), true),
    "Alltoall" "Ialltoall" collective(6, Some((4, 4)), true),
    "Reduce_scatter_block" "Ireduce_scatter_block" collective(5, Some((2, 2)), true),
    "Reduce_scatter" "Ireduce_scatter" collective(5, None, false),
    "Allgatherv" "Iallgatherv" collective(7, None, false),
    "Alltoallv" "Ialltoallv" collective(8, None, false),
    "Alltoallw" "Ialltoallw" collective(8, None, false),
    "Scan" "Iscan" collective(5, Some((2, 2)), false),
    "Exscan" "Iexscan" collective(5, Some((2, 2)), false),
);
