//! A shared secret, and proofs of having it that do not give it away.

use hmac_sha256::HMAC;

pub const TOKEN_VARIABLE: &str = "HANGDOG_TOKEN";

pub type Nonce = [u64; 2];
pub type Proof = [u8; 32];

/// A number that nobody can guess.
pub fn secret() -> u64 {
    getrandom::u64().expect("Linux always has random bytes")
}

pub fn nonce() -> Nonce {
    [secret(), secret()]
}

/// Proofs differ by side, so that one side's cannot be played back to it.
#[derive(Clone, Copy)]
pub enum Side {
    Caller,
    Listener,
}

/// Empty if there is none. It has no `Debug` and no `Serialize`, so that it cannot end up in a message.
#[derive(Clone, Default)]
pub struct Token(Vec<u8>);

impl Token {
    pub fn new(bytes: &[u8]) -> Self {
        // One that was read from a file may have kept its line ending.
        Self(bytes.trim_ascii().to_vec())
    }

    pub fn from_environment() -> Self {
        Self::new(std::env::var_os(TOKEN_VARIABLE).unwrap_or_default().as_encoded_bytes())
    }

    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    fn statement(side: Side, nonces: [Nonce; 2]) -> Vec<u8> {
        nonces.as_flattened().iter().flat_map(|word| word.to_le_bytes()).chain([side as u8]).collect()
    }

    pub fn prove(&self, side: Side, nonces: [Nonce; 2]) -> Proof {
        HMAC::mac(Self::statement(side, nonces), &self.0)
    }

    pub fn accepts(&self, side: Side, nonces: [Nonce; 2], proof: &Proof) -> bool {
        HMAC::verify(Self::statement(side, nonces), &self.0, proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_serves_one_token_one_side_and_one_call() {
        let (token, nonces) = (Token::new(b"swordfish"), [nonce(), nonce()]);
        let proof = token.prove(Side::Caller, nonces);
        assert!(Token::new(b"swordfish\r\n").accepts(Side::Caller, nonces, &proof));
        assert!(!Token::default().accepts(Side::Caller, nonces, &proof));
        assert!(!token.accepts(Side::Listener, nonces, &proof));
        assert!(!token.accepts(Side::Caller, [nonce(), nonces[1]], &proof));
    }
}
