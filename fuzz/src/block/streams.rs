//! Writes values, bytes or a map as a stream, reads it back, damages it, and reads it again.
//!
//! A damaged stream must give an error, after values that were written. A forged one may give
//! anything but a panic.

use std::fmt::Debug;

use arbitrary::{Arbitrary, Unstructured};
use spillmap::{
    Error, Map, Pool, SerializerManager,
    serializer::{
        BlockId, BlockKind, ChunkedBuffer, Decode, Encode, Postcard, Serde,
        SerializerManagerBuilder, Sink, Slice, Source, Value,
    },
};
use spillmap_test_support::{Plan, Rig};

use super::forgery::{self, CHECKSUM_BYTES, Edit, HEADER_BYTES, PLAIN_LEN, STORED_LEN};
use crate::{
    input::{Fault, Rest, skewed},
    machine::Codec,
};

const KINDS: [BlockKind; 5] = {
    use BlockKind::*;
    [Shuffle, Broadcast, Spill, Cached, Stream]
};
const GROUP_HEADER_BYTES: usize = 24;
const MAX_WRITTEN_VALUES: usize = 100;
/// The most values that are read. A forged stream can claim any number of empty ones.
const MAX_READ_VALUES: usize = 1000;

#[derive(Arbitrary, Debug)]
pub struct Case {
    contents: u8,
    kind: u8,
    codec: Codec,
    block_bytes: u8,
    allocations: Fault,
    flush_period: u8,
    /// The values are made from `material`, repeated.
    repeats: u8,
    forges: bool,
    damage: Vec<Damage>,
    material: Rest<u8>,
}

#[derive(Arbitrary, Debug)]
enum Damage {
    /// Edits the block that the number picks.
    Edit(u8, Edit),
    Truncate(u16),
    /// Inserts a copy of one block before another.
    Copy(u8, u8),
    Remove(u8),
    /// Makes the stream one block, whose group has this many values, and the material for them.
    Values(u8),
    /// Makes the stream the material itself.
    Bytes,
}

/// The values that were read, as text since a reader only lends them, and how the reading ended.
type Outcome = (Vec<String>, Result<(), Error>);

struct Run<'a> {
    case: &'a Case,
    rig: &'a Rig,
    pool: &'a Pool,
    manager: SerializerManager<Postcard>,
    id: BlockId,
}

trait Printable: Value {
    fn print(value: Self::Borrowed<'_>) -> String;
}

impl<T: for<'a> Value<Borrowed<'a>: Debug>> Printable for T {
    fn print(value: Self::Borrowed<'_>) -> String {
        format!("{value:?}")
    }
}

fn values<'a, T: Arbitrary<'a>>(material: &'a [u8]) -> Vec<T> {
    let mut input = Unstructured::new(material);
    let value = |_| if input.is_empty() { None } else { input.arbitrary().ok() };
    (0..MAX_WRITTEN_VALUES).map_while(value).collect()
}

impl Case {
    pub fn run(&self) {
        let rig = Rig::new(256 << 10);
        let builder = SerializerManager::builder(Postcard)
            .compression(self.codec.compression())
            .compress(BlockKind::Stream, self.kind > 127)
            .block_bytes(128 + skewed(self.block_bytes) / 2)
            .max_value_bytes(2000);
        let builder = self.codec.key().into_iter().fold(builder, SerializerManagerBuilder::key);
        let id = BlockId::new(KINDS[usize::from(self.kind) % KINDS.len()], 7);
        let manager = builder.build(&rig.pool).unwrap();
        let run = Run { case: self, rig: &rig, pool: &rig.pool, manager, id };

        let mut material = self.material.repeat(1 + usize::from(self.repeats % 32));
        material.truncate(3000);
        let material = &material[..];
        match self.contents % 12 {
            0 => run.check_bytes(&values(material)),
            1 => run.check_map(&values(material)),
            2 => run.check_values::<((u8, u16), (u32, u64))>(&values(material)),
            3 => run.check_values::<((i8, i16), (i32, i64))>(&values(material)),
            4 => run.check_values::<((f32, f64), (bool, char))>(&values(material)),
            5 => run.check_values::<()>(&values(material)),
            6 => run.check_values::<&str>(&values(material)),
            7 => run.check_values::<(&[u8], u64)>(&values(material)),
            8 => run.check_values(&slices::<u32>(&values(material))),
            9 => run.check_values(&slices::<char>(&values(material))),
            10 => run.check_values(&slices::<bool>(&values(material))),
            _ => {
                let rows = values::<(Option<u32>, Result<char, [i64; 2]>)>(material);
                run.check_values(&Vec::from_iter(rows.into_iter().map(Serde)));
            }
        }
    }

