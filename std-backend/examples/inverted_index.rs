//! Builds an inverted index, a list of documents for each word, in less memory than its longest list.

use spillmap::Sorter;

const LIMIT: usize = 1 << 20;
const DOCUMENTS: u32 = 300_000;

fn text_of(document: u32) -> String {
    format!("the word{} and the word{}", document % 1000, document % 7)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(LIMIT)?;
    let mut postings = Sorter::new(&pool, &spill)?;
    for document in 0..DOCUMENTS {
        let text = text_of(document);
        postings.push_batch(text.split(' ').map(|word| (word, document.to_le_bytes())))?;
    }

    // The sort is stable, so each word's documents come in the order in which they were pushed.
    let mut words = postings.finish()?.by_key()?;
    while let Some((word, mut documents)) = words.next_key()? {
        let (mut last, mut count) = (None, 0);
        while let Some(document) = documents.next_value()? {
            let document = Some(u32::from_le_bytes(document.try_into()?));
            // A real index would write the document to its list here.
            count += u32::from(std::mem::replace(&mut last, document) != document);
        }
        if count > DOCUMENTS / 10 {
            println!("{} is in {count} documents", str::from_utf8(word)?);
        }
    }
    println!("{} bytes were spilled, in a peak of {}", spill.bytes_written(), pool.peak());
    Ok(())
}
