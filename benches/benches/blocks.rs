//! Blocks against the bare codec and cipher calls, and the compact serializer against postcard.
//!
//! The two sides of a row take turns to go first. A time is the median of its rounds, and a ratio
//! is the median of each round's, so that noise which lasts longer than a round cancels.

use std::{alloc::System, hint::black_box, time::Instant};

use chacha20poly1305::{AeadInOut, KeyInit, Tag, XChaCha20Poly1305, XNonce, aead::inout::InOutBuf};
use lz4_flex::block::{
    CompressTable, compress_into_with_table, decompress_into, get_maximum_output_size,
};
use spillmap::{
    Compression, EncryptionKey, Pool,
    serializer::{BlockId, Postcard, SerializerManager, Sink, Slice, Source},
};
use spillmap_benches::{median, mix, quartiles, verdict};
use spillmap_std::Io;

const SECRET: [u8; 32] = [7; 32];
const ID: BlockId = BlockId::shuffle(1);
/// About the payload of a full block.
const PIECE_BYTES: usize = 65_400;
const ROUNDS: usize = 61;

fn main() {
    // The bare calls reuse their buffers. On `System` streams do too; `Heap` maps them afresh.
    let pool = spillmap_std::pool_builder(16 << 20).unwrap().build(System).unwrap();
    codecs(&pool);
    serializers(&pool);
}

