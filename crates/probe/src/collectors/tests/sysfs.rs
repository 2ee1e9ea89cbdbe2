use super::{Host, assert_blind, names};
use crate::collectors::counters::{Ledger, Traffic};
use crate::collectors::{amd::Metrics, tenstorrent::LONGEST_BEAT};
use hangdog_model::DeviceReading;
use proptest::prelude::*;
use std::time::{Duration, Instant};

const AMD: &str = "sys/class/drm/renderD129/device";
const KFD: &str = "sys/class/kfd/kfd";
const PORT: &str = "sys/class/infiniband/mlx5_1/ports/1";
const CARD: &str = "sys/class/tenstorrent/tenstorrent!2";

/// A `gpu_metrics` of format 1, in which only these fields are filled in.
fn metrics(content: u8, size: u16, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut table = [&size.to_le_bytes()[..], &[1, content]].concat();
    table.resize(size.into(), 0xff);
    for (at, bytes) in fields {
        table[*at..at + bytes.len()].copy_from_slice(bytes);
    }
    table
}

/// Process 10 has both GPUs open, and a queue on the second.
fn add_amd(host: &Host) {
    host.write_all(
        &format!("{KFD}/topology/nodes"),
        &[
            ("0/gpu_id", "0"),
            ("0/properties", "cpu_cores_count 64\ndrm_render_minor 0"),
            ("2/gpu_id", "4100"),
            ("2/properties", "simd_count 1216\ndrm_render_minor 128"),
            ("10/gpu_id", "4200"),
            ("10/properties", "simd_count 1216\ndrm_render_minor 129"),
        ],
    );
    host.write(&format!("{KFD}/proc/10/queues/0/gpuid"), "4200");
    host.write_all(
        AMD,
        &[
            ("gpu_busy_percent", "100"),
            ("mem_busy_percent", "0"),
            ("unique_id", "5a1e"),
            ("vbios_version", "113-M3000100-102"),
            ("hwmon/hwmon4/power1_input", "212000000"),
            ("hwmon/hwmon4/freq1_input", "2100000000"),
            ("ras/umc_err_count", "ue: 1\nce: 40\nde: 0"),
        ],
    );
    host.write(&format!("{AMD}/gpu_metrics"), metrics(5, 328, &[(14, &[7, 0]), (144, &9u64.to_le_bytes())]));
    for node in ["/dev/kfd", "/dev/dri/renderD128", "/dev/dri/renderD129"] {
        host.open(10, node);
    }
}

fn add_adapter(host: &Host) {
    host.write_all("sys/class/infiniband_verbs", &[("uverbs0/ibdev", "mlx5_0"), ("uverbs1/ibdev", "mlx5_1")]);
    host.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    host.write_all("sys/class/infiniband/mlx5_1", &[("fw_ver", "28.39.1002"), ("ports/2/state", "1: DOWN")]);
    host.write_all(
        PORT,
        &[
            ("state", "4: ACTIVE"),
            ("counters/port_xmit_data", "1000"),
            ("counters/port_rcv_data", "2000"),
            ("counters/link_downed", "3"),
            ("counters/symbol_error", "N/A (no PMA)"),
            ("hw_counters/local_ack_timeout_err", "50"),
            ("../2/counters/port_xmit_data", "0"),
            ("../2/counters/port_rcv_data", "0"),
        ],
    );
    host.open(10, "/dev/infiniband/uverbs1");
}

fn add_card(host: &Host) {
    host.write_all(
        CARD,
        &[
            ("tt_aiclk", "1000"),
            ("tt_heartbeat", "5470"),
            ("tt_serial", "0100014511708037"),
            ("tt_card_type", "n300"),
            ("tt_fw_bundle_ver", "18.10.0.0"),
            ("device/hwmon/hwmon2/power1_input", "38000000"),
        ],
    );
    host.write_all(".", &[("sys/module/tenstorrent/version", "2.4.1"), ("proc/driver/tenstorrent/2/pids", "10\n10")]);
    host.open(10, "/dev/tenstorrent/2");
}

fn add_all(host: &Host) {
    add_amd(host);
    add_adapter(host);
    add_card(host);
}

fn host_with(add: fn(&Host)) -> Host {
    let host = Host::new();
    add(&host);
    host
}

