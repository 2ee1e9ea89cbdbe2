//! Has the recorder of MPI's calls loaded into a job.

use crate::protocol::{Job, Spec};
use hangdog_model::OsText;
use hangdog_model::recipe::{Kind, Recipe};
use rustix::fs::StatVfsMountFlags;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

/// A program names its libraries near its beginning.
const MOST_BYTES_OF_A_FILE: u64 = 1 << 20;
const MOST_FILES: usize = 32;

/// Whether the command speaks of MPI, or a file that it names does, or one that such a script names in turn.
pub fn is_expected(job: &Job) -> bool {
    let folder = PathBuf::from(job.folder.as_ref().map(OsText::to_os_string).unwrap_or_default());
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = |word: &OsText| {
        std::env::split_paths(&search_path).map(|it| it.join(word.to_os_string())).find(|it| it.is_file())
    };
    let mut files = Vec::from_iter(job.command.first().and_then(on_path));
    let mut text =
        job.command.iter().map(|word| word.to_os_string().as_bytes().to_vec()).collect::<Vec<_>>().join(&b' ');
    for turn in 0.. {
        if hangdog_runtimes::speaks_of_mpi(&text) {
            return true;
        }
        let script = if text.contains(&0) { &[][..] } else { &text };
        let words = script.split(|letter| letter.is_ascii_whitespace() || b"\"'=;&|()".contains(letter));
        let paths = words
            .filter(|word| word.contains(&b'.') || word.contains(&b'/') || turn == 0)
            .take(MOST_FILES * MOST_FILES);
        for path in paths.map(|word| folder.join(std::ffi::OsStr::from_bytes(word))) {
            // What the kernel makes up as it is read has no size, and may never end.
            if files.len() < MOST_FILES
                && !files.contains(&path)
                && path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
            {
                files.push(path);
            }
        }
        let Some(file) = files.get(turn) else { break };
        text.clear();
        let _ = fs::File::open(file).and_then(|file| file.take(MOST_BYTES_OF_A_FILE).read_to_end(&mut text));
    }
    false
}

fn wants_sync(job: &Job) -> bool {
    let recipe = job.chaos.as_ref().and_then(|order| order.recipe.parse::<Recipe>().ok());
    recipe.is_some_and(|recipe| recipe.has(Kind::Sync))
}

/// A loop runs one command again and again, and its files are read once.
fn is_wanted(spec: &Spec) -> bool {
    type Key = (Vec<OsText>, Option<OsText>);
    static LAST: Mutex<Option<(Key, bool)>> = Mutex::new(None);
    let (key, mut last) =
        ((spec.job.command.clone(), spec.job.folder.clone()), LAST.lock().unwrap_or_else(PoisonError::into_inner));
    last.take_if(|(known, _)| *known != key);
    spec.records_mpi
        .unwrap_or_else(|| wants_sync(&spec.job) || last.get_or_insert_with(|| (key, is_expected(&spec.job))).1)
}

/// Puts the library in a folder that only this user can write to, unless it is there already.
pub fn install(path: &Path) -> Option<()> {
    let folder = path.parent()?;
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder).ok()?;
    let about = fs::symlink_metadata(folder).ok()?;
    let is_own = about.is_dir() && about.uid() == rustix::process::geteuid().as_raw() && about.mode() & 0o022 == 0;
    let can_run = !rustix::fs::statvfs(folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    (is_own && can_run).then_some(())?;
    if fs::read(path).is_ok_and(|bytes| bytes == hangdog_mpi::LIBRARY) {
        return Some(());
    }
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(folder).ok()?;
    file.write_all(hangdog_mpi::LIBRARY).ok()?;
    file.persist(path).ok().map(drop)
}

/// The path of the library, if the job is to have it. The user's cache comes first, since other hosts often share that.
pub fn library_for(spec: &Spec) -> Option<PathBuf> {
    // AddressSanitizer ends a program unless the first library that is loaded has `libasan.so` in its name.
    static NAME: LazyLock<String> = LazyLock::new(|| {
        format!("libhangdog-mpi-{:08x}.before-libasan.so", hangdog_probe::digest(hangdog_mpi::LIBRARY) >> 32)
    });
    (!hangdog_mpi::LIBRARY.is_empty() && is_wanted(spec)).then_some(())?;
    let in_home = || Some(std::env::home_dir()?.join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home).map(|it| it.join("hangdog"));
    let temporary = std::env::temp_dir().join(format!("hangdog-{}", rustix::process::geteuid().as_raw()));
    // `LD_PRELOAD` has no way to quote, and a remote shell reads the path too.
    let is_plain = |letter: &u8| letter.is_ascii_alphanumeric() || b"/._-+@".contains(letter);
    let paths = cache.into_iter().chain([temporary]).map(|folder| folder.join(&*NAME));
    paths
        .filter(|it| it.is_absolute() && it.as_os_str().as_bytes().iter().all(is_plain))
        .find(|it| install(it).is_some())
}

/// The variables that load the library. `given` looks up those that the job would have without them.
pub fn variables(
    library: &Path,
    spec: &Spec,
    given: &dyn Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let mut ours = vec![("LD_PRELOAD", library.as_os_str().to_owned())];
    ours.extend(wants_sync(&spec.job).then(|| (hangdog_mpi::SYNC_VARIABLE, "1".into())));
    let settings = Vec::from_iter(ours.iter().map(|(name, value)| format!("{name}={}", value.display()))).join(" ");
    if let Some(own) = given("LD_PRELOAD").filter(|own| !own.is_empty()) {
        ours[0].1 = [own, library.into()].join(std::ffi::OsStr::new(":"));
    }
    // Over ssh, Open MPI passes on only its own variables. Its daemon can be started with ours.
    for &(name, daemon) in hangdog_runtimes::DAEMON_COMMANDS.iter().filter(|_| !spec.hosts.names.is_empty()) {
        ours.extend(given(name).is_none().then(|| (name, format!("env {settings} {daemon}").into())));
    }
    ours
}
