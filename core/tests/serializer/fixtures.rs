//! Streams of format 1 that another process wrote. They must open for ever, on any machine.
//!
//! Never change a fixture. To add one, add its case and run the ignored test.

use std::{fs, path::PathBuf};

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};
use spillmap::{
    Error, Map, Pool,
    serializer::{BlockId, Serde, Slice, TypeTag},
};
use spillmap_std::Io;
use spillmap_test_support::Rig;

use crate::{CODECS, Codec, ID, PLAIN, blocks, printed, read_all, round_trip};

const MAP_ID: BlockId = BlockId::broadcast(3);

fn path(contents: &str, codec: Codec) -> PathBuf {
    format!("{}/tests/fixtures/format-1/{contents}-{}.bin", env!("CARGO_MANIFEST_DIR"), codec.name)
        .into()
}

type Scalars = (((bool, char), (f32, f64)), (((u8, u16), (u32, u64)), ((i8, i16), (i32, i64))));
type Everything<'a> = ((&'a str, &'a [u8]), ((Slice<'a, u16>, ()), Scalars));

/// Every scalar, and each kind of slice. One value spans blocks.
fn compact() -> Vec<Everything<'static>> {
    let value = |index: u32| {
        let number = 0x0123_4567_89ab_cdef_u64 >> (7 * index);
        let bytes = &[0xab; 500][..if index == 4 { 500 } else { 40 }];
        let unsigned = ((number as u8, number as u16), (number as u32, number));
        let signed = ((number as i8, number as i16), (number as i32, -(number as i64)));
        let others = ((index.is_multiple_of(2), 'é'), (index as f32 / 4.0, -0.1));
        (("naïve", bytes), ((Slice::new(&[1, 0x0203]), ()), (others, (unsigned, signed))))
    };
    (0..10).map(value).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize, Schema)]
struct Reading {
    place: String,
    degrees: Option<i32>,
}

fn postcard() -> Vec<Serde<Reading>> {
    let reading = |index| Reading {
        place: format!("weather station {index}"),
        degrees: (index % 3 > 0).then_some(100 - 10 * index),
    };
    (0..30).map(reading).map(Serde).collect()
}

fn map(pool: &Pool) -> Map {
    let mut map = Map::new(pool).unwrap();
    map.append(b"", b"").unwrap();
    map.append_batch((0..30).map(|index| (format!("key {}", index % 7), format!("value {index}"))))
        .unwrap();
    map
}

#[test]
fn every_fixture_opens_whole() {
    let rig = Rig::new(1 << 20);
    let pool = &rig.pool;
    for codec in CODECS {
        let manager = codec.builder().build(pool).unwrap();
        let [of_compact, of_postcard, of_map] = ["compact", "postcard", "map"].map(|contents| {
            let bytes = fs::read(path(contents, codec)).unwrap();
            assert!(blocks(&bytes).len() > 1);
            assert_eq!(bytes[6], u8::from(codec.lz4) | u8::from(codec.encrypt) << 4);
            bytes
        });
        assert_eq!(read_all::<Everything>(&manager, pool, ID, &of_compact), Ok(printed(compact())));
        assert_eq!(
            read_all::<Serde<Reading>>(&manager, pool, ID, &of_postcard),
            Ok(printed(postcard()))
        );
        let read = manager.read_map(Map::builder(pool), MAP_ID, &of_map[..]).unwrap();
        assert!(read.iter().eq(map(pool).iter()));
        assert_eq!(read.get_all(b"key 6").count(), 4);
    }
}

fn written(pool: &Pool, codec: Codec) -> [(PathBuf, Vec<u8>); 3] {
    let manager = codec.manager(pool);
    // The fixtures' tag is from before tags covered shapes.
    let readings = manager.serialize_to_buffer_as(pool, ID, TypeTag::named("Reading"), postcard());
    [
        (path("compact", codec), round_trip(&manager, pool, ID, &compact())),
        (path("postcard", codec), readings.unwrap().chunks().flatten().copied().collect()),
        (
            path("map", codec),
            manager.write_map(pool, MAP_ID, &map(pool), Io(Vec::new())).unwrap().0,
        ),
    ]
}

#[test]
fn plain_streams_are_written_as_the_fixtures_were() {
    for (path, bytes) in written(&Rig::new(1 << 20).pool, PLAIN) {
        assert_eq!(bytes, fs::read(&path).unwrap(), "{path:?}");
    }
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let rig = Rig::new(1 << 20);
    let mut bytes = fs::read(path("postcard", PLAIN)).unwrap();
    bytes[4] = 2;
    let error =
        read_all::<Serde<Reading>>(&PLAIN.manager(&rig.pool), &rig.pool, ID, &bytes).unwrap_err();
    assert!(matches!(error, Error::UnsupportedVersion { version: 2, .. }));
    assert_eq!(error.to_string(), "block format version 2 is not supported");
}

#[test]
#[ignore = "it writes to the source tree"]
fn write_missing_fixtures() {
    let rig = Rig::new(1 << 20);
    for (path, bytes) in CODECS.into_iter().flat_map(|codec| written(&rig.pool, codec)) {
        if !path.exists() {
            fs::write(path, bytes).unwrap();
        }
    }
}
