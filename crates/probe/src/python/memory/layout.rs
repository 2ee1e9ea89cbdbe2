//! Where each version of CPython keeps the fields that move between versions, on a 64-bit machine with a GIL.
//!
//! The figures are `offsetof` in that version's own headers. Those that never move stand where they are used.

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u64,
    /// In the interpreter's state, the first thread's state.
    pub first_thread: u64,
    /// In a thread's state, its `pthread_t`.
    pub thread_id: u64,
    /// From a thread's state, the offsets of the pointers that lead to its innermost frame.
    pub innermost_frame: &'static [u64],
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub function: FunctionLayout,
    /// In a generator, its frame: a pointer up to 3.10, and the frame itself from 3.11.
    pub generator_frame: u64,
    /// In a class, the keys that its instances share. From 3.11.
    pub shared_keys: u64,
    /// In a task of asyncio, how far before its coroutine is the flag that says that nobody has read its exception.
    /// No header has this one: it was found by watching a live task change.
    pub unread_flag: u64,
}

#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub caller: u64,
    pub code: u64,
    pub globals: u64,
    pub builtins: u64,
    /// The dictionary of a class body's names, or of those given to `exec`.
    pub names: u64,
    pub instruction: u64,
    /// The variables, and after them the stack of values.
    pub slots: u64,
    /// The byte that tells the interpreter's own frames from Python's. From 3.12.
    pub owner: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    /// The tuples that name a frame's variables, in the order of its slots.
    pub variables: &'static [u64],
    pub stack_size: u64,
    pub first_line: u64,
    pub names: u64,
    pub constants: u64,
    pub file: u64,
    pub name: u64,
    pub line_table: u64,
    /// From 3.11, where its instructions begin.
    pub instructions: u64,
}

#[derive(Clone, Copy)]
pub struct FunctionLayout {
    pub code: u64,
    pub globals: u64,
    /// The defaults of its arguments and of its keywords, its closure, and its attributes.
    pub values: [u64; 4],
}

const V3_8: Layout = Layout {
    minor: 8,
    first_thread: 8,
    thread_id: 176,
    innermost_frame: &[24],
    frame: FrameLayout {
        caller: 24,
        code: 32,
        globals: 48,
        builtins: 40,
        names: 56,
        instruction: 104,
        slots: 360,
        owner: None,
    },
    code: CodeLayout {
        variables: &[72, 88, 80],
        stack_size: 32,
        first_line: 40,
        names: 64,
        constants: 56,
        file: 104,
        name: 112,
        line_table: 120,
        instructions: 0,
    },
    function: FunctionLayout { code: 16, globals: 24, values: [32, 40, 48, 72] },
    generator_frame: 16,
    shared_keys: 0,
    unread_flag: 36,
};

const V3_7: Layout = Layout {
    minor: 7,
    code: CodeLayout {
        variables: &[64, 80, 72],
        stack_size: 28,
        first_line: 36,
        names: 56,
        constants: 48,
        file: 96,
        name: 104,
        line_table: 112,
        instructions: 0,
    },
    ..V3_8
};

const V3_9: Layout = Layout { minor: 9, unread_flag: 68, ..V3_8 };

const V3_10: Layout = Layout {
    minor: 10,
    unread_flag: 68,
    frame: FrameLayout { instruction: 96, slots: 352, ..V3_8.frame },
    function: FunctionLayout { code: 48, globals: 16, values: [56, 64, 72, 88] },
    ..V3_8
};

const V3_11: Layout = Layout {
    minor: 11,
    first_thread: 16,
    thread_id: 152,
    innermost_frame: &[56, 8],
    frame: FrameLayout {
        caller: 48,
        code: 32,
        globals: 8,
        builtins: 16,
        names: 24,
        instruction: 56,
        slots: 72,
        owner: None,
    },
    code: CodeLayout {
        variables: &[96],
        stack_size: 68,
        first_line: 72,
        names: 32,
        constants: 24,
        file: 112,
        name: 120,
        line_table: 136,
        instructions: 184,
    },
    generator_frame: 80,
    shared_keys: 872,
    unread_flag: 44,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    thread_id: 136,
    innermost_frame: &[56, 0],
    frame: FrameLayout { caller: 8, code: 0, globals: 24, builtins: 32, names: 40, owner: Some(70), ..V3_11.frame },
    code: CodeLayout { stack_size: 64, first_line: 68, instructions: 192, ..V3_11.code },
    generator_frame: 72,
    shared_keys: 880,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    first_thread: 7344,
    thread_id: 152,
    innermost_frame: &[72],
    code: CodeLayout { instructions: 200, ..V3_12.code },
    unread_flag: 20,
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { slots: 80, owner: Some(74), ..V3_13.frame },
    code: CodeLayout { instructions: 208, ..V3_13.code },
    unread_flag: 18,
    ..V3_13
};

const V3_15: Layout = Layout { minor: 15, first_thread: 7336, thread_id: 176, shared_keys: 888, ..V3_14 };

impl Layout {
    pub fn of(major: u64, minor: u64) -> Option<&'static Layout> {
        const ALL: &[Layout] = &[V3_7, V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, V3_15];
        ALL.iter().find(|layout| (major, minor) == (3, layout.minor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_mpi::python::Offsets;

    #[test]
    fn the_recorder_of_mpi_has_the_same_offsets() {
        let ours = |&Layout { innermost_frame, frame, code, .. }: &Layout| {
            assert_eq!(code.name, code.file + 8);
            let (file, instructions) = (code.file, code.instructions);
            Offsets { innermost_frame, code: frame.code, instruction: frame.instruction, file, instructions }
        };
        (0..30).for_each(|minor| assert_eq!(Layout::of(3, minor).map(ours), Offsets::of(minor)));
    }
}