#[test]
fn an_amd_gpu_is_the_one_with_the_jobs_queue() {
    let mut host = host_with(add_amd);
    // Opening either would block, for want of a writer.
    for file in ["pcie_bw", "xgmi_error"] {
        rustix::fs::mkfifoat(rustix::fs::CWD, host.path(&format!("{AMD}/{file}")), rustix::fs::Mode::RWXU).unwrap();
    }
    let survey = host.survey(&[10]);
    assert_eq!((names(&survey), &survey.blind_spots), (vec!["AMD GPU 1"], &vec![]));
    let gpu = &survey.readings[0];
    assert_eq!((gpu.busy_percent, gpu.memory_percent, gpu.power_watts), (Some(100), Some(0), Some(212)));
    assert_eq!((gpu.device.clock_mhz, gpu.link_bytes_per_second, gpu.is_shared), (Some(2100), Some(0), false));
    assert!(gpu.faults.is_empty());

    host.write(&format!("{KFD}/proc/77/queues/0/gpuid"), "4200");
    host.write(&format!("{AMD}/ras/umc_err_count"), "ue: 2\nce: 43\n");
    std::fs::remove_file(host.path(&format!("{AMD}/mem_busy_percent"))).unwrap();
    let gpu = host.notice(&[10]).readings.remove(0);
    assert_eq!((gpu.is_shared, gpu.memory_percent), (true, Some(7)));
    assert_eq!([gpu.faults, gpu.warnings], [["an uncorrected memory error"], ["a corrected memory error, 3 times"]]);
}

#[test]
fn in_a_container_an_amd_gpu_is_known_by_its_render_node() {
    let mut host = host_with(add_amd);
    std::fs::rename(host.path(&format!("{KFD}/proc/10")), host.path(&format!("{KFD}/proc/70010"))).unwrap();
    let survey = host.notice(&[10]);
    assert_eq!((names(&survey), survey.readings[0].is_shared), (vec!["AMD GPU 1"], true));
}

#[test]
fn gpu_metrics_is_read_by_its_revision() {
    let kib = 3u64.to_le_bytes();
    for (content, size, at) in [(4, 288, 104), (5, 328, 144), (6, 1664, 128), (7, 2208, 136), (8, 3360, 136)] {
        let table = metrics(content, size, &[(at - 8, &kib), (at, &kib), (at + 120, &kib), (at + 128, &kib)]);
        assert_eq!(Metrics::parse(&table), Some(Metrics { xgmi_bytes: Some(6 << 10), ..Metrics::default() }));
        assert_eq!(Metrics::parse(&table[..200]), None);
    }
    let hot = Metrics::parse(&metrics(3, 120, &[(112, &(1u64 << 36 | 1).to_le_bytes())])).unwrap();
    assert_eq!(hot.throttling, ["power cap", "heat"]);
    assert_eq!(Metrics::parse(&metrics(3, 120, &[])), Some(Metrics::default()));
    assert_eq!(Metrics::parse(&metrics(9, 400, &[(14, &[7, 0])])), Some(Metrics::default()));
}

#[test]
fn an_adapters_errors_are_those_of_this_trial() {
    let mut host = host_with(add_adapter);
    let survey = host.notice(&[10]);
    assert_eq!((names(&survey), &survey.blind_spots), (vec!["mlx5_1"], &vec![]));
    let adapter = &survey.readings[0];
    assert!(adapter.device.is_adapter && adapter.is_shared && adapter.faults.is_empty());

    let changes = [("state", "1: DOWN"), ("counters/link_downed", "4"), ("hw_counters/local_ack_timeout_err", "57")];
    host.write_all(PORT, &changes);
    let adapter = host.notice(&[10]).readings.remove(0);
    assert_eq!(adapter.faults, ["port 1 lost its link (link_downed)", "port 1 is down"]);
    assert_eq!(adapter.warnings, ["port 1 missed an acknowledgement (local_ack_timeout_err), 7 times"]);

    host.collectors.begin_trial();
    assert!(host.notice(&[10]).readings[0].faults.is_empty());
    // Somebody resets the counter, and the link is lost once more.
    for total in ["0", "1"] {
        host.write(&format!("{PORT}/counters/link_downed"), total);
        assert_eq!(host.notice(&[10]).readings[0].faults.len().to_string(), total);
    }
}

#[test]
fn an_adapters_traffic_is_counted_in_words_of_four_bytes() {
    let mut host = host_with(add_adapter);
    assert_eq!(host.survey(&[10]).readings[0].link_bytes_per_second, Some(0));
    let traffic = |words| {
        host.write(&format!("{PORT}/counters/port_rcv_data"), words);
        host.collectors.all.iter().find_map(|collector| collector.traffic(1).link)
    };
    assert_eq!([traffic("2000"), traffic("2500"), traffic("many")], [Some(12000), Some(14000), None]);
}

