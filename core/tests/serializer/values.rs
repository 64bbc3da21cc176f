//! What is written is what is read.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use spillmap::{
    Error,
    serializer::{BlockId, Serde, Sink, Slice, Source, TypeTag, Value},
};
use spillmap_std::Io;
use spillmap_test_support::Rig;

use crate::{CODECS, ID, PLAIN, corruption, read_all, round_trip};

#[test]
fn every_compact_type_survives_both_serializers() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    // Each side of every power of two, which covers every length of a variable-length integer.
    let edges = (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit, !(1 << bit), !0 << bit]);
    for id in [ID, BlockId::stream(1)] {
        macro_rules! check {
            ($values:expr) => {{
                let values: Vec<_> = $values.into_iter().collect();
                round_trip(&manager, pool, id, &values);
                round_trip(
                    &manager,
                    pool,
                    id,
                    &[Slice::new(&values), Slice::new(&[]), Slice::new(&values[..1])],
                );
            }};
        }
        check!([true, false]);
        check!(['\0', 'é', '\u{d7ff}', char::MAX]);
        check!([(); 1000]);
        check!([0.0, -0.0, f32::MIN_POSITIVE, f32::INFINITY, f32::NAN]);
        check!([0.1, -0.0, f64::MAX, f64::NEG_INFINITY, f64::NAN]);
        check!(edges.clone());
        check!(edges.clone().map(|edge| edge as u8));
        check!(edges.clone().map(|edge| edge as u16));
        check!(edges.clone().map(|edge| edge as u32));
        check!(edges.clone().map(|edge| edge as i8));
        check!(edges.clone().map(|edge| edge as i16));
        check!(edges.clone().map(|edge| edge as i32));
        check!(edges.clone().map(|edge| edge as i64));
        round_trip(&manager, pool, id, &["", "naïve", &"x".repeat(127), &"x".repeat(128)]);
        round_trip(&manager, pool, id, &[(&b""[..], ()), (&[0, 255], ())]);
        round_trip(&manager, pool, id, &[None, Some(None), Some(Some(0u8))]);
        round_trip(&manager, pool, id, &[(1u8, Some("fig"), -1i64), (2, None, 0)]);
        round_trip(&manager, pool, id, &[(1u8, 2u16, 3u32, 4u64, 5i8, 6i16, 7i32, "8")]);
        round_trip::<u8>(&manager, pool, id, &[]);
    }
}

#[test]
fn a_lent_slice_can_be_indexed_and_written_again() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let bytes = round_trip(&manager, pool, ID, &[Slice::new(&[-1i32, 2, 3])]);
    let mut reader = manager.reader::<Slice<i32>, _>(pool, ID, &bytes[..]).unwrap();
    let slice = reader.next_value().unwrap().unwrap();
    assert_eq!(
        (slice.len(), slice.get(0), slice.get(2), slice.get(3)),
        (3, Some(-1), Some(3), None)
    );
    assert_eq!(slice, Slice::new(&[-1, 2, 3]));
    assert_eq!(round_trip(&manager, pool, ID, &[slice]), bytes);
}

#[test]
fn values_of_any_length_survive_any_block_size_and_codec() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(4 << 20);
        let block_bytes = 128 + random.usize(..=(65536 - 128) >> (seed / 4 % 16));
        let manager = CODECS[seed as usize % 4].builder().block_bytes(block_bytes).build(&rig.pool);
        let manager = manager.unwrap();
        let model: Vec<(Vec<u8>, i64)> = (0..random.usize(..60))
            .map(|_| {
                let len = match random.u8(..10) {
                    0 => random.usize(..3 * block_bytes),
                    1 => block_bytes - random.usize(60..120),
                    _ => random.usize(..40),
                };
                let alphabet = random.u8(..);
                let key = (0..len).map(|_| random.u8(..) & alphabet & alphabet >> 1).collect();
                (key, random.i64(..) >> random.u32(..64))
            })
            .collect();

        let id = if random.bool() { ID } else { BlockId::stream(seed) };
        let pairs = model.iter().map(|(key, number)| (&key[..], *number));
        let buffer = manager.serialize_to_buffer(&rig.pool, id, pairs.clone()).unwrap();
        assert_eq!(buffer.chunks().map(<[u8]>::len).sum::<usize>(), buffer.len());
        let mut reader = manager.reader::<(&[u8], i64), _>(&rig.pool, id, buffer.source()).unwrap();
        for pair in pairs {
            assert_eq!(reader.next_value(), Ok(Some(pair)), "seed {seed}");
        }
        assert_eq!(reader.next_value(), Ok(None), "seed {seed}");
    }
}

