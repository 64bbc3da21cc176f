//! Random tables. Every column is a function of small random codes, so that equal keys are common.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::*,
        compute::{SortOptions, cast, sort_to_indices, take_record_batch},
        datatypes::{DataType, Field, Int32Type},
    },
    datasource::MemTable,
    prelude::col,
};
use fastrand::Rng;

/// The columns that queries group, join and sort by.
pub const KEYS: [&str; 14] = [
    "dense",
    "int",
    "small",
    "float",
    "decimal",
    "date",
    "flag",
    "text",
    "viewed",
    "dictionary",
    "bytes",
    "list",
    "pair",
    "floats",
];

/// The columns that queries add up. Their sums are exact, so the order of rows does not matter.
pub const NUMBERS: [&str; 7] = ["dense", "int", "small", "quarters", "single", "decimal", "wide"];

/// How the codes of a table are drawn.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    pub distinct: usize,
    /// The percentage of rows whose code is 0, and of those that are null.
    pub skew: usize,
    pub nulls: usize,
    pub partitions: usize,
    /// Each partition is sorted by `dense`, and the planner is told so.
    pub is_ordered: bool,
}

impl Shape {
    pub fn random(rng: &mut Rng, sizes: &[usize]) -> Self {
        let rows = *rng.choice(sizes).unwrap();
        // A join of two such keys has the square of their rows.
        let common = if rows < 1000 { 10 } else { 1 };
        Self {
            rows,
            distinct: rows / rng.usize(1..4) + 1,
            skew: *rng.choice(&[0, 0, common]).unwrap(),
            nulls: *rng.choice(&[0, common]).unwrap(),
            partitions: rng.usize(1..4),
            is_ordered: rng.u8(..3) == 0,
        }
    }

    pub fn table(&self, rng: &mut Rng) -> Arc<MemTable> {
        let whole = self.batch(rng);
        let part_rows = self.rows.div_ceil(self.partitions);
        let batch_rows = rng.usize(100..2000);
        let partitions = (0..self.partitions).map(|number| {
            let mut part = slice(&whole, number * part_rows, part_rows);
            if self.is_ordered {
                let order = sort_to_indices(&part["dense"], Some(SortOptions::default()), None);
                part = take_record_batch(&part, &order.unwrap()).unwrap();
            }
            // The slices have offsets, and the last may be empty.
            (0..=part_rows).step_by(batch_rows).map(|at| slice(&part, at, batch_rows)).collect()
        });
        let table = MemTable::try_new(whole.schema(), partitions.collect()).unwrap();
        let order = self.is_ordered.then(|| vec![col("dense").sort(true, false)]);
        Arc::new(table.with_sort_order(Vec::from_iter(order)))
    }

    fn batch(&self, rng: &mut Rng) -> RecordBatch {
        let codes: Vec<i32> =
            (0..self.rows)
                .map(|_| {
                    if rng.usize(..100) < self.skew { 0 } else { rng.usize(..self.distinct) as i32 }
                })
                .collect();
        let mut some = || -> std::vec::IntoIter<Option<i32>> {
            let keep = |&code| (rng.usize(..100) >= self.nulls).then_some(code);
            codes.iter().map(keep).collect::<Vec<_>>().into_iter()
        };
        let ints = |codes: std::vec::IntoIter<_>| Int32Array::from_iter(codes);
        let texts = |codes: std::vec::IntoIter<Option<i32>>| {
            StringArray::from_iter(codes.map(|code| code.map(text)))
        };
        let to = |array: &dyn Array, to| cast(array, &to).unwrap();
        let quarters = Float64Array::from_iter(some().map(|c| c.map(|c| f64::from(c - 9) / 4.0)));
        let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let lists =
            some().map(|c| c.map(|c| (0..c.min(1 + c % 3)).map(move |at| (at != 1).then_some(c))));
        let floats = Arc::new(Float64Array::from_iter(some().map(|code| code.map(float))));
        let pair = StructArray::new(
            vec![Field::new("n", DataType::Int32, true), Field::new("s", DataType::Utf8, true)]
                .into(),
            vec![Arc::new(ints(some())), Arc::new(texts(some()))],
            ints(some()).nulls().cloned(),
        );
        let nested_floats = StructArray::from(vec![(
            Arc::new(Field::new("f", DataType::Float64, true)),
            floats.clone() as ArrayRef,
        )]);
        let nullable: [(&str, ArrayRef); 16] = [
            (
                "int",
                Arc::new(Int64Array::from_iter(some().map(|c| c.map(|c| i64::from(c - 9) << 20)))),
            ),
            ("small", Arc::new(Int16Array::from_iter(some().map(|c| c.map(|c| -c as i16))))),
            ("float", floats),
            ("single", to(&quarters, DataType::Float32)),
            ("decimal", to(&quarters, DataType::Decimal128(15, 2))),
            ("wide", to(&quarters, DataType::Decimal256(50, 2))),
            ("quarters", Arc::new(quarters)),
            ("date", to(&ints(some()), DataType::Date32)),
            ("flag", Arc::new(BooleanArray::from_iter(some().map(|c| c.map(|c| c % 2 == 0))))),
            ("text", Arc::new(texts(some()))),
            ("viewed", to(&texts(some()), DataType::Utf8View)),
            ("dictionary", to(&texts(some()), dictionary)),
            ("bytes", to(&texts(some()), DataType::LargeBinary)),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
            ("pair", Arc::new(pair)),
            ("floats", Arc::new(nested_floats)),
        ];
        let required: [(&str, ArrayRef); 2] = [
            ("id", Arc::new(Int64Array::from_iter_values(0..self.rows as i64))),
            ("dense", Arc::new(Int64Array::from_iter_values(codes.iter().map(|&c| c.into())))),
        ];
        let required = required.map(|(name, array)| (name, array, false));
        let nullable = nullable.map(|(name, array)| (name, array, true));
        RecordBatch::try_from_iter_with_nullable(required.into_iter().chain(nullable)).unwrap()
    }
}

fn slice(batch: &RecordBatch, start: usize, rows: usize) -> RecordBatch {
    let start = start.min(batch.num_rows());
    batch.slice(start, rows.min(batch.num_rows() - start))
}

/// Empty, short enough to lie in a view, longer, and now and then longer than a block.
fn text(code: i32) -> String {
    match code {
        1 => String::new(),
        _ if code % 500 == 7 => format!("{code:é>3000}"),
        _ => format!("{code:0width$}", width = code as usize % 40),
    }
}

fn float(code: i32) -> f64 {
    let special = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    special.get(code as usize).copied().unwrap_or(f64::from(code) * -0.3)
}
