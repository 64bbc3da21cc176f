//! A `SpillMap` against its model, on any machine, with rivals and faults.

use arbitrary::Arbitrary;
use fastrand::Rng;
use spillmap::Error;
use spillmap_test_support::{
    Rival,
    spill_map_model::{Call, Op, Options, Widths, check},
};

use crate::{
    input::{Rest, Rows, skewed},
    machine::{Faults, Machine},
};

/// About the most rows of a run.
const WORK: usize = 3000;

/// The input.
#[derive(Arbitrary, Debug)]
pub struct Case {
    machine: Machine,
    faults: Faults,
    widths: Widths,
    /// Half of its values leave the default.
    record_shift: u8,
    /// Most values ask for a good hash, since collisions make a run slow.
    hashes: u8,
    /// The limit is the map's minimum and up to 512 KiB, most often little.
    spare_shift: u8,
    steps: Rest<Step>,
}

/// An [`Op`], whose rival comes from a seed.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Step {
    Calls(Call, Rows),
    Insert(Rows),
    Reclaim,
    CatchUp { shift: u8 },
    Now { rival: u8 },
    Later { results: u8, rival: u8 },
    Steps { shift: u8 },
}

impl Case {
    /// Runs it.
    pub fn run(&self) {
        let options = Options {
            max_record_bytes: (self.record_shift < 128).then(|| 64 << (self.record_shift % 8)),
            hashes: self.hashes.checked_sub(224),
            widths: self.widths,
        };
        let Err(Error::PoolTooSmall { minimum, .. }) = check(&self.machine.rig(2048), options, &[])
        else {
            panic!("2 KiB is too little for any map");
        };
        let limit = minimum + (1 << (self.spare_shift % 20)) - 1;
        let max_record_bytes = options.max_record_bytes.unwrap_or(limit / 64);
        let mut work = if options.hashes.is_some() { WORK / 4 } else { WORK };
        let ops: Vec<_> =
            self.steps.iter().map(|step| step.op(max_record_bytes, &mut work)).collect();

        let rig = self.machine.rig(limit);
        self.faults.set(&rig);
        if let Err(error) = check(&rig, options, &ops) {
            self.machine.assert_explains(&rig, error);
        }
        assert!(rig.pool.peak() <= limit);
    }
}

impl Step {
    fn op(self, max_record_bytes: usize, work: &mut usize) -> Op {
        let act = |seed: u8| Rival::random(&mut Rng::with_seed(seed.into()));
        let mut calls =
            |call, rows: Rows| Op::Calls(call, rows.generate(max_record_bytes, None, work));
        match self {
            Self::Calls(call, rows) => calls(call, rows),
            Self::Insert(rows) => calls(Call::Insert, rows),
            Self::Reclaim => Op::Now(Rival::Reclaim(usize::MAX)),
            Self::CatchUp { shift } => Op::CatchUp(1 << (shift % 20)),
            Self::Now { rival } => Op::Now(act(rival)),
            Self::Later { results, rival } => Op::Later(skewed(results), act(rival)),
            Self::Steps { shift } => Op::Steps(1 << (shift % 20)),
        }
    }
}