    fn damaged(&self, stream: &[u8]) -> Vec<u8> {
        let extra = if self.codec.key().is_some() { 32 } else { 0 };
        let (mut blocks, mut rest) = (Vec::new(), stream);
        while let Some(len) = forgery::block_len(rest) {
            blocks.push(rest.split_off(..len + extra).unwrap().to_vec());
        }
        for damage in &self.damage {
            let count = blocks.len();
            let among = |pick| usize::from(pick) % count;
            match *damage {
                Damage::Edit(pick, ref edit) => edit.apply(&mut blocks[among(pick)]),
                Damage::Truncate(len) => blocks[count - 1].truncate(len.into()),
                Damage::Copy(from, to) => blocks.insert(among(to), blocks[among(from)].clone()),
                Damage::Remove(pick) => blocks[among(pick)].clear(),
                Damage::Values(count) => blocks = vec![one_group(stream, count, &self.material)],
                Damage::Bytes => blocks = vec![self.material.to_vec()],
            }
        }
        let mut damaged = blocks.concat();
        if self.forges {
            forgery::seal_stream(&mut damaged);
        }
        damaged
    }
}

fn slices<T: spillmap::serializer::Primitive>(lists: &[Vec<T>]) -> Vec<Slice<'_, T>> {
    lists.iter().map(|list| Slice::new(list)).collect()
}

/// A last block with the headers of the first of `stream`, and no checksum yet.
fn one_group(stream: &[u8], count: u8, values: &[u8]) -> Vec<u8> {
    let mut block: Vec<_> =
        stream.iter().copied().take(HEADER_BYTES + GROUP_HEADER_BYTES).collect();
    block.resize(HEADER_BYTES + GROUP_HEADER_BYTES, 0);
    let payload_len = ((GROUP_HEADER_BYTES + values.len()) as u32).to_le_bytes();
    block[7] = 1;
    block[STORED_LEN].copy_from_slice(&payload_len);
    block[PLAIN_LEN].copy_from_slice(&payload_len);
    block[HEADER_BYTES + 8..][..8].copy_from_slice(&u64::from(count).to_le_bytes());
    block[HEADER_BYTES + 16..][..4].copy_from_slice(&(values.len() as u32).to_le_bytes());
    [&block, values, &[0; CHECKSUM_BYTES]].concat()
}

/// Takes values until the end or an error, which must then be given again.
fn collect(mut next: impl FnMut() -> Result<Option<String>, Error>) -> Outcome {
    let mut values = Vec::new();
    while values.len() < MAX_READ_VALUES {
        match next() {
            Ok(Some(value)) => values.push(value),
            end => {
                assert_eq!(next(), end, "the end did not latch");
                return (values, end.map(drop));
            }
        }
    }
    (values, Ok(()))
}

