//! Which serializer and which codec each type and each kind of block gets.

use spillmap::{
    Drain, Error, Map,
    serializer::{BlockId, BlockKind, Serde, SerializerId, Slice, TypeTag, Value},
};
use spillmap_test_support::{FailingStore, Rig};

use crate::{CODECS, ID, LZ4, PLAIN, blocks, printed, read_all, round_trip};

/// Each kind, whether it picks the compact serializer, and whether it is compressed by default.
const KINDS: [(BlockKind, bool, bool); 5] = [
    (BlockKind::Shuffle, true, true),
    (BlockKind::Broadcast, true, true),
    (BlockKind::Spill, true, true),
    (BlockKind::Cached, true, false),
    (BlockKind::Stream, false, false),
];

fn compact_tags() -> Vec<TypeTag> {
    macro_rules! with_slices {
        ($($type:ty),*) => { vec![$(<$type>::tag(), Slice::<$type>::tag()),*] };
    }
    let mut tags = with_slices!(bool, char, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, ());
    tags.extend([
        <&str>::tag(),
        <(&str, u64)>::tag(),
        <(u64, &str)>::tag(),
        <(u8, (u8, u8))>::tag(),
    ]);
    tags
}

fn other_tags() -> Vec<TypeTag> {
    vec![
        Serde::<u64>::tag(),
        Serde::<Vec<u64>>::tag(),
        Serde::<[u64; 2]>::tag(),
        TypeTag::named(""),
        <(&str, Serde<u64>)>::tag(),
        <(Serde<u64>, &str)>::tag(),
        <(Serde<u64>, Serde<u64>)>::tag(),
    ]
}

#[test]
fn compact_types_get_the_compact_serializer_except_in_stream_blocks() {
    let rig = Rig::new(1 << 20);
    let manager = PLAIN.manager(&rig.pool);
    for (kind, picks, _) in KINDS {
        let expected = if picks { SerializerId::COMPACT } else { SerializerId::POSTCARD };
        for tag in compact_tags() {
            assert_eq!(manager.serializer_for(kind, tag), expected, "{kind:?} {tag:?}");
        }
        for tag in other_tags() {
            assert_eq!(
                manager.serializer_for(kind, tag),
                SerializerId::POSTCARD,
                "{kind:?} {tag:?}"
            );
        }

        let id = BlockId::new(kind, 1);
        assert_eq!(
            round_trip(&manager, &rig.pool, id, &[("a", 1u64)])[5],
            if picks { 1 } else { 2 }
        );
        assert_eq!(round_trip(&manager, &rig.pool, id, &[("a", Serde(1u64))])[5], 2);
    }
}

#[test]
fn each_type_has_its_own_tag() {
    let tags = [compact_tags(), other_tags()].concat();
    assert_eq!(tags.iter().collect::<std::collections::HashSet<_>>().len(), tags.len());
    assert_eq!(<&[u8]>::tag(), Slice::<u8>::tag());
    assert_eq!(Serde::<&Vec<(String, u8)>>::tag(), Serde::<Vec<(String, u8)>>::tag());
}

#[test]
fn compression_goes_by_kind_and_encryption_does_not() {
    let rig = Rig::new(1 << 20);
    for codec in CODECS {
        for (switched, switch) in KINDS.iter().flat_map(|kind| [(kind.0, true), (kind.0, false)]) {
            let manager = codec.builder().compress(switched, switch).build(&rig.pool).unwrap();
            assert_eq!(manager.encrypts(), codec.encrypt);
            for (kind, _, by_default) in KINDS {
                let compresses = codec.lz4 && if kind == switched { switch } else { by_default };
                assert_eq!(manager.compresses(kind), compresses);
                let bytes = round_trip(&manager, &rig.pool, BlockId::new(kind, 1), &["again"; 50]);
                let expected = u8::from(compresses) | u8::from(codec.encrypt) << 4;
                assert_eq!(bytes[6], expected, "{codec:?} {kind:?}");
            }
        }
    }
}

#[test]
fn a_block_that_does_not_shrink_is_kept_raw() {
    let rig = Rig::new(1 << 20);
    let mut noise = [0; 2000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let bytes = round_trip(&LZ4.manager(&rig.pool), &rig.pool, ID, &[&noise[..]]);
    assert!(blocks(&bytes)[1..].iter().all(|block| block[6] == 0));
}

#[test]
fn a_reader_needs_neither_the_writers_compression_nor_its_limit() {
    let (large, small) = (Rig::new(64 << 20), Rig::new(140 << 10));
    let values: Vec<u64> = (0..100_000).map(|number| number / 100).collect();
    let bytes = round_trip(&LZ4.builder().build(&large.pool).unwrap(), &large.pool, ID, &values);
    let reader = PLAIN.builder().build(&small.pool).unwrap();
    assert_eq!(read_all::<u64>(&reader, &small.pool, ID, &bytes), Ok(printed(values)));
}

#[test]
fn an_explicit_tag_picks_the_serializer_and_must_be_repeated() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let metres = TypeTag::named("metres");
    let buffer = manager.serialize_to_buffer_as(pool, ID, metres, [5u64]).unwrap();
    let read = |tag| manager.reader_as::<u64, _>(pool, ID, tag, buffer.source())?.next_value();
    assert_eq!(read(metres), Ok(Some(5)));
    assert_eq!(read(TypeTag::named("feet")), Err(Error::WrongType));
    assert!(matches!(read(u64::tag()), Err(Error::WrongSerializer { found: 2, .. })));
    assert!(matches!(read(u32::tag()), Err(Error::BadOption { option: "tag", .. })));
}

#[test]
fn a_drain_spills_by_the_managers_key_and_its_switch_for_spill_blocks() {
    for codec in CODECS {
        for switch in [true, false] {
            let (rig, store) = (Rig::new(1 << 20), FailingStore::default());
            let builder = codec.builder().compress(BlockKind::Spill, switch);
            let manager = builder.compress(BlockKind::Shuffle, !switch).build(&rig.pool).unwrap();
            let spill = manager.spill(&rig.pool, store.clone()).unwrap();
            drop(manager);
            let mut map = Map::new(&rig.pool).unwrap();
            let keys = || (0..3000u32).map(u32::to_le_bytes);
            map.append_batch(keys().map(|key| (key, b"a secret, a secret, a secret"))).unwrap();

            let mut drain = Drain::new(map, &spill).unwrap();
            rig.pool.reclaim(usize::MAX);
            let expected = u8::from(codec.lz4 && switch) | u8::from(codec.encrypt) << 4;
            assert_eq!(store.contents()[6], expected, "{codec:?} {switch}");
            assert_eq!(store.contents().windows(6).any(|text| text == b"secret"), !codec.encrypt);
            for key in keys() {
                assert_eq!(drain.next_record().unwrap().unwrap().0, key);
            }
            assert_eq!(drain.next_record(), Ok(None));
        }
    }
}

#[test]
fn options_out_of_range_are_refused_by_name() {
    let rig = Rig::new(1 << 20);
    for (block, value, name) in [
        (127, 1 << 20, "block_bytes"),
        (65537, 1 << 20, "block_bytes"),
        (4096, 4095, "max_value_bytes"),
        (4096, (1 << 30) + 1, "max_value_bytes"),
    ] {
        let built = PLAIN.builder().block_bytes(block).max_value_bytes(value).build(&rig.pool);
        assert!(matches!(built, Err(Error::BadOption { option, .. }) if option == name));
    }
}
