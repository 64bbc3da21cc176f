//! A refused value loses nothing, and a failed sink gives no short stream.

use std::{cell::Cell, io};

use spillmap::{
    Error,
    serializer::{
        BlockId, ChunkedBuffer, Decode, Encode, Output, Serializer, SerializerId,
        SerializerManager, Sink, Source,
    },
};
use spillmap_std::Io;
use spillmap_test_support::{Plan, Rig};

use crate::{CODECS, ID, PLAIN, corruption, printed, read_all, round_trip};

fn contents(buffer: &ChunkedBuffer) -> Vec<u8> {
    buffer.chunks().flatten().copied().collect()
}

#[test]
fn whichever_allocation_fails_the_accepted_values_can_be_finished_and_read() {
    let values: Vec<String> = (0..60).map(|index| "x".repeat(index * index % 700)).collect();
    for codec in CODECS {
        for plan in (0..20).flat_map(|call| [Plan::Once(call), Plan::From(call)]) {
            let rig = Rig::new(1 << 20);
            let (pool, manager) = (&rig.pool, codec.manager(&rig.pool));
            rig.allocator.faults().set(plan);
            let Ok(mut writer) = manager.writer::<&str, _>(pool, ID, ChunkedBuffer::new(pool))
            else {
                continue;
            };
            let accepted =
                printed(values.iter().filter(|value| writer.write(&value.as_str()).is_ok()));
            let buffer = writer.finish().unwrap();
            rig.allocator.faults().set(Plan::Never);
            assert_eq!(
                read_all::<&str>(&manager, pool, ID, &contents(&buffer)),
                Ok(accepted),
                "{plan:?}"
            );
        }
    }
}

#[test]
fn a_refused_write_of_bytes_adds_none_of_them() {
    let rig = Rig::new(64 << 10);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let mut writer = manager.wrap_sink(pool, ID, ChunkedBuffer::new(pool)).unwrap();
    writer.write(b"before").unwrap();
    assert!(matches!(writer.write(&[0; 64 << 10]), Err(Error::OverBudget { .. })));
    writer.write(b", after").unwrap();
    let buffer = writer.finish().unwrap();
    let text = io::read_to_string(Io(manager.wrap_source(pool, ID, buffer.source()).unwrap()));
    assert_eq!(text.unwrap(), "before, after");
}

#[test]
fn a_value_over_the_maximum_is_refused_by_writer_and_reader() {
    let rig = Rig::new(1 << 20);
    let pool = &rig.pool;
    let strict = PLAIN.builder().block_bytes(256).max_value_bytes(1000).build(pool).unwrap();
    // A length of this size takes two bytes.
    let (longest, too_long) = ("x".repeat(998), "x".repeat(999));
    let is_too_large =
        |error| matches!(error, Error::RecordTooLarge { bytes: 1001, max_bytes: 1000, .. });

    let mut writer = strict.writer::<&str, _>(pool, ID, Io(Vec::new())).unwrap();
    writer.write(&"first").unwrap();
    assert!(writer.write(&too_long.as_str()).is_err_and(is_too_large));
    writer.write(&longest.as_str()).unwrap();
    let Io(bytes) = writer.finish().unwrap();
    assert_eq!(read_all::<&str>(&strict, pool, ID, &bytes), Ok(printed(["first", &longest])));

    let bytes = round_trip(&PLAIN.manager(pool), pool, ID, &[too_long.as_str()]);
    assert!(read_all::<&str>(&strict, pool, ID, &bytes).is_err_and(is_too_large));
    let bytes = round_trip(&PLAIN.builder().build(pool).unwrap(), pool, ID, &[longest.as_str()]);
    assert_eq!(
        corruption(read_all::<&str>(&strict, pool, ID, &bytes)),
        "longer than the block size"
    );
}

#[test]
fn a_reader_that_is_refused_memory_goes_on_later() {
    let rig = Rig::new(1 << 20);
    let manager = PLAIN.manager(&rig.pool);
    let long = "x".repeat(5000);
    let bytes = round_trip(&manager, &rig.pool, ID, &[long.as_str()]);
    for call in 0..4 {
        let mut reader = manager.reader::<&str, _>(&rig.pool, ID, &bytes[..]).unwrap();
        rig.allocator.faults().set(Plan::From(call));
        assert!(matches!(reader.next_value(), Err(Error::AllocatorRefused { .. })));
        rig.allocator.faults().set(Plan::Never);
        assert_eq!(reader.next_value(), Ok(Some(long.as_str())));
        assert_eq!(reader.next_value(), Ok(None));
    }
}

/// Fails once, when its count runs out.
struct Flaky<T>(T, u32);

impl<T> Flaky<T> {
    fn call(&mut self) -> io::Result<&mut T> {
        self.1 = self.1.wrapping_sub(1);
        if self.1 == 0 { Err(io::Error::from_raw_os_error(28)) } else { Ok(&mut self.0) }
    }
}

