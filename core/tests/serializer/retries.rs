//! `WouldBlock` invites another try, so it is never repeated without one.

use std::io::{self, ErrorKind, Read};

use spillmap::{Error, serializer::Sink};
use spillmap_std::Io;
use spillmap_test_support::Rig;

use crate::{CODECS, ID, PLAIN, printed, read_all, round_trip};

/// Like a socket that does not block: before each few bytes, and before the end, nothing is ready.
struct Trickle<'a> {
    bytes: &'a [u8],
    step: u64,
    is_ready: bool,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_ready = !self.is_ready;
        if self.is_ready {
            return Err(ErrorKind::WouldBlock.into());
        }
        (&mut self.bytes).take(self.step).read(buffer)
    }
}

#[test]
fn a_reader_goes_on_wherever_its_source_would_block() {
    let rig = Rig::new(1 << 20);
    let texts: Vec<String> = (0..30).map(|index| "ab".repeat(index * index % 400)).collect();
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    for (codec, step) in CODECS.into_iter().flat_map(|codec| [1, 7, 300].map(|s| (codec, s))) {
        let (pool, manager) = (&rig.pool, codec.manager(&rig.pool));
        let stream = round_trip(&manager, pool, ID, &texts);
        // The typed reader's source is a byte reader, so both must pass the wait on.
        let mut wrapped = manager.wrap_sink(pool, ID, Io(Vec::new())).unwrap();
        wrapped.write(&stream).unwrap();
        let Io(wrapped) = wrapped.finish().unwrap();
        let socket = Io(Trickle { bytes: &wrapped, step, is_ready: false });
        let source = Io(Io(manager.wrap_source(pool, ID, socket).unwrap()));
        let mut reader = manager.reader::<&str, _>(pool, ID, source).unwrap();

        let (mut read, mut waits) = (Vec::new(), 0);
        loop {
            match reader.next_value() {
                Ok(Some(text)) => read.push(text.to_owned()),
                Ok(None) => break,
                Err(Error::WouldBlock) if waits <= wrapped.len() => waits += 1,
                Err(error) => panic!("{error}, after {waits} waits"),
            }
        }
        assert_eq!(read, texts);
        assert!(waits as u64 >= wrapped.len() as u64 / step);
    }
}

/// Would block at the first call of one method.
struct Busy(Vec<u8>, &'static str);

impl Busy {
    fn call(&mut self, method: &str) -> Result<(), Error> {
        if self.1 != method {
            return Ok(());
        }
        self.1 = "";
        Err(Error::WouldBlock)
    }
}

impl Sink for Busy {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.call("write").map(|()| self.0.extend(bytes))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.call("flush")
    }
}

#[test]
fn a_writer_says_would_block_only_where_it_can_go_on() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let writer = |method| manager.writer::<u8, _>(pool, ID, Busy(Vec::new(), method)).unwrap();

    let mut flushed = writer("flush");
    assert_eq!(flushed.write(&1).and(flushed.flush()), Err(Error::WouldBlock));
    flushed.flush().and(flushed.write(&2)).unwrap();
    let Busy(bytes, _) = flushed.finish().unwrap();
    assert_eq!(read_all::<u8>(&manager, pool, ID, &bytes), Ok(printed([1, 2])));

    for method in ["write", "flush"] {
        assert!(matches!(writer(method).finish(), Err(Error::BadOption { option: "sink", .. })));
    }
}
