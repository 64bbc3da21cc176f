//! How keys are hashed.

use rapidhash::v3::{RapidSecrets, rapidhash_v3_nano_inline};

use crate::{
    bytes::{SHORT_BYTES, array_at, short_words},
    memory::Pool,
};

/// A hash function for keys. Any `Fn(&[u8]) -> u64` is one.
///
/// Equal keys must hash equally; if they do not, the answers are wrong but nothing is unsound.
/// Poor hashes make a map slow. Operators fall back to sorting or nested loops, and still finish.
pub trait KeyHasher {
    /// The hash of `key`.
    fn hash(&self, key: &[u8]) -> u64;

    /// A number that only hashers with the same hashes have, such as a digest of the algorithm and
    /// its seed. With the default of `None`, a map trusts no [`HashedKey`] and hashes it again.
    fn identity(&self) -> Option<u64> {
        None
    }
}

/// A key with its hash, from [`Map::hashed`](crate::Map::hashed), for several lookups.
///
/// Any map takes it. One whose hasher has another [identity](KeyHasher::identity), such as a map of
/// another pool, hashes the key again.
///
/// ```
/// # let pools = [spillmap_std::pool(1 << 20)?, spillmap_std::pool(1 << 20)?];
/// let (first, mut second) = (spillmap::Map::new(&pools[0])?, spillmap::Map::new(&pools[1])?);
/// second.append(b"pear", b"green")?;
/// assert_eq!(second.get_hashed(first.hashed(b"pear")), Some(&b"green"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A bare hash could belong to any seed or key, so no call takes one:
///
/// ```compile_fail,E0061
/// # let pools = [spillmap_std::pool(1 << 20)?, spillmap_std::pool(1 << 20)?];
/// let (first, second) = (spillmap::Map::new(&pools[0])?, spillmap::Map::new(&pools[1])?);
/// second.get_hashed(first.hash(b"pear"), b"pear");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct HashedKey<'k> {
    pub(super) key: &'k [u8],
    hash: u64,
    identity: Option<u64>,
}

impl<'k> HashedKey<'k> {
    #[inline(always)]
    pub(super) fn new(hasher: &impl KeyHasher, key: &'k [u8]) -> Self {
        Self { key, hash: hasher.hash(key), identity: hasher.identity() }
    }

    /// The hash that `hasher` gives the key.
    #[inline(always)]
    pub(super) fn hash_for(&self, hasher: &impl KeyHasher) -> u64 {
        let is_same = self.identity.is_some() && self.identity == hasher.identity();
        if is_same { self.hash } else { hasher.hash(self.key) }
    }
}

impl<F: Fn(&[u8]) -> u64> KeyHasher for F {
    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        self(key)
    }
}

/// A multiply-and-fold hash, keyed with the pool's seed: rapidhash for keys over 32 bytes, and an
/// inlined round of the same kind for shorter ones. Its values may change between releases.
///
/// It claims only minimal resistance to flooding. Where an adversary chooses keys and can watch
/// timings, supply SipHash as a [`KeyHasher`].
#[derive(Clone)]
pub struct DefaultHasher(RapidSecrets);

impl DefaultHasher {
    pub(crate) fn of(pool: &Pool) -> Self {
        Self(RapidSecrets::seed(pool.hash_seed()))
    }

    #[inline(never)]
    fn hash_long(&self, key: &[u8]) -> u64 {
        // Without its last round, keys of different lengths could collide under every seed.
        rapidhash_v3_nano_inline::<true, false>(key, &self.0)
    }
}

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl KeyHasher for DefaultHasher {
    /// Short keys get no final avalanche: the index and the partitioner each mix the hash again.
    #[cfg_attr(not(small_code), inline(always))]
    fn hash(&self, key: &[u8]) -> u64 {
        let (len, secrets) = (key.len(), &self.0.secrets);
        // The words overlap, so the length must count, in a way that no key's bytes can cancel.
        let seed = self.0.seed.rotate_right(len as u32);
        if len <= SHORT_BYTES {
            let [a, b] = short_words(key);
            fold(a ^ seed, b ^ secrets[0])
        } else if len <= 2 * SHORT_BYTES {
            let word = |at| u64::from_le_bytes(array_at(key, at));
            fold(word(0) ^ seed, word(8) ^ secrets[0])
                ^ fold(word(len - 16) ^ secrets[1], word(len - 8) ^ secrets[2])
        } else {
            self.hash_long(key)
        }
    }

    #[inline(always)]
    fn identity(&self) -> Option<u64> {
        Some(self.0.seed)
    }
}

opaque_debug!(DefaultHasher);