impl<W: io::Write> io::Write for Flaky<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call()?.flush()
    }
}

impl<R: io::Read> io::Read for Flaky<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call()?.read(buffer)
    }
}

#[test]
fn a_failure_of_the_sink_or_the_source_is_given_by_every_later_call() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let whole = round_trip(&manager, pool, ID, &[7u8; 1000]);
    for call in 1..6 {
        let mut writer = manager.writer::<u8, _>(pool, ID, Io(Flaky(Vec::new(), call))).unwrap();
        let error = (0..1000).find_map(|_| writer.write(&7).and_then(|()| writer.flush()).err());
        assert!(matches!(error, Some(Error::StoreFailed { code: 28, .. })));
        assert_eq!(
            [writer.write(&7).err(), writer.flush().err(), writer.finish().err()],
            [error; 3]
        );

        let mut reader = manager.wrap_source(pool, ID, Io(Flaky(&whole[..], call))).unwrap();
        assert_eq!((0..1000).find_map(|_| reader.read(&mut [0]).err()), error);
        assert_eq!(reader.read(&mut [0]).err(), error);
    }
}

/// Refuses 0 after writing part of it, and writes more each time that it is given 1.
#[derive(Clone, Default)]
struct Moody(Cell<usize>);

impl Serializer for Moody {
    const ID: SerializerId = SerializerId::custom::<200>();
}

impl Encode<u8> for Moody {
    fn encode(&self, &value: &u8, output: &mut Output<'_>) -> Result<(), u32> {
        output.write(&[value]);
        if value == 1 {
            output.write(&vec![0; self.0.replace(self.0.get() + 500) + 500]);
        }
        if value == 0 { Err(42) } else { Ok(()) }
    }
}

impl Decode<u8> for Moody {
    fn decode(&self, bytes: &mut &[u8]) -> Option<u8> {
        bytes.split_off_first().copied()
    }
}

/// Leaves more bytes than it was given.
#[derive(Clone)]
struct Inventive;

impl Serializer for Inventive {
    const ID: SerializerId = Moody::ID;
}

impl Decode<u8> for Inventive {
    fn decode(&self, bytes: &mut &[u8]) -> Option<u8> {
        *bytes = &[0; 1000];
        Some(0)
    }
}

#[test]
fn a_serializer_that_invents_bytes_is_an_error() {
    let rig = Rig::new(1 << 20);
    let (pool, id) = (&rig.pool, BlockId::stream(1));
    let manager = SerializerManager::builder(Moody::default()).build(pool).unwrap();
    let stream = manager.serialize(pool, id, [2u8], Io(Vec::new())).unwrap().0;
    let manager = SerializerManager::builder(Inventive).build(pool).unwrap();
    let mut reader = manager.reader::<u8, _>(pool, id, &stream[..]).unwrap();
    let read = reader.next_value();
    assert!(matches!(read, Err(Error::BlockCorrupt { reason: "a value is malformed", .. })));
}

#[test]
fn a_serializer_that_fails_or_lies_leaves_the_other_values() {
    let rig = Rig::new(1 << 20);
    let (pool, id) = (&rig.pool, BlockId::stream(1));
    let manager =
        SerializerManager::builder(Moody::default()).block_bytes(256).build(pool).unwrap();
    let mut writer = manager.writer::<u8, _>(pool, id, Io(Vec::new())).unwrap();
    writer.write(&2).unwrap();
    assert!(matches!(writer.write(&0), Err(Error::SerializerFailed { code: 42, .. })));
    assert!(matches!(writer.write(&1), Err(Error::SerializerFailed { code: u32::MAX, .. })));
    writer.write(&3).unwrap();
    let Io(bytes) = writer.finish().unwrap();

    let mut reader = manager.reader::<u8, _>(pool, id, &bytes[..]).unwrap();
    assert_eq!([(); 3].map(|()| reader.next_value().unwrap()), [Some(2), Some(3), None]);
    let by_postcard = read_all::<u8>(&PLAIN.manager(pool), pool, id, &bytes);
    assert!(matches!(by_postcard, Err(Error::WrongSerializer { found: 200, .. })));
}

#[test]
fn writers_and_readers_are_listed_and_a_refusal_names_them() {
    let rig = Rig::new(4 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.builder().build(&rig.pool).unwrap());
    let _exchange = spillmap::Exchange::new(pool, &rig.spill, 1).unwrap();
    let _reader = manager.reader::<u8, _>(pool, ID, &[][..]).unwrap();
    let mut writers = Vec::new();
    let error = loop {
        match manager.writer::<u8, _>(pool, ID, Io(Vec::new())) {
            Ok(writer) => writers.push(writer),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::OverBudget { largest_consumer: Some("stream writer"), .. }));
    let listed =
        |name| pool.usage().filter(|usage| usage.name == name && usage.used > 127 << 10).count();
    assert_eq!((listed("stream writer"), listed("stream reader")), (writers.len(), 1));
}
