//! What a Python statement does, going by the names that it calls.
//!
//! Whatever is not recognised here counts as work, so a gap in these lists misses a hang and does not invent one.

use super::outline::{Outline, Statement, calls, calls_in_place, first_argument, names};
use regex::Regex;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

/// Calls that answer differently each time by their nature.
pub const MOVING: &str = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time thread_time \
    clock_gettime now utcnow today localtime gmtime asctime ctime strftime Wtime default_timer next random randint \
    randrange uniform choice urandom times";
/// Calls that only look, pause or tell.
const HARMLESS: &str = "sleep wait sched_yield print debug info warning warn error log flush write format \
    isoformat len any all min max sum abs int float str bool list set sorted round repr isinstance getattr \
    hasattr enumerate zip open close strip split join startswith endswith get items keys values Path exists lexists \
    isfile isdir access stat getsize getmtime listdir glob iterdir read_text read_bytes poll empty full qsize done \
    ready locked acquire release flock lockf trylock query check Test test Testall Iprobe iprobe Get_status kill \
    waitpid active_count active_children getpid get_rank get_lock unpack unpack_from from_bytes item connect \
    connect_ex create_connection socket getLogger gethostname current_thread get_ident basename dirname abspath dumps \
    upper lower suppress exception critical dump_traceback print_stack print_exc total_seconds exit _exit SystemExit";
/// Calls that do work, and leave what they are given as it was.
const ONLY_READS: &str = "dump save touch write_text write_bytes copy deepcopy encode tuple dict post gauge add_scalar";
pub const HANDS_OVER: &str = "put put_nowait send sendall sendto send_bytes notify notify_all set_result submit \
    call_soon_threadsafe Send Isend isend kill task_done unlink rename rmdir mkdir makedirs move";
const RECEIVES: &str = "get get_nowait recv recv_bytes recvfrom accept select poll acquire result join readline";
pub const MUTATES: &str = "append appendleft add extend update insert pop popleft remove discard clear set release";
pub const SUPERVISES: &str = "poll is_alive exitcode returncode waitpid";
pub const STOP_WORDS: [&str; 7] = ["stop", "shutdown", "running", "closed", "killed", "quit", "cancel"];
pub const MEASURES_FILES: &str = "getsize stat listdir scandir glob iterdir";

