//! A map that outgrows its memory, and still answers each call at once.

use spillmap::SpillMap;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;

    // Far more than fits, and each answer comes at once.
    let mut map = SpillMap::new(&pool, &spill)?;
    for row in 0..600_000u32 {
        let url = format!("https://example.org/{}", row % 300_000);
        let is_new: bool = map.insert_if_absent(url.as_bytes(), b"queued")?;
        assert_eq!(is_new, row < 300_000);
    }

    // Neither of these needs to read the store, so they return no old value.
    map.insert(b"https://example.org/7", b"fetched")?;
    map.remove(b"https://example.org/8")?;

    assert_eq!(map.get(b"https://example.org/6")?, Some(&b"queued"[..]));
    assert_eq!(map.get(b"https://example.org/7")?, Some(&b"fetched"[..]));
    assert_eq!(map.get(b"https://example.org/8")?, None);
    assert!(map.contains_key(b"https://example.org/9")?);

    let (mut entries, mut count) = (map.finish()?, 0);
    while let Some((_url, _state)) = entries.next_record()? {
        count += 1;
    }
    assert_eq!(count, 299_999);
    assert!(pool.peak() <= 1 << 20 && spill.bytes_written() > 0);
    Ok(())
}
