//! Keys of some fields, in every subcommand.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use fastrand::Rng;

use crate::{
    harness::{Sandbox, run_on},
    model::{csv_line, spell},
};

const LOG: &str = "a\t/x\t10\nb\t/y\t5\n\na\t/y\t\nb\t/y\t7\n \t\t\n";

#[test]
fn count_prints_the_count_the_statistics_in_their_order_and_the_key() {
    run_on(LOG, "count -k 2 --sort line").prints(b"1\t/x\n3\t/y\n").is_quiet();
    run_on(LOG, "count -k 2,1 --top 2").prints(b"2\t/y\tb\n1\t/x\ta\n");
    run_on(LOG, "count -k 2 -k 1,1 --top 1").prints(b"2\t/y\tb\n");
    let run = run_on(LOG, "count -k 2 --max 3 --sum 3 --mean 3 --min 3 --max 3 --sort sum --stats");
    assert_eq!(run.prints(b"3\t7\t12\t6\t5\t7\t/y\n1\t10\t10\t10\t10\t10\t/x\n").stat("rows"), 4);
    run_on(LOG, "count -k 1,2 --sum 3 --min 3 --mean 3 --sort sum")
        .prints(b"2\t12\t5\t6\tb\t/y\n1\t10\t10\t10\ta\t/x\n1\t0\t\t\ta\t/y\n");
    run_on("x§a\ny§a\n", "count -t § -k 2").prints("2§a\n".as_bytes());
}

#[test]
fn the_output_has_one_header() {
    let sandbox = Sandbox::with(&[("empty", b""), ("a", b"k,n\nx,1\n"), ("b", b"k,n\nx,2\nx,1")]);
    let run = |job| sandbox.run(&format!("{job} -H --csv empty a b empty"));
    run("count -k 1 --sum 2").prints(b"count,n_sum,k\n3,4,x\n");
    run("count --sort line").prints(b"count,k,n\n2,x,1\n1,x,2\n");
    run("distinct --keep-order").prints(b"k,n\nx,1\nx,2\n");
    run("distinct -k 1").prints(b"k,n\nx,1\n");
    run("sort -r").prints(b"k,n\nx,2\nx,1\nx,1\n");
    sandbox.shell("cat a b | spillmap count -k k").prints(b"count,k\n3,x\n");
    sandbox.run("count -k k empty").prints(b"").is_quiet();
    run_on("k,n\n", "count -k k").prints(b"count,k\n");
}

#[test]
fn cells_are_never_altered() {
    let text = "007,\" a \"\n=1+1,\"1,50\"\n\"\",\"say \"\"hi\"\"\"\n\x01\0,\"\x01,\0\"\n";
    let padded = format!("{},z\n{text}", "z".repeat(1024));
    let expected = "1,,\"say \"\"hi\"\"\"\n1,\x01\0,\"\x01,\0\"\n1,007, a \n1,=1+1,\"1,50\"\n";
    run_on(padded, "count --csv -k 1,2 --top 4").prints(expected.as_bytes());
    let log = "1.2.3.4 \"GET /a HTTP/1.1\" 5\n1.2.3.5 \"GET /a HTTP/1.1\" 6\n";
    run_on(log, "count --csv -t ' ' -k 2 --sum 3").prints(b"2 11 \"GET /a HTTP/1.1\"\n");
    run_on(log, "count -t ' ' -k 2").prints(b"2 \"GET\n");
}

#[test]
fn a_join_prints_the_key_and_then_the_other_fields() {
    let sandbox = Sandbox::with(&[
        ("orders", b"order,who,year,note\n1,ann,2020,x\n2,bo,2021\n3,cy,2020,z\n"),
        ("people", b"Year,Name,City\n2020,ann,Oslo\n2021,bo,Rome\n"),
        ("towns", b"City;Name;Year\nBern;cy;2020\nGraz;di;2022\n"),
        ("names", b"who\ncy\nOslo, NO\n"),
        ("empty", b""),
    ]);
    let join = |flags| sandbox.run(&format!("join -1 who,year -2 name,year {flags}"));
    let inner = "who,year,order,note,City\nann,2020,1,x,Oslo\nbo,2021,2,,Rome\n";
    join("orders people").prints(inner.as_bytes());
    join("--kind left orders people").prints(format!("{inner}cy,2020,3,z,\n").as_bytes());
    join("--kind full orders towns").prints_in_any_order(
        b"who,year,order,note,City\nann,2020,1,x,\nbo,2021,2,,\ncy,2020,3,z,Bern\ndi,2022,,,Graz\n",
    );
    join("--kind right empty people")
        .prints_in_any_order(b"Name,Year,City\nann,2020,Oslo\nbo,2021,Rome\n");
    join("--kind anti orders people").prints(b"order,who,year,note\n3,cy,2020,z\n");
    join("--kind left orders empty")
        .prints(b"who,year,order,note\nann,2020,1,x\nbo,2021,2,\ncy,2020,3,z\n");
    sandbox.run("join -k who orders names").prints(b"who,order,year,note\ncy,3,2020,z\n");
    sandbox.run("join -k who --kind anti names orders").prints(b"who\n\"Oslo, NO\"\n");
    sandbox
        .run("join -t , -k 2 orders people")
        .prints(b"ann,1,2020,x,2020,Oslo\nbo,2,2021,2021,Rome\n");
    sandbox
        .run("join -1 who -2 2 --kind semi orders people")
        .prints(b"order,who,year,note\n1,ann,2020,x\n2,bo,2021\n");
}

