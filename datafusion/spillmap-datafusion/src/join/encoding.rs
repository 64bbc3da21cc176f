//! Decides what a join's rows hold, and encodes them.
//!
//! A row's key is the join's keys. Its value is the columns that the output or the filter needs,
//! except those that can be read back from the key.
//!
//! Where nulls equal nothing, a row with a null key is left out. If the join has to give it as
//! unmatched, it stays, and its key ends with a *tag* that no key of the other side has.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt8Array, UInt64Array},
        buffer::NullBuffer,
        compute::FilterBuilder,
        datatypes::{DataType, Schema, SchemaRef},
    },
    common::{JoinSide, JoinType, NullEquality, not_impl_err, utils::normalize_float_zero},
    error::Result,
    physical_expr::expressions::Column,
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
        joins::{
            HashJoinExec,
            utils::{ColumnIndex, JoinFilter, build_join_schema},
        },
    },
};
use spillmap::JoinKind;

use crate::rows::{Records, RowCodec, Widths};

/// The positions of the two sides in arrays.
pub(super) const BUILD: usize = 0;
pub(super) const PROBE: usize = 1;

/// Where a column of the results comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Key { side: usize, column: usize },
    Value { side: usize, column: usize },
    Mark,
}

pub(super) struct Encoding {
    pub(super) kind: JoinKind,
    pub(super) sides: [Side; 2],
    pub(super) schema: SchemaRef,
    pub(super) output: Vec<Source>,
    pub(super) filter: Option<(JoinFilter, Vec<Source>)>,
    /// The number of each result's probe row, if the join has promised their order.
    pub(super) row_number: Option<Source>,
    pub(super) is_null_aware: bool,
    /// The tag of each result's build row, if a null-aware join can have null keys there.
    pub(super) build_tag: Option<Source>,
}

pub(super) struct Side {
    pub(super) key_codec: RowCodec,
    pub(super) value_codec: RowCodec,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// The input's columns that make up the value.
    carried: Vec<usize>,
    /// Whether rows with a null key are left out.
    drops_null_keys: bool,
    /// The tag of a null key, if keys have tags. Other keys have 0.
    null_tag: Option<u8>,
    /// Whether the value ends with the row's number.
    is_numbered: bool,
}

/// The kind, and for each side whether it gives rows that match nothing.
fn kind_of(join_type: JoinType) -> (JoinKind, [bool; 2]) {
    match join_type {
        JoinType::Inner => (JoinKind::Inner, [false, false]),
        JoinType::Left => (JoinKind::BuildOuter, [true, false]),
        JoinType::Right => (JoinKind::ProbeOuter, [false, true]),
        JoinType::Full => (JoinKind::FullOuter, [true, true]),
        JoinType::LeftSemi => (JoinKind::BuildSemi, [false, false]),
        JoinType::RightSemi => (JoinKind::ProbeSemi, [false, false]),
        JoinType::LeftAnti => (JoinKind::BuildAnti, [true, false]),
        JoinType::RightAnti => (JoinKind::ProbeAnti, [false, true]),
        JoinType::LeftMark => (JoinKind::BuildMark, [true, false]),
        JoinType::RightMark => (JoinKind::ProbeMark, [false, true]),
    }
}

/// Whether this is a flat type whose values can be read back from a key unchanged. A float cannot,
/// since keys turn negative zero into zero.
pub(super) fn is_exact(data_type: &DataType) -> bool {
    (data_type.is_primitive() && !data_type.is_floating()) || data_type.is_string()
}