#[test]
fn wrapped_bytes_survive_any_split_of_writes_and_reads() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(1 << 20);
        let manager = CODECS[seed as usize % 4].manager(&rig.pool);
        let model: Vec<u8> = (0..random.usize(..3000)).map(|_| random.u8(..2)).collect();
        let mut writer = manager.wrap_sink(&rig.pool, ID, Io(Vec::new())).unwrap();
        let mut rest = &model[..];
        while !rest.is_empty() {
            writer.write(rest.split_off(..random.usize(..=rest.len().min(600))).unwrap()).unwrap();
            if random.u8(..4) == 0 {
                writer.flush().unwrap();
            }
        }
        let Io(bytes) = writer.finish().unwrap();

        let mut reader = manager.wrap_source(&rig.pool, ID, Io(Hesitant(&bytes, false))).unwrap();
        let (mut read, mut buffer) = (Vec::<u8>::new(), [0; 600]);
        while let len @ 1.. = reader.read(&mut buffer[..random.usize(1..600)]).unwrap() {
            read.extend(&buffer[..len]);
        }
        assert_eq!(read, model, "seed {seed}");
    }
}

/// Gives a few bytes at a time, and is interrupted in between.
struct Hesitant<'a>(&'a [u8], bool);

impl Read for Hesitant<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        if self.1 {
            Err(io::ErrorKind::Interrupted.into())
        } else {
            (&mut self.0).take(7).read(buffer)
        }
    }
}

#[test]
fn flushed_values_can_be_read_before_the_stream_ends() {
    let rig = Rig::new(1 << 20);
    let manager = PLAIN.manager(&rig.pool);
    let mut bytes = Vec::new();
    let mut writer = manager.writer::<u64, _>(&rig.pool, ID, Io(&mut bytes)).unwrap();
    writer.write(&1).and(writer.flush()).and(writer.write(&2)).unwrap();
    drop(writer);

    let mut reader = manager.reader::<u64, _>(&rig.pool, ID, &bytes[..]).unwrap();
    assert_eq!(reader.next_value(), Ok(Some(1)));
    assert_eq!(corruption(reader.next_value()), "truncated");
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Row<'a> {
    name: &'a str,
    score: Option<u32>,
}

impl Value for Row<'_> {
    type Borrowed<'a> = Row<'a>;

    fn tag() -> TypeTag {
        TypeTag::named("Row")
    }
}

#[test]
fn a_serde_type_can_borrow_from_the_stream() {
    let rig = Rig::new(1 << 20);
    let rows = [Row { name: "fig", score: Some(3) }, Row { name: "", score: None }];
    round_trip(&PLAIN.manager(&rig.pool), &rig.pool, ID, &rows);
}

#[test]
fn reading_as_another_type_serializer_or_stream_is_an_error() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    for values in [&[1u32][..], &[]] {
        let bytes = round_trip(&manager, pool, ID, values);
        assert_eq!(read_all::<u64>(&manager, pool, ID, &bytes), Err(Error::WrongType));
        assert_eq!(read_all::<(u32, ())>(&manager, pool, ID, &bytes), Err(Error::WrongType));
        let as_serde = read_all::<Serde<u32>>(&manager, pool, ID, &bytes);
        assert!(matches!(as_serde, Err(Error::WrongSerializer { found: 1, .. })));
        for other in [BlockId::shuffle(8), BlockId::cached(7)] {
            assert_eq!(corruption(read_all::<u32>(&manager, pool, other, &bytes)), "wrong stream");
        }
    }
    let bytes = round_trip(&manager, pool, ID, &[Serde(1u32)]);
    assert_eq!(read_all::<Serde<i32>>(&manager, pool, ID, &bytes), Err(Error::WrongType));
}

#[test]
fn a_small_buffer_keeps_little_of_the_pool() {
    let rig = Rig::new(1 << 20);
    let manager = PLAIN.builder().build(&rig.pool).unwrap();
    let _buffer = manager.serialize_to_buffer(&rig.pool, ID, [1u8]).unwrap();
    assert!(rig.pool.used() - rig.baseline < 2048);
}

#[test]
fn streams_follow_one_another_on_a_pipe_that_stays_open() {
    for codec in CODECS {
        let rig = Rig::new(1 << 20);
        let (pool, manager) = (&rig.pool, codec.manager(&rig.pool));
        let (source, sink) = io::pipe().unwrap();
        let (mut source, mut sink) = (Io(source), Io(sink));
        for count in [300, 0, 1] {
            manager.serialize(pool, BlockId::shuffle(count), 0..count, &mut sink).unwrap();
        }
        for count in [300, 0, 1] {
            let id = BlockId::shuffle(count);
            let mut reader = manager.reader::<u64, _>(pool, id, &mut source).unwrap();
            assert!(std::iter::from_fn(|| reader.next_value().unwrap()).eq(0..count));
        }
    }
}

#[test]
fn owned_strings_and_vectors_are_compact() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    assert!(<(String, Vec<f32>)>::tag().is_compact());
    for id in [ID, BlockId::stream(1)] {
        round_trip(&manager, pool, id, &[vec![-1i64, i64::MAX], vec![]]);
        let bytes = round_trip(&manager, pool, id, &[("é".to_owned(), vec![0u8, 7])]);
        let lent = read_all::<(&str, &[u8])>(&manager, pool, id, &bytes);
        assert_eq!(lent.unwrap(), [r#"("é", [0, 7])"#]);
    }
}