pub fn is_one_of(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn calls_any(text: &str, list: &str) -> bool {
    calls(text).any(|call| is_one_of(list, call))
}

/// Whether a statement waits for something to arrive, as opposed to waiting for time to pass.
pub fn receives(statement: &Statement) -> bool {
    calls_any(&statement.text, RECEIVES) && !calls_any(&statement.text, "sleep")
}

/// Whether `text` may answer differently each time, though nobody else acts.
pub fn moves_by_itself(outline: &Outline, text: &str) -> bool {
    let moves = |index: usize| calls_any(&outline.statements[index].text, MOVING);
    calls_any(text, MOVING) || outline.reach(outline.used_by(text)).any(moves)
}

/// Whether a call is of a variable, which may hold anything whatever it is named.
fn is_callback(outline: &Outline, index: usize, (before, name): (&str, &str)) -> bool {
    let is_attribute = before.ends_with("self.");
    let binds = |(at, statement): (usize, &Statement)| match (statement.keyword(), statement.assignment()) {
        ("def" | "for", _) => !is_attribute && outline.within(index).any(|around| around == at),
        // As in `print = partial(print, flush=True)`.
        (_, Some((_, value, _))) if !is_attribute && names(value).any(|used| used == name) => false,
        (_, Some((target, ..))) => target.split(',').any(|one| {
            let one = one.split(':').next().unwrap_or_default().trim();
            if is_attribute { one.strip_prefix("self.") == Some(name) } else { one == name }
        }),
        _ => false,
    };
    let is_inherited = is_attribute && !is_harmless_name(name);
    (is_attribute || !before.ends_with('.'))
        && outline.definitions(name).next().is_none()
        && (is_inherited
            || outline.mentions(name).any(|(at, s)| !calls(&s.text).any(|call| call == name) && binds((at, s))))
}

pub fn calls_back(outline: &Outline, index: usize) -> bool {
    let text = &outline.statements[index].text;
    text.contains("](")
        || calls_any(text, "run_pending")
        || calls_in_place(text).any(|call| is_callback(outline, index, call))
}

pub fn is_harmless_name(call: &str) -> bool {
    let is_question = call.starts_with("is_") || call.starts_with("has_");
    let is_error = call.ends_with("Error") || call.ends_with("Exception");
    is_question || is_error || is_one_of(MOVING, call) || is_one_of(HARMLESS, call)
}

/// Leaves aside what the functions of the outline do.
fn looks(outline: &Outline, index: usize, trusts_callbacks: bool) -> bool {
    let statement = &outline.statements[index];
    let is_harmless = |(before, call): (&str, &str)| match is_callback(outline, index, (before, call)) {
        true => trusts_callbacks && !before.ends_with('.'),
        false => {
            let rereads = ["read", "load", "loads"].contains(&call) && has_just_opened(outline, index);
            rereads || is_harmless_name(call) || outline.definitions(call).next().is_some()
        }
    };
    let is_paced = statement.keyword() == "for" && calls_any(&statement.text, "range");
    !is_paced
        && !takes_item(statement)
        && statement.keyword() != "yield"
        && calls_in_place(&statement.text).all(is_harmless)
}

/// Whether `statements` change nothing that outlives them, other than their own variables.
pub fn only_look(outline: &Outline, statements: Range<usize>, trusts_callbacks: bool) -> bool {
    statements.clone().all(|index| looks(outline, index, trusts_callbacks))
        && functions_only_look(outline, statements.flat_map(|index| outline.used_by(&outline.statements[index].text)))
}

/// The same for the bodies of functions, which must keep nothing from call to call.
pub fn functions_only_look(outline: &Outline, bodies: impl IntoIterator<Item = usize>) -> bool {
    outline.reach(bodies).all(|index| {
        let statement = &outline.statements[index];
        let stores = statement.assignment().is_some_and(|(target, ..)| target.contains(['.', '[']));
        !stores && !["global", "nonlocal", "while"].contains(&statement.keyword()) && looks(outline, index, false)
    })
}

/// The statements of the functions that are named among these.
pub fn passed_functions<'a>(outline: &'a Outline, arguments: &'a str) -> impl Iterator<Item = usize> {
    names(arguments).flat_map(|name| outline.definitions(name).flatten())
}

/// Whether a call passes functions, and they all only look at what others do.
pub fn passes_only_looks(outline: &Outline, call: &Statement) -> bool {
    let arguments = call.text.split_once('(').map_or("", |(_, arguments)| arguments);
    let bodies: Vec<usize> = passed_functions(outline, arguments).collect();
    let moves = |index: usize| calls_any(&outline.statements[index].text, MOVING);
    (arguments.contains("lambda") || !bodies.is_empty())
        && calls(arguments).all(|name| is_harmless_name(name) || outline.definitions(name).next().is_some())
        && !(calls_any(arguments, MOVING) || takes_item(call) || outline.reach(bodies.clone()).any(moves))
        && functions_only_look(outline, bodies)
}

/// The variables that a statement's calls may change, for all that is known of them: each one's object and first argument.
pub fn may_change<'a>(outline: &Outline, statement: &'a Statement) -> Vec<&'a str> {
    let is_unknown = |&(_, call): &(&str, &str)| {
        !is_harmless_name(call) && !is_one_of(ONLY_READS, call) && outline.definitions(call).next().is_none()
    };
    let mut changed = Vec::new();
    for (before, call) in calls_in_place(&statement.text).filter(is_unknown) {
        let object = before.strip_suffix('.').and_then(|object| object.rsplit([' ', '=']).next());
        let argument = first_argument(&statement.text, call).filter(|text| !text.contains(['(', '{', '"', '=', ' ']));
        changed.extend(object.into_iter().chain(argument.filter(|_| !is_one_of(MUTATES, call))));
    }
    changed
}

