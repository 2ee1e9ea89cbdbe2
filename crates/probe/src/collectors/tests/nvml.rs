use super::{Host, assert_blind, names};
use std::process::Command;

/// Processes 10 and 11 have both GPUs open, as CUDA has, and each works on one.
fn host(options: &[&str]) -> Host {
    let host = Host::new();
    host.write("nvml.c", include_str!("nvml.c"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(&host.roots.nvml).arg(host.path("nvml.c")).args(options);
    assert!(compiler.arg(format!("-DFOLDER={:?}", host.path("gpus"))).status().unwrap().success());
    for (pid, minor) in [(10, 0), (10, 1), (11, 0), (11, 1)] {
        host.open(pid, format!("/dev/nvidia{minor}"));
    }
    host.write_all("gpus", &[("pids0", "10"), ("use0", "100 0"), ("pids1", "11"), ("use1", "90 55")]);
    host
}

#[test]
fn each_gpu_is_read_with_the_process_that_works_on_it() {
    let mut host = host(&[]);
    host.write_all("gpus", &[("reasons0", "1"), ("reasons1", "68"), ("link0", "0"), ("link1", "500")]);
    let survey = host.survey(&[10, 11]);
    assert_eq!((names(&survey), &survey.blind_spots), (vec!["GPU 1", "GPU 0"], &vec![]));
    let (working, waiting) = (&survey.readings[0], &survey.readings[1]);
    assert_eq!((&waiting.users, waiting.is_shared, waiting.power_watts), (&vec![10], false, Some(120)));
    assert_eq!((waiting.busy_percent, waiting.memory_percent), (Some(100), Some(0)));
    assert_eq!((waiting.link_bytes_per_second, waiting.host_bytes_per_second), (Some(0), None));
    assert!(waiting.throttling.is_empty());
    assert_eq!(working.throttling, ["power cap", "heat"]);
    assert!((300_000_000..3_000_000_000).contains(&working.link_bytes_per_second.unwrap()));
    let device = &working.device;
    let identity = [&device.id, &device.model, &device.driver, &device.firmware].map(|it| it.as_deref().unwrap());
    assert_eq!((identity, device.clock_mhz), (["GPU-1", "Test GPU", "570.1", "96.00"], Some(1980)));
    assert_eq!(names(&host.survey(&[10])), ["GPU 0"]);
    assert_eq!(host.collectors.sources()[0].devices, Ok(2));
}

#[test]
fn a_strangers_work_is_taken_out_or_else_admitted() {
    let mut host = host(&[]);
    let strangers = String::from_iter((1000..1200).map(|pid| format!("{pid} ")));
    host.write_all("gpus", &[("pids0", &format!("{strangers} 10")), ("use0", "100 60"), ("link0", "500")]);
    let mut figures = |samples| {
        host.write("gpus/samples0", samples);
        let reading = host.survey(&[10]).readings.remove(0);
        assert_eq!(reading.link_bytes_per_second, None);
        (reading.is_shared, reading.busy_percent.unwrap(), reading.memory_percent.unwrap())
    };
    assert_eq!(figures("1000 70 60  10 30 0"), (false, 30, 0));
    assert_eq!(figures("1000 100 60"), (false, 0, 0));
    assert_eq!(figures(""), (true, 100, 60));
    assert_eq!(figures("-3"), (true, 100, 60));
}

#[test]
fn open_nodes_stand_in_for_the_pids_of_another_namespace() {
    let in_namespace = |name: &str| {
        let mut host = host(&[]);
        std::os::unix::fs::symlink(name, host.path("proc/self/ns/pid")).unwrap();
        host.write_all("gpus", &[("pids0", "70010"), ("pids1", "")]);
        host.survey(&[10, 11])
    };
    let contained = in_namespace("pid:[4026532999]");
    assert_eq!(names(&contained), ["GPU 0"]);
    assert_eq!((&contained.readings[0].users, contained.readings[0].is_shared), (&vec![10, 11], true));
    assert_eq!(in_namespace("pid:[4026531836]").readings, []);
}

#[test]
fn xids_belong_to_the_trial_that_they_came_in() {
    let mut host = host(&[]);
    assert!(host.notice(&[10]).readings[0].faults.is_empty());
    host.write("gpus/xids0", "63 31 31 999");
    for _ in 0..2 {
        let reading = host.survey(&[10]).readings.remove(0);
        assert_eq!(reading.faults, ["Xid 31: a kernel used a bad address, 2 times"]);
        assert_eq!(reading.warnings, ["Xid 63: bad memory was marked for replacement", "Xid 999"]);
    }
    host.write("gpus/xids0", "63 31 31 999 43");
    host.collectors.begin_trial();
    let reading = host.survey(&[10]).readings.remove(0);
    assert_eq!((reading.faults, reading.warnings), (vec![], vec![]));
}

#[test]
fn a_kernels_fault_on_a_gpu_with_strangers_is_only_a_warning() {
    let mut host = host(&[]);
    host.write_all("gpus", &[("pids0", "10 77"), ("samples0", "10 100 0")]);
    host.notice(&[10]);
    host.write("gpus/xids0", "31");
    let reading = host.survey(&[10]).readings.remove(0);
    assert_eq!((reading.faults.len(), reading.warnings.len()), (0, 1));
}

#[test]
fn a_lost_gpu_keeps_its_users_and_has_no_figures() {
    let mut host = host(&[]);
    host.notice(&[10, 11]);
    host.write_all("gpus", &[("pids1", "-15"), ("use1", "-15"), ("xids1", "79")]);
    let lost = host.survey(&[10, 11]).readings.remove(0);
    assert_eq!(lost.faults, ["Xid 79: fallen off the bus", "the GPU is lost"]);
    assert_eq!((lost.users, lost.busy_percent), (vec![11], None));
}

#[test]
fn a_library_that_lacks_most_functions_gives_blind_spots_and_no_figures() {
    let survey = host(&["-DBARE"]).survey(&[10]);
    assert_eq!(names(&survey), ["GPU 1", "GPU 0"]);
    assert!(survey.readings.iter().all(|it| it.is_shared && it.busy_percent.is_none() && it.device.id.is_none()));
    assert!(survey.blind_spots[0].contains("the use of GPU 1 is unseen: the library lacks the function"));
    assert!(survey.blind_spots[2].starts_with("GPU errors (Xids) could not be watched for"));
}

#[test]
fn a_failure_to_start_is_said_and_is_tried_again_in_the_next_trial() {
    let mut host = host(&[]);
    host.write("gpus/init0", "-18");
    assert_blind(&host.survey(&[10]), "the library and the driver differ in version");
    host.write("gpus/init0", "0");
    host.write("gpus/use0", "4000 0");
    host.collectors.begin_trial();
    let survey = host.survey(&[10]);
    assert_blind(&survey, "more than 100%");
    assert_eq!(survey.readings[0].busy_percent, None);
}
