use super::{Host, assert_blind, names};
use crate::collectors::Survey;
use hangdog_model::Cores;
use proptest::prelude::*;
use std::time::{Duration, SystemTime};

const LOG: &str = "job/generated/watcher/watcher.log";
const LEGEND: &str = "At 0.000s starting\nLegend:\n\tk_ids: kernel IDs per processor\n\n";

/// Core (0,3) is as given. The others are idle, or run dispatch.
fn dump(number: u32, waypoints: &str, operation: u32) -> String {
    let seconds = 2 * number;
    format!(
        "-----\nDump #{number} at {seconds}.100s\n\
         Device 0 worker core(x= 0,y= 3) virtual(x=18,y=21): {waypoints}  rmsg:D1G|BNT h_id:{operation:3} smsg:GGGG\n\
         k_ids:  5|  6|  7|  7|  7\n\
         Device 0 worker core(x= 7,y= 7) virtual(x=25,y=25):  HQW,   W,   W,   W,   W  rmsg:H0G|Bnt h_id:  0 smsg:DDDD\n\
         k_ids:  1|  0|  0|  0|  0\n\
         Device 0 idleth core(x= 0,y= 0) virtual(x=25,y=16):   GW,   X,   X,   X,   X  rmsg:H0D|e h_id:  0\n\
         k_ids:  0\n\
         k_id[  0]: blank\nk_id[  1]: tt_metal/impl/dispatch/kernels/cq_prefetch.cpp\n\
         k_id[  5]: ops/writer.cpp\nk_id[  6]: ops/reader.cpp\nk_id[  7]: ops/compute.cpp\n\
         Device 1 worker core(x= 0,y= 0) virtual(x=18,y=18):   GW,   W,   W,   W,   W  rmsg:D0D|bnt h_id:  3 smsg:DDDD\n\
         k_ids:  0|  0|  0|  0|  0\n\
         k_id[  0]: blank\n\
         Dump #{number} completed at {seconds}.150s\n"
    )
}

fn hung(number: u32) -> String {
    dump(number, "CWFW, NSW,UPAW,   K,   K", 4)
}

fn host_with(log: impl AsRef<[u8]>) -> Host {
    let host = Host::new();
    host.write(LOG, log);
    host.open(10, host.path(LOG));
    host
}

fn read(log: impl AsRef<[u8]>) -> Survey {
    host_with(log).survey(&[10])
}

fn first_chip(log: String) -> Cores {
    read(log).readings.remove(0).cores.unwrap()
}

#[test]
fn a_core_that_stays_put_is_named_with_its_waypoint_and_kernel() {
    let survey = read([LEGEND, &hung(1), &hung(2)].concat());
    assert_eq!((names(&survey), &survey.blind_spots), (vec!["chip 0", "chip 1"], &vec![]));
    let Cores { have_moved: false, stuck } = survey.readings[0].cores.clone().unwrap() else { panic!("it has moved") };
    let stuck = Vec::from_iter(stuck.iter().map(|core| [&core.core, &core.waypoint, &core.kernel]));
    assert_eq!(stuck, [["(0,3)", "NSW (waits for a semaphore)", "reader.cpp"]]);
    assert_eq!(survey.readings[1].cores, Some(Cores::default()));
}

#[test]
fn a_core_at_work_is_not_stuck() {
    let next_operation = first_chip(hung(1) + &dump(2, "CWFW, NSW,UPAW,   K,   K", 5));
    assert_eq!(next_operation, Cores { have_moved: true, stuck: vec![] });
    assert_eq!(first_chip(hung(1) + &dump(2, "CWFW,NRBD,UPAW,   K,   K", 4)), Cores::default());
}

#[test]
fn dispatch_is_neither_stuck_nor_progress() {
    let dispatch_goes_on = hung(2).replace("Bnt h_id:  0", "Bnt h_id:  1");
    assert_eq!(first_chip(hung(1) + &dispatch_goes_on), first_chip(hung(1) + &hung(2)));
}

#[test]
fn other_spellings_of_a_log_read_the_same() {
    let log = hung(1) + &hung(2);
    let torn = dump(3, "   K,   K,   K,   K,   K", 9);
    let long_past = String::from_iter((1..400).map(|number| dump(number, "K", number))) + &hung(400) + &hung(401);
    let variants = [
        log.replace('\n', "\r\n"),
        format!("\u{feff}{}", log.trim_start_matches("-----\n")),
        log.trim_end().to_owned(),
        log.clone() + &torn[..torn.len() / 2],
        log.clone() + &torn[..torn.len() - 4],
        log.replace("\nk_ids:", " k_ids:").replace("virtual", "phys"),
        log.replace("k_id[  0]", &format!("{}k_id[  0]", "\tdebug_ring_buffer=\n".repeat(5000))),
        long_past,
    ];
    for (index, variant) in variants.into_iter().enumerate() {
        assert_eq!(read(variant), read(&log), "variant {index}");
    }
}

#[test]
fn the_dumps_of_an_earlier_run_are_no_evidence() {
    let earlier = [LEGEND, &hung(1), &hung(2)].concat();
    for appended in [LEGEND.to_owned(), LEGEND.to_owned() + &hung(3), hung(1)] {
        let survey = read(earlier.clone() + &appended);
        assert_blind(&survey, "does not end in two whole dumps");
        assert_eq!(survey.readings, []);
    }
    let mut host = host_with(earlier);
    assert_eq!(host.survey(&[11]), Survey::default());
    let log = std::fs::File::options().write(true).open(host.path(LOG)).unwrap();
    log.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    assert_blind(&host.survey(&[10]), "is out of date");
}

#[test]
fn a_log_in_an_unknown_form_is_a_blind_spot() {
    assert_blind(&read((hung(1) + &hung(2)).replace("core(", "tile(")), "shows no cores");
    assert_blind(&read(vec![0xff; 9 << 20]), "two whole dumps");
    assert_blind(&read(""), "two whole dumps");
}

proptest! {
    #[test]
    fn a_damaged_log_gives_readings_or_a_blind_spot(
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, r"([0-9]{1,22}|[\n,|:#.é ]){0,4}"), 1..5)
    ) {
        let mut log = (hung(1) + &hung(2)).into_bytes();
        for (at, length, noise) in damage {
            let at = at.index(log.len());
            log.splice(at..log.len().min(at + length), noise.bytes());
        }
        let survey = read(log);
        prop_assert_ne!(survey.readings.is_empty(), survey.blind_spots.is_empty());
    }
}
