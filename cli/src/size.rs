//! Sizes as people type them.

use std::{fmt, str::FromStr};

/// A number of bytes. Every unit is a power of 1024, however it is spelled.
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl Size {
    /// The size as an amount of memory, capped at the address space.
    pub fn in_memory(self) -> usize {
        self.0.min(isize::MAX as u64) as usize
    }

    /// The size for people to read, such as `1.50 MiB`.
    pub fn rounded(self) -> String {
        match (self.0.max(1).ilog2() / 10).min(4) {
            0 => format!("{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
                format!("{:.2} {unit}", self.0 as f64 / (1_u64 << (10 * power)) as f64)
            }
        }
    }

    /// The next larger size that is short to type: there are 16 to each doubling.
    pub fn next_round(self) -> Self {
        Self((self.0 + 1).next_multiple_of(1 << (self.0 / 16).max(1).ilog2()))
    }
}

impl From<usize> for Size {
    fn from(bytes: usize) -> Self {
        Self(bytes as u64)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text);
        bytes.map(Self).map_err(|_| "expected a size such as 512K, 16M or 1.5G")
    }
}

/// Exact, so that it can be typed again.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let divides = |&(shift, _): &(u32, &str)| self.0 > 0 && self.0.trailing_zeros() >= shift;
        let (shift, unit) =
            [(30, "G"), (20, "M"), (10, "K")].into_iter().find(divides).unwrap_or((0, "B"));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}
