//! No damaged stream passes for a whole one.

use spillmap::{
    EncryptionKey, Error, Map, Pool,
    serializer::{Slice, Source},
};
use spillmap_test_support::{Plan, Rig};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    CODECS, ENCRYPTED, ID, LZ4, Manager, PLAIN, SECRET, blocks, corruption, read_all, round_trip,
};

/// Several blocks of short values, and a value that spans blocks.
fn sample(manager: &Manager, pool: &Pool, word: &str) -> Vec<u8> {
    let long = word.repeat(100);
    let values: Vec<&str> = (0..100).map(|index| if index == 50 { &long } else { word }).collect();
    let bytes = round_trip(manager, pool, ID, &values);
    assert!(blocks(&bytes).len() >= 6);
    bytes
}

/// Checks under each codec that every stream that `damage` makes is refused.
fn sweep(damage: impl Fn(&[u8], &[u8]) -> Vec<Vec<u8>>) {
    for codec in CODECS {
        let rig = Rig::new(1 << 20);
        let manager = codec.manager(&rig.pool);
        let [stream, twin] = ["apple", "lemon"].map(|word| sample(&manager, &rig.pool, word));
        let damaged = damage(&stream, &twin);
        assert!(!damaged.is_empty());
        for (case, bytes) in damaged.iter().enumerate() {
            let result = read_all::<&str>(&manager, &rig.pool, ID, bytes);
            assert!(
                matches!(
                    result,
                    Err(Error::BlockCorrupt { .. } | Error::UnsupportedVersion { .. })
                ),
                "{codec:?}, case {case}: {result:?}"
            );
        }
    }
}

#[test]
fn every_flipped_bit_is_an_error() {
    sweep(|stream, _| {
        let flip = |bit: usize| {
            let mut bytes = stream.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        };
        (0..8 * stream.len()).map(flip).collect()
    });
}

#[test]
fn every_truncation_is_an_error() {
    sweep(|stream, _| (0..stream.len()).map(|len| stream[..len].to_vec()).collect());
}

#[test]
fn every_dropped_repeated_or_swapped_block_is_an_error() {
    sweep(|stream, _| {
        let (blocks, mut damaged) = (blocks(stream), Vec::new());
        for first in 0..blocks.len() {
            damaged.push([&blocks[..first], &blocks[first + 1..]].concat().concat());
            for second in 0..blocks.len() {
                let repeated = [&blocks[..second], &blocks[first..=first], &blocks[second..]];
                damaged.push(repeated.concat().concat());
            }
            for second in 0..first {
                let mut swapped = blocks.clone();
                swapped.swap(first, second);
                damaged.push(swapped.concat());
            }
        }
        // A block after the last one is the next stream's.
        damaged.retain(|bytes| !bytes.starts_with(stream));
        damaged
    });
}

#[test]
fn blocks_of_two_streams_of_the_same_name_cannot_be_mixed() {
    sweep(|stream, twin| {
        let (ours, theirs) = (blocks(stream), blocks(twin));
        (1..ours.len()).map(|cut| [&ours[..cut], &theirs[cut..]].concat().concat()).collect()
    });
}

#[test]
fn a_stream_opens_only_under_its_own_key() {
    let rig = Rig::new(1 << 20);
    let pool = &rig.pool;
    let (keyless, keyed) = (PLAIN.manager(pool), ENCRYPTED.manager(pool));
    let mut other_secret = SECRET;
    other_secret[31] ^= 1;
    let stranger = PLAIN
        .builder()
        .key(EncryptionKey::new(other_secret, spillmap_std::entropy))
        .build(pool)
        .unwrap();
    let (plain, encrypted) = (sample(&keyless, pool, "apple"), sample(&keyed, pool, "apple"));

    let refusal = |manager, bytes| corruption(read_all::<&str>(manager, pool, ID, bytes));
    assert_eq!(refusal(&stranger, &encrypted), "altered, or under another key");
    assert_eq!(refusal(&keyless, &encrypted), "encrypted, and there is no key");
    assert_eq!(refusal(&keyed, &plain), "not encrypted");
    let mixed = [blocks(&encrypted)[0], blocks(&plain)[1]].concat();
    assert_eq!(refusal(&keyed, &mixed), "not encrypted");
}