#[test]
fn a_rate_takes_a_recent_reading_and_a_total_that_has_not_fallen() {
    let (mut ledger, mut reading, start) = (Ledger::default(), DeviceReading::default(), Instant::now());
    let mut add = |milliseconds, link, host| {
        let at = start + Duration::from_millis(milliseconds);
        let is_done = ledger.add_rates(at, Traffic { link: Some(link), host: Some(host) }, &mut reading);
        is_done.then_some((reading.link_bytes_per_second, reading.host_bytes_per_second))
    };
    assert_eq!(add(0, 100, 100), None);
    assert_eq!(add(2000, 700, 50), Some((Some(300), None)));
    assert_eq!(add(2001, 700, 50), None);
    assert_eq!(add(12000, 900, 50), None);
}

#[test]
fn a_tenstorrent_card_has_an_identity_and_a_heartbeat() {
    let (mut host, began) = (host_with(add_card), Instant::now());
    let survey = host.survey(&[10]);
    assert_eq!((names(&survey), &survey.blind_spots), (vec!["Tenstorrent 2"], &vec![]));
    let card = &survey.readings[0];
    let identity = [&card.device.id, &card.device.driver, &card.device.firmware].map(|it| it.as_deref().unwrap());
    assert_eq!((identity, card.device.clock_mhz), (["0100014511708037", "2.4.1", "18.10.0.0"], Some(1000)));
    assert_eq!((card.power_watts, card.busy_percent, card.is_shared), (Some(38), None, false));

    while host.notice(&[10]).readings[0].faults != ["its firmware's heartbeat has stopped"] {
        assert!(began.elapsed() < 30 * LONGEST_BEAT);
        std::thread::sleep(LONGEST_BEAT / 20);
    }
    assert!(began.elapsed() >= LONGEST_BEAT);
    host.write(&format!("{CARD}/tt_heartbeat"), "5471");
    host.write("proc/driver/tenstorrent/2/pids", "10\n77\n");
    let card = host.notice(&[10]).readings.remove(0);
    assert!(card.faults.is_empty() && card.is_shared);

    host.write(&format!("{CARD}/tt_aiclk"), "4294967295");
    let card = host.notice(&[10]).readings.remove(0);
    assert_eq!((card.faults, card.device.clock_mhz), (vec!["the card does not answer over PCIe".to_owned()], None));
}

#[test]
fn a_malformed_file_is_a_blind_spot_and_no_figure() {
    for nonsense in ["", "-1", "12 34", "1e99", "99999999999999999999999", "\u{0}\u{ff}"] {
        let spoilt = |add, file: String| {
            let mut host = host_with(add);
            host.write(&file, nonsense);
            let mut survey = host.survey(&[10]);
            assert_blind(&survey, file.rsplit('/').next().unwrap());
            survey.readings.remove(0)
        };
        assert_eq!(spoilt(add_amd, format!("{AMD}/gpu_busy_percent")).busy_percent, None);
        assert_eq!(spoilt(add_adapter, format!("{PORT}/counters/port_xmit_data")).link_bytes_per_second, None);
        assert_eq!(spoilt(add_card, format!("{CARD}/tt_aiclk")).device.clock_mhz, None);
    }
}

#[test]
fn a_host_says_which_sources_it_has() {
    let mut host = host_with(add_all);
    host.write("proc/driver/nvidia/version", "");
    let found = Vec::from_iter(host.collectors.sources().into_iter().map(|source| source.devices.ok()));
    assert_eq!(found, [None, Some(1), Some(1), Some(1)]);
}

fn files_below(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let paths = crate::collectors::files::names_in(folder).into_iter().map(|name| folder.join(name));
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

proptest! {
    #[test]
    fn any_gpu_metrics_can_be_read(content in 0..10u8, size in 0..400u16, rest in prop::collection::vec(any::<u8>(), 0..400)) {
        let table = [&size.to_le_bytes()[..], &[1, content], &rest].concat();
        prop_assert!(Metrics::parse(&table).is_none_or(|metrics| metrics.memory_percent <= Some(100)));
    }

    #[test]
    fn any_content_of_any_file_can_be_read(
        changes in prop::collection::vec((any::<prop::sample::Index>(), r"([0-9]{1,21}|ue: |ce: |[\n:/. é-]|\PC){0,4}"), 1..6)
    ) {
        let mut host = host_with(add_all);
        let files = files_below(&host.roots.sys);
        for (which, content) in changes {
            std::fs::write(which.get(&files), content).unwrap();
        }
        for reading in host.notice(&[10]).readings {
            prop_assert!(reading.busy_percent.max(reading.memory_percent) <= Some(100));
            prop_assert!(reading.warnings.is_empty() && reading.users == [10]);
        }
    }
}
