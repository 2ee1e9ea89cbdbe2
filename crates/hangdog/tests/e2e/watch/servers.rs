//! `watch --service`, on an asyncio front end with gloo workers. `benches/service.py` does the same for ten minutes.

use super::Watched;
use crate::support::{TORCHRUN, signal};
use rustix::process::Signal;
use std::io::{Read, Write};
use std::net::TcpStream;

fn send(watched: &Watched, line: &str) -> TcpStream {
    let mut client = TcpStream::connect(("127.0.0.1", watched.number("port") as u16)).unwrap();
    client.write_all(line.as_bytes()).unwrap();
    client
}

fn await_answer(client: &mut TcpStream) {
    client.read_exact(&mut [0; "done\n".len()]).unwrap();
}

#[test]
#[ignore = "needs torch"]
fn a_server_is_hung_only_while_it_owes_an_answer_and_nothing_is_at_work() {
    let watched = Watched::start("--service --patience 2s", &format!("{TORCHRUN} --nproc-per-node 3 JOBS/server.py"));
    let (mut kept_alive, _silent) = (send(&watched, "ask\n"), send(&watched, ""));
    await_answer(&mut kept_alive);
    // The last of these waits for five times the patience.
    let mut crowd = Vec::from_iter((0..200).map(|_| send(&watched, "ask\n")));
    crowd.iter_mut().for_each(await_answer);
    let idle_since = watched.status(|it| it["state"] == "idle")["updated"].as_u64().unwrap();
    assert_eq!(watched.status(|it| it["updated"].as_u64() > Some(idle_since + 4))["hangs"], 0);

    let worker = watched.number("rank2");
    signal(worker, Signal::STOP);
    let mut waiting = send(&watched, "ask\n");
    let finding = watched.status(|it| it["state"] == "hung")["finding"].take();
    assert_eq!(finding["culprits"][0]["rank"], 2, "{finding}");
    signal(worker, Signal::CONT);
    await_answer(&mut waiting);
    watched.status(|it| it["recoveries"] == 1);

    let lost = send(&watched, "lose\n");
    let status = watched.status(|it| it["state"] == "hung");
    let summary = status["finding"]["summary"].as_str().unwrap();
    assert!(summary.contains(&format!("a request from {}", lost.local_addr().unwrap())), "{summary}");
    assert!(summary.contains("server.py:32"), "{summary}");
    assert_eq!(status["hangs"], 2);
}
