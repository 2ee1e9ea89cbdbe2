//! Two commands that find each other over loopback, and whoever else gets in between.

use super::{LENIENT, end, start, verified};
use crate::stress::{assert_mentions, free_address};
use crate::support::{Finished, Scratch, wait_for};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const TOKEN: &str = "correct-horse-battery";

/// Passes connections on to `target` and keeps all that they carry. It flips a bit in the byte at `flip` of what
/// rank 1 sends, which only the data connection reaches.
fn relay(target: SocketAddr, flip: usize) -> (SocketAddr, Arc<Mutex<Vec<u8>>>) {
    // Not on the target's address, where it could be given the port that rank 0 has yet to take.
    let (listener, carried) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, log) = (listener.local_addr().unwrap(), carried.clone());
    let pass_on = move |from: &TcpStream, to: &TcpStream, flip: usize| {
        let (mut from, mut to, log) = (from.try_clone().unwrap(), to.try_clone().unwrap(), log.clone());
        std::thread::spawn(move || {
            let (mut buffer, mut passed) = (vec![0; 1 << 16], 0);
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if (passed..passed + count).contains(&flip) {
                    buffer[flip - passed] ^= 4;
                }
                passed += count;
                log.lock().unwrap().extend(&buffer[..count]);
                let _ = to.write_all(&buffer[..count]);
            }
            to.shutdown(Shutdown::Write)
        });
    };
    std::thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            if let Ok(callee) = TcpStream::connect(target) {
                [&caller, &callee].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                pass_on(&caller, &callee, flip);
                pass_on(&callee, &caller, usize::MAX);
            }
        }
    });
    (address, carried)
}

#[test]
fn rank_1_may_start_first_and_both_print_the_same_rows() {
    let (scratch, address) = (Scratch::new(), free_address(90));
    let mut second = start(end(&scratch, 1, address, LENIENT));
    second.stderr.as_mut().unwrap().read_exact(&mut [0; "hangdog: rank 1 is waiting".len()]).unwrap();
    let first = start(end(&scratch, 0, address, &format!("{LENIENT} --seed 5")));
    let [first, second] = [first, second].map(|end| Finished::of(end).exits(0).json());
    assert_eq!((verified(&first), &first["cases"], &second["seed"]), (32, &second["cases"], &"5".into()));
}

#[test]
fn ends_that_differ_both_say_how() {
    let (scratch, address) = (Scratch::new(), free_address(91));
    let first = start(end(&scratch, 0, address, "--hidden 4096"));
    wait_for("rank 0", || TcpStream::connect(address).ok());
    for end in [start(end(&scratch, 1, address, "--transport rdma --bulk-rows 1,2")), first] {
        Finished::of(end)
            .exits(2)
            .says("--hidden is 4096 at rank 0 and 5120 at rank 1")
            .says("--transport is tcp at rank 0 and rdma at rank 1")
            .says("--bulk-rows is 30 at rank 0 and 1,2 at rank 1");
    }
}

#[test]
fn a_peer_that_never_comes_is_an_error() {
    let (scratch, address) = (Scratch::new(), free_address(92));
    Finished::of(start(end(&scratch, 0, address, "--wait 50ms"))).exits(2).says("rank 1 did not join within 50 ms");
    Finished::of(start(end(&scratch, 1, address, "--timeout 50ms"))).exits(2).says("cannot reach rank 0");
}

#[test]
fn strangers_neither_join_nor_end_the_test_and_the_token_is_neither_sent_nor_recorded() {
    let (scratch, address) = (Scratch::new(), free_address(93));
    let (relayed, carried) = relay(address, usize::MAX);
    let with =
        |rank, address, token| end(&scratch, rank, address, LENIENT).env("HANGDOG_TOKEN", token).spawn().unwrap();
    let first = with(0, address, TOKEN);
    let endless = [&b"hdg1"[..], &[255; 4], &[0; 8], &[255; 4], &[0; 44]].concat();
    let _strangers = [&b""[..], b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", &endless].map(|greeting| {
        let mut stranger = wait_for("rank 0", || TcpStream::connect(address).ok());
        stranger.write_all(greeting).unwrap();
        stranger
    });
    Finished::of(with(1, relayed, "another")).exits(2).says("HANGDOG_TOKEN is not the same");
    Finished::of(with(1, relayed, "")).exits(2).says("HANGDOG_TOKEN is set there and not here");
    let second = Finished::of(with(1, relayed, TOKEN)).exits(0);
    let first = Finished::of(first).exits(0).says("was refused for its HANGDOG_TOKEN");
    let wire = String::from_utf8_lossy(&carried.lock().unwrap()).into_owned();
    for text in [wire, first.stdout, second.stdout, scratch.read(".hangdog/latest/events.jsonl")] {
        assert!(text.contains("rank") && !text.contains(TOKEN));
    }
}

#[test]
fn a_bit_that_the_path_flips_is_explained_at_both_ends() {
    let (scratch, address) = (Scratch::new(), free_address(94));
    let (relayed, _) = relay(address, 1_000_000);
    for end in [(0, address), (1, relayed)].map(|(rank, address)| start(end(&scratch, rank, address, LENIENT))) {
        let report = Finished::of(end).exits(1).json();
        let (finding, mismatch) = (&report["findings"][0], &report["findings"][0]["mismatch"]);
        let found = ["kind", "epoch", "rank", "source_rank"].map(|name| mismatch[name].to_string());
        assert_eq!(found, ["\"flipped\"", "8", "0", "1"], "{finding:#}");
        assert_mentions(&finding["summary"], "has 1 bit flipped (phase 1, bulk layer 1, sequence 8)");
    }
}