#[test]
fn a_row_of_the_wrong_width_is_an_error_with_its_line() {
    let start = "Title\nk,v,n\n\"two\nlines\",a,1\n\n";
    for job in ["count", "distinct", "sort", "join file"] {
        let run = |rest| run_on(format!("{start}{rest}"), &format!("{job} -k v"));
        run("x\n").exits(1).says(&["file: line 6 ", "too short", "column 2 (\"v\")"]);
        run("x,a,1,234\n").exits(1).says(&["file: line 6 ", "4 fields", "header 3"]);
        run("x,\"a,1\ny,b,2\n").exits(1).says(&["file: ", "line 6 never closes"]);
        run("x,a,1,,\n").succeeds();
    }
    run_on("a,1\nb,2\n", "count -k 1").refuses(&["a comma", "--separator"]);
    run_on("a\tb\n1\t2\n", "count -H -k 3").exits(1).says(&["lacks column 3"]);
    let long = format!("{}\tv\n", "k".repeat(600));
    run_on(long, "distinct -k 1 --max-line 1000")
        .exits(1)
        .says(&["line 1 with its key", "--max-line"]);
}

#[test]
fn the_first_bad_row_is_named_whatever_the_threads() {
    let rows = |count| "key\t1\n".repeat(count);
    let text = format!("{}key\tx\n{}", rows(500_000), format!("{}key\n", rows(5_000)).repeat(99));
    for threads in [1, 4] {
        let run = run_on(&text, &format!("count -k 1 --sum 2 --threads {threads}"));
        run.exits(1).says(&["file: line 500001, column 2: \"x\""]);
    }
}

#[test]
fn a_key_may_be_longer_than_a_write() {
    let key = "k,".repeat(20_000);
    let run = run_on(format!("\"{key}\",1\n").repeat(2), "count --csv -k 1 --sum 2 --memory 2M");
    run.prints(format!("2,2,\"{key}\"\n").as_bytes());
}

struct Sale {
    id: String,
    shop: String,
    item: String,
    cents: Option<i64>,
}

impl Sale {
    fn price(&self) -> String {
        self.cents.map_or(String::new(), decimal)
    }

    fn line(&self) -> String {
        csv_line(&[&self.id, &self.shop, &self.item, &self.price()])
    }
}

fn decimal(cents: i64) -> String {
    (cents as f64 / 100.0).to_string()
}

const HEADER: &str = "id,shop,item,price\n";
/// Flags, and the threads that they run. Both spill.
const SET_UPS: [(&str, u64); 2] =
    [("--memory 2M --compress lz4 --encrypt", 1), ("--memory 6M --max-line 1K --threads 2", 2)];

/// Seeded sales, and a sandbox in which they are two files that differ in their form.
fn sales() -> (Vec<Sale>, Sandbox) {
    let mut rng = Rng::with_seed(20);
    let sale = |id: u32| Sale {
        id: id.to_string(),
        shop: ["", "a", "a b", "a,b", "a\"", "a\nb", "a;b", "é"][rng.usize(..8)].into(),
        item: format!("item number {}", rng.u32(..30_000)),
        cents: (rng.u8(..10) > 0).then(|| rng.i64(-50_000..1_000_000)),
    };
    let sales: Vec<_> = (0..200_000).map(sale).collect();
    let (first, second) = sales.split_at(sales.len() / 2);
    let first = HEADER.to_owned() + &first.iter().map(Sale::line).collect::<String>();
    let second = second.iter().map(|sale| {
        let (price, shop) = (sale.price().replace('.', ","), spell(&sale.shop, true));
        format!("{price};{};{};{shop}\r\n", sale.item, sale.id)
    });
    let second = "Sales\r\n;;;\r\nPRICE; Item;ID;Shop\r\n".to_owned() + &second.collect::<String>();
    (sales, Sandbox::with(&[("first", first.as_bytes()), ("second", second.as_bytes())]))
}

#[track_caller]
fn assert_spills_and_prints(sandbox: &Sandbox, job: &str, expected: &str, is_in_order: bool) {
    for (flags, threads) in SET_UPS {
        let run = sandbox.run(&format!("{job} {flags} --stats first second"));
        match is_in_order {
            true => run.prints(expected.as_bytes()),
            false => run.prints_in_any_order(expected.as_bytes()),
        };
        assert_eq!((run.stat("rows"), run.stat("threads")), (200_000, threads), "{job} {flags}");
        assert!(run.stat("spilled") > 0, "{job} {flags}");
    }
}