/// Prints a row: both times, and how many times as fast as `theirs` `ours` is.
fn race(name: &str, target: Option<f64>, theirs: &mut dyn FnMut(), ours: &mut dyn FnMut()) {
    let round = |index: usize| {
        if index.is_multiple_of(2) {
            [micros(theirs), micros(ours)]
        } else {
            let ours = micros(ours);
            [micros(theirs), ours]
        }
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let theirs = median(rounds.iter().map(|[theirs, _]| *theirs));
    let ours = median(rounds.iter().map(|[_, ours]| *ours));
    let [low, ratio, high] = quartiles(rounds.iter().map(|[theirs, ours]| theirs / ours));
    let ratio = verdict(ratio, target);
    println!("| {name} | {theirs:.0} | {ours:.0} | {ratio} | {low:.2} to {high:.2} |");
}

fn heading(theirs: &str, ours: &str) {
    println!("\n| Pass | {theirs} µs | {ours} µs | Ratio | Middle half of the rounds |");
    println!("| --- | --- | --- | --- | --- |");
}

fn micros(pass: &mut dyn FnMut()) -> f64 {
    let start = Instant::now();
    black_box(pass)();
    start.elapsed().as_secs_f64() * 1e6
}

/// Words of 2 to 9 letters, of which a few are common and most are rare.
fn word(index: u64) -> String {
    let id = mix(index) >> (48 + mix(!index) % 16);
    let letters = (0..2 + id % 8).map(|place| b'a' + (mix(id << 4 | place) % 26) as u8);
    letters.map(char::from).collect()
}

/// The calls alone, straight from the input to the output: no copy and no checksum.
struct Bare {
    table: Option<CompressTable>,
    cipher: Option<XChaCha20Poly1305>,
    /// Each piece's stored length and tag.
    pieces: Vec<(usize, Tag)>,
    stored: Vec<u8>,
    scratch: Vec<u8>,
}

impl Bare {
    fn new(lz4: bool, encrypt: bool, len: usize) -> Self {
        Self {
            table: lz4.then(CompressTable::small),
            cipher: encrypt.then(|| XChaCha20Poly1305::new(&SECRET.into())),
            pieces: Vec::new(),
            stored: vec![0; get_maximum_output_size(len + PIECE_BYTES)],
            scratch: vec![0; get_maximum_output_size(PIECE_BYTES)],
        }
    }

    fn write(&mut self, text: &[u8]) {
        self.pieces.clear();
        let mut room = &mut self.stored[..];
        for piece in text.chunks(PIECE_BYTES) {
            let body = match &mut self.table {
                Some(table) => {
                    let len = compress_into_with_table(piece, room, table).unwrap();
                    room.split_off_mut(..len).unwrap().into()
                }
                None => InOutBuf::new(piece, room.split_off_mut(..piece.len()).unwrap()).unwrap(),
            };
            let len = body.len();
            let tag = self.cipher.as_ref().map_or_else(Tag::default, |cipher| {
                cipher.encrypt_inout_detached(&XNonce::default(), &[], body).unwrap()
            });
            self.pieces.push((len, tag));
        }
    }

    /// Puts the pieces `stride` bytes apart. With 0 each replaces the last, and stays in cache.
    fn read(&mut self, text: &mut [u8], stride: usize) {
        let mut stored = &self.stored[..];
        for (index, (len, tag)) in self.pieces.iter().enumerate() {
            let piece_len = PIECE_BYTES.min(text.len() - index * PIECE_BYTES);
            let piece = black_box(&mut text[index * stride..][..piece_len]);
            let mut body = stored.split_off(..*len).unwrap();
            if let Some(cipher) = &self.cipher {
                let plain =
                    if self.table.is_some() { &mut self.scratch[..*len] } else { &mut *piece };
                let buffers = InOutBuf::new(body, plain).unwrap();
                cipher.decrypt_inout_detached(&XNonce::default(), &[], buffers, tag).unwrap();
                body = &self.scratch[..*len];
            }
            if self.table.is_some() {
                decompress_into(body, piece).unwrap();
            }
        }
    }
}

fn codecs(pool: &Pool) {
    heading("Bare", "Blocks");
    let text: Vec<u8> = (0..300_000).flat_map(|index| (word(index) + "\n").into_bytes()).collect();
    for (name, lz4, encrypt) in
        [("lz4", true, false), ("encrypt", false, true), ("both", true, true)]
    {
        let compression = if lz4 { Compression::Lz4 } else { Compression::None };
        let mut builder = SerializerManager::builder(Postcard).compression(compression);
        if encrypt {
            builder = builder.key(EncryptionKey::new(SECRET, spillmap_std::entropy));
        }
        let manager = builder.build(pool).unwrap();
        let write = |stream: &mut Vec<u8>| {
            stream.clear();
            let mut writer = manager.wrap_sink(pool, ID, Io(stream)).unwrap();
            writer.write(&text).unwrap();
            writer.finish().unwrap();
        };
        let read = |stream: &[u8], mut room: &mut [u8]| {
            let mut reader = manager.wrap_source(pool, ID, stream).unwrap();
            while !room.is_empty() {
                let len = reader.read(room).unwrap();
                room = &mut room[len..];
            }
        };

        // Values are lent from the payload, as an operator's records are.
        let values =
            manager.serialize(pool, ID, text.chunks(PIECE_BYTES), Io(Vec::new())).unwrap().0;
        let lend = |visit: &mut dyn FnMut(&[u8])| {
            let mut reader = manager.reader::<&[u8], _>(pool, ID, &values[..]).unwrap();
            while let Some(piece) = reader.next_value().unwrap() {
                visit(black_box(piece));
            }
        };
        let mut lent = Vec::new();
        lend(&mut |piece| lent.extend_from_slice(piece));

        let (mut bare, mut stream) = (Bare::new(lz4, encrypt, text.len()), Vec::new());
        let (mut theirs, mut ours) = (vec![0; text.len()], vec![0; text.len()]);
        bare.write(&text);
        bare.read(&mut theirs, PIECE_BYTES);
        write(&mut stream);
        read(&stream, &mut ours);
        assert!(theirs == text && ours == text && lent == text);

        let row = |pass, target, theirs: &mut dyn FnMut(), ours: &mut dyn FnMut()| {
            race(&format!("{name}, {pass}"), target, theirs, ours);
        };
        let target = Some(0.8);
        row("write", target, &mut || bare.write(&text), &mut || write(&mut stream));
        row("read, lent", target, &mut || bare.read(&mut theirs, 0), &mut || lend(&mut |_| ()));
        let mut copy_out = || read(&stream, &mut ours);
        row("read, copied", target, &mut || bare.read(&mut theirs, PIECE_BYTES), &mut copy_out);
    }
}

/// Times `$values` under both serializers, in the same blocks: stream blocks get the default.
macro_rules! race_serializers {
    ($pool:expr, $name:expr, $values:ident: $type:ty, |$value:pat_param| $digest:expr) => {{
        let manager = SerializerManager::builder(Postcard).build($pool).unwrap();
        let expected = $values.iter().map(|&$value| $digest).fold(0, u64::wrapping_add);
        let write = |id, stream: &mut Vec<u8>| {
            stream.clear();
            manager.serialize($pool, black_box(id), $values.iter().copied(), Io(stream)).unwrap();
        };
        let read = |id, stream: &[u8]| {
            let mut reader = manager.reader::<$type, _>($pool, black_box(id), stream).unwrap();
            let mut sum = 0u64;
            while let Some($value) = reader.next_value().unwrap() {
                sum = sum.wrapping_add($digest);
            }
            assert_eq!(sum, expected);
        };
        let (default, mut theirs, mut ours) = (BlockId::stream(1), Vec::new(), Vec::new());
        let (name, target) = (concat!($name, ", write"), Some(1.0));
        race(name, target, &mut || write(default, &mut theirs), &mut || write(ID, &mut ours));
        let name = concat!($name, ", read");
        race(name, target, &mut || read(default, &theirs), &mut || read(ID, &ours));
    }};
}

fn serializers(pool: &Pool) {
    heading("Postcard", "Compact");
    let indexes = || 0..100_000;
    let small: Vec<u64> = indexes().map(|index| mix(index) % 100).collect();
    let mixed: Vec<u64> = indexes().map(|index| mix(index) >> (mix(!index) % 64)).collect();
    let floats: Vec<f64> = mixed.iter().map(|&number| number as f64).collect();
    let words: Vec<String> = indexes().map(word).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let pairs: Vec<(&str, u64)> = words.iter().copied().zip(mixed.iter().copied()).collect();
    let slices: Vec<Slice<u64>> = mixed.chunks(16).map(Slice::new).collect();

    race_serializers!(pool, "small integers", small: u64, |number| number);
    race_serializers!(pool, "mixed integers", mixed: u64, |number| number);
    race_serializers!(pool, "floats", floats: f64, |float| float.to_bits());
    race_serializers!(pool, "strings", words: &str, |word| word.len() as u64);
    race_serializers!(pool, "pairs", pairs: (&str, u64), |(word, n)| word.len() as u64 ^ n);
    race_serializers!(pool, "slices", slices: Slice<u64>, |slice| slice.iter().fold(0, u64::wrapping_add));
}
