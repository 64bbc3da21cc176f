//! The serializer manager and its streams.

#![cfg(all(feature = "lz4", feature = "encrypt", feature = "serde"))]

mod broadcast;
mod corruption;
mod fixtures;
mod policy;
mod refusals;
mod retries;
mod secrecy;
mod serde_types;
mod values;

use std::fmt::Debug;

use spillmap::{
    Compression, EncryptionKey, Error, Pool,
    serializer::{
        BlockId, Decode, Encode, Postcard, SerializerManager, SerializerManagerBuilder, Value,
    },
};
use spillmap_std::Io;

type Manager = SerializerManager<Postcard>;

const SECRET: [u8; 32] = *b"a key for tests and nothing else";
const ID: BlockId = BlockId::shuffle(7);

#[derive(Clone, Copy, Debug)]
struct Codec {
    name: &'static str,
    lz4: bool,
    encrypt: bool,
}

const PLAIN: Codec = Codec { name: "plain", lz4: false, encrypt: false };
const LZ4: Codec = Codec { name: "lz4", lz4: true, encrypt: false };
const ENCRYPTED: Codec = Codec { name: "encrypted", lz4: false, encrypt: true };
const CODECS: [Codec; 4] =
    [PLAIN, LZ4, ENCRYPTED, Codec { name: "lz4-encrypted", lz4: true, encrypt: true }];

impl Codec {
    fn builder(self) -> SerializerManagerBuilder<Postcard> {
        let compression = if self.lz4 { Compression::Lz4 } else { Compression::None };
        let builder = SerializerManager::builder(Postcard).compression(compression);
        if self.encrypt {
            builder.key(EncryptionKey::new(SECRET, spillmap_std::entropy))
        } else {
            builder
        }
    }

    /// A manager whose blocks are so short that a few values make several.
    fn manager(self, pool: &Pool) -> Manager {
        self.builder().block_bytes(256).build(pool).unwrap()
    }
}

/// Writes `values`, and checks that they are read back.
fn round_trip<'a, T>(manager: &Manager, pool: &Pool, id: BlockId, values: &[T]) -> Vec<u8>
where
    T: Value<Borrowed<'a> = T> + Printable + Clone + Debug,
    Postcard: Encode<T> + Decode<T>,
{
    let Io(bytes) = manager.serialize(pool, id, values.iter().cloned(), Io(Vec::new())).unwrap();
    assert_eq!(read_all::<T>(manager, pool, id, &bytes), Ok(printed(values)));
    bytes
}

/// Lent values cannot be collected, so they are compared in print.
trait Printable: Value {
    fn print(value: Self::Borrowed<'_>) -> String;
}

impl<T: for<'a> Value<Borrowed<'a>: Debug>> Printable for T {
    fn print(value: Self::Borrowed<'_>) -> String {
        format!("{value:?}")
    }
}

fn printed(values: impl IntoIterator<Item: Debug>) -> Vec<String> {
    values.into_iter().map(|value| format!("{value:?}")).collect()
}

/// Also checks that the end, or an error, is given again.
fn read_all<T>(
    manager: &Manager,
    pool: &Pool,
    id: BlockId,
    bytes: &[u8],
) -> Result<Vec<String>, Error>
where
    T: Printable,
    Postcard: Decode<T>,
{
    let mut reader = manager.reader::<T, _>(pool, id, bytes)?;
    let mut next = || reader.next_value().map(|value| value.map(T::print));
    let values: Result<Vec<_>, _> = std::iter::from_fn(|| next().transpose()).collect();
    assert_eq!(next(), values.clone().map(|_| None));
    values
}

/// Cuts a stream into its blocks, as `docs/format.md` says.
fn blocks(mut stream: &[u8]) -> Vec<&[u8]> {
    let mut blocks = Vec::new();
    while !stream.is_empty() {
        let stored = u32::from_le_bytes(stream[8..12].try_into().unwrap()) as usize;
        let overhead = if stream[6] >> 4 == 1 { 80 } else { 48 };
        blocks.push(stream.split_off(..stored + overhead).unwrap());
    }
    blocks
}

fn corruption<T: Debug>(result: Result<T, Error>) -> &'static str {
    match result {
        Err(Error::BlockCorrupt { reason, .. }) => reason,
        other => panic!("expected a corrupt block, and got {other:?}"),
    }
}