/// Gives an unencrypted block the checksum of its contents, as a faulty writer would.
fn reseal(block: &mut [u8]) {
    let (covered, checksum) = block.split_last_chunk_mut().unwrap();
    *checksum = xxh3_64(covered).to_le_bytes();
}

#[test]
fn a_length_that_lies_allocates_nothing() {
    let rig = Rig::new(1 << 20);
    let manager = PLAIN.manager(&rig.pool);
    let stream = round_trip(&manager, &rig.pool, ID, &["apple"]);
    // The stored length, the plain length, the group's length and the string's.
    for offset in [8, 12, 56, 64] {
        for lie in [100u32, 1000, 1 << 20, u32::MAX] {
            let mut bytes = stream.clone();
            bytes[offset..][..4].copy_from_slice(&lie.to_le_bytes());
            reseal(&mut bytes);
            let mut reader = manager.reader::<&str, _>(&rig.pool, ID, &bytes[..]).unwrap();
            rig.allocator.faults().set(Plan::Never);
            assert!(reader.next_value().is_err(), "{lie} at {offset}");
            assert_eq!(rig.allocator.faults().calls(), 0, "{lie} at {offset}");
        }
    }
}

#[test]
fn malformed_values_under_a_good_checksum_are_errors() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    macro_rules! check {
        ($type:ty, $value:expr, $offset:expr, $byte:expr) => {{
            let mut bytes = round_trip::<$type>(&manager, pool, ID, &[$value]);
            bytes[$offset] = $byte;
            reseal(&mut bytes);
            corruption(read_all::<$type>(&manager, pool, ID, &bytes));
        }};
    }
    check!(bool, true, 64, 2);
    check!(&str, "a", 65, 0xff);
    check!(char, char::MAX, 66, 0xff);
    check!(u16, u16::MAX, 66, 0xff);
    check!(u64, 1, 64, 0);
    check!(Slice<bool>, Slice::new(&[true]), 65, 2);
    check!(Slice<char>, Slice::new(&['a']), 66, 0xd8);
    // One value too few, and one too many.
    check!(u8, 1, 48, 0);
    check!(u8, 1, 48, 2);
}

#[test]
fn no_contents_under_a_good_checksum_cause_a_panic() {
    let rig = Rig::new(1 << 20);
    let (pool, mut random) = (&rig.pool, fastrand::Rng::with_seed(1));
    let mut refused = 0;
    for manager in [PLAIN.manager(pool), LZ4.manager(pool)] {
        let stream = round_trip(&manager, pool, ID, &[(&b"key"[..], &b"value"[..]); 12]);
        let raw = round_trip(&manager, pool, ID, &[7u8; 100]);
        for _ in 0..3000 {
            let [stream, raw] = [&stream, &raw].map(|stream| {
                let mut bytes = stream.clone();
                let offset = random.usize(..bytes.len());
                bytes[offset] = random.u8(..);
                reseal(&mut bytes);
                bytes
            });
            let values = read_all::<(&[u8], &[u8])>(&manager, pool, ID, &stream);
            let map = manager.read_map(Map::builder(pool), ID, &stream[..]);
            assert_eq!(map.map(|map| map.value_count()), values.map(|values| values.len()));
            let mut reader = manager.wrap_source(pool, ID, &raw[..]).unwrap();
            refused += usize::from(reader.read(&mut [0; 200]).is_err());
        }
    }
    assert!(refused > 1000);
}

#[test]
fn a_source_that_overstates_its_reads_is_an_error() {
    struct Boastful;
    impl Source for Boastful {
        fn read(&mut self, _: &mut [u8]) -> Result<usize, Error> {
            Ok(usize::MAX)
        }
    }
    let rig = Rig::new(1 << 20);
    let mut reader = PLAIN.manager(&rig.pool).reader::<u8, _>(&rig.pool, ID, Boastful).unwrap();
    corruption(reader.next_value());
}
