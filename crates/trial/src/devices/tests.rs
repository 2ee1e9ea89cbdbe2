//! The child's life, with this test program in the place of hangdog, a made-up `/proc`, and an NVML that can block.

use super::tender::Settings;
use super::{Devices, Inner, SHORTEST_GAP};
use crate::sweep;
use hangdog_model::Pid;
use hangdog_probe::collectors::Roots;
use hangdog_sys::proc;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Above the kernel's limit, so that no real process has it.
const RANK: Pid = 5_000_000;
const AMPLE_SECONDS: f64 = 60.0;

/// One GPU. Each process that starts it adds its pid to the file `pids`. It is stuck while there is a file `stuck`.
const NVML: &str = r#"
#include <stdio.h>
#include <unistd.h>
int nvmlInit_v2(void) {
    FILE *pids = fopen(FOLDER "/pids", "a");
    fprintf(pids, "%d\n", getpid());
    puts("A library may print.");
    return fflush(NULL);
}
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) { return *gpu = stdin, 0; }
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned *used) {
    if (access(FOLDER "/stuck", F_OK) == 0) for (;;) pause();
    return used[0] = 100, used[1] = 0;
}
"#;

#[test]
#[ignore = "no test, but where the other tests' children start"]
fn child() {
    if std::env::args_os().next().is_some_and(|name| name == hangdog_sys::helper::Role::DeviceReader.process_name()) {
        super::serve().unwrap();
    }
}

struct Host(tempfile::TempDir);

impl Host {
    fn new() -> Host {
        let host = Host(tempfile::tempdir().unwrap());
        fs::write(host.path("nvml.c"), NVML).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o", "nvml.so", "nvml.c"]).current_dir(&host.0);
        assert!(compiler.arg(format!("-DFOLDER={:?}", host.0.path())).status().unwrap().success());
        fs::create_dir_all(host.path(&format!("{RANK}/fd"))).unwrap();
        std::os::unix::fs::symlink("/dev/nvidia0", host.path(&format!("{RANK}/fd/3"))).unwrap();
        host
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn devices(&self, patience_seconds: f64) -> Devices {
        let settings = Settings {
            roots: Roots { sys: self.path("sys"), proc: self.path(""), nvml: self.path("nvml.so") },
            arguments: ["--ignored", "--exact", "devices::tests::child"].map(Into::into).into(),
            patience: Duration::from_secs_f64(patience_seconds),
        };
        Devices(Arc::new(Inner { settings, ..Inner::default() }))
    }

    fn children(&self) -> Vec<Pid> {
        fs::read_to_string(self.path("pids")).unwrap_or_default().lines().map(|pid| pid.parse().unwrap()).collect()
    }
}

#[track_caller]
fn wait_until(mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed().as_secs_f64() < AMPLE_SECONDS);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn one_child_serves_every_trial_and_is_no_part_of_the_job() {
    let host = Host::new();
    let devices = host.devices(AMPLE_SECONDS);
    for _ in 0..2 {
        devices.begin_trial();
        assert_eq!(devices.used(), []);
        wait_until(|| {
            devices.notice(&[RANK]);
            !devices.used().is_empty()
        });
        assert_eq!(devices.read(&[RANK], AMPLE_SECONDS).readings[0].busy_percent, Some(100));
        assert_eq!(Vec::from_iter(devices.used().into_iter().map(|device| device.name)), ["GPU 0"]);
    }
    let [child] = host.children()[..] else { panic!("{:?}", host.children()) };
    assert!(!sweep::job_tree().iter().any(|&(pid, _)| pid == child));
    assert!(!sweep::reap(|_, _| {}), "this thread seems to have children");
    drop(devices);
    wait_until(|| proc::stat(child).is_none());
}

#[test]
fn a_job_without_a_device_gets_no_child_and_no_blind_spot() {
    let host = Host::new();
    let devices = host.devices(AMPLE_SECONDS);
    for seconds in [0.0, AMPLE_SECONDS] {
        assert_eq!(devices.read(&[RANK + 1], seconds), super::Survey::default());
        assert_eq!(devices.launches(&[RANK + 1], seconds), super::Survey::default());
    }
    assert!(host.children().is_empty());
}

#[test]
fn a_call_that_blocks_for_ever_costs_one_reading() {
    let host = Host::new();
    let devices = host.devices(0.0);
    assert_eq!(devices.read(&[RANK], AMPLE_SECONDS).readings.len(), 1);
    fs::write(host.path("stuck"), "").unwrap();
    let survey = devices.read(&[RANK], 1.0);
    assert!(survey.readings.is_empty() && survey.blind_spots[0].contains("a driver may be stuck"), "{survey:?}");
    wait_until(|| proc::stat(host.children()[0]).is_none());
    fs::remove_file(host.path("stuck")).unwrap();
    assert_eq!(devices.read(&[RANK], AMPLE_SECONDS).readings.len(), 1);
    assert_eq!((host.children().len(), devices.used().len()), (2, 1));
}

#[test]
fn a_stuck_child_holds_up_neither_ras_nor_the_end() {
    let host = Host::new();
    fs::write(host.path("stuck"), "").unwrap();
    let devices = host.devices(10.0 * AMPLE_SECONDS);
    wait_until(|| {
        devices.notice(&[RANK]);
        !host.children().is_empty()
    });
    assert_eq!(devices.launches(&[RANK], AMPLE_SECONDS), super::Survey::default());
    devices.close();
    wait_until(|| proc::stat(host.children()[0]).is_none());
}

#[test]
fn a_child_that_dies_is_replaced() {
    let host = Host::new();
    let devices = host.devices(AMPLE_SECONDS);
    devices.read(&[RANK], AMPLE_SECONDS);
    let child = host.children()[0];
    sweep::signal_all(&[(child, sweep::own_pid())], &[rustix::process::Signal::KILL]);
    wait_until(|| !proc::is_alive(child));
    assert_eq!(devices.read(&[RANK], AMPLE_SECONDS).readings.len(), 1);
}

#[test]
fn notices_grow_rarer_as_a_trial_ages() {
    let gap_at = |seconds| {
        let began = Instant::now() - Duration::from_secs(seconds);
        let mut trial = super::TrialState { began, ..Default::default() };
        trial.put_off_notice();
        trial.next_notice - Instant::now()
    };
    assert!(gap_at(0) <= SHORTEST_GAP);
    assert!((20..=30).contains(&gap_at(200).as_secs()));
}