impl Run<'_> {
    /// Writes `count` values through `write`, which takes a position, or `None` to flush. Returns
    /// the positions of those that were not refused.
    fn write(
        &self,
        count: usize,
        mut write: impl FnMut(Option<usize>) -> Result<(), Error>,
    ) -> Vec<usize> {
        self.rig.allocator.faults().set(self.case.allocations.plan());
        let is_taken = |&position: &usize| {
            if position % (usize::from(self.case.flush_period) + 1) == 1 {
                let _ = write(None);
            }
            match write(Some(position)) {
                Ok(()) => true,
                Err(Error::AllocatorRefused { .. } | Error::RecordTooLarge { .. }) => false,
                Err(error) => panic!("a value was refused: {error}"),
            }
        };
        (0..count).filter(is_taken).collect()
    }

    fn check_values<'a, T>(&self, values: &[T])
    where
        T: Value<Borrowed<'a> = T> + Printable + Debug,
        Postcard: Encode<T> + Decode<T>,
    {
        let Self { pool, manager, id, .. } = self;
        let mut writer = manager.writer::<T, _>(pool, *id, ChunkedBuffer::new(pool)).unwrap();
        let taken = self.write(values.len(), |position| match position {
            Some(position) => writer.write(&values[position]),
            None => writer.flush(),
        });
        let written: Vec<_> = taken.into_iter().map(|at| format!("{:?}", values[at])).collect();
        self.check(writer.finish().unwrap(), &written, &|source| self.read_values::<T>(source));
    }

    fn read_values<T: Printable>(&self, source: &mut dyn Source) -> Outcome
    where
        Postcard: Decode<T>,
    {
        let mut reader = self.manager.reader::<T, _>(self.pool, self.id, source).unwrap();
        collect(|| reader.next_value().map(|value| value.map(T::print)))
    }

    fn check_bytes(&self, pieces: &[&[u8]]) {
        let Self { pool, manager, id, .. } = self;
        let mut writer = manager.wrap_sink(pool, *id, ChunkedBuffer::new(pool)).unwrap();
        let pieces: Vec<_> =
            pieces.iter().map(|piece| &piece[..piece.len().min(300)]).take(3).collect();
        let taken = self.write(pieces.len(), |position| match position {
            Some(position) => writer.write(pieces[position]),
            None => writer.flush(),
        });
        let written: Vec<_> =
            taken.into_iter().flat_map(|at| pieces[at]).map(u8::to_string).collect();
        self.check(writer.finish().unwrap(), &written, &|source| {
            let (mut reader, mut ready) = (manager.wrap_source(pool, *id, source).unwrap(), vec![]);
            collect(|| {
                if ready.is_empty() {
                    let mut buffer = [0; 50];
                    let len = reader.read(&mut buffer)?;
                    ready.extend(buffer[..len].iter().rev().map(u8::to_string));
                }
                Ok(ready.pop())
            })
        });
    }

    fn check_map(&self, records: &[(&[u8], &[u8])]) {
        let Self { pool, manager, id, .. } = self;
        let print = |map: &Map| Vec::from_iter(map.iter().map(|record| format!("{record:?}")));
        let mut map = Map::new(pool).unwrap();
        map.append_batch(records.iter().copied()).unwrap();
        let buffer = match manager.write_map(pool, *id, &map, ChunkedBuffer::new(pool)) {
            Err(Error::RecordTooLarge { .. }) => return,
            written => written.unwrap(),
        };
        self.check(buffer, &print(&map), &|source| {
            let read = manager.read_map(Map::builder(pool), *id, source);
            (read.as_ref().map(print).unwrap_or_default(), read.map(drop))
        });
    }

    fn check(
        &self,
        mut buffer: ChunkedBuffer,
        written: &[String],
        read: &dyn Fn(&mut dyn Source) -> Outcome,
    ) {
        self.rig.allocator.faults().set(Plan::Never);
        buffer.shrink_to_fit();
        assert_eq!(read(&mut buffer.source()), (written.to_vec(), Ok(())));

        let stream = Vec::from_iter(buffer.chunks()).concat();
        assert_eq!(stream.len(), buffer.len());
        let damaged = self.case.damaged(&stream);
        if damaged.starts_with(&stream) {
            return;
        }
        let (values, end) = read(&mut &damaged[..]);
        let message = end.map_err(|error| error.to_string());
        // Nothing can be forged without the key. Raw bytes may come with a valid checksum.
        let is_raw = self.case.damage.iter().any(|damage| matches!(damage, Damage::Bytes));
        if self.case.codec.key().is_some() || !(self.case.forges || is_raw) {
            assert!(message.is_err(), "a damaged stream passed for whole");
            assert!(written.starts_with(&values), "a damaged stream gave a wrong value");
        }
    }
}
