//! A column of any Arrow type comes back unchanged from a join and a sort that have spilled.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::*,
        compute::{cast, take_record_batch},
        datatypes::{DataType, Field, Int16Type, UnionFields},
    },
    execution::runtime_env::RuntimeEnvBuilder,
    physical_plan::collect,
    prelude::SessionConfig,
};
use spillmap_datafusion::SpillmapRule;

use crate::{lines, our_nodes, plan, session};

/// More than a dictionary with narrow keys has.
const ROWS: i32 = 300;

fn columns() -> Vec<ArrayRef> {
    let codes = || (0..ROWS).map(|row| (row % 7 != 3).then_some(row % 100));
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter(codes()));
    let to = |array: &ArrayRef, name: &str| {
        cast(array, &name.parse().unwrap()).unwrap_or_else(|error| panic!("{name}: {error}"))
    };
    let (longs, texts) = (to(&numbers, "Int64"), to(&numbers, "Utf8"));
    let mut columns = vec![new_null_array(&DataType::Null, ROWS as usize)];
    let casts: [(&ArrayRef, &[&str]); 3] = [
        (&numbers, &["Boolean", "UInt8", "Float16", "Decimal32(5, 1)", "Decimal256(50, 2)"]),
        (&longs, &["Date64", "Time64(us)", "Duration(ms)", "Timestamp(ns, \"+01:00\")"]),
        (&texts, &["LargeUtf8", "Utf8View", "Binary", "BinaryView", "Interval(MonthDayNano)"]),
    ];
    columns.extend(casts.iter().flat_map(|(from, names)| names.iter().map(|name| to(from, name))));
    for values in [&numbers, &texts] {
        let of = values.data_type();
        let dictionary = to(values, &format!("Dictionary(Int8, {of})"));
        for items in [values, &dictionary] {
            let list = to(items, &format!("List({})", items.data_type()));
            let others = ["LargeList", "ListView", "LargeListView"];
            columns.extend(others.map(|kind| to(&list, &format!("{kind}({of})"))));
            let field = Arc::new(Field::new("inner", items.data_type().clone(), true));
            let nulls = numbers.nulls().cloned();
            columns.push(Arc::new(FixedSizeListArray::new(field.clone(), 1, items.clone(), nulls)));
            columns.extend([Arc::new(StructArray::from(vec![(field, items.clone())])) as _, list]);
        }
        let ends = Int16Array::from_iter_values(1..=ROWS as i16);
        columns.extend([
            Arc::new(RunArray::<Int16Type>::try_new(&ends, values).unwrap()) as _,
            dictionary,
        ]);
    }

    let bytes = codes().map(|code| code.map(i32::to_le_bytes));
    columns.push(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, 4).unwrap()));
    let keys = Int32Array::from_iter(codes());
    columns.push(Arc::new(DictionaryArray::new(keys.clone(), to(&numbers, "Boolean"))));
    columns.push(Arc::new(DictionaryArray::new(keys, to(&texts, "List(Utf8)"))));
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for code in codes() {
        maps.keys().append_value("code");
        maps.values().append_option(code);
        maps.append(true).unwrap();
    }
    columns.push(Arc::new(maps.finish()));
    let fields = [Field::new("n", DataType::Int32, true), Field::new("s", DataType::Utf8, true)];
    for offsets in [None, Some((0..ROWS).collect())] {
        let fields = UnionFields::try_new([0, 1], fields.clone()).unwrap();
        let (ids, children) = ((0..ROWS).map(|row| (row % 2) as i8), [&numbers, &texts]);
        let children = children.map(Arc::clone).into();
        columns
            .push(Arc::new(UnionArray::try_new(fields, ids.collect(), offsets, children).unwrap()));
    }
    columns
}

#[tokio::test]
async fn every_type_survives_a_spill() {
    let config = SessionConfig::new().with_target_partitions(1);
    let rule = SpillmapRule::new().always_spill(true);
    for column in columns() {
        let case = column.data_type().to_string();
        let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..ROWS));
        let table = RecordBatch::try_from_iter([("id", ids), ("x", column)]).unwrap();
        let session = session(config.clone(), RuntimeEnvBuilder::new(), Some(rule));
        session.register_batch("t", table.clone()).unwrap();

        let sql = "SELECT a.id, a.x FROM t a JOIN t b USING (id) ORDER BY a.id DESC";
        let plan = plan(&session, sql).await;
        let answer = collect(Arc::clone(&plan), session.task_ctx()).await;
        let answer = answer.unwrap_or_else(|error| panic!("{case}: {error}"));
        let reversed = take_record_batch(&table, &Int32Array::from_iter_values((0..ROWS).rev()));
        assert_eq!(lines(&answer, true), lines(&[reversed.unwrap()], true), "{case}");
        assert_eq!(answer[0].column(1).data_type(), table.column(1).data_type());
        let spilled = our_nodes(&plan).into_iter().filter(|(_, has_spilled)| *has_spilled);
        assert_eq!(spilled.count(), 2, "{case}");
    }
}