/// The input's column that `key` is, if it is just a column of an exact type.
fn exact_column(key: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<usize> {
    let column = key.downcast_ref::<Column>()?.index();
    is_exact(schema.field(column).data_type()).then_some(column)
}

impl Encoding {
    /// Fails if the sides' keys have different types, or a column has one that no row can hold.
    pub(super) fn new(stock: &HashJoinExec) -> Result<Self> {
        let (kind, gives_unmatched) = kind_of(stock.join_type);
        let schemas = [stock.left().schema(), stock.right().schema()];
        let keys: [Vec<_>; 2] = <(Vec<_>, Vec<_>)>::from_iter(stock.on.iter().cloned()).into();
        for (build, probe) in &stock.on {
            let types = [build.data_type(&schemas[BUILD])?, probe.data_type(&schemas[PROBE])?];
            // The planner casts both to one type, but lets the names of nested fields differ.
            if types[BUILD] != types[PROBE] && !types.iter().all(DataType::is_nested) {
                return not_impl_err!("a join of {} with {}", types[BUILD], types[PROBE]);
            }
        }

        let mut carried = [Vec::new(), Vec::new()];
        let mut source = |index: &ColumnIndex| {
            let side = match index.side {
                JoinSide::Left => BUILD,
                JoinSide::Right => PROBE,
                JoinSide::None => return Source::Mark,
            };
            let is_it = |key| exact_column(key, &schemas[side]) == Some(index.index);
            match keys[side].iter().position(is_it) {
                Some(column) => Source::Key { side, column },
                None => Source::Value { side, column: place(&mut carried[side], index.index) },
            }
        };
        let (_, columns) = build_join_schema(&schemas[BUILD], &schemas[PROBE], &stock.join_type);
        let output = match &stock.projection {
            Some(projection) => projection.iter().map(|&column| source(&columns[column])).collect(),
            None => columns.iter().map(&mut source).collect(),
        };
        let filter = stock.filter().map(|filter| {
            (filter.clone(), filter.column_indices().iter().map(&mut source).collect())
        });

        let nulls_match = stock.null_equality == NullEquality::NullEqualsNull;
        let keeps_null_keys = gives_unmatched.map(|gives| gives || nulls_match);
        // Only a plain column is trusted to be non-nullable. Expressions often report their
        // nullability wrongly.
        let can_hold_null = |side: usize, key: usize| {
            let (key, schema) = (&keys[side][key], &schemas[side]);
            keeps_null_keys[side]
                && exact_column(key, schema).is_none_or(|column| schema.field(column).is_nullable())
        };
        let nullable: Vec<_> = (0..stock.on.len())
            .map(|key| can_hold_null(BUILD, key) || can_hold_null(PROBE, key))
            .collect();
        let has_tags = !nulls_match && nullable.contains(&true);
        let is_ordered =
            stock.maintains_input_order()[PROBE] && stock.right().output_ordering().is_some();

        let side = |side: usize| -> Result<Side> {
            let (schema, is_numbered) = (&schemas[side], is_ordered && side == PROBE);
            let types = keys[side].iter().map(|key| key.data_type(schema));
            let types = types.collect::<Result<Vec<_>>>()?;
            let tag = has_tags.then_some((&DataType::UInt8, false));
            let fields = carried[side].iter().map(|&column| schema.field(column));
            let values = fields.map(|field| (field.data_type(), field.is_nullable()));
            let number = is_numbered.then_some((&DataType::UInt64, false));
            Ok(Side {
                key_codec: RowCodec::new(types.iter().zip(nullable.iter().copied()).chain(tag))?,
                value_codec: RowCodec::new(values.chain(number))?,
                keys: keys[side].clone(),
                carried: carried[side].clone(),
                drops_null_keys: !keeps_null_keys[side],
                null_tag: has_tags.then_some(1 + side as u8),
                is_numbered,
            })
        };
        let sides = [side(BUILD)?, side(PROBE)?];
        let row_number = Source::Value { side: PROBE, column: carried[PROBE].len() };
        let build_tag = Source::Key { side: BUILD, column: stock.on.len() };
        Ok(Self {
            kind,
            sides,
            schema: stock.schema(),
            output,
            filter,
            row_number: is_ordered.then_some(row_number),
            is_null_aware: stock.null_aware,
            build_tag: (stock.null_aware && has_tags).then_some(build_tag),
        })
    }

    /// The most results that can be decoded at once.
    pub(super) fn max_rows(&self) -> usize {
        let codecs = self.sides.iter().flat_map(|side| [&side.key_codec, &side.value_codec]);
        codecs.map(RowCodec::max_rows).min().unwrap_or(usize::MAX)
    }

    /// The bytes of a key and of the wider side's value, if those are fixed.
    pub(super) fn widths(&self) -> Widths {
        let [build, probe] = &self.sides;
        Some((build.key_codec.width()?, build.value_codec.width()?.max(probe.value_codec.width()?)))
    }
}

/// The position of `column` in `columns`, to which it is added if need be.
fn place(columns: &mut Vec<usize>, column: usize) -> usize {
    columns.iter().position(|&other| other == column).unwrap_or_else(|| {
        columns.push(column);
        columns.len() - 1
    })
}

/// Encodes one side's batches, and holds the rows of the last.
pub(super) struct Encoder {
    pub(super) records: Records,
    /// The number of input rows so far, including those left out for a null key.
    pub(super) rows_seen: u64,
    pub(super) has_seen_null_key: bool,
}

impl Encoder {
    pub(super) fn new(widths: Widths) -> Self {
        Self { records: Records::new(widths), rows_seen: 0, has_seen_null_key: false }
    }

    pub(super) fn encode(&mut self, side: &Side, batch: &RecordBatch) -> Result<()> {
        let mut len = batch.num_rows();
        let key = |key: &Arc<dyn PhysicalExpr>| {
            Ok(normalize_float_zero(&key.evaluate(batch)?.into_array(len)?))
        };
        let mut keys = side.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let mut values: Vec<ArrayRef> =
            side.carried.iter().map(|&column| Arc::clone(batch.column(column))).collect();
        let numbers = self.rows_seen..self.rows_seen + len as u64;
        self.rows_seen = numbers.end;
        if side.is_numbered {
            values.push(Arc::new(UInt64Array::from_iter_values(numbers)));
        }

        let nulls = keys.iter().fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
        });
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        self.has_seen_null_key |= nulls.is_some();
        if let Some(tag) = side.null_tag {
            let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let tags = (0..len).map(|row| if is_null(row) { tag } else { 0 });
            keys.push(Arc::new(UInt8Array::from_iter_values(tags)));
        }
        if let Some(nulls) = nulls.filter(|_| side.drops_null_keys) {
            let kept = FilterBuilder::new(&BooleanArray::new(nulls.into_inner(), None)).build();
            for column in keys.iter_mut().chain(&mut values) {
                *column = kept.filter(column)?;
            }
            len = kept.count();
        }
        side.key_codec.encode(&keys, len, &mut self.records.keys)?;
        side.value_codec.encode(&values, len, &mut self.records.values)
    }
}
