//! Random queries over the tables `a` and `b`.

use fastrand::Rng;

use crate::tables::{KEYS, NUMBERS};

pub struct Query {
    pub sql: String,
    /// The query fixes the order of all its rows.
    pub is_ordered: bool,
}

pub fn random(rng: &mut Rng) -> Query {
    match rng.u8(..8) {
        0..3 => join(rng),
        3 => subquery(rng),
        4..7 => aggregate(rng),
        _ => sort(rng),
    }
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// From one to `most` different key columns. Integers come more often, as they do in real queries.
fn keys(rng: &mut Rng, most: usize) -> Vec<&'static str> {
    let mut keys = KEYS[..if rng.u8(..3) == 0 { 3 } else { KEYS.len() }].to_vec();
    rng.shuffle(&mut keys);
    keys.truncate(rng.usize(1..=most));
    keys
}

fn columns(rng: &mut Rng, table: &str) -> String {
    let named = keys(rng, 3).into_iter().map(|key| format!(", {table}.{key} AS {table}_{key}"));
    format!("{table}.id AS {table}_id{}", named.collect::<String>())
}

fn condition(rng: &mut Rng) -> String {
    let equals = pick(rng, &["=", "=", "IS NOT DISTINCT FROM"]);
    let mut keys = keys(rng, 2);
    if keys == ["flag"] {
        // Alone, it would match half of all pairs.
        keys.push("int");
    }
    let terms: Vec<_> = keys.iter().map(|key| format!("(a.{key} {equals} b.{key})")).collect();
    let filters =
        ["", "", " AND a.id < b.id", " AND (a.id + b.small) % 3 = 0", " AND a.text >= b.viewed"];
    terms.join(" AND ") + pick(rng, &filters)
}

fn join(rng: &mut Rng) -> Query {
    let kinds =
        ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];
    let kind = pick(rng, &kinds);
    let sides: &[&str] = match kind.split_once(' ') {
        Some(("LEFT", _)) => &["a"],
        Some(_) => &["b"],
        None => &["b", "a"],
    };
    let select: Vec<_> = sides.iter().map(|side| columns(rng, side)).collect();
    let (select, first) = (select.join(", "), sides[0]);
    let from = format!("a {kind} JOIN b ON {}", condition(rng));
    // Over an ordered table, the planner trusts the join to keep the order, and drops the sort.
    let (sql, is_ordered) = match rng.u8(..6) {
        0 => (format!("SELECT {first}.dense FROM {from} ORDER BY {first}.dense"), true),
        1 => (format!("SELECT {first}.dense, count(*) FROM {from} GROUP BY 1"), false),
        2 => (format!("SELECT count(*) FROM (SELECT {select} FROM {from} LIMIT 77)"), true),
        _ => (format!("SELECT {select} FROM {from}"), false),
    };
    Query { sql, is_ordered }
}

/// Mark joins, and anti joins that are aware of nulls.
fn subquery(rng: &mut Rng) -> Query {
    let key = pick(rng, &["int", "float", "text", "viewed", "dictionary"]);
    let test = match rng.u8(..4) {
        0 => format!("a.{key} NOT IN (SELECT {key} FROM b)"),
        1 => format!("a.{key} NOT IN (SELECT {key} FROM b WHERE {key} IS NOT NULL)"),
        2 => format!("a.id % 5 = 0 OR EXISTS (SELECT 1 FROM b WHERE {})", condition(rng)),
        _ => format!("a.id % 5 = 0 OR NOT EXISTS (SELECT 1 FROM b WHERE {})", condition(rng)),
    };
    Query { sql: format!("SELECT {} FROM a WHERE {test}", columns(rng, "a")), is_ordered: false }
}

fn aggregate(rng: &mut Rng) -> Query {
    let keys = keys(rng, 3).join(", ");
    let calls: String = (0..*rng.choice(&[0, 1, 1, 1, 2, 5]).unwrap())
        .map(|number| {
            let function = pick(rng, &["count", "sum", "min", "max", "avg"]);
            let filter = pick(rng, &["", "", " FILTER (WHERE id % 3 = 0)"]);
            format!(", {function}({}){filter} AS call_{number}", pick(rng, &NUMBERS))
        })
        .collect();
    let sql = match rng.u8(..6) {
        0 => format!("SELECT {keys}{calls} FROM a GROUP BY ROLLUP ({keys})"),
        _ if calls.is_empty() => format!("SELECT DISTINCT {keys} FROM a"),
        _ => format!("SELECT {keys}{calls} FROM a GROUP BY {keys}"),
    };
    Query { sql, is_ordered: false }
}

fn sort(rng: &mut Rng) -> Query {
    let directions = ["ASC", "DESC", "ASC NULLS FIRST", "DESC NULLS LAST"];
    let order: String =
        keys(rng, 3).iter().map(|key| format!("{key} {}, ", pick(rng, &directions))).collect();
    let (select, last) = (columns(rng, "a"), pick(rng, &["id", "-id"]));
    Query { sql: format!("SELECT {select} FROM a ORDER BY {order}{last}"), is_ordered: true }
}