pub fn writes_a_file(statement: &Statement) -> bool {
    let text = &statement.text;
    let opens_with_mode = first_argument(text, "open").is_some_and(|path| text.contains(&format!("open({path},")));
    let writes =
        calls_any(text, "write writelines write_text write_bytes flush touch dump save") || text.contains("file=");
    (writes || opens_with_mode) && !names(text).any(|name| ["stdout", "stderr"].contains(&name))
}

/// How a statement leaves its function other than by returning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    Planned,
    /// With an error, or by ending a child.
    GivingUp,
}

pub fn escape(statement: &Statement) -> Option<Escape> {
    let status = ["exit", "_exit", "SystemExit"].iter().find_map(|name| first_argument(&statement.text, name));
    let is_error = |raised: &str| {
        let class = raised.split('(').next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
        !class.starts_with(char::is_uppercase)
            || ["Error", "Exception", "Time", "Fail"].iter().any(|part| class.contains(part))
    };
    let gives_up = match (statement.keyword(), status) {
        (_, Some(status)) => status.trim().starts_with(|first| matches!(first, '1'..='9' | '-' | '"')),
        ("raise", _) => is_error(statement.operand()),
        ("assert", _) => true,
        _ => calls_any(&statement.text, "terminate kill send_signal fail").then_some(true)?,
    };
    Some(if gives_up { Escape::GivingUp } else { Escape::Planned })
}

/// Whether a statement reads a file afresh, as opposed to reading on in one.
pub fn has_just_opened(outline: &Outline, index: usize) -> bool {
    let is_loop = |at: &usize| outline.statements[*at].keyword() == "while";
    let outermost = outline.within_function(index).find(is_loop).unwrap_or(0);
    outline
        .within_function(index)
        .take_while(|&at| at >= outermost)
        .any(|at| calls_any(&outline.statements[at].text, "open"))
}

/// Whether a statement uses something up: an item of a queue, or a permit that the loop goes on for as long as it gets.
pub fn takes_item(statement: &Statement) -> bool {
    // A dictionary's `get` is given a key.
    static FROM_QUEUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\.get\(\s*(\)|timeout|block|True|False)").expect("a valid pattern"));
    let takes_permits = statement.keyword() == "while"
        && calls_any(&statement.text, "acquire")
        && !statement.operand().starts_with("not ");
    takes_permits
        || FROM_QUEUE.is_match(&statement.text)
        || calls_any(&statement.text, "recv recv_bytes get_nowait pop popleft readline next")
}

/// The largest constant that `text` is made from, following names to where the function or the module sets them.
/// `arguments` gives the values that the function was called with.
pub fn largest_constant(
    outline: &Outline,
    function: Option<usize>,
    text: &str,
    arguments: &dyn Fn(&str) -> Option<f64>,
) -> f64 {
    static PRODUCT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b[0-9][0-9_.e]*(\s*\*\s*[0-9][0-9_.e]*)*").expect("a valid pattern"));
    let product = |found: regex::Match| {
        found.as_str().split('*').flat_map(|factor| factor.trim().replace('_', "").parse::<f64>()).product()
    };
    let (mut pending, mut seen, mut largest) = (vec![text], HashSet::new(), 0.0);
    while let Some(text) = pending.pop() {
        largest = PRODUCT.find_iter(text).map(product).fold(largest, f64::max);
        for name in names(text).filter(|&name| seen.insert(name)) {
            if let Some(given) = arguments(name) {
                largest = given.max(largest);
                continue;
            }
            let in_scope =
                outline.mentions(name).filter(|&(at, _)| [None, function].contains(&outline.function_of(at)));
            let own = in_scope
                .filter_map(|(_, statement)| statement.assignment())
                .filter(|(target, ..)| target.split(',').any(|one| one.trim() == name));
            pending.extend(own.map(|(_, value, _)| value));
        }
    }
    largest
}
