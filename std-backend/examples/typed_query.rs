//! A grouped report in 8 MiB, and its ten largest sums. In SQL:
//!
//! ```sql
//! SELECT shop, product, count(*), sum(price), min(stock), avg(price) FROM sales
//! GROUP BY shop, product ORDER BY sum(price) DESC LIMIT 10
//! ```

use std::{cmp::Reverse, error::Error};

use spillmap::{
    combine::{Count, Mean, Min, Sum},
    typed::{Aggregator, Sorter},
};

const SHOPS: u32 = 50_000;
const PRODUCTS: [&str; 5] = ["apples", "figs", "pears", "plums", "quinces"];

struct Sale {
    shop: u32,
    product: &'static str,
    price: f64,
    stock: i32,
}

/// Each shop sells each product twice. Prices rise with the shop's number.
fn sales() -> impl Iterator<Item = Sale> {
    let sales_of = |(day, shop): (i32, u32)| {
        PRODUCTS.map(|product| Sale { shop, product, price: f64::from(shop) / 4.0, stock: 9 - day })
    };
    (0..2).flat_map(|day| (0..SHOPS).map(move |shop| (day, shop))).flat_map(sales_of)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(8 << 20)?;
    let columns = (Count, Sum, Min, Mean);
    let mut report =
        Aggregator::<(u32, &str), ((), f64, i32, f64), _>::new(&pool, &spill, columns)?;
    for Sale { shop, product, price, stock } in sales() {
        report.push((shop, product), ((), price, stock, price))?;
    }
    let top = Sorter::<Reverse<f64>, ((u32, &str), u64, i32, f64)>::builder(&pool, &spill);
    let (mut groups, mut top) = (report.finish()?, top.limit(10).build()?);
    while let Some((key, (count, sum, least, mean))) = groups.next_record()? {
        top.push(Reverse(sum), (key, count, least, mean))?;
    }
    let (mut top, mut lines) = (top.finish()?, Vec::new());
    while let Some((Reverse(sum), ((shop, product), count, least, mean))) = top.next_record()? {
        lines
            .push(format!("{shop} {product}: {count} sales for {sum}, stock {least}, mean {mean}"));
    }
    println!("{}", lines.join("\n"));

    assert!(lines.len() == 10 && spill.bytes_written() > 0);
    assert!(lines[..5].contains(&"49999 figs: 2 sales for 24999.5, stock 8, mean 12499.75".into()));
    assert!(lines[5..].iter().all(|line| line.starts_with("49998")));
    Ok(())
}
