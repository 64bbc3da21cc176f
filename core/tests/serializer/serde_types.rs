//! Serde's types are read as what they were written as, or refused.

use std::{collections::BTreeMap, fmt::Debug};

use postcard_schema::Schema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spillmap::{
    Error,
    serializer::{Postcard, Serde, SerdeRef, SerializerManager, TypeTag, Value},
};
use spillmap_std::Io;
use spillmap_test_support::Rig;

use crate::{ID, PLAIN, corruption, printed, read_all, round_trip};

macro_rules! version {
    ($version:ident { $($fields:tt)* }) => {
        mod $version {
            #[derive(Clone, Debug, Default, super::Serialize, super::Deserialize, super::Schema)]
            pub struct Row { $($fields)* }
        }
    };
}

version!(v1 { id: u32, price: u32 });
version!(moved { id: u32, price: u32 });
version!(reordered { price: u32, id: u32 });
version!(retyped { id: u32, price: i32 });

#[test]
fn another_version_of_a_type_is_the_wrong_type() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, &PLAIN.manager(&rig.pool));
    let rows = [("a", Serde(vec![v1::Row::default()]))];
    let bytes = &round_trip(manager, pool, ID, &rows);
    type Rows<'a, T> = (&'a str, Serde<Vec<T>>);
    assert_eq!(read_all::<Rows<moved::Row>>(manager, pool, ID, bytes), Ok(printed(rows)));
    assert_eq!(read_all::<Rows<reordered::Row>>(manager, pool, ID, bytes), Err(Error::WrongType));
    assert_eq!(read_all::<Rows<retyped::Row>>(manager, pool, ID, bytes), Err(Error::WrongType));
}

#[test]
fn a_borrowed_value_is_written_as_an_owned_one() {
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let row = v1::Row::default();
    let Io(bytes) = manager.serialize(pool, ID, [("a", SerdeRef::new(&row))], Io(vec![])).unwrap();
    assert_eq!(bytes, round_trip(&manager, pool, ID, &[("a", Serde(row))]));
}

/// A serde type that names itself, and so needs no schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Named<T>(T);

impl<T> Value for Named<T> {
    type Borrowed<'a> = Self;

    fn tag() -> TypeTag {
        TypeTag::named("Named")
    }
}

#[test]
fn an_older_pair_with_a_serde_half_still_opens() {
    #[derive(Serialize, Deserialize)]
    struct OlderRow(v1::Row);
    impl Value for OlderRow {
        type Borrowed<'a> = Self;

        fn tag() -> TypeTag {
            TypeTag::named("Row")
        }
    }
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let older = [(7u8, OlderRow(v1::Row::default()))];
    let Io(bytes) = manager.serialize(pool, ID, older, Io(vec![])).unwrap();
    let read = read_all::<(u8, Serde<v1::Row>)>(&manager, pool, ID, &bytes);
    assert_eq!(read, Ok(printed([(7, Serde(v1::Row::default()))])));
}

/// Writes `value` between two others, which must survive. Returns the code of its refusal.
fn refusal<T: Serialize + DeserializeOwned + Debug>(value: T) -> (Option<u32>, T) {
    let rig = Rig::new(4 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let mut writer = manager.writer::<Named<Option<T>>, _>(pool, ID, Io(vec![])).unwrap();
    let values = [None, Some(value), None].map(Named);
    let written = values.each_ref().map(|value| writer.write(value));
    let Io(bytes) = writer.finish().unwrap();
    let accepted =
        values.iter().zip(written).filter_map(|(value, kept)| kept.ok().and(Some(value)));
    assert_eq!(read_all::<Named<Option<T>>>(&manager, pool, ID, &bytes), Ok(printed(accepted)));
    let code = written[1].err().map(|error| match error {
        Error::SerializerFailed { code, .. } => code,
        other => panic!("{other}"),
    });
    let [_, Named(value), _] = values;
    (code, value.unwrap())
}

#[test]
fn what_postcard_cannot_read_is_refused_in_writing() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Text { text: String },
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u32),
    }
    /// Without its first field, `[0, 0]` would be read as that field, and the rest as the second.
    #[derive(Debug, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        first: Vec<u8>,
        second: Vec<u16>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct WrittenOnly(u8, #[serde(skip_deserializing)] u8);

    let unreadable = Some(Postcard::UNREADABLE);
    // The longer value does not fit its block at the first try.
    for len in [1, 1000] {
        assert_eq!(refusal(Tagged::Text { text: "x".repeat(len) }).0, unreadable);
    }
    assert_eq!(refusal(vec![Untagged::Number(1)]).0, unreadable);
    assert_eq!(refusal(Sparse { first: vec![], second: vec![128, 0] }).0, unreadable);
    assert_eq!(refusal(Sparse { first: vec![1], second: vec![] }).0, None);
    assert_eq!(refusal(WrittenOnly(1, 2)).0, unreadable);
}

#[derive(Debug, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Newtype(Box<Tree>),
    Tuple(Box<Tree>, u8),
    Struct { child: Box<Tree> },
    Optional(Option<Box<Tree>>),
    List(Vec<Tree>),
    Map(BTreeMap<u8, Tree>),
}

#[test]
fn every_way_to_nest_counts_towards_the_limit() {
    type Wrap = fn(Tree) -> Tree;
    let ways: [(Wrap, usize); 6] = [
        (|tree| Tree::Newtype(tree.into()), 1),
        (|tree| Tree::Tuple(tree.into(), 0), 1),
        (|tree| Tree::Struct { child: tree.into() }, 1),
        (|tree| Tree::Optional(Some(tree.into())), 2),
        (|tree| Tree::List(vec![tree]), 2),
        (|tree| Tree::Map([(0, tree)].into()), 2),
    ];
    let rig = Rig::new(1 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let lenient = SerializerManager::builder(Postcard.max_depth(130)).block_bytes(256);
    let lenient = lenient.build(pool).unwrap();
    for (wrap, levels) in ways {
        // `refusal` adds a level.
        let (code, deepest) = refusal((0..127 / levels).fold(Tree::Leaf, |tree, _| wrap(tree)));
        assert_eq!(code, None);
        let (code, too_deep) = refusal(wrap(deepest));
        assert_eq!(code, Some(Postcard::TOO_DEEP));

        let Io(bytes) = lenient.serialize(pool, ID, [Named(Some(too_deep))], Io(vec![])).unwrap();
        assert!(read_all::<Named<Option<Tree>>>(&lenient, pool, ID, &bytes).is_ok());
        let read = read_all::<Named<Option<Tree>>>(&manager, pool, ID, &bytes);
        assert_eq!(corruption(read), "a value is malformed");
    }
}

#[test]
fn a_very_deep_value_overflows_no_stack() {
    let deep = (0..500_000).fold(Tree::Leaf, |tree, _| Tree::Newtype(tree.into()));
    let (code, mut deep) = refusal(deep);
    assert_eq!(code, Some(Postcard::TOO_DEEP));
    // Dropping it whole would recurse too.
    while let Tree::Newtype(child) = deep {
        deep = *child;
    }

    // Each byte of 1 is read as one more `Newtype`.
    let rig = Rig::new(4 << 20);
    let (pool, manager) = (&rig.pool, PLAIN.manager(&rig.pool));
    let ones = [Named(((), [[[1u8; 32]; 32]; 32]))];
    let Io(bytes) = manager.serialize(pool, ID, ones, Io(vec![])).unwrap();
    let read = read_all::<Named<Tree>>(&manager, pool, ID, &bytes);
    assert_eq!(corruption(read), "a value is malformed");
}
