//! Sorts words by distribution, in scratch space that stays in cache.
//!
//! A range of words is spread over about as many buckets as it has words, evenly between its
//! least and its greatest. A bucket that gets many is spread again between its own extremes, so
//! skewed and clustered words cost a few more passes, and no comparisons. One insertion sort then
//! orders the words inside all the small buckets.

/// The most words of one sort, so that a position fits a `u16`.
pub(super) const MAX_WORDS: usize = u16::MAX as usize;
/// Insertion sort is faster than distribution for up to this many words.
const SMALL: usize = 20;

/// The scratch space of a sort.
pub(super) struct Radix<'a> {
    /// A copy of the range that is being distributed. It is as long as the words.
    pub(super) copy: &'a mut [u64],
    /// The buckets' counts, and then the ranges that wait. See [`Radix::counters_for`].
    pub(super) counters: &'a mut [u16],
}

impl Radix<'_> {
    /// The counters that a sort of `words` needs: two buckets a word, and both ends of each range
    /// that can wait at once. Those ranges are disjoint, and longer than [`SMALL`].
    pub(super) const fn counters_for(words: usize) -> usize {
        2 * words + 2 * (words / SMALL)
    }

    #[inline]
    pub(super) fn sort(&mut self, words: &mut [u64]) {
        debug_assert!(words.len() <= MAX_WORDS);
        if words.len() > SMALL {
            if words.is_sorted() {
                return;
            }
            self.distribute(words);
        }
        insertion_sort(words);
    }

    /// Leaves every word fewer than [`SMALL`] positions from its place.
    #[inline(never)]
    fn distribute(&mut self, words: &mut [u64]) {
        let (counts, waiting) = self.counters.split_at_mut(2 * words.len());
        let waiting = waiting.as_chunks_mut().0;
        waiting[0] = [0, words.len() as u16];
        let mut waiting_count = 1;
        while waiting_count > 0 {
            waiting_count -= 1;
            let [start, end] = waiting[waiting_count];
            let range = &mut words[start.into()..end.into()];
            if range.is_sorted() {
                continue;
            }
            let (mut least, mut greatest) = (u64::MAX, 0);
            for &word in range.iter() {
                (least, greatest) = (least.min(word), greatest.max(word));
            }
            let shift = (greatest - least).ilog2().saturating_sub(range.len().ilog2());
            let bucket = |word: u64| ((word - least) >> shift) as usize;

            let (counts, copy) = (&mut counts[..=bucket(greatest)], &mut self.copy[..range.len()]);
            counts.fill(0);
            copy.copy_from_slice(range);
            copy.iter().for_each(|&word| counts[bucket(word)] += 1);
            let mut position = start;
            for count in counts.iter_mut() {
                let len = core::mem::replace(count, position);
                if usize::from(len) > SMALL {
                    waiting[waiting_count] = [position, position + len];
                    waiting_count += 1;
                }
                position += len;
            }
            for &word in copy.iter() {
                let position = &mut counts[bucket(word)];
                words[usize::from(*position)] = word;
                *position += 1;
            }
        }
    }
}

/// The two greatest words so far are kept aside and exchanged without a branch. Few words have
/// further to go, so the processor seldom mispredicts.
#[inline(never)]
fn insertion_sort(words: &mut [u64]) {
    let &mut [first, second, ..] = words else { return };
    let mut greatest = [first.min(second), first.max(second)];
    for next in 2..words.len() {
        let ([low, high], word) = (greatest, words[next]);
        greatest = [low.max(word).min(high), high.max(word)];
        let (word, mut hole) = (low.min(word), next - 2);
        while hole > 0 && word < words[hole - 1] {
            words[hole] = words[hole - 1];
            hole -= 1;
        }
        words[hole] = word;
    }
    if let Some(last) = words.last_chunk_mut() {
        *last = greatest;
    }
}
