//! Keys, and the encryption of one block with XChaCha20-Poly1305.

use core::fmt;

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305, aead::inout::InOutBuf};

use super::format::{HEADER_BYTES, NONCE_BYTES, TAG_BYTES};
use crate::{
    Pool,
    error::{Result, verify},
    memory::{Guarded, PoolLock, Shared, bytes::array_at},
};

const SALT_BYTES: usize = 16;

// The nonce is associated data too: Poly1305's vector code is fast only from a multiple of 64 on.
const _: () = assert!(HEADER_BYTES + NONCE_BYTES == 64);

/// A secret that blocks are encrypted and authenticated with. It is wiped on drop, and never
/// printed.
///
/// A block's nonce is the salt and a count of the blocks so far. So that no count is used twice, a
/// key cannot be cloned: clone the [`Spill`](crate::Spill) that holds it. For the same reason only
/// one side of a `fork` may go on writing. `spillmap_std::random_key` makes one.
pub struct EncryptionKey {
    aead: XChaCha20Poly1305,
    salt: [u8; SALT_BYTES],
}

impl EncryptionKey {
    /// `fresh_salt` must never have been used with `key` before, in any process: take it from a
    /// source of entropy. It is not secret, and a reader's need not match the writer's.
    pub fn new(key: [u8; 32], fresh_salt: [u8; 16]) -> Self {
        Self { aead: XChaCha20Poly1305::new((&key).into()), salt: fresh_salt }
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EncryptionKey").finish_non_exhaustive()
    }
}

struct Counted {
    key: EncryptionKey,
    /// Under a lock, since not every target has 64-bit atomics.
    blocks: Guarded<u64, PoolLock>,
}

/// A key in use. Clones share its count.
#[derive(Clone)]
pub(super) struct Cipher(Shared<Counted>);

impl Cipher {
    pub(super) fn new(pool: &Pool, key: EncryptionKey) -> Result<Self> {
        Shared::new(Counted { key, blocks: pool.guard(0) }, pool).map(Self)
    }

    /// Encrypts `plain` into `body`, or else `body` in place. Fills in the nonce at the end of
    /// `head`, and the tag.
    #[inline(never)]
    pub(super) fn seal(
        &self,
        head: &mut [u8],
        plain: Option<&[u8]>,
        body: &mut [u8],
        tag: &mut [u8],
    ) {
        let Counted { key, blocks } = &*self.0;
        let count = blocks.with(|blocks| core::mem::replace(blocks, *blocks + 1));
        let nonce = &mut head[HEADER_BYTES..];
        nonce[..SALT_BYTES].copy_from_slice(&key.salt);
        nonce[SALT_BYTES..].copy_from_slice(&count.to_le_bytes());
        let nonce = array_at::<NONCE_BYTES>(nonce, 0).into();
        let buffers = match plain {
            Some(plain) => InOutBuf::new(plain, body).ok(),
            None => Some((&mut *body).into()),
        };
        match buffers.map(|buffers| key.aead.encrypt_inout_detached(&nonce, head, buffers)) {
            Some(Ok(computed)) => tag.copy_from_slice(&computed),
            // Only unequal lengths and 256 GiB or more are refused. Even then, no plain text leaves.
            _ => body.fill(0),
        }
    }

    /// Checks the tag, and only then decrypts `body`: into `plain`, or else in place.
    #[inline(never)]
    pub(super) fn open(
        &self,
        head: &[u8],
        body: &mut [u8],
        plain: Option<&mut [u8]>,
        tag: &[u8],
    ) -> Result<()> {
        let nonce = array_at::<NONCE_BYTES>(head, HEADER_BYTES).into();
        let tag = array_at::<TAG_BYTES>(tag, 0).into();
        let buffers = match plain {
            Some(plain) => InOutBuf::new(body, plain).ok(),
            None => Some(body.into()),
        };
        let aead = &self.0.key.aead;
        let opened =
            buffers.map(|buffers| aead.decrypt_inout_detached(&nonce, head, buffers, &tag));
        verify(opened == Some(Ok(())), "altered, or under another key")
    }
}
