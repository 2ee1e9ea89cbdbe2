//! A listener that lets in only those who greet it properly and have its token, and the way to call on it.
//!
//! The listener challenges, the caller proves itself and greets, and only then does the listener prove itself.

use super::connection::{Connection, send};
use super::token::{Nonce, Proof, Side, TOKEN_VARIABLE, Token, nonce};
use crate::error::Error;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use socket2::{SockAddr, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// Past this many connections that have not greeted, the oldest is dropped.
const MAX_WAITING: usize = 256;
/// Room for the record, the keeper and the like.
const OWN_FILES: usize = 32;
/// A host that was down when it was dialled is found sooner by dialling again.
const LONGEST_DIAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Knock<T> {
    nonce: Nonce,
    proof: Proof,
    greeting: T,
}

#[derive(Serialize, Deserialize)]
enum Admission {
    Welcome(Proof),
    WrongToken { listener_has_one: bool },
    NotUnderstood,
}

/// Raises this process's limit on open files, if `count` members would not fit below it.
pub fn allow_connections(count: usize) -> Result<(), Error> {
    let (needed, Rlimit { current, maximum }) = ((count + MAX_WAITING + OWN_FILES) as u64, getrlimit(Resource::Nofile));
    if current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    let (current, least) = (Some(maximum.map_or(needed, |most| most.min(needed))), (count + OWN_FILES) as u64);
    if current < Some(least) || setrlimit(Resource::Nofile, Rlimit { current, maximum }).is_err() {
        return Err(Error::Usage(format!("{count} ranks need {least} open files at rank 0; raise `ulimit -Hn`")));
    }
    Ok(())
}

/// Whether calling again would only bring the same error.
pub fn is_final(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidData
}

/// Gives the connection once the listener has let it in, and has shown that it has the token too.
/// The limits are for dialling, and for each answer.
pub fn call(
    address: &SockAddr,
    token: &Token,
    greeting: &impl Serialize,
    [to_dial, limit]: [Duration; 2],
) -> io::Result<Connection> {
    let for_good = |why: &str| io::Error::new(ErrorKind::InvalidData, why);
    let foreign = |error| if is_final(&error) { for_good("what answers there is not this hangdog") } else { error };
    let mut connection = Connection::dial(address, to_dial.min(LONGEST_DIAL))?;
    let nonces = [connection.await_message(limit).map_err(foreign)?, nonce()];
    send(&connection.socket, &Knock { nonce: nonces[1], proof: token.prove(Side::Caller, nonces), greeting })?;
    let whose = match connection.await_message(limit).map_err(foreign)? {
        Admission::Welcome(proof) if token.accepts(Side::Listener, nonces, &proof) => {
            connection.trust();
            return Ok(connection);
        }
        Admission::NotUnderstood => return Err(for_good("it runs another command or version of hangdog")),
        Admission::WrongToken { listener_has_one: false } => "is set here and not there",
        Admission::WrongToken { .. } if !token.is_set() => "is set there and not here",
        Admission::WrongToken { .. } | Admission::Welcome(_) => "is not the same there",
    };
    Err(for_good(&format!("refused, since {TOKEN_VARIABLE} {whose}; give every rank the same")))
}

/// A stranger, however silent, slow or garbled, delays nobody.
pub struct AuthenticatedListener {
    listener: Socket,
    token: Token,
    waiting: VecDeque<(Connection, Nonce)>,
    /// The last caller that had another token.
    refused: Option<IpAddr>,
}

impl AuthenticatedListener {
    pub fn open(address: &SockAddr, token: Token) -> io::Result<Self> {
        let listener = Socket::new(address.domain(), Type::STREAM, None)?;
        listener.set_reuse_address(true)?;
        listener.bind(address)?;
        listener.listen(4096)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, token, waiting: VecDeque::new(), refused: None })
    }

    pub fn address(&self) -> io::Result<SockAddr> {
        self.listener.local_addr()
    }

    /// When one of these is readable, [`Self::greetings`] has work.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.waiting.iter().map(|(connection, _)| connection.as_fd()).chain([self.listener.as_fd()])
    }

    /// Words to add to the news that someone did not come, if they may have been turned away.
    pub fn refusals(&self) -> String {
        self.refused
            .map(|from| format!("; a caller from {from} was refused for its {TOKEN_VARIABLE}"))
            .unwrap_or_default()
    }

    /// The connections that have now been let in, with their greetings. Never blocks.
    pub fn greetings<T: DeserializeOwned>(&mut self) -> Vec<(Connection, T)> {
        // Few enough at a time that each is heard before later ones can crowd it out.
        for (socket, _) in std::iter::from_fn(|| self.listener.accept().ok()).take(MAX_WAITING / 8) {
            let challenged = Connection::new(socket).ok().map(|connection| (connection, nonce()));
            self.waiting.extend(challenged.filter(|(connection, nonce)| send(&connection.socket, nonce).is_ok()));
        }
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
        let mut greeted = Vec::new();
        for (mut connection, challenge) in std::mem::take(&mut self.waiting) {
            match connection.receive().map(|mut messages| messages.pop()) {
                Ok(Some(knock)) => greeted.extend(self.answer(connection, challenge, knock)),
                Ok(None) => self.waiting.push_back((connection, challenge)),
                Err(_) => {}
            }
        }
        greeted
    }

    fn answer<T: DeserializeOwned>(
        &mut self,
        mut connection: Connection,
        challenge: Nonce,
        knock: Knock<serde_json::Value>,
    ) -> Option<(Connection, T)> {
        let nonces = [challenge, knock.nonce];
        let (answer, greeting) = if !self.token.accepts(Side::Caller, nonces, &knock.proof) {
            self.refused = connection.socket.peer_addr().ok().and_then(|from| from.as_socket()).map(|from| from.ip());
            (Admission::WrongToken { listener_has_one: self.token.is_set() }, None)
        } else if let Ok(greeting) = serde_json::from_value(knock.greeting) {
            (Admission::Welcome(self.token.prove(Side::Listener, nonces)), Some(greeting))
        } else {
            (Admission::NotUnderstood, None)
        };
        send(&connection.socket, &answer).ok()?;
        connection.trust();
        Some((connection, greeting?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::connection::readable;
    use crate::transport::frame::Header;
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};

    const LIMIT: Duration = Duration::from_secs(60);

    fn open(token: &str) -> AuthenticatedListener {
        AuthenticatedListener::open(&SocketAddr::from(([127, 0, 0, 1], 0)).into(), Token::new(token.as_bytes()))
            .unwrap()
    }

    /// What the caller was told, and the greetings that the listener passed on meanwhile.
    fn visit(
        listener: &mut AuthenticatedListener,
        token: &str,
        greeting: impl Serialize + Sync,
    ) -> (Result<(), String>, Vec<u32>) {
        let (address, mut greetings) = (listener.address().unwrap(), Vec::new());
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| call(&address, &Token::new(token.as_bytes()), &greeting, [LIMIT; 2]));
            while !caller.is_finished() {
                readable(listener.sockets(), Duration::from_millis(5)).unwrap();
                greetings.extend(listener.greetings::<u32>().into_iter().map(|(_, greeting)| greeting));
            }
            (caller.join().unwrap().map(drop).map_err(|error| error.to_string()), greetings)
        })
    }

    #[test]
    fn strangers_are_dropped_and_a_member_still_gets_in() {
        let mut listener = open("");
        let address = listener.address().unwrap();
        let knock = |bytes: &[u8]| {
            let mut stream = TcpStream::connect(address.as_socket().unwrap()).unwrap();
            stream.write_all(bytes).unwrap();
            stream
        };
        let header = |length| Header { length, ..Header::default() }.encode();
        let _silent = Vec::from_iter((0..MAX_WAITING + 20).map(|_| knock(b"")));
        let garbled = [knock(&[b'x'; 100]), knock(&header(u32::MAX)), knock(&[&header(2)[..], b"{]"].concat())];
        assert_eq!(visit(&mut listener, "", 7), (Ok(()), vec![7]));
        assert!(listener.waiting.len() <= MAX_WAITING);
        for mut stranger in garbled {
            let mut heard = Vec::new();
            let _ = stranger.read_to_end(&mut heard);
            assert!(!String::from_utf8_lossy(&heard).contains("Welcome"));
        }
    }

    #[test]
    fn only_the_same_token_gets_in_and_the_others_are_told_why() {
        for (token, caller, why) in
            [("a", "b", "is not the same"), ("a", "", "set there and not here"), ("", "b", "set here and not there")]
        {
            let mut listener = open(token);
            let (told, greetings) = visit(&mut listener, caller, 7);
            assert!(
                told.unwrap_err().contains(why) && greetings.is_empty() && listener.refusals().contains("127.0.0.1")
            );
            assert!(visit(&mut listener, token, "seven").0.unwrap_err().contains("another command"));
            assert_eq!(visit(&mut listener, token, 8), (Ok(()), vec![8]));
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::seeded(128))]

        #[test]
        fn no_knock_gets_in_without_the_token(
            knock in crate::fuzz::damaged_json(Knock { nonce: [1, 2], proof: [3; 32], greeting: 7 }),
        ) {
            let name = format!("\0hangdog-test-{:x}", nonce()[0]);
            let mut listener = AuthenticatedListener::open(&SockAddr::unix(name).unwrap(), Token::new(b"ours")).unwrap();
            let caller = Connection::dial(&listener.address().unwrap(), LIMIT).unwrap();
            let header = Header { length: knock.len() as u32, ..Header::default() }.encode();
            caller.socket.send(&[&header[..], &knock].concat()).unwrap();
            proptest::prop_assert!(listener.greetings::<u32>().is_empty() && listener.waiting.is_empty());
        }
    }
}
