//! Which calls of a kind fail.

use std::sync::Mutex;

/// The calls that fail, counted from 0 from when the plan is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Plan {
    /// None.
    #[default]
    Never,
    /// This one.
    Once(usize),
    /// This one and all after it.
    From(usize),
}

/// Counts calls, and fails those that a [`Plan`] names.
#[derive(Debug, Default)]
pub struct Faults(Mutex<Tally>);

#[derive(Debug, Default)]
struct Tally {
    plan: Plan,
    calls: usize,
    failed: usize,
}

impl Faults {
    /// Sets the plan, and starts counting afresh.
    pub fn set(&self, plan: Plan) {
        *self.0.lock().unwrap() = Tally { plan, calls: 0, failed: 0 };
    }

    /// The calls since the plan was set.
    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }

    /// How many of them failed.
    pub fn failed(&self) -> usize {
        self.0.lock().unwrap().failed
    }

    /// Counts a call, and says whether it fails.
    pub(crate) fn next_fails(&self) -> bool {
        let mut tally = self.0.lock().unwrap();
        let fails = match tally.plan {
            Plan::Never => false,
            Plan::Once(call) => tally.calls == call,
            Plan::From(call) => tally.calls >= call,
        };
        tally.calls += 1;
        tally.failed += usize::from(fails);
        fails
    }
}