#[test]
fn statistics_agree_with_the_model_when_they_spill() {
    let (sales, sandbox) = sales();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    sales.iter().for_each(|s| groups.entry((&s.shop, &s.item)).or_default().push(s.cents));
    let mut lines = Vec::new();
    for ((shop, item), cents) in groups {
        let numbers = || cents.iter().flatten().copied();
        let sum = numbers().sum();
        let [total, min, max] =
            [Some(sum), numbers().min(), numbers().max()].map(|c| c.map_or(String::new(), decimal));
        let line = csv_line(&[&cents.len().to_string(), &min, &total, &max, shop, item]);
        lines.push((cents.len(), sum, line));
    }
    let table = |lines: &[(usize, i64, String)]| {
        let rows: String = lines.iter().map(|line| &*line.2).collect();
        format!("count,price_min,price_sum,price_max,shop,item\n{rows}")
    };
    let job = |flags| format!("count -k shop,item --min price --sum price --max price {flags}");
    assert_spills_and_prints(&sandbox, &job(""), &table(&lines), false);
    assert_spills_and_prints(&sandbox, &job("--sort line"), &table(&lines), true);
    let mut by_count = lines.clone();
    by_count.sort_by_key(|line| Reverse(line.0));
    assert_spills_and_prints(&sandbox, &job("--top 1000"), &table(&by_count[..1000]), true);
    lines.sort_by_key(|line| Reverse(line.1));
    assert_spills_and_prints(&sandbox, &job("--sort sum"), &table(&lines), true);
}

/// The sales as the output has them. Those of the second file keep their decimal commas.
fn table<'a>(sales: impl IntoIterator<Item = &'a Sale>) -> String {
    let line = |sale: &Sale| match sale.id.parse::<u32>().unwrap() {
        ..100_000 => sale.line(),
        _ => csv_line(&[&sale.id, &sale.shop, &sale.item, &sale.price().replace('.', ",")]),
    };
    HEADER.to_owned() + &sales.into_iter().map(line).collect::<String>()
}

#[test]
fn first_rows_agree_with_the_model_when_they_spill() {
    let ((sales, sandbox), mut seen) = (sales(), HashSet::new());
    let mut firsts: Vec<_> = sales.iter().filter(|s| seen.insert((&s.shop, &s.item))).collect();
    let job = |flags| format!("distinct -k shop,item {flags}");
    assert_spills_and_prints(&sandbox, &job(""), &table(firsts.clone()), false);
    assert_spills_and_prints(&sandbox, &job("--keep-order"), &table(firsts.clone()), true);
    let run = sandbox.run(&job("--stream --memory 2M --stats first second"));
    assert!(run.prints(table(firsts.clone()).as_bytes()).stat("spilled") > 0);
    firsts.sort_by_key(|sale| (&sale.shop, &sale.item));
    assert_spills_and_prints(&sandbox, &job("--sort line"), &table(firsts), true);
}

#[test]
fn sorts_agree_with_the_model_when_they_spill() {
    let (sales, sandbox) = sales();
    let check = |flags, compare: fn(&Sale, &Sale) -> std::cmp::Ordering| {
        let mut sorted: Vec<_> = sales.iter().collect();
        sorted.sort_by(|one, other| compare(one, other));
        assert_spills_and_prints(&sandbox, &format!("sort {flags}"), &table(sorted), true);
    };
    check("-k shop,item", |a, b| (&a.shop, &a.item).cmp(&(&b.shop, &b.item)));
    check("-r -k shop", |a, b| b.shop.cmp(&a.shop));
    check("-n -k price", |a, b| a.cents.unwrap_or(i64::MAX).cmp(&b.cents.unwrap_or(i64::MAX)));
    check("-rn -k price", |a, b| b.cents.cmp(&a.cents));
}

#[test]
fn joins_agree_with_the_model_when_they_spill() {
    let (sales, sandbox) = sales();
    let (left, right) = sales.split_at(sales.len() / 2);
    let mut others = BTreeMap::<_, Vec<_>>::new();
    right.iter().for_each(|sale| others.entry((&sale.item, &sale.shop)).or_default().push(sale));
    let (mut pairs, mut unmatched) = ("item,shop,id,price,PRICE,ID\n".to_owned(), Vec::new());
    for sale in left {
        let start = [&*sale.item, &sale.shop, &sale.id, &sale.price()];
        let Some(others) = others.get(&(&sale.item, &sale.shop)) else {
            pairs += &csv_line(&[&start[..], &["", ""]].concat());
            unmatched.push(sale);
            continue;
        };
        for other in others {
            pairs +=
                &csv_line(&[&start[..], &[&other.price().replace('.', ","), &other.id]].concat());
        }
    }
    assert_spills_and_prints(&sandbox, "join -k item,shop --kind left", &pairs, false);
    let run = sandbox.run("join -k item,shop --kind anti --memory 2M --stats first second");
    assert!(run.prints_in_any_order(table(unmatched).as_bytes()).stat("spilled") > 0);
}

#[test]
fn a_cr_that_ends_a_line_is_not_the_separator_cr() {
    run_on("\r\nid\rcity\r\n1\rOslo\r\n", r#"count -t "$(printf '\r')" -k city"#)
        .prints(b"count\rcity\n1\rOslo\n");
}
